#include "kernels/matmul/schedule.h"

/* Estimates, in the units of nbf_weight_time. */
enum {
    PREPARE_TIME = 48, /* of an activation */
    COPY_TIME = 24,    /* of one that a band takes from its token, or of a result that is summed */
    LEAST_TIME = 960 << 10 /* about 4 us: less is not worth waking a thread, or starting a task */
};

enum {
    ENOUGH_CELLS = 24, /* for each worker; with fewer, the cells are made finer */
    LAST_SHARE = 24    /* tasks need not be shorter than this part of a worker's share */
};

/* A last strip of one row joins the one before, since in f32 a single row has sums of its own. */
static int64_t strips_in(const nbf_table *t, int64_t rows) {
    return t->strip && rows > NBF_STRIP ? nbf_ceil_div(rows - 1, t->strip) : 1;
}

/* With a routing, the bands are those of ids that are spread evenly. */
static int64_t typical_bands(const nbf_table *t) {
    const nbf_job *job = t->job;
    if (t->of_tokens) return job->args.m;
    if (!nbf_is_routed(job) || job->band_rows == 1) return job->bands;
    const int64_t experts = nbf_min(job->routing.experts, job->rows);
    return experts * nbf_ceil_div(job->rows, experts * job->band_rows);
}

static int64_t typical_rows(const nbf_table *t) {
    return t->of_tokens ? 1 : nbf_ceil_div(t->job->rows, typical_bands(t));
}

static void add_lane(nbf_table *t, int index, int64_t length, int64_t unit, double time) {
    t->lanes[t->lane_count++] = (nbf_lane){index, length, unit, time};
    t->time += (double)typical_bands(t) * (double)length * time;
}

static void add_forms(nbf_table *t) {
    const nbf_job *job = t->job;
    const bool grouping = t->stage == NBF_STAGE_GROUP, routed = nbf_is_routed(job);
    if (job->args.reuse_activations || (grouping && !routed)) return;
    for (int i = 0; i < job->form_count; i++) {
        const bool tokens = job->forms[i].tokens != 0, copies = grouping && tokens;
        if (grouping ? tokens && job->band_rows == 1 : routed && !tokens) continue;
        add_lane(t, i, job->k, NBF_PIECE,
                 (double)(typical_rows(t) * (copies ? COPY_TIME : PREPARE_TIME)));
    }
}

static void add_layers(nbf_table *t) {
    const nbf_job *job = t->job;
    for (int i = 0; i < job->layer_count; i++) {
        const nbf_job_layer *layer = &job->layers[i];
        if (t->stage == NBF_STAGE_MULTIPLY)
            add_lane(t, i, layer->n, layer->weights->k_axis ? NBF_TILE_COLUMNS : NBF_DIRECT_UNIT,
                     (double)job->k * (double)nbf_weight_time(layer, typical_rows(t)));
        else if (job->routing.weights)
            add_lane(t, i, layer->n, NBF_PIECE, (double)(job->routing.choices * COPY_TIME));
    }
}

static int64_t units_in(const nbf_lane *lane) { return nbf_ceil_div(lane->length, lane->unit); }

static void count_cells(nbf_table *t) {
    const nbf_job *job = t->job;
    const int64_t bands = typical_bands(t), rows = typical_rows(t);
    int64_t units = 0, strips = bands * strips_in(t, rows);
    if (!nbf_is_routed(job))
        strips = (bands - 1) * strips_in(t, job->band_rows) +
                 strips_in(t, job->rows - (bands - 1) * job->band_rows);
    for (int i = 0; i < t->lane_count; i++) units += units_in(&t->lanes[i]);
    t->cells = units * strips;
}

static int64_t whole(double value) { return value < 0x1p56 ? (int64_t)value : NBF_SIZE_LIMIT; }

void nbf_make_table(const nbf_job *job, nbf_stage stage, nbf_table *t) {
    t->job = job;
    t->stage = stage;
    t->of_tokens = stage == NBF_STAGE_SUM || (stage == NBF_STAGE_PREPARE && nbf_is_routed(job));
    t->strip = 0;
    t->least = 1;
    t->lane_count = 0;
    t->time = 0;
    t->cells = 0;
    if (job->rows == 0) return;
    (stage == NBF_STAGE_PREPARE || stage == NBF_STAGE_GROUP ? add_forms : add_layers)(t);
    count_cells(t);
}

/* A band that waits for memory can be taken a panel at a time, at no loss. Results that wait to be
 * summed cannot, since a panel fills only half a line. */
static void refine(nbf_table *t) {
    const nbf_job *job = t->job;
    t->strip = t->stage == NBF_STAGE_MULTIPLY ? NBF_STRIP / 2 : NBF_STRIP;
    for (nbf_lane *lane = t->lanes; lane < t->lanes + t->lane_count; lane++) {
        if (t->stage != NBF_STAGE_MULTIPLY || lane->unit != NBF_TILE_COLUMNS) continue;
        const nbf_job_layer *layer = &job->layers[lane->index];
        if (!job->routing.weights &&
            nbf_weight_time(layer, 2 * typical_rows(t)) == nbf_weight_time(layer, 0))
            lane->unit = NBF_PANEL;
    }
    count_cells(t);
}

int nbf_useful_workers(const nbf_table *table, int most) {
    const int64_t workers = nbf_min(most, whole(table->time) / LEAST_TIME);
    if (workers <= 1 || workers <= table->cells) return (int)nbf_max(1, workers);
    nbf_table finer = *table;
    refine(&finer);
    return (int)nbf_min(workers, finer.cells);
}

int nbf_wanted_workers(const nbf_table *tables, int count, int most) {
    int wanted = 1;
    for (int i = 0; i < count; i++)
        wanted = (int)nbf_max(wanted, nbf_useful_workers(&tables[i], most));
    return wanted;
}

bool nbf_worth_sharing(const nbf_table *table) { return whole(table->time) >= LEAST_TIME; }

/* A task decodes its weights anew, so it needs some rows to share that. And a narrow task of
 * mirrored weights is a short piece of every row, which is slow to read. */
static int64_t least_cells(const nbf_table *t, int workers) {
    int64_t least = nbf_max(t->cells / nbf_max(1, whole(t->time) / LEAST_TIME),
                            t->cells / workers / LAST_SHARE);
    for (int i = 0; t->stage == NBF_STAGE_MULTIPLY && i < t->lane_count; i++)
        if (t->job->layers[i].weights->k_axis == 0)
            least = nbf_max(least, nbf_ceil_div(t->cells / typical_bands(t), workers));
    if (strips_in(t, typical_rows(t)) > 1) least = nbf_max(least, NBF_STRIP / t->strip);
    return nbf_max(1, least);
}

/* Each worker has an equal home in the table, where it finds what it used in the stage before, and
 * in the last call. Tasks come in rounds, so the last are short and dealing them out in turn is
 * fair. A round takes 9/16 of what is left of every home: a core at half speed, as one in four, is
 * then done with its first task before the others are done with the rest. */
static int64_t cells_in_round(const nbf_table *t, int64_t left) {
    return left / 2 >= t->least ? (9 * left + 8) / 16 : left;
}

/* The cells that equal homes leave over go to the first few, as tasks if they are worth that. */
nbf_tasks nbf_cut_table(nbf_table *table, int workers) {
    if (workers > 1 && table->cells && table->cells < ENOUGH_CELLS * workers) refine(table);
    nbf_tasks tasks = {.table = table, .workers = (int)nbf_min(workers, table->cells)};
    if (tasks.workers <= 1) return (nbf_tasks){table, 1, table->cells > 0};
    table->least = least_cells(table, tasks.workers);
    for (int64_t left = table->cells / tasks.workers; left > 0; left -= cells_in_round(table, left))
        tasks.count += tasks.workers;
    if (table->least == 1) tasks.count += table->cells % tasks.workers;
    return tasks;
}

nbf_extent nbf_extent_of(const nbf_tasks *tasks, int64_t index) {
    if (tasks->count == 1) return (nbf_extent){0, 1};
    const nbf_table *t = tasks->table;
    const int64_t home = index % tasks->workers, over = t->cells % tasks->workers;
    int64_t left = t->cells / tasks->workers, from = home * left + nbf_min(home, over);
    const int64_t end = from + left + (home < over);
    for (int64_t round = index / tasks->workers; round > 0; round--) {
        const int64_t cells = cells_in_round(t, left);
        from += cells;
        left -= cells;
    }
    const int64_t to = index + tasks->workers < tasks->count ? from + cells_in_round(t, left) : end;
    return (nbf_extent){(double)from / (double)t->cells, (double)to / (double)t->cells};
}

/* A place in a table. */
typedef struct spot {
    int64_t band;
    int lane;
    int64_t cell;
} spot;

static int64_t band_count(const nbf_table *t) {
    return t->of_tokens ? t->job->args.m : nbf_band_count(t->job);
}

/* Here `before` is the time that this stage spends before the band. */
static nbf_band band_at(const nbf_table *t, int64_t index) {
    if (t->of_tokens) return (nbf_band){.first = index, .before = index, .rows = 1};
    nbf_band band = nbf_band_at(t->job, index);
    if (t->stage != NBF_STAGE_MULTIPLY) band.before = band.first;
    return band;
}

static double time_of(const nbf_lane *lane) {
    return (double)(units_in(lane) * lane->unit) * lane->time;
}

/* The start of the cell that is nearest. It never moves back as `fraction` grows. */
static spot spot_at(const nbf_table *t, double fraction) {
    int64_t low = 0, high = band_count(t);
    if (fraction == 0 || fraction == 1) return (spot){.band = fraction == 0 ? low : high};
    const double time = fraction * (double)band_at(t, high).before;
    while (high - low > 1) {
        const int64_t middle = low + (high - low) / 2;
        if ((double)band_at(t, middle).before <= time)
            low = middle;
        else
            high = middle;
    }
    const nbf_band band = band_at(t, low);
    double width = 0;
    for (int i = 0; i < t->lane_count; i++) width += time_of(&t->lanes[i]);
    double across =
        (time - (double)band.before) / (double)(band_at(t, high).before - band.before) * width;
    const nbf_lane *lane = t->lanes;
    for (; lane < t->lanes + t->lane_count - 1 && across >= time_of(lane); lane++)
        across -= time_of(lane);
    const int64_t cells = units_in(lane) * strips_in(t, band.rows);
    return (spot){low, (int)(lane - t->lanes),
                  nbf_min(cells, whole(across / time_of(lane) * (double)cells + 0.5))};
}

/* Cells `from` to `to` of a lane are the end of a unit, whole units, and the start of another. */
static void run_cells(const nbf_table *t, const nbf_band *band, const nbf_lane *lane, int64_t from,
                      int64_t to, nbf_patch_fn *run) {
    const int64_t strips = strips_in(t, band->rows);
    while (from < to) {
        const int64_t unit = from / strips, strip = from % strips;
        const int64_t units = strip ? 1 : nbf_max(1, (to - from) / strips);
        const int64_t stop = nbf_min(strips, strip + to - from);
        const int top = (int)strip * t->strip;
        const nbf_patch patch = {.band = *band,
                                 .top = top,
                                 .rows = (stop < strips ? (int)stop * t->strip : band->rows) - top,
                                 .index = lane->index,
                                 .begin = unit * lane->unit,
                                 .end = nbf_min(lane->length, (unit + units) * lane->unit)};
        run(t->job, &patch);
        from += units * (stop - strip);
    }
}

NBF_NOINLINE static void run_extent(const nbf_tasks *tasks, int64_t index, nbf_patch_fn *run) {
    const nbf_table *t = tasks->table;
    const nbf_extent extent = nbf_extent_of(tasks, index);
    const spot end = spot_at(t, extent.to);
    for (spot at = spot_at(t, extent.from); at.band < band_count(t);) {
        const nbf_band band = band_at(t, at.band);
        const nbf_lane *lane = &t->lanes[at.lane];
        const bool last = at.band == end.band && at.lane == end.lane;
        run_cells(t, &band, lane, at.cell,
                  last ? end.cell : units_in(lane) * strips_in(t, band.rows), run);
        if (last) return;
        at = at.lane + 1 < t->lane_count ? (spot){at.band, at.lane + 1, 0}
                                         : (spot){.band = at.band + 1};
    }
}

/* Neighbouring tasks find the spot between them alike, since both do so in the default mode. */
void nbf_run_task(const nbf_tasks *tasks, int64_t index, nbf_patch_fn *run) {
    static nbf_patch_fn *const stages[] = {[NBF_STAGE_PREPARE] = nbf_prepare_patch,
                                           [NBF_STAGE_GROUP] = nbf_group_patch,
                                           [NBF_STAGE_MULTIPLY] = nbf_multiply_patch,
                                           [NBF_STAGE_SUM] = nbf_sum_patch};
    const nbf_float_mode host = nbf_float_mode_enter();
    run_extent(tasks, index, run ? run : stages[tasks->table->stage]);
    nbf_float_mode_leave(host);
}

#include "kernels/matmul/schedule.h"

/* Estimates, in the runtime's ticks. */
enum {
    PREPARE_TIME = 48, /* of an activation */
    COPY_TIME = 24     /* of one that a band takes from its token, or of a result that is summed */
};

/* A last strip of one row joins the one before, since in f32 a single row has sums of its own. */
static int64_t strips_in(const nbf_space *s, int64_t rows) {
    return s->strip && rows > NBF_STRIP ? nbf_ceil_div(rows - 1, s->strip) : 1;
}

/* With a routing, the bands are those of ids that are spread evenly. */
static int64_t typical_bands(const nbf_space *s) {
    const nbf_job *job = s->job;
    if (s->of_tokens) return job->args.m;
    if (!nbf_is_routed(job) || job->band_rows == 1) return job->bands;
    const int64_t experts = nbf_min(job->routing.experts, job->rows);
    return experts * nbf_ceil_div(job->rows, experts * job->band_rows);
}

static int64_t typical_rows(const nbf_space *s) {
    return s->of_tokens ? 1 : nbf_ceil_div(s->job->rows, typical_bands(s));
}

static void add_segment(nbf_space *s, int index, int64_t length, int64_t unit, double time) {
    s->segments[s->segment_count++] = (nbf_segment){index, length, unit, time};
    s->work.time += (double)typical_bands(s) * (double)length * time;
}

static void add_preparations(nbf_space *s) {
    const nbf_job *job = s->job;
    const bool grouping = s->stage == NBF_STAGE_GROUP, routed = nbf_is_routed(job);
    if (job->args.reuse_activations || (grouping && !routed)) return;
    for (int i = 0; i < job->prepared_count; i++) {
        const bool tokens = job->prepared[i].tokens != 0, copies = grouping && tokens;
        if (grouping ? tokens && job->band_rows == 1 : routed && !tokens) continue;
        add_segment(s, i, job->k, NBF_PIECE,
                    (double)(typical_rows(s) * (copies ? COPY_TIME : PREPARE_TIME)));
    }
}

static void add_layers(nbf_space *s) {
    const nbf_job *job = s->job;
    for (int i = 0; i < job->layer_count; i++) {
        const nbf_job_layer *layer = &job->layers[i];
        if (s->stage == NBF_STAGE_MULTIPLY)
            add_segment(s, i, layer->n, layer->weights->k_axis ? NBF_TILE_COLUMNS : NBF_DIRECT_UNIT,
                        (double)job->k * (double)nbf_weight_time(layer, typical_rows(s)));
        else if (job->routing.weights)
            add_segment(s, i, layer->n, NBF_PIECE, (double)(job->routing.choices * COPY_TIME));
    }
}

static int64_t units_in(const nbf_segment *segment) {
    return nbf_ceil_div(segment->length, segment->unit);
}

static void count_cells(nbf_space *s) {
    const nbf_job *job = s->job;
    const int64_t bands = typical_bands(s), rows = typical_rows(s);
    int64_t units = 0, strips = bands * strips_in(s, rows);
    if (!nbf_is_routed(job))
        strips = (bands - 1) * strips_in(s, job->band_rows) +
                 strips_in(s, job->rows - (bands - 1) * job->band_rows);
    for (int i = 0; i < s->segment_count; i++) units += units_in(&s->segments[i]);
    s->work.cells = units * strips;
}

/* A band that waits for memory can be taken a panel at a time, at no loss. Results that wait to be
 * summed cannot, since a panel fills only half a line. */
static void refine(nbf_work *work) {
    nbf_space *s = (nbf_space *)work;
    const nbf_job *job = s->job;
    s->strip = s->stage == NBF_STAGE_MULTIPLY ? NBF_STRIP / 2 : NBF_STRIP;
    for (nbf_segment *segment = s->segments; segment < s->segments + s->segment_count; segment++) {
        if (s->stage != NBF_STAGE_MULTIPLY || segment->unit != NBF_TILE_COLUMNS) continue;
        const nbf_job_layer *layer = &job->layers[segment->index];
        if (!job->routing.weights &&
            nbf_weight_time(layer, 2 * typical_rows(s)) == nbf_weight_time(layer, 0))
            segment->unit = NBF_PANEL;
    }
    count_cells(s);
}

/* A task decodes its weights anew, so it needs some rows to share that. And a narrow task of
 * mirrored weights is a short piece of every row, which is slow to read. */
static int64_t least_cells(const nbf_work *work, int workers) {
    const nbf_space *s = (const nbf_space *)work;
    int64_t least = 1;
    for (int i = 0; s->stage == NBF_STAGE_MULTIPLY && i < s->segment_count; i++)
        if (s->job->layers[i].weights->k_axis == 0)
            least = nbf_max(least, nbf_ceil_div(s->work.cells / typical_bands(s), workers));
    if (strips_in(s, typical_rows(s)) > 1) least = nbf_max(least, NBF_STRIP / s->strip);
    return least;
}

/* A place in a space. */
typedef struct spot {
    int64_t band;
    int segment;
    int64_t cell;
} spot;

static int64_t band_count(const nbf_space *s) {
    return s->of_tokens ? s->job->args.m : nbf_band_count(s->job);
}

/* Here `before` is the time that this stage spends before the band. */
static nbf_band band_at(const nbf_space *s, int64_t index) {
    if (s->of_tokens) return (nbf_band){.first = index, .before = index, .rows = 1};
    nbf_band band = nbf_band_at(s->job, index);
    if (s->stage != NBF_STAGE_MULTIPLY) band.before = band.first;
    return band;
}

static double time_of(const nbf_segment *segment) {
    return (double)(units_in(segment) * segment->unit) * segment->time;
}

/* The start of the cell that is nearest. It never moves back as `fraction` grows. */
static spot spot_at(const nbf_space *s, double fraction) {
    int64_t low = 0, high = band_count(s);
    if (fraction == 0 || fraction == 1) return (spot){.band = fraction == 0 ? low : high};
    const double time = fraction * (double)band_at(s, high).before;
    while (high - low > 1) {
        const int64_t middle = low + (high - low) / 2;
        if ((double)band_at(s, middle).before <= time)
            low = middle;
        else
            high = middle;
    }
    const nbf_band band = band_at(s, low);
    double width = 0;
    for (int i = 0; i < s->segment_count; i++) width += time_of(&s->segments[i]);
    double across =
        (time - (double)band.before) / (double)(band_at(s, high).before - band.before) * width;
    const nbf_segment *segment = s->segments;
    for (; segment < s->segments + s->segment_count - 1 && across >= time_of(segment); segment++)
        across -= time_of(segment);
    const int64_t cells = units_in(segment) * strips_in(s, band.rows);
    return (spot){low, (int)(segment - s->segments),
                  nbf_min(cells, (int64_t)(across / time_of(segment) * (double)cells + 0.5))};
}

/* Cells `from` to `to` of a segment are the end of a unit, whole units, and the start of another.
 */
static void run_cells(const nbf_space *s, const nbf_band *band, const nbf_segment *segment,
                      int64_t from, int64_t to) {
    const int64_t strips = strips_in(s, band->rows);
    while (from < to) {
        const int64_t unit = from / strips, strip = from % strips;
        const int64_t units = strip ? 1 : nbf_max(1, (to - from) / strips);
        const int64_t stop = nbf_min(strips, strip + to - from);
        const int top = (int)strip * s->strip;
        const nbf_patch patch = {.band = *band,
                                 .top = top,
                                 .rows = (stop < strips ? (int)stop * s->strip : band->rows) - top,
                                 .index = segment->index,
                                 .begin = unit * segment->unit,
                                 .end = nbf_min(segment->length, (unit + units) * segment->unit)};
        s->run(s->job, &patch);
        from += units * (stop - strip);
    }
}

static void run_extent(const nbf_work *work, nbf_extent extent, int worker) {
    (void)worker;
    const nbf_space *s = (const nbf_space *)work;
    const spot end = spot_at(s, extent.to);
    for (spot at = spot_at(s, extent.from); at.band < band_count(s);) {
        const nbf_band band = band_at(s, at.band);
        const nbf_segment *segment = &s->segments[at.segment];
        const bool last = at.band == end.band && at.segment == end.segment;
        run_cells(s, &band, segment, at.cell,
                  last ? end.cell : units_in(segment) * strips_in(s, band.rows));
        if (last) return;
        at = at.segment + 1 < s->segment_count ? (spot){at.band, at.segment + 1, 0}
                                               : (spot){.band = at.band + 1};
    }
}

void nbf_make_space(const nbf_job *job, nbf_stage stage, nbf_patch_fn *run, nbf_space *s) {
    static const nbf_work_kind kind = {run_extent, refine, least_cells};
    /* Field by field: clearing the whole of it would add a twentieth to the smallest call. */
    s->work.kind = &kind;
    s->work.then = NULL;
    s->work.time = 0;
    s->work.cells = 0;
    s->work.fresh[0] = (nbf_fresh){job, job->layers + 1};
    s->work.fresh[1] = (nbf_fresh){job->prepared, job->prepared + 1};
    s->work.fresh[2] = (nbf_fresh){&s->job, s->segments + 1};
    s->job = job;
    s->run = run;
    s->stage = stage;
    s->of_tokens = stage == NBF_STAGE_SUM || (stage == NBF_STAGE_PREPARE && nbf_is_routed(job));
    s->strip = s->segment_count = 0;
    if (job->rows == 0) return;
    (stage == NBF_STAGE_PREPARE || stage == NBF_STAGE_GROUP ? add_preparations : add_layers)(s);
    count_cells(s);
}

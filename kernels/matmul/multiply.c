/* The stage that multiplies: a patch's rows go through its features tile by tile, and into y. With
 * routing weights they wait in the workspace, for the stage that sums each token's. */
#include "kernels/matmul/schedule.h"
#include "kernels/weights/tray.h"

/* Where a patch's sums go. */
typedef struct outlet {
    const nbf_job *job;
    nbf_results results; /* of the store in hand */
    const void *bias, *order;
    int64_t bias_first;
    int64_t first;      /* the stored feature that is column 0 of y */
    int64_t begin, end; /* the stored features that the patch has */
} outlet;

static void *row_of_y(const nbf_job *job, const nbf_job_layer *layer, int64_t row) {
    return (uint8_t *)layer->given.y +
           nbf_stream_bytes(job->args.y_type, row * layer->given.y_stride);
}

static float *row_of_results(const nbf_job *job, const nbf_job_layer *layer, int64_t row) {
    return (float *)nbf_workspace_at(job, layer->results) + row * layer->results_stride;
}

NBF_INLINE void store_results(const nbf_job *job, const nbf_results *r) {
    (r->count % NBF_PANEL ? nbf_kernels_scalar.converters : job->converters)->store(r);
}

/* Stores what the patch has of `count` stored features from `feature` on. */
NBF_INLINE void store(outlet *o, const float *sums, int64_t feature, int64_t count) {
    nbf_results *r = &o->results;
    const int64_t end = nbf_min(o->end, feature + count);
    float bias[NBF_DIRECT_UNIT];
    for (int64_t at = nbf_max(o->begin, feature); at < end; at += r->count) {
        r->sums = sums + (at - feature);
        r->first = o->order ? nbf_order_at(o->order, at) : at - o->first;
        r->count = o->order ? 1 : nbf_min(NBF_COUNT(bias), end - at);
        r->bias = o->bias ? bias : NULL;
        if (o->bias)
            nbf_widen(bias, o->job->args.bias_type, o->bias, o->bias_first + r->first, r->count);
        store_results(o->job, r);
    }
}

/* The panels of a patch, of which tile i takes numbers i and i + tiles. */
typedef struct panel_run {
    int64_t first, stop, tiles;
} panel_run;

typedef float tile_sums[NBF_TILE_ROWS][NBF_TILE_COLUMNS];

NBF_INLINE void aim_tile(nbf_tile *t, const panel_run *run, int64_t tile, tile_sums sums) {
    t->panel[0] = run->first + tile;
    t->panel[1] = t->panel[0] + (t->panel[0] + run->tiles < run->stop ? run->tiles : 0);
    t->sums = sums;
}

NBF_INLINE int panels_in(const nbf_tile *t) { return 1 + (t->panel[1] != t->panel[0]); }

/* The lines of y arrive while the tile is multiplied, which on Zen 4 saves 3% of a prefill. */
NBF_INLINE void open_tile(const outlet *o, const nbf_tile *t) {
    memset(t->sums, 0, (size_t)nbf_round_up(t->rows, 2) * sizeof t->sums[0]);
    for (int i = 0; t->rows > NBF_STRIP && i < panels_in(t); i++) {
        const int64_t at = (t->panel[i] * NBF_PANEL - o->first) * (nbf_bits(o->results.type) / 8);
        for (int row = 0; row < t->rows; row++) nbf_prefetch(o->results.y[row], at);
    }
}

NBF_INLINE void close_tile(outlet *o, const nbf_tile *t) {
    for (int i = 0; i < panels_in(t); i++)
        store(o, &t->sums[0][i * NBF_PANEL], t->panel[i] * NBF_PANEL, NBF_PANEL);
}

NBF_NOINLINE static void run_tiles(outlet *o, const nbf_kernel *kernel, nbf_tile *t,
                                   const panel_run *run) {
    _Alignas(64) tile_sums sums;
    for (int64_t tile = 0; tile < run->tiles; tile++) {
        aim_tile(t, run, tile, sums);
        open_tile(o, t);
        kernel->tile(t);
        close_tile(o, t);
    }
}

/* A band of over CACHED_BYTES would come from beyond the second level of cache for every tile. So a
 * few tiles, as many as the stack can hold, share each stretch of K while it is there. */
enum { CACHED_BYTES = 2 << 20, STRETCH_BYTES = 256 << 10, SHARING_TILES = 3 };

NBF_NOINLINE static void run_stretches(outlet *o, const nbf_kernel *kernel, nbf_tile *t,
                                       const panel_run *run, const nbf_activations *x) {
    _Alignas(64) tile_sums sums[SHARING_TILES];
    const nbf_weights *w = t->weights;
    const uint8_t *start = t->x;
    const int64_t length = nbf_stretch_length(w, w->k / (t->rows * x->row_bytes / STRETCH_BYTES));
    for (int64_t tile = 0; tile < run->tiles; tile += SHARING_TILES) {
        for (int64_t k = 0; k < w->k; k += length) {
            const nbf_weights stretch = nbf_stretch_of(w, k, nbf_min(length, w->k - k));
            t->weights = &stretch;
            t->x = start + x->layout->offset(x, t->x_rows, 0, k);
            for (int64_t i = 0; i < nbf_min(SHARING_TILES, run->tiles - tile); i++) {
                aim_tile(t, run, tile + i, sums[i]);
                if (k == 0) open_tile(o, t);
                kernel->tile(t);
                if (k + length >= w->k) close_tile(o, t);
            }
            t->weights = w;
        }
    }
}

/* Weights in place are packed into the first level of cache, and the tile's rows share that cost.
 */
NBF_NOINLINE static void run_on_tray(const nbf_kernel *kernel, const nbf_tile *t,
                                     const nbf_activations *x, nbf_gguf_packer *pack) {
    const nbf_weights *w = t->weights;
    nbf_tray tray;
    nbf_open_tray(&tray, w);
    nbf_tile part = *t;
    part.weights = &tray.weights;
    part.panel[0] = 0;
    part.panel[1] = panels_in(t) - 1;
    for (int64_t k = 0; k < w->k; k += NBF_TRAY_LENGTH) {
        for (int i = 0; i < panels_in(t); i++) {
            const int64_t row = t->panel[i] * NBF_PANEL;
            nbf_fill_tray(&tray, i, w, row, nbf_min(NBF_PANEL, w->n - row), k, pack);
        }
        part.x = (const uint8_t *)t->x + x->layout->offset(x, t->x_rows, 0, k);
        kernel->tile(&part);
    }
}

/* Whether the kernel for a few rows takes the tile. On Zen 3, more rows are faster on a tray. */
static bool suits_blocks(const nbf_tile *t) {
    enum { FEW_ROWS = 4 };
    const nbf_tensor *tensor = &t->weights->tensor;
    const int64_t group =
        tensor->super_scale.type ? NBF_SUPER_BLOCK : nbf_min(NBF_CHUNK, tensor->scale.block[1]);
    return t->weights->blocks && t->rows <= FEW_ROWS && t->limbs == 1 && t->group == group &&
           (t->panel[1] + 1) * NBF_PANEL <= t->weights->n;
}

/* A tile's panels are neighbours here, since each is fetched while the one before it is read. */
NBF_NOINLINE static void run_in_place(outlet *o, const nbf_kernel *kernel, nbf_tile t,
                                      const panel_run *run, const nbf_activations *x) {
    _Alignas(64) tile_sums sums;
    const nbf_gguf_kernels *gguf = nbf_gguf_kernels_of(o->job->kernels);
    for (int64_t panel = run->first; panel < run->stop; panel += NBF_TILE_PANELS) {
        aim_tile(&t, &(panel_run){panel, run->stop, 1}, 0, sums);
        open_tile(o, &t);
        if (!gguf->few_rows || !suits_blocks(&t) || !gguf->few_rows(&t))
            run_on_tray(kernel, &t, x, gguf->pack);
        close_tile(o, &t);
    }
}

static void multiply_panels(outlet *o, const nbf_kernel *kernel, const nbf_activations *x,
                            nbf_tile t) {
    panel_run run = {.first = o->begin / NBF_PANEL, .stop = nbf_ceil_div(o->end, NBF_PANEL)};
    run.tiles = nbf_ceil_div(run.stop - run.first, NBF_TILE_PANELS);
    o->results.stride = NBF_TILE_COLUMNS;
    if (t.weights->in_place)
        run_in_place(o, kernel, t, &run, x);
    else if (t.rows > 1 && t.rows * x->row_bytes > CACHED_BYTES)
        run_stretches(o, kernel, &t, &run, x);
    else
        run_tiles(o, kernel, &t, &run);
}

NBF_NOINLINE static void multiply_direct(outlet *o, const nbf_kernel *kernel, nbf_direct_tile t) {
    _Alignas(64) float sums[NBF_DIRECT_SUMS];
    t.sums = sums;
    o->results.rows = t.rows;
    const int64_t widest = NBF_DIRECT_SUMS / t.rows / NBF_DIRECT_UNIT * (int64_t)NBF_DIRECT_UNIT;
    t.first = o->begin - (t.weights->k_axis == 0 ? o->begin % NBF_DIRECT_UNIT : 0);
    for (; t.first < o->end; t.first += t.features) {
        /* Mirrored rows are read in whole bytes. */
        t.features = nbf_min(widest, nbf_min(nbf_round_up(o->end, 2), t.weights->n) - t.first);
        o->results.stride = t.stride = nbf_round_up(t.features, NBF_DIRECT_UNIT);
        memset(sums, 0, (size_t)(t.rows * t.stride) * sizeof *sums);
        kernel->direct(&t);
        store(o, sums, t.first, t.features);
    }
    o->results.y += t.rows;
}

static void multiply(outlet *o, const nbf_job_layer *layer, const nbf_patch *p) {
    enum { DIRECT_ROWS = NBF_DIRECT_SUMS / NBF_DIRECT_UNIT };
    const nbf_job *job = o->job;
    const nbf_prepared *prepared = &job->prepared[layer->prepared];
    const nbf_weights *w = nbf_expert_of(layer, p->band.expert, &o->first);
    const nbf_kernel *kernel = nbf_method_for(job, w, p->band.rows).kernel;
    const int width = nbf_band_width(p->band.rows);
    const nbf_activations *x = &prepared->x;
    const void *start =
        nbf_band_start(job, prepared, &p->band) + x->layout->offset(x, width, p->top, 0);
    o->begin += o->first;
    o->end += o->first;
    o->order = nbf_n_order(w);
    o->bias = layer->given.bias;
    o->bias_first = p->band.expert * layer->n;
    if (w->interleaved)
        multiply_panels(o, kernel, x,
                        (nbf_tile){.weights = w,
                                   .x = start,
                                   .rows = p->rows,
                                   .x_rows = width,
                                   .group = x->group,
                                   .limbs = x->limbs});
    for (int top = 0; !w->interleaved && top < p->rows; top += DIRECT_ROWS)
        multiply_direct(o, kernel,
                        (nbf_direct_tile){.weights = w,
                                          .x = (const float *)start + top * x->row_bytes / 4,
                                          .x_stride = x->row_bytes / 4,
                                          .rows = (int)nbf_min(DIRECT_ROWS, p->rows - top)});
}

static void store_zeros(outlet *o) {
    static const float zeros[NBF_PIECE];
    for (int64_t at = o->begin; at < o->end; at += NBF_PIECE) store(o, zeros, at, NBF_PIECE);
}

void nbf_multiply_patch(const nbf_job *job, const nbf_patch *p) {
    const nbf_job_layer *layer = &job->layers[p->index];
    const bool waits = job->routing.weights != NULL;
    void *rows[NBF_TILE_ROWS];
    for (int i = 0; i < p->rows; i++) {
        const int64_t row = nbf_row_in_band(job, &p->band, p->top + i);
        rows[i] = waits ? row_of_results(job, layer, row) : row_of_y(job, layer, row);
    }
    outlet o = {.job = job,
                .results = {.rows = p->rows,
                            .y = rows,
                            .type = waits ? NBF_F32 : job->args.y_type,
                            .accumulate = !waits && job->args.accumulate},
                .begin = p->begin,
                .end = p->end};
    if (nbf_is_skipped(job, &p->band))
        store_zeros(&o);
    else
        multiply(&o, layer, p);
}

void nbf_sum_patch(const nbf_job *job, const nbf_patch *p) {
    const nbf_job_layer *layer = &job->layers[p->index];
    const nbf_routing *routing = &job->routing;
    const int64_t token = p->band.first;
    void *y = row_of_y(job, layer, token);
    float sums[NBF_PIECE];
    nbf_results r = {.sums = sums,
                     .rows = 1,
                     .y = &y,
                     .type = job->args.y_type,
                     .accumulate = job->args.accumulate};
    for (r.first = p->begin; r.first < p->end; r.first += NBF_PIECE) {
        r.count = nbf_min(NBF_PIECE, p->end - r.first);
        memset(sums, 0, sizeof sums);
        for (int64_t choice = 0; choice < routing->choices; choice++) {
            const int64_t id = nbf_order_at(routing->ids, token * routing->ids_stride + choice);
            if (id < 0) continue; /* whatever its weight, which may be a mask's infinity */
            const float weight =
                nbf_get(NBF_F32, routing->weights, token * routing->weights_stride + choice);
            const float *results =
                row_of_results(job, layer, token * routing->choices + choice) + r.first;
            for (int64_t i = 0; i < r.count; i++) sums[i] += weight * results[i];
        }
        store_results(job, &r);
    }
}

/* The second stage: a task takes one band of rows through a share of the features, tile by tile. */
#include "kernels/matmul/job.h"

/* The sums of `rows` rows by `count` features, at most NBF_PIECE. */
typedef struct result {
    float *sums;
    int64_t stride;
    int64_t top, rows, first, count;
} result;

NBF_INLINE void add(float *restrict sums, const float *restrict values, int64_t count) {
    for (int64_t i = 0; i < count; i++) sums[i] += values[i];
}

/* y = (sum + bias) + y, rounded to y's type once. */
static void store_run(const nbf_matmul_args *a, result r) {
    float bias[NBF_PIECE], before[NBF_PIECE];
    if (a->bias) nbf_widen(bias, a->bias_type, a->bias, r.first, r.count);
    for (int64_t row = 0; row < r.rows; row++) {
        float *sums = r.sums + row * r.stride;
        const int64_t at = (r.top + row) * a->y_stride + r.first;
        if (a->bias) add(sums, bias, r.count);
        if (a->accumulate) {
            nbf_widen(before, a->y_type, a->y, at, r.count);
            add(sums, before, r.count);
        }
        if (a->y_type == NBF_F32 && r.count == NBF_PANEL)
            memcpy((uint8_t *)a->y + 4 * at, sums, NBF_PANEL * sizeof *sums);
        else
            nbf_narrow(a->y, a->y_type, at, sums, r.count);
    }
}

static void store(const nbf_job *job, result r) {
    const void *order = nbf_n_order(job->weights);
    const int64_t step = order ? 1 : NBF_PIECE;
    for (int64_t i = 0; i < r.count; i += step)
        store_run(&job->args,
                  (result){.sums = r.sums + i,
                           .stride = r.stride,
                           .top = r.top,
                           .rows = r.rows,
                           .first = order ? nbf_order_at(order, r.first + i) : r.first + i,
                           .count = nbf_min(step, r.count - i)});
}

/* The usual result, a whole panel of f32 with nothing to add, only has to be copied. */
NBF_INLINE void store_panel(const nbf_job *job, const result r) {
    const nbf_matmul_args *a = &job->args;
    if (r.count < NBF_PANEL || a->y_type != NBF_F32 || a->bias || a->accumulate ||
        nbf_n_order(job->weights)) {
        store(job, r);
        return;
    }
    const size_t stride = (size_t)a->y_stride * sizeof(float);
    uint8_t *y = (uint8_t *)a->y + (size_t)r.top * stride + (size_t)r.first * sizeof(float);
    for (int64_t row = 0; row < r.rows; row++)
        memcpy(y + (size_t)row * stride, r.sums + row * r.stride, NBF_PANEL * sizeof(float));
}

NBF_NOINLINE static void multiply_panels(const nbf_job *job, int64_t band, int64_t begin,
                                         int64_t end) {
    _Alignas(64) float sums[NBF_TILE_ROWS][NBF_TILE_COLUMNS];
    nbf_tile t = {.weights = job->weights,
                  .x = nbf_band_start(job, band),
                  .rows = nbf_band_rows(job, band),
                  .group = job->group,
                  .terms = job->terms,
                  .sums = sums};
    const int64_t first = begin / NBF_PANEL, stop = nbf_ceil_div(end, NBF_PANEL);
    const int64_t tiles = nbf_ceil_div(stop - first, NBF_TILE_PANELS);
    for (int64_t panel = first; panel < first + tiles; panel++) {
        int panels = 1;
        while (panel + panels * tiles < stop) panels++;
        for (int i = 0; i < NBF_TILE_PANELS; i++) t.panel[i] = panel + (i < panels ? i * tiles : 0);
        memset(sums, 0, (size_t)nbf_round_up(t.rows, 2) * sizeof sums[0]);
        job->kernel->tile(&t);
        for (int64_t i = 0; i < panels; i++)
            store_panel(job, (result){.sums = &sums[0][i * NBF_PANEL],
                                      .stride = NBF_TILE_COLUMNS,
                                      .top = band * job->band_rows,
                                      .rows = t.rows,
                                      .first = t.panel[i] * NBF_PANEL,
                                      .count = nbf_min(NBF_PANEL, end - t.panel[i] * NBF_PANEL)});
    }
}

NBF_NOINLINE static void multiply_direct(const nbf_job *job, int64_t band, int64_t begin,
                                         int64_t end) {
    _Alignas(64) float sums[NBF_DIRECT_SUMS];
    nbf_direct_tile t = {.weights = job->weights,
                         .x = nbf_band_start(job, band),
                         .x_stride = job->row_bytes / 4,
                         .rows = nbf_band_rows(job, band),
                         .sums = sums};
    const int64_t widest = NBF_DIRECT_SUMS / t.rows / NBF_DIRECT_UNIT * (int64_t)NBF_DIRECT_UNIT;
    for (t.first = begin; t.first < end; t.first += t.features) {
        t.features = nbf_min(widest, end - t.first);
        t.stride = nbf_round_up(t.features, NBF_DIRECT_UNIT);
        memset(sums, 0, (size_t)(t.rows * t.stride) * sizeof *sums);
        job->kernel->direct(&t);
        store(job, (result){.sums = sums,
                            .stride = t.stride,
                            .top = band * job->band_rows,
                            .rows = t.rows,
                            .first = t.first,
                            .count = t.features});
    }
}

/* Where a share starts. Shares differ by at most one unit, and the longer ones come first. */
static int64_t share_start(const nbf_job *job, int64_t share) {
    const int64_t n = job->weights->n, units = nbf_ceil_div(n, job->unit);
    const int64_t before = units / job->shares * share + nbf_min(share, units % job->shares);
    return nbf_min(n, before * job->unit);
}

void nbf_multiply_task(void *context, size_t index) {
    const nbf_job *job = context;
    const int64_t band = (int64_t)index / job->shares, share = (int64_t)index % job->shares;
    const nbf_float_mode host = nbf_float_mode_enter();
    (job->weights->interleaved ? multiply_panels : multiply_direct)(
        job, band, share_start(job, share), share_start(job, share + 1));
    nbf_float_mode_leave(host);
}

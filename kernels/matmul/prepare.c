/* The first stage: x is converted, put in the weights' order, padded and laid out for the kernel.
 */
#include "kernels/matmul/job.h"

_Static_assert(NBF_PIECE % NBF_MAX_GROUP == 0, "a piece holds whole groups");

/* A piece from position `first` on, with zeros from K to the end of the last group. It is copied to
 * `values` unless it can be read where it lies. */
static const float *read_activations(const nbf_job *job, int64_t row, int64_t first,
                                     float *values) {
    const nbf_matmul_args *a = &job->args;
    const int64_t count = nbf_min(NBF_PIECE, job->weights->k - first), start = row * a->x_stride;
    const void *order = nbf_k_order(job->weights);
    if (!order && a->x_type == NBF_F32 && count == NBF_PIECE &&
        (uintptr_t)a->x % sizeof(float) == 0)
        return (const float *)a->x + start + first;
    if (!order) {
        nbf_widen(values, a->x_type, a->x, start + first, count);
    } else if (a->x_type == NBF_F32) {
        for (int64_t i = 0; i < count; i++)
            values[i] =
                nbf_bits_float(nbf_get_bits(a->x, start + nbf_order_at(order, first + i), 32));
    } else {
        uint16_t halves[NBF_PIECE];
        for (int64_t i = 0; i < count; i++)
            halves[i] = (uint16_t)nbf_get_bits(a->x, start + nbf_order_at(order, first + i), 16);
        nbf_widen(values, a->x_type, halves, 0, count);
    }
    memset(values + count, 0,
           (size_t)(nbf_round_up(count, NBF_MAX_GROUP) - count) * sizeof *values);
    return values;
}

/* A row's place among the prepared activations. */
typedef struct place {
    void *band;
    int row, rows;
} place;

static void store_codes(const nbf_job *job, place at, int64_t first, const float *values) {
    const int chunk = nbf_chunk_of(job->group), pairs = nbf_pairs_of(at.rows, job->terms);
    const nbf_row_piece piece = {
        .x = values,
        .chunks = (int)nbf_ceil_div(nbf_min(NBF_PIECE, job->weights->k - first), chunk),
        .group = job->group,
        .terms = job->terms,
        .slot = at.row * job->terms % 2,
        .out = (nbf_pair *)at.band + first / chunk * pairs + at.row * job->terms / 2,
        .out_stride = pairs,
    };
    if (job->terms == 1 && piece.slot == 0 && at.row == at.rows - 1)
        for (int64_t c = 0; c < piece.chunks; c++) piece.out[c * pairs] = (nbf_pair){0};
    job->quantizer->quantize(&piece);
}

static void store_super_blocks(const nbf_job *job, place at, int64_t first, const float *values) {
    const int pairs = nbf_pairs_of(at.rows, 1), slot = at.row % 2;
    for (int64_t i = 0; i < nbf_min(NBF_PIECE, job->weights->k - first); i += NBF_SUPER_BLOCK) {
        nbf_super_pair *out =
            (nbf_super_pair *)at.band + (first + i) / NBF_SUPER_BLOCK * pairs + at.row / 2;
        if (slot == 0 && at.row == at.rows - 1) memset(out, 0, sizeof *out);
        job->quantizer->quantize_super(values + i, out, slot);
    }
}

static void store_floats(const nbf_job *job, place at, int64_t first, const float *values) {
    const int64_t length = job->row_bytes / 4, count = nbf_min(NBF_PIECE, length - first);
    float *band = at.band;
    if (job->fields) {
        float *out = band + at.row * length + first;
        for (int64_t run = 0; run < count; run += NBF_PANEL * job->fields)
            for (int64_t field = 0; field < job->fields; field++)
                for (int64_t word = 0; word < NBF_PANEL; word++)
                    *out++ = values[run + word * job->fields + field];
        return;
    }
    if (job->kernel->layout == NBF_X_ROWS) {
        memcpy(band + at.row * length + first, values, (size_t)count * sizeof *values);
        return;
    }
    for (int64_t i = 0; i < count; i += NBF_FLOAT_STEP)
        memcpy(band + (first + i) * at.rows + (int64_t)at.row * NBF_FLOAT_STEP, values + i,
               NBF_FLOAT_STEP * sizeof *values);
}

/* A piece of K at a time for all the rows, so that the lines being written stay in cache. */
NBF_NOINLINE static void prepare_rows(const nbf_job *job, int64_t begin, int64_t end) {
    for (int64_t band = begin / job->band_rows; band * job->band_rows < end; band++) {
        const int64_t top = band * job->band_rows;
        place at = {.band = nbf_band_start(job, band), .rows = nbf_band_rows(job, band)};
        for (int64_t first = 0; first < job->weights->k; first += NBF_PIECE) {
            for (int64_t row = nbf_max(begin, top); row < nbf_min(end, top + at.rows); row++) {
                _Alignas(64) float copy[NBF_PIECE];
                at.row = (int)(row - top);
                const float *values = read_activations(job, row, first, copy);
                switch (job->kernel->layout) {
                case NBF_X_PAIRS: store_codes(job, at, first, values); break;
                case NBF_X_SUPER: store_super_blocks(job, at, first, values); break;
                default: store_floats(job, at, first, values); break;
                }
            }
        }
    }
}

void nbf_prepare_task(void *context, size_t index) {
    const nbf_job *job = context;
    const int64_t begin = (int64_t)index * job->prepare_rows;
    if (index == 0) memcpy(nbf_job_workspace(job), &job->key, sizeof job->key);
    const nbf_float_mode host = nbf_float_mode_enter();
    prepare_rows(job, begin, nbf_min(job->args.m, begin + job->prepare_rows));
    nbf_float_mode_leave(host);
}

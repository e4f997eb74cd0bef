/* The stages before multiplying: x is converted, put in the weights' order, padded and laid out for
 * the kernel. With a routing that is done once for each token, and the experts' bands take copies.
 */
#include "kernels/matmul/schedule.h"

_Static_assert(NBF_PIECE % NBF_MAX_GROUP == 0, "a piece holds whole groups");

/* The piece of a row of x, with zeros to the end of the last group. It is copied to `values` unless
 * it can be read where it lies. */
static const float *read_activations(const nbf_job *job, const void *order, int64_t row,
                                     const nbf_piece *at, float *values) {
    const nbf_matmul_args *a = &job->args;
    const int64_t start = row * a->x_stride, first = at->first, count = at->count;
    if (!order && a->x_type == NBF_F32 && count % NBF_MAX_GROUP == 0 &&
        (uintptr_t)a->x % sizeof(float) == 0)
        return (const float *)a->x + start + first;
    if (!order) {
        job->converters->widen(values, a->x_type, a->x, start + first, count);
    } else if (a->x_type == NBF_F32) {
        for (int64_t i = 0; i < count; i++)
            values[i] =
                nbf_bits_float(nbf_get_bits(a->x, start + nbf_order_at(order, first + i), 32));
    } else {
        uint16_t halves[NBF_PIECE];
        for (int64_t i = 0; i < count; i++)
            halves[i] = (uint16_t)nbf_get_bits(a->x, start + nbf_order_at(order, first + i), 16);
        job->converters->widen(values, a->x_type, halves, 0, count);
    }
    memset(values + count, 0,
           (size_t)(nbf_round_up(count, NBF_MAX_GROUP) - count) * sizeof *values);
    return values;
}

/* The CPU cannot foresee the jump to another row. */
static void fetch_piece(const nbf_matmul_args *a, int64_t row, const nbf_piece *at) {
    const int64_t bytes = nbf_bits(a->x_type) / 8, start = (row * a->x_stride + at->first) * bytes;
    for (int64_t i = 0; i < at->count * bytes; i += NBF_LINE) nbf_prefetch(a->x, start + i);
}

/* A piece of K at a time for all the rows, so that the lines being written stay in cache. `rows`
 * says which of x's they are, or with `copies` which tokens'. */
static void fill_band(const nbf_job *job, const nbf_patch *p, uint8_t *band, const int64_t *rows,
                      bool copies) {
    const nbf_prepared *prepared = &job->prepared[p->index];
    const nbf_x_layout *layout = prepared->x.layout;
    nbf_piece at = {.x = &prepared->x,
                    .quantizers = &job->converters->quantizers,
                    .rows = p->band.rows,
                    .width = nbf_band_width(p->band.rows)};
    int64_t feature = 0;
    const void *order =
        nbf_k_order(nbf_expert_of(&job->layers[prepared->layer], p->band.expert, &feature));
    for (at.first = p->begin; at.first < p->end; at.first += NBF_PIECE) {
        const int64_t in_token = copies ? layout->offset(at.x, 1, 0, at.first) : 0;
        at.count = nbf_min(NBF_PIECE, p->end - at.first);
        for (int i = 0; i < p->rows; i++) {
            _Alignas(64) float room[NBF_PIECE];
            at.row = p->top + i;
            at.start = band + layout->offset(at.x, at.width, at.row, at.first);
            if (!copies && i + 1 < p->rows) fetch_piece(&job->args, rows[i + 1], &at);
            if (copies)
                layout->copy(&at, nbf_token_start(job, prepared, rows[i]) + in_token);
            else
                layout->store(&at, read_activations(job, order, rows[i], &at, room));
        }
    }
}

void nbf_prepare_patch(const nbf_job *job, const nbf_patch *p) {
    const nbf_prepared *prepared = &job->prepared[p->index];
    int64_t rows[NBF_TILE_ROWS];
    for (int i = 0; i < p->rows; i++) rows[i] = p->band.first + p->top + i;
    fill_band(job, p,
              prepared->tokens ? nbf_token_start(job, prepared, p->band.first)
                               : nbf_band_start(job, prepared, &p->band),
              rows, false);
}

/* Rows that belong to one choice, or go in one expert's order, are prepared only now. */
void nbf_group_patch(const nbf_job *job, const nbf_patch *p) {
    const nbf_prepared *prepared = &job->prepared[p->index];
    const int64_t sharers = job->routing.x_per_choice ? 1 : job->routing.choices;
    if (nbf_is_skipped(job, &p->band) || (prepared->tokens && p->band.rows == 1)) return;
    int64_t rows[NBF_TILE_ROWS];
    for (int i = 0; i < p->rows; i++)
        rows[i] = nbf_row_in_band(job, &p->band, p->top + i) / sharers;
    fill_band(job, p, nbf_band_start(job, prepared, &p->band), rows, prepared->tokens != 0);
}

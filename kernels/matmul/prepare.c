/* The stages before multiplying: x is converted, put in the weights' order, padded and laid out for
 * the kernel. With a routing that is done once for each token, and the experts' bands take copies.
 */
#include "kernels/matmul/schedule.h"

_Static_assert(NBF_PIECE % NBF_MAX_GROUP == 0, "a piece holds whole groups");

/* A piece of K of one row of a band. */
typedef struct place {
    const nbf_form *form;
    void *band;
    int row, rows;
    int64_t first, count;
} place;

/* The piece of a row of x, with zeros to the end of the last group. It is copied to `values` unless
 * it can be read where it lies. */
static const float *read_activations(const nbf_job *job, const void *order, int64_t row,
                                     const place *at, float *values) {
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

static void *start_of(const place *at) {
    return (uint8_t *)at->band +
           nbf_offset_in_band(at->form, nbf_band_width(at->rows), at->row, at->first);
}

/* Where a piece's records lie, in a layout of codes. */
typedef struct records {
    void *start;
    int64_t count, stride;
    int slot;
} records;

/* A last row that has no partner clears the slot beside it. */
static records open_records(const place *at, const int64_t length, const size_t bytes) {
    const int terms = at->form->terms, pairs = nbf_pairs_of(nbf_band_width(at->rows), terms);
    const records r = {.start = start_of(at),
                       .count = nbf_ceil_div(at->count, length),
                       .stride = pairs,
                       .slot = at->row * terms % 2};
    for (int64_t i = 0; terms == 1 && r.slot == 0 && at->row == at->rows - 1 && i < r.count; i++)
        memset((uint8_t *)r.start + (size_t)(i * pairs) * bytes, 0, bytes);
    return r;
}

static void store_codes(const nbf_job *job, const place *at, const float *values) {
    const records r = open_records(at, nbf_chunk_of(at->form->group), sizeof(nbf_pair));
    job->converters->quantize(&(nbf_row_piece){.x = values,
                                               .chunks = (int)r.count,
                                               .group = at->form->group,
                                               .terms = at->form->terms,
                                               .slot = r.slot,
                                               .out = r.start,
                                               .out_stride = (int)r.stride});
}

static void store_super_blocks(const nbf_job *job, const place *at, const float *values) {
    const records r = open_records(at, NBF_SUPER_BLOCK, sizeof(nbf_super_pair));
    for (int64_t i = 0; i < r.count; i++)
        job->converters->quantize_super(values + i * NBF_SUPER_BLOCK,
                                        (nbf_super_pair *)r.start + i * r.stride, r.slot);
}

/* With `fields`, each run of 16 words' worth is transposed on the way. */
static void store_floats(const place *at, const float *values, int64_t fields) {
    const int64_t length = at->form->row_bytes / 4, count = nbf_min(NBF_PIECE, length - at->first);
    float *out = start_of(at);
    if (at->form->layout == NBF_X_STEPS) {
        const int64_t width = nbf_band_width(at->rows);
        for (int64_t i = 0; i < count; i += NBF_FLOAT_STEP)
            memcpy(out + i * width, values + i, NBF_FLOAT_STEP * sizeof *values);
    } else if (fields) {
        for (int64_t run = 0; run < count; run += NBF_PANEL * fields)
            for (int64_t field = 0; field < fields; field++)
                for (int64_t word = 0; word < NBF_PANEL; word++)
                    *out++ = values[run + word * fields + field];
    } else {
        memcpy(out, values, (size_t)count * sizeof *values);
    }
}

static void prepare_piece(const nbf_job *job, const void *order, int64_t row, const place *at) {
    _Alignas(64) float copy[NBF_PIECE];
    const float *values = read_activations(job, order, row, at, copy);
    switch (at->form->layout) {
    case NBF_X_PAIRS: store_codes(job, at, values); break;
    case NBF_X_SUPER: store_super_blocks(job, at, values); break;
    default: store_floats(at, values, at->form->fields); break;
    }
}

static void copy_codes(const place *at, const nbf_pair *token) {
    const int chunk = nbf_chunk_of(at->form->group);
    const records r = open_records(at, chunk, sizeof *token);
    const nbf_pair *from = token + at->first / chunk;
    nbf_pair *to = r.start;
    for (int64_t i = 0; i < r.count; i++, from++, to += r.stride) {
        if (at->form->terms == 2)
            *to = *from;
        else
            nbf_copy_slot(to, r.slot, from);
    }
}

static void copy_super_blocks(const place *at, const nbf_super_pair *token) {
    const records r = open_records(at, NBF_SUPER_BLOCK, sizeof *token);
    for (int64_t i = 0; i < r.count; i++)
        nbf_copy_super_slot((nbf_super_pair *)r.start + i * r.stride, r.slot,
                            token + at->first / NBF_SUPER_BLOCK + i);
}

static void copy_piece(const place *at, const void *token) {
    switch (at->form->layout) {
    case NBF_X_PAIRS: copy_codes(at, token); break;
    case NBF_X_SUPER: copy_super_blocks(at, token); break;
    default: store_floats(at, (const float *)token + at->first, 0); break;
    }
}

/* The CPU cannot foresee the jump to another row. */
static void fetch_piece(const nbf_matmul_args *a, int64_t row, const place *at) {
    const int64_t bytes = nbf_bits(a->x_type) / 8, start = (row * a->x_stride + at->first) * bytes;
    for (int64_t i = 0; i < at->count * bytes; i += NBF_LINE) nbf_prefetch(a->x, start + i);
}

/* A piece of K at a time for all the rows, so that the lines being written stay in cache. `rows`
 * says which of x's they are, or with `copies` which tokens'. */
static void fill_band(const nbf_job *job, const nbf_patch *p, void *band, const int64_t *rows,
                      bool copies) {
    place at = {.form = &job->forms[p->index], .band = band, .rows = p->band.rows};
    int64_t feature = 0;
    const void *order =
        nbf_k_order(nbf_expert_of(&job->layers[at.form->layer], p->band.expert, &feature));
    for (at.first = p->begin; at.first < p->end; at.first += NBF_PIECE) {
        at.count = nbf_min(NBF_PIECE, p->end - at.first);
        for (int i = 0; i < p->rows; i++) {
            at.row = p->top + i;
            if (!copies && i + 1 < p->rows) fetch_piece(&job->args, rows[i + 1], &at);
            if (copies)
                copy_piece(&at, nbf_token_start(job, at.form, rows[i]));
            else
                prepare_piece(job, order, rows[i], &at);
        }
    }
}

void nbf_prepare_patch(const nbf_job *job, const nbf_patch *p) {
    const nbf_form *form = &job->forms[p->index];
    int64_t rows[NBF_TILE_ROWS];
    for (int i = 0; i < p->rows; i++) rows[i] = p->band.first + p->top + i;
    fill_band(job, p,
              form->tokens ? nbf_token_start(job, form, p->band.first)
                           : nbf_band_start(job, form, &p->band),
              rows, false);
}

/* Rows that belong to one choice, or go in one expert's order, are prepared only now. */
void nbf_group_patch(const nbf_job *job, const nbf_patch *p) {
    const nbf_form *form = &job->forms[p->index];
    const int64_t sharers = job->routing.x_per_choice ? 1 : job->routing.choices;
    if (nbf_is_skipped(job, &p->band) || (form->tokens && p->band.rows == 1)) return;
    int64_t rows[NBF_TILE_ROWS];
    for (int i = 0; i < p->rows; i++)
        rows[i] = nbf_row_in_band(job, &p->band, p->top + i) / sharers;
    fill_band(job, p, nbf_band_start(job, form, &p->band), rows, form->tokens != 0);
}

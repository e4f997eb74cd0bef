/* A block's values seldom lie best on the grid that just spans them. So that grid is stretched and
 * shrunk about a pivot, and each candidate is tried as it would be stored. The candidates lie
 * across the lanes, so the sums have the same order on every CPU. */
#include "layout/search.h"

#include "base/floats.h"

enum { CANDIDATES = 16 };

/* Where a block's elements lie: in runs along the last axis. */
typedef struct block {
    const nbf_tensor *dense;
    int64_t start, count; /* the index of its first element, and how many it has */
    int rank;             /* leaves out the axes, but the last, along which it has one element */
    int64_t lengths[NBF_MAX_RANK], strides[NBF_MAX_RANK]; /* from the last axis on */
} block;

static block block_at(const nbf_tensor *dense, const nbf_grid *grid, int64_t index) {
    block b = {.dense = dense, .count = 1, .lengths = {1}};
    int64_t stride = 1;
    for (int axis = dense->rank - 1; axis >= 0; stride *= dense->shape[axis--]) {
        const int64_t blocks = nbf_grid_length(grid, dense, axis);
        const int64_t first = index % blocks * grid->block[axis];
        const int64_t length = nbf_min(grid->block[axis], dense->shape[axis] - first);
        index /= blocks;
        b.start += first * stride;
        b.count *= length;
        if (b.rank > 0 && length == 1) continue;
        b.lengths[b.rank] = length;
        b.strides[b.rank++] = stride;
    }
    return b;
}

/* Reads the block's elements from `first` on, up to NBF_PIECE of them, and returns how many. */
static int64_t read_block(const block *b, int64_t first, float *values) {
    const int64_t count = nbf_min(NBF_PIECE, b->count - first);
    for (int64_t done = 0, run = 0; done < count; done += run) {
        int64_t at = b->start, rest = first + done;
        run = nbf_min(count - done, b->lengths[0] - rest % b->lengths[0]);
        for (int i = 0; i < b->rank; rest /= b->lengths[i++])
            at += rest % b->lengths[i] * b->strides[i];
        nbf_widen(values + done, b->dense->type, b->dense->data, at, run);
    }
    return count;
}

typedef struct candidates {
    float scale[CANDIDATES], added[CANDIDATES], zero[CANDIDATES];
} candidates;

static void round_to(nbf_type type, float values[CANDIDATES]) {
    uint32_t stored[CANDIDATES];
    nbf_narrow(stored, type, 0, values, CANDIDATES);
    nbf_widen(values, type, stored, 0, CANDIDATES);
}

/* The first is `p`. In the others the code `pivot` keeps its value, and the value of the farthest
 * code moves: from a few steps inside the grid, to one step past its end. */
static candidates about(nbf_parameters p, float pivot, const nbf_tensor *t) {
    const nbf_range codes = nbf_code_range(t->type);
    const float reach =
        pivot - codes.low > codes.high - pivot ? pivot - codes.low : codes.high - pivot;
    const float inside = 0.5f * sqrtf((float)nbf_code_count(t->type) / 2);
    candidates c = {0};
    for (int i = 0; i < CANDIDATES; i++)
        c.scale[i] =
            p.scale * (reach / (reach - inside + (inside + 1) * (float)(i - 1) / (CANDIDATES - 2)));
    c.scale[0] = p.scale;
    round_to(t->scale.type, c.scale);
    if (t->offset_kind == NBF_OFFSET_ADDED) {
        for (int i = 0; i < CANDIDATES; i++) c.added[i] = p.offset + pivot * (p.scale - c.scale[i]);
        round_to(t->scale.type, c.added);
    } else {
        for (int i = 0; i < CANDIDATES; i++)
            c.zero[i] = nbf_nearest_code(p.offset - pivot, c.scale[i] / p.scale, 0, pivot, codes);
    }
    return c;
}

/* Sums over a block, for each candidate. */
typedef struct errors {
    double squared[CANDIDATES], along[CANDIDATES]; /* of error * error, and of error * value */
    double norm;                                   /* of value * value */
} errors;

/* All is multiplied by `unit`, so that squares stay within a float's range. */
static void add_errors(errors *sums, const candidates *c, nbf_range codes, float unit,
                       const float *values, int64_t count) {
    float squared[CANDIDATES] = {0}, along[CANDIDATES] = {0}, norm = 0;
    for (const float *v = values; v < values + count; v++) {
        const float value = *v * unit;
        norm += value * value;
        for (int i = 0; i < CANDIDATES; i++) {
            const float code = nbf_nearest_code(*v, c->scale[i], c->added[i], c->zero[i], codes);
            const float error = (c->scale[i] * (code - c->zero[i]) + c->added[i] - *v) * unit;
            squared[i] += error * error;
            along[i] += error * value;
        }
    }
    for (int i = 0; i < CANDIDATES; i++) {
        sums->squared[i] += squared[i];
        sums->along[i] += along[i];
    }
    sums->norm += norm;
}

/* The least squared error comes with values that are all a little too small, which adds up along a
 * row as noise does not. So error that is in step with the values counts 16 times: on SmolLM2 and
 * GPT-2, that lowers the KL divergence at 4 bits by 3% and 7%. */
static double cost_of(const errors *e, int i) {
    return e->squared[i] + 15 * e->along[i] * e->along[i] / e->norm;
}

/* A candidate that overflows has an error that is infinite or NaN, and so is never the best. */
static nbf_parameters improve(nbf_parameters p, float pivot, const block *b, const nbf_tensor *t) {
    const candidates c = about(p, pivot, t);
    errors e = {0};
    float values[NBF_PIECE];
    for (int64_t first = 0; first < b->count; first += NBF_PIECE)
        add_errors(&e, &c, nbf_code_range(t->type), 1 / p.scale, values,
                   read_block(b, first, values));
    int best = 0;
    for (int i = 1; i < CANDIDATES; i++)
        if (e.squared[i] < e.squared[0] && cost_of(&e, i) < cost_of(&e, best)) best = i;
    return (nbf_parameters){c.scale[best],
                            t->offset_kind == NBF_OFFSET_ADDED ? c.added[best] : c.zero[best]};
}

nbf_parameters nbf_search_block(const nbf_tensor *dense, const nbf_tensor *t, bool symmetric,
                                int64_t index, nbf_parameters plain) {
    if (plain.scale == 0) return plain;
    const block b = block_at(dense, &t->scale, index);
    if (symmetric) return improve(plain, plain.offset, &b, t);
    const nbf_range codes = nbf_code_range(t->type);
    return improve(improve(plain, codes.low, &b, t), codes.high, &b, t);
}

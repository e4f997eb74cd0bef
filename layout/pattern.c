#include "layout/pattern.h"

static void append(nbf_pattern *p, nbf_factor factor) {
    if (factor.length == 1) return;
    if (p->count && factor.kind != NBF_FACTOR_WHOLE && p->factors[p->count - 1].kind == factor.kind)
        p->factors[p->count - 1].length *= factor.length;
    else
        p->factors[p->count++] = factor;
}

void nbf_pattern_of_grid(nbf_pattern *pattern, const nbf_dims *dims, const int64_t *block) {
    pattern->count = 0;
    for (int axis = 0; axis < dims->rank; axis++) {
        const int64_t length = dims->shape[axis];
        if (length % block[axis]) {
            append(pattern, (nbf_factor){NBF_FACTOR_WHOLE, length, block[axis]});
        } else {
            append(pattern, (nbf_factor){NBF_FACTOR_VARYING, length / block[axis], 0});
            append(pattern, (nbf_factor){NBF_FACTOR_CONSTANT, block[axis], 0});
        }
    }
}

void nbf_pattern_of_axis(nbf_pattern *pattern, const nbf_dims *dims, int axis) {
    pattern->count = 0;
    for (int i = 0; i < dims->rank; i++)
        append(pattern,
               (nbf_factor){i == axis ? NBF_FACTOR_WHOLE : NBF_FACTOR_CONSTANT, dims->shape[i], 1});
}

void nbf_pattern_of_vectors(nbf_pattern *pattern, const nbf_dims *dims, int axis, int64_t length) {
    pattern->count = 0;
    for (int i = 0; i < dims->rank; i++) {
        const int64_t vector = i == axis ? length : 1;
        append(pattern, (nbf_factor){NBF_FACTOR_VARYING, dims->shape[i] / vector, 0});
        append(pattern, (nbf_factor){NBF_FACTOR_VECTOR, vector, 0});
    }
}

static nbf_status keep_vector(nbf_factor factor, const nbf_dims *dims, nbf_error *error) {
    return NBF_FAIL(error, NBF_DECLINED,
                    "in shape %s, the %" PRId64
                    " values of a code would not be neighbours along one axis",
                    NBF_SHAPE_TEXT(dims), factor.length);
}

static nbf_status keep_whole(nbf_factor factor, const char *verb, const nbf_dims *dims,
                             nbf_error *error) {
    if (factor.block == 1)
        return NBF_FAIL(error, NBF_DECLINED,
                        "shape %s would %s an axis of length %" PRId64
                        " that is stored out of order",
                        NBF_SHAPE_TEXT(dims), verb, factor.length);
    return NBF_FAIL(error, NBF_DECLINED,
                    "shape %s would %s a ragged axis (length %" PRId64 ", block %" PRId64 ")",
                    NBF_SHAPE_TEXT(dims), verb, factor.length, factor.block);
}

/* Gives each axis of `dims` its factors, splitting one only by an exact divisor. */
static nbf_status cut(const nbf_pattern *pattern, const nbf_dims *dims, nbf_pattern *axes,
                      nbf_error *error) {
    nbf_factor rest = {.length = 1};
    for (int axis = 0, next = 0; axis < dims->rank; axis++) {
        axes[axis].count = 0;
        for (int64_t needed = dims->shape[axis]; needed > 1;) {
            if (rest.length == 1) rest = pattern->factors[next++];
            nbf_factor taken = rest;
            if (needed % rest.length) {
                if (rest.kind == NBF_FACTOR_WHOLE) return keep_whole(rest, "split", dims, error);
                if (rest.kind == NBF_FACTOR_VECTOR) return keep_vector(rest, dims, error);
                if (rest.length % needed)
                    return NBF_FAIL(error, NBF_DECLINED,
                                    "blocks would not be rectangular in shape %s: axis %d needs "
                                    "%" PRId64 " from a run of %" PRId64 " %s",
                                    NBF_SHAPE_TEXT(dims), axis, needed, rest.length,
                                    rest.kind == NBF_FACTOR_VARYING ? "blocks" : "within a block");
                taken.length = needed;
            }
            append(&axes[axis], taken);
            needed /= taken.length;
            rest.length /= taken.length;
        }
    }
    return NBF_OK;
}

static int64_t grid_entries(const nbf_pattern *p) {
    int64_t entries = 1;
    for (const nbf_factor *f = p->factors; f < p->factors + p->count; f++) {
        if (f->kind == NBF_FACTOR_VARYING) entries *= f->length;
        if (f->kind == NBF_FACTOR_WHOLE) entries *= nbf_ceil_div(f->length, f->block);
    }
    return entries;
}

nbf_status nbf_pattern_move(nbf_pattern *pattern, const nbf_move *move, nbf_move *grid_move,
                            nbf_error *error) {
    nbf_pattern axes[NBF_MAX_RANK];
    NBF_TRY(cut(pattern, &move->from, axes, error));
    *grid_move = *move;
    pattern->count = 0;
    for (int i = 0; i < move->from.rank; i++) {
        const nbf_pattern *axis = &axes[move->perm[i]];
        grid_move->from.shape[move->perm[i]] = grid_entries(axis);
        for (int f = 0; f < axis->count; f++) append(pattern, axis->factors[f]);
    }
    return NBF_OK;
}

nbf_status nbf_pattern_blocks(const nbf_pattern *pattern, const nbf_dims *dims, int64_t *block,
                              nbf_error *error) {
    nbf_pattern axes[NBF_MAX_RANK];
    NBF_TRY(cut(pattern, dims, axes, error));
    for (int axis = 0; axis < dims->rank; axis++) {
        const int count = axes[axis].count;
        block[axis] = 1;
        for (int i = 0; i < count; i++) {
            const nbf_factor f = axes[axis].factors[i];
            if (f.kind == NBF_FACTOR_WHOLE && count > 1) return keep_whole(f, "merge", dims, error);
            if (f.kind == NBF_FACTOR_VECTOR && i < count - 1) return keep_vector(f, dims, error);
            if (f.kind == NBF_FACTOR_CONSTANT && i < count - 1)
                return NBF_FAIL(error, NBF_DECLINED,
                                "blocks would not be rectangular in shape %s: along axis %d each "
                                "would come back %" PRId64 " times",
                                NBF_SHAPE_TEXT(dims), axis, f.length);
            if (f.kind != NBF_FACTOR_VARYING)
                block[axis] = f.kind == NBF_FACTOR_WHOLE ? f.block : f.length;
        }
    }
    return NBF_OK;
}

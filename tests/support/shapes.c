#include "tests/support/shapes.h"

#include "tests/support/golden.h"

dense dense_of(const nbf_tensor *t) {
    dense d = {.rank = t->rank, .values = values_of(t)};
    memcpy(d.shape, t->shape, sizeof d.shape);
    return d;
}

int64_t dense_count(const dense *d) {
    int64_t count = 1;
    for (int axis = 0; axis < d->rank; axis++) count *= d->shape[axis];
    return count;
}

dense permuted(const dense *d, const int64_t *perm) {
    const int64_t count = dense_count(d);
    dense out = {.rank = d->rank, .values = scratch((size_t)count * sizeof(float))};
    for (int axis = 0; axis < d->rank; axis++) out.shape[axis] = d->shape[perm[axis]];
    int64_t place[NBF_MAX_RANK] = {0};
    for (int64_t i = 0; i < count; i++) {
        int64_t target = 0;
        for (int axis = 0; axis < d->rank; axis++)
            target = target * out.shape[axis] + place[perm[axis]];
        out.values[target] = d->values[i];
        for (int axis = d->rank - 1; axis >= 0 && ++place[axis] == d->shape[axis]; axis--)
            place[axis] = 0;
    }
    return out;
}

static int64_t stride_of(const dense *d, int axis) {
    return nbf_product(d->shape + axis + 1, d->rank - axis - 1);
}

static dense resized(dense d, int axis, int64_t length) {
    d.shape[axis] = length;
    d.values = scratch((size_t)dense_count(&d) * sizeof(float));
    return d;
}

dense sliced(const dense *d, int axis, int64_t first, int64_t count) {
    const dense out = resized(*d, axis, count);
    const int64_t stride = stride_of(d, axis), total = dense_count(d);
    for (int64_t i = 0, next = 0; i < total; i++) {
        const int64_t index = i / stride % d->shape[axis];
        if (index >= first && index < first + count) out.values[next++] = d->values[i];
    }
    return out;
}

dense joined(const dense *a, const dense *b, int axis) {
    const dense out = resized(*a, axis, a->shape[axis] + b->shape[axis]);
    const int64_t stride = stride_of(a, axis), total = dense_count(&out);
    const float *from_a = a->values, *from_b = b->values;
    for (int64_t i = 0; i < total; i++)
        out.values[i] = i / stride % out.shape[axis] < a->shape[axis] ? *from_a++ : *from_b++;
    return out;
}

int either_sign(int axis, int rank) { return random_below(2) ? axis : axis - rank; }

static nbf_shape_op transpose(dense *d) {
    int32_t perm[NBF_MAX_RANK] = {0};
    shuffle(perm, d->rank);
    nbf_shape_op op = {.size = sizeof op, .kind = NBF_TRANSPOSE, .count = (size_t)d->rank};
    for (int axis = 0; axis < d->rank; axis++) op.args[axis] = perm[axis];
    *d = permuted(d, op.args);
    for (int axis = 0; axis < d->rank; axis++) op.args[axis] = either_sign(perm[axis], d->rank);
    return op;
}

static nbf_shape_op reshape(dense *d) {
    int64_t left = dense_count(d);
    d->rank = 1 + (int)random_below(4);
    nbf_shape_op op = {.size = sizeof op, .kind = NBF_RESHAPE, .count = (size_t)d->rank};
    for (int axis = 0; axis < d->rank; axis++) {
        int64_t length = axis == d->rank - 1 ? left : 1 + random_below(nbf_min(left, 16));
        while (left % length) length--;
        op.args[axis] = d->shape[axis] = length;
        left /= length;
    }
    if (random_below(3) == 0) op.args[random_below(d->rank)] = -1;
    return op;
}

nbf_shape_op apply_random_op(dense *d) {
    const int64_t draw = random_below(6);
    const int axis = (int)random_below(d->rank);
    if (draw == 0 && d->rank < 5) {
        memmove(d->shape + axis + 1, d->shape + axis,
                (size_t)(d->rank++ - axis) * sizeof *d->shape);
        d->shape[axis] = 1;
        const int64_t place = either_sign(axis, d->rank);
        return OP(NBF_EXPAND_DIMS, place);
    }
    if (draw <= 2 && d->rank > 1 && d->shape[axis] == 1) {
        const int64_t place = either_sign(axis, d->rank);
        memmove(d->shape + axis, d->shape + axis + 1,
                (size_t)(--d->rank - axis) * sizeof *d->shape);
        return OP(NBF_SQUEEZE, place);
    }
    return draw % 2 ? transpose(d) : reshape(d);
}

size_t parse_ops(const char *text, nbf_shape_op *ops) {
    size_t count = 0;
    for (; text; text = strchr(text, ';') ? strchr(text, ';') + 1 : NULL) {
        nbf_shape_op *op = &ops[count++];
        *op = (nbf_shape_op){.size = sizeof *op, .dialect = NBF_DIALECT_COREML};
        op->count = (size_t)parse_list(strchr(text, ':') + 1, op->args);
        op->kind = text[0] == 't'   ? NBF_TRANSPOSE
                   : text[0] == 'e' ? NBF_EXPAND_DIMS
                   : text[0] == 'r' ? NBF_RESHAPE
                   : op->count      ? NBF_SQUEEZE
                                    : NBF_SQUEEZE_ALL;
    }
    return count;
}

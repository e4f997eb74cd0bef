/* Seeded random graphs. Every value is also worked out here, by plain loops that share nothing with
 * the executor, together with the sum of the magnitudes that went into it. */
#include "layout/elements.h"
#include "tests/support/graphs.h"

typedef struct term {
    nbf_value value;
    dense d;
    float *size; /* bounds every partial sum of each element */
    int depth;   /* products on the way to it */
} term;

static term pool[200];
static size_t pooled;
static bool dyadic;

static term keep(term t) {
    assert_true(pooled < NBF_COUNT(pool));
    return pool[pooled++] = t;
}

static float *room_for(const dense *d) { return scratch((size_t)dense_count(d) * sizeof(float)); }

static nbf_tensor leaf_tensor(dense shape, bool variable) {
    nbf_tensor t = dyadic_tensor(
        variable || shape.rank == 0 ? NBF_F32 : (nbf_type)(1 + random_below(7)), shape);
    if (!variable && shape.rank && random_below(3) == 0) t = dyadic_compact(shape);
    if (!dyadic) fill_tensor(&t);
    return t;
}

static term leaf_of(nbf_tensor t, bool variable) {
    term made = {.d = dense_of(&t)};
    made.value = variable ? input(NULL, made.d) : constant(NULL, t);
    made.size = room_for(&made.d);
    for (int64_t i = 0; i < dense_count(&made.d); i++) made.size[i] = fabsf(made.d.values[i]);
    return keep(made);
}

static term leaf(dense shape, bool variable) {
    return leaf_of(leaf_tensor(shape, variable), variable);
}

static dense sizes_of(term t) {
    t.d.values = t.size;
    return t.d;
}

static term slice_of(term x, int axis, int64_t first, int64_t count) {
    const dense sizes = sizes_of(x);
    return keep((term){slice(NULL, x.value, either_sign(axis, x.d.rank), first, count),
                       sliced(&x.d, axis, first, count), sliced(&sizes, axis, first, count).values,
                       x.depth});
}

static term concat_of(term x, term y, int axis) {
    const dense x_sizes = sizes_of(x), y_sizes = sizes_of(y);
    return keep((term){concat(NULL, x.value, y.value, either_sign(axis, x.d.rank)),
                       joined(&x.d, &y.d, axis), joined(&x_sizes, &y_sizes, axis).values,
                       (int)nbf_max(x.depth, y.depth)});
}

/* A constant of this shape, made from one or two halves of a larger one, or of two that are alike.
 */
static term pieced(dense shape) {
    const int axis = (int)random_below(shape.rank);
    const int64_t length = shape.shape[axis], draw = random_below(3);
    if (draw == 0 && length % 2 == 0) {
        shape.shape[axis] /= 2;
        const nbf_tensor t = leaf_tensor(shape, false);
        const term left = leaf_of(t, false);
        return concat_of(left, leaf_of(t, false), axis);
    }
    shape.shape[axis] *= 2;
    const term whole = leaf(shape, false), half = slice_of(whole, axis, length, length);
    if (draw == 1) return half;
    const term other = slice_of(whole, axis, 0, length);
    return slice_of(concat_of(half, other, axis), axis, random_below(length + 1), length);
}

static term with_op(term x, nbf_shape_op op, dense after) {
    term made = {shape_op(NULL, x.value, op), after, x.size, x.depth};
    if (op.kind != NBF_TRANSPOSE) return keep(made);
    for (int axis = 0; axis < x.d.rank; axis++)
        op.args[axis] = (op.args[axis] + x.d.rank) % x.d.rank;
    const dense sizes = sizes_of(x);
    made.size = permuted(&sizes, op.args).values;
    return keep(made);
}

static term swapped(term x) {
    nbf_shape_op op = {.size = sizeof op, .kind = NBF_TRANSPOSE, .count = (size_t)x.d.rank};
    for (int axis = 0; axis < x.d.rank; axis++)
        op.args[axis] = axis < x.d.rank - 2 ? axis : 2 * x.d.rank - 3 - axis;
    return with_op(x, op, permuted(&x.d, op.args));
}

/* Only for leaves, since rounding would magnify the differences between orders of summing. */
static term cast_of(term x) {
    const nbf_type type = dyadic && random_below(2) ? NBF_BF16 : NBF_F32;
    term made = {cast(NULL, x.value, type), x.d, x.size, x.depth};
    made.d.values = room_for(&x.d);
    for (int64_t i = 0; i < dense_count(&x.d); i++) {
        float rounded;
        nbf_narrow(&rounded, type, 0, &x.d.values[i], 1);
        made.d.values[i] = nbf_get(type, &rounded, 0);
    }
    return keep(made);
}

static term leaf_behind_casts(dense shape, bool variable) {
    term t = leaf(shape, variable);
    while (random_below(4) == 0) t = cast_of(t);
    return t;
}

static dense with_last_swapped(dense shape) {
    const int64_t last = shape.shape[shape.rank - 1];
    shape.shape[shape.rank - 1] = shape.shape[shape.rank - 2];
    shape.shape[shape.rank - 2] = last;
    return shape;
}

/* An earlier value of this shape, a new one, or a new one behind shape ops, slices and concats. */
static term term_of_shape(dense shape) {
    for (size_t i = 0; i < pooled; i++)
        if (pool[i].d.rank == shape.rank && pool[i].depth == 0 && random_below(4) == 0 &&
            memcmp(pool[i].d.shape, shape.shape, (size_t)shape.rank * sizeof(int64_t)) == 0)
            return pool[i];
    const int64_t draw = random_below(7);
    if (draw == 6 && shape.rank) return pieced(shape);
    if (draw < 2 && shape.rank >= 2)
        return swapped(leaf_behind_casts(with_last_swapped(shape), random_below(5) == 0));
    if (draw > 2 || shape.rank == 0) return leaf_behind_casts(shape, random_below(5) == 0);
    const term flat = leaf_behind_casts(SHAPE(dense_count(&shape)), false);
    nbf_shape_op op = {.size = sizeof op, .kind = NBF_RESHAPE, .count = (size_t)shape.rank};
    memcpy(op.args, shape.shape, sizeof op.args);
    shape.values = flat.d.values;
    return with_op(flat, op, shape);
}

static dense shape_of(nbf_value value) {
    const nbf_node node = describe(value);
    dense d = {.rank = node.rank};
    memcpy(d.shape, node.shape, sizeof d.shape);
    d.values = room_for(&d);
    return d;
}

/* The index in the first `rank` axes of `d` that broadcasts to `index` in those of `to`. */
static int64_t broadcast(const dense *d, int rank, const dense *to, int to_rank, int64_t index) {
    int64_t at = 0, stride = 1;
    for (int axis = rank - 1, other = to_rank - 1; axis >= 0; stride *= d->shape[axis--], other--) {
        if (d->shape[axis] > 1) at += index % to->shape[other] * stride;
        index /= to->shape[other];
    }
    return at;
}

static term sum_of(term x, term y, bool subtract, nbf_value value) {
    term made = {value, shape_of(value), NULL, (int)nbf_max(x.depth, y.depth)};
    made.size = room_for(&made.d);
    for (int64_t i = 0; i < dense_count(&made.d); i++) {
        const int64_t a = broadcast(&x.d, x.d.rank, &made.d, made.d.rank, i),
                      b = broadcast(&y.d, y.d.rank, &made.d, made.d.rank, i);
        made.d.values[i] = subtract ? x.d.values[a] - y.d.values[b] : x.d.values[a] + y.d.values[b];
        made.size[i] = x.size[a] + y.size[b];
    }
    return made;
}

static term product_of(term x, term y, bool transpose_x, bool transpose_y, nbf_value value) {
    term made = {value, shape_of(value), NULL, x.depth + y.depth + 1};
    made.size = room_for(&made.d);
    const int rx = x.d.rank, ry = y.d.rank, batch_rank = made.d.rank - (rx > 1) - (ry > 1);
    const int64_t k = x.d.shape[rx - 1 - transpose_x];
    const int64_t m = rx > 1 ? x.d.shape[rx - 2 + transpose_x] : 1,
                  n = ry > 1 ? y.d.shape[ry - 1 - transpose_y] : 1;
    for (int64_t i = 0; i < dense_count(&made.d); i++) {
        const int64_t row = i / n % m, column = i % n;
        for (int64_t j = 0; j < k; j++) {
            const int64_t a = broadcast(&x.d, rx - 2, &made.d, batch_rank, i / n / m) * m * k +
                              (transpose_x ? j * m + row : row * k + j);
            const int64_t b = broadcast(&y.d, ry - 2, &made.d, batch_rank, i / n / m) * n * k +
                              (transpose_y ? column * k + j : j * n + column);
            made.d.values[i] += x.d.values[a] * y.d.values[b];
            made.size[i] += x.size[a] * y.size[b];
        }
    }
    return made;
}

static term random_matmul(term t) {
    const bool on_left = random_below(4), own_flag = t.d.rank > 1 && random_below(3) == 0;
    const int64_t k = t.d.shape[t.d.rank - 1 - (t.d.rank > 1 && on_left == own_flag)],
                  n = 1 + random_below(4), draw = random_below(8);
    const int64_t batch = t.d.rank > 2 && t.d.shape[t.d.rank - 3] > 1
                              ? (random_below(2) ? t.d.shape[t.d.rank - 3] : 1)
                              : 2;
    dense shape = draw == 0 ? SHAPE(k) : draw == 1 ? SHAPE(batch, k, n) : SHAPE(k, n);
    const bool flag = shape.rank > 1 && random_below(2);
    if (shape.rank > 1 && on_left == flag) shape = with_last_swapped(shape);
    const term other = term_of_shape(shape), x = on_left ? t : other, y = on_left ? other : t;
    const bool transpose_x = on_left ? own_flag : flag, transpose_y = on_left ? flag : own_flag;
    return product_of(x, y, transpose_x, transpose_y,
                      matmul(NULL, x.value, y.value, transpose_x, transpose_y));
}

static term random_linear(term x) {
    const int64_t n = 1 + random_below(4);
    const term w = term_of_shape(SHAPE(n, x.d.shape[x.d.rank - 1]));
    if (random_below(2)) return product_of(x, w, false, true, linear(NULL, x.value, w.value, 0));
    const term b = term_of_shape(SHAPE(n));
    const nbf_value value = linear(NULL, x.value, w.value, b.value);
    return sum_of(product_of(x, w, false, true, value), b, false, value);
}

static term random_sum(term t) {
    const int64_t n = t.d.rank ? t.d.shape[t.d.rank - 1] : 2;
    const dense shapes[] = {SHAPE(n),       SHAPE(n), SHAPE(n), SHAPE(1, n),
                            SHAPE(1, 1, n), SHAPE(1), {0},      t.d};
    const term other = term_of_shape(PICK(shapes));
    const bool first = random_below(2), subtract = random_below(2);
    const term x = first ? t : other, y = first ? other : t;
    return sum_of(x, y, subtract, (subtract ? sub : add)(NULL, x.value, y.value));
}

static term random_slice_or_concat(term t) {
    const int axis = (int)random_below(t.d.rank);
    const int64_t first = random_below(t.d.shape[axis]);
    if (random_below(2)) return slice_of(t, axis, first, 1 + random_below(t.d.shape[axis] - first));
    dense shape = t.d;
    shape.shape[axis] = 1 + random_below(2);
    return concat_of(t, term_of_shape(shape), axis);
}

/* Two products with one weight, each through a transpose of its own. */
static term twice_the_product(term x) {
    const term w = leaf_behind_casts(SHAPE(2, x.d.shape[x.d.rank - 1]), false);
    term halves[2];
    for (int i = 0; i < 2; i++) {
        const term y = swapped(random_below(4) ? w : cast_of(w));
        halves[i] = product_of(x, y, false, false, matmul(NULL, x.value, y.value, false, false));
    }
    return keep(sum_of(halves[0], halves[1], false, add(NULL, halves[0].value, halves[1].value)));
}

static term grow(term t) {
    const int64_t draw = random_below(14);
    if (t.d.rank && t.depth < 2 && random_below(12) == 0) return twice_the_product(t);
    if (t.d.rank == 0 || draw < 5) return keep(random_sum(t));
    if (draw >= 12) return random_slice_or_concat(t);
    if (draw < 9 && t.depth < 2) return keep(draw < 8 ? random_matmul(t) : random_linear(t));
    if (draw == 9 && t.d.rank >= 2) return swapped(t);
    dense after = t.d;
    if (draw != 10) {
        const nbf_shape_op op = apply_random_op(&after);
        return with_op(t, op, after);
    }
    after.values = room_for(&after);
    for (int64_t i = 0; i < dense_count(&after); i++) after.values[i] = fabsf(t.d.values[i]);
    return keep((term){magnitude(NULL, t.value), after, t.size, t.depth});
}

static void assert_outputs(const term *outputs, size_t count) {
    const float *y = run_graph(random_below(2)).values;
    for (const term *t = outputs; t < outputs + count; t++)
        for (int64_t i = 0; i < dense_count(&t->d); i++, y++)
            CHECK(fabsf(*y - t->d.values[i]) <= (dyadic ? 0 : 0x1p-19f * t->size[i]),
                  "%s[%" PRId64 "] is %g, not %g, in\n%s", describe(t->value).name, i, *y,
                  t->d.values[i], graph_text(NBF_GRAPH_TEXT));
}

static void optimizing_keeps_the_meaning(UNUSED_STATE) {
    int rewrites[NBF_PASS_ORIENT_KN + 1] = {0}, slices = 0, concats = 0;
    for (int round = 0; round < 7000; round++) {
        in_case("round %d", round);
        new_graph();
        pooled = 0;
        dyadic = round % 4;
        dense shape = {.rank = 1 + (int)random_below(3)};
        for (int axis = 0; axis < shape.rank; axis++) shape.shape[axis] = 1 + random_below(4);
        term last = leaf(shape, true);
        for (int64_t steps = 1 + random_below(10); steps > 0; steps--)
            last = grow(random_below(6) ? last : pool[random_below((int64_t)pooled)]);
        const term outputs[] = {last, pool[random_below((int64_t)pooled)],
                                pool[random_below((int64_t)pooled)]};
        const size_t count = 1 + (size_t)random_below(3);
        for (size_t i = 0; i < count; i++) output(outputs[i].value);
        assert_outputs(outputs, count);

        nbf_pass order[4];
        for (int i = 0; i < 4; i++) order[i] = (nbf_pass)(1 + random_below(NBF_PASS_ORIENT_KN));
        OK(nbf_graph_optimize(graph, round % 3 ? NULL : order, 4, &error));
        for (size_t i = 0; i < nbf_graph_finding_count(graph); i++) {
            nbf_finding finding = NBF_INIT(nbf_finding);
            OK(nbf_graph_finding(graph, i, &finding, &error));
            rewrites[finding.pass] += finding.rewrote;
            if (finding.pass != NBF_PASS_FOLD_QUANTIZED) continue;
            slices += strstr(finding.text, "a slice into") != NULL;
            concats += strstr(finding.text, "folded a concat") != NULL;
        }
        assert_outputs(outputs, count);
        const char *once = graph_text(NBF_GRAPH_TEXT);
        OK(nbf_graph_optimize(graph, NULL, 0, &error));
        if (round % 3) assert_string_equal(graph_text(NBF_GRAPH_TEXT), once);
        assert_outputs(outputs, count);
        release_scratch();
    }
    for (nbf_pass id = NBF_PASS_FOLD_DENSE; nbf_pass_name(id); id++)
        CHECK(rewrites[id] > 50, "%s ran %d times", nbf_pass_name(id), rewrites[id]);
    CHECK(slices > 50 && concats > 50, "%d slices and %d concats folded", slices, concats);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(optimizing_keeps_the_meaning)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

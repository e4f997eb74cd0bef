/* Several layers in one call, and experts: every row is what nbf_matmul gives on its own. */
#include "tests/support/calls.h"
#include "tests/support/compact.h"

enum { K = 512 };

/* The handles of a case, which all end with it. */
static nbf_weights *handles[256];
static size_t handle_count;

static const nbf_weights *kept(nbf_weights *w) { return handles[handle_count++] = w; }

static void end_case(void) {
    while (handle_count) nbf_weights_destroy(handles[--handle_count]);
    release_scratch();
}

enum { INT4, INT8, BLOCK_16, Q4_K, Q6_K, ORDERED, DENSE, BORROWED, MIRRORED, KINDS };

static const nbf_weights *weights_of_kind(int kind, int64_t n) {
    nbf_tensor t = kind == Q4_K   ? super_weight(NBF_Q4_K, n, K)
                   : kind == Q6_K ? super_weight(NBF_Q6_K, n, K)
                                  : random_weight(kind == INT8    ? NBF_I8
                                                  : kind == DENSE ? NBF_F16
                                                                  : NBF_I4,
                                                  n, K, kind == BLOCK_16 ? 16 : 32);
    if (kind == ORDERED) add_order(&t, 1);
    if (kind == MIRRORED) t = mirrored(&t);
    return kept((kind >= BORROWED ? borrow : pack)(&t, kind == MIRRORED ? NBF_KN : NBF_NK));
}

static call call_on(int64_t m, int64_t x_rows, nbf_precision precision) {
    call c = {.args = args_for(random_stream(NBF_F32, x_rows * K, 1), m, precision)};
    c.args.flags = random_below(4) ? NBF_MATMUL_SUPER_BLOCKS : 0;
    return c;
}

static void add_layer(call *c, const nbf_weights *w, const nbf_weights *const *experts) {
    c->layers[c->count++] =
        (nbf_layer){.size = sizeof(nbf_layer), .weights = w, .experts = experts};
}

static int64_t n_of(const call *c, const nbf_layer *l) {
    return l->experts ? info_of(l->experts[0]).n
                      : info_of(l->weights).n / nbf_max(1, c->routing.experts);
}

static int64_t y_count(const call *c, const nbf_layer *l) {
    return c->args.m * (c->routing.size && !c->routing.weights ? c->routing.choices : 1) *
           n_of(c, l);
}

/* y accumulates onto zeros, so a task that runs twice or never shows. */
static void run_in_way(call *c, int way) {
    static size_t pooled;
    c->args.accumulate = true;
    c->args.threads = way == 0 ? 1 : way == 1 ? 3 : 2 + (int)random_below(95);
    c->args.parallel_for = way == 2 ? shuffled_pool : NULL;
    c->args.pool = &pooled;
    for (nbf_layer *l = c->layers; l < c->layers + c->count; l++) {
        const size_t bytes = (size_t)y_count(c, l) * sizeof(float);
        l->y = guarded(scratch(bytes), bytes);
    }
    plan_call(c);
    if (way == 3)
        run_as_tasks(c);
    else
        OK(nbf_matmul_layers(ARGUMENTS_OF(c), &error));
}

/* On one thread, OpenMP, a pool and the caller's workers, with the same bits each time. */
static void run_every_way(call *c) {
    run_in_way(c, 0);
    for (int way = 1; way < 4; way++) {
        call again = *c;
        run_in_way(&again, way);
        for (size_t i = 0; i < c->count; i++)
            assert_same_floats(again.layers[i].y, c->layers[i].y, y_count(c, &c->layers[i]));
    }
}

static void layers_of_mixed_types(UNUSED_STATE) {
    const int64_t rows[] = {1, 2, 9, 17, 70};
    for (int round = 0; round < 30; round++) {
        const int64_t m = rows[round % 5];
        in_case("round %d", round);
        call c = call_on(m, m, precisions[round % 3]);
        const nbf_matmul_args alone = c.args;
        while (c.count < (round ? 3 : NBF_MAX_LAYERS)) {
            const int64_t n = 2 + 2 * random_below(m < 9 ? 300 : 60);
            add_layer(&c, weights_of_kind((int)random_below(KINDS), n), NULL);
            if (random_below(2)) c.layers[c.count - 1].bias = random_stream(NBF_F32, n, 1);
        }
        run_every_way(&c);
        for (const nbf_layer *l = c.layers; l < c.layers + c.count; l++) {
            nbf_matmul_args args = alone;
            args.bias = l->bias;
            assert_same_floats(l->y, multiply(NULL, l->weights, args), y_count(&c, l));
        }
        end_case();
    }
}

static void layers_that_take_x_alike_share_it(UNUSED_STATE) {
    call c = call_on(5, 5, NBF_PRECISION_INT8);
    c.args.flags = NBF_MATMUL_SUPER_BLOCKS;
    add_layer(&c, weights_of_kind(Q4_K, 32), NULL);
    const nbf_matmul_plan one = plan_call(&c);
    add_layer(&c, weights_of_kind(Q6_K, 48), NULL);
    assert_int_equal(plan_call(&c).workspace_bytes, one.workspace_bytes);
    run_in_way(&c, 0);

    nbf_matmul_args later = c.args;
    later.accumulate = false;
    later.reuse_activations = true;
    later.x = NULL;
    assert_same_floats(multiply(NULL, c.layers[1].weights, later), c.layers[1].y, 5 * 48);
    add_layer(&c, weights_of_kind(INT4, 48), NULL);
    assert_true(plan_call(&c).workspace_bytes > one.workspace_bytes);
    end_case();
}

/* All of x through one expert, with its bias. */
static const float *through_expert(const call *c, const nbf_layer *l, int64_t expert) {
    const nbf_routing *r = &c->routing;
    nbf_matmul_args args =
        args_for(c->args.x, c->args.m * (r->x_per_choice ? r->choices : 1), c->args.precision);
    args.flags = c->args.flags;
    if (l->bias) args.bias = (const float *)l->bias + expert * n_of(c, l);
    if (l->experts) return multiply(NULL, l->experts[expert], args);
    nbf_weights *view = NULL;
    OK(nbf_weights_expert(l->weights, r->experts, expert, &view, &error));
    return multiply(NULL, kept(view), args);
}

static float *expected_of(const call *c, const nbf_layer *l) {
    const nbf_routing *r = &c->routing;
    const int64_t n = n_of(c, l);
    const float *products[16] = {0}, *weights = r->weights;
    float *y = scratch((size_t)y_count(c, l) * sizeof *y);
    for (int64_t row = 0; row < c->args.m * r->choices; row++) {
        const int32_t id = ((const int32_t *)r->ids)[row];
        if (id < 0) continue;
        if (!products[id]) products[id] = through_expert(c, l, id);
        const float *product = products[id] + (r->x_per_choice ? row : row / r->choices) * n;
        for (int64_t i = 0; i < n; i++)
            y[(weights ? row / r->choices : row) * n + i] +=
                weights ? weights[row] * product[i] : product[i];
    }
    return y;
}

/* In f32, the order of a row's sums depends on the rows beside it. */
static void assert_routed(const call *c, const nbf_layer *l) {
    const float *expected = expected_of(c, l), *y = l->y;
    const nbf_weights *w = l->experts ? l->experts[0] : l->weights;
    float largest = 0;
    if (c->args.precision != NBF_PRECISION_F32 && w->class & NBF_CLASS_INTEGERS)
        assert_same_floats(y, expected, y_count(c, l));
    for (int64_t i = 0; i < y_count(c, l); i++) largest = fmaxf(largest, fabsf(expected[i]));
    for (int64_t i = 0; i < y_count(c, l); i++)
        CHECK(fabsf(y[i] - expected[i]) <= (float)K * 0x1p-24f * largest,
              "y[%" PRId64 "] is %g, not %g", i, y[i], expected[i]);
}

static void add_experts(call *c, int kind, int64_t n, bool stacked) {
    const int64_t count = c->routing.experts;
    const nbf_weights **experts = scratch((size_t)count * sizeof(nbf_weights *));
    for (int64_t e = 0; !stacked && e < count; e++)
        experts[e] = weights_of_kind(kind == INT4 && e % 2 ? INT8 : kind, n);
    add_layer(c, stacked ? weights_of_kind(kind, count * n) : NULL, stacked ? NULL : experts);
    if (random_below(2)) c->layers[c->count - 1].bias = random_stream(NBF_F32, count * n, 1);
}

static void skip_some(int32_t *ids, int64_t count) {
    for (int64_t i = 0; ids && i < count; i++)
        if (random_below(3) == 0) ids[i] = -1;
}

static void experts_of_every_kind(UNUSED_STATE) {
    const int64_t rows[] = {1, 2, 7, 45}, features[] = {1, 16, 24, 37, 96};
    for (int round = 0; round < 8 * KINDS; round++) {
        const int64_t m = PICK(rows), choices = 1 + random_below(4), experts = 1 + random_below(6);
        const bool x_per_choice = round / KINDS & 1, weighted = round / KINDS & 2;
        in_case("round %d: %" PRId64 " tokens, %" PRId64 " of %" PRId64, round, m, choices,
                experts);
        call c = call_on(m, m * (x_per_choice ? choices : 1), PICK(precisions));
        c.routing = random_routing(m, experts, choices);
        c.routing.x_per_choice = x_per_choice;
        c.routing.weights = weighted ? random_stream(NBF_F32, m * choices, 1) : NULL;
        c.routing.skips = random_below(3) == 0;
        if (c.routing.skips) skip_some((int32_t *)c.routing.ids, m * choices);
        add_experts(&c, round % KINDS, PICK(features), round / KINDS & 4);
        add_experts(&c, random_below(2) ? round % KINDS : Q4_K, PICK(features), random_below(2));
        run_every_way(&c);
        for (size_t i = 0; i < c.count; i++) assert_routed(&c, &c.layers[i]);
        end_case();
    }
}

static void a_skipped_choice_may_have_any_weight(UNUSED_STATE) {
    call c = call_on(1, 1, NBF_PRECISION_INT8);
    float weights[] = {-INFINITY, 0.5f, NAN};
    c.routing = random_routing(1, 2, 3);
    c.routing.ids = (int32_t[]){-1, 1, -1};
    c.routing.weights = weights;
    c.routing.skips = true;
    add_experts(&c, INT4, 16, true);
    run_in_way(&c, 0);
    weights[0] = weights[2] = 0;
    assert_routed(&c, &c.layers[0]);
    end_case();
}

static void layers_that_share_one_order_may_differ_in_the_next(UNUSED_STATE) {
    call c = call_on(2, 2, NBF_PRECISION_INT8);
    c.routing = random_routing(2, 2, 2);
    c.routing.ids = (int32_t[]){0, 1, 1, 0};
    const nbf_weights *shared = weights_of_kind(ORDERED, 16);
    add_layer(&c, NULL, (const nbf_weights *[]){shared, weights_of_kind(ORDERED, 16)});
    add_layer(&c, NULL, (const nbf_weights *[]){shared, weights_of_kind(ORDERED, 16)});
    run_in_way(&c, 0);
    assert_routed(&c, &c.layers[1]);
    end_case();
}

/* Every buffer has a stride, is unaligned, and is not f32 if it need not be. */
static void strides_and_types(UNUSED_STATE) {
    enum { M = 3, N = 40, X_STRIDE = K + 3, Y_STRIDE = N + 5 };
    const int32_t ids[M][2] = {{2, 0}, {1, 1}, {0, 2}}, spaced[] = {2, 0, 9, 1, 1, 9, 0, 2};
    const float weights[M][2] = {{1, 2}, {3, 4}, {5, 6}}, apart[] = {1, 2, 0, 0, 3, 4, 0, 0, 5, 6};
    call c = call_on(M, M, NBF_PRECISION_INT8);
    c.routing = random_routing(M, 3, 2);
    c.routing.ids = ids;
    c.routing.weights = weights;
    add_layer(&c, weights_of_kind(INT4, 3 * N), NULL);
    uint16_t *x = random_stream(NBF_BF16, M * X_STRIDE, 1),
             *y = random_stream(NBF_F16, M * Y_STRIDE, 1);
    for (int i = 0; i < M * K; i++)
        ((float *)c.args.x)[i] = get_element(NBF_BF16, x, i / K * X_STRIDE + i % K);
    run_in_way(&c, 0);

    call other = c;
    other.routing.ids = shifted(spaced, sizeof spaced, 1);
    other.routing.ids_stride = 3;
    other.routing.weights = shifted(apart, sizeof apart, 3);
    other.routing.weights_stride = 4;
    other.args.x = x;
    other.args.x_type = NBF_BF16;
    other.args.x_stride = X_STRIDE;
    other.args.y_type = NBF_F16;
    other.layers[0].y = shifted(y, sizeof *y * M * Y_STRIDE, 1);
    other.layers[0].y_stride = Y_STRIDE;
    OK(nbf_matmul_layers(ARGUMENTS_OF(&other), &error));
    for (int i = 0; i < M * N; i++) {
        const int at = i / N * Y_STRIDE + i % N;
        const float sum = ((float *)c.layers[0].y)[i] + get_element(NBF_F16, y, at);
        nbf_narrow(y, NBF_F16, at, &sum, 1);
    }
    assert_memory_equal(other.layers[0].y, y, sizeof *y * M * Y_STRIDE);
    end_case();
}

#define REFUSED_WITH(change, status, words) \
    do { \
        call c = good; \
        change; \
        REFUSED(nbf_matmul_layers(ARGUMENTS_OF(&c), &error), status, words); \
    } while (0)

static void mistakes_leave_y_untouched(UNUSED_STATE) {
    enum { M = 2, N = 16 };
    const nbf_tensor narrow = random_weight(NBF_I4, 2 * N, 64, 32);
    const nbf_weights *first = weights_of_kind(INT4, N), *experts[] = {first, first};
    call good = call_on(M, M, NBF_PRECISION_INT8);
    good.routing = random_routing(M, 2, 2);
    good.routing.ids = (int32_t[]){0, 1, 1, 0};
    add_layer(&good, weights_of_kind(INT4, 2 * N), NULL);
    add_layer(&good, NULL, experts);
    run_in_way(&good, 0);
    const float *before = shifted(good.layers[0].y, sizeof(float) * M * 2 * N, 0);

    const int32_t high[] = {0, 1, 1, 2}, none[] = {0, -1, 1, 0}, low[] = {-2, 0, 0, 0};
    REFUSED_WITH(c.routing.ids = high, NBF_INVALID,
                 "choice 1 of token 1 is 2, which is not among the 2");
    REFUSED_WITH(c.routing.ids = none, NBF_INVALID, "choice 1 of token 0 is -1");
    REFUSED_WITH((c.routing.ids = low, c.routing.skips = true), NBF_INVALID, "is -2");
    REFUSED_WITH(c.routing.ids = NULL, NBF_INVALID, "ids is NULL");
    REFUSED_WITH(c.routing.choices = 0, NBF_INVALID, "0 choices among 2 experts");
    REFUSED_WITH(c.routing.experts = 3, NBF_INVALID, "layer 0: 32 rows are no stack of 3");
    REFUSED_WITH(c.routing.ids_stride = 1, NBF_INVALID, "ids_stride 1 is less than a row of 2");
    REFUSED_WITH(c.routing.size = 8, NBF_INVALID, "routing has size 8");
    REFUSED_WITH(c.routing.size = 0, NBF_INVALID, "layer 1: experts need a routing");
    REFUSED_WITH(c.args.m = 1 << 30, NBF_UNSUPPORTED, "2^31 or more");
    REFUSED_WITH(c.args.reuse_activations = true, NBF_UNSUPPORTED, "cannot reuse");
    REFUSED_WITH(c.args.y = c.layers[0].y, NBF_INVALID, "each layer has its own");
    REFUSED_WITH(c.args.workspace_bytes--, NBF_INVALID, "the workspace has");
    REFUSED_WITH(c.count = 0, NBF_INVALID, "1 to 16 layers, not 0");
    REFUSED_WITH(c.count = 17, NBF_UNSUPPORTED, "1 to 16 layers, not 17");
    REFUSED_WITH(c.layers[1].y = NULL, NBF_INVALID, "y is NULL");
    REFUSED_WITH(c.layers[1].size = 0, NBF_INVALID, "layer 1: it has size 0");
    REFUSED_WITH(c.layers[1].weights = first, NBF_INVALID, "no weights beside them");
    REFUSED_WITH(c.layers[0].weights = kept(pack(&narrow, NBF_NK)), NBF_INVALID,
                 "layer 1: K is 512, but layer 0 has 64");
    REFUSED_WITH(experts[1] = NULL, NBF_INVALID, "layer 1, expert 1: it is NULL");
    REFUSED_WITH(experts[1] = good.layers[0].weights, NBF_INVALID, "its shape is [32, 512]");
    REFUSED_WITH(experts[1] = weights_of_kind(BLOCK_16, N), NBF_UNSUPPORTED,
                 "another precision, block");
    REFUSED_WITH(experts[1] = weights_of_kind(ORDERED, N), NBF_UNSUPPORTED,
                 "another precision, block");

    /* The route of a call that went well must not outlast a prepare task that fails. */
    call bad = good;
    experts[1] = first;
    run_in_way(&bad, 0);
    bad.layers[0].y = good.layers[0].y;
    bad.routing.ids = high;
    REFUSED(nbf_matmul_layers_task(ARGUMENTS_OF(&bad), NBF_STAGE_PREPARE, 0, &error), NBF_INVALID,
            "is 2");
    REFUSED(nbf_matmul_layers_task(ARGUMENTS_OF(&bad), NBF_STAGE_MULTIPLY, 0, &error), NBF_INVALID,
            "holds no route");
    assert_same_floats(good.layers[0].y, before, M * 2 * N);
    end_case();
}

static void the_workspace_never_shrinks(UNUSED_STATE) {
    call c = {.args = args_for(NULL, 0, NBF_PRECISION_INT8), .routing = random_routing(1, 4, 7)};
    add_layer(&c, weights_of_kind(INT4, 64), NULL);
    OK(nbf_matmul_layers(ARGUMENTS_OF(&c), &error));
    for (size_t before = 0; c.args.m < 200; c.args.m++) {
        nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
        OK(nbf_matmul_layers_query(ARGUMENTS_OF(&c), &plan, &error));
        assert_true(plan.workspace_bytes >= before);
        before = plan.workspace_bytes;
    }
    end_case();
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(layers_of_mixed_types),
                                       TEST(layers_that_take_x_alike_share_it),
                                       TEST(experts_of_every_kind),
                                       TEST(a_skipped_choice_may_have_any_weight),
                                       TEST(layers_that_share_one_order_may_differ_in_the_next),
                                       TEST(strides_and_types),
                                       TEST(mistakes_leave_y_untouched),
                                       TEST(the_workspace_never_shrinks)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

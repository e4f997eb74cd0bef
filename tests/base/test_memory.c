/* Allocation, seen through the linker's --wrap. */
#include "tests/support/allocations.h"
#include "tests/support/calls.h"
#include "tests/support/compact.h"
#include "tests/support/graphs.h"

static void a_matmul_allocates_nothing(UNUSED_STATE) {
    for (int round = 0; round < 8; round++) {
        nbf_tensor t =
            round < 4 ? random_weight(NBF_I4, 500, 512, 32) : super_weight(NBF_IQ4_XS, 500, 512);
        add_order(&t, 1);
        nbf_weights *w = (round % 4 < 3 ? pack : borrow)(&t, NBF_NK);
        nbf_matmul_args args = args_for(random_stream(NBF_F32, 2048, 1), 4, precisions[round % 3]);
        args.y = scratch(2000 * sizeof(float));
        args.threads = 2;
        args.flags = NBF_MATMUL_SUPER_BLOCKS;
        add_workspace(w, &args);
        assert_true(allocations > 0);
        allocations = 0;
        OK(nbf_matmul(w, &args, &error));
        assert_int_equal(allocations, 0);
        nbf_weights_destroy(w);
    }
}

/* Swaps the halves of a first axis of 8. */
static nbf_status split_and_join(nbf_graph *g, nbf_value *x) {
    const nbf_shape_op expand = OP(NBF_EXPAND_DIMS, 0), squeeze = OP(NBF_SQUEEZE, 0);
    nbf_value halves[2];
    for (int i = 0; i < 2; i++) {
        NBF_TRY(nbf_graph_shape_op(g, NULL, *x, &expand, &halves[i], &error));
        NBF_TRY(nbf_graph_slice(g, NULL, halves[i], 1, i ? 0 : 4, 4, &halves[i], &error));
    }
    NBF_TRY(nbf_graph_concat(g, NULL, halves, 2, 1, x, &error));
    return nbf_graph_shape_op(g, NULL, *x, &squeeze, x, &error);
}

static void nor_do_experts(UNUSED_STATE) {
    enum { M = 40, CHOICES = 2, N = 64 };
    const nbf_tensor t = super_weight(NBF_Q4_K, 4 * N, 512);
    nbf_weights *w = pack(&t, NBF_NK);
    call c = {
        .layers = {{.size = sizeof(nbf_layer), .weights = w, .y = scratch(sizeof(float) * M * N)}},
        .count = 1,
        .routing = random_routing(M, 4, CHOICES),
        .args = args_for(random_stream(NBF_F32, M * 512, 1), M, NBF_PRECISION_INT8)};
    c.routing.weights = random_stream(NBF_F32, M * CHOICES, 1);
    c.args.threads = 0;
    plan_call(&c);
    allocations = 0;
    OK(nbf_matmul_layers(ARGUMENTS_OF(&c), &error));
    assert_int_equal(allocations, 0);
    nbf_weights_destroy(w);
}

/* b - x transpose(W), which every pass but one has a hand in. */
static nbf_status build_and_plan(const nbf_tensor *weight, nbf_graph **g, nbf_executor **e) {
    const nbf_shape_op transpose = {
        .size = sizeof transpose, .kind = NBF_TRANSPOSE, .count = 2, .args = {1, 0}};
    const nbf_tensor bias = {
        .size = sizeof bias, .type = NBF_F32, .rank = 1, .shape = {8}, .data = weight->data};
    nbf_value x = 0, w = 0, b = 0, y = 0;
    NBF_TRY(nbf_graph_create(g, &error));
    NBF_TRY(nbf_graph_input(*g, "x", 2, (int64_t[]){64, 2}, &x, &error));
    NBF_TRY(nbf_graph_constant(*g, "w", weight, &w, &error));
    NBF_TRY(nbf_graph_constant(*g, "b", &bias, &b, &error));
    NBF_TRY(split_and_join(*g, &w));
    NBF_TRY(split_and_join(*g, &b));
    NBF_TRY(nbf_graph_shape_op(*g, NULL, w, &transpose, &w, &error));
    NBF_TRY(nbf_graph_matmul(*g, NULL, x, w, true, false, &y, &error));
    NBF_TRY(nbf_graph_sub(*g, NULL, b, y, &y, &error));
    NBF_TRY(nbf_graph_add(*g, NULL, y, b, &y, &error));
    NBF_TRY(nbf_graph_matmul(*g, NULL, y, y, false, true, &y, &error));
    NBF_TRY(nbf_graph_output(*g, y, &error));
    NBF_TRY(nbf_graph_optimize(*g, NULL, 0, &error));
    return nbf_executor_create(*g, NULL, e, &error);
}

static nbf_status optimize_and_run(const nbf_tensor *weight) {
    nbf_graph *g = NULL;
    nbf_executor *e = NULL;
    const nbf_status status = build_and_plan(weight, &g, &e);
    float x[128] = {0}, y[4];
    const int before = allocations;
    if (status == NBF_OK) OK(nbf_executor_run(e, (const void *[]){x}, 1, (void *[]){y}, 1, &error));
    assert_int_equal(allocations, before);
    nbf_executor_destroy(e);
    nbf_graph_destroy(g);
    return status;
}

static nbf_status quantize_fold_pack(const nbf_tensor *floats) {
    const nbf_quantize_options how = {
        .size = sizeof how, .type = NBF_U4, .offset_kind = NBF_OFFSET_ADDED, .block = {16, 1}};
    const nbf_shape_op transpose = {
        .size = sizeof transpose, .kind = NBF_TRANSPOSE, .count = 2, .args = {1, 0}};
    nbf_tensor codes = NBF_INIT(nbf_tensor), folded = codes, copy = codes;
    nbf_weights *w = NULL;
    nbf_status status = nbf_quantize(floats, &how, &codes, &error);
    if (status == NBF_OK) status = nbf_fold(&codes, &transpose, 1, &folded, &error);
    if (status == NBF_OK) status = nbf_tensor_copy(&folded, &copy, &error);
    if (status == NBF_OK) status = nbf_weights_pack(&copy, NULL, &w, &error);
    if (status == NBF_OK) status = optimize_and_run(&copy);
    nbf_weights_destroy(w);
    nbf_tensor_release(&copy);
    nbf_tensor_release(&folded);
    nbf_tensor_release(&codes);
    return status;
}

static nbf_status unpack_widen_optimize(const nbf_tensor *compact) {
    nbf_tensor turned = NBF_INIT(nbf_tensor);
    nbf_weights *w = NULL;
    nbf_status status = nbf_weights_pack(compact, NULL, &w, &error);
    if (status == NBF_OK) status = nbf_weights_unpack(w, NBF_KN, &turned, &error);
    if (status == NBF_OK) status = optimize_and_run(&turned);
    if (status == NBF_OK) status = nbf_tensor_widen(&turned, &turned, &error);
    nbf_weights_destroy(w);
    nbf_tensor_release(&turned);
    return status;
}

/* Under LeakSanitizer this also shows that no failure leaks. */
static void fail_each_allocation(nbf_status (*work)(const nbf_tensor *t), const nbf_tensor *t) {
    allocations = 0;
    OK(work(t));
    for (int victim = allocations; victim-- > 0;) {
        allocations = 0;
        fail_at_allocation = victim;
        const nbf_status status = work(t);
        fail_at_allocation = -1;
        REFUSED(status, NBF_NO_MEMORY, "out of memory");
    }
}

static nbf_status double_and_halve(const nbf_tensor *t) {
    nbf_tensor made = NBF_INIT(nbf_tensor);
    nbf_status status = nbf_concat((const nbf_tensor *[]){t, t}, 2, 0, &made, &error);
    if (status == NBF_OK) status = nbf_slice(&made, 0, 0, t->shape[0], &made, &error);
    nbf_tensor_release(&made);
    return status;
}

static void any_allocation_may_fail(UNUSED_STATE) {
    const nbf_tensor floats = random_weight(NBF_F32, 64, 8, 0);
    fail_each_allocation(quantize_fold_pack, &floats);
    nbf_tensor levels = super_weight(NBF_Q5_K, 64, 8),
               tables = {.type = NBF_U2, .rank = 2, .table = {.type = NBF_I8, .block = {16, 4}}};
    for (int i = 0; i < 2; i++) {
        nbf_tensor *t = i ? &tables : &levels;
        memcpy(t->shape, floats.shape, sizeof t->shape);
        fill_tensor(t);
        add_order(t, 0);
        fail_each_allocation(unpack_widen_optimize, t);
        fail_each_allocation(double_and_halve, t);
    }
}

enum { SIDE = 256 };

/* Optimizes the graph in hand, and checks the weights' worth of memory that were made in all and
 * that were held at once. */
static void assert_copies(const nbf_tensor *w, const nbf_pass *only, size_t made, size_t peak) {
    const size_t held = large.peak = large.held;
    large.made = 0;
    OK(nbf_graph_optimize(graph, only, 1, &error));
    CHECK(large.made <= made * w->bytes && large.peak - held <= peak * w->bytes,
          "%zu bytes made and %zu held at once, for a weight of %zu", large.made, large.peak - held,
          w->bytes);
}

static void a_weight_is_negated_once(UNUSED_STATE) {
    nbf_tensor t = dyadic_tensor(NBF_F32, SHAPE(SIDE, SIDE));
    t.bytes = byte_count(t.type, element_count(&t));
    for (int round = 0; round < 2; round++) {
        new_graph();
        const nbf_value x = input("x", SHAPE(1, SIDE)), w = constant("w", t);
        const nbf_value c = constant("c", dyadic_tensor(NBF_F32, SHAPE(SIDE)));
        for (int chain = 0; chain < 2; chain++) {
            nbf_value y = linear(NULL, x, w, 0);
            for (int i = 0; i < 20 + chain; i++) y = sub(NULL, c, y);
            output(y);
        }
        const dense before = run_graph(true);
        assert_copies(&t, round ? NULL : &(nbf_pass){NBF_PASS_LINEAR_BIAS}, 1, 1);
        assert_same_floats(run_graph(true).values, before.values, 2 * SIDE);
    }
}

/* Each layer is b - x transpose(W), so its weight is moved and then negated. Without the matmul's
 * flag it is moved once more. */
static void a_weight_is_copied_only_to_be_moved(UNUSED_STATE) {
    enum { LAYERS = 4 };
    const nbf_tensor t = random_weight(NBF_I8, SIDE, SIDE, 32);
    for (size_t moves = 1; moves <= 2; moves++) {
        new_graph();
        const nbf_value b = constant("b", dyadic_tensor(NBF_F32, SHAPE(SIDE)));
        nbf_value y = input("x", SHAPE(1, SIDE));
        for (int i = 0; i < LAYERS; i++)
            y = sub(NULL, b,
                    matmul(NULL, y, transposed(NULL, constant(NULL, t)), false, moves == 1));
        output(y);
        assert_copies(&t, NULL, moves * LAYERS, LAYERS + moves - 1);
        run_graph(true);
    }
}

static void slices_hold_what_they_need(UNUSED_STATE) {
    const nbf_tensor t = random_weight(NBF_I8, 2 * SIDE, SIDE, 32);
    enum { ALL_OF_ONE_TRANSPOSE, ALL_OF_THEIR_OWN, JUST_ONE, FORMS };
    for (int form = 0; form < FORMS; form++) {
        new_graph();
        const size_t held = large.held, slices = form == JUST_ONE ? 1 : 4;
        const nbf_value w = constant("w", t), shared = transposed(NULL, w);
        for (size_t i = 0; i < slices; i++)
            output(slice(NULL, form == ALL_OF_THEIR_OWN ? transposed(NULL, w) : shared, 0,
                         (int64_t)i * SIDE / 4, SIDE / 4));
        if (form == ALL_OF_ONE_TRANSPOSE) assert_copies(&t, NULL, 1, 1);
        OK(nbf_graph_optimize(graph, NULL, 0, &error));
        assert_int_equal(large.held - held, slices * t.bytes / 4);
    }
}

/* Whatever a pass has left in the graph, dead or not, can still be run. */
static void every_value_outlasts_a_failure(UNUSED_STATE) {
    const nbf_pass passes[] = {NBF_PASS_MERGE_DUPLICATES, NBF_PASS_FOLD_QUANTIZED,
                               NBF_PASS_ORIENT_NK, NBF_PASS_MATMUL_BIAS, NBF_PASS_DEAD_CODE};
    const nbf_tensor t = dyadic_tensor(NBF_I4, SHAPE(4, 6));
    for (size_t count = NBF_COUNT(passes) - 1; count <= NBF_COUNT(passes); count++) {
        nbf_status status = NBF_NO_MEMORY;
        for (int victim = 0; status != NBF_OK; victim++) {
            new_graph();
            const nbf_value x = input("x", SHAPE(1, 6)), w = transposed(NULL, constant("w", t));
            output(
                add("y", matmul("p", x, w, false, false), constant("b", dyadic_compact(SHAPE(4)))));
            const nbf_value half = cast("half", constant("v", t), NBF_F16);
            for (int i = 0; i < 2; i++)
                output(matmul("q", x, transposed(NULL, half), false, false));
            const dense before = run_graph(true);
            fail_at_allocation = allocations + victim;
            status = nbf_graph_optimize(graph, passes, count, &error);
            fail_at_allocation = -1;
            for (nbf_value v = 0; (v = nbf_graph_next(graph, v));) output(v);
            const float *after = run_graph(true).values;
            for (int i = 0; i < 12; i++) assert_true(after[i] == before.values[i]);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(a_matmul_allocates_nothing),
                                       TEST(nor_do_experts),
                                       TEST(any_allocation_may_fail),
                                       TEST(a_weight_is_negated_once),
                                       TEST(a_weight_is_copied_only_to_be_moved),
                                       TEST(slices_hold_what_they_need),
                                       TEST(every_value_outlasts_a_failure)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

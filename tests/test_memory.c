/* Allocation, seen through the linker's --wrap. */
#include "tests/support/allocations.h"
#include "tests/support/calls.h"
#include "tests/support/compact.h"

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

static nbf_status quantize_fold_pack(const nbf_tensor *dense) {
    const nbf_quantize_options how = {
        .size = sizeof how, .type = NBF_U4, .offset_kind = NBF_OFFSET_ADDED, .block = {16, 1}};
    const nbf_shape_op transpose = {
        .size = sizeof transpose, .kind = NBF_TRANSPOSE, .count = 2, .args = {1, 0}};
    nbf_tensor codes = NBF_INIT(nbf_tensor), folded = codes, copy = codes;
    nbf_weights *w = NULL;
    nbf_status status = nbf_quantize(dense, &how, &codes, &error);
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
    nbf_tensor turned = NBF_INIT(nbf_tensor), wide = turned;
    nbf_weights *w = NULL;
    nbf_status status = nbf_weights_pack(compact, NULL, &w, &error);
    if (status == NBF_OK) status = nbf_weights_unpack(w, NBF_KN, &wide, &error);
    if (status == NBF_OK) status = nbf_weights_unpack_compact(w, NBF_KN, &turned, &error);
    if (status == NBF_OK) status = optimize_and_run(&turned);
    if (status == NBF_OK) status = nbf_tensor_widen(&turned, &turned, &error);
    nbf_weights_destroy(w);
    nbf_tensor_release(&turned);
    nbf_tensor_release(&wide);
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

static void any_allocation_may_fail(UNUSED_STATE) {
    const nbf_tensor dense = random_weight(NBF_F32, 64, 8, 0);
    fail_each_allocation(quantize_fold_pack, &dense);
    nbf_tensor levels = super_weight(NBF_Q5_K, 64, 8),
               tables = {.type = NBF_U2, .rank = 2, .table = {.type = NBF_I8, .block = {16, 4}}};
    for (int i = 0; i < 2; i++) {
        nbf_tensor *t = i ? &tables : &levels;
        memcpy(t->shape, dense.shape, sizeof t->shape);
        fill_tensor(t);
        add_order(t, 0);
        fail_each_allocation(unpack_widen_optimize, t);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(a_matmul_allocates_nothing), TEST(nor_do_experts),
                                       TEST(any_allocation_may_fail)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Graphs on packed weights, against the same on ggml's own. */
#include "tests/integrations/llama.cpp/support.h"

#include <math.h>
#include <sys/resource.h>

#include <ggml-cpu.h>

enum { K = 256, N = 48, EXPERTS = 4, TOKENS = 6, CHOICES = 2, THREADS = 3 };

typedef struct model {
    context *weights, *ctx;
    tensor *q, *k, *v, *stack, *other_stack, *adapter, *x, *ids;
    ggml_backend_buffer_t buffer, inputs;
    ggml_backend_t backend;
    ggml_backend_sched_t scheduler;
    struct ggml_cgraph *graph;
    tensor *y;
} model;

typedef tensor *builder(const model *m);

static ggml_backend_t wrapped(void) {
    return ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, NULL);
}

static model open_model(ggml_backend_buffer_type_t type, ggml_backend_t backend, int tokens,
                        builder *build) {
    model m = {.weights = new_context(), .ctx = new_context(), .backend = backend};
    m.q = ggml_new_tensor_2d(m.weights, GGML_TYPE_Q4_K, K, N);
    m.k = ggml_new_tensor_2d(m.weights, GGML_TYPE_Q6_K, K, N);
    m.v = ggml_new_tensor_2d(m.weights, GGML_TYPE_Q8_0, K, N);
    m.stack = ggml_new_tensor_3d(m.weights, GGML_TYPE_Q4_0, K, 40, EXPERTS);
    m.other_stack = ggml_new_tensor_3d(m.weights, GGML_TYPE_Q5_K, K, 40, EXPERTS);
    m.adapter = ggml_new_tensor_2d(m.weights, GGML_TYPE_F16, K, N);
    m.buffer = allocate_weights(m.weights, type);
    unsigned seed = 0;
    for (tensor *t = m.q; t; t = ggml_get_next_tensor(m.weights, t)) fill(t, ++seed);

    m.x = ggml_new_tensor_2d(m.ctx, GGML_TYPE_F32, K, tokens);
    m.ids = ggml_new_tensor_2d(m.ctx, GGML_TYPE_I32, CHOICES, TOKENS);
    m.inputs = ggml_backend_alloc_ctx_tensors_from_buft(m.ctx, ggml_backend_cpu_buffer_type());
    fill(m.x, ++seed);
    for (int i = 0; i < CHOICES * TOKENS; i++) ((int32_t *)m.ids->data)[i] = (i + i / 3) % EXPERTS;

    ggml_backend_cpu_set_n_threads(backend, THREADS);
    m.scheduler = ggml_backend_sched_new(&m.backend, NULL, 1, GGML_DEFAULT_GRAPH_SIZE, false, true);
    m.graph = ggml_new_graph(m.ctx);
    m.y = build(&m);
    ggml_build_forward_expand(m.graph, m.y);
    assert_true(ggml_backend_sched_alloc_graph(m.scheduler, m.graph));
    return m;
}

static enum ggml_status run(const model *m) {
    return ggml_backend_sched_graph_compute(m->scheduler, m->graph);
}

static void close_model(const model *m) {
    ggml_backend_sched_free(m->scheduler);
    ggml_backend_free(m->backend);
    ggml_backend_buffer_free(m->buffer);
    ggml_backend_buffer_free(m->inputs);
    ggml_free(m->weights);
    ggml_free(m->ctx);
}

/* Both sides round x to int8, which errs by under a hundredth. */
static void assert_as_stock(const model *ours, builder *build) {
    const model stock =
        open_model(ggml_backend_cpu_buffer_type(), ggml_backend_cpu_init(), TOKENS, build);
    assert_int_equal(run(&stock), GGML_STATUS_SUCCESS);
    const float *actual = ours->y->data, *expected = stock.y->data;
    double errors = 0, squares = 0;
    for (int64_t i = 0; i < ggml_nelements(ours->y); i++) {
        errors += pow(actual[i] - expected[i], 2);
        squares += pow(expected[i], 2);
    }
    assert_true(sqrt(errors / squares) < 0.01);
    close_model(&stock);
}

/* Checks the weights in place, and packed. Returns the second model, for more checks. */
static model check(builder *build) {
    const model lying = open_model(ggml_backend_cpu_buffer_type(), wrapped(), TOKENS, build);
    assert_int_equal(run(&lying), GGML_STATUS_SUCCESS);
    assert_as_stock(&lying, build);
    close_model(&lying);
    const model ours = open_model(packed_type, wrapped(), TOKENS, build);
    assert_int_equal(run(&ours), GGML_STATUS_SUCCESS);
    assert_as_stock(&ours, build);
    return ours;
}

static void check_and_close(builder *build) {
    const model m = check(build);
    close_model(&m);
}

static tensor *three_products(const model *m) {
    tensor *q = ggml_rms_norm(m->ctx, ggml_mul_mat(m->ctx, m->q, m->x), 1e-5f);
    tensor *k = ggml_scale(m->ctx, ggml_mul_mat(m->ctx, m->k, m->x), 0.2f);
    return ggml_mul(m->ctx, ggml_add(m->ctx, q, k), ggml_mul_mat(m->ctx, m->v, m->x));
}

static void products_of_one_input_are_brought_together(UNUSED_STATE) {
    const model m = check(three_products);
    for (int i = 0; i < 3; i++) assert_int_equal(ggml_graph_node(m.graph, i)->op, GGML_OP_MUL_MAT);
    close_model(&m);
}

/* rpc-server has no scheduler. */
static void a_back_end_runs_a_graph_or_a_plan_by_itself(UNUSED_STATE) {
    const model m = check(three_products);
    memset(m.y->data, 0, ggml_nbytes(m.y));
    assert_int_equal(ggml_backend_graph_compute(m.backend, m.graph), GGML_STATUS_SUCCESS);
    assert_as_stock(&m, three_products);
    memset(m.y->data, 0, ggml_nbytes(m.y));
    ggml_backend_graph_plan_t plan = ggml_backend_graph_plan_create(m.backend, m.graph);
    assert_int_equal(ggml_backend_graph_plan_compute(m.backend, plan), GGML_STATUS_SUCCESS);
    assert_as_stock(&m, three_products);
    ggml_backend_graph_plan_free(m.backend, plan);
    close_model(&m);
}

static void a_back_end_that_is_not_wrapped_refuses_them(UNUSED_STATE) {
    ggml_backend_t bare = ggml_backend_cpu_init();
    assert_false(ggml_backend_supports_buft(bare, packed_type));
    ggml_backend_free(bare);
}

/* The second product names x, but comes after x has been changed. */
static tensor *input_changes_between(const model *m) {
    tensor *q = ggml_mul_mat(m->ctx, m->q, m->x);
    ggml_build_forward_expand(m->graph, q);
    ggml_build_forward_expand(m->graph, ggml_scale_inplace(m->ctx, m->x, -3));
    return ggml_add(m->ctx, q, ggml_mul_mat(m->ctx, m->k, m->x));
}

static void a_product_stays_behind_a_change_of_its_input(UNUSED_STATE) {
    check_and_close(input_changes_between);
}

static tensor *more_than_a_list(const model *m) {
    tensor *products[20], *sum = ggml_mul_mat(m->ctx, m->v, m->x);
    for (int i = 0; i < 20; i++)
        ggml_build_forward_expand(m->graph,
                                  products[i] = ggml_mul_mat(m->ctx, i % 3 ? m->q : m->k, m->x));
    for (int i = 0; i < 20; i++) sum = ggml_add(m->ctx, sum, products[i]);
    return sum;
}

static void a_long_list_is_cut(UNUSED_STATE) { check_and_close(more_than_a_list); }

static tensor *some_rows(const model *m) {
    const size_t row = m->stack->nb[1];
    return ggml_mul_mat(m->ctx, ggml_view_2d(m->ctx, m->stack, K, 50, row, 35 * row), m->x);
}

static tensor *in_batches(const model *m) {
    tensor *x = ggml_permute(m->ctx, ggml_reshape_3d(m->ctx, m->x, K, 3, TOKENS / 3), 0, 2, 1, 3);
    return ggml_mul_mat(m->ctx, ggml_reshape_3d(m->ctx, m->q, K, N / 3, 3), x);
}

static tensor *some_columns(const model *m) {
    tensor *w = ggml_view_2d(m->ctx, m->v, K / 2, N - 1, m->v->nb[1], m->v->nb[1] / 2);
    return ggml_mul_mat(m->ctx, w, ggml_view_2d(m->ctx, m->x, K / 2, TOKENS, m->x->nb[1], 0));
}

static tensor *widened(const model *m) { return ggml_cast(m->ctx, m->k, GGML_TYPE_F32); }

static void views_of_rows_run_on_the_packed_weights(UNUSED_STATE) {
    check_and_close(some_rows);
    check_and_close(in_batches);
}

static void ggml_reads_back_the_weights_for_any_other_use(UNUSED_STATE) {
    check_and_close(some_columns);
    check_and_close(widened);
}

static void a_copy_that_was_read_back_follows_a_write(UNUSED_STATE) {
    const model m = check(widened);
    ggml_backend_tensor_memset(m.k, 0, 0, ggml_nbytes(m.k));
    assert_int_equal(run(&m), GGML_STATUS_SUCCESS);
    for (int i = 0; i < K * N; i++) assert_true(((const float *)m.y->data)[i] == 0);
    close_model(&m);
}

static tensor *overwritten(const model *m) {
    return ggml_cpy(m->ctx, m->x, ggml_view_2d(m->ctx, m->v, K, TOKENS, m->v->nb[1], 0));
}

static void an_op_may_not_write_to_them(UNUSED_STATE) {
    const model m = open_model(packed_type, wrapped(), TOKENS, overwritten);
    assert_int_equal(run(&m), GGML_STATUS_FAILED);
    assert_non_null(strstr(last_error, "would change weights that are packed"));
    close_model(&m);
}

static tensor *adapted(const model *m) {
    return ggml_add(m->ctx, ggml_mul_mat(m->ctx, m->q, m->x),
                    ggml_mul_mat(m->ctx, m->adapter, m->x));
}

static void a_dense_tensor_beside_them_is_used_where_it_lies(UNUSED_STATE) {
    check_and_close(adapted);
}

static tensor *routed(const model *m) {
    tensor *x = ggml_reshape_3d(m->ctx, m->x, K, 1, TOKENS);
    return ggml_mul(m->ctx, ggml_mul_mat_id(m->ctx, m->stack, x, m->ids),
                    ggml_mul_mat_id(m->ctx, m->other_stack, x, m->ids));
}

static tensor *looked_up(const model *m) {
    return ggml_get_rows(m->ctx, m->k, ggml_reshape_1d(m->ctx, m->ids, CHOICES * TOKENS));
}

static void check_bad_id(builder *build) {
    const model m = check(build);
    int32_t *id = (int32_t *)m.ids->data + 5;
    *id = 1000;
    assert_int_equal(run(&m), GGML_STATUS_FAILED);
    assert_non_null(strstr(last_error, "1000"));
    *id = 0;
    assert_int_equal(run(&m), GGML_STATUS_SUCCESS);
    close_model(&m);
}

static void a_bad_id_is_an_error_and_the_next_graph_runs(UNUSED_STATE) {
    check_bad_id(routed);
    check_bad_id(looked_up);
}

static tensor *one_product(const model *m) { return ggml_mul_mat(m->ctx, m->v, m->x); }

/* A first graph starts the threads. The second needs 40 MB of activations, and gets 4. */
static void running_out_of_memory_is_an_error(UNUSED_STATE) {
    const model small = check(one_product),
                large = open_model(packed_type, wrapped(), 100000, one_product);
    struct rlimit was;
    assert_int_equal(getrlimit(RLIMIT_AS, &was), 0);
    const struct rlimit tight = {bytes_of("VmSize") + (4 << 20), was.rlim_max};
    assert_int_equal(setrlimit(RLIMIT_AS, &tight), 0);
    const enum ggml_status without = run(&large);
    assert_int_equal(setrlimit(RLIMIT_AS, &was), 0);
    assert_int_equal(without, GGML_STATUS_ALLOC_FAILED);
    assert_non_null(strstr(last_error, "out of memory"));
    assert_int_equal(run(&large), GGML_STATUS_SUCCESS);
    close_model(&small);
    close_model(&large);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(running_out_of_memory_is_an_error),
        cmocka_unit_test(products_of_one_input_are_brought_together),
        cmocka_unit_test(a_product_stays_behind_a_change_of_its_input),
        cmocka_unit_test(a_back_end_runs_a_graph_or_a_plan_by_itself),
        cmocka_unit_test(a_back_end_that_is_not_wrapped_refuses_them),
        cmocka_unit_test(a_copy_that_was_read_back_follows_a_write),
        cmocka_unit_test(an_op_may_not_write_to_them),
        cmocka_unit_test(a_long_list_is_cut),
        cmocka_unit_test(views_of_rows_run_on_the_packed_weights),
        cmocka_unit_test(ggml_reads_back_the_weights_for_any_other_use),
        cmocka_unit_test(a_dense_tensor_beside_them_is_used_where_it_lies),
        cmocka_unit_test(a_bad_id_is_an_error_and_the_next_graph_runs)};
    return cmocka_run_group_tests(tests, load_backend, NULL);
}

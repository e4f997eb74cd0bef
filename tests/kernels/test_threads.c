/* However the work is cut and whoever runs it, y has the same bits. */
#include "tests/support/calls.h"

#include <pthread.h>

/* y accumulates onto zeros, so a task that runs twice or never shows. */
static nbf_matmul_args accumulating(const nbf_weights *w, nbf_matmul_args args) {
    args.accumulate = true;
    args.y = scratch((size_t)(args.m * w->n) * sizeof(float));
    add_workspace(w, &args);
    return args;
}

static void run_tasks_backwards(const nbf_weights *w, const nbf_matmul_args *args) {
    nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
    OK(nbf_matmul_query(w, args, &plan, &error));
    for (size_t i = plan.prepare_tasks; i-- > 0;)
        OK(nbf_matmul_task(w, args, NBF_STAGE_PREPARE, i, &error));
    for (size_t i = plan.multiply_tasks; i-- > 0;)
        OK(nbf_matmul_task(w, args, NBF_STAGE_MULTIPLY, i, &error));
}

static void any_number_of_workers(UNUSED_STATE) {
    const int64_t shapes[][3] = {
        {1, 1100, 1024}, {73, 35, 1500}, {131, 200, 40}, {3, 1, 70000}, {2, 9000, 48}};
    size_t pooled = 0;
    for (int round = 0; round < 15; round++) {
        const int64_t m = shapes[round % 5][0], n = shapes[round % 5][1], k = shapes[round % 5][2];
        const nbf_tensor t = random_weight(code_types[round % 4], n, k, 32), turned = mirrored(&t);
        nbf_weights *w = round < 9   ? pack(&t, NBF_NK)
                         : round % 2 ? borrow(&t, NBF_NK)
                                     : borrow(&turned, NBF_KN);
        nbf_matmul_args args = args_for(random_stream(NBF_F32, m * k, 1), m, precisions[round % 3]);
        const float *expected = multiply(NULL, w, args);
        for (args.threads = 1 + round; args.threads <= 130; args.threads += 15) {
            in_case("round %d, %d workers", round, args.threads);
            nbf_matmul_args run = accumulating(w, args);
            if (args.threads % 2) {
                run.parallel_for = shuffled_pool;
                run.pool = &pooled;
                OK(nbf_matmul(w, &run, &error));
            } else {
                run_tasks_backwards(w, &run);
            }
            assert_same_floats(run.y, expected, m * n);
        }
        nbf_weights_destroy(w);
        release_scratch();
    }
    assert_true(pooled > 200);
}

/* The threads that the plan names, out of a pool's `offered`. With one, the pool must stay idle. */
static int threads_taken(int64_t m, int64_t n, int64_t k, int offered) {
    const nbf_tensor t = random_weight(NBF_I4, n, k, 32);
    nbf_weights *w = pack(&t, NBF_NK);
    size_t pooled = 0;
    nbf_matmul_args args = args_for(random_stream(NBF_F32, m * k, 1), m, NBF_PRECISION_INT8);
    args.threads = offered;
    args.parallel_for = shuffled_pool;
    args.pool = &pooled;
    const int threads = add_workspace(w, &args).threads;
    multiply(NULL, w, args);
    CHECK(threads == 1 ? pooled == 0 : pooled >= (size_t)threads, "%zu tasks for %d threads",
          pooled, threads);
    nbf_weights_destroy(w);
    return threads;
}

static void threads_grow_with_the_work(UNUSED_STATE) {
    assert_int_equal(threads_taken(1, 512, 64, 8), 1);
    assert_int_equal(threads_taken(8, 256, 32, 8), 1);
    assert_in_range(threads_taken(1, 2048, 512, 32), 2, 16);
    assert_int_equal(threads_taken(32, 2048, 512, 8), 8);
}

typedef struct caller {
    pthread_t thread;
    const nbf_weights *weights;
    nbf_matmul_args args;
    nbf_status status;
} caller;

static void *call_matmul(void *context) {
    caller *c = context;
    c->status = nbf_matmul(c->weights, &c->args, NULL);
    return NULL;
}

static void real_threads_share_weights(UNUSED_STATE) {
    enum { M = 66, N = 300, K = 1024 };
    const nbf_tensor t = random_weight(NBF_I4, N, K, 32);
    nbf_weights *w = pack(&t, NBF_NK);
    nbf_matmul_args args =
        args_for(random_stream(NBF_F32, (int64_t)M * K, 1), M, NBF_PRECISION_INT8);
    const float *expected = multiply(NULL, w, args);
    caller callers[4];
    for (int i = 0; i < 4; i++) {
        args.threads = i;
        callers[i] = (caller){.weights = w, .args = accumulating(w, args)};
        assert_int_equal(pthread_create(&callers[i].thread, NULL, call_matmul, &callers[i]), 0);
    }
    for (int i = 0; i < 4; i++) assert_int_equal(pthread_join(callers[i].thread, NULL), 0);
    for (int i = 0; i < 4; i++) {
        OK(callers[i].status);
        assert_same_floats(callers[i].args.y, expected, (int64_t)M * N);
    }
    assert_int_equal(add_workspace(w, &args).threads, WITH_OPENMP ? 3 : 1);
    nbf_weights_destroy(w);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(any_number_of_workers),
                                       TEST(threads_grow_with_the_work),
                                       TEST(real_threads_share_weights)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

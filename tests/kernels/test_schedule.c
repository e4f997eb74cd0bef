/* What the task lists promise to many workers. */
#include "kernels/matmul/schedule.h"
#include "tests/support/calls.h"
#include "tests/support/compact.h"

/* Cuts a stage as finely as it can be, runs each task on the workspace as the stage found it, and
 * sees which lines that changes. Returns the number of tasks. */
static int64_t check_stage(const nbf_job *job, nbf_stage stage) {
    const size_t lines = job->workspace_bytes / NBF_SHARED_LINE - 1;
    uint8_t(*now)[NBF_SHARED_LINE] = (void *)nbf_workspace_at(job, 0);
    uint8_t(*before)[NBF_SHARED_LINE] = shifted(now, lines * sizeof *now, 0);
    uint8_t(*after)[NBF_SHARED_LINE] = shifted(now, lines * sizeof *now, 0);
    int64_t *writers = scratch(lines * sizeof *writers);
    nbf_space space;
    nbf_make_space(job, stage, nbf_stage_patches[stage], &space);
    nbf_cut_work(&space.work, 1000);
    for (int64_t task = 0; task < space.work.tasks; task++) {
        nbf_run_task(&space.work, task, 0);
        for (size_t line = 0; line < lines; line++) {
            if (memcmp(now[line], before[line], sizeof *now) == 0) continue;
            CHECK(!writers[line], "tasks %" PRId64 " and %" PRId64 " of stage %d write line %zu",
                  writers[line] - 1, task, (int)stage, line);
            writers[line] = task + 1;
            memcpy(after[line], now[line], sizeof *now);
            memcpy(now[line], before[line], sizeof *now);
        }
    }
    memcpy(now, after, lines * sizeof *now);
    return space.work.tasks;
}

static void the_finest_tasks_share_no_line_and_change_no_bit(UNUSED_STATE) {
    enum { EXPERTS = 3, CHOICES = 2, N = 72 };
    for (int round = 0; round < 15; round++) {
        const int kind = round % 5, routed = round / 5;
        const int64_t m = routed ? 19 : 73, k = kind == 4 ? 768 : 544;
        const nbf_tensor t = kind == 4 ? super_weight(NBF_Q4_K, EXPERTS * N, k)
                                       : random_weight(NBF_I4, EXPERTS * N, k, 32);
        nbf_weights *w = (kind == 3 ? borrow : pack)(&t, NBF_NK);
        const int64_t count = m * (routed ? N : EXPERTS * N);
        float *y = guarded_nans(2 * (size_t)count * sizeof *y);
        in_case("round %d", round);
        call c = {.layers = {{.size = sizeof(nbf_layer), .weights = w, .y = y}},
                  .count = 1,
                  .args = args_for(random_stream(NBF_F32, m * CHOICES * k, 1), m,
                                   precisions[nbf_min(kind, 2)])};
        c.args.flags = NBF_MATMUL_SUPER_BLOCKS;
        if (routed) c.routing = random_routing(m, EXPERTS, CHOICES);
        c.routing.x_per_choice = routed == 2;
        c.routing.weights = random_stream(NBF_F32, m * CHOICES, 1);
        plan_call(&c);
        OK(nbf_matmul_layers(ARGUMENTS_OF(&c), &error));

        nbf_job job;
        c.layers[0].y = y + count;
        plan_call(&c);
        OK(nbf_read_layers(ARGUMENTS_OF(&c), &job, &error));
        OK(nbf_plan_job(&job, NULL, &error));
        if (routed) OK(nbf_write_route(&job, &error));
        for (const nbf_stage *s = nbf_stage_order; s < nbf_stage_order + NBF_STAGES; s++) {
            const int64_t tasks = check_stage(&job, *s);
            assert_true(tasks == 0 || tasks >= 12);
        }
        assert_same_floats(y + count, y, count);
        nbf_weights_destroy(w);
        release_scratch();
    }
}

static int64_t products;

static void count_products(const nbf_job *job, const nbf_patch *patch) {
    (void)job;
    products += patch->rows * (patch->end - patch->begin);
}

/* Workers that take every `workers`th task get like shares, and no task is much over half of one.
 */
static void check_shares(const nbf_weights *w, int64_t m, int workers) {
    const nbf_matmul_args args = args_for(NULL, m, NBF_PRECISION_INT8);
    nbf_job job;
    nbf_space space;
    OK(nbf_read_matmul(w, &args, &job, &error));
    OK(nbf_plan_job(&job, NULL, &error));
    nbf_make_space(&job, NBF_STAGE_MULTIPLY, count_products, &space);
    nbf_cut_work(&space.work, nbf_useful_workers(&space.work, workers));
    const double fair = (double)(m * w->n) / workers;
    int64_t all = 0;
    in_case("m %" PRId64 ", %d workers", m, workers);
    assert_int_equal(space.work.workers, workers);
    for (int worker = 0; worker < workers; worker++) {
        int64_t share = 0;
        for (int64_t i = worker; i < space.work.tasks; i += workers, share += products) {
            products = 0;
            nbf_run_task(&space.work, i, 0);
            CHECK(products > 0 && (double)products < 0.65 * fair, "a task has %" PRId64, products);
        }
        CHECK((double)share < 1.2 * fair, "worker %d has %" PRId64 ", not %g", worker, share, fair);
        all += share;
    }
    assert_int_equal(all, m * w->n);
}

static void shares_are_fair(UNUSED_STATE) {
    const nbf_tensor tall = random_weight(NBF_I4, 4096, 1024, 32),
                     small = random_weight(NBF_I4, 576, 576, 32);
    nbf_weights *a = pack(&tall, NBF_NK), *b = pack(&small, NBF_NK);
    for (int workers = 2; workers <= 96; workers++) check_shares(a, 128, workers);
    check_shares(a, 1, 4);
    check_shares(b, 192, 16);
    nbf_weights_destroy(a);
    nbf_weights_destroy(b);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(the_finest_tasks_share_no_line_and_change_no_bit),
                                       TEST(shares_are_fair)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

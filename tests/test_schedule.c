/* What the task lists promise to many workers. */
#include "kernels/matmul/schedule.h"
#include "tests/support/calls.h"
#include "tests/support/compact.h"

/* Runs each task on the workspace as its stage found it, and sees which lines it changes. */
static void check_stage(const call *c, nbf_stage stage, size_t count) {
    const size_t skip = (0 - (uintptr_t)c->args.workspace) % NBF_WORKSPACE_LINE;
    const size_t lines = (c->args.workspace_bytes - skip) / NBF_WORKSPACE_LINE;
    uint8_t(*now)[NBF_WORKSPACE_LINE] = (void *)((uint8_t *)c->args.workspace + skip);
    uint8_t(*before)[NBF_WORKSPACE_LINE] = shifted(now, lines * sizeof *now, 0);
    uint8_t(*after)[NBF_WORKSPACE_LINE] = shifted(now, lines * sizeof *now, 0);
    size_t *writers = scratch(lines * sizeof *writers);
    for (size_t task = 0; task < count; task++) {
        OK(nbf_matmul_layers_task(ARGUMENTS_OF(c), stage, task, &error));
        for (size_t line = 0; line < lines; line++) {
            if (memcmp(now[line], before[line], sizeof *now) == 0) continue;
            CHECK(!writers[line], "tasks %zu and %zu of stage %d both write line %zu",
                  writers[line] - 1, task, (int)stage, line);
            writers[line] = task + 1;
            memcpy(after[line], now[line], sizeof *now);
            memcpy(now[line], before[line], sizeof *now);
        }
    }
    memcpy(now, after, lines * sizeof *now);
}

static void no_two_tasks_write_to_one_line(UNUSED_STATE) {
    enum { EXPERTS = 3, CHOICES = 4, N = 72 };
    size_t most[NBF_STAGES] = {0};
    for (int round = 0; round < 15; round++) {
        const int kind = round % 5, routed = round / 5;
        const int64_t m = routed ? 23 : 75, k = kind == 4 ? 1280 : 1312;
        const nbf_tensor t = kind == 4 ? super_weight(NBF_Q4_K, EXPERTS * N, k)
                                       : random_weight(NBF_I4, EXPERTS * N, k, 32);
        nbf_weights *w = (kind == 3 ? borrow : pack)(&t, NBF_NK);
        in_case("round %d", round);
        call c = {.layers = {{.size = sizeof(nbf_layer),
                              .weights = w,
                              .y = scratch(sizeof(float) * (size_t)m * CHOICES * N)}},
                  .count = 1,
                  .args = args_for(random_stream(NBF_F32, m * CHOICES * k, 1), m,
                                   precisions[nbf_min(kind, 2)])};
        c.args.threads = 96;
        c.args.flags = NBF_MATMUL_SUPER_BLOCKS;
        if (routed) c.routing = random_routing(m, EXPERTS, CHOICES);
        c.routing.x_per_choice = routed == 2;
        c.routing.weights = random_stream(NBF_F32, m * CHOICES, 1);
        const nbf_matmul_plan plan = plan_call(&c);
        for (const nbf_stage *s = nbf_stage_order; s < nbf_stage_order + NBF_STAGES; s++) {
            check_stage(&c, *s, tasks_in(&plan, *s));
            most[*s] = (size_t)nbf_max((int64_t)most[*s], (int64_t)tasks_in(&plan, *s));
        }
        nbf_weights_destroy(w);
        release_scratch();
    }
    assert_true(most[NBF_STAGE_PREPARE] > 4 && most[NBF_STAGE_GROUP] > 4 &&
                most[NBF_STAGE_MULTIPLY] > 4);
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
    nbf_table table;
    OK(nbf_read_matmul(w, &args, &job, &error));
    OK(nbf_plan_job(&job, NULL, &error));
    nbf_make_table(&job, NBF_STAGE_MULTIPLY, &table);
    const nbf_tasks tasks = nbf_cut_table(&table, nbf_useful_workers(&table, workers));
    const double fair = (double)(m * w->n) / workers;
    int64_t all = 0;
    in_case("m %" PRId64 ", %d workers", m, workers);
    assert_int_equal(tasks.workers, workers);
    for (int worker = 0; worker < workers; worker++) {
        int64_t share = 0;
        for (int64_t i = worker; i < tasks.count; i += workers, share += products) {
            products = 0;
            nbf_run_task(&tasks, i, count_products);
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
    const struct CMUnitTest tests[] = {TEST(no_two_tasks_write_to_one_line), TEST(shares_are_fair)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

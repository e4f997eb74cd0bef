/* The runtime, with an operation that is no matmul. */
#include "runtime/threads.h"
#include "tests/support/calls.h"

#include <math.h>
#include <unistd.h>

enum { VALUES = 960, COARSE = 8, ROUNDS = 200 };

/* Each value becomes one more than the opposite one of the stage before. */
typedef struct stage {
    nbf_work work;
    const int *before;
    int values[VALUES];
} stage;

static void run(const nbf_work *work, nbf_extent extent, int worker) {
    stage *s = (stage *)work;
    static atomic_bool busy[ROUNDS];
    if (worker >= work->workers || atomic_exchange(&busy[worker], true)) abort();
    const double all = VALUES;
    if (extent.to == 1 && !s->before) usleep(200); /* a worker that does not wait gets ahead */
    for (long i = lround(extent.from * all); i < lround(extent.to * all); i++)
        s->values[i] += 1 + (s->before ? s->before[VALUES - 1 - i] : 0);
    busy[worker] = false;
}

static void refine(nbf_work *work) { work->cells = VALUES; }

static int64_t least_cells(const nbf_work *work, int workers) {
    (void)work;
    return workers % 3;
}

static const nbf_work_kind kind = {run, refine, least_cells};

static void any_stages_run_once_and_in_order(UNUSED_STATE) {
    for (int round = 0; round < ROUNDS; round++) {
        stage stages[5];
        const int count = 1 + round % 5;
        for (int i = 0; i < count; i++)
            stages[i] = (stage){.work = {.kind = &kind,
                                         .then = i + 1 < count ? &stages[i + 1].work : NULL,
                                         .time = ldexp(1, (int)random_below(40)),
                                         .cells = COARSE},
                                .before = i ? stages[i - 1].values : NULL};
        size_t pooled = 0;
        const nbf_threads on_pool = {1 + round, shuffled_pool, &pooled}, own = {.count = 2};
        in_case("round %d", round);
        nbf_run_stages(round % 2 ? &on_pool : &own, &stages->work);
        for (int i = 0; i < VALUES; i++) assert_int_equal(stages[count - 1].values[i], count);
    }
}

static void workers_are_as_many_as_the_time_and_the_cells_allow(UNUSED_STATE) {
    nbf_work work = {.kind = &kind, .time = 1e5, .cells = COARSE};
    assert_int_equal(nbf_useful_workers(&work, 64), 1);
    work.time = 1e7;
    assert_int_equal(nbf_useful_workers(&work, 4), 4);
    assert_int_equal(work.cells, COARSE);
    assert_int_equal(nbf_useful_workers(&work, 64), 10);
    work.time = 1e30;
    assert_int_equal(nbf_useful_workers(&work, 1000), VALUES);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(any_stages_run_once_and_in_order),
                                       TEST(workers_are_as_many_as_the_time_and_the_cells_allow)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* How the threads of a pool wait for each other. If one that should sleep does not, or is never
 * woken, the test runs out of time. */
#include "base/process.h"
#include "runtime/pools/census.h"
#include "runtime/pools/pool.h"
#include "tests/support/test.h"

#include <unistd.h>

enum { SERVERS = 15, OPS = 300, STAGES = 3, TASKS = SERVERS + 1 };

typedef struct team {
    nbf_crew crew;
    int ops;
    pthread_t leader;
    atomic_int arrived, runs[TASKS];
} team;

static void *serve_ops(void *argument) {
    team *t = argument;
    for (int op = 0; op < t->ops; op++) nbf_crew_serve(&t->crew, op);
    return NULL;
}

/* Each of two threads must take a task. The server's lasts until the leader sleeps. */
static void outlast_the_leader(void *job, size_t index) {
    team *t = job;
    for (t->arrived++; t->arrived < 2;) continue;
    while (!pthread_equal(pthread_self(), t->leader) && !t->crew.leader.asleep) continue;
    t->runs[index]++;
}

static void a_thread_that_waits_long_sleeps_until_it_is_needed(UNUSED_STATE) {
    team t = {.crew = NBF_NEW_CREW, .ops = 1, .leader = pthread_self()};
    pthread_t server = 0;
    assert_int_equal(pthread_create(&server, NULL, serve_ops, &t), 0);
    while (!t.crew.helpers.asleep) continue;
    nbf_crew_run(&t.crew, outlast_the_leader, &t, 2);
    assert_true(t.runs[0] == 1 && t.runs[1] == 1);
    while (!t.crew.helpers.asleep) continue;
    nbf_crew_end_shift(&t.crew);
    assert_int_equal(pthread_join(server, NULL), 0);
}

/* Some tasks last about as long as a thread spins, so that events race with falling asleep. */
static void count_run(void *job, size_t index) {
    team *t = job;
    if (++t->runs[index] % 7 == (int)index) usleep((unsigned)index * 10);
}

static void more_threads_than_cores_run_each_task_once(UNUSED_STATE) {
    team t = {.crew = NBF_NEW_CREW, .ops = OPS};
    pthread_t servers[SERVERS];
    for (int i = 0; i < SERVERS; i++)
        assert_int_equal(pthread_create(&servers[i], NULL, serve_ops, &t), 0);
    for (int stage = 1; stage <= OPS * STAGES; stage++) {
        nbf_crew_run(&t.crew, count_run, &t, TASKS);
        for (int i = 0; i < TASKS; i++) assert_int_equal(t.runs[i], stage);
        if (stage % STAGES == 0) nbf_crew_end_shift(&t.crew);
    }
    for (int i = 0; i < SERVERS; i++) assert_int_equal(pthread_join(servers[i], NULL), 0);
}

/* While it has the pool, it calls that again, as a second caller might. */
static void run_within(void *pool, size_t index) {
    team t = {0};
    nbf_pool_run(pool, count_run, &t, index + 1);
    for (size_t i = 0; i < TASKS; i++) assert_int_equal(t.runs[i], i <= index);
}

static void a_pool_starts_a_thread_for_each_core_and_ends_them(UNUSED_STATE) {
    nbf_pool pool = NBF_NEW_POOL;
    assert_int_equal(nbf_pool_grow(&pool, 1), 1);
    assert_int_equal(pool.helper_count, 0);
    nbf_pool_run(&pool, run_within, &pool, 3);
    const int threads = nbf_pool_grow(&pool, TASKS);
    assert_int_equal(threads, nbf_min(TASKS, nbf_affinity_cores()));
    assert_int_equal(pool.helper_count, threads - 1);
    team t = {0};
    nbf_pool_run(&pool, count_run, &t, TASKS);
    for (int i = 0; i < TASKS; i++) assert_int_equal(t.runs[i], 1);
    nbf_pool_end(&pool);
    assert_int_equal(pool.helper_count, 0);
}

static void a_census_finds_how_many_threads_come(UNUSED_STATE) {
    nbf_census census = {0};
    nbf_crew alone = NBF_NEW_CREW;
    team t = {0};
    nbf_census_run(&census, nbf_crew_run, &alone, count_run, &t, 2);
    assert_int_equal(nbf_threads_to_call(&census), 64);
    nbf_census_run(&census, nbf_crew_run, &alone, count_run, &t, TASKS);
    assert_int_equal(nbf_threads_to_call(&census), 2);
    assert_true(t.runs[0] == 2 && t.runs[TASKS - 1] == 1);
}

static void run_backwards(void *pool, nbf_task_fn *task, void *job, size_t count) {
    (void)pool;
    while (count-- > 0) task(job, count);
}

static void expect_next(void *next, size_t index) { assert_int_equal(index, (*(size_t *)next)++); }

static void a_census_starts_the_longest_tasks_first(UNUSED_STATE) {
    size_t next = 0;
    nbf_census_run(&(nbf_census){0}, run_backwards, NULL, expect_next, &next, TASKS);
    assert_int_equal(next, TASKS);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(a_thread_that_waits_long_sleeps_until_it_is_needed),
                                       TEST(more_threads_than_cores_run_each_task_once),
                                       TEST(a_pool_starts_a_thread_for_each_core_and_ends_them),
                                       TEST(a_census_finds_how_many_threads_come),
                                       TEST(a_census_starts_the_longest_tasks_first)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* How many threads run: on busy cores, under limits, and after a fork. Nothing here is timed. */
#include "base/cgroup.h"
#include "runtime/team.h"
#include "tests/support/calls.h"
#include "tests/support/files.h"

#include <dirent.h>
#include <limits.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MS = 1000000, JOB = MS / 10, JOBS = 100000 };

/* A made-up machine. A team loses a time slice if it is larger than the cores that are free, and
 * otherwise in every `hitch`th job, and a thread takes a job's time to start. Returns the time for
 * all the jobs over one thread's. */
static double time_of_jobs(int threads, int free_cores, int64_t slice, int hitch) {
    nbf_team team = {0};
    int64_t now = 0;
    for (int job = 1, running = 1; job <= JOBS; job++) {
        const int size = nbf_team_size(&team, threads, threads, now);
        const bool waits = size > 1 && (size > free_cores || job % hitch == 0);
        const int64_t taken = JOB / size + (waits ? slice : 0) + JOB * nbf_max(0, size - running);
        if (size > 1) running = size;
        now += taken;
        if (size > 1) nbf_team_report(&team, size, JOB - taken, now);
    }
    return (double)now / (double)((int64_t)JOBS * JOB);
}

static void a_team_shrinks_on_busy_cores(UNUSED_STATE) {
    for (int threads = 2; threads <= 64; threads *= 2) {
        assert_true(time_of_jobs(threads, 0, 4 * MS, INT_MAX) < 1.3);
        assert_true(time_of_jobs(threads, 0, 2 * JOB, INT_MAX) < 1.3);
    }
    assert_true(time_of_jobs(16, 12, 4 * MS, INT_MAX) < 1.3 / 8);
}

static void a_hitch_is_forgiven(UNUSED_STATE) {
    assert_true(time_of_jobs(16, 16, 4 * MS, 1000) < 1.0 / 16 + 0.041);
    assert_true(time_of_jobs(64, 64, 12 * MS, JOBS / 2) < 1.0 / 40);
}

static void a_team_keeps_the_size_that_jobs_need(UNUSED_STATE) {
    nbf_team team = {0};
    assert_int_equal(nbf_team_size(&team, 21, 64, 0), 21);
    assert_int_equal(nbf_team_size(&team, 64, 64, MS), 64);
    assert_int_equal(nbf_team_size(&team, 21, 64, 2 * MS), 64);
    assert_int_equal(nbf_team_size(&team, 4, 8, 3 * MS), 8);
    assert_int_equal(nbf_team_size(&team, 21, 64, 2 * MS + NBF_TEAM_HOLD), 21);
}

/* It has work for about 20 threads. */
static call a_product(int threads) {
    enum { N = 2048, K = 2048 };
    static nbf_weights *w;
    nbf_weights_destroy(w);
    const nbf_tensor t = random_weight(NBF_I4, N, K, 32);
    w = pack(&t, NBF_NK);
    call c = {
        .layers = {{.size = sizeof(nbf_layer), .weights = w, .y = scratch(N * sizeof(float))}},
        .count = 1,
        .args = args_for(random_stream(NBF_F32, K, 1), 1, NBF_PRECISION_INT8)};
    c.args.threads = threads;
    plan_call(&c);
    return c;
}

static int planned_threads(const call *c) {
    nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
    return nbf_matmul_layers_query(ARGUMENTS_OF(c), &plan, NULL) == NBF_OK ? plan.threads : -1;
}

static void a_pool_gets_the_usable_cores(UNUSED_STATE) {
    call c = a_product(0);
    c.args.parallel_for = shuffled_pool;
    assert_in_range(planned_threads(&c), nbf_min(nbf_usable_cores(), 2), nbf_usable_cores());
    assert_true(nbf_usable_cores() >= 1);
}

#ifndef _WIN32
#include <sys/wait.h>

/* The number that `run` gives in a child, which an alarm ends if it hangs. */
static int in_child(int (*run)(const call *c), const call *c) {
    const pid_t child = fork();
    if (child == 0) {
        alarm(60);
        _exit(run(c));
    }
    int status = 0;
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status), "the child ended with %#x",
          status);
    return WEXITSTATUS(status);
}

static int multiply_and_count(const call *c) {
    return nbf_matmul_layers(ARGUMENTS_OF(c), NULL) == NBF_OK ? planned_threads(c) : 0;
}

/* The team is the host's, so nibfold cannot know of it from its own calls. */
static void a_child_does_not_wait_for_its_parents_team(UNUSED_STATE) {
    const call c = a_product(2);
    int members = 0;
#ifdef _OPENMP
#pragma omp parallel num_threads(2) reduction(+ : members)
#endif
    members++;
    assert_int_equal(in_child(multiply_and_count, &c), 1);
    assert_int_equal(multiply_and_count(&c), members);
    assert_int_equal(in_child(multiply_and_count, &c), 1);
}
#endif

#ifdef __linux__
#include <sys/syscall.h>

static void quotas_of_both_versions(UNUSED_STATE) {
    const char *const folders[] = {"m", "m/a", "m/a/b", "m/cpu", "m/cpu/c", "m/cpuset"};
    for (size_t i = 0; i < NBF_COUNT(folders); i++) assert_int_equal(mkdir(folders[i], 0700), 0);
    assert_int_equal(nbf_cgroup_quota("absent", "m"), INT_MAX);
    write_text("groups", "0::/a/b\n");
    write_text("m/a/b/cpu.max", "max 100000\n");
    assert_int_equal(nbf_cgroup_quota("groups", "m"), INT_MAX);
    write_text("m/a/cpu.max", "650000 100000\n");
    assert_int_equal(nbf_cgroup_quota("groups", "m"), 6);
    write_text("m/a/b/cpu.max", "5000 10000\n");
    assert_int_equal(nbf_cgroup_quota("groups", "m"), 1);

    write_text("groups", "junk\n5:cpuset:/c\n3:cpuacct,cpu:/docker/gone\n0::/\n");
    write_text("m/cpu/c/cpu.cfs_quota_us", "200000\n");
    write_text("m/cpu/c/cpu.cfs_period_us", "100000\n");
    write_text("m/cpu/cpu.cfs_quota_us", "-1\n");
    write_text("m/cpu/cpu.cfs_period_us", "100000\n");
    assert_int_equal(nbf_cgroup_quota("groups", "m"), INT_MAX);
    write_text("m/cpu/cpu.cfs_quota_us", "300000\n");
    assert_int_equal(nbf_cgroup_quota("groups", "m"), 3);
    write_text("groups", "3:cpu:/c");
    assert_int_equal(nbf_cgroup_quota("groups", "m"), 2);
}

static void memory_limits_of_both_versions(UNUSED_STATE) {
    const char *const folders[] = {"n", "n/a", "n/a/b", "n/memory", "n/memory/c"};
    for (size_t i = 0; i < NBF_COUNT(folders); i++) assert_int_equal(mkdir(folders[i], 0700), 0);
    write_text("groups", "0::/a/b\n");
    write_text("n/a/b/memory.max", "max\n");
    assert_int_equal(nbf_cgroup_memory("groups", "n"), INT64_MAX);
    write_text("n/a/memory.max", "9000000000\n");
    write_text("n/a/memory.stat", "anon_thp 7\nanon 1000000000\nfile 5000000000\nshmem 20\n");
    assert_int_equal(nbf_cgroup_memory("groups", "n"), 7999999980);
    write_text("n/a/memory.high", "1000\n");
    assert_int_equal(nbf_cgroup_memory("groups", "n"), 0);

    write_text("groups", "4:memory:/c\n3:cpu:/a\n0::/\n");
    write_text("n/memory/c/memory.limit_in_bytes", "5000\n");
    write_text("n/memory/c/memory.stat", "cache 3000\nrss 1\ntotal_rss_huge 2\ntotal_rss 400\n");
    assert_int_equal(nbf_cgroup_memory("groups", "n"), 4600);
}

static int threads_in_process(void) {
    DIR *tasks = opendir("/proc/self/task");
    int count = 0;
    for (const struct dirent *e; tasks && (e = readdir(tasks));) count += e->d_name[0] != '.';
    if (tasks) closedir(tasks);
    return count;
}

static void *count_new_threads(void *context) {
    static int started;
    const int before = threads_in_process();
    started = multiply_and_count(context) ? threads_in_process() - before : -1;
    return &started;
}

/* From a new thread, which has no team yet. An OpenMP may keep an earlier team's for it. */
static void only_threads_with_work_are_started(UNUSED_STATE) {
    call c = a_product(64);
    const int planned = planned_threads(&c);
    pthread_t thread;
    void *started = NULL;
    assert_in_range(planned, WITH_OPENMP ? 8 : 1, 32);
    assert_int_equal(pthread_create(&thread, NULL, count_new_threads, &c), 0);
    assert_int_equal(pthread_join(thread, &started), 0);
    assert_in_range(*(int *)started, planned / 2, planned - 1);
}

static int own_cores(void) {
    uint64_t mask[128] = {0};
    int count = 0;
    assert_true(syscall(SYS_sched_getaffinity, 0, sizeof mask, mask) > 0);
    for (size_t i = 0; i < NBF_COUNT(mask); i++) count += __builtin_popcountll(mask[i]);
    return count;
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names
long __real_sysconf(int name), __wrap_sysconf(int name);

/* As musl answers. */
long __wrap_sysconf(int name) {
    return name == _SC_NPROCESSORS_ONLN ? own_cores() : __real_sysconf(name);
}
// NOLINTEND(bugprone-reserved-identifier)

/* This runs first, so that the library is first asked by a thread that is pinned. */
static void the_default_follows_affinity(UNUSED_STATE) {
    uint64_t all[128] = {0}, one[128] = {0};
    assert_true(syscall(SYS_sched_getaffinity, 0, sizeof all, all) > 0);
    int word = 0;
    while (!all[word]) word++;
    one[word] = all[word] & (0 - all[word]);
    assert_int_equal(syscall(SYS_sched_setaffinity, 0, sizeof one, one), 0);
    call c = a_product(0);
    c.args.parallel_for = shuffled_pool;
    const int pooled = planned_threads(&c), usable = nbf_usable_cores();
    c.args.parallel_for = NULL;
    const int own = planned_threads(&c);
    assert_int_equal(syscall(SYS_sched_setaffinity, 0, sizeof all, all), 0);
    assert_int_equal(usable, 1);
    assert_true(pooled == 1 && (own == 1 || getenv("OMP_NUM_THREADS") || getenv("OMP_PROC_BIND")));
    assert_int_equal(nbf_usable_cores(),
                     nbf_min(own_cores(), nbf_cgroup_quota("/proc/self/cgroup", "/sys/fs/cgroup")));
}
#endif

int main(void) {
    const struct CMUnitTest tests[] = {
#ifdef __linux__
        TEST(the_default_follows_affinity),
#endif
        TEST(a_team_shrinks_on_busy_cores),
        TEST(a_hitch_is_forgiven),
        TEST(a_team_keeps_the_size_that_jobs_need),
        TEST(a_pool_gets_the_usable_cores),
#ifndef _WIN32
        TEST(a_child_does_not_wait_for_its_parents_team),
#endif
#ifdef __linux__
        FILE_TEST(quotas_of_both_versions),
        FILE_TEST(memory_limits_of_both_versions),
        TEST(only_threads_with_work_are_started),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

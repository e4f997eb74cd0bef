/* How the threads inside a custom op wait for each other. If one that should sleep does not, or is
 * never woken, an alarm ends the program. */
#include "integrations/llama.cpp/threads.h"
#include "tests/integrations/llama.cpp/support.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SERVERS = 15, OPS = 300, STAGES = 3, TASKS = SERVERS + 1, SECONDS = 60 };

typedef struct team {
    crew crew;
    int ops;
    atomic_long leader, server; /* the kernel's ids; the server is the last that started */
    atomic_int arrived, runs[TASKS];
} team;

static void *serve_ops(void *argument) {
    team *t = argument;
    t->server = syscall(SYS_gettid);
    for (int op = 0; op < t->ops; op++) serve(&t->crew, op);
    return NULL;
}

/* A thread that spins or yields has the state R. */
static bool is_asleep(long thread) {
    char path[64], text[512] = "";
    snprintf(path, sizeof path, "/proc/self/task/%ld/stat", thread);
    const int file = open(path, O_RDONLY);
    return file >= 0 && read(file, text, sizeof text - 1) > 0 && close(file) == 0 &&
           strstr(text, ") S ");
}

/* Each of two threads must take a task. The server's lasts until the leader sleeps. */
static void outlast_the_leader(void *job, size_t index) {
    team *t = job;
    for (t->arrived++; t->arrived < 2;) continue;
    while (syscall(SYS_gettid) != t->leader && !is_asleep(t->leader)) continue;
    t->runs[index]++;
}

static void a_thread_that_waits_long_sleeps_until_it_is_needed(UNUSED_STATE) {
    team t = {.crew = NEW_CREW, .ops = 1, .leader = syscall(SYS_gettid)};
    pthread_t server = 0;
    assert_int_equal(pthread_create(&server, NULL, serve_ops, &t), 0);
    while (!is_asleep(t.server)) continue;
    share_tasks(&t.crew, outlast_the_leader, &t, 2);
    assert_true(t.runs[0] == 1 && t.runs[1] == 1);
    while (!is_asleep(t.server)) continue;
    end_op(&t.crew);
    assert_int_equal(pthread_join(server, NULL), 0);
}

/* Some tasks last about as long as a thread spins, so that events race with falling asleep. */
static void count_run(void *job, size_t index) {
    team *t = job;
    if (++t->runs[index] % 7 == (int)index) usleep(index * 10);
}

static void more_threads_than_cores_run_each_task_once(UNUSED_STATE) {
    team t = {.crew = NEW_CREW, .ops = OPS};
    pthread_t servers[SERVERS];
    for (int i = 0; i < SERVERS; i++)
        assert_int_equal(pthread_create(&servers[i], NULL, serve_ops, &t), 0);
    for (int stage = 1; stage <= OPS * STAGES; stage++) {
        share_tasks(&t.crew, count_run, &t, TASKS);
        for (int i = 0; i < TASKS; i++) assert_int_equal(t.runs[i], stage);
        if (stage % STAGES == 0) end_op(&t.crew);
    }
    for (int i = 0; i < SERVERS; i++) assert_int_equal(pthread_join(servers[i], NULL), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_thread_that_waits_long_sleeps_until_it_is_needed),
        cmocka_unit_test(more_threads_than_cores_run_each_task_once)};
    alarm(SECONDS);
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "bench/experiments.h"

#include "bench/forward.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* A spinner ends by itself if we do. */
static pid_t start_spinner(void) {
    const pid_t parent = getpid(), child = fork();
    if (child < 0) die(1, "could not start a process to keep a core busy");
    while (child == 0) {
        for (volatile int i = 0; i < 1 << 24; i++) continue;
        if (getppid() != parent) _exit(0);
    }
    return child;
}

/* Seconds for each pass, over enough of them to span many of the system's time slices. */
static double timed_passes(const void *p) {
    double seconds = 0;
    int passes = 0;
    for (; seconds < 0.3; passes++) seconds += time_forward(p);
    return seconds / passes;
}

static void time_against_one_thread(const workload *w, int64_t m, int threads) {
    forward many = make_forward(w, m, threads, NBF_PRECISION_INT8), one = many;
    one.args.threads = 1;
    char what[80];
    snprintf(what, sizeof what, "M=%" PRId64 ": time on %d threads over 1", m, many.plan.threads);
    report(what, paired(timed_passes, &one, timed_passes, &many, 7), 2);
    destroy_forward(&many);
}

void run_busy(const options *o) {
    show_progress = false;
    workload w = list_shape(o, stdout);
    make_up_weights(&w, o->weights.count ? (nbf_type)o->weights.values[0] : NBF_I4);
    const size_t cores = (size_t)nbf_usable_cores();
    pid_t *spinners = allocate(2 * cores, sizeof *spinners);
    for (size_t count = 0; count < 2 * cores;) {
        for (size_t i = 0; i < cores; i++) spinners[count++] = start_spinner();
        printf("\nBeside %zu busy processes on %zu cores\n", count, cores);
        for (int i = 0; i < o->rows.count * o->threads.count; i++)
            time_against_one_thread(&w, o->rows.values[i / o->threads.count],
                                    (int)o->threads.values[i % o->threads.count]);
    }
    for (size_t i = 0; i < 2 * cores; i++) {
        kill(spinners[i], SIGKILL);
        waitpid(spinners[i], NULL, 0);
    }
    free(spinners);
    destroy_workload(&w);
}

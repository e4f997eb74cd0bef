#include "runtime/threads.h"

#include "base/process.h"
#include "base/sizes.h"
#include "runtime/team.h"

#include <stdlib.h>

enum {
    MOST_THREADS = 1024, /* more cannot help, and OpenMP ends the process if it cannot start one */
    MOST_DEFAULT_THREADS = 64
};

static int64_t claim(nbf_work *w) {
    return atomic_fetch_add_explicit(&w->unclaimed, 1, memory_order_relaxed);
}

static void fetch(const char *start, const char *end) {
    enum { LINE = 64 };
    for (int64_t at = 0; start && at < end - start + LINE; at += LINE) nbf_prefetch(start, at);
}

/* Starts at task `index`. Returns the fraction of the stage that this worker did. */
static double take_tasks(nbf_work *w, int64_t index, int worker) {
    double done = 0;
    for (size_t i = 0; i < NBF_COUNT(w->fresh); i++) fetch(w->fresh[i].start, w->fresh[i].end);
    for (; index < w->tasks; index = claim(w)) done += nbf_run_task(w, index, worker);
    return done;
}

/* The stages from `w` on, and before `end`. */
static void run_alone(nbf_work *w, const nbf_work *end) {
    for (; w != end; w = w->then) {
        nbf_cut_work(w, 1);
        nbf_run_task(w, 0, 0);
    }
}

static void work_in_pool(void *work, size_t worker) { take_tasks(work, claim(work), (int)worker); }

/* The pool gets one call for each worker, so the schedule is ours however it shares those out. */
static void run_on_pool(const nbf_threads *threads, nbf_work *w, int most) {
    for (; w; w = w->then) {
        nbf_cut_work(w, nbf_useful_workers(w, most));
        atomic_init(&w->unclaimed, 0);
        if (w->workers == 1)
            nbf_run_task(w, 0, 0);
        else
            threads->parallel_for(threads->pool, work_in_pool, w, (size_t)w->workers);
    }
}

#ifdef _OPENMP
#include <omp.h>

/* A thread that OpenMP has bound has only its own place as its affinity. */
static int default_threads(void) {
    static atomic_int chosen = -1;
    if (chosen < 0) chosen = getenv("OMP_NUM_THREADS") != NULL;
    if (chosen) return omp_get_max_threads();
    const bool bound = omp_get_proc_bind() != omp_proc_bind_false;
    const int cores = bound ? nbf_core_allowance() : nbf_usable_cores();
    return (int)nbf_min(nbf_min(omp_get_max_threads(), cores), MOST_DEFAULT_THREADS);
}

/* After a fork, libgomp would wait for ever for the team that this thread had in the parent. */
static int own_threads(int wanted) {
    if (nbf_lost_threads() || omp_get_active_level() >= omp_get_max_active_levels()) return 1;
    return (int)nbf_min(wanted, omp_get_thread_limit());
}

/* One team goes through all the stages. Each member starts on a task of its own, so that small
 * weights stay in the same core's cache from call to call. Returns how long the calling thread
 * would have taken alone, at the speed at which it did its part. */
static double run_team(nbf_work *first, const nbf_work *end, int size) {
    double alone = 0;
#pragma omp parallel num_threads(size)
    for (nbf_work *w = first; w != end; w = w->then) {
        const int member = omp_get_thread_num(), members = omp_get_num_threads();
        const int64_t start = member == 0 ? nbf_nanoseconds() : 0;
        double done = 0;
        for (int task = member; task < size; task += members) done += take_tasks(w, task, member);
        if (member == 0) alone += (double)(nbf_nanoseconds() - start) / done;
        if (w->then != end) {
#pragma omp barrier
        }
    }
    return alone;
}

/* A calling thread that loses its core takes itself for slow. So a team is never said to gain more
 * than the work should take. */
static void run_own(nbf_work *first, const nbf_work *end, int wanted, int most) {
    static _Thread_local nbf_team team;
    const int64_t start = nbf_nanoseconds();
    const int size = nbf_team_size(&team, wanted, most, start);
    if (size == 1) {
        run_alone(first, end);
        return;
    }
    double expected = 0;
    for (nbf_work *w = first; w != end; w = w->then) {
        nbf_cut_work(w, size);
        atomic_init(&w->unclaimed, size);
        expected += w->time * 0.004;
    }
    const double alone = run_team(first, end, size);
    const int64_t now = nbf_nanoseconds();
    nbf_team_report(&team, size, nbf_min((int64_t)alone - (now - start), (int64_t)expected), now);
}
#else
static int default_threads(void) { return 1; }

static int own_threads(int wanted) { return wanted > 0; }

static void run_own(nbf_work *first, const nbf_work *end, int wanted, int most) {
    (void)wanted;
    (void)most;
    run_alone(first, end);
}
#endif

int nbf_thread_count(const nbf_threads *threads) {
    if (threads->count) return (int)nbf_min(threads->count, MOST_THREADS);
    return threads->parallel_for ? (int)nbf_min(nbf_usable_cores(), MOST_DEFAULT_THREADS)
                                 : default_threads();
}

int nbf_usable_threads(const nbf_threads *threads, int wanted) {
    return threads->parallel_for ? wanted : own_threads(wanted);
}

/* The team is not kept waiting for the small stages at either end. */
static void run_with_team(nbf_work *all, int most) {
    nbf_work *first = NULL, *end = NULL;
    for (nbf_work *w = all; w; w = w->then) {
        if (!nbf_worth_sharing(w)) continue;
        if (!first) first = w;
        end = w->then;
    }
    run_alone(all, first);
    run_own(first, end, nbf_wanted_workers(all, most), most);
    run_alone(end, NULL);
}

/* Finding the default takes a system call, which small work is spared. */
void nbf_run_stages(const nbf_threads *threads, nbf_work *first) {
    const int most = nbf_wanted_workers(first, 2) > 1
                         ? nbf_usable_threads(threads, nbf_thread_count(threads))
                         : 1;
    if (most == 1)
        run_alone(first, NULL);
    else if (threads->parallel_for)
        run_on_pool(threads, first, most);
    else
        run_with_team(first, most);
}

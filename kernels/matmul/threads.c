#include "kernels/matmul/threads.h"

#include "base/process.h"
#include "kernels/matmul/team.h"

#include <stdatomic.h>
#include <stdlib.h>

enum {
    MOST_THREADS = 1024, /* more cannot help, and OpenMP ends the process if it cannot start one */
    MOST_DEFAULT_THREADS = 64
};

/* A stage's tasks, which workers claim one at a time. */
typedef struct queue {
    nbf_tasks tasks;
    const nbf_job *job;
    _Alignas(NBF_WORKSPACE_LINE) atomic_llong next;
} queue;

static void fetch(const void *start, const void *end) {
    for (int64_t at = 0; at < (const char *)end - (const char *)start + NBF_LINE; at += NBF_LINE)
        nbf_prefetch(start, at);
}

/* Another core has just written the job. Found pointer by pointer, its lines would take a worker
 * a microsecond longer. */
static void fetch_job(const nbf_job *job, const nbf_table *table) {
    fetch(job, job->layers + 1);
    fetch(job->forms, job->forms + 1);
    fetch(table, table->lanes + 1);
}

/* Starts at task `index`. Returns the fraction of the stage that this worker did. */
static double work(queue *q, int64_t index) {
    double done = 0;
    fetch_job(q->job, q->tasks.table);
    for (; index < q->tasks.count;
         index = atomic_fetch_add_explicit(&q->next, 1, memory_order_relaxed)) {
        nbf_run_task(&q->tasks, index, NULL);
        const nbf_extent extent = nbf_extent_of(&q->tasks, index);
        done += extent.to - extent.from;
    }
    return done;
}

static void run_alone(nbf_table *table) {
    const nbf_tasks tasks = nbf_cut_table(table, 1);
    if (tasks.count) nbf_run_task(&tasks, 0, NULL);
}

static void work_in_pool(void *context, size_t worker) {
    queue *q = context;
    (void)worker;
    work(q, atomic_fetch_add_explicit(&q->next, 1, memory_order_relaxed));
}

/* The pool gets one call for each worker, so the schedule is ours however it shares those out. */
static void run_on_pool(const nbf_matmul_args *args, nbf_table *table, int workers) {
    queue q = {.tasks = nbf_cut_table(table, workers), .job = table->job};
    args->parallel_for(args->pool, work_in_pool, &q, (size_t)q.tasks.workers);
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

/* One team goes through all the queues. Each member starts on a task of its own, so that small
 * weights stay in the same core's cache from call to call. Returns how long the calling thread
 * would have taken alone, at the speed at which it did its part. */
static double run_team(queue *queues, int count, int size) {
    double alone = 0;
#pragma omp parallel num_threads(size)
    for (int i = 0; i < count; i++) {
        const int member = omp_get_thread_num(), members = omp_get_num_threads();
        const int64_t start = member == 0 ? nbf_nanoseconds() : 0;
        double done = 0;
        for (int first = member; first < size; first += members) done += work(&queues[i], first);
        if (member == 0) alone += (double)(nbf_nanoseconds() - start) / done;
        if (i + 1 < count) {
#pragma omp barrier
        }
    }
    return alone;
}

/* A calling thread that loses its core takes itself for slow. So a team is never said to gain more
 * than the job should take, at 4 ps to a unit of time. */
static void run_own(nbf_table *tables, int count, int wanted, int most) {
    static _Thread_local nbf_team team;
    const int64_t start = nbf_nanoseconds();
    const int size = nbf_team_size(&team, wanted, most, start);
    queue queues[NBF_STAGES];
    double expected = 0;
    for (int i = 0; i < count; i++) {
        queues[i].tasks = nbf_cut_table(&tables[i], size);
        queues[i].job = tables[i].job;
        atomic_init(&queues[i].next, size);
        expected += tables[i].time * 0.004;
        if (size == 1) run_alone(&tables[i]);
    }
    if (size == 1) return;
    const double alone = run_team(queues, count, size);
    const int64_t end = nbf_nanoseconds();
    nbf_team_report(&team, size, nbf_min((int64_t)alone - (end - start), (int64_t)expected), end);
}
#else
static int default_threads(void) { return 1; }

static int own_threads(int wanted) { return wanted > 0; }

static void run_own(nbf_table *tables, int count, int wanted, int most) {
    (void)wanted;
    (void)most;
    for (int i = 0; i < count; i++) run_alone(&tables[i]);
}
#endif

int nbf_thread_count(const nbf_matmul_args *args) {
    if (args->threads) return (int)nbf_min(args->threads, MOST_THREADS);
    return args->parallel_for ? (int)nbf_min(nbf_usable_cores(), MOST_DEFAULT_THREADS)
                              : default_threads();
}

int nbf_usable_threads(const nbf_matmul_args *args, int wanted) {
    return args->parallel_for ? wanted : own_threads(wanted);
}

/* The team is not kept waiting for the small stages at either end. */
static void run_with_team(nbf_table *tables, int count, int most) {
    int first = 0, end = count;
    for (; !nbf_worth_sharing(&tables[first]); first++) run_alone(&tables[first]);
    while (!nbf_worth_sharing(&tables[end - 1])) end--;
    run_own(tables + first, end - first, nbf_wanted_workers(tables, count, most), most);
    for (int i = end; i < count; i++) run_alone(&tables[i]);
}

void nbf_run_job(const nbf_job *job) {
    nbf_table tables[NBF_STAGES];
    int count = 0;
    for (int i = 0; i < NBF_STAGES; i++) {
        nbf_make_table(job, nbf_stage_order[i], &tables[count]);
        count += tables[count].cells > 0;
    }
    /* Finding the default takes a system call, which a small job is spared. */
    const nbf_matmul_args *a = &job->args;
    const int most =
        nbf_wanted_workers(tables, count, 2) > 1 ? nbf_usable_threads(a, nbf_thread_count(a)) : 1;
    if (most > 1 && !a->parallel_for) {
        run_with_team(tables, count, most);
        return;
    }
    for (int i = 0; i < count; i++) {
        const int workers = nbf_useful_workers(&tables[i], most);
        if (workers > 1)
            run_on_pool(a, &tables[i], workers);
        else
            run_alone(&tables[i]);
    }
}

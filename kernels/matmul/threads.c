/* Runs tasks on the caller's pool, on OpenMP or on the calling thread. */
#include "kernels/matmul/job.h"

#include <stdatomic.h>

/* More cannot help, and OpenMP ends the process if it fails to start a thread. */
enum { MOST_THREADS = 1024 };

#ifdef _OPENMP
#include <omp.h>

static int default_threads(void) { return omp_get_max_threads(); }

static int own_threads(int wanted) {
    if (omp_get_active_level() >= omp_get_max_active_levels()) return 1;
    return (int)nbf_min(wanted, omp_get_thread_limit());
}

/* Each thread starts on its own task, so small weights stay in the same core's cache from call to
 * call. The team keeps its size however few the tasks: libgomp ends the threads it leaves out. */
static void run_own(int threads, nbf_task_fn *task, void *job, size_t count) {
    atomic_size_t claimed = 0;
#pragma omp parallel num_threads(threads)
    {
        const size_t team = (size_t)omp_get_num_threads();
        for (size_t i = (size_t)omp_get_thread_num(); i < count;) {
            task(job, i);
            if (count <= team) break;
            i = team + atomic_fetch_add_explicit(&claimed, 1, memory_order_relaxed);
        }
    }
}
#else
static int default_threads(void) { return 1; }

static int own_threads(int wanted) { return wanted > 0; }

static void run_own(int threads, nbf_task_fn *task, void *job, size_t count) {
    (void)threads;
    for (size_t i = 0; i < count; i++) task(job, i);
}
#endif

int nbf_thread_count(const nbf_matmul_args *args) {
    if (args->threads) return (int)nbf_min(args->threads, MOST_THREADS);
    return args->parallel_for ? nbf_cpu_count() : default_threads();
}

int nbf_usable_threads(const nbf_matmul_args *args) {
    return args->parallel_for ? args->threads : own_threads(args->threads);
}

void nbf_run_tasks(const nbf_matmul_args *args, nbf_task_fn *task, void *job, int64_t count) {
    if (count <= 1 || args->threads == 1)
        for (int64_t i = 0; i < count; i++) task(job, (size_t)i);
    else if (args->parallel_for)
        args->parallel_for(args->pool, task, job, (size_t)count);
    else
        run_own(args->threads, task, job, (size_t)count);
}

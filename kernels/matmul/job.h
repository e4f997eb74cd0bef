/* One matmul: its checked arguments, its kernels and its tasks. */
#ifndef NBF_JOB_H
#define NBF_JOB_H

#include "kernels/kernel.h"

/* The workspace, once aligned, starts with this many bytes that hold the activation key. Then
 * come the bands: runs of rows that a tile takes together, each in the kernel's layout. */
enum { NBF_KEY_BYTES = 64 };

typedef struct nbf_job {
    const nbf_weights *weights;
    nbf_matmul_args args; /* with defaults filled in */
    const nbf_kernels *quantizer;
    const nbf_kernel *kernel;
    nbf_isa isa; /* the kernel's */
    unsigned arithmetic;
    int terms;  /* slots of codes for each row; 0 in f32 */
    int group;  /* 0 in f32 */
    int fields; /* codes in a word, if x is to be transposed for a direct kernel; or 0 */
    uint64_t key;

    int64_t row_bytes; /* of prepared activations */
    size_t workspace_bytes;
    int64_t band_rows, bands;

    int64_t prepare_tasks, prepare_rows; /* rows for each task, a multiple of 2 */
    int64_t unit;                        /* features are shared out in multiples of this */
    int64_t shares;                      /* multiply tasks for each band */
} nbf_job;

/* Checks everything but the buffers, and plans the work. */
nbf_status nbf_plan_job(const nbf_weights *weights, const nbf_matmul_args *args,
                        const nbf_kernels *kernels, nbf_job *job, nbf_error *error);

/* nbf_matmul on the given kernels, which need not be registered. NULL follows `args`. */
nbf_status nbf_matmul_on(const nbf_kernels *kernels, const nbf_weights *weights,
                         const nbf_matmul_args *args, nbf_error *error);

/* The two stages, as tasks. */
nbf_task_fn nbf_prepare_task, nbf_multiply_task;

/* The threads to cut the work for, and how many of those nbf_run_tasks really has. */
int nbf_thread_count(const nbf_matmul_args *args);
int nbf_usable_threads(const nbf_matmul_args *args);

void nbf_run_tasks(const nbf_matmul_args *args, nbf_task_fn *task, void *job, int64_t count);

NBF_INLINE uint8_t *nbf_job_workspace(const nbf_job *job) {
    return (uint8_t *)job->args.workspace + (0 - (uintptr_t)job->args.workspace) % NBF_ALIGNMENT;
}

NBF_INLINE void *nbf_band_start(const nbf_job *job, int64_t band) {
    return nbf_job_workspace(job) + NBF_KEY_BYTES + band * job->band_rows * job->row_bytes;
}

NBF_INLINE int nbf_band_rows(const nbf_job *job, int64_t band) {
    return (int)nbf_min(job->band_rows, job->args.m - band * job->band_rows);
}

#endif

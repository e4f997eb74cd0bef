/* The entry points that run a matmul, whole or a task at a time. */
#include "kernels/matmul/job.h"

static nbf_status check_buffers(const nbf_job *job, nbf_error *error) {
    const nbf_matmul_args *a = &job->args;
    if (!a->reuse_activations) NBF_TRY(nbf_require(a->x, "x", error));
    NBF_TRY(nbf_require(a->y, "y", error));
    const size_t given = a->workspace ? a->workspace_bytes : 0;
    if (given < job->workspace_bytes)
        return NBF_FAIL(error, NBF_INVALID,
                        "the workspace has %zu bytes, but m %" PRId64 " and K %" PRId64 " need %zu",
                        given, a->m, job->weights->k, job->workspace_bytes);
    return NBF_OK;
}

static nbf_status check_prepared(const nbf_job *job, nbf_error *error) {
    if (memcmp(nbf_job_workspace(job), &job->key, sizeof job->key) == 0) return NBF_OK;
    return NBF_FAIL(error, NBF_INVALID,
                    "the workspace holds no activations that fit: m %" PRId64 ", K %" PRId64
                    ", its order, the precision and the activation block %d must all match",
                    job->args.m, job->weights->k, job->group);
}

nbf_status nbf_matmul_on(const nbf_kernels *kernels, const nbf_weights *weights,
                         const nbf_matmul_args *args, nbf_error *error) {
    nbf_job job;
    NBF_TRY(nbf_plan_job(weights, args, kernels, &job, error));
    if (job.args.m == 0) return NBF_OK;
    NBF_TRY(check_buffers(&job, error));
    if (job.args.reuse_activations) NBF_TRY(check_prepared(&job, error));
    nbf_run_tasks(&job.args, nbf_prepare_task, &job, job.prepare_tasks);
    nbf_run_tasks(&job.args, nbf_multiply_task, &job, job.bands * job.shares);
    return NBF_OK;
}

nbf_status nbf_matmul(const nbf_weights *weights, const nbf_matmul_args *args, nbf_error *error) {
    return nbf_matmul_on(NULL, weights, args, error);
}

nbf_status nbf_matmul_task(const nbf_weights *weights, const nbf_matmul_args *args, nbf_stage stage,
                           size_t index, nbf_error *error) {
    nbf_job job;
    NBF_TRY(nbf_plan_job(weights, args, NULL, &job, error));
    if ((unsigned)stage > NBF_STAGE_MULTIPLY)
        return NBF_FAIL(error, NBF_INVALID, "%d is not a stage", (int)stage);
    if (args->threads == 0)
        return NBF_FAIL(error, NBF_INVALID,
                        "threads is 0: tasks need it set, since defaults differ between threads");
    const bool prepare = stage == NBF_STAGE_PREPARE;
    const size_t count = (size_t)(prepare ? job.prepare_tasks : job.bands * job.shares);
    if (index >= count)
        return NBF_FAIL(error, NBF_INVALID, "task %zu is not among the %zu %s tasks", index, count,
                        prepare ? "prepare" : "multiply");
    NBF_TRY(check_buffers(&job, error));
    if (!prepare) NBF_TRY(check_prepared(&job, error));
    (prepare ? nbf_prepare_task : nbf_multiply_task)(&job, index);
    return NBF_OK;
}

/* The entry points, which plan a job and then describe it, run it or run one of its tasks. */
#include "kernels/matmul/schedule.h"
#include "runtime/threads.h"

static const char *kind_of_kernel(const nbf_job_layer *layer) {
    if (layer->method.arithmetic == NBF_IN_SUPER_BLOCKS) return "super-";
    if (layer->weights->interleaved) return "";
    return layer->weights->k_axis == 1 ? "direct-" : "mirrored-";
}

/* Into zeros. snprintf would be a quarter of the time of a small product and its query. */
static void name_kernel(const nbf_job_layer *layer, char *name, size_t room) {
    const nbf_tensor *t = &layer->weights->tensor;
    const bool codes = nbf_is_integer(t->type), bf16 = layer->method.arithmetic == NBF_IN_BF16;
    const char bits[] = {(char)('0' + nbf_bits(t->type)), 0};
    const char *const parts[] = {layer->weights->in_place ? "in-place-" : "",
                                 kind_of_kernel(layer),
                                 !codes          ? nbf_type_name(t->type)
                                 : t->table.type ? "table"
                                                 : "q",
                                 codes ? bits : "",
                                 "-",
                                 bf16 ? "bf16" : nbf_precision_name(layer->method.precision),
                                 "-",
                                 nbf_isa_name(layer->method.isa)};
    size_t length = 0;
    for (size_t i = 0; i < NBF_COUNT(parts); i++)
        for (const char *c = parts[i]; *c && length + 1 < room; c++) name[length++] = *c;
}

nbf_patch_fn *const nbf_stage_patches[NBF_STAGES] = {[NBF_STAGE_PREPARE] = nbf_prepare_patch,
                                                     [NBF_STAGE_GROUP] = nbf_group_patch,
                                                     [NBF_STAGE_MULTIPLY] = nbf_multiply_patch,
                                                     [NBF_STAGE_SUM] = nbf_sum_patch};

static nbf_threads threads_of(const nbf_job *job) {
    return (nbf_threads){job->args.threads, job->args.parallel_for, job->args.pool};
}

/* Cuts a stage for the caller's own workers, and counts their tasks. The first prepare task also
 * opens the workspace. */
static size_t cut_for_workers(const nbf_job *job, nbf_stage stage, int threads, nbf_space *space) {
    nbf_make_space(job, stage, nbf_stage_patches[stage], space);
    nbf_cut_work(&space->work, nbf_useful_workers(&space->work, threads));
    const bool routes = stage == NBF_STAGE_PREPARE && nbf_is_routed(job) && job->rows;
    return (size_t)nbf_max(space->work.tasks, routes);
}

static nbf_status query(nbf_job *job, nbf_matmul_plan *plan, nbf_error *error) {
    NBF_TRY(NBF_CHECK_TAG(plan, "plan", error));
    NBF_TRY(nbf_plan_job(job, NULL, error));
    const nbf_threads threads = threads_of(job);
    const int most = nbf_thread_count(&threads);
    size_t counts[NBF_STAGES];
    int workers = 1;
    for (int stage = 0; stage < NBF_STAGES; stage++) {
        nbf_space space;
        counts[stage] = cut_for_workers(job, (nbf_stage)stage, most, &space);
        workers = (int)nbf_max(workers, space.work.workers);
    }
    const nbf_job_layer *first = job->layers;
    *plan = (nbf_matmul_plan){
        .size = sizeof *plan,
        .workspace_bytes = job->workspace_bytes,
        .isa = first->method.isa,
        .precision = first->method.precision,
        .activation_block = job->prepared[first->prepared].x.group,
        .threads = nbf_usable_threads(&threads, workers),
        .prepare_tasks = counts[NBF_STAGE_PREPARE],
        .multiply_tasks = counts[NBF_STAGE_MULTIPLY],
        .activation_key = job->key,
        .group_tasks = counts[NBF_STAGE_GROUP],
        .sum_tasks = counts[NBF_STAGE_SUM],
    };
    name_kernel(first, plan->kernel, sizeof plan->kernel);
    return NBF_OK;
}

/* The workspace gets the job's key only if the ids are sound. */
static nbf_status open_workspace(const nbf_job *job, nbf_error *error) {
    const nbf_status status = nbf_is_routed(job) ? nbf_write_route(job, error) : NBF_OK;
    const uint64_t key = status == NBF_OK ? job->key : ~job->key;
    memcpy(nbf_workspace_at(job, 0), &key, sizeof key);
    return status;
}

static nbf_status check_prepared(const nbf_job *job, nbf_error *error) {
    if (memcmp(nbf_workspace_at(job, 0), &job->key, sizeof job->key) == 0) return NBF_OK;
    if (nbf_is_routed(job))
        return NBF_FAIL(error, NBF_INVALID,
                        "the workspace holds no route: prepare task 0 failed, or has not run");
    return NBF_FAIL(error, NBF_INVALID,
                    "the workspace holds no activations that fit: m %" PRId64 ", K %" PRId64
                    ", its order, the precision and the activation block %d must all match",
                    job->args.m, job->k, job->prepared[0].x.group);
}

static void run_stages(const nbf_job *job) {
    nbf_space spaces[NBF_STAGES];
    nbf_work *first = NULL;
    for (int i = NBF_STAGES; i-- > 0;) {
        const nbf_stage stage = nbf_stage_order[i];
        nbf_make_space(job, stage, nbf_stage_patches[stage], &spaces[i]);
        spaces[i].work.then = first;
        if (spaces[i].work.cells) first = &spaces[i].work;
    }
    const nbf_threads threads = threads_of(job);
    nbf_run_stages(&threads, first);
}

static nbf_status run(nbf_job *job, const nbf_kernels *kernels, nbf_error *error) {
    NBF_TRY(nbf_plan_job(job, kernels, error));
    if (job->rows == 0) return NBF_OK;
    NBF_TRY(nbf_check_buffers(job, error));
    NBF_TRY((job->args.reuse_activations ? check_prepared : open_workspace)(job, error));
    run_stages(job);
    return NBF_OK;
}

static nbf_status run_task(nbf_job *job, nbf_stage stage, size_t index, nbf_error *error) {
    static const char *const names[] = {[NBF_STAGE_PREPARE] = "prepare",
                                        [NBF_STAGE_GROUP] = "group",
                                        [NBF_STAGE_MULTIPLY] = "multiply",
                                        [NBF_STAGE_SUM] = "sum"};
    NBF_TRY(nbf_plan_job(job, NULL, error));
    if ((unsigned)stage >= NBF_STAGES)
        return NBF_FAIL(error, NBF_INVALID, "%d is not a stage", (int)stage);
    if (job->args.threads == 0)
        return NBF_FAIL(error, NBF_INVALID,
                        "threads is 0: tasks need it set, since defaults differ between threads");
    nbf_space space;
    const nbf_threads threads = threads_of(job);
    const size_t count = cut_for_workers(job, stage, nbf_thread_count(&threads), &space);
    if (index >= count)
        return NBF_FAIL(error, NBF_INVALID, "task %zu is not among the %zu %s tasks", index, count,
                        names[stage]);
    NBF_TRY(nbf_check_buffers(job, error));
    if (stage != NBF_STAGE_PREPARE)
        NBF_TRY(check_prepared(job, error));
    else if (index == 0)
        NBF_TRY(open_workspace(job, error));
    if (space.work.tasks) nbf_run_task(&space.work, (int64_t)index, 0);
    return NBF_OK;
}

nbf_status nbf_matmul_on(const nbf_kernels *kernels, const nbf_weights *weights,
                         const nbf_matmul_args *args, nbf_error *error) {
    nbf_job job;
    NBF_TRY(nbf_read_matmul(weights, args, &job, error));
    return run(&job, kernels, error);
}

nbf_status nbf_matmul(const nbf_weights *weights, const nbf_matmul_args *args, nbf_error *error) {
    return nbf_matmul_on(NULL, weights, args, error);
}

nbf_status nbf_matmul_query(const nbf_weights *weights, const nbf_matmul_args *args,
                            nbf_matmul_plan *plan, nbf_error *error) {
    nbf_job job;
    NBF_TRY(nbf_read_matmul(weights, args, &job, error));
    return query(&job, plan, error);
}

nbf_status nbf_matmul_task(const nbf_weights *weights, const nbf_matmul_args *args, nbf_stage stage,
                           size_t index, nbf_error *error) {
    nbf_job job;
    NBF_TRY(nbf_read_matmul(weights, args, &job, error));
    return run_task(&job, stage, index, error);
}

nbf_status nbf_matmul_layers(const nbf_layer *layers, size_t count, const nbf_routing *routing,
                             const nbf_matmul_args *args, nbf_error *error) {
    nbf_job job;
    NBF_TRY(nbf_read_layers(layers, count, routing, args, &job, error));
    return run(&job, NULL, error);
}

nbf_status nbf_matmul_layers_query(const nbf_layer *layers, size_t count,
                                   const nbf_routing *routing, const nbf_matmul_args *args,
                                   nbf_matmul_plan *plan, nbf_error *error) {
    nbf_job job;
    NBF_TRY(nbf_read_layers(layers, count, routing, args, &job, error));
    return query(&job, plan, error);
}

nbf_status nbf_matmul_layers_task(const nbf_layer *layers, size_t count, const nbf_routing *routing,
                                  const nbf_matmul_args *args, nbf_stage stage, size_t index,
                                  nbf_error *error) {
    nbf_job job;
    NBF_TRY(nbf_read_layers(layers, count, routing, args, &job, error));
    return run_task(&job, stage, index, error);
}

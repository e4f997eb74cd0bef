/* Checks a matmul's arguments, chooses its kernels and cuts it into tasks. */
#include "kernels/matmul/job.h"

const char *nbf_precision_name(nbf_precision precision) {
    static const char *const names[] = {[NBF_PRECISION_F32] = "f32",
                                        [NBF_PRECISION_INT16] = "int16",
                                        [NBF_PRECISION_INT8] = "int8"};
    return (size_t)precision < NBF_COUNT(names) ? names[precision] : NULL;
}

static nbf_status settle_type(nbf_type *type, const char *name, nbf_error *error) {
    if (!*type) *type = NBF_F32;
    if (nbf_is_float(*type)) return NBF_OK;
    return NBF_FAIL(error, NBF_INVALID, "%s %d is not f32, f16 or bf16", name, (int)*type);
}

static nbf_status settle_stride(int64_t *stride, int64_t length, int64_t m, const char *name,
                                nbf_error *error) {
    int64_t span = 0;
    if (!*stride) *stride = length;
    if (*stride < length)
        return NBF_FAIL(error, NBF_INVALID, "%s %" PRId64 " is less than a row of %" PRId64, name,
                        *stride, length);
    if (!nbf_multiply_sizes(m, *stride, &span))
        return NBF_FAIL(error, NBF_INVALID, "m %" PRId64 " times %s %" PRId64 " overflows", m, name,
                        *stride);
    return NBF_OK;
}

static nbf_status settle_args(nbf_matmul_args *a, const nbf_weights *w, nbf_error *error) {
    if (a->m < 0) return NBF_FAIL(error, NBF_INVALID, "m %" PRId64 " is negative", a->m);
    if (a->threads < 0) return NBF_FAIL(error, NBF_INVALID, "threads %d is negative", a->threads);
    NBF_TRY(settle_type(&a->x_type, "x_type", error));
    NBF_TRY(settle_type(&a->y_type, "y_type", error));
    NBF_TRY(settle_type(&a->bias_type, "bias_type", error));
    NBF_TRY(settle_stride(&a->x_stride, w->k, a->m, "x_stride", error));
    NBF_TRY(settle_stride(&a->y_stride, w->n, a->m, "y_stride", error));
    if (!nbf_precision_name(a->precision))
        return NBF_FAIL(error, NBF_INVALID, "%d is not a precision", (int)a->precision);
    if (!a->activation_block) a->activation_block = NBF_CHUNK;
    const int block = a->activation_block;
    if (block < NBF_MIN_BLOCK || block > NBF_MAX_GROUP || block & (block - 1))
        return NBF_FAIL(error, NBF_INVALID, "activation_block %d is not 16, 32, 64, 128 or 256",
                        block);
    if (a->flags & ~(uint64_t)NBF_MATMUL_SUPER_BLOCKS)
        return NBF_FAIL(error, NBF_UNSUPPORTED, "flags %#" PRIx64 " need a newer nibfold",
                        a->flags);
    if (!(w->class & NBF_CLASS_INTEGERS)) a->precision = NBF_PRECISION_F32;
    a->threads = nbf_thread_count(a);
    return NBF_OK;
}

static nbf_status find_kernels(nbf_isa isa, const nbf_kernels **kernels, nbf_error *error) {
    if (!nbf_isa_name(isa))
        return NBF_FAIL(error, NBF_INVALID, "%d is not an instruction set", (int)isa);
    *kernels = nbf_find_kernels(isa, nbf_cpu_features());
    if (*kernels) return NBF_OK;
    return NBF_FAIL(error, NBF_UNSUPPORTED, "this CPU or build lacks %s; its best is %s",
                    nbf_isa_name(isa),
                    nbf_isa_name(nbf_find_kernels(NBF_ISA_BEST, nbf_cpu_features())->isa));
}

static void choose_arithmetic(nbf_job *job) {
    static const int terms[] = {[NBF_PRECISION_INT16] = 2, [NBF_PRECISION_INT8] = 1};
    const nbf_matmul_args *a = &job->args;
    const bool super = a->flags & NBF_MATMUL_SUPER_BLOCKS && a->precision == NBF_PRECISION_INT8 &&
                       job->weights->super_form != NBF_NO_SUPER_FORM;
    job->arithmetic = super ? NBF_IN_SUPER_BLOCKS : 1u << a->precision;
    job->terms = terms[a->precision];
}

static bool takes(const nbf_kernel *kernel, const nbf_job *job) {
    const int64_t slots = nbf_min(job->args.m, NBF_TILE_ROWS) * job->terms;
    return kernel->weights & job->weights->class && kernel->arithmetic & job->arithmetic &&
           slots >= kernel->least_slots && (!kernel->one_row || job->args.m == 1);
}

/* The scalar kernels end every search, and take everything. */
static void choose_kernel(nbf_job *job, const nbf_kernels *kernels) {
    job->quantizer = kernels;
    while (!job->quantizer->quantize) job->quantizer = job->quantizer->base;
    for (;; kernels = kernels->base) {
        job->isa = kernels->isa;
        for (job->kernel = kernels->list; job->kernel->weights; job->kernel++)
            if (takes(job->kernel, job)) return;
    }
}

/* The activations that share a scale must share the weight's too. */
static int group_for(const nbf_weights *w, int most) {
    const int64_t block = w->tensor.scale.block[1]; /* 0 if there is no scale */
    while (block != w->k && block % most) most /= 2;
    return most;
}

static nbf_status lay_out_activations(nbf_job *job, nbf_error *error) {
    const nbf_weights *w = job->weights;
    const nbf_matmul_args *a = &job->args;
    switch (job->kernel->layout) {
    case NBF_X_FIELDS:
    case NBF_X_ROWS: job->row_bytes = nbf_round_up(w->k, NBF_DIRECT_UNIT) * 4; break;
    case NBF_X_STEPS: job->row_bytes = nbf_round_up(w->k, NBF_CHUNK) * 4; break;
    case NBF_X_PAIRS:
        job->group = group_for(w, a->activation_block);
        job->row_bytes = nbf_ceil_div(w->k, nbf_chunk_of(job->group)) * job->terms *
                         (int64_t)sizeof(nbf_pair) / 2;
        break;
    case NBF_X_SUPER:
        job->group = NBF_SUPER_BLOCK;
        job->row_bytes = w->k / NBF_SUPER_BLOCK * (int64_t)sizeof(nbf_super_pair) / 2;
        break;
    }
    if (job->kernel->layout == NBF_X_FIELDS) job->fields = nbf_bits(w->tensor.type) == 4 ? 8 : 4;
    int64_t bytes = 0;
    if (!nbf_multiply_sizes(nbf_round_up(a->m, 2), job->row_bytes, &bytes))
        return NBF_FAIL(error, NBF_INVALID,
                        "the workspace for m %" PRId64 " and K %" PRId64 " overflows", a->m, w->k);
    job->workspace_bytes = (size_t)bytes + NBF_KEY_BYTES + NBF_ALIGNMENT;
    return NBF_OK;
}

/* Everything that the prepared activations depend on, but for x itself. */
static uint64_t activation_key(const nbf_job *job) {
    const nbf_weights *w = job->weights;
    const int64_t facts[] = {job->args.m, w->k,       job->kernel->layout,
                             job->terms,  job->group, job->fields};
    uint64_t key = w->order_hash;
    for (size_t i = 0; i < NBF_COUNT(facts); i++) key = nbf_hash(key, (uint64_t)facts[i]);
    return key;
}

/* Measured on Zen 5, where waking a second thread takes about as long as these. */
enum {
    LEAST_TASK_WEIGHTS = 192 << 10, /* for one row in int8 */
    LEAST_TASK_ACTIVATIONS = 32 << 10,
    /* Spare tasks let fast cores take work from slow or busy ones. Each restarts the streams from
     * memory, so they must be this many times larger. */
    SPARE_TASK_WORK = 8,
    TASKS_PER_THREAD = 8
};

/* The number of tasks for `work` times the least that is worth a thread. */
static int64_t task_count(double work, int threads) {
    if (threads == 1) return 1;
    const int64_t whole = work < INT32_MAX ? (int64_t)work : INT32_MAX;
    if (whole < threads) return nbf_max(1, whole);
    return threads * nbf_max(1, nbf_min(whole / threads / SPARE_TASK_WORK, TASKS_PER_THREAD));
}

static void schedule(nbf_job *job) {
    const nbf_weights *w = job->weights;
    const int64_t m = job->args.m;
    if (m == 0) return;
    const int64_t most_rows = w->interleaved ? NBF_TILE_ROWS : NBF_DIRECT_SUMS / NBF_DIRECT_UNIT;
    job->band_rows = nbf_round_up(nbf_ceil_div(m, nbf_ceil_div(m, most_rows)), 2);
    job->bands = nbf_ceil_div(m, job->band_rows);

    const double activations = (double)m * (double)w->k;
    const int64_t preparers =
        task_count(activations / (double)LEAST_TASK_ACTIVATIONS, job->args.threads);
    job->prepare_rows = nbf_round_up(nbf_ceil_div(m, preparers), 2);
    job->prepare_tasks = job->args.reuse_activations ? 0 : nbf_ceil_div(m, job->prepare_rows);

    /* Reading a weight costs about as much as two rows of int8 or half a row of f32. */
    const double cost = (2 + (double)m * (job->terms ? job->terms : 4)) / 3;
    const int64_t tasks = task_count(
        (double)w->n * (double)w->k * cost / (double)LEAST_TASK_WEIGHTS, job->args.threads);
    job->unit = w->interleaved ? NBF_TILE_COLUMNS : NBF_DIRECT_UNIT;
    job->shares = nbf_min(nbf_ceil_div(tasks, job->bands), nbf_ceil_div(w->n, job->unit));
    /* A narrow share of mirrored weights is a short piece of every row, which is slow to read. */
    if (w->k_axis == 0) job->shares = nbf_min(job->shares, job->args.threads);
}

nbf_status nbf_plan_job(const nbf_weights *weights, const nbf_matmul_args *args,
                        const nbf_kernels *kernels, nbf_job *job, nbf_error *error) {
    NBF_TRY(nbf_require(weights, "weights", error));
    *job = (nbf_job){.weights = weights};
    NBF_TRY(NBF_READ_TAGGED(&job->args, args, "args", error));
    NBF_TRY(settle_args(&job->args, weights, error));
    if (!kernels) NBF_TRY(find_kernels(job->args.isa, &kernels, error));
    choose_arithmetic(job);
    choose_kernel(job, kernels);
    NBF_TRY(lay_out_activations(job, error));
    job->key = activation_key(job);
    schedule(job);
    return NBF_OK;
}

static const char *kind_of_kernel(const nbf_job *job) {
    if (job->arithmetic == NBF_IN_SUPER_BLOCKS) return "super-";
    if (job->weights->interleaved) return "";
    return job->weights->k_axis == 1 ? "direct-" : "mirrored-";
}

static void name_kernel(const nbf_job *job, char *name, size_t room) {
    const nbf_tensor *t = &job->weights->tensor;
    char codes[16];
    snprintf(codes, sizeof codes, "%s%d", t->table.type ? "table" : "q", nbf_bits(t->type));
    snprintf(name, room, "%s%s-%s-%s", kind_of_kernel(job),
             nbf_is_integer(t->type) ? codes : nbf_type_name(t->type),
             nbf_precision_name(job->args.precision), nbf_isa_name(job->isa));
}

nbf_status nbf_matmul_query(const nbf_weights *weights, const nbf_matmul_args *args,
                            nbf_matmul_plan *plan, nbf_error *error) {
    nbf_job job;
    NBF_TRY(NBF_CHECK_TAG(plan, "plan", error));
    NBF_TRY(nbf_plan_job(weights, args, NULL, &job, error));
    const int64_t tasks = job.bands * job.shares;
    nbf_matmul_plan ours = {
        .workspace_bytes = job.workspace_bytes,
        .isa = job.isa,
        .precision = job.args.precision,
        .activation_block = job.group,
        .threads = (int)nbf_max(1, nbf_min(nbf_usable_threads(&job.args), tasks)),
        .prepare_tasks = (size_t)job.prepare_tasks,
        .multiply_tasks = (size_t)tasks,
        .activation_key = job.key,
    };
    name_kernel(&job, ours.kernel, sizeof ours.kernel);
    NBF_WRITE_TAGGED(plan, &ours);
    return NBF_OK;
}

/* The entry points, which plan a job and then describe it or run its stages. */
#include "kernels/attention/job.h"
#include "layout/formats/gguf_blocks.h"

typedef struct stage {
    nbf_work work;
    const nbf_attention_job *job;
} stage;

/* Heads that go through the keys together stay together, as far as that leaves enough tasks. */
static int64_t cut_at(const nbf_work *work, double fraction) {
    enum { TASKS_EACH = 4 };
    const nbf_attention_job *job = ((const stage *)work)->job;
    int64_t together = nbf_min(job->heads_at_once, work->cells / work->workers / TASKS_EACH);
    while (together > 1 && job->args.kv_heads % together) together--;
    together = nbf_max(1, together);
    return (nbf_cell_at(work, fraction) + together / 2) / together * together;
}

static void attend(const nbf_work *work, nbf_extent extent, int worker) {
    nbf_attend_cells(((const stage *)work)->job, cut_at(work, extent.from), cut_at(work, extent.to),
                     worker);
}

static void join(const nbf_work *work, nbf_extent extent, int worker) {
    (void)worker;
    nbf_join_splits(((const stage *)work)->job, nbf_cell_at(work, extent.from),
                    nbf_cell_at(work, extent.to));
}

static void make_stages(const nbf_attention_job *job, stage stages[2]) {
    static const nbf_work_kind attending = {.run = attend}, joining = {.run = join};
    const int64_t rows = job->args.sequences * job->args.kv_heads * job->rows;
    stages[0] = (stage){{.kind = &attending,
                         .then = job->splits > 1 ? &stages[1].work : NULL,
                         .time = job->time,
                         .cells = job->cells,
                         .fresh = {{job, job + 1}}},
                        job};
    stages[1] = (stage){{.kind = &joining,
                         .time = 50.0 * (double)(rows * job->splits) * job->value_room,
                         .cells = rows},
                        job};
}

static nbf_threads threads_of(const nbf_attention_job *job) {
    return (nbf_threads){job->args.threads, job->args.parallel_for, job->args.pool};
}

static size_t workspace_for(const nbf_attention_job *job, int64_t workers) {
    return (size_t)(NBF_SHARED_LINE + job->desks + workers * job->desk.bytes);
}

nbf_status nbf_attention_query(const nbf_attention_args *args, nbf_attention_plan *plan,
                               nbf_error *error) {
    nbf_attention_job job;
    stage stages[2];
    NBF_TRY(nbf_read_attention(args, &job, error));
    NBF_TRY(NBF_CHECK_TAG(plan, "plan", error));
    NBF_TRY(nbf_plan_attention(&job, error));
    make_stages(&job, stages);
    const nbf_threads threads = threads_of(&job);
    const int most = nbf_usable_threads(&threads, nbf_thread_count(&threads));
    *plan = (nbf_attention_plan){.size = sizeof *plan,
                                 .workspace_bytes = workspace_for(&job, nbf_min(most, job.cells)),
                                 .isa = job.isa,
                                 .precision = job.integer_k || job.integer_v ? NBF_PRECISION_INT16
                                                                             : NBF_PRECISION_F32,
                                 .threads = nbf_useful_workers(&stages[0].work, most)};
    snprintf(plan->kernel, sizeof plan->kernel, "%s-%s-%s-%s",
             nbf_find_gguf_type((int)job.args.k.type)->name,
             nbf_find_gguf_type((int)job.args.v.type)->name, nbf_precision_name(plan->precision),
             nbf_isa_name(job.isa));
    for (char *c = plan->kernel; *c; c++) *c = (char)(*c >= 'A' && *c <= 'Z' ? *c + 'a' - 'A' : *c);
    return NBF_OK;
}

nbf_status nbf_attention(const nbf_attention_args *args, nbf_error *error) {
    nbf_attention_job job;
    stage stages[2];
    NBF_TRY(nbf_read_attention(args, &job, error));
    NBF_TRY(nbf_plan_attention(&job, error));
    const nbf_attention_args *a = &job.args;
    if (a->tokens == 0) return NBF_OK;
    NBF_TRY(nbf_check_attention_buffers(a, error));
    const size_t given = a->workspace ? a->workspace_bytes : 0;
    if (given < workspace_for(&job, 1))
        return NBF_FAIL(error, NBF_INVALID, "the workspace has %zu bytes, but one thread needs %zu",
                        given, workspace_for(&job, 1));
    job.workspace = (uint8_t *)a->workspace + -(uintptr_t)a->workspace % NBF_SHARED_LINE;
    const size_t desks = (given - workspace_for(&job, 0)) / (size_t)job.desk.bytes;
    nbf_threads threads = threads_of(&job);
    threads.count = nbf_thread_count(&threads);
    if ((size_t)threads.count > desks) threads.count = (int)desks;
    make_stages(&job, stages);
    nbf_run_stages(&threads, &stages[0].work);
    return NBF_OK;
}

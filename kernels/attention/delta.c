/* The gated delta rule: checks a call, and shares out the strips of its states. */
#include "kernels/attention/shapes.h"
#include "kernels/registry/registry.h"
#include "runtime/threads.h"

#include <math.h>

static nbf_status settle_strides(const nbf_delta_args *a, nbf_strides *s, int64_t heads,
                                 const char *name, nbf_error *error) {
    const nbf_axis axes[] = {
        {&s->head, heads}, {&s->token, a->tokens}, {&s->sequence, a->sequences}};
    return nbf_settle_axes(axes, a->length, 1, name, error);
}

static nbf_status settle(nbf_delta_args *a, nbf_error *error) {
    NBF_TRY(nbf_settle_count(&a->sequences, 1, 1, INT32_MAX, "sequences", error));
    NBF_TRY(nbf_settle_count(&a->tokens, 0, 0, INT32_MAX, "tokens", error));
    NBF_TRY(nbf_settle_count(&a->heads, 0, 1, INT32_MAX, "heads", error));
    NBF_TRY(nbf_settle_part(&a->key_heads, a->heads, a->heads, "key_heads", error));
    NBF_TRY(nbf_settle_count(&a->length, 0, 1, NBF_MAX_DELTA_LENGTH, "length", error));
    if (a->length % NBF_DELTA_ROWS)
        return NBF_FAIL(error, NBF_UNSUPPORTED, "length %" PRId64 " is not a multiple of %d",
                        a->length, NBF_DELTA_ROWS);
    NBF_TRY(settle_strides(a, &a->q_strides, a->key_heads, "q", error));
    NBF_TRY(settle_strides(a, &a->k_strides, a->key_heads, "k", error));
    NBF_TRY(settle_strides(a, &a->v_strides, a->heads, "v", error));
    nbf_strides s = {0};
    const nbf_axis axes[] = {{&s.head, a->heads},
                             {&s.token, nbf_max(a->tokens, a->length)},
                             {&s.sequence, a->sequences}};
    NBF_TRY(nbf_settle_axes(axes, a->length, 1, "out or the state", error));
    if (!isfinite(a->scale)) return NBF_FAIL(error, NBF_INVALID, "scale must be finite");
    if (a->threads < 0) return NBF_FAIL(error, NBF_INVALID, "threads %d is negative", a->threads);
    const void *const buffers[] = {a->state, a->new_state, a->q,    a->k,
                                   a->v,     a->decay,     a->rate, a->out};
    static const char *const names[] = {"state", "new_state", "q",    "k",
                                        "v",     "decay",     "rate", "out"};
    for (size_t i = 0; i < (a->tokens ? NBF_COUNT(names) : 2); i++)
        NBF_TRY(nbf_require(buffers[i], names[i], error));
    return NBF_OK;
}

typedef struct delta_job {
    nbf_work work;
    nbf_delta_args args;
    void (*kernel)(const nbf_delta_strip *strip);
} delta_job;

static nbf_series series_of(const void *data, nbf_strides s, int64_t sequence, int64_t head,
                            int64_t first) {
    return (nbf_series){(const uint8_t *)data + 4 * (nbf_offset_of(&s, sequence, 0, head) + first),
                        4 * s.token};
}

static nbf_strides dense(const nbf_delta_args *a, int64_t length) {
    return (nbf_strides){a->tokens * a->heads * length, a->heads * length, length};
}

static void run_strips(const nbf_work *work, nbf_extent extent, int worker) {
    (void)worker;
    const delta_job *job = (const delta_job *)work;
    const nbf_delta_args *a = &job->args;
    for (int64_t cell = nbf_cell_at(work, extent.from); cell < nbf_cell_at(work, extent.to);
         cell++) {
        const int64_t row = cell * NBF_DELTA_ROWS, top = row % a->length;
        const int64_t head = row / a->length % a->heads, sequence = row / a->length / a->heads;
        job->kernel(
            &(nbf_delta_strip){.tokens = a->tokens,
                               .length = (int)a->length,
                               .per_column = a->per_column,
                               .scale = a->scale != 0 ? a->scale : 1 / sqrtf((float)a->length),
                               .q = series_of(a->q, a->q_strides, sequence, head % a->key_heads, 0),
                               .k = series_of(a->k, a->k_strides, sequence, head % a->key_heads, 0),
                               .decay = series_of(a->decay, dense(a, a->per_column ? a->length : 1),
                                                  sequence, head, 0),
                               .rate = series_of(a->rate, dense(a, 1), sequence, head, 0),
                               .v = series_of(a->v, a->v_strides, sequence, head, top),
                               .out = series_of(a->out, dense(a, a->length), sequence, head, top),
                               .state = (const uint8_t *)a->state + 4 * row * a->length,
                               .new_state = (uint8_t *)a->new_state + 4 * row * a->length});
    }
}

nbf_status nbf_delta_rule(const nbf_delta_args *args, nbf_error *error) {
    static const nbf_work_kind kind = {.run = run_strips};
    delta_job job = {.work.kind = &kind};
    const nbf_delta_args *a = &job.args;
    const nbf_kernels *kernels = NULL;
    NBF_TRY(NBF_READ_TAGGED(&job.args, args, "args", error));
    NBF_TRY(settle(&job.args, error));
    NBF_TRY(nbf_require_attention(a->isa, &kernels, error));
    const int64_t rows = a->sequences * a->heads * a->length;
    if (a->tokens == 0) {
        memmove(a->new_state, a->state, (size_t)(rows * a->length) * sizeof(float));
        return NBF_OK;
    }
    job.kernel = kernels->attention->delta_rule;
    job.work.cells = rows / NBF_DELTA_ROWS;
    /* In ticks, for each value of the state. Moving it costs as much as three tokens. */
    job.work.time = 25.0 * (double)(rows * a->length) * (double)(a->tokens + 3);
    nbf_run_stages(&(nbf_threads){a->threads, a->parallel_for, a->pool}, &job.work);
    return NBF_OK;
}

/* Chooses a job's kernel, cuts the job into cells, and lays out its workspace. */
#include "kernels/attention/job.h"
#include "kernels/registry/registry.h"

enum {
    /* A band's Q, sums and scores should stay in 512 KB of cache, as on Zen 3. */
    BAND_VALUES = 256 * NBF_MOST_TILE_ROWS,
    LEAST_BAND_ROWS = 66,
    /* Keys are split until there are this many cells. Those of few rows are cheap to join. */
    LEAST_CELLS = 64,
    MOST_CELLS = 256,
    SPLIT_ROWS = 1024,
    LEAST_SPLIT_KEYS = 2 * NBF_TILE_KEYS
};

static nbf_status choose_kernel(nbf_attention_job *job, nbf_error *error) {
    const nbf_attention_args *a = &job->args;
    const nbf_kernels *kernels = NULL;
    NBF_TRY(nbf_require_attention(a->isa, &kernels, error));
    job->kernel = kernels->attention;
    job->isa = kernels->isa;
    const bool integers = job->kernel->round_query && a->precision != NBF_PRECISION_F32;
    job->integer_k = integers && nbf_is_integer_cache(a->k.type);
    job->integer_v = integers && nbf_is_integer_cache(a->v.type);
    return NBF_OK;
}

/* Bands are equal, and if there are several, a multiple of the six rows that kernels take best. */
static void cut_rows(nbf_attention_job *job) {
    const int64_t fitting = BAND_VALUES / (job->key_room + job->value_room);
    const int64_t most = nbf_min(NBF_MOST_TILE_ROWS, nbf_max(LEAST_BAND_ROWS, fitting / 6 * 6));
    const int64_t rows = nbf_max(1, job->rows);
    job->band_rows =
        (int)(rows <= most ? rows : nbf_round_up(nbf_ceil_div(rows, nbf_ceil_div(rows, most)), 6));
    job->bands = nbf_ceil_div(rows, job->band_rows);
    const bool side_by_side = job->args.k.strides.head <= job->args.k.strides.token;
    job->heads_at_once =
        job->bands > 1 || !side_by_side ? 1 : (int)nbf_min(job->args.kv_heads, most / rows);
}

static void cut_keys(nbf_attention_job *job) {
    const nbf_attention_args *a = &job->args;
    const int64_t keys = nbf_min(a->keys, a->window + a->tokens - 1);
    const int64_t whole = a->sequences * a->kv_heads * job->bands;
    const int64_t wanted = nbf_min(MOST_CELLS, nbf_max(LEAST_CELLS, SPLIT_ROWS / job->band_rows));
    job->splits = nbf_max(1, nbf_min(nbf_ceil_div(wanted, whole), keys / LEAST_SPLIT_KEYS));
    job->cells = whole * job->splits;
    /* A multiply-add takes about 6 ticks, and reading a key as long as four more rows do. */
    job->time = 6.0 * (double)whole * (job->band_rows + 4) * (double)(keys + 1) *
                (job->key_room + job->value_room);
}

static int64_t reserve(int64_t *used, int64_t count, size_t size) {
    const int64_t start = *used;
    *used += nbf_round_up(count * (int64_t)size, NBF_SHARED_LINE);
    return start;
}

static int64_t reserve_padded(int64_t *used, nbf_cache_type type, int64_t length, int room) {
    return reserve(used, length < room ? NBF_TILE_KEYS : 0, (size_t)nbf_cache_bytes(type, room));
}

static void lay_out(nbf_attention_job *job) {
    const nbf_attention_args *a = &job->args;
    const int64_t rows = (job->band_rows + 1) * job->heads_at_once;
    const int64_t waiting = job->splits > 1 ? job->cells * job->band_rows : 0;
    nbf_desk *d = &job->desk;
    d->bytes = job->desks = 0;
    d->q = reserve(&d->bytes, rows * job->key_room, sizeof(float));
    d->softmax = reserve(&d->bytes, rows, sizeof(nbf_softmax));
    d->sums = reserve(&d->bytes, rows * job->value_room, sizeof(float));
    d->scores = reserve(&d->bytes, rows, sizeof(nbf_tile_row));
    d->spare = reserve(&d->bytes, job->integer_v ? (job->band_rows + 1) * job->value_room : 0,
                       sizeof(float));
    d->bias = reserve(&d->bytes, rows, sizeof(nbf_tile_row));
    d->padded_k = reserve_padded(&d->bytes, a->k.type, a->key_length, job->key_room);
    d->padded_v = reserve_padded(&d->bytes, a->v.type, a->value_length, job->value_room);
    job->split_softmax = reserve(&job->desks, waiting, sizeof(nbf_softmax));
    job->split_sums = reserve(&job->desks, waiting * job->value_room, sizeof(float));
}

nbf_status nbf_plan_attention(nbf_attention_job *job, nbf_error *error) {
    const nbf_attention_args *a = &job->args;
    NBF_TRY(choose_kernel(job, error));
    job->key_room = (int)nbf_round_up(a->key_length, NBF_CACHE_BLOCK);
    job->value_room = (int)nbf_round_up(a->value_length, NBF_CACHE_BLOCK);
    job->group = a->heads / a->kv_heads;
    job->rows = a->tokens * job->group;
    cut_rows(job);
    cut_keys(job);
    lay_out(job);
    return NBF_OK;
}

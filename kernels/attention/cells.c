/* Takes a band through a split, a tile at a time. */
#include "kernels/attention/tiles.h"
#include "layout/elements.h"

#include <float.h>
#include <math.h>

static void open_row(const nbf_visit *v, int head, int row) {
    const nbf_attention_job *job = v->job;
    const nbf_attention_args *a = &job->args;
    const nbf_attending state = nbf_rows_from(v, head, row);
    const int64_t at = v->band.first_row + row;
    nbf_widen(state.q, a->q_type, a->q,
              nbf_offset_of(&a->q_strides, v->band.sequence, at / job->group,
                            (v->first_head + head) * job->group + at % job->group),
              a->key_length);
    for (int64_t i = a->key_length; i < job->key_room; i++) state.q[i] = 0;
    const float scale = a->scale != 0 ? a->scale : 1 / sqrtf((float)a->key_length);
    const float unit = job->integer_k ? job->kernel->round_query(state.q, job->key_room) : 1;
    *state.softmax = (nbf_softmax){.largest = -FLT_MAX, .factor = scale * unit};
    memset(state.sums, 0, (size_t)job->value_room * sizeof(float));
}

static void open_rows(nbf_visit *v, int64_t cell) {
    const nbf_attention_job *job = v->job;
    v->state = job->splits > 1 ? nbf_results_of(job, cell, 0)
                               : (nbf_attending){.softmax = (void *)(v->desk + job->desk.softmax),
                                                 .sums = (void *)(v->desk + job->desk.sums)};
    v->state.q = (void *)(v->desk + job->desk.q);
    for (int head = 0; head < v->heads; head++)
        for (int row = 0; row < v->band.rows; row++) open_row(v, head, row);
    memset(nbf_rows_from(v, v->heads - 1, v->band.rows).q, 0,
           (size_t)job->key_room * sizeof(float));
}

/* Tokens that see little of each other's keys, as those of sequences that share a cache do, go one
 * at a time. */
static void attend_tile(const nbf_visit *v, const nbf_sight *sight) {
    int first = 0, last = v->band.tokens - 1, pairs = 0;
    while (!sight->seen[first]) first++;
    while (!sight->seen[last]) last--;
    for (int t = first; t <= last; t++) pairs += __builtin_popcountll(sight->seen[t]);
    if (3 * pairs >= (last - first + 1) * __builtin_popcountll(sight->any)) {
        nbf_attend_tokens(v, sight, first, last);
        return;
    }
    for (int t = first; t <= last; t++)
        if (sight->seen[t]) nbf_attend_tokens(v, sight, t, t);
}

static void attend_split(const nbf_visit *v, int64_t split) {
    const nbf_row_band *b = &v->band;
    const int64_t tiles = nbf_ceil_div(b->end_key - b->first_key, NBF_TILE_KEYS);
    const int64_t end = tiles * (split + 1) / v->job->splits;
    for (int64_t tile = tiles * split / v->job->splits; tile < end; tile++) {
        nbf_sight sight;
        nbf_look(v->job, b, b->first_key + tile * NBF_TILE_KEYS, &sight);
        if (sight.any) attend_tile(v, &sight);
    }
}

void nbf_attend_cells(const nbf_attention_job *job, int64_t first, int64_t end, int worker) {
    const int64_t kv_heads = job->args.kv_heads;
    nbf_visit v = {.job = job, .desk = job->workspace + job->desks + worker * job->desk.bytes};
    for (int64_t cell = first; cell < end; cell += v.heads) {
        const int64_t outer = cell / job->bands / kv_heads;
        v.band = nbf_band_of(job, outer / job->splits, cell % job->bands);
        v.first_head = cell / job->bands % kv_heads;
        v.heads = (int)nbf_min(job->heads_at_once, nbf_min(end - cell, kv_heads - v.first_head));
        open_rows(&v, cell);
        attend_split(&v, outer % job->splits);
        for (int head = 0; job->splits == 1 && head < v.heads; head++)
            for (int row = 0; row < v.band.rows; row++)
                nbf_finish_row(job, v.band.sequence, v.first_head + head, v.band.first_row + row,
                               nbf_rows_from(&v, head, row), 0);
    }
}

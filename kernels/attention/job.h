/* One call of attention: its checked arguments, how it is cut up, and its workspace.
 *
 * The query heads that share a head of K and V are its *rows*, token by token. They are cut into
 * *bands*, and the keys that a band may see into *splits*. A *cell* is one split of one band:
 *
 *     cell = ((sequence * splits + split) * kv_heads + kv_head) * bands + band
 *
 * All of that follows from the shape alone, so threads change no bit. The workspace holds a *desk*
 * for each worker and, if there are several splits, each cell's result until they are joined. */
#ifndef NBF_ATTENTION_JOB_H
#define NBF_ATTENTION_JOB_H

#include "kernels/attention/shapes.h"
#include "kernels/attention_kernel.h"
#include "runtime/threads.h"

/* Offsets in a desk. */
typedef struct nbf_desk {
    int64_t q, softmax, sums; /* for the rows of `heads_at_once` heads */
    int64_t scores, spare, bias;
    int64_t padded_k, padded_v; /* copies of a tile, if a head is not whole blocks */
    int64_t bytes;
} nbf_desk;

typedef struct nbf_attention_job {
    nbf_attention_args args; /* with every default filled in */
    const nbf_attention_kernel *kernel;
    nbf_isa isa;
    bool integer_k, integer_v;
    int key_room, value_room; /* a head's length in whole blocks */

    int64_t group, rows; /* of one of K's heads: its query heads, and those of all tokens */
    int band_rows;
    int64_t bands, splits, cells;
    int heads_at_once; /* cells of neighbouring heads go through the keys together */
    double time;

    nbf_desk desk;
    int64_t split_softmax, split_sums, desks; /* offsets in the workspace */
    uint8_t *workspace;                       /* aligned */
} nbf_attention_job;

/* arguments.c. The second is for a call that runs, and reads `lengths` and `rows`. */
nbf_status nbf_read_attention(const nbf_attention_args *args, nbf_attention_job *job,
                              nbf_error *error);
nbf_status nbf_check_attention_buffers(const nbf_attention_args *a, nbf_error *error);

/* plan.c: sets all the rest but the workspace. */
nbf_status nbf_plan_attention(nbf_attention_job *job, nbf_error *error);

/* cells.c */
void nbf_attend_cells(const nbf_attention_job *job, int64_t first, int64_t end, int worker);

/* join.c: writes a row of `out` from the results of its splits, which lie `stride` rows apart. */
void nbf_finish_row(const nbf_attention_job *job, int64_t sequence, int64_t kv_head, int64_t row,
                    nbf_attending results, int64_t stride);

/* Rows are counted through all heads and sequences. */
void nbf_join_splits(const nbf_attention_job *job, int64_t first, int64_t end);

/* Of `count` values of a cache, in whole blocks if it has them. */
NBF_INLINE int64_t nbf_cache_bytes(nbf_cache_type type, int64_t count) {
    return count * nbf_block_bytes(type) / NBF_CACHE_BLOCK;
}

/* Where a cell's results wait, if there are several splits. */
NBF_INLINE nbf_attending nbf_results_of(const nbf_attention_job *job, int64_t cell, int64_t row) {
    row += cell * job->band_rows;
    return (nbf_attending){.softmax = (nbf_softmax *)(job->workspace + job->split_softmax) + row,
                           .sums =
                               (float *)(job->workspace + job->split_sums) + row * job->value_room};
}

#endif

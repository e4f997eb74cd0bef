/* Each stage of a job, as work that the runtime can cut.
 *
 * A stage's iteration space has two axes. Down it go bands, or single tokens. Across it go
 * segments, in units: one of K for each preparation of x, or one of N for each layer. It is read
 * band by band, and within a unit strip by strip, and a task is an extent of that reading:
 *
 *              segment 0    segment 1
 *            +---+---+---+ +---+---+
 *     band 0 | 0 | 0 | 0 | | 0 | 1 |      Task 1 is three patches: the last unit of band 0,
 *            | 0 | 0 | 0 | | 0 | 1 |      two whole units of band 1, and one strip.
 *            +---+---+---+ +---+---+
 *     band 1 | 1 | 1 | 1 | | 2 | 3 |
 *            | 1 | 1 | 2 | | 2 | 3 |
 *            +---+---+---+ +---+---+
 *
 * Extents are fractions of the stage's time, so the tasks can be counted before a routing's ids
 * are known. */
#ifndef NBF_SCHEDULE_H
#define NBF_SCHEDULE_H

#include "kernels/matmul/route.h"

enum { NBF_STAGES = NBF_STAGE_SUM + 1 };

static const nbf_stage nbf_stage_order[NBF_STAGES] = {NBF_STAGE_PREPARE, NBF_STAGE_GROUP,
                                                      NBF_STAGE_MULTIPLY, NBF_STAGE_SUM};

typedef struct nbf_segment {
    int index; /* of its preparation or layer */
    int64_t length, unit;
    double time; /* of one column, for a typical band */
} nbf_segment;

/* Rows `top` on of a band, or a token, by columns `begin` to `end` of a segment. */
typedef struct nbf_patch {
    nbf_band band;
    int top, rows;
    int index; /* of the preparation or layer */
    int64_t begin, end;
} nbf_patch;

typedef void nbf_patch_fn(const nbf_job *job, const nbf_patch *patch);

/* The stages themselves. Preparing takes tokens if there is a routing, and otherwise bands. */
nbf_patch_fn nbf_prepare_patch, nbf_group_patch, nbf_multiply_patch, nbf_sum_patch;
extern nbf_patch_fn *const nbf_stage_patches[NBF_STAGES];

typedef struct nbf_space {
    nbf_work work; /* it has no cells if the job lacks this stage */
    const nbf_job *job;
    nbf_patch_fn *run;
    nbf_stage stage;
    bool of_tokens; /* and not of bands */
    int strip;      /* its rows; 0 if a task takes all of a band's */
    int segment_count;
    nbf_segment segments[NBF_MAX_LAYERS];
} nbf_space;

/* Its tasks will pass their patches to `run`. */
void nbf_make_space(const nbf_job *job, nbf_stage stage, nbf_patch_fn *run, nbf_space *space);

#endif

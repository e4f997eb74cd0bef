/* Cuts each stage of a job into tasks.
 *
 * A stage's work is a table. Its rows are bands, or single tokens. Its columns are units of K for
 * each form of x, or of N for each layer: a lane each. The table is read band by band, and within
 * a unit strip by strip, and a task is an extent of that reading:
 *
 *              lane 0       lane 1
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

typedef struct nbf_lane {
    int index; /* of its form or layer */
    int64_t length, unit;
    double time; /* of one column, for a typical band */
} nbf_lane;

typedef struct nbf_table {
    const nbf_job *job;
    nbf_stage stage;
    bool of_tokens; /* and not of bands */
    int strip;      /* its rows; 0 if a task takes all of a band's */
    /* With a routing, these three are estimates. */
    double time;   /* in the units of nbf_weight_time; 0 if the job lacks this stage */
    int64_t cells; /* the most tasks that it can be cut into */
    int64_t least; /* cells that make a task worth its start */
    int lane_count;
    nbf_lane lanes[NBF_MAX_LAYERS];
} nbf_table;

/* A table cut for some number of workers. */
typedef struct nbf_tasks {
    const nbf_table *table;
    int workers;
    int64_t count;
} nbf_tasks;

/* Rows `top` on of a band, or a token, by columns `begin` to `end` of a lane. */
typedef struct nbf_patch {
    nbf_band band;
    int top, rows;
    int index; /* of the form or layer */
    int64_t begin, end;
} nbf_patch;

typedef void nbf_patch_fn(const nbf_job *job, const nbf_patch *patch);

/* The stages themselves. Preparing takes tokens if there is a routing, and otherwise bands. */
nbf_patch_fn nbf_prepare_patch, nbf_group_patch, nbf_multiply_patch, nbf_sum_patch;

void nbf_make_table(const nbf_job *job, nbf_stage stage, nbf_table *table);

/* How many workers a table has enough work for, up to `most`. */
int nbf_useful_workers(const nbf_table *table, int most);

/* The most that any of a job's tables has work for. */
int nbf_wanted_workers(const nbf_table *tables, int count, int most);

/* Whether a stage is worth a barrier to a team that is woken for others. */
bool nbf_worth_sharing(const nbf_table *table);

/* Makes a table's cells finer, if `workers` need that, and cuts it. */
nbf_tasks nbf_cut_table(nbf_table *table, int workers);

/* Fractions of a table. */
typedef struct nbf_extent {
    double from, to;
} nbf_extent;

nbf_extent nbf_extent_of(const nbf_tasks *tasks, int64_t index);

/* Passes each of a task's patches to `run`, or if that is NULL to its stage. */
void nbf_run_task(const nbf_tasks *tasks, int64_t index, nbf_patch_fn *run);

#endif

/* One stage of any operation, and how it is cut into tasks.
 *
 * The operation lays its work out as a run of cells. Each worker has an equal home in that run,
 * where it finds what it used in the stage before, and in the last call. Tasks come in rounds, each
 * of which takes a part of what is left of every home:
 *
 *     home 0            home 1            home 2
 *     | 0       | 3 |6| | 1       | 4 |7| | 2       | 5 |8|
 *
 * So the last tasks are short, and dealing them out in turn is fair. */
#ifndef NBF_WORK_H
#define NBF_WORK_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* No two workers should write to one line of this many bytes: a cache line on Apple's CPUs, and the
 * pair of them that others fetch together. */
enum { NBF_SHARED_LINE = 128 };

/* Fractions of a stage. */
typedef struct nbf_extent {
    double from, to;
} nbf_extent;

/* What the caller has just written and every task reads. Found pointer by pointer, those lines
 * would take a worker a microsecond longer. */
typedef struct nbf_fresh {
    const void *start, *end;
} nbf_fresh;

typedef struct nbf_work nbf_work;

/* What an operation does with its work, which it puts at the start of a struct of its own. */
typedef struct nbf_work_kind {
    /* Neighbouring tasks get the same fraction for the end of one and the start of the next. Those
     * that run at once have different workers, counted from 0 and fewer than the threads. */
    void (*run)(const nbf_work *work, nbf_extent extent, int worker);
    /* The other two may be NULL. This makes the cells as fine as they can be, at some cost. It may
     * be called twice. */
    void (*refine)(nbf_work *work);
    /* The fewest cells that a task should have, for the operation's own reasons. */
    int64_t (*least_cells)(const nbf_work *work, int workers);
} nbf_work_kind;

struct nbf_work {
    const nbf_work_kind *kind;
    nbf_work *then; /* the stage that waits for this one, or NULL */
    double time;    /* on one core, in ticks of about 4 ps; an estimate */
    int64_t cells;  /* the most tasks that it can be cut into; likewise */
    nbf_fresh fresh[3];

    /* nbf_cut_work sets the rest. */
    int workers;
    int64_t tasks, least;
    _Alignas(NBF_SHARED_LINE) atomic_llong unclaimed; /* the first such task */
};

/* How many workers a stage has enough work for, up to `most`. */
int nbf_useful_workers(nbf_work *work, int most);

/* The most that any stage has work for, from `first` on. */
int nbf_wanted_workers(nbf_work *first, int most);

/* Whether a stage is worth a barrier to a team that is woken for others. */
bool nbf_worth_sharing(const nbf_work *work);

/* Cuts it for at most that many workers. */
void nbf_cut_work(nbf_work *work, int workers);

/* Runs in the default float mode, and returns the fraction of the stage that the task was. */
double nbf_run_task(const nbf_work *work, int64_t index, int worker);

/* The cell at which a task starts or ends. */
static inline int64_t nbf_cell_at(const nbf_work *work, double fraction) {
    return (int64_t)(fraction * (double)work->cells + 0.5);
}

#endif

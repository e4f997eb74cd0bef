#include "runtime/work.h"

#include "base/sizes.h"

enum {
    LEAST_TIME = 960 << 10, /* about 4 us: less is not worth waking a thread, or starting a task */
    ENOUGH_CELLS = 24,      /* for each worker; with fewer, the cells are made finer */
    LAST_SHARE = 24         /* tasks need not be shorter than this part of a worker's share */
};

static int64_t worthy_tasks(const nbf_work *w) {
    return (w->time < 0x1p56 ? (int64_t)w->time : NBF_SIZE_LIMIT) / LEAST_TIME;
}

static void refine(nbf_work *w) {
    if (w->kind->refine) w->kind->refine(w);
}

int nbf_useful_workers(nbf_work *w, int most) {
    const int64_t workers = nbf_min(most, worthy_tasks(w));
    if (workers <= 1) return 1;
    if (workers > w->cells) refine(w);
    return (int)nbf_min(workers, w->cells);
}

int nbf_wanted_workers(nbf_work *first, int most) {
    int wanted = 1;
    for (nbf_work *w = first; w; w = w->then)
        wanted = (int)nbf_max(wanted, nbf_useful_workers(w, most));
    return wanted;
}

bool nbf_worth_sharing(const nbf_work *w) { return worthy_tasks(w) > 0; }

/* A round takes 9/16 of what is left of every home: a core at half speed, as one in four, is then
 * done with its first task before the others are done with the rest. */
static int64_t cells_in_round(const nbf_work *w, int64_t left) {
    return left / 2 >= w->least ? (9 * left + 8) / 16 : left;
}

/* The cells that equal homes leave over go to the first few, as tasks if they are worth that. */
void nbf_cut_work(nbf_work *w, int workers) {
    if (workers > 1 && w->cells && w->cells < ENOUGH_CELLS * workers) refine(w);
    w->workers = (int)nbf_max(1, nbf_min(workers, w->cells));
    w->tasks = w->workers == 1 && w->cells;
    if (w->workers == 1) return;
    w->least = nbf_max(w->cells / nbf_max(1, worthy_tasks(w)), w->cells / w->workers / LAST_SHARE);
    w->least = nbf_max(1, w->least);
    if (w->kind->least_cells) w->least = nbf_max(w->least, w->kind->least_cells(w, w->workers));
    for (int64_t left = w->cells / w->workers; left > 0; left -= cells_in_round(w, left))
        w->tasks += w->workers;
    if (w->least == 1) w->tasks += w->cells % w->workers;
}

static nbf_extent extent_of(const nbf_work *w, int64_t index) {
    if (w->tasks == 1) return (nbf_extent){0, 1};
    const int64_t home = index % w->workers, over = w->cells % w->workers;
    int64_t left = w->cells / w->workers, from = home * left + nbf_min(home, over);
    const int64_t end = from + left + (home < over);
    for (int64_t round = index / w->workers; round > 0; round--) {
        const int64_t cells = cells_in_round(w, left);
        from += cells;
        left -= cells;
    }
    const int64_t to = index + w->workers < w->tasks ? from + cells_in_round(w, left) : end;
    return (nbf_extent){(double)from / (double)w->cells, (double)to / (double)w->cells};
}

NBF_NOINLINE static double run_extent(const nbf_work *w, int64_t index, int worker) {
    const nbf_extent extent = extent_of(w, index);
    w->kind->run(w, extent, worker);
    return extent.to - extent.from;
}

double nbf_run_task(const nbf_work *w, int64_t index, int worker) {
    const nbf_float_mode host = nbf_float_mode_enter();
    const double fraction = run_extent(w, index, worker);
    nbf_float_mode_leave(host);
    return fraction;
}

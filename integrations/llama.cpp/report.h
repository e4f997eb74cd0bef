/* What the back end tells the user. */
#ifndef NBF_LLAMA_REPORT_H
#define NBF_LLAMA_REPORT_H

#include "integrations/llama.cpp/backend.h"

/* The weights of a first pass through a model, which may be several graphs. It starts as zeros. */
typedef struct tally {
    size_t all, packed, in_place; /* bytes */
    double room;                  /* that the packed ones have come to take */
    const void *first, *latest;   /* the weights that began the first graph, and the latest */
    bool reported;
} tally;

/* Adds a graph, and reports once the pass is over. */
void count_weights(tally *t, const ggml_cgraph *graph);

/* Writes a line in the host's log, unless it has, or there were no weights. */
void report(tally *t);

/* The rest is for NIBFOLD_LOG. */

/* Logs that an op without weights runs on `kernel`, or if that is NULL, on ggml. */
void note_op(const ggml_tensor *node, const char *kernel);

/* Whether this has not been asked of a weight at that address. */
bool is_first_use(const ggml_tensor *w);

#endif

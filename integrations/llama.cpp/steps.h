/* A graph is handed on to ggml whole, with a custom op, or step, in the place of each of our nodes
 * or lists of nodes. So all of it runs on ggml's threads, which are not stopped in between. */
#ifndef NBF_LLAMA_STEPS_H
#define NBF_LLAMA_STEPS_H

#include "integrations/llama.cpp/backend.h"

typedef struct steps steps;

steps *new_steps(void); /* or NULL */
void free_steps(steps *s);

/* With `only_weights`, we take no node but those that use packed weights. */
enum ggml_status run_steps(steps *s, ggml_backend_t cpu, ggml_cgraph *graph, bool only_weights);

#endif

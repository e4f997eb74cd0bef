#include "integrations/llama.cpp/report.h"

#include "integrations/llama.cpp/claims.h"
#include "integrations/llama.cpp/types.h"

#include <stdatomic.h>

/* A cache is multiplied through a view. */
static bool has_weight(const ggml_tensor *node) {
    const ggml_tensor *w = node->src[0];
    return is_product(node) && (runs_on_packed(node) ||
                                (w->op == GGML_OP_NONE && !(w->flags & GGML_TENSOR_FLAG_INPUT)));
}

/* A pass ends with an output, or else is over when a graph starts as an earlier one did. */
void count_weights(tally *t, const ggml_cgraph *graph) {
    const void *start = NULL;
    bool has_output = false;
    for (int i = 0; i < graph->n_nodes && !t->reported; i++) {
        const ggml_tensor *node = graph->nodes[i];
        has_output = node->flags & GGML_TENSOR_FLAG_OUTPUT;
        if (!has_weight(node)) continue;
        if (!start) {
            start = node->src[0]->data;
            if (start == t->first || start == t->latest) report(t);
            if (!t->first) t->first = start;
            t->latest = start;
        }
        const size_t bytes = ggml_nbytes(node->src[0]);
        t->all += bytes;
        t->packed += runs_on_packed(node) ? bytes : 0;
        t->room += runs_on_packed(node) ? (double)bytes * growth_of(node->src[0]->type) : 0;
        t->in_place += lies_in_place(node) ? bytes : 0;
    }
    if (has_output) report(t);
}

/* As a warning, since llama.cpp's programs show nothing milder from ggml unless they are asked. */
void report(tally *t) {
    if (t->reported || !t->all) return;
    const double mebibyte = 1 << 20;
    t->reported = true;
    LOG_WARNING("on (%s), for %.0f%% of the %.0f MiB of weights that the CPU multiplies: %.0f MiB "
                "packed into %.0f, %.0f MiB in place\n",
                nbf_isa_name(chosen.isa ? chosen.isa : nbf_isa_best()),
                100.0 * (double)(t->packed + t->in_place) / (double)t->all,
                (double)t->all / mebibyte, (double)t->packed / mebibyte, t->room / mebibyte,
                (double)t->in_place / mebibyte);
}

/* A line that a thread has just written for an op is not repeated. */
void note_op(const ggml_tensor *node, const char *kernel) {
    static _Thread_local char lines[2][48];
    const char *place = kernel ? kernel : "ggml";
    if (!chosen.log) return;
    char *last = lines[node->op == ggml.attention];
    if (strcmp(last, place) == 0) return;
    snprintf(last, sizeof *lines, "%s", place);
    fprintf(stderr, NAME ": %s %s %s\n", ggml_op_name(node->op), kernel ? "runs on" : "is left to",
            place);
}

/* Once the table is full, no use is the first. */
bool is_first_use(const ggml_tensor *w) {
    static _Atomic(const void *) seen[8191];
    for (size_t tries = 0; tries < NBF_COUNT(seen); tries++) {
        const void *found = NULL;
        if (atomic_compare_exchange_strong(&seen[((uintptr_t)w->data + tries) % NBF_COUNT(seen)],
                                           &found, w->data))
            return true;
        if (found == w->data) break;
    }
    return false;
}

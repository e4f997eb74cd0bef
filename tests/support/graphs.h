/* Building, printing and running graphs with few words. The graph in hand is a global. */
#ifndef NBF_TESTS_GRAPHS_H
#define NBF_TESTS_GRAPHS_H

#include "tests/support/shapes.h"

extern nbf_graph *graph;

/* Destroys the last graph and its inputs, and starts another. */
void new_graph(void);

#define SHAPE(...) \
    (dense) { sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}, NULL }

/* Small whole numbers, with scales that are powers of two, so that sums of products are exact. */
nbf_tensor dyadic_tensor(nbf_type type, dense shape);

/* The same with any codes, levels and table. */
nbf_tensor dyadic_compact(dense shape);

/* Its values are small whole numbers if `d` has none. */
nbf_value input(const char *name, dense d);
nbf_value constant(const char *name, nbf_tensor t);
nbf_value shape_op(const char *name, nbf_value x, nbf_shape_op op);
nbf_value transposed(const char *name, nbf_value matrix);
nbf_value cast(const char *name, nbf_value x, nbf_type type);
nbf_value slice(const char *name, nbf_value x, int axis, int64_t first, int64_t count);
nbf_value concat(const char *name, nbf_value x, nbf_value y, int axis);
nbf_value matmul(const char *name, nbf_value x, nbf_value y, bool transpose_x, bool transpose_y);
nbf_value linear(const char *name, nbf_value x, nbf_value weight, nbf_value bias);
nbf_value add(const char *name, nbf_value x, nbf_value y);
nbf_value sub(const char *name, nbf_value x, nbf_value y);
nbf_value magnitude(const char *name, nbf_value x); /* an opaque op */
nbf_value output(nbf_value value);

nbf_node describe(nbf_value value);
nbf_tensor tensor_of(nbf_value value);
int64_t count_of(nbf_value value);
char *graph_text(nbf_graph_format format);

/* All the outputs, one after another. */
dense run_graph(bool direct);

/* Runs the default pipeline. Checks that the outputs stay and that a second run changes nothing.
 * Returns the findings of the first, a line each, with declines after a '!'. */
char *optimize_exactly(void);

/* The same for a list of passes. */
char *run_exactly(const nbf_pass *passes, size_t count);

#define SAYS(findings, words) CHECK(strstr(findings, words), "no \"%s\" in:\n%s", words, findings)

#endif

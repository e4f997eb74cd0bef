/* Google Benchmark, for C. Benchmarks time themselves. */
#ifndef NBF_BENCH_GBENCH_H
#define NBF_BENCH_GBENCH_H

#include <stdbool.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct gbench_state gbench_state;
typedef void gbench_fn(gbench_state *state, void *context);

/* Takes the --benchmark_ flags out of the arguments. A bad one ends the program. */
void gbench_initialize(int *argc, char **argv);

/* `seconds` is the least time to measure for, unless --benchmark_min_time is given. */
void gbench_register(const char *name, gbench_fn *run, void *context, double seconds);

/* Adds a line to the context of machine-readable reports. */
void gbench_add_context(const char *key, const char *value);

/* Runs what the filter selects, and returns how many that is. A table goes to `out` unless the
 * flags ask for another format. A report that cannot be saved ends the program. */
size_t gbench_run(FILE *out);

bool gbench_keep_running(gbench_state *state);
void gbench_set_time(gbench_state *state, double seconds);
void gbench_set_counter(gbench_state *state, const char *name, double value);
void gbench_set_label(gbench_state *state, const char *label);

#ifdef __cplusplus
}
#endif
#endif

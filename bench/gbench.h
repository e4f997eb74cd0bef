/* Google Benchmark, for C. Benchmarks time themselves. */
#ifndef NBF_BENCH_GBENCH_H
#define NBF_BENCH_GBENCH_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct gbench_state gbench_state;
typedef struct gbench_result gbench_result;
typedef void gbench_fn(gbench_state *state, void *context);

/* Takes the --benchmark_ flags out of the arguments. A bad one ends the program. */
void gbench_initialize(int *argc, char **argv);

/* `seconds` is the least time to measure for, unless --benchmark_min_time is given. */
void gbench_register(const char *name, gbench_fn *run, void *context, double seconds);

/* Adds a line to the context of machine-readable reports. */
void gbench_add_context(const char *key, const char *value);

/* Runs what the filter selects, and returns how many that is. Results go to `show` unless the
 * flags ask for another format. A report that cannot be saved ends the program. */
size_t gbench_run(void (*show)(const gbench_result *result));

bool gbench_keep_running(gbench_state *state);
void gbench_set_time(gbench_state *state, double seconds);
void gbench_set_counter(gbench_state *state, const char *name, double value);
void gbench_set_label(gbench_state *state, const char *label);

/* The name as registered, and "median" or the like for a summary of repetitions, or "". */
const char *gbench_name(const gbench_result *result);
const char *gbench_statistic(const gbench_result *result);
const char *gbench_label(const gbench_result *result);
double gbench_counter(const gbench_result *result, const char *name); /* NaN if it is not set */

#ifdef __cplusplus
}
#endif
#endif

/* The read limit, as a module that Python loads. */
#include "bench/read_limit.h"

__attribute__((visibility("default"))) double read_seconds(const void *data, size_t bytes,
                                                           int threads);

/* The fastest way to read is sought again only when an argument changes. */
double read_seconds(const void *data, size_t bytes, int threads) {
    static span all;
    static reader best;
    if (data != all.data || bytes != all.bytes || threads != best.threads) {
        all = (span){data, bytes};
        best = fastest_reader(&all, 1, threads);
    }
    return time_read(&best);
}

#include "bench/read_limit.h"

#include "bench/util.h"

enum { LINE = 64 };

/* Keeps the compiler from deleting the reads. */
static volatile uint64_t sink;

NBF_INLINE uint64_t read_streams(const uint8_t *data, size_t lines, const size_t streams,
                                 size_t ahead) {
    const size_t length = lines / streams * LINE;
    uint64_t sum = 0;
    for (size_t at = 0; at < length; at += LINE) {
        NBF_UNROLL
        for (size_t s = 0; s < streams; s++) {
            if (ahead && at + ahead < length)
                nbf_prefetch(data, (int64_t)(s * length + at + ahead));
            sum += data[s * length + at];
        }
    }
    for (size_t at = streams * length; at < lines * LINE; at += LINE) sum += data[at];
    return sum;
}

static uint64_t read_share(const reader *r, size_t share) {
    uint64_t sum = 0;
    for (const span *s = r->spans; s < r->spans + r->count; s++) {
        const size_t all = s->bytes / LINE, first = all * share / (size_t)r->threads;
        const size_t lines = all * (share + 1) / (size_t)r->threads - first,
                     ahead = (size_t)r->ahead;
        const uint8_t *data = (const uint8_t *)s->data + first * LINE;
        sum += r->streams == 1   ? read_streams(data, lines, 1, ahead)
               : r->streams == 2 ? read_streams(data, lines, 2, ahead)
               : r->streams == 4 ? read_streams(data, lines, 4, ahead)
                                 : read_streams(data, lines, 8, ahead);
    }
    return sum;
}

double time_read(const reader *r) {
    const double start = seconds_now();
    uint64_t sum = 0;
#ifdef _OPENMP
#pragma omp parallel for num_threads(r->threads) reduction(+ : sum)
#endif
    for (int share = 0; share < r->threads; share++) sum += read_share(r, (size_t)share);
    sink = sum;
    return seconds_now() - start;
}

/* Speeds drift, so each way is judged against the best so far, timed in turn. */
reader fastest_reader(const span *spans, size_t count, int threads) {
    enum { ROUNDS = 4 };
    static const int ways[][2] = {{1, 0}, {1, 4096}, {2, 0},    {2, 2048},
                                  {4, 0}, {4, 1024}, {4, 2048}, {8, 1024}};
    reader best = {spans, count, threads, 2, 4096};
    for (size_t i = 0; i < NBF_COUNT(ways); i++) {
        const reader other = {spans, count, threads, ways[i][0], ways[i][1]};
        int wins = 0;
        while (wins < ROUNDS && time_read(&other) < time_read(&best)) wins++;
        if (wins == ROUNDS) best = other;
    }
    return best;
}

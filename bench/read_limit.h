/* How fast this machine can read a set of buffers: the floor under any kernel that uses them. */
#ifndef NBF_BENCH_READ_LIMIT_H
#define NBF_BENCH_READ_LIMIT_H

#include <stddef.h>

typedef struct span {
    const void *data;
    size_t bytes;
} span;

typedef struct reader {
    const span *spans;
    size_t count;
    int threads;
    int streams; /* for each thread */
    int ahead;   /* bytes to prefetch; 0 for none */
} reader;

/* Tries several ways of reading, and keeps the fastest. */
reader fastest_reader(const span *spans, size_t count, int threads);

/* Touches every cache line once, with no arithmetic to speak of and no barrier between buffers. */
double time_read(const reader *r);

#endif

/* Runs the stages of an operation on the caller's pool, on OpenMP or on the calling thread. */
#ifndef NBF_THREADS_H
#define NBF_THREADS_H

#include <nibfold/matmul.h>

#include "runtime/work.h"

/* As in nbf_matmul_args. */
typedef struct nbf_threads {
    int count;
    nbf_parallel_for_fn *parallel_for;
    void *pool;
} nbf_threads;

/* The most threads that are allowed, and how many of `wanted` there really are. */
int nbf_thread_count(const nbf_threads *threads);
int nbf_usable_threads(const nbf_threads *threads, int wanted);

/* From `first` on, each after the one before has ended. None may be without cells. */
void nbf_run_stages(const nbf_threads *threads, nbf_work *first);

#endif

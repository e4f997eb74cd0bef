/* Runs a job on the caller's pool, on OpenMP or on the calling thread. */
#ifndef NBF_THREADS_H
#define NBF_THREADS_H

#include "kernels/matmul/schedule.h"

/* The most threads that `args` allows, and how many of `wanted` there really are. */
int nbf_thread_count(const nbf_matmul_args *args);
int nbf_usable_threads(const nbf_matmul_args *args, int wanted);

/* The workspace must be open. */
void nbf_run_job(const nbf_job *job);

#endif

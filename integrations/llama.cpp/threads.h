/* Running on ggml's threads, which we reach through the custom ops of its CPU back end. */
#ifndef NBF_LLAMA_THREADS_H
#define NBF_LLAMA_THREADS_H

#include "integrations/llama.cpp/backend.h"

#include <pthread.h>
#include <stdatomic.h>

/* Once, before any host is opened. Says why, if it fails. */
bool find_cpu_backend(void);

/* A CPU back end that has the threads of one of llama.cpp's contexts. */
typedef struct host {
    ggml_backend_t cpu; /* `own`, or llama.cpp's */
    ggml_backend_t own;
    ggml_threadpool_t pool;
    int pool_size;
} host;

bool open_host(host *h);
void set_host_threads(host *h, int count);
void close_host(host *h);

/* The threads that are inside a custom op, as a pool for nibfold. One leads, and the rest serve. */
typedef struct crew {
    _Alignas(64) atomic_size_t unclaimed;
    nbf_task_fn *task;
    void *job;
    atomic_uint events; /* counts the times that tasks were shared or done, or an op ended */
    atomic_int ops_ended, sleepers;
    _Alignas(64) atomic_size_t unfinished;
    pthread_mutex_t lock;
    pthread_cond_t alarm;
} crew;

#define NEW_CREW {.lock = PTHREAD_MUTEX_INITIALIZER, .alarm = PTHREAD_COND_INITIALIZER}

/* How many of an op's threads join the crew: no more than the machine has cores. */
int crew_size(int threads);

/* For the leader: an nbf_parallel_for_fn whose pool is a crew. */
void share_tasks(void *pool, nbf_task_fn *task, void *job, size_t count);

/* For the leader, when it has no more tasks to share in this op. */
void end_op(crew *c);

/* Takes tasks until the leader has ended the op of that index. */
void serve(crew *c, int op);

#endif

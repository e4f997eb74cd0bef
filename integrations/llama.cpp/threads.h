/* Running on ggml's threads, which we reach through the custom ops of its CPU back end. */
#ifndef NBF_LLAMA_THREADS_H
#define NBF_LLAMA_THREADS_H

#include "integrations/llama.cpp/backend.h"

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

/* How many of a custom op's threads join its crew: no more than the machine has cores. */
int crew_size(int threads);

#endif

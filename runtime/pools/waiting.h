/* How one thread waits for another: it spins for a while, and then sleeps. It must not merely
 * yield: beside a busy program, that forfeits a whole time slice at each wait. */
#ifndef NBF_WAITING_H
#define NBF_WAITING_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct nbf_waiters {
    atomic_size_t asleep;
    pthread_mutex_t lock;
    pthread_cond_t alarm;
} nbf_waiters;

#define NBF_NO_WAITERS {0, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER}

/* Returns once `ready` holds, or after a call to nbf_wake. `ready` reads atomics. */
void nbf_wait(nbf_waiters *waiters, bool (*ready)(const void *context), const void *context);

/* After a change to those atomics: wakes at least `count` of the sleepers, or else all. */
void nbf_wake(nbf_waiters *waiters, size_t count);

#endif

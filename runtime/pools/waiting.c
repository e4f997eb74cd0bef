#include "runtime/pools/waiting.h"

#include "base/compiler.h"
#include "base/process.h"

/* Nanoseconds of spinning, which span the gap between layers. On Zen 5, a tenth of this cost an
 * idle machine a seventh of its speed. A longer wait may be for a thread that has lost its core. */
enum { PATIENCE = 50000 };

void nbf_wait(nbf_waiters *w, bool (*ready)(const void *context), const void *context) {
    for (const int64_t start = nbf_nanoseconds(); nbf_nanoseconds() - start < PATIENCE; nbf_pause())
        if (ready(context)) return;
    pthread_mutex_lock(&w->lock);
    w->asleep++;
    if (!ready(context)) pthread_cond_wait(&w->alarm, &w->lock);
    w->asleep--;
    pthread_mutex_unlock(&w->lock);
}

/* A thread that has counted itself asleep holds the lock until it can hear the alarm. */
void nbf_wake(nbf_waiters *w, size_t count) {
    const size_t asleep = w->asleep;
    if (!asleep) return;
    pthread_mutex_lock(&w->lock);
    pthread_mutex_unlock(&w->lock);
    if (count >= asleep)
        pthread_cond_broadcast(&w->alarm);
    else
        while (count--) pthread_cond_signal(&w->alarm);
}

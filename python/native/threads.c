/* The threads that all calls share: the package's own, and PyTorch's. After an operation PyTorch's
 * spin for milliseconds, so any others would have to fight them for the cores. */
#include "python/native/native.h"

#include "runtime/pools/pool.h"

/* It grows under the GIL. */
static nbf_pool own = NBF_NEW_POOL;

/* torch_parallel_for, of PyTorch's stable C interface. */
typedef void range_fn(int64_t first, int64_t end, void *context);
typedef int32_t lender_fn(int64_t first, int64_t end, int64_t grain, range_fn *run, void *context);

static lender_fn *lender;

typedef struct call {
    nbf_task_fn *task;
    void *job;
} call;

static void run_range(int64_t first, int64_t end, void *context) {
    const call *c = context;
    for (int64_t i = first; i < end; i++) c->task(c->job, (size_t)i);
}

/* It fails only if `run_range` throws. */
static void run_lent(void *pool, nbf_task_fn *task, void *job, size_t count) {
    (void)pool;
    lender(0, (int64_t)count, 1, run_range, &(call){task, job});
}

void choose_pool(bool lent, nbf_parallel_for_fn **parallel_for, void **pool) {
    *parallel_for = lent ? run_lent : nbf_pool_run;
    *pool = &own;
}

int muster(bool lent, int threads) { return lent ? threads : nbf_pool_grow(&own, threads); }

METHOD(lend_threads) {
    void *address = NULL;
    if (!PyArg_ParseTuple(args, "O&", to_address, &address)) return NULL;
    memcpy((void *)&lender, (void *)&address, sizeof lender);
    Py_RETURN_NONE;
}

METHOD(after_fork) {
    own = (nbf_pool)NBF_NEW_POOL;
    Py_RETURN_NONE;
}

PyMethodDef thread_methods[] = {
    {"lend_threads", lend_threads, METH_VARARGS, NULL},
    {"after_fork", after_fork, METH_NOARGS, NULL},
    {0},
};

#include "integrations/llama.cpp/threads.h"

#include <unistd.h>

/* A build that loads its CPU back end exports none of these by name. */
static struct {
    ggml_backend_dev_t device;
    void *(*find)(ggml_backend_reg_t, const char *);
    ggml_backend_set_n_threads_t set_count;
    void (*set_pool)(ggml_backend_t, ggml_threadpool_t);
    ggml_threadpool_t (*new_pool)(struct ggml_threadpool_params *);
    void (*free_pool)(ggml_threadpool_t);
} cpu;

/* Not nbf_usable_cores: under a quota, a thread that is left out spends it spinning in ggml. */
static long cores;

/* With OpenMP, every CPU back end that a thread calls gets the same team. Without it, llama.cpp's
 * threads are a pool that spins between graphs, so any others would compete with them, and only the
 * CPU's back end is told of that pool. llama.cpp looks up the function that does so before each
 * graph, and then gives every back end its count. So we answer that lookup, and listen in. */
static const char set_pool_name[] = "ggml_backend_cpu_set_threadpool";

static _Thread_local struct {
    ggml_backend_t cpu;
    ggml_threadpool_t pool;
} overheard;

static void overhear_pool(ggml_backend_t backend, ggml_threadpool_t pool) {
    overheard.cpu = backend;
    overheard.pool = pool;
    cpu.set_pool(backend, pool);
}

static void *find_and_overhear(ggml_backend_reg_t reg, const char *name) {
    return strcmp(name, set_pool_name) == 0 ? AS_ADDRESS(overhear_pool) : cpu.find(reg, name);
}

static bool has_openmp(ggml_backend_reg_t reg) {
    ggml_backend_get_features_t features = NULL;
    *(void **)&features = cpu.find(reg, "ggml_backend_get_features");
    for (const struct ggml_backend_feature *f = features ? features(reg) : NULL; f && f->name; f++)
        if (strcmp(f->name, "OPENMP") == 0) return true;
    return false;
}

bool find_cpu_backend(void) {
    cpu.device = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    if (!cpu.device) {
        GGML_LOG_ERROR(NAME ": ggml's CPU back end must be loaded first\n");
        return false;
    }
    ggml_backend_reg_t reg = cpu.device->reg;
    cpu.find = reg->iface.get_proc_address;
    *(void **)&cpu.set_count = cpu.find(reg, "ggml_backend_set_n_threads");
    *(void **)&cpu.set_pool = cpu.find(reg, set_pool_name);
    *(void **)&cpu.new_pool = cpu.find(reg, "ggml_threadpool_new");
    *(void **)&cpu.free_pool = cpu.find(reg, "ggml_threadpool_free");
    if (!cpu.set_count || !cpu.set_pool || !cpu.new_pool || !cpu.free_pool) {
        GGML_LOG_ERROR(NAME ": ggml's CPU back end does not lend its threads\n");
        return false;
    }
#if defined(__GLIBC__) || defined(__APPLE__)
    cores = sysconf(_SC_NPROCESSORS_ONLN); /* musl would count only this thread's */
#endif
    if (!has_openmp(reg)) reg->iface.get_proc_address = find_and_overhear;
    return true;
}

bool open_host(host *h) {
    *h = (host){.own = ggml_backend_dev_init(cpu.device, NULL)};
    h->cpu = h->own;
    return h->own != NULL;
}

/* Without a pool, ggml makes one for each graph, and a token is many graphs. So a context that has
 * none is given ours. */
void set_host_threads(host *h, int count) {
    const bool has_pool = overheard.pool != NULL;
    if (overheard.cpu) h->cpu = overheard.cpu;
    overheard.cpu = NULL;
    overheard.pool = NULL;
    if (has_pool) return;
    if (count < 1) count = GGML_DEFAULT_N_THREADS;
    if (count != h->pool_size) {
        struct ggml_threadpool_params params = ggml_threadpool_params_default(count);
        cpu.set_pool(h->cpu, NULL);
        cpu.free_pool(h->pool);
        h->pool = cpu.new_pool(&params);
        h->pool_size = count;
    }
    cpu.set_pool(h->cpu, h->pool);
    cpu.set_count(h->cpu, count);
}

void close_host(host *h) {
    ggml_backend_free(h->own);
    cpu.free_pool(h->pool);
}

int crew_size(int threads) { return cores > 0 && cores < threads ? (int)cores : threads; }

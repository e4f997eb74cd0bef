#include "integrations/llama.cpp/load.h"

#include "runtime/pools/pool.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    MOST_PIECE = 2 << 20, /* a huge page, so that threads seldom wait for another to clear one */
    LEAST_SHARE = 128 << 10,
    MOST_THREADS = 8 /* llama.cpp gives its own count only after loading */
};

#ifdef __linux__
/* To drop a page that only this process has would wipe it. Bit 61 of its entry in the kernel's map
 * says that it is a file's, or shared. */
static bool can_drop(uint64_t entry) { return entry >> 61 & 1; }

/* llama.cpp locks a mapped file from its start, and not just the weights that stay in it. */
static void drop(char *pages, size_t bytes) {
    if (madvise(pages, bytes, MADV_DONTNEED) != 0 && munlock(pages, bytes) == 0)
        madvise(pages, bytes, MADV_DONTNEED);
}

static void drop_file_pages(const char *data, size_t bytes) {
    uint64_t entries[1024];
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), address = (uintptr_t)data;
    const size_t end = (address + bytes) / page;
    size_t first = (address + page - 1) / page;
    const int map = first < end ? open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC) : -1;
    if (map < 0) return;
    for (size_t count = 0; first < end; first += count) {
        count = MIN(end - first, sizeof entries / sizeof *entries);
        const size_t size = count * sizeof *entries;
        if (pread(map, entries, size, (off_t)(first * sizeof *entries)) != (ssize_t)size) break;
        for (size_t from = 0, to = 0; from < count; from = ++to) {
            while (to < count && can_drop(entries[to])) to++;
            if (to > from)
                drop((char *)data + ((first + from) * page - address), (to - from) * page);
        }
    }
    close(map);
}

static bool has_locked_memory(void) {
    char line[256];
    bool found = false;
    FILE *status = fopen("/proc/self/status", "re");
    while (status && !found && fgets(line, sizeof line, status))
        found = strncmp(line, "VmLck:", 6) == 0;
    if (status) fclose(status);
    return found && strtoul(line + 6, NULL, 10) > 0;
}
#else
static bool has_locked_memory(void) { return false; }

static void drop_file_pages(const char *data, size_t bytes) {
    (void)data;
    (void)bytes;
}
#endif

/* Pieces start at the multiples of their length, which is whole groups of rows. */
typedef struct load {
    nbf_weights *weights;
    const char *data;
    size_t offset, end, piece;
    atomic_size_t next;
} load;

static void pack_pieces(void *context, size_t worker) {
    (void)worker;
    load *l = context;
    for (size_t start = 0; (start = atomic_fetch_add(&l->next, l->piece)) < l->end;) {
        const size_t from = MAX(start, l->offset), bytes = MIN(start + l->piece, l->end) - from;
        const char *data = l->data + (from - l->offset);
        nbf_weights_write_gguf(l->weights, from, data, bytes, NULL);
        drop_file_pages(data, bytes);
    }
}

void load_blocks(nbf_weights *weights, size_t row_bytes, size_t offset, const void *data,
                 size_t bytes) {
    const size_t group = NBF_ROW_GROUP * row_bytes;
    const size_t cores = bytes < 2 * LEAST_SHARE ? 1 : (size_t)nbf_usable_cores();
    const size_t threads = MAX(1, MIN(MIN(cores, MOST_THREADS), bytes / LEAST_SHARE));
    const size_t piece = (MIN(bytes / threads, MOST_PIECE) / group + 1) * group;
    load l = {weights, data, offset, offset + bytes, piece, offset / piece * piece};
    nbf_pool pool = NBF_NEW_POOL;
    const int started = nbf_pool_grow(&pool, (int)threads);
    nbf_pool_run(&pool, pack_pieces, &l, (size_t)started);
    nbf_pool_end(&pool);
    /* A file may be in huge pages, which one thread maps again whole as another drops a part. */
    if (started > 1) drop_file_pages(data, bytes);
}

void lock_if_others_are(const void *weights, size_t bytes) {
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    if (has_locked_memory() && mlock(weights, bytes) != 0 && !atomic_flag_test_and_set(&warned))
        GGML_LOG_WARN(NAME ": could not lock the weights in memory: see ulimit -l\n");
}

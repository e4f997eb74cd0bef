#include "integrations/llama.cpp/load.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    HUGE_PAGE = 2 << 20,
    MOST_PIECE = HUGE_PAGE, /* so that threads seldom wait for one to clear a page */
    LEAST_SHARE = 128 << 10,
    MOST_THREADS = 8 /* llama.cpp gives its own count only after loading */
};

void *allocate_for_streaming(size_t bytes) {
    void *memory = NULL;
    if (posix_memalign(&memory, bytes < HUGE_PAGE ? NBF_ALIGNMENT : HUGE_PAGE, bytes) != 0)
        return NULL;
#ifdef MADV_HUGEPAGE
    if (bytes >= HUGE_PAGE) madvise(memory, bytes / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
#endif
    return memory;
}

#ifdef __linux__
/* To drop any other page would wipe it. Bit 61 of a page's entry marks a file's, or a shared one.
 */
static bool all_can_be_read_again(int page_map, size_t first, size_t end) {
    uint64_t entries[512];
    for (size_t count = 0; first < end; first += count) {
        count = MIN(end - first, sizeof entries / sizeof *entries);
        const size_t bytes = count * sizeof *entries;
        if (pread(page_map, entries, bytes, (off_t)(first * sizeof *entries)) != (ssize_t)bytes)
            return false;
        for (size_t i = 0; i < count; i++)
            if (!(entries[i] >> 61 & 1)) return false;
    }
    return true;
}

static void drop_file_pages(const char *data, size_t bytes) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), address = (uintptr_t)data;
    const size_t first = (address + page - 1) / page, end = (address + bytes) / page;
    const int page_map = first < end ? open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC) : -1;
    if (page_map < 0) return;
    if (all_can_be_read_again(page_map, first, end))
        madvise((char *)data + (first * page - address), (end - first) * page, MADV_DONTNEED);
    close(page_map);
}
#else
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

static void *pack_pieces(void *context) {
    load *l = context;
    for (size_t start = 0; (start = atomic_fetch_add(&l->next, l->piece)) < l->end;) {
        const size_t from = MAX(start, l->offset), bytes = MIN(start + l->piece, l->end) - from;
        const char *data = l->data + (from - l->offset);
        nbf_weights_write_gguf(l->weights, from, data, bytes, NULL);
        drop_file_pages(data, bytes);
    }
    return NULL;
}

void load_blocks(nbf_weights *weights, size_t row_bytes, size_t offset, const void *data,
                 size_t bytes) {
    const size_t group = NBF_ROW_GROUP * row_bytes;
    const size_t cores =
        bytes < 2 * LEAST_SHARE ? 1 : (size_t)MAX(1, sysconf(_SC_NPROCESSORS_ONLN));
    const size_t threads = MAX(1, MIN(MIN(cores, MOST_THREADS), bytes / LEAST_SHARE));
    const size_t piece = (MIN(bytes / threads, MOST_PIECE) / group + 1) * group;
    load l = {weights, data, offset, offset + bytes, piece, offset / piece * piece};
    pthread_t helpers[MOST_THREADS];
    size_t started = 0;
    while (started + 1 < threads && pthread_create(&helpers[started], NULL, pack_pieces, &l) == 0)
        started++;
    pack_pieces(&l);
    while (started) pthread_join(helpers[--started], NULL);
}

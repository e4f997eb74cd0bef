#include "integrations/llama.cpp/load.h"

#include "integrations/llama.cpp/system/system.h"
#include "runtime/pools/pool.h"

enum {
    MOST_PIECE = 2 << 20, /* a huge page, so that threads seldom wait for another to clear one */
    LEAST_SHARE = 128 << 10,
    MOST_THREADS = 8 /* llama.cpp gives its own count only after loading */
};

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

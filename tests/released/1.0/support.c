#include "tests/released/1.0/support.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

nbf_error *error;
const char *subject = "";

void fail(const char *file, int line, const char *what) {
    fprintf(stderr, "%s:%d: %s: %s\n", file, line, subject, what);
    exit(EXIT_FAILURE);
}

void check_digest(const char *file, int line, uint32_t actual, uint32_t expected) {
    char text[80];
    snprintf(text, sizeof text, "the digest is 0x%08" PRIx32 ", and was 0x%08" PRIx32 " in 1.0",
             actual, expected);
    if (actual != expected) fail(file, line, text);
}

void *guarded(size_t bytes) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), room = (bytes / page + 1) * page;
    uint8_t *start = mmap(NULL, room + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(start != MAP_FAILED && mprotect(start, room, PROT_READ | PROT_WRITE) == 0);
    return start + room - bytes;
}

static struct {
    const size_t *tag;
    size_t size;
} placed[4096];
static size_t placed_count;

void *place(const void *tagged, size_t bytes) {
    size_t *copy = memcpy(guarded(bytes), tagged, bytes);
    CHECK(placed_count < COUNT(placed));
    placed[placed_count].tag = copy;
    placed[placed_count++].size = *copy;
    return copy;
}

void check_tags(void) {
    for (size_t i = 0; i < placed_count; i++) CHECK(*placed[i].tag == placed[i].size);
}

uint8_t *noise(size_t bytes) {
    uint8_t *data = guarded(bytes);
    uint64_t state = bytes;
    for (size_t i = 0; i < bytes; i++) {
        state = state * 6364136223846793005u + 1;
        data[i] = (uint8_t)(state >> 56);
    }
    return data;
}

uint32_t digest(uint32_t so_far, const void *data, size_t bytes) {
    uint32_t hash = so_far ^ 0x811c9dc5u;
    for (size_t i = 0; i < bytes; i++) {
        uint8_t byte = 0;
        memcpy(&byte, (const uint8_t *)data + i, 1);
        hash = (hash ^ byte) * 0x01000193u;
    }
    return hash;
}

static uint32_t grid_digest(uint32_t so_far, const nbf_grid *grid) {
    const int64_t facts[] = {grid->type, grid->block[0], grid->block[1]};
    return grid->type ? digest(digest(so_far, facts, sizeof facts), grid->data, grid->bytes)
                      : so_far;
}

uint32_t tensor_digest(const nbf_tensor *t) {
    const int64_t facts[] = {t->type,     t->rank,        t->shape[0],
                             t->shape[1], t->offset_kind, t->order != NULL};
    const uint32_t codes = digest(digest(0, facts, sizeof facts), t->data, t->bytes);
    return grid_digest(grid_digest(codes, &t->scale), &t->offset);
}

const nbf_matmul_plan *add_buffers(const nbf_weights *w, nbf_matmul_args *args) {
    nbf_weights_info *info = NEW(nbf_weights_info);
    nbf_matmul_plan *plan = NEW(nbf_matmul_plan);
    OK(nbf_weights_describe(w, info, error));
    OK(nbf_matmul_query(w, args, plan, error));
    args->y = guarded((size_t)(args->m * info->n) * sizeof(float));
    args->workspace = guarded(plan->workspace_bytes);
    args->workspace_bytes = plan->workspace_bytes;
    return plan;
}

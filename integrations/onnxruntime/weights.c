/* A node's weights. Constants are packed once, at load: by a provider's kernel, as the runtime
 * offers them, so that it can free each node's before the next is packed.
 *
 * Before 1.32 the runtime does not tell a custom op in a subgraph that an outer graph's initializer
 * is a constant. The op sees it only in a run, like a weight that is computed: it keeps what it
 * first packs, and compares hashes. */
#include "integrations/onnxruntime/plugin.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { CHUNK = 256 << 10 };

OrtStatus *pack(const kernel *self, const nbf_buffer parts[INPUT_BIAS], nbf_weights **out) {
    const nbf_foreign weight = {.size = sizeof weight,
                                .scheme = NBF_SCHEME_MATMULNBITS,
                                .bits = (int)self->bits,
                                .n = self->n,
                                .k = self->k,
                                .block = self->block,
                                .codes = parts[INPUT_B],
                                .scales = parts[INPUT_SCALES],
                                .offsets = parts[INPUT_ZERO_POINTS],
                                .groups = parts[INPUT_G_IDX]};
    nbf_error error = NBF_INIT(nbf_error);
    nbf_tensor tensor = NBF_INIT(nbf_tensor);
    nbf_status status = nbf_import(&weight, &tensor, &error);
    if (status == NBF_OK) status = nbf_weights_pack(&tensor, NULL, out, &error);
    nbf_tensor_release(&tensor);
    return status_of(self, status, &error);
}

static void release_held(kernel *self) {
    for (size_t i = INPUT_B; i < INPUT_BIAS; i++) free((void *)self->held[i].data);
    memset(self->held, 0, sizeof self->held);
}

OrtStatus *hold_part(kernel *self, size_t index, const OrtValue *value) {
    if (self->weights || self->held[index].data) return NULL;
    operand input;
    ORT_TRY(read_operand(self, value, &input));
    ORT_TRY(check_input(self, index, &input));
    const nbf_buffer part = input.buffer;
    void *copy = malloc(part.bytes + 1);
    if (!copy) return no_memory(self->api);
    if (part.data) memcpy(copy, part.data, part.bytes);
    self->held[index] = (nbf_buffer){part.type, copy, part.bytes};
    for (size_t i = INPUT_B; i < INPUT_BIAS; i++)
        if (self->has_input[i] && !self->held[i].data) return NULL;
    OrtStatus *status = pack(self, self->held, &self->weights);
    release_held(self);
    return status;
}

typedef struct hashing {
    const nbf_buffer *parts;
    _Atomic uint64_t sum;
} hashing;

/* Each task takes the same chunk of every part. */
static void hash_chunk(void *opaque, size_t index) {
    hashing *h = opaque;
    const size_t start = index * CHUNK;
    for (const nbf_buffer *part = &h->parts[INPUT_B]; part < &h->parts[INPUT_BIAS]; part++) {
        if (start >= part->bytes) continue;
        const size_t left = part->bytes - start, seed = start + (size_t)(part - h->parts);
        h->sum += XXH3_64bits_withSeed((const char *)part->data + start,
                                       left < CHUNK ? left : CHUNK, seed);
    }
}

static OrtStatus *hash_parts(const pool *threads, const nbf_buffer parts[INPUT_BIAS],
                             uint64_t *out) {
    hashing h = {.parts = parts};
    size_t longest = 0;
    for (size_t i = INPUT_B; i < INPUT_BIAS; i++)
        if (parts[i].bytes > longest) longest = parts[i].bytes;
    ORT_TRY(threads->node->api->KernelContext_ParallelFor(threads->context, hash_chunk,
                                                          longest / CHUNK + 1, 0, &h));
    *out = h.sum;
    return NULL;
}

static bool keep_if_first(kernel *self, first_seen seen) {
    first_seen *none = NULL, *kept = self->first ? NULL : malloc(sizeof *kept);
    if (!kept) return false;
    *kept = seen;
    if (atomic_compare_exchange_strong(&self->first, &none, kept)) return true;
    free(kept);
    return false;
}

OrtStatus *weights_for_run(pool *threads, const nbf_weights **weights, nbf_weights **own) {
    kernel *self = threads->node;
    *weights = self->weights;
    *own = NULL;
    if (*weights) return NULL;
    nbf_buffer parts[INPUT_BIAS];
    memcpy(parts, self->held, sizeof parts);
    for (size_t i = INPUT_B; i < INPUT_BIAS; i++) {
        if (parts[i].data) continue;
        operand input;
        ORT_TRY(read_input(self, threads->context, i, &input));
        parts[i] = input.buffer;
    }
    first_seen now = {0};
    ORT_TRY(hash_parts(threads, parts, &now.hash));
    const first_seen *first = self->first;
    if (first && first->hash == now.hash) {
        now = *first;
    } else {
        ORT_TRY(pack(self, parts, &now.weights));
        if (!keep_if_first(self, now)) *own = now.weights;
    }
    *weights = now.weights;
    return NULL;
}

void release_weights(kernel *self) {
    first_seen *first = self->first;
    if (first) nbf_weights_destroy(first->weights);
    free(first);
    nbf_weights_destroy(self->weights);
    release_held(self);
}

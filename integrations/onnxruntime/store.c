#include "integrations/onnxruntime/store.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

typedef struct stored {
    XXH128_hash_t key;
    nbf_weights *weights;
    struct stored *next;
} stored;

static XXH128_hash_t key_of(const recipe *from) {
    XXH128_hash_t hashes[PARTS + 1];
    for (int i = 0; i < PARTS; i++)
        hashes[i] = XXH128(from->parts[i].data, from->parts[i].bytes, from->parts[i].type);
    hashes[PARTS] = XXH128(from->facts, from->fact_bytes, 0);
    return XXH128(hashes, sizeof hashes, 0);
}

static OrtStatus *add(const site *at, const recipe *from, XXH128_hash_t key) {
    stored *entry = malloc(sizeof *entry);
    if (!entry) return no_memory(at->api);
    *entry = (stored){.key = key, .next = at->session->store};
    nbf_error error = NBF_INIT(nbf_error);
    nbf_tensor tensor = NBF_INIT(nbf_tensor);
    nbf_status status = from->make(from, &tensor, &error);
    if (status == NBF_OK) status = nbf_weights_pack(&tensor, NULL, &entry->weights, &error);
    nbf_tensor_release(&tensor);
    if (status == NBF_OK)
        at->session->store = entry;
    else
        free(entry);
    return status_of(at, status, &error);
}

static const nbf_weights *find(const session *owner, XXH128_hash_t key) {
    for (const stored *entry = owner->store; entry; entry = entry->next)
        if (XXH128_isEqual(entry->key, key)) return entry->weights;
    return NULL;
}

OrtStatus *find_or_pack(const site *at, const recipe *from, const nbf_weights **out) {
    const XXH128_hash_t key = key_of(from);
    pthread_mutex_lock(&at->session->lock);
    OrtStatus *status = find(at->session, key) ? NULL : add(at, from, key);
    *out = find(at->session, key);
    pthread_mutex_unlock(&at->session->lock);
    return status;
}

void empty_store(session *owner) {
    for (stored *entry = NULL; (entry = owner->store); free(entry)) {
        owner->store = entry->next;
        nbf_weights_destroy(entry->weights);
    }
}

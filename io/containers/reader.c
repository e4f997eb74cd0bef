/* Adds one file's tensors to the contents. */
#include "io/containers/packed.h"
#include "io/containers/safetensors.h"

#include <stdlib.h>

/* The keys of a split GGUF must say what its name does: nothing else leads to the other parts. */
static nbf_status check_part(const nbf_gguf_keys *keys, const nbf_shard *shard, nbf_error *error) {
    if (keys->parts <= 1 || (keys->parts == shard->count && keys->part == shard->number - 1))
        return NBF_OK;
    return NBF_FAIL(error, NBF_INVALID,
                    "its keys say that it is part %" PRIu64 " of %" PRId64
                    ", but it is not named so: all parts are needed, as NAME-%05" PRIu64
                    "-of-%05" PRId64 ".gguf",
                    (uint64_t)keys->part + 1, keys->parts, (uint64_t)keys->part + 1, keys->parts);
}

static nbf_status read_gguf(nbf_contents *c, const nbf_file *file, const nbf_shard *shard,
                            nbf_error *error) {
    nbf_gguf_keys keys;
    NBF_TRY(nbf_gguf_read(file, &c->stored, &keys, error));
    NBF_TRY(check_part(&keys, shard, error));
    if (c->keys.data) return NBF_OK;
    c->keys = keys;
    return nbf_attach(c, NBF_GGUF_KEYS_NAME,
                      &(nbf_stored){.file = file, .data = keys.data, .bytes = keys.bytes}, error);
}

static nbf_status read_safetensors(nbf_contents *c, const nbf_file *file, nbf_error *error) {
    const size_t first = c->stored.count;
    json_t *metadata = NULL;
    NBF_TRY(nbf_safetensors_read(file, &c->stored, &metadata, error));
    const bool merged = !json_is_object(metadata) || json_object_update(c->metadata, metadata) == 0;
    const nbf_status status = merged ? nbf_read_packed_file(c, file, metadata, first, error)
                                     : nbf_no_memory(json_object_size(metadata), error);
    json_decref(metadata);
    return status;
}

/* Drops the tensors, from `first` on, that the index takes from another shard. */
static void drop_other_copies(nbf_stored_list *list, size_t first, const nbf_shard *shard) {
    size_t kept = first;
    for (size_t i = first; i < list->count; i++) {
        const char *owner = nbf_json_text(shard->weight_map, list->items[i].name);
        if (*owner && strcmp(owner, shard->name) != 0)
            free(list->items[i].name);
        else
            list->items[kept++] = list->items[i];
    }
    list->count = kept;
}

nbf_status nbf_read_file(nbf_contents *c, const nbf_file *file, const nbf_shard *shard,
                         nbf_error *error) {
    const size_t first = c->stored.count;
    NBF_TRY_IN(nbf_is_gguf(file) ? read_gguf(c, file, shard, error)
                                 : read_safetensors(c, file, error),
               error, "%s", file->path);
    drop_other_copies(&c->stored, first, shard);
    for (size_t i = first; i < c->stored.count; i++) {
        const char *name = c->stored.items[i].name;
        const nbf_stored *earlier = nbf_find_stored(c, name);
        if (earlier)
            return NBF_FAIL(error, NBF_INVALID, "%s: tensor %s: the name is taken already, in %s",
                            file->path, name, earlier->file->path);
        if (json_object_set_new_nocheck(c->places, name, json_integer((json_int_t)i)))
            return nbf_no_memory(strlen(name), error);
    }
    return NBF_OK;
}

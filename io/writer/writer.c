/* Writes a safetensors file. Tensors go to the file as they come; committing moves them up to make
 * room for the header. */
#include "io/containers/checksums.h"
#include "io/containers/packed.h"
#include "io/containers/safetensors.h"
#include "io/system/replacement.h"

#include <stdlib.h>

struct nbf_writer {
    nbf_replacement file;
    size_t bytes;
    json_t *header, *metadata;
    bool packed; /* it has checksums */
    char *sums;
    size_t sums_bytes, sums_room;
    bool closed; /* committed, or failed part of the way through a tensor */
};

static nbf_status start(nbf_writer *w, const char *path, nbf_error *error) {
    NBF_TRY(nbf_replacement_open(&w->file, path, error));
    w->header = json_object();
    w->metadata = json_object();
    if (!w->header || !w->metadata) return nbf_no_memory(sizeof *w, error);
    if (!w->packed) return NBF_OK;
    NBF_TRY(nbf_json_set(w->header, NBF_METADATA_KEY, json_incref(w->metadata), error));
    NBF_TRY(nbf_json_set(w->metadata, NBF_HEADER_SUM_KEY, json_string("0000000000000000"), error));
    return nbf_json_set(w->metadata, NBF_VERSION_KEY, json_string(NBF_FILE_VERSION), error);
}

static nbf_status create(bool packed, const char *path, nbf_writer **out, nbf_error *error) {
    NBF_CLEAR_HANDLE(out, error);
    NBF_TRY(nbf_require(path, "path", error));
    nbf_writer *w = calloc(1, sizeof *w);
    if (!w) return nbf_no_memory(sizeof *w, error);
    w->packed = packed;
    const nbf_status status = start(w, path, error);
    if (status == NBF_OK)
        *out = w;
    else
        nbf_writer_destroy(w);
    return status;
}

nbf_status nbf_writer_create(const char *path, nbf_writer **out, nbf_error *error) {
    return create(false, path, out, error);
}

nbf_status nbf_writer_create_packed(const char *path, nbf_writer **out, nbf_error *error) {
    return create(true, path, out, error);
}

void nbf_writer_destroy(nbf_writer *w) {
    if (!w) return;
    nbf_replacement_close(&w->file);
    json_decref(w->header);
    json_decref(w->metadata);
    free(w->sums);
    free(w);
}

static nbf_status check_open(const nbf_writer *w, nbf_error *error) {
    NBF_TRY(nbf_require(w, "writer", error));
    if (!w->closed) return NBF_OK;
    return NBF_FAIL(error, NBF_INVALID, "%s: the writer has committed or failed", w->file.path);
}

static nbf_status need_packed(const nbf_writer *w, const char *name, nbf_error *error) {
    if (w->packed) return NBF_OK;
    return NBF_FAIL(error, NBF_INVALID, "%s needs a writer from nbf_writer_create_packed", name);
}

static nbf_status check_free(const nbf_writer *w, const char *name, nbf_error *error) {
    json_error_t problem = {0}; /* Jansson sets no code for want of memory */
    json_t *text = json_pack_ex(&problem, 0, "s", name);
    json_decref(text);
    if (!text && json_error_code(&problem) != json_error_invalid_utf8)
        return nbf_no_memory(strlen(name), error);
    if (!text) return NBF_FAIL(error, NBF_INVALID, "tensor %s: its name is not UTF-8", name);
    if (!json_object_get(w->header, name)) return NBF_OK;
    return NBF_FAIL(error, NBF_INVALID, "tensor %s: the name is taken", name);
}

static nbf_status check_tensor(const nbf_writer *w, const char *name, int rank, nbf_error *error) {
    NBF_TRY(nbf_require(name, "name", error));
    if (strcmp(name, NBF_METADATA_KEY) == 0 || nbf_starts_with(name, NBF_PADDING_NAME) ||
        (w->packed && nbf_starts_with(name, NBF_ATTACHMENT_NAME)))
        return NBF_FAIL(error, NBF_INVALID, "tensor %s: the name is reserved", name);
    if (rank < 0 || rank > NBF_MAX_RANK)
        return NBF_FAIL(error, NBF_INVALID, "tensor %s: rank %d is not in [0, %d]", name, rank,
                        NBF_MAX_RANK);
    return check_free(w, name, error);
}

static nbf_status add_checksum(nbf_writer *w, const nbf_raw *t, nbf_error *error) {
    if (w->sums_bytes == w->sums_room) {
        const size_t room = 2 * w->sums_room + NBF_SUM_DIGITS;
        char *sums = realloc(w->sums, room);
        if (!sums) return nbf_no_memory(room, error);
        w->sums = sums;
        w->sums_room = room;
    }
    nbf_write_checksum(t->data, t->bytes, w->sums + w->sums_bytes);
    w->sums_bytes += NBF_SUM_DIGITS;
    return NBF_OK;
}

static nbf_status append(nbf_writer *w, const nbf_raw *t, nbf_error *error) {
    if (json_object_size(w->header) - w->packed >= NBF_MAX_TENSORS)
        return NBF_FAIL(error, NBF_UNSUPPORTED, "%s: more than the limit of %d tensors",
                        w->file.path, NBF_MAX_TENSORS);
    json_t *shape = json_array();
    int failed = 0;
    for (int axis = 0; axis < t->rank; axis++)
        failed |= json_array_append_new(shape, json_integer(t->shape[axis]));
    const size_t at = w->bytes;
    w->bytes += t->bytes;
    json_t *record = json_pack("{s:s, s:O, s:[I, I]}", "dtype", t->format, "shape", shape,
                               "data_offsets", (json_int_t)at, (json_int_t)w->bytes);
    json_decref(shape);
    NBF_TRY(nbf_json_set(w->header, t->name, record, error));
    if (failed) return nbf_no_memory(sizeof *t, error);
    if (w->packed) NBF_TRY(add_checksum(w, t, error));
    return nbf_replacement_write(&w->file, t->data, t->bytes, at, error);
}

static nbf_raw as_bytes(const char *name, const void *data, size_t bytes) {
    return (nbf_raw){.name = name,
                     .format = "U8",
                     .rank = 1,
                     .shape = {(int64_t)bytes},
                     .data = data,
                     .bytes = bytes};
}

/* safetensors allows no gaps, so padding is a tensor. The writer closes if this fails. */
static nbf_status add(nbf_writer *w, nbf_raw t, size_t alignment, nbf_error *error) {
    static const uint8_t zeros[NBF_ALIGNMENT];
    char name[64];
    snprintf(name, sizeof name, NBF_PADDING_NAME "%zu", w->bytes);
    const nbf_raw padding = as_bytes(name, zeros, (0 - w->bytes) % alignment);
    w->closed = true;
    if (padding.bytes) NBF_TRY(append(w, &padding, error));
    NBF_TRY(append(w, &t, error));
    w->closed = false;
    return NBF_OK;
}

/* Adds a tensor as bytes, with a record under `key_start`: the text `leading`, and its shape. */
static nbf_status add_with_record(nbf_writer *w, const nbf_raw *t, const char *key_start,
                                  const char *leading, nbf_error *error) {
    char record[24 * (2 + NBF_MAX_RANK)];
    size_t used = (size_t)snprintf(record, sizeof record, "%s", leading);
    for (int axis = 0; axis < t->rank; axis++)
        used += (size_t)snprintf(record + used, sizeof record - used, " %" PRId64, t->shape[axis]);
    NBF_TRY(nbf_json_set(w->metadata, NBF_VERSION_KEY, json_string(NBF_FILE_VERSION), error));
    char *key = nbf_text("%s%s", key_start, t->name);
    if (!key) return nbf_no_memory(strlen(t->name), error);
    const nbf_status status = nbf_json_set(w->metadata, key, json_string(record), error);
    free(key);
    NBF_TRY(status);
    return add(w, as_bytes(t->name, t->data, t->bytes), NBF_ALIGNMENT, error);
}

/* The largest power of two that divides its size suits its elements, and arrays of one size need no
 * padding between them. */
static size_t alignment_of_array(size_t bytes) {
    const size_t bits = bytes | NBF_ALIGNMENT;
    return bytes ? bits & (0 - bits) : 1;
}

static nbf_status add_array(nbf_writer *w, const nbf_raw *t, nbf_stored *stored, nbf_error *error) {
    NBF_TRY(nbf_require(t->format, "format", error));
    NBF_TRY_IN(nbf_safetensors_check(stored, t->format, error), error, "tensor %s", t->name);
    return add(w, *t, w->packed ? alignment_of_array(t->bytes) : 1, error);
}

static nbf_status add_gguf(nbf_writer *w, const nbf_raw *t, nbf_stored *stored, nbf_error *error) {
    NBF_TRY(need_packed(w, "a tensor from GGUF", error));
    NBF_TRY_IN(nbf_stored_check_shape(stored, error), error, "tensor %s", t->name);
    NBF_TRY_IN(nbf_gguf_measure(stored, error), error, "tensor %s", t->name);
    if (t->ggml_type < 0 || stored->bytes != t->bytes)
        return NBF_FAIL(error, NBF_INVALID, "tensor %s: %s of shape %s does not take %zu bytes",
                        t->name, stored->format, NBF_SHAPE_TEXT(t), t->bytes);
    char type[16];
    snprintf(type, sizeof type, "%d", t->ggml_type);
    return add_with_record(w, t, NBF_GGUF_KEY, type, error);
}

nbf_status nbf_writer_add_raw(nbf_writer *w, const nbf_raw *raw, nbf_error *error) {
    nbf_raw t;
    NBF_TRY(check_open(w, error));
    NBF_TRY(NBF_READ_TAGGED(&t, raw, "raw", error));
    NBF_TRY(check_tensor(w, t.name, t.rank, error));
    if (t.bytes) NBF_TRY(nbf_require(t.data, "the array's data", error));
    nbf_stored stored = {.rank = t.rank, .bytes = t.bytes, .ggml_type = t.ggml_type};
    memcpy(stored.shape, t.shape, sizeof t.shape);
    return (t.from_gguf ? add_gguf : add_array)(w, &t, &stored, error);
}

static nbf_raw raw_of(const nbf_model_entry *e, const void *data, size_t bytes) {
    nbf_raw t = {.size = sizeof t,
                 .name = e->name,
                 .format = e->format,
                 .rank = e->rank,
                 .data = data,
                 .bytes = bytes};
    memcpy(t.shape, e->shape, sizeof t.shape);
    return t;
}

nbf_status nbf_writer_add_array(nbf_writer *w, const nbf_model_entry *entry, nbf_error *error) {
    nbf_model_entry e;
    NBF_TRY(NBF_READ_TAGGED(&e, entry, "entry", error));
    const nbf_raw t = raw_of(&e, e.array, e.bytes);
    return nbf_writer_add_raw(w, &t, error);
}

nbf_status nbf_writer_add_weights(nbf_writer *w, const nbf_model_entry *entry,
                                  const nbf_weights *weights, nbf_error *error) {
    nbf_model_entry e;
    nbf_weights_info info = NBF_INIT(nbf_weights_info);
    NBF_TRY(check_open(w, error));
    NBF_TRY(NBF_READ_TAGGED(&e, entry, "entry", error));
    NBF_TRY(check_tensor(w, e.name, e.rank, error));
    NBF_TRY(nbf_weights_describe(weights, &info, error));
    if (!info.packed)
        return NBF_FAIL(error, NBF_INVALID,
                        "tensor %s: borrowed weights and views have no packed bytes", e.name);
    if ((unsigned)e.role > NBF_ROLE_TIED_EMBEDDING || (unsigned)e.orientation > NBF_KN)
        return NBF_FAIL(error, NBF_INVALID, "tensor %s: role %d or orientation %d is unknown",
                        e.name, (int)e.role, (int)e.orientation);
    if (e.rank == 0) {
        e.rank = 2;
        e.shape[e.orientation == NBF_KN] = info.n;
        e.shape[e.orientation == NBF_NK] = info.k;
    }
    NBF_TRY_IN(nbf_check_packed_shape(&e, &info, error), error, "tensor %s", e.name);
    char leading[32];
    snprintf(leading, sizeof leading, "%d %d", (int)e.role, (int)e.orientation);
    const nbf_raw t = raw_of(&e, info.packed, info.bytes);
    return add_with_record(w, &t, NBF_WEIGHT_KEY, leading, error);
}

nbf_status nbf_writer_attach(nbf_writer *w, const char *name, const void *data, size_t bytes,
                             nbf_error *error) {
    NBF_TRY(check_open(w, error));
    NBF_TRY(nbf_require(name, "name", error));
    if (bytes) NBF_TRY(nbf_require(data, "data", error));
    NBF_TRY(need_packed(w, "an attachment", error));
    char *tensor = nbf_text(NBF_ATTACHMENT_NAME "%s", name);
    if (!tensor) return nbf_no_memory(strlen(name), error);
    nbf_status status = check_free(w, tensor, error);
    if (status == NBF_OK) status = add(w, as_bytes(tensor, data, bytes), 1, error);
    free(tensor);
    return status;
}

/* The length, and then the JSON with spaces up to the alignment of the data. */
static nbf_status insert_header(nbf_writer *w, char **json, nbf_error *error) {
    const size_t used = strlen(*json),
                 room = (size_t)nbf_round_up((int64_t)(used + sizeof(uint64_t)), NBF_ALIGNMENT);
    const uint64_t length = room - sizeof length;
    char *text = realloc(*json, length);
    if (!text) return nbf_no_memory(length, error);
    *json = text;
    memset(text + used, ' ', length - used);
    NBF_TRY_IN(nbf_json_check_limits(text, length, error), error,
               "%s: its header could not be read again", w->file.path);
    if (w->packed) nbf_seal_file_header(text, length);
    NBF_TRY(nbf_replacement_shift(&w->file, w->bytes, room, error));
    NBF_TRY(nbf_replacement_write(&w->file, &length, sizeof length, 0, error));
    return nbf_replacement_write(&w->file, text, length, sizeof length, error);
}

nbf_status nbf_writer_commit(nbf_writer *w, nbf_error *error) {
    NBF_TRY(check_open(w, error));
    w->closed = true;
    if (w->packed)
        NBF_TRY(nbf_json_set(w->metadata, NBF_TENSOR_SUMS_KEY,
                             json_stringn(w->sums ? w->sums : "", w->sums_bytes), error));
    if (json_object_size(w->metadata))
        NBF_TRY(nbf_json_set(w->header, NBF_METADATA_KEY, json_incref(w->metadata), error));
    char *json = nbf_json_dump(w->header);
    if (!json)
        return NBF_FAIL(error, NBF_NO_MEMORY, "%s: out of memory for its header", w->file.path);
    const nbf_status status = insert_header(w, &json, error);
    free(json);
    NBF_TRY(status);
    return nbf_replacement_commit(&w->file, error);
}

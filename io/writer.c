/* Writes a safetensors file. Tensors go to a temporary file as they come; committing moves them up
 * to make room for the header, and renames the file over its target. */
#include "io/model.h"
#include "io/safetensors.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

struct nbf_writer {
    char *path, *temporary; /* `temporary` is NULL once there is no such file */
    int descriptor;
    size_t bytes;
    json_t *header, *metadata;
    bool closed; /* committed, or failed to write */
};

static nbf_status fail(nbf_writer *w, nbf_error *error) {
    w->closed = true;
    return NBF_FAIL(error, NBF_IO, "%s: %s", w->path, strerror(errno));
}

static nbf_status transfer(nbf_writer *w, bool writing, void *data, size_t bytes, size_t at,
                           nbf_error *error) {
    for (size_t done = 0; done < bytes;) {
        const size_t piece = (size_t)nbf_min((int64_t)(bytes - done), 1 << 30);
        const off_t place = (off_t)(at + done);
        const ssize_t moved = writing ? pwrite(w->descriptor, (char *)data + done, piece, place)
                                      : pread(w->descriptor, (char *)data + done, piece, place);
        if (moved == 0) errno = EIO;
        if (moved <= 0 && errno != EINTR) return fail(w, error);
        if (moved > 0) done += (size_t)moved;
    }
    return NBF_OK;
}

static nbf_status start(nbf_writer *w, const char *path, nbf_error *error) {
    static atomic_uint attempts;
    struct stat facts;
    w->path = strdup(path);
    w->header = json_object();
    w->metadata = json_object();
    if (!w->path || !w->header || !w->metadata) return nbf_no_memory(strlen(path), error);
    if (stat(path, &facts) == 0 && !S_ISREG(facts.st_mode))
        return NBF_FAIL(error, NBF_IO, "%s: not a regular file", path);
    while (w->descriptor < 0) {
        char *name =
            nbf_text("%s.part-%ld-%u", path, (long)getpid(), atomic_fetch_add(&attempts, 1));
        if (!name) return nbf_no_memory(strlen(path), error);
        w->descriptor = open(name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        const nbf_status status = w->descriptor < 0 && errno != EEXIST ? fail(w, error) : NBF_OK;
        if (w->descriptor < 0)
            free(name);
        else
            w->temporary = name;
        NBF_TRY(status);
    }
    return NBF_OK;
}

nbf_status nbf_writer_create(const char *path, nbf_writer **out, nbf_error *error) {
    NBF_TRY(nbf_require(out, "out", error));
    *out = NULL;
    NBF_TRY(nbf_require(path, "path", error));
    nbf_writer *w = malloc(sizeof *w);
    if (!w) return nbf_no_memory(sizeof *w, error);
    *w = (nbf_writer){.descriptor = -1};
    const nbf_status status = start(w, path, error);
    if (status == NBF_OK)
        *out = w;
    else
        nbf_writer_destroy(w);
    return status;
}

void nbf_writer_destroy(nbf_writer *w) {
    if (!w) return;
    if (w->descriptor >= 0) close(w->descriptor);
    if (w->temporary) unlink(w->temporary);
    json_decref(w->header);
    json_decref(w->metadata);
    free(w->temporary);
    free(w->path);
    free(w);
}

static nbf_status check_open(const nbf_writer *w, nbf_error *error) {
    NBF_TRY(nbf_require(w, "writer", error));
    return w->closed
               ? NBF_FAIL(error, NBF_INVALID, "%s: the writer has committed or failed", w->path)
               : NBF_OK;
}

static nbf_status accept_entry(const nbf_writer *w, const nbf_model_entry *entry,
                               nbf_model_entry *e, nbf_error *error) {
    NBF_TRY(check_open(w, error));
    NBF_TRY(NBF_READ_TAGGED(e, entry, "entry", error));
    NBF_TRY(nbf_require(e->name, "name", error));
    json_t *text = json_string(e->name);
    json_decref(text);
    if (!text) return NBF_FAIL(error, NBF_INVALID, "tensor %s: its name is not UTF-8", e->name);
    if (json_object_get(w->header, e->name) || strcmp(e->name, "__metadata__") == 0 ||
        strncmp(e->name, NBF_PADDING_NAME, strlen(NBF_PADDING_NAME)) == 0)
        return NBF_FAIL(error, NBF_INVALID, "tensor %s: the name is taken or reserved", e->name);
    if (e->rank < 0 || e->rank > NBF_MAX_RANK)
        return NBF_FAIL(error, NBF_INVALID, "tensor %s: rank %d is not in [0, %d]", e->name,
                        e->rank, NBF_MAX_RANK);
    return NBF_OK;
}

static nbf_status append(nbf_writer *w, const nbf_model_entry *e, nbf_error *error) {
    json_t *shape = json_array();
    int failed = 0;
    for (int axis = 0; axis < e->rank; axis++)
        failed |= json_array_append_new(shape, json_integer(e->shape[axis]));
    json_t *record =
        json_pack("{s:s, s:o, s:[I, I]}", "dtype", e->format, "shape", shape, "data_offsets",
                  (json_int_t)w->bytes, (json_int_t)w->bytes + (json_int_t)e->bytes);
    if (json_object_set_new(w->header, e->name, record) || failed) {
        w->closed = true;
        return nbf_no_memory(strlen(e->name), error);
    }
    w->bytes += e->bytes;
    return transfer(w, true, (void *)e->array, e->bytes, w->bytes - e->bytes, error);
}

static nbf_status append_bytes(nbf_writer *w, const char *name, const void *data, size_t bytes,
                               nbf_error *error) {
    return append(w,
                  &(nbf_model_entry){.name = name,
                                     .format = "U8",
                                     .rank = 1,
                                     .shape = {(int64_t)bytes},
                                     .array = data,
                                     .bytes = bytes},
                  error);
}

nbf_status nbf_writer_add_array(nbf_writer *w, const nbf_model_entry *entry, nbf_error *error) {
    nbf_model_entry e;
    NBF_TRY(accept_entry(w, entry, &e, error));
    NBF_TRY(nbf_require(e.format, "format", error));
    if (e.bytes) NBF_TRY(nbf_require(e.array, "array", error));
    nbf_stored stored = {.rank = e.rank, .bytes = e.bytes};
    memcpy(stored.shape, e.shape, sizeof e.shape);
    NBF_TRY_IN(nbf_safetensors_check(&stored, e.format, error), error, "tensor %s", e.name);
    return append(w, &e, error);
}

static nbf_status add_record(nbf_writer *w, const nbf_model_entry *e, nbf_error *error) {
    char record[24 * (2 + NBF_MAX_RANK)];
    size_t used =
        (size_t)snprintf(record, sizeof record, "%d %d", (int)e->role, (int)e->orientation);
    for (int axis = 0; axis < e->rank; axis++)
        used += (size_t)snprintf(record + used, sizeof record - used, " %" PRId64, e->shape[axis]);
    char *key = nbf_text(NBF_WEIGHT_KEY "%s", e->name);
    w->closed = !key ||
                json_object_set_new(w->metadata, NBF_VERSION_KEY, json_string(NBF_FILE_VERSION)) ||
                json_object_set_new(w->metadata, key, json_string(record));
    free(key);
    return w->closed ? nbf_no_memory(sizeof record, error) : NBF_OK;
}

nbf_status nbf_writer_add_weights(nbf_writer *w, const nbf_model_entry *entry,
                                  const nbf_weights *weights, nbf_error *error) {
    static const uint8_t zeros[NBF_ALIGNMENT];
    nbf_model_entry e;
    nbf_weights_info info = NBF_INIT(nbf_weights_info);
    NBF_TRY(accept_entry(w, entry, &e, error));
    NBF_TRY(nbf_weights_describe(weights, &info, error));
    if (!info.packed)
        return NBF_FAIL(error, NBF_INVALID, "tensor %s: borrowed weights have no packed bytes",
                        e.name);
    if ((unsigned)e.role > NBF_ROLE_TIED_EMBEDDING || (unsigned)e.orientation > NBF_KN)
        return NBF_FAIL(error, NBF_INVALID, "tensor %s: role %d or orientation %d is unknown",
                        e.name, (int)e.role, (int)e.orientation);
    if (e.rank == 0) {
        e.rank = 2;
        e.shape[e.orientation == NBF_KN] = info.n;
        e.shape[e.orientation == NBF_NK] = info.k;
    }
    NBF_TRY_IN(nbf_check_packed_shape(&e, &info, error), error, "tensor %s", e.name);
    NBF_TRY(add_record(w, &e, error));
    if (w->bytes % NBF_ALIGNMENT) { /* safetensors allows no gaps */
        char name[64];
        snprintf(name, sizeof name, NBF_PADDING_NAME "%zu", w->bytes);
        NBF_TRY(append_bytes(w, name, zeros, NBF_ALIGNMENT - w->bytes % NBF_ALIGNMENT, error));
    }
    return append_bytes(w, e.name, info.packed, info.bytes, error);
}

/* `buffer` has room for `piece` bytes, and for the header. */
static nbf_status insert_header(nbf_writer *w, const char *text, size_t room, uint8_t *buffer,
                                size_t piece, nbf_error *error) {
    for (size_t end = w->bytes; end > 0;) {
        const size_t bytes = end < piece ? end : piece;
        end -= bytes;
        NBF_TRY(transfer(w, false, buffer, bytes, end, error));
        NBF_TRY(transfer(w, true, buffer, bytes, end + room, error));
    }
    const uint64_t length = room - sizeof length;
    memset(buffer, ' ', room);
    memcpy(buffer, &length, sizeof length);
    for (size_t i = 0; text[i]; i++) buffer[sizeof length + i] = (uint8_t)text[i];
    return transfer(w, true, buffer, room, 0, error);
}

nbf_status nbf_writer_commit(nbf_writer *w, nbf_error *error) {
    NBF_TRY(check_open(w, error));
    w->closed = true;
    const bool complete = !json_object_size(w->metadata) ||
                          json_object_set(w->header, "__metadata__", w->metadata) == 0;
    char *text = complete ? json_dumps(w->header, JSON_COMPACT) : NULL;
    const size_t room = text ? (size_t)nbf_round_up((int64_t)strlen(text) + 8, NBF_ALIGNMENT) : 0,
                 piece = room + (1 << 20);
    uint8_t *buffer = text ? malloc(piece) : NULL;
    const nbf_status status =
        buffer ? insert_header(w, text, room, buffer, piece, error) : nbf_no_memory(piece, error);
    free(buffer);
    free(text);
    NBF_TRY(status);
    if (fsync(w->descriptor) != 0 || rename(w->temporary, w->path) != 0) return fail(w, error);
    free(w->temporary);
    w->temporary = NULL;
    return NBF_OK;
}

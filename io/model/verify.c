/* A pass over all of a packed file, against its checksums. */
#include "io/containers/checksums.h"
#include "io/model/model.h"

nbf_status nbf_model_verify(const nbf_model *model, nbf_error *error) {
    enum { EVICTED_FROM = 1 << 20 }; /* bytes */
    NBF_TRY(nbf_require(model, "model", error));
    const nbf_contents *c = &model->contents;
    const nbf_file *file = c->files;
    char names[sizeof error->message] = "";
    size_t damaged = 0;
    for (size_t i = 0; i < c->stored.count; i++) {
        const nbf_stored *s = &c->stored.items[i];
        if (!*s->checksum)
            return NBF_FAIL(error, NBF_UNSUPPORTED, "%s: the file has no checksums", s->file->path);
        const bool whole = nbf_is_intact(s);
        if (s->bytes >= EVICTED_FROM) nbf_system_evict(s->data, s->bytes);
        if (whole) continue;
        const size_t used = strlen(names);
        snprintf(names + used, sizeof names - used, "%s%s", damaged ? ", " : "", s->name);
        if (!damaged++) file = s->file;
    }
    if (damaged)
        return NBF_FAIL(error, NBF_INVALID, "%s: the checksum is wrong for %zu tensor%s: %s",
                        file->path, damaged, damaged > 1 ? "s" : "", names);
    if (c->overlong)
        return NBF_FAIL(error, NBF_INVALID,
                        "%s: the file has bytes after its last tensor, which no checksum covers",
                        c->overlong->path);
    if (json_object_get(c->metadata, NBF_HEADER_SUM_KEY)) return NBF_OK;
    return NBF_FAIL(error, NBF_UNSUPPORTED, "%s: the file has no checksums", file->path);
}

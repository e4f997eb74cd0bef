#include "io/checksums.h"

#include "io/packed.h"

/* As a header alone, so that programs have nothing more to link. */
#define XXH_INLINE_ALL
#include <xxhash.h>

static const char header_start[] = "{\"" NBF_METADATA_KEY "\":{\"" NBF_HEADER_SUM_KEY "\":\"";

enum { SUM_AT = sizeof header_start - 1, SUMMED_FROM = SUM_AT + NBF_SUM_DIGITS };

void nbf_write_checksum(const void *data, size_t bytes, char *digits) {
    uint64_t sum = XXH3_64bits(data, bytes);
    for (int i = NBF_SUM_DIGITS; i-- > 0; sum >>= 4) digits[i] = "0123456789abcdef"[sum & 15];
}

static bool has_checksum(const void *data, size_t bytes, const char *digits) {
    char actual[NBF_SUM_DIGITS];
    nbf_write_checksum(data, bytes, actual);
    return memcmp(actual, digits, sizeof actual) == 0;
}

void nbf_seal_file_header(char *json, size_t bytes) {
    assert(bytes > SUMMED_FROM && memcmp(json, header_start, SUM_AT) == 0);
    nbf_write_checksum(json + SUMMED_FROM, bytes - SUMMED_FROM, json + SUM_AT);
}

nbf_status nbf_read_checksums(nbf_model *m, const nbf_file *file, const json_t *metadata,
                              size_t first, nbf_error *error) {
    const json_t *sums = json_object_get(metadata, NBF_TENSOR_SUMS_KEY);
    if (!sums && !json_object_get(metadata, NBF_HEADER_SUM_KEY)) return NBF_OK;
    uint64_t bytes = 0;
    memcpy(&bytes, file->data, sizeof bytes);
    const char *json = (const char *)file->data + sizeof bytes;
    if (bytes <= SUMMED_FROM || memcmp(json, header_start, SUM_AT) != 0 ||
        !has_checksum(json + SUMMED_FROM, bytes - SUMMED_FROM, json + SUM_AT) ||
        json_string_length(sums) != (m->stored.count - first) * NBF_SUM_DIGITS)
        return NBF_FAIL(error, NBF_INVALID, "the header is damaged: its checksum is wrong");
    size_t covered = sizeof bytes + bytes;
    for (size_t i = first; i < m->stored.count; i++) {
        nbf_stored *s = &m->stored.items[i];
        memcpy(s->checksum, json_string_value(sums) + s->ordinal * NBF_SUM_DIGITS, NBF_SUM_DIGITS);
        covered += s->bytes;
    }
    if (covered < file->bytes) m->overlong = file;
    return NBF_OK;
}

nbf_status nbf_check_attachment(const nbf_stored *a, nbf_error *error) {
    if (!*a->checksum || has_checksum(a->data, a->bytes, a->checksum)) return NBF_OK;
    return NBF_FAIL(error, NBF_INVALID,
                    "tensor " NBF_ATTACHMENT_NAME "%s is damaged: its checksum is wrong", a->name);
}

nbf_status nbf_model_verify(const nbf_model *model, nbf_error *error) {
    enum { EVICTED_FROM = 1 << 20 }; /* bytes */
    NBF_TRY(nbf_require(model, "model", error));
    const nbf_file *file = model->files;
    char names[sizeof error->message] = "";
    size_t damaged = 0;
    for (size_t i = 0; i < model->stored.count; i++) {
        const nbf_stored *s = &model->stored.items[i];
        if (!*s->checksum)
            return NBF_FAIL(error, NBF_UNSUPPORTED, "%s: the file has no checksums", s->file->path);
        const bool whole = has_checksum(s->data, s->bytes + s->padding, s->checksum);
        if (s->bytes >= EVICTED_FROM) nbf_system_evict(s->data, s->bytes);
        if (whole) continue;
        const size_t used = strlen(names);
        snprintf(names + used, sizeof names - used, "%s%s", damaged ? ", " : "", s->name);
        if (!damaged++) file = s->file;
    }
    if (damaged)
        return NBF_FAIL(error, NBF_INVALID, "%s: the checksum is wrong for %zu tensor%s: %s",
                        file->path, damaged, damaged > 1 ? "s" : "", names);
    if (model->overlong)
        return NBF_FAIL(error, NBF_INVALID,
                        "%s: the file has bytes after its last tensor, which no checksum covers",
                        model->overlong->path);
    if (json_object_get(model->metadata, NBF_HEADER_SUM_KEY)) return NBF_OK;
    return NBF_FAIL(error, NBF_UNSUPPORTED, "%s: the file has no checksums", file->path);
}

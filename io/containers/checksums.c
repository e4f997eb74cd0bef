#include "io/containers/checksums.h"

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

nbf_status nbf_read_checksums(const nbf_file *file, const json_t *metadata, nbf_stored_list *list,
                              size_t first, const nbf_file **overlong, nbf_error *error) {
    const json_t *sums = json_object_get(metadata, NBF_TENSOR_SUMS_KEY);
    if (!sums && !json_object_get(metadata, NBF_HEADER_SUM_KEY)) return NBF_OK;
    uint64_t bytes = 0;
    memcpy(&bytes, file->data, sizeof bytes);
    const char *json = (const char *)file->data + sizeof bytes;
    if (bytes <= SUMMED_FROM || memcmp(json, header_start, SUM_AT) != 0 ||
        !has_checksum(json + SUMMED_FROM, bytes - SUMMED_FROM, json + SUM_AT) ||
        json_string_length(sums) != (list->count - first) * NBF_SUM_DIGITS)
        return NBF_FAIL(error, NBF_INVALID, "the header is damaged: its checksum is wrong");
    size_t covered = sizeof bytes + bytes;
    for (size_t i = first; i < list->count; i++) {
        nbf_stored *s = &list->items[i];
        memcpy(s->checksum, json_string_value(sums) + s->ordinal * NBF_SUM_DIGITS, NBF_SUM_DIGITS);
        covered += s->bytes;
    }
    if (covered < file->bytes) *overlong = file;
    return NBF_OK;
}

bool nbf_is_intact(const nbf_stored *s) {
    return has_checksum(s->data, s->bytes + s->padding, s->checksum);
}

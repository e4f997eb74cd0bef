#include "io/containers/packed.h"

#include "io/containers/checksums.h"

#include <stdlib.h>

/* `*record` is "" if the tensor has none. */
static nbf_status find_record(const json_t *metadata, const char *start, const char *name,
                              const char **record, nbf_error *error) {
    char *key = nbf_text("%s%s", start, name);
    if (!key) return nbf_no_memory(strlen(name), error);
    *record = nbf_json_text(metadata, key);
    free(key);
    return NBF_OK;
}

/* A record is `leading` numbers and then a shape. Returns its rank, which is negative if the record
 * is damaged. */
static int read_record(const char *record, int64_t *numbers, int leading, int64_t *shape) {
    int count = 0;
    for (char *end = NULL; *record; record = end, count++) {
        const int64_t number = strtoll(record, &end, 10);
        if (end == record || number < 0 || count == leading + NBF_MAX_RANK) return -1;
        *(count < leading ? &numbers[count] : &shape[count - leading]) = number;
    }
    return count - leading;
}

static nbf_status damaged(const char *record, nbf_error *error) {
    return NBF_FAIL(error, NBF_INVALID, "its record \"%s\" is damaged", record);
}

/* "ROLE ORIENTATION LENGTH..." */
nbf_status nbf_read_weight_record(const json_t *metadata, nbf_model_entry *about,
                                  nbf_error *error) {
    const char *record = NULL;
    int64_t numbers[2] = {0};
    NBF_TRY(find_record(metadata, NBF_WEIGHT_KEY, about->name, &record, error));
    if (!*record) return NBF_OK;
    about->packed = true;
    about->rank = read_record(record, numbers, 2, about->shape);
    if (about->rank < 1 || numbers[0] > NBF_ROLE_TIED_EMBEDDING || numbers[1] > NBF_KN)
        return damaged(record, error);
    about->role = (nbf_role)numbers[0];
    about->orientation = (nbf_orientation)numbers[1];
    return NBF_OK;
}

/* "GGML_TYPE LENGTH..." */
static nbf_status restore_gguf(const json_t *metadata, nbf_stored *s, nbf_error *error) {
    const char *record = NULL;
    NBF_TRY(find_record(metadata, NBF_GGUF_KEY, s->name, &record, error));
    if (!*record) return NBF_OK;
    const size_t bytes = s->bytes;
    int64_t type = 0;
    memset(s->shape, 0, sizeof s->shape);
    s->rank = read_record(record, &type, 1, s->shape);
    if (s->rank < 0 || type > INT32_MAX) return damaged(record, error);
    s->ggml_type = (int)type;
    s->type = NBF_TYPE_DEFAULT;
    NBF_TRY(nbf_stored_check_shape(s, error));
    NBF_TRY(nbf_gguf_measure(s, error));
    /* A release that did not know the type took its padding along. */
    s->padding = bytes - s->bytes;
    return s->bytes <= bytes ? NBF_OK : damaged(record, error);
}

static nbf_status take_attachment(nbf_contents *c, const nbf_stored *s, nbf_error *error) {
    const char *name = s->name + strlen(NBF_ATTACHMENT_NAME);
    NBF_TRY(nbf_attach(c, name, s, error));
    if (strcmp(name, NBF_GGUF_KEYS_NAME) != 0) return NBF_OK;
    NBF_TRY(nbf_check_attachment(&c->attachments.items[c->attachments.count - 1], error));
    NBF_TRY_IN(nbf_gguf_scan_keys(s->data, s->bytes, 0, &c->keys, error), error, "%s", name);
    return NBF_OK;
}

nbf_status nbf_read_packed_file(nbf_contents *c, const nbf_file *file, const json_t *metadata,
                                size_t first, nbf_error *error) {
    const char *version = nbf_json_text(metadata, NBF_VERSION_KEY);
    if (*version && strcmp(version, NBF_FILE_VERSION) != 0)
        return NBF_FAIL(error, NBF_UNSUPPORTED,
                        "packed file version %s: this release reads version " NBF_FILE_VERSION,
                        version);
    NBF_TRY(nbf_read_checksums(file, metadata, &c->stored, first, &c->overlong, error));
    for (size_t i = first; *version && i < c->stored.count; i++) {
        nbf_stored *s = &c->stored.items[i];
        const bool attached = *s->checksum && nbf_starts_with(s->name, NBF_ATTACHMENT_NAME);
        s->hidden = attached || nbf_starts_with(s->name, NBF_PADDING_NAME);
        if (attached) NBF_TRY(take_attachment(c, s, error));
        NBF_TRY_IN(restore_gguf(metadata, s, error), error, "tensor %s", s->name);
    }
    return NBF_OK;
}

nbf_status nbf_check_packed_shape(const nbf_model_entry *about, const nbf_weights_info *info,
                                  nbf_error *error) {
    bool fits = about->rank >= 1 && about->rank <= NBF_MAX_RANK;
    const int k_axis = about->rank - (about->orientation == NBF_KN && about->rank > 1 ? 2 : 1);
    int64_t count = 1;
    for (int axis = 0; fits && axis < about->rank; axis++)
        fits = about->shape[axis] > 0 && nbf_multiply_sizes(count, about->shape[axis], &count);
    if (fits && count == info->n * info->k && about->shape[k_axis] == info->k) return NBF_OK;
    return NBF_FAIL(error, NBF_INVALID,
                    "shape %s does not fit weights with N %" PRId64 " and K %" PRId64,
                    NBF_SHAPE_TEXT(about), info->n, info->k);
}

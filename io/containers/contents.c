#include "io/containers/contents.h"

#include "io/containers/checksums.h"

#include <stdlib.h>

nbf_status nbf_contents_init(nbf_contents *c, nbf_error *error) {
    *c = (nbf_contents){.places = json_object(), .metadata = json_object()};
    return c->places && c->metadata ? NBF_OK : nbf_no_memory(sizeof *c, error);
}

void nbf_contents_release(nbf_contents *c) {
    json_decref(c->places);
    json_decref(c->metadata);
    free(c->metadata_text);
    nbf_stored_free(&c->stored);
    nbf_stored_free(&c->attachments);
    nbf_file_unmap_all(c->files);
}

nbf_status nbf_attach(nbf_contents *c, const char *name, const nbf_stored *source,
                      nbf_error *error) {
    return nbf_stored_add(&c->attachments, source, name, strlen(name), error);
}

const nbf_stored *nbf_find_attachment(const nbf_contents *c, const char *name) {
    for (size_t i = 0; i < c->attachments.count; i++)
        if (strcmp(c->attachments.items[i].name, name) == 0) return &c->attachments.items[i];
    return NULL;
}

nbf_status nbf_check_attachment(const nbf_stored *a, nbf_error *error) {
    if (!*a->checksum || nbf_is_intact(a)) return NBF_OK;
    return NBF_FAIL(error, NBF_INVALID,
                    "tensor " NBF_ATTACHMENT_NAME "%s is damaged: its checksum is wrong", a->name);
}

nbf_status nbf_in_attachment(const nbf_stored *a, nbf_status status, nbf_error *error) {
    if (a->data != a->file->data) nbf_add_context(error, status, "%s", a->name);
    nbf_add_context(error, status, "%s", a->file->path);
    return status;
}

nbf_status nbf_parse_attachment(const nbf_contents *c, const char *name, json_t **out,
                                nbf_error *error) {
    const nbf_stored *a = nbf_find_attachment(c, name);
    *out = NULL;
    if (!a) return NBF_OK;
    NBF_TRY_IN(nbf_check_attachment(a, error), error, "%s", a->file->path);
    return nbf_in_attachment(a, nbf_json_parse_edited((const char *)a->data, a->bytes, out, error),
                             error);
}

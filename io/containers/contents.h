/* What a model's files hold, by name. */
#ifndef NBF_IO_CONTENTS_H
#define NBF_IO_CONTENTS_H

#include "io/containers/gguf.h"

typedef struct nbf_contents {
    nbf_file *files; /* all that were read */
    nbf_stored_list stored, attachments;
    json_t *places;           /* from a stored tensor's name to its index */
    json_t *metadata;         /* of all the safetensors files */
    char *metadata_text;      /* the same, if it is an attachment */
    nbf_gguf_keys keys;       /* of the first GGUF file, or of the one that was packed */
    const nbf_file *overlong; /* one that has checksums, and bytes after all that they cover */
} nbf_contents;

/* Whatever this returns, pass `c` to nbf_contents_release. */
nbf_status nbf_contents_init(nbf_contents *c, nbf_error *error);
void nbf_contents_release(nbf_contents *c);

/* Where a file stands among the model's. All zero if it stands alone. */
typedef struct nbf_shard {
    const json_t *weight_map; /* of the index that names it */
    const char *name;         /* as that does */
    int64_t number, count;    /* in its own name */
} nbf_shard;

/* reader.c: adds the tensors of a mapped file. */
nbf_status nbf_read_file(nbf_contents *c, const nbf_file *file, const nbf_shard *shard,
                         nbf_error *error);

/* The attachment that holds GGUF's keys, and how a packed file's names for attachments start. */
#define NBF_GGUF_KEYS_NAME "gguf.keys"
#define NBF_ATTACHMENT_NAME "nibfold.attachment."

/* Attaches the bytes of `source`. */
nbf_status nbf_attach(nbf_contents *c, const char *name, const nbf_stored *source,
                      nbf_error *error);

/* One that has no checksum passes. */
nbf_status nbf_check_attachment(const nbf_stored *attachment, nbf_error *error);

/* Names the attachment in the message, if `status` is a failure, and returns that. */
nbf_status nbf_in_attachment(const nbf_stored *attachment, nbf_status status, nbf_error *error);

/* `*out` is NULL if there is no such attachment. */
nbf_status nbf_parse_attachment(const nbf_contents *c, const char *name, json_t **out,
                                nbf_error *error);

/* NULL if there is none, here and in the next. */
const nbf_stored *nbf_find_attachment(const nbf_contents *c, const char *name);

NBF_INLINE nbf_stored *nbf_find_stored(const nbf_contents *c, const char *name) {
    const json_t *place = json_object_get(c->places, name);
    return place ? &c->stored.items[json_integer_value(place)] : NULL;
}

#endif

/* What makes a safetensors file a packed one. docs/formats.md specifies it. */
#ifndef NBF_IO_PACKED_H
#define NBF_IO_PACKED_H

#include "io/containers/contents.h"

/* In the metadata: the key of the version, and how the key of a tensor's record starts. */
#define NBF_VERSION_KEY "nibfold"
#define NBF_WEIGHT_KEY "nibfold."
#define NBF_GGUF_KEY "nibfold-gguf."
#define NBF_FILE_VERSION "1"

/* How the names start of tensors that only align the next. */
#define NBF_PADDING_NAME "nibfold.padding."

NBF_INLINE bool nbf_is_packed(const json_t *metadata) {
    return *nbf_json_text(metadata, NBF_VERSION_KEY);
}

/* For the tensors from `first` on, which came with `metadata`: reads their checksums, takes out the
 * attachments and the padding, and gives GGUF's blocks their type and shape back. */
nbf_status nbf_read_packed_file(nbf_contents *c, const nbf_file *file, const json_t *metadata,
                                size_t first, nbf_error *error);

/* If the tensor of that name is a packed weight, sets `packed`, the role, the orientation and the
 * shape. */
nbf_status nbf_read_weight_record(const json_t *metadata, nbf_model_entry *about, nbf_error *error);

/* Checks that an entry's shape and orientation can describe the weights. */
nbf_status nbf_check_packed_shape(const nbf_model_entry *about, const nbf_weights_info *info,
                                  nbf_error *error);

#endif

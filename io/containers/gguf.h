/* The GGUF container, versions 2 and 3. */
#ifndef NBF_IO_GGUF_H
#define NBF_IO_GGUF_H

#include "io/containers/gguf_keys.h"
#include "io/containers/stored.h"

NBF_INLINE bool nbf_is_gguf(const nbf_file *file) {
    return file->bytes >= 4 && memcmp(file->data, "GGUF", 4) == 0;
}

nbf_status nbf_gguf_read_keys(const nbf_file *file, nbf_gguf_keys *keys, nbf_error *error);

/* The same, and appends the file's tensors to `list`. */
nbf_status nbf_gguf_read(const nbf_file *file, nbf_stored_list *list, nbf_gguf_keys *keys,
                         nbf_error *error);

/* From a checked shape and `ggml_type`, sets the format, and the size if the type is known. */
nbf_status nbf_gguf_measure(nbf_stored *tensor, nbf_error *error);

#endif

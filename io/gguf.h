/* The GGUF container, versions 2 and 3. */
#ifndef NBF_IO_GGUF_H
#define NBF_IO_GGUF_H

#include "io/file.h"

NBF_INLINE bool nbf_is_gguf(const nbf_file *file) {
    return file->bytes >= 4 && memcmp(file->data, "GGUF", 4) == 0;
}

/* Appends the file's tensors to `list`. */
nbf_status nbf_gguf_read(const nbf_file *file, nbf_stored_list *list, nbf_error *error);

#endif

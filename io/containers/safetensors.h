/* The safetensors container: a 64-bit length, that much JSON, then the tensors' bytes. */
#ifndef NBF_IO_SAFETENSORS_H
#define NBF_IO_SAFETENSORS_H

#include "io/containers/json.h"
#include "io/containers/stored.h"

/* Appends the file's tensors to `list`. `*metadata` receives its __metadata__, or NULL. */
nbf_status nbf_safetensors_read(const nbf_file *file, nbf_stored_list *list, json_t **metadata,
                                nbf_error *error);

/* Checks a tensor's shape and size against a dtype, and sets its format and type. */
nbf_status nbf_safetensors_check(nbf_stored *tensor, const char *dtype, nbf_error *error);

#endif

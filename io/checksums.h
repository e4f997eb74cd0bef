/* The checksums of a packed file: XXH3's 64 bits, each as 16 hexadecimal digits. */
#ifndef NBF_IO_CHECKSUMS_H
#define NBF_IO_CHECKSUMS_H

#include "io/json.h"
#include "io/stored.h"

/* In the metadata. The first is of all the header that follows it, and the header begins with it.
 * The second has every tensor's, in the order of the header. */
#define NBF_HEADER_SUM_KEY "nibfold-header"
#define NBF_TENSOR_SUMS_KEY "nibfold-tensors"

enum { NBF_SUM_DIGITS = sizeof((nbf_stored *)0)->checksum };

/* Writes the digits, and no zero after them. */
void nbf_write_checksum(const void *data, size_t bytes, char *digits);

/* Fills in the checksum of a header's JSON, padding included. */
void nbf_seal_file_header(char *json, size_t bytes);

/* If the metadata has checksums, checks the header, and gives the file's tensors, which are
 * those from `first` on, theirs. */
nbf_status nbf_read_checksums(nbf_model *model, const nbf_file *file, const json_t *metadata,
                              size_t first, nbf_error *error);

/* For an attachment that is about to be parsed. One that has no checksum passes. */
nbf_status nbf_check_attachment(const nbf_stored *attachment, nbf_error *error);

#endif

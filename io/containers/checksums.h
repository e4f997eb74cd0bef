/* The checksums of a packed file: XXH3's 64 bits, each as 16 hexadecimal digits. */
#ifndef NBF_IO_CHECKSUMS_H
#define NBF_IO_CHECKSUMS_H

#include "io/containers/json.h"
#include "io/containers/stored.h"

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
 * those from `first` on, theirs. Sets `*overlong` to the file if it has bytes that none covers. */
nbf_status nbf_read_checksums(const nbf_file *file, const json_t *metadata, nbf_stored_list *list,
                              size_t first, const nbf_file **overlong, nbf_error *error);

/* For a tensor that has a checksum. */
bool nbf_is_intact(const nbf_stored *tensor);

#endif

/* The file that pack or dequantize writes. However the program ends, no part of it is left. */
#ifndef NBF_CLI_OUTPUT_H
#define NBF_CLI_OUTPUT_H

#include "cli/commands.h"

typedef nbf_status writer_maker(const char *path, nbf_writer **out, nbf_error *error);

/* Ends the program if a packed source is damaged, or the output is no place to write. */
void check_conversion(const request *r);

nbf_writer *begin_output(const request *r, writer_maker *make);

/* Call this before work on each entry. */
void next_entry(const request *r, const char *what, size_t index);

/* Call this once an entry's bytes have been read. */
void evict_after(const request *r, size_t bytes_read);

/* Names a weight that cannot be read, and says what becomes of it. It costs no other. */
void note_unread(size_t index, nbf_status status, const char *problem, bool copied);

bool is_unread(size_t index);

/* Commits the file and returns the exit status. It fails instead if no tensor was read or, where
 * copies suffice, if all are damaged. */
int finish_output(const request *r, bool copies_suffice);

/* Adds an entry's stored tensors as they are. */
void copy_entry(const request *r, size_t index);

void report_non_finite(const nbf_model_entry *e);

#endif

/* What `inspect` shows of each entry, in a table or in JSON. */
#ifndef NBF_CLI_ROWS_H
#define NBF_CLI_ROWS_H

#include "cli/commands.h"

typedef struct row {
    nbf_model_entry entry;
    const char *orientation; /* NULL if it has none */
    double bits;
    const char *kernel; /* "" if it is not multiplied */
} row;

row row_of(const request *r, size_t index);

/* inspect_json.c */
void print_json(const request *r);

/* Frees what row_of has learned of kernels. False if it met damage. */
bool forget_kernels(void);

#endif

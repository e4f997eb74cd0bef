/* What `inspect` shows of each entry, in a table or in JSON. */
#ifndef NBF_CLI_INSPECT_H
#define NBF_CLI_INSPECT_H

#include "cli/commands.h"

typedef struct row {
    nbf_model_entry entry;
    const char *orientation; /* NULL if it has none */
    double bits;
    const char *kernel; /* "" if it is not multiplied */
} row;

row row_of(const request *r, size_t index);

void print_json(const request *r);

/* The kernel that a readable entry gets for one row of int8 activations, until the next call. If
 * its data turns out to be damaged, this says so and gives "". */
const char *kernel_of(const request *r, size_t index);

/* Frees what kernel_of has learned. False if it met damage. */
bool forget_kernels(void);

#endif

/* Reads the vectors that tests/golden/README.md describes, from NIBFOLD_GOLDEN_DIR if it is set. */
#ifndef NBF_TESTS_GOLDEN_H
#define NBF_TESTS_GOLDEN_H

#include "tests/support/files.h"
#include "tests/support/tensors.h"

typedef struct table {
    size_t rows, columns;
    char **cells; /* the header, then each row */
} table;

/* All of it is scratch memory. */
typedef struct golden {
    const char *folder;
    table cases, tensors;
    contents file;
    size_t row; /* 0 before the first case */
} golden;

golden open_golden(const char *kind);

/* For a kind that other folders need not have: falls back to ours. */
golden open_optional_golden(const char *kind);

/* For a kind of ours that is only a table. */
golden open_golden_table(const char *kind);

const char *golden_path(const golden *g, const char *name);

/* Moves to the next case. A set with no cases fails the test. */
bool next_case(golden *g);

const char *golden_text(const golden *g, const char *column);
int64_t golden_number(const golden *g, const char *column);
int golden_list(const golden *g, const char *column, int64_t *values);
nbf_type golden_type(const golden *g, const char *column); /* 0 for "-" */

/* Up to the first character that is no part of "1,-2,3". Returns the count. */
int parse_list(const char *text, int64_t *values);

/* A field of the case as a plain array, aligned; `data` is NULL if it has none. An empty `field`
 * means the case's own name. Types that nibfold lacks are 0. */
nbf_tensor golden_field(const golden *g, const char *field);

#endif

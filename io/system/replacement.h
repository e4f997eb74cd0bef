/* A file that is written beside its target, and takes the target's place all at once. */
#ifndef NBF_IO_REPLACEMENT_H
#define NBF_IO_REPLACEMENT_H

#include "io/system/file.h"

typedef struct nbf_replacement {
    char *path;      /* as the caller gave it, for messages */
    char *target;    /* where that leads */
    char *temporary; /* NULL once there is no such file */
    nbf_handle file;
} nbf_replacement;

/* Whatever this returns, pass `r` to nbf_replacement_close. */
nbf_status nbf_replacement_open(nbf_replacement *r, const char *path, nbf_error *error);

nbf_status nbf_replacement_write(nbf_replacement *r, const void *data, size_t bytes, size_t at,
                                 nbf_error *error);

/* Moves the first `bytes` of the file up by `distance`. */
nbf_status nbf_replacement_shift(nbf_replacement *r, size_t bytes, size_t distance,
                                 nbf_error *error);

nbf_status nbf_replacement_commit(nbf_replacement *r, nbf_error *error);

/* Removes the file, unless it was committed. */
void nbf_replacement_close(nbf_replacement *r);

#endif

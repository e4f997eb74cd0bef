/* Model files. These functions are in a library of their own, nibfold_io, which needs Jansson.
 * nibfold.h states the conventions. */
#ifndef NIBFOLD_IO_H
#define NIBFOLD_IO_H

#include <nibfold/weights.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The tensors of a checkpoint, mapped read-only. Immutable, so threads may share it. */
typedef struct nbf_model nbf_model;

typedef struct nbf_model_options {
    size_t size;
    bool force_orientation; /* dense linear layers lie as `orientation` says, whatever the files do
                             */
    nbf_orientation orientation;
} nbf_model_options;

/* Opens a safetensors file, and reads the config.json beside it if there is one. Only headers are
 * read. The files must not shrink while they are open. `options` may be NULL. */
NBF_API nbf_status nbf_model_open(const char *path, const nbf_model_options *options,
                                  nbf_model **out, nbf_error *error);

NBF_API void nbf_model_destroy(nbf_model *model); /* NULL is allowed */

/* Entries are numbered from 0, in the order in which they are stored. */
NBF_API size_t nbf_model_count(const nbf_model *model);

NBF_API nbf_status nbf_model_find(const nbf_model *model, const char *name, size_t *index,
                                  nbf_error *error);

/* What a tensor is for, judging by its name and the model's configuration. */
typedef enum nbf_role {
    NBF_ROLE_OTHER = 0,
    NBF_ROLE_LINEAR = 1,
    NBF_ROLE_EMBEDDING = 2,
    NBF_ROLE_TIED_EMBEDDING = 3 /* the output layer too */
} nbf_role;

/* The strings live as long as the model. */
typedef struct nbf_model_entry {
    size_t size;
    const char *name;   /* as in the file: it may hold control characters */
    const char *format; /* as the file's own tools name it, such as "BF16" */
    int rank;
    int64_t shape[NBF_MAX_RANK];
    nbf_role role;
    nbf_orientation orientation;
    const char *orientation_reason; /* files do not record it: this says what it rests on */
    size_t bytes;                   /* in the files */
} nbf_model_entry;

NBF_API nbf_status nbf_model_describe(const nbf_model *model, size_t index, nbf_model_entry *entry,
                                      nbf_error *error);

/* An entry as a tensor, exactly. It may borrow from the model, which must then outlive it. A
 * format that nibfold lacks gives NBF_UNSUPPORTED and does not affect the other entries. */
NBF_API nbf_status nbf_model_tensor(const nbf_model *model, size_t index, nbf_tensor *out,
                                    nbf_error *error);

#ifdef __cplusplus
}
#endif
#endif

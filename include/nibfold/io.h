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

/* Opens a GGUF or safetensors file, a set of shards (by its index or by any shard), or a folder
 * that holds one of those, with the config.json beside it. Only headers are read. The files must
 * not shrink while they are open. `options` may be NULL. */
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

/* One tensor; the codes, scales and zero points of a quantized weight make one entry, with the name
 * and shape of the dense weight. The pointers live as long as the model. */
typedef struct nbf_model_entry {
    size_t size;
    const char *name;   /* as in the file: it may hold control characters */
    const char *file;   /* the path of the file that holds it */
    const char *format; /* such as "BF16", "Q4_K", "GPTQ-4" or "nibfold-i4" */
    int rank;
    int64_t shape[NBF_MAX_RANK]; /* of a packed entry, before it was folded */
    nbf_type type;               /* of the wide tensor that it gives */
    int64_t block;               /* along K; 0 if it has no scales */
    nbf_role role;
    nbf_orientation orientation;
    const char *orientation_reason; /* most files do not record it: this says what it rests on */
    bool packed;
    nbf_status status;     /* what reading it as a tensor will give, as far as the headers tell */
    const char *problem;   /* the message, unless that is NBF_OK */
    const void *array;     /* its bytes, if `format` is a plain element type; otherwise NULL */
    size_t bytes;          /* in the files */
    nbf_type compact_type; /* of the compact tensor that it gives */
} nbf_model_entry;

NBF_API nbf_status nbf_model_describe(const nbf_model *model, size_t index, nbf_model_entry *entry,
                                      nbf_error *error);

/* An entry as a tensor, exactly, with the codes that the file has. It may borrow from the model,
 * which must then outlive it. A format that nibfold lacks gives NBF_UNSUPPORTED and does not affect
 * the other entries. */
NBF_API nbf_status nbf_model_tensor_compact(const nbf_model *model, size_t index, nbf_tensor *out,
                                            nbf_error *error);

/* The same, then nbf_tensor_widen. */
NBF_API nbf_status nbf_model_tensor(const nbf_model *model, size_t index, nbf_tensor *out,
                                    nbf_error *error);

/* An entry as compact weights. K is its last axis or, if it is mirrored, the one before, and all
 * the others make up N: a stack of experts gives their features one after another. A packed entry
 * is used in place, with no pass over its data, so the model must outlive it. Any other is imported
 * and packed. */
NBF_API nbf_status nbf_model_weights(const nbf_model *model, size_t index, nbf_weights **out,
                                     nbf_error *error);

/* Lets the system take back the memory that reading the model has mapped in. Nothing becomes
 * invalid: pages come back when they are next read. */
NBF_API void nbf_model_evict(const nbf_model *model);

/* Writes a safetensors file, a tensor at a time. `path` changes only in nbf_writer_commit, and then
 * all at once: a failure or a kill leaves any old file whole. */
typedef struct nbf_writer nbf_writer;

NBF_API nbf_status nbf_writer_create(const char *path, nbf_writer **out, nbf_error *error);

/* Adds packed weights, for nbf_model_weights to open. Of `entry`, it reads the name, the role, and
 * the orientation and shape that nbf_model_tensor is to restore; rank 0 means the weights' own. */
NBF_API nbf_status nbf_writer_add_weights(nbf_writer *writer, const nbf_model_entry *entry,
                                          const nbf_weights *weights, nbf_error *error);

/* Adds a plain array. Of `entry`, it reads name, format, rank, shape, array and bytes. */
NBF_API nbf_status nbf_writer_add_array(nbf_writer *writer, const nbf_model_entry *entry,
                                        nbf_error *error);

NBF_API nbf_status nbf_writer_commit(nbf_writer *writer, nbf_error *error);

/* Discards whatever was not committed. NULL is allowed. */
NBF_API void nbf_writer_destroy(nbf_writer *writer);

#ifdef __cplusplus
}
#endif
#endif

/* Model files. These functions are in a library of their own, nibfold_io, which links Jansson.
 * Paths are UTF-8 on Windows too. nibfold.h states the other conventions. */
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
    /* Dense matrices in safetensors lie as `orientation` says, whatever their names suggest. So do
     * stacks of experts and quantized layers, if nothing else tells. */
    bool force_orientation;
    nbf_orientation orientation;
    /* A weight is refused if a setting or a tensor that nibfold does not know may change what it
     * means, or if it is stored rotated. Name those here, as the refusal does, to have such weights
     * as they are stored. The list ends with NULL, and may be NULL. */
    const char *const *accept;
} nbf_model_options;

/* Opens a GGUF or safetensors file, a set of shards (by its index or by any shard), or a folder
 * that holds one of those, with the configuration and the tokenizer beside it. It reads only
 * headers, configuration, zero points and a few codes. The files must not shrink while they are
 * open. `options` may be NULL. */
NBF_API nbf_status nbf_model_open(const char *path, const nbf_model_options *options,
                                  nbf_model **out, nbf_error *error);

NBF_API void nbf_model_destroy(nbf_model *model); /* NULL is allowed */

/* What the user should know about a model that did open, such as a quantization method that nibfold
 * lacks or a tokenizer that could not be read. NULL after the last. */
NBF_API const char *nbf_model_warning(const nbf_model *model, size_t index);

/* Whether `path` leads to one of the files that the model was read from. */
NBF_API bool nbf_model_has_file(const nbf_model *model, const char *path);

/* Reads all of a packed file and compares it with its checksums. Damage gives NBF_INVALID and a
 * message that names the tensors. A file that has no checksums gives NBF_UNSUPPORTED. */
NBF_API nbf_status nbf_model_verify(const nbf_model *model, nbf_error *error);

/* Entries are numbered from 0, in the order in which they are stored. */
NBF_API size_t nbf_model_count(const nbf_model *model);

NBF_API nbf_status nbf_model_find(const nbf_model *model, const char *name, size_t *index,
                                  nbf_error *error);

/* What a tensor is for, judging by its name and the model's configuration. */
typedef enum nbf_role {
    NBF_ROLE_OTHER = 0,
    NBF_ROLE_LINEAR = 1, /* a matrix, or with rank 3 a stack of experts */
    NBF_ROLE_EMBEDDING = 2,
    NBF_ROLE_TIED_EMBEDDING = 3 /* the output layer too */
} nbf_role;

/* Why a tensor should be left as it is, and not be quantized. */
typedef enum nbf_keep {
    NBF_KEEP_NONE = 0,    /* it is a dense layer that may be, or it is quantized already */
    NBF_KEEP_UNKNOWN = 1, /* its name is not known to be a linear layer's */
    NBF_KEEP_VECTOR = 2,  /* a bias, a norm, or anything else with fewer than two axes */
    NBF_KEEP_TABLE = 3,   /* an embedding, a state matrix, a mask, indices */
    NBF_KEEP_ROUTER = 4,
    NBF_KEEP_NO_MATRIX = 5,   /* it has more axes, as a convolution has */
    NBF_KEEP_ORIENTATION = 6, /* a layer, but nothing says which way it lies */
    NBF_KEEP_SPARED = 7,      /* a matrix that a quantized model left in floats */
    NBF_KEEP_PART = 8,        /* it belongs to a quantized weight */
    NBF_KEEP_UNREAD = 9       /* a weight that nibfold cannot read: see `problem` */
} nbf_keep;

/* One tensor; the codes, scales and zero points of a quantized weight make one entry, with the name
 * and shape of the dense weight. The pointers live as long as the model. */
typedef struct nbf_model_entry {
    size_t size;
    const char *name;   /* as in the file: it may hold control characters */
    const char *file;   /* the path of the file that holds it */
    const char *format; /* such as "BF16", "Q4_K", "GPTQ-4" or "nibfold-i4" */
    int rank;
    int64_t shape[NBF_MAX_RANK]; /* of a packed entry, before it was folded */
    nbf_type type;               /* of the tensor that it gives */
    int64_t block;               /* along K; 0 if it has no scales */
    nbf_role role;
    nbf_orientation orientation;
    const char *orientation_reason; /* most files do not record it: this says what it rests on */
    bool packed;
    nbf_status status;   /* what reading it as a tensor will give, as far as the headers tell */
    const char *problem; /* the message, unless that is NBF_OK */
    const void *array;   /* its bytes, if `format` is a plain element type; otherwise NULL */
    size_t bytes;        /* in the files */
    nbf_keep keep;
    bool output_layer; /* it makes the model's logits; true of a tied embedding */
    size_t raw_count;  /* the stored tensors that make it up: see nbf_model_raw */
} nbf_model_entry;

NBF_API nbf_status nbf_model_describe(const nbf_model *model, size_t index, nbf_model_entry *entry,
                                      nbf_error *error);

/* An entry as a tensor, exactly, with the codes that the file has. It may borrow from the model,
 * which must then outlive it. A format that nibfold lacks gives NBF_UNSUPPORTED and does not affect
 * the other entries. */
NBF_API nbf_status nbf_model_tensor(const nbf_model *model, size_t index, nbf_tensor *out,
                                    nbf_error *error);

/* An entry as weights. K is its last axis or, if it is mirrored, the one before, and all
 * the others make up N: a stack of experts gives their features one after another. A packed entry
 * is used in place, with no pass over its data, so the model must outlive it. Any other is imported
 * and packed. One whose `keep` is NBF_KEEP_ORIENTATION gives NBF_UNSUPPORTED. */
NBF_API nbf_status nbf_model_weights(const nbf_model *model, size_t index, nbf_weights **out,
                                     nbf_error *error);

/* A tensor as its file stores it. The pointers live as long as the model. */
typedef struct nbf_raw {
    size_t size;
    const char *name;
    const char *format; /* safetensors' dtype, or the name of the GGUF type */
    int ggml_type;      /* ggml's number for the type; only if `from_gguf` */
    bool from_gguf;
    int rank;
    int64_t shape[NBF_MAX_RANK];
    const void *data;
    size_t bytes; /* of a GGUF type that nibfold does not know: all up to the next tensor */
} nbf_raw;

/* One of an entry's `raw_count` stored tensors, of which part 0 holds the codes or the values. This
 * works for every entry, so that a caller can hand what nibfold lacks to another library. */
NBF_API nbf_status nbf_model_raw(const nbf_model *model, size_t index, size_t part, nbf_raw *out,
                                 nbf_error *error);

/* Lets the system take back the memory that reading the model has mapped in. Nothing becomes
 * invalid: pages come back when they are next read. */
NBF_API void nbf_model_evict(const nbf_model *model);

/* Attachments are what a model has beside its tensors: the files of its configuration and its
 * tokenizer, by their names, or GGUF's keys. docs/files.md lists them. NULL after the last. */
NBF_API const char *nbf_model_attachment_name(const nbf_model *model, size_t index);

/* The bytes live as long as the model, and do not end in a zero. */
NBF_API nbf_status nbf_model_attachment(const nbf_model *model, const char *name, const void **data,
                                        size_t *bytes, nbf_error *error);

typedef enum nbf_metadata_kind {
    NBF_METADATA_ANY = 0, /* only for nbf_metadata_find */
    NBF_METADATA_NULL = 1,
    NBF_METADATA_BOOLEAN = 2,
    NBF_METADATA_INTEGER = 3, /* that fits int64_t; any other number is real */
    NBF_METADATA_REAL = 4,
    NBF_METADATA_STRING = 5,
    NBF_METADATA_ARRAY = 6,
    NBF_METADATA_OBJECT = 7
} nbf_metadata_kind;

/* A value from JSON or from GGUF's keys. Only the library makes these, so there is no size tag,
 * though later releases may add fields. Immutable, so threads may share it. */
typedef struct nbf_metadata {
    nbf_metadata_kind kind;
    const char *key;  /* if it is an item of an object; otherwise NULL */
    int64_t integer;  /* of an integer, a whole real or a boolean */
    double real;      /* of any number */
    const char *text; /* of a string: it ends in a zero, and may hold others */
    size_t count;     /* the bytes of a string, or the items of an array or an object */
} nbf_metadata;

/* Parses an attachment, such as "tokenizer.json", into an object that does not need the model. A
 * NULL `name` means the hyperparameters: GGUF's keys, config.json, or else an empty object. */
NBF_API nbf_status nbf_model_metadata(const nbf_model *model, const char *name, nbf_metadata **out,
                                      nbf_error *error);

/* Frees what nbf_model_metadata gave, with all its items. NULL is allowed. */
NBF_API void nbf_metadata_destroy(nbf_metadata *root);

/* Finds a key, such as "llama.block_count", or keys within keys, as in "text_config.hidden_size".
 * It is NBF_INVALID if there is none, or if its value is not of `kind`. Any number will do for a
 * real, and a whole one for an integer. This searches; to visit every item, use the next. */
NBF_API nbf_status nbf_metadata_find(const nbf_metadata *object, const char *path,
                                     nbf_metadata_kind kind, const nbf_metadata **out,
                                     nbf_error *error);

/* An item of an array or an object, in the file's order. NULL after the last. */
NBF_API const nbf_metadata *nbf_metadata_item(const nbf_metadata *parent, size_t index);

/* Writes a safetensors file, a tensor at a time. `path` changes only in nbf_writer_commit, and then
 * all at once: a failure or a kill leaves any old file whole. The new file gets the old one's mode,
 * and if `path` is a symbolic link, it is the link's target that is replaced. On Windows, the
 * commit fails if a program has the old file open. */
typedef struct nbf_writer nbf_writer;

/* The file has nothing but what you add, so one of plain arrays suits any reader. */
NBF_API nbf_status nbf_writer_create(const char *path, nbf_writer **out, nbf_error *error);

/* The file gets checksums and aligned tensors, and may hold attachments and GGUF's own blocks. */
NBF_API nbf_status nbf_writer_create_packed(const char *path, nbf_writer **out, nbf_error *error);

/* Adds packed weights, for nbf_model_weights to open. Of `entry`, it reads the name, the role, and
 * the orientation and shape that nbf_model_tensor is to restore; rank 0 means the weights' own. */
NBF_API nbf_status nbf_writer_add_weights(nbf_writer *writer, const nbf_model_entry *entry,
                                          const nbf_weights *weights, nbf_error *error);

/* Adds a plain array. Of `entry`, it reads name, format, rank, shape, array and bytes. */
NBF_API nbf_status nbf_writer_add_array(nbf_writer *writer, const nbf_model_entry *entry,
                                        nbf_error *error);

/* Adds a tensor that nbf_model_raw is to give back as it is. */
NBF_API nbf_status nbf_writer_add_raw(nbf_writer *writer, const nbf_raw *raw, nbf_error *error);

NBF_API nbf_status nbf_writer_attach(nbf_writer *writer, const char *name, const void *data,
                                     size_t bytes, nbf_error *error);

/* A header that nbf_model_open would refuse as too large gives NBF_UNSUPPORTED. */
NBF_API nbf_status nbf_writer_commit(nbf_writer *writer, nbf_error *error);

/* Discards whatever was not committed. NULL is allowed. */
NBF_API void nbf_writer_destroy(nbf_writer *writer);

#ifdef __cplusplus
}
#endif
#endif

/* Weights, and the packed format that docs/formats.md specifies.
 *
 * Interleaved weights are cut into panels of 16 output features. Each part is a plane that holds
 * one panel after another. Within a panel:
 *
 *   codes    lines of 64 bytes, with one 32-bit word for each of the 16 features. A chunk, 32
 *            values of K, takes as many lines as a code has bits. Read down those lines, byte j
 *            of a feature's words is a stream of eight fields, for k = j, j + 4, ... j + 28:
 *
 *                8 bits   line i holds field i
 *                4 bits   line i holds fields 2i (low) and 2i + 1 (high)
 *                6 bits   line 0  11000000   line 1  22221111   line 2  33333322   and again
 *
 *   floats   (dense or FP8) for each k, the 16 features' values
 *   grids    for each block, the 16 features' entries
 *
 * Grids that all repeat with the super-blocks are merged: they share the scales' plane, and take
 * turns within a panel, a super-block at a time. On Zen 5 that one stream decodes Q4_K up to 5%
 * faster than four. The table alone is not interleaved. K is padded to whole chunks and N to whole
 * panels, with zero bits. */
#ifndef NBF_WEIGHTS_H
#define NBF_WEIGHTS_H

#include <nibfold/weights.h>

#include "layout/tensor.h"

enum {
    NBF_PANEL = NBF_ROW_GROUP, /* features in a panel */
    NBF_LINE = 64,             /* bytes in a line of codes */
    NBF_MIN_BLOCK = 16,        /* an interleaved block is a multiple of this, or a whole row */
    NBF_CHUNK = 32,            /* K is padded to this */
    NBF_SUPER_BLOCK = 256
};

/* What a kernel must be able to do with weights. Each is a bit, and weights are in one class. */
typedef enum nbf_weights_class {
    NBF_CLASS_DENSE = 1 << 0,     /* interleaved floats */
    NBF_CLASS_CODES = 1 << 1,     /* interleaved codes of 4 or 8 bits, with float scales */
    NBF_CLASS_FIELDS = 1 << 2,    /* interleaved integers of any other kind */
    NBF_CLASS_INT_TABLE = 1 << 3, /* interleaved codes of an nbf_int_table */
    NBF_CLASS_LOOKUP = 1 << 4,    /* interleaved codes of any other table, and FP8 */
    /* The rest lie as the tensor did. */
    NBF_CLASS_WORDS = 1 << 5,   /* wide codes in [N, K], in blocks of whole 32-bit words */
    NBF_CLASS_REGULAR = 1 << 6, /* floats, or wide codes in [K, N]; rows start on a byte */
    NBF_CLASS_IRREGULAR = 1 << 7,

    NBF_CLASS_COMPACT_INTEGERS = NBF_CLASS_FIELDS | NBF_CLASS_INT_TABLE,
    NBF_CLASS_INTEGERS = NBF_CLASS_CODES | NBF_CLASS_COMPACT_INTEGERS,
    NBF_CLASS_INTERLEAVED = NBF_CLASS_WORDS - 1
} nbf_weights_class;

/* A single table of at most 16 entries, each `unit` times an int8. */
typedef struct nbf_int_table {
    int8_t values[NBF_LINE]; /* 16, repeated to fill any vector */
    int lowest, highest;
    float unit; /* a power of two */
} nbf_int_table;

/* The weights that have kernels for whole super-blocks. Their second level is f16, with blocks of
 * NBF_SUPER_BLOCK that divide K, and their offsets are added. The first type that fits is theirs.
 */
typedef struct nbf_super_type {
    nbf_type type, scale_type, offset_type;
    int block;
    int reach; /* the most magnitude that its nbf_int_table may have; 0 if it has none */
} nbf_super_type;

enum {
    NBF_Q2_K,
    NBF_Q3_K,
    NBF_Q4_K,
    NBF_Q5_K,
    NBF_Q6_K,
    NBF_IQ1_S,
    NBF_IQ1_M,
    NBF_IQ2_XXS,
    NBF_IQ2_S, /* and IQ2_XS */
    NBF_IQ3,
    NBF_IQ4_XS,
    NBF_NO_SUPER_TYPE
};

static const nbf_super_type nbf_super_types[] = {
    [NBF_Q2_K] = {NBF_U2, NBF_U4, NBF_U4, 16, 0},
    [NBF_Q3_K] = {NBF_I3, NBF_I8, NBF_TYPE_DEFAULT, 16, 0},
    [NBF_Q4_K] = {NBF_U4, NBF_U8, NBF_U8, 32, 0},
    [NBF_Q5_K] = {NBF_U5, NBF_U8, NBF_U8, 32, 0},
    [NBF_Q6_K] = {NBF_I6, NBF_I8, NBF_TYPE_DEFAULT, 16, 0},
    [NBF_IQ1_S] = {NBF_U2, NBF_I8, NBF_TYPE_DEFAULT, 32, 9},
    [NBF_IQ1_M] = {NBF_U3, NBF_I8, NBF_TYPE_DEFAULT, 16, 9},
    [NBF_IQ2_XXS] = {NBF_U3, NBF_I8, NBF_TYPE_DEFAULT, 32, 43},
    [NBF_IQ2_S] = {NBF_U3, NBF_I8, NBF_TYPE_DEFAULT, 16, 43},
    [NBF_IQ3] = {NBF_U4, NBF_I8, NBF_TYPE_DEFAULT, 32, 31},
    [NBF_IQ4_XS] = {NBF_U4, NBF_I8, NBF_TYPE_DEFAULT, 32, 128},
};

struct nbf_weights {
    /* A checked tensor as it lies. If `interleaved`, it is as nbf_describe_interleaved
     * has it, and its pointers are to the planes. */
    nbf_tensor tensor;
    bool interleaved;
    nbf_weights_class class;
    int super_type;          /* indexes nbf_super_types */
    nbf_int_table int_table; /* for that class; otherwise only its unit is set, to 1 */
    int k_axis;              /* of `tensor` */
    int64_t n, k;
    /* The stored features that the handle stands for: all n, unless it is a view. */
    int64_t first, features;
    int64_t plane_start[NBF_PARTS + 1]; /* in the packed bytes; the last entry is their end */
    /* Where each part's first panel starts, and from panel to panel; 0 if it is absent. */
    int64_t first_panel[NBF_TABLE], panel_bytes[NBF_TABLE];
    int64_t
        merged_bytes;    /* that a panel's grids take for a super-block; 0 if they are not merged */
    uint64_t order_hash; /* of K's order; 0 if it has none */
    const uint8_t *packed; /* NULL if the tensor is borrowed */
    void *owned;
    bool from_gguf; /* if so, its blocks of `ggml_type` can be written and read */
    int ggml_type;
    /* Weights in place count as interleaved, but have no planes: see tray.h. They are these blocks
     * of `ggml_type`, or without them, `tensor` as it lies. */
    bool in_place;
    const uint8_t *blocks;
    int64_t row_bytes; /* of GGUF's blocks */
};

/* The description that `source` gets when it is interleaved: [N, K], with blocks of one row, the
 * same for scale and offset, and grids and a table of types that kernels read. False if it cannot
 * be. No buffer is read. */
bool nbf_describe_interleaved(const nbf_weights *source, nbf_tensor *out);

/* Sets the sizes and places that follow from `tensor`'s description, `interleaved` and `k_axis`.
 * Those of panels must still be zero. */
nbf_status nbf_weights_measure(nbf_weights *w, nbf_error *error);

/* Describes GGUF's blocks in place, all but where they lie. If they are packed, they follow the
 * header. */
nbf_status nbf_describe_blocks(int ggml_type, int64_t n, int64_t k, nbf_weights *w,
                               nbf_error *error);

/* Sets the class, and what belongs to it. */
void nbf_weights_classify(nbf_weights *w);

/* Checks a caller's tensor and describes it as it lies. */
nbf_status nbf_weights_accept(const nbf_tensor *tensor, const nbf_weights_options *options,
                              nbf_weights *w, nbf_error *error);

/* Checks that a range of features is among the handle's. */
nbf_status nbf_check_rows(const nbf_weights *w, int64_t first, int64_t count, nbf_error *error);

/* Checks that the handle's features divide into `experts` runs of stored ones. */
nbf_status nbf_check_stack(const nbf_weights *w, int64_t experts, nbf_error *error);

/* Dequantizes at most NBF_PIECE weights of the feature at position `n`, ignoring any order. */
void nbf_weights_read_piece(const nbf_weights *w, int64_t n, int64_t first, int64_t count,
                            float *out);

NBF_INLINE const void *nbf_k_order(const nbf_weights *w) {
    return w->tensor.order_axis == w->k_axis ? w->tensor.order : NULL;
}

NBF_INLINE const void *nbf_n_order(const nbf_weights *w) {
    return w->tensor.order_axis != w->k_axis ? w->tensor.order : NULL;
}

/* The rest is for interleaved weights. */

/* The shortest length, of at least `least`, at whose multiples K can be cut: no super-block or
 * block straddles them. It is K or more if there is none. */
int64_t nbf_stretch_length(const nbf_weights *w, int64_t least);

/* What a kernel needs to take `count` values of K, from such a cut on, for the whole of it. */
nbf_weights nbf_stretch_of(const nbf_weights *w, int64_t first, int64_t count);

NBF_INLINE const uint8_t *nbf_panel_start(const nbf_weights *w, nbf_part plane, int64_t panel) {
    return w->packed + w->first_panel[plane] + panel * w->panel_bytes[plane];
}

/* The 16 entries of a grid's panel for one block. */
NBF_INLINE const uint8_t *nbf_block_start(const nbf_weights *w, nbf_part part, int64_t panel,
                                          int64_t block) {
    const nbf_grid *grid = nbf_grid_of(&w->tensor, part);
    const uint8_t *start = nbf_panel_start(w, part, panel);
    if (!w->merged_bytes) return start + nbf_stream_bytes(grid->type, block * NBF_PANEL);
    const int64_t blocks = NBF_SUPER_BLOCK / grid->block[1];
    return start + block / blocks * w->merged_bytes +
           nbf_stream_bytes(grid->type, block % blocks * NBF_PANEL);
}

/* How many of a grid's blocks follow one another in a panel. */
NBF_INLINE int64_t nbf_blocks_together(const nbf_weights *w, nbf_part part) {
    return nbf_ceil_div(w->merged_bytes ? NBF_SUPER_BLOCK : w->k,
                        nbf_grid_of(&w->tensor, part)->block[1]);
}

NBF_INLINE bool nbf_has_table(const nbf_tensor *t) {
    return t->table.type || nbf_traits_of(t->type)->table;
}

/* Whether a panel holds the 16 features' values for each k, and not lines of fields. */
NBF_INLINE bool nbf_lies_as_floats(const nbf_tensor *t) {
    return !nbf_is_integer(t->type) && !nbf_has_table(t);
}

/* What a code's bits are XORed with to make its field. Integers of 8 bits are stored signed, and
 * narrower ones count up from their lowest value. */
NBF_INLINE uint8_t nbf_field_flip(const nbf_tensor *t) {
    const bool flips = nbf_bits(t->type) == 8 ? nbf_is_unsigned(t->type) : nbf_is_signed(t->type);
    return flips && !t->table.type ? (uint8_t)(nbf_code_count(t->type) / 2) : 0;
}

/* The raw bits of the codes of feature `n`, for one chunk, where they lie as fields. */
void nbf_read_chunk(const nbf_weights *w, int64_t n, int64_t chunk, uint8_t codes[NBF_CHUNK]);
void nbf_write_chunk(const nbf_weights *w, int64_t n, int64_t chunk,
                     const uint8_t codes[NBF_CHUNK]);

/* The entry of a grid for weight (n, k); `absent` if there is no such grid. */
NBF_INLINE float nbf_entry_at(const nbf_weights *w, nbf_part part, int64_t n, int64_t k,
                              float absent) {
    const nbf_grid *grid = nbf_grid_of(&w->tensor, part);
    if (!grid->type) return absent;
    return nbf_get(grid->type, nbf_block_start(w, part, n / NBF_PANEL, k / grid->block[1]),
                   n % NBF_PANEL);
}

/* The scale or the offset of weight (n, k), with its second level. */
NBF_INLINE float nbf_parameter(const nbf_weights *w, nbf_part part, int64_t n, int64_t k) {
    return nbf_entry_at(w, nbf_super_part(part), n, k, 1) *
           nbf_entry_at(w, part, n, k, part == NBF_SCALES ? 1 : 0);
}

/* The integer kernels multiply by a signed code, which is an integer less this. It is that of the
 * wide type, so that widening codes and grids changes no bit of a product. */
NBF_INLINE int nbf_kernel_midpoint(const nbf_tensor *t) {
    return nbf_has_table(t) ? 0 : nbf_midpoint(nbf_wide_type(t->type));
}

#endif

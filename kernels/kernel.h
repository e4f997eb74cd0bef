/* The contract between the matmul and the kernels of each instruction set.
 *
 * A kernel computes one tile of sums over its weights' K. It does not allocate, start threads,
 * add the bias or touch y, and it runs in the default float mode. scalar.c defines the results:
 * integer kernels match it bit for bit, and float kernels up to the order of their sums. */
#ifndef NBF_KERNEL_H
#define NBF_KERNEL_H

#include <nibfold/matmul.h>

#include "base/cpu.h"
#include "kernels/weights/weights.h"

enum {
    NBF_TILE_ROWS = 64,
    NBF_TILE_PANELS = 2,
    NBF_TILE_COLUMNS = NBF_TILE_PANELS * NBF_PANEL,
    NBF_MAX_GROUP = 256,  /* 256 * 128 * 32767 fits int32 */
    NBF_CODE_LIMIT = 127, /* of activations: -128 has no opposite, and AVX2 negates them */
    NBF_FLOAT_STEP = 8
};

/* Eight values of K in both slots. */
typedef int8_t nbf_octets[2][8];

/* One chunk of two slots of quantized activations.
 *
 * A group is the activations that share a scale. A chunk is 32 values of K, or 16 if the group is.
 * In int8 the slots are two rows. In int16 they are the high and low terms of one row, which is
 * scale * (256 * high + low), and only entry 0 of `scale` and `sum` is used. */
typedef struct nbf_pair {
    nbf_octets codes[4]; /* [k / 8][slot][k % 8] */
    float scale[2];      /* this and `sum` are set in the last chunk of a group */
    float sum[2];        /* scale * the sum of the group's codes */
    /* -8 and -128 times the sum of the chunk's codes. A dot product with 4- or 8-bit weights that
     * were made unsigned starts from this. */
    int32_t start4[2], start8[2];
} nbf_pair;

/* One super-block of two rows in int8. */
typedef struct nbf_super_pair {
    _Alignas(64) nbf_octets codes[NBF_SUPER_BLOCK / 8];
    int16_t sums16[2][16], sums32[2][8]; /* of the codes of each block of that length */
    float scale[2];
    int32_t starts16[16][2], starts32[8][2]; /* -128 times those sums */
    /* -32 times the two parts of a sum of 16: of the codes at k % 4 < 2, and of the others. */
    int16_t half_starts[16][2][2];
} nbf_super_pair;

/* Sets a slot's sums and starts from the two parts of each sum of 16. */
NBF_INLINE void nbf_set_sums(nbf_super_pair *pair, int slot, int parts[2][16]) {
    for (int b = 0; b < 16; b++) {
        const int sum = parts[0][b] + parts[1][b];
        pair->sums16[slot][b] = (int16_t)sum;
        pair->starts16[b][slot] = -128 * sum;
        for (int i = 0; i < 2; i++) pair->half_starts[b][slot][i] = (int16_t)(-32 * parts[i][b]);
    }
    for (int b = 0; b < 8; b++) {
        const int sum = pair->sums16[slot][2 * b] + pair->sums16[slot][2 * b + 1];
        pair->sums32[slot][b] = (int16_t)sum;
        pair->starts32[b][slot] = -128 * sum;
    }
}

/* These copy the first slot of `from`. */
NBF_INLINE void nbf_copy_slot(nbf_pair *restrict to, int slot, const nbf_pair *restrict from) {
    for (int i = 0; i < 4; i++) memcpy(to->codes[i][slot], from->codes[i][0], 8);
    to->scale[slot] = from->scale[0];
    to->sum[slot] = from->sum[0];
    to->start4[slot] = from->start4[0];
    to->start8[slot] = from->start8[0];
}

NBF_INLINE void nbf_copy_super_slot(nbf_super_pair *restrict to, int slot,
                                    const nbf_super_pair *restrict from) {
    for (int i = 0; i < NBF_SUPER_BLOCK / 8; i++) memcpy(to->codes[i][slot], from->codes[i][0], 8);
    memcpy(to->sums16[slot], from->sums16[0], sizeof to->sums16[slot]);
    memcpy(to->sums32[slot], from->sums32[0], sizeof to->sums32[slot]);
    to->scale[slot] = from->scale[0];
    for (int b = 0; b < 16; b++) {
        to->starts16[b][slot] = from->starts16[b][0];
        memcpy(to->half_starts[b][slot], from->half_starts[b][0], sizeof to->half_starts[b][slot]);
    }
    for (int b = 0; b < 8; b++) to->starts32[b][slot] = from->starts32[b][0];
}

NBF_INLINE int nbf_chunk_of(int group) { return group < NBF_CHUNK ? group : NBF_CHUNK; }

/* How many elements of a type the direct kernels decode from one lane. */
NBF_INLINE int nbf_fields_of(nbf_type type) { return nbf_bits(type) == 4 ? 8 : 4; }

NBF_INLINE int nbf_pairs_of(int rows, int terms) { return (rows * terms + 1) / 2; }

/* A piece of one row of x, to be quantized. */
typedef struct nbf_row_piece {
    const float *x; /* zero-padded to whole groups */
    int chunks;     /* to write; the last group may have fewer than the others */
    int group;
    int terms; /* 1 for int8, 2 for int16 */
    int slot;  /* the first that the row fills */
    nbf_pair *out;
    int out_stride; /* from chunk to chunk */
} nbf_row_piece;

/* A tile of interleaved weights. x is zero-padded, in one of these layouts:
 *   NBF_X_PAIRS   nbf_pair[chunks][pairs]; a last slot that has no row is zero
 *   NBF_X_SUPER   nbf_super_pair[super-blocks][pairs], likewise
 *   NBF_X_STEPS   float[K / NBF_FLOAT_STEP][x_rows][NBF_FLOAT_STEP], K padded to NBF_CHUNK
 * where `pairs` is what x_rows rows fill. */
typedef struct nbf_tile {
    const nbf_weights *weights;
    /* Distant panels are separate streams, which memory serves faster than one. On Zen 5, two
     * (with their scales, four) beat four. A last, odd panel is listed twice. */
    int64_t panel[NBF_TILE_PANELS];
    const void *x;
    int rows;   /* at most NBF_TILE_ROWS */
    int x_rows; /* that x has room for, side by side; 1 if `rows` is */
    int group, terms;
    /* For whole pairs of rows, and aligned to 64 bytes. They are added to; a single row's are zero.
     */
    float (*sums)[NBF_TILE_COLUMNS];
} nbf_tile;

enum { NBF_DIRECT_UNIT = 128, NBF_DIRECT_SUMS = 4096 };

/* A tile of weights as they lie. `stride`, and for [K, N] `first`, are multiples of
 * NBF_DIRECT_UNIT, and a feature's sum must not depend on where the tile starts.
 *
 * The scalar kernel takes any tensor. The vector kernels need rows that start on a byte and, for
 * quantized [N, K], blocks along K that are whole rows or a power of two of at least one word. For
 * those, x comes in runs of 16 words' worth, each transposed to [field of the word][word]. */
typedef struct nbf_direct_tile {
    const nbf_weights *weights;
    int64_t first, features;
    const float *x; /* [rows][x_stride], zero-padded to a multiple of NBF_DIRECT_UNIT */
    int64_t x_stride;
    int rows;
    float *sums; /* [rows][stride], zeroed */
    int64_t stride;
} nbf_direct_tile;

/* Sums on their way into y, as (sum + bias) + y, rounded to y's type once. */
typedef struct nbf_results {
    const float *sums; /* [rows][stride] */
    int64_t stride, rows;
    void *const *y; /* each row's start */
    nbf_type type;
    int64_t first, count; /* of the columns of y; at most NBF_PIECE */
    const float *bias;    /* `count` values, or NULL */
    bool accumulate;
} nbf_results;

/* What comes before and after the tiles. */
typedef struct nbf_converters {
    /* nbf_widen for f16 and bf16. */
    void (*widen)(float *out, nbf_type type, const void *stream, int64_t first, int64_t count);
    void (*quantize)(const nbf_row_piece *piece);
    void (*quantize_super)(const float *x, nbf_super_pair *out, int slot); /* of one row */
    void (*store)(const nbf_results *results); /* any but the scalar one needs whole panels */
} nbf_converters;

/* How x lies in the workspace. The tiles above say what each looks like. */
typedef enum nbf_x_layout {
    NBF_X_ROWS,   /* floats, row by row */
    NBF_X_FIELDS, /* the same, in the order in which the fields of words are decoded */
    NBF_X_STEPS,  /* floats, a step of every row at a time */
    NBF_X_PAIRS,
    NBF_X_SUPER
} nbf_x_layout;

/* The arithmetic of a product, as bits of a set. It fixes the result, so no CPU may affect it. */
enum {
    NBF_IN_F32 = 1 << NBF_PRECISION_F32,
    NBF_IN_INT16 = 1 << NBF_PRECISION_INT16,
    NBF_IN_INT8 = 1 << NBF_PRECISION_INT8,
    NBF_IN_SUPER_BLOCKS = 1 << 3, /* int8, for weights that have an nbf_super_form */
    NBF_IN_INTEGERS = NBF_IN_INT8 | NBF_IN_INT16
};

/* A kernel, and the products that it takes. The number of rows may choose between kernels, but
 * never between layouts: bands of any length share a workspace. */
typedef struct nbf_kernel {
    unsigned weights; /* a set of nbf_weights_class; 0 ends a list */
    unsigned arithmetic;
    nbf_x_layout layout;
    void (*tile)(const nbf_tile *tile);          /* for interleaved weights */
    void (*direct)(const nbf_direct_tile *tile); /* for the others */
    int least_slots; /* with fewer slots of activations, a later kernel is faster */
    bool one_row;    /* it takes no more */
} nbf_kernel;

/* What one instruction set offers. The first kernel that takes a product runs it; if there is
 * none, the search goes on in `base`, and so does that for converters that are NULL. */
typedef struct nbf_kernels {
    nbf_isa isa;
    unsigned needs;
    const struct nbf_kernels *base;
    const nbf_converters *converters;
    const nbf_kernel *list;
} nbf_kernels;

extern const nbf_kernels nbf_kernels_scalar, nbf_kernels_portable;
extern const nbf_kernels nbf_kernels_avx2, nbf_kernels_avx_vnni, nbf_kernels_avx512_vl,
    nbf_kernels_avx512;
extern const nbf_kernels nbf_kernels_neon, nbf_kernels_neon_dotprod, nbf_kernels_neon_i8mm;

/* The kernels of `isa`, or the best that run on a CPU with `features`. NULL if there are none. */
const nbf_kernels *nbf_find_kernels(nbf_isa isa, unsigned features);

#endif

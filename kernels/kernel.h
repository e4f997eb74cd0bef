/* The contract between the matmul and the kernels of each instruction set.
 *
 * A kernel computes one tile of sums over its weights' K. It does not allocate, start threads,
 * add the bias or touch y, and it runs in the default float mode. scalar.c defines the results:
 * integer kernels match it bit for bit, and float kernels up to the order of their sums. */
#ifndef NBF_KERNEL_H
#define NBF_KERNEL_H

#include <nibfold/matmul.h>

#include "base/cpu.h"
#include "kernels/activations/floats.h"
#include "kernels/activations/super_pairs.h"
#include "kernels/attention_kernel.h"
#include "kernels/weights/interleave.h"

enum { NBF_TILE_ROWS = 64, NBF_TILE_PANELS = 2, NBF_TILE_COLUMNS = NBF_TILE_PANELS * NBF_PANEL };

/* A tile of interleaved weights, and x in the kernel's layout, zero-padded. */
typedef struct nbf_tile {
    const nbf_weights *weights;
    /* Distant panels are separate streams, which memory serves faster than one. On Zen 5, two
     * (with their scales, four) beat four. A last, odd panel is listed twice. */
    int64_t panel[NBF_TILE_PANELS];
    const void *x;
    int rows;   /* at most NBF_TILE_ROWS */
    int x_rows; /* that x has room for, side by side; 1 if `rows` is */
    int group, limbs;
    /* For whole pairs of rows, and aligned to 64 bytes. They are added to. */
    float (*sums)[NBF_TILE_COLUMNS];
} nbf_tile;

enum { NBF_DIRECT_SUMS = 4096 };

/* A tile of weights as they lie. `stride`, and for [K, N] `first`, are multiples of
 * NBF_DIRECT_UNIT, and a feature's sum must not depend on where the tile starts.
 *
 * The scalar kernel takes any tensor. The vector kernels need rows that start on a byte and, for
 * quantized [N, K], blocks along K that are whole rows or a power of two of at least one word. */
typedef struct nbf_direct_tile {
    const nbf_weights *weights;
    int64_t first, features;
    const float *x; /* [rows][x_stride], in the kernel's layout */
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
    nbf_quantizers quantizers;
    void (*store)(const nbf_results *results); /* any but the scalar one needs whole panels */
} nbf_converters;

/* The arithmetic of a product, as bits of a set. It fixes the result, so no CPU may affect it,
 * but that one without bf16 has f32 instead. */
enum {
    NBF_IN_F32 = 1 << NBF_PRECISION_F32,
    NBF_IN_INT16 = 1 << NBF_PRECISION_INT16,
    NBF_IN_INT8 = 1 << NBF_PRECISION_INT8,
    NBF_IN_SUPER_BLOCKS = 1 << 3, /* int8, for weights that have an nbf_super_type */
    NBF_IN_BF16 = 1 << 4,
    NBF_IN_INTEGERS = NBF_IN_INT8 | NBF_IN_INT16
};

/* A kernel, and the products that it takes. The number of rows may choose between kernels, but
 * never between layouts: bands of any length share a workspace. */
typedef struct nbf_kernel {
    unsigned weights; /* a set of nbf_weights_class; 0 ends a list */
    unsigned arithmetic;
    const nbf_x_layout *layout;
    void (*tile)(const nbf_tile *tile);          /* for interleaved weights */
    void (*direct)(const nbf_direct_tile *tile); /* for the others */
    int least_slots; /* with fewer slots of activations, a later kernel is faster */
    bool one_row;    /* it takes no more */
    unsigned needs;  /* of the CPU, beyond what its instruction set does */
} nbf_kernel;

/* For GGUF's blocks. */
typedef struct nbf_gguf_kernels {
    nbf_gguf_packer *pack;
    /* Sets the sums of a tile in int8, on whole panels of blocks in place, or is false if it lacks
     * their type. x has a scale for each super-block if the weights do, and otherwise for
     * each chunk. */
    bool (*few_rows)(const nbf_tile *tile);
} nbf_gguf_kernels;

/* What one instruction set offers. The first kernel that takes a product runs it; if there is
 * none, the search goes on in `base`, and so does that for any later member that is NULL. */
typedef struct nbf_kernels {
    nbf_isa isa;
    unsigned needs;
    const struct nbf_kernels *base;
    const nbf_converters *converters;
    const nbf_kernel *list;
    const nbf_attention_kernel *attention;
    const nbf_gguf_kernels *gguf;
} nbf_kernels;

extern const nbf_gguf_kernels nbf_gguf_avx2;
extern const nbf_kernels nbf_kernels_scalar, nbf_kernels_portable;
extern const nbf_kernels nbf_kernels_avx2, nbf_kernels_avx_vnni, nbf_kernels_avx512_vl,
    nbf_kernels_avx512;
extern const nbf_kernels nbf_kernels_neon, nbf_kernels_neon_dotprod, nbf_kernels_neon_i8mm;

#endif

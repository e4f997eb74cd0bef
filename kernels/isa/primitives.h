/* All that an instruction set defines. The loops in kernels/loops are written once, in these terms.
 *
 * It sets these constants, includes the lists of kernels that it has, and then defines the
 * primitives of their sections below. Each must give the same bits on every CPU, but for `madd` and
 * `add_across`.
 *
 *   LANES            32-bit lanes in a vector: 4, 8 or 16
 *   DOT_VECTORS      the vectors of features that an integer kernel holds at once
 *   PRODUCTS         the product_kind of its dot instruction
 *   SHUFFLES_WRAP    1 if shuffle_bytes ignores bits 4 to 6 of an index, and else 0; for section 7
 *   FLOAT_VECTORS    the same as DOT_VECTORS for a float kernel, if it has sections 3 to 5
 *   FLOAT_DEPTH      the values of K that such a kernel holds them for: 4 or 8
 *   INT16_PRODUCTS   defined if those are faster than f32's, and so it has section 6
 *   NEAR_PREFETCH    defined if its CPUs like that: see panels.h
 *   BF16_PRODUCTS    defined if some CPUs that run it multiply bf16, and so it has section 8
 *
 * Pointers may have any alignment unless a contract says otherwise, and nothing is read past what
 * it names. A type, a variant, a shift, a count of slots and a place in a vector are constants. */
#ifndef NBF_PRIMITIVES_H
#define NBF_PRIMITIVES_H

#include "kernels/kernel.h"

typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t words __attribute__((vector_size(4 * LANES)));
typedef int16_t shorts __attribute__((vector_size(4 * LANES)));
typedef uint8_t bytes __attribute__((vector_size(4 * LANES)));

/* A whole vector, which serves two of floats; but no more than a panel. */
enum { HALF_LANES = LANES == 4 ? 8 : NBF_PANEL };
typedef uint16_t halves __attribute__((vector_size(2 * HALF_LANES)));

enum { PANEL_VECTORS = NBF_PANEL / LANES, TILE_VECTORS = NBF_TILE_COLUMNS / LANES };

/* 1. For every kernel. */

/* a * b + c, rounded once. */
NBF_INLINE floats fused(floats a, floats b, floats c);

NBF_INLINE ints max_ints(ints a, ints b);

/* Interleaves the lanes of a and b into two vectors. */
NBF_INLINE void zip_floats(floats *out, floats a, floats b);

/* LANES elements of f16 or bf16, and of i8 or u8. */
NBF_INLINE floats widen_halves(const uint8_t *from, nbf_type type);
NBF_INLINE ints widen_bytes(const uint8_t *from, nbf_type type);

/* HALF_LANES bytes, with their signs extended; and LANES of those as f16, from lane `first` on. */
NBF_INLINE halves extend_bytes(const uint8_t *from);
NBF_INLINE floats convert_halves(halves v, int64_t first);

/* Byte i is byte index[i] of a table of 16, which is repeated to fill its vector; or 0, if that
 * is 0x80. */
NBF_INLINE bytes shuffle_bytes(bytes table, bytes index);

/* The bits of `mask` in bytes that have `low`, which is below 2^shift, and `high` above it. */
NBF_INLINE bytes join_field(bytes low, bytes high, int shift, uint8_t mask);

/* Two vectors of 16-bit values, as add_pair_products takes them. */
NBF_INLINE ints pair_up(ints first, ints second);

/* total + first * sums[0] + second * sums[1]. */
NBF_INLINE ints add_pair_products(ints total, ints pair, const int16_t *sums);

/* Lane i has nibble i of `from` in its low bits, and anything above. Reads LANES / 2 bytes. */
NBF_INLINE words spread_nibbles(const uint8_t *from);

/* Stores LANES values that fit a signed byte, or that are under 2^16, as they are. */
NBF_INLINE void store_codes(int8_t *to, ints codes);
NBF_INLINE void store_low_halves(uint8_t *to, words v);

/* 2. For integer_kernels.h. */

typedef enum product_kind {
    SIGNED_PRODUCTS,   /* of any two bytes */
    UNSIGNED_PRODUCTS, /* of an unsigned code, so codes of 8 bits get a zero point of 128 */
    PAIRED_PRODUCTS    /* of a code that is unsigned or has 8 bits, summed in int16 at first */
} product_kind;

/* A quad is the four values of K that a dot instruction takes in one lane. Lane i of quad[v][q]
 * holds K = 4q to 4q + 3 of one feature, a byte each. */
typedef struct chunk_codes {
    ints quad[DOT_VECTORS][8];
} chunk_codes;

/* The constants that a dot product is compiled for. */
typedef struct dot_variant {
    int width;        /* codes are below 2^width, from 4 to 7; or with 8, any byte */
    int first, quads; /* those of the chunk that it takes: all 8, or 4 */
    bool compensated; /* the codes have a zero point, which a compensation takes out */
} dot_variant;

/* The exact dot products with the first `slots` slots of x, which begins at the variant's first
 * quad and has no code of -128. If it is compensated, each slot's starts from its compensation. */
NBF_INLINE void dot_slots(ints dot[2][DOT_VECTORS], const chunk_codes *w, const nbf_octets *x,
                          const int32_t *compensation, dot_variant variant, int slots);

/* Rearranges the codes in any way that suits dot_slots. Unless OWN_ARRANGE is defined, dots.h has
 * one that leaves them. */
NBF_INLINE void arrange(chunk_codes *w, int quads);

/* Of a panel's entries of 4 or 8 bits for one block, those from `lane` on, as add_scaled_dots takes
 * them; and those with the next block's, as pair_up gives them. They are defined with
 * add_scaled_dots. */
NBF_INLINE ints load_dot_scales(const uint8_t *entries, unsigned lane, nbf_type type);
NBF_INLINE ints load_entry_pairs(const uint8_t *entries, unsigned lane, nbf_type type);

/* Adds `scale`, which fits 16 bits, times those products to `totals`, whose slots are TILE_VECTORS
 * apart. If products are paired, it is in both halves of its lane, and a compensation has an int16
 * for the first half of every quad, and one for the second. Unless OWN_SCALED_DOTS is defined,
 * dots.h has one that multiplies after dot_slots. */
NBF_INLINE void add_scaled_dots(ints *totals, const chunk_codes *w, const nbf_octets *x,
                                const int32_t *compensation, const ints *scale, dot_variant variant,
                                int slots);

#ifdef FLOAT_VECTORS
/* 3. For float_kernels.h. */

/* a * b + c, fused where that is fast. */
NBF_INLINE floats madd(floats a, floats b, floats c);

/* Field i of each lane, counted from the low end, as a code of `type`. With its top bit inverted if
 * `flip` is set, a field counts up from the type's lowest code. */
NBF_INLINE floats code_at(words codes, int i, nbf_type type, bool flip);

/* x[k] in every lane. x is aligned and k is a constant below NBF_FLOAT_STEP. */
NBF_INLINE floats splat_activation(const float *x, int k);

/* Lane i is v[index[i]]. */
NBF_INLINE floats permute(floats v, ints index);

/* Of 16 floats, the one that nibble i of each lane names. */
NBF_INLINE floats look_up_nibbles(const uint8_t *table, words codes, int i);

/* The floats at `indices`. Neither table need be aligned. */
NBF_INLINE floats gather(const uint8_t *table, ints indices);

/* 4. For converters.h. */

/* Signed. */
NBF_INLINE int32_t largest_lane(ints v);

/* To nearest, ties to even, then clamped to NBF_CODE_LIMIT. Any code will do for a NaN. */
NBF_INLINE ints to_codes(floats v);

/* Stores LANES floats, rounded to nearest even. */
NBF_INLINE void store_f16(uint8_t *to, floats v);

/* 5. For attention. */

/* madd(a, b, total), in the register that `total` has. */
NBF_INLINE floats accumulate(floats total, floats a, floats b);

/* 16 bytes, again and again. */
NBF_INLINE bytes repeat_sixteen(const void *from);

/* Either will do if one is NaN. */
NBF_INLINE floats max_floats(floats a, floats b);

/* Lane i of the result is the sum of the lanes of v[i], in any fixed order. It may spoil `v`. */
NBF_INLINE floats add_across(floats v[LANES]);

/* Lane j of v[i] changes places with lane i of v[j]. The lanes may hold any bits. */
NBF_INLINE void transpose(floats v[LANES]);
#endif

#ifdef INT16_PRODUCTS
/* 6. For attention in integers. */

/* 2 * LANES signed bytes; and vector `v` of the low nibbles of 16 bytes, and then the high ones. */
NBF_INLINE shorts extend_to_shorts(const uint8_t *from);
NBF_INLINE shorts split_nibbles(const uint8_t *from, int v);

/* Two neighbouring products in each lane; and those added to `total`, in its own register. */
NBF_INLINE ints short_products(shorts a, shorts b);
NBF_INLINE ints add_short_products(ints total, shorts a, shorts b);

/* Makes a lane of each a[i] and b[i], in any order that the second then puts right. */
NBF_INLINE void zip_shorts(ints out[2], shorts a, shorts b);
NBF_INLINE void order_zipped(ints v[2]);
#endif

#if LANES <= 8
/* 7. For loops/gguf. */

/* Lane i of out[j] is word j of the 16 bytes at `from[i] + at`. */
NBF_INLINE void load_transposed(words out[4], const uint8_t *const from[LANES], int at);

/* Lane i of out[0] is the table's entry for the low half of lane i of `indices`, and likewise that
 * of out[1] for the high half. */
NBF_INLINE void look_up_pairs(words out[2], const uint32_t *table, const void *indices);
#endif

#ifdef BF16_PRODUCTS
/* 8. For bf16.h. */

/* `total` plus the two products of each lane's bf16 with those that lie in x[k], rounded as the CPU
 * likes. k is a constant below NBF_FLOAT_STEP. */
NBF_INLINE floats add_bf16_products(floats total, words w, const float *x, int k);
#endif

#endif

/* A cache's blocks, as vectors: of floats, or where there are int16 products, of pairs of codes.
 *
 *   Q8_0          f16 scale, 32 signed bytes
 *   Q4_0, IQ4_NL  f16 scale, 16 bytes whose low nibbles are codes 0 to 15, and high ones the rest
 *   Q5_0          f16 scale, a fifth bit for each code, the nibbles
 *   Q4_1, Q5_1    as Q4_0 and Q5_0, with an f16 offset after the scale in place of a zero point */
#ifndef NBF_LOOPS_CACHE_H
#define NBF_LOOPS_CACHE_H

#include "kernels/attention_kernel.h"
#include "kernels/loops/vectors.h"

/* The constants that a loop over a cache is compiled for. */
typedef struct cache_variant {
    nbf_cache_type type;
    bool integer;
} cache_variant;

enum { BLOCK_VECTORS = NBF_CACHE_BLOCK / LANES };

NBF_INLINE int vectors_in_block(cache_variant variant) {
    return variant.integer ? BLOCK_VECTORS / 2 : BLOCK_VECTORS;
}

NBF_INLINE ints lane_numbers(void) {
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load_ints(numbers);
}

NBF_INLINE floats splat_half(const uint8_t *from) {
    return convert_halves((uint16_t)nbf_get_bits(from, 0, 16) - (halves){0}, 0);
}

NBF_INLINE bytes repeat_table(const int8_t *table) {
    bytes repeated;
    NBF_UNROLL
    for (size_t at = 0; at < sizeof repeated; at += 16) memcpy((char *)&repeated + at, table, 16);
    return repeated;
}

/* LANES codes of a block, from `first` on. */
NBF_INLINE ints block_codes(const uint8_t *block, bytes table, int first, nbf_cache_type type) {
    if (type == NBF_CACHE_Q8_0) return widen_bytes(block + 2 + first, NBF_I8);
    const uint8_t *nibbles = block + nbf_block_bytes(type) - 16;
    const ints both = widen_bytes(nibbles + first % 16, NBF_U8);
    const ints code = first < 16 ? both & 15 : both >> 4;
    if (type == NBF_CACHE_IQ4_NL) return (ints)shuffle_bytes(table, (bytes)(code << 24)) >> 24;
    if (type == NBF_CACHE_Q4_0 || type == NBF_CACHE_Q4_1)
        return type == NBF_CACHE_Q4_0 ? code - 8 : code;
    const words fifth = (words)splat_word(nibbles - 4) << (words)(31 - first - lane_numbers());
    const ints sixteen = (ints)fifth >> 31;
    return type == NBF_CACHE_Q5_0 ? code | (~sixteen & -16) : code | (sixteen & 16);
}

/* Vector `v` of a block: LANES values, or if the variant is integer, twice as many codes. */
NBF_INLINE ints block_vector(const uint8_t *block, bytes table, int v, cache_variant variant) {
    const nbf_cache_type type = variant.type;
#ifdef INT16_PRODUCTS
    if (variant.integer) {
        if (type == NBF_CACHE_Q8_0) return (ints)extend_to_shorts(block + 2 + 2 * LANES * v);
        const shorts code = split_nibbles(block + 2, v);
        return (ints)(type == NBF_CACHE_Q4_0
                          ? code - 8
                          : (shorts)shuffle_bytes(table, (bytes)(code << 8)) >> 8);
    }
#endif
    if (type == NBF_CACHE_F32) return load_ints(block + sizeof(floats) * (size_t)v);
    if (!nbf_is_quantized_cache(type))
        return (ints)widen_halves(block + 2 * LANES * v,
                                  type == NBF_CACHE_F16 ? NBF_F16 : NBF_BF16);
    const floats codes = to_floats(block_codes(block, table, v * LANES, type));
    const bool has_offset = type == NBF_CACHE_Q4_1 || type == NBF_CACHE_Q5_1;
    return (ints)(has_offset ? madd(codes, splat_half(block), splat_half(block + 2))
                             : codes * splat_half(block));
}

NBF_INLINE bytes table_of(const nbf_cache_tile *c, cache_variant variant) {
    return variant.type == NBF_CACHE_IQ4_NL ? repeat_table(c->table) : (bytes){0};
}

/* The scales of one block of LANES keys. */
NBF_INLINE floats gather_scales(const uint8_t *const *heads, int offset) {
    halves scales = {0};
    NBF_UNROLL
    for (int i = 0; i < LANES; i++) scales[i] = (uint16_t)nbf_get_bits(heads[i] + offset, 0, 16);
    return convert_halves(scales, 0);
}

/* Prefetches what is ahead of a tile's keys, evenly over the steps of a loop. */
typedef struct prefetcher {
    const uint8_t *const *key;
    int64_t from, to;
    int keys, steps, owed;
} prefetcher;

NBF_INLINE prefetcher new_prefetcher(const nbf_cache_tile *c, int keys, int steps) {
    const int size = c->room / NBF_CACHE_BLOCK * nbf_block_bytes(c->type);
    return (prefetcher){c->key, c->ahead, c->ahead + size, c->ahead ? keys : 0, steps, 0};
}

NBF_INLINE void prefetch_step(prefetcher *p) {
    for (p->owed += p->keys; p->owed >= p->steps; p->owed -= p->steps, p->key++) {
        for (int64_t at = p->from; at < p->to; at += 64) nbf_prefetch(*p->key, at);
        nbf_prefetch(*p->key, p->to - 1);
    }
}

typedef void cache_loop(const nbf_attention_tile *t, cache_variant variant);

/* Runs the copy of `loop` that is compiled for a cache. */
NBF_INLINE void specialize(cache_loop *loop, const nbf_attention_tile *t, nbf_cache_type type,
                           bool integer) {
    (void)integer;
#ifdef INT16_PRODUCTS
    if (integer) {
        if (type == NBF_CACHE_Q8_0)
            loop(t, (cache_variant){NBF_CACHE_Q8_0, true});
        else if (type == NBF_CACHE_Q4_0)
            loop(t, (cache_variant){NBF_CACHE_Q4_0, true});
        else
            loop(t, (cache_variant){NBF_CACHE_IQ4_NL, true});
        return;
    }
#endif
    switch (type) {
    case NBF_CACHE_F32: loop(t, (cache_variant){NBF_CACHE_F32, false}); break;
    case NBF_CACHE_F16: loop(t, (cache_variant){NBF_CACHE_F16, false}); break;
    case NBF_CACHE_BF16: loop(t, (cache_variant){NBF_CACHE_BF16, false}); break;
    case NBF_CACHE_Q8_0: loop(t, (cache_variant){NBF_CACHE_Q8_0, false}); break;
    case NBF_CACHE_Q5_1: loop(t, (cache_variant){NBF_CACHE_Q5_1, false}); break;
    case NBF_CACHE_Q5_0: loop(t, (cache_variant){NBF_CACHE_Q5_0, false}); break;
    case NBF_CACHE_Q4_1: loop(t, (cache_variant){NBF_CACHE_Q4_1, false}); break;
    case NBF_CACHE_Q4_0: loop(t, (cache_variant){NBF_CACHE_Q4_0, false}); break;
    case NBF_CACHE_IQ4_NL: loop(t, (cache_variant){NBF_CACHE_IQ4_NL, false}); break;
    }
}

#endif

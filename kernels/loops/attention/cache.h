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

NBF_INLINE bytes table_of(const nbf_cache_tile *c, cache_variant variant) {
    return variant.type == NBF_CACHE_IQ4_NL ? repeat_sixteen(c->table) : (bytes){0};
}

NBF_INLINE bool has_offsets(nbf_cache_type type) {
    return type == NBF_CACHE_Q4_1 || type == NBF_CACHE_Q5_1;
}

/* Codes 0 to 15 of a block, or with `high` the rest, as signed bytes that are repeated. */
NBF_INLINE bytes half_block(const uint8_t *block, bytes table, bool high, nbf_cache_type type) {
    if (type == NBF_CACHE_Q8_0) return repeat_sixteen(block + 2 + 16 * high);
    const uint8_t *nibbles = block + nbf_block_bytes(type) - 16;
    const bytes both = repeat_sixteen(nibbles), code = high ? both >> 4 : both & 15;
    if (type == NBF_CACHE_IQ4_NL) return shuffle_bytes(table, code);
    if (type == NBF_CACHE_Q4_0 || type == NBF_CACHE_Q4_1)
        return has_offsets(type) ? code : code - 8;
    const ints owner = (lane_numbers() % 4 / 2 + 2 * high) * 0x01010101;
    const bytes own_bit = (bytes)((words)splat_int(0x08040201) << (words)(lane_numbers() % 2 * 4));
    const bytes fifth =
        (bytes)((shuffle_bytes((bytes)splat_word(nibbles - 4), (bytes)owner) & own_bit) == own_bit);
    return has_offsets(type) ? code | (fifth & 16) : code | (~fifth & 0xf0);
}

/* A block that is about to be read. */
typedef struct open_block {
    const uint8_t *start;
    floats scale, offset;
    bytes table;
} open_block;

/* x86 widens bytes from memory in one instruction. Other codes are shuffled to a lane's top. */
NBF_INLINE bool is_shuffled(cache_variant variant) {
    return !variant.integer && (variant.type != NBF_CACHE_Q8_0 || LANES == 4);
}

NBF_INLINE open_block open_at(const uint8_t *start, bytes table, cache_variant variant) {
    open_block b = {.start = start, .table = table};
    if (!nbf_is_quantized_cache(variant.type)) return b;
    b.scale = is_shuffled(variant) ? splat_half(start) * 0x1p-24f : splat_half(start);
    if (has_offsets(variant.type)) b.offset = splat_half(start + 2);
    return b;
}

/* Vector `v` of a block: LANES values, or if the variant is integer, twice as many codes. */
NBF_INLINE ints block_vector(open_block b, int v, cache_variant variant) {
    const nbf_cache_type type = variant.type;
#ifdef INT16_PRODUCTS
    if (variant.integer) {
        if (type == NBF_CACHE_Q8_0) return (ints)extend_to_shorts(b.start + 2 + 2 * LANES * v);
        const shorts code = split_nibbles(b.start + 2, v);
        if (type == NBF_CACHE_Q4_0) return (ints)(code - 8);
        return (ints)((shorts)shuffle_bytes(b.table, (bytes)(code << 8)) >> 8);
    }
#endif
    if (type == NBF_CACHE_F32) return load_ints(b.start + sizeof(floats) * (size_t)v);
    if (!nbf_is_quantized_cache(type))
        return (ints)widen_halves(b.start + 2 * LANES * v,
                                  type == NBF_CACHE_F16 ? NBF_F16 : NBF_BF16);
    if (!is_shuffled(variant))
        return (ints)(to_floats(widen_bytes(b.start + 2 + v * LANES, NBF_I8)) * b.scale);
    const ints to_top = (lane_numbers() + v * LANES % 16) << 24 | 0x808080;
    const floats codes = to_floats(
        (ints)shuffle_bytes(half_block(b.start, b.table, v * LANES >= 16, type), (bytes)to_top));
    return (ints)(has_offsets(type) ? madd(codes, b.scale, b.offset) : codes * b.scale);
}

/* The scales of one block of LANES keys. */
NBF_INLINE floats gather_scales(const uint8_t *const *heads, int offset) {
    uint16_t scales __attribute__((vector_size(2 * LANES))) = {0};
    NBF_UNROLL
    for (int i = 0; i < LANES; i++) scales[i] = (uint16_t)nbf_get_bits(heads[i] + offset, 0, 16);
    return widen_halves((const uint8_t *)&scales, NBF_F16);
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

#endif

/* Reads a lattice's block from each of LANES rows. A lane is a feature, and a point is just what
 * that lane has of a line of 4-bit codes. The fields are taken apart first, so that one short loop
 * serves all the chunks: unrolled, it would not fit the cache of decoded instructions. */
#ifndef NBF_LOOPS_GGUF_LATTICES_H
#define NBF_LOOPS_GGUF_LATTICES_H

#include "kernels/loops/gguf/forms.h"

NBF_INLINE words each_byte(const int value) { return (words)splat_int(value) * 0x01010101; }

/* Each lane's first byte, as shuffle_bytes counts. */
NBF_INLINE words word_starts(void) {
    words starts = {0};
    NBF_UNROLL
    for (unsigned i = 0; i < LANES; i++) starts[i] = i % 4 * 4;
    return starts;
}

enum { CHUNKS = NBF_SUPER_BLOCK / NBF_CHUNK };

typedef struct lattice_block {
    words indices[CHUNKS][4]; /* two in each lane */
    words signs[CHUNKS];
    ints scales[16]; /* as add_scaled_dots takes them */
    words factor;    /* the f16, low */
} lattice_block;

/* The block's words, from the byte that follows any f16 in front. */
typedef struct block_words {
    words word[28];
    int first_bit;
} block_words;

NBF_INLINE void load_words_of(block_words *b, const uint8_t *const *rows, const int size) {
    const int skipped = size % 4, count = size / 4;
    b->first_bit = 8 * skipped;
    NBF_UNROLL
    for (int i = 0; i < count; i += 4) {
        const int first = (int)nbf_min(i, count - 4);
        load_transposed(b->word + first, rows, skipped + 4 * first);
    }
}

/* The bits of `mask`, from field i on, moved up to bit `to`. */
NBF_INLINE words bits_from(const block_words *b, const nbf_bit_runs runs, const int i,
                           const uint32_t mask, const int to) {
    if (!runs.bits) return (words){0};
    const int start = nbf_field_start(runs, i) - b->first_bit, shift = start % 32 - to;
    const words w = b->word[start / 32];
    return (shift < 0 ? w << -shift : w >> shift) & mask << to;
}

NBF_INLINE words field_at(const block_words *b, const nbf_bit_runs runs, const int i,
                          const int to) {
    return bits_from(b, runs, i, (1u << runs.bits) - 1, to);
}

/* Four fields from `first` on, a byte each. */
NBF_INLINE words four_fields(const block_words *b, const nbf_bit_runs runs, const int first) {
    if (runs.bits == 8) return bits_from(b, runs, first, UINT32_MAX, 0);
    words four = {0};
    NBF_UNROLL
    for (int i = 0; i < 4; i++) four |= field_at(b, runs, first + i, 8 * i);
    return four;
}

/* An index shares a word with the one whose low bits lie 16 further on. */
NBF_INLINE int partner_distance(const nbf_lattice l) { return l.low.bits == 8 ? 2 : 1; }

NBF_INLINE int first_of_pair(const int pair, const nbf_lattice l) {
    return pair + pair / partner_distance(l) * partner_distance(l);
}

NBF_INLINE words index_pair(const block_words *b, const int pair, const nbf_lattice l) {
    const int apart = partner_distance(l), i = first_of_pair(pair, l);
    return bits_from(b, l.low, i, ((1u << l.low.bits) - 1) * 0x10001, 0) |
           field_at(b, l.high, i, 8) | field_at(b, l.high, i + apart, 24);
}

/* For each line of a chunk, a byte: its eight signs, or the bits to invert in all of its bytes. */
NBF_INLINE words chunk_signs(const block_words *b, const int chunk, const nbf_lattice l) {
    if (l.negations.bits) return -field_at(b, l.negations, chunk, 0) & each_byte(0x33);
    const words signs = four_fields(b, l.signs, 4 * chunk);
    if (l.signs.bits == 1) return signs << 2 | signs << 6;
    if (l.signs.bits == 8) return signs;
    words parity = signs ^ signs << 4;
    parity = parity ^ parity << 2;
    return signs | ((parity ^ parity << 1) & each_byte(0x80));
}

/* Byte j of the copies keeps signs j and j + 4, and adding to each nibble carries them to its top.
 */
NBF_INLINE words sign_line(words levels, words signs, const int line, const nbf_lattice l) {
    const words copies =
        (words)shuffle_bytes((bytes)signs, (bytes)(word_starts() * 0x01010101 + each_byte(line)));
    if (l.signs.bits <= 1) return levels ^ copies;
    return levels | (((copies & 0x88442211) + 0x00446677) & each_byte(0x88)) >> (3 - l.level_bits);
}

NBF_INLINE void read_scales(lattice_block *out, const block_words *b, const uint8_t *const *rows,
                            const int count, const nbf_lattice l) {
    NBF_UNROLL
    for (int i = 0; i < count; i++) {
        const ints negated = (ints)field_at(b, l.negations, i, 0);
        const ints scale = ((ints)(field_at(b, l.scales, i, 1) | 1) ^ -negated) + negated;
        out->scales[i] = multiplies(PAIRED_PRODUCTS) ? pair_up(scale, scale) : scale;
    }
    words first[4] = {0};
    if (l.factor.bits == 16) load_transposed(first, rows, 0);
    NBF_UNROLL
    for (int i = 0; i < 4; i++)
        if (l.factor.bits == 4) first[0] |= field_at(b, l.factor, i, 4 * i);
    out->factor = first[0];
}

NBF_INLINE void read_lattice_block(lattice_block *out, const uint8_t *const *rows,
                                   const block_form f) {
    const nbf_lattice l = *f.lattice;
    const int pairs = NBF_CHUNK / l.length / 2;
    block_words b;
    load_words_of(&b, rows, f.bytes);
    read_scales(out, &b, rows, NBF_SUPER_BLOCK / f.block, l);
    NBF_UNROLL
    for (int c = 0; c < CHUNKS; c++) {
        out->signs[c] = chunk_signs(&b, c, l);
        NBF_UNROLL
        for (int i = 0; i < pairs; i++) out->indices[c][i] = index_pair(&b, pairs * c + i, l);
    }
}

/* A chunk's codes, as four such lines. */
NBF_INLINE void read_points(words lines[4], const lattice_block *b, uint64_t chunk,
                            const nbf_lattice l) {
    const int apart = partner_distance(l);
    words points[8];
    NBF_UNROLL
    for (int pair = 0; pair < NBF_CHUNK / l.length / 2; pair++) {
        words two[2];
        look_up_pairs(two, l.grid, &b->indices[chunk][pair]);
        points[first_of_pair(pair, l)] = two[0];
        points[first_of_pair(pair, l) + apart] = two[1];
    }
    NBF_UNROLL
    for (int i = 0; i < 4; i++)
        lines[i] = sign_line(l.length == 8 ? points[i] : points[2 * i] | points[2 * i + 1] << 4,
                             b->signs[chunk], i, l);
}

#endif

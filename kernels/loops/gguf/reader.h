/* Takes apart one block of each of LANES rows. Their words are transposed as they are loaded, so a
 * lane is a feature, as in a panel, and no lane needs another's bits. */
#ifndef NBF_LOOPS_GGUF_READER_H
#define NBF_LOOPS_GGUF_READER_H

#include "kernels/loops/gguf/lattices.h"

enum { WINDOW = 16 /* the bytes of a row that load_transposed takes; no block has fewer */ };

typedef int8_t signed_bytes __attribute__((vector_size(sizeof(bytes))));

/* Every index is a constant, so these are registers, or as the compiler sees fit. */
typedef struct reader {
    const uint8_t *blocks[LANES];
    const void *ahead;       /* as many bytes as those have, to fetch */
    words low[32], high[16]; /* of the planes, as far as they have been read */
    words scales[4];         /* a super-block's first level, as it is stored */
    lattice_block lattice;   /* in place of those */
} reader;

/* The four bytes from `at` on, or the two that end the block. */
NBF_INLINE words word_at(const reader *r, const int at, const block_form f) {
    const int start = (int)nbf_min(at, f.bytes - 4), before = start + WINDOW <= f.bytes ? 0 : 3;
    words window[4];
    load_transposed(window, r->blocks, start - 4 * before);
    return window[before] >> 8 * (at - start);
}

/* Four fields from that bit of each word on, in a byte each. A single bit fills its byte. */
NBF_INLINE words spread_fields(words w, const int first_bit, const int bits) {
    const words index = word_starts() * 0x01010101 + each_byte(first_bit / 8);
    const bytes copies = shuffle_bytes((bytes)w, (bytes)index);
    if (bits == 1) {
        const bytes own = (bytes)splat_int((int32_t)(0x08040201u << first_bit % 8));
        return (words)((copies & own) == own);
    }
    const words fields = (words)copies & 0xc0300c03,
                nibbles = (fields | fields >> 4) & each_byte(15);
    return (nibbles | nibbles >> 2) & each_byte(3);
}

/* A plane's fields for K = k to k + 3, moved up by `place` bits. Quads are asked for in order. */
NBF_INLINE words plane_quad(const reader *r, words *held, const bit_plane p, const int k,
                            const int place) {
    const int fields = 8 / p.bits, byte = k / (p.span * fields) * p.span + k % p.span;
    const int field = k / p.span % fields, shift = field * p.bits - place;
    const words mask = each_byte(((1 << p.bits) - 1) << place);
    if (field == 0 && byte % WINDOW == 0) load_transposed(held + byte / 4, r->blocks, p.at + byte);
    const words w = held[byte / 4];
    if (p.bits == 8) return w;
    if (p.span == 1) return spread_fields(w, k * p.bits % 32, p.bits) & mask;
    return (shift < 0 ? w << -shift : w >> shift) & mask;
}

/* A byte is a fraction of 256, whose leading digit in base 3 is taken, and then multiplied away.
 * It is held less 128, which tripling keeps, since x86 compares only signed bytes. */
NBF_INLINE words trit_quad(reader *r, const int k, const block_form f) {
    const int first = k < 160 ? 0 : k < 240 ? 160 : 240, span = k < 160 ? 32 : k < 240 ? 16 : 4;
    const int byte = first / 5 + (k - first) % span;
    words *held = r->low + byte / 4;
    if (k == 240)
        *held = word_at(r, byte, f);
    else if (k - first < span && byte % WINDOW == 0)
        load_transposed(held, r->blocks, byte);
    if (k - first < span) *held ^= 0x80808080;
    const bytes fraction = (bytes)*held;
    const signed_bytes level = (signed_bytes)fraction;
    *held = (words)(fraction + fraction + fraction);
    return (words)(-(level > 170 - 128) - (level > 85 - 128));
}

/* The fields of a chunk, as a panel has them. */
NBF_INLINE void read_chunk(ints quad[8], reader *r, const int chunk, const block_form f) {
    const int lines = (LANES * f.bytes + NBF_LINE - 1) / NBF_LINE, chunks = f.values / NBF_CHUNK;
    NBF_UNROLL
    for (int i = lines * chunk / chunks; i < lines * (chunk + 1) / chunks; i++)
        nbf_prefetch(r->ahead, i * NBF_LINE);
    NBF_UNROLL
    for (int q = 0; q < 8; q++) {
        const int k = chunk * NBF_CHUNK + 4 * q;
        quad[q] = (ints)(f.low.span ? plane_quad(r, r->low, f.low, k, 0) : trit_quad(r, k, f));
        if (f.high.span) quad[q] |= (ints)plane_quad(r, r->high, f.high, k, f.low.bits);
    }
}

/* The same for a lattice, whose chunk need not be a constant. `indices` allows any bits that
 * shuffle_bytes will ignore. */
NBF_INLINE void read_lattice_chunk(ints quad[8], const reader *r, uint64_t chunk,
                                   const bool indices, const block_form f) {
    const int share = LANES * f.bytes / CHUNKS;
    NBF_UNROLL
    for (int at = 0; at < share; at += NBF_LINE)
        nbf_prefetch(r->ahead, (int64_t)chunk * share + at);
    words lines[4];
    read_points(lines, &r->lattice, chunk, *f.lattice);
    const words mask = each_byte(indices && SHUFFLES_WRAP && nbf_bits(f.type) < 4 ? 255 : 15);
    NBF_UNROLL
    for (int q = 0; q < 8; q++) quad[q] = (ints)(lines[q / 2] >> q % 2 * 4 & mask);
}

/* A row's blocks are a short stream, and there are too many of those. So as they are read, the
 * next panel is fetched in its order, a few lines with each chunk, since a burst stalls.
 * `first` counts blocks. */
NBF_INLINE void aim_reader(reader *r, const uint8_t *rows, int64_t stride, int64_t first,
                           const block_form f) {
    NBF_UNROLL
    for (int i = 0; i < LANES; i++) r->blocks[i] = rows + i * stride + first * f.bytes;
    r->ahead = nbf_address_past(rows, NBF_PANEL * stride + first * LANES * f.bytes);
}

NBF_INLINE void start_block(reader *r, const block_form f) {
    if (f.lattice) read_lattice_block(&r->lattice, r->blocks, f);
    if (f.lattice || !is_super(f)) return;
    load_transposed(r->scales, r->blocks,
                    f.super_type == NBF_Q6_K   ? 192
                    : f.super_type == NBF_Q3_K ? 92
                                               : 0);
}

NBF_INLINE void end_block(reader *r, const block_form f) {
    NBF_UNROLL
    for (int i = 0; i < LANES; i++) r->blocks[i] = nbf_afresh(r->blocks[i] + f.bytes);
    r->ahead = nbf_afresh(nbf_address_past(r->ahead, LANES * f.bytes));
}

/* Four of a super-block's scales or offsets, a byte each. Q3_K's are 32 too high. */
NBF_INLINE words four_entries(const reader *r, const int offsets, const int i, const block_form f) {
    const words *s = r->scales, nibbles = each_byte(15), tops = each_byte(0x30);
    switch (f.super_type) {
    case NBF_Q2_K: return s[i] >> 4 * offsets & nibbles;
    case NBF_Q3_K: return (s[1 + i % 2] >> i / 2 * 4 & nibbles) | (s[3] >> 2 * i << 4 & tops);
    case NBF_Q6_K: return s[i];
    default:
        return i ? (s[3] >> 4 * offsets & nibbles) | (s[1 + offsets] >> 2 & tops)
                 : s[1 + offsets] & each_byte(63);
    }
}

/* With its sign extended, if it has one. */
NBF_INLINE ints byte_of(words w, const int i, const bool sign) {
    return sign ? (ints)(w << (24 - 8 * i)) >> 24 : (ints)(w >> 8 * i & 255);
}

/* A grid's entry `i` in the block, as it is packed: 16 bits, or a byte with its sign extended. */
NBF_INLINE ints entry_of(const reader *r, const nbf_part part, const int i, const block_form f) {
    const bool offsets = part == NBF_OFFSETS || part == NBF_SUPER_OFFSETS;
    if (is_super(f) && part <= NBF_OFFSETS) {
        if (f.lattice) return r->lattice.scales[i] >> (multiplies(PAIRED_PRODUCTS) ? 16 : 0);
        if (f.super_type == NBF_IQ4_XS)
            return (ints)((r->scales[1] >> 4 * i & 15) | (r->scales[0] >> (12 + 2 * i) & 0x30)) -
                   32;
        const ints code =
            byte_of(four_entries(r, offsets, i / 4, f), i % 4, f.super_type == NBF_Q6_K);
        return f.super_type == NBF_Q3_K ? code - 32 : code;
    }
    const words both = f.lattice ? r->lattice.factor : word_at(r, f.scales_at, f);
    if (part == NBF_SCALES && f.scale_type != NBF_F16) return byte_of(both, i, true);
    /* ggml subtracts a super-block's offsets. */
    return (ints)(offsets ? (both >> 16) ^ (part == NBF_SUPER_OFFSETS ? 0x8000 : 0)
                          : both & 0xffff);
}

/* pair_up of two of a super-block's entries that share a word. Where products are paired, a lane
 * has its own two, which one shuffle finds. */
NBF_INLINE ints entry_pair(const reader *r, const nbf_part part, const int i, const int j,
                           const block_form f) {
    if (!multiplies(PAIRED_PRODUCTS) || f.lattice || f.super_type == NBF_IQ4_XS)
        return pair_up(entry_of(r, part, i, f), entry_of(r, part, j, f));
    const bool sign = f.super_type == NBF_Q6_K;
    const words places = word_starts() * 0x00010001 + (uint32_t)(i % 4 | j % 4 << 16);
    const shorts pair = (shorts)shuffle_bytes((bytes)four_entries(r, part == NBF_OFFSETS, i / 4, f),
                                              (bytes)(sign ? places << 8 : places | 0x80008000));
    return (ints)(sign ? pair >> 8 : f.super_type == NBF_Q3_K ? pair - 32 : pair);
}

/* LANES entries of that many bits, side by side. */
NBF_INLINE void store_entries(uint8_t *to, ints entries, const int bits) {
    if (bits == 16) store_low_halves(to, (words)entries);
    if (bits == 8) store_codes((int8_t *)to, entries);
    if (bits != 4) return;
    uint64_t nibbles = 0;
    store_codes((int8_t *)&nibbles, entries);
    nibbles = (nibbles | nibbles >> 4) & 0x00ff00ff00ff00ff;
    nibbles = (nibbles | nibbles >> 8) & 0x0000ffff0000ffff;
    memcpy(to, &(uint64_t){nibbles | nibbles >> 16}, LANES / 2);
}

/* The value of an entry that is a float. widen_fp8 would load more than has just been stored, which
 * stalls. */
NBF_INLINE floats factor_of(const reader *r, const nbf_part part, const int i, const block_form f) {
    const nbf_type type = part == NBF_SCALES ? f.scale_type : NBF_F16;
    const ints code = entry_of(r, part, i, f);
    uint8_t entries[2 * LANES];
    if (type == NBF_GGUF_E4M3) {
        store_low_halves(entries, (words)code << 7 & 0x3f80 & (words)(code != 0x7f));
        return widen_halves(entries, NBF_F16) * 128;
    }
    store_entries(entries, code, nbf_bits(type));
    return widen_in_panel(entries, 0, type);
}

#endif

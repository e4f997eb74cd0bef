/* Each decoder's comment lists the fields of its block in order. d, m and dmin are f16. */
#include "layout/formats/gguf_blocks.h"

#include "layout/fields.h"
#include "layout/formats/gguf_lattices.h"
#include "layout/shuffles.h"

#define DECODER(name) static NBF_DECODER(name)

NBF_INLINE void put(void *const *parts, nbf_part part, int64_t index, const void *entries,
                    size_t bytes) {
    memcpy((uint8_t *)parts[part] + (size_t)index * bytes, entries, bytes);
}

/* ggml subtracts dmin times a code, and we add. */
NBF_INLINE void put_minimum(void *const *parts, int64_t index, const uint8_t *dmin) {
    put(parts, NBF_SUPER_OFFSETS, index, (uint8_t[]){dmin[0], dmin[1] ^ 0x80}, 2);
}

/* Each of `count` bytes holds fields of `bits` bits, for codes that lie `count` apart. */
NBF_INLINE void split(uint8_t *restrict codes, const uint8_t *restrict bytes, const int count,
                      const int bits) {
    const uint8_t mask = (uint8_t)((1 << bits) - 1);
    NBF_UNROLL
    for (int field = 0; field < 8 / bits; field++) {
        uint8_t *out = codes + field * count;
        for (int i = 0; count >= 16 && i < count; i += 16)
            store(out + i, (u8x16)((u16x8)load(bytes + i) >> field * bits) & mask);
        for (int i = 0; count < 16 && i < count; i++) out[i] = bytes[i] >> field * bits & mask;
    }
}

/* Four bytes in which bit e is the fifth of code e, and 16 of nibbles. */
NBF_INLINE void split_fives(uint8_t *codes, const uint8_t *bytes, const uint8_t flip) {
    const u8x16 own_bit = {1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};
    const u8x16 nibbles = load(bytes + 4);
    u8x16 fifths[2] = {load(bytes)};
    NBF_UNROLL
    for (int round = 0; round < 3; round++) zip(fifths, fifths[0], fifths[0], 8 << round);
    store(codes, ((nibbles & 15) | ((u8x16)((fifths[0] & own_bit) == own_bit) & 16)) ^ flip);
    store(codes + 16, (nibbles >> 4 | ((u8x16)((fifths[1] & own_bit) == own_bit) & 16)) ^ flip);
}

/* d, 16 bytes of nibbles. */
DECODER(decode_iq4_nl) {
    put(parts, NBF_SCALES, index, block, 2);
    split(codes, block + 2, 16, 4);
}

DECODER(decode_q4_0) {
    decode_iq4_nl(block, codes, parts, index);
    nbf_flip_top_bits(codes, 32, 4);
}

/* d, m, nibbles. */
DECODER(decode_q4_1) {
    put(parts, NBF_SCALES, index, block, 2);
    put(parts, NBF_OFFSETS, index, block + 2, 2);
    split(codes, block + 4, 16, 4);
}

/* d, fifth bits, nibbles. */
DECODER(decode_q5_0) {
    put(parts, NBF_SCALES, index, block, 2);
    split_fives(codes, block + 2, 16);
}

/* d, m, fifth bits, nibbles. */
DECODER(decode_q5_1) {
    put(parts, NBF_SCALES, index, block, 2);
    put(parts, NBF_OFFSETS, index, block + 2, 2);
    split_fives(codes, block + 4, 0);
}

/* d, codes. */
DECODER(decode_q8_0) {
    put(parts, NBF_SCALES, index, block, 2);
    memcpy(codes, block + 2, 32);
}

/* d, 128 bits in order. */
DECODER(decode_q1_0) {
    put(parts, NBF_SCALES, index, block, 2);
    nbf_unpack_fields(codes, block + 2, 0, 128, 1);
}

/* d, 64 pairs of bits in order. */
DECODER(decode_q2_0) {
    put(parts, NBF_SCALES, index, block, 2);
    nbf_unpack_fields(codes, block + 2, 0, 64, 2);
}

/* The exponent, nibbles. */
DECODER(decode_mxfp4) {
    put(parts, NBF_SCALES, index, block, 1);
    split(codes, block + 1, 16, 4);
}

/* Four scales, and 8 bytes of nibbles for each. */
DECODER(decode_nvfp4) {
    put(parts, NBF_SCALES, index, block, 4);
    for (int j = 0; j < 4; j++) split(codes + 16 * j, block + 4 + 8 * j, 8, 4);
}

/* The 64 bytes in which TQ2_0, Q2_K and Q3_K keep two bits of each code. */
NBF_INLINE void split_pairs(uint8_t *restrict codes, const uint8_t *restrict bytes) {
    split(codes, bytes, 32, 2);
    split(codes + 128, bytes + 32, 32, 2);
}

/* Pairs of bits, d. */
DECODER(decode_tq2_0) {
    put(parts, NBF_SCALES, index, block + 64, 2);
    split_pairs(codes, block);
}

/* A byte is a fraction of 256, and its leading digits in base 3 are codes that lie `count` apart.
 */
NBF_INLINE void split_trits(uint8_t *restrict codes, const uint8_t *restrict bytes, const int count,
                            const int digits) {
    for (int digit = 0, power = 1; digit < digits; digit++, power *= 3)
        for (int i = 0; i < count; i++)
            codes[digit * count + i] = (uint8_t)((uint8_t)(bytes[i] * power) * 3 >> 8);
}

/* Runs of 32 and 16 bytes with five trits each, 4 bytes with four, d. */
DECODER(decode_tq1_0) {
    put(parts, NBF_SCALES, index, block + 52, 2);
    split_trits(codes, block, 32, 5);
    split_trits(codes + 160, block + 32, 16, 5);
    split_trits(codes + 240, block + 48, 4, 4);
}

/* 16 bytes with a scale low and a minimum high, pairs of bits, d, dmin. */
DECODER(decode_q2_k) {
    typedef uint8_t u8x8 __attribute__((vector_size(8)));
    const u16x8 pairs = (u16x8)load(block);
    const u8x8 scales = __builtin_convertvector((pairs & 15) | (pairs >> 4 & 0xf0), u8x8);
    const u8x8 minimums = __builtin_convertvector((pairs >> 4 & 15) | (pairs >> 8 & 0xf0), u8x8);
    put(parts, NBF_SCALES, index, &scales, sizeof scales);
    put(parts, NBF_OFFSETS, index, &minimums, sizeof minimums);
    put(parts, NBF_SUPER_SCALES, index, block + 80, 2);
    put_minimum(parts, index, block + 82);
    split_pairs(codes, block + 16);
}

/* Puts `high` above the `bits` bits that each code has. */
NBF_INLINE void join(uint8_t *restrict codes, const uint8_t *restrict high, int count,
                     const int bits) {
    for (int i = 0; i < count; i++) codes[i] = (uint8_t)(codes[i] | high[i] << bits);
}

/* Six-bit scales that count up from -32, from their low nibbles and their top two bits. */
NBF_INLINE void put_scales(void *const *parts, int64_t index, uint8_t *low, const uint8_t *high,
                           const int count) {
    for (int j = 0; j < count; j++) low[j] = (uint8_t)(low[j] + 16 * high[j] - 32);
    put(parts, NBF_SCALES, index, low, (size_t)count);
}

/* 32 bytes of third bits, pairs of bits, the scales' 8 bytes of nibbles and 4 of top bits, d. */
DECODER(decode_q3_k) {
    uint8_t third_bits[256], scales[16], tops[16];
    split(scales, block + 96, 8, 4);
    split(tops, block + 104, 4, 2);
    put_scales(parts, index, scales, tops, 16);
    put(parts, NBF_SUPER_SCALES, index, block + 108, 2);
    split_pairs(codes, block + 32);
    split(third_bits, block, 32, 1);
    join(codes, third_bits, 256, 2);
    nbf_flip_top_bits(codes, 256, 3);
}

/* d, dmin, and eight 6-bit multipliers of each in three words. The first two words hold the first
 * four of each, under the top bits of the last four, whose nibbles are in the third. */
NBF_INLINE void put_k_parameters(const uint8_t *block, void *const *parts, int64_t index) {
    const uint32_t each_byte = 0x01010101;
    uint32_t words[3];
    memcpy(words, block + 4, sizeof words);
    NBF_UNROLL
    for (int i = 0; i < 2; i++) {
        const uint32_t eight[] = {words[i] & 63 * each_byte,
                                  (words[2] >> 4 * i & 15 * each_byte) |
                                      (words[i] >> 2 & 0x30 * each_byte)};
        put(parts, i ? NBF_OFFSETS : NBF_SCALES, index, eight, sizeof eight);
    }
    put(parts, NBF_SUPER_SCALES, index, block, 2);
    put_minimum(parts, index, block + 2);
}

/* Those parameters, four runs of 32 bytes of nibbles. */
DECODER(decode_q4_k) {
    put_k_parameters(block, parts, index);
    for (int run = 0; run < 4; run++) split(codes + 64 * run, block + 16 + 32 * run, 32, 4);
}

/* The same with 32 bytes of fifth bits before the nibbles. */
DECODER(decode_q5_k) {
    uint8_t fifth_bits[256];
    put_k_parameters(block, parts, index);
    for (int run = 0; run < 4; run++) split(codes + 64 * run, block + 48 + 32 * run, 32, 4);
    split(fifth_bits, block + 16, 32, 1);
    join(codes, fifth_bits, 256, 4);
}

/* Two runs of 64 bytes of nibbles, pairs of top bits, 16 int8 scales, d. */
DECODER(decode_q6_k) {
    uint8_t top_bits[256];
    put(parts, NBF_SCALES, index, block + 192, 16);
    put(parts, NBF_SUPER_SCALES, index, block + 208, 2);
    split(codes, block, 64, 4);
    split(codes + 128, block + 64, 64, 4);
    split_pairs(top_bits, block + 128);
    join(codes, top_bits, 256, 4);
    nbf_flip_top_bits(codes, 256, 6);
}

/* d, the scales' top bits and then their nibbles, both in order, eight runs of 16 bytes of nibbles.
 */
DECODER(decode_iq4_xs) {
    uint8_t scales[8], tops[8];
    NBF_UNROLL
    for (int j = 0; j < 8; j++) {
        scales[j] = (uint8_t)nbf_get_field(block + 4, j, 4);
        tops[j] = (uint8_t)nbf_get_field(block + 2, j, 2);
        split(codes + 32 * j, block + 8 + 16 * j, 16, 4);
    }
    put_scales(parts, index, scales, tops, 8);
    put(parts, NBF_SUPER_SCALES, index, block, 2);
}

static const int8_t signs[] = {-1, 1}, ternary[] = {-1, 0, 1, 2};
static const int8_t nonlinear[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                   1,    13,   25,  38,  53,  69,  89,  113};
static const int8_t twice_e2m1[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
static const float iq1[] = {-0.875f, 0.125f, 0.125f, 1.125f, -1.125f, -0.125f, -0.125f, 0.875f};
static const float iq2[] = {1, 3.125f, 5.375f, 0, -1, -3.125f, -5.375f, 0};
static const float iq3_xxs[] = {1, 3, 5, 7, 9, 11, 13, 15.5f, -1, -3, -5, -7, -9, -11, -13, -15.5f};
static const float iq3_s[] = {1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15};

#define SIZED(text, count, size) .name = (text), .values = (count), .bytes = (size)
#define CODES(decoder, codes, scales, length) \
    .decode = (decoder), .type = (codes), .scale_type = (scales), .block = (length)
#define LATTICE(decoder, codes, length, levels, fields) \
    CODES(decoder, codes, NBF_I8, length), .two_levels = true, .fractions = (levels), \
        .lattice = &(fields)

// clang-format off
static const nbf_gguf_type types[] = {
    [0] = {SIZED("F32", 1, 4), .type = NBF_F32},
    [1] = {SIZED("F16", 1, 2), .type = NBF_F16},
    [30] = {SIZED("BF16", 1, 2), .type = NBF_BF16},
    [43] = {SIZED("F8_E4M3", 1, 1), .type = NBF_F8_E4M3},

    [2] = {SIZED("Q4_0", 32, 18), CODES(decode_q4_0, NBF_I4, NBF_F16, 32)},
    [3] = {SIZED("Q4_1", 32, 20), CODES(decode_q4_1, NBF_U4, NBF_F16, 32), .offset_type = NBF_F16},
    [6] = {SIZED("Q5_0", 32, 22), CODES(decode_q5_0, NBF_I5, NBF_F16, 32)},
    [7] = {SIZED("Q5_1", 32, 24), CODES(decode_q5_1, NBF_U5, NBF_F16, 32), .offset_type = NBF_F16},
    [8] = {SIZED("Q8_0", 32, 34), CODES(decode_q8_0, NBF_I8, NBF_F16, 32)},

    [10] = {SIZED("Q2_K", 256, 84), CODES(decode_q2_k, NBF_U2, NBF_U4, 16), .two_levels = true,
            .offset_type = NBF_U4},
    [11] = {SIZED("Q3_K", 256, 110), CODES(decode_q3_k, NBF_I3, NBF_I8, 16), .two_levels = true},
    [12] = {SIZED("Q4_K", 256, 144), CODES(decode_q4_k, NBF_U4, NBF_U8, 32), .two_levels = true,
            .offset_type = NBF_U8},
    [13] = {SIZED("Q5_K", 256, 176), CODES(decode_q5_k, NBF_U5, NBF_U8, 32), .two_levels = true,
            .offset_type = NBF_U8},
    [14] = {SIZED("Q6_K", 256, 210), CODES(decode_q6_k, NBF_I6, NBF_I8, 16), .two_levels = true},
    [23] = {SIZED("IQ4_XS", 256, 136), CODES(decode_iq4_xs, NBF_U4, NBF_I8, 32), .two_levels = true,
            .table = nonlinear},

    [20] = {SIZED("IQ4_NL", 32, 18), CODES(decode_iq4_nl, NBF_U4, NBF_F16, 32), .table = nonlinear},
    [34] = {SIZED("TQ1_0", 256, 54), CODES(decode_tq1_0, NBF_U2, NBF_F16, 256), .table = ternary},
    [35] = {SIZED("TQ2_0", 256, 66), CODES(decode_tq2_0, NBF_U2, NBF_F16, 256), .table = ternary},
    [41] = {SIZED("Q1_0", 128, 18), CODES(decode_q1_0, NBF_U1, NBF_F16, 128), .table = signs},
    [42] = {SIZED("Q2_0", 64, 18), CODES(decode_q2_0, NBF_U2, NBF_F16, 64), .table = ternary},
    [39] = {SIZED("MXFP4", 32, 17), CODES(decode_mxfp4, NBF_U4, NBF_GGUF_E8M0, 32),
            .table = twice_e2m1},
    [40] = {SIZED("NVFP4", 64, 36), CODES(decode_nvfp4, NBF_U4, NBF_GGUF_E4M3, 16),
            .table = twice_e2m1},

    [19] = {SIZED("IQ1_S", 256, 50), LATTICE(nbf_decode_iq1_s, NBF_U2, 32, iq1, nbf_iq1_s)},
    [29] = {SIZED("IQ1_M", 256, 56), LATTICE(nbf_decode_iq1_m, NBF_U3, 16, iq1, nbf_iq1_m)},
    [16] = {SIZED("IQ2_XXS", 256, 66), LATTICE(nbf_decode_iq2_xxs, NBF_U3, 32, iq2, nbf_iq2_xxs)},
    [17] = {SIZED("IQ2_XS", 256, 74), LATTICE(nbf_decode_iq2_xs, NBF_U3, 16, iq2, nbf_iq2_xs)},
    [22] = {SIZED("IQ2_S", 256, 82), LATTICE(nbf_decode_iq2_s, NBF_U3, 16, iq2, nbf_iq2_s)},
    [18] = {SIZED("IQ3_XXS", 256, 98), LATTICE(nbf_decode_iq3_xxs, NBF_U4, 32, iq3_xxs, nbf_iq3_xxs)},
    [21] = {SIZED("IQ3_S", 256, 110), LATTICE(nbf_decode_iq3_s, NBF_U4, 32, iq3_s, nbf_iq3_s)},

    /* Not weights. The size of Q8_1 is not settled. */
    [9] = {.name = "Q8_1"},
    [15] = {SIZED("Q8_K", 256, 292)},
    [24] = {SIZED("I8", 1, 1)},
    [25] = {SIZED("I16", 1, 2)},
    [26] = {SIZED("I32", 1, 4)},
    [27] = {SIZED("I64", 1, 8)},
    [28] = {SIZED("F64", 1, 8)},
};
// clang-format on

const nbf_gguf_type *nbf_find_gguf_type(int ggml_type) {
    return (size_t)ggml_type < NBF_COUNT(types) && types[ggml_type].name ? &types[ggml_type] : NULL;
}

/* The inverses of the decoders in gguf_blocks.c, whose comments list each block's fields. */
#include "layout/formats/gguf_blocks.h"

#include "layout/fields.h"
#include "layout/formats/gguf_lattices.h"

#define ENCODER(name) static void name(uint8_t *block, uint8_t *codes, void *const *parts)

/* Fills `count` bytes with fields of `bits` bits, from bit `shift` of codes that lie `count` apart.
 */
static void gather(uint8_t *bytes, const uint8_t *codes, int count, int bits, int shift) {
    memset(bytes, 0, (size_t)count);
    for (int field = 0; field < 8 / bits; field++, codes += count)
        for (int i = 0; i < count; i++)
            bytes[i] |= (uint8_t)((codes[i] >> shift & ((1 << bits) - 1)) << field * bits);
}

/* The same for `runs` such runs in a row. */
static void gather_runs(uint8_t *bytes, const uint8_t *codes, int runs, int count, int bits,
                        int shift) {
    for (int run = 0; run < runs; run++)
        gather(bytes + run * count, codes + run * count * 8 / bits, count, bits, shift);
}

static void put_minimum(uint8_t *dmin, void *const *parts) {
    memcpy(dmin, parts[NBF_SUPER_OFFSETS], 2);
    dmin[1] ^= 0x80;
}

static void gather_fives(uint8_t *bytes, const uint8_t *codes) {
    gather_runs(bytes, codes, 4, 1, 1, 4);
    gather(bytes + 4, codes, 16, 4, 0);
}

ENCODER(encode_iq4_nl) {
    memcpy(block, parts[NBF_SCALES], 2);
    gather(block + 2, codes, 16, 4, 0);
}

ENCODER(encode_q4_0) {
    nbf_flip_top_bits(codes, 32, 4);
    encode_iq4_nl(block, codes, parts);
}

ENCODER(encode_q4_1) {
    memcpy(block, parts[NBF_SCALES], 2);
    memcpy(block + 2, parts[NBF_OFFSETS], 2);
    gather(block + 4, codes, 16, 4, 0);
}

ENCODER(encode_q5_0) {
    nbf_flip_top_bits(codes, 32, 5);
    memcpy(block, parts[NBF_SCALES], 2);
    gather_fives(block + 2, codes);
}

ENCODER(encode_q5_1) {
    memcpy(block, parts[NBF_SCALES], 2);
    memcpy(block + 2, parts[NBF_OFFSETS], 2);
    gather_fives(block + 4, codes);
}

ENCODER(encode_q8_0) {
    memcpy(block, parts[NBF_SCALES], 2);
    gather(block + 2, codes, 32, 8, 0);
}

ENCODER(encode_q1_0) {
    memcpy(block, parts[NBF_SCALES], 2);
    nbf_pack_fields(block + 2, 0, codes, 128, 1);
}

ENCODER(encode_q2_0) {
    memcpy(block, parts[NBF_SCALES], 2);
    nbf_pack_fields(block + 2, 0, codes, 64, 2);
}

ENCODER(encode_mxfp4) {
    memcpy(block, parts[NBF_SCALES], 1);
    gather(block + 1, codes, 16, 4, 0);
}

ENCODER(encode_nvfp4) {
    memcpy(block, parts[NBF_SCALES], 4);
    gather_runs(block + 4, codes, 4, 8, 4, 0);
}

ENCODER(encode_tq2_0) {
    gather_runs(block, codes, 2, 32, 2, 0);
    memcpy(block + 64, parts[NBF_SCALES], 2);
}

/* Several bytes begin with the same digits. Like ggml, this gives the least. */
static void gather_trits(uint8_t *bytes, const uint8_t *codes, int count, int digits) {
    for (int i = 0; i < count; i++) {
        int number = 0;
        for (int digit = 0; digit < 5; digit++)
            number = 3 * number + (digit < digits ? codes[digit * count + i] : 0);
        bytes[i] = (uint8_t)nbf_ceil_div(256 * number, 243);
    }
}

ENCODER(encode_tq1_0) {
    gather_trits(block, codes, 32, 5);
    gather_trits(block + 32, codes + 160, 16, 5);
    gather_trits(block + 48, codes + 240, 4, 4);
    memcpy(block + 52, parts[NBF_SCALES], 2);
}

ENCODER(encode_q2_k) {
    uint8_t nibbles[32];
    nbf_unpack_fields(nibbles, parts[NBF_SCALES], 0, 16, 4);
    nbf_unpack_fields(nibbles + 16, parts[NBF_OFFSETS], 0, 16, 4);
    gather(block, nibbles, 16, 4, 0);
    gather_runs(block + 16, codes, 2, 32, 2, 0);
    memcpy(block + 80, parts[NBF_SUPER_SCALES], 2);
    put_minimum(block + 82, parts);
}

ENCODER(encode_q3_k) {
    nbf_flip_top_bits(codes, 256, 3);
    nbf_flip_top_bits(parts[NBF_SCALES], 16, 6);
    gather(block, codes, 32, 1, 2);
    gather_runs(block + 32, codes, 2, 32, 2, 0);
    gather(block + 96, parts[NBF_SCALES], 8, 4, 0);
    gather(block + 104, parts[NBF_SCALES], 4, 2, 4);
    memcpy(block + 108, parts[NBF_SUPER_SCALES], 2);
}

static void put_k_parameters(uint8_t *block, void *const *parts) {
    const uint8_t *scales = parts[NBF_SCALES], *minimums = parts[NBF_OFFSETS];
    memcpy(block, parts[NBF_SUPER_SCALES], 2);
    put_minimum(block + 2, parts);
    for (int i = 0; i < 4; i++) {
        block[4 + i] = (uint8_t)((scales[i] & 63) | scales[i + 4] >> 4 << 6);
        block[8 + i] = (uint8_t)((minimums[i] & 63) | minimums[i + 4] >> 4 << 6);
        block[12 + i] = (uint8_t)((scales[i + 4] & 15) | minimums[i + 4] << 4);
    }
}

ENCODER(encode_q4_k) {
    put_k_parameters(block, parts);
    gather_runs(block + 16, codes, 4, 32, 4, 0);
}

ENCODER(encode_q5_k) {
    put_k_parameters(block, parts);
    gather(block + 16, codes, 32, 1, 4);
    gather_runs(block + 48, codes, 4, 32, 4, 0);
}

ENCODER(encode_q6_k) {
    nbf_flip_top_bits(codes, 256, 6);
    gather_runs(block, codes, 2, 64, 4, 0);
    gather_runs(block + 128, codes, 2, 32, 2, 4);
    memcpy(block + 192, parts[NBF_SCALES], 16);
    memcpy(block + 208, parts[NBF_SUPER_SCALES], 2);
}

ENCODER(encode_iq4_xs) {
    nbf_flip_top_bits(parts[NBF_SCALES], 8, 6);
    memcpy(block, parts[NBF_SUPER_SCALES], 2);
    gather_runs(block + 2, parts[NBF_SCALES], 2, 1, 2, 4);
    gather_runs(block + 4, parts[NBF_SCALES], 4, 1, 4, 0);
    gather_runs(block + 8, codes, 8, 16, 4, 0);
}

void nbf_encode_gguf_block(int ggml_type, uint8_t *block, uint8_t *codes, void *const *parts) {
    static void (*const encoders[])(uint8_t *, uint8_t *, void *const *) = {
        [2] = encode_q4_0,   [3] = encode_q4_1,   [6] = encode_q5_0,    [7] = encode_q5_1,
        [8] = encode_q8_0,   [10] = encode_q2_k,  [11] = encode_q3_k,   [12] = encode_q4_k,
        [13] = encode_q5_k,  [14] = encode_q6_k,  [20] = encode_iq4_nl, [23] = encode_iq4_xs,
        [34] = encode_tq1_0, [35] = encode_tq2_0, [39] = encode_mxfp4,  [40] = encode_nvfp4,
        [41] = encode_q1_0,  [42] = encode_q2_0};
    const nbf_gguf_type *g = nbf_find_gguf_type(ggml_type);
    if (g->lattice) {
        memset(block, 0, (size_t)g->bytes);
        nbf_encode_lattice(g->lattice, g->block, block, codes, parts);
    } else {
        encoders[ggml_type](block, codes, parts);
    }
}

#include "layout/formats/gguf_lattices.h"

enum { VALUES = 256, OCTETS = VALUES / 8 };

static const uint64_t each_byte = 0x0101010101010101;

/* No field touches more than two bytes. */
NBF_INLINE uint32_t get(const uint8_t *block, const nbf_bit_runs runs, int i) {
    if (!runs.bits) return 0;
    const int start = nbf_field_start(runs, i), last = start + runs.bits - 1;
    return (block[start / 8] | (uint32_t)block[last / 8] << 8) >> start % 8 &
           ((1u << runs.bits) - 1);
}

/* Where the block has zeros. */
static void set(uint8_t *block, nbf_bit_runs runs, int i, uint32_t value) {
    if (!runs.bits) return;
    const int start = nbf_field_start(runs, i);
    const uint32_t placed = (value & ((1u << runs.bits) - 1)) << start % 8;
    block[start / 8] |= (uint8_t)placed;
    block[(start + runs.bits - 1) / 8] |= (uint8_t)(placed >> 8);
}

/* A byte each. */
NBF_INLINE uint64_t levels_of(uint32_t point) {
    return (point | (uint64_t)point << 28) & 15 * each_byte;
}

/* Likewise. */
NBF_INLINE uint64_t signs_of(uint32_t field, const int bits) {
    if (bits <= 1) return field * each_byte;
    if (bits == 7) field |= (uint32_t)__builtin_parity(field) << 7;
    return ((field * each_byte & 0x8040201008040201) + 127 * each_byte) >> 7 & each_byte;
}

NBF_INLINE void decode(const nbf_lattice l, const int scales, const uint8_t *block, uint8_t *codes,
                       void *const *parts, int64_t index) {
    const int points = 8 / l.length;
    for (int o = 0; o < OCTETS; o++) {
        uint64_t eight = signs_of(get(block, l.signs, o), l.signs.bits) << l.level_bits;
        for (int p = 0, i = o * points; p < points; p++, i++)
            eight |= levels_of(l.grid[get(block, l.low, i) | get(block, l.high, i) << 8]) << 32 * p;
        eight ^= get(block, l.negations, o * scales / OCTETS) * 3 * each_byte;
        memcpy(codes + 8 * o, &eight, sizeof eight);
    }
    for (int s = 0; s < scales; s++) {
        const int scale = 2 * (int)get(block, l.scales, s) + 1;
        ((int8_t *)parts[NBF_SCALES])[index * scales + s] =
            (int8_t)(get(block, l.negations, s) ? -scale : scale);
    }
    uint32_t factor = 0;
    for (int i = 0; i < 16 / l.factor.bits; i++)
        factor |= get(block, l.factor, i) << i * l.factor.bits;
    nbf_set_bits(parts[NBF_SUPER_SCALES], index, 16, factor);
}

NBF_DECODER(nbf_decode_iq1_s) { decode(nbf_iq1_s, 8, block, codes, parts, index); }
NBF_DECODER(nbf_decode_iq1_m) { decode(nbf_iq1_m, 16, block, codes, parts, index); }
NBF_DECODER(nbf_decode_iq2_xxs) { decode(nbf_iq2_xxs, 8, block, codes, parts, index); }
NBF_DECODER(nbf_decode_iq2_xs) { decode(nbf_iq2_xs, 16, block, codes, parts, index); }
NBF_DECODER(nbf_decode_iq2_s) { decode(nbf_iq2_s, 16, block, codes, parts, index); }
NBF_DECODER(nbf_decode_iq3_xxs) { decode(nbf_iq3_xxs, 8, block, codes, parts, index); }
NBF_DECODER(nbf_decode_iq3_s) { decode(nbf_iq3_s, 8, block, codes, parts, index); }

static uint32_t find_point(const nbf_lattice *l, uint64_t levels) {
    uint32_t index = 0;
    for (uint32_t step = 1u << (l->low.bits + l->high.bits - 1); step; step /= 2)
        index += levels_of(l->grid[index + step]) <= levels ? step : 0;
    return index;
}

void nbf_encode_lattice(const nbf_lattice *l, int run, uint8_t *block, const uint8_t *codes,
                        void *const *parts) {
    const int8_t *scales = parts[NBF_SCALES];
    for (int k = 0; k < VALUES; k += l->length) {
        const int inversion = l->negations.bits && scales[k / run] < 0 ? 3 : 0;
        uint64_t levels = 0;
        for (int i = 0; i < l->length; i++) {
            const int code = codes[k + i] ^ inversion;
            levels |= (uint64_t)(code & ((1 << l->level_bits) - 1)) << 8 * i;
            set(block, l->signs, k / 8, (uint32_t)code >> l->level_bits << (k + i) % 8);
        }
        const uint32_t index = find_point(l, levels);
        set(block, l->low, k / l->length, index);
        set(block, l->high, k / l->length, index >> 8);
    }
    for (int s = 0; s < VALUES / run; s++) {
        set(block, l->scales, s, (uint32_t)(scales[s] < 0 ? -scales[s] : scales[s]) / 2);
        set(block, l->negations, s, scales[s] < 0);
    }
    for (int i = 0; i < 16 / l->factor.bits; i++)
        set(block, l->factor, i,
            nbf_get_bits(parts[NBF_SUPER_SCALES], 0, 16) >> i * l->factor.bits);
}

/* Where each of GGUF's types keeps its bits, as constants that the loops are compiled for.
 * layout/formats/gguf_blocks.c defines the types. One that is not here is taken apart by that. */
#ifndef NBF_LOOPS_GGUF_FORMS_H
#define NBF_LOOPS_GGUF_FORMS_H

#include "kernels/loops/compact.h"
#include "layout/formats/gguf_lattices.h"

/* From byte `at` on, runs of `span` bytes. A byte has fields of `bits` bits, for codes that lie
 * `span` apart. So with a span of 1 the fields are in order. */
typedef struct bit_plane {
    int at, span, bits;
} bit_plane;

typedef struct block_form {
    int values, bytes;
    nbf_type type, scale_type, offset_type; /* as they are packed */
    int block;
    bit_plane low, high; /* of the codes; TQ1_0, which has trits, has neither */
    int table;           /* the width that its entries take in a dot product; 0 in a super-block */
    int scales_at;       /* with the offsets after them; in a super-block, the second level */
    int super_type;
    bool loud;                  /* as in super_variant */
    const nbf_lattice *lattice; /* which then says where everything is */
} block_form;

#define PLAIN(length, size, codes, scales, run) \
    .values = (length), .bytes = (size), .type = (codes), .scale_type = (scales), .block = (run), \
    .super_type = NBF_NO_SUPER_TYPE
#define SUPER(name, size) .values = NBF_SUPER_BLOCK, .bytes = (size), .super_type = (name)

// clang-format off
static const block_form
    q4_0 = {PLAIN(32, 18, NBF_I4, NBF_F16, 32), .low = {2, 16, 4}},
    q4_1 = {PLAIN(32, 20, NBF_U4, NBF_F16, 32), .low = {4, 16, 4}, .offset_type = NBF_F16},
    q5_0 = {PLAIN(32, 22, NBF_I5, NBF_F16, 32), .low = {6, 16, 4}, .high = {2, 1, 1}},
    q5_1 = {PLAIN(32, 24, NBF_U5, NBF_F16, 32), .low = {8, 16, 4}, .high = {4, 1, 1}, .offset_type = NBF_F16},
    q8_0 = {PLAIN(32, 34, NBF_I8, NBF_F16, 32), .low = {2, 32, 8}},
    iq4_nl = {PLAIN(32, 18, NBF_U4, NBF_F16, 32), .low = {2, 16, 4}, .table = 8},
    tq1_0 = {PLAIN(256, 54, NBF_U2, NBF_F16, 256), .table = NARROW_TABLE, .scales_at = 52},
    tq2_0 = {PLAIN(256, 66, NBF_U2, NBF_F16, 256), .low = {0, 32, 2}, .table = NARROW_TABLE, .scales_at = 64},
    q1_0 = {PLAIN(128, 18, NBF_U1, NBF_F16, 128), .low = {2, 1, 1}, .table = NARROW_TABLE},
    q2_0 = {PLAIN(64, 18, NBF_U2, NBF_F16, 64), .low = {2, 1, 2}, .table = NARROW_TABLE},
    mxfp4 = {PLAIN(32, 17, NBF_U4, NBF_GGUF_E8M0, 32), .low = {1, 16, 4}, .table = NARROW_TABLE},
    nvfp4 = {PLAIN(64, 36, NBF_U4, NBF_GGUF_E4M3, 16), .low = {4, 8, 4}, .table = NARROW_TABLE},
    q2_k = {SUPER(NBF_Q2_K, 84), .low = {16, 32, 2}, .scales_at = 80},
    q3_k = {SUPER(NBF_Q3_K, 110), .low = {32, 32, 2}, .high = {0, 32, 1}, .scales_at = 108},
    q4_k = {SUPER(NBF_Q4_K, 144), .low = {16, 32, 4}},
    q5_k = {SUPER(NBF_Q5_K, 176), .low = {48, 32, 4}, .high = {16, 32, 1}},
    q6_k = {SUPER(NBF_Q6_K, 210), .low = {0, 64, 4}, .high = {128, 32, 2}, .scales_at = 208},
    iq4_xs = {SUPER(NBF_IQ4_XS, 136), .low = {8, 16, 4}},
    iq1_s = {SUPER(NBF_IQ1_S, 50), .lattice = &nbf_iq1_s},
    iq1_m = {SUPER(NBF_IQ1_M, 56), .lattice = &nbf_iq1_m},
    iq2_xxs = {SUPER(NBF_IQ2_XXS, 66), .lattice = &nbf_iq2_xxs},
    iq2_xs = {SUPER(NBF_IQ2_S, 74), .lattice = &nbf_iq2_xs},
    iq2_s = {SUPER(NBF_IQ2_S, 82), .lattice = &nbf_iq2_s},
    iq3_xxs = {SUPER(NBF_IQ3, 98), .lattice = &nbf_iq3_xxs},
    iq3_s = {SUPER(NBF_IQ3, 110), .lattice = &nbf_iq3_s};
// clang-format on

NBF_INLINE bool is_super(const block_form f) { return f.super_type != NBF_NO_SUPER_TYPE; }

typedef void form_fn(const void *work, block_form form);

/* A super-block's types are those of its nbf_super_type. */
NBF_INLINE bool run_form(form_fn *loop, const void *work, block_form f) {
    if (is_super(f)) {
        const nbf_super_type type = nbf_super_types[f.super_type];
        f.type = type.type;
        f.scale_type = type.scale_type;
        f.offset_type = type.offset_type;
        f.block = type.block;
    }
    loop(work, f);
    return true;
}

/* Calls `loop` with the form of ggml's type of that number as a constant. False if it has none. */
NBF_INLINE bool with_form(form_fn *loop, const void *work, int ggml_type) {
    switch (ggml_type) {
    case 2: return run_form(loop, work, q4_0);
    case 3: return run_form(loop, work, q4_1);
    case 6: return run_form(loop, work, q5_0);
    case 7: return run_form(loop, work, q5_1);
    case 8: return run_form(loop, work, q8_0);
    case 10: return run_form(loop, work, q2_k);
    case 11: return run_form(loop, work, q3_k);
    case 12: return run_form(loop, work, q4_k);
    case 13: return run_form(loop, work, q5_k);
    case 14: return run_form(loop, work, q6_k);
    case 16: return run_form(loop, work, iq2_xxs);
    case 17: return run_form(loop, work, iq2_xs);
    case 18: return run_form(loop, work, iq3_xxs);
    case 19: return run_form(loop, work, iq1_s);
    case 20: return run_form(loop, work, iq4_nl);
    case 21: return run_form(loop, work, iq3_s);
    case 22: return run_form(loop, work, iq2_s);
    case 23: return run_form(loop, work, iq4_xs);
    case 29: return run_form(loop, work, iq1_m);
    case 34: return run_form(loop, work, tq1_0);
    case 35: return run_form(loop, work, tq2_0);
    case 39: return run_form(loop, work, mxfp4);
    case 40: return run_form(loop, work, nvfp4);
    case 41: return run_form(loop, work, q1_0);
    case 42: return run_form(loop, work, q2_0);
    default: return false;
    }
}

#endif

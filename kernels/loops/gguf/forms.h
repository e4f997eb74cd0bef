/* Where each of GGUF's types keeps its bits, as constants that the loops are compiled for.
 * layout/formats/gguf_blocks.c defines the types. One that is not here is taken apart by that. */
#ifndef NBF_LOOPS_GGUF_FORMS_H
#define NBF_LOOPS_GGUF_FORMS_H

#include "kernels/loops/compact.h"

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
    int table;           /* the width that its entries take in a dot product; 0 with no table */
    int scales_at;       /* with the offsets after them; in a super-block, the second level */
    int super_type;
} block_form;

#define PLAIN(length, size, codes, scales, run) \
    .values = (length), .bytes = (size), .type = (codes), .scale_type = (scales), .block = (run), \
    .super_type = NBF_NO_SUPER_TYPE
#define SUPER(name, size, codes, scales, run) \
    .values = NBF_SUPER_BLOCK, .bytes = (size), .type = (codes), .scale_type = (scales), \
    .block = (run), .super_type = (name)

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
    q2_k = {SUPER(NBF_Q2_K, 84, NBF_U2, NBF_U4, 16), .low = {16, 32, 2}, .offset_type = NBF_U4, .scales_at = 80},
    q3_k = {SUPER(NBF_Q3_K, 110, NBF_I3, NBF_I8, 16), .low = {32, 32, 2}, .high = {0, 32, 1}, .scales_at = 108},
    q4_k = {SUPER(NBF_Q4_K, 144, NBF_U4, NBF_U8, 32), .low = {16, 32, 4}, .offset_type = NBF_U8},
    q5_k = {SUPER(NBF_Q5_K, 176, NBF_U5, NBF_U8, 32), .low = {48, 32, 4}, .high = {16, 32, 1}, .offset_type = NBF_U8},
    q6_k = {SUPER(NBF_Q6_K, 210, NBF_I6, NBF_I8, 16), .low = {0, 64, 4}, .high = {128, 32, 2}, .scales_at = 208},
    iq4_xs = {SUPER(NBF_IQ4_XS, 136, NBF_U4, NBF_I8, 32), .low = {8, 16, 4}, .table = 8};
// clang-format on

NBF_INLINE bool is_super(const block_form f) { return f.super_type != NBF_NO_SUPER_TYPE; }

typedef void form_fn(const void *work, block_form form);

/* Calls `loop` with the form of ggml's type of that number as a constant. False if it has none. */
NBF_INLINE bool with_form(form_fn *loop, const void *work, int ggml_type) {
    switch (ggml_type) {
    case 2: loop(work, q4_0); return true;
    case 3: loop(work, q4_1); return true;
    case 6: loop(work, q5_0); return true;
    case 7: loop(work, q5_1); return true;
    case 8: loop(work, q8_0); return true;
    case 10: loop(work, q2_k); return true;
    case 11: loop(work, q3_k); return true;
    case 12: loop(work, q4_k); return true;
    case 13: loop(work, q5_k); return true;
    case 14: loop(work, q6_k); return true;
    case 20: loop(work, iq4_nl); return true;
    case 23: loop(work, iq4_xs); return true;
    case 34: loop(work, tq1_0); return true;
    case 35: loop(work, tq2_0); return true;
    case 39: loop(work, mxfp4); return true;
    case 40: loop(work, nvfp4); return true;
    case 41: loop(work, q1_0); return true;
    case 42: loop(work, q2_0); return true;
    default: return false;
    }
}

#endif

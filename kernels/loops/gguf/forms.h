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

/* A super-block's types are those of its nbf_super_type. */
NBF_INLINE block_form completed(block_form f) {
    if (!is_super(f)) return f;
    const nbf_super_type type = nbf_super_types[f.super_type];
    f.type = type.type;
    f.scale_type = type.scale_type;
    f.offset_type = type.offset_type;
    f.block = type.block;
    return f;
}

// clang-format off
#define EACH_FORM(X, loop) \
    X(loop, 2, q4_0) X(loop, 3, q4_1) X(loop, 6, q5_0) X(loop, 7, q5_1) \
    X(loop, 8, q8_0) X(loop, 10, q2_k) X(loop, 11, q3_k) X(loop, 12, q4_k) \
    X(loop, 13, q5_k) X(loop, 14, q6_k) X(loop, 16, iq2_xxs) X(loop, 17, iq2_xs) \
    X(loop, 18, iq3_xxs) X(loop, 19, iq1_s) X(loop, 20, iq4_nl) X(loop, 21, iq3_s) \
    X(loop, 22, iq2_s) X(loop, 23, iq4_xs) X(loop, 29, iq1_m) X(loop, 34, tq1_0) \
    X(loop, 35, tq2_0) X(loop, 39, mxfp4) X(loop, 40, nvfp4) X(loop, 41, q1_0) \
    X(loop, 42, q2_0)

#define FORM_FUNCTION(loop, number, form) \
    NBF_NOINLINE static void loop##_##form(const void *work) { loop(work, completed(form)); }
#define FORM_CASE(loop, number, form) case number: loop##_##form(work); return true;

/* Defines name(work, ggml_type), which calls `loop` with that type's form as a constant, or is false
 * if it has none. Each has a function of its own: in one, they take GCC gigabytes to compile. */
#define WITH_EACH_FORM(name, loop) \
    EACH_FORM(FORM_FUNCTION, loop) \
    static bool name(const void *work, int ggml_type) { \
        switch (ggml_type) { EACH_FORM(FORM_CASE, loop) default: return false; } \
    }
// clang-format on

#endif

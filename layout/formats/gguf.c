/* ggml's block formats. */
#include <nibfold/convert.h>

#include "layout/tensor.h"

#include <math.h>

enum { MOST_VALUES = 256 };

/* One of ggml's blocks, as one or more of ours. */
typedef struct decoded {
    int8_t codes[MOST_VALUES];
    float scales[16], offsets[16];
} decoded;

typedef void decode_fn(const uint8_t *block, decoded *out);

static float half_at(const uint8_t *bytes) { return nbf_get(NBF_F16, bytes, 0); }

/* Byte j holds codes j and j + 16. */
static void split_nibbles(const uint8_t *restrict bytes, int8_t *restrict codes, int less) {
    for (int j = 0; j < 16; j++) {
        codes[j] = (int8_t)((bytes[j] & 15) - less);
        codes[j + 16] = (int8_t)((bytes[j] >> 4) - less);
    }
}

static void decode_q4_0(const uint8_t *block, decoded *out) {
    out->scales[0] = half_at(block);
    split_nibbles(block + 2, out->codes, 8);
}

static void decode_q4_1(const uint8_t *block, decoded *out) {
    out->scales[0] = half_at(block);
    out->offsets[0] = half_at(block + 2);
    split_nibbles(block + 4, out->codes, 0);
}

static void decode_q5_0(const uint8_t *block, decoded *out) {
    const uint32_t fifth_bits = nbf_get_bits(block + 2, 0, 32);
    out->scales[0] = half_at(block);
    split_nibbles(block + 6, out->codes, 16);
    for (int e = 0; e < 32; e++)
        out->codes[e] = (int8_t)(out->codes[e] + 16 * (int)(fifth_bits >> e & 1));
}

static void decode_q8_0(const uint8_t *block, decoded *out) {
    out->scales[0] = half_at(block);
    memcpy(out->codes, block + 2, 32);
}

static void look_up(const uint8_t *bytes, const int8_t *table, decoded *out) {
    split_nibbles(bytes, out->codes, 0);
    for (int e = 0; e < 32; e++) out->codes[e] = table[out->codes[e]];
}

static void decode_iq4_nl(const uint8_t *block, decoded *out) {
    static const int8_t table[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                   1,    13,   25,  38,  53,  69,  89,  113};
    out->scales[0] = half_at(block);
    look_up(block + 2, table, out);
}

/* Every scale from 2^-128 to 2^127 is a bf16. */
static void decode_mxfp4(const uint8_t *block, decoded *out) {
    static const int8_t table[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
    out->scales[0] = ldexpf(1, block[0] - 128);
    look_up(block + 1, table, out);
}

/* d, dmin, and eight 6-bit multipliers of each in 12 bytes. Q5_K has 32 bytes of fifth bits before
 * the nibbles: bit j of byte e belongs to code e of run j. */
static void decode_k(const uint8_t *block, const uint8_t *fifth_bits, const uint8_t *nibbles,
                     decoded *out) {
    const uint8_t *s = block + 4;
    const float d = half_at(block), dmin = half_at(block + 2);
    for (int j = 0; j < 8; j++) {
        out->scales[j] = d * (float)(j < 4 ? s[j] & 63 : (s[j + 4] & 15) + 16 * (s[j - 4] >> 6));
        out->offsets[j] =
            -(dmin * (float)(j < 4 ? s[j + 4] & 63 : (s[j + 4] >> 4) + 16 * (s[j] >> 6)));
        for (int e = 0; e < 32; e++)
            out->codes[32 * j + e] = (int8_t)((nibbles[j / 2 * 32 + e] >> j % 2 * 4 & 15) +
                                              (fifth_bits ? 16 * (fifth_bits[e] >> j & 1) : 0));
    }
}

static void decode_q4_k(const uint8_t *block, decoded *out) {
    decode_k(block, NULL, block + 16, out);
}
static void decode_q5_k(const uint8_t *block, decoded *out) {
    decode_k(block, block + 16, block + 48, out);
}

/* 128 bytes of low nibbles, 64 of high bit pairs, 16 signed multipliers, and then d. */
static void decode_q6_k(const uint8_t *block, decoded *out) {
    const float d = half_at(block + 208);
    for (int j = 0; j < 16; j++) out->scales[j] = d * (float)(int8_t)block[192 + j];
    for (int run = 0; run < 8; run++) {
        const uint8_t *low = block + run / 4 * 64 + run % 2 * 32,
                      *high = block + 128 + run / 4 * 32;
        for (int e = 0; e < 32; e++)
            out->codes[32 * run + e] =
                (int8_t)((low[e] >> (run & 2) * 2 & 15) + 16 * (high[e] >> run % 4 * 2 & 3) - 32);
    }
}

static const struct ggml_type {
    const char *name;
    int values, bytes;
    nbf_type type, scale_type; /* what it becomes; 0 if we do not read it */
    int block;
    bool added;
    decode_fn *decode;
} types[] = {
#define SIZED(text, count, size) .name = (text), .values = (count), .bytes = (size)
    [0] = {SIZED("F32", 1, 4), .type = NBF_F32},
    [1] = {SIZED("F16", 1, 2), .type = NBF_F16},
    [30] = {SIZED("BF16", 1, 2), .type = NBF_BF16},
    [2] = {"Q4_0", 32, 18, NBF_I4, NBF_F16, 32, false, decode_q4_0},
    [3] = {"Q4_1", 32, 20, NBF_U4, NBF_F16, 32, true, decode_q4_1},
    [6] = {"Q5_0", 32, 22, NBF_I8, NBF_F16, 32, false, decode_q5_0},
    [8] = {"Q8_0", 32, 34, NBF_I8, NBF_F16, 32, false, decode_q8_0},
    [12] = {"Q4_K", 256, 144, NBF_U4, NBF_F32, 32, true, decode_q4_k},
    [13] = {"Q5_K", 256, 176, NBF_U8, NBF_F32, 32, true, decode_q5_k},
    [14] = {"Q6_K", 256, 210, NBF_I8, NBF_F32, 16, false, decode_q6_k},
    [20] = {"IQ4_NL", 32, 18, NBF_I8, NBF_F16, 32, false, decode_iq4_nl},
    [39] = {"MXFP4", 32, 17, NBF_I8, NBF_BF16, 32, false, decode_mxfp4},
    [7] = {SIZED("Q5_1", 32, 24)},
    [10] = {SIZED("Q2_K", 256, 84)},
    [11] = {SIZED("Q3_K", 256, 110)},
    [15] = {SIZED("Q8_K", 256, 292)},
    [16] = {SIZED("IQ2_XXS", 256, 66)},
    [17] = {SIZED("IQ2_XS", 256, 74)},
    [18] = {SIZED("IQ3_XXS", 256, 98)},
    [19] = {SIZED("IQ1_S", 256, 50)},
    [21] = {SIZED("IQ3_S", 256, 110)},
    [22] = {SIZED("IQ2_S", 256, 82)},
    [23] = {SIZED("IQ4_XS", 256, 136)},
    [24] = {SIZED("I8", 1, 1)},
    [25] = {SIZED("I16", 1, 2)},
    [26] = {SIZED("I32", 1, 4)},
    [27] = {SIZED("I64", 1, 8)},
    [28] = {SIZED("F64", 1, 8)},
    [29] = {SIZED("IQ1_M", 256, 56)},
    [34] = {SIZED("TQ1_0", 256, 54)},
    [35] = {SIZED("TQ2_0", 256, 66)},
    [40] = {SIZED("NVFP4", 64, 36)},
    [41] = {SIZED("Q1_0", 128, 18)},
    /* Their sizes are not settled, or not known to us. */
    [9] = {.name = "Q8_1"},
    [42] = {.name = "Q2_0"},
    [43] = {.name = "F8_E4M3"},
};

const char *nbf_gguf_type_name(int ggml_type) {
    return (size_t)ggml_type < NBF_COUNT(types) ? types[ggml_type].name : NULL;
}

static nbf_status refuse(int ggml_type, nbf_error *error) {
    if (nbf_gguf_type_name(ggml_type))
        return NBF_FAIL(error, NBF_UNSUPPORTED, "nibfold does not read GGUF type %s",
                        types[ggml_type].name);
    return NBF_FAIL(error, NBF_UNSUPPORTED, "nibfold does not know GGUF type %d", ggml_type);
}

nbf_status nbf_gguf_size(int ggml_type, int rank, const int64_t *shape, size_t *bytes,
                         nbf_error *error) {
    NBF_TRY(nbf_require(bytes, "bytes", error));
    if (rank) NBF_TRY(nbf_require(shape, "shape", error));
    if (!nbf_gguf_type_name(ggml_type) || !types[ggml_type].values) return refuse(ggml_type, error);
    NBF_TRY(nbf_check_shape(rank, shape, error));
    const struct ggml_type *g = &types[ggml_type];
    const int64_t row = rank ? shape[rank - 1] : 1;
    if (row % g->values)
        return NBF_FAIL(error, NBF_INVALID,
                        "rows of %" PRId64 " are not a multiple of the %d values in a %s block",
                        row, g->values, g->name);
    *bytes = (size_t)(nbf_product(shape, rank) / g->values * g->bytes);
    return NBF_OK;
}

static void store_codes(uint8_t *restrict out, const int8_t *restrict codes, int count, int bits) {
    if (bits == 8) memcpy(out, codes, (size_t)count);
    for (int i = 0; bits == 4 && i < count / 2; i++)
        out[i] = (uint8_t)((codes[2 * i] & 15) | (uint8_t)codes[2 * i + 1] << 4);
}

NBF_NOINLINE static nbf_status decode(const struct ggml_type *g, const uint8_t *data, nbf_tensor *t,
                                      nbf_error *error) {
    void *parts[NBF_PARTS];
    NBF_TRY(nbf_tensor_allocate_all(t, parts, error));
    void *codes = parts[NBF_CODES], *scales = parts[NBF_SCALES], *offsets = parts[NBF_OFFSETS];
    const int64_t blocks = nbf_tensor_count(t) / g->values, ours = g->values / g->block;
    const int bits = nbf_bits(g->type);
    for (int64_t i = 0; i < blocks; i++) {
        decoded d;
        g->decode(data + i * g->bytes, &d);
        store_codes((uint8_t *)codes + i * g->values * bits / 8, d.codes, g->values, bits);
        nbf_narrow(scales, g->scale_type, i * ours, d.scales, ours);
        if (offsets) nbf_narrow(offsets, g->scale_type, i * ours, d.offsets, ours);
    }
    return NBF_OK;
}

nbf_status nbf_describe_gguf(int ggml_type, int rank, const int64_t *shape, nbf_tensor *out,
                             nbf_error *error) {
    size_t bytes = 0;
    NBF_TRY(NBF_CHECK_TAG(out, "out", error));
    NBF_TRY(nbf_gguf_size(ggml_type, rank, shape, &bytes, error));
    const struct ggml_type *g = &types[ggml_type];
    if (!g->type) return refuse(ggml_type, error);
    nbf_tensor t = {.size = sizeof t, .type = g->type, .rank = rank, .scale.type = g->scale_type};
    for (int axis = 0; axis < rank; axis++) {
        t.shape[axis] = shape[axis];
        if (g->block) t.scale.block[axis] = axis < rank - 1 ? 1 : g->block;
    }
    t.bytes = nbf_stream_bytes(t.type, nbf_tensor_count(&t));
    if (g->block) NBF_TRY(nbf_grid_settle(&t.scale, &t, "scale", error));
    if (g->added) {
        t.offset = t.scale;
        t.offset_kind = NBF_OFFSET_ADDED;
    }
    return nbf_tensor_finish(NBF_OK, &t, out);
}

nbf_status nbf_import_gguf(int ggml_type, int rank, const int64_t *shape, const void *data,
                           size_t bytes, nbf_tensor *out, nbf_error *error) {
    nbf_tensor t = NBF_INIT(nbf_tensor);
    size_t needed = 0;
    NBF_TRY(NBF_CHECK_TAG(out, "out", error));
    NBF_TRY(nbf_describe_gguf(ggml_type, rank, shape, &t, error));
    NBF_TRY(nbf_gguf_size(ggml_type, rank, shape, &needed, error));
    NBF_TRY(nbf_require(data, "data", error));
    const struct ggml_type *g = &types[ggml_type];
    if (bytes != needed)
        return NBF_FAIL(error, NBF_INVALID, "%s of shape %s takes %zu bytes, not %zu", g->name,
                        NBF_SHAPE_TEXT(&t), needed, bytes);
    t.data = data;
    const nbf_float_mode host = nbf_float_mode_enter();
    const nbf_status status = g->decode ? decode(g, data, &t, error) : NBF_OK;
    nbf_float_mode_leave(host);
    return nbf_tensor_finish(status, &t, out);
}

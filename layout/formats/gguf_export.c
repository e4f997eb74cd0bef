/* Writing Q4_0 and Q8_0, where they can hold a tensor exactly. */
#include <nibfold/convert.h>

#include "layout/formats/export.h"
#include "layout/formats/gguf_blocks.h"

#include <math.h>

enum { Q4_0 = 2, Q8_0 = 8 };

/* Makes the 32 values from `index` on into a block, or declines. */
static nbf_status encode_block(const nbf_tensor *t, int64_t index, int bits, uint8_t *block,
                               nbf_error *error) {
    const int64_t row = index / nbf_row_length(t), k = index % nbf_row_length(t);
    const float scale = nbf_row_entry(&t->scale, t, row, k),
                offset = nbf_row_entry(&t->offset, t, row, k), half = (float)(1 << (bits - 1));
    uint8_t narrow_scale[2], fields[32];
    nbf_narrow(narrow_scale, NBF_F16, 0, &scale, 1);
    if (nbf_get(NBF_F16, narrow_scale, 0) != scale)
        return NBF_FAIL(error, NBF_DECLINED, "the scale %.9g of element %" PRId64 " is no f16",
                        (double)scale, index);
    float codes[32];
    nbf_widen(codes, t->type, t->data, index, 32);
    for (int e = 0; e < 32; e++) {
        const float code = codes[e] - offset;
        if (!(code >= -half && code < half) || code != floorf(code))
            return NBF_FAIL(error, NBF_DECLINED,
                            "element %" PRId64 " is %g times its scale, which %d bits cannot hold",
                            index + e, (double)code, bits);
        fields[e] = (uint8_t)(int)code;
    }
    nbf_encode_gguf_block(bits == 4 ? Q4_0 : Q8_0, block, fields, (void *[]){NULL, narrow_scale});
    return NBF_OK;
}

/* Only checks, if `out` is NULL. */
NBF_NOINLINE static nbf_status encode_blocks(const nbf_tensor *t, int bits, uint8_t *out,
                                             nbf_error *error) {
    const size_t bytes = 2 + 4 * (size_t)bits;
    for (int64_t index = 0; index < nbf_tensor_count(t); index += 32) {
        uint8_t block[34] = {0};
        NBF_TRY(encode_block(t, index, bits, block, error));
        if (out) memcpy(out + (size_t)index / 32 * bytes, block, bytes);
    }
    return NBF_OK;
}

static nbf_status write_blocks(const nbf_tensor *t, int ggml_type, void *out, size_t bytes,
                               nbf_error *error) {
    size_t needed = 0;
    if (t->order || nbf_row_length(t) % 32)
        return NBF_FAIL(
            error, NBF_DECLINED,
            "GGUF needs rows that are in order and a multiple of 32; these have %" PRId64,
            nbf_row_length(t));
    NBF_TRY(nbf_gguf_size(ggml_type, t->rank, t->shape, &needed, error));
    if (bytes < needed)
        return NBF_FAIL(error, NBF_INVALID, "out has %zu bytes, but the blocks take %zu", bytes,
                        needed);
    const int bits = ggml_type == Q4_0 ? 4 : 8;
    const nbf_float_mode host = nbf_float_mode_enter();
    nbf_status status = encode_blocks(t, bits, NULL, error);
    if (status == NBF_OK) status = encode_blocks(t, bits, out, error);
    nbf_float_mode_leave(host);
    return status;
}

nbf_status nbf_export_gguf(const nbf_tensor *tensor, int ggml_type, void *out, size_t bytes,
                           nbf_error *error) {
    nbf_tensor t;
    NBF_TRY(nbf_tensor_accept(tensor, &t, error));
    NBF_TRY(nbf_require(out, "out", error));
    if (ggml_type != Q4_0 && ggml_type != Q8_0)
        return NBF_FAIL(error, NBF_UNSUPPORTED,
                        "nibfold writes Q4_0 (2) and Q8_0 (8), not GGUF type %d", ggml_type);
    NBF_TRY(nbf_widen_for_export(&t, 32, nbf_gguf_type_name(ggml_type), error));
    const nbf_status status = write_blocks(&t, ggml_type, out, bytes, error);
    nbf_tensor_release(&t);
    return status;
}

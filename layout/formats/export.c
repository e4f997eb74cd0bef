/* Writing Q4_0, Q8_0 and MatMulNBits, where they can hold a tensor exactly. */
#include <nibfold/convert.h>

#include "layout/tensor.h"

#include <math.h>

/* The largest power of two, at most `most`, along which both grids are constant. */
static int64_t shared_block(const nbf_tensor *t, int64_t most) {
    const nbf_grid *grids[] = {&t->scale, &t->offset};
    for (size_t i = 0; i < NBF_COUNT(grids); i++) {
        const int64_t block = grids[i]->block[t->rank - 1];
        while (block != nbf_row_length(t) && block % most) most /= 2;
    }
    return most;
}

static nbf_status check_form(const nbf_tensor *t, int64_t least_block, const char *format,
                             nbf_error *error) {
    if (!nbf_is_quantized(t))
        return NBF_FAIL(error, NBF_DECLINED, "the tensor is dense: quantize it first");
    if (t->offset_kind == NBF_OFFSET_ADDED)
        return NBF_FAIL(error, NBF_DECLINED, "%s has no added offsets", format);
    if (shared_block(t, least_block) < least_block)
        return NBF_FAIL(error, NBF_DECLINED,
                        "%s needs scales and offsets that are constant along runs of %" PRId64,
                        format, least_block);
    return NBF_OK;
}

/* 0 if the grid is absent. */
static float entry_at(const nbf_grid *grid, const nbf_tensor *t, int64_t row, int64_t k) {
    if (!grid->type) return 0;
    return nbf_get(grid->type, grid->data,
                   nbf_grid_row_start(grid, t, row) + k / grid->block[t->rank - 1]);
}

/* Makes the 32 values from `index` on into a block, or declines. */
static nbf_status encode_block(const nbf_tensor *t, int64_t index, int bits, uint8_t *block,
                               nbf_error *error) {
    const int64_t row = index / nbf_row_length(t), k = index % nbf_row_length(t);
    const float scale = entry_at(&t->scale, t, row, k), offset = entry_at(&t->offset, t, row, k),
                half = bits == 4 ? 8 : 128;
    nbf_narrow(block, NBF_F16, 0, &scale, 1);
    if (nbf_get(NBF_F16, block, 0) != scale)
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
        nbf_set_bits(block + 2, bits == 8 ? e : e % 16 * 2 + e / 16, bits,
                     (uint32_t)((int)code + (bits == 4 ? 8 : 0)));
    }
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

nbf_status nbf_export_gguf(const nbf_tensor *tensor, int ggml_type, void *out, size_t bytes,
                           nbf_error *error) {
    enum { Q4_0 = 2, Q8_0 = 8 };
    nbf_tensor t;
    size_t needed = 0;
    NBF_TRY(nbf_tensor_accept(tensor, &t, error));
    NBF_TRY(nbf_require(out, "out", error));
    if (ggml_type != Q4_0 && ggml_type != Q8_0)
        return NBF_FAIL(error, NBF_UNSUPPORTED,
                        "nibfold writes Q4_0 (2) and Q8_0 (8), not GGUF type %d", ggml_type);
    NBF_TRY(check_form(&t, 32, nbf_gguf_type_name(ggml_type), error));
    if (t.order || nbf_row_length(&t) % 32)
        return NBF_FAIL(
            error, NBF_DECLINED,
            "GGUF needs rows that are in order and a multiple of 32; these have %" PRId64,
            nbf_row_length(&t));
    NBF_TRY(nbf_gguf_size(ggml_type, t.rank, t.shape, &needed, error));
    if (bytes < needed)
        return NBF_FAIL(error, NBF_INVALID, "out has %zu bytes, but the blocks take %zu", bytes,
                        needed);
    const int bits = ggml_type == Q4_0 ? 4 : 8;
    const nbf_float_mode host = nbf_float_mode_enter();
    nbf_status status = encode_blocks(&t, bits, NULL, error);
    if (status == NBF_OK) status = encode_blocks(&t, bits, out, error);
    nbf_float_mode_leave(host);
    return status;
}

/* `owner` collects the storage. */
static nbf_status make_buffer(nbf_tensor *owner, nbf_buffer *b, nbf_type type, int64_t bytes,
                              void **data, nbf_error *error) {
    NBF_TRY(nbf_tensor_allocate(owner, (size_t)bytes, data, error));
    *b = (nbf_buffer){type, memset(*data, 0, (size_t)bytes), (size_t)bytes};
    return NBF_OK;
}

/* What makes a code unsigned. */
static int lift_of(const nbf_tensor *t) {
    return nbf_code_count(t->type) / 2 - nbf_midpoint(t->type);
}

static nbf_status write_codes(const nbf_tensor *t, nbf_tensor *owner, nbf_foreign *f,
                              nbf_error *error) {
    const int64_t padded = nbf_round_up(f->k, f->block);
    void *codes = NULL, *groups = NULL;
    NBF_TRY(make_buffer(owner, &f->codes, 0, f->n * padded * f->bits / 8, &codes, error));
    if (t->order) NBF_TRY(make_buffer(owner, &f->groups, 0, 4 * f->k, &groups, error));
    for (int64_t i = 0; i < f->n * f->k; i++) {
        const int64_t position = i % f->k,
                      k = t->order ? nbf_order_at(t->order, position) : position;
        nbf_set_bits(codes, i / f->k * padded + k, f->bits,
                     nbf_get_bits(t->data, i, f->bits) ^ (uint32_t)lift_of(t));
        if (groups) nbf_set_bits(groups, k, 32, (uint32_t)(position / f->block));
    }
    return NBF_OK;
}

/* Zero points are left out or packed where they allow it. With g_idx they are never packed, since
 * ONNX Runtime would ignore them. */
static nbf_status write_parameters(const nbf_tensor *t, nbf_tensor *owner, nbf_foreign *f,
                                   nbf_error *error) {
    const int64_t groups = nbf_ceil_div(f->k, f->block), count = f->n * groups,
                  row = nbf_round_up(groups, f->bits == 4 ? 2 : 1);
    const float lift = (float)lift_of(t), codes = (float)nbf_code_count(t->type);
    void *scales = NULL, *zeros = NULL, *packed = NULL;
    NBF_TRY(make_buffer(owner, &f->scales, NBF_F32, 4 * count, &scales, error));
    NBF_TRY(make_buffer(owner, &f->offsets, NBF_F32, 4 * count, &zeros, error));
    bool central = true, whole = !t->order;
    for (int64_t i = 0; i < count; i++) {
        const float offset = entry_at(&t->offset, t, i / groups, i % groups * f->block),
                    zero = offset + lift;
        if (lift != 0 && zero - lift != offset)
            return NBF_FAIL(error, NBF_DECLINED,
                            "the offset %.9g would round when the codes are made unsigned",
                            (double)offset);
        ((float *)scales)[i] = entry_at(&t->scale, t, i / groups, i % groups * f->block);
        ((float *)zeros)[i] = zero;
        central = central && zero == codes / 2;
        whole = whole && zero >= 0 && zero < codes && zero == floorf(zero);
    }
    if (central) f->offsets = (nbf_buffer){0};
    if (central || !whole) return NBF_OK;
    NBF_TRY(make_buffer(owner, &f->offsets, 0, f->n * row * f->bits / 8, &packed, error));
    for (int64_t i = 0; i < count; i++)
        nbf_set_bits(packed, i / groups * row + i % groups, f->bits, (uint32_t)((float *)zeros)[i]);
    return NBF_OK;
}

nbf_status nbf_export_matmulnbits(const nbf_tensor *tensor, nbf_foreign *out, nbf_error *error) {
    nbf_tensor t, owner = NBF_INIT(nbf_tensor);
    NBF_TRY(NBF_CHECK_TAG(out, "out", error));
    NBF_TRY(nbf_tensor_accept(tensor, &t, error));
    if (t.rank != 2)
        return NBF_FAIL(error, NBF_INVALID, "weights have rank 2, not shape %s",
                        NBF_SHAPE_TEXT(&t));
    NBF_TRY(check_form(&t, 16, "MatMulNBits", error));
    if (t.order && t.order_axis == 0)
        return NBF_FAIL(error, NBF_DECLINED, "MatMulNBits cannot store N out of order");
    /* ONNX Runtime miscomputes blocks longer than 256. */
    nbf_foreign f = {.scheme = NBF_SCHEME_MATMULNBITS,
                     .bits = nbf_bits(t.type),
                     .n = t.shape[0],
                     .k = t.shape[1],
                     .block = shared_block(&t, 256)};
    const nbf_float_mode host = nbf_float_mode_enter();
    nbf_status status = write_parameters(&t, &owner, &f, error);
    nbf_float_mode_leave(host);
    if (status == NBF_OK) status = write_codes(&t, &owner, &f, error);
    f.storage = owner.storage;
    if (status == NBF_OK)
        NBF_WRITE_TAGGED(out, &f);
    else
        nbf_tensor_release(&owner);
    return status;
}

void nbf_foreign_release(nbf_foreign *weight) {
    if (NBF_CHECK_TAG(weight, "weight", NULL) != NBF_OK) return;
    nbf_tensor_release(&(nbf_tensor){.size = sizeof(nbf_tensor), .storage = weight->storage});
    const nbf_foreign empty = NBF_INIT(nbf_foreign);
    NBF_WRITE_TAGGED(weight, &empty);
}

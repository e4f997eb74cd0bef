/* ONNX Runtime's MatMulNBits, in both directions. Rows of codes are padded to whole blocks, and
 * rows of packed zero points to whole bytes. */
#include "layout/formats/export.h"
#include "layout/formats/schemes.h"

#include <math.h>

static nbf_status check(nbf_source *s, nbf_error *error) {
    const nbf_foreign *f = &s->f;
    if (f->block < 16 || f->block & (f->block - 1))
        return NBF_FAIL(error, NBF_INVALID, "block %" PRId64 " is not a power of two of 16 or more",
                        f->block);
    s->codes = (nbf_packing){.run_bytes = s->groups * f->block * f->bits / 8};
    s->zeros = (nbf_packing){.run_bytes = nbf_ceil_div(s->groups * f->bits, 8)};
    if (f->offsets.data)
        s->offsets = nbf_is_float(f->offsets.type) ? NBF_ZEROS_FLOAT : NBF_ZEROS_PACKED;
    return nbf_check_grouped(s, error);
}

const nbf_scheme_traits nbf_matmulnbits_scheme = {.name = "MatMulNBits",
                                                  .widths =
                                                      NBF_WIDTH(2) | NBF_WIDTH(4) | NBF_WIDTH(8),
                                                  .check = check,
                                                  .read = nbf_read_grouped};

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
    if (!t->order && f->k * f->bits % 8 == 0) {
        const int64_t row = f->k * f->bits / 8, stride = padded * f->bits / 8;
        const uint8_t lift = (uint8_t)(lift_of(t) * (f->bits == 4 ? 0x11 : 1));
        for (int64_t n = 0; n < f->n; n++)
            for (int64_t i = 0; i < row; i++)
                ((uint8_t *)codes)[n * stride + i] = ((const uint8_t *)t->data)[n * row + i] ^ lift;
        return NBF_OK;
    }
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
                  row = nbf_round_up(groups, 8 / f->bits);
    const float lift = (float)lift_of(t), codes = (float)nbf_code_count(t->type);
    void *scales = NULL, *zeros = NULL, *packed = NULL;
    NBF_TRY(make_buffer(owner, &f->scales, NBF_F32, 4 * count, &scales, error));
    NBF_TRY(make_buffer(owner, &f->offsets, NBF_F32, 4 * count, &zeros, error));
    bool central = true, whole = !t->order;
    for (int64_t i = 0; i < count; i++) {
        const float offset = nbf_row_entry(&t->offset, t, i / groups, i % groups * f->block),
                    zero = offset + lift;
        if (lift != 0 && zero - lift != offset)
            return NBF_FAIL(error, NBF_DECLINED,
                            "the offset %.9g would round when the codes are made unsigned",
                            (double)offset);
        ((float *)scales)[i] = nbf_row_entry(&t->scale, t, i / groups, i % groups * f->block);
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
    if (t.order && t.order_axis == 0)
        return NBF_FAIL(error, NBF_DECLINED, "MatMulNBits cannot store N out of order");
    NBF_TRY(nbf_widen_for_export(&t, 16, "MatMulNBits", error));
    /* ONNX Runtime miscomputes blocks longer than 256. */
    nbf_foreign f = {.size = sizeof f,
                     .scheme = NBF_SCHEME_MATMULNBITS,
                     .bits = nbf_bits(t.type),
                     .n = t.shape[0],
                     .k = t.shape[1],
                     .block = nbf_shared_block(&t, 256)};
    const nbf_float_mode host = nbf_float_mode_enter();
    nbf_status status = write_parameters(&t, &owner, &f, error);
    nbf_float_mode_leave(host);
    if (status == NBF_OK) status = write_codes(&t, &owner, &f, error);
    nbf_tensor_release(&t);
    f.storage = owner.storage;
    if (status == NBF_OK)
        *out = f;
    else
        nbf_tensor_release(&owner);
    return status;
}

void nbf_foreign_release(nbf_foreign *weight) {
    if (NBF_CHECK_TAG(weight, "weight", NULL) != NBF_OK) return;
    nbf_tensor_release(&(nbf_tensor){.size = sizeof(nbf_tensor), .storage = weight->storage});
    *weight = (nbf_foreign)NBF_INIT(nbf_foreign);
}

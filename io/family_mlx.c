/* MLX. The configuration may give a layer settings of its own, under the layer's name. */
#include "io/family.h"

static bool recognizes(const nbf_layer *l) {
    return strcmp(l->leaf, ".weight") == 0 && strcmp(l->codes->format, "U32") == 0 &&
           nbf_sibling(l, ".scales");
}

static nbf_status describe(nbf_layer *l) {
    const nbf_stored *codes = l->codes, *scales = nbf_claim(l, ".scales");
    nbf_foreign f = {.size = sizeof f,
                     .scheme = NBF_SCHEME_MLX,
                     .codes = nbf_buffer_of(codes),
                     .scales = nbf_buffer_of(scales),
                     .offsets = nbf_buffer_of(nbf_claim(l, ".biases"))};
    const json_t *q = l->model->quantization, *own = json_object_get(q, l->stem);
    const char *mode = nbf_json_text(json_is_object(own) ? own : q, "mode");
    if (*mode && strcmp(mode, "affine") != 0)
        return NBF_FAIL(l->error, NBF_UNSUPPORTED, "nibfold reads MLX's affine mode, not %s", mode);
    f.block = nbf_setting(nbf_setting(own, "group_size") ? own : q, "group_size");
    if (!f.block)
        return NBF_FAIL(l->error, NBF_INVALID, "no config.json beside it gives MLX's group_size");
    NBF_TRY(nbf_need_matrix(l, codes, "weight"));
    NBF_TRY(nbf_need_matrix(l, scales, "scales"));
    const int64_t words = codes->shape[codes->rank - 1];
    f.bits = (int)nbf_setting(nbf_setting(own, "bits") ? own : q, "bits");
    f.n = nbf_stored_count(codes) / words;
    f.k = f.bits ? words * 32 / f.bits : 0;
    if (f.k % f.block || f.k / f.block != scales->shape[scales->rank - 1])
        return NBF_FAIL(l->error, NBF_INVALID,
                        "weight %s and scales %s do not fit %d bits in groups of %" PRId64,
                        NBF_SHAPE_TEXT(codes), NBF_SHAPE_TEXT(scales), f.bits, f.block);
    return nbf_give_foreign(l, &f, "MLX", codes);
}

const nbf_checkpoint_family nbf_mlx_family = {recognizes, describe};

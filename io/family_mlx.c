/* MLX. The configuration may give a layer settings of its own, under the layer's name. */
#include "io/family.h"

static bool recognizes(const nbf_layer *l) {
    return strcmp(l->leaf, ".weight") == 0 && nbf_stored_as(l->codes, "U32") &&
           nbf_sibling(l, ".scales");
}

static const json_t *own_settings(const nbf_layer *l) {
    return json_object_get(l->model->quantization, l->stem);
}

static int64_t setting(const nbf_layer *l, const char *key) {
    const int64_t own = nbf_setting(own_settings(l), key);
    return own ? own : nbf_setting(l->model->quantization, key);
}

/* A layer's own settings do not inherit the mode, unless its scales rule the default out. */
static const char *mode_of(const nbf_layer *l, const nbf_stored *scales) {
    const json_t *own = own_settings(l);
    const char *mode = nbf_json_text(own, "mode");
    if (!*mode && (!json_is_object(own) || !scales->type))
        mode = nbf_json_text(l->model->quantization, "mode");
    return *mode ? mode : "affine";
}

static nbf_status describe_affine(nbf_layer *l, const nbf_stored *scales,
                                  const nbf_stored *biases) {
    const nbf_stored *codes = l->codes;
    nbf_foreign f = {.size = sizeof f,
                     .scheme = NBF_SCHEME_MLX,
                     .bits = (int)setting(l, "bits"),
                     .n = nbf_stored_count(codes) / nbf_last_length(codes),
                     .block = setting(l, "group_size"),
                     .codes = nbf_buffer_of(codes),
                     .scales = nbf_buffer_of(scales),
                     .offsets = nbf_buffer_of(biases)};
    if (!f.block)
        return NBF_FAIL(l->error, NBF_INVALID, "no config.json beside it gives MLX's group_size");
    f.k = f.bits ? nbf_last_length(codes) * 32 / f.bits : 0;
    if (f.k % f.block || f.k / f.block != nbf_last_length(scales))
        return NBF_FAIL(l->error, NBF_INVALID,
                        "weight %s and scales %s do not fit %d bits in groups of %" PRId64,
                        NBF_SHAPE_TEXT(codes), NBF_SHAPE_TEXT(scales), f.bits, f.block);
    nbf_give_foreign(l, "MLX", &f);
    return NBF_OK;
}

static nbf_status describe_microscaled(nbf_layer *l, const nbf_microscaled *form,
                                       const nbf_stored *scales, const nbf_stored *biases) {
    if (biases || !nbf_stored_as(scales, "U8") || !nbf_same_leading_axes(l->codes, scales, 1))
        return NBF_FAIL(l->error, NBF_INVALID,
                        "mode %s has U8 scales for each row of %s and no biases, not %s %s%s",
                        form->name, NBF_SHAPE_TEXT(l->codes), scales->format,
                        NBF_SHAPE_TEXT(scales), biases ? " and biases" : "");
    if (nbf_sibling(l, ".global_scale"))
        return NBF_FAIL(l->error, NBF_UNSUPPORTED, "nibfold does not read MLX's global_scale");
    return nbf_give_microscaled(l, "MLX", *form, scales);
}

static nbf_status describe(nbf_layer *l) {
    static const nbf_microscaled *const forms[] = {&nbf_mxfp4, &nbf_nvfp4, &nbf_mxfp8};
    const nbf_stored *scales = nbf_claim_sibling(l, ".scales"),
                     *biases = nbf_claim_sibling(l, ".biases");
    NBF_TRY(nbf_need_matrix(l, l->codes, "weight"));
    NBF_TRY(nbf_need_matrix(l, scales, "scales"));
    const char *mode = mode_of(l, scales);
    if (strcmp(mode, "affine") == 0) return describe_affine(l, scales, biases);
    for (size_t i = 0; i < NBF_COUNT(forms); i++)
        if (strcmp(mode, forms[i]->name) == 0)
            return describe_microscaled(l, forms[i], scales, biases);
    return NBF_FAIL(l->error, NBF_UNSUPPORTED, "nibfold does not read MLX's mode %s", mode);
}

const nbf_checkpoint_family nbf_mlx_family = {recognizes, describe, "", "", .always_joined = true};

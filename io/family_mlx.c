/* MLX. The configuration may give a layer settings of its own, under the layer's name. */
#include "io/family.h"

#include "layout/elements.h"

static bool recognizes(const nbf_stored_layer *l) {
    return strcmp(l->leaf, ".weight") == 0 && nbf_stored_as(l->codes, "U32") &&
           nbf_sibling(l, ".scales");
}

static const json_t *own_settings(const nbf_stored_layer *l) {
    return json_object_get(l->model->settings.mlx, l->stem);
}

static int64_t setting(const nbf_stored_layer *l, const char *key) {
    const int64_t own = nbf_setting(own_settings(l), key);
    return own ? own : nbf_setting(l->model->settings.mlx, key);
}

/* Whether the shapes allow a width and a group size. They fix only the product. */
static bool fits(const nbf_stored_layer *l, const nbf_stored *scales, int64_t bits, int64_t block) {
    const int64_t row_bits = 32 * nbf_last_length(l->codes), groups = nbf_last_length(scales);
    return row_bits % groups == 0 && row_bits / groups == bits * block;
}

/* MLX gives code 0 to one end of every group, and a high code to the other. Read at too great a
 * width, most groups have no 0, since that takes several in a row. */
static bool groups_span_codes(const nbf_stored_layer *l, int bits, int block) {
    enum { FEWEST_GROUPS = 16, MOST_GROUPS = 256 };
    const int64_t groups = nbf_min(MOST_GROUPS, (int64_t)l->codes->bytes * 8 / (bits * block));
    for (int64_t group = 0; group < groups; group++) {
        bool low = false, high = false;
        for (int64_t i = group * block; i < (group + 1) * block; i++) {
            const uint32_t code = nbf_get_bits(l->codes->data, i, bits);
            low = low || code == 0;
            high = high || code >> (bits - 1);
        }
        if (!low || !high) return false;
    }
    return groups >= FEWEST_GROUPS;
}

/* For a layer that differs from the defaults and has no settings of its own. mlx-lm goes by the K
 * in its code. We take the one width that fits, or else the greatest that the codes bear out. */
static void infer_width(const nbf_stored_layer *l, const nbf_stored *scales, nbf_foreign *f) {
    static const int widths[] = {8, 6, 5, 4, 3, 2}, blocks[] = {32, 64, 128};
    nbf_foreign only = *f;
    int fitting = 0;
    for (const int *bits = widths; bits < widths + NBF_COUNT(widths); bits++) {
        for (const int *block = blocks; block < blocks + NBF_COUNT(blocks); block++) {
            if (!fits(l, scales, *bits, *block)) continue;
            only.bits = *bits;
            only.block = *block;
            fitting++;
            if (!groups_span_codes(l, *bits, *block)) continue;
            *f = only;
            return;
        }
    }
    if (fitting == 1) *f = only;
}

static nbf_status describe_affine(nbf_stored_layer *l, const nbf_stored *scales,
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
    if (!fits(l, scales, f.bits, f.block) && !json_is_object(own_settings(l)))
        infer_width(l, scales, &f);
    if (!fits(l, scales, f.bits, f.block))
        return NBF_FAIL(l->error, NBF_INVALID,
                        "weight %s and scales %s do not fit %d bits in groups of %" PRId64
                        ": give the layer's own bits and group_size in config.json",
                        NBF_SHAPE_TEXT(codes), NBF_SHAPE_TEXT(scales), f.bits, f.block);
    f.k = nbf_last_length(scales) * f.block;
    nbf_give_foreign(l, "MLX", &f);
    return NBF_OK;
}

static nbf_status describe_microscaled(nbf_stored_layer *l, const nbf_microscaled *form,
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

static const nbf_microscaled *const forms[] = {&nbf_mxfp4, &nbf_nvfp4, &nbf_mxfp8};

static const nbf_microscaled *form_named(const char *mode) {
    for (size_t i = 0; i < NBF_COUNT(forms); i++)
        if (strcmp(mode, forms[i]->name) == 0) return forms[i];
    return NULL;
}

/* The default mode holds only where the tensors allow: each mode has tensors of its own kind. */
static const char *mode_of(const nbf_stored_layer *l, const nbf_stored *scales,
                           const nbf_stored *biases) {
    const char *own = nbf_json_text(own_settings(l), "mode"),
               *usual = nbf_json_text(l->model->settings.mlx, "mode");
    if (*own) return own;
    if (!*usual) usual = "affine";
    if (strcmp(usual, "affine") != 0 && !form_named(usual)) return usual;
    if (scales->type) return biases ? "affine" : usual;
    for (size_t i = 0; i < NBF_COUNT(forms); i++)
        if (fits(l, scales, nbf_type_bits(forms[i]->type), forms[i]->block)) return forms[i]->name;
    return usual;
}

static nbf_status describe(nbf_stored_layer *l) {
    const nbf_stored *scales = nbf_claim_sibling(l, ".scales"),
                     *biases = nbf_claim_sibling(l, ".biases");
    NBF_TRY(nbf_need_matrix(l, l->codes, "weight"));
    NBF_TRY(nbf_need_matrix(l, scales, "scales"));
    const char *mode = mode_of(l, scales, biases);
    if (strcmp(mode, "affine") == 0) return describe_affine(l, scales, biases);
    const nbf_microscaled *form = form_named(mode);
    if (form) return describe_microscaled(l, form, scales, biases);
    return NBF_FAIL(l->error, NBF_UNSUPPORTED, "nibfold does not read MLX's mode %s", mode);
}

const nbf_checkpoint_family nbf_mlx_family = {recognizes, describe, "", "", .always_joined = true};

/* MLX. The configuration may give a layer settings of its own, under the layer's name. */
#include "io/checkpoints/family.h"

#include "layout/elements.h"

#include <math.h>

static bool recognizes(const nbf_stored_layer *l) {
    return strcmp(l->leaf, ".weight") == 0 && nbf_stored_as(l->codes, "U32") &&
           nbf_sibling(l, ".scales");
}

static const json_t *own_settings(const nbf_stored_layer *l) {
    return json_object_get(l->settings->mlx, l->stem);
}

static int64_t setting(const nbf_stored_layer *l, const char *key) {
    const int64_t own = nbf_setting(own_settings(l), key);
    return own ? own : nbf_setting(l->settings->mlx, key);
}

/* Whether the shapes allow a width and a group size. They fix only the product. */
static bool fits(const nbf_stored_layer *l, const nbf_stored *scales, int64_t bits, int64_t block) {
    const int64_t row_bits = 32 * nbf_last_length(l->codes), groups = nbf_last_length(scales);
    return row_bits % groups == 0 && row_bits / groups == bits * block;
}

/* Weights cluster around zero, so at their own width codes cluster around the code that stands for
 * zero. At any other they lie far from it, or as evenly as the low halves of wider codes do. Only
 * those at even places are looked at, which would be those halves. */
static bool codes_cluster(const nbf_foreign *f, const float *scales, const float *biases,
                          int64_t groups) {
    double sum = 0, squares = 0;
    for (int64_t i = 0; i < groups * f->block; i += 2) {
        const double zero = -(double)biases[i / f->block] / scales[i / f->block];
        const double distance = (nbf_get_bits(f->codes.data, i, f->bits) - zero) / (1 << f->bits);
        sum += distance;
        squares += distance * distance;
    }
    const double count = (double)(groups * f->block) / 2, spread = squares / count,
                 if_even = 1.0 / 12;
    return fabs(sum / count) < 1.0 / 16 && spread > 0.05 * if_even && spread < 0.8 * if_even;
}

static bool read_floats(const nbf_buffer *b, float *out, int64_t count) {
    const nbf_tensor t = {
        .size = sizeof t, .type = b->type, .rank = 1, .shape = {count}, .data = b->data};
    return b->bytes * 8 >= (size_t)(count * nbf_type_bits(b->type)) &&
           nbf_dequantize(&t, NBF_F32, out, (size_t)count * sizeof *out, NULL) == NBF_OK;
}

/* Whether the first groups show that this is their width. */
static bool is_borne_out(const nbf_foreign *f, const nbf_stored *scales) {
    enum { FEWEST_GROUPS = 16, MOST_GROUPS = 64 };
    const int64_t groups = nbf_min(nbf_min(MOST_GROUPS, nbf_stored_count(scales)),
                                   (int64_t)f->codes.bytes * 8 / (f->bits * f->block));
    float some_scales[MOST_GROUPS], some_biases[MOST_GROUPS];
    return groups >= FEWEST_GROUPS && read_floats(&f->scales, some_scales, groups) &&
           read_floats(&f->offsets, some_biases, groups) &&
           codes_cluster(f, some_scales, some_biases, groups);
}

/* A layer with no settings of its own may still differ from the defaults, even if it fits them:
 * mlx-lm goes by the K in its code. */
static nbf_status infer_width(const nbf_stored_layer *l, const nbf_stored *scales, nbf_foreign *f) {
    static const int widths[] = {2, 3, 4, 5, 6, 8}, blocks[] = {32, 64, 128};
    nbf_foreign fitting[NBF_COUNT(blocks)], borne_out = *f;
    int fit = 0, proven = 0;
    for (size_t i = 0; i < NBF_COUNT(widths) * NBF_COUNT(blocks); i++) {
        nbf_foreign other = *f;
        other.bits = widths[i / NBF_COUNT(blocks)];
        other.block = blocks[i % NBF_COUNT(blocks)];
        if (!fits(l, scales, other.bits, other.block)) continue;
        fitting[fit++] = other;
        if (!is_borne_out(&other, scales)) continue;
        borne_out = other;
        proven++;
    }
    if (proven == 1) *f = borne_out;
    if (!fit || fits(l, scales, f->bits, f->block)) return NBF_OK;
    *f = fitting[0];
    if (fit == 1) return NBF_OK;
    return NBF_FAIL(l->error, NBF_UNSUPPORTED,
                    "its width is ambiguous: it fits %d bits in groups of %" PRId64
                    " and %d in groups of %" PRId64
                    ": give the layer's own bits and group_size in config.json",
                    f->bits, f->block, fitting[1].bits, fitting[1].block);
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
    if (!json_is_object(own_settings(l))) NBF_TRY(infer_width(l, scales, &f));
    if (!fits(l, scales, f.bits, f.block))
        return NBF_FAIL(l->error, NBF_INVALID,
                        "weight %s and scales %s do not fit %d bits in groups of %" PRId64
                        ": give the layer's own bits and group_size in config.json",
                        NBF_SHAPE_TEXT(codes), NBF_SHAPE_TEXT(scales), f.bits, f.block);
    f.k = nbf_last_length(scales) * f.block;
    nbf_give_foreign(l, "MLX", &f);
    return NBF_OK;
}

static nbf_status describe_microscaled(nbf_stored_layer *l, const nbf_microscaled *mx,
                                       const nbf_stored *scales, const nbf_stored *biases) {
    if (biases || !nbf_stored_as(scales, "U8") || !nbf_same_leading_axes(l->codes, scales, 1))
        return NBF_FAIL(l->error, NBF_INVALID,
                        "mode %s has U8 scales for each row of %s and no biases, not %s %s%s",
                        mx->name, NBF_SHAPE_TEXT(l->codes), scales->format, NBF_SHAPE_TEXT(scales),
                        biases ? " and biases" : "");
    if (nbf_sibling(l, ".global_scale"))
        return NBF_FAIL(l->error, NBF_UNSUPPORTED, "nibfold does not read MLX's global_scale");
    return nbf_give_microscaled(l, "MLX", *mx, scales);
}

static const nbf_microscaled *const modes[] = {&nbf_mxfp4, &nbf_nvfp4, &nbf_mxfp8};

static const nbf_microscaled *mode_named(const char *mode) {
    for (size_t i = 0; i < NBF_COUNT(modes); i++)
        if (strcmp(mode, modes[i]->name) == 0) return modes[i];
    return NULL;
}

/* The default mode holds only where the tensors allow: each mode has tensors of its own kind. */
static const char *mode_of(const nbf_stored_layer *l, const nbf_stored *scales,
                           const nbf_stored *biases) {
    const char *own = nbf_json_text(own_settings(l), "mode"),
               *usual = nbf_json_text(l->settings->mlx, "mode");
    if (*own) return own;
    if (!*usual) usual = "affine";
    if (strcmp(usual, "affine") != 0 && !mode_named(usual)) return usual;
    if (scales->type) return biases ? "affine" : usual;
    for (size_t i = 0; i < NBF_COUNT(modes); i++)
        if (fits(l, scales, nbf_type_bits(modes[i]->type), modes[i]->block)) return modes[i]->name;
    return usual;
}

static nbf_status describe(nbf_stored_layer *l) {
    const nbf_stored *scales = nbf_claim_sibling(l, ".scales"),
                     *biases = nbf_claim_sibling(l, ".biases");
    NBF_TRY(nbf_need_matrix(l, l->codes, "weight"));
    NBF_TRY(nbf_need_matrix(l, scales, "scales"));
    const char *mode = mode_of(l, scales, biases);
    if (strcmp(mode, "affine") == 0) return describe_affine(l, scales, biases);
    const nbf_microscaled *mx = mode_named(mode);
    if (mx) return describe_microscaled(l, mx, scales, biases);
    return NBF_FAIL(l->error, NBF_UNSUPPORTED, "nibfold does not read MLX's mode %s", mode);
}

const nbf_checkpoint_family nbf_mlx_family = {recognizes, describe, "", "", .always_joined = true};

/* Plain arrays of FP8 or int8 codes, beside a grid of scales. transformers' FP8 methods,
 * compressed-tensors, GPTQModel and ComfyUI write these. */
#include "io/checkpoints/family.h"
#include "io/containers/packed.h"

static nbf_method method_of(const nbf_stored_layer *l) { return l->settings->method; }

/* Returns how many tensors have a name that its scales may have, and one of them. */
static int find_scales(const nbf_stored_layer *l, nbf_stored **scales) {
    const bool is_weight = strcmp(l->leaf, ".weight") == 0;
    nbf_stored *const found[] = {nbf_namesake(l, 0, "_scale_inv"), nbf_namesake(l, 0, "_scale"),
                                 is_weight ? nbf_sibling(l, ".scale") : NULL,
                                 is_weight ? nbf_sibling(l, ".qscale_weight") : NULL,
                                 is_weight ? nbf_sibling(l, ".scale_weight") : NULL};
    int count = 0;
    for (size_t i = 0; i < NBF_COUNT(found); i++) {
        if (!found[i]) continue;
        *scales = found[i];
        count++;
    }
    return count;
}

/* In a packed file with no checksums, the scales of such codes were rounded. */
static bool recognizes(const nbf_stored_layer *l) {
    nbf_stored *scales = NULL;
    return nbf_type_of_codes(l->codes) &&
           (*l->codes->checksum || !nbf_is_packed(l->contents->metadata)) &&
           find_scales(l, &scales);
}

/* The search for the length of the blocks along an axis. */
typedef struct search {
    int64_t length, blocks;
    int offers;
    int64_t found; /* 0 if no offer fits, and -1 if several do */
} search;

static void offer(search *s, double block) {
    if (!(block >= 1 && block <= INT32_MAX)) return;
    s->offers++;
    if (nbf_ceil_div(s->length, (int64_t)block) != s->blocks) return;
    s->found = !s->found || s->found == (int64_t)block ? (int64_t)block : -1;
}

/* `side` is 0 for N and 1 for K, as in the configuration's pairs. */
static void offer_configured(const nbf_stored_layer *l, search *s, size_t side) {
    enum { DEFAULT_FP8_BLOCK = 128 };
    const json_t *pair = json_object_get(l->settings->all, "weight_block_size");
    const char *kind = NULL;
    json_t *weights = NULL;
    offer(s, json_number_value(json_array_get(pair, side)));
    offer(s, (double)nbf_setting(l->settings->all, side ? "block_size_in" : "block_size_out"));
    json_object_foreach(nbf_schemes(l), kind, weights) {
        offer(s,
              json_number_value(json_array_get(json_object_get(weights, "block_structure"), side)));
        if (side == 1) offer(s, (double)nbf_setting(weights, "group_size"));
    }
    if (!pair && method_of(l) == NBF_METHOD_FP8 &&
        nbf_ceil_div(s->length, DEFAULT_FP8_BLOCK) == s->blocks)
        offer(s, DEFAULT_FP8_BLOCK);
}

/* The length of the blocks along an axis of the codes, or 0 if it is not certain. Scales that lack
 * axes lack the last ones. */
static int64_t block_along(const nbf_stored_layer *l, const nbf_stored *codes,
                           const nbf_stored *scales, int axis) {
    const int rank = codes->rank;
    search s = {codes->shape[axis], axis < scales->rank ? scales->shape[axis] : 1, 0, 0};
    if (nbf_stored_count(scales) == 1) return s.length;
    if (scales->rank > rank || s.blocks < 1) return 0;
    if (s.blocks == s.length) return 1;
    if (axis < rank - 2) return 0;
    if (s.blocks == 1) return s.length;
    if (scales->rank < rank) return 0;
    offer_configured(l, &s, axis == rank - 1 ? 1 : 0);
    if (s.found) return nbf_max(0, s.found);
    /* Only transformers' own method defines blocks by the shapes, and MX overrides its setting. */
    const int64_t block = s.length % s.blocks ? 0 : s.length / s.blocks;
    const bool is_mx = nbf_type_of_scales(scales) == NBF_F8_E8M0 && block == nbf_mxfp8.block;
    return method_of(l) == NBF_METHOD_FP8 && (!s.offers || is_mx) ? block : 0;
}

/* MiMo stores Q, K and V as one matrix, in a shard for each head of keys, and its blocks start
 * again with each shard. Returns how many those are, or 1. */
static int64_t shards_of(const nbf_stored_layer *l, const nbf_stored *scales) {
    const char *layout =
        json_string_value(nbf_configured(l->settings, "attention_projection_layout"));
    const bool fused = (layout && !strcmp(layout, "fused_qkv")) ||
                       nbf_starts_with(nbf_model_type(l->settings), "mimo_v2");
    const int64_t shards = json_integer_value(nbf_configured(l->settings, "num_key_value_heads"));
    if (!fused || !nbf_name_matches(l->stem, "qkv_proj") || shards < 1) return 1;
    const bool fits = l->codes->rank == 2 && scales->rank == 2 &&
                      l->codes->shape[0] % shards == 0 && scales->shape[0] % shards == 0;
    return fits ? shards : 1;
}

/* A matrix as a stack of its shards. */
static nbf_stored in_shards(const nbf_stored *matrix, int64_t shards) {
    nbf_stored s = *matrix;
    if (shards == 1) return s;
    s.rank = 3;
    memcpy(s.shape, (int64_t[]){shards, s.shape[0] / shards, s.shape[1]}, 3 * sizeof *s.shape);
    return s;
}

static nbf_status describe_scales(const nbf_stored_layer *l, const nbf_stored *scales,
                                  nbf_tensor *t) {
    const int64_t shards = shards_of(l, scales);
    const nbf_stored codes = in_shards(l->codes, shards), entries = in_shards(scales, shards);
    nbf_grid *grid = &t->scale;
    t->rank = codes.rank;
    memcpy(t->shape, codes.shape, sizeof t->shape);
    *grid = (nbf_grid){nbf_type_of_scales(scales), .data = scales->data, .bytes = scales->bytes};
    if (!grid->type || (!scales->type && method_of(l) == NBF_METHOD_UNNAMED))
        return NBF_FAIL(l->error, NBF_UNSUPPORTED, "nibfold does not know its scales of type %s",
                        scales->format);
    for (int axis = 0; axis < t->rank; axis++) {
        grid->block[axis] = block_along(l, &codes, &entries, axis);
        if (!grid->block[axis])
            return NBF_FAIL(l->error,
                            method_of(l) == NBF_METHOD_UNNAMED ? NBF_UNSUPPORTED : NBF_INVALID,
                            "config.json gives no one block size that fits scales %s to codes %s",
                            NBF_SHAPE_TEXT(scales), NBF_SHAPE_TEXT(l->codes));
    }
    return NBF_OK;
}

static nbf_status describe_zeros(nbf_stored_layer *l, const nbf_stored *scales, nbf_tensor *t) {
    const nbf_stored *zeros = nbf_claim_namesake(l, "_zero_point");
    NBF_TRY(nbf_check_promised_parts(l, 8, zeros, nbf_namesake(l, 0, "_g_idx")));
    if (!zeros || nbf_is_all_zero(zeros)) return NBF_OK;
    t->offset_kind = NBF_OFFSET_SUBTRACTED;
    t->offset = t->scale;
    t->offset.type = zeros->type ? zeros->type : nbf_type_of_codes(zeros);
    t->offset.data = zeros->data;
    t->offset.bytes = zeros->bytes;
    if (t->offset.type && nbf_same_leading_axes(zeros, scales, 0)) return NBF_OK;
    return NBF_FAIL(l->error, NBF_INVALID, "its zero points, %s %s, do not go with its scales %s",
                    zeros->format, NBF_SHAPE_TEXT(zeros), NBF_SHAPE_TEXT(scales));
}

/* GPTQModel's scales have the name of transformers', but divide. Only it gives that name to a
 * vector. */
static nbf_status describe_division(const nbf_stored_layer *l, const nbf_stored *scales) {
    const nbf_settings *s = l->settings;
    const json_t *stated = json_object_get(s->all, "weight_scale_semantics");
    if (!s->all && scales->rank == 1 && scales->shape[0] > 1 && nbf_ends_with(scales->name, "_inv"))
        return NBF_FAIL(l->error, NBF_UNSUPPORTED,
                        "no config.json beside it says whether its scales multiply or divide");
    if (!nbf_is_on(stated) && !(s->method == NBF_METHOD_FP8 && s->gptqmodel)) return NBF_OK;
    if (nbf_is_on(stated) &&
        strcmp(nbf_json_text(s->all, "weight_scale_semantics"), "inverse") != 0)
        return NBF_FAIL(l->error, NBF_UNSUPPORTED,
                        "nibfold knows no weight_scale_semantics but inverse");
    nbf_derive_scales(l->recipe);
    l->recipe->reciprocal = true;
    return NBF_OK;
}

/* Each of these would change the values. */
static nbf_status check_other_parts(nbf_stored_layer *l) {
    static const char *const suffixes[] = {"_global_scale", "_scale_2", "_offset"};
    const nbf_stored *groups = nbf_claim_namesake(l, "_g_idx");
    const nbf_stored *other = groups && !nbf_is_unset(groups) ? groups : NULL;
    for (size_t i = 0; !other && i < NBF_COUNT(suffixes); i++)
        other = nbf_namesake(l, 0, suffixes[i]);
    if (!other) return NBF_OK;
    return NBF_FAIL(l->error, NBF_UNSUPPORTED, "nibfold does not read plain %s codes with %s",
                    l->codes->format, other->name);
}

static nbf_status check_method(const nbf_stored_layer *l) {
    const nbf_method m = method_of(l);
    if (m != NBF_METHOD_UNNAMED && m != NBF_METHOD_FP8 && m != NBF_METHOD_FBGEMM &&
        m != NBF_METHOD_COMPRESSED_TENSORS)
        return NBF_FAIL(l->error, NBF_UNSUPPORTED,
                        "nibfold does not read plain %s codes under quant_method %s",
                        l->codes->format, nbf_method_name(l->settings));
    if (nbf_stored_as(l->codes, "I8") && m != NBF_METHOD_COMPRESSED_TENSORS && m != NBF_METHOD_FP8)
        return NBF_FAIL(l->error, NBF_UNSUPPORTED,
                        "no config.json beside it says what its I8 codes mean");
    /* It stores them mirrored, with some scales along the wrong axis. */
    if (m == NBF_METHOD_FBGEMM && l->codes->rank > 2)
        return NBF_FAIL(l->error, NBF_UNSUPPORTED,
                        "nibfold does not read fbgemm_fp8's stacks of experts");
    return NBF_OK;
}

/* Under the FP8 method, an int8 is two FP4 codes. */
static nbf_status describe_fp4(nbf_stored_layer *l, const nbf_stored *scales) {
    nbf_microscaled mx = nbf_mxfp4;
    mx.scale_type = nbf_type_of_scales(scales);
    if (!mx.scale_type || !nbf_same_leading_axes(l->codes, scales, 1))
        return NBF_FAIL(l->error, NBF_UNSUPPORTED, "scales %s %s do not fit I8 %s as pairs of FP4",
                        scales->format, NBF_SHAPE_TEXT(scales), NBF_SHAPE_TEXT(l->codes));
    return nbf_give_microscaled(l, "FP8", mx, scales);
}

static nbf_status describe(nbf_stored_layer *l) {
    const nbf_stored *codes = l->codes;
    nbf_stored *scales = NULL;
    if (find_scales(l, &scales) != 1)
        return NBF_FAIL(l->error, NBF_UNSUPPORTED, "several tensors are named as its scales");
    nbf_claim(l, scales);
    NBF_TRY(check_method(l));
    NBF_TRY(check_other_parts(l));
    if (codes->rank < 2 || !codes->bytes || !scales->bytes)
        return NBF_FAIL(l->error, NBF_UNSUPPORTED, "codes %s with scales %s are no matrix",
                        NBF_SHAPE_TEXT(codes), NBF_SHAPE_TEXT(scales));
    if (nbf_stored_as(codes, "I8") && method_of(l) == NBF_METHOD_FP8)
        return describe_fp4(l, scales);
    nbf_tensor *t = &l->recipe->tensor;
    *t = (nbf_tensor){.size = sizeof *t, .type = nbf_type_of_codes(codes), .data = codes->data};
    l->recipe->plain = true;
    snprintf(l->format, sizeof l->format, "%s-%s",
             method_of(l) == NBF_METHOD_COMPRESSED_TENSORS ? "compressed-tensors" : "FP8",
             nbf_type_name(t->type));
    NBF_TRY(describe_scales(l, scales, t));
    NBF_TRY(describe_zeros(l, scales, t));
    return describe_division(l, scales);
}

const nbf_checkpoint_family nbf_scaled_family = {recognizes, describe, "", "",
                                                 .always_joined = false};

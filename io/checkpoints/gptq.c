/* GPTQ and AWQ, which give their tensors the same names, and AutoRound, which writes either. */
#include "io/checkpoints/family.h"

#include "layout/elements.h"

#include <strings.h>

static bool recognizes(const nbf_stored_layer *l) { return strcmp(l->leaf, ".qweight") == 0; }

/* What each method calls the layouts that we read. */
static const struct layout {
    const char *name;
    nbf_method method;
    nbf_scheme scheme;
} layouts[] = {{"", NBF_METHOD_GPTQ, NBF_SCHEME_GPTQ},
               {"gptq", NBF_METHOD_GPTQ, NBF_SCHEME_GPTQ},
               {"gptq_v2", NBF_METHOD_GPTQ, NBF_SCHEME_GPTQ_V2},
               {"", NBF_METHOD_AWQ, NBF_SCHEME_AWQ},
               {"gemm", NBF_METHOD_AWQ, NBF_SCHEME_AWQ},
               {"", NBF_METHOD_AUTO_ROUND, NBF_SCHEME_GPTQ},
               {"auto", NBF_METHOD_AUTO_ROUND, NBF_SCHEME_GPTQ},
               {"auto_round:gptq", NBF_METHOD_AUTO_ROUND, NBF_SCHEME_GPTQ},
               {"auto_round:auto_gptq", NBF_METHOD_AUTO_ROUND, NBF_SCHEME_GPTQ},
               {"auto_round", NBF_METHOD_AUTO_ROUND, NBF_SCHEME_GPTQ_V2},
               {"auto_round:gptqmodel", NBF_METHOD_AUTO_ROUND, NBF_SCHEME_GPTQ_V2},
               {"auto_round:awq", NBF_METHOD_AUTO_ROUND, NBF_SCHEME_AWQ},
               {"auto_round:auto_awq", NBF_METHOD_AUTO_ROUND, NBF_SCHEME_AWQ}};

static const char *layout_name(const json_t *q, nbf_method method) {
    const char *backend = nbf_json_text(q, "backend"),
               *packing = nbf_json_text(q, "packing_format");
    if (method == NBF_METHOD_AUTO_ROUND) return *packing ? packing : backend;
    if (json_is_true(json_object_get(q, "is_marlin_format"))) return "marlin";
    return strcasecmp(backend, "llm-awq") == 0 ? backend : nbf_json_text(q, "format");
}

/* GPTQModel has had several ways to store zero points less one. */
static void follow_writer(const nbf_settings *s, nbf_foreign *f) {
    const int64_t release = s->gptqmodel;
    if (f->scheme != NBF_SCHEME_GPTQ || !release || release > NBF_RELEASE(7, 7, 0)) return;
    f->scheme =
        release < NBF_RELEASE(7, 0, 0) ? NBF_SCHEME_GPTQ_BORROWING_V6 : NBF_SCHEME_GPTQ_BORROWING;
    if (release <= NBF_RELEASE(7, 3, 1)) f->model_bits = nbf_setting(s->all, "bits");
}

static nbf_status choose_scheme(const nbf_stored_layer *l, nbf_scheme *scheme) {
    const nbf_settings *s = l->settings;
    if (!s->all)
        return NBF_FAIL(l->error, NBF_INVALID,
                        "no config.json beside it says whether it is GPTQ or AWQ");
    const nbf_method method = *nbf_method_name(s) ? s->method : NBF_METHOD_GPTQ;
    const char *name = layout_name(s->all, method);
    for (const struct layout *row = layouts; row < layouts + NBF_COUNT(layouts); row++) {
        if (row->method != method || strcasecmp(row->name, name) != 0) continue;
        *scheme = row->scheme;
        return NBF_OK;
    }
    switch (method) {
    case NBF_METHOD_AWQ:
        return NBF_FAIL(l->error, NBF_UNSUPPORTED, "nibfold reads AWQ's GEMM layout, not %s", name);
    case NBF_METHOD_GPTQ:
        return NBF_FAIL(l->error, NBF_UNSUPPORTED,
                        "nibfold does not read GPTQ's checkpoint_format %s", name);
    case NBF_METHOD_AUTO_ROUND:
        return NBF_FAIL(l->error, NBF_UNSUPPORTED,
                        "nibfold does not read auto-round's packing_format %s", name);
    default:
        return NBF_FAIL(l->error, NBF_INVALID,
                        "it has GPTQ's or AWQ's tensors, but config.json says quant_method %s",
                        nbf_method_name(s));
    }
}

/* A layer may have a group size of its own. The shapes give it only if no group can be short, but
 * with a g_idx any will do. 0 if it is not certain. */
static int64_t block_of(const nbf_stored_layer *l, const nbf_foreign *f, int64_t groups) {
    const int64_t configured = nbf_setting(l->settings->all, "group_size"),
                  even = nbf_ceil_div(f->k, groups);
    if (configured && nbf_ceil_div(f->k, configured) == groups) return configured;
    const bool power_of_two = f->k % groups == 0 && !(even & (even - 1));
    return groups == 1 || power_of_two || f->groups.data ? even : 0;
}

/* transformers writes `sym` for AWQ too, and never sets it. Where GPTQModel has too few samples for
 * a layer, only plain rounding among its fallbacks keeps to `sym`. */
static bool is_symmetric(const nbf_stored_layer *l, const char *weight) {
    const nbf_settings *s = l->settings;
    const char *fallback =
        nbf_json_text(json_object_get(json_object_get(s->all, "meta"), "fallback"), "strategy");
    if (nbf_cause_for(&s->asymmetric, weight, false) || (*fallback && strcmp(fallback, "rtn") != 0))
        return false;
    return s->method == NBF_METHOD_AWQ ? json_is_false(json_object_get(s->all, "zero_point"))
                                       : json_is_true(json_object_get(s->all, "sym"));
}

/* Weights are symmetric unless the settings deny it, so the first zero points show whether they are
 * stored as the other version has them, which would move every value by a step. */
static nbf_status check_version(const nbf_stored_layer *l, const nbf_foreign *f) {
    enum { MOST_FIELDS = 256 };
    if (f->scheme == NBF_SCHEME_AWQ || json_is_false(json_object_get(l->settings->all, "sym")))
        return NBF_OK;
    const bool v2 = f->scheme == NBF_SCHEME_GPTQ_V2;
    const uint32_t midpoint = 1u << (f->bits - 1), in_other_version = v2 ? midpoint - 1 : midpoint;
    for (int64_t i = 0; i < nbf_min(f->n, MOST_FIELDS); i++)
        if (nbf_get_bits(f->offsets.data, i, f->bits) != in_other_version) return NBF_OK;
    return NBF_FAIL(l->error, NBF_INVALID,
                    "as %s it has the zero point %" PRIu32 ", but symmetric weights have %" PRIu32
                    ": the configuration's checkpoint_format should be %s",
                    v2 ? "gptq_v2" : "gptq", v2 ? midpoint - 1 : midpoint + 1, midpoint,
                    v2 ? "gptq" : "gptq_v2");
}

static nbf_status check_order(const nbf_stored_layer *l, const nbf_foreign *f) {
    const json_t *q = l->settings->all;
    if (f->groups.data || f->block >= f->k || !json_is_true(json_object_get(q, "desc_act")) ||
        json_is_true(json_object_get(q, "static_groups")) || f->scheme == NBF_SCHEME_AWQ)
        return NBF_OK;
    return NBF_FAIL(l->error, NBF_INVALID, "the configuration says desc_act, but it has no g_idx");
}

static int word_bits_of(const nbf_stored *s) {
    return (int)(8 * s->bytes / (size_t)nbf_stored_count(s));
}

static nbf_status read_shapes(const nbf_stored_layer *l, const nbf_stored *scales,
                              const nbf_stored *zeros, const nbf_stored *groups, nbf_foreign *f) {
    const nbf_stored *codes = l->codes;
    const bool awq = f->scheme == NBF_SCHEME_AWQ;
    f->word_bits = word_bits_of(codes);
    f->n = scales->shape[1];
    if (codes->shape[1] != (awq ? zeros->shape[1] : f->n) || word_bits_of(zeros) != f->word_bits ||
        f->word_bits < 8 || f->word_bits > 64)
        return NBF_FAIL(l->error, NBF_INVALID,
                        "qweight %s %s, qzeros %s %s and scales %s do not fit %s", codes->format,
                        NBF_SHAPE_TEXT(codes), zeros->format, NBF_SHAPE_TEXT(zeros),
                        NBF_SHAPE_TEXT(scales), awq ? "AWQ" : "GPTQ");
    f->bits = (int)nbf_max(1, nbf_min(32, zeros->shape[1] * f->word_bits / f->n));
    f->k = awq      ? codes->shape[0]
           : groups ? nbf_stored_count(groups)
                    : codes->shape[0] * f->word_bits / f->bits;
    f->block = block_of(l, f, scales->shape[0]);
    if (f->block || !f->k) return nbf_foreign_check(f, l->error);
    return NBF_FAIL(l->error, NBF_INVALID,
                    "the configuration's group_size does not make %" PRId64 " groups of K %" PRId64,
                    scales->shape[0], f->k);
}

static nbf_status describe(nbf_stored_layer *l) {
    const nbf_stored *scales = nbf_claim_sibling(l, ".scales"),
                     *zeros = nbf_claim_sibling(l, ".qzeros"),
                     *groups = nbf_claim_sibling(l, ".g_idx");
    nbf_foreign f = {
        .size = sizeof f,
        .codes = nbf_buffer_of(l->codes),
        .scales = nbf_buffer_of(scales),
        .offsets = {.data = nbf_buffer_of(zeros).data, .bytes = nbf_buffer_of(zeros).bytes},
        .groups = nbf_buffer_of(groups)};
    NBF_TRY(choose_scheme(l, &f.scheme));
    follow_writer(l->settings, &f);
    NBF_TRY(nbf_need_matrix(l, l->codes, "qweight"));
    NBF_TRY(nbf_need_matrix(l, scales, "scales"));
    NBF_TRY(nbf_need_matrix(l, zeros, "qzeros"));
    NBF_TRY(read_shapes(l, scales, zeros, groups, &f));
    NBF_TRY(check_version(l, &f));
    NBF_TRY(check_order(l, &f));
    l->about.rank = 2;
    l->about.shape[0] = f.n;
    nbf_give_foreign(l,
                     f.scheme == NBF_SCHEME_AWQ       ? "AWQ"
                     : f.scheme == NBF_SCHEME_GPTQ_V2 ? "GPTQv2"
                                                      : "GPTQ",
                     &f);
    char weight[sizeof l->stem + sizeof ".weight"];
    snprintf(weight, sizeof weight, "%s.weight", l->stem);
    l->recipe->symmetric = is_symmetric(l, weight);
    if (nbf_kind_of_name(weight) == NBF_NAME_TOKENS) { /* GPTQModel packs its tokens as K */
        nbf_turn(l->recipe, &l->about);
        l->about.block = 1;
    }
    return NBF_OK;
}

const nbf_checkpoint_family nbf_gptq_family = {
    recognizes, describe, ".qweight", ".weight", .always_joined = true, .turns_conv1d = true};

nbf_status nbf_check_gptq_settings(const nbf_settings *settings, const nbf_entry *entries,
                                   size_t count, nbf_error *error) {
    const json_t *q = settings->all;
    if (json_object_size(json_object_get(q, "dynamic")) ||
        json_object_size(json_object_get(q, "extra_config")))
        return NBF_OK;
    const int64_t bits = nbf_setting(q, "bits"), block = nbf_setting(q, "group_size");
    const nbf_entry *unlike = NULL;
    for (const nbf_entry *e = entries; e < entries + count; e++) {
        if (!e->recipe || !nbf_ends_with(e->stored->name, nbf_gptq_family.stored_end)) continue;
        const nbf_foreign *f = &e->recipe->foreign;
        if ((!bits || bits == f->bits) && (!block || block == f->block)) return NBF_OK;
        unlike = e;
    }
    if (!unlike) return NBF_OK;
    return NBF_FAIL(error, NBF_INVALID,
                    "%s: no layer has the configuration's bits and group_size (%" PRId64
                    " and %" PRId64 "): tensor %s has %d bits in groups of %" PRId64,
                    unlike->stored->file->path, bits, block, unlike->about.name,
                    unlike->recipe->foreign.bits, unlike->recipe->foreign.block);
}

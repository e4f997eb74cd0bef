/* compressed-tensors' packed formats: integers in words, and FP4 in bytes. Its plain arrays are in
 * scaled.c. */
#include "io/checkpoints/family.h"

typedef struct parts {
    const nbf_stored *scales, *shape, *zeros, *groups;
} parts;

static bool recognizes(const nbf_stored_layer *l) { return strcmp(l->leaf, ".weight_packed") == 0; }

/* A stack of matrices becomes one, with their rows in turn. */
static nbf_status read_weight_shape(nbf_stored_layer *l, const nbf_stored *shape, nbf_foreign *f) {
    const int rank = l->codes->rank;
    if (!shape || nbf_stored_count(shape) != rank ||
        (!nbf_stored_as(shape, "I32") && !nbf_stored_as(shape, "I64")))
        return NBF_FAIL(l->error, NBF_INVALID, "its weight_shape is missing, or is not %d integers",
                        rank);
    const size_t bytes = shape->bytes / (size_t)rank;
    int64_t lengths[NBF_MAX_RANK] = {0};
    for (int axis = 0; axis < rank; axis++)
        memcpy(&lengths[axis], shape->data + (size_t)axis * bytes, bytes);
    f->n = nbf_stored_count(l->codes) / nbf_last_length(l->codes);
    f->k = lengths[rank - 1];
    if (f->k >= 1 && f->k <= INT32_MAX &&
        memcmp(lengths, l->codes->shape, (size_t)(rank - 1) * sizeof *lengths) == 0)
        return NBF_OK;
    return NBF_FAIL(l->error, NBF_INVALID, "its weight_shape is %s, but weight_packed is %s",
                    nbf_format_list(lengths, rank).text, NBF_SHAPE_TEXT(l->codes));
}

/* One way to read the words. */
typedef struct reading {
    int bits;
    bool padded; /* whole fields in each word, as in the older releases */
    int64_t block;
} reading;

static int64_t words_for(int64_t fields, reading r) {
    return r.padded ? nbf_ceil_div(fields, 32 / r.bits) : nbf_ceil_div(fields * r.bits, 32);
}

/* False only if the first words prove that their top bits are in use. */
static bool may_be_padded(const nbf_stored *codes, int bits) {
    enum { MOST_BYTES = 4096 };
    for (size_t top = 3; top < codes->bytes && top < MOST_BYTES; top += 4)
        if (codes->data[top] >> (8 - 32 % bits)) return false;
    return true;
}

/* A reading that fits, and another that does too. A width of 0 means none. */
typedef struct choice {
    reading best, rival;
    bool all_known; /* every group has a scheme that we could have read */
} choice;

static void consider(choice *c, reading r) {
    if (!c->best.bits)
        c->best = r;
    else if (r.bits != c->best.bits || r.padded != c->best.padded || r.block != c->best.block)
        c->rival = r;
}

static void consider_group(const nbf_stored_layer *l, const json_t *weights, const nbf_foreign *f,
                           int64_t groups, choice *c) {
    const int64_t bits = nbf_setting(weights, "num_bits"),
                  size = nbf_setting(weights, "group_size");
    const char *type = nbf_json_text(weights, "type");
    if (bits < 1 || bits > 8 || strcmp(nbf_json_text(weights, "strategy"), "block") == 0 ||
        (*type && strcmp(type, "int") != 0)) {
        c->all_known = false;
        return;
    }
    reading r = {.bits = (int)bits, .block = size ? nbf_min(size, f->k) : f->k};
    if (nbf_ceil_div(f->k, r.block) != groups) return;
    const bool crossing_fits = words_for(f->k, r) == nbf_last_length(l->codes);
    if (crossing_fits) consider(c, r);
    r.padded = true;
    if (32 % bits == 0 || words_for(f->k, r) != nbf_last_length(l->codes)) return;
    const bool another_fits = crossing_fits || json_object_size(nbf_schemes(l)) > 1;
    if (!another_fits || may_be_padded(l->codes, r.bits)) consider(c, r);
}

/* Matching a group's targets takes the model's classes, so the shapes decide. */
static nbf_status choose_reading(const nbf_stored_layer *l, const nbf_foreign *f, int64_t groups,
                                 reading *r) {
    const char *kind = NULL;
    json_t *weights = NULL;
    choice c = {.all_known = json_object_size(nbf_schemes(l)) > 0};
    json_object_foreach(nbf_schemes(l), kind, weights) {
        consider_group(l, weights, f, groups, &c);
    }
    if (!c.best.bits)
        return NBF_FAIL(
            l->error, c.all_known ? NBF_INVALID : NBF_UNSUPPORTED,
            "no group or channel scheme in config.json fits weight_packed %s with K %" PRId64
            " in %" PRId64 " groups",
            NBF_SHAPE_TEXT(l->codes), f->k, groups);
    if (c.rival.bits)
        return NBF_FAIL(l->error, NBF_UNSUPPORTED,
                        "weight_packed %s with K %" PRId64
                        " is ambiguous: it fits both %d bits%s and %d bits%s, in groups of %" PRId64
                        " and %" PRId64,
                        NBF_SHAPE_TEXT(l->codes), f->k, c.best.bits,
                        c.best.padded ? " in padded words" : "", c.rival.bits,
                        c.rival.padded ? " in padded words" : "", c.best.block, c.rival.block);
    *r = c.best;
    return NBF_OK;
}

/* The matrices of a stack can be read as one if none ends inside a word of zero points. */
static nbf_status check_stack(const nbf_stored_layer *l, const parts *p, reading r) {
    if (l->codes->rank == 2) return NBF_OK;
    const int64_t rows = l->codes->shape[l->codes->rank - 2];
    const bool whole_words = r.padded ? rows % (32 / r.bits) == 0 : rows * r.bits % 32 == 0;
    if (!p->zeros || nbf_stored_as(p->zeros, "I8") || whole_words) return NBF_OK;
    return NBF_FAIL(l->error, NBF_UNSUPPORTED,
                    "the zero points of each matrix of %" PRId64 " rows end inside a word", rows);
}

static nbf_status describe_integers(nbf_stored_layer *l, const parts *p) {
    nbf_foreign f = {.size = sizeof f,
                     .codes = nbf_buffer_of(l->codes),
                     .scales = nbf_buffer_of(p->scales),
                     .offsets = nbf_buffer_of(p->zeros)};
    reading r = {0};
    if (p->groups && !nbf_is_unset(p->groups)) f.groups = nbf_buffer_of(p->groups);
    NBF_TRY(read_weight_shape(l, p->shape, &f));
    if (!p->scales) return nbf_need_matrix(l, p->scales, "weight_scale");
    NBF_TRY(choose_reading(l, &f, nbf_max(1, nbf_stored_count(p->scales) / f.n), &r));
    NBF_TRY(check_stack(l, p, r));
    NBF_TRY(nbf_check_promised_parts(l, r.bits, p->zeros, p->groups || r.block == f.k));
    f.scheme = r.padded ? NBF_SCHEME_COMPRESSED_TENSORS_PADDED : NBF_SCHEME_COMPRESSED_TENSORS;
    f.bits = r.bits;
    f.block = r.block;
    nbf_give_foreign(l, "compressed-tensors", &f);
    return NBF_OK;
}

static bool configures_fp4(const nbf_stored_layer *l) {
    const char *kind = NULL;
    json_t *weights = NULL;
    json_object_foreach(nbf_schemes(l), kind, weights) {
        if (nbf_setting(weights, "num_bits") == 4 &&
            strcmp(nbf_json_text(weights, "type"), "float") == 0)
            return true;
    }
    return false;
}

/* The format divides by its global scale, which no product can stand for: so the quotients become
 * the scales. */
static nbf_status divide_scales(nbf_stored_layer *l, const nbf_stored *global) {
    nbf_recipe *r = l->recipe;
    if (!global || global->type != NBF_F32 || nbf_stored_count(global) != 1)
        return NBF_FAIL(l->error, NBF_INVALID,
                        "its weight_global_scale is missing, or is not one F32");
    memcpy(&r->divisor, global->data, sizeof r->divisor);
    if (r->divisor == 0) return NBF_FAIL(l->error, NBF_INVALID, "its weight_global_scale is 0");
    nbf_derive_scales(r);
    return NBF_OK;
}

static nbf_status describe_fp4(nbf_stored_layer *l, const parts *p) {
    const nbf_stored *global = nbf_claim_sibling(l, ".weight_global_scale");
    NBF_TRY(nbf_need_matrix(l, p->scales, "weight_scale"));
    const bool nv = nbf_stored_as(p->scales, "F8_E4M3");
    if (!nv && nbf_type_of_scales(p->scales) != NBF_F8_E8M0)
        return NBF_FAIL(l->error, NBF_UNSUPPORTED, "nibfold does not read FP4 with %s scales",
                        p->scales->format);
    if ((p->zeros && !nbf_is_all_zero(p->zeros)) || (p->groups && !nbf_is_unset(p->groups)))
        return NBF_FAIL(l->error, NBF_UNSUPPORTED,
                        "nibfold does not read FP4 with zero points or a g_idx");
    if (!nbf_same_leading_axes(l->codes, p->scales, 1))
        return NBF_FAIL(l->error, NBF_INVALID, "weight_packed %s and weight_scale %s do not fit",
                        NBF_SHAPE_TEXT(l->codes), NBF_SHAPE_TEXT(p->scales));
    NBF_TRY(nbf_give_microscaled(l, "compressed-tensors", nv ? nbf_nvfp4 : nbf_mxfp4, p->scales));
    return nv || global ? divide_scales(l, global) : NBF_OK;
}

static nbf_status describe(nbf_stored_layer *l) {
    parts p;
    p.scales = nbf_claim_sibling(l, ".weight_scale");
    p.shape = nbf_claim_sibling(l, ".weight_shape");
    p.zeros = nbf_claim_sibling(l, ".weight_zero_point");
    p.groups = nbf_claim_sibling(l, ".weight_g_idx");
    NBF_TRY(nbf_need_matrix(l, l->codes, "weight_packed"));
    if (nbf_stored_as(l->codes, "I32")) return describe_integers(l, &p);
    if (nbf_stored_as(l->codes, "U8") && configures_fp4(l) && !nbf_sibling(l, ".weight_codebook"))
        return describe_fp4(l, &p);
    return NBF_FAIL(l->error, NBF_UNSUPPORTED,
                    "nibfold reads compressed-tensors' packed integers and FP4, not %s in format "
                    "\"%s\"",
                    l->codes->format, nbf_json_text(l->settings->all, "format"));
}

const nbf_checkpoint_family nbf_compressed_tensors_family = {recognizes, describe, "_packed", "",
                                                             .always_joined = true};

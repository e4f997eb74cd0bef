#include "io/checkpoints/family.h"

static nbf_stored *find(const nbf_stored_layer *l, size_t kept, const char *suffix) {
    char name[sizeof l->stem + 64];
    snprintf(name, sizeof name, "%.*s%s", (int)kept, l->codes->name, suffix);
    return nbf_find_stored(l->contents, name);
}

nbf_stored *nbf_sibling(const nbf_stored_layer *l, const char *suffix) {
    return find(l, strlen(l->stem), suffix);
}

nbf_stored *nbf_namesake(const nbf_stored_layer *l, size_t cut, const char *suffix) {
    return find(l, strlen(l->codes->name) - cut, suffix);
}

const nbf_stored *nbf_claim(nbf_stored_layer *l, nbf_stored *part) {
    assert(l->part_count < NBF_MOST_PARTS);
    if (part) l->parts[l->part_count++] = part;
    return part;
}

nbf_buffer nbf_buffer_of(const nbf_stored *s) {
    if (!s) return (nbf_buffer){0};
    return (nbf_buffer){nbf_stored_as(s, "I8") ? NBF_I8 : s->type, s->data, s->bytes};
}

nbf_status nbf_need_matrix(const nbf_stored_layer *l, const nbf_stored *s, const char *name) {
    if (!s) return NBF_FAIL(l->error, NBF_INVALID, "its %s is missing", name);
    if (s->rank < 2 || !nbf_stored_count(s))
        return NBF_FAIL(l->error, NBF_INVALID, "its %s has shape %s", name, NBF_SHAPE_TEXT(s));
    return NBF_OK;
}

nbf_status nbf_check_promised_parts(const nbf_stored_layer *l, int bits, bool has_zeros,
                                    bool has_groups) {
    size_t groups = 0, symmetric = 0, asymmetric = 0, reordered = 0;
    const char *kind = NULL;
    json_t *weights = NULL;
    json_object_foreach(nbf_schemes(l), kind, weights) {
        const int64_t own_bits = nbf_setting(weights, "num_bits");
        if ((own_bits ? own_bits : 8) != bits) continue;
        groups++;
        symmetric += json_is_true(json_object_get(weights, "symmetric"));
        asymmetric += json_is_false(json_object_get(weights, "symmetric"));
        reordered += strcmp(nbf_json_text(weights, "actorder"), "group") == 0;
    }
    l->recipe->symmetric = groups && symmetric == groups;
    if (groups && asymmetric == groups && !has_zeros)
        return NBF_FAIL(l->error, NBF_INVALID,
                        "config.json says that it is not symmetric, but it has no zero points");
    if (groups && reordered == groups && !has_groups)
        return NBF_FAIL(l->error, NBF_INVALID,
                        "config.json says that its actorder is group, but it has no g_idx");
    return NBF_OK;
}

void nbf_turn(nbf_recipe *recipe, nbf_model_entry *about) {
    int64_t *last_two = about->shape + about->rank - 2;
    const int64_t n = last_two[0];
    last_two[0] = last_two[1];
    last_two[1] = n;
    recipe->turned = true;
}

void nbf_give_foreign(nbf_stored_layer *l, const char *family, const nbf_foreign *f) {
    l->recipe->foreign = *f;
    l->about.shape[l->about.rank - 1] = f->k;
    l->about.block = nbf_min(f->block, f->k);
    snprintf(l->format, sizeof l->format, "%s-%d", family, f->bits);
}

void nbf_derive_scales(nbf_recipe *r) {
    nbf_grid *scale = &r->tensor.scale;
    const size_t count = scale->bytes * 8 / (size_t)nbf_type_bits(scale->type);
    r->scales = (nbf_tensor){.size = sizeof r->scales,
                             .type = scale->type,
                             .rank = 1,
                             .shape = {(int64_t)count},
                             .data = scale->data};
    scale->type = NBF_F32;
    scale->bytes = count * sizeof(float);
}

bool nbf_is_unset(const nbf_stored *g_idx) {
    const int32_t unset = -1;
    return g_idx->bytes >= sizeof unset && memcmp(g_idx->data, &unset, sizeof unset) == 0;
}

bool nbf_is_all_zero(const nbf_stored *s) {
    for (size_t i = 0; i < s->bytes; i++)
        if (s->data[i]) return false;
    return true;
}

nbf_type nbf_type_of_scales(const nbf_stored *s) {
    return nbf_stored_as(s, "U8") || nbf_stored_as(s, "F8_E8M0") ? NBF_F8_E8M0 : s->type;
}

bool nbf_same_leading_axes(const nbf_stored *a, const nbf_stored *b, int ignored) {
    for (int axis = 0; axis < a->rank - ignored; axis++)
        if (a->shape[axis] != b->shape[axis]) return false;
    return a->rank == b->rank;
}

const nbf_microscaled nbf_mxfp4 = {"mxfp4", NBF_F4_E2M1, NBF_F8_E8M0, 32},
                      nbf_nvfp4 = {"nvfp4", NBF_F4_E2M1, NBF_F8_E4M3, 16},
                      nbf_mxfp8 = {"mxfp8", NBF_F8_E4M3, NBF_F8_E8M0, 32};

nbf_status nbf_give_microscaled(nbf_stored_layer *l, const char *family, nbf_microscaled mx,
                                const nbf_stored *scales) {
    const size_t block_bytes = (size_t)(mx.block * nbf_type_bits(mx.type) / 8);
    if (l->codes->bytes != (size_t)nbf_stored_count(scales) * block_bytes)
        return NBF_FAIL(l->error, NBF_INVALID,
                        "codes %s %s and scales %s do not fit %s, which has blocks of %d",
                        l->codes->format, NBF_SHAPE_TEXT(l->codes), NBF_SHAPE_TEXT(scales), mx.name,
                        mx.block);
    nbf_tensor *t = &l->recipe->tensor;
    *t = (nbf_tensor){.size = sizeof *t,
                      .type = mx.type,
                      .rank = scales->rank,
                      .data = l->codes->data,
                      .scale = {mx.scale_type, .data = scales->data, .bytes = scales->bytes}};
    for (int axis = 0; axis < t->rank; axis++) {
        t->scale.block[axis] = axis == t->rank - 1 ? mx.block : 1;
        t->shape[axis] = scales->shape[axis] * t->scale.block[axis];
    }
    l->about.rank = t->rank;
    memcpy(l->about.shape, t->shape, sizeof t->shape);
    snprintf(l->format, sizeof l->format, "%s-%s", family, mx.name);
    return NBF_OK;
}

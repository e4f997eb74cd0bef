#include "io/model/amendments.h"

#include "layout/parts.h"

#include <stdlib.h>

static nbf_stored *beside(const nbf_model *m, const char *weight, const char *leaf) {
    char name[1024];
    const int stem = (int)(strlen(weight) - strlen("weight"));
    const size_t length = (size_t)snprintf(name, sizeof name, "%.*s%s", stem, weight, leaf);
    return length < sizeof name ? nbf_find_stored(&m->contents, name) : NULL;
}

static nbf_type type_of_factor(const nbf_stored *s) {
    return nbf_stored_as(s, "F32")    ? NBF_F32
           : nbf_stored_as(s, "F16")  ? NBF_F16
           : nbf_stored_as(s, "BF16") ? NBF_BF16
                                      : NBF_TYPE_DEFAULT;
}

/* llama.cpp multiplies a product by NAME.scale, which has a value for each expert, and ComfyUI a
 * weight by NAME.scale_weight. A scale of another shape beside floats or a router is a parameter of
 * the model, as in Gemma 4. */
nbf_status nbf_find_factor(const nbf_model *m, nbf_entry *e, nbf_error *error) {
    nbf_model_entry *about = &e->about;
    if (e->recipe || about->rank < 2 || !nbf_ends_with(about->name, ".weight")) return NBF_OK;
    nbf_stored *factor = m->contents.keys.data ? beside(m, about->name, "scale") : NULL;
    if (!factor) factor = beside(m, about->name, "scale_weight");
    if (!factor) return NBF_OK;
    const int64_t count = nbf_stored_count(factor);
    if (!type_of_factor(factor) || (count != 1 && (about->rank != 3 || count != about->shape[0]))) {
        if (!nbf_holds_codes(about) || nbf_kind_of_name(about->name) == NBF_NAME_ROUTER)
            return NBF_OK;
        return NBF_FAIL(error, NBF_UNSUPPORTED,
                        "%s is %s %s, and not one float for it or for each expert", factor->name,
                        factor->format, NBF_SHAPE_TEXT(factor));
    }
    factor->hidden = true;
    e->factor = e->parts[about->raw_count++ - 1] = factor;
    about->bytes += factor->bytes;
    about->array = NULL;
    if (!nbf_holds_codes(about)) about->type = NBF_F32;
    return NBF_OK;
}

static nbf_status read_true_shape(const nbf_metadata *lengths, nbf_entry *e, nbf_error *error) {
    nbf_model_entry *about = &e->about;
    int64_t shape[NBF_MAX_RANK] = {0}, count = 1;
    bool sound = lengths->kind == NBF_METADATA_ARRAY && lengths->count >= 1 &&
                 lengths->count <= NBF_MAX_RANK;
    for (size_t axis = 0; sound && axis < lengths->count; axis++) {
        shape[axis] = nbf_metadata_item(lengths, axis)->integer;
        sound = shape[axis] >= 1 && nbf_multiply_sizes(count, shape[axis], &count);
    }
    if (!sound || count != nbf_product(about->shape, about->rank))
        return NBF_FAIL(error, NBF_INVALID, "the key %s is no shape for the values of %s",
                        lengths->key, NBF_SHAPE_TEXT(about));
    if (memcmp(shape, about->shape, sizeof shape) == 0) return NBF_OK;
    about->rank = (int)lengths->count;
    memcpy(about->shape, shape, sizeof shape);
    e->reshaped = true;
    const int64_t k = shape[about->rank - 1];
    if (e->span && k % e->span) about->type = e->has_table ? NBF_I8 : nbf_wide_type(about->type);
    if (e->span && k % about->block) { /* no grid has blocks that cross rows */
        about->type = NBF_F32;
        about->block = 0;
        about->keep = NBF_KEEP_SPARED;
    }
    return NBF_OK;
}

/* ComfyUI's converter cuts a weight into rows of 256, if its own would not hold whole blocks. */
nbf_status nbf_find_true_shapes(nbf_model *m, nbf_error *error) {
    if (!m->contents.keys.reshapes) return NBF_OK;
    nbf_metadata *keys = NULL;
    nbf_status status = nbf_model_metadata(m, NULL, &keys, error);
    for (size_t i = 0; status == NBF_OK && i < keys->count; i++) {
        const nbf_metadata *item = nbf_metadata_item(keys, i);
        if (!nbf_starts_with(item->key, NBF_TRUE_SHAPE_KEYS)) continue;
        nbf_entry *e = nbf_find_entry(m, item->key + strlen(NBF_TRUE_SHAPE_KEYS));
        nbf_error why = NBF_INIT(nbf_error);
        if (e && !e->problem && read_true_shape(item, e, &why) != NBF_OK)
            status = nbf_refuse_entry(e, &why, error);
    }
    nbf_metadata_destroy(keys);
    return status;
}

NBF_NOINLINE static void multiply(float *values, size_t count, const float *factor) {
    for (size_t i = 0; i < count; i++) values[i] *= *factor;
}

/* The values of `t` in f32, times those of any `factor` in turn. `*out` is for free(). */
static nbf_status values_of(const nbf_tensor *t, const nbf_stored *factor, float **out,
                            nbf_error *error) {
    const size_t count = (size_t)nbf_product(t->shape, t->rank),
                 factors = factor ? (size_t)nbf_stored_count(factor) : 0;
    float *values = *out = malloc((count + factors) * sizeof *values);
    if (!values) return nbf_no_memory((count + factors) * sizeof *values, error);
    NBF_TRY(nbf_dequantize(t, NBF_F32, values, count * sizeof *values, error));
    if (!factor) return NBF_OK;
    const nbf_tensor each = {.size = sizeof each,
                             .type = type_of_factor(factor),
                             .rank = 1,
                             .shape = {(int64_t)factors},
                             .data = factor->data};
    NBF_TRY(nbf_dequantize(&each, NBF_F32, values + count, factors * sizeof *values, error));
    const nbf_float_mode host = nbf_float_mode_enter();
    for (size_t i = 0; i < factors; i++)
        multiply(values + i * (count / factors), count / factors, values + count + i);
    nbf_float_mode_leave(host);
    return NBF_OK;
}

static nbf_status make_dense(nbf_tensor *t, const nbf_stored *factor, nbf_error *error) {
    float *values = NULL;
    nbf_status status = values_of(t, factor, &values, error);
    nbf_tensor dense = {.size = sizeof dense, .type = NBF_F32, .rank = t->rank, .data = values};
    memcpy(dense.shape, t->shape, sizeof dense.shape);
    nbf_tensor_release(t);
    if (status == NBF_OK) status = nbf_tensor_copy(&dense, t, error);
    free(values);
    return status;
}

nbf_status nbf_ready_for_true_shape(const nbf_entry *e, nbf_tensor *t, nbf_error *error) {
    if (!e->span || e->about.shape[e->about.rank - 1] % e->span == 0) return NBF_OK;
    return e->about.block ? nbf_tensor_widen(t, t, error) : make_dense(t, NULL, error);
}

/* Floats take the factor in. Scales of a byte would grow fourfold, so there it becomes their second
 * level, as it becomes the scale of codes that have none. */
static nbf_status multiply_part(nbf_tensor *t, nbf_part part, const nbf_stored *factor,
                                float **owned, nbf_error *error) {
    nbf_grid *top = nbf_edit_grid(t, part), *super = nbf_edit_grid(t, nbf_super_part(part));
    if (super->type || (top->type && !nbf_is_float(top->type))) top = super;
    if (!top->type) {
        *top = (nbf_grid){
            type_of_factor(factor), {nbf_stored_count(factor) > 1}, factor->data, factor->bytes};
        return NBF_OK;
    }
    if (nbf_stored_count(factor) > 1 && top->block[0] != 1)
        return NBF_FAIL(error, NBF_UNSUPPORTED, "its experts share scales, but not a factor");
    const nbf_tensor entries = {.size = sizeof entries,
                                .type = top->type,
                                .rank = 1,
                                .shape = {(int64_t)top->bytes * 8 / nbf_bits(top->type)},
                                .data = top->data};
    NBF_TRY(values_of(&entries, factor, owned, error));
    top->type = NBF_F32;
    top->data = *owned;
    top->bytes = (size_t)entries.shape[0] * sizeof(float);
    return NBF_OK;
}

nbf_status nbf_apply_factor(const nbf_entry *e, nbf_tensor *t, nbf_error *error) {
    if (nbf_is_float(t->type)) return make_dense(t, e->factor, error);
    float *scales = NULL, *offsets = NULL;
    nbf_status status = multiply_part(t, NBF_SCALES, e->factor, &scales, error);
    if (status == NBF_OK && t->offset_kind == NBF_OFFSET_ADDED)
        status = multiply_part(t, NBF_OFFSETS, e->factor, &offsets, error);
    if (status == NBF_OK && (scales || offsets)) status = nbf_tensor_copy(t, t, error);
    free(scales);
    free(offsets);
    return status;
}

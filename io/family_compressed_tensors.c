/* compressed-tensors' packed formats. */
#include "io/family.h"

static bool recognizes(const nbf_layer *l) { return strcmp(l->leaf, ".weight_packed") == 0; }

static nbf_status read_weight_shape(const nbf_layer *l, const nbf_stored *shape, nbf_foreign *f) {
    if (!shape || nbf_stored_count(shape) != 2 || (shape->bytes != 8 && shape->bytes != 16) ||
        shape->format[0] != 'I')
        return NBF_FAIL(l->error, NBF_INVALID,
                        "its weight_shape is missing, or is not two integers");
    memcpy(&f->n, shape->data, shape->bytes / 2);
    memcpy(&f->k, shape->data + shape->bytes / 2, shape->bytes / 2);
    if (f->n < 1 || f->n > INT32_MAX || f->k < 1 || f->k > INT32_MAX)
        return NBF_FAIL(l->error, NBF_INVALID, "its weight_shape is [%" PRId64 ", %" PRId64 "]",
                        f->n, f->k);
    return NBF_OK;
}

static nbf_status describe(nbf_layer *l) {
    const nbf_stored *codes = l->codes, *scales = nbf_claim(l, ".weight_scale"),
                     *shape = nbf_claim(l, ".weight_shape");
    nbf_foreign f = {.size = sizeof f,
                     .codes = nbf_buffer_of(codes),
                     .scales = nbf_buffer_of(scales),
                     .offsets = nbf_buffer_of(nbf_claim(l, ".weight_zero_point")),
                     .groups = nbf_buffer_of(nbf_claim(l, ".weight_g_idx"))};
    NBF_TRY(nbf_need_matrix(l, codes, "weight_packed"));
    if (strcmp(codes->format, "I32") != 0)
        return NBF_FAIL(l->error, NBF_UNSUPPORTED,
                        "nibfold reads compressed-tensors' pack-quantized format, not %s",
                        nbf_json_text(l->model->quantization, "format"));
    NBF_TRY(read_weight_shape(l, shape, &f));
    if (!scales) return nbf_need_matrix(l, scales, "weight_scale");
    if (f.groups.data && f.groups.bytes >= 4 && memcmp(f.groups.data, "\xff\xff\xff\xff", 4) == 0)
        f.groups = (nbf_buffer){0}; /* unset */
    const int64_t groups = nbf_max(1, nbf_stored_count(scales) / f.n);
    const char *name = NULL;
    json_t *group = NULL;
    json_object_foreach(json_object_get(l->model->quantization, "config_groups"), name, group) {
        const json_t *weights = json_object_get(group, "weights");
        const int64_t bits = nbf_setting(weights, "num_bits"),
                      block = nbf_setting(weights, "group_size");
        if (nbf_ceil_div(f.k * bits, 32) != codes->shape[1] ||
            strcmp(nbf_json_text(weights, "strategy"), "block") == 0)
            continue;
        f.scheme = NBF_SCHEME_COMPRESSED_TENSORS;
        f.bits = (int)bits;
        f.block = nbf_block_for(f.k, groups, block);
        if (f.block == block) break;
    }
    if (f.scheme) return nbf_give_foreign(l, &f, "compressed-tensors", NULL);
    return NBF_FAIL(
        l->error, NBF_UNSUPPORTED,
        "no group or channel scheme in config.json fits weight_packed %s with K %" PRId64,
        NBF_SHAPE_TEXT(codes), f.k);
}

const nbf_checkpoint_family nbf_compressed_tensors_family = {recognizes, describe};

/* Quantized checkpoints in safetensors: which tensors make one weight, and in which format. Widths
 * and group sizes may differ between layers, so they come from the shapes where those tell. */
#include "io/model.h"

#include <stdlib.h>
#include <strings.h>

typedef struct weight {
    const nbf_model *model;
    nbf_entry *entry;
    char stem[1024]; /* the name up to its last dot */
    nbf_error *error;
} weight;

static nbf_stored *sibling(const weight *w, const char *suffix) {
    char name[sizeof w->stem + 32];
    snprintf(name, sizeof name, "%s%s", w->stem, suffix);
    return nbf_find_stored(w->model, name);
}

/* Claims the tensor with this suffix, if there is one. */
static const nbf_stored *claim(const weight *w, const char *suffix, nbf_buffer *buffer) {
    nbf_stored *s = sibling(w, suffix);
    if (!s) return NULL;
    s->is_part = s != w->entry->stored;
    if (s->is_part) w->entry->about.bytes += s->bytes;
    if (buffer)
        *buffer = (nbf_buffer){strcmp(s->format, "I8") == 0 ? NBF_I8 : s->type, s->data, s->bytes};
    return s;
}

static nbf_status need_matrix(const weight *w, const nbf_stored *s, const char *suffix) {
    if (!s) return NBF_FAIL(w->error, NBF_INVALID, "its %s is missing", suffix);
    if (s->rank < 2 || !nbf_stored_count(s))
        return NBF_FAIL(w->error, NBF_INVALID, "its %s has shape %s", suffix, NBF_SHAPE_TEXT(s));
    return NBF_OK;
}

/* 0 if it is absent or no positive int. */
static int64_t setting(const json_t *object, const char *key) {
    const double value = json_number_value(json_object_get(object, key));
    return value >= 1 && value <= INT32_MAX ? (int64_t)value : 0;
}

/* The configured group size, unless the number of groups contradicts it. */
static int64_t block_for(int64_t k, int64_t groups, int64_t configured) {
    return configured && nbf_ceil_div(k, configured) == groups ? configured
                                                               : nbf_ceil_div(k, groups);
}

static nbf_status choose_gptq_or_awq(const weight *w, nbf_scheme *scheme) {
    const json_t *q = w->model->quantization;
    const char *method = nbf_json_text(q, "quant_method"), *version = nbf_json_text(q, "version");
    const char *format =
        nbf_json_text(q, *nbf_json_text(q, "checkpoint_format") ? "checkpoint_format" : "format");
    if (!q)
        return NBF_FAIL(w->error, NBF_INVALID,
                        "no config.json beside it says whether it is GPTQ or AWQ");
    if (strcasecmp(method, "awq") == 0 || (!*method && setting(q, "w_bit"))) {
        *scheme = NBF_SCHEME_AWQ;
        if (!*version) version = format;
        if (!*version || strcasecmp(version, "gemm") == 0) return NBF_OK;
        return NBF_FAIL(w->error, NBF_UNSUPPORTED, "nibfold reads AWQ's GEMM layout, not %s",
                        version);
    }
    if (*method && strcasecmp(method, "gptq") != 0)
        return NBF_FAIL(w->error, NBF_UNSUPPORTED, "nibfold does not read quant_method %s", method);
    if (json_is_true(json_object_get(q, "is_marlin_format"))) format = "marlin";
    *scheme = strcasecmp(format, "gptq_v2") == 0 ? NBF_SCHEME_GPTQ_V2 : NBF_SCHEME_GPTQ;
    if (!*format || strcasecmp(format, "gptq") == 0 || *scheme == NBF_SCHEME_GPTQ_V2) return NBF_OK;
    return NBF_FAIL(w->error, NBF_UNSUPPORTED, "nibfold does not read GPTQ's checkpoint_format %s",
                    format);
}

static nbf_status describe_gptq_or_awq(const weight *w, nbf_foreign *f) {
    const json_t *q = w->model->quantization;
    const nbf_stored *codes = claim(w, ".qweight", &f->codes),
                     *scales = claim(w, ".scales", &f->scales);
    const nbf_stored *zeros = claim(w, ".qzeros", &f->offsets),
                     *groups = claim(w, ".g_idx", &f->groups);
    NBF_TRY(choose_gptq_or_awq(w, &f->scheme));
    NBF_TRY(need_matrix(w, codes, "qweight"));
    NBF_TRY(need_matrix(w, scales, "scales"));
    NBF_TRY(need_matrix(w, zeros, "qzeros"));
    const bool awq = f->scheme == NBF_SCHEME_AWQ;
    f->n = scales->shape[1];
    f->bits = (int)nbf_max(1, nbf_min(32, zeros->shape[1] * 32 / f->n));
    f->k = awq      ? codes->shape[0]
           : groups ? nbf_stored_count(groups)
                    : codes->shape[0] * 32 / f->bits;
    f->block = block_for(f->k, scales->shape[0],
                         setting(q, setting(q, "group_size") ? "group_size" : "q_group_size"));
    if (codes->shape[1] != (awq ? zeros->shape[1] : f->n))
        return NBF_FAIL(w->error, NBF_INVALID, "qweight %s and scales %s do not fit %s",
                        NBF_SHAPE_TEXT(codes), NBF_SHAPE_TEXT(scales), awq ? "AWQ" : "GPTQ");
    return NBF_OK;
}

static nbf_status describe_mlx(const weight *w, nbf_foreign *f) {
    const nbf_stored *codes = claim(w, ".weight", &f->codes),
                     *scales = claim(w, ".scales", &f->scales);
    const json_t *q = w->model->quantization, *own = json_object_get(q, w->stem);
    const char *mode = nbf_json_text(json_is_object(own) ? own : q, "mode");
    claim(w, ".biases", &f->offsets);
    if (*mode && strcmp(mode, "affine") != 0)
        return NBF_FAIL(w->error, NBF_UNSUPPORTED, "nibfold reads MLX's affine mode, not %s", mode);
    f->block = setting(setting(own, "group_size") ? own : q, "group_size");
    if (!f->block)
        return NBF_FAIL(w->error, NBF_INVALID, "no config.json beside it gives MLX's group_size");
    NBF_TRY(need_matrix(w, codes, "weight"));
    NBF_TRY(need_matrix(w, scales, "scales"));
    const int64_t words = codes->shape[codes->rank - 1];
    f->scheme = NBF_SCHEME_MLX;
    f->bits = (int)setting(setting(own, "bits") ? own : q, "bits");
    f->n = nbf_stored_count(codes) / words;
    f->k = f->bits ? words * 32 / f->bits : 0;
    if (f->k % f->block || f->k / f->block != scales->shape[scales->rank - 1])
        return NBF_FAIL(w->error, NBF_INVALID,
                        "weight %s and scales %s do not fit %d bits in groups of %" PRId64,
                        NBF_SHAPE_TEXT(codes), NBF_SHAPE_TEXT(scales), f->bits, f->block);
    return NBF_OK;
}

static nbf_status read_weight_shape(const weight *w, const nbf_stored *shape, nbf_foreign *f) {
    if (!shape || nbf_stored_count(shape) != 2 || (shape->bytes != 8 && shape->bytes != 16) ||
        shape->format[0] != 'I')
        return NBF_FAIL(w->error, NBF_INVALID,
                        "its weight_shape is missing, or is not two integers");
    memcpy(&f->n, shape->data, shape->bytes / 2);
    memcpy(&f->k, shape->data + shape->bytes / 2, shape->bytes / 2);
    if (f->n < 1 || f->n > INT32_MAX || f->k < 1 || f->k > INT32_MAX)
        return NBF_FAIL(w->error, NBF_INVALID, "its weight_shape is [%" PRId64 ", %" PRId64 "]",
                        f->n, f->k);
    return NBF_OK;
}

static nbf_status describe_compressed_tensors(const weight *w, nbf_foreign *f) {
    const nbf_stored *codes = claim(w, ".weight_packed", &f->codes),
                     *scales = claim(w, ".weight_scale", &f->scales);
    const nbf_stored *shape = claim(w, ".weight_shape", NULL);
    claim(w, ".weight_zero_point", &f->offsets);
    claim(w, ".weight_g_idx", &f->groups);
    NBF_TRY(need_matrix(w, codes, "weight_packed"));
    if (strcmp(codes->format, "I32") != 0)
        return NBF_FAIL(w->error, NBF_UNSUPPORTED,
                        "nibfold reads compressed-tensors' pack-quantized format, not %s",
                        nbf_json_text(w->model->quantization, "format"));
    NBF_TRY(read_weight_shape(w, shape, f));
    if (!scales) return need_matrix(w, scales, "weight_scale");
    if (f->groups.data && f->groups.bytes >= 4 &&
        memcmp(f->groups.data, "\xff\xff\xff\xff", 4) == 0)
        f->groups = (nbf_buffer){0}; /* unset */
    const int64_t groups = nbf_max(1, nbf_stored_count(scales) / f->n);
    const char *name = NULL;
    json_t *group = NULL;
    json_object_foreach(json_object_get(w->model->quantization, "config_groups"), name, group) {
        const json_t *weights = json_object_get(group, "weights");
        const int64_t bits = setting(weights, "num_bits"), block = setting(weights, "group_size");
        if (nbf_ceil_div(f->k * bits, 32) != codes->shape[1] ||
            strcmp(nbf_json_text(weights, "strategy"), "block") == 0)
            continue;
        f->scheme = NBF_SCHEME_COMPRESSED_TENSORS;
        f->bits = (int)bits;
        f->block = block_for(f->k, groups, block);
        if (f->block == block) break;
    }
    if (f->scheme) return NBF_OK;
    return NBF_FAIL(
        w->error, NBF_UNSUPPORTED,
        "no group or channel scheme in config.json fits weight_packed %s with K %" PRId64,
        NBF_SHAPE_TEXT(codes), f->k);
}

nbf_status nbf_describe_quantized(const nbf_model *model, nbf_entry *e, nbf_error *error) {
    static const char *const names[] = {[NBF_SCHEME_MLX] = "MLX",
                                        [NBF_SCHEME_GPTQ] = "GPTQ",
                                        [NBF_SCHEME_GPTQ_V2] = "GPTQv2",
                                        [NBF_SCHEME_AWQ] = "AWQ",
                                        [NBF_SCHEME_COMPRESSED_TENSORS] = "compressed-tensors"};
    const nbf_stored *s = e->stored;
    const char *dot = strrchr(s->name, '.');
    weight w = {.model = model, .entry = e, .error = error};
    if (!dot || (size_t)(dot - s->name) >= sizeof w.stem) return NBF_OK;
    memcpy(w.stem, s->name, (size_t)(dot - s->name));
    const bool mlx =
        strcmp(dot, ".weight") == 0 && strcmp(s->format, "U32") == 0 && sibling(&w, ".scales");
    const bool qweight = strcmp(dot, ".qweight") == 0;
    if (!mlx && !qweight && strcmp(dot, ".weight_packed") != 0) return NBF_OK;
    e->name = nbf_text("%s.weight", w.stem);
    if (!e->name) return nbf_no_memory(strlen(w.stem), error);
    nbf_model_entry *about = &e->about;
    about->name = e->name;
    about->array = NULL;

    nbf_foreign f = NBF_INIT(nbf_foreign);
    NBF_TRY((mlx       ? describe_mlx
             : qweight ? describe_gptq_or_awq
                       : describe_compressed_tensors)(&w, &f));
    NBF_TRY(nbf_foreign_check(&f, error));
    e->foreign = f;
    snprintf(e->format, sizeof e->format, "%s-%d", names[f.scheme], f.bits);
    about->format = e->format;
    about->type = f.bits <= 4 ? NBF_U4 : NBF_U8;
    about->block = nbf_min(f.block, f.k);
    if (!mlx) {
        about->rank = 2;
        about->shape[0] = f.n;
    }
    about->shape[about->rank - 1] = f.k;
    return NBF_OK;
}

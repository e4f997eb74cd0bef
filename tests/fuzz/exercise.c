#include "tests/fuzz/exercise.h"

#include "layout/tensor.h"

#include <math.h>
#include <stdlib.h>

/* Vectors let few bytes stand for many values. More than this would only cost time. */
enum { MOST_VALUES = 1 << 20 };

void must(nbf_status status) {
    if (status != NBF_OK) abort();
}

static float *values_of(const nbf_tensor *t) {
    const size_t bytes = (size_t)nbf_tensor_count(t) * sizeof(float);
    float *values = malloc(bytes);
    must(nbf_dequantize(t, NBF_F32, values, bytes, NULL));
    return values;
}

static void must_match(const float *a, const float *b, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (nbf_float_bits(a[i]) != nbf_float_bits(b[i]) && !(isnan(a[i]) && isnan(b[i]))) abort();
}

void exercise_tensor(const nbf_tensor *t) {
    must(nbf_tensor_check(t, NULL));
    if (nbf_tensor_count(t) > MOST_VALUES) return;
    nbf_error error = NBF_INIT(nbf_error);
    for (nbf_coreml_op op = NBF_COREML_AFFINE; op <= NBF_COREML_LUT; op++)
        nbf_coreml_check(t, op, &error);
    nbf_shape_op reverse = {
        .size = sizeof reverse, .kind = NBF_TRANSPOSE, .count = (size_t)t->rank};
    for (int axis = 0; axis < t->rank; axis++) reverse.args[axis] = -1 - axis;

    /* There, wide, and back again. */
    nbf_tensor other = NBF_INIT(nbf_tensor);
    must(nbf_fold(t, &reverse, 1, &other, NULL));
    must(nbf_tensor_widen(&other, &other, NULL));
    must(nbf_fold(&other, &reverse, 1, &other, NULL));
    float *before = values_of(t), *after = values_of(&other);
    must_match(before, after, nbf_tensor_count(t));
    nbf_tensor_release(&other);
    free(before);
    free(after);
}

static void multiply(const nbf_weights *weights, nbf_matmul_args args) {
    nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
    must(nbf_matmul_query(weights, &args, &plan, NULL));
    args.workspace = malloc(args.workspace_bytes = plan.workspace_bytes);
    must(nbf_matmul(weights, &args, NULL));
    free(args.workspace);
}

static void multiply_every_way(const nbf_weights *weights, const nbf_weights_info *info) {
    enum { M = 3 };
    float *x = calloc((size_t)info->k, M * sizeof *x), *y = calloc((size_t)info->n, M * sizeof *y);
    nbf_matmul_args args = {.size = sizeof args, .x = x, .y = y, .threads = 1};
    for (args.m = 1; args.m <= M; args.m += M - 1) {
        for (int way = 0; way < (!info->interleaved ? 1 : info->super_block_k ? 4 : 3); way++) {
            args.precision = (nbf_precision)nbf_min(way, NBF_PRECISION_INT8);
            args.flags = way > NBF_PRECISION_INT8 ? NBF_MATMUL_SUPER_BLOCKS : 0;
            multiply(weights, args);
        }
    }
    free(x);
    free(y);
}

void exercise_weights(const nbf_weights *weights) {
    nbf_weights_info info = NBF_INIT(nbf_weights_info);
    must(nbf_weights_describe(weights, &info, NULL));
    if (info.n * info.k > MOST_VALUES) return;
    multiply_every_way(weights, &info);

    nbf_tensor wide = NBF_INIT(nbf_tensor), compact = wide;
    must(nbf_weights_unpack(weights, NBF_NK, &wide, NULL));
    must(nbf_tensor_widen(&wide, &wide, NULL));
    must(nbf_weights_unpack(weights, NBF_KN, &compact, NULL));
    exercise_tensor(&compact);
    const size_t bytes = (size_t)info.k * sizeof(float);
    float *values = values_of(&wide), *last = malloc(bytes);
    must(nbf_weights_read_rows(weights, info.n - 1, 1, NBF_F32, last, bytes, NULL));
    must_match(last, values + (info.n - 1) * info.k, info.k);
    nbf_tensor_release(&wide);
    nbf_tensor_release(&compact);
    free(values);
    free(last);
}

static void exercise_entry(const nbf_model *model, size_t index, nbf_error *error) {
    nbf_tensor t = NBF_INIT(nbf_tensor);
    nbf_weights *weights = NULL;
    if (nbf_model_tensor(model, index, &t, error) == NBF_OK) must(nbf_tensor_check(&t, NULL));
    if (nbf_model_weights(model, index, &weights, error) == NBF_OK) exercise_weights(weights);
    nbf_weights_destroy(weights);
    nbf_tensor_release(&t);
    nbf_raw raw = NBF_INIT(nbf_raw);
    for (size_t part = 0; nbf_model_raw(model, index, part, &raw, NULL) == NBF_OK; part++)
        if (raw.bytes) (void)((const volatile uint8_t *)raw.data)[raw.bytes - 1];
}

static size_t visit(const nbf_metadata *value) {
    size_t bytes = (value->key ? strlen(value->key) : 0) + (value->text ? strlen(value->text) : 0);
    for (size_t i = 0; nbf_metadata_item(value, i); i++)
        bytes += visit(nbf_metadata_item(value, i));
    return bytes;
}

static void exercise_metadata(const nbf_model *model, const char *name, nbf_error *error) {
    nbf_metadata *root = NULL;
    const nbf_metadata *found = NULL;
    if (nbf_model_metadata(model, name, &root, error) != NBF_OK) return;
    if (visit(root)) nbf_metadata_find(root, "a.b", NBF_METADATA_INTEGER, &found, error);
    nbf_metadata_destroy(root);
}

static void exercise_open_model(const nbf_model *model, nbf_error *error) {
    for (size_t i = 0; i < nbf_model_count(model); i++) exercise_entry(model, i, error);
    exercise_metadata(model, NULL, error);
    for (size_t i = 0; nbf_model_attachment_name(model, i); i++)
        exercise_metadata(model, nbf_model_attachment_name(model, i), error);
}

void exercise_model(const uint8_t *data, size_t bytes, const uint8_t *config, size_t config_bytes) {
    const nbf_model_options options = NBF_INIT(nbf_model_options);
    nbf_error error = NBF_INIT(nbf_error);
    nbf_model *model = nbf_model_create();
    nbf_file *file = calloc(1, sizeof *file + 1);
    if (!model || !file) abort();
    file->data = data;
    file->bytes = bytes;
    const nbf_stored beside = {.file = file, .data = config, .bytes = config_bytes};
    if (config_bytes) must(nbf_attach(&model->contents, "config.json", &beside, NULL));
    if (nbf_read_file(&model->contents, file, &(nbf_shard){0}, &error) == NBF_OK &&
        nbf_interpret_contents(model, &options, &error) == NBF_OK)
        exercise_open_model(model, &error);
    nbf_model_destroy(model);
    free(file);
}

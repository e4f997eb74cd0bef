#include "tests/fuzz/exercise.h"

#include <stdlib.h>

static void must(nbf_status status) {
    if (status != NBF_OK) abort();
}

void exercise_weights(const nbf_weights *weights) {
    nbf_weights_info info = NBF_INIT(nbf_weights_info);
    nbf_tensor unpacked = NBF_INIT(nbf_tensor);
    must(nbf_weights_describe(weights, &info, NULL));
    float *x = calloc((size_t)info.k, 2 * sizeof *x), *y = calloc((size_t)info.n, 2 * sizeof *y);
    must(nbf_weights_read_rows(weights, info.n - 1, 1, NBF_F32, x, (size_t)info.k * sizeof *x,
                               NULL));
    for (int round = 0; round < 4; round++) {
        nbf_matmul_args args = {.size = sizeof args,
                                .m = 1 + round % 2,
                                .x = x,
                                .y = y,
                                .threads = 1,
                                .precision = round < 2 ? NBF_PRECISION_F32 : NBF_PRECISION_INT8};
        nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
        must(nbf_matmul_query(weights, &args, &plan, NULL));
        args.workspace = malloc(args.workspace_bytes = plan.workspace_bytes);
        must(nbf_matmul(weights, &args, NULL));
        free(args.workspace);
    }
    must(nbf_weights_unpack(weights, NBF_KN, &unpacked, NULL));
    nbf_tensor_release(&unpacked);
    free(x);
    free(y);
}

static void exercise_entry(const nbf_model *model, size_t index, nbf_error *error) {
    nbf_tensor t = NBF_INIT(nbf_tensor);
    nbf_weights *weights = NULL;
    if (nbf_model_tensor(model, index, &t, error) == NBF_OK) must(nbf_tensor_check(&t, NULL));
    if (nbf_model_weights(model, index, &weights, error) == NBF_OK) exercise_weights(weights);
    nbf_weights_destroy(weights);
    nbf_tensor_release(&t);
}

void exercise_model(const uint8_t *data, size_t bytes, json_t *config) {
    const nbf_model_options options = NBF_INIT(nbf_model_options);
    nbf_error error = NBF_INIT(nbf_error);
    nbf_model *model = calloc(1, sizeof *model);
    nbf_file *file = calloc(1, sizeof *file + 1);
    if (!model || !file) abort();
    file->data = data;
    file->bytes = bytes;
    model->config = config;
    model->quantization = json_incref(config);
    if (nbf_read_file(model, file, &error) == NBF_OK &&
        nbf_list_entries(model, &options, &error) == NBF_OK)
        for (size_t i = 0; i < nbf_model_count(model); i++) exercise_entry(model, i, &error);
    nbf_model_destroy(model);
    free(file);
}

#include "tests/integrations/llama.cpp/support.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

ggml_backend_buffer_type_t packed_type;
char last_error[512];

static void keep_errors(enum ggml_log_level level, const char *text, void *unused) {
    (void)unused;
    if (level == GGML_LOG_LEVEL_ERROR) snprintf(last_error, sizeof last_error, "%s", text);
}

static ggml_backend_dev_t cpu(void) {
    return ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
}

ggml_backend_buffer_type_t *extra_types(void) {
    return ((ggml_backend_dev_get_extra_bufts_t)ggml_backend_reg_get_proc_address(
        ggml_backend_dev_backend_reg(cpu()), "ggml_backend_dev_get_extra_bufts"))(cpu());
}

int load_backend(UNUSED_STATE) {
    ggml_backend_load_all();
    ggml_log_set(keep_errors, NULL);
    packed_type = extra_types()[0];
    return !packed_type || strcmp(ggml_backend_buft_name(packed_type), "nibfold") != 0;
}

bool is_wanted(ggml_backend_buffer_type_t place, tensor *weight, const tensor *op) {
    weight->buffer = ggml_backend_buft_alloc_buffer(place, 0);
    const bool wanted = ggml_backend_dev_supports_op(cpu(), op);
    ggml_backend_buffer_free(weight->buffer);
    weight->buffer = NULL;
    return wanted;
}

bool would_hold(ggml_backend_buffer_type_t place, enum ggml_type type) {
    context *ctx = new_context();
    tensor *w = ggml_new_tensor_2d(ctx, type, 512, 64);
    const bool wanted =
        is_wanted(place, w, ggml_mul_mat(ctx, w, ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 512, 512)));
    ggml_free(ctx);
    return wanted;
}

context *new_context(void) {
    return ggml_init((struct ggml_init_params){
        .mem_size = 200 * ggml_tensor_overhead() + ggml_graph_overhead(), .no_alloc = true});
}

ggml_backend_buffer_t allocate_weights(context *ctx, ggml_backend_buffer_type_t type) {
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors_from_buft(ctx, type);
    assert_non_null(buffer);
    ggml_backend_buffer_set_usage(buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    return buffer;
}

uint8_t *made_up(const tensor *t, unsigned seed) {
    float *values = malloc((size_t)ggml_nelements(t) * sizeof *values);
    uint8_t *bytes = malloc(ggml_nbytes(t));
    float *importance = malloc((size_t)t->ne[0] * sizeof *importance);
    assert_true(values && bytes && importance);
    for (int64_t i = 0; i < t->ne[0]; i++) importance[i] = 1;
    for (int64_t i = 0; i < ggml_nelements(t); i++)
        values[i] = (float)(rand_r(&seed) % 2001) / 1000 - 1;
    ggml_quantize_chunk(t->type, values, bytes, 0, ggml_nrows(t), t->ne[0],
                        ggml_quantize_requires_imatrix(t->type) ? importance : NULL);
    free(importance);
    free(values);
    return bytes;
}

void fill(tensor *t, unsigned seed) {
    uint8_t *bytes = made_up(t, seed);
    ggml_backend_tensor_set(t, bytes, 0, ggml_nbytes(t));
    free(bytes);
}

size_t bytes_of(const char *name) {
    char text[4096] = "";
    const int file = open("/proc/self/status", O_RDONLY);
    const bool has_text = file >= 0 && read(file, text, sizeof text - 1) > 0 && close(file) == 0;
    const char *line = has_text ? strstr(text, name) : NULL;
    assert_non_null(line);
    return line ? 1024 * strtoul(line + strlen(name) + 1, NULL, 10) : 0;
}

/* A program on ggml that looks for no back ends, unless its first argument is "look".
 *
 * It multiplies by weights in a plain buffer, and in nibfold's if that is offered,
 * and prints its arguments, a line each. It exits with 7 if the products are right. With "md"
 * last, it prints a table as llama-bench does, whose speed tells whether it is. With "offer" and a
 * file, it exits with 7 if a weight of that model would be packed, or else 8. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include <ggml-alloc.h>
#include <ggml-backend.h>

enum { K = 256, N = 64 };

/* Row n of the weights has only the value n, and x only ones. */
static bool multiplies(ggml_backend_t backend, ggml_backend_buffer_type_t type) {
    static float values[N][K], blocks[N][K], ones[K], results[N];
    const struct ggml_init_params params = {1 << 20, NULL, true};
    struct ggml_context *weights = ggml_init(params), *rest = ggml_init(params);
    struct ggml_tensor *w = ggml_new_tensor_2d(weights, GGML_TYPE_Q8_0, K, N);
    struct ggml_tensor *x = ggml_new_tensor_1d(rest, GGML_TYPE_F32, K),
                       *y = ggml_mul_mat(rest, w, x);
    struct ggml_cgraph *graph = ggml_new_graph(rest);
    ggml_set_output(y);
    ggml_build_forward_expand(graph, y);
    ggml_backend_alloc_ctx_tensors_from_buft(weights, type);
    ggml_backend_alloc_ctx_tensors(rest, backend);
    for (int n = 0; n < N; n++)
        for (int k = 0; k < K; k++) values[n][k] = (float)n, ones[k] = 1;
    ggml_quantize_chunk(w->type, values[0], blocks, 0, N, K, NULL);
    ggml_backend_tensor_set(w, blocks, 0, ggml_nbytes(w));
    ggml_backend_tensor_set(x, ones, 0, sizeof ones);
    bool right = ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS;
    ggml_backend_tensor_get(y, results, 0, sizeof results);
    for (int n = 0; n < N; n++) right &= fabsf(results[n] / K - (float)n) < 0.1f;
    return right;
}

/* As llama.cpp offers a weight, while it has the model open. */
static bool wants_weight(ggml_backend_dev_t cpu, ggml_backend_buffer_type_t type,
                         const char *model) {
    struct ggml_context *context = ggml_init((struct ggml_init_params){1 << 20, NULL, true});
    struct ggml_tensor *w = ggml_new_tensor_2d(context, GGML_TYPE_Q8_0, K, N);
    FILE *file = fopen(model, "rb");
    if (!file) return false;
    w->buffer = ggml_backend_buft_alloc_buffer(type, 0);
    const bool wanted = ggml_backend_dev_supports_op(
        cpu, ggml_mul_mat(context, w, ggml_new_tensor_1d(context, GGML_TYPE_F32, K)));
    return fclose(file) == 0 && wanted;
}

int main(int argc, char **argv) {
    if (argc > 1 && strcmp(argv[1], "look") == 0) ggml_backend_load_all();
    ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    ggml_backend_buffer_type_t first =
        ((ggml_backend_dev_get_extra_bufts_t)ggml_backend_reg_get_proc_address(
            ggml_backend_dev_backend_reg(cpu), "ggml_backend_dev_get_extra_bufts"))(cpu)[0];
    const bool wrapped = first && strcmp(ggml_backend_buft_name(first), "nibfold") == 0;
    if (strcmp(argv[argc - 1], "md") == 0)
        return printf("| test | t/s |\n| ---: | --: |\n| tg8 | %d ± 1 |\n\nbuild: 1\n",
                      wrapped ? 30 : 20) < 0;
    if (argc == 3 && strcmp(argv[1], "offer") == 0)
        return wants_weight(cpu, first, argv[2]) ? 7 : 8;
    for (int i = 1; i < argc; i++) puts(argv[i]);
    ggml_backend_t backend = ggml_backend_dev_init(cpu, NULL);
    return multiplies(backend, ggml_backend_cpu_buffer_type()) &&
                   (!wrapped || multiplies(backend, first))
               ? 7
               : 1;
}

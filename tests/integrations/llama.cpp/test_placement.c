/* Which weights the back end asks for, and how a program sees it. The tests change the process, and
 * so depend on their order. */
#include "base/cgroup.h"
#include "base/sizes.h"
#include "tests/integrations/llama.cpp/support.h"

#include <stdio.h>
#include <unistd.h>

#include <ggml-backend-impl.h>

static void only_weights_that_it_can_run_are_asked_for(UNUSED_STATE) {
    assert_true(wants_type(GGML_TYPE_Q4_0) && wants_type(GGML_TYPE_IQ2_XS));
    assert_false(wants_type(GGML_TYPE_F32));

    context *ctx = new_context();
    tensor *stack = ggml_new_tensor_3d(ctx, GGML_TYPE_Q4_K, 256, 32, 4);
    tensor *x = ggml_new_tensor_3d(ctx, GGML_TYPE_F32, 256, 4, 4);
    tensor *ids = ggml_new_tensor_2d(ctx, GGML_TYPE_I32, 4, 4);
    assert_true(is_wanted(packed_type, stack, ggml_mul_mat_id(ctx, stack, x, ids)));
    assert_true(is_wanted(packed_type, stack, ggml_mul_mat(ctx, stack, x)));
    assert_false(is_wanted(packed_type, stack, ggml_add(ctx, stack, x)));
    tensor *norm = ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 256);
    assert_false(is_wanted(packed_type, norm, ggml_mul(ctx, x, norm)));

    tensor *table = ggml_new_tensor_2d(ctx, GGML_TYPE_Q8_0, 256, 100);
    const tensor *rows = ggml_get_rows(ctx, table, ggml_new_tensor_1d(ctx, GGML_TYPE_I32, 512));
    assert_false(is_wanted(packed_type, table, rows));
    assert_true(is_wanted(packed_type, ggml_set_name(table, "token_embd.weight"), rows));
    ggml_free(ctx);
}

/* Another device turns off llama.cpp's pipelines, and breaks its splitting of tensors. */
static void there_is_no_device_but_the_cpu(UNUSED_STATE) {
    assert_int_equal(ggml_backend_dev_count(), 1);
    assert_ptr_equal(ggml_backend_buft_get_device(packed_type), ggml_backend_dev_get(0));
    assert_string_equal(ggml_backend_buft_name(extra_types()[1]), "CPU_REPACK");
}

static void a_run_that_only_measures_counts_it_as_the_hosts(UNUSED_STATE) {
    assert_true(ggml_backend_buft_is_host(packed_type));
    ggml_backend_buffer_t buffer = ggml_backend_buft_alloc_buffer(packed_type, 64);
    assert_false(ggml_backend_buffer_is_host(buffer));
    ggml_backend_buffer_free(buffer);
    assert_true(ggml_backend_buft_is_host(packed_type));
}

static bool numa, offloads;
static void *(*find_in_cpu)(ggml_backend_reg_t, const char *);

static bool is_numa(void) { return numa; }

static void *find(ggml_backend_reg_t reg, const char *name) {
    return strcmp(name, "ggml_backend_cpu_is_numa") == 0 ? (void *)is_numa : find_in_cpu(reg, name);
}

static int load_with_numa(void **state) {
    ggml_backend_reg_t reg = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU)->reg;
    find_in_cpu = reg->iface.get_proc_address;
    reg->iface.get_proc_address = find;
    return load_backend(state);
}

static bool is_told_to_pack(void) { return getenv("NIBFOLD_PACK") != NULL; }

static void with_numa_ggml_places_the_weights(UNUSED_STATE) {
    numa = true;
    assert_int_equal(wants_type(GGML_TYPE_Q8_0), is_told_to_pack());
    numa = false;
}

static enum ggml_backend_dev_type gpu_type(ggml_backend_dev_t device) {
    (void)device;
    return GGML_BACKEND_DEVICE_TYPE_GPU;
}

static const char *gpu_name(ggml_backend_dev_t device) {
    (void)device;
    return "pretended";
}

static bool gpu_supports(ggml_backend_dev_t device, const tensor *op) {
    (void)device;
    return op->src[0]->type != GGML_TYPE_Q5_1;
}

static bool gpu_offloads(ggml_backend_dev_t device, const tensor *op) {
    (void)device;
    return offloads && op->ne[1] >= 32 && ggml_backend_buffer_is_host(op->src[0]->buffer);
}

static bool ggml_repacks(enum ggml_type type) {
    for (ggml_backend_buffer_type_t *own = extra_types() + 1; *own; own++)
        if (would_hold(*own, type)) return true;
    return false;
}

/* The file takes no room. Making a back end, as for a context, ends the loading of a model. */
static void a_model_that_would_not_fit_stays_in_place(UNUSED_STATE) {
    const bool repacks = ggml_repacks(GGML_TYPE_Q4_0);
    FILE *file = tmpfile();
    if (!file) abort();
    assert_int_equal(ftruncate(fileno(file), sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)), 0);
    for (int is_model = 0; is_model < 2; is_model++) {
        assert_int_equal(pwrite(fileno(file), is_model ? "GGUF" : "text", 4, 0), 4);
        ggml_backend_free(ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, NULL));
        assert_int_equal(wants_type(GGML_TYPE_Q4_0), is_told_to_pack() || !is_model);
        assert_int_equal(ggml_repacks(GGML_TYPE_Q4_0), repacks && wants_type(GGML_TYPE_Q4_0));
    }
    fclose(file);
    ggml_backend_buffer_free(ggml_backend_buft_alloc_buffer(packed_type, 64));
    assert_true(wants_type(GGML_TYPE_Q4_0));
}

/* The file would grow to about 63% of the memory in IQ1_M, and to 39% in IQ3_S. */
static void a_lattice_is_expanded_only_with_plain_room(UNUSED_STATE) {
    const int64_t available = nbf_min(1024 * nbf_read_figure("/proc/meminfo", "MemAvailable:"),
                                      nbf_cgroup_memory("/proc/self/cgroup", "/sys/fs/cgroup"));
    FILE *file = tmpfile();
    if (!file) abort();
    assert_int_equal(ftruncate(fileno(file), available / 100 * 31), 0);
    assert_int_equal(pwrite(fileno(file), "GGUF", 4, 0), 4);
    ggml_backend_free(ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, NULL));
    assert_true(wants_type(GGML_TYPE_Q4_K) && wants_type(GGML_TYPE_IQ3_S));
    assert_int_equal(wants_type(GGML_TYPE_IQ1_M), is_told_to_pack());
    fclose(file);
    ggml_backend_buffer_free(ggml_backend_buft_alloc_buffer(packed_type, 64));
}

static void what_ggml_would_send_to_a_gpu_is_left(UNUSED_STATE) {
    static struct ggml_backend_device gpu = {.iface = {.get_name = gpu_name,
                                                       .get_description = gpu_name,
                                                       .get_type = gpu_type,
                                                       .supports_op = gpu_supports,
                                                       .offload_op = gpu_offloads}};
    const enum ggml_type types[] = {GGML_TYPE_Q4_0, GGML_TYPE_Q4_K, GGML_TYPE_Q8_0, GGML_TYPE_Q5_0};
    ggml_backend_device_register(&gpu);
    assert_true(wants_type(GGML_TYPE_Q5_0));
    offloads = true;
    for (size_t i = 0; i < sizeof types / sizeof *types; i++)
        assert_int_equal(wants_type(types[i]), is_told_to_pack() || ggml_repacks(types[i]));
    assert_false(ggml_repacks(GGML_TYPE_Q5_0));
    assert_true(wants_type(GGML_TYPE_Q5_1));
    assert_false(ggml_backend_buft_is_host(packed_type));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_weights_that_it_can_run_are_asked_for),
        cmocka_unit_test(there_is_no_device_but_the_cpu),
        cmocka_unit_test(a_run_that_only_measures_counts_it_as_the_hosts),
        cmocka_unit_test(with_numa_ggml_places_the_weights),
        cmocka_unit_test(a_model_that_would_not_fit_stays_in_place),
        cmocka_unit_test(a_lattice_is_expanded_only_with_plain_room),
        cmocka_unit_test(what_ggml_would_send_to_a_gpu_is_left)};
    return cmocka_run_group_tests(tests, load_with_numa, NULL);
}

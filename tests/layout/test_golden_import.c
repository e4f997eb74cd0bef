/* The importers against the tools that define their formats. */
#include "tests/support/golden.h"
#include "tests/support/products.h"

static void assert_close(const float *actual, const nbf_tensor *expected, float tolerance) {
    for (int64_t i = 0; i < element_count(expected); i++) {
        const float wanted = get_element(expected->type, expected->data, i);
        CHECK(fabsf(actual[i] - wanted) <= tolerance, "element %" PRId64 " is %g, not %g", i,
              actual[i], wanted);
    }
}

/* Every import must also run on the interleaved kernels. */
static void assert_runs_packed(const nbf_tensor *t) {
    nbf_weights *w = pack(t, NBF_NK);
    assert_true(w->interleaved);
    check_all_kernels(t, w,
                      args_for(random_stream(NBF_F32, 2 * t->shape[1], 1), 2, PICK(precisions)));
    nbf_weights_destroy(w);
}

static void check_gguf_set(golden g) {
    while (next_case(&g)) {
        const contents file = read_file(golden_path(&g, golden_text(&g, "file")));
        const size_t bytes = (size_t)golden_number(&g, "nbytes");
        const void *blocks = guarded(file.data + golden_number(&g, "offset"), bytes);
        const nbf_tensor expected = golden_field(&g, "");
        const int type = (int)golden_number(&g, "type_id");
        nbf_tensor t = NBF_INIT(nbf_tensor);
        OK(nbf_import_gguf(type, expected.rank, expected.shape, blocks, bytes, &t, &error));
        assert_string_equal(nbf_gguf_type_name(type), golden_text(&g, "type"));
        assert_same_floats(dequantized(&t), expected.data, element_count(&t));
        if (t.rank == 2) assert_runs_packed(&t);
        if (type == 2 || type == 8) {
            void *again = scratch(bytes);
            OK(nbf_export_gguf(&t, type, again, bytes, &error));
            assert_memory_equal(again, blocks, bytes);
        }
        nbf_tensor_release(&t);
    }
}

static void gguf(UNUSED_STATE) { check_gguf_set(open_golden("gguf")); }
static void q5_k(UNUSED_STATE) { check_gguf_set(open_optional_golden("q5_k")); }

static void assert_packs_near_file_size(int type) {
    const int64_t shape[] = {16, 1024};
    size_t in_file = 0, packed = 0;
    OK(nbf_gguf_size(type, 2, shape, &in_file, &error));
    OK(nbf_weights_packed_size_gguf(type, shape[0], shape[1], &packed, &error));
    /* Trits take two bits each, as in TQ2_0. */
    if (strcmp(nbf_gguf_type_name(type), "TQ1_0") == 0) in_file = in_file * 66 / 54;
    CHECK(packed <= in_file * 104 / 100 + 512, "%zu bytes pack to %zu", in_file, packed);
}

static void every_gguf_type(UNUSED_STATE) {
    for (golden g = open_optional_golden("gguf_types"); next_case(&g);) {
        const contents file = read_file(golden_path(&g, golden_text(&g, "file")));
        const size_t bytes = (size_t)golden_number(&g, "nbytes");
        const void *blocks = guarded(file.data + golden_number(&g, "offset"), bytes);
        const float *expected = golden_field(&g, "").data;
        int64_t shape[NBF_MAX_RANK];
        const int type = (int)golden_number(&g, "type_id"), rank = golden_list(&g, "shape", shape);
        for (int wide = 0; wide < 2; wide++) {
            nbf_tensor t = NBF_INIT(nbf_tensor);
            OK(nbf_import_gguf(type, rank, shape, blocks, bytes, &t, &error));
            const bool has_codes = t.scale.type;
            if (wide) OK(nbf_tensor_widen(&t, &t, &error));
            assert_int_equal(t.scale.type != 0, has_codes);
            assert_same_floats(dequantized(&t), expected, element_count(&t));
            if (rank == 2) assert_runs_packed(&t);
            nbf_tensor_release(&t);
        }
        assert_packs_near_file_size(type);
    }
}

static nbf_buffer buffer(const golden *g, const char *field) {
    const nbf_tensor t = golden_field(g, field);
    return (nbf_buffer){t.type, t.data ? guarded(t.data, t.bytes) : NULL, t.bytes};
}

/* The compact tensor, once the wide one has shown the same values. */
static nbf_tensor imported(nbf_foreign f) {
    nbf_tensor t = NBF_INIT(nbf_tensor), wide = t;
    f.size = sizeof f;
    OK(nbf_import(&f, &t, &error));
    OK(nbf_tensor_widen(&t, &wide, &error));
    assert_int_equal(nbf_type_bits(t.type), f.bits);
    assert_int_equal(wide.type, f.bits <= 4 ? NBF_U4 : NBF_U8);
    assert_same_floats(dequantized(&wide), dequantized(&t), f.n * f.k);
    nbf_tensor_release(&wide);
    return into_scratch(&t);
}

static void matmulnbits(UNUSED_STATE) {
    for (golden g = open_golden("matmulnbits"); next_case(&g);) {
        const nbf_tensor t = imported((nbf_foreign){.scheme = NBF_SCHEME_MATMULNBITS,
                                                    .bits = (int)golden_number(&g, "bits"),
                                                    .n = golden_number(&g, "N"),
                                                    .k = golden_number(&g, "K"),
                                                    .block = golden_number(&g, "block_size"),
                                                    .codes = buffer(&g, "B"),
                                                    .scales = buffer(&g, "scales"),
                                                    .offsets = buffer(&g, "zero_points"),
                                                    .groups = buffer(&g, "g_idx")});
        const nbf_tensor w = golden_field(&g, "W"), y = golden_field(&g, "Y");
        assert_close(dequantized(&t), &w, 3e-7f);
        assert_runs_packed(&t);
        nbf_weights *weights = pack(&t, NBF_NK);
        nbf_matmul_args args =
            args_for(golden_field(&g, "A").data, golden_number(&g, "M"), NBF_PRECISION_F32);
        args.bias = golden_field(&g, "bias").data;
        assert_close(multiply(NULL, weights, args), &y, 5e-5f);
        nbf_weights_destroy(weights);
    }
}

static void mlx(UNUSED_STATE) {
    for (golden g = open_golden("mlx"); next_case(&g);) {
        const nbf_tensor expected = golden_field(&g, "expected_f32"), y = golden_field(&g, "y");
        const int64_t k = expected.shape[expected.rank - 1];
        const nbf_tensor t = imported((nbf_foreign){.scheme = NBF_SCHEME_MLX,
                                                    .bits = (int)golden_number(&g, "bits"),
                                                    .n = element_count(&expected) / k,
                                                    .k = k,
                                                    .block = golden_number(&g, "group_size"),
                                                    .codes = buffer(&g, "weight"),
                                                    .scales = buffer(&g, "scales"),
                                                    .offsets = buffer(&g, "biases")});
        assert_same_floats(dequantized(&t), expected.data, element_count(&t));
        assert_runs_packed(&t);
        nbf_weights *weights = pack(&t, NBF_NK);
        if (y.rank == 2)
            assert_close(
                multiply(NULL, weights,
                         args_for(golden_field(&g, "x").data, y.shape[0], NBF_PRECISION_F32)),
                &y, 2e-5f);
        nbf_weights_destroy(weights);
    }
}

/* Version 2 of GPTQ stores each zero point itself, where version 1 stores one less. */
static nbf_foreign as_gptq_v2(nbf_foreign f) {
    const nbf_type field = f.bits == 4 ? NBF_U4 : NBF_U8;
    void *zeros = scratch(f.offsets.bytes);
    for (int64_t i = 0; i < (int64_t)f.offsets.bytes * 8 / f.bits; i++)
        set_element(field, zeros, i, get_element(field, f.offsets.data, i) + 1);
    f.scheme = NBF_SCHEME_GPTQ_V2;
    f.offsets.data = zeros;
    return f;
}

static void checkpoints(UNUSED_STATE) {
    for (golden g = open_optional_golden("checkpoints"); next_case(&g);) {
        const char scheme = golden_text(&g, "scheme")[0];
        const bool ct = scheme == 'c';
        const nbf_foreign f = {.scheme = ct              ? NBF_SCHEME_COMPRESSED_TENSORS
                                         : scheme == 'a' ? NBF_SCHEME_AWQ
                                                         : NBF_SCHEME_GPTQ,
                               .bits = (int)golden_number(&g, "bits"),
                               .n = golden_number(&g, "N"),
                               .k = golden_number(&g, "K"),
                               .block = golden_number(&g, "block"),
                               .codes = buffer(&g, ct ? "weight_packed" : "qweight"),
                               .scales = buffer(&g, ct ? "weight_scale" : "scales"),
                               .offsets = buffer(&g, ct ? "weight_zero_point" : "qzeros"),
                               .groups = buffer(&g, "g_idx")};
        const nbf_tensor t = imported(f), expected = golden_field(&g, "expected");
        assert_same_floats(dequantized(&t), expected.data, f.n * f.k);
        assert_runs_packed(&t);
        if (f.scheme != NBF_SCHEME_GPTQ || f.bits < 4) continue;
        const nbf_tensor second = imported(as_gptq_v2(f));
        assert_same_floats(dequantized(&second), expected.data, f.n * f.k);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(gguf),        TEST(q5_k), TEST(every_gguf_type),
                                       TEST(matmulnbits), TEST(mlx),  TEST(checkpoints)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* GGUF's blocks where they lie, against the same blocks packed. */
#include "tests/support/products.h"

enum { Q4_K = 12, F16 = 1, Q8_K = 15, IQ2_XS = 17, EXPERTS = 3 };

typedef struct twins {
    nbf_weights *in_place, *packed;
    nbf_tensor tensor;
    uint8_t *blocks;
    size_t bytes;
} twins;

static bool is_moderate(int type, int64_t length, const uint8_t *block, size_t bytes) {
    nbf_tensor t = NBF_INIT(nbf_tensor);
    float values[NBF_SUPER_BLOCK];
    OK(nbf_import_gguf(type, 1, &length, block, bytes, &t, &error));
    OK(nbf_dequantize(&t, NBF_F32, values, sizeof values, &error));
    nbf_tensor_release(&t);
    for (int64_t i = 0; i < length; i++)
        if (!(fabsf(values[i]) < 1e6f)) return false;
    return true;
}

static int64_t block_length(int type, size_t *bytes) {
    int64_t length = 1;
    while (nbf_gguf_size(type, 1, &length, bytes, NULL) != NBF_OK) length *= 2;
    return length;
}

/* Of any bits that give finite sums. They end at a guard page. */
static twins make_twins(int type, int64_t n, int64_t k) {
    enum { KINDS = 61 };
    size_t size = 0;
    const int64_t length = block_length(type, &size);
    const uint8_t *kinds[KINDS];
    for (int i = 0; i < KINDS; i += is_moderate(type, length, kinds[i], size))
        kinds[i] = random_stream(NBF_U8, (int64_t)size, 0);
    twins t = {.tensor = NBF_INIT(nbf_tensor), .bytes = (size_t)(n * k / length) * size};
    t.blocks = guarded(scratch(t.bytes), t.bytes);
    for (size_t at = 0; at < t.bytes; at += size) memcpy(t.blocks + at, PICK(kinds), size);
    in_case("%s [%" PRId64 ", %" PRId64 "]", nbf_gguf_type_name(type), n, k);
    OK(nbf_import_gguf(type, 2, (int64_t[]){n, k}, t.blocks, t.bytes, &t.tensor, &error));
    t.tensor = into_scratch(&t.tensor);
    t.packed = pack(&t.tensor, NBF_NK);
    OK(nbf_weights_borrow_gguf(type, n, k, t.blocks, t.bytes, &t.in_place, &error));
    return t;
}

static void destroy(const twins *t) {
    nbf_weights_destroy(t->in_place);
    nbf_weights_destroy(t->packed);
    release_scratch();
}

static void compare(const nbf_weights *in_place, const nbf_weights *packed, nbf_matmul_args args) {
    const nbf_kernels *const *all = runnable_kernels();
    for (const nbf_kernels *const *kernels = all + (args.m > 1); *kernels; kernels++)
        assert_same_floats(multiply(*kernels, in_place, args), multiply(*kernels, packed, args),
                           args.m * packed->features);
}

/* K ends within a stretch, and N within a panel or with one that has no partner. */
static void check_products(int type) {
    size_t size = 0;
    for (int64_t n = 48; n <= 51; n += 3) {
        const twins t = make_twins(type, n, 512 + block_length(type, &size) * (n - 47));
        const float *x = random_stream(NBF_F32, 5 * t.packed->k, 1);
        for (size_t i = 0; i < 2 * NBF_COUNT(precisions); i++)
            compare(t.in_place, t.packed, args_for(x, i % 2 ? 3 : 1, precisions[i / 2]));
        nbf_matmul_args args = args_for(x, 1, NBF_PRECISION_INT8);
        args.activation_block = n == 48 ? 256 : 16;
        compare(t.in_place, t.packed, args);
        args.activation_block = 0;
        args.flags = NBF_MATMUL_SUPER_BLOCKS;
        for (args.m = 1; args.m <= 5; args.m++) compare(t.in_place, t.packed, args);
        float *loud = shifted(x, (size_t)(3 * t.packed->k) * sizeof *x, 0);
        for (int k = 0; k < NBF_SUPER_BLOCK; k++) loud[k] = loud[2 * t.packed->k + k] = 1;
        args.x = loud;
        for (args.m = 1; args.m <= 3; args.m += 2) compare(t.in_place, t.packed, args);
        destroy(&t);
    }
}

/* A table may change, so it takes f32. */
static void check_tensor(int type) {
    const twins t = make_twins(type, 35, 768);
    nbf_weights *w = borrow(&t.tensor, NBF_NK);
    nbf_matmul_args args = args_for(random_stream(NBF_F32, 3 * 768, 1), 1,
                                    t.tensor.table.type ? NBF_PRECISION_F32 : NBF_PRECISION_INT8);
    assert_int_equal(w->in_place, nbf_is_compact(&t.tensor));
    for (; w->in_place && args.m <= 3; args.m += 2, args.flags = NBF_MATMUL_SUPER_BLOCKS)
        compare(w, t.packed, args);
    assert_reads_back(w, &t.tensor);
    if (t.tensor.table.type) {
        memset((void *)t.tensor.table.data, 0, t.tensor.table.bytes);
        assert_true(multiply(NULL, w, args_for(args.x, 1, NBF_PRECISION_INT8))[0] == 0);
    }
    nbf_weights_destroy(w);
    destroy(&t);
}

static void check_reads(int type) {
    const twins t = make_twins(type, 18, 768);
    const nbf_weights_info info = info_of(t.in_place);
    assert_true(info.bytes == t.bytes && !info.packed && info.interleaved);
    assert_reads_back(t.in_place, &t.tensor);
    destroy(&t);
}

static void for_every_type(void (*check)(int type)) {
    int types = 0;
    for (int type = 0; type < 64; type++) {
        nbf_tensor t = NBF_INIT(nbf_tensor);
        if (nbf_describe_gguf(type, 1, (int64_t[]){256}, &t, NULL) != NBF_OK ||
            !nbf_is_quantized(&t))
            continue;
        check(type);
        types++;
    }
    assert_int_equal(types, 26);
}

static void products_have_the_bits_of_packed_weights(UNUSED_STATE) {
    for_every_type(check_products);
}

static void so_do_those_of_a_borrowed_tensor(UNUSED_STATE) { for_every_type(check_tensor); }

static void values_are_read_and_unpacked(UNUSED_STATE) { for_every_type(check_reads); }

static float *routed(const nbf_weights *stack, const float *x, int64_t m, const int32_t *ids) {
    const nbf_routing routing = {sizeof routing, .experts = EXPERTS, .choices = 2, .ids = ids};
    const nbf_layer layer = {sizeof layer, stack,
                             .y = guarded_nans((size_t)(2 * m * stack->n / EXPERTS) * 4)};
    nbf_matmul_args args = args_for(x, m, NBF_PRECISION_INT8);
    nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
    args.flags = NBF_MATMUL_SUPER_BLOCKS;
    args.threads = 3;
    OK(nbf_matmul_layers_query(&layer, 1, &routing, &args, &plan, &error));
    assert_int_equal(strncmp(plan.kernel, "in-place-super-", 15) == 0, stack->blocks != NULL);
    args.workspace = guarded_nans(args.workspace_bytes = plan.workspace_bytes);
    OK(nbf_matmul_layers(&layer, 1, &routing, &args, &error));
    return layer.y;
}

static void experts_may_start_within_a_panel(UNUSED_STATE) {
    const int32_t ids[] = {2, 1, 0, 2, 2, 0};
    for (int i = 0; i < 4; i++) {
        const twins t = make_twins(i % 2 ? Q4_K : IQ2_XS, EXPERTS * 41, 768);
        const float *x = random_stream(NBF_F32, 3 * 768, 1);
        const int64_t m = i < 2 ? 1 : 3;
        assert_same_floats(routed(t.in_place, x, m, ids), routed(t.packed, x, m, ids), 2 * m * 41);
        destroy(&t);
    }
}

static void the_blocks_may_change_between_calls(UNUSED_STATE) {
    const twins t = make_twins(Q4_K, 32, 256);
    const nbf_matmul_args args = args_for(random_stream(NBF_F32, 256, 1), 1, NBF_PRECISION_INT8);
    assert_true(multiply(NULL, t.in_place, args)[31] != 0);
    memset(t.blocks, 0, t.bytes);
    assert_true(multiply(NULL, t.in_place, args)[31] == 0);
    destroy(&t);
}

static void dense_types_run_on_the_direct_kernels(UNUSED_STATE) {
    const twins t = make_twins(F16, 5, 40);
    assert_false(info_of(t.in_place).interleaved);
    assert_reads_back(t.in_place, &t.tensor);
    destroy(&t);
}

static void bad_arguments_are_named(UNUSED_STATE) {
    uint8_t *blocks = scratch(288);
    nbf_weights *w = NULL;
    REFUSED(nbf_weights_borrow_gguf(Q8_K, 1, 256, blocks, 292, &w, &error), NBF_UNSUPPORTED,
            "Q8_K");
    REFUSED(nbf_weights_borrow_gguf(Q4_K, 0, 256, blocks, 0, &w, &error), NBF_INVALID, "length 0");
    REFUSED(nbf_weights_borrow_gguf(Q4_K, 2, 256, blocks, 287, &w, &error), NBF_INVALID,
            "288 bytes");
    REFUSED(nbf_weights_borrow_gguf(Q4_K, 2, 256, NULL, 288, &w, &error), NBF_INVALID,
            "data is NULL");
    OK(nbf_weights_borrow_gguf(Q4_K, 2, 256, blocks, 288, &w, &error));
    REFUSED(nbf_weights_write_gguf(w, 0, blocks, 144, &error), NBF_INVALID, "not from");
    nbf_weights_destroy(w);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(products_have_the_bits_of_packed_weights),
                                       TEST(so_do_those_of_a_borrowed_tensor),
                                       TEST(values_are_read_and_unpacked),
                                       TEST(experts_may_start_within_a_panel),
                                       TEST(the_blocks_may_change_between_calls),
                                       TEST(dense_types_run_on_the_direct_kernels),
                                       TEST(bad_arguments_are_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

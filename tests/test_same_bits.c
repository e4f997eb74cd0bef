/* In the integer precisions, one stored set of results holds on every CPU, and so do the packed
 * bytes. */
#include "tests/support/products.h"

static const struct stored {
    nbf_type type, scale_type, offset_type;
    nbf_offset_kind kind;
    int64_t block, m;
    int group;
    uint64_t packed, int8, int16; /* hashes */
} cases[] = {
    {NBF_I4, NBF_F16, 0, NBF_OFFSET_NONE, 32, 1, 32, 0x2dd64d048a391eb9, 0xacbc9dd99f2f9f4c,
     0x8db9fe1444ff4197},
    {NBF_I4, NBF_F32, 0, NBF_OFFSET_NONE, 16, 5, 32, 0x317fbf8278a1fe19, 0x96f35917239c3bd9,
     0xcee417fbafd96e74},
    {NBF_U4, NBF_F16, NBF_U4, NBF_OFFSET_SUBTRACTED, 128, 4, 128, 0xb93e94d77297ed76,
     0xb2f1ff8b270a0be4, 0x5e56e4364b5e3ea5},
    {NBF_U4, NBF_BF16, NBF_BF16, NBF_OFFSET_ADDED, 64, 67, 32, 0x56d01f925ddfcbf0,
     0x3a67465802a26601, 0x912ed17dc12111b0},
    {NBF_I8, NBF_F16, 0, NBF_OFFSET_NONE, 32, 2, 32, 0xb2eac0ee14ab4780, 0xeceb0751ef1905e3,
     0xc116a3536b056aff},
    {NBF_U8, NBF_F32, NBF_F32, NBF_OFFSET_SUBTRACTED, 0, 3, 256, 0x3f70d5c2c41d4208,
     0xd0625589f7bb5da1, 0x66d03b8ba3efc785},
};

static uint64_t hash_of(const void *data, size_t bytes) {
    uint64_t hash = 0xcbf29ce484222325u; /* FNV-1a */
    for (size_t i = 0; i < bytes; i++) hash = (hash ^ ((const uint8_t *)data)[i]) * 0x100000001b3u;
    return hash;
}

static void results_match_the_stored_ones(UNUSED_STATE) {
    enum { N = 45, K = 777 };
    for (const struct stored *c = cases; c < cases + NBF_COUNT(cases); c++) {
        in_case("case %td", c - cases);
        set_seed(0);
        nbf_tensor t = {.type = c->type,
                        .rank = 2,
                        .shape = {N, K},
                        .scale = {.type = c->scale_type, .block = {1, c->block}}};
        fill_tensor(&t);
        if (c->kind) add_offsets(&t, c->kind, c->offset_type);
        nbf_weights *w = pack(&t, NBF_NK);
        nbf_matmul_args args =
            args_for(random_stream(NBF_F32, c->m * K, 3), c->m, NBF_PRECISION_INT8);
        args.activation_block = c->group;
        const size_t bytes = (size_t)c->m * N * sizeof(float);
        const uint64_t packed = hash_of(w->packed, (size_t)w->plane_start[NBF_PARTS]);
        const uint64_t int8 = hash_of(check_all_kernels(&t, w, args), bytes);
        args.precision = NBF_PRECISION_INT16;
        const uint64_t int16 = hash_of(check_all_kernels(&t, w, args), bytes);
        nbf_weights_destroy(w);
        CHECK(packed == c->packed && int8 == c->int8 && int16 == c->int16,
              "the hashes are %#" PRIx64 ", %#" PRIx64 ", %#" PRIx64, packed, int8, int16);
    }
}

static double error_against_f32(const nbf_weights *w, const float *x, nbf_precision precision) {
    const float *exact = multiply(NULL, w, args_for(x, 1, NBF_PRECISION_F32));
    const float *y = multiply(NULL, w, args_for(x, 1, precision));
    double difference = 0, size = 0;
    for (int64_t n = 0; n < w->n; n++) {
        difference += (double)(y[n] - exact[n]) * (y[n] - exact[n]);
        size += (double)exact[n] * exact[n];
    }
    return sqrt(difference / size);
}

static void each_precision_keeps_its_error(UNUSED_STATE) {
    const nbf_tensor t = random_weight(NBF_I4, 128, 1024, 32);
    nbf_weights *w = pack(&t, NBF_NK);
    float *x = random_stream(NBF_F32, 1024, 1);
    for (int outliers = 0; outliers < 2; outliers++) {
        const double int8 = error_against_f32(w, x, NBF_PRECISION_INT8);
        const double int16 = error_against_f32(w, x, NBF_PRECISION_INT16);
        CHECK(int8 < 1e-2 && int16 < 1e-4 && int16 < int8 / 50, "int8 %g, int16 %g", int8, int16);
        for (int k = 0; k < 1024; k += 128) x[k] *= 1000;
    }
    nbf_weights_destroy(w);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(results_match_the_stored_ones),
                                       TEST(each_precision_keeps_its_error)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

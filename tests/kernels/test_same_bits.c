/* In the integer precisions, one stored set of results holds on every CPU, and so do the packed
 * bytes. */
#include "tests/support/compact.h"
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

/* `args` lacks x, and `expected` has the hashes of the packed bytes and of int8 and int16 results.
 */
static void check_hashes(const nbf_tensor *t, nbf_matmul_args args, const uint64_t *expected) {
    nbf_weights *w = pack(t, NBF_NK);
    args.x = random_stream(NBF_F32, args.m * w->k, 3);
    const size_t bytes = (size_t)(args.m * w->n) * sizeof(float);
    const uint64_t packed = hash_of(w->packed, (size_t)w->plane_start[NBF_PARTS]);
    const uint64_t int8 = hash_of(check_all_kernels(t, w, args), bytes);
    args.precision = NBF_PRECISION_INT16;
    const uint64_t int16 = hash_of(check_all_kernels(t, w, args), bytes);
    nbf_weights_destroy(w);
    CHECK(packed == expected[0] && int8 == expected[1] && int16 == expected[2],
          "the hashes are %#" PRIx64 ", %#" PRIx64 ", %#" PRIx64, packed, int8, int16);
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
        nbf_matmul_args args = args_for(NULL, c->m, NBF_PRECISION_INT8);
        args.activation_block = c->group;
        check_hashes(&t, args, (uint64_t[]){c->packed, c->int8, c->int16});
    }
}

static const struct stored_compact {
    nbf_tensor description;
    uint64_t hashes[3];
} compact_cases[] = {
    {{.type = NBF_I1, .scale = {.type = NBF_F16, .block = {1, 128}}},
     {0x72afbcebbd08b6f0, 0x58467ca28e4eceb5, 0x5eda294b7f5a4d63}},
    {{.type = NBF_U3,
      .scale = {.type = NBF_BF16, .block = {1, 64}},
      .offset = {.type = NBF_U3, .block = {1, 64}},
      .offset_kind = NBF_OFFSET_SUBTRACTED},
     {0xb460d623523383d, 0x66bd531743fca996, 0xdf121ea57a748300}},
    {{.type = NBF_U7,
      .scale = {.type = NBF_F32, .block = {1, 48}},
      .offset = {.type = NBF_F16, .block = {1, 48}},
      .offset_kind = NBF_OFFSET_ADDED},
     {0x373b4dcd0d241977, 0x605f1711593ca073, 0xf0b9c7368f0d8654}},
    {{.type = NBF_F4_E2M1, .scale = {.type = NBF_F8_E8M0, .block = {1, 32}}},
     {0x4980c10848d11547, 0x5de98dad5f15b0b3, 0x9b177d11313e833}},
    {{.type = NBF_F4_E2M1,
      .scale = {.type = NBF_F8_E4M3, .block = {1, 16}},
      .super_scale = {.type = NBF_F32}},
     {0x970a297a7163e3fc, 0xf851750946ba06e7, 0xc156c8868aab9e83}},
    {{.type = NBF_U4, .scale = {.type = NBF_F16, .block = {1, 32}}, .table = {.type = NBF_I8}},
     {0xa1571527c53d4ef8, 0x49ed28429ca0f6d9, 0x60d6d57e56356a44}},
};

static void compact_results_match_the_stored_ones(UNUSED_STATE) {
    for (size_t i = 0; i < NBF_COUNT(compact_cases); i++) {
        in_case("case %zu", i);
        set_seed(0);
        nbf_tensor t = compact_cases[i].description;
        t.rank = 2;
        t.shape[0] = 21;
        t.shape[1] = 555;
        fill_tensor(&t);
        check_hashes(&t, args_for(NULL, 1 + (int64_t)i, NBF_PRECISION_INT8),
                     compact_cases[i].hashes);
    }
}

static void super_block_results_match_the_stored_ones(UNUSED_STATE) {
    static const uint64_t hashes[NBF_NO_SUPER_TYPE][3] = {
        [NBF_Q2_K] = {0x218795f273139e3f, 0x67935389150a7995, 0x43b9aa89c8b0a8a5},
        [NBF_Q3_K] = {0xdaba0ae3aab3639d, 0x78a9a4154eae6d81, 0xcb914132186e8f20},
        [NBF_Q4_K] = {0x66e57d824b31253c, 0x18ce34083822743f, 0x3e7077dc4a01e17b},
        [NBF_Q5_K] = {0x6537624ea3c6eae3, 0x503862deed018846, 0x5b80001a62383ca3},
        [NBF_Q6_K] = {0x8f73f9275bb24a6c, 0xca67070e5368c1db, 0x44147287d7da1331},
        [NBF_IQ1_S] = {0xb17b4859e93c956d, 0xc20deb4574f4f4b2, 0x36249d2e0bab5381},
        [NBF_IQ1_M] = {0xc1618b4d308573ea, 0x9e1904d025dde93c, 0x9e0050ea9569f99b},
        [NBF_IQ2_XXS] = {0x49b897ad3ffd644, 0x16a89d3587f15146, 0x6d0fdba4fccac8a7},
        [NBF_IQ2_S] = {0xd9931fdeb8607247, 0x29f909cc0865b308, 0xcddcc5bba8b7fc40},
        [NBF_IQ3] = {0x3266e156226c3d71, 0xa381ace347382fb4, 0x8b9fe5251edf99b8},
        [NBF_IQ4_XS] = {0xe2d433157b76e198, 0x89f8694fa0978455, 0x68463b7662076a17},
    };
    nbf_matmul_args args = args_for(NULL, 3, NBF_PRECISION_INT8);
    args.flags = NBF_MATMUL_SUPER_BLOCKS;
    for (int member = 0; member < NBF_NO_SUPER_TYPE; member++) {
        in_case("member %d", member);
        set_seed(0);
        const nbf_tensor t = super_weight(member, 21, 768);
        check_hashes(&t, args, hashes[member]);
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
    const struct CMUnitTest tests[] = {
        TEST(results_match_the_stored_ones), TEST(compact_results_match_the_stored_ones),
        TEST(super_block_results_match_the_stored_ones), TEST(each_precision_keeps_its_error)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Every registered kernel against the definition and against sums in double. */
#include "tests/support/products.h"

static const int64_t blocks[] = {16, 32, 64, 128, 256, 48, 0};

static void check_weight(const nbf_tensor *t, const nbf_weights *w, int64_t m,
                         nbf_precision precision, int group) {
    in_case("%s [%" PRId64 ", %" PRId64 "], blocks %s, offset kind %d, m %" PRId64
            ", precision %d, group %d",
            nbf_type_name(t->type), t->shape[0], t->shape[1],
            nbf_format_list(t->scale.block, 2).text, t->offset_kind, m, precision, group);
    const int64_t count = m * t->shape[1];
    nbf_matmul_args args =
        args_for(guarded(random_stream(NBF_F32, count, 4), 4 * (size_t)count), m, precision);
    args.activation_block = group;
    check_all_kernels(t, w, args);
}

/* Every code type, kind of offset and block, with the parameters' types drawn at random. */
static nbf_tensor wide_member(int member, int64_t n, int64_t k) {
    nbf_tensor t = {.type = code_types[member % 4],
                    .rank = 2,
                    .shape = {n, k},
                    .scale = {.type = PICK(float_types), .block = {1, blocks[member / 12 % 7]}}};
    fill_tensor(&t);
    if (member % 3) add_offsets(&t, (nbf_offset_kind)(member % 3), (nbf_type)(1 + random_below(7)));
    return t;
}

static void every_quantized_member(UNUSED_STATE) {
    for (int member = 0; member < 12 * 7; member++) {
        const nbf_tensor t = wide_member(member, 1 + random_below(70), 1 + random_below(560));
        nbf_weights *w = pack(&t, NBF_NK);
        assert_true(w->interleaved);
        for (int p = 0; p < 3; p++) {
            check_weight(&t, w, 1, precisions[p], 0);
            check_weight(&t, w, 2 + random_below(4), precisions[p], 16 << random_below(5));
        }
        nbf_weights_destroy(w);
        release_scratch();
    }
}

static void rows_and_features_around_every_edge(UNUSED_STATE) {
    const int64_t rows[] = {1, 2, 3, 4, 5, 7, 8, 63, 64, 65, 129},
                  features[] = {1, 15, 16, 17, 33, 48, 63, 64, 65, 81, 200};
    for (int i = 0; i < 11 * 7; i++) {
        const int64_t m = rows[i % 11], n = m > 8 ? 1 + random_below(20) : PICK(features);
        const nbf_tensor t = random_weight((nbf_type)(1 + i / 11), n, 33 + random_below(64), 32);
        nbf_weights *w = pack(&t, NBF_NK);
        for (int p = 0; p < (t.scale.data ? 3 : 1); p++) check_weight(&t, w, m, precisions[p], 0);
        nbf_weights_destroy(w);
        release_scratch();
    }
}

static void direct_kernels_take_any_grid(UNUSED_STATE) {
    const int64_t lengths[] = {0, 0, 1, 1, 5, 8, 32, 32, 128}, sides[] = {1, 7, 64, 128, 130, 258};
    for (int round = 0; round < 210; round++) {
        nbf_tensor t = random_weight((nbf_type)(1 + round % 7), PICK(sides), PICK(sides), 0);
        if (round % 9 == 0)
            t = random_weight(t.type, round % 2 ? 6 : 4300, round % 2 ? 4300 : 6, 0);
        if (t.scale.data) {
            t.scale = (nbf_grid){.type = PICK(float_types),
                                 .block = {random_below(2) ? 1 : PICK(lengths), PICK(lengths)}};
            fill_tensor(&t);
            if (round % 3)
                add_offsets(&t, (nbf_offset_kind)(round % 3), (nbf_type)(1 + random_below(7)));
        }
        const nbf_orientation orientation = (nbf_orientation)random_below(2);
        nbf_tensor stored = orientation == NBF_KN ? mirrored(&t) : t;
        stored.data = guarded(stored.data, stored.bytes);
        if (t.scale.data) stored.scale.data = guarded(stored.scale.data, stored.scale.bytes);
        if (t.offset.data) stored.offset.data = guarded(stored.offset.data, stored.offset.bytes);
        nbf_weights *w = (round % 5 ? borrow : pack)(&stored, orientation);
        check_weight(&t, w, round % 20 ? 1 + random_below(3) : 35, PICK(precisions), 0);
        nbf_weights_destroy(w);
        release_scratch();
    }
}

static void weights_stored_out_of_order(UNUSED_STATE) {
    for (int round = 0; round < 12; round++) {
        nbf_tensor t = wide_member(12 + round, 37, 530);
        add_order(&t, round % 2);
        const nbf_tensor turned = mirrored(&t);
        nbf_weights *w = round < 8 ? pack(&turned, NBF_KN) : borrow(&t, NBF_NK);
        check_weight(&t, w, 3, precisions[round % 3], 0);
        nbf_weights_destroy(w);
    }
}

static void f32_times_identity_is_the_dequantized_weight(UNUSED_STATE) {
    enum { SIDE = 35 };
    float x[SIDE][SIDE] = {{0}};
    for (int i = 0; i < SIDE; i++) x[i][i] = 1;
    for (int member = 0; member < 12; member++) {
        const nbf_tensor t = wide_member(member, 19, SIDE), turned = mirrored(&t);
        const float *expected = values_of(&turned);
        nbf_weights *w = pack(&t, NBF_NK);
        for (const nbf_kernels *const *k = runnable_kernels(); *k; k++) {
            const float *all = multiply(*k, w, args_for(x[0], SIDE, NBF_PRECISION_F32));
            const float *first = multiply(*k, w, args_for(x[0], 1, NBF_PRECISION_F32));
            for (int i = 0; i < SIDE * 19; i++)
                CHECK(all[i] == expected[i] && first[i % 19] == expected[i % 19],
                      "%s, member %d, element %d", nbf_isa_name((*k)->isa), member, i);
        }
        nbf_weights_destroy(w);
    }
}

static void a_row_does_not_depend_on_its_batch(UNUSED_STATE) {
    enum { M = 67, N = 21, K = 200 };
    for (int member = 12; member < 24; member++) {
        const nbf_tensor t = wide_member(member, N, K);
        const nbf_precision precision = precisions[1 + member / 6 % 2];
        const float *x = random_stream(NBF_F32, (int64_t)M * K, 1);
        nbf_weights *w = pack(&t, NBF_NK);
        const float *all = multiply(NULL, w, args_for(x, M, precision));
        for (int64_t row = 0; row < M; row += 11)
            assert_same_floats(multiply(NULL, w, args_for(x + row * K, 1, precision)),
                               all + row * N, N);
        nbf_weights_destroy(w);
    }
}

static void the_best_kernels_are_chosen(UNUSED_STATE) {
    const char *expected = getenv("NIBFOLD_EXPECT_ISA");
    const nbf_kernels *best = nbf_find_kernels(NBF_ISA_BEST, nbf_cpu_features());
    assert_int_equal(nbf_isa_best(), best->isa);
    if (expected) assert_string_equal(nbf_isa_name(nbf_isa_best()), expected);
    const nbf_tensor t = random_weight(NBF_I4, 16, 32, 32);
    nbf_weights *w = pack(&t, NBF_NK);
    nbf_matmul_args args = args_for(NULL, 4, NBF_PRECISION_INT8);
    for (; nbf_isa_name(args.isa); args.isa++) {
        nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
        if (!nbf_isa_available(args.isa)) {
            REFUSED(nbf_matmul_query(w, &args, &plan, &error), NBF_UNSUPPORTED,
                    nbf_isa_name(args.isa));
            continue;
        }
        OK(nbf_matmul_query(w, &args, &plan, &error));
        assert_int_equal(plan.isa, args.isa ? args.isa : best->isa);
        assert_memory_equal(plan.kernel, "q4-int8-", 8);
        assert_string_equal(plan.kernel + 8, nbf_isa_name(plan.isa));
    }
    nbf_weights_destroy(w);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(every_quantized_member),
                                       TEST(rows_and_features_around_every_edge),
                                       TEST(direct_kernels_take_any_grid),
                                       TEST(weights_stored_out_of_order),
                                       TEST(f32_times_identity_is_the_dequantized_weight),
                                       TEST(a_row_does_not_depend_on_its_batch),
                                       TEST(the_best_kernels_are_chosen)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* A range of rows is weights of its own. */
#include "tests/support/compact.h"
#include "tests/support/products.h"

enum { K = 256 };

static nbf_weights *view_of(const nbf_weights *w, int64_t first, int64_t count) {
    nbf_weights *view = NULL;
    OK(nbf_weights_view(w, first, count, &view, &error));
    return view;
}

static void check_values(const nbf_weights *view, const float *values) {
    const nbf_weights_info info = info_of(view);
    const size_t bytes = (size_t)(info.n * info.k) * sizeof(float);
    float *rows = guarded_nans(bytes);
    OK(nbf_weights_read_rows(view, 0, info.n, NBF_F32, rows, bytes, &error));
    assert_same_floats(rows, values, info.n * info.k);
    REFUSED(nbf_weights_read_rows(view, 1, info.n, NBF_F32, rows, bytes, &error), NBF_INVALID,
            "not among");
    nbf_tensor t = NBF_INIT(nbf_tensor);
    OK(nbf_weights_unpack(view, NBF_NK, &t, &error));
    assert_int_equal(t.shape[0], info.n);
    assert_same_floats(dequantized(&t), values, info.n * info.k);
    nbf_tensor_release(&t);
}

/* A view of a view, which outlives the one that it was made from. It ends `w`. */
static void check_views(const nbf_tensor *t, nbf_weights *w) {
    const int64_t n = w->n, m = 1 + random_below(4), skipped = random_below(n / 2);
    const int64_t first = skipped + random_below(n - skipped), count = 1 + random_below(n - first);
    nbf_weights *outer = view_of(w, skipped, n - skipped);
    nbf_weights *view = view_of(outer, first - skipped, count);
    nbf_weights_destroy(outer);
    check_values(view, values_of(t) + first * w->k);

    nbf_matmul_args args = args_for(random_stream(NBF_F32, m * w->k, 1), m, PICK(precisions));
    args.flags = NBF_MATMUL_SUPER_BLOCKS;
    const float *bias = random_stream(NBF_F32, n, 1);
    for (const nbf_kernels *const *k = runnable_kernels(); *k; k++) {
        args.bias = bias;
        const float *whole = multiply(*k, w, args);
        args.bias = guarded(bias + first, (size_t)count * sizeof *bias);
        const float *part = multiply(*k, view, args);
        for (int64_t row = 0; row < m; row++)
            assert_same_floats(part + row * count, whole + row * n + first, count);
    }
    nbf_weights_destroy(view);
    nbf_weights_destroy(w);
}

static void check_member(const weight_family *f, int member) {
    const nbf_tensor t = f->make(member, 50, K);
    check_views(&t, pack(&t, NBF_NK));
}

static void views_of_compact_weights(UNUSED_STATE) { for_each_member(check_member, 7); }

static void views_of_wide_weights_as_they_lie(UNUSED_STATE) {
    for (int round = 0; round < 60; round++) {
        const nbf_type type = round % 5 ? code_types[round % 4] : PICK(float_types);
        nbf_tensor t = random_weight(type, 270 + round / 3 % 2, K - round / 6 % 2, 32);
        if (round % 7 == 1 && t.scale.type) add_order(&t, 1);
        const nbf_tensor turned = mirrored(&t);
        in_case("round %d", round);
        check_views(&t, round % 3 == 0   ? pack(&t, NBF_NK)
                        : round % 3 == 1 ? borrow(&t, NBF_NK)
                                         : borrow(&turned, NBF_KN));
        release_scratch();
    }
}

static void an_expert_is_a_view(UNUSED_STATE) {
    nbf_tensor t = random_weight(NBF_I4, 60, K, 32);
    nbf_weights *w = pack(&t, NBF_NK), *view = NULL;
    OK(nbf_weights_expert(w, 6, 5, &view, &error));
    check_values(view, values_of(&t) + 50 * K);
    const nbf_weights_info info = info_of(view);
    assert_true(info.n == 10 && info.interleaved && !info.packed);
    assert_in_range(info.bytes * 6, info_of(w).bytes - 60, info_of(w).bytes);
    assert_ptr_equal(view->packed, w->packed);
    nbf_weights_destroy(view);

    REFUSED(nbf_weights_expert(w, 7, 0, &view, &error), NBF_INVALID, "60 rows are no stack of 7");
    REFUSED(nbf_weights_expert(w, 0, 0, &view, &error), NBF_INVALID, "no stack of 0");
    REFUSED(nbf_weights_expert(w, 6, 6, &view, &error), NBF_INVALID, "6 is not among the 6");
    REFUSED(nbf_weights_view(w, 59, 2, &view, &error), NBF_INVALID, "2 rows from row 59");
    REFUSED(nbf_weights_view(w, 3, 0, &view, &error), NBF_INVALID, "at least one row");
    REFUSED(nbf_weights_view(NULL, 0, 1, &view, &error), NBF_INVALID, "weights is NULL");
    nbf_weights_destroy(w);
    add_order(&t, 0);
    w = pack(&t, NBF_NK);
    REFUSED(nbf_weights_view(w, 0, 16, &view, &error), NBF_DECLINED, "out of order");
    assert_null(view);
    nbf_weights_destroy(w);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(views_of_compact_weights),
                                       TEST(views_of_wide_weights_as_they_lie),
                                       TEST(an_expert_is_a_view)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* A tensor of more than 2^32 elements. Untouched pages of zeros cost no memory, so only the
 * packed and folded copies are real: 2.2 GB, one at a time. */
#include "tests/support/products.h"

enum { N = 66000, K = 65536 };

static void indices_pass_32_bits(UNUSED_STATE) {
    const int64_t last = (int64_t)N * K - 1;
    uint8_t *codes = scratch((size_t)last / 2 + 1);
    float *scales = scratch(N * sizeof *scales), *x = scratch(K * sizeof *x),
          *row = scratch(K * sizeof *row);
    const nbf_tensor t = {.size = sizeof t,
                          .type = NBF_I4,
                          .rank = 2,
                          .shape = {N, K},
                          .data = codes,
                          .scale = {.type = NBF_F32, .block = {1}, .data = scales}};
    set_element(NBF_I4, codes, last, -3);
    for (int n = 0; n < N; n++) scales[n] = 2;
    x[K - 1] = 127;
    float *expected = scratch(N * sizeof *expected);
    expected[N - 1] = -3 * 2 * 127;

    nbf_weights *w = NULL;
    OK(nbf_weights_pack(&t, NULL, &w, &error));
    assert_same_floats(multiply(NULL, w, args_for(x, 1, NBF_PRECISION_INT8)), expected, N);
    assert_same_floats(multiply(NULL, w, args_for(x, 1, NBF_PRECISION_F32)), expected, N);
    OK(nbf_weights_read_rows(w, N - 1, 1, NBF_F32, row, K * sizeof *row, &error));
    assert_true(row[K - 1] == -6);
    nbf_weights_destroy(w);

    const nbf_shape_op transpose = {
        .size = sizeof transpose, .kind = NBF_TRANSPOSE, .count = 2, .args = {1, 0}};
    nbf_tensor folded = NBF_INIT(nbf_tensor);
    OK(nbf_fold(&t, &transpose, 1, &folded, &error));
    w = borrow(&folded, NBF_KN);
    nbf_matmul_args args = args_for(x, 1, NBF_PRECISION_F32);
    args.threads = 0;
    assert_same_floats(multiply(NULL, w, args), expected, N);
    nbf_weights_destroy(w);
    nbf_tensor_release(&folded);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(indices_pass_32_bits)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* What stands between the library and the system's own memory and arithmetic. */
#include "base/floats.h"
#include "tests/support/test.h"

#include <float.h>

static void memory_is_aligned(UNUSED_STATE) {
    const size_t sizes[] = {0, 1, 100, 5 << 20};
    for (size_t i = 0; i < NBF_COUNT(sizes); i++) {
        void *memory = nbf_allocate(sizes[i]);
        assert_true(memory && (uintptr_t)memory % NBF_ALIGNMENT == 0);
        memset(memory, 1, sizes[i]);
        nbf_free(memory);
    }
    nbf_free(NULL);
}

static void halves_go_to_the_even_number(UNUSED_STATE) {
    const double cases[][2] = {{0.5, 0},
                               {1.5, 2},
                               {-2.5, -2},
                               {-0.3, -0.0},
                               {0.49999999999999994, 0},
                               {0x1p52 - 0.5, 0x1p52},
                               {0x1p52 + 1, 0x1p52 + 1},
                               {-INFINITY, -INFINITY}};
    for (size_t i = 0; i < NBF_COUNT(cases); i++) {
        const double nearest = nbf_nearest(cases[i][0]);
        assert_memory_equal(&nearest, &cases[i][1], sizeof nearest);
    }
    assert_true(isnan(nbf_nearest(NAN)));
}

/* The products of the first two lie halfway between floats, and c is too small for a double. */
static void a_fused_product_rounds_once(UNUSED_STATE) {
    const float cases[][4] = {{0x1.001p0f, 0x1.001p0f, 0x1p-100f, 0x1.002002p0f},
                              {0x1.003p0f, -0x1.001p0f, 0x1p-100f, -0x1.004002p0f},
                              {0x1.000002p0f, 0x1.000002p0f, -0x1.000004p0f, 0x1p-46f},
                              {FLT_MAX, 2, -FLT_MAX, FLT_MAX},
                              {-0.0f, 1, -0.0f, -0.0f},
                              {INFINITY, 1, 1, INFINITY}};
    for (size_t i = 0; i < NBF_COUNT(cases); i++) {
        const float *c = cases[i];
        const float results[] = {nbf_fma(c[0], c[1], c[2]), nbf_fma_in_doubles(c[0], c[1], c[2])};
        assert_same_floats(results, (float[]){c[3], c[3]}, 2);
    }
    for (int round = 0; round < 100000; round++) {
        const float a = (float)random_below(1 << 13), b = (float)random_below(1 << 13),
                    c = ldexpf(random_unit(), (int)random_below(120) - 90);
        assert_same_floats((float[]){nbf_fma_in_doubles(a, b, c)}, (float[]){nbf_fma(a, b, c)}, 1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(memory_is_aligned), TEST(halves_go_to_the_even_number),
                                       TEST(a_fused_product_rounds_once)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

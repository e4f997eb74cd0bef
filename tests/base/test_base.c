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
    assert_null(nbf_allocate(SIZE_MAX));
}

#ifdef __GLIBC__
#include <malloc.h>

/* As `pack` works: each tensor's buffers go, and a few small records of it stay. */
static void freed_memory_is_used_again(UNUSED_STATE) {
    enum { TENSORS = 2000, RECORDS = 8 };
    static void *records[TENSORS][RECORDS];
    const struct mallinfo2 before = mallinfo2();
    for (size_t i = 0; i < TENSORS; i++) {
        void *codes = nbf_allocate(3 << 20), *packed = nbf_allocate(800 << 10);
        for (size_t j = 0; j < RECORDS; j++) records[i][j] = malloc(16 * j + 8);
        nbf_free(codes);
        nbf_free(packed);
    }
    assert_in_range(mallinfo2().arena, 0, before.arena + (32 << 20));
    for (size_t i = 0; i < TENSORS; i++)
        for (size_t j = 0; j < RECORDS; j++) free(records[i][j]);
}
#endif

static void text_cannot_steer_a_terminal(UNUSED_STATE) {
    const char *const cases[][2] = {{"a\033[2J\n\177", "a\\x1b[2J\\x0a\\x7f"},
                                    {"\302\233 \233", "\\x9b \\x9b"},
                                    {"a\342\200\256b\342\200\254", "a\\u202eb\\u202c"},
                                    {"\342\201\247\342\201\251\330\234", "\\u2067\\u2069\\u061c"},
                                    {"\342\200\250\342\200", "\\u2028\\xe2\\x80"},
                                    {"\300\233", "\\xc0\\x9b"},
                                    {"βモ🙂 שלום", "βモ🙂 שלום"}};
    char out[64];
    for (size_t i = 0; i < NBF_COUNT(cases); i++) {
        nbf_escape(out, sizeof out, cases[i][0]);
        assert_string_equal(out, cases[i][1]);
    }
    nbf_escape(out, 11, "モモモモ");
    assert_string_equal(out, "モモ");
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
    const struct CMUnitTest tests[] = {
        TEST(memory_is_aligned),
#ifdef __GLIBC__
        TEST(freed_memory_is_used_again),
#endif
        TEST(text_cannot_steer_a_terminal),
        TEST(halves_go_to_the_even_number),
        TEST(a_fused_product_rounds_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Every instruction set reads x and writes y with the definition's bits, NaNs included. */
#include "tests/support/products.h"

static const nbf_converters *converters_of(const nbf_kernels *kernels) {
    while (!kernels->converters) kernels = kernels->base;
    return kernels->converters;
}

static void every_half_widens(UNUSED_STATE) {
    enum { COUNT = 1 << 16 };
    uint16_t *halves = scratch(COUNT * sizeof *halves);
    float *expected = scratch(COUNT * sizeof(float)), *actual = scratch(COUNT * sizeof(float));
    for (int i = 0; i < COUNT; i++) halves[i] = (uint16_t)i;
    halves = guarded(halves, COUNT * sizeof *halves);
    for (nbf_type type = NBF_F16; type <= NBF_BF16; type++) {
        nbf_widen(expected, type, halves, 1, COUNT - 1);
        for (const nbf_kernels *const *k = runnable_kernels(); *k; k++) {
            converters_of(*k)->widen(actual, type, halves, 1, COUNT - 1);
            assert_same_floats(actual, expected, COUNT - 1);
        }
    }
}

/* Every top half of a float, with low bits at and around the ties of both narrow types. */
static void every_kind_of_sum_narrows(UNUSED_STATE) {
    const uint32_t low[NBF_PANEL] = {0,      1,      0xfff,  0x1000, 0x1001, 0x2000,
                                     0x3000, 0x4000, 0x7fff, 0x8000, 0x8001, 0xc000,
                                     0xefff, 0xf000, 0xf001, 0xffff};
    for (uint32_t first = 0; first < 1u << 16; first += NBF_PIECE / NBF_PANEL) {
        float sums[NBF_PIECE];
        for (uint32_t i = 0; i < NBF_PIECE; i++)
            sums[i] = nbf_bits_float((first + i / NBF_PANEL) << 16 | low[i % NBF_PANEL]);
        for (nbf_type type = NBF_F16; type <= NBF_BF16; type++) {
            uint16_t expected[NBF_PIECE], actual[NBF_PIECE];
            nbf_narrow(expected, type, 0, sums, NBF_PIECE);
            for (const nbf_kernels *const *k = runnable_kernels(); *k; k++) {
                void *y = actual;
                converters_of(*k)->store(&(nbf_results){
                    .sums = sums, .rows = 1, .y = &y, .type = type, .count = NBF_PIECE});
                CHECK(!memcmp(actual, expected, sizeof actual), "%s narrows %#x... to %s wrongly",
                      nbf_isa_name((*k)->isa), first, nbf_type_name(type));
            }
        }
    }
}

static void bias_and_y_are_added(UNUSED_STATE) {
    enum { ROWS = 3, COUNT = 2 * NBF_PANEL, STRIDE = COUNT + 7 };
    for (int round = 0; round < 12; round++) {
        const nbf_type type = float_types[round % 3];
        const size_t bytes = byte_count(type, ROWS * STRIDE);
        const void *before = random_stream(type, ROWS * STRIDE, 1);
        nbf_results r = {.sums = random_stream(NBF_F32, ROWS * STRIDE, 1),
                         .stride = STRIDE,
                         .rows = ROWS,
                         .type = type,
                         .first = 5,
                         .count = COUNT,
                         .bias = round & 1 ? random_stream(NBF_F32, COUNT, 1) : NULL,
                         .accumulate = round & 2};
        const uint8_t *defined = NULL;
        for (const nbf_kernels *const *k = runnable_kernels(); *k; k++) {
            uint8_t *y = shifted(before, bytes, 1);
            r.y = (void *[]){y + bytes / ROWS, y, y + 2 * bytes / ROWS};
            converters_of(*k)->store(&r);
            if (!defined) defined = y;
            assert_memory_equal(y, defined, bytes);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(every_half_widens), TEST(every_kind_of_sum_narrows),
                                       TEST(bias_and_y_are_added)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

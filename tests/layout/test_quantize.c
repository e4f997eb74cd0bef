#include "tests/support/tensors.h"

static nbf_tensor quantized(const nbf_tensor *dense, nbf_quantize_options options) {
    nbf_tensor t = NBF_INIT(nbf_tensor);
    options.size = sizeof options;
    OK(nbf_quantize(dense, &options, &t, &error));
    return into_scratch(&t);
}

/* The scale of every element. */
static float *steps_of(nbf_tensor t) {
    t.type = NBF_U8;
    t.data = memset(scratch((size_t)element_count(&t)), 1, (size_t)element_count(&t));
    t.offset_kind = NBF_OFFSET_NONE;
    return values_of(&t);
}

static void assert_within_half_a_step(const nbf_tensor *dense, const nbf_tensor *t) {
    const float *before = values_of(dense), *after = values_of(t), *steps = steps_of(*t);
    for (int64_t i = 0; i < element_count(t); i++)
        CHECK(fabsf(after[i] - before[i]) <=
                  0.5001f * fabsf(steps[i]) + 2e-7f * fabsf(before[i]) + 0x1p-149f,
              "%g became %g with scale %g", before[i], after[i], steps[i]);
}

static nbf_tensor awkward_weight(void) {
    const float sizes[] = {1, 1e-3f, 1e-6f, 1e-39f, 3000}, centres[] = {0, 0, 2, -9};
    const nbf_tensor dense = random_weight(NBF_F32, 1 + random_below(7), 1 + random_below(700), 0);
    const float size = PICK(sizes), centre = PICK(centres);
    float *values = (float *)dense.data;
    for (int64_t i = 0; i < element_count(&dense); i++) values[i] = size * (values[i] + centre);
    return dense;
}

static nbf_quantize_options any_options(int round) {
    const int64_t blocks[] = {0, 1, 3, 16, 32};
    nbf_quantize_options o = {.type = (round % 2 ? signed_types : unsigned_types)[round / 2 % 8]};
    o.scale_type = PICK(float_types);
    o.offset_kind = (nbf_offset_kind)random_below(3);
    for (int axis = 0; axis < 2; axis++) o.block[axis] = PICK(blocks);
    return o;
}

static void values_stay_within_half_a_step(UNUSED_STATE) {
    for (int round = 0; round < 800; round++) {
        in_case("round %d", round);
        const nbf_tensor dense = awkward_weight(), t = quantized(&dense, any_options(round));
        assert_within_half_a_step(&dense, &t);
        release_scratch();
    }
}

/* The squared error of each block. */
static double *errors_of(const nbf_tensor *dense, const nbf_tensor *t) {
    const float *before = values_of(dense), *after = values_of(t);
    double *errors = scratch((size_t)block_count(t, &t->scale) * sizeof *errors);
    for (int64_t i = 0; i < element_count(t); i++) {
        int64_t block = 0, blocks = 1, rest = i;
        for (int axis = t->rank - 1; axis >= 0; rest /= t->shape[axis--]) {
            block += rest % t->shape[axis] / t->scale.block[axis] * blocks;
            blocks *= (t->shape[axis] - 1) / t->scale.block[axis] + 1;
        }
        errors[block] += ((double)after[i] - before[i]) * ((double)after[i] - before[i]);
    }
    return errors;
}

/* Checks each block, and returns the share of the squared error that the search leaves. */
static double search_leaves(const nbf_tensor *dense, nbf_quantize_options options) {
    const nbf_tensor plain = quantized(dense, options);
    options.search = true;
    const nbf_tensor searched = quantized(dense, options);
    const double *before = errors_of(dense, &plain), *after = errors_of(dense, &searched);
    double all_before = 0, all_after = 0;
    for (int64_t i = 0; i < block_count(&plain, &plain.scale); i++) {
        CHECK(after[i] <= 1.00001 * before[i], "block %d: %g, from %g", (int)i, after[i],
              before[i]);
        all_before += before[i];
        all_after += after[i];
    }
    return all_after / all_before;
}

static void the_search_makes_no_block_worse(UNUSED_STATE) {
    for (int round = 0; round < 240; round++) {
        in_case("round %d", round);
        const nbf_tensor dense = awkward_weight();
        search_leaves(&dense, any_options(round));
        release_scratch();
    }
}

/* Zeros, a flat block, and blocks whose f16 scales are the least and the greatest. */
static void the_search_survives_extreme_scales(UNUSED_STATE) {
    const float values[4][4] = {
        {0}, {3, 3, 3, 3}, {1e-7f, 0, -2e-8f, 1e-45f}, {-524032, 36000, 107000, 250000}};
    const nbf_tensor dense = {
        .size = sizeof dense, .type = NBF_F32, .rank = 2, .shape = {4, 4}, .data = values};
    for (int kind = 0; kind <= NBF_OFFSET_SUBTRACTED; kind++)
        search_leaves(&dense, (nbf_quantize_options){.type = NBF_I4,
                                                     .scale_type = NBF_F16,
                                                     .offset_kind = (nbf_offset_kind)kind,
                                                     .block = {1}});
}

/* Values are nearly normal, and blocks of 32 lie along either axis, or across three. */
static void the_search_beats_plain_rounding(UNUSED_STATE) {
    const nbf_type types[] = {NBF_I2, NBF_U4, NBF_I8};
    /* By type and kind of offset. */
    const double most[][3] = {{0.9, 0.8, 0.7}, {0.92, 0.93, 0.86}, {0.87, 0.84, 0.82}};
    const int64_t blocks[][3] = {{1, 1, 32}, {1, 32, 1}, {2, 4, 4}};
    float *values = scratch(8192 * sizeof *values);
    for (int i = 0; i < 6 * 8192; i++) values[i / 6] += random_unit();
    const nbf_tensor dense = {
        .size = sizeof dense, .type = NBF_F32, .rank = 3, .shape = {2, 64, 64}, .data = values};
    for (int form = 0; form < 27; form++) {
        const int type = form / 9, kind = form / 3 % 3;
        nbf_quantize_options o = {
            .type = types[type], .scale_type = NBF_F16, .offset_kind = (nbf_offset_kind)kind};
        memcpy(o.block, blocks[form % 3], sizeof *blocks);
        const double left = search_leaves(&dense, o);
        CHECK(left < most[type][kind], "form %d leaves %g", form, left);
    }
}

static void codes_use_their_whole_range(UNUSED_STATE) {
    for (int form = 0; form < 48; form++) {
        const nbf_tensor dense = random_weight(float_types[form % 3], 8, 256, 0);
        const nbf_tensor t = quantized(
            &dense,
            (nbf_quantize_options){.type = (form % 2 ? signed_types : unsigned_types)[form / 2 % 8],
                                   .offset_kind = (nbf_offset_kind)(form / 16),
                                   .block = {1}});
        const float *steps = steps_of(t), levels = (float)(1 << nbf_type_bits(t.type));
        for (int64_t i = 0; i < element_count(&t); i++)
            CHECK(fabsf(steps[i]) <= 2.001f / (levels - 1), "form %d", form);
        assert_within_half_a_step(&dense, &t);
    }
}

static void ties_go_to_even_and_flat_blocks_are_exact(UNUSED_STATE) {
    const float values[3][6] = {{-8, 0.5f, 1.5f, 2.5f, -0.5f, -3.5f}, {0}, {3, 3, 3, 3, 3, 3}};
    const float expected[3][6] = {{-8, 0, 2, 2, 0, -4}, {0}, {3, 3, 3, 3, 3, 3}};
    const nbf_tensor dense = {
        .size = sizeof dense, .type = NBF_F32, .rank = 2, .shape = {3, 6}, .data = values};
    const nbf_tensor t = quantized(&dense, (nbf_quantize_options){.type = NBF_I4, .block = {1}});
    assert_same_floats(values_of(&t), expected[0], 18);
}

static void bad_requests_are_named(UNUSED_STATE) {
    nbf_tensor dense = random_weight(NBF_F32, 2, 8, 0), out = NBF_INIT(nbf_tensor);
    const nbf_tensor codes = random_weight(NBF_I8, 2, 8, 0);
    nbf_quantize_options o = {.size = sizeof o, .type = NBF_I4, .scale_type = NBF_F16};
    REFUSED(nbf_quantize(&codes, &o, &out, &error), NBF_INVALID, "already i8");
    ((float *)dense.data)[11] = -INFINITY;
    REFUSED(nbf_quantize(&dense, &o, &out, &error), NBF_INVALID, "element 11 is -inf");
    ((float *)dense.data)[11] = 1e7f;
    REFUSED(nbf_quantize(&dense, &o, &out, &error), NBF_INVALID, "1e+07, too much for f16");
    o.block[1] = -2;
    REFUSED(nbf_quantize(&dense, &o, &out, &error), NBF_INVALID, "block -2");
    o.type = NBF_F16;
    REFUSED(nbf_quantize(&dense, &o, &out, &error), NBF_INVALID, "code type");
    o.type = NBF_F8_E4M3;
    REFUSED(nbf_quantize(&dense, &o, &out, &error), NBF_INVALID, "code type");
    o = (nbf_quantize_options){.size = sizeof o, .type = NBF_I3, .scale_type = NBF_F8_E4M3};
    REFUSED(nbf_quantize(&dense, &o, &out, &error), NBF_INVALID, "scale type");
    assert_null(out.data);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(values_stay_within_half_a_step),  TEST(codes_use_their_whole_range),
        TEST(the_search_makes_no_block_worse), TEST(the_search_survives_extreme_scales),
        TEST(the_search_beats_plain_rounding), TEST(ties_go_to_even_and_flat_blocks_are_exact),
        TEST(bad_requests_are_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

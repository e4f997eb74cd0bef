/* A slice or a concat must dequantize to exactly what the same op makes of the dense values. */
#include "tests/support/compact.h"
#include "tests/support/shapes.h"

#define PIECES(...) \
    (const nbf_tensor *[]){__VA_ARGS__}, \
        sizeof((const nbf_tensor *[]){__VA_ARGS__}) / sizeof(void *)

static nbf_tensor random_tensor(void) {
    const int64_t lengths[] = {1, 2, 3, 4, 5, 6, 8, 12};
    nbf_tensor t = {.type = PICK(float_types), .rank = 1 + (int)random_below(3)};
    for (int axis = 0; axis < t.rank; axis++) t.shape[axis] = PICK(lengths);
    if (t.rank < 3 && !random_below(4)) t.shape[t.rank - 1] *= 11;
    if (random_below(8))
        fill_compact(&t, random_below(2) ? any_block : even_block);
    else
        fill_tensor(&t);
    if (!random_below(4)) add_order(&t, (int)random_below(t.rank));
    return guarded_tensor(&t);
}

static void assert_values(const nbf_tensor *t, const dense *expected) {
    OK(nbf_tensor_check(t, &error));
    assert_string_equal(NBF_SHAPE_TEXT(t), NBF_SHAPE_TEXT(expected));
    assert_same_floats(values_of(t), expected->values, element_count(t));
}

static nbf_tensor slice_of(const nbf_tensor *t, int axis, int64_t first, int64_t count) {
    const dense all = dense_of(t), expected = sliced(&all, axis, first, count);
    nbf_tensor piece = NBF_INIT(nbf_tensor);
    OK(nbf_slice(t, either_sign(axis, t->rank), first, count, &piece, &error));
    assert_int_equal(piece.type, t->type);
    assert_values(&piece, &expected);
    return into_scratch(&piece);
}

static nbf_tensor concat_of(const nbf_tensor *const *pieces, size_t count, int axis) {
    dense expected = dense_of(pieces[0]);
    for (size_t i = 1; i < count; i++) {
        const dense next = dense_of(pieces[i]);
        expected = joined(&expected, &next, axis);
    }
    nbf_tensor whole = NBF_INIT(nbf_tensor);
    OK(nbf_concat(pieces, count, either_sign(axis, expected.rank), &whole, &error));
    assert_values(&whole, &expected);
    return into_scratch(&whole);
}

static bool is_taken(const nbf_tensor *t, int axis, int64_t position, int64_t first, int64_t end) {
    int32_t index = (int32_t)position;
    if (t->order && t->order_axis == axis) memcpy(&index, (const char *)t->order + 4 * position, 4);
    return index >= first && index < end;
}

/* By brute force: whether two neighbours in a block or a vector would part. */
static bool cuts(const nbf_tensor *t, int axis, int64_t first, int64_t end) {
    const nbf_grid *grids[] = GRIDS_OF(t);
    const int64_t length = t->shape[axis];
    for (int64_t at = 1; at < length; at++) {
        const bool starts = is_taken(t, axis, at, first, end);
        if (starts == is_taken(t, axis, at - 1, first, end)) continue;
        if (t->vector_length && t->vector_axis == axis && at % t->vector_length) return true;
        for (size_t i = 0; i < NBF_COUNT(grids); i++) {
            const int64_t block = grids[i]->block[axis];
            if (block && block < length && at % block &&
                (starts || nbf_round_up(at, block) <= length))
                return true;
        }
    }
    return false;
}

static void slices_are_exact_unless_they_cut_a_block(UNUSED_STATE) {
    int declined = 0, shuffled = 0;
    for (int round = 0; round < 4000; round++) {
        nbf_tensor t = random_tensor(), out = NBF_INIT(nbf_tensor);
        const int axis = (int)random_below(t.rank);
        const int64_t first = random_below(2) ? random_below(t.shape[axis]) : 0,
                      count = 1 + random_below(t.shape[axis] - first);
        in_case("round %d, axis %d: %s", round, axis, description_of(&t));
        if (cuts(&t, axis, first, first + count)) {
            REFUSED(nbf_slice(&t, axis, first, count, &out, &error), NBF_DECLINED, "would cut");
            assert_null(out.data);
            declined++;
        } else {
            out = slice_of(&t, axis, first, count);
            shuffled += out.order && out.order_axis == axis && count < t.shape[axis];
        }
        release_scratch();
    }
    CHECK(declined > 500 && declined < 2000 && shuffled > 30, "%d declined, %d shuffled", declined,
          shuffled);
}

static void slices_join_into_the_original(UNUSED_STATE) {
    int split = 0;
    for (int round = 0; round < 2500; round++) {
        nbf_tensor t = random_tensor(), pieces[4];
        const nbf_tensor *list[] = {pieces, pieces + 1, pieces + 2, pieces + 3};
        const int axis = (int)random_below(t.rank);
        const int64_t length = t.shape[axis];
        if (t.order_axis == axis) t.order = NULL;
        in_case("round %d, axis %d: %s", round, axis, description_of(&t));
        size_t count = 0;
        for (int64_t first = 0, end = 1; end <= length; end++) {
            if (end < length && (count == 3 || random_below(2) || cuts(&t, axis, end, length)))
                continue;
            const nbf_tensor piece = slice_of(&t, axis, first, end - first);
            pieces[count++] = guarded_tensor(&piece);
            first = end;
        }
        const nbf_tensor whole = concat_of(list, count, axis);
        assert_same_floats(values_of(&whole), values_of(&t), element_count(&t));
        for (nbf_part part = NBF_CODES; part < NBF_ORDER; part++)
            assert_true(nbf_part_bytes(&whole, part) <= nbf_part_bytes(&t, part));
        split += count > 1;
        release_scratch();
    }
    CHECK(split > 800, "%d split", split);
}

/* Like `t`, with other values and another length. Its grids may have one block along the axis. */
static nbf_tensor sibling_of(nbf_tensor t, int axis) {
    nbf_grid *grids[] = GRIDS_OF(&t);
    t.shape[axis] = (1 + random_below(6)) * (t.vector_axis == axis ? nbf_vector_length(&t) : 1);
    for (size_t i = 0; i < NBF_COUNT(grids); i++)
        if (random_below(2)) grids[i]->block[axis] = 0;
    fill_tensor(&t);
    if (t.order_axis == axis) t.order = NULL;
    if (!t.order && !random_below(4)) add_order(&t, axis);
    return guarded_tensor(&t);
}

static void separate_pieces_join_exactly_or_decline(UNUSED_STATE) {
    int declined = 0;
    for (int round = 0; round < 2000; round++) {
        nbf_tensor a = random_tensor(), out = NBF_INIT(nbf_tensor);
        const int axis = (int)random_below(a.rank);
        const nbf_tensor b = sibling_of(a, axis), c = sibling_of(a, axis);
        in_case("round %d, axis %d: %s", round, axis, description_of(&a));
        if (nbf_concat(PIECES(&b, &c, &a), axis, &out, &error) == NBF_DECLINED) {
            CHECK(strstr(error.message, "would cut"), "%s", error.message);
            declined++;
        } else {
            concat_of(PIECES(&b, &c, &a), axis);
        }
        nbf_tensor_release(&out);
        release_scratch();
    }
    CHECK(declined > 200 && declined < 1200, "%d declined", declined);
}

static nbf_tensor per_tensor(int64_t n) {
    nbf_tensor t = {.type = NBF_I8, .rank = 2, .shape = {n, 8}, .scale.type = NBF_F32};
    fill_tensor(&t);
    t.coreml_op = NBF_COREML_AFFINE;
    return t;
}

static void grids_get_no_finer_than_they_must(UNUSED_STATE) {
    const nbf_tensor q = per_tensor(16), k = per_tensor(4), v = per_tensor(4);
    const nbf_tensor fused = concat_of(PIECES(&q, &k, &v), 0), twice = concat_of(PIECES(&q, &q), 0);
    assert_string_equal(nbf_format_list(fused.scale.block, 2).text, "[4, 8]");
    assert_string_equal(nbf_format_list(twice.scale.block, 2).text, "[32, 8]");
    assert_int_equal(fused.coreml_op, NBF_COREML_NONE);
    assert_int_equal(twice.coreml_op, NBF_COREML_AFFINE);
    assert_int_equal(slice_of(&q, 1, 3, 2).coreml_op, NBF_COREML_AFFINE);
}

static void act_order_splits_where_its_groups_do(UNUSED_STATE) {
    nbf_tensor t = random_weight(NBF_U3, 3, 8, 2), out = NBF_INIT(nbf_tensor);
    t.order = (int32_t[]){3, 0, 4, 5, 1, 2, 6, 7};
    t.order_axis = 1;
    const nbf_tensor left = slice_of(&t, 1, 0, 4), right = slice_of(&t, 1, 4, 4);
    assert_true(left.order && !right.order && slice_of(&t, 0, 1, 2).order);
    concat_of(PIECES(&right, &left), 1);
    REFUSED(nbf_slice(&t, 1, 0, 2, &out, &error), NBF_DECLINED,
            "[0, 2) of axis 1, which is stored out of order, would cut the block [0, 2) at 1");
    REFUSED(nbf_concat(PIECES(&right, &left), 0, &out, &error), NBF_DECLINED,
            "piece 0: order: position 0 of axis 1 holds index 0, but 3");
    nbf_tensor rows = right;
    add_order(&rows, 0);
    REFUSED(nbf_concat(PIECES(&left, &rows), 1, &out, &error), NBF_DECLINED,
            "piece 1: order is on axis 0, but on axis 1");
}

static void what_need_not_move_is_borrowed(UNUSED_STATE) {
    nbf_tensor t = random_weight(NBF_I4, 6, 5, 0), out = NBF_INIT(nbf_tensor);
    memset((void *)t.data, 0xff, t.bytes);
    OK(nbf_slice(&t, 0, 2, 2, &out, &error));
    assert_true(!out.storage && out.data == (const uint8_t *)t.data + 5);
    OK(nbf_concat(PIECES(&t), 0, &out, &error));
    assert_true(!out.storage && out.data == t.data);
    OK(nbf_slice(&t, 1, 1, 3, &out, &error));
    assert_ptr_equal(out.scale.data, t.scale.data);
    nbf_tensor_release(&out);
    OK(nbf_slice(&t, 0, 2, 1, &out, &error));
    assert_int_equal(((const uint8_t *)out.data)[2], 0x0f);
    nbf_tensor_release(&out);
}

static void out_may_be_an_input(UNUSED_STATE) {
    const nbf_tensor t = random_weight(NBF_U5, 6, 16, 0), rows = slice_of(&t, 0, 2, 3);
    const dense expected = dense_of(&rows), twice = joined(&expected, &expected, 1);
    nbf_tensor own = NBF_INIT(nbf_tensor);
    OK(nbf_tensor_copy(&t, &own, &error));
    OK(nbf_slice(&own, 0, 2, 3, &own, &error));
    assert_non_null(own.storage);
    assert_values(&own, &expected);
    OK(nbf_concat(PIECES(&rows, &own), 1, &own, &error));
    assert_values(&own, &twice);
    nbf_tensor_release(&own);
}

static void bad_slices_are_explained(UNUSED_STATE) {
    const nbf_tensor t = random_weight(NBF_I4, 4, 100, 32), levels = super_weight(NBF_Q5_K, 1, 512);
    nbf_tensor out = NBF_INIT(nbf_tensor);
    REFUSED(nbf_slice(&t, 1, 32, 8, &out, &error), NBF_DECLINED,
            "scale: the slice [32, 40) of axis 1 would cut the block [32, 64) at 40");
    REFUSED(nbf_slice(&levels, 1, 128, 384, &out, &error), NBF_DECLINED,
            "super_scale: the slice [128, 512) of axis 1 would cut the block [0, 256) at 128");
    REFUSED(nbf_slice(&t, -3, 0, 1, &out, &error), NBF_INVALID, "axis -3 is not in [-2, 2)");
    const int64_t ranges[][2] = {{-1, 2}, {0, 0}, {3, 2}, {INT64_MAX, INT64_MAX}, {INT64_MIN, 1}};
    for (size_t i = 0; i < NBF_COUNT(ranges); i++)
        REFUSED(nbf_slice(&t, 0, ranges[i][0], ranges[i][1], &out, &error), NBF_INVALID,
                "of the 4 indices of axis 0");
    REFUSED(nbf_slice(NULL, 0, 0, 1, &out, &error), NBF_INVALID, "tensor is NULL");
    REFUSED(nbf_slice(&t, 0, 0, 1, NULL, &error), NBF_INVALID, "out is NULL");
    assert_null(out.data);
}

static void bad_concats_are_explained(UNUSED_STATE) {
    const nbf_tensor t = random_weight(NBF_U4, 4, 40, 32), bytes = random_weight(NBF_I8, 4, 40, 32),
                     fine = random_weight(NBF_U4, 4, 40, 8), row = random_weight(NBF_U4, 1, 40, 32);
    const nbf_tensor huge = {
        .size = sizeof huge, .type = NBF_F16, .rank = 1, .shape = {(int64_t)1 << 55}, .data = &t};
    nbf_tensor plus = t, minus = t, scalars = t, out = NBF_INIT(nbf_tensor);
    add_offsets(&plus, NBF_OFFSET_ADDED, NBF_F16);
    add_offsets(&minus, NBF_OFFSET_SUBTRACTED, NBF_F16);
    scalars.table.type = NBF_F16;
    nbf_tensor vectors = scalars;
    vectors.vector_length = 2;
    fill_tensor(&scalars);
    fill_tensor(&vectors);
    const struct {
        const nbf_tensor *first, *second;
        int axis;
        nbf_status status;
        const char *words;
    } cases[] = {
        {&t, &t, 1, NBF_DECLINED, "scale: its start would cut the block [32, 64) of axis 1 at 40"},
        {&t, &bytes, 0, NBF_DECLINED, "piece 1: data is i8, but u4 in piece 0"},
        {&plus, &t, 0, NBF_DECLINED, "offset is absent, but f16"},
        {&minus, &plus, 0, NBF_DECLINED, "offset is added, but not"},
        {&scalars, &vectors, 0, NBF_DECLINED, "vectors are of 2 along axis 0, but of 1"},
        {&t, &fine, 0, NBF_DECLINED, "scale has blocks of 8 along axis 1, but of 32"},
        {&fine, &t, 1, NBF_DECLINED, "scale has blocks of 32 along axis 1, but of 8"},
        {&t, &row, 1, NBF_INVALID, "piece 1: shape [1, 40] cannot follow [4, 40] along axis 1"},
        {&t, &huge, 1, NBF_INVALID, "cannot follow"},
        {&huge, &huge, 0, NBF_INVALID, "overflows"},
        {&t, &t, 2, NBF_INVALID, "axis 2 is not in [-2, 2)"},
        {&t, NULL, 0, NBF_INVALID, "piece 1: tensor is NULL"},
    };
    for (size_t i = 0; i < NBF_COUNT(cases); i++)
        REFUSED(nbf_concat(PIECES(cases[i].first, cases[i].second), cases[i].axis, &out, &error),
                cases[i].status, cases[i].words);
    REFUSED(nbf_concat(NULL, 1, 0, &out, &error), NBF_INVALID, "tensors is NULL");
    REFUSED(nbf_concat(&cases[0].first, 0, 0, &out, &error), NBF_INVALID, "not 0");
    assert_null(out.data);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(slices_are_exact_unless_they_cut_a_block),
                                       TEST(slices_join_into_the_original),
                                       TEST(separate_pieces_join_exactly_or_decline),
                                       TEST(grids_get_no_finer_than_they_must),
                                       TEST(act_order_splits_where_its_groups_do),
                                       TEST(what_need_not_move_is_borrowed),
                                       TEST(out_may_be_an_input),
                                       TEST(bad_slices_are_explained),
                                       TEST(bad_concats_are_explained)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

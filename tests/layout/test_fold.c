/* A fold must dequantize to exactly what the same ops make of the dense tensor. */
#include "tests/support/compact.h"
#include "tests/support/shapes.h"

static void assert_folded(const nbf_tensor *t, nbf_tensor *folded, const dense *expected) {
    assert_int_equal(folded->type, t->type);
    assert_int_equal(folded->rank, expected->rank);
    assert_memory_equal(folded->shape, expected->shape, (size_t)folded->rank * sizeof(int64_t));
    assert_int_equal(folded->scale.bytes, t->scale.bytes);
    assert_int_equal(folded->table.bytes, t->table.bytes);
    OK(nbf_tensor_check(folded, &error));
    assert_same_floats(values_of(folded), expected->values, element_count(t));
    nbf_tensor_release(folded);
}

static nbf_tensor random_tensor(bool ragged) {
    const int64_t lengths[] = {1, 2, 3, 4, 5, 6, 8, 9, 12};
    nbf_tensor t = random_wide_types();
    for (int axis = 0; axis < t.rank; axis++) {
        t.shape[axis] = PICK(lengths);
        int64_t block = 1 + random_below(t.shape[axis]);
        while (!ragged && t.shape[axis] % block) block--;
        t.scale.block[axis] = block;
        t.offset.block[axis] = random_below(4) ? block : 0;
    }
    fill_tensor(&t);
    t.data = guarded(t.data, t.bytes);
    return t;
}

static nbf_tensor random_compact(bool ragged) {
    const int64_t lengths[] = {1, 2, 3, 4, 6, 8, 12};
    nbf_tensor t = {.rank = 1 + (int)random_below(3)};
    for (int axis = 0; axis < t.rank; axis++) t.shape[axis] = PICK(lengths);
    fill_compact(&t, ragged ? any_block : even_block);
    return guarded_tensor(&t);
}

static void check_random_chains(nbf_tensor (*draw)(bool ragged)) {
    int folded_with_reshape = 0, declined = 0;
    for (int round = 0; round < 4000; round++) {
        nbf_tensor t = draw(round % 3 == 0), folded = NBF_INIT(nbf_tensor);
        in_case("round %d: %s", round, description_of(&t));
        if (round % 7 == 0) add_order(&t, (int)random_below(t.rank));
        dense expected = dense_of(&t);
        nbf_shape_op ops[5];
        const size_t count = (size_t)random_below(6);
        bool reshapes = false;
        for (size_t i = 0; i < count; i++) {
            ops[i] = apply_random_op(&expected);
            reshapes |= ops[i].kind == NBF_RESHAPE;
        }
        const nbf_status status = nbf_fold(&t, ops, count, &folded, &error);
        if (status == NBF_DECLINED && reshapes) {
            assert_null(folded.data);
            declined++;
        } else {
            OK(status);
            assert_folded(&t, &folded, &expected);
            folded_with_reshape += reshapes;
        }
        release_scratch();
    }
    CHECK(folded_with_reshape > 500 && declined > 500, "%d folded, %d declined",
          folded_with_reshape, declined);
}

static void random_chains_are_exact_or_declined(UNUSED_STATE) {
    check_random_chains(random_tensor);
}

static void chains_on_compact_tensors_are_too(UNUSED_STATE) { check_random_chains(random_compact); }

static bool constant_in_runs(const dense *ids, int64_t stride, int64_t run) {
    for (int64_t i = 0, count = dense_count(ids); i < count; i++)
        if (i / stride % run && ids->values[i] != ids->values[i - stride]) return false;
    return true;
}

/* By brute force: along each axis, the fewest equal runs within which `ids` is constant. */
static int64_t coarsest_grid_size(const dense *ids) {
    int64_t size = 1, stride = 1;
    for (int axis = ids->rank - 1; axis >= 0; stride *= ids->shape[axis--]) {
        int64_t run = ids->shape[axis];
        while (run > 1 && (ids->shape[axis] % run || !constant_in_runs(ids, stride, run))) run--;
        size *= ids->shape[axis] / nbf_max(run, 1);
    }
    return size;
}

static void reshape_folds_whenever_a_grid_exists(UNUSED_STATE) {
    for (int round = 0; round < 1500; round++) {
        in_case("round %d", round);
        nbf_tensor t = random_tensor(false), folded = NBF_INIT(nbf_tensor);
        const int64_t blocks = block_count(&t, &t.scale);
        float *ids = scratch((size_t)blocks * sizeof *ids);
        for (int64_t i = 0; i < blocks; i++) ids[i] = (float)i;
        t.type = NBF_U8;
        t.bytes = (size_t)element_count(&t);
        t.data = memset(scratch(t.bytes), 1, t.bytes);
        t.scale.type = NBF_F32;
        t.scale.data = ids;
        t.scale.bytes = 0;
        t.offset = (nbf_grid){0};
        t.offset_kind = NBF_OFFSET_NONE;
        dense d = dense_of(&t);
        const nbf_shape_op op = apply_random_op(&d);
        assert_int_equal(nbf_fold(&t, &op, 1, &folded, NULL),
                         coarsest_grid_size(&d) <= blocks ? NBF_OK : NBF_DECLINED);
        nbf_tensor_release(&folded);
        release_scratch();
    }
}

static int64_t stride_of(const int64_t *shape, int rank, int axis) {
    return nbf_product(shape + axis + 1, rank - axis - 1);
}

/* Some axis must have the stride that the vectors had, and hold whole ones. -1 if none does. */
static int new_vector_axis(const nbf_tensor *t, const dense *d) {
    for (int axis = 0; axis < d->rank; axis++)
        if (d->shape[axis] % t->vector_length == 0 &&
            stride_of(d->shape, d->rank, axis) == stride_of(t->shape, t->rank, t->vector_axis))
            return axis;
    return -1;
}

static void vectors_reshape_whenever_an_axis_and_a_grid_exist(UNUSED_STATE) {
    int outcomes[3] = {0};
    for (int round = 0; round < 3000; round++) {
        nbf_tensor t = {.type = NBF_U1, .rank = 1 + (int)random_below(3), .table.type = NBF_F32};
        t.vector_length = 2 + (int)random_below(3);
        t.vector_axis = (int)random_below(t.rank);
        for (int axis = 0; axis < t.rank; axis++) {
            const int64_t codes = 1 + random_below(6),
                          share = axis == t.vector_axis ? t.vector_length : 1;
            t.shape[axis] = share * codes;
            t.table.block[axis] = share * even_block(codes);
        }
        fill_tensor(&t);
        in_case("round %d: %s", round, description_of(&t));
        /* Each value is the number of its table. */
        for (int64_t i = 0; i < entry_count(&t, &t.table); i++)
            ((float *)t.table.data)[i] = floorf((float)i / (float)(2 * t.vector_length));
        dense d = dense_of(&t);
        const nbf_shape_op op = apply_random_op(&d);
        if (op.kind != NBF_RESHAPE) continue;
        const int axis = new_vector_axis(&t, &d);
        const int outcome = axis < 0                                             ? 1
                            : coarsest_grid_size(&d) > block_count(&t, &t.table) ? 2
                                                                                 : 0;
        nbf_tensor folded = NBF_INIT(nbf_tensor);
        assert_int_equal(nbf_fold(&t, &op, 1, &folded, NULL), outcome ? NBF_DECLINED : NBF_OK);
        assert_true(outcome || (folded.vector_axis == axis && folded.data == t.data));
        outcomes[outcome]++;
        release_scratch();
    }
    assert_true(outcomes[0] > 100 && outcomes[1] > 100 && outcomes[2] > 20);
}

static void large_transposes_are_exact(UNUSED_STATE) {
    const int64_t shapes[][2] = {{128, 256}, {129, 131}, {160, 160}, {7, 301}, {257, 34}};
    for (size_t i = 0; i < NBF_F4_E2M1 * NBF_COUNT(shapes); i++) {
        const int64_t *shape = shapes[i / NBF_F4_E2M1];
        nbf_tensor t = random_weight((nbf_type)(1 + i % NBF_F4_E2M1), shape[0], shape[1], 2);
        if (t.scale.data) add_offsets(&t, NBF_OFFSET_SUBTRACTED, t.type);
        t.data = guarded(t.data, t.bytes);
        const dense before = dense_of(&t), expected = permuted(&before, (int64_t[]){1, 0});
        nbf_tensor folded = mirrored(&t);
        const int64_t used = element_count(&t) * nbf_type_bits(t.type) % 8;
        if (used) assert_int_equal(((const uint8_t *)folded.data)[folded.bytes - 1] >> used, 0);
        assert_folded(&t, &folded, &expected);
    }
}

static void only_transposes_move_data(UNUSED_STATE) {
    const nbf_tensor t = random_weight(NBF_I4, 6, 64, 32);
    const nbf_shape_op there_and_back[] = {OP(NBF_TRANSPOSE, 1, 0), OP(NBF_EXPAND_DIMS, 1),
                                           OP(NBF_TRANSPOSE, 2, 1, 0), OP(NBF_SQUEEZE, 1),
                                           OP(NBF_RESHAPE, 12, 32)};
    nbf_tensor folded = NBF_INIT(nbf_tensor);
    OK(nbf_fold(&t, there_and_back, 5, &folded, &error));
    assert_ptr_equal(folded.data, t.data);
    assert_ptr_equal(folded.scale.data, t.scale.data);
    assert_null(folded.storage);
}

/* Under the sanitizers, this also shows that each buffer is freed once. */
static void a_result_may_replace_its_input(UNUSED_STATE) {
    nbf_tensor t = random_weight(NBF_I4, 6, 64, 0);
    const nbf_tensor original = t;
    OK(nbf_tensor_copy(&t, &t, &error));
    const void *scales = t.scale.data;
    REFUSED(nbf_fold(&t, &OP(NBF_RESHAPE, 4, 96), 1, &t, &error), NBF_DECLINED, "rectangular");
    for (int turn = 0; turn < 2; turn++) OK(nbf_fold(&t, &OP(NBF_TRANSPOSE, 1, 0), 1, &t, &error));
    assert_ptr_equal(t.scale.data, scales);
    const dense expected = dense_of(&original);
    assert_folded(&original, &t, &expected);
}

static void transpose_reshape_transpose(UNUSED_STATE) {
    const nbf_tensor t = random_weight(NBF_U4, 15, 64, 32);
    const nbf_shape_op ops[] = {OP(NBF_TRANSPOSE, 1, 0), OP(NBF_RESHAPE, 4, 16, 5, 3),
                                OP(NBF_TRANSPOSE, 2, 0, 3, 1)};
    dense d = dense_of(&t);
    d = permuted(&d, ops[0].args);
    d = permuted(&(dense){4, {4, 16, 5, 3}, d.values}, ops[2].args);
    nbf_tensor folded = NBF_INIT(nbf_tensor);
    OK(nbf_fold(&t, ops, 3, &folded, &error));
    assert_memory_equal(folded.scale.block, ((int64_t[]){1, 2, 1, 16}), 4 * sizeof(int64_t));
    assert_folded(&t, &folded, &d);
}

static nbf_status fold_one(const nbf_tensor *t, nbf_shape_op op, nbf_dialect dialect,
                           const char *shape) {
    nbf_tensor folded = NBF_INIT(nbf_tensor);
    op.dialect = dialect;
    const nbf_status status = nbf_fold(t, &op, 1, &folded, &error);
    assert_string_equal(NBF_SHAPE_TEXT(&folded), shape);
    nbf_tensor_release(&folded);
    return status;
}

static void declines_say_why(UNUSED_STATE) {
    nbf_tensor ragged = random_weight(NBF_I4, 4, 100, 32),
               columns = random_weight(NBF_I4, 4, 64, 32);
    const nbf_tensor single = random_weight(NBF_I8, 1, 1, 0);
    REFUSED(fold_one(&ragged, OP(NBF_RESHAPE, 400), 0, "[]"), NBF_DECLINED,
            "merge a ragged axis (length 100, block 32)");
    REFUSED(fold_one(&ragged, OP(NBF_RESHAPE, 4, 2, 50), 0, "[]"), NBF_DECLINED,
            "split a ragged axis");
    OK(fold_one(&ragged, OP(NBF_RESHAPE, 2, 2, 100), 0, "[2, 2, 100]"));
    REFUSED(fold_one(&single, OP(NBF_SQUEEZE, 0, 1), 0, "[]"), NBF_DECLINED, "scalar");
    columns.scale.block[0] = 4;
    columns.scale.bytes = 0;
    REFUSED(fold_one(&columns, OP(NBF_RESHAPE, 256), 0, "[]"), NBF_DECLINED, "not be rectangular");
    add_order(&columns, 1);
    REFUSED(fold_one(&columns, OP(NBF_RESHAPE, 4, 2, 32), 0, "[]"), NBF_DECLINED, "out of order");
    nbf_tensor vectors = {
        .type = NBF_U2, .rank = 2, .shape = {4, 6}, .table.type = NBF_F16, .vector_length = 2};
    fill_tensor(&vectors);
    REFUSED(fold_one(&vectors, OP(NBF_RESHAPE, 24), 0, "[]"), NBF_DECLINED,
            "in shape [24], the 2 values of a code would not be neighbours");
}

static void dialects_and_bad_ops(UNUSED_STATE) {
    const nbf_tensor t = random_weight(NBF_F32, 2, 50, 0);
    OK(fold_one(&t, OP(NBF_RESHAPE, 1, 0, -1, 0), NBF_DIALECT_COREML, "[1, 1, 2, 50]"));
    OK(fold_one(&t, OP(NBF_RESHAPE, 0, 5, -1), NBF_DIALECT_ONNX, "[2, 5, 10]"));
    OK(fold_one(&t, OP(NBF_RESHAPE, 0, -1), NBF_DIALECT_COREML_IOS16, "[2, 50]"));
    OK(fold_one(&t, OP(NBF_SQUEEZE, 0), NBF_DIALECT_COREML, "[2, 50]"));
    REFUSED(fold_one(&t, OP(NBF_RESHAPE, 1, 0, -1), NBF_DIALECT_COREML_IOS16, "[]"), NBF_INVALID,
            "rank 2 to rank 3");
    REFUSED(fold_one(&t, OP(NBF_RESHAPE, 1, -1, 0), NBF_DIALECT_ONNX, "[]"), NBF_INVALID,
            "no length to copy");
    REFUSED(fold_one(&t, OP(NBF_RESHAPE, 0, -1), 0, "[]"), NBF_INVALID, "dialect");
    REFUSED(fold_one(&t, OP(NBF_RESHAPE, -1, -1), 0, "[]"), NBF_INVALID, "only one may be -1");
    REFUSED(fold_one(&t, OP(NBF_RESHAPE, 3, -1), 0, "[]"), NBF_INVALID,
            "100 elements do not fill shape [3, -1]");
    REFUSED(fold_one(&t, OP(NBF_RESHAPE, INT64_MAX, INT64_MAX, 100), 0, "[]"), NBF_INVALID,
            "do not fill");
    REFUSED(fold_one(&t, OP(NBF_SQUEEZE, 0), 0, "[]"), NBF_INVALID, "axis 0 has length 2");
    REFUSED(fold_one(&t, OP(NBF_TRANSPOSE, 1, -1), 0, "[]"), NBF_INVALID, "axis 1 is listed twice");
    REFUSED(fold_one(&t, OP(NBF_TRANSPOSE, 0), 0, "[]"), NBF_INVALID,
            "1 axes are given for rank 2");
    REFUSED(fold_one(&t, OP(NBF_EXPAND_DIMS, 3), 0, "[]"), NBF_INVALID, "axis 3 is not in [-3, 3)");
    REFUSED(fold_one(&t, OP(NBF_EXPAND_DIMS, 0, 1, 2, 3, 4, 5, 6), 0, "[]"), NBF_UNSUPPORTED,
            "rank 9");
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(random_chains_are_exact_or_declined),
                                       TEST(chains_on_compact_tensors_are_too),
                                       TEST(reshape_folds_whenever_a_grid_exists),
                                       TEST(vectors_reshape_whenever_an_axis_and_a_grid_exist),
                                       TEST(large_transposes_are_exact),
                                       TEST(only_transposes_move_data),
                                       TEST(transpose_reshape_transpose),
                                       TEST(a_result_may_replace_its_input),
                                       TEST(declines_say_why),
                                       TEST(dialects_and_bad_ops)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

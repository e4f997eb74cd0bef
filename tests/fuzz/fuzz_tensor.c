/* The input is a tensor's description, shape ops, and then the bytes that fill its buffers. Each
 * buffer has just the size that the description needs, so ASan sees any read beyond it. */
#include "layout/tensor.h"
#include "tests/fuzz/exercise.h"

#include <stdlib.h>

typedef struct reader {
    const uint8_t *data;
    size_t bytes, at;
} reader;

/* The input repeats without end. */
static int next(reader *r, int limit) { return r->data[r->at++ % r->bytes] % limit; }

/* Small, a multiple of 16, or now and then absurd. */
static int64_t next_length(reader *r) {
    const int64_t absurd[] = {-1, INT32_MAX, (int64_t)1 << 55, INT64_MAX, INT64_MIN, 513};
    const int64_t byte = next(r, 256);
    return byte < 200 ? byte % 20 : byte < 250 ? (byte - 199) * 16 : absurd[byte - 250];
}

static nbf_type next_type(reader *r) { return (nbf_type)next(r, NBF_COUNT(nbf_types) + 1); }

/* Its pointers only say which parts it has. */
static nbf_tensor next_description(reader *r) {
    nbf_tensor t = {.size = sizeof t, .type = next_type(r), .data = r};
    t.rank = next(r, NBF_MAX_RANK + 1);
    for (int axis = 0; axis < t.rank; axis++) t.shape[axis] = next_length(r);
    const int present = next(r, 256);
    for (nbf_part part = NBF_SCALES; part < NBF_ORDER; part++) {
        if (!(present >> part & 1)) continue;
        nbf_grid *grid = nbf_edit_grid(&t, part);
        *grid = (nbf_grid){.type = next_type(r), .data = r};
        for (int axis = 0; axis < t.rank; axis++) grid->block[axis] = next_length(r);
    }
    if (t.offset.data) t.offset_kind = (nbf_offset_kind)next(r, 4);
    if (present & 1) {
        t.vector_length = next(r, 10) - 1;
        t.vector_axis = next(r, 10) - 1;
    }
    t.order_axis = present >> NBF_ORDER & 1 ? next(r, NBF_MAX_RANK) : NBF_MAX_RANK;
    t.coreml_op = (nbf_coreml_op)next(r, 5);
    return t;
}

static nbf_shape_op next_op(reader *r) {
    nbf_shape_op op = {.size = sizeof op, .kind = (nbf_shape_op_kind)(1 + next(r, 5))};
    op.dialect = (nbf_dialect)next(r, 4);
    op.count = (size_t)next(r, NBF_MAX_RANK + 1);
    for (size_t i = 0; i < op.count; i++) op.args[i] = next_length(r);
    return op;
}

static void *next_order(reader *r, int32_t length) {
    int32_t *order = calloc((size_t)length, sizeof *order);
    if (!order) abort();
    for (int32_t i = 0; i < length; i++) {
        const int j = next(r, i + 1);
        order[i] = order[j];
        order[j] = i;
    }
    return order;
}

static void *next_buffer(reader *r, size_t bytes) {
    uint8_t *buffer = malloc(bytes);
    if (!buffer) abort();
    for (size_t i = 0; i < bytes; i++) buffer[i] = (uint8_t)next(r, 256);
    return buffer;
}

static void fold_and_exercise(const nbf_tensor *t, const nbf_shape_op *ops, size_t count) {
    nbf_error error = NBF_INIT(nbf_error);
    nbf_tensor folded = NBF_INIT(nbf_tensor);
    exercise_tensor(t);
    if (count && nbf_fold(t, ops, count, &folded, &error) == NBF_OK) exercise_tensor(&folded);
    nbf_tensor_release(&folded);
    for (int way = 0; t->rank == 2 && way < 4; way++) {
        const nbf_weights_options options = {.size = sizeof options,
                                             .orientation = (nbf_orientation)(way % 2)};
        nbf_weights *weights = NULL;
        must((way < 2 ? nbf_weights_pack : nbf_weights_borrow)(t, &options, &weights, NULL));
        exercise_weights(weights);
        nbf_weights_destroy(weights);
    }
}

static void slice_and_join(const nbf_tensor *t, reader *r) {
    const int axis = next(r, 10) - 5;
    const int64_t first = next_length(r), count = next_length(r);
    nbf_error error = NBF_INIT(nbf_error);
    nbf_tensor piece = NBF_INIT(nbf_tensor);
    if (nbf_slice(t, axis, first, count, &piece, &error) != NBF_OK) return;
    exercise_tensor(&piece);
    if (nbf_concat((const nbf_tensor *[]){&piece, t}, 2, axis, &piece, &error) == NBF_OK)
        exercise_tensor(&piece);
    nbf_tensor_release(&piece);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    enum { MOST_VALUES = 1 << 12, MOST_TABLE_BYTES = 1 << 16 };
    if (!bytes) return -1;
    reader r = {data, bytes, 0};
    const nbf_tensor claimed = next_description(&r);
    nbf_error error = NBF_INIT(nbf_error);
    nbf_tensor t;
    size_t packed_bytes = 0;
    if (nbf_tensor_accept(&claimed, &t, &error) != NBF_OK) return 0;
    if (!t.table.data && !t.offset.data) nbf_weights_packed_size(&t, NULL, &packed_bytes, &error);
    if (nbf_tensor_count(&t) > MOST_VALUES || t.table.bytes > MOST_TABLE_BYTES) return 0;

    nbf_shape_op ops[3];
    const size_t count = (size_t)next(&r, NBF_COUNT(ops) + 1);
    for (size_t i = 0; i < count; i++) ops[i] = next_op(&r);
    for (nbf_part part = NBF_CODES; part < NBF_ORDER; part++)
        if (nbf_part_data(&t, part))
            *nbf_edit_data(&t, part) = next_buffer(&r, nbf_part_bytes(&t, part));
    if (claimed.order_axis < t.rank) {
        t.order_axis = claimed.order_axis;
        t.order = next_order(&r, (int32_t)t.shape[t.order_axis]);
    }
    fold_and_exercise(&t, ops, count);
    slice_and_join(&t, &r);
    for (nbf_part part = NBF_CODES; part < NBF_PARTS; part++) free((void *)nbf_part_data(&t, part));
    return 0;
}

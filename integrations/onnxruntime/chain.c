#include "integrations/onnxruntime/chain.h"

#include "base/errors.h"

enum { CODES, SCALE, ZERO_POINT };

static bool is_float(const operand *x) {
    return x->buffer.type == NBF_F32 || x->buffer.type == NBF_F16;
}

static bool has_constant_arguments(const node *step, size_t first) {
    for (size_t i = first; i < step->input_count; i++)
        if (has_input(step, i) && !is_constant(step, i)) return false;
    return true;
}

/* The runtime has inferred each result's shape, which spares us the operators' arguments. */
static bool read_result(const node *step, operand *out) {
    if (!is_ok(step->at.api, output_type(step, out)) || !is_float(out)) return false;
    for (size_t axis = 0; axis < out->rank; axis++)
        if (out->shape[axis] < 1) return false;
    return out->rank > 0 && out->rank <= NBF_MAX_RANK;
}

static void add_op(folding *how, nbf_shape_op_kind kind, const int64_t *args, size_t count) {
    nbf_shape_op *op = &how->ops[how->count++];
    op->size = sizeof *op;
    op->kind = kind;
    op->count = count;
    memcpy(op->args, args, count * sizeof *args);
}

static bool add_step(const node *step, folding *how) {
    static const char *const reshaping[] = {"Reshape", "Flatten", "Squeeze", "Unsqueeze"};
    operand result;
    if (!read_result(step, &result) || !has_constant_arguments(step, 1)) return false;
    if (is_standard(step, "Transpose")) {
        int64_t order[NBF_MAX_RANK];
        for (size_t i = 0; i < result.rank; i++) order[i] = (int64_t)(result.rank - 1 - i);
        read_integers_attribute(step, "perm", order, result.rank);
        add_op(how, NBF_TRANSPOSE, order, result.rank);
        return true;
    }
    for (size_t i = 0; i < NBF_COUNT(reshaping); i++) {
        if (!is_standard(step, reshaping[i])) continue;
        add_op(how, NBF_RESHAPE, result.shape, result.rank);
        return true;
    }
    return is_standard(step, "Cast") || is_standard(step, "Identity");
}

static bool is_dequantize(const node *step) {
    return strcmp(step->at.type, "DequantizeLinear") == 0 &&
           (!*step->domain || strcmp(step->domain, "com.microsoft") == 0);
}

/* There is one scale, or one for each index of the axis, or one for each block along it. */
static bool read_blocks(const node *source, const operand *scale, folding *how) {
    const int64_t rank = how->rank, size = integer_attribute(source, "block_size", 0);
    int64_t axis = integer_attribute(source, "axis", 1), counts[NBF_MAX_RANK];
    if (!size && scale->rank <= 1 && count_of(scale) == 1) return true;
    if (axis < -rank || axis >= rank || size < 0 || size > INT32_MAX) return false;
    axis += axis < 0 ? rank : 0;
    how->block[axis] = 1;
    if (!size) return has_shape(scale, &how->shape[axis], 1);
    for (int64_t i = 0; i < rank; i++) {
        how->block[i] = i == axis ? size : 1;
        counts[i] = nbf_ceil_div(how->shape[i], how->block[i]);
    }
    return has_shape(scale, counts, (size_t)rank);
}

static bool read_source(const node *source, chain *out) {
    operand parts[ZERO_POINT + 1], result;
    if (!has_constant_arguments(source, 0) || !read_result(source, &result)) return false;
    for (size_t i = 0; i <= ZERO_POINT; i++) {
        if (!is_ok(source->at.api, read_constant(source, i, &parts[i]))) return false;
        out->parts[i] = parts[i].buffer;
        out->shared |= parts[i].element && !has_to_itself(source, i);
    }
    const operand *codes = &parts[CODES], *scale = &parts[SCALE], *zero = &parts[ZERO_POINT];
    if (!codes->buffer.type || is_float(codes) || !is_float(scale)) return false;
    if (zero->element && !has_shape(zero, scale->shape, scale->rank) &&
        count_of(zero) * count_of(scale) != 1)
        return false;
    out->how.rank = (int64_t)result.rank;
    memcpy(out->how.shape, result.shape, result.rank * sizeof *result.shape);
    out->shape.bits = nbf_type_bits(codes->buffer.type);
    return has_shape(codes, result.shape, result.rank) && read_blocks(source, scale, &out->how);
}

static bool runtime_folds(const chain *c) {
    const int64_t along_k = c->how.block[0], along_n = c->how.block[1];
    if (c->length != 2 || c->rank != 2) return false;
    return along_k == 0 || (along_k >= 16 && !(along_k & (along_k - 1)) && along_n == 1);
}

bool find_chain(const node *product, bool transposed, chain *out) {
    node steps[LONGEST_CHAIN], reader;
    memset(out, 0, sizeof *out);
    steps[0] = *product;
    size_t last = 0;
    for (; !is_dequantize(&steps[last]); last++)
        if (last + 1 == LONGEST_CHAIN || !find_maker(&steps[last], last == 0, &steps[last + 1]) ||
            !find_only_reader(&steps[last + 1], &reader) || is_claimed(&steps[last + 1]))
            return false;
    operand given;
    if (!read_result(&steps[1], &given) || given.rank < 2 || !read_source(&steps[last], out))
        return false;
    for (size_t i = last - 1; i > 0; i--)
        if (!add_step(&steps[i], &out->how)) return false;
    const int64_t *matrix = &given.shape[given.rank - 2];
    if (count_of(&given) != matrix[0] * matrix[1]) return false;
    if (given.rank > 2) add_op(&out->how, NBF_RESHAPE, matrix, 2);
    if (!transposed) add_op(&out->how, NBF_TRANSPOSE, SHAPE(1, 0));
    for (; out->length <= last; out->length++) out->nodes[out->length] = steps[out->length].handle;
    out->rank = given.rank;
    out->shape.n = matrix[!transposed];
    out->shape.k = matrix[transposed];
    out->shape.block = out->how.block[0];
    out->runtime_folds =
        !transposed && runtime_folds(out) && !is_from_outer_graph(&steps[last], CODES);
    return true;
}

static nbf_grid grid_of(nbf_buffer part, const folding *how) {
    nbf_grid grid = {.type = part.type, .data = part.data, .bytes = part.bytes};
    if (part.data) memcpy(grid.block, how->block, sizeof grid.block);
    return grid;
}

static nbf_status fold(const recipe *from, nbf_tensor *out, nbf_error *error) {
    const folding *how = from->facts;
    const nbf_buffer *parts = from->parts;
    nbf_tensor stored = {.size = sizeof stored,
                         .type = parts[CODES].type,
                         .rank = (int)how->rank,
                         .data = parts[CODES].data,
                         .bytes = parts[CODES].bytes,
                         .scale = grid_of(parts[SCALE], how),
                         .offset = grid_of(parts[ZERO_POINT], how),
                         .offset_kind =
                             parts[ZERO_POINT].data ? NBF_OFFSET_SUBTRACTED : NBF_OFFSET_NONE};
    memcpy(stored.shape, how->shape, sizeof stored.shape);
    NBF_TRY(nbf_fold(&stored, how->ops, how->count, out, error));
    const int64_t block = out->scale.block[1];
    if (how->any_layout || block % 16 == 0 || block >= out->shape[1]) return NBF_OK;
    nbf_tensor_release(out);
    return NBF_FAIL(error, NBF_DECLINED, "the runtime may be faster with blocks of %" PRId64,
                    block);
}

OrtStatus *pack_chain(const site *at, const chain *self, const nbf_weights **out) {
    return find_or_pack(at, &(recipe){self->parts, &self->how, sizeof self->how, fold}, out);
}

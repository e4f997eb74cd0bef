/* MatMulNBits. Ours are the nodes with the shapes that the runtime's own kernel asks for, unless it
 * reads them otherwise than we do. */
#include "integrations/onnxruntime/operation.h"
#include "integrations/onnxruntime/pace.h"

enum { A, B, SCALES, ZERO_POINTS, G_IDX, BIAS };

typedef struct product {
    kernel base;
    nbf_precision precision;
} product;

static OrtStatus *read_shape(const node *from, weight_shape *w) {
    const site *at = &from->at;
    *w = (weight_shape){.n = integer_attribute(from, "N", 0),
                        .k = integer_attribute(from, "K", 0),
                        .bits = integer_attribute(from, "bits", 4),
                        .block = integer_attribute(from, "block_size", 0)};
    if (integer_attribute(from, "weight_prepacked", 0))
        return refuse(at, ORT_NOT_IMPLEMENTED, "its weight is prepacked for another provider");
    if (w->bits != 2 && w->bits != 4 && w->bits != 8)
        return refuse(at, ORT_NOT_IMPLEMENTED, "it has %" PRId64 " bits, not 2, 4 or 8", w->bits);
    if (w->block < 16 || w->block > INT32_MAX || w->block & (w->block - 1))
        return refuse(at, ORT_INVALID_ARGUMENT,
                      "block_size %" PRId64 " is not a power of two of 16 or more", w->block);
    if (w->n < 1 || w->n > INT32_MAX || w->k < 1 || w->k > INT32_MAX)
        return refuse(at, ORT_NOT_IMPLEMENTED, "N is %" PRId64 " and K %" PRId64, w->n, w->k);
    /* The runtime reads these as if they had 4 bits. */
    if (w->bits == 2 && has_input(from, G_IDX))
        return refuse(at, ORT_NOT_IMPLEMENTED, "the runtime reads 2 bits otherwise with g_idx");
    return NULL;
}

/* It may also be flat. */
static OrtStatus *check_rows(const site *at, const char *name, const operand *x, int64_t rows,
                             int64_t columns) {
    if (has_shape(x, SHAPE(rows * columns))) return NULL;
    return check_shape(at, name, x, SHAPE(rows, columns));
}

static OrtStatus *check_codes(const site *at, const weight_shape *w, const operand *b) {
    const int64_t blocks = nbf_ceil_div(w->k, w->block), bytes = w->block * w->bits / 8;
    if (has_shape(b, SHAPE(w->n, blocks, bytes))) return NULL;
    /* 1.26 does not look at the shape of a B that it packs. That is right if axes were merged. */
    const bool merged =
        b->rank == 0 || is_ok(at->api, check_rows(at, "B", b, w->n, blocks * bytes));
    return refuse(at, merged ? ORT_INVALID_ARGUMENT : NOT_FOR_THE_RUNTIME,
                  "B does not have the shape [%" PRId64 ", %" PRId64 ", %" PRId64 "]", w->n, blocks,
                  bytes);
}

static OrtStatus *check_parts(const site *at, const weight_shape *w, const operand parts[PARTS]) {
    const operand *zeros = &parts[PART_ZERO_POINTS], *groups = &parts[PART_GROUPS];
    const int64_t blocks = nbf_ceil_div(w->k, w->block);
    const bool packed = zeros->buffer.type == NBF_U8;
    ORT_TRY(check_codes(at, w, &parts[PART_CODES]));
    ORT_TRY(check_rows(at, "scales", &parts[PART_SCALES], w->n, blocks));
    if (zeros->element && !packed && zeros->element != parts[PART_SCALES].element)
        return refuse(at, ORT_NOT_IMPLEMENTED, "zero_points are neither uint8 nor like the scales");
    if (packed && w->bits == 4 && groups->element)
        return refuse(at, ORT_NOT_IMPLEMENTED, "the runtime ignores packed zero_points with g_idx");
    ORT_TRY(check_rows(at, "zero_points", zeros, w->n,
                       packed ? nbf_ceil_div(blocks * w->bits, 8) : blocks));
    if (has_shape(groups, SHAPE(blocks * w->block))) return NULL;
    return check_shape(at, "g_idx", groups, SHAPE(w->k));
}

static OrtStatus *load(kernel *self, const node *from) {
    weight *w = self->weights;
    operand parts[PARTS];
    ORT_TRY(read_shape(from, &w->shape));
    for (size_t i = 0; i < PARTS; i++) {
        ORT_TRY(input_type(from, B + i, &parts[i]));
        w->inputs[i] = has_input(from, B + i) ? B + i : 0;
    }
    ORT_TRY(check_parts(&self->at, &w->shape, parts));
    const nbf_type type = parts[PART_SCALES].buffer.type;
    if (type != NBF_F32 && type != NBF_F16)
        return refuse(&self->at, ORT_NOT_IMPLEMENTED, "it is in neither f32 nor f16");
    /* With g_idx or float zero points, the runtime dequantizes in every run, and keeps f32. */
    const operand *zeros = &parts[PART_ZERO_POINTS];
    const bool plain = !has_input(from, G_IDX) && (!zeros->element || zeros->buffer.type == NBF_U8);
    const bool int8 = plain && integer_attribute(from, "accuracy_level", 0) == 4;
    const nbf_precision own = int8 ? NBF_PRECISION_INT8 : NBF_PRECISION_F32;
    return pace_product(&self->at, &w->shape, own, plain, &((product *)self)->precision);
}

static OrtStatus *run_product(kernel *self, run *now) {
    operand a, bias;
    nbf_layer layer = NBF_INIT(nbf_layer);
    nbf_matmul_args args = {.size = sizeof args, .precision = ((product *)self)->precision};
    ORT_TRY(read_input(&self->at, now->context, A, &a));
    ORT_TRY(read_input(&self->at, now->context, BIAS, &bias));
    ORT_TRY(check_shape(&self->at, "bias", &bias, SHAPE(self->weights->shape.n)));
    ORT_TRY(packed_weights(now, self->weights, &layer.weights));
    ORT_TRY(aim_product(now, &a, 0, &layer, &args));
    layer.bias = bias.buffer.data;
    return multiply(now, &layer, NULL, args);
}

const operation matmulnbits = {"MatMulNBits", sizeof(product), load, run_product};

/* Which nodes are ours: those with the shapes that the runtime's own kernel asks for, unless it
 * reads them otherwise than we do. The provider leaves any other to the runtime, and the custom op,
 * which cannot, refuses it. */
#include "integrations/onnxruntime/plugin.h"

#include <inttypes.h>

OrtStatus *read_attributes(kernel *self, attribute_fn *attribute, const void *node) {
    self->n = attribute(self->api, node, "N", 0);
    self->k = attribute(self->api, node, "K", 0);
    self->bits = attribute(self->api, node, "bits", 4);
    self->block = attribute(self->api, node, "block_size", 0);
    if (attribute(self->api, node, "weight_prepacked", 0))
        return refuse(self, ORT_NOT_IMPLEMENTED, "its weight is prepacked for another provider");
    if (self->bits != 2 && self->bits != 4 && self->bits != 8)
        return refuse(self, ORT_NOT_IMPLEMENTED, "it has %" PRId64 " bits, not 2, 4 or 8",
                      self->bits);
    if (self->block < 16 || self->block > INT32_MAX || self->block & (self->block - 1))
        return refuse(self, ORT_INVALID_ARGUMENT,
                      "block_size %" PRId64 " is not a power of two of 16 or more", self->block);
    if (self->n < 1 || self->n > INT32_MAX || self->k < 1 || self->k > INT32_MAX)
        return refuse(self, ORT_NOT_IMPLEMENTED, "N is %" PRId64 " and K %" PRId64, self->n,
                      self->k);
    /* The runtime reads these as if they had 4 bits. */
    if (self->bits == 2 && self->has_input[INPUT_G_IDX])
        return refuse(self, ORT_NOT_IMPLEMENTED, "the runtime reads 2 bits otherwise with g_idx");
    return NULL;
}

static int64_t block_count(const kernel *self) { return (self->k + self->block - 1) / self->block; }

static bool is_vector(const operand *x, int64_t length) {
    return x->rank == 1 && x->shape[0] == length;
}

/* It may also be flat. */
static bool is_matrix(const operand *x, int64_t rows, int64_t columns) {
    return is_vector(x, rows * columns) ||
           (x->rank == 2 && x->shape[0] == rows && x->shape[1] == columns);
}

static OrtStatus *check_rows(const kernel *self, const char *name, const operand *x,
                             int64_t columns) {
    if (is_matrix(x, self->n, columns)) return NULL;
    return refuse(self, ORT_INVALID_ARGUMENT,
                  "%s does not have the shape [%" PRId64 ", %" PRId64 "]", name, self->n, columns);
}

static OrtStatus *check_codes(const kernel *self, const operand *b) {
    const int64_t blocks = block_count(self), bytes = self->block * self->bits / 8;
    if (b->rank == 3 && b->shape[0] == self->n && b->shape[1] == blocks && b->shape[2] == bytes)
        return NULL;
    /* 1.26 does not look at the shape of a B that it packs. That is right if axes were merged. */
    const bool merged = b->rank == 0 || is_matrix(b, self->n, blocks * bytes);
    return refuse(self, merged ? ORT_INVALID_ARGUMENT : NOT_FOR_THE_RUNTIME,
                  "B does not have the shape [%" PRId64 ", %" PRId64 ", %" PRId64 "]", self->n,
                  blocks, bytes);
}

static OrtStatus *check_zero_points(const kernel *self, const operand *zeros) {
    if (!zeros->buffer.type)
        return refuse(self, ORT_NOT_IMPLEMENTED,
                      "zero_points has ONNX type %d, neither uint8 nor a float",
                      (int)zeros->element);
    if (zeros->buffer.type != NBF_U8)
        return check_rows(self, "zero_points", zeros, block_count(self));
    if (self->bits == 4 && self->has_input[INPUT_G_IDX])
        return refuse(self, ORT_NOT_IMPLEMENTED,
                      "the runtime ignores packed zero_points beside g_idx: store them as floats");
    return check_rows(self, "zero_points", zeros, (block_count(self) * self->bits + 7) / 8);
}

/* The library checks the first K entries. */
static OrtStatus *check_groups(const kernel *self, const operand *groups) {
    const int64_t blocks = block_count(self);
    if (!is_vector(groups, self->k) && !is_vector(groups, blocks * self->block))
        return refuse(self, ORT_INVALID_ARGUMENT, "g_idx does not have the shape [%" PRId64 "]",
                      self->k);
    for (int64_t i = self->k; groups->buffer.data && i < groups->shape[0]; i++) {
        int32_t group = 0;
        memcpy(&group, (const char *)groups->buffer.data + 4 * i, sizeof group);
        if (group < 0 || group >= blocks)
            return refuse(self, ORT_INVALID_ARGUMENT,
                          "g_idx[%" PRId64 "] = %" PRId32 " is not in [0, %" PRId64 ")", i, group,
                          blocks);
    }
    return NULL;
}

OrtStatus *check_input(const kernel *self, size_t index, const operand *input) {
    if (!input->element) return NULL;
    switch (index) {
    case INPUT_B: return check_codes(self, input);
    case INPUT_SCALES: return check_rows(self, "scales", input, block_count(self));
    case INPUT_ZERO_POINTS: return check_zero_points(self, input);
    case INPUT_G_IDX: return check_groups(self, input);
    default:
        if (is_vector(input, self->n)) return NULL;
        return refuse(self, ORT_INVALID_ARGUMENT, "bias does not have the shape [%" PRId64 "]",
                      self->n);
    }
}

OrtStatus *read_input(const kernel *self, const OrtKernelContext *context, size_t index,
                      operand *out) {
    const OrtValue *value = NULL;
    out->buffer = (nbf_buffer){0};
    out->element = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
    out->rank = 0;
    if (index == INPUT_A || self->has_input[index])
        ORT_TRY(self->api->KernelContext_GetInput(context, index, &value));
    if (value) ORT_TRY(read_operand(self, value, out));
    return index == INPUT_A ? NULL : check_input(self, index, out);
}

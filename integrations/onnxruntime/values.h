/* The runtime's tensors. */
#ifndef NBF_ONNXRUNTIME_VALUES_H
#define NBF_ONNXRUNTIME_VALUES_H

#include "integrations/onnxruntime/session.h"

enum { MOST_AXES = 64 };

/* `element` is 0 if the value is absent. In a graph there is no data, an unknown length is -1 and
 * an unknown rank 0. */
typedef struct operand {
    nbf_buffer buffer;
    ONNXTensorElementDataType element;
    size_t rank;
    int64_t shape[MOST_AXES];
} operand;

/* Each of the three takes NULL, or an index past the last, for an absent value. */
OrtStatus *read_type(const site *at, const OrtTypeInfo *type, operand *out);
OrtStatus *read_value(const site *at, const OrtValue *value, operand *out);
OrtStatus *read_input(const site *at, const OrtKernelContext *context, size_t index, operand *out);

OrtStatus *make_output(const site *at, OrtKernelContext *context, size_t index,
                       const int64_t *shape, size_t rank, void **data);

#define SHAPE(...) (const int64_t[]){__VA_ARGS__}, NBF_COUNT(((const int64_t[]){__VA_ARGS__}))

bool has_shape(const operand *x, const int64_t *shape, size_t rank);

/* An absent value passes. */
OrtStatus *check_shape(const site *at, const char *name, const operand *x, const int64_t *shape,
                       size_t rank);

static inline int64_t count_of(const operand *x) { return nbf_product(x->shape, (int)x->rank); }

#endif

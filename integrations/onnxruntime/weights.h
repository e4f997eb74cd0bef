/* A weight in MatMulNBits's format, whose parts are constant inputs of a kernel. It is packed as
 * the runtime offers them, so that it can free each node's before the next is packed. */
#ifndef NBF_ONNXRUNTIME_WEIGHTS_H
#define NBF_ONNXRUNTIME_WEIGHTS_H

#include "integrations/onnxruntime/store.h"
#include "integrations/onnxruntime/threads.h"

typedef struct weight_shape {
    int64_t n, k, bits, block; /* a block of 0 is a whole row */
} weight_shape;

typedef struct weight {
    weight_shape shape;
    size_t inputs[PARTS];   /* 0 for a part that it lacks */
    nbf_buffer held[PARTS]; /* copies of those that came early */
    _Atomic(const nbf_weights *) packed;
} weight;

/* Takes the input if it is a part, and packs once it has them all. */
OrtStatus *offer_part(const site *at, weight *self, size_t input, const OrtValue *value,
                      bool *taken);

/* A session that disables prepacking offers nothing, so its first run packs. */
OrtStatus *packed_weights(const run *now, weight *self, const nbf_weights **out);
void release_held(weight *self);

#endif

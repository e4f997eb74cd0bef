/* As rows.c, but in the order in which the direct kernels decode quantized [N, K]: each run of 16
 * words' worth of K is transposed to [field of the word][word]. */
#include "kernels/activations/floats.h"

static void measure(nbf_activations *x, const nbf_weights *w, int block) {
    nbf_x_rows.measure(x, w, block);
    x->fields = nbf_fields_of(w->tensor.type);
}

static void store(const nbf_piece *p, const float *values) {
    const int64_t count = nbf_padded_count(p), fields = p->x->fields;
    float *out = p->start;
    for (int64_t run = 0; run < count; run += NBF_PANEL * fields)
        for (int64_t field = 0; field < fields; field++)
            for (int64_t word = 0; word < NBF_PANEL; word++)
                *out++ = values[run + word * fields + field];
}

const nbf_x_layout nbf_x_fields = {"fields", measure, nbf_offset_in_rows, store, nbf_copy_in_rows};

/* Random tensors, and a slow reading of any tensor that shares no code with the library. */
#ifndef NBF_TESTS_TENSORS_H
#define NBF_TESTS_TENSORS_H

#include "tests/support/test.h"

extern const nbf_type code_types[4], float_types[3], minifloat_types[6];
extern const nbf_type signed_types[8], unsigned_types[8]; /* of 1 to 8 bits */

enum { LAST_TYPE = NBF_GGUF_E4M3 };

#define GRIDS_OF(t) {&(t)->scale, &(t)->offset, &(t)->super_scale, &(t)->super_offset, &(t)->table}

bool is_signed(nbf_type type);
bool is_minifloat(nbf_type type);

int64_t element_count(const nbf_tensor *t);
int64_t block_count(const nbf_tensor *t, const nbf_grid *grid);
int64_t entry_count(const nbf_tensor *t, const nbf_grid *grid); /* `grid` lies within `t` */
size_t byte_count(nbf_type type, int64_t count);

/* Sets the bits of an element. */
void set_raw(nbf_type type, void *stream, int64_t index, uint32_t raw);

float get_element(nbf_type type, const void *stream, int64_t index);

/* The value must be exact in `type`. */
void set_element(nbf_type type, void *stream, int64_t index, float value);

/* Scratch memory with `count` values. Floats use all their mantissa and lie within `size` of 0;
 * integers cover their range, and minifloats their finite values (E8M0, those near 1). */
void *random_stream(nbf_type type, int64_t count, float size);

/* A rank of up to 4, and the types of a wide, quantized tensor. It has no shape or blocks yet. */
nbf_tensor random_wide_types(void);

/* Gives a description random buffers in scratch memory, and sets their sizes. */
void fill_tensor(nbf_tensor *t);

/* An [n, k] weight with random codes and f16 scales in blocks along K, or a dense one. */
nbf_tensor random_weight(nbf_type type, int64_t n, int64_t k, int64_t block);

/* Adds random offsets with the scale's blocks. */
void add_offsets(nbf_tensor *t, nbf_offset_kind kind, nbf_type type);

void add_order(nbf_tensor *t, int axis);

/* Every value, by the definition, in scratch memory. */
float *values_of(const nbf_tensor *t);

/* The library's nbf_dequantize, in scratch memory. */
float *dequantized(const nbf_tensor *t);

/* The library's transpose of a matrix, in scratch memory. */
nbf_tensor mirrored(const nbf_tensor *t);

/* The library's nbf_tensor_widen, in scratch memory. */
nbf_tensor widened(const nbf_tensor *t);

/* A copy whose buffers each end at a guard page. Every `bytes` must be set. */
nbf_tensor guarded_tensor(const nbf_tensor *t);

/* Moves a tensor that the library made into scratch memory. */
nbf_tensor into_scratch(nbf_tensor *made);

#endif

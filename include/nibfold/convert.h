/* Other projects' formats, from buffer to tensor and back. Every conversion is exact or declined.
 * docs/formats.md describes each layout. nibfold.h states the conventions. */
#ifndef NIBFOLD_CONVERT_H
#define NIBFOLD_CONVERT_H

#include <nibfold/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

/* `ggml_type` is ggml's own number, such as 2 for Q4_0. Shapes have their slowest axis first, the
 * reverse of ggml's. This gives the type's name, or NULL if it is unknown. */
NBF_API const char *nbf_gguf_type_name(int ggml_type);

/* The bytes of a tensor of any known type. */
NBF_API nbf_status nbf_gguf_size(int ggml_type, int rank, const int64_t *shape, size_t *bytes,
                                 nbf_error *error);

/* Gives a tensor of about the size of `data`, which it borrows if that is a plain array. That of a
 * lattice type (IQ1, IQ2, IQ3) is expanded: each weight gets a code of its own, which takes 1.3 to
 * 2 times the bytes. Types that are not weights give NBF_UNSUPPORTED. */
NBF_API nbf_status nbf_import_gguf(int ggml_type, int rank, const int64_t *shape, const void *data,
                                   size_t bytes, nbf_tensor *out, nbf_error *error);

/* What that would give, but with no buffers other than a table. */
NBF_API nbf_status nbf_describe_gguf(int ggml_type, int rank, const int64_t *shape, nbf_tensor *out,
                                     nbf_error *error);

/* Writes Q4_0 or Q8_0 blocks, or returns NBF_DECLINED if they cannot hold the values exactly. Both
 * exports widen a compact tensor first. */
NBF_API nbf_status nbf_export_gguf(const nbf_tensor *tensor, int ggml_type, void *out, size_t bytes,
                                   nbf_error *error);

/* The formats that keep codes, scales and zero points apart, with the names of those buffers. FP8,
 * MXFP4, NVFP4 and plain int8 need no scheme: their buffers are an nbf_tensor as they lie. */
typedef enum nbf_scheme {
    NBF_SCHEME_MATMULNBITS = 1, /* B, scales, zero_points, g_idx; 2, 4 or 8 bits */
    NBF_SCHEME_MLX = 2,         /* weight, scales, biases; 1 to 6 or 8 bits */
    NBF_SCHEME_GPTQ = 3,        /* qweight, scales, qzeros, g_idx; 2, 3, 4 or 8 bits */
    NBF_SCHEME_GPTQ_V2 = 4,     /* the same, but its zero points are not stored less one */
    NBF_SCHEME_AWQ = 5,         /* qweight, scales, qzeros in the GEMM layout; 4 bits */
    /* weight_packed, weight_scale, weight_zero_point, weight_g_idx; 1 to 8 bits */
    NBF_SCHEME_COMPRESSED_TENSORS = 6,
    /* The same from its older releases, in which a word holds 32 / bits whole fields. */
    NBF_SCHEME_COMPRESSED_TENSORS_PADDED = 7,
    /* weight, absmax, and quant_map as `table`; 4 bits. Blocks run on from row to row. A nested
     * absmax is a tensor itself, with a table and an added offset: dequantize it first. */
    NBF_SCHEME_BITSANDBYTES = 8,
    /* GPTQ as GPTQModel writes it from 7.0.0 to 7.7.0. But for 3 bits, it takes the ones from a
     * whole word of zero points, so that a 0 borrows from the next. */
    NBF_SCHEME_GPTQ_BORROWING = 9,
    /* The same before 7.0.0, when it took from words at 3 bits too, and not one from each field. */
    NBF_SCHEME_GPTQ_BORROWING_V6 = 10
} nbf_scheme;

typedef struct nbf_buffer {
    nbf_type type;    /* 0 for packed fields and for int32 */
    const void *data; /* NULL if the buffer is absent */
    size_t bytes;
} nbf_buffer;

/* A weight of N output features by K input features in one of those formats. */
typedef struct nbf_foreign {
    size_t size;
    nbf_scheme scheme;
    int bits;
    int64_t n, k;
    int64_t block; /* the group size; 0 for whole rows */
    nbf_buffer codes, scales, offsets, groups;
    void *storage;    /* set by nbf_export_matmulnbits */
    nbf_buffer table; /* the value of each code */
    int word_bits;    /* of GPTQ's qweight and qzeros: 8, 16, 32 (the default) or 64 */
    /* For the borrowing schemes: the width whose ones were taken, or 0 for `bits`. Up to 7.3.1,
     * GPTQModel took those of the model's width from a layer of any other. */
    int64_t model_bits;
} nbf_foreign;

/* Checks the fields and the buffers' sizes as nbf_import does, without reading the buffers. Their
 * shapes are the caller's to check: docs/formats.md has each scheme's. */
NBF_API nbf_status nbf_foreign_check(const nbf_foreign *weight, nbf_error *error);

/* Gives an [N, K] tensor with codes of the weight's own width, which may borrow the buffers. A
 * shuffled g_idx becomes the tensor's `order`; one with uneven groups gives each weight its own
 * scale. */
NBF_API nbf_status nbf_import(const nbf_foreign *weight, nbf_tensor *out, nbf_error *error);

/* Makes the operator's inputs, with f32 scales, from an [N, K] tensor, or returns NBF_DECLINED.
 * Pass the result to nbf_foreign_release. */
NBF_API nbf_status nbf_export_matmulnbits(const nbf_tensor *tensor, nbf_foreign *out,
                                          nbf_error *error);

NBF_API void nbf_foreign_release(nbf_foreign *weight); /* NULL is allowed */

#ifdef __cplusplus
}
#endif
#endif

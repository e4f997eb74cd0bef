/* Describe, quantize, dequantize, fold, slice and join. nibfold.h states the conventions. */
#ifndef NIBFOLD_TENSOR_H
#define NIBFOLD_TENSOR_H

#include <nibfold/base.h>

#ifdef __cplusplus
extern "C" {
#endif

#define NBF_MAX_RANK 8

typedef enum nbf_type {
    NBF_TYPE_DEFAULT = 0, /* the field's comment says what this means; otherwise it is invalid */
    NBF_F32 = 1,
    NBF_F16 = 2,
    NBF_BF16 = 3,
    NBF_I8 = 4,
    NBF_U8 = 5,
    NBF_I4 = 6, /* two's complement */
    NBF_U4 = 7,
    /* The rest are compact: see nbf_tensor_widen. */
    NBF_I1 = 8,
    NBF_U1 = 9,
    NBF_I2 = 10,
    NBF_U2 = 11,
    NBF_I3 = 12,
    NBF_U3 = 13,
    NBF_I5 = 14,
    NBF_U5 = 15,
    NBF_I6 = 16,
    NBF_U6 = 17,
    NBF_I7 = 18,
    NBF_U7 = 19,
    /* Minifloats, as the Open Compute Project defines them. */
    NBF_F4_E2M1 = 20,
    NBF_F8_E4M3 = 21, /* no infinities; 0x7f and 0xff are NaN */
    NBF_F8_E5M2 = 22,
    NBF_F8_E8M0 = 23, /* 2^(code - 127); 255 is NaN */
    /* The scales of GGUF's MXFP4 and NVFP4, which are half of those and have no NaN. */
    NBF_GGUF_E8M0 = 24, /* 2^(code - 128) */
    NBF_GGUF_E4M3 = 25  /* the sign is ignored, 0x7f is 0 and 0xff is 240 */
} nbf_type;

/* The value of a code, where q is the code itself or its entry in the table. Operands are widened
 * to f32, and each operation rounds to f32. */
typedef enum nbf_offset_kind {
    NBF_OFFSET_NONE = 0,       /* scale * q */
    NBF_OFFSET_SUBTRACTED = 1, /* scale * (q - offset) */
    NBF_OFFSET_ADDED = 2       /* scale * q + offset */
} nbf_offset_kind;

/* One value for each block of a tensor, in row-major order of the blocks.
 *
 * `block` is the block's length along each axis, and 0 means the whole axis. The last block of
 * an axis may be short. For an [N, K] weight, {0, 0} is per-tensor, {1, 0} is per-channel and
 * {1, 32} is blockwise, with N * ceil(K / 32) values. */
typedef struct nbf_grid {
    nbf_type type;
    int64_t block[NBF_MAX_RANK];
    const void *data;
    size_t bytes; /* of `data`; if set, it must be what the description needs */
} nbf_grid;

/* Core ML's compressed constants. */
typedef enum nbf_coreml_op {
    NBF_COREML_NONE = 0,
    NBF_COREML_AFFINE = 1,    /* constexpr_affine_dequantize */
    NBF_COREML_BLOCKWISE = 2, /* constexpr_blockwise_shift_scale */
    NBF_COREML_LUT = 3        /* constexpr_lut_to_dense, as of iOS 18 */
} nbf_coreml_op;

/* A dense tensor (f32, f16 or bf16, and no other part) or a quantized one. Codes need a scale,
 * unless they are minifloats or have a table. */
typedef struct nbf_tensor {
    size_t size;
    nbf_type type;
    int rank;                    /* 0 only for a dense scalar */
    int64_t shape[NBF_MAX_RANK]; /* each at least 1 */
    const void *data;
    size_t bytes;    /* of `data`; if set, it must be what the description needs */
    nbf_grid scale;  /* of a float or minifloat type; with a super_scale, of any */
    nbf_grid offset; /* any type; it needs a scale, but need not have its blocks */
    nbf_offset_kind offset_kind;
    /* One axis may be stored out of order, as in GPTQ's act-order: position i of `order_axis`
     * then holds index order[i]. Blocks run over positions. NULL means in order. */
    int order_axis;
    const void *order; /* int32 values */
    /* NULL in a tensor that you describe, which only borrows its buffers. A function that
     * produces a tensor sets this, and every `bytes`; pass the result to nbf_tensor_release.
     * Its `out` may be its input, which then keeps the buffers that it needs and frees the rest. */
    void *storage;

    /* A second level, in f32, f16 or bf16, as in GGUF's K-quants: where it is given, the scale in
     * the formulas above is super_scale * scale, and the offset is super_offset * offset. */
    nbf_grid super_scale, super_offset;
    /* A codebook for unsigned codes of b bits. Each block has 2^b values, in f32, f16, bf16, i8 or
     * u8, so blocks of {0, 0} mean one table for the whole tensor. */
    nbf_grid table;
    /* With a `vector_length` V above 1, each code stands for V neighbours along `vector_axis`, and
     * each entry of a table has V values. `shape` and all blocks still count values, so `data` has
     * a V-th as many codes. V must divide that axis and the table's blocks along it. */
    int vector_length, vector_axis;
    /* The op that can hold the tensor. nbf_from_coreml_* set it, and a fold, slice or concat resets
     * it to NONE if its result no longer fits: nbf_coreml_check says why. It changes no value. */
    nbf_coreml_op coreml_op;
} nbf_tensor;

/* "f32", "i4" and so on; NULL if `type` is not a type. */
NBF_API const char *nbf_type_name(nbf_type type);

/* The bits of one element; 0 if `type` is not a type. */
NBF_API int nbf_type_bits(nbf_type type);

/* Checks a description as every other call does. Of the buffers, only `order` is read. */
NBF_API nbf_status nbf_tensor_check(const nbf_tensor *tensor, nbf_error *error);

/* Copies a tensor and all of its buffers, so that the result borrows nothing. */
NBF_API nbf_status nbf_tensor_copy(const nbf_tensor *tensor, nbf_tensor *out, nbf_error *error);

/* A tensor is wide if all its types are among the first seven and it has no second level and no
 * table; otherwise it is compact. Every function takes both, and only this one widens.
 *
 * This gives a wide tensor with the same values, bit for bit. Codes become 4 or 8 bits, two levels
 * one of f32, minifloat scales bf16, and a single table of int8 values, or a lattice's, the codes
 * themselves. What has no such form becomes dense. The result borrows each buffer that did not
 * change. */
NBF_API nbf_status nbf_tensor_widen(const nbf_tensor *tensor, nbf_tensor *out, nbf_error *error);

/* Frees whatever the tensor owns and resets it to NBF_INIT. NULL is allowed. */
NBF_API void nbf_tensor_release(nbf_tensor *tensor);

/* Core ML's constexpr_blockwise_shift_scale and constexpr_affine_dequantize. Each argument is
 * the op's input as a plain array: type, rank, shape and data. The result borrows them all.
 * `offset` and `zero_point` may be NULL. */
NBF_API nbf_status nbf_from_coreml_blockwise(const nbf_tensor *data, const nbf_tensor *scale,
                                             const nbf_tensor *offset, nbf_tensor *out,
                                             nbf_error *error);
NBF_API nbf_status nbf_from_coreml_affine(const nbf_tensor *data, const nbf_tensor *scale,
                                          const nbf_tensor *zero_point, int axis, nbf_tensor *out,
                                          nbf_error *error);

/* constexpr_lut_to_dense, likewise. `vector_axis` counts only if the lut's last axis is over 1. */
NBF_API nbf_status nbf_from_coreml_lut(const nbf_tensor *indices, const nbf_tensor *lut,
                                       int vector_axis, nbf_tensor *out, nbf_error *error);

/* NBF_OK if one `op` can hold the tensor's buffers as they are, and otherwise NBF_DECLINED. */
NBF_API nbf_status nbf_coreml_check(const nbf_tensor *tensor, nbf_coreml_op op, nbf_error *error);

typedef struct nbf_quantize_options {
    size_t size;
    nbf_type type;       /* of the codes: any integer type */
    nbf_type scale_type; /* default f32 */
    /* NONE is symmetric; unsigned codes then get their midpoint as one offset for the tensor.
     * SUBTRACTED gives each block an integer zero point, and ADDED an offset in `scale_type`. */
    nbf_offset_kind offset_kind;
    int64_t block[NBF_MAX_RANK]; /* as in nbf_grid */
    /* Tries several scales and offsets for each block, which takes a few times as long. No block's
     * squared error grows, but its extreme values may be clipped. */
    bool search;
} nbf_quantize_options;

/* Rounds a dense, finite tensor to the nearest codes, ties to even. Without `search`, nothing is
 * clipped: every value ends within half a scale of its original. Every CPU gives the same bits. */
NBF_API nbf_status nbf_quantize(const nbf_tensor *dense, const nbf_quantize_options *options,
                                nbf_tensor *out, nbf_error *error);

/* Writes every value of any tensor to `out`, which has room for `bytes`. `type` is f32, or f16
 * or bf16 for the f32 values rounded once more. */
NBF_API nbf_status nbf_dequantize(const nbf_tensor *tensor, nbf_type type, void *out, size_t bytes,
                                  nbf_error *error);

/* What each op takes in `args`. Negative axes count from the end. */
typedef enum nbf_shape_op_kind {
    NBF_TRANSPOSE = 1,   /* for each output axis, the input axis */
    NBF_EXPAND_DIMS = 2, /* the places of the new axes in the output */
    NBF_SQUEEZE = 3,     /* the axes to remove; an empty list removes none */
    NBF_SQUEEZE_ALL = 4, /* nothing: every axis of length 1 goes */
    NBF_RESHAPE = 5      /* the new shape, with at most one -1 */
} nbf_shape_op_kind;

typedef enum nbf_dialect {
    NBF_DIALECT_NUMPY = 0, /* squeezing a longer axis and a 0 in a reshape are errors */
    /* From iOS 17. Squeeze keeps a longer axis; a 0 copies a length, lined up from the right. */
    NBF_DIALECT_COREML = 1,
    NBF_DIALECT_COREML_IOS16 = 2, /* the same, but a 0 needs equal ranks */
    NBF_DIALECT_ONNX = 3          /* a 0 copies a length, lined up from the left */
} nbf_dialect;

typedef struct nbf_shape_op {
    size_t size;
    nbf_shape_op_kind kind;
    nbf_dialect dialect;
    size_t count;
    int64_t args[NBF_MAX_RANK];
} nbf_shape_op;

/* Applies `count` ops to the codes and every grid of `tensor`. The result dequantizes, bit for
 * bit, to what the ops make of the dequantized tensor, and keeps every type. Its buffers are in
 * Core ML's and ONNX's packing.
 *
 * Only a transpose moves data, and consecutive ones move it once. The result borrows each buffer
 * that did not move, so `tensor`'s buffers must outlive it; nbf_tensor_copy cuts that tie.
 *
 * Returns NBF_DECLINED if the blocks of the final shape would not be rectangular, if a ragged or
 * out-of-order axis would be split or merged, if the vector of a code would not stay along one
 * axis, or if a quantized tensor would become a scalar. */
NBF_API nbf_status nbf_fold(const nbf_tensor *tensor, const nbf_shape_op *ops, size_t count,
                            nbf_tensor *out, nbf_error *error);

/* Takes `count` indices of `axis`, from `first` on. A negative axis counts from the end. As in a
 * fold, values are kept bit for bit and so are types, and the result borrows what need not move:
 * that may be a stretch of a buffer, as in a slice of the first axis.
 *
 * Returns NBF_DECLINED if a block or the vector of a code would be cut. A grid with one block along
 * the axis is kept and never cut, and a slice may end anywhere in a short last block. On an axis
 * that is out of order, this applies to the positions that hold the indices. */
NBF_API nbf_status nbf_slice(const nbf_tensor *tensor, int axis, int64_t first, int64_t count,
                             nbf_tensor *out, nbf_error *error);

/* Joins `count` tensors along `axis`, likewise; their other lengths must agree. `out` may be one of
 * them. The result borrows each buffer that serves as it is, such as a table that all share.
 *
 * Where pieces have one block along the axis, equal entries stay one block, and others are repeated
 * on a finer grid. Returns NBF_DECLINED if the pieces differ in a type, in the kind of offset, in
 * vectors, in their other blocks or in the order of another axis, or if one would start within a
 * block. */
NBF_API nbf_status nbf_concat(const nbf_tensor *const *tensors, size_t count, int axis,
                              nbf_tensor *out, nbf_error *error);

#ifdef __cplusplus
}
#endif
#endif

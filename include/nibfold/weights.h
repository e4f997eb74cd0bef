/* Turn a rank-2 tensor into weights for nbf_matmul. nibfold.h states the conventions. */
#ifndef NIBFOLD_WEIGHTS_H
#define NIBFOLD_WEIGHTS_H

#include <nibfold/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Packed bytes work at any address, and are fastest at a multiple of this. */
#define NBF_ALIGNMENT 64

/* Interleaved weights keep this many rows together. */
#define NBF_ROW_GROUP 16

/* N output features by K input features. Only nbf_weights_write_gguf changes them, so threads may
 * share them. */
typedef struct nbf_weights nbf_weights;

typedef enum nbf_orientation {
    NBF_NK = 0, /* the tensor is [N, K], as in torch.nn.Linear */
    NBF_KN = 1  /* it is mirrored, [K, N], as in x @ W */
} nbf_orientation;

typedef struct nbf_weights_options {
    size_t size;
    nbf_orientation orientation;
} nbf_weights_options;

/* Packs any valid rank-2 tensor, exactly, at its own size. The tensor may be freed afterwards.
 *
 * The fast, interleaved layout needs scales and offsets that are constant along whole rows or
 * runs of K that are a multiple of 16, and tables likewise, with one finite value for a code. Any
 * other tensor is copied as it lies and runs on the direct kernels. `options` may be NULL, here and
 * below. */
NBF_API nbf_status nbf_weights_pack(const nbf_tensor *tensor, const nbf_weights_options *options,
                                    nbf_weights **out, nbf_error *error);

/* The same in your own memory: ask for the size, pack, then open. The bytes hold no pointers and
 * are the same on every CPU, so they may be saved, and every later release opens them. */
NBF_API nbf_status nbf_weights_packed_size(const nbf_tensor *tensor,
                                           const nbf_weights_options *options, size_t *bytes,
                                           nbf_error *error);
NBF_API nbf_status nbf_weights_pack_into(const nbf_tensor *tensor,
                                         const nbf_weights_options *options, void *packed,
                                         size_t bytes, nbf_error *error);

/* A lattice type (IQ1, IQ2, IQ3) keeps its blocks, and so its size, unless this is added to its
 * number in the next three functions. Then it is expanded as nbf_import_gguf does it, which is
 * faster and larger. Products have the same bits. For any other type it changes nothing. */
#define NBF_GGUF_EXPANDED 0x10000

/* nbf_import_gguf and nbf_weights_pack in one pass, with no tensor in between. `data` is N
 * rows of K values, in blocks of ggml's type number `ggml_type`. */
NBF_API nbf_status nbf_weights_pack_gguf(int ggml_type, int64_t n, int64_t k, const void *data,
                                         size_t bytes, nbf_weights **out, nbf_error *error);

/* The same in your own memory, for blocks that come in pieces: ask for the size, create, then
 * write. `packed` must outlive `*out`. Rows have no defined values until they are written. */
NBF_API nbf_status nbf_weights_packed_size_gguf(int ggml_type, int64_t n, int64_t k, size_t *bytes,
                                                nbf_error *error);
NBF_API nbf_status nbf_weights_create_gguf(int ggml_type, int64_t n, int64_t k, void *packed,
                                           size_t bytes, nbf_weights **out, nbf_error *error);

/* Write or read any bytes of the blocks, for a handle from nbf_weights_pack_gguf or _create_gguf.
 * Neither allocates. Writing is fastest in whole groups of NBF_ROW_GROUP rows, and threads may
 * write to different groups at once, while nothing else uses the weights. Bytes come back as they
 * were written, except that one of TQ1_0 becomes the least that has its digits, as ggml writes it.
 */
NBF_API nbf_status nbf_weights_write_gguf(nbf_weights *weights, size_t offset, const void *data,
                                          size_t bytes, nbf_error *error);
NBF_API nbf_status nbf_weights_read_gguf(const nbf_weights *weights, size_t offset, void *out,
                                         size_t bytes, nbf_error *error);

/* Checks the header and uses `packed` in place. It is never written, and must outlive `*out`. */
NBF_API nbf_status nbf_weights_open(const void *packed, size_t bytes, nbf_weights **out,
                                    nbf_error *error);

/* Uses a tensor as it lies: on the direct kernels, or if it is compact and regular, in place. Its
 * buffers must outlive `*out`. Between calls you may change what they hold, except for `order`. */
NBF_API nbf_status nbf_weights_borrow(const nbf_tensor *tensor, const nbf_weights_options *options,
                                      nbf_weights **out, nbf_error *error);

/* Uses GGUF's blocks in place, as they lie in a mapped file. They must outlive `*out`, and may
 * change between calls. Products have the bits that nbf_weights_pack_gguf would give them in the
 * integer precisions. F32, F16 and BF16 run on the direct kernels. */
NBF_API nbf_status nbf_weights_borrow_gguf(int ggml_type, int64_t n, int64_t k, const void *data,
                                           size_t bytes, nbf_weights **out, nbf_error *error);

/* Rows `first` to `first + count - 1` of the [N, K] weight, as weights of their own. Nothing is
 * copied, so `weights` must outlive `*out`. NBF_DECLINED if the rows are stored out of order. */
NBF_API nbf_status nbf_weights_view(const nbf_weights *weights, int64_t first, int64_t count,
                                    nbf_weights **out, nbf_error *error);

/* The view of one expert, in a stack of `experts` that have the same number of rows. */
NBF_API nbf_status nbf_weights_expert(const nbf_weights *stack, int64_t experts, int64_t index,
                                      nbf_weights **out, nbf_error *error);

typedef struct nbf_weights_info {
    size_t size;
    int64_t n, k;
    /* This and the next: as nbf_weights_unpack gives them; 0 where there is none. */
    nbf_type type, scale_type, offset_type;
    nbf_offset_kind offset_kind;
    int64_t block_n, block_k; /* the weights that share a scale */
    bool interleaved;         /* false if the direct kernels run */
    const void *packed; /* what nbf_weights_open takes; NULL for a borrowed tensor or a view */
    size_t bytes;       /* of `packed` or the borrowed buffers, or a view's share of them */
    bool has_table;
    int64_t super_block_k; /* the weights along K that share a super_scale, or 0 */
} nbf_weights_info;

NBF_API nbf_status nbf_weights_describe(const nbf_weights *weights, nbf_weights_info *info,
                                        nbf_error *error);

/* Writes rows `first` to `first + count - 1` of the [N, K] weight as nbf_dequantize would. With
 * this, one copy of a tied embedding serves both the lookup and the output layer. */
NBF_API nbf_status nbf_weights_read_rows(const nbf_weights *weights, int64_t first, int64_t count,
                                         nbf_type type, void *out, size_t bytes, nbf_error *error);

/* Gives the weights back as a tensor that lies as `orientation` says and borrows nothing. It has
 * the values of the tensor that was packed, though its grids may be finer, and of wider types. A
 * view of weights that are not interleaved is declined if nbf_slice would decline it. */
NBF_API nbf_status nbf_weights_unpack(const nbf_weights *weights, nbf_orientation orientation,
                                      nbf_tensor *out, nbf_error *error);

NBF_API void nbf_weights_destroy(nbf_weights *weights); /* NULL is allowed */

#ifdef __cplusplus
}
#endif
#endif

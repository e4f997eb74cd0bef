/* y[M, N] = x[M, K] * W^T + bias. nibfold.h states the conventions.
 *
 * The threads, the pool and the caller's floating-point mode never change a bit of y. On
 * interleaved weights in the integer precisions, neither do the other rows of x, nor the CPU. */
#ifndef NIBFOLD_MATMUL_H
#define NIBFOLD_MATMUL_H

#include <nibfold/weights.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The lowest precision allowed for x. Dense and FP8 weights and the direct kernels use f32, but see
 * NBF_MATMUL_BF16. So do tables, but for a single one of at most 16 entries, with no offsets, that
 * is int8 times a power of two.
 *
 * The errors are those of Gaussian activations. An outlier sets the scale of its whole block and
 * so raises them: with outliers of 1000 times the rest, up to 0.4 in int8 and 3e-3 in int16. */
typedef enum nbf_precision {
    NBF_PRECISION_F32 = 0,   /* x as it is: relative error under 1e-6 */
    NBF_PRECISION_INT16 = 1, /* 16 bits and a scale per block: under 1e-4 */
    NBF_PRECISION_INT8 = 2   /* 8 bits and a scale per block: about 5e-3 */
} nbf_precision;

/* "f32", "int16" or "int8"; NULL past the last value. */
NBF_API const char *nbf_precision_name(nbf_precision precision);

/* Instruction sets. The values do not rank them. */
typedef enum nbf_isa {
    NBF_ISA_BEST = 0,
    NBF_ISA_SCALAR = 1,   /* the definition, in plain C */
    NBF_ISA_PORTABLE = 2, /* the NEON kernels through SIMDe */
    NBF_ISA_AVX2 = 3,
    NBF_ISA_AVX_VNNI = 4,
    NBF_ISA_AVX512_VL = 5, /* VNNI on 256 bits */
    NBF_ISA_AVX512 = 6,    /* VNNI on 512 bits */
    NBF_ISA_NEON = 7,
    NBF_ISA_NEON_DOTPROD = 8,
    NBF_ISA_NEON_I8MM = 9
} nbf_isa;

/* "avx2", "neon-dotprod" and so on; NULL past the last value. */
NBF_API const char *nbf_isa_name(nbf_isa isa);

/* Whether this build has kernels for `isa` and this CPU can run them. */
NBF_API bool nbf_isa_available(nbf_isa isa);

/* What NBF_ISA_BEST stands for here. */
NBF_API nbf_isa nbf_isa_best(void);

/* A thread pool. It must have the effect of `for (i = 0; i < count; i++) task(job, i);`, with the
 * calls in any order and on any threads, and return when all have ended. */
typedef void nbf_task_fn(void *job, size_t index);
typedef void nbf_parallel_for_fn(void *pool, nbf_task_fn *task, void *job, size_t count);

typedef enum nbf_matmul_flag {
    /* In int8, on weights like GGUF's K-quants and IQ types but IQ4_NL, lets the 256 activations of
     * a super-block share one scale, as ggml does, whatever `activation_block` says. That is
     * faster, and about a third less accurate. All such weights can share their activations. Other
     * products ignore it. */
    NBF_MATMUL_SUPER_BLOCKS = 1,
    /* In int8, on packed bf16 weights, lets x be rounded to bf16 if it has several rows and the CPU
     * multiplies those. The error is about 2e-3, subnormal values count as zero, and the bits
     * depend on the CPU. The plan then says int8, and its kernel's name bf16. */
    NBF_MATMUL_BF16 = 2
} nbf_matmul_flag;

typedef struct nbf_matmul_args {
    size_t size;
    int64_t m; /* may be 0 */
    const void *x;
    void *y;
    const void *bias;                   /* N values, or NULL */
    int64_t x_stride, y_stride;         /* from row to row; default K and N */
    nbf_type x_type, y_type, bias_type; /* f32 (default), f16 or bf16 */
    bool accumulate;                    /* add the result to y */

    nbf_precision precision;
    /* The most activations that may share a scale: 16, 32 (default), 64, 128 or 256. It is halved
     * until it divides the weight's block. Longer is faster and less accurate. */
    int activation_block;
    nbf_isa isa;

    /* The most threads to use: small products use fewer, and so does OpenMP while the cores are
     * busy. The default is nbf_usable_cores(), and at most 64. Without a pool, OMP_NUM_THREADS
     * overrides that; without OpenMP too, all work runs on the calling thread. */
    int threads;
    nbf_parallel_for_fn *parallel_for; /* replaces OpenMP */
    void *pool;

    /* Holds the prepared activations. Its contents need no initializing. Calls that run at the
     * same time need one each, unless all of them reuse activations. */
    void *workspace;
    size_t workspace_bytes;
    /* Ignores x and uses the activations that an earlier call left in the workspace. They fit if
     * the plans of the two calls have the same `activation_key`; otherwise this call fails. */
    bool reuse_activations;

    uint64_t flags; /* a set of nbf_matmul_flag */
} nbf_matmul_args;

typedef struct nbf_matmul_plan {
    size_t size;
    size_t workspace_bytes; /* never falls as m grows, and does not depend on the threads */
    char kernel[48];        /* its name, such as "q4-int8-avx2" */
    nbf_isa isa;            /* this and the next three are what will really be used */
    nbf_precision precision;
    int activation_block; /* 0 in f32 */
    int threads;
    size_t prepare_tasks, multiply_tasks;
    uint64_t activation_key;
    size_t group_tasks, sum_tasks; /* only with a routing: see layers.h */
} nbf_matmul_plan;

/* Says what nbf_matmul would do. x, y, bias and the workspace are not looked at. */
NBF_API nbf_status nbf_matmul_query(const nbf_weights *weights, const nbf_matmul_args *args,
                                    nbf_matmul_plan *plan, nbf_error *error);

/* Allocates nothing. y may overlap x, but not the bias or the workspace. A NaN or an infinity in
 * a row of x makes that row of y non-finite, and no other. */
NBF_API nbf_status nbf_matmul(const nbf_weights *weights, const nbf_matmul_args *args,
                              nbf_error *error);

typedef enum nbf_stage {
    NBF_STAGE_PREPARE = 0,
    NBF_STAGE_MULTIPLY = 1,
    NBF_STAGE_GROUP = 2, /* this and the next are only for layers.h */
    NBF_STAGE_SUM = 3
} nbf_stage;

/* nbf_matmul in pieces, for workers that are already inside the op. Run each of the plan's
 * prepare tasks once, wait for all of them, then run each multiply task once. Give the query and
 * every task the same `args`, with `threads` set to the number of workers. Tasks get shorter as
 * their index grows, so deal them out in turn, or better, draw them from a shared counter. */
NBF_API nbf_status nbf_matmul_task(const nbf_weights *weights, const nbf_matmul_args *args,
                                   nbf_stage stage, size_t index, nbf_error *error);

#ifdef __cplusplus
}
#endif
#endif

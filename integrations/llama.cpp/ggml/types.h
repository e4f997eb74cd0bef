/* The types and numbers that every ggml we know has in common, under ggml's names. */
#ifndef NBF_LLAMA_GGML_TYPES_H
#define NBF_LLAMA_GGML_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { GGML_MAX_SRC = 10, GGML_N_TASKS_MAX = -1 };
enum { GGML_TENSOR_FLAG_INPUT = 1, GGML_TENSOR_FLAG_OUTPUT = 2 };
enum ggml_op { GGML_OP_NONE }; /* the others are numbered anew every few weeks */
enum ggml_type { GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_I8 = 24, GGML_TYPE_I32 = 26 };
enum ggml_status { GGML_STATUS_ALLOC_FAILED = -2, GGML_STATUS_FAILED, GGML_STATUS_SUCCESS };
enum ggml_log_level { GGML_LOG_LEVEL_WARN = 3, GGML_LOG_LEVEL_ERROR };
enum ggml_backend_buffer_usage { GGML_BACKEND_BUFFER_USAGE_WEIGHTS = 1 };
enum ggml_backend_dev_type {
    GGML_BACKEND_DEVICE_TYPE_CPU,
    GGML_BACKEND_DEVICE_TYPE_GPU,
    GGML_BACKEND_DEVICE_TYPE_IGPU
};

/* Room for any of the structs whose members interface.h places. */
typedef struct record {
    void *words[32];
} record;

typedef record *ggml_backend_reg_t, *ggml_backend_dev_t, *ggml_backend_buffer_type_t,
    *ggml_backend_buffer_t, *ggml_backend_t;

/* It is passed by value. In each of our ABIs, a function that takes a shorter one reads its start.
 */
struct ggml_backend_buffer_i {
    record table;
};

typedef struct ggml_tensor {
    enum ggml_type type;
    ggml_backend_buffer_t buffer;
    int64_t ne[4]; /* lengths, from the innermost axis out */
    size_t nb[4];  /* strides, in bytes */
    enum ggml_op op;
    int32_t op_params[16], flags;
    struct ggml_tensor *src[GGML_MAX_SRC], *view_src;
    size_t view_offs;
    void *data;
    char name[64];
    void *extra;
    char padding[8];
} ggml_tensor;

/* Only its start. */
typedef struct ggml_cgraph {
    int size, n_nodes, n_leafs;
    ggml_tensor **nodes;
} ggml_cgraph;

typedef void (*ggml_custom_op_t)(ggml_tensor *op, int thread, int threads, void *context);

struct ggml_custom_op_params {
    ggml_custom_op_t fun;
    int n_tasks;
    void *userdata;
};

struct ggml_context;

struct ggml_init_params {
    size_t mem_size;
    void *mem_buffer;
    bool no_alloc;
};

#endif

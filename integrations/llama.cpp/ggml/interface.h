/* All that we use of ggml's functions and of its private structs, in every version that we know.
 * tests/integrations/llama.cpp/facts.c holds this, and types.h, to each version's own headers. */
#ifndef NBF_LLAMA_GGML_INTERFACE_H
#define NBF_LLAMA_GGML_INTERFACE_H

/* The structs have three layouts: those of ggml 0.9, of 0.10 to 0.25, and of 1.0. */
enum { LAYOUTS = 3 };
#define API_VERSIONS {2, 2, 3}

// clang-format off

/* X(our name, struct, member, type, its place in each layout). Places count pointers. */
#define GGML_MEMBERS(X) \
    X(REG_NAME, ggml_backend_reg, iface.get_name, const char *(*)(ggml_backend_reg_t), 1, 1, 1) \
    X(REG_DEVICE_COUNT, ggml_backend_reg, iface.get_device_count, size_t (*)(ggml_backend_reg_t), 2, 2, 2) \
    X(REG_FIND, ggml_backend_reg, iface.get_proc_address, void *(*)(ggml_backend_reg_t, const char *), 4, 4, 4) \
    \
    X(DEVICE_INIT, ggml_backend_device, iface.init_backend, ggml_backend_t (*)(ggml_backend_dev_t, const char *), 5, 5, 5) \
    X(DEVICE_SUPPORTS_OP, ggml_backend_device, iface.supports_op, bool (*)(ggml_backend_dev_t, const ggml_tensor *), 9, 9, 9) \
    X(DEVICE_SUPPORTS_TYPE, ggml_backend_device, iface.supports_buft, bool (*)(ggml_backend_dev_t, ggml_backend_buffer_type_t), 10, 10, 10) \
    X(DEVICE_REG, ggml_backend_device, reg, ggml_backend_reg_t, 15, 15, 15) \
    \
    X(TYPE_NAME, ggml_backend_buffer_type, iface.get_name, const char *(*)(ggml_backend_buffer_type_t), 0, 0, 0) \
    X(TYPE_ALLOCATE, ggml_backend_buffer_type, iface.alloc_buffer, ggml_backend_buffer_t (*)(ggml_backend_buffer_type_t, size_t), 1, 1, 1) \
    X(TYPE_ALIGNMENT, ggml_backend_buffer_type, iface.get_alignment, size_t (*)(ggml_backend_buffer_type_t), 2, 2, 3) \
    X(TYPE_ROOM, ggml_backend_buffer_type, iface.get_alloc_size, size_t (*)(ggml_backend_buffer_type_t, const ggml_tensor *), 4, 4, 5) \
    X(TYPE_IS_HOST, ggml_backend_buffer_type, iface.is_host, bool (*)(ggml_backend_buffer_type_t), 5, 5, 7) \
    X(TYPE_DEVICE, ggml_backend_buffer_type, device, ggml_backend_dev_t, 6, 6, 8) \
    \
    X(BUFFER_FREE, ggml_backend_buffer, iface.free_buffer, void (*)(ggml_backend_buffer_t), 0, 0, 0) \
    X(BUFFER_BASE, ggml_backend_buffer, iface.get_base, void *(*)(ggml_backend_buffer_t), 1, 1, 1) \
    X(BUFFER_INIT_TENSOR, ggml_backend_buffer, iface.init_tensor, enum ggml_status (*)(ggml_backend_buffer_t, ggml_tensor *), 2, 2, 2) \
    X(BUFFER_FILL, ggml_backend_buffer, iface.memset_tensor, void (*)(ggml_backend_buffer_t, ggml_tensor *, uint8_t, size_t, size_t), 3, 3, 3) \
    X(BUFFER_SET, ggml_backend_buffer, iface.set_tensor, void (*)(ggml_backend_buffer_t, ggml_tensor *, const void *, size_t, size_t), 4, 4, 4) \
    X(BUFFER_GET, ggml_backend_buffer, iface.get_tensor, void (*)(ggml_backend_buffer_t, const ggml_tensor *, void *, size_t, size_t), 5, 5, 5) \
    X(BUFFER_CLEAR, ggml_backend_buffer, iface.clear, void (*)(ggml_backend_buffer_t, uint8_t), 7, 9, 9) \
    X(BUFFER_RESET, ggml_backend_buffer, iface.reset, void (*)(ggml_backend_buffer_t), 8, 10, 10) \
    X(BUFFER_TYPE, ggml_backend_buffer, buft, ggml_backend_buffer_type_t, 9, 11, 14) \
    X(BUFFER_CONTEXT, ggml_backend_buffer, context, void *, 10, 12, 15) \
    X(BUFFER_SIZE, ggml_backend_buffer, size, size_t, 11, 13, 16) \
    \
    X(BACKEND_FREE, ggml_backend, iface.free, void (*)(ggml_backend_t), 2, 2, 2) \
    X(BACKEND_MAKE_PLAN, ggml_backend, iface.graph_plan_create, void *(*)(ggml_backend_t, const ggml_cgraph *), 7, 9, 9) \
    X(BACKEND_FREE_PLAN, ggml_backend, iface.graph_plan_free, void (*)(ggml_backend_t, void *), 8, 10, 10) \
    X(BACKEND_COMPUTE_PLAN, ggml_backend, iface.graph_plan_compute, enum ggml_status (*)(ggml_backend_t, void *), 10, 12, 12) \
    X(BACKEND_COMPUTE, ggml_backend, iface.graph_compute, enum ggml_status (*)(ggml_backend_t, ggml_cgraph *), 11, 13, 13) \
    X(BACKEND_OPTIMIZE, ggml_backend, iface.graph_optimize, void (*)(/* a back end, a graph, and later more */), 14, 16, 16) \
    X(BACKEND_DEVICE, ggml_backend, device, ggml_backend_dev_t, 15, 17, 17) \
    X(BACKEND_CONTEXT, ggml_backend, context, void *, 16, 18, 18)

/* X(result, name, parameters) */
#define GGML_FUNCTIONS(X) \
    X(void, ggml_log_internal, (enum ggml_log_level, const char *, ...)) \
    X(const char *, ggml_version, (void)) \
    X(const char *, ggml_op_name, (enum ggml_op)) \
    X(const char *, ggml_type_name, (enum ggml_type)) \
    X(size_t, ggml_type_size, (enum ggml_type)) \
    X(int64_t, ggml_blck_size, (enum ggml_type)) \
    X(size_t, ggml_row_size, (enum ggml_type, int64_t)) \
    X(size_t, ggml_nbytes, (const ggml_tensor *)) \
    X(int64_t, ggml_nelements, (const ggml_tensor *)) \
    X(int64_t, ggml_nrows, (const ggml_tensor *)) \
    X(bool, ggml_is_empty, (const ggml_tensor *)) \
    X(bool, ggml_is_vector, (const ggml_tensor *)) \
    X(bool, ggml_is_contiguous, (const ggml_tensor *)) \
    X(bool, ggml_is_contiguous_rows, (const ggml_tensor *)) \
    X(bool, ggml_are_same_shape, (const ggml_tensor *, const ggml_tensor *)) \
    X(size_t, ggml_backend_dev_count, (void)) \
    X(ggml_backend_dev_t, ggml_backend_dev_get, (size_t)) \
    X(ggml_backend_dev_t, ggml_backend_dev_by_type, (enum ggml_backend_dev_type)) \
    X(ggml_backend_dev_t, ggml_backend_reg_dev_get, (ggml_backend_reg_t, size_t)) \
    X(enum ggml_backend_dev_type, ggml_backend_dev_type, (ggml_backend_dev_t)) \
    X(ggml_backend_reg_t, ggml_backend_dev_backend_reg, (ggml_backend_dev_t)) \
    X(bool, ggml_backend_dev_supports_op, (ggml_backend_dev_t, const ggml_tensor *)) \
    X(bool, ggml_backend_dev_offload_op, (ggml_backend_dev_t, const ggml_tensor *)) \
    X(ggml_backend_buffer_type_t, ggml_backend_cpu_buffer_type, (void)) \
    X(ggml_backend_buffer_t, ggml_backend_buffer_init, (ggml_backend_buffer_type_t, struct ggml_backend_buffer_i, void *, size_t)) \
    X(ggml_backend_buffer_type_t, ggml_backend_buffer_get_type, (ggml_backend_buffer_t)) \
    X(size_t, ggml_backend_buffer_get_size, (ggml_backend_buffer_t)) \
    X(enum ggml_backend_buffer_usage, ggml_backend_buffer_get_usage, (ggml_backend_buffer_t)) \
    X(bool, ggml_backend_buffer_is_host, (ggml_backend_buffer_t)) \
    X(enum ggml_status, ggml_backend_graph_compute_async, (ggml_backend_t, ggml_cgraph *)) \
    X(void, ggml_backend_free, (ggml_backend_t)) \
    /* The rest only show where ggml keeps things. */ \
    X(size_t, ggml_tensor_overhead, (void)) \
    X(struct ggml_context *, ggml_init, (struct ggml_init_params)) \
    X(void, ggml_free, (struct ggml_context *)) \
    X(ggml_tensor *, ggml_new_tensor_2d, (struct ggml_context *, enum ggml_type, int64_t, int64_t)) \
    X(ggml_tensor *, ggml_view_1d, (struct ggml_context *, ggml_tensor *, int64_t, size_t)) \
    X(ggml_tensor *, ggml_custom_4d, (struct ggml_context *, enum ggml_type, int64_t, int64_t, int64_t, int64_t, ggml_tensor **, int, ggml_custom_op_t, int, void *)) \
    X(const char *, ggml_get_name, (const ggml_tensor *)) \
    X(void *, ggml_get_data, (const ggml_tensor *)) \
    X(void, ggml_set_output, (ggml_tensor *)) \
    X(ggml_cgraph *, ggml_new_graph_custom, (struct ggml_context *, size_t, bool)) \
    X(void, ggml_build_forward_expand, (ggml_cgraph *, ggml_tensor *)) \
    X(ggml_tensor **, ggml_graph_nodes, (ggml_cgraph *)) \
    X(const char *, ggml_backend_reg_name, (ggml_backend_reg_t)) \
    X(size_t, ggml_backend_reg_dev_count, (ggml_backend_reg_t)) \
    X(void *, ggml_backend_reg_get_proc_address, (ggml_backend_reg_t, const char *)) \
    X(ggml_backend_t, ggml_backend_dev_init, (ggml_backend_dev_t, const char *)) \
    X(bool, ggml_backend_dev_supports_buft, (ggml_backend_dev_t, ggml_backend_buffer_type_t)) \
    X(const char *, ggml_backend_buft_name, (ggml_backend_buffer_type_t)) \
    X(ggml_backend_buffer_t, ggml_backend_buft_alloc_buffer, (ggml_backend_buffer_type_t, size_t)) \
    X(size_t, ggml_backend_buft_get_alignment, (ggml_backend_buffer_type_t)) \
    X(size_t, ggml_backend_buft_get_alloc_size, (ggml_backend_buffer_type_t, const ggml_tensor *)) \
    X(bool, ggml_backend_buft_is_host, (ggml_backend_buffer_type_t)) \
    X(ggml_backend_dev_t, ggml_backend_buft_get_device, (ggml_backend_buffer_type_t)) \
    X(void *, ggml_backend_buffer_get_base, (ggml_backend_buffer_t)) \
    X(enum ggml_status, ggml_backend_buffer_init_tensor, (ggml_backend_buffer_t, ggml_tensor *)) \
    X(void, ggml_backend_buffer_clear, (ggml_backend_buffer_t, uint8_t)) \
    X(void, ggml_backend_buffer_reset, (ggml_backend_buffer_t)) \
    X(void, ggml_backend_buffer_free, (ggml_backend_buffer_t)) \
    X(void, ggml_backend_tensor_memset, (ggml_tensor *, uint8_t, size_t, size_t)) \
    X(void, ggml_backend_tensor_set, (ggml_tensor *, const void *, size_t, size_t)) \
    X(void, ggml_backend_tensor_get, (const ggml_tensor *, void *, size_t, size_t)) \
    X(ggml_backend_dev_t, ggml_backend_get_device, (ggml_backend_t)) \
    X(void *, ggml_backend_graph_plan_create, (ggml_backend_t, ggml_cgraph *)) \
    X(void, ggml_backend_graph_plan_free, (ggml_backend_t, void *)) \
    X(enum ggml_status, ggml_backend_graph_plan_compute, (ggml_backend_t, void *))

// clang-format on

#endif

/* What programs built against earlier headers rely on. Entries may be added, and a size-tagged
 * struct may grow; nothing else here may change. */
#include "tests/support/test.h"

typedef struct fact {
    const char *name;
    size_t now, released;
} fact;

#define AT(type, field, offset) {#type "." #field, offsetof(type, field), offset}
#define IS(name, value) {#name, name, value}

// clang-format off
static const fact fixed[] = {
    AT(nbf_error, status, 8), AT(nbf_error, message, 12), AT(nbf_buffer, type, 0),
    AT(nbf_buffer, data, 8), AT(nbf_buffer, bytes, 16), AT(nbf_foreign, scheme, 8),
    AT(nbf_foreign, bits, 12), AT(nbf_foreign, n, 16), AT(nbf_foreign, k, 24),
    AT(nbf_foreign, block, 32), AT(nbf_foreign, codes, 40), AT(nbf_foreign, scales, 64),
    AT(nbf_foreign, offsets, 88), AT(nbf_foreign, groups, 112), AT(nbf_foreign, storage, 136),
    AT(nbf_executor_options, direct, 8), AT(nbf_executor_options, precision, 12),
    AT(nbf_executor_options, activation_block, 16), AT(nbf_executor_options, isa, 20),
    AT(nbf_executor_options, threads, 24), AT(nbf_executor_options, parallel_for, 32),
    AT(nbf_executor_options, pool, 40), AT(nbf_opaque, label, 8), AT(nbf_opaque, operands, 16),
    AT(nbf_opaque, operand_count, 24), AT(nbf_opaque, rank, 32), AT(nbf_opaque, shape, 40),
    AT(nbf_opaque, user, 104), AT(nbf_opaque, run, 112), AT(nbf_finding, pass, 8),
    AT(nbf_finding, rewrote, 12), AT(nbf_finding, value, 16), AT(nbf_finding, text, 24),
    AT(nbf_node, kind, 8), AT(nbf_node, name, 16), AT(nbf_node, label, 24),
    AT(nbf_node, operands, 32), AT(nbf_node, operand_count, 40), AT(nbf_node, rank, 48),
    AT(nbf_node, shape, 56), AT(nbf_node, is_output, 120), AT(nbf_node, transpose_x, 121),
    AT(nbf_node, transpose_y, 122), AT(nbf_node, op_kind, 124), AT(nbf_node, op_count, 128),
    AT(nbf_node, op_args, 136), AT(nbf_node, user, 200),
    AT(nbf_model_options, force_orientation, 8), AT(nbf_model_options, orientation, 12),
    AT(nbf_model_entry, name, 8), AT(nbf_model_entry, file, 16), AT(nbf_model_entry, format, 24),
    AT(nbf_model_entry, rank, 32), AT(nbf_model_entry, shape, 40), AT(nbf_model_entry, type, 104),
    AT(nbf_model_entry, block, 112), AT(nbf_model_entry, role, 120),
    AT(nbf_model_entry, orientation, 124), AT(nbf_model_entry, orientation_reason, 128),
    AT(nbf_model_entry, packed, 136), AT(nbf_model_entry, status, 140),
    AT(nbf_model_entry, problem, 144), AT(nbf_model_entry, array, 152),
    AT(nbf_model_entry, bytes, 160), AT(nbf_matmul_args, m, 8), AT(nbf_matmul_args, x, 16),
    AT(nbf_matmul_args, y, 24), AT(nbf_matmul_args, bias, 32), AT(nbf_matmul_args, x_stride, 40),
    AT(nbf_matmul_args, y_stride, 48), AT(nbf_matmul_args, x_type, 56),
    AT(nbf_matmul_args, y_type, 60), AT(nbf_matmul_args, bias_type, 64),
    AT(nbf_matmul_args, accumulate, 68), AT(nbf_matmul_args, precision, 72),
    AT(nbf_matmul_args, activation_block, 76), AT(nbf_matmul_args, isa, 80),
    AT(nbf_matmul_args, threads, 84), AT(nbf_matmul_args, parallel_for, 88),
    AT(nbf_matmul_args, pool, 96), AT(nbf_matmul_args, workspace, 104),
    AT(nbf_matmul_args, workspace_bytes, 112), AT(nbf_matmul_args, reuse_activations, 120),
    AT(nbf_matmul_plan, workspace_bytes, 8), AT(nbf_matmul_plan, kernel, 16),
    AT(nbf_matmul_plan, isa, 64), AT(nbf_matmul_plan, precision, 68),
    AT(nbf_matmul_plan, activation_block, 72), AT(nbf_matmul_plan, threads, 76),
    AT(nbf_matmul_plan, prepare_tasks, 80), AT(nbf_matmul_plan, multiply_tasks, 88),
    AT(nbf_matmul_plan, activation_key, 96), AT(nbf_grid, type, 0), AT(nbf_grid, block, 8),
    AT(nbf_grid, data, 72), AT(nbf_grid, bytes, 80), AT(nbf_tensor, type, 8),
    AT(nbf_tensor, rank, 12), AT(nbf_tensor, shape, 16), AT(nbf_tensor, data, 80),
    AT(nbf_tensor, bytes, 88), AT(nbf_tensor, scale, 96), AT(nbf_tensor, offset, 184),
    AT(nbf_tensor, offset_kind, 272), AT(nbf_tensor, order_axis, 276), AT(nbf_tensor, order, 280),
    AT(nbf_tensor, storage, 288), AT(nbf_quantize_options, type, 8),
    AT(nbf_quantize_options, scale_type, 12), AT(nbf_quantize_options, offset_kind, 16),
    AT(nbf_quantize_options, block, 24), AT(nbf_shape_op, kind, 8), AT(nbf_shape_op, dialect, 12),
    AT(nbf_shape_op, count, 16), AT(nbf_shape_op, args, 24),
    AT(nbf_weights_options, orientation, 8), AT(nbf_weights_info, n, 8),
    AT(nbf_weights_info, k, 16), AT(nbf_weights_info, type, 24),
    AT(nbf_weights_info, scale_type, 28), AT(nbf_weights_info, offset_type, 32),
    AT(nbf_weights_info, offset_kind, 36), AT(nbf_weights_info, block_n, 40),
    AT(nbf_weights_info, block_k, 48), AT(nbf_weights_info, interleaved, 56),
    AT(nbf_weights_info, packed, 64), AT(nbf_weights_info, bytes, 72),
    IS(NBF_OK, 0), IS(NBF_INVALID, 1), IS(NBF_UNSUPPORTED, 2), IS(NBF_DECLINED, 3),
    IS(NBF_NO_MEMORY, 4), IS(NBF_IO, 5), IS(NBF_SCHEME_MATMULNBITS, 1), IS(NBF_SCHEME_MLX, 2),
    IS(NBF_SCHEME_GPTQ, 3), IS(NBF_SCHEME_GPTQ_V2, 4), IS(NBF_SCHEME_AWQ, 5),
    IS(NBF_SCHEME_COMPRESSED_TENSORS, 6), IS(NBF_PASS_FOLD_DENSE, 1),
    IS(NBF_PASS_FOLD_QUANTIZED, 2), IS(NBF_PASS_TRANSPOSE_FLAG, 3), IS(NBF_PASS_MATMUL_BIAS, 4),
    IS(NBF_PASS_LINEAR_BIAS, 5), IS(NBF_PASS_DEAD_CODE, 6), IS(NBF_NODE_INPUT, 1),
    IS(NBF_NODE_CONSTANT, 2), IS(NBF_NODE_DEQUANTIZE, 3), IS(NBF_NODE_SHAPE_OP, 4),
    IS(NBF_NODE_MATMUL, 5), IS(NBF_NODE_LINEAR, 6), IS(NBF_NODE_ADD, 7), IS(NBF_NODE_SUB, 8),
    IS(NBF_NODE_OPAQUE, 9), IS(NBF_GRAPH_TEXT, 0), IS(NBF_GRAPH_DOT, 1), IS(NBF_ROLE_OTHER, 0),
    IS(NBF_ROLE_LINEAR, 1), IS(NBF_ROLE_EMBEDDING, 2), IS(NBF_ROLE_TIED_EMBEDDING, 3),
    IS(NBF_PRECISION_F32, 0), IS(NBF_PRECISION_INT16, 1), IS(NBF_PRECISION_INT8, 2),
    IS(NBF_ISA_BEST, 0), IS(NBF_ISA_SCALAR, 1), IS(NBF_ISA_PORTABLE, 2), IS(NBF_ISA_AVX2, 3),
    IS(NBF_ISA_AVX_VNNI, 4), IS(NBF_ISA_AVX512_VL, 5), IS(NBF_ISA_AVX512, 6), IS(NBF_ISA_NEON, 7),
    IS(NBF_ISA_NEON_DOTPROD, 8), IS(NBF_ISA_NEON_I8MM, 9), IS(NBF_STAGE_PREPARE, 0),
    IS(NBF_STAGE_MULTIPLY, 1), IS(NBF_TYPE_DEFAULT, 0), IS(NBF_F32, 1), IS(NBF_F16, 2),
    IS(NBF_BF16, 3), IS(NBF_I8, 4), IS(NBF_U8, 5), IS(NBF_I4, 6), IS(NBF_U4, 7),
    IS(NBF_OFFSET_NONE, 0), IS(NBF_OFFSET_SUBTRACTED, 1), IS(NBF_OFFSET_ADDED, 2),
    IS(NBF_TRANSPOSE, 1), IS(NBF_EXPAND_DIMS, 2), IS(NBF_SQUEEZE, 3), IS(NBF_SQUEEZE_ALL, 4),
    IS(NBF_RESHAPE, 5), IS(NBF_DIALECT_NUMPY, 0), IS(NBF_DIALECT_COREML, 1),
    IS(NBF_DIALECT_COREML_IOS16, 2), IS(NBF_DIALECT_ONNX, 3), IS(NBF_NK, 0), IS(NBF_KN, 1),
    IS(NBF_MAX_RANK, 8), IS(NBF_ALIGNMENT, 64),

    /* Compact tensors. */
    AT(nbf_tensor, super_scale, 296), AT(nbf_tensor, super_offset, 384), AT(nbf_tensor, table, 472),
    AT(nbf_tensor, vector_length, 560), AT(nbf_tensor, vector_axis, 564),
    AT(nbf_tensor, coreml_op, 568), AT(nbf_weights_info, compact_type, 80),
    AT(nbf_weights_info, has_table, 84), AT(nbf_weights_info, super_block_k, 88),
    AT(nbf_matmul_args, flags, 128), IS(NBF_I1, 8), IS(NBF_U1, 9), IS(NBF_I2, 10), IS(NBF_U2, 11),
    IS(NBF_I3, 12), IS(NBF_U3, 13), IS(NBF_I5, 14), IS(NBF_U5, 15), IS(NBF_I6, 16), IS(NBF_U6, 17),
    IS(NBF_I7, 18), IS(NBF_U7, 19), IS(NBF_F4_E2M1, 20), IS(NBF_F8_E4M3, 21), IS(NBF_F8_E5M2, 22),
    IS(NBF_F8_E8M0, 23), IS(NBF_GGUF_E8M0, 24), IS(NBF_GGUF_E4M3, 25), IS(NBF_COREML_NONE, 0),
    IS(NBF_COREML_AFFINE, 1), IS(NBF_COREML_BLOCKWISE, 2), IS(NBF_COREML_LUT, 3),
    IS(NBF_MATMUL_SUPER_BLOCKS, 1),

    /* Slices and concats. */
    AT(nbf_node, axis, 208), AT(nbf_node, first, 216), IS(NBF_NODE_SLICE, 10),
    IS(NBF_NODE_CONCAT, 11),

    /* Casts, unknown lengths and orientation. */
    AT(nbf_node, type, 224), IS(NBF_NODE_CAST, 12), IS(NBF_PASS_MERGE_DUPLICATES, 7),
    IS(NBF_PASS_ORIENT_NK, 8), IS(NBF_PASS_ORIENT_KN, 9), IS(NBF_UNKNOWN_LENGTH == INT64_MIN, 1),

    /* Whole models. */
    AT(nbf_foreign, table, 144), AT(nbf_foreign, word_bits, 168),
    AT(nbf_model_entry, compact_type, 168), AT(nbf_model_entry, keep, 172),
    AT(nbf_model_entry, output_layer, 176), AT(nbf_model_entry, raw_count, 184),
    AT(nbf_raw, name, 8), AT(nbf_raw, format, 16), AT(nbf_raw, ggml_type, 24),
    AT(nbf_raw, from_gguf, 28), AT(nbf_raw, rank, 32), AT(nbf_raw, shape, 40),
    AT(nbf_raw, data, 104), AT(nbf_raw, bytes, 112), AT(nbf_metadata, kind, 0),
    AT(nbf_metadata, key, 8), AT(nbf_metadata, integer, 16), AT(nbf_metadata, real, 24),
    AT(nbf_metadata, text, 32), AT(nbf_metadata, count, 40),
    IS(NBF_SCHEME_COMPRESSED_TENSORS_PADDED, 7), IS(NBF_SCHEME_BITSANDBYTES, 8),
    IS(NBF_SCHEME_GPTQ_BORROWING, 9), IS(NBF_KEEP_NONE, 0), IS(NBF_KEEP_UNKNOWN, 1),
    IS(NBF_KEEP_VECTOR, 2), IS(NBF_KEEP_TABLE, 3), IS(NBF_KEEP_ROUTER, 4),
    IS(NBF_KEEP_NO_MATRIX, 5), IS(NBF_KEEP_ORIENTATION, 6), IS(NBF_KEEP_SPARED, 7),
    IS(NBF_KEEP_PART, 8), IS(NBF_KEEP_UNREAD, 9), IS(NBF_METADATA_ANY, 0), IS(NBF_METADATA_NULL, 1),
    IS(NBF_METADATA_BOOLEAN, 2), IS(NBF_METADATA_INTEGER, 3), IS(NBF_METADATA_REAL, 4),
    IS(NBF_METADATA_STRING, 5), IS(NBF_METADATA_ARRAY, 6), IS(NBF_METADATA_OBJECT, 7),

    /* Layers and experts. */
    AT(nbf_layer, weights, 8), AT(nbf_layer, experts, 16), AT(nbf_layer, y, 24),
    AT(nbf_layer, y_stride, 32), AT(nbf_layer, bias, 40), AT(nbf_routing, experts, 8),
    AT(nbf_routing, choices, 16), AT(nbf_routing, ids, 24), AT(nbf_routing, weights, 32),
    AT(nbf_routing, ids_stride, 40), AT(nbf_routing, weights_stride, 48),
    AT(nbf_routing, x_per_choice, 56), AT(nbf_routing, skips, 57),
    AT(nbf_matmul_plan, group_tasks, 104), AT(nbf_matmul_plan, sum_tasks, 112),
    IS(NBF_STAGE_GROUP, 2), IS(NBF_STAGE_SUM, 3), IS(NBF_MAX_LAYERS, 16),
};

/* Each struct's size in releases 1.0 to 1.2, or 0 before it existed. */
#define SIZES(type, ...) {#type, sizeof(type), {__VA_ARGS__}}
static const struct {
    const char *name;
    size_t now, released[3];
} sizes[] = {
    SIZES(nbf_error, 1024, 1024, 1024),        SIZES(nbf_buffer, 24, 24, 24),
    SIZES(nbf_grid, 88, 88, 88),               SIZES(nbf_tensor, 296, 576, 576),
    SIZES(nbf_quantize_options, 88, 88, 96),   SIZES(nbf_shape_op, 88, 88, 88),
    SIZES(nbf_foreign, 144, 176, 184),         SIZES(nbf_weights_options, 16, 16, 16),
    SIZES(nbf_weights_info, 80, 96, 96),       SIZES(nbf_matmul_args, 128, 136, 136),
    SIZES(nbf_matmul_plan, 104, 120, 120),     SIZES(nbf_layer, 0, 48, 48),
    SIZES(nbf_routing, 0, 64, 64),             SIZES(nbf_opaque, 120, 120, 120),
    SIZES(nbf_finding, 32, 32, 32),            SIZES(nbf_node, 208, 232, 232),
    SIZES(nbf_executor_options, 48, 48, 48),   SIZES(nbf_model_options, 16, 16, 24),
    SIZES(nbf_model_entry, 168, 192, 192),     SIZES(nbf_raw, 0, 120, 120),
    SIZES(nbf_metadata, 0, 48, 48),
};
// clang-format on

static void the_released_layout_holds(UNUSED_STATE) {
    for (const fact *f = fixed; f < fixed + NBF_COUNT(fixed); f++)
        CHECK(f->now == f->released, "%s is %zu, not %zu", f->name, f->now, f->released);
}

/* A struct that grows needs a new minor version, and that a column of its own. */
static void structs_grow_only_with_a_release(UNUSED_STATE) {
    assert_int_equal(NBF_COUNT(sizes->released), NBF_VERSION_MINOR + 1);
    for (size_t i = 0; i < NBF_COUNT(sizes); i++) {
        in_case("%s", sizes[i].name);
        const size_t *released = sizes[i].released;
        for (int minor = 0; minor < NBF_VERSION_MINOR; minor++)
            CHECK(released[minor] <= released[minor + 1], "it shrank after 1.%d", minor);
        CHECK(sizes[i].now == released[NBF_VERSION_MINOR], "it has %zu bytes", sizes[i].now);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(the_released_layout_holds),
                                       TEST(structs_grow_only_with_a_release)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

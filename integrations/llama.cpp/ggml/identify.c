#include "integrations/llama.cpp/ggml/identify.h"

#include <limits.h>
#include <string.h>

/* Each word holds its own address, so what a getter returns is where it looked. */
static bool getters_agree(void) {
    static record r[4]; /* a longer struct is looked for in the later ones */
    for (size_t i = 0; i < NBF_COUNT(r->words); i++) r->words[i] = r->words + i;
    return (void *)ggml_backend_dev_backend_reg(r) == member_of(r, DEVICE_REG) &&
           (void *)ggml_backend_get_device(r) == member_of(r, BACKEND_DEVICE) &&
           (void *)ggml_backend_buft_get_device(r) == member_of(r, TYPE_DEVICE) &&
           (void *)ggml_backend_buffer_get_type(r) == member_of(r, BUFFER_TYPE) &&
           ggml_backend_buffer_get_size(r) == (uintptr_t)member_of(r, BUFFER_SIZE);
}

static bool find_layout(ggml_backend_dev_t cpu) {
    ggml.api = *(const int *)ggml_backend_dev_backend_reg(cpu);
    for (ggml.layout = 0; ggml.layout < LAYOUTS; ggml.layout++)
        if (ggml.api == ((const int[])API_VERSIONS)[ggml.layout] && getters_agree()) return true;
    return false;
}

/* Either stands for any function of a table. Its result passes for a size, a pointer and a status.
 */
static int unanswered;

static size_t answer(void) {
    unanswered--;
    return 1;
}

static size_t stay_silent(void) { return 1; }

/* Fills the table of `r`, which ends at `end`, so that only the function `m` answers. */
static record *asked_for(record *r, member m, member end) {
    for (void **word = r->words; word < member_of(r, end); word++) *word = AS_ADDRESS(stay_silent);
    *member_of(r, m) = AS_ADDRESS(answer);
    unanswered++;
    return r;
}

/* BACKEND_OPTIMIZE has no public caller, but it ends its table. */
static bool tables_agree(ggml_tensor *byte) {
    record r = {0}, type = {0};
    unanswered = 0;
    ggml_backend_reg_name(asked_for(&r, REG_NAME, DEVICE_REG));
    ggml_backend_reg_dev_count(asked_for(&r, REG_DEVICE_COUNT, DEVICE_REG));
    ggml_backend_reg_get_proc_address(asked_for(&r, REG_FIND, DEVICE_REG), "");
    ggml_backend_dev_init(asked_for(&r, DEVICE_INIT, DEVICE_REG), NULL);
    ggml_backend_dev_supports_op(asked_for(&r, DEVICE_SUPPORTS_OP, DEVICE_REG), byte);
    ggml_backend_dev_supports_buft(asked_for(&r, DEVICE_SUPPORTS_TYPE, DEVICE_REG), &type);
    ggml_backend_free(asked_for(&r, BACKEND_FREE, BACKEND_DEVICE));
    ggml_backend_graph_plan_create(asked_for(&r, BACKEND_MAKE_PLAN, BACKEND_DEVICE), NULL);
    ggml_backend_graph_plan_free(asked_for(&r, BACKEND_FREE_PLAN, BACKEND_DEVICE), NULL);
    ggml_backend_graph_plan_compute(asked_for(&r, BACKEND_COMPUTE_PLAN, BACKEND_DEVICE), NULL);
    ggml_backend_graph_compute_async(asked_for(&r, BACKEND_COMPUTE, BACKEND_DEVICE), NULL);
    ggml_backend_buft_name(asked_for(&type, TYPE_NAME, TYPE_DEVICE));
    ggml_backend_buft_alloc_buffer(asked_for(&type, TYPE_ALLOCATE, TYPE_DEVICE), 1);
    ggml_backend_buft_get_alignment(asked_for(&type, TYPE_ALIGNMENT, TYPE_DEVICE));
    ggml_backend_buft_get_alloc_size(asked_for(&type, TYPE_ROOM, TYPE_DEVICE), byte);
    ggml_backend_buft_is_host(asked_for(&type, TYPE_IS_HOST, TYPE_DEVICE));

    ggml_backend_buffer_t buffer = byte->buffer = ggml_backend_buffer_init(
        ggml_backend_cpu_buffer_type(), (struct ggml_backend_buffer_i){0}, &r, 1);
    const bool has_context = *member_of(buffer, BUFFER_CONTEXT) == &r;
    ggml_backend_buffer_get_base(asked_for(buffer, BUFFER_BASE, BUFFER_TYPE));
    ggml_backend_buffer_init_tensor(asked_for(buffer, BUFFER_INIT_TENSOR, BUFFER_TYPE), byte);
    ggml_backend_buffer_clear(asked_for(buffer, BUFFER_CLEAR, BUFFER_TYPE), 0);
    ggml_backend_buffer_reset(asked_for(buffer, BUFFER_RESET, BUFFER_TYPE));
    asked_for(buffer, BUFFER_FILL, BUFFER_TYPE);
    ggml_backend_tensor_memset(byte, 0, 0, 1);
    asked_for(buffer, BUFFER_SET, BUFFER_TYPE);
    ggml_backend_tensor_set(byte, &r, 0, 1);
    asked_for(buffer, BUFFER_GET, BUFFER_TYPE);
    ggml_backend_tensor_get(byte, &r, 0, 1);
    ggml_backend_buffer_free(asked_for(buffer, BUFFER_FREE, BUFFER_TYPE));
    return has_context && unanswered == 0;
}

static void do_nothing(ggml_tensor *op, int thread, int threads, void *context) {
    (void)op, (void)thread, (void)threads, (void)context;
}

/* Of a custom op on a view of a matrix. Beside a tensor, ggml keeps a header of 32 bytes. */
static bool tensors_agree(struct ggml_context *context, ggml_tensor **made) {
    ggml_tensor *matrix = ggml_new_tensor_2d(context, GGML_TYPE_I32, 3, 5);
    ggml_tensor *view = ggml_view_1d(context, matrix, 2, 12);
    ggml_tensor *op = *made = ggml_custom_4d(context, GGML_TYPE_F16, 1, 1, 1, 1, &view, 1,
                                             do_nothing, GGML_N_TASKS_MAX, made);
    if (ggml_tensor_overhead() != sizeof *op + 32) return false;
    struct ggml_custom_op_params params;
    memcpy(&params, op->op_params, sizeof params);
    ggml_set_output(op);
    return matrix->type == GGML_TYPE_I32 && op->type == GGML_TYPE_F16 && matrix->ne[1] == 5 &&
           matrix->nb[1] == 12 && matrix->op == GGML_OP_NONE && view->view_src == matrix &&
           view->view_offs == 12 && view->data == (char *)ggml_get_data(matrix) + 12 &&
           op->src[0] == view && op->name == ggml_get_name(op) &&
           op->flags == GGML_TENSOR_FLAG_OUTPUT && params.fun == do_nothing &&
           params.n_tasks == GGML_N_TASKS_MAX && params.userdata == made;
}

/* A graph's list of nodes follows it. */
static bool graphs_agree(struct ggml_context *context, ggml_tensor *op) {
    ggml_cgraph *graph = ggml_new_graph_custom(context, 7, false);
    ggml_build_forward_expand(graph, op);
    ggml.compute_flag = op->flags & ~GGML_TENSOR_FLAG_OUTPUT;
    ggml.graph_bytes = (uintptr_t)ggml_graph_nodes(graph) - (uintptr_t)graph;
    return graph->nodes == ggml_graph_nodes(graph) && graph->n_nodes == 2 &&
           ggml.graph_bytes >= sizeof *graph && ggml.graph_bytes <= sizeof(record);
}

/* The list of names has no known end, but those that we need come before the custom op's. */
static enum ggml_op op_named(const char *name) {
    for (enum ggml_op op = GGML_OP_NONE; op < ggml.custom; op++)
        if (strcmp(ggml_op_name(op), name) == 0) return op;
    return (enum ggml_op)INT_MAX;
}

static bool find_ops(const ggml_tensor *custom) {
    ggml.custom = custom->op;
    ggml.mul_mat = op_named("MUL_MAT");
    ggml.mul_mat_id = op_named("MUL_MAT_ID");
    ggml.get_rows = op_named("GET_ROWS");
    ggml.attention = op_named("FLASH_ATTN_EXT");
    ggml.delta_net = op_named("GATED_DELTA_NET");
    ggml.reshape = op_named("RESHAPE");
    ggml.view = op_named("VIEW");
    ggml.permute = op_named("PERMUTE");
    ggml.transpose = op_named("TRANSPOSE");
    return strcmp(ggml_op_name(ggml.custom), "CUSTOM") == 0 && ggml.view == custom->src[0]->op;
}

static const char *identify_in(struct ggml_context *context) {
    ggml_tensor *op = NULL;
    if (!tensors_agree(context, &op)) return "tensors";
    if (!graphs_agree(context, op)) return "graphs";
    if (!find_ops(op)) return "ops";
    return tables_agree(ggml_new_tensor_2d(context, GGML_TYPE_I8, 1, 1)) ? NULL
                                                                         : "tables of functions";
}

const char *identify(ggml_backend_dev_t cpu) {
    _Alignas(64) static char memory[16384];
    if (!find_layout(cpu)) return "back ends";
    struct ggml_context *context =
        ggml_init((struct ggml_init_params){sizeof memory, memory, false});
    const char *unknown = identify_in(context);
    ggml_free(context);
    return unknown;
}

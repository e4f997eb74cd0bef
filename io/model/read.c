/* From an entry to a tensor or to weights. */
#include "io/model/amendments.h"

#include <stdlib.h>

static nbf_status check_readable(const nbf_model *model, size_t index, nbf_error *error) {
    NBF_TRY(nbf_check_entry_index(model, index, error));
    const nbf_model_entry *about = &model->entries[index].about;
    return about->status == NBF_OK ? NBF_OK : NBF_FAIL(error, about->status, "%s", about->problem);
}

static nbf_status in_entry(const nbf_entry *e, nbf_status status, nbf_error *error) {
    nbf_add_context(error, status, "%s: tensor %s", e->stored->file->path, e->about.name);
    return status;
}

/* Whether an entry's values come with its last two axes swapped. */
static bool comes_turned(const nbf_entry *e) {
    if (e->about.packed) return e->about.orientation == NBF_KN && e->about.rank > 2;
    return e->recipe && e->recipe->turned;
}

static nbf_status unpack(const nbf_entry *e, nbf_tensor *t, nbf_error *error) {
    nbf_weights *weights = NULL;
    NBF_TRY(nbf_weights_open(e->stored->data, e->stored->bytes, &weights, error));
    const nbf_orientation orientation = comes_turned(e) ? NBF_NK : e->about.orientation;
    const nbf_status status = nbf_weights_unpack(weights, orientation, t, error);
    nbf_weights_destroy(weights);
    return status;
}

/* The tensor, in whichever shape its source gives. */
static nbf_status read_entry(const nbf_entry *e, nbf_tensor *t, nbf_error *error) {
    const nbf_stored *s = e->stored;
    if (s->in_gguf)
        return nbf_import_gguf(s->ggml_type, s->rank, s->shape, s->data, s->bytes, t, error);
    if (e->recipe) return nbf_follow_recipe(e->recipe, t, error);
    if (e->about.packed) return unpack(e, t, error);
    *t = (nbf_tensor){.size = sizeof *t, .type = s->type, .rank = s->rank, .data = s->data};
    memcpy(t->shape, s->shape, sizeof t->shape);
    return NBF_OK;
}

/* Where the matrices of a stack end in a short block of rows, they cannot be joined until each row
 * has entries of its own. `*owned` receives those, which are whole bytes. */
static nbf_status spread_over_rows(const nbf_tensor *t, nbf_grid *grid, uint8_t **owned,
                                   nbf_error *error) {
    if (t->rank <= 2 || !grid->data) return NBF_OK;
    const int64_t rows = t->shape[t->rank - 2], block = grid->block[t->rank - 2];
    if (!block || rows % block == 0) return NBF_OK;
    const int64_t matrices = nbf_product(t->shape, t->rank - 2), blocks = nbf_ceil_div(rows, block);
    const size_t row_bytes = grid->bytes / (size_t)(matrices * blocks);
    grid->bytes = (size_t)(matrices * rows) * row_bytes;
    *owned = malloc(grid->bytes);
    if (!*owned) return nbf_no_memory(grid->bytes, error);
    for (int64_t row = 0; row < matrices * rows; row++) {
        const size_t from = (size_t)(row / rows * blocks + row % rows / block);
        memcpy(*owned + (size_t)row * row_bytes, (const uint8_t *)grid->data + from * row_bytes,
               row_bytes);
    }
    grid->data = *owned;
    grid->block[t->rank - 2] = 1;
    return NBF_OK;
}

/* nbf_fold in place, for ops that begin by making one matrix of a stack, if they lower its rank. */
static nbf_status fold_rows(nbf_tensor *t, const nbf_shape_op *ops, size_t count,
                            nbf_error *error) {
    if ((size_t)t->rank <= ops->count) return nbf_fold(t, ops, count, t, error);
    uint8_t *scales = NULL, *offsets = NULL;
    nbf_status status = spread_over_rows(t, &t->scale, &scales, error);
    if (status == NBF_OK) status = spread_over_rows(t, &t->offset, &offsets, error);
    if (status == NBF_OK) status = nbf_fold(t, ops, count, t, error);
    if (status == NBF_OK && (scales || offsets)) status = nbf_tensor_copy(t, t, error);
    free(scales);
    free(offsets);
    return status;
}

static nbf_status read_tensor(const nbf_entry *e, nbf_tensor *t, nbf_error *error) {
    const int rank = e->about.rank;
    const bool turned = comes_turned(e);
    nbf_shape_op ops[2] = {{.size = sizeof *ops, .kind = NBF_RESHAPE, .count = (size_t)rank}};
    if (turned) ops[1] = nbf_swap_of_last_axes(rank);
    for (int axis = 0; axis < rank; axis++)
        ops[0].args[axis] = e->about.shape[turned ? ops[1].args[axis] : axis];
    NBF_TRY(read_entry(e, t, error));
    if (e->reshaped) NBF_TRY(nbf_ready_for_true_shape(e, t, error));
    NBF_TRY(fold_rows(t, ops, turned ? 2 : 1, error));
    return e->factor ? nbf_apply_factor(e, t, error) : NBF_OK;
}

nbf_status nbf_model_tensor(const nbf_model *model, size_t index, nbf_tensor *out,
                            nbf_error *error) {
    NBF_TRY(check_readable(model, index, error));
    NBF_TRY(NBF_CHECK_TAG(out, "out", error));
    const nbf_entry *e = &model->entries[index];
    nbf_tensor t = NBF_INIT(nbf_tensor);
    const nbf_status status = read_tensor(e, &t, error);
    if (status == NBF_OK)
        *out = t;
    else
        nbf_tensor_release(&t);
    return in_entry(e, status, error);
}

static nbf_status pack_gguf(const nbf_stored *s, nbf_weights **out, nbf_error *error) {
    const int64_t k = s->rank ? s->shape[s->rank - 1] : 1;
    return nbf_weights_pack_gguf(s->ggml_type, nbf_stored_count(s) / k, k, s->data, s->bytes, out,
                                 error);
}

static nbf_status pack_entry(const nbf_entry *e, nbf_weights **out, nbf_error *error) {
    if (e->about.keep == NBF_KEEP_ORIENTATION)
        return NBF_FAIL(error, NBF_UNSUPPORTED, "it could be [N,K] or [K,N]: give its orientation");
    const bool amended = nbf_is_amended(e);
    if (e->stored->in_gguf && !amended) return pack_gguf(e->stored, out, error);
    const bool mirrored = (e->about.orientation == NBF_KN) != (comes_turned(e) && !amended);
    const bool stacked = e->about.rank > 2;
    const nbf_weights_options options = {.size = sizeof options,
                                         .orientation = mirrored && !stacked ? NBF_KN : NBF_NK};
    nbf_tensor t = NBF_INIT(nbf_tensor);
    nbf_status status = (amended ? read_tensor : read_entry)(e, &t, error);
    if (status == NBF_OK && mirrored && stacked) {
        const nbf_shape_op turn = nbf_swap_of_last_axes(t.rank);
        status = nbf_fold(&t, &turn, 1, &t, error);
    }
    const nbf_shape_op matrix = {.size = sizeof matrix,
                                 .kind = NBF_RESHAPE,
                                 .count = 2,
                                 .args = {-1, t.rank ? t.shape[t.rank - 1] : 1}};
    if (status == NBF_OK) status = fold_rows(&t, &matrix, 1, error);
    if (status == NBF_OK) status = nbf_weights_pack(&t, &options, out, error);
    nbf_tensor_release(&t);
    return status;
}

nbf_status nbf_model_weights(const nbf_model *model, size_t index, nbf_weights **out,
                             nbf_error *error) {
    NBF_CLEAR_HANDLE(out, error);
    NBF_TRY(check_readable(model, index, error));
    const nbf_entry *e = &model->entries[index];
    if (e->about.packed && !nbf_is_amended(e))
        return nbf_weights_open(e->stored->data, e->stored->bytes, out, error);
    return in_entry(e, pack_entry(e, out, error), error);
}

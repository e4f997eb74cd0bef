/* Folds a chain of shape ops: reduce it to a few moves, check that every grid can follow them,
 * and only then move the buffers. */
#include "layout/coreml_ops.h"
#include "layout/pattern.h"

#include <stdlib.h>

typedef struct route {
    nbf_move *moves;
    size_t count;
} route;

static nbf_move without_ones(const nbf_shape_op *transpose, const nbf_dims *from) {
    nbf_move move = {0};
    int place[NBF_MAX_RANK] = {0};
    for (int axis = 0; axis < from->rank; axis++) {
        place[axis] = move.from.rank;
        if (from->shape[axis] > 1) move.from.shape[move.from.rank++] = from->shape[axis];
    }
    for (int i = 0, next = 0; i < from->rank; i++)
        if (from->shape[transpose->args[i]] > 1) move.perm[next++] = place[transpose->args[i]];
    return move;
}

static bool continues(const nbf_move *first, const nbf_move *second) {
    if (first->from.rank != second->from.rank) return false;
    for (int i = 0; i < first->from.rank; i++)
        if (first->from.shape[first->perm[i]] != second->from.shape[i]) return false;
    return true;
}

static void add_move(route *r, nbf_move move) {
    if (r->count && continues(&r->moves[r->count - 1], &move)) {
        const nbf_move *first = &r->moves[--r->count];
        for (int i = 0; i < move.from.rank; i++) move.perm[i] = first->perm[move.perm[i]];
        move.from = first->from;
    }
    if (nbf_simplify_move(&move).from.rank >= 2) r->moves[r->count++] = move;
}

static nbf_status plan(const nbf_shape_op *ops, size_t count, nbf_dims *dims, route *r,
                       nbf_error *error) {
    for (size_t i = 0; i < count; i++) {
        const nbf_dims from = *dims;
        nbf_shape_op plain;
        NBF_TRY_IN(nbf_resolve_shape_op(&ops[i], &from, &plain, dims, error), error, "op %zu", i);
        if (plain.kind == NBF_TRANSPOSE) add_move(r, without_ones(&plain, &from));
    }
    for (size_t i = 0; i < r->count; i++) r->moves[i] = nbf_simplify_move(&r->moves[i]);
    return NBF_OK;
}

/* Takes a pattern along the tensor's route, giving the grid's own route and its final blocks. */
static nbf_status follow(nbf_pattern *pattern, const route *r, const nbf_dims *end, route *own,
                         int64_t *block, nbf_error *error) {
    own->count = 0;
    for (size_t i = 0; i < r->count; i++) {
        nbf_move move;
        NBF_TRY(nbf_pattern_move(pattern, &r->moves[i], &move, error));
        if (nbf_simplify_move(&move).from.rank >= 2) own->moves[own->count++] = move;
    }
    memset(block, 0, NBF_MAX_RANK * sizeof *block);
    return nbf_pattern_blocks(pattern, end, block, error);
}

static nbf_status follow_grid(nbf_grid *grid, const nbf_dims *start, const route *r,
                              const nbf_dims *end, route *own, nbf_error *error) {
    if (!grid->data) return NBF_OK;
    nbf_pattern pattern;
    nbf_pattern_of_grid(&pattern, start, grid->block);
    return follow(&pattern, r, end, own, grid->block, error);
}

static nbf_status follow_order(nbf_tensor *t, const nbf_dims *start, const route *r,
                               const nbf_dims *end, route *scratch, nbf_error *error) {
    if (!t->order) return NBF_OK;
    nbf_pattern pattern;
    int64_t block[NBF_MAX_RANK];
    nbf_pattern_of_axis(&pattern, start, t->order_axis);
    NBF_TRY(follow(&pattern, r, end, scratch, block, error));
    for (int axis = 0; axis < end->rank; axis++)
        if (block[axis] < end->shape[axis]) t->order_axis = axis;
    return NBF_OK;
}

/* Codes that stand for vectors are a grid themselves. `own` may hold the moves of `all`. */
static nbf_status follow_vectors(nbf_tensor *t, const nbf_dims *start, route all,
                                 const nbf_dims *end, route *own, nbf_error *error) {
    if (!t->vector_length) return NBF_OK;
    nbf_pattern pattern;
    int64_t block[NBF_MAX_RANK];
    nbf_pattern_of_vectors(&pattern, start, t->vector_axis, t->vector_length);
    NBF_TRY(follow(&pattern, &all, end, own, block, error));
    for (int axis = 0; axis < end->rank; axis++)
        if (block[axis] > 1) t->vector_axis = axis;
    return NBF_OK;
}

/* Replaces a part by a buffer that `t` owns, unless the route is empty. */
static nbf_status travel(nbf_tensor *t, nbf_part part, const route *r, nbf_error *error) {
    if (r->count == 0) return NBF_OK;
    const void **data = nbf_edit_data(t, part);
    const size_t bytes = nbf_part_bytes(t, part);
    const nbf_type type = nbf_part_type(t, part);
    void *result = NULL;
    NBF_TRY(nbf_tensor_allocate(t, bytes, &result, error));
    uint8_t *spare = r->count > 1 ? nbf_allocate(bytes) : NULL;
    if (r->count > 1 && !spare) return nbf_no_memory(bytes, error);
    for (size_t i = 0; i < r->count; i++) {
        void *to = (r->count - i) % 2 ? result : spare;
        nbf_transpose_entries(to, *data, &r->moves[i], nbf_bits(type), nbf_entry_length(t, part));
        *data = to;
    }
    nbf_free(spare);
    return NBF_OK;
}

/* `room` holds a route of `count` moves for each part. */
static nbf_status fold(nbf_tensor *t, const nbf_shape_op *ops, size_t count, nbf_move *room,
                       bool move, nbf_error *error) {
    route routes[NBF_PARTS];
    for (nbf_part part = 0; part < NBF_PARTS; part++)
        routes[part] = (route){room + part * count, 0};
    const route *all = &routes[NBF_CODES];
    const nbf_dims start = nbf_dims_of(t);
    nbf_dims end = start;
    NBF_TRY(plan(ops, count, &end, &routes[NBF_CODES], error));
    if (end.rank == 0 && nbf_is_quantized(t))
        return NBF_FAIL(error, NBF_DECLINED, "the result is a scalar, which has no quantized form");
    NBF_TRY(follow_order(t, &start, all, &end, &routes[NBF_ORDER], error));
    for (nbf_part part = NBF_SCALES; part < NBF_ORDER; part++)
        NBF_TRY_IN(follow_grid(nbf_edit_grid(t, part), &start, all, &end, &routes[part], error),
                   error, "%s", nbf_parts[part].name);
    NBF_TRY(follow_vectors(t, &start, *all, &end, &routes[NBF_CODES], error));

    t->rank = end.rank;
    memcpy(t->shape, end.shape, sizeof t->shape);
    nbf_coreml_recheck(t);
    for (nbf_part part = 0; move && part < NBF_ORDER; part++)
        NBF_TRY(travel(t, part, &routes[part], error));
    return NBF_OK;
}

static nbf_status fold_with_room(nbf_tensor *t, const nbf_shape_op *ops, size_t count, bool move,
                                 nbf_error *error) {
    nbf_move *room = calloc(count ? count : 1, NBF_PARTS * sizeof *room);
    if (!room) return nbf_no_memory(count * NBF_PARTS * sizeof *room, error);
    const nbf_status status = fold(t, ops, count, room, move, error);
    free(room);
    return status;
}

nbf_status nbf_fold_description(nbf_tensor *t, const nbf_shape_op *ops, size_t count,
                                nbf_error *error) {
    return fold_with_room(t, ops, count, false, error);
}

nbf_status nbf_fold(const nbf_tensor *tensor, const nbf_shape_op *ops, size_t count,
                    nbf_tensor *out, nbf_error *error) {
    nbf_tensor t;
    NBF_TRY(NBF_CHECK_TAG(out, "out", error));
    NBF_TRY(nbf_tensor_accept(tensor, &t, error));
    if (count) NBF_TRY(NBF_CHECK_TAG(ops, "ops", error));
    return nbf_tensor_replace(fold_with_room(&t, ops, count, true, error), &t, tensor, out);
}

#include "kernels/weights/pack.h"

#include "base/memory.h"
#include "kernels/weights/header.h"

#include <math.h>

/* Unsigned codes with their midpoint as the only offset are signed codes with none. Compact codes
 * keep it, since it is not the midpoint of their wide type: see nbf_kernel_midpoint. */
static bool offset_is_midpoint(const nbf_tensor *t) {
    if (t->offset_kind != NBF_OFFSET_SUBTRACTED || nbf_grid_count(&t->offset, t) != 1 ||
        nbf_is_compact(t))
        return false;
    return nbf_float_bits(nbf_get(t->offset.type, t->offset.data, 0)) ==
           nbf_float_bits((float)nbf_midpoint(t->type));
}

/* The padding of K is code 0 times an activation of zero, which must come to zero. */
static bool table_is_finite(const nbf_tensor *t) {
    for (int64_t i = nbf_part_count(t, NBF_TABLE); i-- > 0;)
        if (!isfinite(nbf_get(t->table.type, t->table.data, i))) return false;
    return true;
}

static nbf_status choose_layout(const nbf_weights *source, nbf_weights *w, nbf_error *error) {
    nbf_tensor panels;
    *w = *source;
    if (source->in_place || !nbf_describe_interleaved(source, &panels) ||
        !table_is_finite(&source->tensor))
        return NBF_OK;
    if (offset_is_midpoint(&source->tensor)) {
        panels.type = nbf_integer_type(NBF_SIGNED, nbf_bits(panels.type));
        panels.offset = (nbf_grid){0};
        panels.offset_kind = NBF_OFFSET_NONE;
    }
    w->tensor = panels;
    w->k_axis = 1;
    w->interleaved = true;
    return nbf_weights_measure(w, error);
}

/* Tables become f32, in the order of their blocks in [N, K]. */
static void pack_tables(const nbf_weights *source, const nbf_weights *w, uint8_t *plane) {
    const nbf_grid *grid = &source->tensor.table;
    const int64_t rows = nbf_grid_length(&w->tensor.table, &w->tensor, 0),
                  columns = nbf_grid_length(&w->tensor.table, &w->tensor, 1),
                  length = nbf_entry_length(&w->tensor, NBF_TABLE);
    for (int64_t i = 0; i < rows * columns; i++) {
        const int64_t from = source->k_axis == 1 ? i : i % columns * rows + i / columns;
        float table[256];
        nbf_widen(table, grid->type, grid->data, from * length, length);
        nbf_narrow(plane, NBF_F32, i * length, table, length);
    }
}

/* The bits that pad the last byte stay zero. */
static void copy_part(const nbf_tensor *t, nbf_part part, uint8_t *plane) {
    const int64_t count = nbf_part_count(t, part);
    nbf_copy_elements(plane, 0, nbf_part_data(t, part), 0, count, nbf_bits(nbf_part_type(t, part)));
}

static void write_packed(const nbf_weights *source, const nbf_weights *w, uint8_t *packed) {
    const nbf_tensor *t = &source->tensor;
    nbf_write_header(w, packed);
    for (nbf_part part = NBF_CODES; part < NBF_PARTS; part++) {
        uint8_t *plane = packed + w->plane_start[part];
        if (w->plane_start[part + 1] > w->plane_start[part])
            memset(packed + w->plane_start[part + 1] - NBF_ALIGNMENT, 0, NBF_ALIGNMENT);
        if (w->in_place || !nbf_part_data(&w->tensor, part)) continue;
        if (part == NBF_ORDER)
            memcpy(plane, t->order, nbf_part_bytes(t, part));
        else if (!w->interleaved)
            copy_part(t, part, plane);
        else if (part == NBF_CODES)
            nbf_pack_codes(source, w, plane);
        else if (part == NBF_TABLE)
            pack_tables(source, w, plane);
        else
            nbf_pack_grid(source, w, part, packed + w->first_panel[part]);
    }
}

nbf_status nbf_pack_size(const nbf_weights *source, size_t *bytes, nbf_error *error) {
    nbf_weights w;
    NBF_TRY(choose_layout(source, &w, error));
    *bytes = (size_t)w.plane_start[NBF_PARTS];
    return NBF_OK;
}

nbf_status nbf_pack_into(const nbf_weights *source, void *packed, size_t bytes, nbf_error *error) {
    nbf_weights w;
    NBF_TRY(nbf_require(packed, "packed", error));
    NBF_TRY(choose_layout(source, &w, error));
    if (bytes < (size_t)w.plane_start[NBF_PARTS])
        return NBF_FAIL(error, NBF_INVALID, "the buffer has %zu bytes, but packing needs %" PRId64,
                        bytes, w.plane_start[NBF_PARTS]);
    write_packed(source, &w, packed);
    return NBF_OK;
}

nbf_status nbf_pack_anew(const nbf_weights *source, nbf_weights **out, nbf_error *error) {
    nbf_weights w;
    NBF_TRY(choose_layout(source, &w, error));
    const size_t bytes = (size_t)w.plane_start[NBF_PARTS];
    uint8_t *packed = nbf_allocate(bytes);
    if (!packed) return nbf_no_memory(bytes, error);
    nbf_expect_writes(packed, bytes);
    write_packed(source, &w, packed);
    const nbf_status status = nbf_weights_open(packed, bytes, out, error);
    if (status == NBF_OK)
        (*out)->owned = packed;
    else
        nbf_free(packed);
    return status;
}

nbf_status nbf_weights_packed_size(const nbf_tensor *tensor, const nbf_weights_options *options,
                                   size_t *bytes, nbf_error *error) {
    nbf_weights source;
    NBF_TRY(nbf_require(bytes, "bytes", error));
    NBF_TRY(nbf_weights_accept(tensor, options, &source, error));
    return nbf_pack_size(&source, bytes, error);
}

nbf_status nbf_weights_pack_into(const nbf_tensor *tensor, const nbf_weights_options *options,
                                 void *packed, size_t bytes, nbf_error *error) {
    nbf_weights source;
    NBF_TRY(nbf_weights_accept(tensor, options, &source, error));
    return nbf_pack_into(&source, packed, bytes, error);
}

nbf_status nbf_weights_pack(const nbf_tensor *tensor, const nbf_weights_options *options,
                            nbf_weights **out, nbf_error *error) {
    nbf_weights source;
    NBF_CLEAR_HANDLE(out, error);
    NBF_TRY(nbf_weights_accept(tensor, options, &source, error));
    return nbf_pack_anew(&source, out, error);
}

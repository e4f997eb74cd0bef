#include "layout/formats/export.h"

int64_t nbf_shared_block(const nbf_tensor *t, int64_t most) {
    const nbf_grid *grids[] = {&t->scale, &t->offset};
    for (size_t i = 0; i < NBF_COUNT(grids); i++) {
        const int64_t block = grids[i]->block[t->rank - 1];
        while (block != nbf_row_length(t) && block % most) most /= 2;
    }
    return most;
}

nbf_status nbf_widen_for_export(nbf_tensor *t, int64_t least_block, const char *format,
                                nbf_error *error) {
    if (!nbf_is_quantized(t))
        return NBF_FAIL(error, NBF_DECLINED, "the tensor is dense: quantize it first");
    if (!nbf_widens_to_codes(t))
        return NBF_FAIL(error, NBF_DECLINED,
                        "%s holds integers times one scale, and these %s codes%s have no such form",
                        format, nbf_type_name(t->type), t->table.type ? " and their table" : "");
    if (t->offset_kind == NBF_OFFSET_ADDED)
        return NBF_FAIL(error, NBF_DECLINED, "%s has no added offsets", format);
    if (nbf_shared_block(t, least_block) < least_block)
        return NBF_FAIL(error, NBF_DECLINED,
                        "%s needs scales and offsets that are constant along runs of %" PRId64,
                        format, least_block);
    return nbf_tensor_widen(t, t, error);
}

float nbf_row_entry(const nbf_grid *grid, const nbf_tensor *t, int64_t row, int64_t k) {
    if (!grid->type) return 0;
    return nbf_get(grid->type, grid->data,
                   nbf_grid_row_start(grid, t, row) + k / grid->block[t->rank - 1]);
}

/* From compact tensors to wide ones, which tensor.h defines. */
#include "layout/tensor.h"

/* `unit` is a power of two. Comparing bits keeps a subnormal from passing for zero in any mode. */
static bool is_int8(float value, float unit) {
    const float count = value / unit;
    return count >= -128 && count <= 127 &&
           nbf_float_bits(value) == nbf_float_bits((float)(int)count * unit);
}

static bool is_int8_table(const nbf_tensor *t, float unit) {
    for (int code = 0; code < nbf_code_count(t->type); code++)
        if (!is_int8(nbf_get(t->table.type, t->table.data, code), unit)) return false;
    return true;
}

/* What a table counts in, if the codes can be replaced by those counts; and else 0. The scales take
 * in a fraction, as a lattice's, only where that cannot round. */
static float unit_of_table(const nbf_tensor *t) {
    if (!t->table.type || t->vector_length || nbf_grid_count(&t->table, t) > 1) return 0;
    if (is_int8_table(t, 1)) return 1;
    if (t->super_scale.type != NBF_F16 || !nbf_is_integer(t->scale.type) || t->offset_kind)
        return 0;
    return is_int8_table(t, 0.5f) ? 0.5f : is_int8_table(t, 0.125f) ? 0.125f : 0;
}

/* Whether each block of a grid lies within one block of its second level. */
static bool nests(const nbf_tensor *t, nbf_part part) {
    const nbf_grid *grid = nbf_grid_of(t, part), *super = nbf_super_of(t, part);
    for (int axis = 0; super->type && axis < t->rank; axis++)
        if (super->block[axis] != t->shape[axis] && super->block[axis] % grid->block[axis])
            return false;
    return true;
}

bool nbf_widens_to_codes(const nbf_tensor *t) {
    return t->scale.type && (t->table.type ? unit_of_table(t) != 0 : nbf_is_integer(t->type)) &&
           nests(t, NBF_SCALES) && nests(t, NBF_OFFSETS);
}

static nbf_type wide_type(const nbf_tensor *t) {
    if (nbf_widens_to_codes(t)) return t->table.type ? NBF_I8 : nbf_wide_type(t->type);
    if (t->scale.type) return NBF_F32;
    const nbf_type values = t->table.type ? t->table.type : t->type;
    return nbf_is_integer(values) ? NBF_F16 : nbf_wide_type(values);
}

static nbf_tensor describe_wide(const nbf_tensor *t) {
    nbf_tensor wide = {.size = sizeof wide, .type = wide_type(t), .rank = t->rank};
    memcpy(wide.shape, t->shape, sizeof t->shape);
    wide.bytes = nbf_stream_bytes(wide.type, nbf_tensor_count(t));
    if (!nbf_is_quantized(&wide)) return wide;
    wide.offset_kind = t->offset_kind;
    for (nbf_part part = NBF_SCALES; part <= NBF_OFFSETS; part++) {
        nbf_grid *grid = nbf_edit_grid(&wide, part);
        *grid = *nbf_grid_of(t, part);
        if (!grid->type) continue;
        grid->type = nbf_super_of(t, part)->type ? NBF_F32 : nbf_wide_type(grid->type);
        grid->data = NULL;
        grid->bytes = nbf_stream_bytes(grid->type, nbf_grid_count(grid, t));
    }
    return wide;
}

static void widen_codes(const nbf_tensor *t, nbf_type type, void *out) {
    uint8_t meanings[256];
    const int codes = nbf_code_count(t->type);
    const float unit = unit_of_table(t);
    for (int code = 0; code < codes; code++)
        meanings[code] =
            (uint8_t)(t->table.type ? (int)(nbf_get(t->table.type, t->table.data, code) / unit)
                                    : nbf_integer_of(t->type, (uint32_t)code));
    const int64_t total = nbf_tensor_count(t);
    for (int64_t first = 0; first < total; first += NBF_PIECE) {
        const int64_t count = nbf_min(NBF_PIECE, total - first);
        uint8_t fields[NBF_PIECE];
        nbf_unpack_fields(fields, t->data, first, count, nbf_bits(t->type));
        for (int64_t i = 0; i < count; i++) fields[i] = meanings[fields[i]];
        nbf_pack_fields(out, first, fields, count, nbf_bits(type));
    }
}

/* A grid is read as a tensor of its own, whose scale is its second level. */
static void widen_grid(const nbf_tensor *t, nbf_part part, nbf_type type, void *out) {
    const nbf_grid *grid = nbf_grid_of(t, part);
    nbf_tensor entries = {
        .type = grid->type, .rank = t->rank, .data = grid->data, .scale = *nbf_super_of(t, part)};
    for (int axis = 0; axis < t->rank; axis++) {
        entries.shape[axis] = nbf_grid_length(grid, t, axis);
        entries.scale.block[axis] = nbf_ceil_div(entries.scale.block[axis], grid->block[axis]);
    }
    nbf_dequantize_checked(&entries, type, out);
    const float unit = t->table.type ? unit_of_table(t) : 1;
    for (int64_t i = 0; unit != 1 && i < nbf_tensor_count(&entries); i++) ((float *)out)[i] *= unit;
}

static bool is_kept(const nbf_tensor *t, const nbf_tensor *wide, nbf_part part) {
    if (nbf_part_type(t, part) != nbf_part_type(wide, part)) return false;
    return part == NBF_CODES ? !t->table.type : !nbf_super_of(t, part)->type;
}

NBF_NOINLINE static nbf_status fill(const nbf_tensor *t, nbf_tensor *wide, nbf_error *error) {
    for (nbf_part part = NBF_CODES; part <= NBF_OFFSETS; part++) {
        const nbf_type type = nbf_part_type(wide, part);
        if (!type) continue;
        *nbf_edit_data(wide, part) = nbf_part_data(t, part);
        if (is_kept(t, wide, part)) continue;
        void *out = NULL;
        NBF_TRY(nbf_tensor_allocate(wide, nbf_part_bytes(wide, part), &out, error));
        *nbf_edit_data(wide, part) = out;
        if (part != NBF_CODES)
            widen_grid(t, part, type, out);
        else if (nbf_is_quantized(wide))
            widen_codes(t, type, out);
        else
            nbf_dequantize_checked(t, type, out);
    }
    if (nbf_is_quantized(wide)) {
        wide->order = t->order;
        wide->order_axis = t->order_axis;
    }
    return NBF_OK;
}

nbf_status nbf_tensor_widen(const nbf_tensor *tensor, nbf_tensor *out, nbf_error *error) {
    nbf_tensor t;
    NBF_TRY(NBF_CHECK_TAG(out, "out", error));
    NBF_TRY(nbf_tensor_accept(tensor, &t, error));
    if (!nbf_is_compact(&t)) return nbf_tensor_replace(NBF_OK, &t, tensor, out);
    nbf_tensor wide = describe_wide(&t);
    const nbf_float_mode host = nbf_float_mode_enter();
    const nbf_status status = fill(&t, &wide, error);
    nbf_float_mode_leave(host);
    return nbf_tensor_replace(status, &wide, tensor, out);
}

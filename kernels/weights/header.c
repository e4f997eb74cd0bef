/* A header is read into a description, from which it must follow again byte for byte. */
#include "kernels/weights/header.h"

#include "kernels/weights/format.h"
#include "layout/formats/gguf_blocks.h"

enum { LAYOUT_INTERLEAVED = 1, LAYOUT_NK = 2, LAYOUT_KN = 3, LAYOUT_BLOCKS = 4 };

static const char magic[8] = "nibfold";

typedef union header {
    first_header first;
    second_header second;
    uint8_t bytes[MOST_HEADER_BYTES];
} header;

/* FNV-1a, over every byte but its own. */
static uint32_t checksum_of(const uint8_t *packed, size_t bytes) {
    uint32_t hash = 2166136261u;
    for (size_t i = 0; i < bytes; i++)
        if (i < offsetof(second_header, checksum) || i >= DIRECTORY)
            hash = (hash ^ packed[i]) * 16777619u;
    return hash;
}

void nbf_seal_header(uint8_t *packed, size_t bytes) {
    const uint32_t checksum = checksum_of(packed, bytes);
    memcpy(packed + offsetof(second_header, checksum), &checksum, sizeof checksum);
}

static uint8_t layout_of(const nbf_weights *w) {
    if (w->in_place) return LAYOUT_BLOCKS;
    return w->interleaved ? LAYOUT_INTERLEAVED : w->k_axis == 1 ? LAYOUT_NK : LAYOUT_KN;
}

static uint8_t ordered_axis_of(const nbf_tensor *t) {
    return (uint8_t)(t->order ? 1 + t->order_axis : 0);
}

static first_header make_first(const nbf_weights *w) {
    const nbf_tensor *t = &w->tensor;
    return (first_header){
        .version = 1,
        .layout = layout_of(w),
        .type = (uint8_t)t->type,
        .scale_type = (uint8_t)t->scale.type,
        .offset_type = (uint8_t)t->offset.type,
        .offset_kind = (uint8_t)t->offset_kind,
        .ordered_axis = ordered_axis_of(t),
        .bytes = w->plane_start[NBF_PARTS],
        .shape = {t->shape[0], t->shape[1]},
        .scale_block = {t->scale.block[0], t->scale.block[1]},
        .offset_block = {t->offset.block[0], t->offset.block[1]},
    };
}

static second_header make_second(const nbf_weights *w) {
    const nbf_tensor *t = &w->tensor;
    second_header h = {
        .version = 2,
        .layout = layout_of(w),
        .offset_kind = (uint8_t)t->offset_kind,
        .ordered_axis = ordered_axis_of(t),
        .vector_axis = (uint8_t)t->vector_axis,
        .vector_length = t->vector_length,
        .bytes = w->plane_start[NBF_PARTS],
        .shape = {t->shape[0], t->shape[1]},
        .ggml_type = w->in_place ? w->ggml_type : 0,
    };
    for (nbf_part part = NBF_CODES; part < NBF_PARTS && !w->in_place; part++) {
        if (!nbf_part_bytes(t, part)) continue;
        plane_record *record = &h.planes[h.plane_count++];
        record->part = (uint8_t)(1 + part);
        record->start = w->plane_start[part];
        record->bytes = w->plane_start[part + 1] - record->start;
        if (part == NBF_ORDER) continue;
        record->type = (uint8_t)nbf_part_type(t, part);
        if (part != NBF_CODES)
            memcpy(record->block, nbf_grid_of(t, part)->block, sizeof record->block);
    }
    return h;
}

void nbf_write_header(const nbf_weights *w, uint8_t *packed) {
    const size_t bytes = (size_t)w->plane_start[0];
    header h = {.bytes = {0}};
    if (nbf_is_compact(&w->tensor))
        h.second = make_second(w);
    else
        h.first = make_first(w);
    memcpy(h.bytes, magic, sizeof magic);
    if (nbf_is_compact(&w->tensor)) {
        memset(h.bytes + sizeof h.second, 0, sizeof h - sizeof h.second);
        nbf_seal_header(h.bytes, bytes);
    }
    memcpy(packed, &h, bytes);
}

/* What a header says, unchecked. The planes' places are not known yet, so the tensor's pointers
 * only tell which parts there are. */
typedef struct claims {
    nbf_tensor tensor;
    int layout, ordered_axis, ggml_type;
    int64_t header_bytes, bytes;
} claims;

static nbf_grid grid_of(uint8_t type, const int64_t *block, const void *packed) {
    return (nbf_grid){(nbf_type)type, {block[0], block[1]}, type ? packed : NULL, 0};
}

static nbf_status read_first(const uint8_t *packed, claims *c, nbf_error *error) {
    first_header h;
    memcpy(&h, packed, sizeof h);
    *c = (claims){.tensor = {.type = (nbf_type)h.type,
                             .shape = {h.shape[0], h.shape[1]},
                             .scale = grid_of(h.scale_type, h.scale_block, packed),
                             .offset = grid_of(h.offset_type, h.offset_block, packed),
                             .offset_kind = (nbf_offset_kind)h.offset_kind},
                  .layout = h.layout,
                  .ordered_axis = h.ordered_axis,
                  .header_bytes = sizeof h,
                  .bytes = h.bytes};
    if (h.type > NBF_U4 || h.scale_type > NBF_U4 || h.offset_type > NBF_U4)
        return NBF_FAIL(error, NBF_INVALID,
                        "damaged packed header: %d, %d or %d is not an element type of version 1",
                        h.type, h.scale_type, h.offset_type);
    return NBF_OK;
}

/* The checksum is right, so a number that we do not know is a later release's. */
static nbf_status needs_newer(const char *what, int value, nbf_error *error) {
    return NBF_FAIL(error, NBF_UNSUPPORTED,
                    "the packed weights have %s %d, which needs a newer nibfold", what, value);
}

static nbf_status check_known(int value, int most, const char *what, nbf_error *error) {
    return value <= most ? NBF_OK : needs_newer(what, value, error);
}

static nbf_status read_plane(const uint8_t *packed, size_t index, nbf_tensor *t, nbf_error *error) {
    plane_record record;
    memcpy(&record, packed + DIRECTORY + index * sizeof record, sizeof record);
    NBF_TRY(check_known(record.part, NBF_PARTS, "a plane of kind", error));
    NBF_TRY(check_known(record.type, NBF_COUNT(nbf_types) - 1, "element type", error));
    const int part = record.part - 1;
    if (part == NBF_CODES) t->type = (nbf_type)record.type;
    if (part > NBF_CODES && part < NBF_ORDER)
        *nbf_edit_grid(t, (nbf_part)part) = grid_of(record.type, record.block, packed);
    return NBF_OK;
}

static nbf_status read_second(const uint8_t *packed, size_t bytes, claims *c, nbf_error *error) {
    second_header h;
    memcpy(&h, packed, DIRECTORY);
    *c = (claims){.tensor = {.shape = {h.shape[0], h.shape[1]},
                             .offset_kind = (nbf_offset_kind)h.offset_kind,
                             .vector_length = h.vector_length,
                             .vector_axis = h.vector_axis},
                  .layout = h.layout,
                  .ordered_axis = h.ordered_axis,
                  .ggml_type = h.ggml_type,
                  .header_bytes = second_header_bytes(h.plane_count),
                  .bytes = h.bytes};
    if (h.plane_count > UINT8_MAX || bytes < (size_t)c->header_bytes)
        return NBF_FAIL(error, NBF_INVALID,
                        "packed weights are damaged or cut short: %zu bytes with %" PRIu32
                        " planes",
                        bytes, h.plane_count);
    if (h.checksum != checksum_of(packed, (size_t)c->header_bytes))
        return NBF_FAIL(error, NBF_INVALID, "damaged packed header: its checksum is wrong");
    NBF_TRY(check_known(h.layout, LAYOUT_BLOCKS, "layout", error));
    const nbf_gguf_type *g = nbf_find_gguf_type(h.ggml_type);
    if (h.layout == LAYOUT_BLOCKS && !(g && g->lattice))
        return needs_newer("blocks of GGUF type", h.ggml_type, error);
    NBF_TRY(check_known(h.offset_kind, NBF_OFFSET_ADDED, "offset kind", error));
    for (size_t i = 0; i < h.plane_count; i++) NBF_TRY(read_plane(packed, i, &c->tensor, error));
    return NBF_OK;
}

static nbf_status check_interleaved(const nbf_weights *w, nbf_error *error) {
    nbf_tensor panels;
    bool same = nbf_describe_interleaved(w, &panels);
    for (nbf_part part = NBF_SCALES; same && part < NBF_ORDER; part++) {
        const nbf_grid *ours = nbf_grid_of(&panels, part), *theirs = nbf_grid_of(&w->tensor, part);
        same =
            ours->type == theirs->type && !memcmp(ours->block, theirs->block, sizeof ours->block);
    }
    if (same) return NBF_OK;
    return NBF_FAIL(error, NBF_INVALID, "%s in blocks of %s cannot be interleaved with these grids",
                    nbf_type_name(w->tensor.type), nbf_format_list(w->tensor.scale.block, 2).text);
}

static nbf_status describe_planes(claims *c, const uint8_t *packed, nbf_weights *w,
                                  nbf_error *error) {
    if (c->layout < LAYOUT_INTERLEAVED || c->layout > LAYOUT_KN || c->ordered_axis > 2)
        return NBF_FAIL(error, NBF_INVALID, "layout %d or ordered axis %d is unknown", c->layout,
                        c->ordered_axis);
    c->tensor.size = sizeof c->tensor;
    c->tensor.rank = 2;
    c->tensor.data = packed;
    *w = (nbf_weights){.interleaved = c->layout == LAYOUT_INTERLEAVED,
                       .k_axis = c->layout != LAYOUT_KN};
    NBF_TRY(nbf_tensor_accept(&c->tensor, &w->tensor, error));
    if (c->ordered_axis) {
        w->tensor.order = packed;
        w->tensor.order_axis = c->ordered_axis - 1;
    }
    NBF_TRY(nbf_weights_measure(w, error));
    return w->interleaved ? check_interleaved(w, error) : NBF_OK;
}

static nbf_status describe(claims *c, const uint8_t *packed, nbf_weights *w, nbf_error *error) {
    NBF_TRY(
        c->layout == LAYOUT_BLOCKS && c->ggml_type
            ? nbf_describe_blocks(c->ggml_type, c->tensor.shape[0], c->tensor.shape[1], w, error)
            : describe_planes(c, packed, w, error));
    uint8_t expected[MOST_HEADER_BYTES];
    nbf_write_header(w, expected);
    if (c->header_bytes != w->plane_start[0] ||
        memcmp(packed, expected, (size_t)c->header_bytes) != 0)
        return NBF_FAIL(error, NBF_INVALID,
                        "its fields disagree (it claims %" PRId64 " bytes; shape %s takes %" PRId64
                        "), or a reserved byte is set",
                        c->bytes, NBF_SHAPE_TEXT(&w->tensor), w->plane_start[NBF_PARTS]);
    return NBF_OK;
}

nbf_status nbf_read_header(const uint8_t *packed, size_t bytes, nbf_weights *w, nbf_error *error) {
    if (bytes < sizeof(first_header))
        return NBF_FAIL(error, NBF_INVALID, "%zu bytes are too few for the %zu of a packed header",
                        bytes, sizeof(first_header));
    if (memcmp(packed, magic, sizeof magic) != 0)
        return NBF_FAIL(error, NBF_INVALID, "not packed weights: they start with \"%s\"", magic);
    const uint32_t version = nbf_get_bits(packed + sizeof magic, 0, 32);
    if (version != 1 && version != 2)
        return NBF_FAIL(error, version ? NBF_UNSUPPORTED : NBF_INVALID,
                        "packed format version %" PRIu32 ": this release reads versions 1 and 2",
                        version);
    claims c;
    NBF_TRY(version == 1 ? read_first(packed, &c, error) : read_second(packed, bytes, &c, error));
    NBF_TRY_IN(describe(&c, packed, w, error), error, "damaged packed header");
    if (bytes < (size_t)c.bytes)
        return NBF_FAIL(error, NBF_INVALID, "packed weights are cut short: %zu bytes of %" PRId64,
                        bytes, c.bytes);

    nbf_tensor *t = &w->tensor;
    w->packed = packed;
    if (w->in_place) w->blocks = packed + c.header_bytes;
    for (nbf_part part = NBF_CODES; part < NBF_PARTS && !w->in_place; part++)
        if (nbf_part_data(t, part)) *nbf_edit_data(t, part) = packed + w->plane_start[part];
    return t->order ? nbf_check_order(t->order, t->shape[t->order_axis], error) : NBF_OK;
}

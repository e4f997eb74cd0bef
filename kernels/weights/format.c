/* The header of packed weights and the places of their planes. */
#include "kernels/weights/weights.h"

enum { FORMAT_VERSION = 1 };
enum { LAYOUT_INTERLEAVED = 1, LAYOUT_NK = 2, LAYOUT_KN = 3 };

static const char magic[8] = "nibfold";

typedef struct header {
    char magic[8];
    uint32_t version;
    uint8_t layout, type, scale_type, offset_type;
    uint8_t offset_kind;
    uint8_t ordered_axis; /* 1 + the axis that is out of order, or 0 */
    uint8_t zero[6];
    int64_t bytes; /* of everything, header included */
    int64_t shape[2], scale_block[2], offset_block[2];
    uint8_t reserved[48];
} header;

_Static_assert(sizeof(header) == 128, "the header is two cache lines, with no padding");

static header make_header(const nbf_weights *w) {
    const nbf_tensor *t = &w->tensor;
    header h = {
        .version = FORMAT_VERSION,
        .layout = w->interleaved   ? LAYOUT_INTERLEAVED
                  : w->k_axis == 1 ? LAYOUT_NK
                                   : LAYOUT_KN,
        .type = (uint8_t)t->type,
        .scale_type = (uint8_t)t->scale.type,
        .offset_type = (uint8_t)t->offset.type,
        .offset_kind = (uint8_t)t->offset_kind,
        .ordered_axis = (uint8_t)(t->order ? 1 + t->order_axis : 0),
        .bytes = w->plane_start[NBF_PARTS],
        .shape = {t->shape[0], t->shape[1]},
        .scale_block = {t->scale.block[0], t->scale.block[1]},
        .offset_block = {t->offset.block[0], t->offset.block[1]},
    };
    memcpy(h.magic, magic, sizeof magic);
    return h;
}

void nbf_write_header(const nbf_weights *w, uint8_t *packed) {
    const header h = make_header(w);
    memcpy(packed, &h, sizeof h);
}

nbf_status nbf_weights_measure(nbf_weights *w, nbf_error *error) {
    const nbf_tensor *t = &w->tensor;
    w->k = t->shape[w->k_axis];
    w->n = t->shape[1 - w->k_axis];
    int64_t bytes[NBF_PARTS] = {(int64_t)t->bytes, (int64_t)t->scale.bytes,
                                (int64_t)t->offset.bytes,
                                t->order ? 4 * t->shape[t->order_axis] : 0};
    if (w->interleaved) {
        const int64_t blocks = t->scale.type ? nbf_grid_length(&t->scale, t, 1) : 0;
        const int64_t bytes_per_bit = NBF_PANEL / 8;
        w->panel_bytes[NBF_CODES] =
            nbf_round_up(w->k, NBF_CHUNK) * bytes_per_bit * nbf_bits(t->type);
        w->panel_bytes[NBF_SCALES] = blocks * bytes_per_bit * nbf_bits(t->scale.type);
        w->panel_bytes[NBF_OFFSETS] = blocks * bytes_per_bit * nbf_bits(t->offset.type);
        for (int plane = 0; plane < NBF_ORDER; plane++)
            if (!nbf_multiply_sizes(w->panel_bytes[plane], nbf_ceil_div(w->n, NBF_PANEL),
                                    &bytes[plane]))
                return NBF_FAIL(error, NBF_INVALID,
                                "packing shape %s overflows: the limit is 2^56 bytes",
                                NBF_SHAPE_TEXT(t));
    }
    w->plane_start[0] = sizeof(header);
    for (int plane = 0; plane < NBF_PARTS; plane++)
        w->plane_start[plane + 1] =
            w->plane_start[plane] + nbf_round_up(bytes[plane], NBF_ALIGNMENT);
    return NBF_OK;
}

static nbf_status check_interleaved_blocks(const nbf_tensor *t, nbf_error *error) {
    const int64_t *block = t->scale.block;
    if (!nbf_is_quantized(t)) return NBF_OK;
    if (block[0] != 1 || (block[1] % NBF_MIN_BLOCK && block[1] != t->shape[1]) ||
        (t->offset.type && memcmp(block, t->offset.block, 2 * sizeof *block) != 0))
        return NBF_FAIL(error, NBF_INVALID, "blocks of %s cannot be interleaved",
                        nbf_format_list(block, 2).text);
    return NBF_OK;
}

/* The planes' places are not known yet, so the pointers only say which planes exist. */
static nbf_status describe(const header *h, const uint8_t *packed, nbf_weights *w,
                           nbf_error *error) {
    if (h->layout < LAYOUT_INTERLEAVED || h->layout > LAYOUT_KN || h->ordered_axis > 2)
        return NBF_FAIL(error, NBF_INVALID, "layout %d or ordered axis %d is unknown", h->layout,
                        h->ordered_axis);
    const nbf_tensor tensor = {
        .size = sizeof tensor,
        .type = (nbf_type)h->type,
        .rank = 2,
        .shape = {h->shape[0], h->shape[1]},
        .data = packed,
        .scale = {.type = (nbf_type)h->scale_type,
                  .block = {h->scale_block[0], h->scale_block[1]},
                  .data = h->scale_type ? packed : NULL},
        .offset = {.type = (nbf_type)h->offset_type,
                   .block = {h->offset_block[0], h->offset_block[1]},
                   .data = h->offset_type ? packed : NULL},
        .offset_kind = (nbf_offset_kind)h->offset_kind,
    };
    *w = (nbf_weights){.interleaved = h->layout == LAYOUT_INTERLEAVED,
                       .k_axis = h->layout != LAYOUT_KN,
                       .packed = packed};
    NBF_TRY(nbf_tensor_accept(&tensor, &w->tensor, error));
    if (w->interleaved) NBF_TRY(check_interleaved_blocks(&w->tensor, error));
    if (h->ordered_axis) {
        w->tensor.order = packed;
        w->tensor.order_axis = h->ordered_axis - 1;
    }
    NBF_TRY(nbf_weights_measure(w, error));
    const header expected = make_header(w);
    if (memcmp(h, &expected, sizeof expected) != 0)
        return NBF_FAIL(error, NBF_INVALID,
                        "its fields disagree (it claims %" PRId64 " bytes; shape %s takes %" PRId64
                        "), or a reserved byte is set",
                        h->bytes, NBF_SHAPE_TEXT(&tensor), expected.bytes);
    return NBF_OK;
}

nbf_status nbf_read_header(const uint8_t *packed, size_t bytes, nbf_weights *w, nbf_error *error) {
    header h;
    if (bytes < sizeof h)
        return NBF_FAIL(error, NBF_INVALID, "%zu bytes are too few for the %zu of a packed header",
                        bytes, sizeof h);
    memcpy(&h, packed, sizeof h);
    if (memcmp(h.magic, magic, sizeof magic) != 0)
        return NBF_FAIL(error, NBF_INVALID, "not packed weights: they start with \"%s\"", magic);
    if (h.version != FORMAT_VERSION)
        return NBF_FAIL(error, h.version ? NBF_UNSUPPORTED : NBF_INVALID,
                        "packed format version %" PRIu32 ": this release reads version %d",
                        h.version, FORMAT_VERSION);
    NBF_TRY_IN(describe(&h, packed, w, error), error, "damaged packed header");
    if (bytes < (size_t)h.bytes)
        return NBF_FAIL(error, NBF_INVALID, "packed weights are cut short: %zu bytes of %" PRId64,
                        bytes, h.bytes);

    nbf_tensor *t = &w->tensor;
    t->data = packed + w->plane_start[NBF_CODES];
    if (t->scale.data) t->scale.data = packed + w->plane_start[NBF_SCALES];
    if (t->offset.data) t->offset.data = packed + w->plane_start[NBF_OFFSETS];
    if (!t->order) return NBF_OK;
    t->order = packed + w->plane_start[NBF_ORDER];
    return nbf_check_order(t->order, t->shape[t->order_axis], error);
}

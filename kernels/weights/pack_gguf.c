/* From GGUF's blocks straight to packed weights, a panel at a time. Importing first gives the same
 * bytes, but takes memory for a tensor and three times as long. */
#include "kernels/weights/interleave.h"

#include "layout/formats/gguf_blocks.h"

/* Values of K that are decoded together: their codes, and the entries of their grids. */
enum { CODE_RUN = NBF_SUPER_BLOCK, GRID_RUN = 2048, ROWS_AHEAD = NBF_PANEL };

/* No type has more than a byte of entries in a grid for each 16 values. */
enum { MOST_ENTRY_BYTES = NBF_PANEL * GRID_RUN / NBF_MIN_BLOCK };

/* Stores the entries of 16 rows for `length` values of K, from `first` on. */
static void pack_entries(const nbf_gguf_panel *s, nbf_part part, const uint8_t *rows, int64_t first,
                         int64_t length) {
    const nbf_weights *w = s->to;
    const nbf_grid *grid = nbf_grid_of(&w->tensor, part);
    const int64_t count = length / grid->block[1];
    uint8_t *out = (uint8_t *)nbf_block_start(w, part, s->panel, first / grid->block[1]);
    uint8_t together[MOST_ENTRY_BYTES];
    nbf_interleave_entries(w->merged_bytes ? together : out, 0, rows, 0, count,
                           nbf_bits(grid->type));
    const size_t bytes = nbf_stream_bytes(grid->type, nbf_blocks_together(w, part) * NBF_PANEL);
    for (int64_t i = 0; w->merged_bytes && i < length / NBF_SUPER_BLOCK; i++)
        memcpy(out + i * w->merged_bytes, together + (size_t)i * bytes, bytes);
}

static void pack_run(const nbf_gguf_panel *s, const nbf_gguf_type *g, int64_t first,
                     int64_t length) {
    const nbf_tensor *t = &s->to->tensor;
    uint8_t entries[NBF_TABLE][MOST_ENTRY_BYTES];
    void *const parts[NBF_TABLE] = {NULL, entries[1], entries[2], entries[3], entries[4]};
    _Alignas(64) uint8_t codes[NBF_PANEL][CODE_RUN];
    if (s->rows < NBF_PANEL) {
        memset(entries, 0, sizeof entries);
        memset(codes, nbf_field_flip(t), sizeof codes);
    }
    const int64_t row_blocks = length / g->values;
    for (int64_t at = 0; at < length; at += CODE_RUN) {
        const int64_t count = nbf_min(CODE_RUN, length - at), blocks = count / g->values,
                      index = at / g->values;
        const uint8_t *from = s->blocks + (s->first + first + at) / g->values * g->bytes;
        for (int64_t row = 0; row < s->rows; row++, from += s->stride) {
            for (int64_t line = 0; line < blocks * g->bytes; line += NBF_LINE)
                nbf_prefetch(from, ROWS_AHEAD * s->stride + line);
            for (int64_t b = 0; b < blocks; b++)
                g->decode(from + b * g->bytes, codes[row] + b * g->values, parts,
                          row * row_blocks + index + b);
        }
        nbf_pack_byte_rows((uint8_t *)nbf_panel_start(s->to, NBF_CODES, s->panel) +
                               nbf_stream_bytes(t->type, (first + at) * NBF_PANEL),
                           codes[0], CODE_RUN, count / NBF_CHUNK, t);
    }
    for (nbf_part part = NBF_SCALES; part < NBF_TABLE; part++)
        if (nbf_part_type(t, part)) pack_entries(s, part, entries[part], first, length);
}

void nbf_pack_gguf_panel(const nbf_gguf_panel *p) {
    const nbf_gguf_type *g = nbf_find_gguf_type(p->to->ggml_type);
    if (!g->decode)
        nbf_pack_code_run((uint8_t *)nbf_panel_start(p->to, NBF_CODES, p->panel), p->blocks,
                          (nbf_window){p->first, p->stride / g->bytes}, p->rows, p->to->k,
                          &p->to->tensor);
    for (int64_t k = 0; g->decode && k < p->to->k; k += GRID_RUN)
        pack_run(p, g, k, nbf_min(GRID_RUN, p->to->k - k));
}

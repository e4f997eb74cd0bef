/* From GGUF's blocks straight to packed weights, a panel at a time. Importing first gives the same
 * bytes, but takes memory for a tensor and three times as long. */
#include "kernels/weights/interleave.h"

#include "layout/formats/gguf_blocks.h"
#include "layout/shuffles.h"
#include "layout/transpose.h"

/* Values of K that are decoded together: their codes, and the entries of their grids. */
enum { CODE_RUN = NBF_SUPER_BLOCK, GRID_RUN = 2048, ROWS_AHEAD = NBF_PANEL };

/* No type has more than a byte of entries in a grid for each 16 values. */
enum { MOST_ENTRY_BYTES = NBF_PANEL * GRID_RUN / NBF_MIN_BLOCK };

/* One panel of the source, and where it goes. */
typedef struct source_panel {
    const nbf_gguf_type *type;
    const nbf_weights *weights;
    const uint8_t *blocks;
    int64_t stride, panel, rows;
    uint8_t *planes[NBF_OFFSETS + 1];
} source_panel;

/* Stores the entries of 16 rows for `length` values of K, from `first` on. */
static void pack_entries(const source_panel *s, nbf_part part, const uint8_t *rows, int64_t first,
                         int64_t length) {
    const nbf_weights *w = s->weights;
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

static void pack_run(const source_panel *s, int64_t first, int64_t length) {
    const nbf_gguf_type *g = s->type;
    const nbf_tensor *t = &s->weights->tensor;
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
        const uint8_t *from = s->blocks + (first + at) / g->values * g->bytes;
        for (int64_t row = 0; row < s->rows; row++, from += s->stride) {
            for (int64_t line = 0; line < blocks * g->bytes; line += NBF_LINE)
                nbf_prefetch(from, ROWS_AHEAD * s->stride + line);
            for (int64_t b = 0; b < blocks; b++)
                g->decode(from + b * g->bytes, codes[row] + b * g->values, parts,
                          row * row_blocks + index + b);
        }
        nbf_pack_byte_rows(s->planes[NBF_CODES] +
                               nbf_stream_bytes(t->type, (first + at) * NBF_PANEL),
                           codes[0], CODE_RUN, count / NBF_CHUNK, t);
    }
    for (nbf_part part = NBF_SCALES; part < NBF_TABLE; part++)
        if (nbf_part_type(t, part)) pack_entries(s, part, entries[part], first, length);
}

/* As much of it as column `b` of this one's blocks takes. */
NBF_INLINE void prefetch_next_panel(const source_panel *s, int64_t b, const int64_t block_bytes) {
    NBF_UNROLL
    for (int64_t line = 0; line < NBF_PANEL * block_bytes; line += NBF_LINE)
        nbf_prefetch(s->blocks, ROWS_AHEAD * s->stride + b * NBF_PANEL * block_bytes + line);
}

/* The oldest blocks are a scale, perhaps an offset, and 16 bytes of which byte j has codes j and
 * j + 16. Those nibbles are the fields already, so words of them only change partners. */
NBF_INLINE void pack_simple_blocks(const source_panel s, const size_t scale_bytes,
                                   const bool offsets) {
    const int64_t nibbles = (int64_t)scale_bytes * (offsets ? 2 : 1), bytes = nibbles + 16;
    for (int64_t b = 0; b < s.stride / bytes; b++) {
        const uint8_t *from = s.blocks + b * bytes;
        uint8_t *lines = s.planes[NBF_CODES] + b * 4 * NBF_LINE;
        prefetch_next_panel(&s, b, bytes);
        NBF_UNROLL
        for (int64_t row = 0; row < NBF_PANEL; row += 4) {
            u8x16 words[4];
            NBF_UNROLL
            for (int i = 0; i < 4; i++, from += s.stride) {
                const size_t place = (size_t)(b * NBF_PANEL + row + i) * scale_bytes;
                memcpy(s.planes[NBF_SCALES] + place, from, scale_bytes);
                if (offsets) memcpy(s.planes[NBF_OFFSETS] + place, from + scale_bytes, scale_bytes);
                words[i] = load(from + nibbles);
            }
            transpose_vectors(words, 32);
            NBF_UNROLL
            for (int64_t i = 0; i < 2; i++) {
                const u16x8 even = (u16x8)words[2 * i], odd = (u16x8)words[2 * i + 1];
                store(lines + i * NBF_LINE + 4 * row, join_nibbles(even, odd, false));
                store(lines + (i + 2) * NBF_LINE + 4 * row, join_nibbles(even, odd, true));
            }
        }
    }
}

/* Q8_0's blocks are a scale and 32 bytes, of which word i belongs in line i. */
static void pack_byte_blocks(const source_panel s) {
    enum { BYTES = 2 + NBF_CHUNK };
    for (int64_t b = 0; b < s.stride / BYTES; b++) {
        uint8_t *lines = s.planes[NBF_CODES] + b * 8 * NBF_LINE;
        prefetch_next_panel(&s, b, BYTES);
        NBF_UNROLL
        for (int64_t row = 0; row < NBF_PANEL; row += 4) {
            const uint8_t *from = s.blocks + row * s.stride + b * BYTES;
            NBF_UNROLL
            for (int64_t i = 0; i < 4; i++)
                memcpy(s.planes[NBF_SCALES] + (b * NBF_PANEL + row + i) * 2, from + i * s.stride,
                       2);
            transpose_square(lines + 4 * row, NBF_LINE, from + 2, s.stride, 32);
            transpose_square(lines + 4 * row + 4 * NBF_LINE, NBF_LINE, from + 18, s.stride, 32);
        }
    }
}

static void pack_panel(const source_panel *s) {
    const nbf_gguf_type *g = s->type;
    const bool chunks = s->rows == NBF_PANEL && g->values == NBF_CHUNK;
    const bool simple = chunks && nbf_bits(g->type) == 4;
    if (chunks && g->type == NBF_I8)
        pack_byte_blocks(*s);
    else if (simple && g->offset_type)
        pack_simple_blocks(*s, 2, true);
    else if (simple && g->scale_type == NBF_F16)
        pack_simple_blocks(*s, 2, false);
    else if (simple)
        pack_simple_blocks(*s, 1, false);
    else
        for (int64_t k = 0; k < s->weights->k; k += GRID_RUN)
            pack_run(s, k, nbf_min(GRID_RUN, s->weights->k - k));
}

void nbf_pack_gguf_panel(const nbf_weights *w, int64_t panel, const uint8_t *blocks,
                         int64_t stride) {
    const nbf_gguf_type *g = nbf_find_gguf_type(w->ggml_type);
    source_panel s = {.type = g,
                      .weights = w,
                      .blocks = blocks,
                      .stride = stride,
                      .panel = panel,
                      .rows = nbf_min(NBF_PANEL, w->n - panel * NBF_PANEL)};
    for (nbf_part part = NBF_CODES; part <= NBF_OFFSETS; part++)
        s.planes[part] = (uint8_t *)nbf_panel_start(w, part, panel);
    if (g->decode)
        pack_panel(&s);
    else
        nbf_transpose_window(s.planes[NBF_CODES], (nbf_window){0, NBF_PANEL}, blocks,
                             (nbf_window){0, w->k}, s.rows, w->k, nbf_bits(g->type));
}

/* Interleaves codes, or dense values. */
#include "kernels/weights/interleave.h"

#include "layout/fields.h"
#include "layout/shuffles.h"
#include "layout/transpose.h"

/* From eight nibbles in order to the pairs (0, 4), (1, 5), (2, 6), (3, 7). */
NBF_INLINE u32x4 pair_nibbles(u32x4 words) {
    const u32x4 bytes = (words ^ words >> 8) & 0x0000ff00;
    words ^= bytes | bytes << 8;
    const u32x4 nibbles = (words ^ words >> 4) & 0x00f000f0;
    return words ^ (nibbles | nibbles << 4);
}

/* Interleaves `bytes` (a multiple of 16) of each of 16 rows, `unit` bits at a time, after an XOR
 * with `flip`. */
NBF_INLINE void interleave_rows(uint8_t *out, const uint8_t *rows, int64_t stride, int64_t bytes,
                                uint8_t flip, const int unit, const bool nibbles) {
    const int side = 128 / unit;
    for (int64_t at = 0; at < bytes; at += 16, out += 16 * NBF_PANEL) {
        NBF_UNROLL
        for (int row = 0; row < NBF_PANEL; row += side) {
            u8x16 v[16];
            NBF_UNROLL
            for (int i = 0; i < side; i++) {
                v[i] = load(rows + (row + i) * stride + at) ^ flip;
                if (nibbles) v[i] = (u8x16)pair_nibbles((u32x4)v[i]);
            }
            store_transposed(out + row * unit / 8, NBF_PANEL * unit / 8, v, unit);
        }
    }
}

/* For a whole byte of codes of 4 or 8 bits. */
static uint8_t flip_of(const nbf_tensor *t) {
    return (uint8_t)(nbf_field_flip(t) * (nbf_bits(t->type) == 4 ? 0x11 : 1));
}

static void interleave(uint8_t *out, const uint8_t *rows, int64_t stride, int64_t bytes,
                       const nbf_tensor *t) {
    const int bits = nbf_bits(t->type);
    if (bits == 4)
        interleave_rows(out, rows, stride, bytes, flip_of(t), 32, true);
    else if (bits == 16)
        interleave_rows(out, rows, stride, bytes, 0, 16, false);
    else if (bits == 8 && nbf_lies_as_floats(t))
        interleave_rows(out, rows, stride, bytes, 0, 8, false);
    else
        interleave_rows(out, rows, stride, bytes, flip_of(t), 32, false);
}

/* A panel's line from four vectors that each hold one byte for each of its features. */
NBF_INLINE void store_line(uint8_t *line, const u8x16 *bytes) {
    u8x16 low[2], high[2], words[4];
    zip(low, bytes[0], bytes[1], 8);
    zip(high, bytes[2], bytes[3], 8);
    zip(words, low[0], high[0], 16);
    zip(words + 2, low[1], high[1], 16);
    memcpy(line, words, NBF_LINE);
}

/* 16 bytes from each of the rows of a [K, N] tensor that make a line: one panel of 8-bit codes,
 * or two of 4-bit codes. */
NBF_INLINE void interleave_columns(uint8_t *line, int64_t panel_bytes, const uint8_t *rows,
                                   int64_t stride, uint8_t flip, const int bits) {
    u8x16 bytes[2][4];
    NBF_UNROLL
    for (int j = 0; j < 4; j++) {
        bytes[0][j] = load(rows + j * stride) ^ flip;
        if (bits == 8) continue;
        const u16x8 low = (u16x8)bytes[0][j], high = (u16x8)(load(rows + (j + 4) * stride) ^ flip);
        u8x16 both[2];
        zip(both, join_nibbles(low, high, false), join_nibbles(low, high, true), 8);
        bytes[0][j] = both[0];
        bytes[1][j] = both[1];
    }
    store_line(line, bytes[0]);
    if (bits == 4) store_line(line + panel_bytes, bytes[1]);
}

/* Packs the first `features` (whole cache lines of each row) by `length` (whole runs) of mirrored
 * codes. A run of rows is read side by side and gives each panel a few lines in a row. */
enum { MIRRORED_RUN = 64 };

NBF_INLINE void pack_mirrored(const nbf_weights *w, const nbf_tensor *t, uint8_t *codes,
                              int64_t features, int64_t length, const int bits) {
    const int64_t stride = w->n * bits / 8, panel_bytes = w->panel_bytes[NBF_CODES];
    const int64_t bytes = features * bits / 8, per_line = 32 / bits;
    const uint8_t *data = t->data, flip = flip_of(t);
    for (int64_t run = 0; run < length; run += MIRRORED_RUN) {
        for (int64_t at = 0; at < bytes; at += NBF_LINE) {
            for (int64_t k = run; k < run + MIRRORED_RUN; k += per_line) {
                for (int64_t row = k; row < k + per_line && at + 2 * NBF_LINE < bytes; row++)
                    __builtin_prefetch(data + row * stride + at + 2 * NBF_LINE);
                for (int64_t i = at; i < at + NBF_LINE; i += 16)
                    interleave_columns(codes + i / (2 * bits) * panel_bytes +
                                           k / per_line * NBF_LINE,
                                       panel_bytes, data + k * stride + i, stride, flip, bits);
            }
        }
    }
}

/* Whatever cannot be interleaved in place (edges, mirrored dense weights and rows that start in the
 * middle of a byte) is first gathered into a padded [N, K] sheet. */
enum { SHEET_ROWS = 128, SHEET_BYTES = 128 };

static void pack_sheet(const nbf_weights *source, const nbf_weights *w, uint8_t *codes, int64_t n,
                       int64_t rows, int64_t k) {
    const nbf_tensor *t = &source->tensor;
    const int bits = nbf_bits(t->type);
    assert(bits > 0);
    const int64_t stride = SHEET_BYTES * 8 / bits, length = nbf_min(stride, w->k - k);
    _Alignas(64) uint8_t sheet[SHEET_ROWS][SHEET_BYTES];
    if (length < stride || rows % NBF_PANEL)
        memset(sheet, flip_of(t), (size_t)nbf_round_up(rows, NBF_PANEL) * SHEET_BYTES);
    if (source->k_axis == 0)
        nbf_transpose_window(sheet, (nbf_window){0, stride}, t->data,
                             (nbf_window){k * w->n + n, w->n}, length, rows, bits);
    for (int64_t row = 0; source->k_axis == 1 && row < rows; row++)
        nbf_copy_elements(sheet[row], 0, t->data, (n + row) * w->k + k, length, bits);
    for (int64_t row = 0; row < rows; row += NBF_PANEL)
        interleave(codes + (n + row) / NBF_PANEL * w->panel_bytes[NBF_CODES] +
                       k * NBF_PANEL * bits / 8,
                   sheet[row], SHEET_BYTES, nbf_round_up(length, NBF_CHUNK) * bits / 8, t);
}

/* Eight vectors of codes, a byte each, become `bits` vectors of fields. */
NBF_INLINE void store_fields(uint8_t *out, const u8x16 *codes, uint8_t flip, const int bits) {
    u8x16 joined[8] = {0};
    NBF_UNROLL
    for (int field = 0; field < 8; field++) {
        const int line = field * bits / 8, shift = field * bits % 8;
        const u16x8 v = (u16x8)(codes[field] ^ flip);
        if (shift + bits <= 8) {
            joined[line] |= (u8x16)(v << shift);
            continue;
        }
        joined[line] |= (u8x16)(v << shift) & (uint8_t)(0xff << shift);
        joined[line + 1] = (u8x16)(v >> (8 - shift)) & (uint8_t)(0xff >> (8 - shift));
    }
    NBF_UNROLL
    for (int line = 0; line < bits; line++) store(out + line * NBF_LINE, joined[line]);
}

NBF_INLINE void pack_byte_rows(uint8_t *out, const uint8_t *rows, int64_t stride, int64_t chunks,
                               uint8_t flip, const int bits) {
    for (int64_t chunk = 0; chunk < chunks; chunk++, rows += NBF_CHUNK, out += bits * NBF_LINE) {
        for (int64_t row = 0; row < NBF_PANEL; row += 4) {
            u8x16 codes[8];
            NBF_UNROLL
            for (int i = 0; i < 8; i++) codes[i] = load(rows + (row + i % 4) * stride + i / 4 * 16);
            transpose_vectors(codes, 32);
            transpose_vectors(codes + 4, 32);
            store_fields(out + 4 * row, codes, flip, bits);
        }
    }
}

void nbf_pack_byte_rows(uint8_t *out, const uint8_t *rows, int64_t stride, int64_t chunks,
                        const nbf_tensor *t) {
    const uint8_t flip = nbf_field_flip(t);
    switch (nbf_bits(t->type)) {
    case 1: pack_byte_rows(out, rows, stride, chunks, flip, 1); break;
    case 2: pack_byte_rows(out, rows, stride, chunks, flip, 2); break;
    case 3: pack_byte_rows(out, rows, stride, chunks, flip, 3); break;
    case 4: pack_byte_rows(out, rows, stride, chunks, flip, 4); break;
    case 5: pack_byte_rows(out, rows, stride, chunks, flip, 5); break;
    case 6: pack_byte_rows(out, rows, stride, chunks, flip, 6); break;
    case 7: pack_byte_rows(out, rows, stride, chunks, flip, 7); break;
    default: pack_byte_rows(out, rows, stride, chunks, flip, 8); break;
    }
}

/* Other widths than 4 and 8 are first spread out to a byte each. */
void nbf_pack_code_run(uint8_t *out, const void *stream, nbf_window in, int64_t rows,
                       int64_t length, const nbf_tensor *t) {
    const int bits = nbf_bits(t->type);
    if (bits % 4 == 0 && rows == NBF_PANEL && (in.first | in.stride | length) % NBF_CHUNK == 0) {
        interleave(out, (const uint8_t *)stream + in.first * bits / 8, in.stride * bits / 8,
                   length * bits / 8, t);
        return;
    }
    if (nbf_lies_as_floats(t)) {
        memset(out, 0, nbf_stream_bytes(t->type, nbf_round_up(length, NBF_CHUNK) * NBF_PANEL));
        nbf_transpose_window(out, (nbf_window){0, NBF_PANEL}, stream, in, rows, length, bits);
        return;
    }
    _Alignas(64) uint8_t codes[NBF_PANEL][NBF_CODE_RUN];
    if (rows < NBF_PANEL || length % NBF_CHUNK) memset(codes, nbf_field_flip(t), sizeof codes);
    for (int64_t row = 0; row < rows; row++)
        nbf_unpack_fields(codes[row], stream, in.first + row * in.stride, length, bits);
    nbf_pack_byte_rows(out, codes[0], NBF_CODE_RUN, nbf_ceil_div(length, NBF_CHUNK), t);
}

static void pack_fields(const nbf_weights *source, const nbf_weights *w, uint8_t *codes) {
    const nbf_tensor *t = &source->tensor;
    const int bits = nbf_bits(t->type);
    for (int64_t n = 0; n < w->n; n += NBF_PANEL) {
        for (int64_t k = 0; k < w->k; k += NBF_CODE_RUN) {
            const int64_t rows = nbf_min(NBF_PANEL, w->n - n),
                          length = nbf_min(NBF_CODE_RUN, w->k - k);
            uint8_t *out =
                codes + n / NBF_PANEL * w->panel_bytes[NBF_CODES] + k * NBF_PANEL * bits / 8;
            if (source->k_axis == 1) {
                nbf_pack_code_run(out, t->data, (nbf_window){n * w->k + k, w->k}, rows, length, t);
                continue;
            }
            uint8_t turned[NBF_PANEL * NBF_CODE_RUN] = {0};
            const nbf_window sheet = {0, NBF_CODE_RUN};
            nbf_transpose_window(turned, sheet, t->data, (nbf_window){k * w->n + n, w->n}, length,
                                 rows, bits);
            nbf_pack_code_run(out, turned, sheet, rows, length, t);
        }
    }
}

static void pack_words(const nbf_weights *source, const nbf_weights *w, uint8_t *codes) {
    const nbf_tensor *t = &source->tensor;
    const int bits = nbf_bits(t->type);
    assert(bits > 0);
    const int64_t step = SHEET_BYTES * 8 / bits, stride = w->k * bits / 8;
    if (source->k_axis == 0) {
        const bool in_place = !nbf_lies_as_floats(t) && w->n * bits % 8 == 0;
        const int64_t features = in_place ? w->n / SHEET_ROWS * SHEET_ROWS : 0,
                      length = w->k / step * step;
        if (bits == 4) pack_mirrored(w, t, codes, features, length, 4);
        if (bits == 8) pack_mirrored(w, t, codes, features, length, 8);
        for (int64_t k = 0; k < w->k; k += step)
            for (int64_t n = k < length ? features : 0; n < w->n; n += SHEET_ROWS)
                pack_sheet(source, w, codes, n, nbf_min(SHEET_ROWS, w->n - n), k);
        return;
    }
    for (int64_t n = 0; n < w->n; n += NBF_PANEL) {
        const int64_t rows = nbf_min(NBF_PANEL, w->n - n);
        int64_t k = rows == NBF_PANEL && w->k * bits % 8 == 0 ? w->k / NBF_CHUNK * NBF_CHUNK : 0;
        interleave(codes + n / NBF_PANEL * w->panel_bytes[NBF_CODES],
                   (const uint8_t *)t->data + n * stride, stride, k * bits / 8, t);
        for (; k < w->k; k += step) pack_sheet(source, w, codes, n, rows, k);
    }
}

void nbf_pack_codes(const nbf_weights *source, const nbf_weights *w, uint8_t *codes) {
    (nbf_bits(w->tensor.type) % 4 ? pack_fields : pack_words)(source, w, codes);
}

#include "kernels/weights/tray.h"

/* Its grids must be as they would be packed, in blocks that no stretch cuts. */
bool nbf_fits_tray(const nbf_weights *w) {
    const nbf_tensor *t = &w->tensor;
    nbf_tensor packed;
    if (!nbf_is_compact(t) || w->k_axis == 0 || t->order || !nbf_describe_interleaved(w, &packed) ||
        w->k % (t->super_scale.type ? NBF_SUPER_BLOCK : NBF_CHUNK) ||
        (t->table.type && (nbf_grid_count(&t->table, t) > 1 || nbf_bits(t->type) > 4)))
        return false;
    int64_t bits = nbf_bits(t->type) * NBF_TRAY_LENGTH;
    for (nbf_part part = NBF_SCALES; part < NBF_TABLE; part++) {
        const nbf_grid *grid = nbf_grid_of(t, part), *wanted = nbf_grid_of(&packed, part);
        const int64_t block = grid->block[1];
        if (!grid->type) continue;
        if (grid->type != wanted->type || grid->block[0] != 1 || block != wanted->block[1] ||
            block % NBF_MIN_BLOCK || NBF_SUPER_BLOCK % block || w->k % block)
            return false;
        bits += nbf_bits(grid->type) * (NBF_TRAY_LENGTH / block);
    }
    return bits <= 10 * NBF_TRAY_LENGTH;
}

void nbf_open_tray(nbf_tray *tray, const nbf_weights *w) {
    nbf_weights *s = &tray->weights;
    *s = (nbf_weights){.tensor = w->tensor,
                       .interleaved = true,
                       .class = w->class,
                       .super_type = w->super_type,
                       .int_table = w->int_table,
                       .k_axis = 1,
                       .packed = tray->bytes,
                       .ggml_type = w->ggml_type};
    nbf_tensor *t = &s->tensor;
    t->shape[0] = NBF_TRAY_PANELS * NBF_PANEL;
    t->shape[1] = NBF_TRAY_LENGTH;
    if (t->table.type) {
        const int count = nbf_code_count(t->type);
        memset(tray->table, 0, sizeof tray->table);
        nbf_widen(tray->table, t->table.type, t->table.data, 0, count);
        t->table = (nbf_grid){NBF_F32, .block = {t->shape[0], t->shape[1]}, .data = tray->table,
                              .bytes = (size_t)count * sizeof(float)};
    }
    nbf_weights_measure(s, NULL);
}

static void fill_from_tensor(const nbf_weights *s, int panel, const nbf_weights *w, int64_t row,
                             int64_t rows, int64_t k) {
    const nbf_tensor *t = &w->tensor;
    nbf_pack_code_run((uint8_t *)nbf_panel_start(s, NBF_CODES, panel), t->data,
                      (nbf_window){row * w->k + k, w->k}, rows, s->k, t);
    for (nbf_part part = NBF_SCALES; part < NBF_TABLE; part++) {
        const nbf_grid *grid = nbf_grid_of(t, part);
        if (!grid->type) continue;
        const int64_t block = grid->block[1], stride = w->k / block,
                      count = nbf_blocks_together(s, part);
        for (int64_t at = 0; at < s->k / block; at += count) {
            void *out = (void *)nbf_block_start(s, part, panel, at);
            if (rows < NBF_PANEL) memset(out, 0, nbf_stream_bytes(grid->type, count * NBF_PANEL));
            nbf_transpose_window(out, (nbf_window){0, NBF_PANEL}, grid->data,
                                 (nbf_window){row * stride + k / block + at, stride}, rows, count,
                                 nbf_bits(grid->type));
        }
    }
}

void nbf_fill_tray(nbf_tray *tray, int panel, const nbf_weights *w, int64_t row, int64_t rows,
                   int64_t k, nbf_gguf_packer *pack) {
    nbf_weights *s = &tray->weights;
    s->k = s->tensor.shape[1] = nbf_min(NBF_TRAY_LENGTH, w->k - k);
    if (w->blocks)
        pack(&(nbf_gguf_panel){s, panel, w->blocks + row * w->row_bytes, w->row_bytes, rows, k});
    else
        fill_from_tensor(s, panel, w, row, rows, k);
}

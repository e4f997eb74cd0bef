#include "kernels/weights/stage.h"

void nbf_open_stage(nbf_stage_room *stage, const nbf_weights *w) {
    nbf_weights *s = &stage->weights;
    *s = (nbf_weights){.tensor = w->tensor,
                       .interleaved = true,
                       .class = w->class,
                       .super_type = w->super_type,
                       .int_table = w->int_table,
                       .k_axis = 1,
                       .packed = stage->bytes,
                       .ggml_type = w->ggml_type};
    s->tensor.shape[0] = s->tensor.table.block[0] = NBF_STAGE_PANELS * NBF_PANEL;
    s->tensor.shape[1] = s->tensor.table.block[1] = NBF_STAGE_LENGTH;
    nbf_weights_measure(s, NULL);
}

void nbf_fill_stage(nbf_stage_room *stage, int panel, const nbf_weights *w, int64_t row,
                    int64_t rows, int64_t k, nbf_gguf_packer *pack) {
    nbf_weights *s = &stage->weights;
    s->k = s->tensor.shape[1] = nbf_min(NBF_STAGE_LENGTH, w->k - k);
    pack(&(nbf_gguf_panel){s, panel, w->blocks + row * w->row_bytes, w->row_bytes, rows, k});
}

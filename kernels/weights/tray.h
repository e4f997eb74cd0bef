/* Weights in place have no panels. A product, or a read, makes them on a tray, a stretch of K at a
 * time. */
#ifndef NBF_TRAY_H
#define NBF_TRAY_H

#include "kernels/weights/interleave.h"

enum { NBF_TRAY_PANELS = 2, NBF_TRAY_LENGTH = NBF_CODE_RUN };

typedef struct nbf_tray {
    nbf_weights weights; /* interleaved, in `bytes` */
    float table[16];
    /* For ten bits a weight, and the padding of the planes. */
    _Alignas(64) uint8_t bytes[NBF_TRAY_PANELS * NBF_PANEL * NBF_TRAY_LENGTH * 10 / 8 + 1024];
} nbf_tray;

/* Whether a tensor as it lies is better in place than on the direct kernels, and can be. */
bool nbf_fits_tray(const nbf_weights *w);

void nbf_open_tray(nbf_tray *tray, const nbf_weights *w);

/* Fills a panel of the tray with `rows` rows of `w` from `row` on, and the stretch from `k` on. */
void nbf_fill_tray(nbf_tray *tray, int panel, const nbf_weights *w, int64_t row, int64_t rows,
                   int64_t k, nbf_gguf_packer *pack);

#endif

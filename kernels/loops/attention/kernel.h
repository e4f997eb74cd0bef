/* An instruction set's kernel for attention. */
#ifndef NBF_LOOPS_ATTENTION_KERNEL_H
#define NBF_LOOPS_ATTENTION_KERNEL_H

#include "kernels/loops/attention/scores.h"
#include "kernels/loops/attention/values.h"

static void attend(const nbf_attention_tile *t) {
    find_scores(t);
    find_weights(t);
    add_values(t);
}

#ifdef INT16_PRODUCTS
/* The codes take the first half of the row. A row that is too small to scale counts as zeros. */
static float round_query(float *q, int room) {
    floats top = {0};
    for (int at = 0; at < room; at += LANES) top = larger_magnitude(top, load_floats(q + at));
    const float most = nbf_bits_float((uint32_t)largest_lane((ints)top));
    const floats factor = splat(most > 0x1p-100f ? SHORT_LIMIT / most : 0);
    for (int at = 0; at < room; at += LANES)
        store_low_halves((uint8_t *)q + 2 * at,
                         (words)madd(load_floats(q + at), factor, splat(ROUNDER)) & 0xffff);
    return most / SHORT_LIMIT;
}

static const nbf_attention_kernel attention = {round_query, attend};
#else
static const nbf_attention_kernel attention = {.attend = attend};
#endif

#endif

/* An instruction set's kernel for attention. */
#ifndef NBF_LOOPS_ATTENTION_KERNEL_H
#define NBF_LOOPS_ATTENTION_KERNEL_H

#include "kernels/loops/attention/few_rows.h"
#include "kernels/loops/attention/scores.h"
#include "kernels/loops/attention/values.h"

static void attend(const nbf_attention_tile *t) {
    const bool few = t->rows <= NBF_FEW_ROWS;
    (few ? find_few_scores : find_scores)(t);
    find_weights(t);
    (few ? add_few_values : add_values)(t);
}

#ifdef INT16_PRODUCTS
static const nbf_attention_kernel attention = {round_query, attend};
#else
static const nbf_attention_kernel attention = {.attend = attend};
#endif

#endif

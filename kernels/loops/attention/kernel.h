/* An instruction set's kernel for attention. */
#ifndef NBF_LOOPS_ATTENTION_KERNEL_H
#define NBF_LOOPS_ATTENTION_KERNEL_H

#include "kernels/loops/attention/delta.h"
#include "kernels/loops/attention/few_rows.h"
#include "kernels/loops/attention/scores.h"
#include "kernels/loops/attention/values.h"

typedef enum tile_loop { FEW_SCORES, FEW_VALUES, MANY_SCORES, MANY_VALUES } tile_loop;

/* Through a pointer, Clang would take ten times as long to compile these. */
NBF_INLINE void run_loop(const tile_loop loop, const nbf_attention_tile *t, cache_variant variant) {
    if (loop == MANY_SCORES)
        score_many(t, variant);
    else if (loop == MANY_VALUES)
        mix_many(t, variant);
    else
        multiply_few(t, loop == FEW_VALUES, variant);
}

/* Runs the copy of a loop that is compiled for a cache. */
NBF_INLINE void specialize(const tile_loop loop, const nbf_attention_tile *t, nbf_cache_type type,
                           bool integer) {
    (void)integer;
#ifdef INT16_PRODUCTS
    if (integer) {
        if (type == NBF_CACHE_Q8_0)
            run_loop(loop, t, (cache_variant){NBF_CACHE_Q8_0, true});
        else if (type == NBF_CACHE_Q4_0)
            run_loop(loop, t, (cache_variant){NBF_CACHE_Q4_0, true});
        else
            run_loop(loop, t, (cache_variant){NBF_CACHE_IQ4_NL, true});
        return;
    }
#endif
    switch (type) {
    case NBF_CACHE_F32: run_loop(loop, t, (cache_variant){NBF_CACHE_F32, false}); break;
    case NBF_CACHE_F16: run_loop(loop, t, (cache_variant){NBF_CACHE_F16, false}); break;
    case NBF_CACHE_BF16: run_loop(loop, t, (cache_variant){NBF_CACHE_BF16, false}); break;
    case NBF_CACHE_Q8_0: run_loop(loop, t, (cache_variant){NBF_CACHE_Q8_0, false}); break;
    case NBF_CACHE_Q5_1: run_loop(loop, t, (cache_variant){NBF_CACHE_Q5_1, false}); break;
    case NBF_CACHE_Q5_0: run_loop(loop, t, (cache_variant){NBF_CACHE_Q5_0, false}); break;
    case NBF_CACHE_Q4_1: run_loop(loop, t, (cache_variant){NBF_CACHE_Q4_1, false}); break;
    case NBF_CACHE_Q4_0: run_loop(loop, t, (cache_variant){NBF_CACHE_Q4_0, false}); break;
    case NBF_CACHE_IQ4_NL: run_loop(loop, t, (cache_variant){NBF_CACHE_IQ4_NL, false}); break;
    }
}

static NBF_NOINLINE void find_few_scores(const nbf_attention_tile *t) {
    specialize(FEW_SCORES, t, t->k.type, t->k.integer);
}

static NBF_NOINLINE void add_few_values(const nbf_attention_tile *t) {
    specialize(FEW_VALUES, t, t->v.type, false);
}

static NBF_NOINLINE void find_scores(const nbf_attention_tile *t) {
    specialize(MANY_SCORES, t, t->k.type, t->k.integer);
}

static NBF_NOINLINE void add_values(const nbf_attention_tile *t) {
    specialize(MANY_VALUES, t, t->v.type, t->v.integer);
}

static void attend(const nbf_attention_tile *t) {
    const bool few = nbf_has_few_rows(t);
    (few ? find_few_scores : find_scores)(t);
    find_weights(t);
    (few ? add_few_values : add_values)(t);
}

#ifdef INT16_PRODUCTS
static const nbf_attention_kernel attention = {round_query, attend, delta_rule};
#else
static const nbf_attention_kernel attention = {NULL, attend, delta_rule};
#endif

#endif

/* The product at the heart of both halves of attention: a strip of rows, broadcast a word at a
 * time, by a panel of vectors. A word is a float, or two int16. */
#ifndef NBF_LOOPS_STRIPS_H
#define NBF_LOOPS_STRIPS_H

#include "kernels/loops/attention/cache.h"

enum {
    STRIP_VECTORS = LANES == 4 ? 4 : 2,
    STRIP_WIDTH = STRIP_VECTORS * LANES,
    BLOCK_PANELS = NBF_CACHE_BLOCK / STRIP_WIDTH,
    STRIP_ROWS = 6
};

typedef ints panel_line[STRIP_VECTORS];

/* Of a block of floats, the values of the panel that is number `part` in it. */
NBF_INLINE void read_line(ints *line, open_block block, const int part, cache_variant variant) {
    NBF_UNROLL
    for (int v = 0; v < STRIP_VECTORS; v++)
        line[v] = block_vector(block, part * STRIP_VECTORS + v, variant);
}

/* A loop uses one of the two. If they were one, and cast, GCC would spill them. */
typedef struct strip_total {
    floats real;
    ints whole;
} strip_total;

typedef strip_total strip_totals[STRIP_ROWS][4];

NBF_INLINE void add_product(strip_total *total, ints a, ints b, const bool integer) {
#ifdef INT16_PRODUCTS
    if (integer) total->whole = add_short_products(total->whole, (shorts)a, (shorts)b);
#endif
    if (!integer) total->real = accumulate(total->real, (floats)a, (floats)b);
}

NBF_INLINE void clear_totals(strip_totals totals, const int rows) {
    NBF_UNROLL
    for (int r = 0; r < rows; r++) {
        NBF_UNROLL
        for (size_t v = 0; v < NBF_COUNT(*totals); v++) {
            totals[r][v].real = (floats){0};
            totals[r][v].whole = (ints){0};
        }
    }
}

NBF_INLINE void add_line(strip_totals totals, const float *const *a, int64_t i, const ints *line,
                         const int rows, const bool integer) {
    NBF_UNROLL
    for (int r = 0; r < rows; r++) {
        const ints word = integer ? splat_word(a[r] + i) : (ints)splat(a[r][i]);
        NBF_UNROLL
        for (int v = 0; v < STRIP_VECTORS; v++) add_product(&totals[r][v], word, line[v], integer);
    }
}

/* Unless the stride is a constant, GCC would keep an offset for each word of a step on the stack.
 */
NBF_INLINE void find_starts(const float **starts, const float *a, int64_t stride, const int rows) {
    NBF_UNROLL
    for (int r = 0; r < rows; r++)
        starts[r] = __builtin_constant_p(stride) ? a + r * stride : nbf_afresh(a + r * stride);
}

enum { STRIP_STEP = 4 };

/* totals = a[rows][depth] * panel[depth]. The depth is a multiple of STRIP_STEP. */
NBF_INLINE void multiply_strip(strip_totals totals, const float *a, int64_t stride,
                               panel_line *panel, int depth, const int rows, const bool integer) {
    clear_totals(totals, rows);
    const float *starts[STRIP_ROWS];
    find_starts(starts, a, stride, rows);
    int64_t first = 0;
    do {
        NBF_UNROLL
        for (int64_t i = first; i < first + STRIP_STEP; i++)
            add_line(totals, starts, i, panel[i], rows, integer);
    } while ((first += STRIP_STEP) < depth);
}

typedef void strip_fn(void *context, int top, int rows);

NBF_INLINE int strips_in(int rows) { return (int)nbf_ceil_div(rows, STRIP_ROWS); }

/* Covers the rows, and perhaps one more, with copies of `run` for 6, 4 and 2. */
NBF_INLINE void for_strips(strip_fn *run, void *context, int rows) {
    int top = 0;
    for (; top + STRIP_ROWS <= rows + 1; top += STRIP_ROWS) run(context, top, STRIP_ROWS);
    if (top + 2 < rows)
        run(context, top, 4);
    else if (top < rows)
        run(context, top, 2);
}

#endif

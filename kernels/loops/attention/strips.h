/* The product at the heart of both halves of attention: a strip of rows, broadcast a word at a
 * time, by a panel of vectors. A word is a float, or two int16. */
#ifndef NBF_LOOPS_STRIPS_H
#define NBF_LOOPS_STRIPS_H

#include "kernels/loops/attention/cache.h"

enum {
    STRIP_VECTORS = LANES == 4 ? 4 : 2,
    STRIP_WIDTH = STRIP_VECTORS * LANES, /* it divides a block */
    STRIP_ROWS = 6,
    /* Up to this many rows read the cache where it lies, FEW_AT_ONCE at a time. More share panels
     * that are widened first. */
    FEW_ROWS = 8,
    FEW_AT_ONCE = 4
};

typedef ints panel_line[STRIP_VECTORS];

/* The totals are floats unless the product is integer. */
NBF_INLINE ints add_product(ints total, ints a, ints b, const bool integer) {
#ifdef INT16_PRODUCTS
    if (integer) {
        total = add_short_products(total, (shorts)a, (shorts)b);
        NBF_IN_REGISTER(total);
        return total;
    }
#endif
    (void)integer;
    return (ints)madd((floats)a, (floats)b, (floats)total);
}

NBF_INLINE void clear_totals(panel_line *totals, const int rows) {
    NBF_UNROLL
    for (int r = 0; r < rows; r++) {
        NBF_UNROLL
        for (int v = 0; v < STRIP_VECTORS; v++) totals[r][v] = (ints){0};
    }
}

NBF_INLINE void add_line(panel_line *totals, const float *a, int64_t stride, const ints *line,
                         const int rows, const bool integer) {
    NBF_UNROLL
    for (int r = 0; r < rows; r++) {
        const ints word = splat_word(a + r * stride);
        NBF_UNROLL
        for (int v = 0; v < STRIP_VECTORS; v++)
            totals[r][v] = add_product(totals[r][v], word, line[v], integer);
    }
}

/* totals = a[rows][depth] * panel[depth]. The depth is even. */
NBF_INLINE void multiply_strip(panel_line *totals, const float *a, int64_t stride,
                               panel_line *panel, int depth, const int rows, const bool integer) {
    clear_totals(totals, rows);
    for (int i = 0; i < depth; i += 2) {
        NBF_UNROLL
        for (int j = i; j < i + 2; j++) {
            panel_line line;
            NBF_UNROLL
            for (int v = 0; v < STRIP_VECTORS; v++) {
                line[v] = panel[j][v];
                NBF_IN_REGISTER(line[v]);
            }
            add_line(totals, a + j, stride, line, rows, integer);
        }
    }
}

typedef void strip_fn(void *context, int first, int rows);

NBF_INLINE int strips_in(int rows) {
    return rows / STRIP_ROWS + rows % STRIP_ROWS / 4 + rows % STRIP_ROWS % 4 / 2 + rows % 2;
}

/* Covers the rows with copies of `run` that are compiled for 6, 4, 2 and 1. */
NBF_INLINE void for_strips(strip_fn *run, void *context, int rows) {
    int first = 0;
    for (; first + STRIP_ROWS <= rows; first += STRIP_ROWS) run(context, first, STRIP_ROWS);
    NBF_UNROLL
    for (int size = 4; size > 0; size /= 2) {
        if (first + size > rows) continue;
        run(context, first, size);
        first += size;
    }
}

/* The same for few rows, by 4, 3, 2 and 1. */
NBF_INLINE void for_few(strip_fn *run, void *context, int rows) {
    int first = 0;
    for (; first + FEW_AT_ONCE <= rows; first += FEW_AT_ONCE) run(context, first, FEW_AT_ONCE);
    NBF_UNROLL
    for (int size = 1; size < FEW_AT_ONCE; size++)
        if (first + size == rows) run(context, first, size);
}

NBF_INLINE int passes_over(int few_rows) { return (few_rows + FEW_AT_ONCE - 1) / FEW_AT_ONCE; }

#endif

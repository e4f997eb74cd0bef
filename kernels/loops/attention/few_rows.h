/* Both products for a few rows, as in decoding. Memory sets the pace, so the cache is read where it
 * lies and in its own order: NBF_KEY_RUN keys at a time, through all the tile's heads. The lanes go
 * along a head. */
#ifndef NBF_LOOPS_FEW_ROWS_H
#define NBF_LOOPS_FEW_ROWS_H

#include "kernels/loops/attention/strips.h"

enum { FEW_STRIP_ROWS = 4, KEYS_AT_ONCE = LANES == 8 ? 2 : NBF_KEY_RUN };

/* A run of keys, and the rows that they serve. */
typedef struct key_run {
    cache_variant variant;
    bytes table;
    const uint8_t *const *key;
    int64_t span, head_bytes, ahead, room; /* the first is a head's bytes */
    int heads, rows, head_rows;
    float *state;  /* the rows' Q, or their sums */
    float *scores; /* of the first row and key */
} key_run;

NBF_INLINE void prefetch_blocks(const key_run *run, const uint8_t *const *keys, int64_t offset,
                                const int count) {
    if (!run->ahead) return;
    NBF_UNROLL
    for (int i = 0; i < count; i++) {
        NBF_UNROLL
        for (int at = 0; at < nbf_block_bytes(run->variant.type); at += 64)
            nbf_prefetch(keys[i] + offset + at, run->ahead);
    }
}

NBF_INLINE void dot_block(strip_totals totals, const key_run *run, const open_block *blocks,
                          const float *const *q, int64_t at, const int rows) {
    NBF_UNROLL
    for (int v = 0; v < BLOCK_VECTORS; v++) {
        ints k[KEYS_AT_ONCE];
        NBF_UNROLL
        for (int key = 0; key < KEYS_AT_ONCE; key++)
            k[key] = block_vector(blocks[key], v, run->variant);
        NBF_UNROLL
        for (int r = 0; r < rows; r++) {
            const ints x = (ints)load_floats(q[r] + at + v * LANES);
            NBF_UNROLL
            for (int key = 0; key < KEYS_AT_ONCE; key++)
                add_product(&totals[r][key], k[key], x, false);
        }
    }
}

#ifdef INT16_PRODUCTS
NBF_INLINE void dot_integer_block(strip_totals totals, const key_run *run, const open_block *blocks,
                                  const float *const *q, int64_t at, const int rows) {
    NBF_UNROLL
    for (int key = 0; key < KEYS_AT_ONCE; key++) {
        __asm__ volatile("" ::: "memory"); /* Q is read again, as an operand, and not kept */
        NBF_UNROLL
        for (int r = 0; r < rows; r++) {
            ints dot = {0};
            NBF_UNROLL
            for (int v = 0; v < BLOCK_VECTORS / 2; v++)
                dot += short_products((shorts)block_vector(blocks[key], v, run->variant),
                                      (shorts)load_ints(q[r] + at + v * LANES));
            totals[r][key].real =
                accumulate(totals[r][key].real, to_floats(dot), blocks[key].scale);
        }
    }
}
#endif

NBF_INLINE void store_dots(float *scores, strip_totals totals, const int rows) {
    enum { MOST = FEW_STRIP_ROWS * KEYS_AT_ONCE };
    float sums[MOST];
    NBF_UNROLL
    for (int first = 0; first < rows * KEYS_AT_ONCE; first += LANES) {
        floats dots[LANES];
        NBF_UNROLL
        for (int i = 0; i < LANES; i++)
            dots[i] = totals[(first + i) / KEYS_AT_ONCE % rows][i % KEYS_AT_ONCE].real;
        store_floats(sums + first, add_across(dots));
    }
    NBF_UNROLL
    for (int r = 0; r < rows; r++)
        memcpy(scores + r * NBF_TILE_KEYS, sums + r * KEYS_AT_ONCE, KEYS_AT_ONCE * sizeof(float));
}

NBF_INLINE void score_head(const key_run *run, const uint8_t *const *keys, int64_t offset,
                           const float *const *q, int64_t at, float *scores, const int rows) {
    const int64_t end = offset + run->span;
    strip_totals totals;
    clear_totals(totals, rows);
    do {
        open_block blocks[KEYS_AT_ONCE];
        NBF_UNROLL
        for (int key = 0; key < KEYS_AT_ONCE; key++)
            blocks[key] = open_at(keys[key] + offset, run->table, run->variant);
        prefetch_blocks(run, keys, offset, KEYS_AT_ONCE);
#ifdef INT16_PRODUCTS
        if (run->variant.integer) dot_integer_block(totals, run, blocks, q, at, rows);
#endif
        if (!run->variant.integer) dot_block(totals, run, blocks, q, at, rows);
        at += vectors_in_block(run->variant) * LANES;
    } while ((offset += nbf_block_bytes(run->variant.type)) < end);
    store_dots(scores, totals, rows);
}

NBF_INLINE void score_run(const key_run *run, int top, const int rows) {
    const float *q[FEW_STRIP_ROWS];
    find_starts(q, run->state + top * run->room, run->room, rows);
    for (int first = 0; first < NBF_KEY_RUN; first += KEYS_AT_ONCE) {
        const uint8_t *keys[KEYS_AT_ONCE];
        NBF_UNROLL
        for (int key = 0; key < KEYS_AT_ONCE; key++) keys[key] = run->key[first + key];
        float *scores = run->scores + top * NBF_TILE_KEYS + first;
        for (int64_t head = 0; head < run->heads; head++)
            score_head(run, keys, head * run->head_bytes, q, head * run->head_rows * run->room,
                       scores + head * (run->head_rows + 1) * NBF_TILE_KEYS, rows);
    }
}

NBF_INLINE void mix_part(const key_run *run, const open_block *blocks, const float *const *weights,
                         float *const *sums, int64_t at, const int part, const int rows) {
    strip_totals totals;
    NBF_UNROLL
    for (int r = 0; r < rows; r++) {
        NBF_UNROLL
        for (int v = 0; v < STRIP_VECTORS; v++)
            totals[r][v].real = load_floats(sums[r] + at + v * LANES);
    }
    NBF_UNROLL
    for (int key = 0; key < NBF_KEY_RUN; key++) {
        panel_line line;
        read_line(line, blocks[key], part, run->variant);
        add_line(totals, weights, key, line, rows, false);
    }
    NBF_UNROLL
    for (int r = 0; r < rows; r++) {
        NBF_UNROLL
        for (int v = 0; v < STRIP_VECTORS; v++)
            store_floats(sums[r] + at + v * LANES, totals[r][v].real);
    }
}

/* Integers gain nothing here: rounding the weights for each block costs what they save. With an odd
 * number of rows, the last is done twice. */
NBF_INLINE void mix_run(const key_run *run, int top, const int rows) {
    const uint8_t *const keys[NBF_KEY_RUN] = {run->key[0], run->key[1], run->key[2], run->key[3]};
    const float *weights[FEW_STRIP_ROWS];
    float *sums[FEW_STRIP_ROWS];
    NBF_UNROLL
    for (int r = 0; r < rows; r++) {
        const int row = top + r - (r == rows - 1 && top + r == run->rows);
        weights[r] = run->scores + row * NBF_TILE_KEYS;
        sums[r] = run->state + row * run->room;
    }
    for (int64_t head = 0; head < run->heads; head++) {
        int64_t at = head * run->head_rows * run->room, offset = head * run->head_bytes;
        const int64_t end = offset + run->span;
        do {
            open_block blocks[NBF_KEY_RUN];
            prefetch_blocks(run, keys, offset, NBF_KEY_RUN);
            NBF_UNROLL
            for (int key = 0; key < NBF_KEY_RUN; key++)
                blocks[key] = open_at(keys[key] + offset, run->table, run->variant);
            NBF_UNROLL
            for (int part = 0; part < BLOCK_PANELS; part++, at += STRIP_WIDTH)
                mix_part(run, blocks, weights, sums, at, part, rows);
        } while ((offset += nbf_block_bytes(run->variant.type)) < end);
        NBF_UNROLL
        for (int r = 0; r < rows; r++) weights[r] += (run->head_rows + 1) * NBF_TILE_KEYS;
    }
}

NBF_INLINE void run_strip(const key_run *run, const bool of_values, int top, const int rows) {
    if (of_values)
        mix_run(run, top, rows);
    else
        score_run(run, top, rows);
}

/* scores = Q * K^T, or sums += weights * V. */
NBF_INLINE void multiply_few(const nbf_attention_tile *t, const bool of_values,
                             cache_variant variant) {
    const nbf_cache_tile *c = of_values ? &t->v : &t->k;
    key_run run = {.variant = variant,
                   .table = table_of(c, variant),
                   .key = c->key,
                   .span = c->room / NBF_CACHE_BLOCK * nbf_block_bytes(variant.type),
                   .head_bytes = c->head_bytes,
                   .ahead = c->ahead,
                   .room = c->room,
                   .heads = t->heads,
                   .rows = t->rows,
                   .head_rows = t->head_rows,
                   .state = of_values ? t->state.sums : t->state.q,
                   .scores = *t->scores};
    for (; run.key < c->key + t->keys; run.key += NBF_KEY_RUN, run.scores += NBF_KEY_RUN) {
        int top = 0;
        for (; top + 2 < run.rows; top += FEW_STRIP_ROWS)
            run_strip(&run, of_values, top, FEW_STRIP_ROWS);
        if (top < run.rows) run_strip(&run, of_values, top, 2);
    }
}

#endif

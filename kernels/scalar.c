/* The definition of every kernel, in plain C. */
#include "kernels/kernel.h"

#include "base/floats.h"

static int to_code(float value) {
    return (int)fmaxf(-NBF_CODE_LIMIT, fminf(NBF_CODE_LIMIT, (float)nbf_nearest(value)));
}

/* A group with a NaN or an infinity gets a NaN scale, which reaches every sum of its row. */
static float group_scale(const float *x, int group) {
    float largest = 0;
    for (int i = 0; i < group; i++) {
        if (!isfinite(x[i])) return NAN;
        largest = fmaxf(largest, fabsf(x[i]));
    }
    return largest / (float)NBF_CODE_LIMIT;
}

/* Returns the sum of the chunk's codes. */
static int32_t quantize_chunk(const nbf_row_piece *p, const float *x, float scale, nbf_pair *out) {
    int32_t sums[2] = {0};
    for (int k = 0; k < nbf_chunk_of(p->group); k++) {
        float rest = scale > 0 ? x[k] / scale : 0;
        for (int limb = 0; limb < p->limbs; limb++) {
            const int code = to_code(rest);
            out->codes[k / 8][p->slot + limb][k % 8] = (int8_t)code;
            sums[limb] += code;
            rest = (rest - (float)code) * 256;
        }
    }
    for (int limb = 0; limb < p->limbs; limb++) {
        out->compensation4[p->slot + limb] = -8 * sums[limb];
        out->compensation8[p->slot + limb] = -128 * sums[limb];
    }
    return p->limbs == 2 ? 256 * sums[0] + sums[1] : sums[0];
}

static void quantize(const nbf_row_piece *p) {
    const int64_t chunk = nbf_chunk_of(p->group), chunks_per_group = p->group / chunk;
    for (int64_t first = 0; first < p->chunks; first += chunks_per_group) {
        const int64_t end = nbf_min(first + chunks_per_group, p->chunks);
        const float scale = group_scale(p->x + first * chunk, p->group);
        int32_t total = 0;
        for (int64_t c = first; c < end; c++)
            total += quantize_chunk(p, p->x + c * chunk, scale, p->out + c * p->out_stride);
        nbf_pair *last = p->out + (end - 1) * p->out_stride;
        last->scale[p->slot] = p->limbs == 2 ? scale / 256 : scale;
        last->sum[p->slot] = last->scale[p->slot] * (float)total;
    }
}

static void quantize_super(const float *x, nbf_super_pair *out, int slot) {
    const float scale = out->scale[slot] = group_scale(x, NBF_SUPER_BLOCK);
    int parts[2][16] = {0}, magnitudes[2][16] = {0};
    out->loud[slot] = 0;
    for (int k = 0; k < NBF_SUPER_BLOCK; k++) {
        const int code = to_code(scale > 0 ? x[k] / scale : 0);
        out->codes[k / 8][slot][k % 8] = (int8_t)code;
        parts[k % 4 / 2][k / 16] += code;
        magnitudes[k % 4 / 2][k / 16] += code < 0 ? -code : code;
        out->loud[slot] |= magnitudes[k % 4 / 2][k / 16] > NBF_QUIET_SUM;
    }
    nbf_set_sums(out, slot, parts);
}

/* The integers that one chunk of a feature's codes stand for. */
static void read_integers(const nbf_weights *w, int64_t n, int64_t chunk, int *integers) {
    uint8_t codes[NBF_CHUNK];
    nbf_read_chunk(w, n, chunk, codes);
    for (int i = 0; i < NBF_CHUNK; i++)
        integers[i] = w->class == NBF_CLASS_INT_TABLE ? w->int_table.values[codes[i]]
                                                      : nbf_integer_of(w->tensor.type, codes[i]);
}

/* What a weight adds to scale * signed code. */
static float shift_of(const nbf_weights *w, int64_t n, int64_t k) {
    const float scale = nbf_parameter(w, NBF_SCALES, n, k);
    const float offset = nbf_parameter(w, NBF_OFFSETS, n, k);
    const float midpoint = (float)nbf_kernel_midpoint(&w->tensor);
    return w->tensor.offset_kind == NBF_OFFSET_ADDED ? scale * midpoint + offset
                                                     : scale * (midpoint - offset);
}

/* The sum within a group is exact. Across groups, this order of operations is the definition. */
static float integer_sum(const nbf_tile *t, int row, int64_t n, float sum) {
    const nbf_weights *w = t->weights;
    const int chunk = nbf_chunk_of(t->group), pairs = nbf_pairs_of(t->x_rows, t->limbs);
    const int slot = row * t->limbs % 2, midpoint = nbf_kernel_midpoint(&w->tensor);
    const nbf_pair *x = (const nbf_pair *)t->x + row * t->limbs / 2;
    int32_t dot = 0;
    int integers[NBF_CHUNK];
    for (int64_t k = 0; k < w->k; k += chunk, x += pairs) {
        if (k % NBF_CHUNK == 0) read_integers(w, n, k / NBF_CHUNK, integers);
        for (int i = 0; i < chunk; i++) {
            const int first = (int)x->codes[i / 8][slot][i % 8];
            const int code = t->limbs == 2 ? 256 * first + x->codes[i / 8][1][i % 8] : first;
            dot += code * (integers[(k + i) % NBF_CHUNK] - midpoint);
        }
        if ((k + chunk) % t->group && k + chunk < w->k) continue;
        const float scale = nbf_entry_at(w, NBF_SUPER_SCALES, n, k, 1) * w->int_table.unit *
                            nbf_entry_at(w, NBF_SCALES, n, k, 1);
        sum = nbf_fma((float)dot * scale, x->scale[slot], sum);
        if (midpoint || w->tensor.offset_kind) sum = nbf_fma(shift_of(w, n, k), x->sum[slot], sum);
        dot = 0;
    }
    return sum;
}

/* The first level of scales and offsets is in integers too, so a whole super-block is exact. */
static float super_sum(const nbf_tile *t, int row, int64_t n, float sum) {
    const nbf_weights *w = t->weights;
    const nbf_super_pair *x = (const nbf_super_pair *)t->x + row / 2;
    for (int64_t first = 0; first < w->k;
         first += NBF_SUPER_BLOCK, x += nbf_pairs_of(t->x_rows, 1)) {
        int32_t scaled = 0, added = 0;
        int integers[NBF_CHUNK];
        for (int at = 0; at < NBF_SUPER_BLOCK; at += NBF_MIN_BLOCK) {
            if (at % NBF_CHUNK == 0) read_integers(w, n, (first + at) / NBF_CHUNK, integers);
            const int scale = (int)nbf_entry_at(w, NBF_SCALES, n, first + at, 1);
            const int offset = (int)nbf_entry_at(w, NBF_OFFSETS, n, first + at, 0);
            for (int i = at; i < at + NBF_MIN_BLOCK; i++) {
                scaled += scale * integers[i % NBF_CHUNK] * x->codes[i / 8][row % 2][i % 8];
                added += offset * x->codes[i / 8][row % 2][i % 8];
            }
        }
        float value =
            (float)scaled * (nbf_entry_at(w, NBF_SUPER_SCALES, n, first, 1) * w->int_table.unit);
        if (w->tensor.offset_kind)
            value = nbf_fma((float)added, nbf_entry_at(w, NBF_SUPER_OFFSETS, n, first, 1), value);
        sum = nbf_fma(value, x->scale[row % 2], sum);
    }
    return sum;
}

static int64_t feature_of(const nbf_tile *t, int column) {
    return t->panel[column / NBF_PANEL] * NBF_PANEL + column % NBF_PANEL;
}

static void fill_tile(const nbf_tile *t,
                      float (*add)(const nbf_tile *t, int row, int64_t n, float sum)) {
    for (int column = 0; column < NBF_TILE_COLUMNS; column++)
        for (int row = 0; row < t->rows && feature_of(t, column) < t->weights->n; row++)
            t->sums[row][column] = add(t, row, feature_of(t, column), t->sums[row][column]);
}

static void integer(const nbf_tile *t) { fill_tile(t, integer_sum); }
static void super(const nbf_tile *t) { fill_tile(t, super_sum); }

static void floating(const nbf_tile *t) {
    const nbf_weights *w = t->weights;
    const float(*x)[NBF_FLOAT_STEP] = (const float(*)[NBF_FLOAT_STEP])t->x;
    for (int column = 0; column < NBF_TILE_COLUMNS; column++) {
        for (int64_t first = 0; first < w->k && feature_of(t, column) < w->n; first += NBF_PIECE) {
            const int64_t count = nbf_min(NBF_PIECE, w->k - first);
            float values[NBF_PIECE];
            nbf_weights_read_piece(w, feature_of(t, column), first, count, values);
            for (int row = 0; row < t->rows; row++)
                for (int64_t k = first; k < first + count; k++)
                    t->sums[row][column] +=
                        values[k - first] *
                        x[k / NBF_FLOAT_STEP * t->x_rows + row][k % NBF_FLOAT_STEP];
        }
    }
}

/* In eight partial sums, which compilers turn into vectors. */
static float dot_product(const float *a, const float *b, int64_t count) {
    float parts[8] = {0}, sum = 0;
    int64_t i = 0;
    for (; i + 8 <= count; i += 8)
        for (int lane = 0; lane < 8; lane++) parts[lane] += a[i + lane] * b[i + lane];
    for (; i < count; i++) sum += a[i] * b[i];
    for (int lane = 0; lane < 8; lane++) sum += parts[lane];
    return sum;
}

static void direct_rows(const nbf_direct_tile *t) {
    const nbf_weights *w = t->weights;
    for (int64_t i = 0; i < t->features; i++) {
        for (int64_t k = 0; k < w->k; k += NBF_PIECE) {
            const int64_t count = nbf_min(NBF_PIECE, w->k - k);
            float values[NBF_PIECE];
            nbf_read_piece(&w->tensor, t->first + i, k, count, values);
            for (int row = 0; row < t->rows; row++)
                t->sums[row * t->stride + i] +=
                    dot_product(values, t->x + row * t->x_stride + k, count);
        }
    }
}

static void direct_mirrored(const nbf_direct_tile *t) {
    const nbf_weights *w = t->weights;
    for (int64_t k = 0; k < w->k; k++) {
        for (int64_t first = 0; first < t->features; first += NBF_PIECE) {
            const int64_t count = nbf_min(NBF_PIECE, t->features - first);
            float values[NBF_PIECE];
            nbf_read_piece(&w->tensor, k, t->first + first, count, values);
            for (int row = 0; row < t->rows; row++) {
                const float x = t->x[row * t->x_stride + k];
                float *sums = t->sums + row * t->stride + first;
                for (int64_t i = 0; i < count; i++) sums[i] += x * values[i];
            }
        }
    }
}

static void direct(const nbf_direct_tile *t) {
    if (t->weights->k_axis == 1)
        direct_rows(t);
    else
        direct_mirrored(t);
}

static void store(const nbf_results *r) {
    for (int64_t row = 0; row < r->rows; row++) {
        float values[NBF_PIECE];
        if (r->accumulate) nbf_widen(values, r->type, r->y[row], r->first, r->count);
        for (int64_t i = 0; i < r->count; i++) {
            const float sum = r->sums[row * r->stride + i];
            const float value = r->bias ? sum + r->bias[i] : sum;
            values[i] = r->accumulate ? value + values[i] : value;
        }
        nbf_narrow(r->y[row], r->type, r->first, values, r->count);
    }
}

static const nbf_converters converters = {nbf_widen, {quantize, quantize_super}, store};

static const nbf_kernel list[] = {
    {NBF_CLASS_INTEGERS, NBF_IN_INTEGERS, &nbf_x_pairs, .tile = integer},
    {NBF_CLASS_COMPACT_INTEGERS, NBF_IN_SUPER_BLOCKS, &nbf_x_super_pairs, .tile = super},
    {NBF_CLASS_INTERLEAVED, NBF_IN_F32, &nbf_x_steps, .tile = floating},
    {NBF_CLASS_WORDS | NBF_CLASS_REGULAR | NBF_CLASS_IRREGULAR, NBF_IN_F32, &nbf_x_rows,
     .direct = direct},
    {0}};

static const nbf_gguf_kernels gguf = {nbf_pack_gguf_panel, NULL};

const nbf_kernels nbf_kernels_scalar = {.isa = NBF_ISA_SCALAR,
                                        .converters = &converters,
                                        .list = list,
                                        .attention = &nbf_scalar_attention,
                                        .gguf = &gguf};

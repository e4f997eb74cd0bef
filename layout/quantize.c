/* Round-to-nearest quantization: find each block's range, choose its parameters, then encode. */
#include "layout/search.h"

#include "base/floats.h"

#include <float.h>
#include <stdlib.h>

/* A part of a row, at most NBF_PIECE long, with its values. */
typedef struct piece {
    int64_t row, first, count;
    float values[NBF_PIECE];
} piece;

/* Steps through the tensor, starting from a zeroed piece. */
static bool next_piece(const nbf_tensor *dense, piece *p) {
    const int64_t length = nbf_row_length(dense);
    p->first += p->count;
    if (p->first == length) {
        p->first = 0;
        if (++p->row * length == nbf_tensor_count(dense)) return false;
    }
    p->count = nbf_min(NBF_PIECE, length - p->first);
    nbf_read_piece(dense, p->row, p->first, p->count, p->values);
    return true;
}

/* Orders finite floats like integers, whose minimum and maximum vectorize. Its own inverse. */
NBF_INLINE int32_t ordered(int32_t bits) { return bits < 0 ? bits ^ INT32_MAX : bits; }

static void widen_range(nbf_range *r, const float *values, int64_t count) {
    int32_t low = ordered((int32_t)nbf_float_bits(r->low));
    int32_t high = ordered((int32_t)nbf_float_bits(r->high));
    for (int64_t i = 0; i < count; i++) {
        const int32_t key = ordered((int32_t)nbf_float_bits(values[i]));
        low = key < low ? key : low;
        high = key > high ? key : high;
    }
    *r = (nbf_range){nbf_bits_float((uint32_t)ordered(low)),
                     nbf_bits_float((uint32_t)ordered(high))};
}

static nbf_status check_finite(const piece *p, int64_t length, nbf_error *error) {
    int finite = 1;
    for (int64_t i = 0; i < p->count; i++) finite &= fabsf(p->values[i]) <= FLT_MAX;
    for (int64_t i = 0; !finite && i < p->count; i++)
        if (!isfinite(p->values[i]))
            return NBF_FAIL(error, NBF_INVALID, "element %" PRId64 " is %g, which has no code",
                            p->row * length + p->first + i, (double)p->values[i]);
    return NBF_OK;
}

static nbf_status find_ranges(const nbf_tensor *dense, const nbf_grid *grid, nbf_range *ranges,
                              nbf_error *error) {
    const int64_t block = grid->block[dense->rank - 1];
    for (int64_t i = nbf_grid_count(grid, dense); i-- > 0;)
        ranges[i] = (nbf_range){FLT_MAX, -FLT_MAX};
    for (piece p = {0}; next_piece(dense, &p);) {
        NBF_TRY(check_finite(&p, nbf_row_length(dense), error));
        nbf_range *r = ranges + nbf_grid_row_start(grid, dense, p.row) + p.first / block;
        for (int64_t i = 0, end = block - p.first % block; i < p.count; i = end, end += block)
            widen_range(r++, p.values + i, nbf_min(end, p.count) - i);
    }
    return NBF_OK;
}

/* The nearest value of `type` that is at least as far from zero. */
static float round_outward(double value, nbf_type type) {
    const float near = fabs(value) > FLT_MAX ? copysignf(INFINITY, (float)value) : (float)value;
    uint32_t bits = 0;
    nbf_narrow(&bits, type, 0, &near, 1);
    if (fabs((double)nbf_get(type, &bits, 0)) < fabs(value)) bits++;
    return nbf_get(type, &bits, 0);
}

static float round_nearest(double value, nbf_type type) {
    const float near = (float)fmax(-FLT_MAX, fmin(FLT_MAX, value));
    uint32_t bits = 0;
    nbf_narrow(&bits, type, 0, &near, 1);
    return nbf_get(type, &bits, 0);
}

/* The value of largest magnitude takes the lowest code, which has no opposite, so the scale is
 * often negative. The other side may reach half a step past the highest code. */
static nbf_parameters choose_symmetric(nbf_range r, const nbf_tensor *t) {
    const double half = nbf_code_count(t->type) / 2.0;
    const bool flip = r.high > -r.low;
    const double far = flip ? r.high : -r.low, near = flip ? -r.low : r.high;
    const double step = fabs(fmax(far / half, near / (half - 0.5)));
    return (nbf_parameters){round_outward(flip ? -step : step, t->scale.type),
                            (float)nbf_midpoint(t->type)};
}

static nbf_parameters choose_asymmetric(nbf_range r, const nbf_tensor *t) {
    const double steps = nbf_code_count(t->type) - 1;
    const double lowest = nbf_midpoint(t->type) - (steps + 1) / 2;
    if (t->offset_kind == NBF_OFFSET_SUBTRACTED) {
        const double low = fmin(r.low, 0), high = fmax(r.high, 0);
        const float scale = round_outward((high - low) / steps, t->scale.type);
        return (nbf_parameters){scale,
                                (float)(lowest + (scale > 0 ? nbf_nearest(-low / scale) : 0))};
    }
    /* The offset is rounded first, and the scale then covers the range from where it landed. */
    const double step = ((double)r.high - r.low) / steps;
    const float offset = round_nearest(r.low - lowest * step, t->scale.type);
    /* A side of the offset that has no codes may still reach half a step. */
    const double above = (r.high - (double)offset) / fmax(lowest + steps, 0.5);
    const double below = ((double)offset - r.low) / fmax(-lowest, 0.5);
    return (nbf_parameters){round_outward(fmax(above, below), t->scale.type), offset};
}

static nbf_status choose_parameters(const nbf_tensor *dense, const nbf_tensor *t, bool symmetric,
                                    bool search, const nbf_range *ranges, void *scales,
                                    void *offsets, nbf_error *error) {
    for (int64_t i = 0, count = nbf_grid_count(&t->scale, t); i < count; i++) {
        const nbf_range r = ranges[i];
        nbf_parameters p = symmetric ? choose_symmetric(r, t) : choose_asymmetric(r, t);
        if (!isfinite(p.scale) || !isfinite(p.offset))
            return NBF_FAIL(error, NBF_INVALID,
                            "block %" PRId64 " spans %g to %g, too much for %s scales", i,
                            (double)r.low, (double)r.high, nbf_type_name(t->scale.type));
        if (search) p = nbf_search_block(dense, t, symmetric, i, p);
        nbf_narrow(scales, t->scale.type, i, &p.scale, 1);
        if (offsets && (!symmetric || i == 0)) nbf_narrow(offsets, t->offset.type, i, &p.offset, 1);
    }
    return NBF_OK;
}

/* In place. */
static void encode_run(float *values, int64_t count, float scale, float added, float zero,
                       nbf_range codes) {
    const float divisor = scale != 0 ? scale : 1;
    for (int64_t i = 0; i < count; i++)
        values[i] = nbf_nearest_code(values[i], divisor, added, zero, codes);
}

static void encode(const nbf_tensor *dense, const nbf_tensor *t, bool symmetric, void *data) {
    const int64_t block = t->scale.block[t->rank - 1];
    const float middle = (float)nbf_midpoint(t->type);
    const nbf_range codes = nbf_code_range(t->type);
    const bool added = t->offset_kind == NBF_OFFSET_ADDED;
    for (piece p = {0}; next_piece(dense, &p);) {
        int64_t at = nbf_grid_row_start(&t->scale, t, p.row) + p.first / block;
        for (int64_t i = 0, end = block - p.first % block; i < p.count; i = end, end += block) {
            const float offset = symmetric ? middle : nbf_get(t->offset.type, t->offset.data, at);
            encode_run(p.values + i, nbf_min(end, p.count) - i,
                       nbf_get(t->scale.type, t->scale.data, at++), added ? offset : 0,
                       added ? 0 : offset, codes);
        }
        nbf_narrow(data, t->type, p.row * nbf_row_length(t) + p.first, p.values, p.count);
    }
}

NBF_NOINLINE static nbf_status quantize(const nbf_tensor *dense, nbf_tensor *t,
                                        const nbf_quantize_options *o, nbf_error *error) {
    const bool symmetric = o->offset_kind == NBF_OFFSET_NONE;
    void *parts[NBF_PARTS];
    NBF_TRY(nbf_tensor_allocate_all(t, parts, error));

    const size_t blocks = (size_t)nbf_grid_count(&t->scale, t);
    nbf_range *ranges = calloc(blocks, sizeof *ranges);
    if (!ranges) return nbf_no_memory(blocks * sizeof *ranges, error);
    nbf_status status = find_ranges(dense, &t->scale, ranges, error);
    if (status == NBF_OK)
        status = choose_parameters(dense, t, symmetric, o->search, ranges, parts[NBF_SCALES],
                                   parts[NBF_OFFSETS], error);
    if (status == NBF_OK) encode(dense, t, symmetric, parts[NBF_CODES]);
    free(ranges);
    return status;
}

/* Everything about the result but its buffers. */
static nbf_status describe(const nbf_tensor *dense, const nbf_quantize_options *o, nbf_tensor *t,
                           nbf_error *error) {
    if (nbf_is_quantized(dense))
        return NBF_FAIL(error, NBF_INVALID,
                        "the tensor is already %s: dequantize it first to requantize it",
                        nbf_type_name(dense->type));
    if (dense->rank == 0) return NBF_FAIL(error, NBF_INVALID, "a scalar has no quantized form");
    if (dense->order) return NBF_FAIL(error, NBF_UNSUPPORTED, "the tensor is stored out of order");
    if (!nbf_is_integer(o->type))
        return NBF_FAIL(error, NBF_INVALID, "code type %d is not an integer type", (int)o->type);
    if (o->scale_type && !nbf_is_float(o->scale_type))
        return NBF_FAIL(error, NBF_INVALID, "scale type %d is not f32, f16 or bf16",
                        (int)o->scale_type);
    if ((unsigned)o->offset_kind > NBF_OFFSET_ADDED)
        return NBF_FAIL(error, NBF_INVALID, "%d is not an offset kind", (int)o->offset_kind);

    *t = *dense;
    t->type = o->type;
    t->coreml_op = NBF_COREML_NONE;
    t->bytes = nbf_stream_bytes(t->type, nbf_tensor_count(t));
    t->scale.type = o->scale_type ? o->scale_type : NBF_F32;
    memcpy(t->scale.block, o->block, sizeof o->block);
    NBF_TRY(nbf_grid_settle(&t->scale, t, "options", error));
    if (o->offset_kind == NBF_OFFSET_NONE && nbf_is_signed(t->type)) return NBF_OK;

    t->offset_kind = o->offset_kind ? o->offset_kind : NBF_OFFSET_SUBTRACTED;
    t->offset.type = t->offset_kind == NBF_OFFSET_ADDED ? t->scale.type : t->type;
    if (o->offset_kind) memcpy(t->offset.block, o->block, sizeof o->block);
    return nbf_grid_settle(&t->offset, t, "options", error);
}

nbf_status nbf_quantize(const nbf_tensor *dense, const nbf_quantize_options *options,
                        nbf_tensor *out, nbf_error *error) {
    nbf_tensor source, result;
    nbf_quantize_options o;
    NBF_TRY(NBF_CHECK_TAG(out, "out", error));
    NBF_TRY(nbf_tensor_accept(dense, &source, error));
    NBF_TRY(NBF_READ_TAGGED(&o, options, "options", error));
    NBF_TRY(describe(&source, &o, &result, error));
    const nbf_float_mode host = nbf_float_mode_enter();
    const nbf_status status = quantize(&source, &result, &o, error);
    nbf_float_mode_leave(host);
    return nbf_tensor_replace(status, &result, dense, out);
}

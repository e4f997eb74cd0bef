#include "tests/support/tensors.h"

const nbf_type code_types[4] = {NBF_I4, NBF_U4, NBF_I8, NBF_U8};
const nbf_type float_types[3] = {NBF_F32, NBF_F16, NBF_BF16};

int64_t element_count(const nbf_tensor *t) {
    int64_t count = 1;
    for (int axis = 0; axis < t->rank; axis++) count *= t->shape[axis];
    return count;
}

static int64_t blocks_along(const nbf_tensor *t, const nbf_grid *grid, int axis) {
    return grid->block[axis] ? nbf_ceil_div(t->shape[axis], grid->block[axis]) : 1;
}

int64_t block_count(const nbf_tensor *t, const nbf_grid *grid) {
    int64_t count = 1;
    for (int axis = 0; axis < t->rank; axis++) count *= blocks_along(t, grid, axis);
    return count;
}

size_t byte_count(nbf_type type, int64_t count) {
    return (size_t)(count * nbf_type_bits(type) + 7) / 8;
}

static float half_value(unsigned half) {
    const int exponent = (int)(half >> 10 & 31), mantissa = (int)(half & 1023);
    const float magnitude = exponent == 31  ? (mantissa ? NAN : INFINITY)
                            : exponent == 0 ? ldexpf((float)mantissa, -24)
                                            : ldexpf((float)(1024 + mantissa), exponent - 25);
    return half >> 15 ? -magnitude : magnitude;
}

float get_element(nbf_type type, const void *stream, int64_t index) {
    const int bits = nbf_type_bits(type);
    uint32_t raw = 0;
    memcpy(&raw, (const uint8_t *)stream + index * bits / 8, byte_count(type, 1));
    if (bits == 4) raw = index % 2 ? raw / 16 : raw % 16;
    if (type == NBF_F16) return half_value(raw);
    if (type == NBF_U4 || type == NBF_U8) return (float)raw;
    if (bits <= 8) return (float)((int)raw - (raw >> (bits - 1) ? 1 << bits : 0));
    float value;
    raw <<= 32 - bits;
    memcpy(&value, &raw, sizeof value);
    return value;
}

static uint32_t half_bits(float value) {
    const float magnitude = fabsf(value);
    const uint32_t sign = signbit(value) ? 0x8000 : 0;
    if (!isfinite(value)) return sign | (isnan(value) ? 0x7e00 : 0x7c00);
    const int exponent = magnitude < 0x1p-14f ? -14 : ilogbf(magnitude);
    return sign | (uint32_t)((exponent + 14) * 1024 + (int)ldexpf(magnitude, 10 - exponent));
}

/* Rounds toward zero. */
static void put(nbf_type type, void *stream, int64_t index, float value) {
    const int bits = nbf_type_bits(type);
    uint8_t *at = (uint8_t *)stream + index * bits / 8;
    uint32_t raw;
    memcpy(&raw, &value, sizeof raw);
    raw = bits <= 8         ? (uint32_t)(int)value
          : type == NBF_F16 ? half_bits(value)
                            : raw >> (32 - bits);
    if (bits == 4) raw = index % 2 ? (*at & 15u) | raw << 4 : (*at & 0xf0u) | (raw & 15);
    memcpy(at, &raw, byte_count(type, 1));
}

void set_element(nbf_type type, void *stream, int64_t index, float value) {
    put(type, stream, index, value);
    CHECK(isnan(value) || get_element(type, stream, index) == value, "%a is no %s", value,
          nbf_type_name(type));
}

void *random_stream(nbf_type type, int64_t count, float size) {
    const size_t bytes = byte_count(type, count);
    uint8_t *stream = scratch(bytes);
    if (nbf_type_bits(type) > 8)
        for (int64_t i = 0; i < count; i++) put(type, stream, i, size * random_unit());
    else
        for (size_t i = 0; i < bytes; i++) stream[i] = (uint8_t)random_bits();
    return stream;
}

static void fill_grid(const nbf_tensor *t, nbf_grid *grid, float size) {
    if (!grid->type) return;
    grid->data = random_stream(grid->type, block_count(t, grid), size);
    grid->bytes = byte_count(grid->type, block_count(t, grid));
}

void fill_tensor(nbf_tensor *t) {
    t->size = sizeof *t;
    t->data = random_stream(t->type, element_count(t), 1);
    t->bytes = byte_count(t->type, element_count(t));
    fill_grid(t, &t->scale, 0.25f);
    fill_grid(t, &t->offset, 8);
}

nbf_tensor random_weight(nbf_type type, int64_t n, int64_t k, int64_t block) {
    nbf_tensor t = {.type = type, .rank = 2, .shape = {n, k}};
    if (nbf_type_bits(type) <= 8) t.scale = (nbf_grid){.type = NBF_F16, .block = {1, block}};
    fill_tensor(&t);
    return t;
}

void add_offsets(nbf_tensor *t, nbf_offset_kind kind, nbf_type type) {
    t->offset_kind = kind;
    t->offset = t->scale;
    t->offset.type = type;
    fill_grid(t, &t->offset, 8);
}

void add_order(nbf_tensor *t, int axis) {
    int32_t *order = scratch((size_t)t->shape[axis] * sizeof *order);
    shuffle(order, t->shape[axis]);
    t->order = order;
    t->order_axis = axis;
}

static float parameter_at(const nbf_tensor *t, const nbf_grid *grid, const int64_t *place) {
    int64_t index = 0;
    for (int axis = 0; axis < t->rank; axis++)
        index = index * blocks_along(t, grid, axis) +
                (grid->block[axis] ? place[axis] / grid->block[axis] : 0);
    return get_element(grid->type, grid->data, index);
}

float *values_of(const nbf_tensor *t) {
    const int64_t count = element_count(t);
    float *values = scratch((size_t)count * sizeof *values);
    int64_t place[NBF_MAX_RANK] = {0};
    for (int64_t i = 0; i < count; i++) {
        float value = get_element(t->type, t->data, i);
        if (t->offset_kind == NBF_OFFSET_SUBTRACTED) value -= parameter_at(t, &t->offset, place);
        if (t->scale.data) value *= parameter_at(t, &t->scale, place);
        if (t->offset_kind == NBF_OFFSET_ADDED) value += parameter_at(t, &t->offset, place);
        int64_t target = 0;
        for (int axis = 0; axis < t->rank; axis++) {
            int32_t index = (int32_t)place[axis];
            if (t->order && axis == t->order_axis)
                memcpy(&index, (const uint8_t *)t->order + 4 * place[axis], 4);
            target = target * t->shape[axis] + index;
        }
        values[target] = value;
        for (int axis = t->rank - 1; axis >= 0 && ++place[axis] == t->shape[axis]; axis--)
            place[axis] = 0;
    }
    return values;
}

float *dequantized(const nbf_tensor *t) {
    const size_t bytes = (size_t)element_count(t) * sizeof(float);
    float *values = scratch(bytes);
    OK(nbf_dequantize(t, NBF_F32, values, bytes, &error));
    return values;
}

nbf_tensor into_scratch(nbf_tensor *made) {
    nbf_tensor t = *made;
    t.storage = NULL;
    t.data = shifted(t.data, t.bytes, 0);
    if (t.scale.data) t.scale.data = shifted(t.scale.data, t.scale.bytes, 0);
    if (t.offset.data) t.offset.data = shifted(t.offset.data, t.offset.bytes, 0);
    if (t.order) t.order = shifted(t.order, 4 * (size_t)t.shape[t.order_axis], 0);
    nbf_tensor_release(made);
    return t;
}

nbf_tensor mirrored(const nbf_tensor *t) {
    const nbf_shape_op transpose = {
        .size = sizeof transpose, .kind = NBF_TRANSPOSE, .count = 2, .args = {1, 0}};
    nbf_tensor folded = NBF_INIT(nbf_tensor);
    OK(nbf_fold(t, &transpose, 1, &folded, &error));
    return into_scratch(&folded);
}

#include "tests/support/tensors.h"

const nbf_type code_types[4] = {NBF_I4, NBF_U4, NBF_I8, NBF_U8};
const nbf_type float_types[3] = {NBF_F32, NBF_F16, NBF_BF16};
const nbf_type signed_types[8] = {NBF_I1, NBF_I2, NBF_I3, NBF_I4, NBF_I5, NBF_I6, NBF_I7, NBF_I8};
const nbf_type unsigned_types[8] = {NBF_U1, NBF_U2, NBF_U3, NBF_U4, NBF_U5, NBF_U6, NBF_U7, NBF_U8};
const nbf_type minifloat_types[6] = {NBF_F4_E2M1, NBF_F8_E4M3,   NBF_F8_E5M2,
                                     NBF_F8_E8M0, NBF_GGUF_E8M0, NBF_GGUF_E4M3};

bool is_signed(nbf_type type) { return nbf_type_name(type)[0] == 'i'; }
bool is_minifloat(nbf_type type) { return type >= NBF_F4_E2M1; }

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

static uint32_t get_raw(nbf_type type, const void *stream, int64_t index) {
    const int bits = nbf_type_bits(type);
    const int64_t first = index * bits;
    uint64_t window = 0;
    memcpy(&window, (const uint8_t *)stream + first / 8, (size_t)(first % 8 + bits + 7) / 8);
    return (uint32_t)((window >> first % 8) % ((uint64_t)1 << bits));
}

void set_raw(nbf_type type, void *stream, int64_t index, uint32_t raw) {
    const int bits = nbf_type_bits(type);
    const int64_t first = index * bits;
    const uint64_t change = (get_raw(type, stream, index) ^ raw) % ((uint64_t)1 << bits);
    for (int64_t at = 0; at < first % 8 + bits; at += 8)
        ((uint8_t *)stream)[(first + at) / 8] ^= (uint8_t)(change << first % 8 >> at);
}

/* A sign, an exponent and a mantissa, where the top exponent is a number like any other. */
static float binary_float(uint32_t raw, int exponent_bits, int mantissa_bits) {
    const int one = 1 << mantissa_bits, exponents = 1 << exponent_bits, bias = exponents / 2 - 1;
    const int mantissa = (int)raw % one, exponent = (int)raw / one % exponents;
    const float magnitude = exponent
                                ? ldexpf((float)(one + mantissa), exponent - bias - mantissa_bits)
                                : ldexpf((float)mantissa, 1 - bias - mantissa_bits);
    return (int)raw >= one * exponents ? -magnitude : magnitude;
}

/* Five bits of exponent, whose top value means an infinity or a NaN. */
static float ieee_float(uint32_t raw, int mantissa_bits) {
    const float value = binary_float(raw, 5, mantissa_bits);
    if (fabsf(value) < 65536) return value;
    return fabsf(value) == 65536 ? value * INFINITY : NAN;
}

static float value_of_raw(nbf_type type, uint32_t raw) {
    const int bits = nbf_type_bits(type);
    float value;
    switch (type) {
    case NBF_F32:
    case NBF_BF16:
        raw <<= 32 - bits;
        memcpy(&value, &raw, sizeof value);
        return value;
    case NBF_F16: return ieee_float(raw, 10);
    case NBF_F8_E5M2: return ieee_float(raw, 2);
    case NBF_F4_E2M1: return binary_float(raw, 2, 1);
    case NBF_F8_E4M3: return raw % 128 == 127 ? NAN : binary_float(raw, 4, 3);
    case NBF_F8_E8M0: return raw == 255 ? NAN : ldexpf(1, (int)raw - 127);
    case NBF_GGUF_E8M0: return ldexpf(1, (int)raw - 128);
    case NBF_GGUF_E4M3: return raw == 127 ? 0 : binary_float(raw % 128, 4, 3) / 2;
    default: return (float)((int)raw - (is_signed(type) && raw >> (bits - 1) ? 1 << bits : 0));
    }
}

float get_element(nbf_type type, const void *stream, int64_t index) {
    return value_of_raw(type, get_raw(type, stream, index));
}

static uint32_t half_bits(float value) {
    const float magnitude = fabsf(value);
    const uint32_t sign = signbit(value) ? 0x8000 : 0;
    if (!isfinite(value)) return sign | (isnan(value) ? 0x7e00 : 0x7c00);
    const int exponent = magnitude < 0x1p-14f ? -14 : ilogbf(magnitude);
    return sign | (uint32_t)((exponent + 14) * 1024 + (int)ldexpf(magnitude, 10 - exponent));
}

static uint32_t raw_of(nbf_type type, float value) {
    uint32_t raw = 0;
    if (is_minifloat(type)) {
        while (raw < 255 && value_of_raw(type, raw) != value) raw++;
        return raw;
    }
    if (nbf_type_bits(type) <= 8) return (uint32_t)(int)value;
    memcpy(&raw, &value, sizeof raw);
    return type == NBF_F16 ? half_bits(value) : raw >> (32 - nbf_type_bits(type));
}

void set_element(nbf_type type, void *stream, int64_t index, float value) {
    set_raw(type, stream, index, raw_of(type, value));
    CHECK(isnan(value) || get_element(type, stream, index) == value, "%a is no %s", value,
          nbf_type_name(type));
}

static bool is_moderate(nbf_type type, float value) {
    if (type != NBF_F8_E8M0 && type != NBF_GGUF_E8M0) return isfinite(value);
    return value >= 0x1p-8f && value <= 0x1p2f;
}

void *random_stream(nbf_type type, int64_t count, float size) {
    const size_t bytes = byte_count(type, count);
    uint8_t *stream = scratch(bytes);
    if (nbf_type_bits(type) > 8)
        for (int64_t i = 0; i < count; i++)
            set_raw(type, stream, i, raw_of(type, size * random_unit()));
    else
        for (size_t i = 0; i < bytes; i++) stream[i] = (uint8_t)random_bits();
    for (int64_t i = 0; is_minifloat(type) && i < count; i++)
        while (!is_moderate(type, get_element(type, stream, i)))
            set_raw(type, stream, i, (uint32_t)random_bits());
    return stream;
}

static int64_t vector_length(const nbf_tensor *t) {
    return t->vector_length ? t->vector_length : 1;
}

int64_t entry_count(const nbf_tensor *t, const nbf_grid *grid) {
    return block_count(t, grid) *
           (grid == &t->table ? vector_length(t) << nbf_type_bits(t->type) : 1);
}

static void fill_grid(const nbf_tensor *t, nbf_grid *grid, float size) {
    if (!grid->type) return;
    grid->data = random_stream(grid->type, entry_count(t, grid), size);
    grid->bytes = byte_count(grid->type, entry_count(t, grid));
}

void fill_tensor(nbf_tensor *t) {
    const int64_t codes = element_count(t) / vector_length(t);
    t->size = sizeof *t;
    t->data = random_stream(t->type, codes, 1);
    t->bytes = byte_count(t->type, codes);
    fill_grid(t, &t->scale, 0.25f);
    fill_grid(t, &t->offset, 8);
    fill_grid(t, &t->super_scale, 0.25f);
    fill_grid(t, &t->super_offset, 0.25f);
    fill_grid(t, &t->table, 2);
}

nbf_tensor random_wide_types(void) {
    nbf_tensor t = {.type = PICK(code_types),
                    .rank = 1 + (int)random_below(4),
                    .scale.type = PICK(float_types)};
    t.offset_kind = (nbf_offset_kind)random_below(3);
    if (t.offset_kind) t.offset.type = (nbf_type)(1 + random_below(7));
    return t;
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

static int64_t block_at(const nbf_tensor *t, const nbf_grid *grid, const int64_t *place) {
    int64_t index = 0;
    for (int axis = 0; axis < t->rank; axis++)
        index = index * blocks_along(t, grid, axis) +
                (grid->block[axis] ? place[axis] / grid->block[axis] : 0);
    return index;
}

static float parameter_at(const nbf_tensor *t, const nbf_grid *grid, const nbf_grid *super,
                          const int64_t *place) {
    const float value = get_element(grid->type, grid->data, block_at(t, grid, place));
    return super->data ? value * get_element(super->type, super->data, block_at(t, super, place))
                       : value;
}

static float table_entry_at(const nbf_tensor *t, const int64_t *place) {
    const int64_t length = vector_length(t);
    int64_t index = 0;
    for (int axis = 0; axis < t->rank; axis++) {
        const int64_t share = axis == t->vector_axis ? length : 1;
        index = index * (t->shape[axis] / share) + place[axis] / share;
    }
    const int64_t entry = (block_at(t, &t->table, place) << nbf_type_bits(t->type)) +
                          get_raw(t->type, t->data, index);
    return get_element(t->table.type, t->table.data,
                       entry * length + place[t->vector_axis] % length);
}

float *values_of(const nbf_tensor *t) {
    const int64_t count = element_count(t);
    float *values = scratch((size_t)count * sizeof *values);
    int64_t place[NBF_MAX_RANK] = {0};
    for (int64_t i = 0; i < count; i++) {
        float value = t->table.data ? table_entry_at(t, place) : get_element(t->type, t->data, i);
        const float offset =
            t->offset_kind ? parameter_at(t, &t->offset, &t->super_offset, place) : 0;
        if (t->offset_kind == NBF_OFFSET_SUBTRACTED) value -= offset;
        if (t->scale.data) value *= parameter_at(t, &t->scale, &t->super_scale, place);
        if (t->offset_kind == NBF_OFFSET_ADDED) value += offset;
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

static nbf_tensor with_copies(nbf_tensor t, void *(*copy)(const void *bytes, size_t count)) {
    nbf_grid *grids[] = GRIDS_OF(&t);
    t.storage = NULL;
    t.data = copy(t.data, t.bytes);
    for (size_t i = 0; i < NBF_COUNT(grids); i++)
        if (grids[i]->data) grids[i]->data = copy(grids[i]->data, grids[i]->bytes);
    if (t.order) t.order = copy(t.order, 4 * (size_t)t.shape[t.order_axis]);
    return t;
}

static void *scratch_copy(const void *bytes, size_t count) { return shifted(bytes, count, 0); }

nbf_tensor into_scratch(nbf_tensor *made) {
    const nbf_tensor t = with_copies(*made, scratch_copy);
    nbf_tensor_release(made);
    return t;
}

nbf_tensor guarded_tensor(const nbf_tensor *t) { return with_copies(*t, guarded); }

nbf_tensor widened(const nbf_tensor *t) {
    nbf_tensor wide = NBF_INIT(nbf_tensor);
    OK(nbf_tensor_widen(t, &wide, &error));
    return into_scratch(&wide);
}

nbf_tensor mirrored(const nbf_tensor *t) {
    const nbf_shape_op transpose = {
        .size = sizeof transpose, .kind = NBF_TRANSPOSE, .count = 2, .args = {1, 0}};
    nbf_tensor folded = NBF_INIT(nbf_tensor);
    OK(nbf_fold(t, &transpose, 1, &folded, &error));
    return into_scratch(&folded);
}

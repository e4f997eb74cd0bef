#include "io/containers/gguf_keys.h"

#include "io/containers/gguf_cursor.h"

enum { U8, I8, U16, I16, U32, I32, F32, BOOL, STRING, ARRAY, U64, I64, F64, TYPES };

static const uint8_t sizes[TYPES] = {
    [U8] = 1,  [I8] = 1,  [BOOL] = 1, [U16] = 2, [I16] = 2, [U32] = 4,
    [I32] = 4, [F32] = 4, [U64] = 8,  [I64] = 8, [F64] = 8};

static nbf_status read_type(cursor *c, uint64_t *type) {
    NBF_TRY(read_number(c, 4, type));
    if (*type < TYPES) return NBF_OK;
    return NBF_FAIL(c->error, NBF_INVALID, "%" PRIu64 " is not a value type", *type);
}

/* Also counts the values that it passes. */
static nbf_status skip_values(cursor *c, uint64_t type, uint64_t count, int depth,
                              uint64_t *values) {
    *values += count;
    if (sizes[type]) return skip(c, count, sizes[type]);
    if (depth > NBF_MAX_NESTING)
        return NBF_FAIL(c->error, NBF_UNSUPPORTED, "arrays nest deeper than the limit of %d",
                        NBF_MAX_NESTING);
    for (uint64_t i = 0; i < count; i++) {
        uint64_t inner = 0, length = 0;
        if (type == ARRAY) NBF_TRY(read_type(c, &inner));
        NBF_TRY(read_number(c, 8, &length));
        NBF_TRY(type == ARRAY ? skip_values(c, inner, length, depth + 1, values)
                              : skip(c, length, 1));
    }
    return NBF_OK;
}

/* For the types that have a size. */
static nbf_status read_scalar(cursor *c, uint64_t type, nbf_metadata *out) {
    union {
        uint64_t bits;
        int8_t i8;
        int16_t i16;
        int32_t i32;
        float f32;
        double f64;
    } v = {0};
    NBF_TRY(read_number(c, sizes[type], &v.bits));
    switch (type) {
    case BOOL: nbf_set_boolean(out, v.bits != 0); break;
    case I8: nbf_set_integer(out, v.i8); break;
    case I16: nbf_set_integer(out, v.i16); break;
    case I32: nbf_set_integer(out, v.i32); break;
    case F32: nbf_set_real(out, v.f32); break;
    case F64: nbf_set_real(out, v.f64); break;
    default: nbf_set_integer(out, (int64_t)v.bits); break;
    }
    if (type == U64 && v.bits > INT64_MAX) nbf_set_real(out, (double)v.bits);
    return NBF_OK;
}

static nbf_status note_text(cursor c, const char *key, nbf_gguf_keys *keys) {
    string s = {0};
    NBF_TRY(read_string(&c, &s));
    if (strcmp(key, "general.architecture") == 0)
        snprintf(keys->architecture, sizeof keys->architecture, "%.*s", SHOWN(s));
    if (strcmp(key, "general.type") == 0) snprintf(keys->type, sizeof keys->type, "%.*s", SHOWN(s));
    return NBF_OK;
}

/* `c` is at the key's value, and the caller's cursor stays there. */
static nbf_status note_key(cursor c, string name, uint64_t type, nbf_gguf_keys *keys) {
    char key[64];
    nbf_metadata value = {0};
    snprintf(key, sizeof key, "%.*s", SHOWN(name));
    if (type == STRING) NBF_TRY(note_text(c, key, keys));
    if (sizes[type]) NBF_TRY(read_scalar(&c, type, &value));
    const int64_t number = value.integer;
    if (strcmp(key, "split.no") == 0) keys->part = number;
    if (strcmp(key, "split.count") == 0) keys->parts = number;
    if (strcmp(key, "split.tensors.count") == 0) keys->tensors_in_all_parts = number;
    if (nbf_ends_with(key, number ? ".pooling_type" : ".attention.causal")) keys->embeds = true;
    if (nbf_starts_with(key, NBF_ROTATION_KEYS)) keys->rotates = true;
    if (nbf_starts_with(key, NBF_TRUE_SHAPE_KEYS)) keys->reshapes = true;
    if (strcmp(key, "general.alignment") != 0) return NBF_OK;
    keys->alignment = number;
    if (type == U32 && number && !(number & (number - 1))) return NBF_OK;
    return NBF_FAIL(c.error, NBF_INVALID,
                    "%s is %" PRId64 " of type %" PRIu64 ", not a power of two in a u32", key,
                    number, type);
}

nbf_status nbf_gguf_scan_keys(const uint8_t *data, size_t bytes, size_t at, nbf_gguf_keys *keys,
                              nbf_error *error) {
    cursor c = {data, bytes, at, error};
    uint64_t count = 0;
    *keys = (nbf_gguf_keys){.data = data + at, .alignment = 32};
    NBF_TRY(read_count(&c, "keys", &count));
    for (uint64_t i = 0; i < count; i++) {
        string name = {0};
        uint64_t type = 0;
        NBF_TRY(read_string(&c, &name));
        NBF_TRY_IN(read_type(&c, &type), error, "key %.*s", SHOWN(name));
        const cursor value = c;
        NBF_TRY_IN(skip_values(&c, type, 1, 1, &keys->values), error, "key %.*s", SHOWN(name));
        NBF_TRY(note_key(value, name, type, keys));
    }
    keys->bytes = c.at - at;
    return NBF_OK;
}

static nbf_status parse_value(cursor *c, uint64_t type, nbf_metadata_node *node) {
    if (sizes[type]) return read_scalar(c, type, &node->value);
    if (type == STRING) {
        string s = {0};
        NBF_TRY(read_string(c, &s));
        return nbf_set_string(node, s.text, s.length, c->error);
    }
    uint64_t count = 0;
    NBF_TRY(read_type(c, &type));
    NBF_TRY(read_number(c, 8, &count));
    NBF_TRY(nbf_set_items(node, NBF_METADATA_ARRAY, count, c->error));
    for (uint64_t i = 0; i < count; i++) NBF_TRY(parse_value(c, type, &node->items[i]));
    return NBF_OK;
}

/* The scan bounds every count and the depth. */
nbf_status nbf_gguf_parse_keys(const uint8_t *data, size_t bytes, nbf_metadata_node *root,
                               nbf_error *error) {
    nbf_gguf_keys keys;
    NBF_TRY(nbf_gguf_scan_keys(data, bytes, 0, &keys, error));
    if (keys.values > NBF_MAX_VALUES)
        return NBF_FAIL(error, NBF_UNSUPPORTED, "%" PRIu64 " values are more than the limit of %d",
                        keys.values, NBF_MAX_VALUES);
    cursor c = {data, bytes, 0, error};
    uint64_t count = 0;
    NBF_TRY(read_count(&c, "keys", &count));
    NBF_TRY(nbf_set_items(root, NBF_METADATA_OBJECT, count, error));
    for (uint64_t i = 0; i < count; i++) {
        string name = {0};
        uint64_t type = 0;
        NBF_TRY(read_string(&c, &name));
        NBF_TRY(nbf_set_key(&root->items[i], name.text, name.length, error));
        NBF_TRY(read_type(&c, &type));
        NBF_TRY(parse_value(&c, type, &root->items[i]));
    }
    return NBF_OK;
}

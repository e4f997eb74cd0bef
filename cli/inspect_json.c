#include "cli/rows.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>

/* Jansson does not report every failure, so here none returns. */
static void *allocate_bytes(size_t bytes) { return allocate(bytes, 1); }

/* Text that is not UTF-8 loses its high bytes. */
static json_t *string_of(const char *text, size_t bytes) {
    json_t *value = json_stringn(text, bytes);
    if (value) return value;
    char *ascii = allocate(bytes, 1);
    for (size_t i = 0; i < bytes; i++)
        ascii[i] = (char)((unsigned char)text[i] < 0x80 ? text[i] : '?');
    value = json_stringn(ascii, bytes);
    free(ascii);
    return value;
}

/* Null for NULL or "". */
static json_t *text_of(const char *text) {
    return text && *text ? string_of(text, strlen(text)) : json_null();
}

/* JSON has no NaN or infinity. This is how transformers writes them. */
static json_t *real_of(double real) {
    if (isfinite(real)) return json_real(real);
    return json_pack("{s:s}", "__float__",
                     isnan(real) ? "NaN"
                     : real > 0  ? "Infinity"
                                 : "-Infinity");
}

static json_t *json_of_metadata(const nbf_metadata *value) {
    switch (value->kind) {
    case NBF_METADATA_BOOLEAN: return json_boolean(value->integer);
    case NBF_METADATA_INTEGER: return json_integer(value->integer);
    case NBF_METADATA_REAL: return real_of(value->real);
    case NBF_METADATA_STRING: return string_of(value->text, value->count);
    case NBF_METADATA_ARRAY:
    case NBF_METADATA_OBJECT: break;
    default: return json_null();
    }
    json_t *all = value->kind == NBF_METADATA_ARRAY ? json_array() : json_object();
    for (size_t i = 0; i < value->count; i++) {
        const nbf_metadata *item = nbf_metadata_item(value, i);
        if (!item->key) {
            json_array_append_new(all, json_of_metadata(item));
            continue;
        }
        json_t *key = string_of(item->key, strlen(item->key));
        json_object_set_new(all, json_string_value(key), json_of_metadata(item));
        json_decref(key);
    }
    return all;
}

static json_t *json_of_row(const row *t) {
    static const char *const roles[] = {"other", "linear", "embedding", "tied embedding"};
    const nbf_model_entry *e = &t->entry;
    json_t *shape = json_array();
    for (int axis = 0; axis < e->rank; axis++)
        json_array_append_new(shape, json_integer(e->shape[axis]));
    const struct {
        const char *key;
        json_t *value;
    } fields[] = {{"name", text_of(e->name)},
                  {"shape", shape},
                  {"format", text_of(e->format)},
                  {"block", e->block ? json_integer(e->block) : json_null()},
                  {"bits_per_weight", json_real(t->bits)},
                  {"bytes", json_integer((json_int_t)e->bytes)},
                  {"role", text_of(roles[e->role])},
                  {"output_layer", json_boolean(e->output_layer)},
                  {"keep", text_of(e->keep ? keep_text(e->keep) : NULL)},
                  {"orientation", text_of(t->orientation)},
                  {"orientation_reason", text_of(e->orientation_reason)},
                  {"packed", json_boolean(e->packed)},
                  {"kernel", text_of(t->kernel)},
                  {"problem", text_of(e->problem)}};
    json_t *object = json_object();
    for (size_t i = 0; i < NBF_COUNT(fields); i++)
        json_object_set_new(object, fields[i].key, fields[i].value);
    return object;
}

void print_json(const request *r) {
    json_set_alloc_funcs(allocate_bytes, free);
    json_t *tensors = json_array(), *attachments = json_array(), *warnings = json_array();
    nbf_metadata *metadata = NULL;
    const char *text = NULL;
    check(nbf_model_metadata(r->model, NULL, &metadata, &failure));
    for (size_t i = 0; i < nbf_model_count(r->model); i++) {
        const row t = row_of(r, i);
        json_array_append_new(tensors, json_of_row(&t));
    }
    for (size_t i = 0; (text = nbf_model_attachment_name(r->model, i)); i++)
        json_array_append_new(attachments, text_of(text));
    for (size_t i = 0; (text = nbf_model_warning(r->model, i)); i++)
        json_array_append_new(warnings, text_of(text));
    json_t *all = json_pack("{s:o, s:o, s:o, s:o}", "tensors", tensors, "attachments", attachments,
                            "warnings", warnings, "metadata", json_of_metadata(metadata));
    nbf_metadata_destroy(metadata);
    if (json_dumpf(all, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII))
        die(EXIT_FAILURE, "could not write the JSON");
    putchar('\n');
    json_decref(all);
}

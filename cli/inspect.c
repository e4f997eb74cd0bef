#include "cli/commands.h"

#include <jansson.h>
#include <stdlib.h>

typedef struct row {
    nbf_model_entry entry;
    const char *role, *orientation;
    double bits;
    const char *kernel; /* "" if it is not multiplied */
} row;

static row row_of(const request *r, size_t index) {
    static const char *const roles[] = {"other", "linear", "embedding", "tied embedding"};
    row out = {.entry = entry_of(r, index), .kernel = ""};
    const nbf_model_entry *e = &out.entry;
    out.role = roles[e->role];
    out.orientation = e->orientation == NBF_KN ? "[K,N]" : e->role ? "[N,K]" : NULL;
    out.bits = elements_of(e) ? 8 * (double)e->bytes / (double)elements_of(e) : 0;
    if (!e->problem && (is_multiplied(e) || is_quantized(e))) out.kernel = kernel_of(r, index);
    return out;
}

/* Null for NULL or "". Text that is not UTF-8 loses its high bytes. */
static json_t *text_value(const char *text) {
    if (!text || !*text) return json_null();
    json_t *value = json_string(text);
    if (value) return value;
    char ascii[1024];
    snprintf(ascii, sizeof ascii, "%s", text);
    for (char *c = ascii; *c; c++) *c = (char)((unsigned char)*c < 0x80 ? *c : '?');
    return json_string(ascii);
}

static json_t *json_of(const row *t) {
    const nbf_model_entry *e = &t->entry;
    json_t *shape = json_array();
    for (int axis = 0; axis < e->rank; axis++)
        json_array_append_new(shape, json_integer(e->shape[axis]));
    return json_pack("{s:o, s:o, s:o, s:o, s:f, s:I, s:s, s:o, s:o, s:b, s:o, s:o}", "name",
                     text_value(e->name), "shape", shape, "format", text_value(e->format), "block",
                     e->block ? json_integer(e->block) : json_null(), "bits_per_weight", t->bits,
                     "bytes", (json_int_t)e->bytes, "role", t->role, "orientation",
                     text_value(t->orientation), "orientation_reason",
                     text_value(e->orientation_reason), "packed", e->packed, "kernel",
                     text_value(t->kernel), "problem", text_value(e->problem));
}

static void print_json(const request *r) {
    json_t *tensors = json_array(), *all = json_pack("{s:o}", "tensors", tensors);
    for (size_t i = 0; all && i < nbf_model_count(r->model); i++) {
        const row t = row_of(r, i);
        if (json_array_append_new(tensors, json_of(&t))) die(EXIT_FAILURE, "out of memory");
    }
    if (json_dumpf(all, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(6)))
        die(EXIT_FAILURE, "could not write the JSON");
    putchar('\n');
    json_decref(all);
}

/* A column grows to hold its texts, up to a limit. */
static int widened(int width, const char *text) {
    const int length = (int)strnlen(text, 72);
    return length > width ? length : width;
}

static void print_table(const request *r) {
    const size_t count = nbf_model_count(r->model);
    int name_width = 4, format_width = 6;
    double elements = 0, bytes = 0;
    for (size_t i = 0; i < count; i++) {
        const nbf_model_entry e = entry_of(r, i);
        name_width = widened(name_width, e.name);
        format_width = widened(format_width, e.format);
        elements += (double)elements_of(&e);
        bytes += (double)e.bytes;
    }
    printf("%-*s  %-16s %-*s %6s %6s  %-6s %s\n", name_width, "name", "shape", format_width,
           "format", "block", "bits", "lies", "kernel here");
    for (size_t i = 0; i < count; i++) {
        const row t = row_of(r, i);
        const nbf_model_entry *e = &t.entry;
        char block[24] = "-";
        if (e->block) snprintf(block, sizeof block, "%" PRId64, e->block);
        printf("%-*s  %-16s %-*s %6s %6.2f  %-6s %s\n", name_width, printable(e->name).text,
               shape_text(e->rank, e->shape).text, format_width, e->format, block, t.bits,
               t.orientation ? t.orientation : "-",
               *t.kernel             ? t.kernel
               : is_unread_weight(e) ? "unreadable"
                                     : "-");
    }
    printf("\n%zu tensors, %.1f M values, %.1f MB, %.2f bits each. Kernels are for one row of int8 "
           "activations.\n",
           count, 1e-6 * elements, 1e-6 * bytes, elements > 0 ? 8 * bytes / elements : 0);
}

int inspect(const request *r) {
    (r->json ? print_json : print_table)(r);
    int status = forget_kernels() ? EXIT_SUCCESS : EXIT_FAILURE;
    for (size_t i = 0; i < nbf_model_count(r->model); i++) {
        const nbf_model_entry e = entry_of(r, i);
        if (is_unread_weight(&e)) fprintf(stderr, "%s: %s\n", program, e.problem);
        if (is_damaged(&e)) status = EXIT_FAILURE;
    }
    return status;
}

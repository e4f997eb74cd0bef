#include "cli/rows.h"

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
        const nbf_model_entry e = entry_of(r->model, i);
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
               NBF_SHAPE_TEXT(e), format_width, e->format, block, t.bits,
               t.orientation ? t.orientation : "-",
               *t.kernel                    ? t.kernel
               : e->keep == NBF_KEEP_UNREAD ? "unreadable"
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
        const nbf_model_entry e = entry_of(r->model, i);
        if (e.keep == NBF_KEEP_UNREAD) complain("%s", e.problem);
        if (e.keep == NBF_KEEP_ORIENTATION)
            complain("%s: tensor %s could lie either way: see --orientation", e.file, e.name);
        if (is_damaged(&e)) status = EXIT_FAILURE;
    }
    print_warnings(r);
    return status;
}

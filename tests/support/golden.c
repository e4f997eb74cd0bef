#include "tests/support/golden.h"

#include <strings.h>
#include <unistd.h>

const char *golden_path(const golden *g, const char *name) {
    return text_of("%s/%s", g->folder, name);
}

static table read_table(const char *name) {
    const contents file = read_file(name);
    table t = {.cells = scratch((file.bytes + 1) * sizeof *t.cells)};
    size_t count = 0;
    char *text = (char *)file.data;
    for (char *line; (line = strsep(&text, "\r\n"));) {
        if (!*line) continue;
        for (char *cell; (cell = strsep(&line, "\t"));) t.cells[count++] = cell;
        if (!t.columns) t.columns = count;
    }
    CHECK(t.columns && count % t.columns == 0, "%s is not a table", name);
    t.rows = count / t.columns - 1;
    return t;
}

static const char *cell(const table *t, size_t row, const char *column) {
    for (size_t i = 0; i < t->columns; i++)
        if (strcmp(t->cells[i], column) == 0) return t->cells[row * t->columns + i];
    fail_at(__FILE__, __LINE__, "no column %s", column);
}

static golden open_in(const char *folder, const char *kind) {
    return (golden){.folder = folder,
                    .cases = read_table(text_of("%s/%s.tsv", folder, kind)),
                    .tensors = read_table(text_of("%s/%s.tensors.tsv", folder, kind)),
                    .file = read_file(text_of("%s/%s.safetensors", folder, kind))};
}

static const char *chosen_folder(void) {
    const char *folder = getenv("NIBFOLD_GOLDEN_DIR");
    if (!folder || !*folder) return TESTS_DIR "/golden";
    /* Tests do not run where the user does, so a relative path starts at the checkout. */
    return folder[0] == '/' ? folder : text_of(TESTS_DIR "/../%s", folder);
}

golden open_golden(const char *kind) { return open_in(chosen_folder(), kind); }

golden open_optional_golden(const char *kind) {
    const bool there = access(text_of("%s/%s.tsv", chosen_folder(), kind), F_OK) == 0;
    return open_in(there ? chosen_folder() : TESTS_DIR "/golden", kind);
}

golden open_golden_table(const char *kind) {
    return (golden){.cases = read_table(text_of(TESTS_DIR "/golden/%s.tsv", kind))};
}

bool next_case(golden *g) {
    assert_true(g->cases.rows > 0);
    if (++g->row > g->cases.rows) return false;
    in_case("case %s", golden_text(g, "name"));
    return true;
}

const char *golden_text(const golden *g, const char *column) {
    return cell(&g->cases, g->row, column);
}

int64_t golden_number(const golden *g, const char *column) {
    return strtoll(golden_text(g, column), NULL, 10);
}

int parse_list(const char *text, int64_t *values) {
    int count = 0;
    for (char *end = NULL; count < NBF_MAX_RANK; text = end + 1) {
        const int64_t value = strtoll(text, &end, 10);
        if (end != text) values[count++] = value;
        if (*end != ',') break;
    }
    return count;
}

int golden_list(const golden *g, const char *column, int64_t *values) {
    return parse_list(golden_text(g, column), values);
}

static nbf_type type_named(const char *name) {
    static const char *const long_names[] = {"",     "fp32",  "fp16", "bf16",
                                             "int8", "uint8", "int4", "uint4"};
    for (nbf_type type = NBF_F32; type <= NBF_U4; type++)
        if (strcmp(name, long_names[type]) == 0 || strcasecmp(name, nbf_type_name(type)) == 0)
            return type;
    return NBF_TYPE_DEFAULT;
}

nbf_type golden_type(const golden *g, const char *column) {
    return type_named(golden_text(g, column));
}

nbf_tensor golden_field(const golden *g, const char *field) {
    const char *name = text_of("%s%s%s", golden_text(g, "name"), *field ? "." : "", field);
    nbf_tensor t = NBF_INIT(nbf_tensor);
    for (size_t row = 1; row <= g->tensors.rows; row++) {
        if (strcmp(cell(&g->tensors, row, "tensor"), name) != 0) continue;
        const size_t offset = strtoull(cell(&g->tensors, row, "offset"), NULL, 10);
        t.type = type_named(cell(&g->tensors, row, "dtype"));
        t.rank = parse_list(cell(&g->tensors, row, "shape"), t.shape);
        t.bytes = strtoull(cell(&g->tensors, row, "nbytes"), NULL, 10);
        assert_true(offset + t.bytes <= g->file.bytes);
        t.data = shifted(g->file.data + offset, t.bytes, 0);
    }
    return t;
}

/* Small checkpoints, from a line of text. */
#ifndef NBF_TESTS_CHECKPOINTS_H
#define NBF_TESTS_CHECKPOINTS_H

#include "tests/support/golden.h"
#include "tests/support/models.h"

/* `text` is "NAME DTYPE SHAPE CONTENT". The content is the list of an I64, the JSON that follows a
 * shape of 0, or else the value of every byte. */
static inline void add_tensor(nbf_writer *writer, char *text) {
    nbf_model_entry e = {.size = sizeof e, .name = strsep(&text, " ")};
    e.format = strsep(&text, " ");
    e.rank = parse_list(strsep(&text, " "), e.shape);
    const char *content = text ? text : "56";
    if (*content == '{') e.shape[0] = (int64_t)strlen(content);
    const long bits = strtol(e.format + strcspn(e.format, "123456789"), NULL, 10);
    e.bytes = (size_t)(nbf_product(e.shape, e.rank) * bits / 8);
    void *data = memset(scratch(e.bytes + sizeof e.shape), (int)strtol(content, NULL, 10), e.bytes);
    if (bits == 64) parse_list(content, data);
    e.array = *content == '{' ? json_of(content) : data;
    OK(nbf_writer_add_array(writer, &e, &error));
}

/* `tensors` has semicolons between them. */
static inline void write_tensors(const char *path, const char *tensors) {
    nbf_writer *writer = NULL;
    OK(nbf_writer_create(path, &writer, &error));
    for (char *rest = text_of("%s", tensors); rest;) add_tensor(writer, strsep(&rest, ";"));
    OK(nbf_writer_commit(writer, &error));
    nbf_writer_destroy(writer);
}

/* Writes the file "m". `config` is the inside of config.json, as for json_of; NULL means none. */
static inline void write_checkpoint(const char *config, const char *tensors) {
    in_case("%s with %s", tensors, config ? config : "no config.json");
    remove("config.json");
    if (config) write_text("config.json", json_of(text_of("{%s}", config)));
    write_tensors("m", tensors);
}

static inline nbf_model *open_checkpoint(const char *config, const char *tensors) {
    write_checkpoint(config, tensors);
    return open_model("m");
}

#endif

#include "tests/support/files.h"

#include <dirent.h>
#include <sys/stat.h>
#include <unistd.h>

char *text_of(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const size_t bytes = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = scratch(bytes);
    va_start(arguments, format);
    vsnprintf(text, bytes, format, arguments);
    va_end(arguments);
    return text;
}

contents read_file(const char *path) {
    struct stat facts;
    FILE *file = fopen(path, "rb");
    CHECK(file && fstat(fileno(file), &facts) == 0, "cannot read %s", path);
    const contents c = {scratch((size_t)facts.st_size + 1), (size_t)facts.st_size};
    assert_int_equal(fread(c.data, 1, c.bytes, file), c.bytes);
    fclose(file);
    return c;
}

size_t count_files(const char *start) {
    DIR *listing = opendir(".");
    CHECK(listing, "cannot list the folder");
    size_t count = 0;
    for (const struct dirent *entry; (entry = readdir(listing));)
        count += entry->d_name[0] != '.' && strncmp(entry->d_name, start, strlen(start)) == 0;
    closedir(listing);
    return count;
}

static char folder[4096];

int enter_folder(void **state) {
    const char *parent = getenv(getenv("TMPDIR") ? "TMPDIR" : "TEMP");
    snprintf(folder, sizeof folder, "%s/nibfold-test-XXXXXX", parent && *parent ? parent : "/tmp");
    return !mkdtemp(folder) || chdir(folder) != 0 ? -1 : start_test(state);
}

static int remove_tree(const char *path) {
    DIR *listing = remove(path) == 0 ? NULL : opendir(path);
    if (!listing) return access(path, F_OK) == 0;
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            remove_tree(text_of("%s/%s", path, entry->d_name));
    closedir(listing);
    return rmdir(path);
}

int leave_folder(void **state) {
    return chdir("/") != 0 || remove_tree(folder) != 0 ? -1 : end_test(state);
}

void write_file(const char *path, const void *data, size_t bytes) {
    FILE *file = fopen(path, "wb");
    CHECK(file, "cannot write %s", path);
    assert_int_equal(fwrite(data, 1, bytes, file), bytes);
    assert_int_equal(fclose(file), 0);
}

void write_text(const char *path, const char *text) { write_file(path, text, strlen(text)); }

char *json_of(const char *text) {
    char *json = text_of("%s", text);
    for (char *c = json; (c = strchr(c, '\''));) *c = '"';
    return json;
}

void write_safetensors(const char *path, const char *header, const void *data, size_t bytes) {
    const uint64_t length = strlen(header);
    uint8_t *all = scratch(sizeof length + length + bytes);
    memcpy(all, &length, sizeof length);
    memcpy(all + sizeof length, json_of(header), length);
    if (data) memcpy(all + sizeof length + length, data, bytes);
    write_file(path, all, sizeof length + length + bytes);
}

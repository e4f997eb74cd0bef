/* Files for tests. Strings and contents are scratch memory. */
#ifndef NBF_TESTS_FILES_H
#define NBF_TESTS_FILES_H

#include "tests/support/test.h"

typedef struct contents {
    uint8_t *data; /* with a zero after the end */
    size_t bytes;
} contents;

NBF_PRINTF(1, 2) char *text_of(const char *format, ...);

contents read_file(const char *path);

/* Those in the current folder whose names have that start. */
size_t count_files(const char *start);

/* Like TEST, but the test runs inside a new, empty folder. */
#define FILE_TEST(function) cmocka_unit_test_setup_teardown(function, enter_folder, leave_folder)

int enter_folder(void **state);
int leave_folder(void **state);

void write_file(const char *path, const void *data, size_t bytes);
void write_text(const char *path, const char *text);

/* JSON written with ' for ". */
char *json_of(const char *text);

/* The length, the header (written as for json_of), then `bytes` of `data`, or of zeros. */
void write_safetensors(const char *path, const char *header, const void *data, size_t bytes);

#endif

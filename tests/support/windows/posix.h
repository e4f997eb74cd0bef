/* What the tests use of POSIX and MinGW lacks. On Windows, every test file starts with this. */
#ifndef NBF_TESTS_POSIX_H
#define NBF_TESTS_POSIX_H

#include <direct.h>
#include <io.h>
#include <sys/stat.h>

char *strsep(char **text, const char *separators);
char *mkdtemp(char *pattern);

/* The path is UTF-8. */
int make_folder(const char *path);
#define mkdir(path, mode) make_folder(path)

#endif

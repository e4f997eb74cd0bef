/* The shell's patterns, the same on every system: *, ?, [a-z], [!a-z], and \ to quote. */
#ifndef NBF_CLI_PATTERN_H
#define NBF_CLI_PATTERN_H

#include <stdbool.h>

/* Whether all of `name` matches, byte by byte. */
bool matches(const char *pattern, const char *name);

#endif

#include "cli/pattern.h"

#include <stddef.h>

/* Takes one character, which may be quoted. */
static unsigned char take(const char **pattern) {
    if (**pattern == '\\' && (*pattern)[1]) ++*pattern;
    return (unsigned char)*(*pattern)++;
}

/* `set` follows a [. Returns what follows its ], or NULL if it has none. */
static const char *scan_set(const char *set, unsigned char c, bool *holds) {
    const bool negated = *set == '!' || *set == '^';
    set += negated;
    *holds = negated;
    for (const char *first = set; *set != ']' || set == first;) {
        if (!*set) return NULL;
        const unsigned char low = take(&set);
        const bool range = set[0] == '-' && set[1] && set[1] != ']';
        set += range;
        const unsigned char high = range ? take(&set) : low;
        if (low <= c && c <= high) *holds = !negated;
    }
    return set + 1;
}

/* What is left of the pattern if its first item matches `c`, or NULL. */
static const char *match_one(const char *pattern, unsigned char c) {
    if (!*pattern) return NULL;
    if (*pattern == '?') return pattern + 1;
    bool holds = false;
    const char *rest = *pattern == '[' ? scan_set(pattern + 1, c, &holds) : NULL;
    if (rest) return holds ? rest : NULL;
    return take(&pattern) == c ? pattern : NULL;
}

/* After a mismatch, only the last star need take one more character. */
bool matches(const char *pattern, const char *name) {
    const char *after_star = NULL, *starred = NULL;
    while (*name || *pattern == '*') {
        if (*pattern == '*') {
            after_star = ++pattern;
            starred = name;
            continue;
        }
        pattern = match_one(pattern, (unsigned char)*name++);
        if (pattern) continue;
        if (!after_star) return false;
        pattern = after_star;
        name = ++starred;
    }
    return !*pattern;
}

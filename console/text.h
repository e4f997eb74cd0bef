/* Names and shapes as text. Each comes by value, so that it can stand among printf's arguments. */
#ifndef NBF_CONSOLE_TEXT_H
#define NBF_CONSOLE_TEXT_H

#include <stdint.h>

typedef struct phrase {
    char text[2048];
} phrase;

/* A name from a file, or a path, made safe for a terminal. */
phrase printable(const char *name);

/* "[2, 3]" */
phrase shape_text(int rank, const int64_t *shape);

#endif

/* Messages, progress and arguments for our programs, which end when anything fails. */
#ifndef NBF_CONSOLE_CONSOLE_H
#define NBF_CONSOLE_CONSOLE_H

#include <nibfold/nibfold.h>

#include "base/errors.h"

#include <stdlib.h>

#ifdef __cplusplus
extern "C" {
#endif

extern const char *program;

/* Pass this to the call that `check` receives. */
extern nbf_error failure;

void check(nbf_status status);
NBF_PRINTF(1, 2) void complain(const char *format, ...);
#define die(code, ...) (complain(__VA_ARGS__), exit(code))

/* A name from a file, or a path, made safe for a terminal. It comes by value, so that it can stand
 * among printf's arguments. */
typedef struct phrase {
    char text[2048];
} phrase;

phrase printable(const char *name);

/* Call this first. Arguments and output are then UTF-8, and no file can take a stream's place. */
void start_program(int *argc, char ***argv);

/* The errno of any failure to write to standard output so far, or 0. */
int flush_output(void);

/* Zeroed, and never NULL. */
void *allocate(size_t count, size_t size);

extern bool show_progress;

/* A line on stderr. On a terminal the next one replaces it, and an empty one clears it. */
NBF_PRINTF(1, 2) void progress(const char *format, ...);
void progress_step(const char *what, size_t done, size_t total);

int64_t parse_number(const char *flag, const char *text, int64_t least);

/* The index of `text`. An empty name is no choice, and NULL ends the table. */
int parse_choice(const char *flag, const char *text, const char *const *names);
extern const char *const offset_names[], *const orientation_names[];

#ifdef __cplusplus
}
#endif
#endif

/* nibfold-llama, which runs a program with the back end. */
#ifndef NBF_LLAMA_LAUNCHER_H
#define NBF_LLAMA_LAUNCHER_H

#include <stdbool.h>
#include <stdio.h>

#define LAUNCHER "nibfold-llama"

/* As a shell and `env` have them. */
enum { OWN_FAILURE = 125, CANNOT_RUN = 126, NOT_FOUND = 127 };

typedef struct job {
    char **words;        /* the program and its arguments: the last of our own, and then NULL */
    const char *library; /* NULL to run it as it is */
} job;

/* Writes a line to stderr, with a name of the user's between two texts. */
void complain(const char *before, const char *name, const char *after);

/* Whether a file has those bytes anywhere. */
bool file_has(FILE *file, const char *text);

/* Runs llama-bench both ways. */
int compare(job bench);

/* The rest is what each system defines. Texts are UTF-8, and results are never freed. */

/* The path of a file, given relative to this program's folder; or NULL if there is none. */
char *beside_us(const char *name);

/* The file that running that name would run, or NULL. */
FILE *open_program(const char *name);

/* Gives the program this process's place, as far as the system can. Returns a status to exit with.
 */
int become(job j);

/* Runs it to its end with one more argument of each of `more`, and keeps the start of its output.
 */
bool capture(job j, char *const more[2], char *output, size_t room);

#endif

#include "integrations/llama.cpp/launcher/launcher.h"

#include "base/program.h"

#include <string.h>

static const char usage[] =
    "usage: " LAUNCHER " PROGRAM [ARGUMENT...]\n"
    "       " LAUNCHER " --compare LLAMA_BENCH -m MODEL [ARGUMENT...]\n"
    "       " LAUNCHER " --path\n"
    "\n"
    "Runs a program that uses ggml's shared libraries, such as llama-server, with nibfold's "
    "kernels.\n"
    "  --compare  times your llama-bench without them and with them, in turn\n"
    "  --path     prints the library, for GGML_BACKEND_PATH\n"
    "\n"
    "NIBFOLD_PACK=never keeps weights in the mapped file, and NIBFOLD_LOG=1 says what runs "
    "where.\n";

/* Only ggml's scheduler has this name in it. */
static bool has_its_own_ggml(const char *program) {
    FILE *file = open_program(program);
    const bool found = file && file_has(file, "GGML_SCHED_DEBUG");
    if (file) fclose(file);
    return found;
}

static int print(const char *text, const char *end) {
    return printf("%s%s", text, end) < 0 || fflush(stdout) ? OWN_FAILURE : 0;
}

int main(int argc, char **argv) {
    if (!nbf_arguments_in_utf8(&argc, &argv)) return OWN_FAILURE;
    const char *option = argc > 1 && argv[1][0] == '-' ? argv[1] : "";
    const bool compares = strcmp(option, "--compare") == 0,
               wants_path = strcmp(option, "--path") == 0;
    if (strcmp(option, "--help") == 0 || strcmp(option, "-h") == 0) return print(usage, "");
    job j = {argv + (*option ? 2 : 1), beside_us(LIBRARY)};
    if (argc < 2 || wants_path == (*j.words != NULL) ||
        (*option && !compares && !wants_path && strcmp(option, "--") != 0)) {
        fputs(usage, stderr);
        return OWN_FAILURE;
    }
    if (!j.library) j.library = beside_us(INSTALLED_IN "/" LIBRARY);
    if (!j.library) {
        complain("off, since ", LIBRARY, " is not where it was installed");
    } else if (wants_path) {
        return print(j.library, "\n");
    } else if (has_its_own_ggml(*j.words)) {
        complain("off, since ", *j.words,
                 " is a static build: build it with -DBUILD_SHARED_LIBS=ON");
        j.library = NULL;
    }
    if (!j.library && (compares || wants_path)) return OWN_FAILURE;
    return compares ? compare(j) : become(j);
}

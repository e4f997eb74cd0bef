/* What our own programs need from the system: arguments, streams and signals. It is all inline,
 * since none of it belongs in the library. */
#ifndef NBF_PROGRAM_H
#define NBF_PROGRAM_H

#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include <io.h>
#include <shellapi.h>

/* Those by which a user, a timer or a batch system asks a program to end. */
#define NBF_ENDING_SIGNALS {SIGINT, SIGTERM, SIGBREAK}

static inline void nbf_ignore_write_signals(void) {}

/* The C library's own arguments are in a legacy code page, and may have had wildcards expanded. */
static inline bool nbf_arguments_in_utf8(int *argc, char ***argv) {
    wchar_t **wide = CommandLineToArgvW(GetCommandLineW(), argc);
    *argv = wide ? calloc((size_t)*argc + 1, sizeof **argv) : NULL;
    bool made = *argv != NULL;
    for (int i = 0; made && i < *argc; i++) {
        const int bytes = WideCharToMultiByte(CP_UTF8, 0, wide[i], -1, NULL, 0, NULL, NULL);
        char *text = (*argv)[i] = malloc((size_t)bytes);
        made = text && WideCharToMultiByte(CP_UTF8, 0, wide[i], -1, text, bytes, NULL, NULL);
    }
    LocalFree(wide);
    return made;
}

/* The code page is the console's, and would outlast the program. */
static inline void nbf_swap_code_page(void) {
    static UINT other = CP_UTF8;
    const UINT present = GetConsoleOutputCP();
    SetConsoleOutputCP(other);
    other = present;
}

/* Makes arguments and output UTF-8, with lines that end as on other systems. */
static inline bool nbf_start_program(int *argc, char ***argv) {
    _setmode(_fileno(stdout), _O_BINARY);
    _setmode(_fileno(stderr), _O_BINARY);
    nbf_swap_code_page();
    return atexit(nbf_swap_code_page) == 0 && nbf_arguments_in_utf8(argc, argv);
}

/* Whether standard error is a terminal that takes escape sequences. */
static inline bool nbf_errors_reach_terminal(void) {
    HANDLE console = GetStdHandle(STD_ERROR_HANDLE);
    DWORD mode = 0;
    return GetConsoleMode(console, &mode) &&
           SetConsoleMode(console, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
}
#else
#include <unistd.h>

#define NBF_ENDING_SIGNALS {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU}

/* A pipe with no reader, or a file past its limit, then fails the write and not the program. */
static inline void nbf_ignore_write_signals(void) {
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

static inline bool nbf_arguments_in_utf8(int *argc, char ***argv) {
    (void)argc;
    (void)argv;
    return true;
}

/* A file would take the number of a closed standard stream, and then receive whatever is printed.
 * So the number is held, by a file to which writing goes on failing. */
static inline bool nbf_start_program(int *argc, char ***argv) {
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", O_RDONLY) != stream) return false;
    return nbf_arguments_in_utf8(argc, argv);
}

static inline bool nbf_errors_reach_terminal(void) { return isatty(STDERR_FILENO); }
#endif

#endif

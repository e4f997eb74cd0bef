/* Windows can neither replace a process nor preload a library. So the program is a child that ends
 * with us, whose first thread is asked to load the library before it starts. */
#include "integrations/llama.cpp/launcher/launcher.h"

#include "base/program.h"

#include <string.h>

enum { MOST_TEXT = 32768 /* characters in a path or a command */ };

/* It lasts until the next call. */
static const wchar_t *wide(const char *text) {
    static wchar_t out[MOST_TEXT];
    if (!MultiByteToWideChar(CP_UTF8, 0, text, -1, out, MOST_TEXT)) *out = 0;
    return out;
}

char *beside_us(const char *name) {
    static wchar_t path[2 * MOST_TEXT], whole[MOST_TEXT];
    static char out[3 * MOST_TEXT];
    if (!GetModuleFileNameW(NULL, path, MOST_TEXT)) return NULL;
    wcscpy(wcsrchr(path, L'\\') + 1, wide(name));
    const bool found = GetFullPathNameW(path, MOST_TEXT, whole, NULL) &&
                       GetFileAttributesW(whole) != INVALID_FILE_ATTRIBUTES &&
                       WideCharToMultiByte(CP_UTF8, 0, whole, -1, out, sizeof out, NULL, NULL);
    return found ? out : NULL;
}

FILE *open_program(const char *name) {
    static wchar_t path[MOST_TEXT];
    return SearchPathW(NULL, wide(name), L".exe", MOST_TEXT, path, NULL) ? _wfopen(path, L"rb")
                                                                         : NULL;
}

/* Only a program of our own architecture, which may have been linked with ggml, is entered. */
static bool can_enter(const char *name) {
    FILE *file = open_program(name);
    if (!file) return false;
    const char *self = (const char *)GetModuleHandleW(NULL);
    const IMAGE_NT_HEADERS *own = (const void *)(self + ((const IMAGE_DOS_HEADER *)self)->e_lfanew);
    IMAGE_DOS_HEADER start;
    IMAGE_NT_HEADERS headers;
    const bool can =
        fread(&start, sizeof start, 1, file) && fseek(file, start.e_lfanew, SEEK_SET) == 0 &&
        fread(&headers, sizeof headers, 1, file) &&
        headers.FileHeader.Machine == own->FileHeader.Machine &&
        (file_has(file, "ggml") || file_has(file, "llama") || file_has(file, "whisper"));
    fclose(file);
    return can;
}

static bool enter(const PROCESS_INFORMATION *child, const wchar_t *library) {
    const size_t bytes = (wcslen(library) + 1) * sizeof *library;
    void *copy = VirtualAllocEx(child->hProcess, NULL, bytes, MEM_COMMIT, PAGE_READWRITE);
    FARPROC load = GetProcAddress(GetModuleHandleW(L"kernel32.dll"), "LoadLibraryW");
    return copy && WriteProcessMemory(child->hProcess, copy, library, bytes, NULL) &&
           QueueUserAPC((PAPCFUNC)(void (*)(void))load, child->hThread, (ULONG_PTR)copy);
}

/* Each program splits its own command, so it gets the rest of ours as that was typed. */
static const wchar_t *command_of(job j) {
    int skipped = 0;
    LocalFree(CommandLineToArgvW(GetCommandLineW(), &skipped));
    for (char **word = j.words; *word; word++) skipped--;
    const wchar_t *at = GetCommandLineW();
    for (; skipped > 0; skipped--, at += wcsspn(at, L" \t"))
        for (bool quoted = false; *at && (quoted || !wcschr(L" \t", *at)); at++)
            quoted ^= *at == L'"';
    return at;
}

/* The child shares our console, and so gets the same events. */
static BOOL WINAPI leave_to_child(DWORD event) {
    (void)event;
    return TRUE;
}

static void end_with_us(HANDLE process) {
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits = {.BasicLimitInformation.LimitFlags =
                                                       JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE |
                                                       JOB_OBJECT_LIMIT_SILENT_BREAKAWAY_OK};
    HANDLE group = CreateJobObjectW(NULL, NULL);
    SetInformationJobObject(group, JobObjectExtendedLimitInformation, &limits, sizeof limits);
    AssignProcessToJobObject(group, process);
}

/* A back end of the user's own keeps the variable. */
static void offer(const char *library) {
    static wchar_t old[MOST_TEXT];
    if (!GetEnvironmentVariableW(L"GGML_BACKEND_PATH", old, MOST_TEXT) || wcsstr(old, L"" LIBRARY))
        SetEnvironmentVariableW(L"GGML_BACKEND_PATH", library ? wide(library) : NULL);
}

/* Returns the process, or NULL after saying why. */
static HANDLE start(job j, const char *more, HANDLE output) {
    static wchar_t command[2 * MOST_TEXT];
    STARTUPINFOW streams = {.cb = sizeof streams,
                            .dwFlags = STARTF_USESTDHANDLES,
                            .hStdInput = GetStdHandle(STD_INPUT_HANDLE),
                            .hStdOutput = output,
                            .hStdError = GetStdHandle(STD_ERROR_HANDLE)};
    PROCESS_INFORMATION child;
    wcscat(wcscpy(command, command_of(j)), wide(more));
    offer(j.library);
    if (!CreateProcessW(NULL, command, NULL, NULL, TRUE, CREATE_SUSPENDED, NULL, NULL, &streams,
                        &child)) {
        complain("cannot run ", *j.words, "");
        return NULL;
    }
    end_with_us(child.hProcess);
    if (j.library && can_enter(*j.words) && !enter(&child, wide(j.library)))
        complain("", *j.words,
                 " refused the library, and is sped up only if it reads GGML_BACKEND_PATH");
    ResumeThread(child.hThread);
    return child.hProcess;
}

static int finish(HANDLE process) {
    DWORD status = NOT_FOUND;
    if (process && WaitForSingleObject(process, INFINITE) == WAIT_OBJECT_0)
        GetExitCodeProcess(process, &status);
    return (int)status;
}

int become(job j) {
    SetConsoleCtrlHandler(leave_to_child, TRUE);
    return finish(start(j, "", GetStdHandle(STD_OUTPUT_HANDLE)));
}

bool capture(job j, char *const more[2], char *output, size_t room) {
    HANDLE ours, theirs;
    SECURITY_ATTRIBUTES inherited = {sizeof inherited, NULL, TRUE};
    if (!CreatePipe(&ours, &theirs, &inherited, 0)) return false;
    SetHandleInformation(ours, HANDLE_FLAG_INHERIT, 0);
    snprintf(output, room, " %s %s", more[0], more[1]);
    HANDLE process = start(j, output, theirs);
    CloseHandle(theirs);
    for (DWORD count = 0; room > 1 && ReadFile(ours, output, (DWORD)room - 1, &count, NULL);
         room -= count)
        output += count;
    *output = '\0';
    CloseHandle(ours);
    return finish(process) == 0;
}

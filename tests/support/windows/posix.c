#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

char *strsep(char **text, const char *separators) {
    char *start = *text, *end = start ? strpbrk(start, separators) : NULL;
    if (end) *end++ = '\0';
    *text = end;
    return start;
}

int make_folder(const char *path) {
    wchar_t wide[MAX_PATH];
    const int units = MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, MAX_PATH);
    return units && CreateDirectoryW(wide, NULL) ? 0 : -1;
}

char *mkdtemp(char *pattern) {
    char *digits = pattern + strlen(pattern) - strlen("XXXXXX");
    for (DWORD attempt = 0; attempt < 1000; attempt++) {
        snprintf(digits, sizeof "XXXXXX", "%06lx", (GetCurrentProcessId() + attempt) & 0xffffff);
        if (make_folder(pattern) == 0) return pattern;
    }
    return NULL;
}

static DWORD protection(int access) { return access == PROT_NONE ? PAGE_NOACCESS : PAGE_READWRITE; }

void *mmap(void *at, size_t bytes, int access, int flags, int file, long long offset) {
    if (!(flags & MAP_ANONYMOUS) || file != -1 || offset) return MAP_FAILED;
    return VirtualAlloc(at, bytes, MEM_RESERVE | MEM_COMMIT, protection(access));
}

int mprotect(void *memory, size_t bytes, int access) {
    DWORD old = 0;
    return VirtualProtect(memory, bytes, protection(access), &old) ? 0 : -1;
}

int munmap(void *memory, size_t bytes) {
    return bytes && VirtualFree(memory, 0, MEM_RELEASE) ? 0 : -1;
}

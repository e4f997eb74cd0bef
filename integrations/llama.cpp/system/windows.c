#include "integrations/llama.cpp/system/system.h"

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include <psapi.h>

void *library_at(const void *address) {
    HMODULE module = NULL;
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                       address, &module);
    return module;
}

/* Windows has no search through what a library links, so this goes through the whole process. */
void *find_symbol(void *library, const char *name) {
    (void)library;
    HMODULE modules[2048];
    DWORD bytes = 0;
    if (!EnumProcessModules(GetCurrentProcess(), modules, sizeof modules, &bytes)) return NULL;
    for (size_t i = 0; i < min(bytes, sizeof modules) / sizeof(HMODULE); i++) {
        void *found = __extension__(void *) GetProcAddress(modules[i], name);
        if (found) return found;
    }
    return NULL;
}

int machine_cores(void) { return (int)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS); }

uint64_t available_memory(void) {
    MEMORYSTATUSEX status = {.dwLength = sizeof status};
    return GlobalMemoryStatusEx(&status) ? status.ullAvailPhys : UINT64_MAX;
}

/* Handles are small multiples of four. Reading one would move its place in the file. */
uint64_t open_model_bytes(void) {
    uint64_t total = 0;
    for (unsigned long number = 4; number < 65536; number += 4) {
        HANDLE file = ULongToHandle(number);
        LARGE_INTEGER size;
        if (GetFileType(file) == FILE_TYPE_DISK && GetFileSizeEx(file, &size))
            total += (uint64_t)size.QuadPart;
    }
    return total;
}

void drop_file_pages(const char *data, size_t bytes) { (void)data, (void)bytes; }

bool lock_if_others_are(const void *memory, size_t bytes) {
    (void)memory, (void)bytes;
    return true;
}

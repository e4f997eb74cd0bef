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

/* A mapping is refused for all but files. Unlike a read, it neither waits on a pipe nor moves a
 * file's position. */
static void visit_if_model(HANDLE file, model_visitor *visit) {
    HANDLE mapping = CreateFileMappingW(file, NULL, PAGE_READONLY, 0, 0, NULL);
    if (!mapping) return;
    LARGE_INTEGER size;
    const size_t length = GetFileSizeEx(file, &size) ? (size_t)min(size.QuadPart, MODEL_START) : 0;
    const char *start = length >= 4 ? MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, length) : NULL;
    if (start && memcmp(start, "GGUF", 4) == 0) visit(start, length, (uint64_t)size.QuadPart);
    if (start) UnmapViewOfFile(start);
    CloseHandle(mapping);
}

/* Handles are small multiples of four. */
void visit_open_models(model_visitor *visit) {
    DWORD open = 0;
    GetProcessHandleCount(GetCurrentProcess(), &open);
    for (unsigned long i = 1; i < 2 * open + 1024; i++) visit_if_model(ULongToHandle(4 * i), visit);
}

void drop_file_pages(const char *data, size_t bytes) { (void)data, (void)bytes; }

bool lock_if_others_are(const void *memory, size_t bytes) {
    (void)memory, (void)bytes;
    return true;
}

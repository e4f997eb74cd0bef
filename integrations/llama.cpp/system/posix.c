#define _GNU_SOURCE // NOLINT: for dladdr
#include "integrations/llama.cpp/system/system.h"

#include "base/cgroup.h"
#include "base/errors.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

void *library_at(const void *address) {
    Dl_info info;
    return dladdr(address, &info) ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}

/* A failure is not left for the program to find. */
void *find_symbol(void *library, const char *name) {
    void *found = dlsym(library ? library : RTLD_DEFAULT, name);
    if (!found) dlerror();
    return found;
}

int machine_cores(void) {
#if defined(__GLIBC__) || defined(__APPLE__)
    return (int)sysconf(_SC_NPROCESSORS_ONLN);
#else
    return 0; /* musl would count only this thread's */
#endif
}

static void visit_if_model(int file, model_visitor *visit) {
    struct stat facts;
    char magic[4];
    if (fstat(file, &facts) != 0 || !S_ISREG(facts.st_mode) || pread(file, magic, 4, 0) != 4 ||
        memcmp(magic, "GGUF", 4) != 0)
        return;
    const size_t length = (size_t)nbf_min(facts.st_size, MODEL_START);
    void *start = mmap(NULL, length, PROT_READ, MAP_PRIVATE, file, 0);
    visit(start, start == MAP_FAILED ? 0 : length, (uint64_t)facts.st_size);
    if (start != MAP_FAILED) munmap(start, length);
}

void visit_open_models(model_visitor *visit) {
    DIR *files = opendir("/dev/fd");
    if (!files) return;
    for (const struct dirent *entry; (entry = readdir(files));)
        if (*entry->d_name != '.') visit_if_model((int)strtol(entry->d_name, NULL, 10), visit);
    closedir(files);
}

#ifdef __linux__
uint64_t available_memory(void) {
    const int64_t machine = 1024 * nbf_read_figure("/proc/meminfo", "MemAvailable:");
    return (uint64_t)nbf_min(machine ? machine : INT64_MAX,
                             nbf_cgroup_memory("/proc/self/cgroup", "/sys/fs/cgroup"));
}

/* To drop a page that only this process has would wipe it. Bit 61 of its entry in the kernel's map
 * says that it is a file's, or shared. */
static bool can_drop(uint64_t entry) { return entry >> 61 & 1; }

/* llama.cpp locks a mapped file from its start, and not just the weights that stay in it. */
static void drop(char *pages, size_t bytes) {
    if (madvise(pages, bytes, MADV_DONTNEED) != 0 && munlock(pages, bytes) == 0)
        madvise(pages, bytes, MADV_DONTNEED);
}

void drop_file_pages(const char *data, size_t bytes) {
    uint64_t entries[1024];
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), address = (uintptr_t)data;
    const size_t end = (address + bytes) / page;
    size_t first = (address + page - 1) / page;
    const int map = first < end ? open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC) : -1;
    if (map < 0) return;
    for (size_t count = 0; first < end; first += count) {
        count = MIN(end - first, NBF_COUNT(entries));
        const size_t size = count * sizeof *entries;
        if (pread(map, entries, size, (off_t)(first * sizeof *entries)) != (ssize_t)size) break;
        for (size_t from = 0, to = 0; from < count; from = ++to) {
            while (to < count && can_drop(entries[to])) to++;
            if (to > from)
                drop((char *)data + ((first + from) * page - address), (to - from) * page);
        }
    }
    close(map);
}

bool lock_if_others_are(const void *memory, size_t bytes) {
    return !nbf_read_figure("/proc/self/status", "VmLck:") || mlock(memory, bytes) == 0;
}
#else
#include <sys/sysctl.h>

/* macOS gives the share that is free or can be freed. */
uint64_t available_memory(void) {
    int percent = 50;
    sysctlbyname("kern.memorystatus_level", &percent, &(size_t){sizeof percent}, NULL, 0);
    return (uint64_t)(sysconf(_SC_PHYS_PAGES) / 100 * percent * sysconf(_SC_PAGESIZE));
}

void drop_file_pages(const char *data, size_t bytes) { (void)data, (void)bytes; }

bool lock_if_others_are(const void *memory, size_t bytes) {
    (void)memory, (void)bytes;
    return true;
}
#endif

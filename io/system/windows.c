#include "io/system/system.h"

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include <errno.h>
#include <stdlib.h>
#include <wchar.h>

enum {
    PATH_UNITS = NBF_LINK_BYTES / 3, /* a unit of UTF-16 takes at most 3 bytes of UTF-8 */
    SHARE_ALL = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE
};

const char nbf_other_separators[] = "\\:";

static HANDLE handle_of(nbf_handle file) {
    return (HANDLE)file; // NOLINT(performance-no-int-to-ptr): it is a number
}

static bool failing(DWORD cause) {
    SetLastError(cause);
    return false;
}

static bool to_utf8(const wchar_t *text, char *out, int room) {
    return WideCharToMultiByte(CP_UTF8, 0, text, -1, out, room, NULL, NULL) != 0;
}

/* Makes a path whole and starts it with \\?\, without which it could have only 260 units. */
static bool to_wide(const char *path, wchar_t out[PATH_UNITS]) {
    enum { ROOM = PATH_UNITS - 16 };
    wchar_t whole[ROOM];
    if (!*path) return failing(ERROR_PATH_NOT_FOUND);
    if (!MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, out, ROOM)) return false;
    const DWORD length = GetFullPathNameW(out, ROOM, whole, NULL);
    if (length == 0) return false;
    if (length >= ROOM) return failing(ERROR_INSUFFICIENT_BUFFER);
    const bool drive = whole[0] != L'\\';
    const bool server = !drive && !((whole[2] == L'?' || whole[2] == L'.') && whole[3] == L'\\');
    const wchar_t *start = drive ? L"\\\\?\\" : server ? L"\\\\?\\UNC" : L"";
    wcscat(wcscpy(out, start), server ? whole + 1 : whole);
    return true;
}

nbf_status nbf_system_error(const char *path, nbf_error *error) {
    const DWORD cause = GetLastError();
    switch (cause) {
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND: return nbf_path_error(NBF_IO, path, strerror(ENOENT), error);
    case ERROR_NO_UNICODE_TRANSLATION:
        return nbf_path_error(NBF_IO, path, "the path is not UTF-8", error);
    case ERROR_INSUFFICIENT_BUFFER:
        return nbf_path_error(NBF_IO, path, "the path is too long", error);
    case ERROR_ACCESS_DENIED:
    case ERROR_SHARING_VIOLATION:
    case ERROR_USER_MAPPED_FILE:
        return nbf_path_error(NBF_IO, path, "Permission denied, or a program has it open", error);
    case ERROR_NOT_ENOUGH_MEMORY:
    case ERROR_OUTOFMEMORY: return nbf_path_error(NBF_NO_MEMORY, path, "out of memory", error);
    default: break;
    }
    const DWORD one_line =
        FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK;
    wchar_t wide[256] = L"";
    char words[3 * NBF_COUNT(wide)] = "", text[sizeof words + 32];
    FormatMessageW(one_line, NULL, cause, 0, wide, NBF_COUNT(wide), NULL);
    to_utf8(wide, words, sizeof words);
    snprintf(text, sizeof text, "%s(Windows error %lu)", words, cause);
    return nbf_path_error(NBF_IO, path, text, error);
}

/* With no `access`, it opens whatever exists, to ask about it. */
static nbf_handle open_existing(const char *path, DWORD access) {
    wchar_t wide[PATH_UNITS];
    if (!to_wide(path, wide)) return NBF_NO_HANDLE;
    return (nbf_handle)CreateFileW(wide, access, SHARE_ALL, NULL, OPEN_EXISTING,
                                   FILE_FLAG_BACKUP_SEMANTICS, NULL);
}

static bool read_facts(nbf_handle file, nbf_path_facts *facts) {
    BY_HANDLE_FILE_INFORMATION i;
    if (file == NBF_NO_HANDLE) return false;
    if (GetFileType(handle_of(file)) != FILE_TYPE_DISK) {
        *facts = (nbf_path_facts){.kind = NBF_DEVICE};
        return true;
    }
    if (!GetFileInformationByHandle(handle_of(file), &i)) return false;
    *facts = (nbf_path_facts){
        i.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY ? NBF_FOLDER : NBF_REGULAR_FILE,
        (size_t)i.nFileSizeHigh << 32 | i.nFileSizeLow, i.dwVolumeSerialNumber,
        (uint64_t)i.nFileIndexHigh << 32 | i.nFileIndexLow};
    return true;
}

nbf_path_facts nbf_facts_of(const char *path) {
    nbf_path_facts facts = {.kind = NBF_NOTHING};
    const nbf_handle file = open_existing(path, 0);
    read_facts(file, &facts);
    nbf_system_close(file);
    return facts;
}

bool nbf_path_exists(const char *path) {
    wchar_t wide[PATH_UNITS];
    return to_wide(path, wide) && GetFileAttributesW(wide) != INVALID_FILE_ATTRIBUTES;
}

/* Windows gives the end of the whole chain, so a link that leads nowhere is taken for no link. */
bool nbf_follow_link(const char *path, char next[NBF_LINK_BYTES]) {
    wchar_t wide[PATH_UNITS];
    const nbf_handle file = open_existing(path, 0);
    if (file == NBF_NO_HANDLE) return false;
    const DWORD length = GetFinalPathNameByHandleW(handle_of(file), wide, PATH_UNITS, 0);
    nbf_system_close(file);
    return length > 0 && length < PATH_UNITS && to_utf8(wide, next, NBF_LINK_BYTES) &&
           strcmp(next, path) != 0;
}

static HANDLE start_listing(const char *folder, WIN32_FIND_DATAW *entry) {
    wchar_t wide[PATH_UNITS];
    if (!to_wide(folder, wide)) return handle_of(NBF_NO_HANDLE);
    return FindFirstFileW(wcscat(wide, wide[wcslen(wide) - 1] == L'\\' ? L"*" : L"\\*"), entry);
}

nbf_status nbf_system_list(const char *folder, nbf_visitor *visit, void *context,
                           nbf_error *error) {
    WIN32_FIND_DATAW entry;
    HANDLE listing = start_listing(folder, &entry);
    if (listing == handle_of(NBF_NO_HANDLE)) return nbf_system_error(folder, error);
    nbf_status status = NBF_OK;
    do {
        char name[3 * MAX_PATH];
        if (to_utf8(entry.cFileName, name, sizeof name)) status = visit(name, context, error);
    } while (status == NBF_OK && FindNextFileW(listing, &entry));
    FindClose(listing);
    return status;
}

bool nbf_system_can_list(const char *folder) {
    WIN32_FIND_DATAW entry;
    HANDLE listing = start_listing(folder, &entry);
    return listing != handle_of(NBF_NO_HANDLE) && FindClose(listing);
}

bool nbf_system_open(const char *path, nbf_handle *file, nbf_path_facts *facts) {
    *file = open_existing(path, GENERIC_READ);
    return read_facts(*file, facts);
}

/* Some file systems have no access lists, which is no failure. */
bool nbf_system_create(const char *path, const char *like, nbf_handle *file) {
    wchar_t wide[PATH_UNITS];
    SECURITY_ATTRIBUTES rights = {.nLength = sizeof rights};
    DWORD bytes = 0;
    *file = NBF_NO_HANDLE;
    if (!to_wide(like, wide)) return false;
    GetFileSecurityW(wide, DACL_SECURITY_INFORMATION, NULL, 0, &bytes);
    void *list = bytes ? malloc(bytes) : NULL;
    if (bytes && !list) return failing(ERROR_OUTOFMEMORY);
    if (list && GetFileSecurityW(wide, DACL_SECURITY_INFORMATION, list, bytes, &bytes))
        rights.lpSecurityDescriptor = list;
    if (to_wide(path, wide))
        *file = (nbf_handle)CreateFileW(wide, GENERIC_READ | GENERIC_WRITE, FILE_SHARE_DELETE,
                                        &rights, CREATE_NEW, FILE_ATTRIBUTE_NORMAL, NULL);
    const DWORD cause = GetLastError();
    free(list);
    return *file != NBF_NO_HANDLE || cause == ERROR_FILE_EXISTS || failing(cause);
}

bool nbf_system_transfer(nbf_handle file, bool writing, void *data, size_t *bytes, size_t at) {
    const DWORD most = (DWORD)nbf_min((int64_t)*bytes, NBF_MOST_TRANSFER);
    OVERLAPPED place = {.Offset = (DWORD)at, .OffsetHigh = (DWORD)(at >> 32)};
    DWORD moved = 0;
    const bool done = writing ? WriteFile(handle_of(file), data, most, &moved, &place)
                              : ReadFile(handle_of(file), data, most, &moved, &place);
    *bytes = moved;
    return done && (moved > 0 || failing(ERROR_HANDLE_EOF));
}

bool nbf_system_sync(nbf_handle file) { return FlushFileBuffers(handle_of(file)); }

void nbf_system_close(nbf_handle file) {
    if (file != NBF_NO_HANDLE) CloseHandle(handle_of(file));
}

bool nbf_system_map(nbf_handle file, size_t bytes, const uint8_t **data) {
    HANDLE section = CreateFileMappingW(handle_of(file), NULL, PAGE_READONLY, 0, 0, NULL);
    *data = section ? MapViewOfFile(section, FILE_MAP_READ, 0, 0, bytes) : NULL;
    const DWORD cause = GetLastError();
    if (section) CloseHandle(section);
    return *data || failing(cause);
}

void nbf_system_unmap(const uint8_t *data, size_t bytes) {
    (void)bytes;
    UnmapViewOfFile(data);
}

/* Unlocking pages that are not locked takes them out of the working set. */
void nbf_system_evict(const uint8_t *data, size_t bytes) { VirtualUnlock((void *)data, bytes); }

bool nbf_system_rename(const char *from, const char *to) {
    wchar_t wide_from[PATH_UNITS], wide_to[PATH_UNITS];
    return to_wide(from, wide_from) && to_wide(to, wide_to) &&
           MoveFileExW(wide_from, wide_to, MOVEFILE_REPLACE_EXISTING);
}

void nbf_system_remove(const char *path) {
    wchar_t wide[PATH_UNITS];
    if (to_wide(path, wide)) DeleteFileW(wide);
}

uint64_t nbf_process_number(void) { return GetCurrentProcessId(); }

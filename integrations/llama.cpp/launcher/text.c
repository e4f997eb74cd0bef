#include "integrations/llama.cpp/launcher/launcher.h"

#include "base/escape.h"
#include "integrations/llama.cpp/search.h"

#include <string.h>

void complain(const char *before, const char *name, const char *after) {
    char shown[1024];
    nbf_escape(shown, sizeof shown, name);
    fprintf(stderr, LAUNCHER ": %s%s%s\n", before, shown, after);
}

bool file_has(FILE *file, const char *text) {
    static char piece[1 << 16];
    const size_t length = strlen(text);
    if (fseek(file, 0, SEEK_SET) != 0) return false;
    for (size_t kept = 0; !feof(file) && !ferror(file); kept = length - 1) {
        const size_t count = kept + fread(piece + kept, 1, sizeof piece - kept, file);
        if (count < length) break;
        if (has_bytes(piece, count, text, length)) return true;
        memmove(piece, piece + count - (length - 1), length - 1);
    }
    return false;
}

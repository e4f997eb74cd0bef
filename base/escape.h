/* Text from a file or a user, made safe for a terminal. */
#ifndef NBF_ESCAPE_H
#define NBF_ESCAPE_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

/* The bytes of the character that starts at `text`, or 0 if they are not UTF-8. */
static inline size_t nbf_read_character(const uint8_t *text, unsigned *character) {
    static const unsigned least[] = {0, 0, 0x80, 0x800, 0x10000};
    const size_t bytes = *text < 0x80 ? 1 : *text < 0xe0 ? 2 : *text < 0xf0 ? 3 : 4;
    if (bytes > 1 && (*text < 0xc0 || *text > 0xf4)) return 0;
    *character = bytes == 1 ? *text : *text & 0x7fu >> bytes;
    for (size_t i = 1; i < bytes; i++) {
        if ((text[i] & 0xc0) != 0x80) return 0;
        *character = *character << 6 | (text[i] & 0x3fu);
    }
    return *character >= least[bytes] ? bytes : 0;
}

/* Controls, and the characters that reorder text, break its lines or hide in it. */
static inline bool nbf_steers_text(unsigned c) {
    static const unsigned ranges[][2] = {{0, 0x1f},        {0x7f, 0x9f},     {0x61c, 0x61c},
                                         {0x200b, 0x200b}, {0x200e, 0x200f}, {0x2028, 0x202e},
                                         {0x2060, 0x206f}, {0xfeff, 0xfeff}, {0xfff9, 0xfffb}};
    for (size_t i = 0; i < sizeof ranges / sizeof *ranges && ranges[i][0] <= c; i++)
        if (c <= ranges[i][1]) return true;
    return false;
}

/* Copies `text`, cut to fit. Those characters become \xNN or \uNNNN, and stray bytes \xNN. */
static inline void nbf_escape(char *out, size_t room, const char *text) {
    size_t used = 0;
    while (*text && used + sizeof "\\uNNNN" <= room) {
        unsigned c = 0;
        const size_t bytes = nbf_read_character((const uint8_t *)text, &c);
        if (!bytes) c = (uint8_t)*text;
        if (!bytes || nbf_steers_text(c)) {
            used += (size_t)snprintf(out + used, room - used, c > 0xff ? "\\u%04x" : "\\x%02x", c);
        } else {
            memcpy(out + used, text, bytes);
            used += bytes;
        }
        text += bytes ? bytes : 1;
    }
    out[used] = '\0';
}

#endif

#include "console/text.h"

#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

/* In UTF-8, the C1 controls are 0xc2 and then their own number. */
static bool starts_c1(const unsigned char *c) { return c[0] == 0xc2 && (c[1] & 0xe0) == 0x80; }

phrase printable(const char *name) {
    phrase out = {""};
    char *end = out.text, *const last = out.text + sizeof out.text - sizeof "\\xNN";
    for (const unsigned char *c = (const unsigned char *)name; *c && end <= last; c++) {
        if (starts_c1(c))
            end += snprintf(end, sizeof "\\xNN", "\\x%02x", *++c);
        else
            end += snprintf(end, sizeof "\\xNN", *c < ' ' || *c == 0x7f ? "\\x%02x" : "%c", *c);
    }
    return out;
}

phrase shape_text(int rank, const int64_t *shape) {
    phrase out = {"[]"};
    for (int axis = 0; axis < rank; axis++) {
        const size_t bracket = strlen(out.text) - 1;
        snprintf(out.text + bracket, sizeof out.text - bracket, "%s%" PRId64 "]", axis ? ", " : "",
                 shape[axis]);
    }
    return out;
}

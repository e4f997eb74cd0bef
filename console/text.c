#include "console/text.h"

#include "base/escape.h"

#include <inttypes.h>

phrase printable(const char *name) {
    phrase out;
    nbf_escape(out.text, sizeof out.text, name);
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

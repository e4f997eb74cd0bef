#include "io/containers/json_text.h"

#include <stdlib.h>

static bool is_space(char c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; }

static bool ends_word(char c) {
    return c == ',' || c == ':' || c == '"' || c == '[' || c == ']' || c == '{' || c == '}' ||
           is_space(c);
}

/* The end of the string, the word or the single character that starts at `at`. */
static size_t token_end(const char *text, size_t bytes, size_t at) {
    if (text[at] == '"') {
        for (at++; at < bytes && text[at] != '"'; at++) at += text[at] == '\\';
        return at < bytes ? at + 1 : bytes;
    }
    if (ends_word(text[at])) return at + 1;
    while (at < bytes && !ends_word(text[at])) at++;
    return at;
}

nbf_status nbf_json_check_length(size_t bytes, nbf_error *error) {
    if (bytes <= NBF_MAX_HEADER_BYTES) return NBF_OK;
    return NBF_FAIL(error, NBF_UNSUPPORTED, "%zu bytes of JSON are more than the limit of %d",
                    bytes, NBF_MAX_HEADER_BYTES);
}

/* A parsed value takes about 100 bytes, however short its text, so the counts are bounded first. */
nbf_status nbf_json_check_limits(const char *text, size_t bytes, nbf_error *error) {
    static const char no_tensor[] = "\"" NBF_METADATA_KEY "\"";
    int depth = 0, values = 0, keys[NBF_MAX_NESTING + 1] = {0};
    NBF_TRY(nbf_json_check_length(bytes, error));
    for (size_t at = 0, end = 0; at < bytes; at = end) {
        end = token_end(text, bytes, at);
        const bool opens = text[at] == '[' || text[at] == '{';
        if (opens && depth == NBF_MAX_NESTING)
            return NBF_FAIL(error, NBF_UNSUPPORTED, "JSON nests deeper than the limit of %d",
                            NBF_MAX_NESTING);
        if (opens) keys[++depth] = 0;
        if (depth && (text[at] == ']' || text[at] == '}')) depth--;
        if (end - at == strlen(no_tensor) && !memcmp(text + at, no_tensor, end - at)) keys[depth]--;
        if (text[at] == ':' && ++keys[depth] > NBF_MAX_TENSORS)
            return NBF_FAIL(error, NBF_UNSUPPORTED, "more than the limit of %d tensors or keys",
                            NBF_MAX_TENSORS);
        if ((opens || text[at] == ',') && ++values > NBF_MAX_VALUES)
            return NBF_FAIL(error, NBF_UNSUPPORTED, "JSON has more than the limit of %d values",
                            NBF_MAX_VALUES);
    }
    return NBF_OK;
}

typedef struct span {
    const char *text;
    size_t bytes;
} span;

typedef struct sink {
    char *text; /* NULL while it only counts */
    size_t bytes;
} sink;

static span span_of(const char *text) { return (span){text, strlen(text)}; }

static bool equals(span s, const char *text) {
    return s.bytes == strlen(text) && memcmp(s.text, text, s.bytes) == 0;
}

static void put(sink *out, span s) {
    if (out->text) memcpy(out->text + out->bytes, s.text, s.bytes);
    out->bytes += s.bytes;
}

enum { ESCAPE_BYTES = sizeof "\\uFFFD" - 1 };

/* The number in a \uXXXX at `at`, or -1. */
static long escape_at(span s, size_t at) {
    if (at + ESCAPE_BYTES > s.bytes || s.text[at] != '\\' || s.text[at + 1] != 'u') return -1;
    char digits[5] = {0};
    memcpy(digits, s.text + at + 2, 4);
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

static bool is_high_half(long unit) { return unit >= 0xd800 && unit < 0xdc00; }
static bool is_low_half(long unit) { return unit >= 0xdc00 && unit < 0xe000; }

static void put_string(sink *out, span s, bool is_key) {
    size_t done = 0;
    for (size_t at = 0; at < s.bytes; at += s.text[at] == '\\' ? 2 : 1) {
        const long unit = escape_at(s, at);
        if (is_high_half(unit) && is_low_half(escape_at(s, at + ESCAPE_BYTES))) {
            at += ESCAPE_BYTES;
        } else if (is_high_half(unit) || is_low_half(unit) || (unit == 0 && is_key)) {
            put(out, (span){s.text + done, at - done});
            put(out, span_of("\\uFFFD"));
            done = at + ESCAPE_BYTES;
        }
    }
    put(out, (span){s.text + done, s.bytes - done});
}

static bool is_huge_integer(span word) {
    static const char most[] = "9223372036854775807";
    const size_t sign = word.text[0] == '-', digits = word.bytes - sign;
    for (size_t i = sign; i < word.bytes; i++)
        if (word.text[i] < '0' || word.text[i] > '9') return false;
    return digits == strlen(most) ? memcmp(word.text + sign, most, digits) > 0
                                  : digits > strlen(most);
}

static void put_word(sink *out, span word) {
    const bool finite =
        !equals(word, "NaN") && !equals(word, "Infinity") && !equals(word, "-Infinity");
    if (!finite) put(out, span_of("{\"" NBF_FLOAT_KEY "\":\""));
    put(out, word);
    if (!finite) put(out, span_of("\"}"));
    if (is_huge_integer(word)) put(out, span_of(".0"));
}

// NOLINTNEXTLINE(readability-non-const-parameter): the sink writes to it
size_t nbf_json_from_python(const char *text, size_t bytes, char *out) {
    static const char mark[] = "\xef\xbb\xbf";
    const bool marked = bytes >= strlen(mark) && equals((span){text, strlen(mark)}, mark);
    sink s = {out, 0};
    for (size_t at = marked ? strlen(mark) : 0, end = 0; at < bytes; at = end) {
        end = token_end(text, bytes, at);
        const span token = {text + at, end - at};
        if (text[at] == '"') {
            size_t next = end;
            while (next < bytes && is_space(text[next])) next++;
            put_string(&s, token, next < bytes && text[next] == ':');
        } else {
            put_word(&s, token);
        }
    }
    return s.bytes;
}

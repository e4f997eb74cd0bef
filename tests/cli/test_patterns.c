/* The tool's patterns, against the C library's. */
#include "cli/pattern.h"
#include "tests/support/files.h"

#include <fnmatch.h>

static const char *random_text(const char *const *items, int64_t choices) {
    const char *text = "";
    for (int64_t left = random_below(6); left > 0; left--)
        text = text_of("%s%s", text, items[random_below(choices)]);
    return text;
}

static void patterns_are_the_shells(UNUSED_STATE) {
    const char *const letters[] = {"a", "b", "c", "*", "]", "-"};
    const char *const items[] = {"a",     "b",     "*",    "*",    "*",    "?",     "\\*",  "]",
                                 "[a-b]", "[!ab]", "[^c]", "[]a]", "[a-]", "[\\]]", "[!]]", "[*]"};
    int matched = 0;
    for (int round = 0; round < 20000; round++) {
        const char *pattern = random_text(items, NBF_COUNT(items)),
                   *name = random_text(letters, NBF_COUNT(letters));
        const bool expected = fnmatch(pattern, name, 0) == 0;
        CHECK(matches(pattern, name) == expected, "'%s' on '%s'", pattern, name);
        matched += expected;
    }
    assert_in_range(matched, 1000, 19000);
    assert_true(matches("a[b", "a[b") && matches("a\\", "a\\") && !matches("[a-", "a"));
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(patterns_are_the_shells)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

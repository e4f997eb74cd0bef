#include "io/checkpoints/targets.h"

/* With any more, every layer is taken to be meant, so that a search stays short. */
enum { MOST_WORDS = 64 };

typedef struct text {
    char chars[1024];
} text;

/* The name of the weight, if the target is just that or its module; otherwise "". */
static text weight_named(const nbf_contents *c, const char *target) {
    static const char *const codes[] = {".weight", ".qweight", ".weight_packed"};
    text name = {""};
    if (strlen(target) + sizeof ".weight_packed" > sizeof name.chars) return name;
    for (size_t i = 0; i < NBF_COUNT(codes); i++) {
        snprintf(name.chars, sizeof name.chars, "%s%s", target, codes[i]);
        if (!nbf_find_stored(c, name.chars)) continue;
        snprintf(name.chars, sizeof name.chars, "%s.weight", target);
        return name;
    }
    snprintf(name.chars, sizeof name.chars, "%s", nbf_find_stored(c, target) ? target : "");
    return name;
}

static bool is_in_word(char c) {
    return c == '_' || (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9');
}

/* A word that is in every name which the target matches, or "". */
static text required_word(const char *target) {
    text word = {""};
    if (*target >= 'A' && *target <= 'Z') return strstr(target, "Embedding") ? (text){"emb"} : word;
    if (strchr(target, '|') || strstr(target, "(?")) return word;
    const char *end = target + strlen(target) - nbf_ends_with(target, "$");
    if (end - target >= 2 && nbf_starts_with(end - 2, ".*")) end -= 2;
    const char *start = end;
    while (start > target && is_in_word(start[-1])) start--;
    if (start == target || start[-1] != '\\')
        snprintf(word.chars, sizeof word.chars, "%.*s", (int)(end - start), start);
    return word;
}

static nbf_status add(json_t **set, const char *key, const char *cause, nbf_error *error) {
    if (!*set) *set = json_object();
    if (json_object_get(*set, key)) return NBF_OK;
    const bool failed = json_object_set_new_nocheck(*set, key, json_string_nocheck(cause));
    return failed ? nbf_no_memory(strlen(key) + strlen(cause), error) : NBF_OK;
}

nbf_status nbf_add_target(nbf_targets *t, const nbf_contents *c, const char *target,
                          const char *cause, nbf_error *error) {
    const text name = weight_named(c, target);
    if (*name.chars) return add(&t->names, name.chars, cause, error);
    const bool room = json_object_size(t->words) < MOST_WORDS;
    return add(&t->words, room ? required_word(target).chars : "", cause, error);
}

const char *nbf_cause_for(const nbf_targets *t, const char *weight, bool only_if_named) {
    const char *word = NULL;
    json_t *cause = json_object_get(t->names, weight);
    if (cause) return json_string_value(cause);
    json_object_foreach(t->words, word, cause) {
        if ((*word || !only_if_named) && strstr(weight, word)) return json_string_value(cause);
    }
    return NULL;
}

void nbf_targets_free(nbf_targets *t) {
    json_decref(t->names);
    json_decref(t->words);
}

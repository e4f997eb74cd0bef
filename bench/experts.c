#include "bench/experts.h"

#include <stdlib.h>

/* The number in a matrix's name, which lies from `*start` to `*end`; or -1. */
static int64_t number_of(const nbf_model_entry *e, const char **start, char **end) {
    const char *word = e->rank == 2 ? strstr(e->name, "experts.") : NULL;
    if (!word) return -1;
    *start = word + strcspn(word, "0123456789");
    const int64_t number = strtoll(*start, end, 10);
    const bool next = *start - word <= (ptrdiff_t)strlen("experts.expert_");
    return next && *end > *start && **end == '.' ? number : -1;
}

size_t entry_of_expert(const nbf_model *model, const nbf_model_entry *e, int64_t expert) {
    const char *start = NULL;
    char *end = NULL, name[1024];
    size_t index = SIZE_MAX;
    if (number_of(e, &start, &end) < 0) return index;
    snprintf(name, sizeof name, "%.*s%" PRId64 "%s", (int)(start - e->name), e->name, expert, end);
    return nbf_model_find(model, name, &index, NULL) == NBF_OK ? index : SIZE_MAX;
}

int64_t count_experts(const nbf_model *model, const nbf_model_entry *e) {
    if (e->rank > 2) return nbf_product(e->shape, e->rank - 2);
    int64_t count = 0;
    while (entry_of_expert(model, e, count) != SIZE_MAX) count++;
    return count;
}

bool is_later_expert(const nbf_model *model, const nbf_model_entry *e) {
    const char *start = NULL;
    char *end = NULL;
    return number_of(e, &start, &end) > 0 && entry_of_expert(model, e, 0) != SIZE_MAX;
}

bool follows_experts(const nbf_model_entry *e) {
    static const char *const words[] = {"down", ".w2", ".wo.", "fc2", "output_linear"};
    for (size_t i = 0; i < NBF_COUNT(words); i++)
        if (strstr(e->name, words[i])) return true;
    return false;
}

/* GGUF's keys begin with the architecture, and a configuration may nest its language model's. */
static int64_t find_choices(const nbf_metadata *object) {
    static const char *const keys[] = {"expert_used_count",
                                       "num_experts_per_tok",
                                       "num_experts_per_token",
                                       "experts_per_token",
                                       "moe_top_k",
                                       "moe_topk",
                                       "moe_k",
                                       "top_k_experts"};
    const nbf_metadata *item = NULL;
    int64_t choices = 0;
    for (size_t i = 0; choices < 1 && (item = nbf_metadata_item(object, i)); i++) {
        const char *dot = strrchr(item->key, '.');
        if (item->kind == NBF_METADATA_OBJECT) choices = find_choices(item);
        for (size_t k = 0; item->kind == NBF_METADATA_INTEGER && k < NBF_COUNT(keys); k++)
            if (strcmp(dot ? dot + 1 : item->key, keys[k]) == 0) choices = item->integer;
    }
    return choices;
}

int64_t choices_of(const nbf_model *model) {
    nbf_metadata *settings = NULL;
    check(nbf_model_metadata(model, NULL, &settings, &failure));
    const int64_t choices = find_choices(settings);
    nbf_metadata_destroy(settings);
    if (choices < 1)
        die(2, "the model does not say how many experts a token chooses: give --active-experts");
    return choices;
}

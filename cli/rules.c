#include "cli/rules.h"

#include "cli/pattern.h"

/* Any fewer can cost a model more than 2% in perplexity. The output layer is the frailest: at 4
 * bits, GPT-2's ruins the model. */
enum { SAFE_BITS = 8 };

name_rule parse_set(char *text) {
    static const char *const choices[] = {"keep", "", "2", "3", "4", "5", "6", "7", "8", NULL};
    char *equals = strrchr(text, '=');
    if (!equals) die(EXIT_USAGE, "--set: '%s' is not PATTERN=BITS or PATTERN=keep", text);
    *equals = '\0';
    return (name_rule){.pattern = text, .bits = parse_choice("set", equals + 1, choices)};
}

static bool may_quantize(const nbf_model_entry *e) {
    return !e->keep && !e->packed && !is_quantized(e);
}

nbf_model_entry declared_entry(const request *r, size_t index) {
    nbf_model_entry e = entry_of(r->model, index);
    for (size_t i = 0; i < r->rule_count && e.keep == NBF_KEEP_UNKNOWN; i++) {
        if (!r->rules[i].declares_linear || !matches(r->rules[i].pattern, e.name)) continue;
        e.keep = NBF_KEEP_NONE;
        e.role = NBF_ROLE_LINEAR;
    }
    return e;
}

int bits_for(const request *r, const nbf_model_entry *e) {
    if (!may_quantize(e)) return 0;
    for (size_t i = r->rule_count; i-- > 0;)
        if (!r->rules[i].declares_linear && matches(r->rules[i].pattern, e->name))
            return r->rules[i].bits;
    return r->bits && !e->output_layer ? r->bits : SAFE_BITS;
}

/* Where the other layers have 8 bits, the output layer makes most of a model's loss. */
int64_t block_for(const request *r, const nbf_model_entry *e) {
    if (r->block >= 0) return r->block;
    return e->output_layer && !r->bits ? 16 : 32;
}

static void check_rule(const request *r, const name_rule *rule) {
    const char *flag = rule->declares_linear ? "--linear" : "--set";
    nbf_model_entry refusing = {0};
    for (size_t i = 0; i < nbf_model_count(r->model); i++) {
        const nbf_model_entry e = declared_entry(r, i);
        if (!matches(rule->pattern, e.name)) continue;
        if (may_quantize(&e) || (!rule->declares_linear && !rule->bits)) return;
        refusing = e;
    }
    if (!refusing.name)
        die(EXIT_USAGE, "%s: '%s' matches no tensor's whole name", flag, rule->pattern);
    die(EXIT_USAGE, "%s: '%s' matches only tensors that stay as they are, such as %s: %s", flag,
        rule->pattern, refusing.name,
        refusing.keep ? keep_text(refusing.keep) : "weights that are quantized already");
}

void check_rules(const request *r) {
    for (size_t i = 0; i < r->rule_count; i++) check_rule(r, &r->rules[i]);
}

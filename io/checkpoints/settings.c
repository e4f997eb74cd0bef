#include "io/checkpoints/settings.h"

#include <stdlib.h>
#include <strings.h>

/* Where transformers, mlx-lm and compressed-tensors look in config.json. */
static const struct place {
    const char *parent, *key;
} places[] = {{NULL, "quantization_config"},
              {"text_config", "quantization_config"},
              {"decoder", "quantization_config"},
              {"generator", "quantization_config"},
              {"compression_config", "quantization_config"},
              {NULL, "compression_config"}};

/* The files of GPTQ's writers, AutoAWQ and AutoRound. */
static const char *const files[] = {"quantize_config.json", "quant_config.json",
                                    "quantization_config.json"};

/* The settings that change values, so that two places must agree on them. Each is stored under the
 * first name, and read from the first of the others that a place has. */
static const struct fact {
    const char *name, *spellings[3];
} facts[] = {{"quant_method", {"quant_method"}},
             {"format", {"version", "checkpoint_format", "format"}},
             {"bits", {"bits", "w_bit"}},
             {"group_size", {"group_size", "q_group_size"}},
             {"sym", {"sym"}},
             {"packing_format", {"packing_format"}},
             {"weight_block_size", {"weight_block_size"}},
             {"config_groups", {"config_groups"}}};

static const struct {
    const char *name;
    nbf_method method;
} methods[] = {{"", NBF_METHOD_UNNAMED},
               {"gptq", NBF_METHOD_GPTQ},
               {"awq", NBF_METHOD_AWQ},
               {"auto-round", NBF_METHOD_AUTO_ROUND},
               {"compressed-tensors", NBF_METHOD_COMPRESSED_TENSORS},
               {"fp8", NBF_METHOD_FP8},
               {"mxfp8", NBF_METHOD_FP8},
               {"fbgemm_fp8", NBF_METHOD_FBGEMM},
               {"mxfp4", NBF_METHOD_MXFP4},
               {"bitsandbytes", NBF_METHOD_BITSANDBYTES}};

/* Only AWQ's `version` is a layout. Any other is that of the writer. */
static json_t *stated(const json_t *source, const struct fact *fact) {
    const bool awq = strcasecmp(nbf_json_text(source, "quant_method"), "awq") == 0 ||
                     json_object_get(source, "w_bit");
    for (size_t i = 0; i < NBF_COUNT(fact->spellings) && fact->spellings[i]; i++) {
        json_t *value = json_object_get(source, fact->spellings[i]);
        if (value && !json_is_null(value) && (awq || strcmp(fact->spellings[i], "version") != 0))
            return value;
    }
    return NULL;
}

static bool agree(const json_t *a, const json_t *b) {
    if (json_is_string(a) && json_is_string(b))
        return strcasecmp(json_string_value(a), json_string_value(b)) == 0;
    if (json_is_number(a) && json_is_number(b)) return json_number_value(a) == json_number_value(b);
    return json_equal(a, b);
}

typedef struct shown {
    char text[64];
} shown;

static shown show(const json_t *value) {
    shown s = {""};
    const size_t bytes = json_dumpb(value, s.text, sizeof s.text - 1, JSON_ENCODE_ANY);
    return bytes && bytes < sizeof s.text ? s : (shown){"..."};
}

/* The settings so far, and where each fact came from. */
typedef struct gathering {
    json_t *all;
    shown origins[NBF_COUNT(facts)];
} gathering;

static nbf_status gather(gathering *g, json_t *source, const char *origin, nbf_error *error) {
    if (!json_object_size(source)) return NBF_OK;
    if (!g->all) g->all = json_object();
    if (!g->all) return nbf_no_memory(sizeof *g, error);
    for (size_t i = 0; i < NBF_COUNT(facts); i++) {
        json_t *value = stated(source, &facts[i]),
               *earlier = json_object_get(g->all, facts[i].name);
        if (!value) continue;
        if (*g->origins[i].text && !agree(earlier, value))
            return NBF_FAIL(
                error, NBF_INVALID,
                "the configurations contradict each other: %s is %s in %s, but %s in %s",
                facts[i].name, show(earlier).text, g->origins[i].text, show(value).text, origin);
        NBF_TRY(nbf_json_set(g->all, facts[i].name, json_incref(value), error));
        snprintf(g->origins[i].text, sizeof g->origins[i].text, "%s", origin);
    }
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(source, key, value) {
        const json_t *earlier = json_object_get(g->all, key);
        if (!earlier || (!nbf_is_on(earlier) && nbf_is_on(value)))
            NBF_TRY(nbf_json_set(g->all, key, json_incref(value), error));
    }
    return NBF_OK;
}

static nbf_status gather_file(const nbf_contents *c, gathering *g, const char *name,
                              nbf_error *error) {
    json_t *source = NULL;
    NBF_TRY(nbf_parse_attachment(c, name, &source, error));
    const nbf_status status = gather(g, source, name, error);
    json_decref(source);
    return status;
}

/* What MLX converts may keep the settings of its source, which name a method and no longer hold. */
static nbf_status gather_all(const nbf_contents *c, json_t *config, gathering *g,
                             nbf_error *error) {
    for (const struct place *p = places; p < places + NBF_COUNT(places); p++) {
        const json_t *parent = p->parent ? json_object_get(config, p->parent) : config;
        char origin[sizeof(shown)];
        snprintf(origin, sizeof origin, "config.json's %s", p->parent ? p->parent : p->key);
        NBF_TRY(gather(g, json_object_get(parent, p->key), origin, error));
    }
    for (size_t i = 0; i < NBF_COUNT(files); i++) NBF_TRY(gather_file(c, g, files[i], error));
    if (*nbf_json_text(g->all, "quant_method")) return NBF_OK;
    return gather(g, json_object_get(config, "quantization"), "config.json's quantization", error);
}

/* Some writers do not name their method. */
static const char *implied_method(const nbf_contents *c, const json_t *all) {
    if (json_object_get(all, "w_bit")) return "awq";
    if (json_object_get(all, "config_groups")) return "compressed-tensors";
    if (json_object_get(all, "load_in_4bit") || json_object_get(all, "load_in_8bit"))
        return "bitsandbytes";
    if (json_object_get(all, "quant_algo") || nbf_find_attachment(c, "hf_quant_config.json"))
        return "modelopt";
    return NULL;
}

static nbf_status settle_method(const nbf_contents *c, nbf_settings *s, nbf_error *error) {
    const char *implied = *nbf_method_name(s) ? NULL : implied_method(c, s->all);
    if (implied && !s->all) s->all = json_object();
    if (implied) NBF_TRY(nbf_json_set(s->all, "quant_method", json_string(implied), error));
    json_t *own = json_object_get(s->config, "quantization");
    s->mlx = json_is_object(own) ? own : s->all;
    s->method = nbf_setting(own, "bits") ? NBF_METHOD_UNNAMED : NBF_METHOD_LACKED;
    for (size_t i = 0; i < NBF_COUNT(methods); i++)
        if (strcasecmp(nbf_method_name(s), methods[i].name) == 0) s->method = methods[i].method;
    return NBF_OK;
}

/* A model may have a group for each layer, but few kinds of them. */
static nbf_status gather_schemes(nbf_settings *s, nbf_error *error) {
    const char *name = NULL;
    json_t *group = NULL;
    json_object_foreach(json_object_get(s->all, "config_groups"), name, group) {
        json_t *weights = json_object_get(group, "weights");
        if (!json_is_object(weights)) continue;
        const json_t *block = json_object_get(weights, "block_structure"),
                     *symmetric = json_object_get(weights, "symmetric");
        char kind[256];
        snprintf(kind, sizeof kind, "%" PRId64 " %" PRId64 " %g %g %d %s %s %s",
                 nbf_setting(weights, "num_bits"), nbf_setting(weights, "group_size"),
                 json_number_value(json_array_get(block, 0)),
                 json_number_value(json_array_get(block, 1)),
                 json_is_true(symmetric) - json_is_false(symmetric), nbf_json_text(weights, "type"),
                 nbf_json_text(weights, "strategy"), nbf_json_text(weights, "actorder"));
        if (!s->schemes) s->schemes = json_object();
        if (json_object_set_nocheck(s->schemes, kind, weights))
            return nbf_no_memory(sizeof kind, error);
        if (json_object_size(s->schemes) > NBF_MAX_SCHEMES)
            return NBF_FAIL(error, NBF_UNSUPPORTED,
                            "config_groups has more than the limit of %d different schemes",
                            NBF_MAX_SCHEMES);
    }
    return NBF_OK;
}

static nbf_status gather_asymmetric(const nbf_contents *c, nbf_settings *s, const char *overrides,
                                    nbf_error *error) {
    const char *target = NULL;
    json_t *own = NULL;
    json_object_foreach(json_object_get(s->all, overrides), target, own) {
        if (json_is_false(json_object_get(own, "sym")))
            NBF_TRY(nbf_add_target(&s->asymmetric, c, target, overrides, error));
    }
    return NBF_OK;
}

/* A writer is "NAME:VERSION". */
static int64_t release_of(const json_t *writer) {
    static const char name[] = "gptqmodel:";
    const char *text = json_string_value(writer);
    if (!text || strncasecmp(text, name, strlen(name)) != 0) return 0;
    text += strlen(name);
    int64_t parts[3];
    for (size_t i = 0; i < NBF_COUNT(parts); i++) {
        char *end = NULL;
        parts[i] = nbf_max(0, nbf_min(999, strtol(text, &end, 10)));
        text = end + (*end == '.');
    }
    return NBF_RELEASE(parts[0], parts[1], parts[2]);
}

static int64_t gptqmodel_release(const json_t *all) {
    enum { MOST_WRITERS = 16 };
    const json_t *writers = json_object_get(json_object_get(all, "meta"), "quantizer");
    int64_t release = release_of(writers);
    for (size_t i = 0; !release && i < MOST_WRITERS; i++)
        release = release_of(json_array_get(writers, i));
    return release;
}

nbf_status nbf_read_settings(const nbf_contents *c, nbf_settings *s, nbf_error *error) {
    NBF_TRY(nbf_parse_attachment(c, "config.json", &s->config, error));
    if (!s->config) NBF_TRY(nbf_parse_attachment(c, "params.json", &s->config, error));
    gathering g = {0};
    const nbf_status status = gather_all(c, s->config, &g, error);
    s->all = g.all;
    NBF_TRY(status);
    s->gptqmodel = gptqmodel_release(g.all);
    NBF_TRY(gather_schemes(s, error));
    NBF_TRY(gather_asymmetric(c, s, "dynamic", error));
    NBF_TRY(gather_asymmetric(c, s, "extra_config", error));
    return settle_method(c, s, error);
}

void nbf_settings_release(nbf_settings *s) {
    json_decref(s->config);
    json_decref(s->all);
    json_decref(s->schemes);
    nbf_targets_free(&s->asymmetric);
}

const char *nbf_model_type(const nbf_settings *s) {
    const char *type = json_string_value(nbf_configured(s, "model_type"));
    return type ? type : "";
}

#include "io/orientation.h"

/* These are model types, as patterns for nbf_name_matches. One that is saved both ways, as
 * qwen3_vl_moe is, belongs in no list. */
// clang-format off
static const char conv1d_families[] = "gpt2 gpt-sw3 openai-gpt imagegpt decision_transformer";

static const char mirrored_experts[] = "gpt_oss openai_privacy_filter llama4* aria* ergo";

static const char upright_experts[] =
    "mixtral mistral4 qwen2_moe qwen3_moe qwen3_next qwen3_5_moe* qwen3_omni_moe* deepseek_v* "
    "olmoe flex_olmo phimoe jamba granitemoe* glm4_moe* glm4v_moe* glm_moe_dsa minimax* "
    "ernie4_5_moe cohere2_moe exaone_moe afmoe nemotron_h* lfm2_moe hunyuan_v1_moe dots1 "
    "kimi_linear longcat_flash solar_open";
// clang-format on

/* The experts that widen their input to twice the width that the others narrow again. */
static const struct {
    const char *gated, *down;
} expert_pairs[] = {{"gate_up_proj", "down_proj"},
                    {"w13_weight", "w2_weight"},
                    {"fc1.weight", "fc2.weight"},
                    {"input_linear.weight", "output_linear.weight"}};

static const char narrowing_experts[] =
    "down_proj down_proj.weight w2_weight fc2.weight output_linear.weight";

typedef struct verdict {
    nbf_orientation orientation;
    const char *reason; /* NULL if nothing tells */
} verdict;

static const char *family_of(const nbf_model *m) {
    const char *family = json_string_value(nbf_configured(m, "model_type"));
    return family ? family : "";
}

bool nbf_is_held_as_conv1d(const nbf_model *m, const nbf_model_entry *e) {
    return e->rank == 2 && nbf_name_matches(family_of(m), conv1d_families) &&
           nbf_kind_of_name(e->name) == NBF_NAME_CONV1D;
}

/* Other families use GPT-2's names for nn.Linear, and converters transpose its layers without
 * changing model_type. */
static verdict conv1d_verdict(const nbf_model *m) {
    const bool conv1d = nbf_name_matches(family_of(m), conv1d_families);
    for (size_t i = 0; i < m->count; i++) {
        const nbf_model_entry *e = &m->entries[i].about;
        if (m->entries[i].kind != NBF_NAME_CONV1D || e->rank != 2 || e->shape[0] == e->shape[1] ||
            !nbf_name_matches(e->name, "c_attn.weight c_fc.weight"))
            continue;
        const bool mirrored = e->shape[0] < e->shape[1];
        if (*family_of(m) && mirrored == conv1d) break;
        return (verdict){mirrored ? NBF_KN : NBF_NK,
                         "the shape of c_attn or c_fc, which widen their input"};
    }
    return (verdict){conv1d ? NBF_KN : NBF_NK,
                     conv1d ? "config.json names a model_type that uses Conv1D" : NULL};
}

/* The shape of the stack whose name has `other` for the end `own`, or NULL. */
static const int64_t *partner_of(const nbf_model *m, const char *name, const char *own,
                                 const char *other) {
    char partner[1024];
    if (!nbf_name_matches(name, own)) return NULL;
    snprintf(partner, sizeof partner, "%.*s%s", (int)(strlen(name) - strlen(own)), name, other);
    const nbf_entry *e = nbf_find_entry(m, partner);
    return e && e->about.rank == 3 ? e->about.shape : NULL;
}

/* [E, 2I, H] goes with [E, H, I], and [E, H, 2I] with [E, I, H]. No shapes fit both. */
static verdict pair_verdict(const nbf_model *m, const nbf_model_entry *e) {
    static const char reason[] = "the shapes of the experts' gate and down projections";
    for (size_t i = 0; i < NBF_COUNT(expert_pairs); i++) {
        const int64_t *gated = partner_of(m, e->name, expert_pairs[i].down, expert_pairs[i].gated),
                      *down = partner_of(m, e->name, expert_pairs[i].gated, expert_pairs[i].down);
        if (!gated && !down) continue;
        if (!gated) gated = e->shape;
        if (!down) down = e->shape;
        if (gated[1] == 2 * down[2] && gated[2] == down[1]) return (verdict){NBF_NK, reason};
        if (gated[2] == 2 * down[1] && gated[1] == down[2]) return (verdict){NBF_KN, reason};
    }
    return (verdict){0};
}

static verdict hidden_size_verdict(const nbf_model *m, const nbf_model_entry *e) {
    const json_int_t hidden = json_integer_value(nbf_configured(m, "hidden_size"));
    if ((e->shape[1] == hidden) == (e->shape[2] == hidden)) return (verdict){0};
    const int64_t n_if_upright = e->shape[1];
    const bool upright = (n_if_upright == hidden) == nbf_name_matches(e->name, narrowing_experts);
    return (verdict){upright ? NBF_NK : NBF_KN, "their shape and config.json's hidden_size"};
}

static verdict family_verdict(const nbf_model *m, const nbf_entry *e) {
    static const char reason[] = "config.json names a model_type that holds its experts so";
    if (e->kind == NBF_NAME_EXPERTS) return (verdict){NBF_NK, "experts of this name lie so"};
    if (nbf_name_matches(family_of(m), mirrored_experts)) return (verdict){NBF_KN, reason};
    return (verdict){NBF_NK, nbf_name_matches(family_of(m), upright_experts) ? reason : NULL};
}

static verdict experts_verdict(const nbf_model *m, const nbf_entry *e) {
    const verdict pair = pair_verdict(m, &e->about), size = hidden_size_verdict(m, &e->about),
                  family = family_verdict(m, e);
    if (pair.reason) return pair;
    if (size.reason && family.reason && size.orientation != family.orientation) return (verdict){0};
    return family.reason ? family : size;
}

static verdict orientation_of(const nbf_model *m, const nbf_entry *entry, verdict conv1d,
                              const nbf_model_options *options) {
    const nbf_model_entry *e = &entry->about;
    const nbf_recipe *recipe = entry->recipe;
    const verdict forced = {options->orientation,
                            options->force_orientation && !recipe ? "the caller says so" : NULL};
    if (recipe && recipe->turned && entry->kind != NBF_NAME_TOKENS)
        return (verdict){NBF_KN, "transformers holds it mirrored"};
    const bool maybe_layer =
        !e->role && (e->keep == NBF_KEEP_UNKNOWN || e->keep == NBF_KEEP_SPARED);
    if (e->role != NBF_ROLE_LINEAR && !maybe_layer)
        return (verdict){NBF_NK, e->role ? "an embedding has a row for each token" : ""};
    if ((recipe && !recipe->plain) || entry->stored->in_gguf || (!recipe && !e->array))
        return (verdict){NBF_NK, "the format fixes it"};
    if (e->rank == 3) {
        const verdict experts = experts_verdict(m, entry);
        return experts.reason ? experts : forced;
    }
    if (forced.reason) return forced;
    if (maybe_layer) return (verdict){NBF_NK, "its name is not known, so nn.Linear is assumed"};
    if (conv1d.reason && entry->kind == NBF_NAME_CONV1D) return conv1d;
    if (entry->kind == NBF_NAME_KERNEL)
        return (verdict){NBF_KN, "Flax and Keras name a [K, N] weight kernel"};
    return (verdict){NBF_NK, *family_of(m)
                                 ? "config.json and the names point to nn.Linear"
                                 : "no config.json names a model_type, so nn.Linear is assumed"};
}

void nbf_assign_orientations(nbf_model *model, const nbf_model_options *options) {
    const verdict conv1d = conv1d_verdict(model);
    for (nbf_entry *entry = model->entries; entry < model->entries + model->count; entry++) {
        nbf_model_entry *e = &entry->about;
        if (e->packed && e->status == NBF_OK) continue;
        const verdict v = orientation_of(model, entry, conv1d, options);
        e->orientation = v.reason ? v.orientation : NBF_NK;
        e->orientation_reason = v.reason ? v.reason : "nothing tells, so [N, K] is assumed";
        if (!v.reason && !e->keep && !entry->recipe) e->keep = NBF_KEEP_ORIENTATION;
    }
}

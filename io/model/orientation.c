/* Which way a layer lies. Checkpoints do not record it, and a square layer hides a wrong guess. */
#include "io/model/model.h"

/* These are model types, as patterns for nbf_name_matches. One that is saved both ways, as
 * qwen3_vl_moe is, belongs in no list. */
// clang-format off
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

/* Whether an entry is a matrix that lies as the model's own tensor does. */
static bool lies_as_held(const nbf_entry *e) {
    return e->about.rank == 2 && !e->about.packed && (!e->recipe || e->recipe->plain);
}

/* c_attn and c_fc widen their input. */
static verdict widening_verdict(const nbf_entry *e) {
    const int64_t *shape = e->about.shape;
    if (e->kind != NBF_NAME_CONV1D || !lies_as_held(e) || shape[0] == shape[1] ||
        !nbf_name_matches(e->about.name, "c_attn.weight c_fc.weight"))
        return (verdict){0};
    return (verdict){shape[0] < shape[1] ? NBF_KN : NBF_NK,
                     "the shape of c_attn or c_fc, which widen their input"};
}

/* Other families use GPT-2's names for nn.Linear, converters transpose its layers without changing
 * model_type, and one model may have both kinds. */
static verdict conv1d_verdict(const nbf_model *m) {
    verdict shapes = {0};
    for (const nbf_entry *e = m->entries; e < m->entries + m->count; e++) {
        const verdict own = widening_verdict(e);
        if (own.reason && shapes.reason && own.orientation != shapes.orientation)
            return (verdict){0};
        if (own.reason) shapes = own;
    }
    const verdict family =
        nbf_uses_conv1d(nbf_model_type(&m->settings))
            ? (verdict){NBF_KN, "config.json names a model_type that uses Conv1D"}
            : (verdict){NBF_NK, *nbf_model_type(&m->settings)
                                    ? "config.json and the names point to nn.Linear"
                                    : NULL};
    return !shapes.reason || (family.reason && family.orientation == shapes.orientation) ? family
                                                                                         : shapes;
}

/* Models saved from Paddle or JAX may have PyTorch's names for mirrored layers. The sign of one is
 * that hidden_size is on the wrong side of a feed-forward layer, and never on the right one. */
static verdict linear_verdict(const nbf_model *m) {
    const json_int_t hidden = json_integer_value(nbf_configured(&m->settings, "hidden_size"));
    bool right = false, wrong = false;
    for (const nbf_entry *e = m->entries; hidden && e < m->entries + m->count; e++) {
        const bool up = nbf_name_matches(e->about.name, "up_proj.weight gate_proj.weight");
        if (!lies_as_held(e) || !(up || nbf_name_matches(e->about.name, "down_proj.weight")))
            continue;
        right = right || e->about.shape[up] == hidden;
        wrong = wrong || e->about.shape[!up] == hidden;
    }
    if (wrong && !right) return (verdict){0};
    return (verdict){NBF_NK, *nbf_model_type(&m->settings)
                                 ? "config.json and the names point to nn.Linear"
                                 : "no config.json names a model_type, so nn.Linear is assumed"};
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
    const json_int_t hidden = json_integer_value(nbf_configured(&m->settings, "hidden_size"));
    if ((e->shape[1] == hidden) == (e->shape[2] == hidden)) return (verdict){0};
    const int64_t n_if_upright = e->shape[1];
    const bool upright = (n_if_upright == hidden) == nbf_name_matches(e->name, narrowing_experts);
    return (verdict){upright ? NBF_NK : NBF_KN, "their shape and config.json's hidden_size"};
}

static verdict family_verdict(const nbf_model *m, const nbf_entry *e) {
    static const char reason[] = "config.json names a model_type that holds its experts so";
    if (e->kind == NBF_NAME_EXPERTS) return (verdict){NBF_NK, "experts of this name lie so"};
    if (nbf_name_matches(nbf_model_type(&m->settings), mirrored_experts))
        return (verdict){NBF_KN, reason};
    return (verdict){
        NBF_NK, nbf_name_matches(nbf_model_type(&m->settings), upright_experts) ? reason : NULL};
}

static verdict experts_verdict(const nbf_model *m, const nbf_entry *e) {
    const verdict pair = pair_verdict(m, &e->about), size = hidden_size_verdict(m, &e->about),
                  family = family_verdict(m, e);
    if (pair.reason) return pair;
    if (size.reason && family.reason && size.orientation != family.orientation) return (verdict){0};
    return family.reason ? family : size;
}

/* What the whole model says of the layers that have GPT-2's names, and of the rest. */
typedef struct verdicts {
    verdict conv1d, linear;
} verdicts;

static verdict layer_verdict(const nbf_model *m, const nbf_entry *e, const verdicts *all) {
    if (e->about.rank == 3) return experts_verdict(m, e);
    if (e->kind == NBF_NAME_CONV1D) return all->conv1d.reason ? all->conv1d : widening_verdict(e);
    if (e->kind == NBF_NAME_KERNEL)
        return (verdict){NBF_KN, "Flax and Keras name a [K, N] weight kernel"};
    return all->linear;
}

static verdict orientation_of(const nbf_model *m, const nbf_entry *entry, const verdicts *all,
                              const nbf_model_options *options) {
    const nbf_model_entry *e = &entry->about;
    const nbf_recipe *recipe = entry->recipe;
    if (recipe && recipe->turned && entry->kind != NBF_NAME_TOKENS)
        return (verdict){NBF_KN, "transformers holds it mirrored"};
    const bool maybe_layer =
        !e->role && (e->keep == NBF_KEEP_UNKNOWN || e->keep == NBF_KEEP_SPARED);
    if (e->role != NBF_ROLE_LINEAR && !maybe_layer)
        return (verdict){NBF_NK, e->role ? "an embedding has a row for each token" : ""};
    if (recipe ? !recipe->plain : entry->stored->in_gguf || (!e->array && !entry->factor))
        return (verdict){NBF_NK, "the format fixes it"};
    const verdict found = maybe_layer
                              ? (verdict){NBF_NK, "its name is not known, so nn.Linear is assumed"}
                              : layer_verdict(m, entry, all);
    const bool forced = options->force_orientation && (!found.reason || (!recipe && e->rank == 2));
    return forced ? (verdict){options->orientation, "the caller says so"} : found;
}

void nbf_assign_orientations(nbf_model *model, const nbf_model_options *options) {
    const verdicts all = {conv1d_verdict(model), linear_verdict(model)};
    for (nbf_entry *entry = model->entries; entry < model->entries + model->count; entry++) {
        nbf_model_entry *e = &entry->about;
        if (e->packed && e->status == NBF_OK) continue;
        const verdict v = orientation_of(model, entry, &all, options);
        e->orientation = v.reason ? v.orientation : NBF_NK;
        e->orientation_reason = v.reason ? v.reason : "nothing tells, or the signs disagree";
        if (!v.reason && !e->problem) e->keep = NBF_KEEP_ORIENTATION;
    }
}

/* What each tensor is for and which way it lies. Checkpoints record neither. */
#include "io/model.h"

/* Whether `name` is `suffix` or ends in a dot and `suffix`, for any of a NULL-terminated list. */
static bool named(const char *name, const char *const *suffixes) {
    for (; *suffixes; suffixes++) {
        if (!nbf_ends_with(name, *suffixes)) continue;
        const size_t before = strlen(name) - strlen(*suffixes);
        if (before == 0 || name[before - 1] == '.') return true;
    }
    return false;
}

static bool is_output_layer(const char *name) {
    static const char *const names[] = {"lm_head.weight", "embed_out.weight", NULL};
    return named(name, names) || strcmp(name, "output.weight") == 0;
}

static bool is_token_embedding(const char *name) {
    static const char *const names[] = {
        "embed_tokens.weight",   "wte.weight",        "word_embeddings.weight",
        "tok_embeddings.weight", "token_embd.weight", "embed_in.weight",
        "tokens_embed.weight",   "shared.weight",     NULL};
    return named(name, names);
}

static bool is_other_embedding(const char *name) {
    static const char *const names[] = {"wpe.weight", "relative_attention_bias.weight", NULL};
    const char *dot = strrchr(name, '.'), *module = dot;
    if (!dot) return false;
    while (module > name && module[-1] != '.') module--;
    const char *word = strstr(module, "emb");
    return named(name, names) || (word && word < dot && !strstr(module, "proj"));
}

/* A weight's scales, zero points and biases are no layers, whatever format the weight has. */
static bool is_parameter(const char *name) {
    static const char *const words[] = {"scale", "zero", "absmax", "bias", "quant_map", "codebook"};
    const char *dot = strrchr(name, '.'), *leaf = dot ? dot : name;
    for (size_t i = 0; i < NBF_COUNT(words); i++)
        if (strstr(leaf, words[i])) return true;
    return false;
}

static nbf_role role_of(const nbf_model_entry *e) {
    static const char *const not_weights[] = {"mask", "position_ids", "inv_freq", NULL};
    if (e->rank != 2 || named(e->name, not_weights) || is_parameter(e->name)) return NBF_ROLE_OTHER;
    if (is_output_layer(e->name)) return NBF_ROLE_LINEAR;
    return is_token_embedding(e->name) || is_other_embedding(e->name) ? NBF_ROLE_EMBEDDING
                                                                      : NBF_ROLE_LINEAR;
}

static bool ties_embedding(const nbf_model *m) {
    for (size_t i = 0; i < m->count; i++)
        if (is_output_layer(m->entries[i].about.name) || m->entries[i].about.packed) return false;
    if (json_is_false(json_object_get(m->config, "tie_word_embeddings"))) return false;
    const char *class_name =
        json_string_value(json_array_get(json_object_get(m->config, "architectures"), 0));
    return !class_name || strstr(class_name, "LM") || strstr(class_name, "Generation");
}

typedef struct verdict {
    nbf_orientation orientation;
    const char *reason;
} verdict;

/* GPT-2 and its relatives hold these layers as Conv1D, which is [K, N]. Other families use the
 * same names for nn.Linear, and converters transpose them without changing model_type. */
static verdict conv1d_verdict(const nbf_model *m) {
    static const char *const families[] = {"gpt2", "openai-gpt", "imagegpt", "decision_transformer",
                                           NULL};
    static const char *const widening[] = {"c_attn.weight", "c_fc.weight", NULL};
    const char *family = nbf_json_text(m->config, "model_type");
    const bool conv1d = named(family, families);
    for (size_t i = 0; i < m->count; i++) {
        const nbf_model_entry *e = &m->entries[i].about;
        if (e->rank != 2 || e->block || !named(e->name, widening) || e->shape[0] == e->shape[1])
            continue;
        const bool mirrored = e->shape[0] < e->shape[1];
        if (*family && mirrored == conv1d) break;
        return (verdict){mirrored ? NBF_KN : NBF_NK,
                         "the shape of c_attn or c_fc, which widen their input"};
    }
    if (conv1d) return (verdict){NBF_KN, "config.json names a model_type that uses Conv1D"};
    return (verdict){NBF_NK, NULL};
}

static verdict orientation_of(const nbf_model *m, const nbf_entry *entry, verdict conv1d,
                              const nbf_model_options *options) {
    static const char *const conv1d_layers[] = {"c_attn.weight", "q_attn.weight", "c_proj.weight",
                                                "c_fc.weight", NULL};
    static const char *const kernels[] = {"kernel", NULL};
    const nbf_model_entry *e = &entry->about;
    if (entry->recipe && entry->recipe->turned)
        return (verdict){NBF_KN, "transformers holds these experts mirrored"};
    if (e->role != NBF_ROLE_LINEAR)
        return (verdict){NBF_NK, e->role ? "an embedding has a row for each token" : ""};
    if (e->block || entry->stored->in_gguf) return (verdict){NBF_NK, "the format fixes it"};
    if (options->force_orientation) return (verdict){options->orientation, "the caller says so"};
    if (conv1d.reason && named(e->name, conv1d_layers)) return conv1d;
    if (named(e->name, kernels))
        return (verdict){NBF_KN, "Flax and Keras name a [K, N] weight kernel"};
    return (verdict){NBF_NK, *nbf_json_text(m->config, "model_type")
                                 ? "config.json and the names point to nn.Linear"
                                 : "no config.json names a model_type, so nn.Linear is assumed"};
}

void nbf_assign_roles(nbf_model *model, const nbf_model_options *options) {
    const verdict conv1d = conv1d_verdict(model);
    bool tie = ties_embedding(model);
    for (nbf_entry *entry = model->entries; entry < model->entries + model->count; entry++) {
        nbf_model_entry *e = &entry->about;
        if (e->packed && e->status == NBF_OK) continue;
        e->role = e->status == NBF_OK || !e->array ? role_of(e) : NBF_ROLE_OTHER;
        if (tie && e->role == NBF_ROLE_EMBEDDING && is_token_embedding(e->name)) {
            e->role = NBF_ROLE_TIED_EMBEDDING;
            tie = false;
        }
        const verdict v = orientation_of(model, entry, conv1d, options);
        e->orientation = v.orientation;
        e->orientation_reason = v.reason;
    }
}

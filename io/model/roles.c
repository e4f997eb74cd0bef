/* What each tensor is for, and whether it may be quantized. Checkpoints record neither. */
#include "io/containers/packed.h"
#include "io/model/model.h"

/* Whatever a quantizer has touched and we do not know otherwise is a layer. */
static nbf_role role_of(const nbf_entry *entry) {
    const nbf_model_entry *e = &entry->about;
    const bool codes = nbf_holds_codes(e) || (e->problem && !e->array);
    if ((e->problem && e->array) || e->rank < 2 || e->rank > 3) return NBF_ROLE_OTHER;
    switch (entry->kind) {
    case NBF_NAME_EXPERTS:
    case NBF_NAME_EXPERTS_BY_FAMILY: return NBF_ROLE_LINEAR;
    case NBF_NAME_OUTPUT:
    case NBF_NAME_LINEAR:
    case NBF_NAME_CONV1D:
    case NBF_NAME_KERNEL: return e->rank == 2 ? NBF_ROLE_LINEAR : NBF_ROLE_OTHER;
    case NBF_NAME_EMBEDDING:
    case NBF_NAME_TOKENS: return e->rank == 2 ? NBF_ROLE_EMBEDDING : NBF_ROLE_OTHER;
    case NBF_NAME_ROUTER:
    case NBF_NAME_UNKNOWN: return e->rank == 2 && codes ? NBF_ROLE_LINEAR : NBF_ROLE_OTHER;
    default: return NBF_ROLE_OTHER;
    }
}

/* Whether the model makes logits of its next token. A model that only encodes does not, nor one
 * that fills in masks, such as BERT: those are run for their hidden states. */
static bool predicts_tokens(const nbf_model *m, const char *embedding) {
    static const char *const signs[] = {"CausalLM", "LMHead", "ConditionalGeneration",
                                        "MTModel",  "ToText", "EncoderDecoder"};
    if (m->contents.keys.data)
        return !m->contents.keys.embeds && !strstr(m->contents.keys.architecture, "bert") &&
               !strstr(m->contents.keys.architecture, "encoder");
    const json_t *classes = json_object_get(m->settings.config, "architectures");
    const char *class_name = json_string_value(json_array_get(classes, 0));
    if (!class_name)
        return !nbf_name_matches(embedding, "embeddings.word_embeddings.weight "
                                            "embeddings.tok_embeddings.weight");
    for (size_t i = 0; i < NBF_COUNT(signs); i++)
        if (strstr(class_name, signs[i])) return true;
    return false;
}

static bool configured_untied(const nbf_model *m) {
    const json_t *whole = json_object_get(m->settings.config, "tie_word_embeddings");
    return json_is_false(whole ? whole : nbf_configured(&m->settings, "tie_word_embeddings"));
}

/* A model with an encoder may hold its embedding under three names. */
static int precedence_of(const char *embedding) {
    return nbf_name_matches(embedding, "shared.weight") ? 2 : !strstr(embedding, "encoder.");
}

/* The one token embedding, if the model needs an output layer and has no other; or NULL. */
static nbf_entry *tied_embedding(const nbf_model *m) {
    nbf_entry *best = NULL;
    int precedence = 0, rivals = 0;
    for (nbf_entry *e = m->entries; e < m->entries + m->count; e++) {
        if (e->kind == NBF_NAME_OUTPUT || e->about.role == NBF_ROLE_TIED_EMBEDDING) return NULL;
        if (e->kind != NBF_NAME_TOKENS || e->about.role != NBF_ROLE_EMBEDDING) continue;
        const int lead = precedence_of(e->about.name) - precedence;
        if (lead == 0) rivals++;
        if (lead <= 0) continue;
        best = e;
        precedence += lead;
        rivals = 0;
    }
    if (!best || rivals || best->about.packed || configured_untied(m)) return NULL;
    /* A packed file with nothing attached does not say what kind of model it is. */
    if (nbf_is_packed(m->contents.metadata) && !m->contents.attachments.count) return NULL;
    return predicts_tokens(m, best->about.name) ? best : NULL;
}

static bool is_quantized_already(const nbf_model *m) {
    for (const nbf_entry *e = m->entries; e < m->entries + m->count; e++) {
        const nbf_model_entry *about = &e->about;
        const bool unread_codes =
            about->keep == NBF_KEEP_UNREAD && !nbf_stored_as(e->stored, "F64");
        const bool calibrated =
            about->keep == NBF_KEEP_PART && nbf_ends_with(about->name, ".weight");
        if (nbf_holds_codes(about) || about->packed || unread_codes || calibrated) return true;
    }
    return m->settings.method == NBF_METHOD_LACKED;
}

static nbf_keep keep_of(const nbf_entry *entry, bool quantized_model) {
    const nbf_model_entry *e = &entry->about;
    if (e->keep || nbf_holds_codes(e) || e->packed) return e->keep;
    if (e->rank < 2 || entry->kind == NBF_NAME_BIAS) return NBF_KEEP_VECTOR;
    if (entry->kind == NBF_NAME_ROUTER) return NBF_KEEP_ROUTER;
    if (e->role == NBF_ROLE_LINEAR || e->role == NBF_ROLE_TIED_EMBEDDING)
        return quantized_model ? NBF_KEEP_SPARED : NBF_KEEP_NONE;
    if (e->role == NBF_ROLE_EMBEDDING || entry->kind == NBF_NAME_TABLE || e->problem)
        return NBF_KEEP_TABLE;
    if (e->rank > 2) return NBF_KEEP_NO_MATRIX;
    return quantized_model ? NBF_KEEP_SPARED : NBF_KEEP_UNKNOWN;
}

void nbf_assign_roles(nbf_model *model) {
    nbf_entry *const end = model->entries + model->count;
    for (nbf_entry *e = model->entries; e < end; e++)
        if (!e->about.packed || e->about.problem) e->about.role = role_of(e);
    nbf_entry *tied = tied_embedding(model);
    if (tied) tied->about.role = NBF_ROLE_TIED_EMBEDDING;
    const bool quantized_model = is_quantized_already(model);
    for (nbf_entry *e = model->entries; e < end; e++) {
        e->about.keep = keep_of(e, quantized_model);
        e->about.output_layer = e->about.role == NBF_ROLE_TIED_EMBEDDING ||
                                (e->about.role == NBF_ROLE_LINEAR && e->kind == NBF_NAME_OUTPUT);
    }
}

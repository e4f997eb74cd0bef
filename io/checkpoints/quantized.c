/* Finds the family that a stored tensor's weight belongs to, and joins its parts in one entry. */
#include "io/checkpoints/family.h"
#include "layout/types.h"

#include <stdlib.h>

/* The first that recognizes a tensor takes it. bitsandbytes' codes may pose as any type. */
static const nbf_checkpoint_family *const families[] = {
    &nbf_bitsandbytes_family,       &nbf_gptq_family,    &nbf_mlx_family,
    &nbf_compressed_tensors_family, &nbf_gpt_oss_family, &nbf_scaled_family};

/* Checks what a family has described, and works out the rest. */
static nbf_status complete(nbf_stored_layer *l) {
    const nbf_recipe *r = l->recipe;
    const nbf_tensor *t = &r->tensor;
    if (r->scales.data) NBF_TRY_IN(nbf_tensor_check(&r->scales, l->error), l->error, "its scales");
    NBF_TRY(r->foreign.scheme ? nbf_foreign_check(&r->foreign, l->error)
                              : nbf_tensor_check(t, l->error));
    if (!r->foreign.scheme) l->about.block = t->scale.block[t->rank - 1];
    l->about.type = r->foreign.scheme ? nbf_integer_type(NBF_UNSIGNED, r->foreign.bits) : t->type;
    return NBF_OK;
}

/* Shapes do not tell a Conv1D once it is quantized, so this fails if nothing else does. */
static nbf_status turn_if_conv1d(nbf_stored_layer *l, const char *name) {
    if (l->about.rank != 2 || nbf_kind_of_name(name) != NBF_NAME_CONV1D) return NBF_OK;
    const char *model_type = nbf_model_type(l->settings);
    if (!*model_type && !l->options->force_orientation)
        return NBF_FAIL(
            l->error, NBF_UNSUPPORTED,
            "no config.json names a model_type, so its orientation is ambiguous: give it, "
            "as kn for GPT-2's Conv1D or nk for nn.Linear");
    if (*model_type ? nbf_uses_conv1d(model_type) : l->options->orientation == NBF_KN)
        nbf_turn(l->recipe, &l->about);
    return NBF_OK;
}

static nbf_status join(const nbf_stored_layer *l, const char *name, nbf_entry *e) {
    e->name = strdup(name);
    if (!e->name) return nbf_no_memory(strlen(name), l->error);
    e->about.name = e->name;
    e->about.array = NULL;
    for (int i = 0; i < l->part_count; i++) {
        l->parts[i]->hidden = true;
        e->parts[i] = l->parts[i];
        e->about.raw_count++;
        e->about.bytes += l->parts[i]->bytes;
    }
    return NBF_OK;
}

static nbf_status describe_as(const nbf_checkpoint_family *family, nbf_stored_layer *l,
                              nbf_entry *e) {
    char name[sizeof l->stem + sizeof ".weight"];
    snprintf(name, sizeof name, "%.*s%s",
             (int)(strlen(l->codes->name) - strlen(family->stored_end)), l->codes->name,
             family->weight_end);
    const nbf_stored *namesake = nbf_find_stored(l->contents, name);
    const bool twice = namesake && namesake != l->codes;
    l->recipe = calloc(1, sizeof *l->recipe);
    if (!l->recipe) return nbf_no_memory(sizeof *l->recipe, l->error);
    nbf_status status = family->describe(l);
    if (l->settings->method == NBF_METHOD_LACKED) status = nbf_refuse_method(l->settings, l->error);
    if (status == NBF_OK && twice)
        status = NBF_FAIL(l->error, NBF_INVALID, "the model has %s in another format too", name);
    if (status == NBF_OK) status = complete(l);
    if (status == NBF_OK && family->turns_conv1d) status = turn_if_conv1d(l, name);
    if (status == NBF_OK) {
        e->recipe = l->recipe;
        e->about = l->about;
        e->about.format = memcpy(e->format, l->format, sizeof e->format);
    } else {
        free(l->recipe);
        e->about.keep = NBF_KEEP_UNREAD;
    }
    if (status == NBF_OK || family->always_joined)
        NBF_TRY(join(l, twice ? l->codes->name : name, e));
    return status;
}

nbf_status nbf_describe_quantized(const nbf_contents *contents, const nbf_settings *settings,
                                  const nbf_model_options *options, nbf_entry *e,
                                  nbf_error *error) {
    const char *name = e->stored->name, *dot = strrchr(name, '.');
    nbf_stored_layer l = {.contents = contents,
                          .settings = settings,
                          .options = options,
                          .codes = e->stored,
                          .leaf = dot ? dot : name,
                          .about = e->about,
                          .error = error};
    if (strlen(name) >= sizeof l.stem) return NBF_OK;
    memcpy(l.stem, name, (size_t)(l.leaf - name));
    for (size_t i = 0; i < NBF_COUNT(families); i++)
        if (families[i]->recognizes(&l)) return describe_as(families[i], &l, e);
    return NBF_OK;
}

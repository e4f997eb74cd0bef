/* Some writers rotate a weight to even it out, and leave it to the runtime to rotate the layer's
 * input to match. A rotation that is wholly folded into the weights changes no layer's meaning. */
#include "io/model/doubts.h"

static nbf_status rotated(nbf_doubts *d, const char *target, const char *cause) {
    return nbf_doubt(d, &d->rotated, target, cause);
}

/* Without a list of names, it could be any. */
static nbf_status in_gguf(nbf_doubts *d) {
    nbf_metadata *keys = NULL;
    nbf_status status = nbf_model_metadata(d->model, NULL, &keys, d->error);
    bool listed = false;
    for (size_t i = 0; status == NBF_OK && i < keys->count; i++) {
        const nbf_metadata *list = nbf_metadata_item(keys, i), *name = NULL;
        if (!nbf_starts_with(list->key, NBF_ROTATION_KEYS) ||
            !nbf_ends_with(list->key, "weight_names"))
            continue;
        for (size_t j = 0; status == NBF_OK && (name = nbf_metadata_item(list, j)); j++) {
            status = rotated(d, name->text ? name->text : "", NBF_ROTATION_KEYS);
            listed = true;
        }
    }
    nbf_metadata_destroy(keys);
    return status == NBF_OK && !listed ? rotated(d, "", NBF_ROTATION_KEYS) : status;
}

/* The same models, before they are converted. */
static nbf_status in_manifest(nbf_doubts *d) {
    static const char name[] = "hadamard_packing.json";
    json_t *manifest = NULL;
    nbf_status status = nbf_parse_attachment(&d->model->contents, name, &manifest, d->error);
    const json_t *tensors = json_object_get(manifest, "tensors");
    for (size_t i = 0; status == NBF_OK && i < json_array_size(tensors); i++)
        status = rotated(d, nbf_json_text(json_array_get(tensors, i), "name"), name);
    json_decref(manifest);
    return status;
}

/* Queries and keys are rotated after their layers, and alike. */
static bool changes_a_layer(const json_t *use) {
    return !nbf_name_matches(nbf_json_text(use, "location"),
                             "^weight_input ^weight_output ^q_attn ^k_cache");
}

static nbf_status in_compressed_tensors(nbf_doubts *d) {
    static const char key[] = "transform_config";
    json_t *config = json_object_get(d->model->settings.all, key), *scheme = NULL;
    json_t *groups = json_object_get(config, "config_groups");
    const char *name = NULL;
    if (nbf_is_on(config) && !json_is_object(groups)) return rotated(d, "", key);
    json_object_foreach(groups, name, scheme) {
        const json_t *uses = json_object_get(scheme, "apply");
        for (size_t i = 0; i < json_array_size(uses); i++)
            if (changes_a_layer(json_array_get(uses, i)))
                NBF_TRY(nbf_doubt_targets(d, &d->rotated, json_array_get(uses, i), key));
    }
    return NBF_OK;
}

/* R2 is folded in, and R3 is on queries and keys. A dense model has the key at the top. */
static nbf_status in_spinquant(nbf_doubts *d) {
    static const char key[] = "spinquant_config";
    const json_t *config = json_object_get(d->model->settings.all, key);
    if (!nbf_is_on(config)) config = nbf_configured(&d->model->settings, key);
    if (!nbf_is_on(config)) return NBF_OK;
    if (!json_is_false(json_object_get(config, "r1")) &&
        !json_is_false(json_object_get(config, "online_r1_rotation")))
        return rotated(d, "", key);
    return json_is_false(json_object_get(config, "r4")) ? NBF_OK : rotated(d, "down_proj", key);
}

static nbf_status in_auto_round(nbf_doubts *d) {
    static const char *const keys[] = {"rotation_config", "hadamard_config"};
    for (size_t i = 0; i < NBF_COUNT(keys); i++)
        if (nbf_is_on(json_object_get(d->model->settings.all, keys[i])))
            NBF_TRY(rotated(d, "", keys[i]));
    return in_spinquant(d);
}

static nbf_status in_gptqmodel(nbf_doubts *d) {
    static const char key[] = "rotation";
    const json_t *all = d->model->settings.all;
    if (!nbf_is_on(json_object_get(all, key))) return NBF_OK;
    const bool known = nbf_name_matches(nbf_json_text(all, key), "^hadamard ^random");
    return rotated(d, known ? "down_proj" : "", key);
}

nbf_status nbf_doubt_rotations(nbf_doubts *d) {
    if (d->model->contents.keys.rotates) NBF_TRY(in_gguf(d));
    NBF_TRY(in_manifest(d));
    NBF_TRY(in_compressed_tensors(d));
    NBF_TRY(in_auto_round(d));
    return in_gptqmodel(d);
}

/* How a checkpoint was quantized, from every place where its configuration may say so. */
#ifndef NBF_IO_SETTINGS_H
#define NBF_IO_SETTINGS_H

#include "io/checkpoints/targets.h"

typedef enum nbf_method {
    NBF_METHOD_UNNAMED,
    NBF_METHOD_GPTQ,
    NBF_METHOD_AWQ,
    NBF_METHOD_AUTO_ROUND,
    NBF_METHOD_COMPRESSED_TENSORS,
    NBF_METHOD_FP8,
    NBF_METHOD_FBGEMM,
    NBF_METHOD_MXFP4,
    NBF_METHOD_BITSANDBYTES,
    NBF_METHOD_LACKED
} nbf_method;

typedef struct nbf_settings {
    json_t *config; /* config.json or params.json; NULL if there is none */
    /* The keys of all the places, or NULL if there is none. Of those with several spellings, read
     * quant_method, format, bits and group_size. */
    json_t *all;
    json_t *mlx; /* MLX's own, or else the same */
    nbf_method method;
    /* The `weights` of compressed-tensors' groups, one of each kind, under keys of no meaning. */
    json_t *schemes;
    nbf_targets asymmetric; /* the layers whose own settings say so */
    int64_t gptqmodel;      /* its NBF_RELEASE, if it is among the writers; otherwise 0 */
} nbf_settings;

/* `s` starts zeroed. Whatever this returns, pass it to nbf_settings_release. */
nbf_status nbf_read_settings(const nbf_contents *c, nbf_settings *s, nbf_error *error);
void nbf_settings_release(nbf_settings *s);

/* A key of the configuration's text model or, failing that, of the whole; or NULL. */
NBF_INLINE const json_t *nbf_configured(const nbf_settings *s, const char *key) {
    const json_t *value = json_object_get(json_object_get(s->config, "text_config"), key);
    return value ? value : json_object_get(s->config, key);
}

/* "" if there is none. */
const char *nbf_model_type(const nbf_settings *s);

#define NBF_RELEASE(major, minor, patch) (((major) * 1000 + (minor)) * 1000 + (patch))

/* Whether a setting is there, and is not null, false or empty. */
NBF_INLINE bool nbf_is_on(const json_t *value) {
    return json_is_true(value) || json_is_number(value) || json_string_length(value) ||
           json_array_size(value) || json_object_size(value);
}

NBF_INLINE const char *nbf_method_name(const nbf_settings *s) {
    return nbf_json_text(s->all, "quant_method");
}

NBF_INLINE nbf_status nbf_refuse_method(const nbf_settings *s, nbf_error *error) {
    return NBF_FAIL(error, NBF_UNSUPPORTED, "nibfold does not read quant_method %s",
                    nbf_method_name(s));
}

#endif

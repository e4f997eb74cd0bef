/* How a checkpoint was quantized, from every place where its configuration may say so. */
#ifndef NBF_IO_SETTINGS_H
#define NBF_IO_SETTINGS_H

#include "io/targets.h"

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

/* How a checkpoint was quantized, from every place where its configuration may say so. */
#ifndef NBF_IO_SETTINGS_H
#define NBF_IO_SETTINGS_H

#include "io/json.h"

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
    const json_t *mlx; /* MLX's own, or else the same */
    nbf_method method;
} nbf_settings;

NBF_INLINE const char *nbf_method_name(const nbf_settings *s) {
    return nbf_json_text(s->all, "quant_method");
}

NBF_INLINE nbf_status nbf_refuse_method(const nbf_settings *s, nbf_error *error) {
    return NBF_FAIL(error, NBF_UNSUPPORTED, "nibfold does not read quant_method %s",
                    nbf_method_name(s));
}

#endif

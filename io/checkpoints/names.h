/* What a tensor's name says about it. */
#ifndef NBF_IO_NAMES_H
#define NBF_IO_NAMES_H

#include "io/system/file.h"

typedef enum nbf_name_kind {
    NBF_NAME_UNKNOWN,
    NBF_NAME_BIAS,
    NBF_NAME_SCALE, /* or another parameter of quantized codes */
    NBF_NAME_ROUTER,
    NBF_NAME_TABLE,     /* that is not looked up by row */
    NBF_NAME_EMBEDDING, /* that is never the output layer too */
    NBF_NAME_TOKENS,    /* an embedding that may be */
    NBF_NAME_OUTPUT,
    NBF_NAME_LINEAR,
    NBF_NAME_CONV1D, /* linear, and mirrored in GPT-2's relatives */
    NBF_NAME_KERNEL, /* linear and mirrored */
    /* Linear, and a stack of experts if it has rank 3. */
    NBF_NAME_EXPERTS,          /* as [E, N, K] */
    NBF_NAME_EXPERTS_BY_FAMILY /* either way */
} nbf_name_kind;

nbf_name_kind nbf_kind_of_name(const char *name);

/* What follows the last dot, or the whole name. */
NBF_INLINE const char *nbf_leaf_of(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

/* Whether a name ends as one of the patterns, which have spaces between them, says. A pattern is
 * whole parts of the name, unless it starts or ends with a `*`, which stands for the rest of a
 * part. With a `^` it is the whole name. */
bool nbf_name_matches(const char *name, const char *patterns);

/* Whether models of a type hold the layers of NBF_NAME_CONV1D as Conv1D, which is [K, N]. */
NBF_INLINE bool nbf_uses_conv1d(const char *model_type) {
    return nbf_name_matches(model_type, "gpt2 gpt-sw3 openai-gpt imagegpt decision_transformer");
}

#endif

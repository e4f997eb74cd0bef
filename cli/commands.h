/* The commands of the nibfold tool. Each returns the exit status. */
#ifndef NBF_CLI_COMMANDS_H
#define NBF_CLI_COMMANDS_H

#include "console/console.h"
#include "console/entries.h"

enum { EXIT_USAGE = 2, EXIT_INCOMPLETE = 3 };

/* A --set or a --linear. */
typedef struct name_rule {
    const char *pattern;
    bool declares_linear;
    int bits; /* otherwise; 0 keeps the tensor */
} name_rule;

typedef struct request {
    const nbf_model *model;
    const char *output;
    bool json, expand;
    int bits; /* 0 unless it is given */
    int64_t block;
    nbf_offset_kind offsets;
    name_rule *rules;
    size_t rule_count;
    const char **accepted;
    size_t accepted_count;
} request;

int inspect(const request *r);
int pack(const request *r);
int dequantize(const request *r);
int verify(const request *r);

static inline void print_warnings(const request *r) {
    for (size_t i = 0; nbf_model_warning(r->model, i); i++)
        complain("warning: %s", nbf_model_warning(r->model, i));
}

static inline nbf_raw raw_of(const request *r, size_t index, size_t part) {
    nbf_raw raw = NBF_INIT(nbf_raw);
    check(nbf_model_raw(r->model, index, part, &raw, &failure));
    return raw;
}

static inline int64_t elements_of(const nbf_model_entry *e) {
    return nbf_product(e->shape, e->rank);
}

static inline int64_t k_of(const nbf_model_entry *e) {
    return e->shape[e->orientation == NBF_KN && e->rank > 1 ? e->rank - 2 : e->rank - 1];
}

/* Why tensors are left as they are, in the plural. */
static inline const char *keep_text(nbf_keep keep) {
    switch (keep) {
    case NBF_KEEP_NONE: return "kept by --set";
    case NBF_KEEP_UNKNOWN: return "not known to be linear layers (see --linear)";
    case NBF_KEEP_VECTOR: return "biases, norms and other vectors";
    case NBF_KEEP_TABLE: return "embeddings and other tables";
    case NBF_KEEP_ROUTER: return "routers";
    case NBF_KEEP_NO_MATRIX: return "convolutions and others with more than two axes";
    case NBF_KEEP_ORIENTATION: return "layers that could lie either way (see --orientation)";
    case NBF_KEEP_SPARED: return "layers that the quantized model left in floats";
    case NBF_KEEP_PART: return "parts of quantized weights";
    case NBF_KEEP_UNREAD: return "weights that nibfold does not read";
    }
    return "";
}

#endif

/* GPTQ and AWQ, which give their tensors the same names. */
#include "io/family.h"

#include <strings.h>

static bool recognizes(const nbf_layer *l) { return strcmp(l->leaf, ".qweight") == 0; }

static nbf_status choose_scheme(const nbf_layer *l, nbf_scheme *scheme) {
    const json_t *q = l->model->quantization;
    const char *method = nbf_json_text(q, "quant_method"), *version = nbf_json_text(q, "version");
    const char *format =
        nbf_json_text(q, *nbf_json_text(q, "checkpoint_format") ? "checkpoint_format" : "format");
    if (!q)
        return NBF_FAIL(l->error, NBF_INVALID,
                        "no config.json beside it says whether it is GPTQ or AWQ");
    if (strcasecmp(method, "awq") == 0 || (!*method && nbf_setting(q, "w_bit"))) {
        *scheme = NBF_SCHEME_AWQ;
        if (!*version) version = format;
        if (!*version || strcasecmp(version, "gemm") == 0) return NBF_OK;
        return NBF_FAIL(l->error, NBF_UNSUPPORTED, "nibfold reads AWQ's GEMM layout, not %s",
                        version);
    }
    if (*method && strcasecmp(method, "gptq") != 0)
        return NBF_FAIL(l->error, NBF_UNSUPPORTED, "nibfold does not read quant_method %s", method);
    if (json_is_true(json_object_get(q, "is_marlin_format"))) format = "marlin";
    *scheme = strcasecmp(format, "gptq_v2") == 0 ? NBF_SCHEME_GPTQ_V2 : NBF_SCHEME_GPTQ;
    if (!*format || strcasecmp(format, "gptq") == 0 || *scheme == NBF_SCHEME_GPTQ_V2) return NBF_OK;
    return NBF_FAIL(l->error, NBF_UNSUPPORTED, "nibfold does not read GPTQ's checkpoint_format %s",
                    format);
}

static nbf_status describe(nbf_layer *l) {
    static const char *const names[] = {
        [NBF_SCHEME_GPTQ] = "GPTQ", [NBF_SCHEME_GPTQ_V2] = "GPTQv2", [NBF_SCHEME_AWQ] = "AWQ"};
    const json_t *q = l->model->quantization;
    const nbf_stored *codes = l->codes, *scales = nbf_claim_sibling(l, ".scales"),
                     *zeros = nbf_claim_sibling(l, ".qzeros"),
                     *groups = nbf_claim_sibling(l, ".g_idx");
    nbf_foreign f = {.size = sizeof f,
                     .codes = nbf_buffer_of(codes),
                     .scales = nbf_buffer_of(scales),
                     .offsets = nbf_buffer_of(zeros),
                     .groups = nbf_buffer_of(groups)};
    NBF_TRY(choose_scheme(l, &f.scheme));
    NBF_TRY(nbf_need_matrix(l, codes, "qweight"));
    NBF_TRY(nbf_need_matrix(l, scales, "scales"));
    NBF_TRY(nbf_need_matrix(l, zeros, "qzeros"));
    const bool awq = f.scheme == NBF_SCHEME_AWQ;
    f.n = scales->shape[1];
    f.bits = (int)nbf_max(1, nbf_min(32, zeros->shape[1] * 32 / f.n));
    f.k = awq ? codes->shape[0] : groups ? nbf_stored_count(groups) : codes->shape[0] * 32 / f.bits;
    f.block =
        nbf_block_for(f.k, scales->shape[0],
                      nbf_setting(q, nbf_setting(q, "group_size") ? "group_size" : "q_group_size"));
    if (codes->shape[1] != (awq ? zeros->shape[1] : f.n))
        return NBF_FAIL(l->error, NBF_INVALID, "qweight %s and scales %s do not fit %s",
                        NBF_SHAPE_TEXT(codes), NBF_SHAPE_TEXT(scales), awq ? "AWQ" : "GPTQ");
    l->about.rank = 2;
    l->about.shape[0] = f.n;
    nbf_give_foreign(l, names[f.scheme], &f);
    return NBF_OK;
}

const nbf_checkpoint_family nbf_gptq_family = {recognizes, describe, ".qweight", ".weight",
                                               .always_joined = true};

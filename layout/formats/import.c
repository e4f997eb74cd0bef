/* Imports a weight in any of the formats of nbf_scheme. */
#include "layout/formats/schemes.h"

static const nbf_scheme_traits *const schemes[] = {
    [NBF_SCHEME_MATMULNBITS] = &nbf_matmulnbits_scheme,
    [NBF_SCHEME_MLX] = &nbf_mlx_scheme,
    [NBF_SCHEME_GPTQ] = &nbf_gptq_scheme,
    [NBF_SCHEME_GPTQ_V2] = &nbf_gptq_v2_scheme,
    [NBF_SCHEME_AWQ] = &nbf_awq_scheme,
    [NBF_SCHEME_COMPRESSED_TENSORS] = &nbf_compressed_tensors_scheme,
    [NBF_SCHEME_COMPRESSED_TENSORS_PADDED] = &nbf_compressed_tensors_padded_scheme,
    [NBF_SCHEME_BITSANDBYTES] = &nbf_bitsandbytes_scheme,
    [NBF_SCHEME_GPTQ_BORROWING] = &nbf_gptq_scheme,
    [NBF_SCHEME_GPTQ_BORROWING_V6] = &nbf_gptq_scheme,
};

static bool has_such_words(const nbf_foreign *f) {
    if (f->word_bits == 32) return true;
    return (f->word_bits == 8 || f->word_bits == 16 || f->word_bits == 64) &&
           (schemes[f->scheme]->widths_in_any_word & NBF_WIDTH(f->bits));
}

static nbf_status check_source(nbf_source *s, nbf_error *error) {
    nbf_foreign *f = &s->f;
    if (f->bits < 1 || f->bits > 8 || !(schemes[f->scheme]->widths & NBF_WIDTH(f->bits)))
        return NBF_FAIL(error, NBF_UNSUPPORTED, "nibfold does not read %d bits", f->bits);
    NBF_TRY(nbf_check_shape(2, (int64_t[]){f->n, f->k}, error));
    if (f->block < 0 || f->block > INT32_MAX || f->k > INT32_MAX)
        return NBF_FAIL(error, NBF_INVALID,
                        "block %" PRId64 " or K %" PRId64 " is not in [0, 2^31)", f->block, f->k);
    if (f->word_bits == 0) f->word_bits = 32;
    if (!has_such_words(f))
        return NBF_FAIL(error, NBF_INVALID, "the scheme has no words of %d bits", f->word_bits);
    if (f->block == 0) f->block = f->k;
    s->groups = nbf_ceil_div(f->k, f->block);
    return schemes[f->scheme]->check(s, error);
}

static nbf_status accept(const nbf_foreign *weight, nbf_source *s, nbf_error *error) {
    const nbf_foreign *f = &s->f;
    NBF_TRY(NBF_READ_TAGGED(&s->f, weight, "weight", error));
    if ((size_t)f->scheme >= NBF_COUNT(schemes) || !schemes[f->scheme])
        return NBF_FAIL(error, NBF_INVALID, "%d is not a scheme", (int)f->scheme);
    NBF_TRY_IN(check_source(s, error), error,
               "%s of %d bits, N %" PRId64 ", K %" PRId64 ", block %" PRId64,
               schemes[f->scheme]->name, f->bits, f->n, f->k, f->block);
    return NBF_OK;
}

nbf_status nbf_foreign_check(const nbf_foreign *weight, nbf_error *error) {
    nbf_source s = {0};
    return accept(weight, &s, error);
}

nbf_status nbf_import(const nbf_foreign *weight, nbf_tensor *out, nbf_error *error) {
    nbf_source s = {0};
    NBF_TRY(NBF_CHECK_TAG(out, "out", error));
    NBF_TRY(accept(weight, &s, error));
    nbf_tensor t = {.size = sizeof t,
                    .type = nbf_integer_type(NBF_UNSIGNED, s.f.bits),
                    .rank = 2,
                    .shape = {s.f.n, s.f.k}};
    t.bytes = nbf_stream_bytes(t.type, nbf_tensor_count(&t));
    return nbf_tensor_finish(schemes[s.f.scheme]->read(&s, &t, error), &t, out);
}

/* bitsandbytes' 4-bit weights. The codes are one column, of any type. Their true shape and their
 * block size are in a tensor that holds JSON. */
#include "io/checkpoints/family.h"

static const char nf4_state[] = ".quant_state.bitsandbytes__nf4",
                  fp4_state[] = ".quant_state.bitsandbytes__fp4";

enum { MOST_STATE_BYTES = 4096 };

static bool recognizes(const nbf_stored_layer *l) {
    return nbf_namesake(l, 0, ".absmax") || nbf_namesake(l, 0, nf4_state) ||
           nbf_namesake(l, 0, fp4_state);
}

static nbf_status need_floats(const nbf_stored_layer *l, const nbf_stored *s, const char *name) {
    if (s && s->type && s->bytes) return NBF_OK;
    return NBF_FAIL(l->error, NBF_INVALID, "its %s is missing, or holds no floats", name);
}

static nbf_status read_shape(nbf_stored_layer *l, const json_t *shape, nbf_foreign *f) {
    const size_t rank = json_array_size(shape);
    bool sound = rank >= 1 && rank <= NBF_MAX_RANK;
    int64_t count = 1;
    for (size_t axis = 0; sound && axis < rank; axis++) {
        f->k = l->about.shape[axis] = json_integer_value(json_array_get(shape, axis));
        sound = f->k >= 1 && nbf_multiply_sizes(count, f->k, &count);
    }
    if (!sound) return NBF_FAIL(l->error, NBF_INVALID, "its quant_state has no valid shape");
    l->about.rank = (int)rank;
    for (size_t axis = rank; axis < NBF_MAX_RANK; axis++) l->about.shape[axis] = 0;
    f->n = count / f->k;
    return NBF_OK;
}

/* The scales are codes themselves, with a table, scales and one addend. */
static nbf_status describe_nested(nbf_stored_layer *l, const json_t *state,
                                  const nbf_stored *absmax, nbf_foreign *f) {
    const nbf_stored *scales = nbf_claim_namesake(l, ".nested_absmax"),
                     *table = nbf_claim_namesake(l, ".nested_quant_map");
    const json_t *addend = json_object_get(state, "nested_offset");
    const int64_t block = nbf_setting(state, "nested_blocksize");
    NBF_TRY(need_floats(l, scales, "nested_absmax"));
    NBF_TRY(need_floats(l, table, "nested_quant_map"));
    if (!absmax || !nbf_stored_as(absmax, "U8"))
        return NBF_FAIL(l->error, NBF_INVALID, "its absmax is nested, but is missing or not U8");
    if (!block || !json_is_number(addend))
        return NBF_FAIL(l->error, NBF_INVALID,
                        "its quant_state lacks nested_blocksize or nested_offset");
    if (strcmp(nbf_json_text(state, "nested_dtype"), "float32") != 0)
        return NBF_FAIL(l->error, NBF_UNSUPPORTED, "nibfold reads nested_dtype float32, not %s",
                        nbf_json_text(state, "nested_dtype"));
    nbf_recipe *r = l->recipe;
    r->addend = (float)json_number_value(addend);
    r->scales = (nbf_tensor){.size = sizeof r->scales,
                             .type = NBF_U8,
                             .rank = 1,
                             .shape = {(int64_t)absmax->bytes},
                             .data = absmax->data,
                             .scale = {scales->type, {block}, scales->data, scales->bytes},
                             .offset = {NBF_F32, .data = &r->addend},
                             .offset_kind = NBF_OFFSET_ADDED,
                             .table = {table->type, .data = table->data, .bytes = table->bytes}};
    f->scales = (nbf_buffer){NBF_F32, absmax->data, absmax->bytes * sizeof(float)};
    return NBF_OK;
}

static nbf_status describe_with(nbf_stored_layer *l, const json_t *state) {
    const nbf_stored *absmax = nbf_claim_namesake(l, ".absmax"),
                     *table = nbf_claim_namesake(l, ".quant_map");
    nbf_foreign f = {.size = sizeof f,
                     .scheme = NBF_SCHEME_BITSANDBYTES,
                     .bits = 4,
                     .block = nbf_setting(state, "blocksize"),
                     .codes = {.data = l->codes->data, .bytes = l->codes->bytes},
                     .scales = nbf_buffer_of(absmax),
                     .table = nbf_buffer_of(table)};
    if (!f.block) return NBF_FAIL(l->error, NBF_INVALID, "its quant_state has no blocksize");
    NBF_TRY(read_shape(l, json_object_get(state, "shape"), &f));
    NBF_TRY(need_floats(l, table, "quant_map"));
    if (json_object_get(state, "nested_offset") || nbf_namesake(l, 0, ".nested_absmax"))
        NBF_TRY(describe_nested(l, state, absmax, &f));
    else
        NBF_TRY(need_floats(l, absmax, "absmax"));
    l->recipe->foreign = f;
    l->about.block = f.block; /* the import cuts blocks that cross rows */
    while (f.k % l->about.block) l->about.block /= 2;
    return NBF_OK;
}

static nbf_status describe(nbf_stored_layer *l) {
    const bool nf4 = nbf_namesake(l, 0, nf4_state);
    const nbf_stored *text = nbf_claim_namesake(l, nf4 ? nf4_state : fp4_state);
    if (!text)
        return NBF_FAIL(
            l->error, NBF_INVALID,
            "it has an absmax, but bitsandbytes' quant_state for nf4 or fp4 is missing");
    if (!text->bytes || text->bytes > MOST_STATE_BYTES)
        return NBF_FAIL(l->error, NBF_INVALID, "its quant_state has %zu bytes, not 1 to %d",
                        text->bytes, MOST_STATE_BYTES);
    json_t *state = NULL;
    NBF_TRY_IN(nbf_json_parse((const char *)text->data, text->bytes, &state, l->error), l->error,
               "its quant_state");
    const nbf_status status = describe_with(l, state);
    json_decref(state);
    snprintf(l->format, sizeof l->format, "bitsandbytes-%s", nf4 ? "nf4" : "fp4");
    return status;
}

const nbf_checkpoint_family nbf_bitsandbytes_family = {
    recognizes, describe, "", "", .always_joined = false, .turns_conv1d = true};

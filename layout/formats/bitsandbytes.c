/* bitsandbytes' NF4 and FP4. The weight is one stream with the high nibble first, and its blocks
 * take no notice of rows. */
#include "layout/formats/schemes.h"

static nbf_status check(nbf_source *s, nbf_error *error) {
    const nbf_foreign *f = &s->f;
    const int64_t count = f->n * f->k;
    if (f->offsets.data || f->groups.data)
        return NBF_FAIL(error, NBF_INVALID, "the scheme takes no offsets or groups");
    if (f->block & (f->block - 1))
        return NBF_FAIL(error, NBF_INVALID, "block %" PRId64 " is not a power of two", f->block);
    NBF_TRY(nbf_check_buffer(&f->codes, "codes", nbf_ceil_div(count, 2), error));
    NBF_TRY(nbf_check_floats(&f->scales, "scales", nbf_ceil_div(count, f->block), error));
    return nbf_check_floats(&f->table, "table", nbf_code_count(NBF_U4), error);
}

static void swap_nibbles(uint8_t *restrict to, const uint8_t *restrict from, int64_t count) {
    for (int64_t i = 0; i < count / 2; i++) to[i] = (uint8_t)(from[i] >> 4 | from[i] << 4);
    if (count % 2) to[count / 2] = from[count / 2] >> 4;
}

/* Each block's scale is repeated for the runs that make it up. */
static void repeat_scales(const nbf_foreign *f, const nbf_tensor *t, void *scales) {
    const int bits = nbf_bits(f->scales.type);
    const int64_t repeats = f->block / t->scale.block[1], count = nbf_grid_count(&t->scale, t);
    if (repeats == 1) memcpy(scales, f->scales.data, t->scale.bytes);
    for (int64_t i = 0; repeats > 1 && i < count; i++)
        nbf_set_bits(scales, i, bits, nbf_get_bits(f->scales.data, i / repeats, bits));
}

/* The result borrows nothing, since a caller may have worked the scales out. */
static nbf_status read_weight(const nbf_source *s, nbf_tensor *t, nbf_error *error) {
    const nbf_foreign *f = &s->f;
    void *parts[NBF_PARTS];
    int64_t run = f->block; /* the longest that never leaves its row or its block */
    while (f->k % run) run /= 2;
    t->scale = (nbf_grid){.type = f->scales.type, .block = {1, run}};
    t->table = (nbf_grid){.type = f->table.type, .block = {f->n, f->k}, .bytes = f->table.bytes};
    NBF_TRY(nbf_grid_settle(&t->scale, t, "scales", error));
    NBF_TRY(nbf_tensor_allocate_all(t, parts, error));
    swap_nibbles(parts[NBF_CODES], f->codes.data, nbf_tensor_count(t));
    repeat_scales(f, t, parts[NBF_SCALES]);
    memcpy(parts[NBF_TABLE], f->table.data, f->table.bytes);
    return NBF_OK;
}

const nbf_scheme_traits nbf_bitsandbytes_scheme = {
    .name = "bitsandbytes", .widths = NBF_WIDTH(4), .check = check, .read = read_weight};

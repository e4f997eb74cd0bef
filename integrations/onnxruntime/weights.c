#include "integrations/onnxruntime/weights.h"

/* The library checks the first K entries, and the runtime the padding too. */
static OrtStatus *check_padding(const site *at, const weight_shape *shape, nbf_buffer groups) {
    for (int64_t i = shape->k; i < (int64_t)(groups.bytes / sizeof(int32_t)); i++) {
        const int64_t blocks = nbf_ceil_div(shape->k, shape->block);
        int32_t group = 0;
        memcpy(&group, (const char *)groups.data + (size_t)i * sizeof group, sizeof group);
        if (group < 0 || group >= blocks)
            return refuse(at, ORT_INVALID_ARGUMENT,
                          "g_idx[%" PRId64 "] = %" PRId32 " is not in [0, %" PRId64 ")", i, group,
                          blocks);
    }
    return NULL;
}

/* MatMulNBits has no blocks of a whole row, but compressed-tensors lays out such rows alike. */
static nbf_status import(const recipe *from, nbf_tensor *out, nbf_error *error) {
    const weight_shape *shape = from->facts;
    const nbf_foreign stored = {.size = sizeof stored,
                                .scheme = shape->block ? NBF_SCHEME_MATMULNBITS
                                                       : NBF_SCHEME_COMPRESSED_TENSORS,
                                .bits = (int)shape->bits,
                                .n = shape->n,
                                .k = shape->k,
                                .block = shape->block,
                                .codes = from->parts[PART_CODES],
                                .scales = from->parts[PART_SCALES],
                                .offsets = from->parts[PART_ZERO_POINTS],
                                .groups = from->parts[PART_GROUPS]};
    return nbf_import(&stored, out, error);
}

static OrtStatus *pack(const site *at, weight *self, const nbf_buffer parts[PARTS]) {
    const nbf_weights *packed = NULL;
    ORT_TRY(check_padding(at, &self->shape, parts[PART_GROUPS]));
    ORT_TRY(find_or_pack(at, &(recipe){parts, &self->shape, sizeof self->shape, import}, &packed));
    self->packed = packed;
    return NULL;
}

void release_held(weight *self) {
    for (int i = 0; i < PARTS; i++) free((void *)self->held[i].data);
    memset(self->held, 0, sizeof self->held);
}

OrtStatus *offer_part(const site *at, weight *self, size_t input, const OrtValue *value,
                      bool *taken) {
    int part = 0;
    while (part < PARTS && self->inputs[part] != input) part++;
    if (input == 0 || part == PARTS) return NULL;
    *taken = true;
    if (self->packed || self->held[part].data) return NULL;
    operand given;
    ORT_TRY(read_value(at, value, &given));
    void *copy = malloc(given.buffer.bytes + 1);
    if (!copy) return no_memory(at->api);
    if (given.buffer.data) memcpy(copy, given.buffer.data, given.buffer.bytes);
    self->held[part] = (nbf_buffer){given.buffer.type, copy, given.buffer.bytes};
    for (int i = 0; i < PARTS; i++)
        if (self->inputs[i] && !self->held[i].data) return NULL;
    OrtStatus *status = pack(at, self, self->held);
    release_held(self);
    return status;
}

OrtStatus *packed_weights(const run *now, weight *self, const nbf_weights **out) {
    *out = self->packed;
    if (*out) return NULL;
    nbf_buffer parts[PARTS];
    memcpy(parts, self->held, sizeof parts);
    for (int i = 0; i < PARTS; i++) {
        operand given;
        if (!self->inputs[i] || parts[i].data) continue;
        ORT_TRY(read_input(now->at, now->context, self->inputs[i], &given));
        parts[i] = given.buffer;
    }
    ORT_TRY(pack(now->at, self, parts));
    *out = self->packed;
    return NULL;
}

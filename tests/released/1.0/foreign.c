/* nbf_import widens every width to 4 or 8 bits, and keeps the bytes that 1.0 gave. */
#include "tests/released/1.0/parts.h"

enum { N = 32, K = 128, BLOCK = 32, GROUPS = N * K / BLOCK };

static nbf_buffer fields(int count, int bits) {
    const size_t bytes = (size_t)(count * bits / 8);
    return (nbf_buffer){.data = noise(bytes), .bytes = bytes};
}

static nbf_buffer halves(uint8_t high_mask) {
    const size_t bytes = GROUPS * sizeof(uint16_t);
    uint8_t *data = noise(bytes);
    for (size_t i = 1; i < bytes; i += 2) data[i] &= high_mask;
    return (nbf_buffer){NBF_F16, data, bytes};
}

const nbf_foreign *foreign_sample(nbf_scheme scheme, int bits) {
    return NEW_WITH(nbf_foreign, .scheme = scheme, .bits = bits, .n = N, .k = K, .block = BLOCK,
                    .codes = fields(N * K, bits), .scales = halves(0x1f),
                    .offsets = scheme == NBF_SCHEME_MLX ? halves(0xaf) : fields(GROUPS, bits));
}

static uint32_t value_digest(const nbf_tensor *t) {
    static float values[N * K];
    OK(nbf_dequantize(t, NBF_F32, values, sizeof values, error));
    return digest(0, values, sizeof values);
}

static void export_and_import(const nbf_tensor *t) {
    nbf_foreign *exported = NEW(nbf_foreign);
    nbf_tensor *back = NEW(nbf_tensor);
    OK(nbf_export_matmulnbits(t, exported, error));
    CHECK(exported->bits == nbf_type_bits(t->type) && exported->scales.type == NBF_F32);
    OK(nbf_import(exported, back, error));
    CHECK(value_digest(back) == value_digest(t));
    nbf_tensor_release(back);
    nbf_foreign_release(exported);
    CHECK(!exported->storage);
}

void use_foreign(void) {
    static const struct {
        const char *name;
        nbf_scheme scheme;
        int bits;
        uint32_t digest;
    } samples[] = {{"MLX-2", NBF_SCHEME_MLX, 2, 0x8f5f50ef},
                   {"MLX-3", NBF_SCHEME_MLX, 3, 0x61245750},
                   {"MLX-5", NBF_SCHEME_MLX, 5, 0x99095cd5},
                   {"MLX-6", NBF_SCHEME_MLX, 6, 0x0748082e},
                   {"GPTQ-2", NBF_SCHEME_GPTQ, 2, 0x11b4bbf0},
                   {"GPTQ-3", NBF_SCHEME_GPTQ, 3, 0xc8c97a98},
                   {"GPTQ-v2-8", NBF_SCHEME_GPTQ_V2, 8, 0x80ffeba7},
                   {"AWQ-4", NBF_SCHEME_AWQ, 4, 0xa0683c22},
                   {"MatMulNBits-2", NBF_SCHEME_MATMULNBITS, 2, 0x82439d92},
                   {"compressed-tensors-2", NBF_SCHEME_COMPRESSED_TENSORS, 2, 0xb89e82e8}};
    for (size_t i = 0; i < COUNT(samples); i++) {
        subject = samples[i].name;
        const nbf_foreign *f = foreign_sample(samples[i].scheme, samples[i].bits);
        nbf_tensor *t = NEW(nbf_tensor);
        OK(nbf_foreign_check(f, error));
        OK(nbf_import(f, t, error));
        CHECK(t->type == (f->bits <= 4 ? NBF_U4 : NBF_U8));
        CHECK_DIGEST(tensor_digest(t), samples[i].digest);
        if (f->scheme != NBF_SCHEME_MLX) export_and_import(t);
        nbf_tensor_release(t);
    }
}

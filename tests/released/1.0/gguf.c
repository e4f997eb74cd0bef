/* The GGUF types of 1.0 keep the form, the bytes and the products that they had. */
#include "tests/released/1.0/parts.h"

const gguf_sample gguf_samples[GGUF_SAMPLES] = {
    {"Q4_0", 2, 18, 0, 1, {NBF_I4, NBF_F16, 0, 32, 0xb3121afd, 0xfd1e6c69, 0xe79456c2}},
    {"Q4_1", 3, 20, 0, 2, {NBF_U4, NBF_F16, NBF_F16, 32, 0xd80f43e4, 0xe4a94e18, 0xe59cdf66}},
    {"Q5_0", 6, 22, 0, 1, {NBF_I8, NBF_F16, 0, 32, 0xe61f1c95, 0xed1972cc, 0x6c8f6a20}},
    {"Q8_0", 8, 34, 0, 1, {NBF_I8, NBF_F16, 0, 32, 0x3d5b229d, 0x07f84a8f, 0x86651515}},
    {"Q4_K", 12, 144, 0, 2, {NBF_U4, NBF_F32, NBF_F32, 32, 0x866d9f47, 0x5aa73efe, 0x9dfef3c3}},
    {"Q5_K", 13, 176, 0, 2, {NBF_U8, NBF_F32, NBF_F32, 32, 0x127aea18, 0xcc2ace9b, 0x3ac3d221}},
    {"Q6_K", 14, 210, 208, 1, {NBF_I8, NBF_F32, 0, 16, 0x3affa010, 0x11cf54c1, 0x41e5da80}},
    {"IQ4_NL", 20, 18, 0, 1, {NBF_I8, NBF_F16, 0, 32, 0x0f5b4046, 0x71c4f061, 0x87e2f674}},
    {"MXFP4", 39, 17, 0, 0, {NBF_I8, NBF_BF16, 0, 32, 0xd7530ec0, 0x5344ac37, 0x5988c1a1}}};

static const int64_t shape[] = {GGUF_N, GGUF_K};

/* Random bits, except that scales are finite and of like size. */
const uint8_t *gguf_blocks(const gguf_sample *s, size_t *bytes) {
    OK(nbf_gguf_size(s->ggml_type, 2, shape, bytes, error));
    uint8_t *blocks = noise(*bytes);
    for (size_t at = s->scale_at; at < *bytes; at += s->block_bytes) {
        if (!s->halves) blocks[at] = (uint8_t)(120 + blocks[at] % 8);
        for (size_t i = 0; i < s->halves; i++) blocks[at + 2 * i + 1] &= 0x9f;
    }
    return blocks;
}

static void check_form(const outcome *was, const nbf_tensor *t) {
    CHECK(t->rank == 2 && t->shape[0] == GGUF_N && t->shape[1] == GGUF_K);
    CHECK(t->type == was->type && t->scale.type == was->scale_type);
    CHECK(t->scale.block[0] == 1 && t->scale.block[1] == was->block);
    CHECK(t->offset.type == was->added_type);
    CHECK(t->offset_kind == (was->added_type ? NBF_OFFSET_ADDED : NBF_OFFSET_NONE));
}

void check_gguf_tensor(const gguf_sample *s, const nbf_tensor *t) {
    check_form(&s->was, t);
    CHECK_DIGEST(tensor_digest(t), s->was.tensor);
}

/* Of y for one row and for many, which have different kernels. */
static uint32_t product_digest(const nbf_weights *w, nbf_precision precision,
                               int activation_block) {
    enum { MANY = 9 };
    static float x[MANY * GGUF_K];
    for (int i = 0; i < MANY * GGUF_K; i++)
        x[i] = (float)((i * 7919 % 2003 - 1001) * (1 + i / 16 % 7)) / 1024;
    uint32_t so_far = 0;
    for (int64_t m = 1; m <= MANY; m += MANY - 1) {
        nbf_matmul_args *args = NEW_WITH(nbf_matmul_args, .m = m, .x = x, .precision = precision,
                                         .activation_block = activation_block);
        CHECK(add_buffers(w, args)->precision == precision);
        OK(nbf_matmul(w, args, error));
        so_far = digest(so_far, args->y, (size_t)m * GGUF_N * sizeof(float));
    }
    return so_far;
}

void check_gguf_weights(const gguf_sample *s, const nbf_weights *w) {
    const outcome *was = &s->was;
    nbf_weights_info *info = NEW(nbf_weights_info);
    OK(nbf_weights_describe(w, info, error));
    CHECK(info->n == GGUF_N && info->k == GGUF_K && info->interleaved);
    CHECK(info->type == was->type && info->scale_type == was->scale_type);
    CHECK(info->block_n == 1 && info->block_k == was->block);
    CHECK(info->offset_type == was->added_type);
    CHECK(info->offset_kind == (was->added_type ? NBF_OFFSET_ADDED : NBF_OFFSET_NONE));

    nbf_tensor *t = NEW(nbf_tensor);
    OK(nbf_weights_unpack(w, NBF_NK, t, error));
    check_gguf_tensor(s, t);
    nbf_tensor_release(t);

    /* A block of 256 is halved until it divides the weights', so it gives the default's bits. */
    for (int block = 0; block <= 256; block += 256) {
        CHECK_DIGEST(product_digest(w, NBF_PRECISION_INT8, block), was->int8_product);
        CHECK_DIGEST(product_digest(w, NBF_PRECISION_INT16, block), was->int16_product);
    }
}

void use_gguf(void) {
    for (const gguf_sample *s = gguf_samples; s < gguf_samples + GGUF_SAMPLES; s++) {
        subject = s->name;
        size_t bytes = 0;
        const uint8_t *blocks = gguf_blocks(s, &bytes);
        nbf_tensor *described = NEW(nbf_tensor), *t = NEW(nbf_tensor);
        OK(nbf_describe_gguf(s->ggml_type, 2, shape, described, error));
        check_form(&s->was, described);
        OK(nbf_import_gguf(s->ggml_type, 2, shape, blocks, bytes, t, error));
        check_gguf_tensor(s, t);
        if (strcmp(s->name, "Q4_0") == 0 || strcmp(s->name, "Q8_0") == 0) {
            void *exported = guarded(bytes);
            OK(nbf_export_gguf(t, s->ggml_type, exported, bytes, error));
            CHECK(memcmp(exported, blocks, bytes) == 0);
        }
        nbf_weights *w = NULL;
        OK(nbf_weights_pack(t, NULL, &w, error));
        nbf_tensor_release(t);
        check_gguf_weights(s, w);
        nbf_weights_destroy(w);
    }
}

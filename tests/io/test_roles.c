/* What each tensor is taken for, which way it is taken to lie, and what is left alone. */
#include "tests/support/checkpoints.h"
#include "tests/support/gguf_files.h"

static bool is(const golden *g, const char *column, const char *text) {
    return strcmp(golden_text(g, column), text) == 0;
}

/* Opens the family that starts at the current case, under the names in `column`. */
static nbf_model *open_family(golden g, const char *column) {
    const char *family = golden_text(&g, "family");
    nbf_writer *writer = NULL;
    write_text("config.json", golden_text(&g, "config"));
    OK(nbf_writer_create("m", &writer, &error));
    do {
        if (is(&g, column, "-")) continue;
        add_tensor(writer, text_of("%s F16 %s", golden_text(&g, column), golden_text(&g, "shape")));
    } while (next_case(&g) && is(&g, "family", family));
    OK(nbf_writer_commit(writer, &error));
    nbf_writer_destroy(writer);
    return open_model("m");
}

static void check_role(const golden *g, const nbf_model_entry *e) {
    in_case("%s of %s", e->name, golden_text(g, "family"));
    /* A masked model is run for its hidden states, so its embedding stays a table. */
    const bool tied = is(g, "role", "tied") && !strstr(golden_text(g, "family"), "Masked");
    const bool layer = is(g, "role", "linear") || is(g, "role", "output");
    const nbf_role role = layer  ? NBF_ROLE_LINEAR
                          : tied ? NBF_ROLE_TIED_EMBEDDING
                          : is(g, "role", "embedding") || is(g, "role", "tied") ? NBF_ROLE_EMBEDDING
                                                                                : NBF_ROLE_OTHER;
    CHECK(e->role == role, "role %d, not %d", e->role, role);
    CHECK(!e->keep == (layer || tied), "keep %d", e->keep);
    CHECK((e->keep == NBF_KEEP_ROUTER) == is(g, "role", "router"), "keep %d", e->keep);
    CHECK(e->output_layer || !(tied || is(g, "role", "output")), "it is the output layer");
}

/* As next_case, with `*model` the case's family, which is destroyed after the last one. */
static bool next_tensor(golden *g, const char *column, nbf_model **model) {
    const bool more = next_case(g);
    if (more && is(g, "config", "-")) return true;
    nbf_model_destroy(*model);
    *model = more ? open_family(*g, column) : NULL;
    return more;
}

static void families_of_transformers(UNUSED_STATE) {
    nbf_model *model = NULL;
    int families = 0;
    for (golden g = open_golden_table("roles"); next_tensor(&g, "name", &model);) {
        families += !is(&g, "config", "-");
        const nbf_model_entry e = entry_named(model, golden_text(&g, "name"));
        check_role(&g, &e);
        CHECK(e.orientation == (is(&g, "lies", "KN") ? NBF_KN : NBF_NK), "%s",
              e.orientation_reason);
    }
    assert_true(families >= 50);
}

static void the_same_under_the_names_of_gguf(UNUSED_STATE) {
    nbf_model *model = NULL;
    int checked = 0;
    for (golden g = open_golden_table("roles"); next_tensor(&g, "gguf", &model);) {
        if (is(&g, "gguf", "-")) continue;
        const nbf_model_entry e = entry_named(model, golden_text(&g, "gguf"));
        check_role(&g, &e);
        checked++;
    }
    assert_true(checked >= 150);
}

/* Of the first tensor. Its pointers are stale. */
static nbf_model_entry first_of(const char *config, const char *tensors) {
    nbf_model *model = open_checkpoint(config, tensors);
    nbf_model_entry e = NBF_INIT(nbf_model_entry);
    OK(nbf_model_describe(model, 0, &e, &error));
    nbf_model_destroy(model);
    return e;
}

static void assert_kept(nbf_keep keep, const char *config, const char *tensors) {
    const nbf_keep actual = first_of(config, tensors).keep;
    CHECK(actual == keep, "keep %d, not %d", actual, keep);
}

#define LAYER "a.q_proj.weight F16 8,8"

static void doubtful_tensors_are_kept(UNUSED_STATE) {
    assert_kept(NBF_KEEP_NONE, NULL, LAYER);
    assert_kept(NBF_KEEP_UNKNOWN, NULL, "a.novel.weight F16 8,8");
    assert_kept(NBF_KEEP_UNKNOWN, NULL, "a.q_proj.lora_A.weight F16 8,8");
    assert_kept(NBF_KEEP_UNKNOWN, NULL, "text_projection F16 8,8");
    assert_kept(NBF_KEEP_UNKNOWN, NULL, "visual.proj F16 8,8");
    assert_kept(NBF_KEEP_VECTOR, NULL, "a.experts.down_proj_bias F16 8,8");
    assert_kept(NBF_KEEP_NO_MATRIX, NULL, "a.in_proj.weight F16 8,8,1");
    assert_kept(NBF_KEEP_ROUTER, NULL, "a.router.out_proj.weight F16 8,8");
    assert_kept(NBF_KEEP_TABLE, NULL, "a.position_ids I64 1,8");
    assert_kept(NBF_KEEP_PART, NULL, "a.q_proj.weight_scale_inv F32 8,8");
    assert_kept(NBF_KEEP_PART, NULL, LAYER ";a.q_proj.weight_scale F32 8,1");
}

static void a_quantized_model_keeps_its_floats(UNUSED_STATE) {
    const char *fp8 = "'quantization_config':{'quant_method':'fp8'}";
    assert_kept(NBF_KEEP_SPARED, fp8, LAYER ";b.weight F8_E4M3 8,8;b.weight_scale F32 1");
    assert_kept(NBF_KEEP_SPARED, NULL, LAYER ";b.weight I8 8,8;b.SCB F32 8");
    assert_kept(NBF_KEEP_SPARED, NULL, LAYER ";b.W_q U8 8,8;b.zero F32 8,1");
    assert_kept(NBF_KEEP_SPARED, NULL, LAYER ";b.weight F32 8,8;b.weight_scale F32 8,1");
    assert_kept(NBF_KEEP_SPARED, "'quantization_config':{'quant_method':'new'}", LAYER);
    assert_kept(NBF_KEEP_SPARED, NULL, "a.novel F16 8,8;b.weight I8 8,8");
    /* A model that was dequantized, and kept its configuration. */
    assert_kept(NBF_KEEP_NONE, fp8, LAYER ";a.mask U8 8,8");
}

static void assert_experts(nbf_orientation orientation, const char *config, const char *tensors) {
    const nbf_model_entry e = first_of(config, tensors);
    CHECK(e.role == NBF_ROLE_LINEAR && !e.keep && e.orientation == orientation, "keep %d, lies %d",
          e.keep, e.orientation);
}

#define GATED "experts.gate_up_proj F16 "
#define DOWN "experts.down_proj F16 "

static void experts_lie_as_shapes_or_family_say(UNUSED_STATE) {
    assert_experts(NBF_NK, "'model_type':'qwen3_moe'", GATED "2,8,8");
    assert_experts(NBF_KN, "'text_config':{'model_type':'llama4_text'}", GATED "2,8,8");
    assert_experts(NBF_NK, "'model_type':'gpt_oss'", "experts.down_proj.weight F16 2,8,8");
    assert_experts(NBF_KN, NULL, GATED "2,8,8;" DOWN "2,4,8");
    assert_experts(NBF_NK, "'model_type':'gpt_oss'", DOWN "2,8,8;" GATED "2,16,8");
    assert_experts(NBF_KN, "'hidden_size':8", GATED "2,8,6");
    assert_experts(NBF_NK, "'hidden_size':8", DOWN "2,8,6");
    assert_kept(NBF_KEEP_ORIENTATION, "'model_type':'new','hidden_size':8", GATED "2,8,8");
    assert_kept(NBF_KEEP_ORIENTATION, "'model_type':'mixtral','hidden_size':8", GATED "2,8,6");
}

/* The first tensor of "m" gives no weights until the caller says how it lies. */
static void assert_orientation_is_asked(const char *config, const char *tensors) {
    const nbf_model_options mirrored = {sizeof mirrored, true, NBF_KN, NULL};
    nbf_model *model = open_checkpoint(config, tensors);
    nbf_model_entry e = NBF_INIT(nbf_model_entry);
    nbf_weights *weights = NULL;
    REFUSED(nbf_model_weights(model, 0, &weights, &error), NBF_UNSUPPORTED, "orientation");
    nbf_model_destroy(model);
    model = open_with("m", &mirrored);
    OK(nbf_model_weights(model, 0, &weights, &error));
    OK(nbf_model_describe(model, 0, &e, &error));
    assert_int_equal(e.orientation, NBF_KN);
    nbf_weights_destroy(weights);
    nbf_model_destroy(model);
}

#define SQUARE "a.c_proj.weight F16 8,8"

static void an_orientation_is_never_guessed(UNUSED_STATE) {
    const char *both = "a.c_fc.weight F16 8,32;b.c_fc.weight F16 32,8";
    assert_orientation_is_asked(NULL, SQUARE);
    assert_orientation_is_asked("'model_type':'gpt2'", text_of(SQUARE ";%s", both));
    assert_int_equal(first_of(NULL, both).orientation, NBF_KN);
    assert_int_equal(first_of(NULL, SQUARE ";a.c_fc.weight F16 8,32").orientation, NBF_KN);
    assert_orientation_is_asked("'hidden_size':8", LAYER ";a.up_proj.weight F16 8,32");
    assert_kept(NBF_KEEP_NONE, "'hidden_size':8",
                LAYER ";a.up_proj.weight F16 8,4;b.down_proj.weight F16 8,32");
    assert_orientation_is_asked(NULL, "experts.up_proj F8_E4M3 2,8,8;experts.up_proj_scale F32 1");
    assert_orientation_is_asked(
        "'quantization_config':{'quant_method':'gptq'}",
        "c_proj.qweight I32 4,32;c_proj.scales F16 1,32;c_proj.qzeros I32 1,4");
}

static void mirrored_experts_give_their_features_as_rows(UNUSED_STATE) {
    enum { E = 2, K = 4, N = 6 };
    uint8_t data[E * K * N + sizeof(float)];
    const float scale = 0.5f;
    for (int i = 0; i < E * K * N; i++) data[i] = (uint8_t)(8 + i);
    memcpy(data + E * K * N, &scale, sizeof scale);
    write_text("config.json", json_of("{'model_type':'llama4'}"));
    write_safetensors(
        "m",
        "{'experts.up_proj':{'dtype':'F8_E4M3','shape':[2,4,6],'data_offsets':[0,48]},"
        "'experts.up_proj_scale':{'dtype':'F32','shape':[],'data_offsets':[48,52]}}",
        data, sizeof data);
    nbf_model *model = open_model("m");
    const nbf_tensor stack = tensor_named(model, "experts.up_proj");
    const float *values = dequantized(&stack);
    float rows[E * N][K], expected[E * N][K];
    for (int i = 0; i < E * K * N; i++) expected[i / (K * N) * N + i % N][i / N % K] = values[i];
    nbf_weights *w = NULL;
    OK(nbf_model_weights(model, 0, &w, &error));
    OK(nbf_weights_read_rows(w, 0, E * N, NBF_F32, rows, sizeof rows, &error));
    assert_same_floats(rows[0], expected[0], E * N * K);
    nbf_weights_destroy(w);
    nbf_model_destroy(model);
}

static nbf_role role_in_gguf(const char *architecture, const char *key) {
    start_gguf(3, 1, 2);
    put_text_key("general.architecture", architecture);
    put_number_key(key, 1);
    put_tensor("token_embd.weight", 8, 0, 0);
    nbf_model *model = open_model(saved("m.gguf", 32));
    const nbf_role role = entry_named(model, "token_embd.weight").role;
    nbf_model_destroy(model);
    return role;
}

static void ties_need_a_model_that_predicts_tokens(UNUSED_STATE) {
    const nbf_role tied = NBF_ROLE_TIED_EMBEDDING, untied = NBF_ROLE_EMBEDDING;
    assert_int_equal(role_in_gguf("llama", "llama.block_count"), tied);
    assert_int_equal(role_in_gguf("nomic-bert", "nomic-bert.block_count"), untied);
    assert_int_equal(role_in_gguf("qwen3", "qwen3.pooling_type"), untied);
    assert_int_equal(first_of(NULL, "embeddings.word_embeddings.weight F16 8,4").role, untied);
    assert_int_equal(first_of(NULL, "backbone.embedding.weight F16 8,4").role, tied);
    assert_int_equal(first_of(NULL, "a.wte.weight F16 8,4;b.wte.weight F16 8,4").role, untied);
    assert_int_equal(
        first_of("'text_config':{'tie_word_embeddings':false}", "wte.weight F16 8,4").role, untied);
}

int main(void) {
    const struct CMUnitTest tests[] = {FILE_TEST(families_of_transformers),
                                       FILE_TEST(the_same_under_the_names_of_gguf),
                                       FILE_TEST(doubtful_tensors_are_kept),
                                       FILE_TEST(a_quantized_model_keeps_its_floats),
                                       FILE_TEST(experts_lie_as_shapes_or_family_say),
                                       FILE_TEST(an_orientation_is_never_guessed),
                                       FILE_TEST(mirrored_experts_give_their_features_as_rows),
                                       FILE_TEST(ties_need_a_model_that_predicts_tokens)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Reading safetensors files, whole and damaged, and judging their tensors' roles. */
#include "tests/support/models.h"

static void unaligned_tensors_are_read_in_place(UNUSED_STATE) {
    const uint8_t *data = random_stream(NBF_U8, 33, 0);
    write_safetensors(
        "m",
        "{'w':{'dtype':'BF16','shape':[2,3],'data_offsets':[1,13]},'__metadata__':{'a':'b'},"
        "'flag':{'dtype':'BOOL','shape':[],'data_offsets':[0,1]},"
        "'new':{'dtype':'F5','shape':[32],'data_offsets':[13,33]},"
        "'none':{'dtype':'F32','shape':[0,4],'data_offsets':[13,13]}}  ",
        data, 33);
    nbf_model *model = NULL;
    nbf_tensor t = NBF_INIT(nbf_tensor);
    OK(nbf_model_open("m", NULL, &model, &error));
    assert_int_equal(nbf_model_count(model), 4);
    REFUSED(nbf_model_tensor(model, 3, &t, &error), NBF_UNSUPPORTED,
            "m: tensor new: nibfold does not read type F5");
    REFUSED(nbf_model_tensor(model, 4, &t, &error), NBF_INVALID, "entry 4");
    OK(nbf_model_tensor(model, 1, &t, &error));
    assert_true(t.type == NBF_BF16 && t.rank == 2 && t.shape[1] == 3);
    assert_memory_equal(t.data, data + 1, 12);
    nbf_model_destroy(model);
}

static void bad_header(const char *header, nbf_status status, const char *words) {
    write_safetensors("bad", header, NULL, 16);
    assert_model_refused("bad", status, words);
}

static void bad_tensor(const char *shape, const char *offsets, const char *words) {
    bad_header(text_of("{'a\\u001b':{'dtype':'F32','shape':%s,'data_offsets':%s}}", shape, offsets),
               NBF_INVALID, text_of("bad: tensor a\\x1b: %s", words));
}

static void damage_is_named(UNUSED_STATE) {
    assert_model_refused("bad", NBF_IO, "bad: No such file");
    write_text("bad", "");
    assert_model_refused("bad", NBF_INVALID, "bad: the file is empty");
    write_text("bad", "version https://git-lfs.github.com/spec/v1\noid sha256:00\n");
    assert_model_refused("bad", NBF_INVALID, "Git LFS pointer");
    write_file("bad", "\xff\0\0\0\0\0\0\0{}", 10);
    assert_model_refused("bad", NBF_INVALID, "claims 255 bytes, but the file has 10");
    write_file("bad", "\0\0\0\0\0\0\0\x7f{}", 10);
    assert_model_refused("bad", NBF_UNSUPPORTED, "more than the limit");
    bad_header("{'a':", NBF_INVALID, "bad JSON");
    bad_header("{'a':{},'a':{}}", NBF_INVALID, "duplicate");
    bad_header("{'a':3}", NBF_INVALID, "tensor a: it has no dtype");
    bad_header(text_of("{'a':%s", (char *)memset(scratch(101), '[', 100)), NBF_UNSUPPORTED,
               "limit of 64");
    bad_header("{'a':{'dtype':'U8','shape':[1,1,1,1,1,1,1,1,1],'data_offsets':[0,1]}}",
               NBF_UNSUPPORTED, "rank 9");
    bad_header("{'a':{'dtype':'U8','shape':[8],'data_offsets':[0,8]},'b':{'dtype':'U8','shape':[8],"
               "'data_offsets':[7,15]}}",
               NBF_INVALID, "overlaps tensor a");
    bad_tensor("[5]", "[0,20]", "it ends at byte");
    bad_tensor("[3]", "[0,16]", "F32 of shape [3] takes 12 bytes, not 16");
    bad_tensor("[-4]", "[0,16]", "axis 0");
    bad_tensor("[4]", "[16,0]", "data_offsets run backwards");
    bad_tensor("[4]", "[0]", "data_offsets is not two");
    bad_tensor("[4294967296,4294967296]", "[0,0]", "shape [4294967296, 4294967296] overflows");
}

static nbf_model *open_gpt(const char *config, const char *attention_shape,
                           const nbf_model_options *options) {
    if (config) write_text("config.json", json_of(config));
    write_safetensors(
        "m",
        text_of("{'wte.weight':{'dtype':'F16','shape':[5,2],'data_offsets':[0,20]},"
                "'wpe.weight':{'dtype':'F16','shape':[3,2],'data_offsets':[20,32]},"
                "'h.0.attn.c_attn.weight':{'dtype':'F16','shape':%s,'data_offsets':[32,56]},"
                "'h.0.attn.c_proj.weight':{'dtype':'F16','shape':[2,2],'data_offsets':[56,64]}}",
                attention_shape),
        NULL, 64);
    nbf_model *model = NULL;
    OK(nbf_model_open("m", options, &model, &error));
    return model;
}

static void assert_square_layer(nbf_model *model, nbf_orientation orientation, const char *reason,
                                nbf_role embedding) {
    const nbf_model_entry e = entry_named(model, "h.0.attn.c_proj.weight");
    CHECK(e.role == NBF_ROLE_LINEAR && e.orientation == orientation &&
              strstr(e.orientation_reason, reason),
          "%s", e.orientation_reason);
    assert_int_equal(entry_named(model, "wte.weight").role, embedding);
    assert_int_equal(entry_named(model, "wte.weight").orientation, NBF_NK);
    assert_int_equal(entry_named(model, "wpe.weight").role, NBF_ROLE_EMBEDDING);
    nbf_model_destroy(model);
}

static void orientation_comes_from_config_names_and_shapes(UNUSED_STATE) {
    const nbf_model_options forced = {
        .size = sizeof forced, .force_orientation = true, .orientation = NBF_NK};
    const nbf_role tied = NBF_ROLE_TIED_EMBEDDING;
    assert_square_layer(open_gpt(NULL, "[2,6]", NULL), NBF_KN, "shape of c_attn", tied);
    assert_square_layer(open_gpt("{'model_type':'gpt2'}", "[2,6]", NULL), NBF_KN, "Conv1D", tied);
    assert_square_layer(
        open_gpt("\xef\xbb\xbf{\r\n'model_type':'gpt2','limit':[-Infinity,NaN]\r\n}\r\n", "[2,6]",
                 NULL),
        NBF_KN, "Conv1D", tied);
    assert_square_layer(open_gpt("{'model_type':'gpt2'}", "[6,2]", NULL), NBF_NK, "shape of c_attn",
                        tied);
    assert_square_layer(open_gpt("{'model_type':'gpt2'}", "[2,6]", &forced), NBF_NK, "caller",
                        tied);
    assert_square_layer(
        open_gpt("{'model_type':'gpt_bigcode','tie_word_embeddings':false}", "[6,2]", NULL), NBF_NK,
        "nn.Linear", NBF_ROLE_EMBEDDING);
    write_text("config.json", "{\n\"model_type\": gpt2}");
    nbf_model *model = NULL;
    REFUSED(nbf_model_open("m", NULL, &model, &error), NBF_INVALID,
            "config.json: bad JSON at line 2");
}

int main(void) {
    const struct CMUnitTest tests[] = {FILE_TEST(unaligned_tensors_are_read_in_place),
                                       FILE_TEST(damage_is_named),
                                       FILE_TEST(orientation_comes_from_config_names_and_shapes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

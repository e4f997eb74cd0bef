/* Packed weights on disk. */
#include "tests/support/models.h"
#include "tests/support/products.h"

enum { KINDS = 7 };

/* One weight for each layout and plane of the format. These and the seed must never change, since
 * they are what data/version-1.safetensors holds. */
static nbf_tensor sample(int kind) {
    set_seed((uint64_t)kind);
    const nbf_type types[KINDS] = {NBF_I4, NBF_U4, NBF_U8, NBF_BF16, NBF_I4, NBF_I8, NBF_U4};
    const int64_t blocks[KINDS] = {32, 16, 0, 0, 5, 5, 1};
    nbf_tensor t = random_weight(types[kind], kind == 6 ? 32 : 19, 41, blocks[kind]);
    if (kind == 1) add_offsets(&t, NBF_OFFSET_SUBTRACTED, NBF_U4);
    if (kind == 1) add_order(&t, 1);
    if (kind == 2) add_offsets(&t, NBF_OFFSET_ADDED, NBF_F32);
    if (kind == 6) t.scale.block[0] = 16;
    if (kind == 6) t.scale.bytes = byte_count(NBF_F16, 2 * 41);
    return t;
}

static nbf_orientation orientation_of(int kind) { return kind >= 5 ? NBF_KN : NBF_NK; }

static void write_samples(const char *path) {
    const nbf_model_entry flags = {.size = sizeof flags,
                                   .name = "flags",
                                   .format = "BOOL",
                                   .rank = 1,
                                   .shape = {3},
                                   .array = "\1\0\1",
                                   .bytes = 3};
    nbf_writer *writer = NULL;
    OK(nbf_writer_create(path, &writer, &error));
    OK(nbf_writer_add_array(writer, &flags, &error));
    for (int kind = 0; kind < KINDS; kind++) {
        const nbf_tensor t = sample(kind);
        const nbf_model_entry e = {.size = sizeof e,
                                   .name = text_of("w%d", kind),
                                   .role = NBF_ROLE_LINEAR,
                                   .orientation = orientation_of(kind)};
        nbf_weights *w = pack(&t, e.orientation);
        OK(nbf_writer_add_weights(writer, &e, w, &error));
        REFUSED(nbf_writer_add_weights(writer, &e, w, &error), NBF_INVALID, "name is taken");
        nbf_weights_destroy(w);
    }
    OK(nbf_writer_commit(writer, &error));
    REFUSED(nbf_writer_commit(writer, &error), NBF_INVALID, "has committed");
    nbf_writer_destroy(writer);
}

static void check_samples(const char *path) {
    nbf_model *model = open_model(path);
    assert_int_equal(nbf_model_count(model), KINDS + 1);
    const uint8_t *mapped = entry_named(model, "flags").array;
    assert_memory_equal(mapped, "\1\0\1", 3);
    for (int kind = 0; kind < KINDS; kind++) {
        const char *name = text_of("w%d", kind);
        in_case("%s", name);
        const nbf_tensor t = sample(kind),
                         as_rows = orientation_of(kind) == NBF_KN ? mirrored(&t) : t;
        assert_entry_equals(model, name, &t);
        nbf_weights *w = NULL;
        OK(nbf_model_weights(model, index_named(model, name), &w, &error));
        assert_true(!w->owned && w->packed > mapped && w->packed < mapped + 20000 &&
                    (uintptr_t)w->packed % NBF_ALIGNMENT == 0);
        nbf_model_evict(model);
        check_all_kernels(&as_rows, w,
                          args_for(random_stream(NBF_F32, w->k, 1), 1, NBF_PRECISION_INT8));
        nbf_weights_destroy(w);
    }
    nbf_model_destroy(model);
}

static void version_1_still_opens(UNUSED_STATE) {
    check_samples(TESTS_DIR "/data/version-1.safetensors");
}

static void assert_same_file(const char *written_path, const char *stored_path) {
    const contents written = read_file(written_path), stored = read_file(stored_path);
    assert_int_equal(written.bytes, stored.bytes);
    assert_memory_equal(written.data, stored.data, stored.bytes);
}

static void every_cpu_writes_the_same_bytes(UNUSED_STATE) {
    write_samples("m");
    assert_same_file("m", TESTS_DIR "/data/version-1.safetensors");
}

#define GRID(entries, rows, columns) \
    { \
        .type = (entries), .block = {(rows), (columns) } \
    }

// clang-format off
/* The same for version 2 of the weights, and data/version-2.safetensors. */
static const struct {
    nbf_orientation orientation;
    bool interleaved, ordered;
    nbf_tensor description;
} compact_samples[] = {
    {NBF_NK, true, false, {.type = NBF_U1, .scale = GRID(NBF_F16, 1, 32)}},
    {NBF_NK, true, false, {.type = NBF_U2, .scale = GRID(NBF_U4, 1, 16),
        .offset = GRID(NBF_U4, 1, 16),
        .offset_kind = NBF_OFFSET_ADDED, .super_scale = GRID(NBF_F16, 1, 32),
        .super_offset = GRID(NBF_F16, 1, 32)}},
    {NBF_NK, true, true, {.type = NBF_U3, .scale = GRID(NBF_BF16, 1, 16),
        .offset = GRID(NBF_U3, 1, 16),
        .offset_kind = NBF_OFFSET_SUBTRACTED}},
    {NBF_KN, true, false, {.type = NBF_I5, .scale = GRID(NBF_F32, 16, 1)}},
    {NBF_NK, true, false, {.type = NBF_I6, .scale = GRID(NBF_I8, 1, 16),
        .super_scale = GRID(NBF_F16, 1, 0)}},
    {NBF_NK, true, false, {.type = NBF_I7, .scale = GRID(NBF_GGUF_E4M3, 1, 16)}},
    {NBF_NK, true, false, {.type = NBF_U4, .scale = GRID(NBF_GGUF_E8M0, 1, 32),
        .table = GRID(NBF_I8, 0, 0)}},
    {NBF_NK, true, false, {.type = NBF_U2, .table = GRID(NBF_F16, 8, 32)}},
    {NBF_NK, true, false, {.type = NBF_F4_E2M1, .scale = GRID(NBF_F8_E8M0, 1, 32)}},
    {NBF_NK, true, false, {.type = NBF_F8_E4M3}},
    {NBF_NK, true, false, {.type = NBF_F8_E5M2, .scale = GRID(NBF_F32, 8, 32)}},
    {NBF_NK, false, true, {.type = NBF_I3, .scale = GRID(NBF_F8_E4M3, 2, 5)}},
    {NBF_KN, false, false, {.type = NBF_U3, .table = GRID(NBF_F32, 0, 0), .vector_length = 2,
        .vector_axis = 1}},
    {NBF_NK, true, false, {.type = NBF_U2, .shape = {0, 512}, .scale = GRID(NBF_U4, 1, 16),
        .offset = GRID(NBF_U4, 1, 16), .offset_kind = NBF_OFFSET_ADDED,
        .super_scale = GRID(NBF_F16, 1, 256), .super_offset = GRID(NBF_F16, 1, 256)}},
};
// clang-format on

/* With bit 6 of each byte clear, a float of any type is finite. */
static const void *finite_noise(nbf_type type, int64_t count) {
    const bool floats = type <= NBF_BF16 || (type > NBF_F4_E2M1);
    uint8_t *bytes = scratch(byte_count(type, count));
    for (size_t i = 0; i < byte_count(type, count); i++)
        bytes[i] = (uint8_t)(random_bits() & (floats ? 0xbf : 0xff));
    return bytes;
}

static nbf_tensor compact_sample(size_t kind) {
    set_seed(kind);
    nbf_tensor t = compact_samples[kind].description;
    nbf_grid *const grids[] = GRIDS_OF(&t);
    t.size = sizeof t;
    t.rank = 2;
    t.shape[0] = 19;
    if (!t.shape[1]) t.shape[1] = 42;
    t.data = finite_noise(t.type, element_count(&t));
    for (size_t i = 0; i < NBF_COUNT(grids); i++)
        if (grids[i]->type)
            grids[i]->data = finite_noise(grids[i]->type, entry_count(&t, grids[i]));
    if (compact_samples[kind].ordered) add_order(&t, 1);
    return t;
}

static void version_2_opens(UNUSED_STATE) {
    nbf_model *model = open_model(TESTS_DIR "/data/version-2.safetensors");
    assert_int_equal(nbf_model_count(model), NBF_COUNT(compact_samples));
    for (size_t kind = 0; kind < NBF_COUNT(compact_samples); kind++) {
        const char *name = text_of("w%zu", kind);
        in_case("%s", name);
        const nbf_tensor t = compact_sample(kind);
        nbf_weights *w = NULL;
        assert_entry_equals(model, name, &t);
        assert_string_equal(entry_named(model, name).format,
                            text_of("nibfold-%s", nbf_type_name(t.type)));
        OK(nbf_model_weights(model, index_named(model, name), &w, &error));
        assert_memory_equal(w->packed, "nibfold\0\2", 9);
        assert_true(!w->owned && w->interleaved == compact_samples[kind].interleaved);
        nbf_weights_destroy(w);
    }
    nbf_model_destroy(model);
}

static void every_cpu_writes_the_same_version_2(UNUSED_STATE) {
    nbf_writer *writer = NULL;
    OK(nbf_writer_create("m", &writer, &error));
    for (size_t kind = 0; kind < NBF_COUNT(compact_samples); kind++) {
        const nbf_tensor t = compact_sample(kind);
        const nbf_model_entry e = {.size = sizeof e,
                                   .name = text_of("w%zu", kind),
                                   .role = NBF_ROLE_LINEAR,
                                   .orientation = compact_samples[kind].orientation};
        nbf_weights *w = pack(&t, e.orientation);
        OK(nbf_writer_add_weights(writer, &e, w, &error));
        nbf_weights_destroy(w);
    }
    OK(nbf_writer_commit(writer, &error));
    nbf_writer_destroy(writer);
    assert_same_file("m", TESTS_DIR "/data/version-2.safetensors");
}

static void change(const contents *file, const char *from, const char *to, size_t length) {
    uint8_t *copy = shifted(file->data, file->bytes, 0), *at = copy;
    while (memcmp(at, from, length) != 0) assert_true(++at + length < copy + file->bytes);
    memcpy(at, to, length);
    write_file("m", copy, file->bytes);
}

static void assert_first_weight_refused(nbf_status status, const char *words) {
    nbf_model *model = open_model("m");
    nbf_weights *w = NULL;
    REFUSED(nbf_model_weights(model, index_named(model, "w0"), &w, &error), status, words);
    assert_int_equal(tensor_named(model, "w1").type, NBF_U4);
    nbf_model_destroy(model);
}

static void wrong_versions_and_records_are_named(UNUSED_STATE) {
    const contents file = read_file(TESTS_DIR "/data/version-1.safetensors");
    change(&file, "\"nibfold\":\"1\"", "\"nibfold\":\"7\"", 13);
    assert_model_refused("m", NBF_UNSUPPORTED, "m: packed file version 7");
    change(&file, "nibfold\0\1", "nibfold\0\3", 9);
    assert_first_weight_refused(NBF_UNSUPPORTED, "m: tensor w0: packed format version 3");
    change(&file, "1 0 19 41", "1 0 41 19", 9);
    assert_first_weight_refused(NBF_INVALID,
                                "shape [41, 19] does not fit weights with N 19 and K 41");
    change(&file, "1 0 19 41", "1 0 19 4x", 9);
    assert_first_weight_refused(NBF_INVALID, "record \"1 0 19 4x\" is damaged");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(version_1_still_opens), FILE_TEST(every_cpu_writes_the_same_bytes),
        FILE_TEST(every_cpu_writes_the_same_version_2), TEST(version_2_opens),
        FILE_TEST(wrong_versions_and_records_are_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

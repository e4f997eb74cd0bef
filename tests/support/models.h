/* Looking into models by name. */
#ifndef NBF_TESTS_MODELS_H
#define NBF_TESTS_MODELS_H

#include "tests/support/files.h"
#include "tests/support/tensors.h"

NBF_INLINE nbf_model *open_with(const char *path, const nbf_model_options *options) {
    nbf_model *model = NULL;
    OK(nbf_model_open(path, options, &model, &error));
    return model;
}

NBF_INLINE nbf_model *open_model(const char *path) { return open_with(path, NULL); }

NBF_INLINE void assert_model_refused(const char *path, nbf_status status, const char *words) {
    nbf_model *model = NULL;
    REFUSED(nbf_model_open(path, NULL, &model, &error), status, words);
    assert_null(model);
}

NBF_INLINE size_t index_named(const nbf_model *model, const char *name) {
    size_t index = 0;
    OK(nbf_model_find(model, name, &index, &error));
    return index;
}

NBF_INLINE nbf_model_entry entry_named(const nbf_model *model, const char *name) {
    nbf_model_entry entry = NBF_INIT(nbf_model_entry);
    OK(nbf_model_describe(model, index_named(model, name), &entry, &error));
    return entry;
}

static inline void assert_entry_refused(const nbf_model *model, const char *name, nbf_status status,
                                        const char *words) {
    nbf_tensor t = NBF_INIT(nbf_tensor);
    nbf_weights *weights = NULL;
    REFUSED(nbf_model_tensor(model, index_named(model, name), &t, &error), status, words);
    REFUSED(nbf_model_weights(model, index_named(model, name), &weights, &error), status, words);
}

/* In scratch memory. */
NBF_INLINE nbf_tensor tensor_named(const nbf_model *model, const char *name) {
    nbf_tensor t = NBF_INIT(nbf_tensor);
    OK(nbf_model_tensor(model, index_named(model, name), &t, &error));
    return into_scratch(&t);
}

static inline void assert_entry_equals(const nbf_model *model, const char *name,
                                       const nbf_tensor *expected) {
    const nbf_tensor t = tensor_named(model, name);
    const nbf_model_entry entry = entry_named(model, name);
    assert_string_equal(NBF_SHAPE_TEXT(&t), NBF_SHAPE_TEXT(expected));
    assert_string_equal(NBF_SHAPE_TEXT(&entry), NBF_SHAPE_TEXT(expected));
    assert_int_equal(entry.type, t.type);
    assert_same_floats(dequantized(&t), values_of(expected), element_count(expected));
}

#endif

/* The module, and the library's enums as dictionaries from names to numbers. */
#include "python/native/native.h"

typedef struct entry {
    const char *table, *name;
    long value;
} entry;

static const entry entries[] = {
    {"OFFSET_KINDS", "subtracted", NBF_OFFSET_SUBTRACTED},
    {"OFFSET_KINDS", "added", NBF_OFFSET_ADDED},
    {"COREML_OPS", "affine", NBF_COREML_AFFINE},
    {"COREML_OPS", "blockwise", NBF_COREML_BLOCKWISE},
    {"COREML_OPS", "lut", NBF_COREML_LUT},
    {"SHAPE_OPS", "transpose", NBF_TRANSPOSE},
    {"SHAPE_OPS", "expand_dims", NBF_EXPAND_DIMS},
    {"SHAPE_OPS", "squeeze", NBF_SQUEEZE},
    {"SHAPE_OPS", "squeeze_all", NBF_SQUEEZE_ALL},
    {"SHAPE_OPS", "reshape", NBF_RESHAPE},
    {"DIALECTS", "numpy", NBF_DIALECT_NUMPY},
    {"DIALECTS", "coreml", NBF_DIALECT_COREML},
    {"DIALECTS", "coreml-ios16", NBF_DIALECT_COREML_IOS16},
    {"DIALECTS", "onnx", NBF_DIALECT_ONNX},
    {"ORIENTATIONS", "nk", NBF_NK},
    {"ORIENTATIONS", "kn", NBF_KN},
};

static const entry cache_types[] = {
    {"CACHE_TYPES", "f32", NBF_CACHE_F32},       {"CACHE_TYPES", "f16", NBF_CACHE_F16},
    {"CACHE_TYPES", "bf16", NBF_CACHE_BF16},     {"CACHE_TYPES", "q8_0", NBF_CACHE_Q8_0},
    {"CACHE_TYPES", "q4_0", NBF_CACHE_Q4_0},     {"CACHE_TYPES", "q4_1", NBF_CACHE_Q4_1},
    {"CACHE_TYPES", "q5_0", NBF_CACHE_Q5_0},     {"CACHE_TYPES", "q5_1", NBF_CACHE_Q5_1},
    {"CACHE_TYPES", "iq4_nl", NBF_CACHE_IQ4_NL},
};

static bool add_entry(PyObject *module, entry e) {
    PyObject *table = PyDict_GetItemString(PyModule_GetDict(module), e.table);
    table = table ? Py_NewRef(table) : PyDict_New();
    PyObject *value = table ? PyLong_FromLong(e.value) : NULL;
    const bool added = value && !PyDict_SetItemString(table, e.name, value) &&
                       !PyModule_AddObjectRef(module, e.table, table);
    Py_XDECREF(value);
    Py_XDECREF(table);
    return added;
}

static bool fill(PyObject *module) {
    bool ok = !PyModule_AddFunctions(module, tensor_methods) &&
              !PyModule_AddFunctions(module, weights_methods) &&
              !PyModule_AddFunctions(module, matmul_methods) &&
              !PyModule_AddFunctions(module, attention_methods) &&
              !PyModule_AddFunctions(module, thread_methods) &&
              !PyModule_AddFunctions(module, torch_methods) &&
              !PyModule_AddFunctions(module, graph_methods) &&
              !PyModule_AddIntConstant(module, "MAX_LAYERS", NBF_MAX_LAYERS) &&
              !PyModule_AddIntConstant(module, "MAX_HEAD_LENGTH", NBF_MAX_HEAD_LENGTH) &&
              !PyModule_AddStringConstant(module, "VERSION", nbf_version());
    for (size_t i = 0; ok && i < sizeof entries / sizeof *entries; i++)
        ok = add_entry(module, entries[i]);
    for (size_t i = 0, bytes = 0; ok && i < sizeof cache_types / sizeof *cache_types; i++) {
        nbf_gguf_size((int)cache_types[i].value, 1, (int64_t[]){32}, &bytes, NULL);
        ok = add_entry(module, cache_types[i]) &&
             add_entry(module, (entry){"BLOCK_BYTES", cache_types[i].name, (long)bytes});
    }
    for (nbf_type t = NBF_F32; ok && nbf_type_name(t); t++)
        ok = add_entry(module, (entry){"TYPES", nbf_type_name(t), t}) &&
             add_entry(module, (entry){"BITS", nbf_type_name(t), nbf_type_bits(t)});
    for (nbf_precision p = NBF_PRECISION_F32; ok && nbf_precision_name(p); p++)
        ok = add_entry(module, (entry){"PRECISIONS", nbf_precision_name(p), p});
    for (nbf_pass p = NBF_PASS_FOLD_DENSE; ok && nbf_pass_name(p); p++)
        ok = add_entry(module, (entry){"PASSES", nbf_pass_name(p), p});
    return ok;
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "nibfold._native",
                                     .m_size = -1};
    PyObject *module = PyModule_Create(&definition);
    if (module && !fill(module)) Py_CLEAR(module);
    return module;
}

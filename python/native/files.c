/* io.h, as the module nibfold._files. Text is given as bytes, since a file's need not be UTF-8. */
#include "python/native/native.h"

#include <nibfold/io.h>

static const char MODEL[] = "nibfold.model";

static int to_model(PyObject *handle, void *out) {
    *(void **)out = PyCapsule_GetPointer(handle, MODEL);
    return *(void **)out != NULL;
}

static void destroy_model(PyObject *capsule) {
    nbf_model_destroy(PyCapsule_GetPointer(capsule, MODEL));
}

static PyObject *open_accepting(const char *path, PyObject *names, const char **list,
                                int orientation) {
    for (Py_ssize_t i = 0; i < PyTuple_Size(names); i++)
        if (!PyArg_Parse(PyTuple_GetItem(names, i), "s", &list[i])) return NULL;
    const nbf_model_options options = {.size = sizeof options,
                                       .force_orientation = orientation >= 0,
                                       .orientation = orientation == NBF_KN ? NBF_KN : NBF_NK,
                                       .accept = list};
    nbf_model *model = NULL;
    if (WITHOUT_GIL(nbf_model_open(path, &options, &model, &failure)) != NBF_OK)
        return raise_failure();
    PyObject *owner = PyCapsule_New(model, MODEL, destroy_model);
    if (!owner) nbf_model_destroy(model);
    return owner;
}

METHOD(open_model) {
    const char *path = NULL;
    PyObject *names = NULL;
    int orientation = 0;
    if (!PyArg_ParseTuple(args, "yO!i", &path, &PyTuple_Type, &names, &orientation)) return NULL;
    const char **list = PyMem_Calloc((size_t)PyTuple_Size(names) + 1, sizeof *list);
    PyObject *model = list ? open_accepting(path, names, list, orientation) : PyErr_NoMemory();
    PyMem_Free(list);
    return model;
}

/* The rest take a model, and most an index. Past the end, an item of a list is None. */
static bool parse(PyObject *args, const nbf_model **model, size_t *index) {
    Py_ssize_t number = 0;
    if (!PyArg_ParseTuple(args, "O&|n", to_model, model, &number)) return false;
    *index = (size_t)number;
    return true;
}

METHOD(warning) {
    const nbf_model *model = NULL;
    size_t i = 0;
    return parse(args, &model, &i) ? Py_BuildValue("y", nbf_model_warning(model, i)) : NULL;
}

METHOD(attachment) {
    const nbf_model *model = NULL;
    size_t i = 0, bytes = 0;
    const void *data = NULL;
    if (!parse(args, &model, &i)) return NULL;
    const char *name = nbf_model_attachment_name(model, i);
    if (!name) Py_RETURN_NONE;
    if (nbf_model_attachment(model, name, &data, &bytes, &failure) != NBF_OK)
        return raise_failure();
    return Py_BuildValue("yN", name, from_memory(data, bytes));
}

METHOD(entry) {
    const nbf_model *model = NULL;
    size_t i = 0;
    nbf_model_entry e = NBF_INIT(nbf_model_entry);
    if (!parse(args, &model, &i)) return NULL;
    if (i >= nbf_model_count(model)) Py_RETURN_NONE;
    if (nbf_model_describe(model, i, &e, &failure) != NBF_OK) return raise_failure();
    return Py_BuildValue("yyNiiiyNN", e.name, e.format, from_lengths(e.shape, (size_t)e.rank),
                         (int)e.role, (int)e.orientation, (int)e.keep,
                         e.status == NBF_OK ? NULL : e.problem, PyBool_FromLong(e.packed),
                         from_memory(e.array, e.bytes));
}

METHOD(tensor) {
    const nbf_model *model = NULL;
    size_t i = 0;
    nbf_tensor t = NBF_INIT(nbf_tensor);
    if (!parse(args, &model, &i)) return NULL;
    return from_tensor(WITHOUT_GIL(nbf_model_tensor(model, i, &t, &failure)), &t);
}

METHOD(weights) {
    const nbf_model *model = NULL;
    size_t i = 0;
    nbf_weights *w = NULL;
    if (!parse(args, &model, &i)) return NULL;
    return from_weights(WITHOUT_GIL(nbf_model_weights(model, i, &w, &failure)), &w);
}

METHOD(verify) {
    const nbf_model *model = NULL;
    size_t none = 0;
    if (!parse(args, &model, &none)) return NULL;
    return from_status(WITHOUT_GIL(nbf_model_verify(model, &failure)));
}

METHOD(evict) {
    const nbf_model *model = NULL;
    size_t none = 0;
    if (!parse(args, &model, &none)) return NULL;
    nbf_model_evict(model);
    Py_RETURN_NONE;
}

/* The library bounds the nesting. */
static PyObject *from_metadata(const nbf_metadata *m) {
    switch (m->kind) {
    case NBF_METADATA_BOOLEAN: return PyBool_FromLong(m->integer != 0);
    case NBF_METADATA_INTEGER: return PyLong_FromLongLong(m->integer);
    case NBF_METADATA_REAL: return PyFloat_FromDouble(m->real);
    case NBF_METADATA_STRING:
        return PyUnicode_DecodeUTF8(m->text, (Py_ssize_t)m->count, "surrogateescape");
    case NBF_METADATA_ARRAY:
    case NBF_METADATA_OBJECT: break;
    default: Py_RETURN_NONE;
    }
    PyObject *all = m->kind == NBF_METADATA_ARRAY ? PyList_New(0) : PyDict_New();
    for (size_t i = 0; all && i < m->count; i++) {
        const nbf_metadata *item = nbf_metadata_item(m, i);
        PyObject *value = from_metadata(item);
        if (!value ||
            (item->key ? PyDict_SetItemString(all, item->key, value) : PyList_Append(all, value)))
            Py_CLEAR(all);
        Py_XDECREF(value);
    }
    return all;
}

METHOD(metadata) {
    const nbf_model *model = NULL;
    size_t none = 0;
    nbf_metadata *root = NULL;
    if (!parse(args, &model, &none)) return NULL;
    if (WITHOUT_GIL(nbf_model_metadata(model, NULL, &root, &failure)) != NBF_OK)
        return raise_failure();
    PyObject *tree = from_metadata(root);
    nbf_metadata_destroy(root);
    return tree;
}

PyMODINIT_FUNC PyInit__files(void);

PyMODINIT_FUNC PyInit__files(void) {
    static PyMethodDef methods[] = {
        {"open_model", open_model, METH_VARARGS, NULL}, {"warning", warning, METH_VARARGS, NULL},
        {"attachment", attachment, METH_VARARGS, NULL}, {"entry", entry, METH_VARARGS, NULL},
        {"tensor", tensor, METH_VARARGS, NULL},         {"weights", weights, METH_VARARGS, NULL},
        {"verify", verify, METH_VARARGS, NULL},         {"evict", evict, METH_VARARGS, NULL},
        {"metadata", metadata, METH_VARARGS, NULL},     {0},
    };
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "nibfold._files",
                                     .m_size = -1, .m_methods = methods};
    return PyModule_Create(&definition);
}

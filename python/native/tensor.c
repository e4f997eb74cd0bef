/* tensor.h, and the export to MatMulNBits. */
#include "python/native/native.h"

static PyObject *fold(PyObject *module, PyObject *args) {
    (void)module;
    nbf_tensor t, out = NBF_INIT(nbf_tensor);
    nbf_shape_op op = {0};
    nbf_error error = NBF_INIT(nbf_error);
    nbf_status status;
    if (!PyArg_ParseTuple(args, "O&|O&", to_tensor, &t, to_shape_op, &op)) return NULL;
    WITHOUT_GIL(status, nbf_fold(&t, &op, op.size ? 1 : 0, &out, &error));
    return from_tensor(status, &out, &error);
}

static PyObject *slice(PyObject *module, PyObject *args) {
    (void)module;
    nbf_tensor t, out = NBF_INIT(nbf_tensor);
    int axis = 0;
    long long first = 0, count = 0;
    nbf_error error = NBF_INIT(nbf_error);
    nbf_status status;
    if (!PyArg_ParseTuple(args, "O&iLL", to_tensor, &t, &axis, &first, &count)) return NULL;
    WITHOUT_GIL(status, nbf_slice(&t, axis, first, count, &out, &error));
    return from_tensor(status, &out, &error);
}

static PyObject *concat_in(PyObject *tuple, int axis, nbf_tensor *pieces, const nbf_tensor **list) {
    const Py_ssize_t count = PyTuple_Size(tuple);
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!to_tensor(PyTuple_GetItem(tuple, i), &pieces[i])) return NULL;
        list[i] = &pieces[i];
    }
    nbf_tensor out = NBF_INIT(nbf_tensor);
    nbf_error error = NBF_INIT(nbf_error);
    nbf_status status;
    WITHOUT_GIL(status, nbf_concat(list, (size_t)count, axis, &out, &error));
    return from_tensor(status, &out, &error);
}

static PyObject *concat(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *tuple = NULL;
    int axis = 0;
    if (!PyArg_ParseTuple(args, "O!i", &PyTuple_Type, &tuple, &axis)) return NULL;
    const size_t count = (size_t)PyTuple_Size(tuple);
    nbf_tensor *pieces = PyMem_Calloc(count, sizeof *pieces);
    const nbf_tensor **list = PyMem_Calloc(count, sizeof(void *));
    PyObject *result = pieces && list ? concat_in(tuple, axis, pieces, list) : PyErr_NoMemory();
    PyMem_Free(pieces);
    PyMem_Free(list);
    return result;
}

static PyObject *quantize(PyObject *module, PyObject *args) {
    (void)module;
    nbf_tensor dense, out = NBF_INIT(nbf_tensor);
    int type = 0, scale_type = 0, offset_kind = 0, search = 0;
    lengths block = {0};
    if (!PyArg_ParseTuple(args, "O&iiiO&p", to_tensor, &dense, &type, &scale_type, &offset_kind,
                          to_lengths, &block, &search))
        return NULL;
    nbf_quantize_options options = {.size = sizeof options,
                                    .type = (nbf_type)type,
                                    .scale_type = (nbf_type)scale_type,
                                    .offset_kind = (nbf_offset_kind)offset_kind,
                                    .search = search};
    memcpy(options.block, block.values, sizeof block.values);
    nbf_error error = NBF_INIT(nbf_error);
    nbf_status status;
    WITHOUT_GIL(status, nbf_quantize(&dense, &options, &out, &error));
    return from_tensor(status, &out, &error);
}

static PyObject *dequantize(PyObject *module, PyObject *args) {
    (void)module;
    nbf_tensor t;
    int type = 0;
    Py_buffer out;
    nbf_error error = NBF_INIT(nbf_error);
    nbf_status status;
    if (!PyArg_ParseTuple(args, "O&iw*", to_tensor, &t, &type, &out)) return NULL;
    WITHOUT_GIL(status, nbf_dequantize(&t, (nbf_type)type, out.buf, (size_t)out.len, &error));
    PyBuffer_Release(&out);
    return status == NBF_OK ? Py_NewRef(Py_None) : raise_error(&error);
}

static PyObject *from_coreml(PyObject *module, PyObject *args) {
    (void)module;
    int op = 0, axis = 0;
    nbf_tensor data, values, offset, out = NBF_INIT(nbf_tensor);
    if (!PyArg_ParseTuple(args, "iO&O&O&i", &op, to_tensor, &data, to_tensor, &values, to_tensor,
                          &offset, &axis))
        return NULL;
    const nbf_tensor *given = offset.type ? &offset : NULL;
    nbf_error error = NBF_INIT(nbf_error);
    const nbf_status status =
        op == NBF_COREML_LUT ? nbf_from_coreml_lut(&data, &values, axis, &out, &error)
        : op == NBF_COREML_AFFINE
            ? nbf_from_coreml_affine(&data, &values, given, axis, &out, &error)
            : nbf_from_coreml_blockwise(&data, &values, given, &out, &error);
    return from_tensor(status, &out, &error);
}

static PyObject *coreml_check(PyObject *module, PyObject *args) {
    (void)module;
    nbf_tensor t;
    int op = 0;
    nbf_error error = NBF_INIT(nbf_error);
    if (!PyArg_ParseTuple(args, "O&i", to_tensor, &t, &op)) return NULL;
    if (nbf_coreml_check(&t, (nbf_coreml_op)op, &error) != NBF_OK) return raise_error(&error);
    Py_RETURN_NONE;
}

static PyObject *export_matmulnbits(PyObject *module, PyObject *args) {
    (void)module;
    nbf_tensor t;
    nbf_foreign f = NBF_INIT(nbf_foreign);
    nbf_error error = NBF_INIT(nbf_error);
    nbf_status status;
    if (!PyArg_ParseTuple(args, "O&", to_tensor, &t)) return NULL;
    WITHOUT_GIL(status, nbf_export_matmulnbits(&t, &f, &error));
    if (status != NBF_OK) return raise_error(&error);
    PyObject *result = Py_BuildValue(
        "iLy#y#y#", f.bits, (long long)f.block, f.codes.data, (Py_ssize_t)f.codes.bytes,
        f.scales.data, (Py_ssize_t)f.scales.bytes, f.offsets.data, (Py_ssize_t)f.offsets.bytes);
    nbf_foreign_release(&f);
    return result;
}

PyMethodDef tensor_methods[] = {
    {"fold", fold, METH_VARARGS, NULL},
    {"slice", slice, METH_VARARGS, NULL},
    {"concat", concat, METH_VARARGS, NULL},
    {"quantize", quantize, METH_VARARGS, NULL},
    {"dequantize", dequantize, METH_VARARGS, NULL},
    {"from_coreml", from_coreml, METH_VARARGS, NULL},
    {"coreml_check", coreml_check, METH_VARARGS, NULL},
    {"export_matmulnbits", export_matmulnbits, METH_VARARGS, NULL},
    {0},
};

/* tensor.h, the import of GGUF, and the export to MatMulNBits. */
#include "python/native/native.h"

METHOD(fold) {
    nbf_tensor t, out = NBF_INIT(nbf_tensor);
    nbf_shape_op op = {0};
    if (!PyArg_ParseTuple(args, "O&|O&", to_tensor, &t, to_shape_op, &op)) return NULL;
    return from_tensor(WITHOUT_GIL(nbf_fold(&t, &op, op.size ? 1 : 0, &out, &failure)), &out);
}

METHOD(slice) {
    nbf_tensor t, out = NBF_INIT(nbf_tensor);
    int axis = 0;
    long long first = 0, count = 0;
    if (!PyArg_ParseTuple(args, "O&iLL", to_tensor, &t, &axis, &first, &count)) return NULL;
    return from_tensor(WITHOUT_GIL(nbf_slice(&t, axis, first, count, &out, &failure)), &out);
}

static PyObject *concat_in(PyObject *tuple, int axis, nbf_tensor *pieces, const nbf_tensor **list) {
    const Py_ssize_t count = PyTuple_Size(tuple);
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!to_tensor(PyTuple_GetItem(tuple, i), &pieces[i])) return NULL;
        list[i] = &pieces[i];
    }
    nbf_tensor out = NBF_INIT(nbf_tensor);
    return from_tensor(WITHOUT_GIL(nbf_concat(list, (size_t)count, axis, &out, &failure)), &out);
}

METHOD(concat) {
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

METHOD(quantize) {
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
    return from_tensor(WITHOUT_GIL(nbf_quantize(&dense, &options, &out, &failure)), &out);
}

METHOD(dequantize) {
    nbf_tensor t;
    int type = 0;
    Py_buffer out;
    if (!PyArg_ParseTuple(args, "O&iw*", to_tensor, &t, &type, &out)) return NULL;
    const nbf_status status =
        WITHOUT_GIL(nbf_dequantize(&t, (nbf_type)type, out.buf, (size_t)out.len, &failure));
    PyBuffer_Release(&out);
    return from_status(status);
}

METHOD(from_coreml) {
    int op = 0, axis = 0;
    nbf_tensor data, values, offset, out = NBF_INIT(nbf_tensor);
    if (!PyArg_ParseTuple(args, "iO&O&O&i", &op, to_tensor, &data, to_tensor, &values, to_tensor,
                          &offset, &axis))
        return NULL;
    const nbf_tensor *given = offset.type ? &offset : NULL;
    const nbf_status status =
        op == NBF_COREML_LUT ? nbf_from_coreml_lut(&data, &values, axis, &out, &failure)
        : op == NBF_COREML_AFFINE
            ? nbf_from_coreml_affine(&data, &values, given, axis, &out, &failure)
            : nbf_from_coreml_blockwise(&data, &values, given, &out, &failure);
    return from_tensor(status, &out);
}

METHOD(import_gguf) {
    int type = 0;
    lengths shape = {0};
    nbf_buffer blocks;
    nbf_tensor out = NBF_INIT(nbf_tensor);
    if (!PyArg_ParseTuple(args, "iO&O&", &type, to_lengths, &shape, to_memory, &blocks))
        return NULL;
    return from_tensor(WITHOUT_GIL(nbf_import_gguf(type, shape.count, shape.values, blocks.data,
                                                   blocks.bytes, &out, &failure)),
                       &out);
}

METHOD(coreml_check) {
    nbf_tensor t;
    int op = 0;
    if (!PyArg_ParseTuple(args, "O&i", to_tensor, &t, &op)) return NULL;
    return from_status(nbf_coreml_check(&t, (nbf_coreml_op)op, &failure));
}

METHOD(export_matmulnbits) {
    nbf_tensor t;
    nbf_foreign f = NBF_INIT(nbf_foreign);
    if (!PyArg_ParseTuple(args, "O&", to_tensor, &t)) return NULL;
    if (WITHOUT_GIL(nbf_export_matmulnbits(&t, &f, &failure)) != NBF_OK) return raise_failure();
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
    {"import_gguf", import_gguf, METH_VARARGS, NULL},
    {"coreml_check", coreml_check, METH_VARARGS, NULL},
    {"export_matmulnbits", export_matmulnbits, METH_VARARGS, NULL},
    {0},
};

/* weights.h. */
#include "python/native/native.h"

METHOD(pack) {
    nbf_tensor t;
    int orientation = 0;
    if (!PyArg_ParseTuple(args, "O&i", to_tensor, &t, &orientation)) return NULL;
    const nbf_weights_options options = {sizeof options, (nbf_orientation)orientation};
    nbf_weights *weights = NULL;
    return from_weights(WITHOUT_GIL(nbf_weights_pack(&t, &options, &weights, &failure)), &weights);
}

METHOD(pack_gguf) {
    int type = 0;
    long long n = 0, k = 0;
    nbf_buffer blocks;
    if (!PyArg_ParseTuple(args, "iLLO&", &type, &n, &k, to_memory, &blocks)) return NULL;
    nbf_weights *weights = NULL;
    return from_weights(WITHOUT_GIL(nbf_weights_pack_gguf(type, n, k, blocks.data, blocks.bytes,
                                                          &weights, &failure)),
                        &weights);
}

METHOD(open_weights) {
    nbf_buffer packed;
    if (!PyArg_ParseTuple(args, "O&", to_memory, &packed)) return NULL;
    nbf_weights *weights = NULL;
    return from_weights(nbf_weights_open(packed.data, packed.bytes, &weights, &failure), &weights);
}

static nbf_status read_each(const nbf_weights *weights, nbf_buffer indices, char *out,
                            size_t bytes) {
    const size_t count = indices.bytes / sizeof(int64_t);
    nbf_status status = NBF_OK;
    for (size_t i = 0; i < count && status == NBF_OK; i++) {
        int64_t row = 0;
        memcpy(&row, (const char *)indices.data + i * sizeof row, sizeof row);
        status = nbf_weights_read_rows(weights, row, 1, NBF_F32, out + bytes / count * i,
                                       bytes / count, &failure);
    }
    return status;
}

METHOD(read_rows) {
    const nbf_weights *weights = NULL;
    nbf_buffer indices;
    Py_buffer out;
    if (!PyArg_ParseTuple(args, "O&O&w*", to_weights, &weights, to_memory, &indices, &out))
        return NULL;
    const nbf_status status = WITHOUT_GIL(read_each(weights, indices, out.buf, (size_t)out.len));
    PyBuffer_Release(&out);
    return from_status(status);
}

PyMethodDef weights_methods[] = {
    {"pack", pack, METH_VARARGS, NULL},
    {"pack_gguf", pack_gguf, METH_VARARGS, NULL},
    {"open_weights", open_weights, METH_VARARGS, NULL},
    {"read_rows", read_rows, METH_VARARGS, NULL},
    {0},
};

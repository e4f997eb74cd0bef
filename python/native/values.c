/* Between Python's objects and the library's structs. */
#include "python/native/native.h"

#include <stdio.h>

_Thread_local nbf_error failure = NBF_INIT(nbf_error);
static _Thread_local PyThreadState *released;

void release_gil(void) { released = PyEval_SaveThread(); }

nbf_status regain_gil(nbf_status status) {
    PyEval_RestoreThread(released);
    return status;
}

static PyObject *raise_named(const char *name, const char *message) {
    PyObject *errors = PyImport_ImportModule("nibfold._errors");
    PyObject *kind = errors ? PyObject_GetAttrString(errors, name) : NULL;
    if (kind) PyErr_Format(kind, "%s", message); /* which survives a character cut in two */
    Py_XDECREF(kind);
    Py_XDECREF(errors);
    return NULL;
}

PyObject *raise_failure(void) {
    switch (failure.status) {
    case NBF_INVALID: return raise_named("Invalid", failure.message);
    case NBF_UNSUPPORTED: return raise_named("Unsupported", failure.message);
    case NBF_DECLINED: return raise_named("Declined", failure.message);
    case NBF_NO_MEMORY: return PyErr_Format(PyExc_MemoryError, "%s", failure.message);
    default: return raise_named("Error", failure.message);
    }
}

PyObject *from_status(nbf_status status) {
    return status == NBF_OK ? Py_NewRef(Py_None) : raise_failure();
}

int to_lengths(PyObject *tuple, void *out) {
    lengths *l = out;
    const Py_ssize_t count = PyTuple_Size(tuple);
    if (count > NBF_MAX_RANK) {
        char message[64];
        snprintf(message, sizeof message, "%zd axes are more than %d", count, NBF_MAX_RANK);
        raise_named("Unsupported", message);
    }
    *l = (lengths){0};
    for (; !PyErr_Occurred() && l->count < count; l->count++) {
        PyObject *item = PyTuple_GetItem(tuple, l->count);
        l->values[l->count] = item == Py_None ? NBF_UNKNOWN_LENGTH : PyLong_AsLongLong(item);
    }
    return !PyErr_Occurred();
}

PyObject *from_lengths(const int64_t *values, size_t count) {
    PyObject *tuple = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; tuple && i < count; i++) {
        PyObject *item =
            values[i] == NBF_UNKNOWN_LENGTH ? Py_NewRef(Py_None) : PyLong_FromLongLong(values[i]);
        if (!item || PyTuple_SetItem(tuple, (Py_ssize_t)i, item)) Py_CLEAR(tuple);
    }
    return tuple;
}

/* An empty array gets no address, since the library does not check a size of 0. */
int to_memory(PyObject *array, void *out) {
    Py_buffer view = {0};
    if (array != Py_None && PyObject_GetBuffer(array, &view, PyBUF_SIMPLE)) return 0;
    *(nbf_buffer *)out =
        (nbf_buffer){.data = view.len ? view.buf : NULL, .bytes = (size_t)view.len};
    PyBuffer_Release(&view);
    return 1;
}

int to_address(PyObject *source, void *out) {
    nbf_buffer memory = {0};
    if (PyLong_CheckExact(source))
        memory.data = PyLong_AsVoidPtr(source);
    else
        to_memory(source, &memory);
    *(const void **)out = memory.data;
    return !PyErr_Occurred();
}

int to_count(PyObject *number, void *out) {
    *(int64_t *)out = PyLong_AsLongLong(number);
    return !PyErr_Occurred();
}

static int to_grid(PyObject *tuple, void *out) {
    int type = 0;
    lengths block = {0};
    nbf_buffer memory = {0};
    if (tuple != Py_None &&
        !PyArg_ParseTuple(tuple, "iO&O&", &type, to_lengths, &block, to_memory, &memory))
        return 0;
    nbf_grid *grid = out;
    *grid = (nbf_grid){.type = (nbf_type)type, .data = memory.data, .bytes = memory.bytes};
    memcpy(grid->block, block.values, sizeof block.values);
    return 1;
}

int to_tensor(PyObject *tuple, void *out) {
    nbf_tensor *t = out;
    *t = (nbf_tensor)NBF_INIT(nbf_tensor);
    if (tuple == Py_None) return 1;
    int type = 0, offset_kind = 0, coreml_op = 0;
    lengths shape = {0};
    nbf_buffer memory = {0};
    if (!PyArg_ParseTuple(tuple, "iO&O&O&O&O&O&O&O&iiiii", &type, to_lengths, &shape, to_memory,
                          &memory, to_grid, &t->scale, to_grid, &t->offset, to_grid, &t->table,
                          to_grid, &t->super_scale, to_grid, &t->super_offset, to_address,
                          &t->order, &offset_kind, &t->vector_length, &t->vector_axis, &coreml_op,
                          &t->order_axis))
        return 0;
    t->type = (nbf_type)type;
    t->rank = shape.count;
    memcpy(t->shape, shape.values, sizeof shape.values);
    t->data = memory.data;
    t->bytes = memory.bytes;
    t->offset_kind = (nbf_offset_kind)offset_kind;
    t->coreml_op = (nbf_coreml_op)coreml_op;
    return 1;
}

int to_shape_op(PyObject *tuple, void *out) {
    int kind = 0, dialect = 0;
    lengths args = {0};
    if (!PyArg_ParseTuple(tuple, "iiO&", &kind, &dialect, to_lengths, &args)) return 0;
    nbf_shape_op *op = out;
    *op = (nbf_shape_op){.size = sizeof *op,
                         .kind = (nbf_shape_op_kind)kind,
                         .dialect = (nbf_dialect)dialect,
                         .count = (size_t)args.count};
    memcpy(op->args, args.values, sizeof args.values);
    return 1;
}

PyObject *from_memory(const void *data, size_t bytes) {
    return Py_BuildValue("Kn", (unsigned long long)(uintptr_t)data, (Py_ssize_t)bytes);
}

static PyObject *from_grid(const nbf_grid *grid, int rank) {
    if (!grid->type) Py_RETURN_NONE;
    return Py_BuildValue("iNN", (int)grid->type, from_lengths(grid->block, (size_t)rank),
                         from_memory(grid->data, grid->bytes));
}

static void release_tensor(PyObject *capsule) {
    nbf_tensor *tensor = PyCapsule_GetPointer(capsule, "nibfold.tensor");
    nbf_tensor_release(tensor);
    PyMem_Free(tensor);
}

PyObject *from_tensor(nbf_status status, nbf_tensor *tensor) {
    if (status != NBF_OK) return raise_failure();
    nbf_tensor *t = PyMem_Malloc(sizeof *t);
    PyObject *owner = t ? PyCapsule_New(t, "nibfold.tensor", release_tensor) : NULL;
    if (!owner) {
        PyMem_Free(t);
        nbf_tensor_release(tensor);
        return PyErr_NoMemory();
    }
    *t = *tensor;
    PyObject *order = t->order
                          ? from_memory(t->order, sizeof(int32_t) * (size_t)t->shape[t->order_axis])
                          : Py_NewRef(Py_None);
    return Py_BuildValue("N(iNNNNNNNNiiiii)", owner, (int)t->type,
                         from_lengths(t->shape, (size_t)t->rank), from_memory(t->data, t->bytes),
                         from_grid(&t->scale, t->rank), from_grid(&t->offset, t->rank),
                         from_grid(&t->table, t->rank), from_grid(&t->super_scale, t->rank),
                         from_grid(&t->super_offset, t->rank), order, (int)t->offset_kind,
                         t->vector_length, t->vector_axis, (int)t->coreml_op, t->order_axis);
}

static const char WEIGHTS[] = "nibfold.weights";

int to_weights(PyObject *handle, void *out) {
    *(void **)out = PyCapsule_GetPointer(handle, WEIGHTS);
    return *(void **)out != NULL;
}

static void destroy_weights(PyObject *capsule) {
    nbf_weights_destroy(PyCapsule_GetPointer(capsule, WEIGHTS));
}

PyObject *from_weights(nbf_status status, nbf_weights *const *weights) {
    nbf_weights_info info = NBF_INIT(nbf_weights_info);
    if (status == NBF_OK) status = nbf_weights_describe(*weights, &info, &failure);
    PyObject *owner =
        status == NBF_OK ? PyCapsule_New(*weights, WEIGHTS, destroy_weights) : raise_failure();
    if (!owner) nbf_weights_destroy(*weights);
    return owner ? Py_BuildValue("NNLL", owner, from_memory(info.packed, info.bytes),
                                 (long long)info.n, (long long)info.k)
                 : NULL;
}

/* nibfold._native: the C API as plain functions. _native.pyi has their signatures.
 *
 * Python owns every buffer, and keeps it alive for as long as the library may borrow it. */
#ifndef NBF_PYTHON_NATIVE_H
#define NBF_PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <nibfold/nibfold.h>

#include <string.h>

extern PyMethodDef tensor_methods[], matmul_methods[], graph_methods[];

/* Raises the exception that goes with a status, and returns NULL. */
PyObject *raise_error(const nbf_error *error);

/* Sets `status` to the result of a call, during which other Python threads run. */
#define WITHOUT_GIL(status, call) \
    do { \
        PyThreadState *saved = PyEval_SaveThread(); \
        (status) = (call); \
        PyEval_RestoreThread(saved); \
    } while (0)

typedef struct lengths {
    int count;
    int64_t values[NBF_MAX_RANK];
} lengths;

/* Converters for the "O&" of PyArg_ParseTuple. */
int to_lengths(PyObject *tuple, void *out);  /* lengths; None is NBF_UNKNOWN_LENGTH */
int to_memory(PyObject *array, void *out);   /* nbf_buffer; None leaves it empty */
int to_tensor(PyObject *tuple, void *out);   /* nbf_tensor */
int to_shape_op(PyObject *tuple, void *out); /* nbf_shape_op */

PyObject *from_lengths(const int64_t *values, size_t count);

/* Gives a capsule that owns the tensor, and its description with an address and a size in place of
 * each buffer. If `status` is a failure, raises that. */
PyObject *from_tensor(nbf_status status, nbf_tensor *tensor, const nbf_error *error);

#endif

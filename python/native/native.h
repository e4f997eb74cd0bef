/* nibfold._native: the C API as plain functions. _native.pyi has their signatures.
 *
 * Python owns every buffer, and keeps it alive for as long as the library may borrow it. */
#ifndef NBF_PYTHON_NATIVE_H
#define NBF_PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <nibfold/nibfold.h>

#include "runtime/pools/pool.h"

#include <string.h>

extern PyMethodDef tensor_methods[], matmul_methods[], attention_methods[], graph_methods[],
    thread_methods[];

/* It grows under the GIL. */
extern nbf_pool pool;

#define METHOD(name) \
    static PyObject *name(PyObject *module __attribute__((unused)), \
                          PyObject *args __attribute__((unused)))

/* Every call to the library gets this. */
extern _Thread_local nbf_error failure;

/* Raises the exception that goes with it, and returns NULL. */
PyObject *raise_failure(void);

/* None, or that. */
PyObject *from_status(nbf_status status);

/* The status of a call, during which other Python threads run. */
#define WITHOUT_GIL(call) (release_gil(), regain_gil(call))
void release_gil(void);
nbf_status regain_gil(nbf_status status);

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
PyObject *from_tensor(nbf_status status, nbf_tensor *tensor);

#endif

/* nibfold._native and nibfold._files: the C API as plain functions, whose signatures are in the
 * .pyi files of those names.
 *
 * Python owns every buffer, and keeps it alive for as long as the library may borrow it. */
#ifndef NBF_PYTHON_NATIVE_H
#define NBF_PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <nibfold/nibfold.h>

#include <string.h>

extern PyMethodDef tensor_methods[], weights_methods[], matmul_methods[], attention_methods[],
    graph_methods[], thread_methods[], torch_methods[];

/* Sets the threads of a call: the package's own, or if `lent`, those that PyTorch has lent. */
void choose_pool(bool lent, nbf_parallel_for_fn **parallel_for, void **pool);

/* How many of the threads that a plan wants there are. It needs the GIL. */
int muster(bool lent, int threads);

typedef struct layers {
    size_t count;
    nbf_layer each[NBF_MAX_LAYERS];
} layers;

/* Runs a product, with its own workspace and flags. If it fails, it raises that. */
bool multiply(const layers *l, const nbf_routing *routing, nbf_matmul_args *args, bool lent);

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
int to_address(PyObject *source, void *out); /* void *, from a number, an array or None */
int to_count(PyObject *number, void *out);   /* int64_t */
int to_weights(PyObject *handle, void *out); /* const nbf_weights * */
int to_tensor(PyObject *tuple, void *out);   /* nbf_tensor */
int to_shape_op(PyObject *tuple, void *out); /* nbf_shape_op */

PyObject *from_lengths(const int64_t *values, size_t count);

/* Gives a capsule that owns the tensor, and its description with an address and a size in place of
 * each buffer. If `status` is a failure, raises that. */
PyObject *from_tensor(nbf_status status, nbf_tensor *tensor);

/* Gives a capsule that owns the weights, the address and size of their bytes, and N and K. */
PyObject *from_weights(nbf_status status, nbf_weights *const *weights);

/* An address and a size. */
PyObject *from_memory(const void *data, size_t bytes);

#endif

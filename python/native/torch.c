/* The usual call of a linear layer, on PyTorch's tensors. Decode makes hundreds for a token, and in
 * Python their checks alone took longer than torch.nn.Linear's whole call. */
#include "python/native/native.h"

enum { SHAPE, DTYPE, IS_CPU, IS_CONTIGUOUS, NUMEL, DATA_PTR, NEW_EMPTY, NAMES };

static PyObject *names[NAMES], *types; /* the second has the number of each dtype */

METHOD(learn_dtypes) {
    static const char *const texts[NAMES] = {"shape", "dtype",    "is_cpu",   "is_contiguous",
                                             "numel", "data_ptr", "new_empty"};
    if (!PyArg_ParseTuple(args, "O!", &PyDict_Type, &types)) return NULL;
    Py_INCREF(types);
    for (int i = 0; i < NAMES && !PyErr_Occurred(); i++)
        names[i] = PyUnicode_InternFromString(texts[i]);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

/* A number or a flag that a tensor has, or that its method gives. After an exception, it is 0. */
static int64_t ask(PyObject *tensor, int name) {
    if (PyErr_Occurred()) return 0;
    PyObject *answer = name < IS_CONTIGUOUS ? PyObject_GetAttr(tensor, names[name])
                                            : PyObject_CallMethodObjArgs(tensor, names[name], NULL);
    PyObject *number = answer && name == DTYPE ? PyDict_GetItem(types, answer) : answer;
    const int64_t value = number ? PyLong_AsLongLong(number) : 0;
    Py_XDECREF(answer);
    return value;
}

static void *address_of(PyObject *tensor) {
    return (void *)(uintptr_t)ask(tensor, DATA_PTR); // NOLINT(performance-no-int-to-ptr)
}

static bool lies_whole(PyObject *tensor) {
    return ask(tensor, IS_CPU) && ask(tensor, IS_CONTIGUOUS);
}

/* Like x, but for the last of its `rank` lengths. */
static PyObject *new_result(PyObject *x, PyObject *shape, Py_ssize_t rank, PyObject *n) {
    PyObject *arguments = PyTuple_New(rank), *make = PyObject_GetAttr(x, names[NEW_EMPTY]);
    for (Py_ssize_t i = 0; arguments && i < rank; i++)
        PyTuple_SetItem(arguments, i, Py_NewRef(i + 1 < rank ? PyTuple_GetItem(shape, i) : n));
    PyObject *y = arguments && make ? PyObject_CallObject(make, arguments) : NULL;
    Py_XDECREF(make);
    Py_XDECREF(arguments);
    return y;
}

/* Fills in the call, and `results`. Returns whether it is of the usual kind. x is on the CPU. */
static bool describe(PyObject *x, PyObject *shape, PyObject *calls, PyObject *results, layers *all,
                     nbf_matmul_args *a) {
    const Py_ssize_t rank = PyTuple_Size(shape);
    a->x_type = a->y_type = a->bias_type = (nbf_type)ask(x, DTYPE);
    if (rank < 1 || !a->x_type || !ask(x, IS_CONTIGUOUS)) return false;
    const int64_t k = PyLong_AsLongLong(PyTuple_GetItem(shape, rank - 1));
    a->m = 1;
    for (Py_ssize_t i = 0; i + 1 < rank; i++) a->m *= PyLong_AsLongLong(PyTuple_GetItem(shape, i));
    a->x = address_of(x);
    for (size_t i = 0; i < all->count; i++) {
        nbf_layer *l = &all->each[i];
        *l = (nbf_layer)NBF_INIT(nbf_layer);
        PyObject *n = NULL, *bias = NULL;
        long long own_k = 0;
        int precision = 0;
        if (!PyArg_ParseTuple(PyTuple_GetItem(calls, (Py_ssize_t)i), "O&OLiO", to_weights,
                              &l->weights, &n, &own_k, &precision, &bias) ||
            own_k != k || (i && precision != (int)a->precision))
            return false;
        a->precision = (nbf_precision)precision;
        if (bias != Py_None) {
            if (ask(bias, DTYPE) != a->x_type || !lies_whole(bias) ||
                ask(bias, NUMEL) != PyLong_AsLongLong(n))
                return false;
            l->bias = address_of(bias);
        }
        PyObject *y = PyErr_Occurred() ? NULL : new_result(x, shape, rank, n);
        if (!y || PyTuple_SetItem(results, (Py_ssize_t)i, y)) return false;
        l->y = address_of(y);
    }
    return !PyErr_Occurred();
}

METHOD(linear) {
    PyObject *x = NULL, *calls = NULL;
    nbf_matmul_args a = NBF_INIT(nbf_matmul_args);
    if (!PyArg_ParseTuple(args, "OO!i", &x, &PyTuple_Type, &calls, &a.threads)) return NULL;
    layers all;
    all.count = (size_t)PyTuple_Size(calls);
    if (all.count > NBF_MAX_LAYERS) Py_RETURN_NONE;
    PyObject *shape = PyObject_GetAttr(x, names[SHAPE]);
    PyObject *results = shape ? PyTuple_New((Py_ssize_t)all.count) : NULL;
    if (results &&
        !(describe(x, shape, calls, results, &all, &a) && multiply(&all, NULL, &a, true)))
        Py_CLEAR(results);
    Py_XDECREF(shape);
    return results || PyErr_Occurred() ? results : Py_NewRef(Py_None);
}

/* All that a product reads of a tensor. Of an unusual one, something that equals nothing. */
METHOD(snapshot) {
    PyObject *t = NULL;
    if (!PyArg_ParseTuple(args, "O", &t)) return NULL;
    if (t == Py_None) Py_RETURN_NONE;
    const nbf_type type = (nbf_type)ask(t, DTYPE);
    if (!type || !lies_whole(t))
        return PyErr_Occurred() ? NULL : PyObject_CallNoArgs((PyObject *)&PyBaseObject_Type);
    const Py_ssize_t size = (Py_ssize_t)ask(t, NUMEL) * nbf_type_bits(type) / 8;
    const char *data = address_of(t);
    return PyErr_Occurred()
               ? NULL
               : Py_BuildValue("Niy#", PyObject_GetAttr(t, names[SHAPE]), (int)type, data, size);
}

PyMethodDef torch_methods[] = {
    {"learn_dtypes", learn_dtypes, METH_VARARGS, NULL},
    {"linear", linear, METH_VARARGS, NULL},
    {"snapshot", snapshot, METH_VARARGS, NULL},
    {0},
};

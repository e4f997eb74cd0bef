/* matmul.h and layers.h. The caller has checked the arrays' shapes against the weights'. */
#include "python/native/native.h"

typedef struct layers {
    size_t count;
    nbf_layer each[NBF_MAX_LAYERS];
} layers;

static int to_layers(PyObject *tuple, void *out) {
    layers *all = out;
    all->count = (size_t)PyTuple_Size(tuple);
    if (all->count > NBF_MAX_LAYERS) return PyErr_BadArgument();
    for (size_t i = 0; i < all->count; i++) {
        nbf_layer *l = &all->each[i];
        *l = (nbf_layer)NBF_INIT(nbf_layer);
        if (!PyArg_ParseTuple(PyTuple_GetItem(tuple, (Py_ssize_t)i), "O&O&O&O&", to_weights,
                              &l->weights, to_address, &l->y, to_count, &l->y_stride, to_address,
                              &l->bias))
            return 0;
    }
    return 1;
}

static PyObject *run(const layers *l, const nbf_routing *routing, nbf_matmul_args *a, bool lent) {
    nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
    choose_pool(lent, &a->parallel_for, &a->pool);
    if (nbf_matmul_layers_query(l->each, l->count, routing, a, &plan, &failure) != NBF_OK)
        return raise_failure();
    a->threads = muster(lent, plan.threads);
    a->workspace_bytes = plan.workspace_bytes;
    a->workspace = PyMem_Malloc(plan.workspace_bytes);
    if (!a->workspace) return PyErr_NoMemory();
    const nbf_status status =
        WITHOUT_GIL(nbf_matmul_layers(l->each, l->count, routing, a, &failure));
    PyMem_Free(a->workspace);
    return from_status(status);
}

METHOD(matmul) {
    layers l;
    nbf_matmul_args a = {.size = sizeof a, .flags = NBF_MATMUL_SUPER_BLOCKS};
    nbf_routing r = NBF_INIT(nbf_routing);
    int x_type = 0, y_type = 0, bias_type = 0, precision = 0, lent = 0, x_per_choice = 0;
    if (!PyArg_ParseTuple(args, "O&O&O&iiiiip|(O&O&O&p)", to_layers, &l, to_count, &a.m, to_address,
                          &a.x, &x_type, &y_type, &bias_type, &precision, &a.threads, &lent,
                          to_count, &r.experts, to_count, &r.choices, to_address, &r.ids,
                          &x_per_choice))
        return NULL;
    a.x_type = (nbf_type)x_type;
    a.y_type = (nbf_type)y_type;
    a.bias_type = (nbf_type)bias_type;
    a.precision = (nbf_precision)precision;
    r.x_per_choice = x_per_choice;
    return run(&l, r.experts ? &r : NULL, &a, lent);
}

/* A copy of an x, to know it again. */
METHOD(bytes_at) {
    const char *address = NULL;
    Py_ssize_t size = 0;
    if (!PyArg_ParseTuple(args, "O&n", to_address, &address, &size)) return NULL;
    return PyBytes_FromStringAndSize(address, size);
}

PyMethodDef matmul_methods[] = {
    {"matmul", matmul, METH_VARARGS, NULL},
    {"bytes_at", bytes_at, METH_VARARGS, NULL},
    {0},
};

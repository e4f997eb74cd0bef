/* matmul.h and layers.h. The caller has checked the arrays' shapes against the weights'. */
#include "python/native/native.h"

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

static nbf_status run_in(size_t bytes, const layers *l, const nbf_routing *routing,
                         nbf_matmul_args *a) {
    a->workspace_bytes = bytes;
    a->workspace = PyMem_Malloc(bytes);
    if (!a->workspace) return NBF_NO_MEMORY;
    const nbf_status status =
        WITHOUT_GIL(nbf_matmul_layers(l->each, l->count, routing, a, &failure));
    PyMem_Free(a->workspace);
    return status;
}

/* Asking for a plan would be a sixth of a small call from PyTorch, whose threads need no starting.
 * So that first tries a workspace that is ample for decode: a refusal writes nothing. */
bool multiply(const layers *l, const nbf_routing *routing, nbf_matmul_args *a, bool lent) {
    enum { AMPLE = 96 << 10 };
    a->flags = NBF_MATMUL_SUPER_BLOCKS;
    choose_pool(lent, &a->parallel_for, &a->pool);
    if (lent && run_in(AMPLE, l, routing, a) == NBF_OK) return true;
    nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
    nbf_status status = nbf_matmul_layers_query(l->each, l->count, routing, a, &plan, &failure);
    if (status == NBF_OK) {
        a->threads = muster(lent, plan.threads);
        status = run_in(plan.workspace_bytes, l, routing, a);
    }
    return status == NBF_OK || (status == NBF_NO_MEMORY ? PyErr_NoMemory() : raise_failure());
}

METHOD(matmul) {
    layers l;
    nbf_matmul_args a = NBF_INIT(nbf_matmul_args);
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
    return multiply(&l, r.experts ? &r : NULL, &a, lent) ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef matmul_methods[] = {{"matmul", matmul, METH_VARARGS, NULL}, {0}};

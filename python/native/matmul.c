/* weights.h and matmul.h. */
#include "python/native/native.h"

static const char WEIGHTS[] = "nibfold.weights";

static void destroy_weights(PyObject *capsule) {
    nbf_weights_destroy(PyCapsule_GetPointer(capsule, WEIGHTS));
}

/* Gives a capsule that owns the weights, and N, K and their bytes. */
static PyObject *from_weights(nbf_status status, nbf_weights *const *made) {
    nbf_weights *weights = *made;
    nbf_weights_info info = NBF_INIT(nbf_weights_info);
    if (status == NBF_OK) status = nbf_weights_describe(weights, &info, &failure);
    PyObject *owner =
        status == NBF_OK ? PyCapsule_New(weights, WEIGHTS, destroy_weights) : raise_failure();
    if (!owner) nbf_weights_destroy(weights);
    return Py_BuildValue("NLLn", owner, (long long)info.n, (long long)info.k,
                         (Py_ssize_t)info.bytes);
}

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

static PyObject *run(const nbf_weights *weights, nbf_matmul_args *a) {
    nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
    if (nbf_matmul_query(weights, a, &plan, &failure) != NBF_OK) return raise_failure();
    a->threads = nbf_pool_grow(&pool, plan.threads);
    a->workspace_bytes = plan.workspace_bytes;
    a->workspace = PyMem_Malloc(plan.workspace_bytes);
    if (!a->workspace) return PyErr_NoMemory();
    const nbf_status status = WITHOUT_GIL(nbf_matmul(weights, a, &failure));
    PyMem_Free(a->workspace);
    return from_status(status);
}

/* The caller has checked the arrays' shapes against the weights'. */
METHOD(matmul) {
    PyObject *owner = NULL;
    long long m = 0;
    int x_type = 0, bias_type = 0, y_type = 0, precision = 0, threads = 0;
    nbf_buffer x, bias;
    Py_buffer y;
    if (!PyArg_ParseTuple(args, "OLiO&iO&iw*ii", &owner, &m, &x_type, to_memory, &x, &bias_type,
                          to_memory, &bias, &y_type, &y, &precision, &threads))
        return NULL;
    nbf_matmul_args a = {.size = sizeof a,
                         .m = m,
                         .x = x.data,
                         .y = y.buf,
                         .bias = bias.data,
                         .x_type = (nbf_type)x_type,
                         .y_type = (nbf_type)y_type,
                         .bias_type = (nbf_type)bias_type,
                         .precision = (nbf_precision)precision,
                         .threads = threads,
                         .parallel_for = nbf_pool_run,
                         .pool = &pool,
                         .flags = NBF_MATMUL_SUPER_BLOCKS};
    const nbf_weights *weights = PyCapsule_GetPointer(owner, WEIGHTS);
    PyObject *result = weights ? run(weights, &a) : NULL;
    PyBuffer_Release(&y);
    return result;
}

PyMethodDef matmul_methods[] = {
    {"pack", pack, METH_VARARGS, NULL},
    {"pack_gguf", pack_gguf, METH_VARARGS, NULL},
    {"matmul", matmul, METH_VARARGS, NULL},
    {0},
};

/* attention.h. */
#include "python/native/native.h"

/* An array whose shape the caller has checked: its address, type and strides. */
typedef struct place {
    void *data;
    int type;
    nbf_strides strides;
} place;

static int to_place(PyObject *tuple, void *out) {
    place *p = out;
    long long strides[3] = {0};
    if (!PyArg_ParseTuple(tuple, "O&iLLL", to_address, &p->data, &p->type, strides, strides + 1,
                          strides + 2))
        return 0;
    p->strides = (nbf_strides){.sequence = strides[0], .head = strides[1], .token = strides[2]};
    return 1;
}

static PyObject *run(nbf_attention_args *a, bool lent) {
    nbf_attention_plan plan = NBF_INIT(nbf_attention_plan);
    choose_pool(lent, &a->parallel_for, &a->pool);
    if (nbf_attention_query(a, &plan, &failure) != NBF_OK) return raise_failure();
    a->threads = muster(lent, plan.threads);
    a->workspace_bytes = plan.workspace_bytes;
    a->workspace = PyMem_Malloc(plan.workspace_bytes);
    if (!a->workspace) return PyErr_NoMemory();
    const nbf_status status = WITHOUT_GIL(nbf_attention(a, &failure));
    PyMem_Free(a->workspace);
    return from_status(status);
}

METHOD(attention) {
    nbf_attention_args a = NBF_INIT(nbf_attention_args);
    nbf_mask *m = &a.mask;
    place q, k, v, out, mask;
    nbf_buffer lengths_of, rows, slopes, sinks;
    int causal = 0, precision = 0, lent = 0;
    if (!PyArg_ParseTuple(args, "(O&O&O&O&O&O&O&O&)O&O&O&O&O&(O&O&O&)O&O&pO&ffO&O&iip", to_count,
                          &a.sequences, to_count, &a.heads, to_count, &a.kv_heads, to_count,
                          &a.tokens, to_count, &a.keys, to_count, &a.cache_tokens, to_count,
                          &a.key_length, to_count, &a.value_length, to_place, &q, to_place, &k,
                          to_place, &v, to_place, &out, to_place, &mask, to_count, &m->sequences,
                          to_count, &m->heads, to_count, &m->tokens, to_memory, &lengths_of,
                          to_memory, &rows, &causal, to_count, &a.window, &a.scale, &a.soft_cap,
                          to_memory, &slopes, to_memory, &sinks, &precision, &a.threads, &lent))
        return NULL;
    a.q = q.data;
    a.q_type = (nbf_type)q.type;
    a.q_strides = q.strides;
    a.k = (nbf_cache){k.data, (nbf_cache_type)k.type, k.strides};
    a.v = (nbf_cache){v.data, (nbf_cache_type)v.type, v.strides};
    a.out = out.data;
    a.out_type = (nbf_type)out.type;
    a.out_strides = out.strides;
    m->data = mask.data;
    m->type = (nbf_type)mask.type;
    m->strides = mask.strides;
    a.lengths = lengths_of.data;
    a.rows = rows.data;
    a.causal = causal;
    a.slopes = slopes.data;
    a.sinks = sinks.data;
    a.precision = (nbf_precision)precision;
    return run(&a, lent);
}

PyMethodDef attention_methods[] = {{"attention", attention, METH_VARARGS, NULL}, {0}};

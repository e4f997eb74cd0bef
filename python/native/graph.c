/* graph.h. Each builder takes the graph and a name first, and returns the new value. */
#include "python/native/native.h"

static const char GRAPH[] = "nibfold.graph";

static void destroy_graph(PyObject *capsule) {
    nbf_graph_destroy(PyCapsule_GetPointer(capsule, GRAPH));
}

static int to_graph(PyObject *capsule, void *out) {
    return (*(nbf_graph **)out = PyCapsule_GetPointer(capsule, GRAPH)) != NULL;
}

static int to_value(PyObject *number, void *out) {
    *(nbf_value *)out = PyLong_AsUnsignedLongLong(number);
    return !PyErr_Occurred();
}

/* Values come in an array of uint64, and passes in one of int. */
#define ITEMS(buffer, type) (const type *)(buffer).data, (buffer).bytes / sizeof(type)

typedef struct call {
    nbf_graph *graph;
    const char *name;
    nbf_value out;
} call;

#define PARSE(c, args, format, ...) \
    PyArg_ParseTuple(args, "O&s" format, to_graph, &(c).graph, &(c).name, __VA_ARGS__)

static PyObject *finish(const call *c, nbf_status status) {
    return status == NBF_OK ? PyLong_FromUnsignedLongLong(c->out) : raise_failure();
}

METHOD(create) {
    nbf_graph *graph = NULL;
    if (nbf_graph_create(&graph, &failure) != NBF_OK) return raise_failure();
    PyObject *owner = PyCapsule_New(graph, GRAPH, destroy_graph);
    if (!owner) nbf_graph_destroy(graph);
    return owner;
}

METHOD(input) {
    call c = {0};
    lengths shape;
    if (!PARSE(c, args, "O&", to_lengths, &shape)) return NULL;
    return finish(&c,
                  nbf_graph_input(c.graph, c.name, shape.count, shape.values, &c.out, &failure));
}

METHOD(constant) {
    call c = {0};
    nbf_tensor t;
    if (!PARSE(c, args, "O&", to_tensor, &t)) return NULL;
    return finish(&c, nbf_graph_constant(c.graph, c.name, &t, &c.out, &failure));
}

METHOD(shape_op) {
    call c = {0};
    nbf_value x = 0;
    nbf_shape_op op;
    if (!PARSE(c, args, "O&O&", to_value, &x, to_shape_op, &op)) return NULL;
    return finish(&c, nbf_graph_shape_op(c.graph, c.name, x, &op, &c.out, &failure));
}

METHOD(cast) {
    call c = {0};
    nbf_value x = 0;
    int type = 0;
    if (!PARSE(c, args, "O&i", to_value, &x, &type)) return NULL;
    return finish(&c, nbf_graph_cast(c.graph, c.name, x, (nbf_type)type, &c.out, &failure));
}

METHOD(slice) {
    call c = {0};
    nbf_value x = 0;
    int axis = 0;
    long long first = 0, count = 0;
    if (!PARSE(c, args, "O&iLL", to_value, &x, &axis, &first, &count)) return NULL;
    return finish(&c, nbf_graph_slice(c.graph, c.name, x, axis, first, count, &c.out, &failure));
}

METHOD(concat) {
    call c = {0};
    nbf_buffer values;
    int axis = 0;
    if (!PARSE(c, args, "O&i", to_memory, &values, &axis)) return NULL;
    return finish(
        &c, nbf_graph_concat(c.graph, c.name, ITEMS(values, nbf_value), axis, &c.out, &failure));
}

METHOD(matmul) {
    call c = {0};
    nbf_value x = 0, y = 0;
    int turn_x = 0, turn_y = 0;
    if (!PARSE(c, args, "O&O&pp", to_value, &x, to_value, &y, &turn_x, &turn_y)) return NULL;
    return finish(&c, nbf_graph_matmul(c.graph, c.name, x, y, turn_x, turn_y, &c.out, &failure));
}

METHOD(linear) {
    call c = {0};
    nbf_value x = 0, weight = 0, bias = 0;
    if (!PARSE(c, args, "O&O&O&", to_value, &x, to_value, &weight, to_value, &bias)) return NULL;
    return finish(&c, nbf_graph_linear(c.graph, c.name, x, weight, bias, &c.out, &failure));
}

METHOD(add) {
    call c = {0};
    nbf_value x = 0, y = 0;
    int subtract = 0;
    if (!PARSE(c, args, "O&O&p", to_value, &x, to_value, &y, &subtract)) return NULL;
    return finish(
        &c, (subtract ? nbf_graph_sub : nbf_graph_add)(c.graph, c.name, x, y, &c.out, &failure));
}

METHOD(opaque) {
    call c = {0};
    const char *label = NULL;
    nbf_buffer operands;
    lengths shape;
    if (!PARSE(c, args, "sO&O&", &label, to_memory, &operands, to_lengths, &shape)) return NULL;
    nbf_opaque op = {.size = sizeof op,
                     .label = label,
                     .operands = operands.data,
                     .operand_count = operands.bytes / sizeof(nbf_value),
                     .rank = shape.count};
    memcpy(op.shape, shape.values, sizeof shape.values);
    return finish(&c, nbf_graph_opaque(c.graph, c.name, &op, &c.out, &failure));
}

METHOD(output) {
    call c = {0};
    if (!PyArg_ParseTuple(args, "O&O&", to_graph, &c.graph, to_value, &c.out)) return NULL;
    return finish(&c, nbf_graph_output(c.graph, c.out, &failure));
}

/* A long name may have been cut within a character. */
static PyObject *from_text(const char *text) {
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

static PyObject *from_finding(const nbf_graph *graph, size_t index) {
    nbf_finding f = NBF_INIT(nbf_finding);
    if (nbf_graph_finding(graph, index, &f, &failure) != NBF_OK) return raise_failure();
    return Py_BuildValue("sNKN", nbf_pass_name(f.pass), PyBool_FromLong(f.rewrote),
                         (unsigned long long)f.value, from_text(f.text));
}

METHOD(optimize) {
    nbf_graph *graph = NULL;
    nbf_buffer passes;
    if (!PyArg_ParseTuple(args, "O&O&", to_graph, &graph, to_memory, &passes)) return NULL;
    if (WITHOUT_GIL(nbf_graph_optimize(graph, ITEMS(passes, nbf_pass), &failure)) != NBF_OK)
        return raise_failure();
    const size_t count = nbf_graph_finding_count(graph);
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i < count; i++) {
        PyObject *finding = from_finding(graph, i);
        if (!finding || PyList_SetItem(list, (Py_ssize_t)i, finding)) Py_CLEAR(list);
    }
    return list;
}

METHOD(next) {
    nbf_graph *graph = NULL;
    nbf_value value = 0;
    if (!PyArg_ParseTuple(args, "O&O&", to_graph, &graph, to_value, &value)) return NULL;
    return PyLong_FromUnsignedLongLong(nbf_graph_next(graph, value));
}

METHOD(describe) {
    nbf_graph *graph = NULL;
    nbf_value value = 0;
    nbf_node n = NBF_INIT(nbf_node);
    if (!PyArg_ParseTuple(args, "O&O&", to_graph, &graph, to_value, &value)) return NULL;
    if (nbf_graph_describe(graph, value, &n, &failure) != NBF_OK) return raise_failure();
    const char *operands = n.operand_count ? (const char *)n.operands : "";
    return Py_BuildValue(
        "NNNy#NNNNNiLz", PyBool_FromLong(n.kind == NBF_NODE_OPAQUE), from_text(n.label),
        from_text(n.name), operands, (Py_ssize_t)(n.operand_count * sizeof *n.operands),
        from_lengths(n.shape, (size_t)n.rank), PyBool_FromLong(n.is_output),
        PyBool_FromLong(n.transpose_x), PyBool_FromLong(n.transpose_y),
        from_lengths(n.op_args, n.op_count), n.axis, (long long)n.first, nbf_type_name(n.type));
}

/* The next pass could free the graph's own buffers, so this copies them. */
METHOD(tensor) {
    nbf_graph *graph = NULL;
    nbf_value value = 0;
    nbf_tensor t = NBF_INIT(nbf_tensor);
    if (!PyArg_ParseTuple(args, "O&O&", to_graph, &graph, to_value, &value)) return NULL;
    nbf_status status = nbf_graph_tensor(graph, value, &t, &failure);
    if (status == NBF_OK) status = WITHOUT_GIL(nbf_tensor_copy(&t, &t, &failure));
    return from_tensor(status, &t);
}

METHOD(print) {
    nbf_graph *graph = NULL;
    size_t bytes = 0;
    if (!PyArg_ParseTuple(args, "O&", to_graph, &graph)) return NULL;
    if (nbf_graph_print(graph, NBF_GRAPH_TEXT, NULL, 0, &bytes, &failure) != NBF_OK)
        return raise_failure();
    char *text = PyMem_Malloc(bytes);
    if (!text) return PyErr_NoMemory();
    const nbf_status status = nbf_graph_print(graph, NBF_GRAPH_TEXT, text, bytes, NULL, &failure);
    PyObject *result = status == NBF_OK ? from_text(text) : raise_failure();
    PyMem_Free(text);
    return result;
}

PyMethodDef graph_methods[] = {
    {"graph_create", create, METH_NOARGS, NULL},
    {"graph_input", input, METH_VARARGS, NULL},
    {"graph_constant", constant, METH_VARARGS, NULL},
    {"graph_shape_op", shape_op, METH_VARARGS, NULL},
    {"graph_cast", cast, METH_VARARGS, NULL},
    {"graph_slice", slice, METH_VARARGS, NULL},
    {"graph_concat", concat, METH_VARARGS, NULL},
    {"graph_matmul", matmul, METH_VARARGS, NULL},
    {"graph_linear", linear, METH_VARARGS, NULL},
    {"graph_add", add, METH_VARARGS, NULL},
    {"graph_opaque", opaque, METH_VARARGS, NULL},
    {"graph_output", output, METH_VARARGS, NULL},
    {"graph_optimize", optimize, METH_VARARGS, NULL},
    {"graph_next", next, METH_VARARGS, NULL},
    {"graph_describe", describe, METH_VARARGS, NULL},
    {"graph_tensor", tensor, METH_VARARGS, NULL},
    {"graph_print", print, METH_VARARGS, NULL},
    {0},
};

/* The threads that all calls share. */
#include "python/native/native.h"

nbf_pool pool = NBF_NEW_POOL;

METHOD(after_fork) {
    pool = (nbf_pool)NBF_NEW_POOL;
    Py_RETURN_NONE;
}

PyMethodDef thread_methods[] = {{"after_fork", after_fork, METH_NOARGS, NULL}, {0}};

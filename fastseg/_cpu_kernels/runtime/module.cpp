// One family's module at one SIMD level. setup.py defines the macros in capitals.
#include GENERATED_SOURCE

// Tools that import every module of a package must get an error, not an illegal instruction.
// It asks the runtime module, since the compiler's own test would add 5 kB to each of these.
PyMODINIT_FUNC LEVEL_INIT() {
    PyObject* runtime = PyImport_ImportModule("fastseg._cpu");
    PyObject* level = runtime ? PyObject_CallMethod(runtime, "best_simd_level", nullptr) : nullptr;
    Py_XDECREF(runtime);
    if (!level) {
        return nullptr;
    }
    const long best = PyLong_AsLong(level);
    Py_DECREF(level);
    if (best < LEVEL_RANK) {
        return PyErr_Format(PyExc_ImportError, "this processor cannot run " LEVEL_NAME " code");
    }
    return GENERATED_INIT();
}

// One family's module at one SIMD level. setup.py defines the macros in capitals.
#include GENERATED_SOURCE

#include "level.h"

// Tools that import every module of a package must get an error, not an illegal instruction.
PyMODINIT_FUNC LEVEL_INIT() {
    if (fastseg::supported_simd_level() < LEVEL_RANK) {
        return PyErr_Format(PyExc_ImportError, "this processor cannot run " LEVEL_NAME " code");
    }
    return GENERATED_INIT();
}

// Stand-ins for the CUDA calls of CuPy's Cython modules. They are in C so that they take no time
// beside the host code that is measured. Device memory is host memory, and no kernel runs.

#include <Python.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

enum { HOST_TO_DEVICE = 1, DEVICE_TO_HOST = 2 };

long launches;
long uploaded_bytes;
long downloaded_bytes;

PyObject* do_nothing(void) { Py_RETURN_NONE; }
PyObject* return_success(void) { return PyLong_FromLong(0); }
int return_zero(void) { return 0; }
int return_one(void) { return 1; }

intptr_t new_handle(void) {
    static intptr_t last = 0x1000;
    return last += 16;
}

// The pages cost nothing until they are touched, and are never given back.
intptr_t allocate(size_t size) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    return (intptr_t)mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
}

PyObject* copy(void* target, const void* source, size_t size, int kind) {
    if (kind == HOST_TO_DEVICE) uploaded_bytes += size;
    if (kind == DEVICE_TO_HOST) downloaded_bytes += size;
    memmove(target, source, size);
    Py_RETURN_NONE;
}

// A memset is queued like a kernel, and costs as much.
PyObject* fill(void* target, int byte, size_t size) {
    ++launches;
    memset(target, byte, size);
    Py_RETURN_NONE;
}

PyObject* launch(void) {
    ++launches;
    Py_RETURN_NONE;
}

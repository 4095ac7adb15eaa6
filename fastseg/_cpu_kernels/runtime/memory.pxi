# Allocation. Large arrays come from the pool of pool.h, and own their data as any array does.

cdef extern from "runtime/pool.h" namespace "fastseg":
    cppclass Pool:
        size_t limit
        bint uses_huge_pages
        void* allocate(size_t size)
        void release(void* memory)
        size_t capacity(void* memory)

cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyDataMemAllocator:
        void* (*malloc)(void* context, size_t size) noexcept
        void* (*calloc)(void* context, size_t count, size_t size) noexcept
        void* (*realloc)(void* context, void* memory, size_t size) noexcept
        void (*free)(void* context, void* memory, size_t size) noexcept

    ctypedef struct PyDataMem_Handler:
        char name[127]
        uint8_t version
        PyDataMemAllocator allocator

    object PyArray_Empty(int rank, cnp.npy_intp* shape, cnp.dtype dtype, int is_fortran)
    object PyDataMem_SetHandler(object handler)

cdef enum:
    LEAST_POOLED_BYTES = 4 * 1024 * 1024

cdef Pool pool
cdef PyDataMem_Handler pool_handler


cdef void* pool_malloc(void* _context, size_t size) noexcept:
    return pool.allocate(size)


cdef void* pool_calloc(void* _context, size_t count, size_t size) noexcept:
    cdef void* memory = pool.allocate(count * size)
    return memset(memory, 0, count * size) if memory else NULL


cdef void* pool_realloc(void* _context, void* memory, size_t size) noexcept:
    cdef void* moved = pool.allocate(size)
    if moved and memory:
        memcpy(moved, memory, min(size, pool.capacity(memory)))
        pool.release(memory)
    return moved


cdef void pool_free(void* _context, void* memory, size_t _size) noexcept:
    if memory:
        pool.release(memory)


cdef str megabytes = os.environ.get("FASTSEG_POOL_MB") or "1024"
if not megabytes.isdecimal():
    raise ValueError(f"FASTSEG_POOL_MB must be a whole number of megabytes, but is {megabytes!r}")
pool.limit = min(int(megabytes) * 2**20, sys.maxsize)
pool.uses_huge_pages = int(os.environ.get("NUMPY_MADVISE_HUGEPAGE", 1))  # as NumPy reads it
strcpy(pool_handler.name, b"fastseg")
pool_handler.version = 1
pool_handler.allocator.malloc = pool_malloc
pool_handler.allocator.calloc = pool_calloc
pool_handler.allocator.realloc = pool_realloc
pool_handler.allocator.free = pool_free
cdef object pool_capsule = PyCapsule_New(&pool_handler, "mem_handler", NULL)

# glibc keeps twice the largest block that has been freed, and the pool frees none of the large
# ones. Without this one, a call with a few smaller arrays would fault their pages in every time.
if pool.limit:
    PyMem_RawFree(PyMem_RawMalloc(2 * LEAST_POOLED_BYTES))


cdef cnp.ndarray new_array(int rank, cnp.npy_intp* shape, cnp.dtype dtype):
    cdef double size = dtype.itemsize
    cdef int axis
    for axis in range(rank):
        size *= shape[axis]
    if size >= 2.0 ** 63:
        raise MemoryError(f"Unable to allocate {size:.3g} bytes")
    Py_INCREF(dtype)  # PyArray_Empty takes a reference
    # Dask's tasks skip the pool, since its workers would count the kept pages against their limit.
    if size < LEAST_POOLED_BYTES or not pool.limit or single_threaded_depth()[0]:
        return PyArray_Empty(rank, shape, dtype, 0)
    note_path("pool", True)
    usual = PyDataMem_SetHandler(pool_capsule)
    try:
        return PyArray_Empty(rank, shape, dtype, 0)
    finally:
        PyDataMem_SetHandler(usual)


def empty(tuple shape, cnp.dtype dtype not None):
    cdef cnp.npy_intp extents[64]
    cdef int axis
    if len(shape) > 64:
        raise ValueError(f"an array cannot have {len(shape)} dimensions")
    for axis in range(len(shape)):
        extents[axis] = shape[axis]
    return new_array(len(shape), extents, dtype)


cdef cnp.ndarray new_vector(double size, int type_number):
    """An uninitialised vector. The size is a double so that a product in it cannot wrap."""
    if size >= 2.0 ** 53:
        raise MemoryError(f"Unable to allocate {size:.3g} items of scratch memory")
    cdef cnp.npy_intp length = <cnp.npy_intp>size
    return new_array(1, &length, cnp.PyArray_DescrFromType(type_number))


cdef cnp.ndarray new_scratch(double size):
    """Uninitialised bytes, with `size` of them after the address that `aligned` returns."""
    return new_vector(size + 64, cnp.NPY_UINT8)

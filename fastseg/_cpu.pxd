# What the runtime module, _cpu.pyx, offers to the kernels and to other Cython modules.

cimport numpy as cnp
from libc.stdint cimport int64_t

# The next four enums must equal those of _backend/primitives.py. Importing fastseg checks that.

cpdef enum Fold:
    SUM, PROD, MIN, MAX, ARGMIN, ARGMAX, ANY, ALL, VARIANCE, LOGSUMEXP, SQUARES

cpdef enum Rule:
    SCALE, MATCH, DEVIATION, SOFTMAX, RESIDUAL

cpdef enum Derivative:
    BACKPROP, LOGITS, LABELS

cdef extern from "runtime/enums.h" namespace "fastseg" nogil:
    cpdef enum Finish:
        TOTAL, MEAN, SQRT_N, COUNT, ROOT, PEAK

    enum Type:
        INT8, UINT8, INT16, UINT16, INT32, UINT32, INT64, UINT64
        FLOAT16, BFLOAT16, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128

ctypedef void (*Task)(void* job, int64_t task, int thread) noexcept nogil

# _cpu_kernels/runtime/cache.pxi
cdef int64_t core_cache_bytes

# _cpu_kernels/runtime/threads.pxi
cdef int threads_for(double work_bytes) except -1
cdef int run_tasks(Task task, void* job, int64_t count, double work_bytes) except -1
cdef int run_on_threads(
    Task task, void* job, int64_t count, int threads, double work_bytes
) except -1
cdef int run_and_merge(
    Task task, Task merge, void* job, int64_t count, int64_t merges, double work_bytes,
    double merge_bytes,
) except -1

# _cpu_kernels/runtime/memory.pxi
cdef cnp.ndarray new_array(int rank, cnp.npy_intp* shape, cnp.dtype dtype)
cdef cnp.ndarray new_vector(double size, int type_number)
cdef cnp.ndarray new_scratch(double size)

# _cpu_kernels/runtime/paths.pxi
cdef void note_path(str name, bint is_taken) noexcept

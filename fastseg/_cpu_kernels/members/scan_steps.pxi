# The steps of scan_steps.h, declared for Cython, and what both ways of scanning do around them.

ctypedef fused total_t:
    double
    int64_t

cdef extern from "members/scan_steps.h" namespace "fastseg" nogil:
    cpdef enum Scan:
        ADD, MULTIPLY, LEAST, GREATEST, LATEST

    struct Stepping:
        Scan kind
        bint skipna
        bint is_time
        bint flips_sign

    T start_of[T](Scan kind, Stepping how, const T* like)
    T step[T](Scan kind, Stepping how, T total, T* value)
    void step_row[T](Scan kind, Stepping how, T* totals, T* row, int64_t width)


cdef void start_totals(Stepping how, total_t* totals, int64_t count) noexcept nogil:
    cdef total_t start = start_of(how.kind, how, totals)
    cdef int64_t k
    for k in range(count):
        totals[k] = start


cdef void pass_carry(Stepping how, total_t* totals, total_t* carry, int64_t count) noexcept nogil:
    """Add a piece's totals to those of the pieces before it, and replace them by the latter."""
    cdef total_t own
    cdef int64_t k
    how.skipna = False  # a NaN here was made by arithmetic, as from inf - inf
    for k in range(count):
        own = carry[k]
        carry[k] = totals[k]
        totals[k] = step(how.kind, how, totals[k], &own)


cdef inline void flip_signs(Stepping how, total_t* values, int64_t count) noexcept nogil:
    cdef int64_t k
    if total_t is int64_t:
        for k in range(count if how.flips_sign else 0):
            values[k] ^= INT64_MIN


cdef Stepping stepping_for(Scan kind, cnp.ndarray data, bint skipna):
    cdef bint compares = kind == LEAST or kind == GREATEST
    return Stepping(kind, skipna, data.dtype.kind in "mM", compares and data.dtype == np.uint64)

# One step of each `Scan`. Callers pass `kind` as a constant, so each kind gets loops of its own.

from libc.math cimport INFINITY, NAN

cpdef enum Scan:
    ADD, MULTIPLY, LEAST, GREATEST, LATEST

ctypedef fused total_t:
    double
    int64_t


cdef struct Stepping:
    Scan kind
    bint skipna
    bint is_time
    bint flips_sign  # so that uint64 compares as int64


cdef inline bint is_missing(Stepping how, total_t value) noexcept nogil:
    if total_t is double:
        return value != value
    else:
        return how.is_time & (value == INT64_MIN)


cdef inline total_t start_of(Scan kind, Stepping how, const total_t* _like) noexcept nogil:
    if kind == ADD or kind == MULTIPLY:
        return kind == MULTIPLY
    if total_t is double:
        return NAN if kind == LATEST else INFINITY if kind == LEAST else -INFINITY
    else:
        return INT64_MAX if kind == LEAST else INT64_MIN + (kind == GREATEST and how.is_time)


cdef inline total_t step(Scan kind, Stepping how, total_t total, total_t* value) noexcept nogil:
    """Return the next total, and replace the value by its member's result."""
    cdef total_t given = value[0]
    cdef bint is_absent = is_missing(how, given)
    cdef total_t term = choose(is_absent & how.skipna, start_of(kind, how, value), given)
    cdef total_t after
    cdef bint is_better
    if kind == LATEST:
        value[0] = after = choose(is_absent, total, given)
        return after
    if kind == ADD:
        after = total + term
    elif kind == MULTIPLY:
        after = total * term
    else:
        is_better = term < total if kind == LEAST else term > total
        after = choose(is_better | is_missing(how, term), term, total)
    if total_t is int64_t:
        after = choose(is_missing(how, total) | is_missing(how, term), <int64_t>INT64_MIN, after)
    value[0] = choose(is_absent, given, after)
    return after


cdef inline total_t choose(bint condition, total_t chosen, total_t otherwise) noexcept nogil:
    """With no branch, since missing values come at random."""
    cdef int64_t mask = -<int64_t>condition
    cdef int64_t bits = (<int64_t*>&chosen)[0] & mask | (<int64_t*>&otherwise)[0] & ~mask
    return (<total_t*>&bits)[0]


cdef inline void step_row(
    Scan kind, Stepping how, total_t* totals, total_t* row, int64_t width
) noexcept nogil:
    cdef int64_t column
    for column in range(width):
        totals[column] = step(kind, how, totals[column], row + column)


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

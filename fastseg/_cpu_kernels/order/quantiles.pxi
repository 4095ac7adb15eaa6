# Where a quantile lies among a column's sorted words, and its value. `Question` has the rules.

from libc.math cimport ceil, isfinite, rint

cdef struct Between:
    int64_t lower
    int64_t upper
    double share


cdef inline Between find_place(Method method, double q, int64_t count) noexcept nogil:
    cdef double place = q * (count - 1)
    if method == HIGHER:
        place = ceil(place)
    elif method == NEAREST:
        place = rint(place)
    cdef int64_t lower = min(<int64_t>place, count - 1)
    cdef double share = 0 if method == LOWER else place - lower
    if method == MIDPOINT:
        share = 0.5 * (share > 0)
    return Between(lower, min(lower + (share > 0), count - 1), share)


cdef inline double interpolate(double a, double b, double share) noexcept nogil:
    if a == b:
        return a
    if share == 0.5 or not isfinite(b - a):
        return a * (1 - share) + b * share
    return a + (b - a) * share if share < 0.5 else b - (b - a) * (1 - share)


cdef inline char* quantile_address(const Column* column, int64_t number) noexcept nogil:
    cdef const OrderJob* job = column.job
    cdef int64_t outer = job.q_numbers[number] * job.data.outer + column.outer
    return element(&job.out, outer, column.segment, column.column)


cdef void write_quantile(
    const Column* column, int64_t number, uint64_t lower, uint64_t upper, double share
) noexcept nogil:
    cdef const OrderJob* job = column.job
    cdef char* to = quantile_address(column, number)
    cdef int64_t integer = (lower - job.added) ^ job.flipped
    cdef double value
    if is_integer(job.out.type):
        # Of the results that are integers, only times have a share.
        integer += high_product(upper - lower, <uint64_t>(share * 2.0**64))
        narrow(&integer, to, job.out.type, 1)
        return
    if is_integer(job.data.type):
        value = <double><uint64_t>integer if is_unsigned(job.data.type) else <double>integer
        value += (upper - lower) * share
    else:
        value = interpolate(float_of_word(lower), float_of_word(upper), share)
    if job.out.type == FLOAT64:
        (<double*>to)[0] = value
    else:
        narrow(&value, to, job.out.type, 1)


cdef inline bint write_if_undefined(const Column* column, int64_t missing) noexcept nogil:
    """Write the quantiles of a column that is empty, or spoiled by `missing` values."""
    cdef const OrderJob* job = column.job
    cdef bint is_spoiled = missing and not job.skipna
    cdef int64_t nat = INT64_MIN
    cdef double nan = NAN
    cdef int64_t number
    if not is_spoiled and missing < column.size:
        return False
    for number in range(job.q_count):
        if not is_spoiled:
            memcpy(quantile_address(column, number), &job.empty, job.out.item_size)
        elif job.is_time:
            narrow(&nat, quantile_address(column, number), job.out.type, 1)
        else:
            narrow(&nan, quantile_address(column, number), job.out.type, 1)
    return True


cdef inline void add_place(int64_t* places, int64_t* count, int64_t place) noexcept nogil:
    """Keep rising places. Since q rises, a place that is no greater than the last is listed."""
    if not count[0] or place > places[count[0] - 1]:
        places[count[0]] = place
        count[0] += 1


cdef void select_quantiles(const Column* column, uint64_t* words, int64_t* places) noexcept nogil:
    """`places` has room for two per quantile."""
    cdef const OrderJob* job = column.job
    cdef int64_t missing = count_missing(job, words, column.size)
    cdef int64_t listed = 0
    cdef Between at
    cdef int64_t number
    if write_if_undefined(column, missing):
        return
    if column.size <= MOST_RANKED:
        sort_few(words, column.size)
    else:
        for number in range(job.q_count):
            at = find_place(job.method, job.q[number], column.size - missing)
            add_place(places, &listed, at.lower)
            add_place(places, &listed, at.upper)
        select_places(words, 0, column.size, places, listed)
    for number in range(job.q_count):
        at = find_place(job.method, job.q[number], column.size - missing)
        write_quantile(column, number, words[at.lower], words[at.upper], at.share)

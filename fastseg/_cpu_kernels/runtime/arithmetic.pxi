# Small integer functions.

cdef inline bint is_within(int64_t value, int64_t limit) noexcept nogil:
    return <uint64_t>value < <uint64_t>limit


cdef inline int64_t divide_up(int64_t amount, int64_t unit) noexcept nogil:
    return (amount + unit - 1) // unit


cdef inline int64_t clamp(int64_t value, int64_t least, int64_t most) noexcept nogil:
    return max(least, min(value, most))


cdef inline int64_t split_at(int64_t size, int64_t count, int64_t index) noexcept nogil:
    """Split `size` items into `count` nearly equal ranges, and return where one of them starts."""
    return index * (size // count) + min(index, size % count)

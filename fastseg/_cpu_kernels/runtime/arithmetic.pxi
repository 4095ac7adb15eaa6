# Small integer functions.

cdef inline bint is_within(int64_t value, int64_t limit) noexcept nogil:
    return <uint64_t>value < <uint64_t>limit


cdef inline int64_t divide_up(int64_t amount, int64_t unit) noexcept nogil:
    return (amount + unit - 1) // unit


cdef inline int64_t clamp(int64_t value, int64_t least, int64_t most) noexcept nogil:
    return max(least, min(value, most))


cdef inline int64_t share_start(int64_t size, int64_t shares, int64_t share) noexcept nogil:
    """Where one of several nearly equal shares of `size` items starts."""
    return share * (size // shares) + min(share, size % shares)

# Finding gathered rows, for the loops that read the indices themselves and so need no window.

cdef struct Gathering:
    int index_size  # a constant, so that each dtype gets its own code
    const void* indices
    const char* data
    int64_t stride
    int64_t limit  # of the indices whose rows are read in place
    const char* spare_row  # for the others
    int64_t last_fetching  # the slot from which on no later row is prefetched


cdef inline Gathering gathering_of(
    const Window* window, int index_size, int64_t rows_ahead
) noexcept nogil:
    cdef const Ids* indices = &window.job.runs.rows
    return Gathering(
        index_size, indices.data, window.data, window.row_stride, window.job.data.rows, window.data,
        indices.size - rows_ahead if rows_ahead else 0,
    )


cdef inline void set_last_row_aside(Gathering* rows, char* line) noexcept nogil:
    """For packed rows of more than half a load, so that no load passes the end of the data."""
    rows.limit -= 1
    rows.spare_row = line
    memset(line, 0, sizeof(Line))
    memcpy(line, rows.data + rows.limit * rows.stride, rows.stride)


cdef inline int64_t index_at(const Gathering* rows, int64_t slot) noexcept nogil:
    if rows.index_size == 4:
        return read_once(<const int32_t*>rows.indices + slot)
    return read_once(<const int64_t*>rows.indices + slot)


cdef inline const char* unchecked_row(const Gathering* rows, int64_t slot) noexcept nogil:
    """Only to prefetch."""
    return beyond(rows.data, index_at(rows, slot) * rows.stride)


cdef inline const char* checked_row(
    const Window* window, const Gathering* rows, int64_t slot
) noexcept nogil:
    cdef int64_t index = index_at(rows, slot)
    if is_rare(not is_within(index, rows.limit)):
        if not is_within(index, window.job.data.rows):
            raise_flag(&window.job.fault)
        return rows.spare_row
    return rows.data + index * rows.stride

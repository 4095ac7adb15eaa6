# Listing the addresses of rows, so that the loops which read them know nothing of indices.

cdef void space_rows(
    const char** rows, const char* row, int64_t stride, int64_t count
) noexcept nogil:
    cdef int64_t k
    for k in range(count):
        rows[k] = row
        row = beyond(row, stride)


cdef bint list_addresses(
    const Ids* indices, int64_t first, int64_t count, int64_t limit, const char* table,
    int64_t stride, const char** rows,
) noexcept nogil:
    """An index outside [0, limit) gets row 0. Return whether there was none."""
    if not indices.data:
        space_rows(rows, table + first * stride, stride, count)
        return True
    if indices.is_wide:
        return find_rows(<const int64_t*>indices.data + first, count, limit, table, stride, rows)
    return find_rows(<const int32_t*>indices.data + first, count, limit, table, stride, rows)

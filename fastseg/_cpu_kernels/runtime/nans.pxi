# `skipna` for a column with unsorted ids: a NaN's member is dropped, like one with a negative id.
#
# That takes a few vector instructions, where a branch in each step would be missed at every NaN.

cdef inline void drop_nans_of(
    const real_t* values, int64_t stride, int64_t count, int32_t dropped, int32_t* clean,
    real_t* numbers,
) noexcept nogil:
    cdef int64_t k
    if stride == sizeof(real_t):
        prefetch_span(beyond(values, count * stride), count * stride)
    else:
        for k in range(count):
            numbers[k] = (<const real_t*>beyond(values, k * stride))[0]
        values = numbers
    for k in range(count):
        clean[k] = clean[k] if values[k] == values[k] else dropped
    for k in range(count):
        numbers[k] = values[k] if values[k] == values[k] else 0


cdef void drop_nans(
    const Block* column, int64_t first, int64_t count, int32_t dropped, int32_t* clean,
    double* numbers,
) noexcept nogil:
    """Give each NaN the cleaned id `dropped`, and copy the values to `numbers` with 0 for NaN."""
    cdef const char* values = element(column, 0, first, 0)
    cdef int64_t stride = column.row_stride
    if column.type == FLOAT32:
        drop_nans_of(<const float*>values, stride, count, dropped, clean, <float*>numbers)
    else:
        drop_nans_of(<const double*>values, stride, count, dropped, clean, numbers)

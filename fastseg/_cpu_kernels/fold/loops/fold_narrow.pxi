# The loop that writes segments of rows that fit in a vector, for plain unweighted folds.
#
# Such a row costs less than listing its address would, so this loop does without the window. It
# takes four rows at a time, and masks those of the last four that lie past the segment's end.

cdef enum:
    MOST_NARROW_SLOTS = 4 * WINDOW_SLOTS


cdef struct NarrowRows:
    # These two are constants, so that each pair of them gets its own code.
    int index_size  # 0 for packed rows, which are read with whatever follows them
    int size  # of the loads
    const void* indices
    const char* data
    int64_t stride
    int64_t limit  # of the indices
    bint is_far


cdef inline int64_t index_at(const NarrowRows* rows, int64_t slot) noexcept nogil:
    if rows.index_size == 4:
        return read_once(<const int32_t*>rows.indices + slot)
    return read_once(<const int64_t*>rows.indices + slot)


cdef inline void find_four_rows(
    const Window* window, const NarrowRows* rows, int64_t slot, const char** found
) noexcept nogil:
    cdef int64_t index
    cdef int k
    if not rows.index_size:
        prefetch_stream(rows.data + slot * rows.stride, 4 * rows.size)
    else:
        prefetch(beyond(rows.indices, slot * rows.index_size + BYTES_AHEAD))
    if rows.index_size and rows.is_far:
        for k in range(4):
            prefetch(beyond(rows.data, index_at(rows, slot + NARROW_ROWS_AHEAD + k) * rows.stride))
    for k in range(4):
        index = index_at(rows, slot + k) if rows.index_size else slot + k
        if rows.index_size and is_rare(not is_within(index, rows.limit)):
            raise_flag(&window.job.fault)
            index = 0
        found[k] = rows.data + index * rows.stride


cdef inline void fold_narrow_rows(
    Lanes* lanes, const Window* window, const NarrowRows* rows, int64_t columns, int64_t slot,
    int64_t stop_slot,
) noexcept nogil:
    cdef const char* limit = window.job.data_end
    cdef const char* found[4]
    lanes.start_strip()
    while True:
        find_four_rows(window, rows, slot, found)
        if stop_slot - slot <= 4:
            break
        lanes.step_four_rows(found, rows.size, columns, limit)
        slot += 4
    lanes.end_four_rows(found, rows.size, columns, limit, stop_slot - slot)


cdef inline void fold_narrow_rounds(
    Lanes* lanes, const Window* window, const NarrowRows* rows, int64_t columns, int64_t slot,
    int64_t stop_slot,
) noexcept nogil:
    cdef int64_t stop
    lanes.start_holding()
    while True:
        stop = min(slot + 4 * ROWS_PER_ROUND, stop_slot)
        fold_narrow_rows(lanes, window, rows, columns, slot, stop)
        lanes.hold_strip(1)
        slot = stop
        if slot == stop_slot:
            return


cdef inline int64_t write_narrow_segments(
    Lanes* lanes, const Window* window, int64_t segment, int64_t stop_segment, int index_size,
    int size,
) noexcept nogil:
    cdef const FoldJob* job = window.job
    cdef Runs runs = job.runs
    cdef NarrowRows rows = NarrowRows(
        index_size, size, runs.rows.data, window.data, window.row_stride, job.data.rows,
        job.data.rows * window.row_stride > FAR_TABLE_BYTES,
    )
    cdef int64_t width = window.width
    # Packed rows need no mask, since more rows follow them.
    cdef int64_t columns = width if index_size else size // lanes.item_size()
    # The slots past the last segment may hold anything.
    cdef int64_t last_stop = run_start(&runs, runs.segments) - 4 - rows.is_far * NARROW_ROWS_AHEAD
    if not index_size:
        last_stop = (job.data_end - rows.data - size) // rows.stride - 4
    # A whole vector may be stored if it only spills into segments that are still to be written.
    cdef int64_t spilling = stop_segment - lanes.lanes() // width
    cdef char* out = window.out + segment * width * lanes.item_size()
    cdef int64_t stop = run_start(&runs, segment)
    cdef int64_t slot, count
    while segment < stop_segment:
        slot = stop
        stop = run_start(&runs, segment + 1)
        count = stop - slot
        if is_rare(count > MOST_NARROW_SLOTS or stop > last_stop):
            if count:
                break
            lanes.start_strip()
        elif is_rare(count > 4 * ROWS_PER_ROUND):
            fold_narrow_rounds(lanes, window, &rows, columns, slot, stop)
        else:
            fold_narrow_rows(lanes, window, &rows, columns, slot, stop)
        if is_rare(segment >= spilling):
            lanes.write_vector_or_empty(count, out, width)
        else:
            lanes.write_vector_or_empty(count, out, lanes.lanes())
        out += width * lanes.item_size()
        segment += 1
    return segment


cdef inline int64_t write_narrow_by_size(
    Lanes* lanes, const Window* window, int64_t segment, int64_t stop_segment, int index_size
) noexcept nogil:
    """The shortest load is the least likely to touch a second cache line."""
    cdef int64_t row_bytes = window.width * lanes.item_size()
    if row_bytes <= 16 or VECTOR_BYTES == 16:
        return write_narrow_segments(lanes, window, segment, stop_segment, index_size, 16)
    if row_bytes <= 32 or VECTOR_BYTES == 32:
        return write_narrow_segments(lanes, window, segment, stop_segment, index_size, 32)
    return write_narrow_segments(lanes, window, segment, stop_segment, index_size, 64)


cdef int64_t write_short_narrow_rows(
    Lanes* lanes, Window* window, int64_t segment, int64_t stop_segment
) noexcept nogil:
    """For packed or gathered rows, and a contiguous output."""
    if not lanes.neighbours():
        return segment
    lanes.tune(&window.job.recipe)
    lanes.set_empty(window.job.empty)
    if not window.job.runs.rows.data:
        return write_narrow_by_size(lanes, window, segment, stop_segment, 0)
    if window.job.runs.rows.is_wide:
        return write_narrow_by_size(lanes, window, segment, stop_segment, 8)
    return write_narrow_by_size(lanes, window, segment, stop_segment, 4)

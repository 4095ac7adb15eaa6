# The loop that writes segments of rows that fit in a vector, for plain unweighted folds.
#
# Such a row costs less than listing its address would, so this loop does without the window. It
# takes four rows at a time, and masks those of the last four that lie past the segment's end.
# Each load also takes what follows its row, into lanes that are never kept but may raise flags.
#
# Where several packed rows fit in a vector, it takes four such vectors instead, and merges the rows
# within a vector last. With 8 lanes and 3 columns, for rows a to k:
#
#     first step    a a a b b b . .    c c c d d d . .    e e e f f f . .    g g g h h h . .
#     last step     i i i j j j . .    k k k 0 0 0 0 0    0 0 0 0 0 0 0 0    0 0 0 0 0 0 0 0

cdef enum:
    MOST_NARROW_SLOTS = 4 * WINDOW_SLOTS


cdef struct NarrowRows:
    # These three are constants, so that each choice of them gets its own code.
    bint are_gathered
    int size  # of the loads, which take a row and whatever follows it
    int together  # the rows in each load
    Gathering source  # with no indices if they are packed
    bint may_span_lines  # of a load


cdef inline void find_four_rows(
    const Window* window, const NarrowRows* rows, int64_t slot, bint fetches, const char** found
) noexcept nogil:
    cdef const Gathering* source = &rows.source
    cdef const char* later
    cdef int k
    if not rows.are_gathered:
        prefetch_stream(source.data + slot * source.stride, 4 * rows.size)
        for k in range(4):
            found[k] = source.data + (slot + k * rows.together) * source.stride
        return
    prefetch(beyond(source.indices, slot * source.index_size + BYTES_AHEAD))
    if is_rare(fetches):
        for k in range(4):
            later = unchecked_row(source, slot + NARROW_ROWS_AHEAD + k)
            prefetch(later)
            if rows.may_span_lines:
                prefetch(beyond(later, rows.size - 1))
    for k in range(4):
        found[k] = checked_row(window, source, slot + k)


cdef inline void fold_narrow_rows(
    Lanes* lanes, const Window* window, const NarrowRows* rows, int64_t slot, int64_t stop_slot
) noexcept nogil:
    cdef int64_t lanes_per_row = rows.source.stride // <uint64_t>lanes.item_size()
    cdef bint fetches = stop_slot < rows.source.last_fetching
    cdef const char* found[4]
    if rows.together == 1:
        lanes_per_row = lanes.lanes()
    lanes.start_strip()
    while True:
        find_four_rows(window, rows, slot, fetches, found)
        if slot >= stop_slot - 4 * rows.together:
            break
        lanes.step_four_rows(found, rows.size)
        slot += 4 * rows.together
    lanes.end_four_rows(
        found, rows.size, (stop_slot - slot) * lanes_per_row, rows.together * lanes_per_row
    )


cdef inline void fold_narrow_rounds(
    Lanes* lanes, const Window* window, const NarrowRows* rows, int64_t slot, int64_t stop_slot
) noexcept nogil:
    cdef int64_t stop
    lanes.start_holding()
    while True:
        stop = min(slot + 4 * ROWS_PER_ROUND * rows.together, stop_slot)
        fold_narrow_rows(lanes, window, rows, slot, stop)
        lanes.hold_strip(1)
        slot = stop
        if slot == stop_slot:
            return


cdef inline int64_t write_even_segments(
    Lanes* lanes, const Window* window, int64_t segment, int64_t stop_segment, int size
) noexcept nogil:
    """Packed segments of one length need no masks: the four rows come from four of them."""
    cdef int64_t length = window.job.runs.length
    cdef int64_t stride = window.row_stride
    cdef const char* row = window.data + segment * length * stride
    cdef char* out = window.out + segment * stride
    cdef const char* found[4]
    cdef int64_t step
    cdef int k
    while segment + 4 <= stop_segment:
        lanes.start_strip()
        for step in range(length):
            prefetch_stream(row + 4 * step * stride, 4 * size)
            for k in range(4):
                found[k] = row + (k * length + step) * stride
            lanes.step_four_rows(found, size)
        lanes.write_four_rows(length, out, stride)
        row += 4 * length * stride
        out += 4 * stride
        segment += 4
    return segment


cdef inline int64_t write_narrow_segments(
    Lanes* lanes, const Window* window, int64_t segment, int64_t stop_segment, int index_size,
    int size, int together,
) noexcept nogil:
    cdef const FoldJob* job = window.job
    cdef Runs runs = job.runs
    cdef int64_t width = window.width
    cdef NarrowRows rows
    cdef Line last_row
    rows.are_gathered = index_size != 0
    rows.size = size * together
    rows.together = together
    rows.source = gathering_of(window, index_size, NARROW_ROWS_AHEAD + 4)
    cdef int64_t stride = window.row_stride
    rows.may_span_lines = (<uintptr_t>window.data | stride) % size != 0
    cdef int64_t last_stop = (job.data_end - window.data - rows.size) // stride - 4 * together
    if index_size:
        set_last_row_aside(&rows.source, <char*>&last_row)
        if job.data.rows * stride <= FAR_TABLE_BYTES:
            rows.source.last_fetching = 0
        last_stop = job.slots - 4  # later slots may hold anything
    # A whole vector may be stored if it only spills into segments that are still to be written.
    cdef int64_t spilling = stop_segment - lanes.lanes() // width
    if not index_size and together == 1 and 0 < runs.length <= MOST_EVEN_ROWS:
        segment = write_even_segments(
            lanes, window, segment, min(spilling, last_stop // runs.length), size
        )
    cdef char* out = window.out + segment * width * lanes.item_size()
    cdef int64_t stop = run_start(&runs, segment)
    cdef int64_t slot, count
    while segment < stop_segment:
        slot = stop
        stop = runs.offsets[segment + 1] if index_size else run_start(&runs, segment + 1)
        count = stop - slot
        if not is_rare(count > 4 * ROWS_PER_ROUND * together or stop > last_stop):
            fold_narrow_rows(lanes, window, &rows, slot, stop)
        elif not count:
            lanes.start_strip()
        elif count <= MOST_NARROW_SLOTS * together and stop <= last_stop:
            fold_narrow_rounds(lanes, window, &rows, slot, stop)
        else:
            break
        lanes.merge_within_vector(together, width)
        if is_rare(segment >= spilling):
            lanes.write_strip_or_empty(1, width, out, count)
        else:
            lanes.write_strip_or_empty(1, lanes.lanes(), out, count)
        out += width * lanes.item_size()
        segment += 1
    return segment


cdef inline int64_t write_narrow_by_size(
    Lanes* lanes, const Window* window, int64_t segment, int64_t stop_segment, int index_size
) noexcept nogil:
    """The shortest load is the least likely to touch a second cache line."""
    cdef int64_t row_bytes = window.width * lanes.item_size()
    if row_bytes <= 16 or VECTOR_BYTES == 16:
        return write_narrow_segments(lanes, window, segment, stop_segment, index_size, 16, 1)
    if row_bytes <= 32 or VECTOR_BYTES == 32:
        return write_narrow_segments(lanes, window, segment, stop_segment, index_size, 32, 1)
    return write_narrow_segments(lanes, window, segment, stop_segment, index_size, 64, 1)


cdef inline int64_t write_packed_narrow_rows(
    Lanes* lanes, const Window* window, int64_t segment, int64_t stop_segment
) noexcept nogil:
    cdef const Runs* runs = &window.job.runs
    cdef int64_t slots = run_start(runs, stop_segment) - run_start(runs, segment)
    cdef int64_t row_bytes = window.row_stride
    cdef int64_t least_length = VECTOR_BYTES // 8 if runs.offsets else MOST_EVEN_ROWS + 1
    if 2 * row_bytes > VECTOR_BYTES or slots < least_length * (stop_segment - segment):
        return write_narrow_by_size(lanes, window, segment, stop_segment, 0)
    if row_bytes <= 8 and lanes.item_size() == 4 or VECTOR_BYTES == 16:
        return write_narrow_segments(lanes, window, segment, stop_segment, 0, 8, VECTOR_BYTES // 8)
    if row_bytes <= 16 or VECTOR_BYTES == 32:
        return write_narrow_segments(
            lanes, window, segment, stop_segment, 0, 16, VECTOR_BYTES // 16
        )
    return write_narrow_segments(lanes, window, segment, stop_segment, 0, 32, 2)


cdef int64_t write_short_narrow_rows(
    Lanes* lanes, Window* window, int64_t segment, int64_t stop_segment
) noexcept nogil:
    """For packed or gathered rows, and a contiguous output."""
    lanes.tune(&window.job.recipe)
    lanes.set_empty(window.job.empty)
    if not window.job.runs.rows.data:
        return write_packed_narrow_rows(lanes, window, segment, stop_segment)
    if window.job.runs.rows.is_wide:
        return write_narrow_by_size(lanes, window, segment, stop_segment, 8)
    return write_narrow_by_size(lanes, window, segment, stop_segment, 4)

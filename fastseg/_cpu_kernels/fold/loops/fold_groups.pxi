# The loops that write a `Group` of segments whose rows are a single strip, for plain folds.
#
# Most segments are short, so these keep the work per segment small: the number of vectors is chosen
# once, and the window never moves.

cdef inline Strip whole_row(const Window* window) noexcept nogil:
    return Strip(0, window.width, window.rows_ahead, window.job.data_end, 0, 0)


cdef inline void fold_rounds(
    Lanes* lanes, int vectors, const Window* window, Strip strip, int64_t first, int64_t stop
) noexcept nogil:
    lanes.start_holding()
    while True:
        fold_long_strip(lanes, vectors, window, strip, first, min(stop, first + ROWS_PER_ROUND))
        lanes.hold_strip(vectors)
        first += ROWS_PER_ROUND
        if first >= stop:
            return


cdef inline void write_strips(
    Lanes* lanes, int vectors, const Window* window, Group group
) noexcept nogil:
    """A branch is missed at the end of most segments, and all that follows it adds to the wait."""
    cdef Strip strip = whole_row(window)
    cdef int64_t out_stride = window.job.out.row_stride
    cdef int64_t first_slot = window.first_slot
    cdef bint streams = window.streams
    cdef const int64_t* offsets = group.offsets
    cdef const int64_t* last = offsets + group.segments
    cdef char* out = group.out
    cdef int64_t stop = offsets[0] - first_slot
    cdef int64_t first
    while offsets != last:
        offsets += 1
        first = stop
        stop = offsets[0] - first_slot
        if is_rare(first == stop):
            lanes.write_empty_strip(vectors, strip.columns, out, window.job.empty, streams)
        else:
            if is_rare(stop - first > ROWS_PER_ROUND):
                fold_rounds(lanes, vectors, window, strip, first, stop)
            else:
                fold_strip(lanes, vectors, window, strip, first, stop)
            lanes.write_strip(vectors, strip.columns, out, stop - first, streams)
        out += out_stride


cdef void write_group_by_strips(Lanes* lanes, const Window* window, Group group) noexcept nogil:
    cdef int vectors = vectors_for(lanes, window.width)
    lanes.tune(&window.job.recipe)
    with_constant(write_strips, lanes, vectors, window, group)


cdef void write_group_by_fours(Lanes* lanes, const Window* window, Group group) noexcept nogil:
    """For a few unweighted rows that fit in a vector. Few branches then hang on their number."""
    if lanes.is_weighted():
        return
    cdef Strip strip = whole_row(window)
    cdef int64_t out_stride = window.job.out.row_stride
    cdef const char* const* rows
    cdef int64_t count, left, k, row
    # A whole vector may be stored if it only spills into segments that are still to be written.
    cdef int64_t spilling = 0
    if out_stride == strip.columns * lanes.item_size():
        spilling = group.segments - lanes.lanes() // strip.columns
    lanes.tune(&window.job.recipe)
    lanes.set_empty(window.job.empty)
    for k in range(group.segments):
        count = left = group.offsets[k + 1] - group.offsets[k]
        rows = &window.rows[group.offsets[k] - window.first_slot]
        if is_rare(count > ROWS_PER_BATCH):
            write_strips(lanes, 1, window, Group(group.offsets + k, 1, group.out))
            group.out += out_stride
            continue
        lanes.start_strip()
        while True:
            if strip.rows_ahead:
                for row in range(MOST_ROWS_AHEAD, MOST_ROWS_AHEAD + 4):
                    prefetch(rows[row])
            if left <= 4:
                break
            for row in range(4):
                lanes.step_strip(1, strip.columns, rows[row], strip.limit, NULL, 0)
            rows += 4
            left -= 4
        lanes.step_up_to_four(left, rows, strip.columns, strip.limit)
        if is_rare(k >= spilling):
            lanes.write_vector_or_empty(count, group.out, strip.columns)
        else:
            lanes.write_vector_or_empty(count, group.out, lanes.lanes())
        group.out += out_stride

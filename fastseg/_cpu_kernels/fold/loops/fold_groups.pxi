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


cdef int64_t write_group_by_strips(Lanes* lanes, const Window* window, Group group) noexcept nogil:
    cdef int vectors = vectors_for(lanes, window.width)
    lanes.tune(&window.job.recipe)
    with_constant(write_strips, lanes, vectors, window, group)
    return group.segments

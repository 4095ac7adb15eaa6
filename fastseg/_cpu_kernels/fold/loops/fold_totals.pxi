# The loops that start, merge and finish wide totals in memory.

cdef void start_totals(Lanes* lanes, char* totals, int64_t count) noexcept nogil:
    cdef int64_t k
    lanes.start_total()
    for k in range(count):
        lanes.save_total(totals + k * lanes.total_size())


cdef void merge_totals(
    Lanes* lanes, char* totals, const char* later, int64_t count
) noexcept nogil:
    cdef int64_t k
    for k in range(count):
        lanes.load_total(totals + k * lanes.total_size())
        lanes.merge_total(later + k * lanes.total_size())
        lanes.save_total(totals + k * lanes.total_size())


cdef void finish_totals(
    Lanes* lanes, const Window* window, const char* totals, const int64_t* counts,
    int64_t first_segment, int64_t segments,
) noexcept nogil:
    """Write rows of the output from rows of totals. Without `counts`, none is empty."""
    cdef Recipe recipe = window.job.recipe
    cdef int64_t width = window.width
    cdef bint by_vectors = lanes.can_write_totals() and window.job.is_plain
    cdef Destination first = destination(window, first_segment)
    cdef Block out = window.job.out
    cdef Block side = window.job.side
    cdef Destination to = first
    cdef int64_t k, count, column
    cdef char* row
    lanes.tune(&recipe)
    if by_vectors and not counts and out.row_stride == width * out.item_size:
        # Nothing tells the rows apart, so they are one long one.
        width *= segments
        segments = 1
        out.column_stride = out.item_size
    for k in range(segments):
        count = counts[k] if counts else 1
        row = first.out + k * out.row_stride
        column = 0
        if by_vectors and width >= lanes.lanes() and count:
            while column + lanes.lanes() <= width:
                lanes.write_totals(
                    totals + column * lanes.total_size(), row + column * lanes.item_size(), count
                )
                column += lanes.lanes()
        while column < width:
            to.out = row + column * out.column_stride
            to.side = first.side + k * side.row_stride + column * side.column_stride
            to.empty = first.empty + (column & 1) * out.item_size
            lanes.load_total(totals + column * lanes.total_size())
            lanes.finish_total(&recipe, count, to)
            column += 1
        totals += width * lanes.total_size()

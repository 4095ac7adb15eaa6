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


cdef inline int64_t members_of(Table table, int64_t row) noexcept nogil:
    return table.counts[row] if table.counts else table.marks[row] if table.marks else 1


cdef inline void write_totals(
    Lanes* lanes, const Window* window, Table table, char* out, bint stay_wide
) noexcept nogil:
    """For plain results, or the totals as they are. It reads whole vectors."""
    cdef int64_t step = VECTOR_BYTES // lanes.total_size()
    cdef int64_t out_size = lanes.total_size() if stay_wide else lanes.item_size()
    cdef int64_t out_stride = window.job.out.row_stride
    cdef const char* empty = window.job.empty
    cdef int64_t width = window.width
    cdef int64_t spilling = 0
    cdef int64_t k, members, column, count
    if out_stride == width * out_size:
        if not (table.counts or table.marks) and table.row_bytes == width * lanes.total_size():
            # Nothing tells the rows apart, so they are one long one.
            width *= table.segments
            table.segments = 1
        # A whole vector may be stored if it only spills into rows that are still to be written.
        spilling = table.segments - divide_up(step, width)
    for k in range(table.segments):
        members = members_of(table, k)
        column = 0
        while column < width:
            count = step if k < spilling else width - column
            lanes.write_totals(
                table.totals + column * lanes.total_size(), out + column * out_size, count, members,
                stay_wide, empty,
            )
            column += step
        table.totals += table.row_bytes
        out += out_stride


cdef void finish_totals(
    Lanes* lanes, const Window* window, Table table, int64_t first_segment
) noexcept nogil:
    """Write the table's rows to the output. Without counts or marks, none is empty."""
    cdef Recipe recipe = window.job.recipe
    cdef int64_t width = window.width
    cdef bint stay_wide = lanes.has_partials() and window.job.writes_totals
    cdef bint by_vectors = stay_wide or (lanes.can_write_totals() and window.job.is_plain)
    cdef Destination first = destination(window, first_segment)
    cdef Block out = window.job.out
    cdef Block side = window.job.side
    cdef Destination to = first
    cdef int64_t k, count, column
    cdef char* row
    lanes.tune(&recipe)
    if window.job.is_plain and width == 1 and (table.counts or table.marks or not by_vectors):
        for k in range(table.segments):
            lanes.load_total(table.totals + k * table.row_bytes)
            lanes.write_total_or(first.empty, members_of(table, k), first.out + k * out.row_stride)
        return
    if stay_wide:
        write_totals(lanes, window, table, first.out, True)
        return
    if by_vectors:
        write_totals(lanes, window, table, first.out, False)
        return
    for k in range(table.segments):
        count = members_of(table, k)
        row = first.out + k * out.row_stride
        for column in range(width):
            to.out = row + column * out.column_stride
            to.side = first.side + k * side.row_stride + column * side.column_stride
            to.empty = first.empty + (column & 1) * out.item_size
            lanes.load_total(table.totals + column * lanes.total_size())
            lanes.finish_total(&recipe, count, to)
        table.totals += table.row_bytes

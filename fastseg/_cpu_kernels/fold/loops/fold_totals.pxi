# The loops that start, merge and finish wide totals in memory.

cdef void start_totals(Lanes* lanes, char* totals, int64_t count) noexcept nogil:
    cdef int64_t k
    lanes.start_total()
    for k in range(count):
        lanes.save_total(totals + k * lanes.total_size())


cdef void merge_totals(
    Lanes* lanes, char* totals, const char* later, int64_t count
) noexcept nogil:
    cdef int64_t size = count * lanes.total_size()
    cdef int64_t at = 0
    while lanes.has_plain_result() and at + VECTOR_BYTES <= size:
        lanes.merge_totals(totals + at, later + at)
        at += VECTOR_BYTES
    while at < size:
        lanes.load_total(totals + at)
        lanes.merge_total(later + at)
        lanes.save_total(totals + at)
        at += lanes.total_size()


cdef inline int64_t members_of(Lanes* lanes, Table table, int64_t row) noexcept nogil:
    if table.count_at:
        return lanes.count_in(table.totals + row * table.row_bytes + table.count_at)
    return table.counts[row] if table.counts else table.marks[row] if table.marks else 1


cdef inline bint notes_members(Table table) noexcept nogil:
    return table.counts or table.marks or table.count_at


cdef inline void write_row(
    Lanes* lanes, const char* totals, char* out, int64_t width, int64_t members, bint stay_wide,
    bint may_spill,
) noexcept nogil:
    cdef int64_t step = VECTOR_BYTES // lanes.total_size()
    while True:
        lanes.write_totals(totals, out, step if may_spill else width, members, stay_wide)
        width -= step
        if width <= 0:
            return
        totals += VECTOR_BYTES
        out += step * (lanes.total_size() if stay_wide else lanes.item_size())


cdef inline void write_totals(
    Lanes* lanes, const Window* window, Table table, char* out, bint stay_wide
) noexcept nogil:
    """For plain results, or the totals as they are. It reads whole vectors."""
    cdef int64_t step = VECTOR_BYTES // lanes.total_size()
    cdef int64_t out_size = lanes.total_size() if stay_wide else lanes.item_size()
    cdef int64_t out_stride = window.job.out.row_stride
    cdef int64_t width = window.width
    cdef int64_t spilling = 0
    cdef int64_t k
    if out_stride == width * out_size:
        # A whole vector may be stored if it only spills into rows that are still to be written.
        spilling = max(table.segments - divide_up(step, width), 0)
        if not notes_members(table) and table.row_bytes == width * lanes.total_size():
            # Nothing tells the rows apart, so those are one long one.
            if spilling:
                write_row(lanes, table.totals, out, width * spilling, 1, stay_wide, True)
        else:
            for k in range(spilling):
                write_row(
                    lanes, table.totals + k * table.row_bytes, out + k * out_stride, width,
                    members_of(lanes, table, k), stay_wide, True,
                )
    for k in range(spilling, table.segments):
        write_row(
            lanes, table.totals + k * table.row_bytes, out + k * out_stride, width,
            members_of(lanes, table, k), stay_wide, False,
        )


cdef inline void write_column(
    Lanes* lanes, const FoldJob* job, Table table, char* out
) noexcept nogil:
    """For plain results, one per row."""
    cdef int64_t size = lanes.total_size()
    cdef int64_t step = VECTOR_BYTES // size
    cdef int64_t stride = job.out.row_stride
    cdef bint divides = job.recipe.finish == MEAN or job.recipe.finish == SQRT_N
    cdef int64_t k = 0
    if lanes.can_write_column() and stride == lanes.item_size():
        while table.marks and k + step <= table.segments:
            lanes.write_column(table.totals + k * size, table.marks + k, out + k * stride)
            k += step
        while table.counts and divides and k + step <= table.segments:
            lanes.write_column(table.totals + k * size, table.counts + k, out + k * stride)
            k += step
        while table.count_at and k + step <= table.segments:
            lanes.write_counted_column(table.totals + k * table.row_bytes, out + k * stride)
            k += step
    while k < table.segments:
        lanes.load_last_total(table.totals + k * table.row_bytes)
        lanes.write_total_or(job.empty, members_of(lanes, table, k), out + k * stride)
        k += 1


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
    cdef const char* totals
    cdef char* row
    lanes.tune(&recipe)
    lanes.set_empty(first.empty)
    if lanes.shows_members() and table.marks:
        for k in range(table.segments):
            table.marks[k] |= lanes.has_left_start(table.totals + k * table.row_bytes)
    if window.job.is_plain and width == 1 and (notes_members(table) or not by_vectors):
        write_column(lanes, window.job, table, first.out)
        return
    if stay_wide:
        write_totals(lanes, window, table, first.out, True)
        return
    if by_vectors:
        write_totals(lanes, window, table, first.out, False)
        return
    for k in range(table.segments):
        count = members_of(lanes, table, k)
        row = first.out + k * out.row_stride
        totals = table.totals + k * table.row_bytes
        for column in range(width):
            to.out = row + column * out.column_stride
            to.side = first.side + k * side.row_stride + column * side.column_stride
            to.empty = first.empty + (column & 1) * out.item_size
            lanes.load_last_total(totals + column * lanes.total_size())
            lanes.finish_total(&recipe, count, to)

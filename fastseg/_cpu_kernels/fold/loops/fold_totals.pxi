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
    cdef const char* totals = table.totals + row * table.row_bytes
    if table.count_at:
        return lanes.count_in(totals + table.count_at)
    if table.counts:
        return table.counts[row]
    return table.marks[row] | lanes.has_left_start(totals) if table.marks else 1


cdef inline bint notes_members(Table table) noexcept nogil:
    return table.counts or table.marks or table.count_at


cdef struct Writing:
    char* out
    int64_t stride
    int64_t width
    # These are constants, so that each choice of them gets its own code.
    bint stay_wide
    bint may_spill
    bint divides


cdef inline void write_rows(Lanes* lanes, Table table, Writing to) noexcept nogil:
    cdef int64_t step = VECTOR_BYTES // lanes.total_size()
    cdef int64_t out_size = lanes.total_size() if to.stay_wide else lanes.item_size()
    cdef int64_t row, column, members
    for row in range(table.segments):
        members = members_of(lanes, table, row)
        column = 0
        while True:
            lanes.write_totals(
                table.totals + row * table.row_bytes + column * lanes.total_size(),
                to.out + row * to.stride + column * out_size,
                step if to.may_spill else to.width - column, members, to.stay_wide, to.divides,
            )
            column += step
            if column >= to.width:
                break


cdef inline void write_spilling_rows(Lanes* lanes, Table table, Writing to) noexcept nogil:
    """These calls look alike, but in each the compiler knows how the members are noted."""
    cdef bint divides = to.divides
    to.may_spill = True
    to.divides = False
    if not notes_members(table):
        if table.row_bytes == to.width * lanes.total_size():
            # Nothing tells the rows apart, so they are one long one.
            to.width *= table.segments
            table.segments = 1
        write_rows(lanes, table, to)
    elif table.marks and not table.counts and not table.count_at:
        write_rows(lanes, table, to)
    elif not divides:
        write_rows(lanes, table, to)
    else:
        to.divides = True
        write_rows(lanes, table, to)


cdef inline void write_totals(
    Lanes* lanes, const Window* window, Table table, char* out, bint stay_wide
) noexcept nogil:
    """For plain results, or the totals as they are. It reads whole vectors."""
    cdef int64_t step = VECTOR_BYTES // lanes.total_size()
    cdef int64_t out_size = lanes.total_size() if stay_wide else lanes.item_size()
    cdef bint divides = lanes.may_divide() and window.job.recipe.finish != TOTAL
    cdef Writing to = Writing(out, window.job.out.row_stride, window.width, stay_wide, 0, divides)
    cdef Table first = table
    # A whole vector may be stored if it only spills into rows that are still to be written.
    first.segments -= divide_up(step, to.width)
    if first.segments > 0 and to.stride == to.width * out_size:
        write_spilling_rows(lanes, first, to)
        table = from_row(table, first.segments)
        table.segments -= first.segments
        to.out += first.segments * to.stride
    write_rows(lanes, table, to)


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
    cdef bint by_vectors = stay_wide or (lanes.has_plain_result() and window.job.is_plain)
    cdef Destination first = destination(window, first_segment)
    cdef Block out = window.job.out
    cdef Block side = window.job.side
    cdef Destination to = first
    cdef int64_t k, count, column
    cdef const char* totals
    cdef char* row
    lanes.tune(&recipe)
    lanes.set_empty(first.empty)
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

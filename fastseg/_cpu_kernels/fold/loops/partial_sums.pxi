# The loops, compiled like those of fold_rows.pxi, for a table's partial sums.
#
# A float32 sum's totals are twice as wide as its data, which doubles the work and the cache that a
# row takes. So members go into a row of *partial* sums, of the narrow type. That *moves* into the
# totals after each ROWS_PER_BATCH members of its segment.
#
# A segment's mark counts its members since then, and says whether it has ever moved. Its totals and
# its count are not touched before it has, and most short segments never do.

cdef extern from * nogil:
    bint wraps_when_added "__builtin_add_overflow"(uint8_t mark, uint8_t step, uint8_t* total)


cdef inline void count_partial(Lanes* lanes, Table table, int64_t segment) noexcept nogil:
    cdef uint8_t* mark = table.marks + segment
    cdef int64_t at = segment * table.row_bytes
    cdef bint is_first
    if is_rare(wraps_when_added(mark[0], ONE_MEMBER, mark)) and segment < table.segments:
        is_first = not read_once(mark)
        mark[0] = HAS_MOVED
        table.counts[segment] = ROWS_PER_BATCH + (0 if is_first else table.counts[segment])
        lanes.move_partials(table.partials + at // 2, table.totals + at, table.row_bytes, is_first)


cdef void settle_partials(Lanes* lanes, Table table, char* totals, bint is_fresh) noexcept nogil:
    """Merge all that a table holds into other totals or, if `is_fresh`, overwrite them.

    It also completes the table's counts.
    """
    cdef int64_t width = table.row_bytes // lanes.total_size()
    cdef int64_t segment, at, members
    for segment in range(table.segments):
        at = segment * table.row_bytes
        members = table.marks[segment] // ONE_MEMBER
        lanes.save_partials(table.partials + at // 2, totals + at, table.row_bytes, is_fresh)
        if table.marks[segment] & HAS_MOVED:
            merge_totals(lanes, totals + at, table.totals + at, width)
            members += table.counts[segment]
        table.counts[segment] = members


cdef inline int64_t write_unmoved(
    Lanes* lanes, const Window* window, Table table, int64_t later, char* out, bint is_total
) noexcept nogil:
    cdef int64_t row_bytes = window.width * lanes.item_size()
    cdef const char* partials
    cdef int64_t row, at
    cdef uint64_t marks
    for row in range(table.segments):
        marks = table.marks[row] + (table.marks[row + later] if later else 0)
        if is_rare(marks % ONE_MEMBER):  # the sum of their HAS_MOVED
            return row
        partials = table.partials + row * (table.row_bytes >> 1)
        at = 0
        while True:
            lanes.load_states(1, partials)
            if later:
                lanes.merge_state(partials + later)
            if is_total:
                lanes.write_undivided_strip(1, lanes.lanes(), out + at)
            else:
                lanes.write_strip_or_empty(1, lanes.lanes(), out + at, marks // ONE_MEMBER)
            partials += VECTOR_BYTES
            at += lanes.lanes() * lanes.item_size()
            if at >= row_bytes:
                break
        out += row_bytes
    return table.segments


cdef int64_t write_partials(
    Lanes* lanes, const Window* window, Table table, int64_t later, int64_t segment
) noexcept nogil:
    """Write rows straight to a packed output, up to one that has moved. Return how many they are.

    A second table lies `later` bytes on, unless that is 0. A row spills into those after it.
    """
    cdef char* out = destination(window, segment).out
    lanes.tune(&window.job.recipe)
    lanes.set_empty(window.job.empty)
    if window.job.is_bare_sum:
        return write_unmoved(lanes, window, table, later, out, True)
    return write_unmoved(lanes, window, table, later, out, False)

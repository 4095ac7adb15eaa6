# The loops, compiled like those of fold_rows.pxi, that scatter rows straight into the output.
#
# fold/in_place_scatter.pxi explains when. The output's rows are the table's `partials`, and a sum
# counts its members in the marks, as in partial_sums.pxi. `finish_unpadded` also serves other
# tables whose rows are like the output's.

cdef extern from "fold/loops/specialise.h" nogil:
    void with_row_size "WITH_ROW_SIZE"(...)

cdef enum:
    MARKS_PER_LOOK = 256
    MOST_BLOCK_ROWS = 8  # these loops are compiled for 32-byte vectors alone
    MOST_BLOCK_BYTES = MOST_BLOCK_ROWS * MOST_IN_PLACE_BYTES


cdef inline void fetch_row(const char* row, int64_t whole, int64_t row_bytes) noexcept nogil:
    prefetch_span(row, whole)
    prefetch(row + row_bytes - 1)


cdef inline void fold_in_place(
    Lanes* lanes, const FoldJob* job, const int32_t* segments, const int32_t* rows, int64_t count,
    Table table, int size, int64_t whole,
) noexcept nogil:
    """A row is `whole` bytes of vectors of `size` bytes, both constants, and then a last one."""
    cdef const char* data = job.data.data
    cdef int64_t stride = job.data.row_stride
    cdef int64_t row_bytes = table.row_bytes >> 1 if whole else size
    cdef bint counts = lanes.has_partials() or (lanes.may_divide() and not job.is_bare_sum)
    # From a near cache, the loads overlap well by themselves. Rows with gaps take more of it.
    cdef bint is_large = bytes_of(&job.data, job.data.rows + job.out.rows) > 2 * core_cache_bytes
    cdef bint fetches = is_large or not has_packed_rows(&job.data)
    cdef int64_t k, segment
    for k in range(count):
        segment = segments[k]
        if fetches:
            fetch_row(data + rows[k + CELLS_AHEAD] * stride, whole, row_bytes)
            fetch_row(table.partials + segments[k + CELLS_AHEAD] * row_bytes, whole, row_bytes)
        if counts:
            count_partial(lanes, table, segment)
        lanes.step_in_place(
            table.partials + segment * row_bytes, data + rows[k] * stride, size, whole,
            row_bytes - size,
        )


cdef void scatter_in_place(
    Lanes* lanes, const FoldJob* job, const int32_t* segments, const int32_t* rows, int64_t count,
    Table table,
) noexcept nogil:
    """Fold each of these rows into its segment's. CELLS_AHEAD more of both must follow."""
    cdef int64_t k
    lanes.tune(&job.recipe)
    lanes.start_watching()
    with_row_size(fold_in_place, lanes, table.row_bytes >> 1, job, segments, rows, count, table)
    # Otherwise an extreme's cells show that they have members.
    for k in range(count if lanes.has_stayed_at_start() else 0):
        table.marks[segments[k]] = ONE_MEMBER


cdef inline void settle_row(
    Lanes* lanes, const FoldJob* job, Table table, int64_t segment
) noexcept nogil:
    """Finish a row that has moved. It then counts as one member, which no finish changes."""
    cdef char* cells = table.partials + segment * (table.row_bytes >> 1)
    cdef char* totals = table.totals + segment * table.row_bytes if lanes.has_partials() else cells
    cdef int64_t members = table.counts[segment] + table.marks[segment] // ONE_MEMBER
    cdef int64_t column
    lanes.move_partials(cells, totals, table.row_bytes, False)
    for column in range(job.data.width):
        lanes.load_total(totals + column * lanes.total_size())
        lanes.write_total_or(job.empty, members, cells + column * lanes.item_size())
    table.marks[segment] = ONE_MEMBER


cdef inline void settle_moved_rows(Lanes* lanes, const FoldJob* job, Table table) noexcept nogil:
    cdef int64_t stretch, first, stop, segment
    cdef uint8_t all_marks
    for stretch in range(divide_up(table.segments, MARKS_PER_LOOK)):
        first = stretch * MARKS_PER_LOOK
        stop = min(first + MARKS_PER_LOOK, table.segments)
        all_marks = 0
        for segment in range(first, stop):
            all_marks |= table.marks[segment]
        for segment in range(first, stop if all_marks & HAS_MOVED else 0):
            if table.marks[segment] & HAS_MOVED:
                settle_row(lanes, job, table, segment)


cdef inline void finish_blocks(
    Lanes* lanes, const FoldJob* job, const char* cells, const uint8_t* marks, int64_t blocks,
    const int32_t* rows, char* out,
) noexcept nogil:
    cdef bint divides = job.recipe.finish != TOTAL
    cdef int64_t width = job.data.width
    cdef int64_t block, part
    for block in range(blocks):
        lanes.load_members(marks + block * lanes.lanes(), ONE_MEMBER)
        for part in range(width):
            lanes.finish_block_part(cells, rows + part * (VECTOR_BYTES // 4), divides, out)
            cells += VECTOR_BYTES
            out += VECTOR_BYTES


cdef void finish_unpadded(
    Lanes* lanes, const FoldJob* job, Table table, const char* cells, char* out
) noexcept nogil:
    """Write the results of a table with marks, whose `cells` lie as `out` does, or are in it.

    An extreme's unmarked row has members if it has left its start. In place, any column shows that.
    In other tables only the first does, so their rows must fill a vector exactly.

    A block has a row per lane, and so a whole vector per column. With four lanes and three columns:

        cells     a a a b | b b c c | c d d d
        members   2 0 5 1, shuffled to 2 2 2 0 | 0 0 5 5 | 5 1 1 1
    """
    cdef int64_t row_words = job.out.row_stride >> 2
    cdef int lane_words = lanes.item_size() // 4
    cdef int64_t blocks = table.segments // lanes.lanes()
    cdef int64_t whole_rows = blocks * lanes.lanes()
    cdef int64_t whole_bytes = whole_rows * job.out.row_stride
    cdef int64_t last_bytes = table.segments * job.out.row_stride - whole_bytes
    cdef int32_t rows[MOST_BLOCK_BYTES >> 2]
    cdef char last_block[MOST_BLOCK_BYTES]
    cdef uint8_t last_marks[MOST_BLOCK_ROWS]
    cdef int64_t row, word
    lanes.tune(&job.recipe)
    lanes.set_empty(job.empty)
    lanes.choose_witnesses(row_words)
    if lanes.may_divide() and table.partials:
        settle_moved_rows(lanes, job, table)
    if job.is_bare_sum and cells == out:
        return
    for row in range(lanes.lanes()):
        for word in range(row_words):
            rows[row * row_words + word] = row * lane_words + word % lane_words
    finish_blocks(lanes, job, cells, table.marks, blocks, rows, out)
    if last_bytes:
        memset(last_block, 0, lanes.lanes() * job.out.row_stride)
        memcpy(last_block, cells + whole_bytes, last_bytes)
        memset(last_marks, 0, MOST_BLOCK_ROWS)
        memcpy(last_marks, table.marks + whole_rows, table.segments - whole_rows)
        finish_blocks(lanes, job, last_block, last_marks, 1, rows, last_block)
        memcpy(out + whole_bytes, last_block, last_bytes)

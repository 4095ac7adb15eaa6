# The loops, compiled like those of fold_rows.pxi, that scatter rows into a table of totals.
#
# fold/scatter.pxi explains the table, and its partial sums.

cdef struct Cells:
    # The rows of a table that members are folded into: its totals, or its partial sums.
    bint are_partial
    char* first
    int64_t row_bytes
    int64_t width


cdef inline void count_partial(Lanes* lanes, Table table, int64_t segment) noexcept nogil:
    cdef uint64_t members = table.counts[segment] + 1
    cdef int64_t at = segment * table.row_bytes
    cdef bint is_first = members == ROWS_PER_BATCH
    table.counts[segment] = members
    if is_rare(members % ROWS_PER_BATCH == 0) and segment < table.segments:
        lanes.move_partials(table.partials + at // 2, table.totals + at, table.row_bytes, is_first)


cdef void settle_partials(Lanes* lanes, Table table, char* totals, bint is_fresh) noexcept nogil:
    """Merge all that a table holds into other totals or, if `is_fresh`, overwrite them."""
    cdef int64_t width = table.row_bytes // lanes.total_size()
    cdef int64_t segment, at
    for segment in range(table.segments if lanes.has_partials() else 0):
        at = segment * table.row_bytes
        lanes.save_partials(table.partials + at // 2, totals + at, table.row_bytes, is_fresh)
        if table.counts[segment] >= ROWS_PER_BATCH:
            merge_totals(lanes, totals + at, table.totals + at, width)


# Plain folds, a vector at a time. A batch of members shares each branch and each loop's counter.

cdef struct Members:
    bint are_packed  # a constant: whether each row follows the one before it
    const char* row
    int64_t stride
    const char* const* rows
    const char* weight
    int64_t weight_stride
    const int32_t* segments
    const char* limit
    int64_t rows_ahead  # of listed ones
    bint fetches_cells


cdef inline const char* unshared_address(const char* address) noexcept nogil:
    """Without this, the compiler keeps a batch's addresses in vectors or in memory."""
    return <const char*>unshared(<int64_t>address)


cdef inline void prefetch_later_rows(
    const Members* members, int count, int64_t offset, int64_t vector_bytes
) noexcept nogil:
    """Fetch as much as the batch reads in one step, which is `offset` bytes into each row."""
    cdef int k
    if members.are_packed:
        prefetch_stream(members.row, count * vector_bytes, 2 * BYTES_AHEAD + count * offset)
    elif members.rows_ahead and not offset & 63:
        for k in range(count):
            prefetch(beyond(members.rows[members.rows_ahead + k], offset))


cdef inline void scatter_batch_of_rows(
    Lanes* lanes, Members* members, int count, Table table, Cells cells
) noexcept nogil:
    """Fold the first few members, and move past them."""
    cdef int64_t cell_size = lanes.total_size() >> cells.are_partial
    cdef int64_t step = VECTOR_BYTES // cell_size
    cdef int64_t last = <uint64_t>(cells.row_bytes - 1) // VECTOR_BYTES * step
    cdef int64_t segments[ROW_BATCH]
    cdef RowBatch batch
    cdef int64_t column = 0
    cdef int64_t later
    cdef int k
    for k in range(count):
        segments[k] = read_once(members.segments + k)
    if members.fetches_cells:
        for k in range(count):
            later = members.segments[k + CELLS_AHEAD]
            prefetch_span(cells.first + later * cells.row_bytes, cells.row_bytes)
    if cells.are_partial:
        # So a partial sum may take 3 members more than ROWS_PER_BATCH, still within the bound.
        for k in range(count):
            count_partial(lanes, table, segments[k])
    else:
        note_members(table, segments, count)
    for k in range(count):
        batch.cells[k] = cells.first + unshared(segments[k]) * cells.row_bytes
        batch.rows[k] = members.row if members.are_packed else unshared_address(members.rows[k])
        batch.weights[k] = members.weight
        members.row = beyond(members.row, members.stride)
        members.weight += members.weight_stride * lanes.is_weighted()
    while column < last:
        prefetch_later_rows(members, count, column * lanes.item_size(), step * lanes.item_size())
        lanes.step_cells(cells.are_partial, &batch, count, column)
        column += step
    prefetch_later_rows(members, count, last * lanes.item_size(), step * lanes.item_size())
    lanes.step_last_cells(
        cells.are_partial, &batch, count, last, cells.width - last,
        min(cells.row_bytes, VECTOR_BYTES), members.limit,
    )
    members.row = unshared_address(members.row)
    members.rows += count
    members.segments += count


cdef inline void scatter_batches(
    Lanes* lanes, Members* members, const int32_t* stop, Table table, Cells cells, int64_t row_bytes
) noexcept nogil:
    cells.row_bytes = row_bytes
    if row_bytes == 2 * lanes.total_size() and not cells.are_partial:
        cells.width = 2  # as a constant, it needs no mask
    while members.segments + ROW_BATCH <= stop:
        scatter_batch_of_rows(lanes, members, ROW_BATCH, table, cells)


cdef inline void scatter_rows(
    Lanes* lanes, Window* window, int64_t slot, const int32_t* segments, int64_t count, Table table,
    bint are_partial, bint are_packed,
) noexcept nogil:
    cdef char* first = table.partials if are_partial else table.totals
    cdef Cells cells = Cells(are_partial, first, table.row_bytes >> are_partial, window.width)
    cdef const int32_t* stop = segments + count
    cdef Members members
    if not are_packed:
        window.move(window, slot)
    members.are_packed = are_packed
    members.row = beyond(window.data, slot * window.row_stride)
    members.stride = window.row_stride
    members.rows = window.rows
    members.weight = window.weights
    members.weight_stride = window.weight_stride
    members.segments = segments
    members.limit = window.job.data_end
    members.rows_ahead = window.rows_ahead
    members.fetches_cells = table.segments * cells.row_bytes > core_cache_bytes
    # As a constant, the size of a row of cells leaves no loop over its vectors.
    if cells.row_bytes == 16 and not are_partial:
        scatter_batches(lanes, &members, stop, table, cells, 16)
    elif cells.row_bytes == 32 and not are_partial:
        scatter_batches(lanes, &members, stop, table, cells, 32)
    elif cells.row_bytes == 64 and VECTOR_BYTES >= 32:
        scatter_batches(lanes, &members, stop, table, cells, 64)
    else:
        scatter_batches(lanes, &members, stop, table, cells, max(cells.row_bytes, VECTOR_BYTES))
    while members.segments < stop:
        scatter_batch_of_rows(lanes, &members, 1, table, cells)


cdef inline void scatter_vectors(
    Lanes* lanes, Window* window, int64_t slot, const int32_t* segments, int64_t count, Table table,
    bint are_partial,
) noexcept nogil:
    if not lanes.is_weighted() and is_packed(window.job):
        scatter_rows(lanes, window, slot, segments, count, table, are_partial, True)
    else:
        scatter_rows(lanes, window, slot, segments, count, table, are_partial, False)


# Any fold, a value at a time.

cdef inline void scatter_cells(
    Lanes* lanes, const Window* window, const int32_t* segments, int64_t count, Table table
) noexcept nogil:
    cdef int64_t width = window.width
    cdef int64_t next_segment = segments[0]
    cdef int64_t k, segment, column
    for k in range(count):
        segment = next_segment
        next_segment = read_once(segments + k + 1)
        prefetch(table.totals + segments[k + CELLS_AHEAD] * table.row_bytes)
        prefetch(window.rows[k + MOST_ROWS_AHEAD])
        for column in range(width):
            lanes.step_cell(
                table.totals + segment * table.row_bytes + column * lanes.total_size(),
                window.rows[k] + column * lanes.item_size(),
                window.weights + k * window.weight_stride,
                window.positions[k],
            )
        if not lanes.counts_members():
            note_members(table, &segment, 1)


cdef void scatter_window(
    Lanes* lanes, Window* window, int64_t slot, const int32_t* segments, int64_t count, Table table
) noexcept nogil:
    """Fold each member from `slot` on, up to a window of them, into its segment's row."""
    lanes.tune(&window.job.recipe)
    if not lanes.has_plain_result() or window.width == 1:
        window.move(window, slot)
        scatter_cells(lanes, window, segments, count, table)
    elif lanes.has_partials() and table.partials:
        scatter_vectors(lanes, window, slot, segments, count, table, True)
    else:
        scatter_vectors(lanes, window, slot, segments, count, table, False)

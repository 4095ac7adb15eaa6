# The loops, compiled like those of fold_rows.pxi, that scatter rows into a table of totals.
#
# fold/scatter.pxi explains the table, and its partial sums.

cdef enum:
    NARROW_BATCH = 4


cdef struct Cells:
    # The rows of a table that members are folded into: its totals, or its partial sums.
    bint are_partial
    char* first
    int64_t row_bytes
    int64_t step  # the bytes of data for each vector of them
    int64_t last_count  # the values in a row's last vector, which is masked


cdef inline Cells cells_of(
    Lanes* lanes, Table table, int64_t width, bint are_partial
) noexcept nogil:
    cdef int64_t per_vector = (VECTOR_BYTES // lanes.total_size()) << are_partial
    cdef Cells cells
    cells.are_partial = are_partial
    cells.first = table.partials if are_partial else table.totals
    cells.row_bytes = table.row_bytes >> are_partial
    cells.step = per_vector * lanes.item_size()
    cells.last_count = width - (cells.row_bytes - 1) // VECTOR_BYTES * per_vector
    return cells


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


# Rows of up to two vectors and one cache line. A batch shares each branch on what is to be done.

cdef struct Members:
    bint are_direct  # a constant: whether `stride` leads from each row to the next
    const char* row
    int64_t stride
    const char* const* rows
    const char* weight
    int64_t weight_stride
    const int32_t* segments
    const char* limit
    bint fetches_rows
    bint fetches_cells


cdef inline const char* row_of(const Members* members, int64_t k) noexcept nogil:
    return beyond(members.row, k * members.stride) if members.are_direct else members.rows[k]


cdef inline void scatter_narrow_batch(
    Lanes* lanes, Members* members, int count, Table table, Cells cells
) noexcept nogil:
    """Fold the first few members, and move past them."""
    cdef int last_bytes = min(cells.row_bytes, VECTOR_BYTES)
    cdef int64_t batch[NARROW_BATCH]
    cdef const char* row
    cdef char* to
    cdef int k
    for k in range(count):
        batch[k] = read_once(members.segments + k)
    if members.fetches_rows:
        for k in range(count):
            prefetch(row_of(members, k + MOST_ROWS_AHEAD * (1 + members.are_direct)))
    if members.fetches_cells:
        for k in range(count):
            prefetch(cells.first + members.segments[k + CELLS_AHEAD] * cells.row_bytes)
    for k in range(count):
        row = row_of(members, k)
        to = cells.first + batch[k] * cells.row_bytes
        if cells.row_bytes > VECTOR_BYTES:
            lanes.step_cells(cells.are_partial, to, row, members.weight)
            to += VECTOR_BYTES
            row += cells.step
        lanes.step_last_cells(
            cells.are_partial, last_bytes, to, row, cells.last_count, members.limit, members.weight
        )
        members.weight += members.weight_stride * lanes.is_weighted()
    if cells.are_partial:
        # So a partial sum may take 3 members more than ROWS_PER_BATCH, still within the bound.
        for k in range(count):
            count_partial(lanes, table, batch[k])
    else:
        note_members(table, batch, count)
    members.row = beyond(members.row, count * members.stride)
    members.rows += count
    members.segments += count


cdef inline void scatter_narrow_batches(
    Lanes* lanes, Members members, int64_t count, Table table, Cells cells, int64_t row_bytes
) noexcept nogil:
    cdef const int32_t* stop = members.segments + count
    cells.row_bytes = row_bytes
    if row_bytes == 2 * lanes.total_size() and not cells.are_partial:
        cells.last_count = 2  # as a constant, it needs no mask
    while members.segments + NARROW_BATCH <= stop:
        scatter_narrow_batch(lanes, &members, NARROW_BATCH, table, cells)
    while members.segments < stop:
        scatter_narrow_batch(lanes, &members, 1, table, cells)


cdef inline void scatter_narrow_rows(
    Lanes* lanes, Window* window, int64_t slot, const int32_t* segments, int64_t count, Table table,
    Cells cells, bint are_direct,
) noexcept nogil:
    cdef Members members
    if not are_direct:
        window.move(window, slot)
    members.are_direct = are_direct
    members.row = beyond(window.data, slot * window.row_stride)
    members.stride = window.row_stride
    members.rows = window.rows
    members.weight = window.weights
    members.weight_stride = window.weight_stride
    members.segments = segments
    members.limit = window.job.data_end
    members.fetches_rows = window.rows_ahead
    members.fetches_cells = table.segments * cells.row_bytes > NEAR_TABLE_BYTES
    if cells.row_bytes == 64 and VECTOR_BYTES >= 32:
        scatter_narrow_batches(lanes, members, count, table, cells, 64)
    elif cells.row_bytes == 32 and not cells.are_partial:
        scatter_narrow_batches(lanes, members, count, table, cells, 32)
    elif not cells.are_partial:
        scatter_narrow_batches(lanes, members, count, table, cells, 16)


# Wider rows.

cdef inline void step_whole_cells(
    Lanes* lanes, Cells cells, char* to, const char* row, const char* later_cells,
    const char* later_row, const char* weight, int64_t vectors,
) noexcept nogil:
    """Up to eight vectors. Leaving the unrolled loop early costs less than counting through one."""
    cdef int k
    for k in range(8):
        if k * VECTOR_BYTES % 64 == 0:
            prefetch(beyond(later_cells, k * VECTOR_BYTES))
        if k * cells.step % 64 == 0:
            prefetch(beyond(later_row, k * cells.step))
        if k == vectors:
            return
        lanes.step_cells(cells.are_partial, to + k * VECTOR_BYTES, row + k * cells.step, weight)


cdef inline void scatter_wide_rows(
    Lanes* lanes, const Window* window, const int32_t* segments, int64_t count, Table table,
    Cells cells,
) noexcept nogil:
    cdef int64_t whole = cells.row_bytes // VECTOR_BYTES - 1
    cdef int64_t ahead = clamp(2 * BYTES_AHEAD // (whole * cells.step), 2, MOST_ROWS_AHEAD)
    cdef const char* const* later_rows = &window.rows[ahead]
    cdef const int32_t* later_segments = segments + min(ahead, CELLS_AHEAD)
    cdef const char* limit = window.job.data_end
    cdef const char* weight = window.weights
    cdef int64_t next_segment = segments[0]
    cdef const char* row
    cdef const char* later_row
    cdef const char* later_cells
    cdef char* to
    cdef int64_t k, segment, left
    for k in range(count):
        segment = next_segment
        row = window.rows[k]
        to = cells.first + segment * cells.row_bytes
        later_row = later_rows[k]
        later_cells = cells.first + later_segments[k] * cells.row_bytes
        # Read before this member's stores, for the reason that BATCH gives.
        next_segment = read_once(segments + k + 1)
        left = whole
        while left >= 8:
            step_whole_cells(lanes, cells, to, row, later_cells, later_row, weight, 8)
            to += 8 * VECTOR_BYTES
            later_cells += 8 * VECTOR_BYTES
            row += 8 * cells.step
            later_row += 8 * cells.step
            left -= 8
        step_whole_cells(lanes, cells, to, row, later_cells, later_row, weight, left)
        lanes.step_last_cells(
            cells.are_partial, VECTOR_BYTES, to + left * VECTOR_BYTES, row + left * cells.step,
            cells.last_count, limit, weight,
        )
        if cells.are_partial:
            count_partial(lanes, table, segment)
        else:
            note_members(table, &segment, 1)
        if lanes.is_weighted():
            weight += window.weight_stride


cdef inline void scatter_vectors(
    Lanes* lanes, Window* window, int64_t slot, const int32_t* segments, int64_t count, Table table,
    bint are_partial,
) noexcept nogil:
    cdef Cells cells = cells_of(lanes, table, window.width, are_partial)
    if cells.row_bytes > min(64, 2 * VECTOR_BYTES):
        window.move(window, slot)
        scatter_wide_rows(lanes, window, segments, count, table, cells)
    elif not lanes.is_weighted() and is_direct(window.job):
        scatter_narrow_rows(lanes, window, slot, segments, count, table, cells, True)
    else:
        scatter_narrow_rows(lanes, window, slot, segments, count, table, cells, False)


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

# The loops, compiled like those of fold_rows.pxi, that scatter rows into a table of totals.
#
# fold/scatter.pxi explains the table, and partial_sums.pxi its partial sums.

cdef enum:
    ROW_BATCH = 4


# Plain folds, a vector at a time.

cdef struct Members:
    bint are_packed  # a constant: whether each row follows the one before it
    const char* row
    int64_t stride
    const char* const* rows
    const char* weight
    int64_t weight_stride
    const int32_t* segments
    const int32_t* stop
    int64_t rows_ahead  # of listed ones
    bint fetches_cells
    bint are_noted  # in the table's counts or marks


cdef inline void scatter_member(
    Lanes* lanes, Members* members, int64_t segment, Table table, const Cells* cells
) noexcept nogil:
    """Fold the first member, and move past it."""
    cdef const char* row = members.row if members.are_packed else members.rows[0]
    cdef const char* later
    if cells.are_partial:
        count_partial(lanes, table, segment)
    later = beyond(row, 2 * BYTES_AHEAD) if members.are_packed else members.rows[members.rows_ahead]
    if lanes.shows_members() and is_rare(lanes.equals_start(row)):
        members.are_noted = True
    lanes.step_cells(cells, segment, row, members.weight, later)
    members.row = <const char*>unshared(<int64_t>beyond(row, members.stride))
    members.rows += 1
    members.weight += members.weight_stride * lanes.is_weighted()


cdef inline void scatter_batch_of_rows(
    Lanes* lanes, Members* members, int count, Table table, const Cells* cells
) noexcept nogil:
    """A batch shares the branches that do not depend on a member."""
    cdef int64_t segments[ROW_BATCH]
    cdef int64_t later
    cdef int k
    for k in range(count):
        segments[k] = read_once(members.segments + k)
    if is_rare(members.fetches_cells):
        for k in range(count):
            later = members.segments[k + CELLS_AHEAD]
            prefetch_span(cells.first + later * cells.row_bytes, cells.row_bytes)
    if not cells.fetches_rows:
        prefetch_stream(members.row, count * cells.row_bytes, 2 * BYTES_AHEAD)
    scatter_member(lanes, members, segments[0], table, cells)
    if count == ROW_BATCH:  # written out, since the compiler would leave a loop
        scatter_member(lanes, members, segments[1], table, cells)
        scatter_member(lanes, members, segments[2], table, cells)
        scatter_member(lanes, members, segments[3], table, cells)
    if not cells.are_partial and is_rare(members.are_noted):
        note_members(table, segments, count)
    members.segments += count


cdef inline void scatter_batches(
    Lanes* lanes, Members* members, int count, Table table, Cells cells, int64_t row_bytes
) noexcept nogil:
    cells.row_bytes = row_bytes
    cells.fetches_rows = not members.are_packed or count == 1 or row_bytes > 32
    while members.segments + count <= members.stop:
        scatter_batch_of_rows(lanes, members, count, table, &cells)


cdef inline void scatter_rows(
    Lanes* lanes, Window* window, int64_t slot, const int32_t* segments, int64_t count, Table table,
    bint are_partial, bint are_packed,
) noexcept nogil:
    """Packed rows come in whole batches, and have at least a vector of data after them."""
    cdef char* first = table.partials if are_partial else table.totals
    cdef int64_t row_bytes = table.row_bytes >> are_partial
    cdef const char* limit = window.job.data_end
    cdef Cells cells = Cells(are_partial, first, row_bytes, window.width, limit, are_packed, True)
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
    members.stop = segments + count
    members.rows_ahead = window.rows_ahead
    members.fetches_cells = table.segments * row_bytes > core_cache_bytes
    members.are_noted = table.counts or (table.marks and not lanes.shows_members())
    lanes.set_tail(&cells, table.count_at != 0)
    # As a constant, the size of a row of cells leaves no loop over its vectors.
    if row_bytes == 8 and lanes.total_size() == 4:
        scatter_batches(lanes, &members, ROW_BATCH, table, cells, 8)
    elif row_bytes == 16 and (VECTOR_BYTES == 32 or not are_partial):
        scatter_batches(lanes, &members, ROW_BATCH, table, cells, 16)
    elif row_bytes == 32 and (VECTOR_BYTES <= 32 or not are_partial):
        scatter_batches(lanes, &members, ROW_BATCH, table, cells, 32)
    elif row_bytes == 64 and VECTOR_BYTES >= 32:
        scatter_batches(lanes, &members, ROW_BATCH, table, cells, 64)
    elif row_bytes == 96 and VECTOR_BYTES == 32 and are_packed:
        scatter_batches(lanes, &members, ROW_BATCH, table, cells, 96)
    elif row_bytes == 128 and VECTOR_BYTES >= 32 and are_packed:
        scatter_batches(lanes, &members, ROW_BATCH, table, cells, 128)
    if are_packed:
        row_bytes = max(row_bytes, 3 * VECTOR_BYTES)  # which leaves out the code for shorter rows
    scatter_batches(lanes, &members, 1, table, cells, row_bytes)


cdef inline int64_t rows_before_the_end(
    const Window* window, int64_t slot, int64_t count
) noexcept nogil:
    """How many of `count` packed rows have at least a vector of data after them."""
    cdef int64_t room = window.job.data_end - window.data - slot * window.row_stride - VECTOR_BYTES
    return count if room >= count * window.row_stride else max(room, 0) // window.row_stride


cdef inline void scatter_vectors(
    Lanes* lanes, Window* window, int64_t slot, const int32_t* segments, int64_t count, Table table,
    bint are_partial,
) noexcept nogil:
    cdef int64_t packed = 0
    if not lanes.is_weighted() and is_packed(window.job):
        packed = rows_before_the_end(window, slot, count) // ROW_BATCH * ROW_BATCH
        scatter_rows(lanes, window, slot, segments, packed, table, are_partial, True)
    if packed < count:
        slot += packed
        segments += packed
        scatter_rows(lanes, window, slot, segments, count - packed, table, are_partial, False)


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

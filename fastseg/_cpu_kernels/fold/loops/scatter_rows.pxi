# The loops, compiled like those of fold_rows.pxi, that scatter rows into a table of totals.
#
# fold/scatter.pxi explains the table, and partial_sums.pxi its partial sums.

cdef enum:
    ROW_BATCH = 4
    # What only some tables need for each batch. As bits, they share one test.
    FETCH_CELLS = 1
    NOTE_MEMBERS = 2  # in the table's counts or marks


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
    int64_t stop_id  # for packed ones
    int64_t rows_ahead  # of listed ones
    int chores


cdef inline void scatter_member(
    Lanes* lanes, Members* members, int64_t segment, Table table, const Cells* cells
) noexcept nogil:
    """Fold the first member, and move past it."""
    cdef const char* row = members.row if members.are_packed else members.rows[0]
    cdef const char* later
    if cells.are_partial:
        count_partial(lanes, table, segment)
    later = beyond(row, BYTES_AHEAD) if members.are_packed else members.rows[members.rows_ahead]
    if lanes.shows_members() and is_rare(lanes.equals_start(row)) and table.marks:
        table.marks[segment] = ONE_MEMBER
    lanes.step_cells(cells, segment, row, members.weight, later)
    members.row = <const char*>unshared(<int64_t>beyond(row, members.stride))
    members.rows += 1
    members.weight += members.weight_stride * lanes.is_weighted()


cdef inline void do_chores(
    const Members* members, const int64_t* segments, int count, Table table, const Cells* cells
) noexcept nogil:
    cdef int64_t later
    cdef int k
    if members.chores & FETCH_CELLS:
        for k in range(count):
            later = members.segments[k + CELLS_AHEAD]
            prefetch_span(beyond(cells.first, later * cells.row_bytes), cells.row_bytes)
    if not cells.are_partial and members.chores & NOTE_MEMBERS:
        note_members(table, segments, count)


cdef inline bint scatter_batch_of_rows(
    Lanes* lanes, Members* members, int count, Table table, const Cells* cells
) noexcept nogil:
    """A batch shares the branches that do not depend on a member. Return whether it was folded."""
    cdef int64_t segments[ROW_BATCH]
    cdef int k
    for k in range(count):
        segments[k] = read_once(members.segments + k)
        if members.are_packed and is_rare(not is_within(segments[k], members.stop_id)):
            return False
    if is_rare(members.chores):
        do_chores(members, segments, count, table, cells)
    if not cells.fetches_rows:
        prefetch_stream(members.row, count * cells.row_bytes)
    if members.are_packed and count == ROW_BATCH:
        prefetch(beyond(members.segments, BYTES_AHEAD))
    scatter_member(lanes, members, segments[0], table, cells)
    if count == ROW_BATCH:  # written out, since the compiler would leave a loop
        scatter_member(lanes, members, segments[1], table, cells)
        scatter_member(lanes, members, segments[2], table, cells)
        scatter_member(lanes, members, segments[3], table, cells)
    members.segments += count
    return True


cdef inline void scatter_batches(
    Lanes* lanes, Members* members, int count, Table table, Cells cells, int64_t row_bytes
) noexcept nogil:
    cells.row_bytes = row_bytes
    cells.fetches_rows = not members.are_packed or count == 1 or row_bytes > 32
    while members.segments + count <= members.stop:
        if not scatter_batch_of_rows(lanes, members, count, table, &cells):
            break


cdef inline void scatter_long_rows(
    Lanes* lanes, Members* members, Table table, Cells cells, int64_t row_bytes
) noexcept nogil:
    """For packed ones. Only the commonest folds get much code, to keep the install small."""
    cdef bint is_common = lanes.is_float() and VECTOR_BYTES == 32
    cdef int count = ROW_BATCH if is_common else 1
    if row_bytes == 96 and VECTOR_BYTES == 32:
        scatter_batches(lanes, members, count, table, cells, 96)
    elif row_bytes == 128 and VECTOR_BYTES >= 32:
        scatter_batches(lanes, members, count, table, cells, 128)
    elif row_bytes == 160 and is_common:
        scatter_batches(lanes, members, 1, table, cells, 160)
    elif row_bytes == 192 and is_common:
        scatter_batches(lanes, members, 1, table, cells, 192)
    elif row_bytes == 224 and is_common:
        scatter_batches(lanes, members, 1, table, cells, 224)
    elif row_bytes == 256 and is_common:
        scatter_batches(lanes, members, 1, table, cells, 256)
    else:
        # The bound leaves out the code for shorter rows.
        scatter_batches(lanes, members, 1, table, cells, max(row_bytes, 3 * VECTOR_BYTES))


cdef inline void scatter_members(
    Lanes* lanes, const Window* window, Members* members, Table table, bint are_partial
) noexcept nogil:
    cdef char* first = table.partials if are_partial else table.totals
    cdef int64_t row_bytes = table.row_bytes >> are_partial
    cdef const char* limit = window.job.data_end
    cdef bint are_packed = members.are_packed
    cdef Cells cells = Cells(are_partial, first, row_bytes, window.width, limit, are_packed, True)
    members.chores = FETCH_CELLS if table.segments * row_bytes > core_cache_bytes else 0
    if not are_partial and (table.counts or (table.marks and not lanes.shows_members())):
        members.chores |= NOTE_MEMBERS
    lanes.set_tail(&cells, table.count_at != 0)
    # Batches of listed rows of integers or halves would add much code, for little gain.
    cdef int count = ROW_BATCH if are_packed or lanes.is_float() else 1
    # As a constant, the size of a row of cells leaves no loop over its vectors.
    if row_bytes == 8 and lanes.total_size() == 4:
        scatter_batches(lanes, members, count, table, cells, 8)
    elif row_bytes == 16 and (VECTOR_BYTES == 32 or not are_partial):
        scatter_batches(lanes, members, count, table, cells, 16)
    elif row_bytes == 32 and (VECTOR_BYTES <= 32 or not are_partial):
        scatter_batches(lanes, members, count, table, cells, 32)
    elif row_bytes == 64 and VECTOR_BYTES >= 32:
        scatter_batches(lanes, members, count, table, cells, 64)
    elif are_packed:
        scatter_long_rows(lanes, members, table, cells, row_bytes)
    if not are_packed:
        scatter_batches(lanes, members, 1, table, cells, row_bytes)


cdef inline void scatter_vectors(
    Lanes* lanes, const Window* window, Members* members, Table table
) noexcept nogil:
    if lanes.has_partials() and table.partials:
        scatter_members(lanes, window, members, table, True)
    else:
        scatter_members(lanes, window, members, table, False)


cdef int64_t scatter_packed_rows(
    Lanes* lanes, const Window* window, int64_t slot, const int32_t* ids, int64_t count,
    int64_t stop_id, Table table,
) noexcept nogil:
    """Fold whole batches from `slot` on, until one has an id outside [0, stop_id).

    Return how many members that was. CELLS_AHEAD more ids must follow, and a vector of data.
    """
    cdef const char* row = window.data + slot * window.row_stride
    cdef Members members = Members(
        True, row, window.row_stride, NULL, NULL, 0, ids, ids + count, stop_id, 0, 0
    )
    lanes.tune(&window.job.recipe)
    scatter_vectors(lanes, window, &members, table)
    return members.segments - ids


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
    window.move(window, slot)
    cdef Members members = Members(
        False, NULL, 0, &window.rows[0], window.weights, window.weight_stride, segments,
        segments + count, 0, window.rows_ahead, 0,
    )
    lanes.tune(&window.job.recipe)
    if lanes.has_plain_result() and window.width > 1:
        scatter_vectors(lanes, window, &members, table)
    else:
        scatter_cells(lanes, window, segments, count, table)

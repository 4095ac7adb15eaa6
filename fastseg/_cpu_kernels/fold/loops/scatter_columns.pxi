# The loop, compiled like those of fold_rows.pxi, that scatters a column into a table of totals.

cdef enum:
    LEAST_RUN = 12  # of equal ids, to repay the branch that is missed at its end


cdef inline bint has_count_in_lane(Lanes* lanes, Table table) noexcept nogil:
    return lanes.counts_in_lane() and table.count_at


cdef inline bint notes_afterwards(Lanes* lanes) noexcept nogil:
    """Whether counts and marks are so seldom needed that they are left to a pass of their own."""
    return lanes.shows_members() or lanes.steps_cells_together()


cdef inline void step_one_by_one(
    Lanes* lanes, Column* column, Table table, const int64_t* batch, int count
) noexcept nogil:
    cdef bint is_far = column.has_positions  # only far_scatter.pxi's records have them
    cdef int64_t position
    cdef char* cell
    cdef int k
    for k in range(count):
        position = column.first_position + k
        if column.has_positions:
            position = (<const int32_t*>(column.cells + (k + 1) * column.cell_stride - 4))[0]
        if k % 4 == 0:
            prefetch(beyond(column.values, column.bytes_ahead))
        if has_count_in_lane(lanes, table):
            cell = table.totals + batch[k] * 2 * lanes.total_size()
            lanes.step_counted_cell(cell, column.values)
        else:
            cell = table.totals + batch[k] * lanes.total_size()
            if not lanes.try_quick_step(cell, column.values, position, is_far):
                lanes.step_unweighted_cell(cell, column.values, position)
        column.values = beyond(column.values, column.value_stride)


cdef inline void scatter_batch(
    Lanes* lanes, Column* column, Table table, int count, bint is_packed
) noexcept nogil:
    """Fold the column's first few members, and move it past them."""
    cdef bint counts = has_count_in_lane(lanes, table)
    cdef const char* cells = column.cells
    cdef int64_t batch[BATCH]
    cdef int k
    for k in range(count):
        batch[k] = read_once(<const int32_t*>cells)
        cells += column.cell_stride
    if is_packed and lanes.steps_cells_together():
        prefetch(beyond(column.values, column.bytes_ahead))
        lanes.step_cells_together(table.totals, batch, column.values, counts)
        column.values += count * lanes.item_size()
    else:
        step_one_by_one(lanes, column, table, batch, count)
    column.cells = cells
    column.first_position += count
    column.size -= count
    if not (counts or lanes.counts_members() or (is_packed and notes_afterwards(lanes))):
        note_members(table, batch, count)


cdef inline bint starts_with_run(const int32_t* cells, int64_t size) noexcept nogil:
    cdef int equal = 0
    cdef int k
    for k in range(2 * BATCH if size > 2 * BATCH else 0):
        equal += cells[k] == cells[k + 1]
    return equal >= 2 * BATCH - 1


cdef inline void scatter_runs(Lanes* lanes, Column* column, Table table) noexcept nogil:
    """While the ids come in long runs, keep the total in a register. The steps are the same."""
    cdef const int32_t* cells = <const int32_t*>column.cells
    cdef int64_t first = 0
    cdef int64_t segment, member
    cdef int short_runs = 0
    cdef const char* value
    cdef double total  # a plain fold's, of whatever type
    cdef char* cell
    while first < column.size and short_runs < 2:
        segment = cells[first]
        member = first
        cell = table.totals + segment * table.row_bytes
        memcpy(&total, cell, lanes.total_size())
        while member < column.size and cells[member] == segment:
            value = column.values + member * lanes.item_size()
            lanes.step_unweighted_cell(<char*>&total, value, 0)
            member += 1
        memcpy(cell, &total, lanes.total_size())
        if has_count_in_lane(lanes, table):
            lanes.add_to_count(cell + table.count_at, member - first)
        elif table.counts:
            table.counts[segment] += member - first
        elif table.marks:
            table.marks[segment] = ONE_MEMBER
        short_runs = short_runs + 1 if member - first < LEAST_RUN else 0
        first = member
    column.cells += first * sizeof(int32_t)
    column.values += first * lanes.item_size()
    column.size -= first


cdef inline void scatter_whole_batches(
    Lanes* lanes, Column* column, Table table, int count, bint is_packed
) noexcept nogil:
    # Here the two loops are alike, but each is compiled for its own kind of cell.
    if has_count_in_lane(lanes, table):
        while column.size >= count:
            scatter_batch(lanes, column, table, count, is_packed)
    else:
        while column.size >= count:
            scatter_batch(lanes, column, table, count, is_packed)


cdef inline void scatter_packed(Lanes* lanes, Column* column, Table table) noexcept nogil:
    """It leaves less than a batch."""
    # As constants, the strides take no registers.
    column.cell_stride = 4
    column.value_stride = lanes.item_size()
    if starts_with_run(<const int32_t*>column.cells, column.size):
        scatter_runs(lanes, column, table)
    cdef const int32_t* cells = <const int32_t*>column.cells
    cdef const char* values = column.values
    cdef int64_t count = column.size - column.size % BATCH
    cdef int64_t k, segment
    scatter_whole_batches(lanes, column, table, BATCH, True)
    if not notes_afterwards(lanes):
        return
    if table.counts or (table.marks and lanes.any_equals_start(values, count)):
        for k in range(count):
            segment = cells[k]
            note_members(table, &segment, 1)


cdef void scatter_column(
    Lanes* lanes, const Recipe* recipe, const Column* given, const Table* given_table
) noexcept nogil:
    """Fold one value per member, with no weights."""
    cdef Column column = given[0]
    cdef Table table = given_table[0]
    # A costlier step leaves too few registers for a whole batch.
    cdef int count = BATCH if lanes.has_plain_result() else BATCH // 2
    cdef bint is_packed = column.cell_stride == 4 and column.value_stride == lanes.item_size()
    lanes.tune(recipe)
    if lanes.has_plain_result() and is_packed:
        scatter_packed(lanes, &column, table)
    else:
        scatter_whole_batches(lanes, &column, table, count, False)
    while column.size:
        scatter_batch(lanes, &column, table, 1, False)

# The loops, compiled like those of fold_rows.pxi, that scatter into a table of totals. Its spare
# last row takes dropped members.

cdef inline void scatter_batch(
    Lanes* lanes, Column* column, char* totals, int64_t* counts, int count
) noexcept nogil:
    """Fold the column's first few members, and move it past them."""
    cdef const char* records = column.cells
    cdef int64_t batch[BATCH]
    cdef int64_t position
    cdef int k
    for k in range(count):
        batch[k] = read_once(<const int32_t*>column.cells)
        column.cells += column.cell_stride
    for k in range(count):
        position = column.first_position + k
        if column.has_positions:
            position = (<const int32_t*>(records + (k + 1) * column.cell_stride - 4))[0]
        if k % 4 == 0:
            prefetch(beyond(column.values, column.bytes_ahead))
        lanes.step_unweighted_cell(totals + batch[k] * lanes.total_size(), column.values, position)
        column.values = beyond(column.values, column.value_stride)
    column.first_position += count
    if not lanes.counts_members() and counts:
        for k in range(count):
            counts[batch[k]] += 1


cdef void scatter_column(
    Lanes* lanes, const Recipe* recipe, const Column* given, char* totals, int64_t* counts
) noexcept nogil:
    """Fold one value per member, with no weights. `counts` may be null."""
    cdef Column column = given[0]
    # A costlier step leaves too few registers for a whole batch.
    cdef int count = BATCH if lanes.has_plain_result() else BATCH // 2
    lanes.tune(recipe)
    while column.size >= count:
        scatter_batch(lanes, &column, totals, counts, count)
        column.size -= count
    while column.size:
        scatter_batch(lanes, &column, totals, counts, 1)
        column.size -= 1


cdef inline void scatter_vectors(
    Lanes* lanes, const Window* window, const int32_t* places, int64_t count, char* table,
    int64_t pairs, int vectors, int last_bytes,
) noexcept nogil:
    """For plain folds. A row is some `pairs` of vectors, and then one or two more `vectors`.

    The very last vector is masked, and has `last_bytes`. Those two arguments are constants.
    """
    cdef int64_t step = VECTOR_BYTES // lanes.total_size()
    cdef int64_t last_count = window.width - (2 * pairs + vectors - 1) * step
    cdef const char* limit = window.job.data_end
    cdef const char* weight = window.weights
    cdef int64_t next_place = places[0]
    cdef const char* row
    cdef char* cells
    cdef int64_t k, _pair, to_later_cells, to_later_row
    for k in range(count):
        row = window.rows[k]
        cells = table + next_place * lanes.total_size()
        to_later_row = window.rows[k + CELLS_AHEAD] - row
        to_later_cells = (places[k + CELLS_AHEAD] - next_place) * lanes.total_size()
        # Read before this member's stores, for the reason that BATCH gives.
        next_place = read_once(places + k + 1)
        for _pair in range(pairs):
            prefetch(beyond(row, to_later_row))
            prefetch(beyond(cells, to_later_cells))
            lanes.step_cells(cells, row, weight)
            lanes.step_cells(cells + VECTOR_BYTES, row + step * lanes.item_size(), weight)
            cells += 2 * VECTOR_BYTES
            row += 2 * step * lanes.item_size()
        if vectors == 2:
            lanes.step_cells(cells, row, weight)
            cells += VECTOR_BYTES
            row += step * lanes.item_size()
        prefetch(beyond(row, to_later_row))
        prefetch(beyond(cells, to_later_cells))
        lanes.step_last_cells(last_bytes, cells, row, last_count, limit, weight)
        if lanes.is_weighted():
            weight += window.weight_stride


cdef inline void scatter_cells(
    Lanes* lanes, const Window* window, const int32_t* places, int64_t count, char* table
) noexcept nogil:
    cdef int64_t width = window.width
    cdef int64_t next_place = places[0]
    cdef int64_t k, place, column
    for k in range(count):
        place = next_place
        next_place = read_once(places + k + 1)
        prefetch(table + places[k + CELLS_AHEAD] * lanes.total_size())
        prefetch(window.rows[k + MOST_ROWS_AHEAD])
        for column in range(width):
            lanes.step_cell(
                table + (place + column) * lanes.total_size(),
                window.rows[k] + column * lanes.item_size(),
                window.weights + k * window.weight_stride,
                window.positions[k],
            )


cdef void scatter_window(
    Lanes* lanes, const Window* window, const int32_t* places, int64_t count, Table table
) noexcept nogil:
    """Fold each member of the window into the row whose first total is at its place."""
    cdef int64_t vectors = table.row_bytes // VECTOR_BYTES
    cdef int64_t pairs = (vectors - 1) // 2
    lanes.tune(&window.job.recipe)
    if not lanes.has_plain_result() or window.width == 1:
        scatter_cells(lanes, window, places, count, table.totals)
    elif table.row_bytes == 16:
        scatter_vectors(lanes, window, places, count, table.totals, 0, 1, 16)
    elif table.row_bytes == 32 and VECTOR_BYTES >= 32:
        scatter_vectors(lanes, window, places, count, table.totals, 0, 1, 32)
    elif vectors == 2:
        scatter_vectors(lanes, window, places, count, table.totals, 0, 2, VECTOR_BYTES)
    elif vectors % 2:
        scatter_vectors(lanes, window, places, count, table.totals, pairs, 1, VECTOR_BYTES)
    else:
        scatter_vectors(lanes, window, places, count, table.totals, pairs, 2, VECTOR_BYTES)

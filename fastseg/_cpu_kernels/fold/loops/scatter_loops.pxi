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


cdef void scatter_window(
    Lanes* lanes, const Window* window, const int32_t* segments, int64_t count, char* table
) noexcept nogil:
    """Fold each member of the window into its segment's row of a table of totals."""
    cdef int64_t width = window.width
    cdef int64_t row_bytes = width * lanes.total_size()
    cdef const char* weights = window.weights
    cdef int64_t weight_stride = window.weight_stride
    cdef const char* const* later_rows = &window.rows[window.rows_ahead]
    cdef char* next_cells = table + segments[0] * row_bytes
    cdef const char* weight
    cdef const char* row
    cdef char* cells
    cdef int64_t k, column
    lanes.tune(&window.job.recipe)
    for k in range(count):
        cells = next_cells
        # Read before this member's stores, for the reason that BATCH gives.
        next_cells = table + read_once(segments + k + 1) * row_bytes
        prefetch_row(table + segments[k + CELLS_AHEAD] * row_bytes, row_bytes)
        prefetch_row(later_rows[k], width * lanes.item_size())
        row = window.rows[k]
        weight = weights + k * weight_stride
        column = 0
        while lanes.has_plain_result() and column + lanes.lanes() <= width:
            lanes.step_cells(
                cells + column * lanes.total_size(), row + column * lanes.item_size(), weight
            )
            column += lanes.lanes()
        while column < width:
            lanes.step_cell(
                cells + column * lanes.total_size(),
                row + column * lanes.item_size(),
                weight,
                window.positions[k],
            )
            column += 1

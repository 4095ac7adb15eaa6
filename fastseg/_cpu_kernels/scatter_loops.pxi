# The loops, compiled like those of fold_loops.pxi, that scatter into a table of totals. Its spare
# last row takes dropped members.

cdef enum:
    SCATTERED_BATCH = 4  # like BATCH, but every fold is compiled this many times over


cdef struct Table:
    char* totals
    int64_t* counts  # or null
    int64_t segments


cdef struct Column:
    const char* ids
    int64_t id_stride
    bint has_wide_ids
    const char* upcoming  # the ids to fetch meanwhile
    const char* values
    int64_t value_stride
    int64_t size
    int64_t first_position
    bint has_positions  # whether each id starts a record that ends with its position


cdef inline bint scatter_batch(
    Lanes* lanes, Column* column, Table table, int64_t first, int count
) noexcept nogil:
    cdef const char* ids = column.ids + first * column.id_stride
    cdef const char* values = column.values + first * column.value_stride
    cdef int64_t batch[BATCH]
    cdef bint are_valid = True
    cdef int64_t position
    cdef int k
    for k in range(count):
        if column.has_wide_ids:
            batch[k] = read_once(<const int64_t*>ids + k)
        else:
            batch[k] = read_once(<const int32_t*>(ids + k * column.id_stride))
        if is_rare(not is_within(batch[k], table.segments)):
            are_valid &= batch[k] < 0
            batch[k] = table.segments
    for k in range(count):
        position = column.first_position + first + k
        if column.has_positions:
            position = (<const int32_t*>(ids + (k + 1) * column.id_stride - 4))[0]
        lanes.step_unweighted_cell(
            table.totals + batch[k] * lanes.total_size(), values + k * column.value_stride, position
        )
    if not lanes.counts_members() and table.counts:
        for k in range(count):
            table.counts[batch[k]] += 1
    return are_valid


cdef bint scatter_column(
    Lanes* lanes, const Recipe* recipe, const Column* given, Table table
) noexcept nogil:
    """Fold one value a member, with no weights, and say whether no id was too large."""
    cdef Column column = given[0]
    cdef bint are_valid = True
    cdef int64_t k = 0
    lanes.tune(recipe)
    while k + SCATTERED_BATCH <= column.size:
        prefetch(beyond(column.upcoming, k * column.id_stride))
        prefetch(beyond(column.values, k * column.value_stride + 1024))
        are_valid &= scatter_batch(lanes, &column, table, k, SCATTERED_BATCH)
        k += SCATTERED_BATCH
    while k < column.size:
        are_valid &= scatter_batch(lanes, &column, table, k, 1)
        k += 1
    return are_valid


cdef void scatter_window(
    Lanes* lanes, const Window* window, const int64_t* segments, int64_t count, char* table
) noexcept nogil:
    """Fold each member of the window into its segment's row of a table of totals."""
    cdef int64_t width = window.width
    cdef int64_t row_bytes = width * lanes.total_size()
    cdef const char* weights = window.weights
    cdef int64_t weight_stride = window.weight_stride
    cdef const char* weight
    cdef const char* row
    cdef char* cells
    cdef int64_t k, column
    lanes.tune(&window.job.recipe)
    for k in range(count):
        cells = table + segments[k + MOST_ROWS_AHEAD] * row_bytes
        prefetch(cells)
        prefetch(cells + row_bytes - 1)
        prefetch(window.rows[k + window.rows_ahead])
        cells = table + segments[k] * row_bytes
        row = window.rows[k]
        weight = weights + k * weight_stride
        column = 0
        while lanes.has_plain_result() and column + lanes.lanes() <= width:
            lanes.start_strip()
            lanes.step_vector(row + column * lanes.item_size(), window.job.data_end, weight, 0)
            lanes.save_vector(cells + column * lanes.total_size(), lanes.lanes(), False)
            column += lanes.lanes()
        while column < width:
            lanes.step_cell(
                cells + column * lanes.total_size(),
                row + column * lanes.item_size(),
                weight,
                window.positions[k],
            )
            column += 1

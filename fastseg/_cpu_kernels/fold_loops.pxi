# The loops that are compiled once for each fold and dtype.
#
# An `accumulate_*` loop folds any stretch of slots into wide totals. A `write_short_*` loop takes
# segments straight from registers to the output for as long as they are short, and returns the
# first one that is not.

cdef inline void fold_strip(
    Lanes* lanes, int vectors, const Window* window, int64_t first, int64_t stop, int64_t column
) noexcept nogil:
    """Fold a few vectors' worth of columns down the window."""
    cdef int64_t offset = column * lanes.item_size()
    cdef int64_t strip_bytes = vectors * lanes.lanes() * lanes.item_size()
    cdef const char* const* later_rows = &window.rows[window.rows_ahead]
    cdef int64_t later_offset = offset + window.bytes_ahead
    cdef int64_t k
    lanes.start_strip()
    for k in range(first, stop):
        prefetch_lines(beyond(later_rows[k], later_offset), strip_bytes)
        lanes.step_strip(
            vectors,
            window.rows[k] + offset,
            window.weights + k * window.weight_stride,
            window.positions[k],
        )


cdef inline void fold_vector(
    Lanes* lanes, const Window* window, int64_t first, int64_t stop, int64_t column
) noexcept nogil:
    cdef int64_t offset = column * lanes.item_size()
    cdef const char* const* later_rows = &window.rows[window.rows_ahead]
    cdef int64_t later_offset = offset + window.bytes_ahead
    cdef const char* limit = window.job.data_end
    cdef int64_t k
    lanes.start_strip()
    for k in range(first, stop):
        prefetch_lines(beyond(later_rows[k], later_offset), lanes.lanes() * lanes.item_size())
        lanes.step_vector(
            window.rows[k] + offset,
            limit,
            window.weights + k * window.weight_stride,
            window.positions[k],
        )


cdef void accumulate_rows(
    Lanes* lanes, Window* window, int64_t slot, int64_t stop_slot, char* totals
) noexcept nogil:
    cdef int64_t width = window.width
    cdef bint fresh = True
    cdef int64_t count, first, column
    lanes.tune(&window.job.recipe)
    while slot < stop_slot:
        count = min(stop_slot - slot, window.chunk_rows)
        first = reach(window, slot, slot + count)
        column = 0
        while lanes.has_strip_of(8) and column + 8 * lanes.lanes() <= width:
            fold_strip(lanes, 8, window, first, first + count, column)
            lanes.save_strip(8, totals + column * lanes.total_size(), fresh)
            column += 8 * lanes.lanes()
        while lanes.has_strip_of(4) and column + 4 * lanes.lanes() <= width:
            fold_strip(lanes, 4, window, first, first + count, column)
            lanes.save_strip(4, totals + column * lanes.total_size(), fresh)
            column += 4 * lanes.lanes()
        while column < width:
            fold_vector(lanes, window, first, first + count, column)
            lanes.save_vector(totals + column * lanes.total_size(), width - column, fresh)
            column += lanes.lanes()
        slot += count
        fresh = False


cdef int64_t write_short_rows(
    Lanes* lanes, Window* window, int64_t segment, int64_t stop_segment
) noexcept nogil:
    if not lanes.has_plain_result():
        return segment
    cdef Runs runs = window.job.runs
    cdef Finish finish = window.job.recipe.finish
    cdef int64_t width = window.width
    cdef bint streams = window.job.streams
    cdef int64_t slot, count, first, column
    cdef double divisor
    cdef char* out
    lanes.tune(&window.job.recipe)
    while segment < stop_segment:
        slot = run_start(&runs, segment)
        count = run_start(&runs, segment + 1) - slot
        if count > window.short_rows:
            break
        out = window.out + segment * window.job.out.row_stride
        segment += 1
        if not count:
            write_empty_row(window, out)
            continue
        first = reach(window, slot, slot + count)
        divisor = divisor_for(finish, count)
        column = 0
        while lanes.has_strip_of(8) and column + 8 * lanes.lanes() <= width:
            fold_strip(lanes, 8, window, first, first + count, column)
            lanes.write_strip(8, out + column * lanes.item_size(), divisor, streams)
            column += 8 * lanes.lanes()
        while column + 4 * lanes.lanes() <= width:
            fold_strip(lanes, 4, window, first, first + count, column)
            lanes.write_strip(4, out + column * lanes.item_size(), divisor, streams)
            column += 4 * lanes.lanes()
        while column < width:
            fold_vector(lanes, window, first, first + count, column)
            lanes.write_vector(out + column * lanes.item_size(), width - column, divisor)
            column += lanes.lanes()
    return segment


# One contiguous column, with no gathering and no weights: the lanes run along it.

cdef void accumulate_column(
    Lanes* lanes, Window* window, int64_t slot, int64_t stop_slot, char* total
) noexcept nogil:
    cdef int64_t strip = lanes.strip_lanes()
    cdef int64_t chunk_stop
    cdef const char* values
    lanes.tune(&window.job.recipe)
    lanes.start_total()
    while slot < stop_slot:
        chunk_stop = min(stop_slot, slot + CHUNK_ROWS * strip)
        lanes.start_strip()
        while chunk_stop - slot > strip:
            values = window.data + slot * lanes.item_size()
            prefetch_lines(beyond(values, 512), strip * lanes.item_size() - 63)
            lanes.step_strip_along(values, slot)
            slot += strip
        values = window.data + slot * lanes.item_size()
        lanes.end_strip_along(values, chunk_stop - slot, window.job.data_end, slot)
        lanes.collapse_vector(False)
        slot = chunk_stop
    lanes.save_total(total)


cdef int64_t write_short_columns(
    Lanes* lanes, Window* window, int64_t segment, int64_t stop_segment
) noexcept nogil:
    if not lanes.has_plain_result():
        return segment
    cdef Runs runs = window.job.runs
    cdef Finish finish = window.job.recipe.finish
    cdef const char* data = window.data
    cdef const char* limit = window.job.data_end
    cdef int64_t out_stride = window.job.out.row_stride
    cdef char* out = window.out + segment * out_stride
    cdef int64_t strip = lanes.strip_lanes()
    cdef int64_t slot = run_start(&runs, segment)
    # Where most segments fit in a vector, three of a strip's four would be wasted.
    cdef int64_t slots = run_start(&runs, stop_segment) - slot
    cdef bint are_tiny = 3 * slots <= 2 * lanes.lanes() * (stop_segment - segment)
    cdef int64_t last_readable = (limit - data) // lanes.item_size() - strip
    cdef int64_t count, left
    cdef const char* values
    lanes.tune(&window.job.recipe)
    while segment < stop_segment:
        count = run_start(&runs, segment + 1) - slot
        values = data + slot * lanes.item_size()
        prefetch_lines(beyond(values, 2048), 65)
        if count <= strip and slot <= last_readable:
            if are_tiny and count <= lanes.lanes():
                lanes.set_along(1, values, count)
            else:
                lanes.set_along(4, values, count)
        elif count > CHUNK_ROWS * strip:
            break
        else:
            lanes.start_strip()
            left = count
            while left > strip:
                prefetch_lines(beyond(values, 2048), strip * lanes.item_size() - 63)
                lanes.step_strip_along(values, 0)
                values += strip * lanes.item_size()
                left -= strip
            lanes.end_strip_along(values, left, limit, 0)
        lanes.collapse_vector(True)
        if count and finish == TOTAL:
            lanes.write_plain_total(out, 1)
        elif count:
            lanes.write_plain_total(out, divisor_for(finish, count))
        else:
            memcpy(out, window.job.empty, lanes.item_size())
        out += out_stride
        slot += count
        segment += 1
    return segment


cdef int64_t write_short_even_columns(
    Lanes* lanes, Window* window, int64_t segment, int64_t stop_segment
) noexcept nogil:
    """For a few values in every segment and a contiguous output: each lane is a segment."""
    if not lanes.has_plain_result():
        return segment
    cdef int64_t length = window.job.runs.length
    cdef double divisor = divisor_for(window.job.recipe.finish, length)
    cdef int64_t stride = window.row_stride
    cdef const char* data = window.data
    cdef char* out = window.out
    cdef const char* values
    cdef int64_t k
    lanes.tune(&window.job.recipe)
    while segment + lanes.lanes() <= stop_segment:
        values = data + segment * length * stride
        lanes.start_strip()
        for k in range(length):
            prefetch(beyond(values, 2048 + k * lanes.lanes() * stride))
            lanes.step_strided(values + k * stride, length * stride)
        lanes.write_vector(out + segment * lanes.item_size(), lanes.lanes(), divisor)
        segment += lanes.lanes()
    return segment


# One column of any other kind: a member at a time, in the wide type.

cdef inline void fold_members(
    Lanes* lanes, const Window* window, int64_t first, int64_t stop
) noexcept nogil:
    cdef int64_t k
    for k in range(first, stop):
        prefetch(window.rows[k + MOST_ROWS_AHEAD])
        lanes.step_total(
            window.rows[k], window.weights + k * window.weight_stride, window.positions[k]
        )


cdef void accumulate_members(
    Lanes* lanes, Window* window, int64_t slot, int64_t stop_slot, char* total
) noexcept nogil:
    cdef int64_t count, first
    lanes.tune(&window.job.recipe)
    lanes.start_total()
    while slot < stop_slot:
        first = reach(window, slot, slot + 1)
        count = min(stop_slot, window.stop_slot) - slot
        fold_members(lanes, window, first, first + count)
        slot += count
    lanes.save_total(total)


cdef int64_t write_short_members(
    Lanes* lanes, Window* window, int64_t segment, int64_t stop_segment
) noexcept nogil:
    cdef Runs runs = window.job.runs
    cdef Recipe recipe = window.job.recipe
    cdef int64_t slot, count, first
    lanes.tune(&recipe)
    while segment < stop_segment:
        slot = run_start(&runs, segment)
        count = run_start(&runs, segment + 1) - slot
        if count > WINDOW_SLOTS // 4:
            break
        first = reach(window, slot, slot + count)
        lanes.start_total()
        fold_members(lanes, window, first, first + count)
        lanes.finish_total(&recipe, count, destination(window, segment))
        segment += 1
    return segment


# Totals in memory.

cdef void start_totals(Lanes* lanes, char* totals, int64_t count) noexcept nogil:
    cdef int64_t k
    lanes.start_total()
    for k in range(count):
        lanes.save_total(totals + k * lanes.total_size())


cdef void merge_totals(
    Lanes* lanes, char* totals, const char* later, int64_t count
) noexcept nogil:
    cdef int64_t k
    for k in range(count):
        lanes.load_total(totals + k * lanes.total_size())
        lanes.merge_total(later + k * lanes.total_size())
        lanes.save_total(totals + k * lanes.total_size())


cdef void finish_totals(
    Lanes* lanes, const Window* window, const char* totals, const int64_t* counts,
    int64_t first_segment, int64_t segments,
) noexcept nogil:
    """Write rows of the output from rows of totals. Without `counts`, none is empty."""
    cdef Recipe recipe = window.job.recipe
    cdef int64_t width = window.width
    cdef bint by_vectors = lanes.can_write_totals() and window.job.is_plain
    cdef Destination first = destination(window, first_segment)
    cdef Block out = window.job.out
    cdef Block side = window.job.side
    cdef Destination to = first
    cdef int64_t k, count, column
    cdef char* row
    cdef double divisor
    lanes.tune(&recipe)
    for k in range(segments):
        count = counts[k] if counts else 1
        row = first.out + k * out.row_stride
        column = 0
        if by_vectors and width >= lanes.lanes() and count:
            divisor = divisor_for(recipe.finish, count)
            while column + lanes.lanes() <= width:
                lanes.write_totals(
                    totals + column * lanes.total_size(), row + column * lanes.item_size(), divisor
                )
                column += lanes.lanes()
        while column < width:
            to.out = row + column * out.column_stride
            to.side = first.side + k * side.row_stride + column * side.column_stride
            to.empty = first.empty + (column & 1) * out.item_size
            lanes.load_total(totals + column * lanes.total_size())
            lanes.finish_total(&recipe, count, to)
            column += 1
        totals += width * lanes.total_size()


# Scattering into a table of totals, whose spare last row takes dropped members.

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

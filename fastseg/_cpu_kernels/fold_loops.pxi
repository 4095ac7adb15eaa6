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
    cdef int64_t vector = lanes.lanes()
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
        # The last strip may overlap the one before: that is quicker than a pass for each vector.
        while lanes.has_strip_of(8) and width >= 8 * vector and width - column > 4 * vector:
            column = min(column, width - 8 * vector)
            fold_strip(lanes, 8, window, first, first + count, column)
            lanes.write_strip(8, out + column * lanes.item_size(), divisor, streams)
            column += 8 * vector
        while width >= 4 * vector and width - column > vector:
            column = min(column, width - 4 * vector)
            fold_strip(lanes, 4, window, first, first + count, column)
            lanes.write_strip(4, out + column * lanes.item_size(), divisor, streams)
            column += 4 * vector
        while column < width:
            fold_vector(lanes, window, first, first + count, column)
            lanes.write_vector(out + column * lanes.item_size(), width - column, divisor)
            column += vector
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
                lanes.step_strip_along(values, 0)
                values += strip * lanes.item_size()
                prefetch_lines(beyond(values, 2048), strip * lanes.item_size() - 63)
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

# The loops that fold down rows, with a lane for each column. Each is compiled for every fold and
# dtype, as are those of fold_columns.pxi, fold_totals.pxi and scatter_loops.pxi.
#
# An `accumulate_*` loop folds any range of slots into wide totals. A `write_short_*` loop takes
# segments straight from registers to the output for as long as they are short, and returns the
# first one that is not.

cdef struct Batch:
    # Some rows of the window, and how they end: in the output or, failing that, in totals.
    int64_t first
    int64_t stop
    char* out
    char* totals
    bint is_fresh


cdef inline int64_t fold_strip(
    Lanes* lanes, int vectors, const Window* window, Batch batch, int64_t column, bint writes,
    bint is_streamed,
) noexcept nogil:
    """Fold a few vectors' worth of columns down the batch, and return the next column.

    A streamed strip is whole, and is left to the processor to fetch.
    """
    cdef int64_t offset = column * lanes.item_size()
    cdef int64_t stop_column = column + vectors * lanes.lanes()
    cdef int64_t overlap = 0 if is_streamed else max(stop_column - window.width, 0)
    cdef const char* const* later_rows = &window.rows[window.rows_ahead]
    cdef int64_t k
    lanes.start_strip()
    for k in range(batch.first, batch.stop):
        if not is_streamed:
            lanes.prefetch_strip(vectors, overlap, beyond(later_rows[k], offset))
        lanes.step_strip(
            vectors,
            overlap,
            window.rows[k] + offset,
            window.weights + k * window.weight_stride,
            window.positions[k],
        )
    if writes:
        lanes.write_strip(
            vectors, overlap, batch.out + offset, batch.stop - batch.first, window.streams
        )
    else:
        lanes.save_strip(vectors, batch.totals + column * lanes.total_size(), batch.is_fresh)
    return stop_column


cdef inline int64_t fold_vector(
    Lanes* lanes, const Window* window, Batch batch, int64_t column, bint writes
) noexcept nogil:
    cdef int64_t offset = column * lanes.item_size()
    cdef int64_t count = min(window.width - column, lanes.lanes())
    cdef const char* const* later_rows = &window.rows[window.rows_ahead]
    cdef const char* limit = window.job.data_end
    cdef int64_t k
    lanes.start_strip()
    for k in range(batch.first, batch.stop):
        lanes.prefetch_strip(1, 0, beyond(later_rows[k], offset))
        lanes.step_vector(
            window.rows[k] + offset,
            count,
            limit,
            window.weights + k * window.weight_stride,
            window.positions[k],
        )
    if writes:
        lanes.write_vector(batch.out + offset, count, batch.stop - batch.first)
    else:
        lanes.save_vector(batch.totals + column * lanes.total_size(), count, batch.is_fresh)
    return column + count


cdef inline int vectors_for(Lanes* lanes, int64_t columns) noexcept nogil:
    """The shortest strip that takes all the columns, or else the longest."""
    if lanes.has_strip_of(8) and columns > 4 * lanes.lanes():
        return 8
    if lanes.has_strip_of(4) and columns > 2 * lanes.lanes():
        return 4
    return 2 if lanes.has_strip_of(2) and columns > lanes.lanes() else 1


cdef inline void fold_batch(
    Lanes* lanes, const Window* window, Batch batch, bint writes
) noexcept nogil:
    cdef int64_t column = 0
    cdef int vectors
    while lanes.has_strip_of(8) and column + 8 * lanes.lanes() <= window.streamed_width:
        column = fold_strip(lanes, 8, window, batch, column, writes, True)
    while column < window.width:
        vectors = vectors_for(lanes, window.width - column)
        if vectors == 8:
            column = fold_strip(lanes, 8, window, batch, column, writes, False)
        elif vectors == 4:
            column = fold_strip(lanes, 4, window, batch, column, writes, False)
        elif vectors == 2:
            column = fold_strip(lanes, 2, window, batch, column, writes, False)
        else:
            column = fold_vector(lanes, window, batch, column, writes)


cdef inline void close_overlap(Lanes* lanes, char* totals, int64_t width) noexcept nogil:
    """Move the totals of the last strip's second half back to the columns that it folded."""
    cdef int64_t left = width % (vectors_for(lanes, INT64_MAX) * lanes.lanes())
    cdef int64_t half_bytes = vectors_for(lanes, left) // 2 * lanes.lanes() * lanes.total_size()
    cdef char* second_half = totals + (width - left) * lanes.total_size() + half_bytes
    if lanes.has_strip_of(2) and half_bytes:
        memmove(totals + width * lanes.total_size() - half_bytes, second_half, half_bytes)


cdef void accumulate_rows(
    Lanes* lanes, Window* window, int64_t slot, int64_t stop_slot, char* totals
) noexcept nogil:
    cdef Batch batch
    cdef int64_t count
    batch.totals = totals
    batch.is_fresh = True
    lanes.tune(&window.job.recipe)
    while slot < stop_slot:
        count = min(stop_slot - slot, window.batch_rows)
        batch.first = reach(window, slot, slot + count)
        batch.stop = batch.first + count
        fold_batch(lanes, window, batch, False)
        slot += count
        batch.is_fresh = False
    close_overlap(lanes, totals, window.width)


cdef int64_t write_short_rows(
    Lanes* lanes, Window* window, int64_t segment, int64_t stop_segment
) noexcept nogil:
    if not lanes.has_plain_result():
        return segment
    cdef Runs runs = window.job.runs
    cdef int64_t out_stride = window.job.out.row_stride
    cdef int64_t slot = run_start(&runs, segment)
    cdef int64_t count
    cdef Batch batch
    batch.out = window.out + segment * out_stride
    lanes.tune(&window.job.recipe)
    while segment < stop_segment:
        count = run_start(&runs, segment + 1) - slot
        if count > window.short_rows:
            break
        if count:
            batch.first = reach(window, slot, slot + count)
            batch.stop = batch.first + count
            fold_batch(lanes, window, batch, True)
        else:
            write_empty_row(window, batch.out)
        batch.out += out_stride
        slot += count
        segment += 1
    return segment


cdef int64_t write_short_vectors(
    Lanes* lanes, Window* window, int64_t segment, int64_t stop_segment
) noexcept nogil:
    """For rows that fit in a vector. They go four at a time, so few branches hang on the count."""
    if not lanes.has_plain_result() or lanes.is_weighted():
        return segment
    cdef Runs runs = window.job.runs
    cdef const char* limit = window.job.data_end
    cdef const char* empty = window.job.empty
    cdef int64_t width = window.width
    cdef bint gathers = runs.rows.data != NULL
    cdef int64_t out_stride = window.job.out.row_stride
    cdef char* out = window.out + segment * out_stride
    cdef int64_t slot = run_start(&runs, segment)
    cdef const char* const* rows
    cdef int64_t count, left, k
    lanes.tune(&window.job.recipe)
    while segment < stop_segment:
        count = run_start(&runs, segment + 1) - slot
        if count > ROWS_PER_BATCH:
            break
        rows = &window.rows[reach(window, slot, slot + count)]
        lanes.start_strip()
        left = count
        while True:
            if gathers:
                for k in range(MOST_ROWS_AHEAD, MOST_ROWS_AHEAD + 4):
                    lanes.prefetch_strip(1, 0, rows[k])
            else:
                prefetch_stream(rows[0], 4 * VECTOR_BYTES)
            if left <= 4:
                break
            for k in range(4):
                lanes.step_vector(rows[k], width, limit, NULL, 0)
            rows += 4
            left -= 4
        for k in range(4):
            lanes.step_vector_if(left - k, rows[k], width, limit)
        lanes.write_vector_or(empty, count, out, width)
        out += out_stride
        slot += count
        segment += 1
    return segment

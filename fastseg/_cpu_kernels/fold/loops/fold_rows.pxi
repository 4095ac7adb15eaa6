# The loops that fold down rows, with a lane for each column. Each is compiled for every fold and
# dtype, as are the others that specialise.pxi includes.
#
# An `accumulate_*` loop folds any range of slots into wide totals. A `write_short_*` loop takes
# segments straight from registers to the output for as long as they are short, and returns the
# first one that is not.
#
# A row is cut into *strips*, each of which stays in registers. With 8 lanes and 148 columns:
#
#     strip 0    8 vectors    columns 0-63
#     strip 1    8 vectors    columns 64-127
#     strip 2    3 vectors    columns 128-135, 136-143 and 140-147
#
# The loops pass a strip's number of vectors as a constant, so each number gets its own code.

cdef extern from "fold/loops/specialise.h" nogil:
    void with_constant "WITH_CONSTANT"(...)
    int64_t result_with_constant "WITH_CONSTANT"(...)

cdef enum:
    # Each strip passes over all of a short segment's rows, which must stay cached.
    MOST_SHORT_BATCHES = 4
    MOST_PAIRED_VECTORS = 8  # a longer strip has enough sums to overlap, and few spare registers
    OUTCOME_TOTALS = 4 * 16 * 4  # for the most vectors, lanes and parts


cdef struct Strip:
    int64_t offset  # in bytes
    int64_t columns
    int64_t rows_ahead
    const char* limit
    # What is fetched lies `lead` bytes after a later row's start, and `skew` more at each row.
    int64_t lead
    int64_t skew


cdef inline int vectors_for(Lanes* lanes, int64_t columns) noexcept nogil:
    """The shortest strip that takes the columns: 1, 3 or an even number of vectors."""
    cdef int vectors = <uint64_t>(columns + lanes.lanes() - 1) // <uint64_t>lanes.lanes()
    return vectors if vectors <= 4 else vectors + vectors % 2


cdef inline void fold_strip(
    Lanes* lanes, int vectors, const Window* window, Strip strip, int64_t first, int64_t stop
) noexcept nogil:
    """Fold some rows of the window into the registers."""
    lanes.start_strip()
    step_rows(lanes, vectors, window, strip, first, stop)


cdef inline void fold_long_strip(
    Lanes* lanes, int vectors, const Window* window, Strip strip, int64_t first, int64_t stop
) noexcept nogil:
    """The same, two rows at a time. It has one more branch to miss, and half the wait per row."""
    cdef const char* pair[2]
    cdef int k
    lanes.start_strip()
    while lanes.steps_twice() and vectors <= MOST_PAIRED_VECTORS and first + 2 <= stop:
        for k in range(2):
            pair[k] = window.rows[first + k] + strip.offset
        if strip.rows_ahead:
            for k in range(2):
                prefetch_later_strip(lanes, vectors, window, &strip, first + k)
        lanes.step_strip_twice(vectors, strip.columns, pair, strip.limit)
        first += 2
    step_rows(lanes, vectors, window, strip, first, stop)


cdef inline void prefetch_later_strip(
    Lanes* lanes, int vectors, const Window* window, Strip* strip, int64_t row
) noexcept nogil:
    cdef const char* later = window.rows[row + strip.rows_ahead]
    lanes.prefetch_strip(vectors, strip.columns, beyond(later, strip.lead))
    strip.lead += strip.skew


cdef inline void step_rows(
    Lanes* lanes, int vectors, const Window* window, Strip strip, int64_t first, int64_t stop
) noexcept nogil:
    cdef bint fetches_weights = lanes.is_weighted() and window.fetches_weights
    cdef int64_t k
    for k in range(first, stop):
        if fetches_weights:
            prefetch(window.later_weights[k])
        if strip.rows_ahead:
            prefetch_later_strip(lanes, vectors, window, &strip, k)
        lanes.step_strip(
            vectors,
            strip.columns,
            window.rows[k] + strip.offset,
            strip.limit,
            window.weights + k * window.weight_stride,
            window.positions[k],
        )
    lanes.end_strip(
        vectors, strip.columns, window.rows + first, stop - first, strip.offset, strip.limit
    )


cdef struct Batch:
    # Some rows of the window, and where they go: to the output or into totals.
    int64_t first
    int64_t stop
    char* to  # the place of the strip's first column
    bint is_fresh


cdef inline void finish_strip(
    Lanes* lanes, int vectors, const Window* window, Strip strip, Batch batch, bint writes
) noexcept nogil:
    strip.lead = strip.offset
    if window.stream_lead:
        # The batch is read strip by strip, but memory is quickest when fetched in order.
        strip.lead = window.stream_lead + strip.offset * (batch.stop - batch.first)
        strip.skew = strip.columns * lanes.item_size() - window.row_stride
    if writes:
        fold_strip(lanes, vectors, window, strip, batch.first, batch.stop)
        lanes.write_strip(
            vectors, strip.columns, batch.to, batch.stop - batch.first, window.streams
        )
    else:
        fold_long_strip(lanes, vectors, window, strip, batch.first, batch.stop)
        lanes.save_strip(vectors, strip.columns, batch.to, batch.is_fresh)


cdef inline void fold_batch(
    Lanes* lanes, const Window* window, Batch batch, bint writes
) noexcept nogil:
    cdef int64_t whole = lanes.usual_strip() * lanes.lanes()
    cdef Strip strip = Strip(0, whole, window.rows_ahead, window.job.data_end, 0, 0)
    cdef int64_t left = window.width
    while left >= whole:
        finish_strip(lanes, lanes.usual_strip(), window, strip, batch, writes)
        strip.offset += whole * lanes.item_size()
        batch.to += whole * (lanes.item_size() if writes else lanes.total_size())
        left -= whole
    strip.columns = left
    # The bounds leave out the code for longer strips.
    cdef int vectors = clamp(vectors_for(lanes, left), 0, lanes.usual_strip())
    if vectors:
        with_constant(finish_strip, lanes, vectors, window, strip, batch, writes)


cdef inline void close_overlap(
    Lanes* lanes, char* totals, int64_t width, int64_t left
) noexcept nogil:
    """Move the totals of the last strip, of `left` columns, back to the columns that it folded."""
    cdef int64_t vectors = vectors_for(lanes, left)
    cdef int64_t moved = vectors // 2 * lanes.lanes() * lanes.total_size()
    cdef char* end = totals + (width - left + vectors * lanes.lanes()) * lanes.total_size()
    if moved:
        memmove(totals + width * lanes.total_size() - moved, end - moved, moved)


cdef void accumulate_rows(
    Lanes* lanes, Window* window, int64_t slot, int64_t stop_slot, char* totals
) noexcept nogil:
    cdef Batch batch
    cdef int64_t count
    batch.to = totals
    batch.is_fresh = True
    lanes.tune(&window.job.recipe)
    while slot < stop_slot:
        count = min(stop_slot - slot, window.batch_rows)
        batch.first = reach(window, slot, slot + count)
        batch.stop = batch.first + count
        fold_batch(lanes, window, batch, False)
        slot += count
        batch.is_fresh = False
    cdef int64_t left = window.width % (lanes.usual_strip() * lanes.lanes())
    close_overlap(lanes, totals, window.width, left)


cdef int64_t write_short_rows(
    Lanes* lanes, Window* window, int64_t segment, int64_t stop_segment
) noexcept nogil:
    """For rows of several strips."""
    cdef Runs runs = window.job.runs
    cdef int64_t out_stride = window.job.out.row_stride
    cdef int64_t slot = run_start(&runs, segment)
    cdef int64_t count
    cdef Batch batch
    batch.to = window.out + segment * out_stride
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
            write_empty_row(window, batch.to)
        batch.to += out_stride
        slot += count
        segment += 1
    return segment


cdef inline void total_strip(
    Lanes* lanes, int vectors, const Window* window, Strip strip, int64_t first, int64_t stop,
    double* totals,
) noexcept nogil:
    """A strip of several vectors must have members, and keep them all."""
    cdef bint is_fresh = True
    while is_fresh or first < stop:
        if vectors > 1:
            lanes.start_strip_at(vectors, strip.columns, window.rows[first] + strip.offset)
        else:
            lanes.start_strip()
        step_rows(lanes, vectors, window, strip, first, min(first + window.batch_rows, stop))
        lanes.widen_strip(vectors, totals, is_fresh)
        first += window.batch_rows
        is_fresh = False


cdef int64_t write_short_outcomes(
    Lanes* lanes, Window* window, int64_t segment, int64_t stop_segment
) noexcept nogil:
    """For folds that have an `outcome`, which then takes a vector of columns at a time."""
    cdef Runs runs = window.job.runs
    cdef Recipe recipe = window.job.recipe
    cdef int64_t width = window.width
    cdef Strip strip = Strip(0, 0, window.rows_ahead, window.job.data_end, 0, 0)
    cdef double totals[OUTCOME_TOTALS]
    cdef Destination to
    cdef int64_t slot, count, first, column
    cdef int vectors
    lanes.tune(&recipe)
    while segment < stop_segment:
        slot = run_start(&runs, segment)
        count = run_length(&runs, segment)
        if count > MOST_SHORT_BATCHES * window.batch_rows:
            break
        first = reach(window, slot, slot + count)
        to = destination(window, segment)
        column = 0
        while column < width:
            strip.offset = strip.lead = column * lanes.item_size()
            vectors = 1
            if width - column > lanes.lanes() and count and not recipe.skipna:
                vectors = 4 if width - column > 2 * lanes.lanes() else 2
            strip.columns = min(width - column, vectors * lanes.lanes())
            if vectors == 4:
                total_strip(lanes, 4, window, strip, first, first + count, totals)
            elif vectors == 2:
                total_strip(lanes, 2, window, strip, first, first + count, totals)
            else:
                lanes.tune(&recipe)  # which undoes an earlier strip's `start_strip_at`
                total_strip(lanes, 1, window, strip, first, first + count, totals)
            lanes.write_outcomes(vectors, totals, &recipe, to, column, strip.columns)
            column += strip.columns
        segment += 1
    return segment

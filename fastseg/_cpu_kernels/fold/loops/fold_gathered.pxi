# The loop for gathered rows of one strip, for plain unweighted folds of float32 or float64.
#
# It reads and checks the indices itself, among the loads of the rows, where that takes no time of
# its own. Listing the rows' addresses in the window first would add up to a quarter.

cdef enum:
    MOST_GATHERED_SLOTS = 16 * ROWS_PER_ROUND


cdef struct GatheredRows:
    bint are_turned  # a constant: see turned.h
    int64_t columns
    Gathering source


cdef inline void step_gathered_rows(
    Lanes* lanes, int vectors, const Window* window, const GatheredRows* rows, int64_t slot,
    int64_t stop_slot, bint fetches,
) noexcept nogil:
    cdef Gathering later = rows.source
    cdef const char* row
    later.indices = beyond(later.indices, window.rows_ahead * later.index_size)
    while True:
        if fetches and rows.are_turned:
            lanes.prefetch_turned_strip(vectors, rows.columns, unchecked_row(&later, slot))
        elif fetches:
            lanes.prefetch_strip(vectors, rows.columns, unchecked_row(&later, slot))
        row = checked_row(window, &rows.source, slot)
        if rows.are_turned:
            lanes.step_turned_strip(vectors, rows.columns, row)
        else:
            lanes.step_strip(vectors, rows.columns, row, NULL, NULL, 0)
        slot = unshared(slot + 1)  # or the compiler keeps a counter for each address
        if slot == stop_slot:
            return


cdef inline void fold_gathered_rows(
    Lanes* lanes, int vectors, const Window* window, const GatheredRows* rows, int64_t slot,
    int64_t stop_slot,
) noexcept nogil:
    """Fold some rows, of which there is at least one, into the registers."""
    lanes.start_strip()
    if stop_slot < rows.source.last_fetching:
        step_gathered_rows(lanes, vectors, window, rows, slot, stop_slot, True)
    else:
        step_gathered_rows(lanes, vectors, window, rows, slot, stop_slot, False)


cdef inline void fold_gathered_rounds(
    Lanes* lanes, int vectors, const Window* window, const GatheredRows* rows, int64_t slot,
    int64_t stop_slot,
) noexcept nogil:
    cdef int64_t stop
    lanes.start_holding()
    while True:
        stop = min(slot + ROWS_PER_ROUND, stop_slot)
        fold_gathered_rows(lanes, vectors, window, rows, slot, stop)
        lanes.hold_strip(vectors)
        slot = stop
        if slot == stop_slot:
            return


cdef inline void write_gathered_strip(
    Lanes* lanes, int vectors, const GatheredRows* rows, char* out, int64_t members
) noexcept nogil:
    lanes.settle_nans(vectors)
    if rows.are_turned:
        lanes.write_turned_strip(vectors, rows.columns, out, members)
    else:
        lanes.write_strip(vectors, rows.columns, out, members, False)


cdef inline int64_t write_gathered_strips(
    Lanes* lanes, int vectors, const Window* window, int64_t segment, int64_t stop_segment,
    GatheredRows rows,
) noexcept nogil:
    cdef const FoldJob* job = window.job
    cdef const int64_t* offsets = job.runs.offsets + segment
    cdef const int64_t* last = job.runs.offsets + stop_segment
    cdef char* out = window.out + segment * job.out.row_stride
    cdef int64_t stop = offsets[0]
    cdef int64_t slot, count
    while offsets != last:
        slot = stop
        stop = offsets[1]
        count = stop - slot
        if not is_rare(not is_within(count - 1, ROWS_PER_BATCH)):
            fold_gathered_rows(lanes, vectors, window, &rows, slot, stop)
            write_gathered_strip(lanes, vectors, &rows, out, count)
        elif not count:
            lanes.write_empty_strip(vectors, rows.columns, out, job.empty, False)
        elif count <= MOST_GATHERED_SLOTS:
            fold_gathered_rounds(lanes, vectors, window, &rows, slot, stop)
            write_gathered_strip(lanes, vectors, &rows, out, count)
        else:
            break
        out = <char*>unshared(<int64_t>(out + rows.columns * lanes.item_size()))
        offsets += 1
    return offsets - job.runs.offsets


cdef inline int64_t write_gathered_by_turn(
    Lanes* lanes, int vectors, const Window* window, int64_t segment, int64_t stop_segment,
    int index_size,
) noexcept nogil:
    """The turning loop also takes a shift of 0. That slows short strips, so they have another."""
    cdef GatheredRows rows
    rows.columns = window.width
    rows.source = gathering_of(window, index_size, window.rows_ahead)
    cdef int64_t shift = lanes.turn_for(window.data, window.row_stride, window.width)
    if not lanes.may_turn() or (VECTOR_BYTES < 64 and vectors <= 8 and not shift):
        rows.are_turned = False
        return write_gathered_strips(lanes, vectors, window, segment, stop_segment, rows)
    rows.are_turned = True
    rows.source.data = rows.source.spare_row = beyond(window.data, -shift)
    return write_gathered_strips(lanes, vectors, window, segment, stop_segment, rows)


cdef int64_t write_short_gathered_rows(
    Lanes* lanes, Window* window, int64_t segment, int64_t stop_segment
) noexcept nogil:
    """For ragged segments, and a packed output."""
    cdef int vectors = max(vectors_for(lanes, window.width), 2)  # which leaves out the code for 1
    lanes.tune(&window.job.recipe)
    if window.job.runs.rows.is_wide:
        return result_with_constant(
            write_gathered_by_turn, lanes, vectors, window, segment, stop_segment, 8
        )
    return result_with_constant(
        write_gathered_by_turn, lanes, vectors, window, segment, stop_segment, 4
    )

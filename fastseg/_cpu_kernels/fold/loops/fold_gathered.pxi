# The loop for gathered rows of 2 to 8 vectors, for plain unweighted folds of float32 or float64.
#
# It reads and checks the indices itself, among the loads of the rows, where that takes no time of
# its own. Listing the rows' addresses in the window first would add up to a quarter.

cdef enum:
    MOST_GATHERED_SLOTS = 16 * ROWS_PER_ROUND


cdef inline void step_gathered_rows(
    Lanes* lanes, int vectors, const Window* window, const Gathering* rows, int64_t columns,
    int64_t slot, int64_t stop_slot, bint fetches,
) noexcept nogil:
    cdef int64_t rows_ahead = window.rows_ahead
    while True:
        if fetches:
            lanes.prefetch_strip(vectors, columns, unchecked_row(rows, slot + rows_ahead))
        lanes.step_strip(vectors, columns, checked_row(window, rows, slot), NULL, NULL, 0)
        slot += 1
        if slot == stop_slot:
            return


cdef inline void fold_gathered_rows(
    Lanes* lanes, int vectors, const Window* window, const Gathering* rows, int64_t columns,
    int64_t slot, int64_t stop_slot,
) noexcept nogil:
    """Fold some rows, of which there is at least one, into the registers."""
    lanes.start_strip()
    if stop_slot < rows.last_fetching:
        step_gathered_rows(lanes, vectors, window, rows, columns, slot, stop_slot, True)
    else:
        step_gathered_rows(lanes, vectors, window, rows, columns, slot, stop_slot, False)


cdef inline void fold_gathered_rounds(
    Lanes* lanes, int vectors, const Window* window, const Gathering* rows, int64_t columns,
    int64_t slot, int64_t stop_slot,
) noexcept nogil:
    cdef int64_t stop
    lanes.start_holding()
    while True:
        stop = min(slot + ROWS_PER_ROUND, stop_slot)
        fold_gathered_rows(lanes, vectors, window, rows, columns, slot, stop)
        lanes.hold_strip(vectors)
        slot = stop
        if slot == stop_slot:
            return


cdef inline int64_t write_gathered_strips(
    Lanes* lanes, int vectors, const Window* window, int64_t segment, int64_t stop_segment,
    int index_size,
) noexcept nogil:
    cdef const FoldJob* job = window.job
    cdef const int64_t* offsets = job.runs.offsets + segment
    cdef const int64_t* last = job.runs.offsets + stop_segment
    cdef Gathering rows = gathering_of(window, index_size, window.rows_ahead)
    cdef int64_t width = window.width
    cdef char* out = window.out + segment * job.out.row_stride
    cdef int64_t stop = offsets[0]
    cdef int64_t slot, count
    while offsets != last:
        slot = stop
        stop = offsets[1]
        count = stop - slot
        if not is_rare(not is_within(count - 1, ROWS_PER_BATCH)):
            fold_gathered_rows(lanes, vectors, window, &rows, width, slot, stop)
            lanes.write_strip(vectors, width, out, count, False)
        elif not count:
            lanes.write_empty_strip(vectors, width, out, job.empty, False)
        elif count <= MOST_GATHERED_SLOTS:
            fold_gathered_rounds(lanes, vectors, window, &rows, width, slot, stop)
            lanes.write_strip(vectors, width, out, count, False)
        else:
            break
        out = <char*>unshared(<int64_t>(out + width * lanes.item_size()))
        offsets += 1
    return offsets - job.runs.offsets


cdef int64_t write_short_gathered_rows(
    Lanes* lanes, Window* window, int64_t segment, int64_t stop_segment
) noexcept nogil:
    """For ragged segments, and a packed output."""
    # The bounds leave out the code for other strips.
    cdef int vectors = clamp(vectors_for(lanes, window.width), 2, 8)
    lanes.tune(&window.job.recipe)
    if window.job.runs.rows.is_wide:
        return result_with_constant(
            write_gathered_strips, lanes, vectors, window, segment, stop_segment, 8
        )
    return result_with_constant(
        write_gathered_strips, lanes, vectors, window, segment, stop_segment, 4
    )

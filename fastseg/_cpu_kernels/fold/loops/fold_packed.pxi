# The loops for packed rows of a single strip, for plain unweighted folds of float32 or float64.
#
# Each row follows the last, so these need no window. They take two rows at a time, which halves
# both the wait for the totals and the roundings that a value goes through.

cdef enum:
    PACKED_ROWS_PER_BATCH = 2 * ROWS_PER_BATCH
    PACKED_ROWS_PER_ROUND = 64  # these are 33 roundings, and summing the rounds is 31 more
    MOST_PACKED_SLOTS = 32 * PACKED_ROWS_PER_ROUND


cdef struct PackedRows:
    const char* next
    int64_t stride
    int64_t columns
    const char* limit
    bint fetches  # which pays only beyond the cache


cdef inline PackedRows rows_from(const Window* window, int64_t slot) noexcept nogil:
    cdef int64_t stride = window.row_stride
    cdef const FoldJob* job = window.job
    cdef const char* first = window.data + slot * stride
    return PackedRows(first, stride, window.width, job.data_end, job.reads_apart)


cdef inline void fold_packed_rows(
    Lanes* lanes, int vectors, PackedRows* rows, int64_t count
) noexcept nogil:
    """Fold the next rows, of which there is at least one, into the registers."""
    cdef const char* stop = rows.next + count * rows.stride
    cdef const char* pair[2]
    # The first row goes alone if the number is odd. A branch on that would often be missed.
    lanes.start_strip_from(vectors, rows.columns, rows.next, rows.limit, count & 1)
    pair[0] = rows.next + (count & 1) * rows.stride
    while pair[0] != stop:
        pair[1] = pair[0] + rows.stride
        if rows.fetches:
            prefetch_stream(pair[0], 2 * vectors * VECTOR_BYTES)
        lanes.step_strip_twice(vectors, rows.columns, pair, rows.limit)
        pair[0] = pair[1] + rows.stride
    rows.next = stop


cdef inline void fold_packed_rounds(
    Lanes* lanes, int vectors, PackedRows* rows, int64_t count
) noexcept nogil:
    lanes.start_strip()
    lanes.start_holding()
    while count > 0:
        fold_packed_rows(lanes, vectors, rows, min(count, PACKED_ROWS_PER_ROUND))
        lanes.hold_strip(vectors)
        count -= PACKED_ROWS_PER_ROUND


cdef inline void accumulate_packed_strip(
    Lanes* lanes, int vectors, PackedRows rows, int64_t count, char* totals
) noexcept nogil:
    cdef bint is_fresh = True
    while count > 0:
        fold_packed_rows(lanes, vectors, &rows, min(count, PACKED_ROWS_PER_BATCH))
        lanes.save_strip(vectors, rows.columns, totals, is_fresh)
        count -= PACKED_ROWS_PER_BATCH
        is_fresh = False


cdef void accumulate_packed_rows(
    Lanes* lanes, Window* window, int64_t slot, int64_t stop_slot, char* totals
) noexcept nogil:
    cdef PackedRows rows = rows_from(window, slot)
    cdef int vectors = vectors_for(lanes, window.width)
    cdef int64_t count = stop_slot - slot
    lanes.tune(&window.job.recipe)
    with_constant(accumulate_packed_strip, lanes, vectors, rows, count, totals)
    close_overlap(lanes, totals, window.width, window.width)


cdef inline int64_t write_packed_strips(
    Lanes* lanes, int vectors, const Window* window, int64_t segment, int64_t stop_segment
) noexcept nogil:
    cdef Runs runs = window.job.runs
    cdef PackedRows rows = rows_from(window, run_start(&runs, segment))
    cdef char* out = window.out + segment * rows.stride
    cdef bint streams = window.streams
    cdef int64_t most_slots = MOST_PACKED_SLOTS
    cdef int64_t count
    if window.job.reads_apart:
        most_slots = min(most_slots, LEAST_BYTES_APART // rows.stride)
    while segment < stop_segment:
        count = run_length(&runs, segment)
        if is_within(count - 1, PACKED_ROWS_PER_BATCH):
            fold_packed_rows(lanes, vectors, &rows, count)
            lanes.write_strip(vectors, rows.columns, out, count, streams)
        elif not count:
            lanes.write_empty_strip(vectors, rows.columns, out, window.job.empty, streams)
        elif count <= most_slots:
            fold_packed_rounds(lanes, vectors, &rows, count)
            lanes.write_strip(vectors, rows.columns, out, count, streams)
        else:
            break
        out += rows.stride
        segment += 1
    return segment


cdef int64_t write_short_packed_rows(
    Lanes* lanes, Window* window, int64_t segment, int64_t stop_segment
) noexcept nogil:
    """For rows of more than a vector, and a packed output."""
    cdef int vectors = max(vectors_for(lanes, window.width), 2)  # which leaves out the code for 1
    lanes.tune(&window.job.recipe)
    return result_with_constant(write_packed_strips, lanes, vectors, window, segment, stop_segment)

# The loop that writes a `Group` of short segments of up to four vectors, for plain folds.
#
# A loop over each segment's rows would miss a branch for nearly every segment. This one takes a
# *step* of rows at a time, which is enough for most segments. The places that are left over go to a
# *filler* row: the fold's start, written as data, which changes no total. With a step of 4:
#
#     offsets    0 3 3 8
#     steps      abc.  |  ....  |  defg h...        a dot is the filler

cdef enum:
    FILLER_BYTES = 4 * 64


cdef struct PaddedRows:
    const char* const* next  # in the window
    int64_t left  # in its segment
    const char* filler
    int step  # a constant


cdef inline void step_padded(
    Lanes* lanes, int vectors, const Window* window, Strip strip, PaddedRows* rows
) noexcept nogil:
    cdef const char* weights = window.weights + (rows.next - window.rows) * window.weight_stride
    cdef const char* row
    cdef const char* limit
    cdef const char* weight
    cdef int k
    if is_rare(strip.rows_ahead):
        for k in range(rows.step):
            lanes.prefetch_strip(vectors, strip.columns, rows.next[k + MOST_ROWS_AHEAD])
    for k in range(rows.step):
        row = if_before(k, rows.left, rows.next[k], rows.filler)
        limit = if_before(k, rows.left, strip.limit, rows.filler + FILLER_BYTES)
        # Only sums have weights, and their filler is zeros.
        weight = if_before(k, rows.left, beyond(weights, k * window.weight_stride), rows.filler)
        lanes.step_strip(vectors, strip.columns, row, limit, weight, 0)
    rows.next += rows.step
    rows.left -= rows.step


cdef inline int64_t write_padded(
    Lanes* lanes, int vectors, const Window* window, Group group, const char* filler, int step
) noexcept nogil:
    cdef const FoldJob* job = window.job
    cdef Strip strip = whole_row(window)
    cdef const char* origin = beyond(window.rows, -window.first_slot * sizeof(char*))
    cdef const int64_t* offsets = group.offsets
    cdef const int64_t* last = offsets + group.segments
    cdef int64_t stored = strip.columns if vectors > 1 else lanes.lanes()
    # A sum of fillers is 0 already.
    cdef bint is_total = lanes.may_divide() and job.is_bare_sum
    cdef bint is_zero_if_empty = lanes.may_divide() and job.is_zero_if_empty
    cdef PaddedRows rows
    cdef int64_t count
    while offsets != last:
        count = offsets[1] - offsets[0]
        if is_rare(count > ROWS_PER_BATCH):
            break
        rows = PaddedRows(
            <const char**>beyond(origin, offsets[0] * sizeof(char*)), count, filler, step
        )
        lanes.start_strip()
        while True:
            step_padded(lanes, vectors, window, strip, &rows)
            if rows.left <= 0:
                break
        if is_total:
            lanes.write_undivided_strip(vectors, stored, group.out)
        elif is_zero_if_empty:
            lanes.write_strip(vectors, stored, group.out, count + (count == 0), False)
        else:
            lanes.write_strip_or_empty(vectors, stored, group.out, count)
        group.out += strip.columns * lanes.item_size()
        offsets += 1
    return offsets - group.offsets


cdef inline int64_t write_padded_by_step(
    Lanes* lanes, int vectors, const Window* window, Group group, const char* filler
) noexcept nogil:
    """A longer step wastes more loads, the more so for wider rows. It changes no bits."""
    cdef int64_t slots = group.offsets[group.segments] - group.offsets[0]
    if vectors > 2 or 2 * slots < (2 + vectors) * group.segments:
        return write_padded(lanes, vectors, window, group, filler, 2 if vectors > 1 else 3)
    if vectors > 1 or slots < 4 * group.segments:
        return write_padded(lanes, vectors, window, group, filler, 4)
    return write_padded(lanes, vectors, window, group, filler, MOST_PADDED_ROWS)


cdef int64_t write_group_padded(Lanes* lanes, const Window* window, Group group) noexcept nogil:
    """It stops at a segment of more than a batch. A row's last vector may spill into the next."""
    # The bounds leave out the code for longer strips.
    cdef int vectors = clamp(vectors_for(lanes, window.width), 1, 4)
    cdef Line filler[FILLER_BYTES >> 6]
    lanes.tune(&window.job.recipe)
    lanes.set_empty(window.job.empty)
    lanes.start_strip()
    lanes.write_undivided_strip(4, 4 * lanes.lanes(), <char*>filler)
    return result_with_constant(write_padded_by_step, lanes, vectors, window, group, <char*>filler)

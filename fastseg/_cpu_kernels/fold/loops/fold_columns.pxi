# The loops that fold a single column. Their names are explained in fold_rows.pxi.

# One contiguous column, with no gathering and no weights: the lanes run along it.

from libc.math cimport sqrt

cdef enum:
    LEAST_QUARTER_BYTES = 8192
    MOST_MEAN_ROWS_ABREAST = 6


cdef inline int64_t fold_quarters(Lanes* lanes, const char* values, int64_t count) noexcept nogil:
    """Fold most of a column into the total, and return how much. Four streams outrun one."""
    cdef int64_t vector = lanes.lanes() * lanes.item_size()
    cdef int64_t pairs = <uint64_t>count // <uint64_t>(8 * lanes.lanes())
    cdef int64_t spacing = 2 * pairs * vector
    cdef int64_t done = 0
    cdef int64_t _pair
    while done < pairs:
        lanes.start_strip()
        for _pair in range(min(pairs - done, STRIPS_PER_BATCH)):
            lanes.step_strip_apart(values, spacing)
            values += 2 * vector
        lanes.end_strip_along(values, 0, values, 0)
        lanes.collapse_vector()
        done += STRIPS_PER_BATCH
    return pairs * 8 * lanes.lanes()


cdef inline void fold_long_column(
    Lanes* lanes, const Window* window, int64_t slot, int64_t stop_slot
) noexcept nogil:
    """Leave the result in the total."""
    cdef int64_t strip = lanes.strip_lanes()
    cdef const char* values = window.data + slot * lanes.item_size()
    cdef int64_t count, strips, _strip
    lanes.start_total()
    cdef bint is_long = (stop_slot - slot) * lanes.item_size() >= 4 * LEAST_QUARTER_BYTES
    if lanes.steps_twice() and window.job.reads_apart and is_long:
        slot += fold_quarters(lanes, values, stop_slot - slot)
        values = window.data + slot * lanes.item_size()
    while slot < stop_slot:
        count = min(stop_slot - slot, STRIPS_PER_BATCH * strip)
        strips = <uint64_t>count // <uint64_t>strip
        lanes.start_strip()
        for _strip in range(strips):
            prefetch_stream(values, strip * lanes.item_size())
            lanes.step_strip_along(values, slot)
            values += strip * lanes.item_size()
            slot += strip
        count -= strips * strip
        lanes.end_strip_along(values, count, window.job.data_end, slot)
        lanes.collapse_vector()
        slot += count


cdef void accumulate_column(
    Lanes* lanes, Window* window, int64_t slot, int64_t stop_slot, char* total
) noexcept nogil:
    lanes.tune(&window.job.recipe)
    fold_long_column(lanes, window, slot, stop_slot)
    lanes.save_total(total)


cdef inline int64_t last_strip_start(Lanes* lanes, const Window* window) noexcept nogil:
    """The last value from which a whole strip can be read."""
    return (window.job.data_end - window.data) // lanes.item_size() - lanes.strip_lanes()


cdef inline int64_t write_ragged_segments(
    Lanes* lanes, const Window* window, int64_t segment, int64_t stop_segment, int64_t width
) noexcept nogil:
    cdef const int64_t* offsets = window.job.runs.offsets + segment
    cdef const int64_t* stop = window.job.runs.offsets + stop_segment
    cdef const char* data = window.data
    cdef const char* empty = window.job.empty
    cdef int64_t together = lanes.neighbours()
    cdef int64_t abreast = lanes.lanes() // width
    cdef int64_t most = STRIPS_PER_BATCH * lanes.strip_lanes()
    cdef int64_t last_readable = last_strip_start(lanes, window)
    cdef double mean = <double>(stop[0] - offsets[0]) / (stop - offsets)
    cdef int64_t usual = <int64_t>(1.5 * width * mean)
    cdef bint goes_abreast = width <= 2 and mean < MOST_MEAN_ROWS_ABREAST
    cdef int64_t usual_longest = <int64_t>(mean + 2 * sqrt(mean) + 1)
    cdef char* out = window.out + segment * width * lanes.item_size()
    lanes.set_empty(empty)
    while stop - offsets >= together:
        if goes_abreast and stop - offsets >= abreast and offsets[abreast] * width <= last_readable:
            if lanes.write_abreast(width, data, offsets, usual_longest, out):
                offsets += abreast
                out += VECTOR_BYTES
                continue
        if is_rare(offsets[together] * width > last_readable) and offsets[together] > offsets[0]:
            break
        if not lanes.write_ragged_neighbours(data, offsets, width, most, usual, empty, out):
            break
        offsets += together
        out += together * width * lanes.item_size()
    return offsets - window.job.runs.offsets


cdef inline int64_t write_equal_segments(
    Lanes* lanes, const Window* window, int64_t segment, int64_t stop_segment
) noexcept nogil:
    cdef int64_t length = window.job.runs.length
    cdef int64_t width = window.width
    cdef int64_t values = length * width
    cdef int64_t together = lanes.neighbours()
    cdef float narrow[4]  # for a float32 column whose sums are wanted in float64
    cdef const char* first
    cdef int k
    cdef char* out
    stop_segment = min(stop_segment, last_strip_start(lanes, window) // values)
    while segment + together <= stop_segment:
        first = window.data + segment * values * lanes.item_size()
        out = window.out + segment * window.job.out.row_stride
        if lanes.has_partials() and window.job.writes_totals:
            lanes.write_equal_neighbours(first, length, 1, window.job.empty, <char*>narrow)
            for k in range(4):
                (<double*>out)[k] = narrow[k]
        else:
            lanes.write_equal_neighbours(first, length, width, window.job.empty, out)
        segment += together
    return segment


cdef int64_t write_short_neighbours(
    Lanes* lanes, Window* window, int64_t segment, int64_t stop_segment
) noexcept nogil:
    """For a contiguous output. It also takes rows of 2 or 4 values, as one longer column."""
    lanes.tune(&window.job.recipe)
    if not window.job.runs.offsets:
        return write_equal_segments(lanes, window, segment, stop_segment)
    if window.width == 1:
        return write_ragged_segments(lanes, window, segment, stop_segment, 1)
    if window.width == 2 or lanes.neighbours() == 2:
        return write_ragged_segments(lanes, window, segment, stop_segment, 2)
    return write_ragged_segments(lanes, window, segment, stop_segment, 4)


cdef inline void fold_short_column(
    Lanes* lanes, const Window* window, int64_t slot, int64_t count, bint fits_strip, bint is_tiny
) noexcept nogil:
    """Leave a segment's result in the total."""
    cdef const char* values = window.data + slot * lanes.item_size()
    cdef int64_t strip = lanes.strip_lanes()
    prefetch_stream(values, 128)
    if fits_strip and is_tiny:
        lanes.set_along(1, values, count)
    elif fits_strip:
        lanes.set_along(strip // lanes.lanes(), values, count)
    else:
        lanes.start_strip()
        while count > strip:
            lanes.step_strip_along(values, 0)
            values += strip * lanes.item_size()
            prefetch_stream(values, strip * lanes.item_size())
            count -= strip
        lanes.end_strip_along(values, count, window.job.data_end, 0)
    lanes.start_total()
    lanes.collapse_vector()


cdef inline void write_column_total(
    Lanes* lanes, const Window* window, const Recipe* recipe, int64_t segment, int64_t count
) noexcept nogil:
    cdef const FoldJob* job = window.job
    if job.is_plain:
        lanes.write_total_or(job.empty, count, window.out + segment * job.out.row_stride)
    else:
        lanes.finish_total(recipe, count, destination(window, segment))


cdef inline void write_four_columns(
    Lanes* lanes, const Window* window, int64_t segment, int64_t gap
) noexcept nogil:
    """As `fold_quarters`, but each stream is a segment of its own, `gap` after the last."""
    cdef int64_t length = window.job.runs.length
    cdef int64_t spacing = gap * length * lanes.item_size()
    cdef const char* values = window.data + segment * length * lanes.item_size()
    cdef int64_t left = length
    # Finishing a segment interrupts the loads. The processor keeps up with long ones by itself.
    cdef bint fetches = length * lanes.item_size() <= BYTES_AHEAD
    cdef Line states[4]
    cdef double totals[4]  # a plain fold's, of whatever type
    cdef int64_t pairs, tail, _pair
    cdef int k
    lanes.start_total()
    for k in range(4):
        lanes.save_total(<char*>&totals[k])
    while left:
        pairs = min(left // (2 * lanes.lanes()), STRIPS_PER_BATCH)
        lanes.start_strip()
        for _pair in range(pairs):
            for k in range(4 if fetches else 0):
                prefetch_stream(values + k * spacing, 2 * VECTOR_BYTES, BYTES_AHEAD_APART)
            lanes.step_strip_apart(values, spacing)
            values += 2 * lanes.lanes() * lanes.item_size()
        lanes.store_states(4, <char*>states)
        left -= pairs * 2 * lanes.lanes()
        tail = left if left < 2 * lanes.lanes() else 0
        left -= tail
        for k in range(4):
            lanes.start_strip()
            lanes.load_states(1, <char*>states + k * VECTOR_BYTES)
            lanes.end_strip_along(values + k * spacing, tail, window.job.data_end, 0)
            lanes.load_total(<char*>&totals[k])
            lanes.collapse_vector()
            lanes.save_total(<char*>&totals[k])
    for k in range(4):
        lanes.load_total(<char*>&totals[k])
        write_column_total(lanes, window, &window.job.recipe, segment + k * gap, length)


cdef int64_t write_short_columns(
    Lanes* lanes, Window* window, int64_t segment, int64_t stop_segment
) noexcept nogil:
    cdef Runs runs = window.job.runs
    cdef int64_t strip = lanes.strip_lanes()
    cdef int64_t last_readable = last_strip_start(lanes, window)
    cdef int64_t slots = run_start(&runs, stop_segment) - run_start(&runs, segment)
    cdef double mean_length = <double>slots / (stop_segment - segment)
    # Where most segments fit in a vector, three of a strip's four would be wasted.
    cdef int64_t most_in_vector = lanes.lanes() if 3 * mean_length <= 2 * lanes.lanes() else -1
    cdef int64_t first, slot, count
    cdef Recipe recipe = window.job.recipe
    cdef int64_t quarter = (stop_segment - segment) // 4
    cdef bint fits_strip
    lanes.tune(&window.job.recipe)
    if lanes.neighbours() and reads_columns_apart(window.job):
        for first in range(segment, segment + quarter):
            write_four_columns(lanes, window, first, quarter)
        segment += 4 * quarter
    while segment < stop_segment:
        slot = run_start(&runs, segment)
        count = run_start(&runs, segment + 1) - slot
        fits_strip = count <= strip and slot <= last_readable
        if count > STRIPS_PER_BATCH * strip:
            fold_long_column(lanes, window, slot, slot + count)
        else:
            fold_short_column(lanes, window, slot, count, fits_strip, count <= most_in_vector)
        write_column_total(lanes, window, &recipe, segment, count)
        segment += 1
    return segment


cdef int64_t write_short_even_columns(
    Lanes* lanes, Window* window, int64_t segment, int64_t stop_segment
) noexcept nogil:
    """For a few values in every segment and a contiguous output: each lane is a segment."""
    cdef int64_t length = window.job.runs.length
    cdef int64_t stride = window.row_stride
    cdef const char* data = window.data
    cdef char* out = window.out
    cdef bint are_neighbours = stride == lanes.item_size() and length in (2, 4, 8)
    cdef const char* values
    cdef int64_t k
    lanes.tune(&window.job.recipe)
    while lanes.neighbours() and are_neighbours and segment + lanes.neighbours() <= stop_segment:
        values = data + segment * length * lanes.item_size()
        prefetch_stream(values, 128)
        prefetch(beyond(out, segment * lanes.item_size() + WRITTEN_BYTES_AHEAD))
        lanes.write_even_neighbours(values, length, out + segment * lanes.item_size())
        segment += lanes.neighbours()
    while segment + lanes.lanes() <= stop_segment:
        values = data + segment * length * stride
        lanes.start_strip()
        for k in range(length):
            prefetch(beyond(values, BYTES_AHEAD + k * lanes.lanes() * stride))
            lanes.step_strided(values + k * stride, length * stride)
        lanes.write_strip(1, lanes.lanes(), out + segment * lanes.item_size(), length, False)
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

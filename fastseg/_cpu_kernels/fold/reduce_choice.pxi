# Which of its loops a `reduce` job uses, by the width of its rows and the length of its segments.

cdef enum:
    # Beyond this mean length, a column's segments gain nothing by being finished together.
    MOST_NEIGHBOUR_VALUES = 256
    MOST_NEIGHBOUR_ROWS = 64  # the same for two or four columns
    # Each use of the last row misses a branch in the narrow loop, so there must be many others.
    LEAST_ROWS_TO_GATHER_FROM = 24


cdef inline bint has_float_rows(const FoldJob* job) noexcept nogil:
    """Whether its results are floats, in contiguous rows."""
    if job.recipe.finish == COUNT:
        return False
    return has_contiguous_rows(&job.out) and has_contiguous_rows(&job.side)


cdef bint prefers_neighbours(const FoldJob* job, const Loops* loops, int64_t slots) noexcept nogil:
    if job.data.width == 1 or loops.neighbours % job.data.width:
        return job.data.width == 1
    return slots < MOST_NEIGHBOUR_ROWS * job.runs.segments and not 0 < job.runs.length < 4


cdef bint can_gather_narrow_rows(const FoldJob* job, const Loops* loops) noexcept nogil:
    """The rows must fill more than half a load of 16 bytes or more: see `set_last_row_aside`."""
    cdef const Block* data = &job.data
    if not job.runs.rows.data or not loops.neighbours or not has_packed_rows(data):
        return False
    if data.rows < LEAST_ROWS_TO_GATHER_FROM:
        return False
    return data.row_stride > 8 and data.width <= loops.lanes


cdef bint prefers_padding(const FoldJob* job, const Loops* loops, int64_t slots) noexcept nogil:
    """The narrower the rows, and the slower the other loop, the longer the segments it pays for."""
    cdef int64_t vectors = divide_up(job.data.width, loops.lanes)
    cdef bint reads_in_place = loops.neighbours and is_packed(job)
    cdef double most_mean_length
    if not (loops.write_group_padded and job.runs.offsets and has_packed_rows(&job.out)):
        return False
    if vectors > 4:
        return False
    if vectors > 1 and 4 * slots < job.runs.segments:
        return False  # the other loops write an empty segment with no steps
    if vectors > 2:
        most_mean_length = 2 if reads_in_place else 3.5
    elif vectors == 2:
        most_mean_length = 3.5 if reads_in_place else 6
    elif reads_in_place:
        most_mean_length = 4.5 if 2 * job.data.width <= loops.lanes else 7
    else:
        most_mean_length = 9 if can_gather_narrow_rows(job, loops) else 32
    return slots < most_mean_length * job.runs.segments


cdef inline int most_values_per_lane(const FoldJob* job, const Loops* loops) noexcept nogil:
    """Up to this many per segment, it is quicker to give each segment one lane."""
    return 8 if is_packed(job) and loops.neighbours else 12


cdef WriteShort choose_write_short(
    const FoldJob* job, const Loops* loops, int64_t slots
) noexcept nogil:
    cdef int64_t width = job.data.width
    # Runs with offsets have a `length` of 0.
    cdef bint are_equal = 0 < job.runs.length * width <= ROWS_PER_ROUND * loops.lanes
    cdef bint is_out_near = bytes_of(&job.out, job.out.rows) <= STREAMED_BYTES
    if loops.neighbours and reads_columns_apart(job):
        return loops.write_short_columns
    if not job.is_plain:
        if width > 1:
            return loops.write_short_outcomes if has_float_rows(job) else NULL
        if is_packed(job) and are_equal and loops.neighbours and loops.has_partials:
            if job.writes_totals and has_packed_rows(&job.out):
                return loops.write_short_neighbours
        if is_packed(job) and loops.has_plain_result:
            return loops.write_short_columns
        if is_packed(job) and slots >= 16 * job.runs.segments:
            return NULL
        return loops.write_short_members
    if width == 1 and is_packed(job) and slots > MOST_NEIGHBOUR_VALUES * job.runs.segments:
        return loops.write_short_columns
    if is_direct(job) and has_packed_rows(&job.out):
        if width == 1 and 0 < job.runs.length <= most_values_per_lane(job, loops):
            return loops.write_short_even_columns
        if is_packed(job) and loops.neighbours:
            if (job.runs.offsets or are_equal) and prefers_neighbours(job, loops, slots):
                return loops.write_short_neighbours
            if 1 < width <= loops.lanes and not prefers_padding(job, loops, slots):
                return loops.write_short_narrow_rows
            if loops.lanes < width <= loops.most_lanes and not prefers_padding(job, loops, slots):
                return loops.write_short_packed_rows  # or null, for a group's loops
    if job.runs.rows.data and job.runs.offsets and has_packed_rows(&job.out):
        if not prefers_padding(job, loops, slots):
            if can_gather_narrow_rows(job, loops):
                return loops.write_short_narrow_rows
            # It has no stores that bypass the cache.
            if loops.lanes < width <= loops.most_lanes and is_out_near:
                return loops.write_short_gathered_rows  # or null
    if width == 1:
        return loops.write_short_columns if is_packed(job) else loops.write_short_members
    return loops.write_short_rows if width > loops.most_lanes else NULL


cdef WriteGroup choose_write_group(
    const FoldJob* job, const Loops* loops, int64_t slots
) noexcept nogil:
    if prefers_padding(job, loops, slots):
        return loops.write_group_padded
    return loops.write_group_by_strips


cdef bint prefers_reading_apart(const FoldJob* job, const Loops* loops) noexcept nogil:
    return is_packed(job) and loops.has_plain_result and is_beyond_cache(&job.data)


cdef bint prefers_sweeps(const FoldJob* job, const Loops* loops) noexcept nogil:
    """Strips are as quick for rows that are gathered from the cache, or are short and have gaps."""
    if not loops.sweep_rows or job.data.width <= loops.most_lanes:
        return False
    if job.runs.rows.data:
        return is_beyond_cache(&job.data)
    return has_packed_rows(&job.data) or job.data.width * job.data.item_size >= STREAM_BYTES


cdef void choose_shape(ReduceJob* job, int64_t slots) noexcept nogil:
    cdef const FoldJob* fold = &job.fold
    cdef const Loops* loops = &job.loops
    cdef int64_t width = fold.data.width
    cdef int64_t together = max(4 * loops.lanes, loops.usual_lanes) // width
    job.fold.reads_apart = not job.packing.indices.data and prefers_reading_apart(fold, loops)
    job.fold.sweeps = prefers_sweeps(fold, loops)
    job.write_short = choose_write_short(fold, loops, slots)
    job.write_group = NULL
    if fold.is_plain and not job.write_short:
        job.write_group = choose_write_group(fold, loops, slots)
    job.rows_as_one = 0
    if width == 1:
        job.accumulate = loops.accumulate_column if is_packed(fold) else loops.accumulate_members
        return
    job.accumulate = loops.accumulate_rows
    if is_packed(fold) and loops.accumulate_packed_rows != NULL and width <= loops.most_lanes:
        job.accumulate = loops.accumulate_packed_rows
    if is_packed(fold) and together > 1 and not fold.needs_positions:
        job.rows_as_one = together

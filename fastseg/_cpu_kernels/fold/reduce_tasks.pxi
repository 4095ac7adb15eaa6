# The tasks of reduce.pxi: each folds its runs of rows, and then the carries are merged.

from libc.math cimport isfinite

cdef enum:
    SEARCHED_RUNS = 16
    TOTALS_LINES = (TOTALS_BYTES + 512) >> 6  # with room for a whole vector past the last total
    # Beyond this many rows of less than a vector, `accumulate_as_wide_rows` is quicker.
    MOST_NARROW_ROWS = 128


cdef inline char* carry_at(
    const ReduceJob* job, int64_t carry, int64_t outer, int64_t column
) noexcept nogil:
    cdef const Block* data = &job.fold.data
    return job.carries + ((carry * data.outer + outer) * data.width + column) * job.loops.total_size


cdef void accumulate_slots(
    const ReduceJob* job, Window* window, int64_t slot, int64_t stop_slot, char* totals
) noexcept nogil:
    take_flags(job.fold.range_flags)
    accumulate_in_lanes(job, window, slot, stop_slot, totals)
    if take_flags(job.fold.range_flags):
        accumulate_in_float64(job, window, slot, stop_slot, totals)


cdef void accumulate_in_float64(
    const ReduceJob* job, Window* window, int64_t slot, int64_t stop_slot, char* totals
) noexcept nogil:
    """Fold one column at a time. It is slow, but no float32 data or weights can overflow it."""
    cdef const char* first_column = window.data
    cdef int64_t column
    for column in range(window.width):
        window.data = first_column + column * job.fold.data.item_size
        reset_window(window)
        job.loops.accumulate_members(
            window, slot, stop_slot, totals + column * job.loops.total_size
        )
    window.data = first_column
    reset_window(window)


cdef void accumulate_in_lanes(
    const ReduceJob* job, Window* window, int64_t slot, int64_t stop_slot, char* totals
) noexcept nogil:
    if job.rows_as_one and stop_slot - slot >= 8 * job.rows_as_one:
        accumulate_as_wide_rows(job, window, slot, stop_slot, totals)
    else:
        accumulate_range(job, window, slot, stop_slot, totals)


cdef inline bint is_swept(const ReduceJob* job, const Window* window, int64_t count) noexcept nogil:
    if window.width < job.loops.lanes:  # as the last tile of a row may be
        return False
    cdef bint is_long = count * window.row_stride >= LEAST_BYTES_APART
    return job.fold.sweeps or (job.fold.reads_apart and is_long)


cdef void accumulate_range(
    const ReduceJob* job, Window* window, int64_t slot, int64_t stop_slot, char* totals
) noexcept nogil:
    if slot == stop_slot:
        job.loops.start(totals, window.width)
    elif is_swept(job, window, stop_slot - slot):
        job.loops.sweep_rows(window, slot, stop_slot - slot, totals, False)
    else:
        job.accumulate(window, slot, stop_slot, totals)


cdef void accumulate_as_wide_rows(
    const ReduceJob* job, Window* window, int64_t slot, int64_t stop_slot, char* totals
) noexcept nogil:
    """Fold contiguous narrow rows several at a time, so that every lane has work."""
    cdef int64_t together = job.rows_as_one
    cdef int64_t wide_rows = (stop_slot - slot) // together
    cdef int64_t row_totals = window.width * job.loops.total_size
    cdef Line wide_totals[TOTALS_LINES]
    cdef Window wide
    cdef char* rows = <char*>wide_totals
    cdef int64_t half
    open_window(&wide, window.job, 0, 0, window.width * together, wide_rows)
    wide.data = window.data + slot * window.row_stride
    wide.row_stride = window.row_stride * together
    choose_reach(&wide, wide.row_stride)
    accumulate_range(job, &wide, 0, wide_rows, rows)
    accumulate_range(job, window, slot + wide_rows * together, stop_slot, totals)
    while together > 1:
        half = together // 2
        together -= half
        job.loops.merge(rows, rows + together * row_totals, half * window.width)
    job.loops.merge(totals, rows, window.width)


cdef void write_long_segment(
    const ReduceJob* job, Window* window, int64_t segment, char* totals
) noexcept nogil:
    cdef int64_t slot = run_start(&job.fold.runs, segment)
    cdef int64_t count = run_length(&job.fold.runs, segment)
    accumulate_slots(job, window, slot, slot + count, totals)
    job.loops.finish(window, Table(totals, 1, 0, &count, NULL, 0, NULL), segment)


cdef bint write_swept_segment(const ReduceJob* job, Window* window, int64_t segment) noexcept nogil:
    """Write it without totals, if it is a single batch of sweeps. Return whether that was done."""
    cdef int64_t slot = run_start(&job.fold.runs, segment)
    cdef int64_t count = run_length(&job.fold.runs, segment)
    cdef bint is_one_batch = 0 < count <= 4 * SWEEPS_PER_BATCH
    if not (job.fold.is_plain and is_one_batch and is_swept(job, window, count)):
        return False
    take_flags(job.fold.range_flags)
    job.loops.sweep_rows(window, slot, count, destination(window, segment).out, True)
    if take_flags(job.fold.range_flags):
        reset_window(window)
        return False
    return True


cdef inline bint is_padded(const ReduceJob* job) noexcept nogil:
    return job.write_group and job.write_group == job.loops.write_group_padded


cdef int64_t write_groups(
    const ReduceJob* job, Window* window, int64_t segment, int64_t stop_segment
) noexcept nogil:
    """Write segments for as long as they are short, and return the first one that is not."""
    cdef const Runs* runs = &job.fold.runs
    cdef int64_t even_offsets[WINDOW_SLOTS + 1]
    cdef int64_t most_rows = WINDOW_SLOTS
    # A whole vector may be stored if it only spills into segments that are still to be written.
    cdef int64_t spilling = stop_segment - job.loops.lanes // window.width
    cdef int64_t slot, stop, k
    cdef Group group
    if job.rows_as_one and window.width < job.loops.lanes:
        most_rows = MOST_NARROW_ROWS
    while segment < stop_segment and run_length(runs, segment) <= most_rows:
        slot = run_start(runs, segment)
        reach(window, slot, run_start(runs, segment + 1))
        stop = min(stop_segment, segment + WINDOW_SLOTS)
        stop = last_run_by(runs, window.stop_slot, segment + 1, stop)
        group = Group(&even_offsets[0], stop - segment, destination(window, segment).out)
        if runs.offsets:
            group.offsets = runs.offsets + segment
        else:
            for k in range(group.segments + 1):
                even_offsets[k] = slot + k * runs.length
        if not is_padded(job) or segment >= spilling:
            segment += job.loops.write_group_by_strips(window, group)
        elif run_length(runs, segment) > ROWS_PER_BATCH:
            group.segments = 1
            segment += job.loops.write_group_by_strips(window, group)
        else:
            group.segments = min(group.segments, spilling - segment)
            segment += job.write_group(window, group)
    return segment


cdef int64_t last_run_by(
    const Runs* runs, int64_t slot, int64_t first, int64_t last
) noexcept nogil:
    """The last run from `first` to `last` that starts at or before `slot`; or else `first`."""
    cdef int64_t left, half
    # Halving the whole range would wait for the cache at each step.
    while first + SEARCHED_RUNS <= last and run_start(runs, first + SEARCHED_RUNS) <= slot:
        first += SEARCHED_RUNS
    left = min(last - first + 1, SEARCHED_RUNS)
    while left > 1:
        half = left // 2
        first += half * (run_start(runs, first + half) <= slot)
        left -= half
    return first


cdef bint may_have_left_range(
    const ReduceJob* job, const Window* window, int64_t segment
) noexcept nogil:
    """Without weights only an overflow is flagged, and a float32 result shows if it had one.

    The flag may even come from a row that no index selects, which must change no bits.
    """
    cdef const float* results = <const float*>destination(window, segment).out
    cdef int64_t column
    if job.fold.weights.data or not job.fold.is_plain or job.fold.out.type != FLOAT32:
        return True
    for column in range(window.width):
        if not isfinite(results[column]):
            return True
    return False


cdef int64_t write_short_segments(
    const ReduceJob* job, Window* window, int64_t first, int64_t stop, char* totals
) noexcept nogil:
    """Write segments for as long as they are short, and return the first one that is not."""
    cdef int64_t segment
    take_flags(job.fold.range_flags)
    if job.write_group:
        stop = write_groups(job, window, first, stop)
    else:
        stop = job.write_short(window, first, stop)
    if take_flags(job.fold.range_flags):
        reset_window(window)
        for segment in range(first, stop):
            if may_have_left_range(job, window, segment):
                write_long_segment(job, window, segment, totals)
    return stop


cdef void reduce_task(void* shared, int64_t task, int thread) noexcept nogil:
    cdef ReduceJob* job = <ReduceJob*>shared
    cdef Assignment own = assignment_of(&job.plan, &job.fold.data, task)
    cdef const Cut* cut = job.plan.cuts + own.index
    cdef TaskSlots slots = task_slots(cut)
    cdef int64_t carry_bytes = own.width * job.loops.total_size
    cdef Line aligned_totals[TOTALS_LINES]
    cdef char* totals = <char*>aligned_totals
    cdef Window window
    cdef int64_t outer, segment
    for outer in range(own.first_outer, own.stop_outer):
        open_window(&window, &job.fold, outer, own.first_column, own.width, slots.stop_slot)
        if job.packing.indices.data:
            pack_window(&job.packing, &window, slots.first_slot, thread)
        if slots.head_stop > slots.first_slot:
            accumulate_slots(job, &window, slots.first_slot, slots.head_stop, totals)
            memcpy(carry_at(job, cut[0].carry, outer, own.first_column), totals, carry_bytes)

        segment = slots.first_whole
        while segment < slots.stop_whole:
            if job.write_short or job.write_group:
                segment = write_short_segments(job, &window, segment, slots.stop_whole, totals)
                if segment == slots.stop_whole:
                    break
            if not write_swept_segment(job, &window, segment):
                write_long_segment(job, &window, segment, totals)
            segment += 1

        if slots.stop_slot > slots.tail_start:
            accumulate_slots(job, &window, slots.tail_start, slots.stop_slot, totals)
            memcpy(carry_at(job, cut[1].carry - 1, outer, own.first_column), totals, carry_bytes)


cdef void flagging_task(void* shared, int64_t task, int thread) noexcept nogil:
    """A task that meets NaN is done again, by loops that keep it. Later ones start with those."""
    cdef ReduceJob* job = <ReduceJob*>shared
    if not read_once(&job.has_met_nan):
        reduce_task(job, task, thread)
        if not (job.fold.flags_nan and take_flags(INVALID)):
            return
        raise_flag(&job.has_met_nan)
    cdef ReduceJob keeping = job[0]
    keeping.loops = loops_that_keep_nan(&job.fold)
    choose_shape(&keeping, job.fold.slots)
    reduce_task(&keeping, task, thread)
    if keeping.fold.fault:
        raise_flag(&job.fold.fault)


cdef void carry_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef ReduceJob* job = <ReduceJob*>shared
    cdef Assignment own = assignment_of(&job.plan, &job.fold.data, task)
    cdef int64_t pieces = pieces_from(&job.plan, own.index)
    if not pieces:
        return
    cdef const Cut* cut = job.plan.carry_cuts[own.index]
    cdef int64_t count = cut.run_stop - cut.run_start
    cdef Window window
    cdef char* totals
    cdef int64_t outer, carry
    for outer in range(own.first_outer, own.stop_outer):
        totals = carry_at(job, own.index, outer, own.first_column)
        for carry in range(own.index + 1, own.index + pieces):
            job.loops.merge(totals, carry_at(job, carry, outer, own.first_column), own.width)
        open_window(&window, &job.fold, outer, own.first_column, own.width, 0)
        job.loops.finish(&window, Table(totals, 1, 0, &count, NULL, 0, NULL), cut.segment)

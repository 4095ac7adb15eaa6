# The `find_runs` primitive: from sorted ids to offsets.
#
# Only the positions where the id changes matter, and vector compares find those. Each change starts
# a segment, and any empty ones that it skips. With six segments:
#
#     position   0 1 2 3 | 4 5 6       two tasks
#     ids        0 0 1 1 | 1 4 4
#     changes    0   2   |   5
#     offsets    0 2 | 5 5 5 | 7 7     from task 0, from task 1, and filled in after the last id
#
# A task writes only the offsets of the segments after the id before it, up to its own last id, so
# no two tasks write the same offset, even if the ids are bad.
#
# Where many ids are changes, it is quicker to have each id note where its segment ends. The last
# note stands, and an empty segment ends where the one before it does:
#
#     ids        0 0 1 1 1 4 4
#     ends       2 5 . . 7    ->    2 5 5 5 7

cdef enum:
    IDS_PER_RUNS_BATCH = 1024
    SPARE_OFFSETS = 8
    # A batch is dense if it spans a number of segments between these two.
    LEAST_DENSE_SEGMENTS = IDS_PER_RUNS_BATCH * 2 // 11
    MOST_DENSE_SEGMENTS = IDS_PER_RUNS_BATCH * 8
    # With no more segments than this, most stretches of 64 ids have no change.
    MOST_LONG_SEGMENTS = IDS_PER_RUNS_BATCH // 200
    # With no more than this, few have over two.
    MOST_MIDDLING_SEGMENTS = IDS_PER_RUNS_BATCH // 40
    BYTES_PER_OFFSET = 48  # that could be moved while one is found


cdef struct RunsJob:
    Ids ids
    int64_t* offsets
    int64_t tasks
    int64_t last_before[MOST_ID_TASKS + 1]  # read once, so that neighbouring tasks agree on it
    int fault


cdef struct Changes:
    int64_t count
    bint are_consecutive  # whether no change skips a segment


cdef inline Changes list_changes(
    const id_t* ids, int64_t size, bint are_long, int step, int32_t* changed
) noexcept nogil:
    """List where an id differs from the one before it. The last `size % 64` are all listed."""
    cdef Steps[id_t] steps
    cdef int64_t count = 0
    cdef int64_t first = 0
    cdef int64_t k
    while first + 64 <= size:
        prefetch_stream(ids + first, 64 * sizeof(id_t))
        if not (are_long and steps.are_all_zero(ids + first)):
            count += list_bits(steps.changes(ids + first), first, changed + count, step)
        first += 64
    for k in range(first, size):
        changed[count] = k
        count += 1
    cdef bint are_consecutive = first == size and steps.are_zero_or_one()
    return Changes(count, are_consecutive)


cdef inline void start_all(
    int64_t* offsets, int64_t current, int64_t last, int64_t position
) noexcept nogil:
    cdef int64_t segment
    for segment in range(current + 1, last + 1):
        offsets[segment] = position


cdef inline bint mark_run(
    int64_t* offsets, int64_t current, int64_t found, int64_t last, int64_t position
) noexcept nogil:
    """Start the segments in (current, found] at `position`. Return False if `found` is bad."""
    cdef int64_t segment
    if is_rare(found < current or found > last - SPARE_OFFSETS):
        if found < current or found > last:
            return False
        start_all(offsets, current, found, position)
        return True
    # Writing spare offsets, which later runs overwrite, avoids most branches on the gap's size.
    while True:
        for segment in range(SPARE_OFFSETS):
            offsets[current + 1 + segment] = position
        current += SPARE_OFFSETS
        if current >= found:
            return True


cdef bint mark_dense_runs(
    const id_t* ids, int64_t first, int64_t current, int64_t spanned, int64_t* offsets
) noexcept nogil:
    """For a whole batch, whose last id is `current + spanned`. Return whether it is in order."""
    cdef int16_t ends[MOST_DENSE_SEGMENTS + SPARE_OFFSETS]
    cdef id_t falls = 0
    cdef int64_t k, step
    cdef int member
    ids += first
    for k in range(IDS_PER_RUNS_BATCH):
        falls |= ids[k] < ids[k - 1]
    memset(ends, 0, (spanned + SPARE_OFFSETS) * sizeof(int16_t))
    for k in range(0, IDS_PER_RUNS_BATCH, 8):
        prefetch(ids + k + IDS_PER_RUNS_BATCH)
        for member in range(8):
            step = read_once(ids + k + member) - current
            if is_rare(not is_within(step, spanned + 1)):
                return False
            ends[step] = k + member + 1
    write_running_largest(ends, spanned, first, offsets + current + 1)
    return not falls


cdef bint mark_runs(
    const id_t* ids, int64_t first, int64_t stop, int64_t current, int64_t last, int64_t* offsets
) noexcept nogil:
    """Write the offsets of the segments in (current, last]. Return whether the ids are in order."""
    cdef int32_t changed[IDS_PER_RUNS_BATCH + 8]
    cdef id_t found[IDS_PER_RUNS_BATCH]
    cdef Changes changes
    cdef int64_t size, spanned, k
    while first < stop:
        size = min(stop - first, IDS_PER_RUNS_BATCH) if first else 1  # id 0 has no predecessor
        prefetch(beyond(ids + first, (2 * size - 1) * sizeof(id_t)))
        spanned = read_once(ids + first + size - 1) - current
        if size == IDS_PER_RUNS_BATCH and LEAST_DENSE_SEGMENTS <= spanned <= MOST_DENSE_SEGMENTS:
            if current + spanned <= last - SPARE_OFFSETS:
                if not mark_dense_runs(ids, first, current, spanned, offsets):
                    return False
                current += spanned
                first += size
                continue
        if spanned <= MOST_MIDDLING_SEGMENTS:
            changes = list_changes(ids + first, size, spanned <= MOST_LONG_SEGMENTS, 2, changed)
        else:
            changes = list_changes(ids + first, size, False, 6, changed)
        if changes.are_consecutive and current + changes.count <= last:
            prefetch_span(beyond(offsets, 8 * current + BYTES_AHEAD), 8 * changes.count)
            for k in range(changes.count):
                offsets[current + 1 + k] = first + changed[k]
            current += changes.count
        else:
            for k in range(changes.count):
                found[k] = read_once(ids + first + changed[k])
            for k in range(changes.count):
                prefetch(beyond(offsets, 8 * current + BYTES_AHEAD))
                if not mark_run(offsets, current, found[k], last, first + changed[k]):
                    return False
                current = found[k]
        first += size
    return current == last


cdef void runs_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef RunsJob* job = <RunsJob*>shared
    cdef int64_t first = split_at(job.ids.size, job.tasks, task)
    cdef int64_t stop = split_at(job.ids.size, job.tasks, task + 1)
    cdef int64_t before = job.last_before[task]
    cdef int64_t last = job.last_before[task + 1]
    cdef bint in_order
    if job.ids.is_wide:
        in_order = mark_runs(<const int64_t*>job.ids.data, first, stop, before, last, job.offsets)
    else:
        in_order = mark_runs(<const int32_t*>job.ids.data, first, stop, before, last, job.offsets)
    if not in_order:
        raise_flag(&job.fault)


cdef int64_t tasks_for_runs(double work) except -1:
    """Any number gives the same offsets. Few are best, as a task's last, short batch is slow."""
    cdef int threads = threads_for(work)
    return 1 if threads == 1 else min(threads * clamp(<int64_t>work >> 19, 1, 16), MOST_ID_TASKS)


cpdef tuple find_runs(cnp.ndarray ids, int64_t num_segments):
    cdef cnp.ndarray offsets = new_vector(num_segments + 1.0, cnp.NPY_INT64)
    cdef RunsJob job
    cdef int64_t task, last = -1
    job.ids = ids_of(ids)
    job.offsets = <int64_t*>cnp.PyArray_DATA(offsets)
    cdef double work = id_bytes(&job.ids) + BYTES_PER_OFFSET * min(num_segments, job.ids.size)
    job.tasks = min(tasks_for_runs(work), job.ids.size)
    job.fault = job.ids.size and id_at(&job.ids, 0) < 0
    job.last_before[0] = last
    for task in range(1, job.tasks + 1):
        last = id_at(&job.ids, split_at(job.ids.size, job.tasks, task) - 1)
        job.fault |= last < job.last_before[task - 1] or not is_within(last, num_segments)
        job.last_before[task] = last
    if not job.fault:
        run_tasks(runs_task, &job, job.tasks, max(work, 8.0 * last))
        # Another thread may have made the first id negative since it was checked.
        job.fault = job.fault or (job.tasks and job.offsets[0] != 0)
    if job.fault:
        return np.zeros(num_segments + 1, np.int64), True
    start_all(job.offsets, last, num_segments, job.ids.size)
    return offsets, False

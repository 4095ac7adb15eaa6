# The `find_runs` primitive: from sorted ids to offsets.

cdef enum:
    IDS_A_LIST = 1024
    SPARE_OFFSETS = 8


cdef struct RunsJob:
    Ids ids
    int64_t* offsets
    int64_t shares
    int64_t last_before[MOST_SHARES + 1]  # the id before each share, read once for both sides
    int fault


cdef struct Changes:
    int64_t count
    bint are_consecutive  # whether each starts the very next segment


cdef inline Changes list_changes(const id_t* ids, int64_t size, int32_t* changed) noexcept nogil:
    """List where an id differs from the one before it, and perhaps a few places more."""
    cdef Steps[id_t] steps
    cdef int64_t count = 0
    cdef int64_t first = 0
    cdef int64_t k
    while first + 64 <= size:
        prefetch_stream(ids + first, 64 * sizeof(id_t))
        count += list_bits(steps.changes(ids + first), first, changed + count)
        first += 64
    for k in range(first, size):
        changed[count] = k
        count += 1
    cdef bint are_consecutive = first == size and steps.are_zero_or_one()
    return Changes(count, are_consecutive)


cdef inline bint mark_run(
    int64_t* offsets, int64_t current, int64_t found, int64_t last, int64_t position
) noexcept nogil:
    """Start segment `found`, and the empty ones since `current`. Return whether it may follow."""
    cdef int64_t segment
    if is_rare(found < current or found > last - SPARE_OFFSETS):
        if found < current or found > last:
            return False
        for segment in range(current + 1, found + 1):
            offsets[segment] = position
        return True
    # Writing a few too many, which later runs overwrite, saves most branches on the gap's size.
    while True:
        for segment in range(SPARE_OFFSETS):
            offsets[current + 1 + segment] = position
        current += SPARE_OFFSETS
        if current >= found:
            return True


cdef bint mark_runs(
    const id_t* ids, int64_t first, int64_t stop, int64_t current, int64_t last, int64_t* offsets
) noexcept nogil:
    """Write the offsets of the segments in (current, last]. Return whether the ids are in order."""
    cdef int32_t changed[IDS_A_LIST + 8]
    cdef id_t found[IDS_A_LIST]
    cdef Changes changes
    cdef int64_t size, k
    while first < stop:
        size = min(stop - first, IDS_A_LIST) if first else 1  # the very first has no id before it
        changes = list_changes(ids + first, size, changed)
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


cdef void runs_task(void* shared, int64_t share, int _thread) noexcept nogil:
    cdef RunsJob* job = <RunsJob*>shared
    cdef int64_t first = share_start(job.ids.size, job.shares, share)
    cdef int64_t stop = share_start(job.ids.size, job.shares, share + 1)
    cdef int64_t before = job.last_before[share]
    cdef int64_t last = job.last_before[share + 1]
    cdef bint in_order
    if job.ids.is_wide:
        in_order = mark_runs(<const int64_t*>job.ids.data, first, stop, before, last, job.offsets)
    else:
        in_order = mark_runs(<const int32_t*>job.ids.data, first, stop, before, last, job.offsets)
    if not in_order:
        raise_flag(&job.fault)


cpdef tuple find_runs(cnp.ndarray ids, int64_t num_segments):
    cdef cnp.ndarray offsets = new_vector(num_segments + 1.0, cnp.NPY_INT64)
    cdef RunsJob job
    cdef int64_t share, segment, last = -1
    job.ids = ids_of(ids)
    job.offsets = <int64_t*>cnp.PyArray_DATA(offsets)
    job.shares = shares_for(&job.ids) if job.ids.size else 0
    job.fault = job.ids.size and id_at(&job.ids, 0) < 0
    job.last_before[0] = last
    for share in range(1, job.shares + 1):
        last = id_at(&job.ids, share_start(job.ids.size, job.shares, share) - 1)
        job.fault |= last < job.last_before[share - 1] or not is_within(last, num_segments)
        job.last_before[share] = last
    if not job.fault:
        run_tasks(runs_task, &job, job.shares, id_bytes(&job.ids) + 8.0 * last)
        # In case the first id turned negative meanwhile.
        job.fault = job.fault or (job.shares and job.offsets[0] != 0)
    if job.fault:
        return np.zeros(num_segments + 1, np.int64), True
    for segment in range(last + 1, num_segments + 1):
        job.offsets[segment] = job.ids.size
    return offsets, False

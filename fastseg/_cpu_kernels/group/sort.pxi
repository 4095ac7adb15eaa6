# The `sort_members` primitive, a stable counting sort. Each task has one cursor per segment, and
# one for dropped members:
#
#     ids       1 0 1 | 0 1        two tasks
#     counts    1 2   | 1 1        per task and segment
#     cursors   0 2   | 1 4        running sums, taken segment by segment
#     order     1 3 0 2 4

cdef struct SortJob:
    Ids ids
    Ids order
    char* cursors  # of the order's dtype
    int64_t segments
    int64_t tasks
    int64_t task_stride
    bint is_placing
    int fault


cdef inline void take_slots(
    const position_t* clean, int64_t step, int count, count_t* cursors, int64_t* slots
) noexcept nogil:
    """Give each member of a batch the next slot of its segment. The ids are `step` apart."""
    cdef int64_t segments[BATCH]
    cdef int k
    for k in range(count):
        segments[k] = read_once(clean + k * step)
    for k in range(count):
        slots[k] = cursors[segments[k]]
        cursors[segments[k]] = slots[k] + 1


cdef inline void place_batch(
    const position_t* clean, int64_t first, int count, position_t* cursors, position_t* order,
    int64_t size,
) noexcept nogil:
    cdef int64_t slots[BATCH]
    cdef int k
    take_slots(clean, 1, count, cursors, &slots[0])
    for k in range(count):
        # This fails for a dropped member, and may for an id that changed after it was counted.
        if is_within(slots[k], size):
            prefetch(order + slots[k])
            order[slots[k]] = first + k


cdef void place_members(
    const position_t* clean, int64_t first, int64_t count, position_t* cursors, position_t* order,
    int64_t size,
) noexcept nogil:
    cdef int64_t k = 0
    while k + BATCH <= count:
        place_batch(clean + k, first + k, BATCH, cursors, order, size)
        k += BATCH
    while k < count:
        place_batch(clean + k, first + k, 1, cursors, order, size)
        k += 1


cdef void run_sort_task(SortJob* job, int64_t task, position_t* order) noexcept nogil:
    cdef position_t* cursors = <position_t*>(job.cursors + task * job.task_stride)
    cdef position_t clean[IDS_PER_BATCH]
    cdef int64_t first = split_at(job.ids.size, job.tasks, task)
    cdef int64_t stop = split_at(job.ids.size, job.tasks, task + 1)
    cdef int64_t count
    if not job.is_placing:
        memset(cursors, 0, job.segments * sizeof(position_t))
    cursors[job.segments] = -job.ids.size  # so dropped members get no slot
    while first < stop:
        count = min(stop - first, IDS_PER_BATCH)
        if not clean_ids(&job.ids, first, count, job.segments, &clean[0]):
            raise_flag(&job.fault)
        if job.is_placing:
            place_members(&clean[0], first, count, cursors, order, job.ids.size)
        else:
            count_ids(&clean[0], count, cursors)
        first += count


cdef void sort_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef SortJob* job = <SortJob*>shared
    if job.order.is_wide:
        run_sort_task(job, task, <int64_t*>job.order.data)
    else:
        run_sort_task(job, task, <int32_t*>job.order.data)


cpdef tuple sort_members(cnp.ndarray ids, int64_t num_segments):
    cdef SortJob job
    job.ids = ids_of(ids)
    if sorts_by_buckets(job.ids.size, num_segments):
        return sort_by_buckets(job.ids, num_segments)
    cdef bint is_wide = max(job.ids.size, num_segments) > INT32_MAX
    cdef int64_t position_size = 8 if is_wide else 4
    cdef cnp.ndarray offsets = new_vector(num_segments + 1.0, cnp.NPY_INT64)
    cdef cnp.ndarray order = new_vector(job.ids.size, cnp.NPY_INT64 if is_wide else cnp.NPY_INT32)
    cdef int64_t* bounds = <int64_t*>cnp.PyArray_DATA(offsets)
    cdef double work = 16.0 * job.ids.size
    job.order = ids_of(order)
    job.segments = num_segments
    # A stable order is unique, so here the number of tasks may depend on the threads.
    job.tasks = clamp(2 * job.ids.size // (num_segments + 1), 1, threads_for(work))
    if job.ids.size < LEAST_MEMBERS_FOR_BUCKETS:
        # Tasks with few members of each segment would keep taking cache lines from each other.
        job.tasks = clamp(job.ids.size // (128 * num_segments + 1), 1, job.tasks)
    if job.tasks == 1 and max(job.ids.size, num_segments) < LEAST_MEMBERS_FOR_BUCKETS:
        # Other cores may still hold these lines, from the last call's fold. A plain store would
        # wait for each to be fetched, but `memset` takes whole lines without reading them.
        # The zeros themselves are not used.
        memset(bounds, 0, cnp.PyArray_NBYTES(offsets))
        memset(cnp.PyArray_DATA(order), 0, cnp.PyArray_NBYTES(order))
    job.task_stride = divide_up((num_segments + 1) * position_size, 64) * 64
    cdef cnp.ndarray cursors = new_scratch(<double>job.tasks * job.task_stride)
    job.cursors = aligned(cursors)
    job.fault = False
    job.is_placing = False
    run_tasks(sort_task, &job, job.tasks, work)
    with nogil:
        if is_wide:
            start_cursors(<int64_t*>job.cursors, job.tasks, job.task_stride, num_segments, bounds)
        else:
            start_cursors(<int32_t*>job.cursors, job.tasks, job.task_stride, num_segments, bounds)
    job.is_placing = True
    run_tasks(sort_task, &job, job.tasks, work)
    return offsets, order, job.fault != 0

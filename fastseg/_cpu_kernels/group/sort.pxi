# The `sort_members` primitive, a stable counting sort. Each share of the ids has a cursor for
# each segment, and one for dropped members:
#
#     ids       1 0 1 | 0 1        two shares
#     counts    1 2   | 1 1        share by share
#     cursors   0 2   | 1 4        running sums, taken segment by segment
#     order     1 3 0 2 4

cdef struct SortJob:
    Ids ids
    Ids order
    char* cursors  # of the order's dtype
    int64_t segments
    int64_t shares
    int64_t share_stride
    bint is_placing
    int fault


cdef inline void take_slots(
    const position_t* clean, int64_t step, int count, count_t* cursors, int64_t* slots
) noexcept nogil:
    """Give a few members, whose ids are `step` apart, the next slots of their segments."""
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
        # Not for a dropped member; nor, perhaps, for an id that has changed since it was counted.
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


cdef void sort_share(SortJob* job, int64_t share, position_t* order) noexcept nogil:
    cdef position_t* cursors = <position_t*>(job.cursors + share * job.share_stride)
    cdef position_t clean[IDS_A_CLEANING]
    cdef int64_t first = share_start(job.ids.size, job.shares, share)
    cdef int64_t stop = share_start(job.ids.size, job.shares, share + 1)
    cdef int64_t count
    if not job.is_placing:
        memset(cursors, 0, job.segments * sizeof(position_t))
    cursors[job.segments] = -job.ids.size  # so dropped members get no slot
    while first < stop:
        count = min(stop - first, IDS_A_CLEANING)
        if not clean_ids(&job.ids, first, count, job.segments, &clean[0]):
            raise_flag(&job.fault)
        if job.is_placing:
            place_members(&clean[0], first, count, cursors, order, job.ids.size)
        else:
            count_ids(&clean[0], count, cursors)
        first += count


cdef void sort_task(void* shared, int64_t share, int _thread) noexcept nogil:
    cdef SortJob* job = <SortJob*>shared
    if job.order.is_wide:
        sort_share(job, share, <int64_t*>job.order.data)
    else:
        sort_share(job, share, <int32_t*>job.order.data)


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
    # A stable order is unique, so here the shares may follow the threads.
    job.shares = clamp(2 * job.ids.size // (num_segments + 1), 1, threads_for(work))
    job.share_stride = divide_up((num_segments + 1) * position_size, 64) * 64
    cdef cnp.ndarray cursors = new_scratch(<double>job.shares * job.share_stride)
    job.cursors = aligned(cursors)
    job.fault = False
    job.is_placing = False
    run_tasks(sort_task, &job, job.shares, work)
    with nogil:
        if is_wide:
            start_cursors(<int64_t*>job.cursors, job.shares, job.share_stride, num_segments, bounds)
        else:
            start_cursors(<int32_t*>job.cursors, job.shares, job.share_stride, num_segments, bounds)
    job.is_placing = True
    run_tasks(sort_task, &job, job.shares, work)
    return offsets, order, job.fault != 0

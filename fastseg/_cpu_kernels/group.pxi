# From ids to runs: ranges, the offsets of sorted ids, and a counting sort for unsorted ones.

ctypedef fused position_t:
    int32_t
    int64_t

cdef enum:
    MOST_SHARES = 256
    IDS_A_PASS = 4096
    # Loops that store where ids point read this many ids first. A load may wait for the addresses
    # of all earlier stores, so taking one id at a time is three times slower.
    BATCH = 8


cdef struct Survey:
    int64_t least
    int64_t greatest
    bint rises


cdef struct SurveyJob:
    Ids ids
    Ids copy
    int64_t shares
    Survey surveys[MOST_SHARES]


cdef inline int64_t shares_for(const Ids* ids) noexcept nogil:
    return clamp(ids.size // 16384, 1, MOST_SHARES)


cdef inline double id_bytes(const Ids* ids) noexcept nogil:
    return <double>ids.size * (8 if ids.is_wide else 4)


cdef void survey_ids(const id_t* ids, int64_t count, Survey* survey) noexcept nogil:
    cdef id_t least = ids[0]
    cdef id_t greatest = least
    cdef id_t falls = 0
    cdef int64_t i
    for i in range(1, count):
        least = min(least, ids[i])
        greatest = max(greatest, ids[i])
        falls |= ids[i] < ids[i - 1]
    join_surveys(survey, Survey(least, greatest, not falls))


cdef inline void join_surveys(Survey* earlier, Survey later) noexcept nogil:
    earlier.rises = earlier.rises and later.rises and earlier.greatest <= later.least
    earlier.least = min(earlier.least, later.least)
    earlier.greatest = max(earlier.greatest, later.greatest)


cdef void survey_task(void* shared, int64_t share, int _thread) noexcept nogil:
    cdef SurveyJob* job = <SurveyJob*>shared
    cdef int64_t first = share_start(job.ids.size, job.shares, share)
    cdef int64_t stop = share_start(job.ids.size, job.shares, share + 1)
    cdef Survey survey = Survey(INT64_MAX, INT64_MIN, True)
    cdef const Ids* seen = &job.copy if job.copy.data else &job.ids
    cdef int64_t count
    while first < stop:
        count = min(stop - first, IDS_A_PASS)
        if job.copy.data and not copy_pass(job, first, count):
            survey.greatest = INT64_MAX
        # The copy is what is surveyed, since no other thread can change it.
        if seen.is_wide:
            survey_ids(<const int64_t*>seen.data + first, count, &survey)
        else:
            survey_ids(<const int32_t*>seen.data + first, count, &survey)
        first += count
    job.surveys[share] = survey


cdef bint copy_pass(SurveyJob* job, int64_t first, int64_t count) noexcept nogil:
    """Copy some ids, and say whether they fit."""
    cdef int64_t size = 8 if job.copy.is_wide else 4
    cdef char* to = <char*>job.copy.data + first * size
    cdef const int64_t* wide = <const int64_t*>job.ids.data
    cdef uint64_t lost = 0
    cdef int64_t i
    if job.ids.is_wide == job.copy.is_wide:
        memcpy(to, <const char*>job.ids.data + first * size, count * size)
        return True
    for i in range(count):
        (<int32_t*>to)[i] = <int32_t>wide[first + i]
        lost |= (<uint64_t>wide[first + i] + 0x80000000U) >> 32
    return not lost


cdef Survey survey(cnp.ndarray ids, cnp.ndarray copy) except *:
    cdef SurveyJob job
    cdef Survey whole = Survey(INT64_MAX, INT64_MIN, True)
    cdef int64_t share
    job.ids = ids_of(ids)
    job.copy = ids_of(copy)
    job.shares = shares_for(&job.ids)
    run_tasks(survey_task, &job, job.shares, id_bytes(&job.ids))
    for share in range(job.shares):
        join_surveys(&whole, job.surveys[share])
    return whole


def id_range(ids):
    cdef Survey whole = Survey(INT64_MAX, INT64_MIN, True)
    for piece in ids:
        join_surveys(&whole, survey(piece, None))
    if whole.least > whole.greatest:
        return 0, -1
    return whole.least, whole.greatest


def check_range(cnp.ndarray ids, int64_t limit):
    cdef Survey found = survey(ids, None)
    return found.least < 0 or found.greatest >= limit


def copy_ids(cnp.ndarray ids):
    """Return a copy, in int32 if that fits, its least and greatest id, and whether it is sorted."""
    cdef cnp.ndarray copy = new_vector(len(ids), cnp.NPY_INT32)
    if not len(ids):
        return copy, 0, -1, True
    cdef Survey found = survey(ids, copy)
    if found.greatest == INT64_MAX:
        copy = new_vector(len(ids), cnp.NPY_INT64)
        found = survey(ids, copy)
    return copy, found.least, found.greatest, found.rises


cdef struct RunsJob:
    Ids ids
    int64_t* offsets
    int64_t shares
    int64_t last_before[MOST_SHARES + 1]  # the id before each share, read once for both sides
    int fault


cdef inline int64_t list_changes(const id_t* ids, int64_t size, int32_t* changed) noexcept nogil:
    """List where an id differs from the one before it, and perhaps a few places more."""
    cdef int64_t count = 0
    cdef int64_t first = 0
    cdef int64_t k
    while first + 64 <= size:
        prefetch_lines(beyond(ids + first, 2048), 64 * sizeof(id_t) - 63)
        count += list_bits(changes(ids + first), first, changed + count)
        first += 64
    for k in range(first, size):
        changed[count] = k
        count += 1
    return count


cdef bint mark_runs(
    const id_t* ids, int64_t first, int64_t stop, int64_t current, int64_t last, int64_t* offsets
) noexcept nogil:
    """Write the offsets of the segments in (current, last]. Return whether the ids are in order."""
    cdef int32_t changed[IDS_A_PASS + 8]
    cdef int64_t size, k, position, found, segment
    while first < stop:
        size = min(stop - first, IDS_A_PASS) if first else 1  # the very first has no id before it
        for k in range(list_changes(ids + first, size, changed)):
            position = first + changed[k]
            found = read_once(ids + position)
            if found < current or found > last:
                return False
            if found == current + 1:
                offsets[found] = position
            else:
                for segment in range(current + 1, found + 1):
                    offsets[segment] = position
            current = found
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


# A stable counting sort. Each share of the ids has a cursor for each segment:
#
#     ids       1 0 1 | 0 1        two shares
#     counts    1 2   | 1 1        share by share
#     cursors   0 2   | 1 4        running sums, taken segment by segment
#     order     1 3 0 2 4

cdef struct SortJob:
    Ids ids
    Ids order
    int64_t segments
    int64_t shares
    char* cursors  # of the order's dtype
    int64_t share_stride
    bint is_placing
    int fault


cdef inline bint read_batch(
    const id_t* ids, int count, int64_t limit, int64_t spare, int64_t* batch
) noexcept nogil:
    """Read ids, with `spare` for those outside [0, limit). Return whether none is too large."""
    cdef bint are_valid = True
    cdef int k
    for k in range(count):
        batch[k] = read_once(ids + k)
        if is_rare(not is_within(batch[k], limit)):
            are_valid &= batch[k] < 0
            batch[k] = spare
    return are_valid


cdef inline bint sort_batch(
    const id_t* ids, int64_t first, int count, int64_t segments, position_t* cursors,
    position_t* order, int64_t size,
) noexcept nogil:
    """Count some members or, given the order, place them. Dropped ones use the spare cursor."""
    cdef int64_t batch[BATCH]
    cdef int64_t slots[BATCH]
    cdef bint are_valid = read_batch(ids + first, count, segments, segments, batch)
    cdef int k
    for k in range(count):
        slots[k] = cursors[batch[k]]
        cursors[batch[k]] = slots[k] + 1
    if order:
        for k in range(count):
            if is_within(slots[k], size):
                prefetch(order + slots[k])
                order[slots[k]] = first + k
    return are_valid


cdef void sort_share(
    SortJob* job, int64_t share, const id_t* ids, position_t* order
) noexcept nogil:
    cdef position_t* cursors = <position_t*>(job.cursors + share * job.share_stride)
    cdef int64_t first = share_start(job.ids.size, job.shares, share)
    cdef int64_t stop = share_start(job.ids.size, job.shares, share + 1)
    cdef int64_t segments = job.segments
    cdef int64_t size = job.ids.size
    cdef bint are_valid = True
    if not job.is_placing:
        memset(cursors, 0, segments * sizeof(position_t))
        order = NULL
    cursors[segments] = -size  # so dropped members get no slot
    while first + BATCH <= stop:
        are_valid &= sort_batch(ids, first, BATCH, segments, cursors, order, size)
        first += BATCH
    while first < stop:
        are_valid &= sort_batch(ids, first, 1, segments, cursors, order, size)
        first += 1
    if not are_valid:
        raise_flag(&job.fault)


cdef void sort_task(void* shared, int64_t share, int _thread) noexcept nogil:
    cdef SortJob* job = <SortJob*>shared
    if job.order.is_wide and job.ids.is_wide:
        sort_share(job, share, <const int64_t*>job.ids.data, <int64_t*>job.order.data)
    elif job.order.is_wide:
        sort_share(job, share, <const int32_t*>job.ids.data, <int64_t*>job.order.data)
    elif job.ids.is_wide:
        sort_share(job, share, <const int64_t*>job.ids.data, <int32_t*>job.order.data)
    else:
        sort_share(job, share, <const int32_t*>job.ids.data, <int32_t*>job.order.data)


cdef void start_cursors(
    position_t* cursors, int64_t shares, int64_t share_stride, int64_t segments, int64_t* offsets
) noexcept nogil:
    """Turn each share's counts into the slots where its members start."""
    cdef int64_t slot = 0
    cdef int64_t segment, share, count
    cdef position_t* cursor
    for segment in range(segments):
        offsets[segment] = slot
        for share in range(shares):
            cursor = <position_t*>(<char*>cursors + share * share_stride) + segment
            count = cursor[0]
            cursor[0] = slot
            slot += count
    offsets[segments] = slot


cpdef tuple sort_members(cnp.ndarray ids, int64_t num_segments):
    cdef SortJob job
    job.ids = ids_of(ids)
    cdef bint is_wide = job.ids.size > INT32_MAX
    cdef cnp.ndarray offsets = new_vector(num_segments + 1.0, cnp.NPY_INT64)
    cdef cnp.ndarray order = new_vector(job.ids.size, cnp.NPY_INT64 if is_wide else cnp.NPY_INT32)
    cdef int64_t* bounds = <int64_t*>cnp.PyArray_DATA(offsets)
    cdef double work = 16.0 * job.ids.size
    job.order = ids_of(order)
    job.segments = num_segments
    # A stable order is unique, so here the shares may follow the threads.
    job.shares = clamp(2 * job.ids.size // (num_segments + 1), 1, threads_for(work))
    job.share_stride = divide_up((num_segments + 1) * (8 if is_wide else 4), 64) * 64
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

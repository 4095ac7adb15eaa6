# The steps of a counting sort: copying ids so that they are safe as addresses, and counting them.

ctypedef fused position_t:
    int32_t
    int64_t

ctypedef fused count_t:
    int32_t
    int64_t

cdef enum:
    # Small enough that the next batch is prefetched while this one is processed.
    IDS_PER_BATCH = 256


cdef bint clean_from(
    const id_t* ids, int64_t count, int64_t limit, position_t* clean
) noexcept nogil:
    cdef Cleaner[id_t, position_t] cleaner
    cdef int64_t k = 0
    cleaner.start(limit)
    while k + 16 <= count:
        prefetch_stream(ids + k, 16 * sizeof(id_t), 2 * IDS_PER_BATCH * sizeof(id_t))
        cleaner.clean_sixteen(ids + k, clean + k)
        k += 16
    while k < count:
        cleaner.clean_one(ids + k, clean + k)
        k += 1
    return cleaner.are_valid()


cdef bint clean_ids(
    const Ids* ids, int64_t first, int64_t count, int64_t limit, position_t* clean
) noexcept nogil:
    """Copy ids, with `limit` for those outside [0, limit). Return whether none is too large.

    No other thread can change the copy, so the loops that store where it points need no checks.
    """
    if ids.is_wide:
        return clean_from(<const int64_t*>ids.data + first, count, limit, clean)
    return clean_from(<const int32_t*>ids.data + first, count, limit, clean)


cdef inline void count_ids_by(
    const position_t* clean, int64_t step, int64_t size, int shift, count_t* counts
) noexcept nogil:
    """Count every `step`th id, shifted right."""
    cdef int64_t batch[BATCH]
    cdef int64_t _batch
    cdef int k
    for _batch in range(size // BATCH):
        for k in range(BATCH):
            batch[k] = <int64_t>read_once(clean) >> shift
            clean += step
        for k in range(BATCH):
            counts[batch[k]] += 1
    for k in range(size % BATCH):
        counts[clean[k * step] >> shift] += 1


cdef void count_ids(const position_t* clean, int64_t size, count_t* counts) noexcept nogil:
    count_ids_by(clean, 1, size, 0, counts)


cdef void start_cursors(
    position_t* cursors, int64_t tasks, int64_t task_stride, int64_t segments, int64_t* offsets
) noexcept nogil:
    """Replace each task's count for a segment by the slot of its first member in that segment."""
    cdef int64_t slot = 0
    cdef int64_t segment, task, count
    cdef position_t* cursor
    for segment in range(segments):
        offsets[segment] = slot
        for task in range(tasks):
            cursor = <position_t*>(<char*>cursors + task * task_stride) + segment
            count = cursor[0]
            cursor[0] = slot
            slot += count
    offsets[segments] = slot

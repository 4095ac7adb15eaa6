# The first pass of partition.pxi: counting each task's ids by part, and making its labels.

cdef enum:
    LABELS_PER_COUNT = 2048  # fewer than 256 vectors, as `count_equal_bytes` asks


cdef void narrow_to_labels(const int32_t* ids, int64_t size, label_t* labels) noexcept nogil:
    cdef int64_t k
    for k in range(size):
        labels[k] = ids[k]


cdef void clean_batch(
    const PartitionJob* job, int64_t first, int64_t size, int32_t* clean
) noexcept nogil:
    clean_ids(&job.ids, first, size, job.parts, clean)
    if job.label_size == 1:
        narrow_to_labels(clean, size, <uint8_t*>job.labels + first)
    elif job.label_size:
        narrow_to_labels(clean, size, <uint16_t*>job.labels + first)


cdef void count_parts(
    const PartitionJob* job, int64_t first, int64_t stop, int64_t* counts
) noexcept nogil:
    """Bad ids go to a spare last count."""
    cdef int64_t clean[IDS_PER_BATCH]
    cdef int64_t size
    while first < stop:
        size = min(stop - first, IDS_PER_BATCH)
        if job.parts <= INT32_MAX:
            clean_batch(job, first, size, <int32_t*>clean)
            count_ids(<const int32_t*>clean, size, counts)
        else:
            clean_ids(&job.ids, first, size, job.parts, <int64_t*>clean)
            count_ids(<const int64_t*>clean, size, counts)
        first += size


cdef void count_few_parts(
    const PartitionJob* job, int64_t first, int64_t stop, int64_t* counts
) noexcept nogil:
    """The same by comparing a vector of labels at a time, with each part in turn."""
    cdef int32_t clean[IDS_PER_BATCH]
    cdef int64_t size, batch, at, part
    while first < stop:
        size = min(stop - first, LABELS_PER_COUNT)
        for batch in range(divide_up(size, IDS_PER_BATCH)):
            at = batch * IDS_PER_BATCH
            clean_batch(job, first + at, min(size - at, IDS_PER_BATCH), clean)
        for part in range(job.parts + 1):
            counts[part] += count_equal_bytes(<const uint8_t*>job.labels + first, size, part)
        first += size


cdef void count_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef PartitionJob* job = <PartitionJob*>shared
    cdef int64_t first = split_at(job.ids.size, job.tasks, task)
    cdef int64_t stop = split_at(job.ids.size, job.tasks, task + 1)
    cdef int64_t* counts = job.starts + task * job.task_stride
    memset(counts, 0, (job.parts + 1) * sizeof(int64_t))
    if job.label_size and job.parts < 3 * VECTOR_BYTES // 4:
        count_few_parts(job, first, stop, counts)
    else:
        count_parts(job, first, stop, counts)
    if counts[job.parts]:
        raise_flag(&job.fault)

# Sorting members by *bucket*: a range of segments whose totals fit the cache.
#
# Each task sorts its own members into records of (segment, value, perhaps position). To visit a
# bucket's members in order, read that bucket's records from each task in turn. Dropped members get
# the id `segments`, so they are in the last bucket. With four segments per bucket:
#
#                 task 0           task 1
#     ids         5  1  6  2       0  7  3
#     values      a  b  c  d       e  f  g
#     records     1b 2d 5a 6c      0e 3g 7f
#     starts      0 2 4            0 2 3        where each bucket begins, and the end
#
#     bucket 0 is 1b 2d 0e 3g, and bucket 1 is 5a 6c 7f

cdef enum:
    MOST_BUCKETS = 512
    MEMBERS_PER_TASK = 16384


cdef struct Buckets:
    Ids ids
    int64_t segments
    int shift  # a segment's bucket is `segment >> shift`
    int64_t count
    int64_t tasks

    const char* values
    int64_t value_stride
    int64_t task_stride
    int64_t item_size
    bint has_positions
    const Block* with_nans  # the values, if their NaNs are to be dropped; or null

    int64_t record_bytes
    char* records
    int32_t* starts  # per task: where each bucket starts among its records
    char* buffers  # one per thread
    int64_t buffer_bytes
    int fault


cdef inline void write_batch(
    const int32_t* segments, const item_t* values, int64_t value_stride, int64_t position,
    int count, int shift, char** cursors,
) noexcept nogil:
    """Write the records of a batch of members. A negative `position` leaves positions out."""
    cdef int64_t size = 4 + max(<int64_t>sizeof(item_t), 4) + (4 if position >= 0 else 0)
    cdef int64_t buckets[BATCH]
    cdef char* records[BATCH]
    cdef int k
    for k in range(count):
        buckets[k] = <int64_t>read_once(segments + k) >> shift
    for k in range(count):
        records[k] = cursors[buckets[k]]
        cursors[buckets[k]] = records[k] + size
    for k in range(count):
        (<int32_t*>records[k])[0] = read_once(segments + k)
        memcpy(records[k] + 4, values, sizeof(item_t))
        values = <const item_t*>beyond(values, value_stride)
        if position >= 0:
            (<int32_t*>(records[k] + size - 4))[0] = position + k


cdef inline void write_batches(
    const Buckets* job, const int32_t* segments, const item_t* values, int64_t size,
    int64_t position, char** cursors,
) noexcept nogil:
    cdef const int32_t* stop = segments + size
    cdef int64_t stride = job.value_stride
    cdef int shift = job.shift
    cdef int count
    while segments < stop:
        prefetch(beyond(values, BYTES_AHEAD))
        count = BATCH if stop - segments >= BATCH else 1
        if count == BATCH:
            write_batch(segments, values, stride, position, BATCH, shift, cursors)
        else:
            write_batch(segments, values, stride, position, 1, shift, cursors)
        segments += count
        values = <const item_t*>beyond(values, count * stride)
        position += count if position >= 0 else 0


cdef void write_records(
    const Buckets* job, const int32_t* segments, const item_t* values, uint32_t first,
    int64_t size, char** cursors,
) noexcept nogil:
    if job.has_positions:
        write_batches(job, segments, values, size, first, cursors)
    else:
        write_batches(job, segments, values, size, -1, cursors)


cdef void count_buckets(
    Buckets* job, int64_t first, int64_t size, int32_t* segments, int32_t* counts
) noexcept nogil:
    """Count a task's members per bucket, and leave their checked ids in `segments`."""
    cdef int64_t done = 0
    cdef double unused[IDS_PER_BATCH]
    cdef int64_t count
    memset(counts, 0, job.count * sizeof(int32_t))
    while done < size:
        count = min(size - done, IDS_PER_BATCH)
        if not clean_ids(&job.ids, first + done, count, job.segments, segments + done):
            raise_flag(&job.fault)
        if job.with_nans:
            drop_nans(job.with_nans, first + done, count, job.segments, segments + done, unused)
        count_ids_by(<const int32_t*>segments + done, 1, count, job.shift, counts)
        done += count


cdef void sort_records_task(void* shared, int64_t task, int thread) noexcept nogil:
    cdef Buckets* job = <Buckets*>shared
    cdef int64_t first = task * MEMBERS_PER_TASK
    cdef int64_t size = min(MEMBERS_PER_TASK, job.ids.size - first)
    cdef int32_t* segments = <int32_t*>(job.buffers + thread * job.buffer_bytes)
    cdef char* records = <char*>(segments + MEMBERS_PER_TASK)
    cdef int32_t* starts = job.starts + task * (job.count + 1)
    cdef const char* values = job.values + task * job.task_stride
    cdef char* cursors[MOST_BUCKETS]
    cdef int64_t bucket
    starts[0] = 0
    count_buckets(job, first, size, segments, starts + 1)
    for bucket in range(job.count):
        cursors[bucket] = records + starts[bucket] * job.record_bytes
        starts[bucket + 1] += starts[bucket]
    if job.item_size == 8:
        write_records(job, segments, <const uint64_t*>values, first, size, cursors)
    elif job.item_size == 4:
        write_records(job, segments, <const uint32_t*>values, first, size, cursors)
    elif job.item_size == 2:
        write_records(job, segments, <const uint16_t*>values, first, size, cursors)
    else:
        write_records(job, segments, <const uint8_t*>values, first, size, cursors)
    stream_bytes(job.records + first * job.record_bytes, records, size * job.record_bytes)


cdef struct Records:
    const char* first
    int64_t count
    int64_t bytes_ahead  # the distance to the same bucket's records in the next task


cdef inline Records records_of(const Buckets* job, int64_t task, int64_t bucket) noexcept nogil:
    cdef const int32_t* start = job.starts + task * (job.count + 1) + bucket
    cdef int64_t ahead = 0
    if task + 1 < job.tasks:
        ahead = MEMBERS_PER_TASK + start[job.count + 1] - start[0]
    cdef const char* first = job.records + (task * MEMBERS_PER_TASK + start[0]) * job.record_bytes
    return Records(first, start[1] - start[0], ahead * job.record_bytes)


cdef tuple plan_buckets(Buckets* job, int64_t least_segments, int threads):
    """Size the buckets of a job whose input fields are set. The caller keeps the memory alive."""
    job.shift = 0
    while <int64_t>1 << job.shift < least_segments or job.segments >> job.shift >= MOST_BUCKETS:
        job.shift += 1
    job.count = (job.segments >> job.shift) + 1
    job.tasks = divide_up(job.ids.size, MEMBERS_PER_TASK)
    job.record_bytes = 4 + max(job.item_size, 4) + 4 * job.has_positions
    job.buffer_bytes = MEMBERS_PER_TASK * (4 + job.record_bytes)
    job.fault = False
    cdef cnp.ndarray records = new_scratch(<double>job.ids.size * job.record_bytes)
    cdef cnp.ndarray starts = new_vector(job.tasks * (job.count + 1), cnp.NPY_INT32)
    cdef cnp.ndarray buffers = new_scratch(min(threads, job.tasks) * job.buffer_bytes)
    job.records = aligned(records)
    job.starts = <int32_t*>cnp.PyArray_DATA(starts)
    job.buffers = aligned(buffers)
    return records, starts, buffers

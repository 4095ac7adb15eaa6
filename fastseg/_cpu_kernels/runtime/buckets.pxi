# Sorting members by *bucket*, a range of segments few enough to work on in the cache.
#
# Each block of members is sorted by itself, into records of (segment, value, perhaps position). A
# bucket's members are then its records from every block, in order. Dropped members are in the last
# bucket, as one more segment.

cdef enum:
    MOST_BUCKETS = 512
    MEMBERS_A_BLOCK = 16384


cdef struct Buckets:
    Ids ids
    int64_t segments
    int shift  # from a segment to its bucket
    int64_t count
    int64_t blocks

    const char* values
    int64_t value_stride
    int64_t block_stride
    int64_t item_size
    bint has_positions

    int64_t record_bytes
    char* records
    int32_t* starts  # of each block's buckets among its records
    char* buffers  # one a thread
    int64_t buffer_bytes
    int fault


cdef inline void write_batch(
    const int32_t* segments, const item_t* values, int64_t value_stride, int64_t position,
    int count, int shift, char** cursors,
) noexcept nogil:
    """Write a few members' records, with their positions if those are not negative."""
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
    """Also leave the clean ids in `segments`."""
    cdef int64_t done = 0
    cdef int64_t count
    memset(counts, 0, job.count * sizeof(int32_t))
    while done < size:
        count = min(size - done, IDS_A_CLEANING)
        if not clean_ids(&job.ids, first + done, count, job.segments, segments + done):
            raise_flag(&job.fault)
        count_ids_by(<const int32_t*>segments + done, 1, count, job.shift, counts)
        done += count


cdef void sort_block_task(void* shared, int64_t block, int thread) noexcept nogil:
    cdef Buckets* job = <Buckets*>shared
    cdef int64_t first = block * MEMBERS_A_BLOCK
    cdef int64_t size = min(MEMBERS_A_BLOCK, job.ids.size - first)
    cdef int32_t* segments = <int32_t*>(job.buffers + thread * job.buffer_bytes)
    cdef char* records = <char*>(segments + MEMBERS_A_BLOCK)
    cdef int32_t* starts = job.starts + block * (job.count + 1)
    cdef const char* values = job.values + block * job.block_stride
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
    int64_t bytes_ahead  # to those of the next block


cdef inline Records records_of(const Buckets* job, int64_t block, int64_t bucket) noexcept nogil:
    cdef const int32_t* start = job.starts + block * (job.count + 1) + bucket
    cdef int64_t ahead = 0
    if block + 1 < job.blocks:
        ahead = MEMBERS_A_BLOCK + start[job.count + 1] - start[0]
    cdef const char* first = job.records + (block * MEMBERS_A_BLOCK + start[0]) * job.record_bytes
    return Records(first, start[1] - start[0], ahead * job.record_bytes)


cdef tuple plan_buckets(Buckets* job, int64_t least_segments, int threads):
    """Size the buckets, given the ids, segments and kind of values. Return their memory."""
    job.shift = 0
    while <int64_t>1 << job.shift < least_segments or job.segments >> job.shift >= MOST_BUCKETS:
        job.shift += 1
    job.count = (job.segments >> job.shift) + 1
    job.blocks = divide_up(job.ids.size, MEMBERS_A_BLOCK)
    job.record_bytes = 4 + max(job.item_size, 4) + 4 * job.has_positions
    job.buffer_bytes = MEMBERS_A_BLOCK * (4 + job.record_bytes)
    job.fault = False
    cdef cnp.ndarray records = new_scratch(<double>job.ids.size * job.record_bytes)
    cdef cnp.ndarray starts = new_vector(job.blocks * (job.count + 1), cnp.NPY_INT32)
    cdef cnp.ndarray buffers = new_scratch(min(threads, job.blocks) * job.buffer_bytes)
    job.records = aligned(records)
    job.starts = <int32_t*>cnp.PyArray_DATA(starts)
    job.buffers = aligned(buffers)
    return records, starts, buffers

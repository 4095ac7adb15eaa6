# Scattering one column into more segments than the cache can hold.
#
# Each block of members is first sorted by *bucket*, a range of segments whose table does fit, into
# records of (segment within the bucket, value, perhaps position). Each bucket then folds its
# records from every block, in order, and writes its results.

cdef enum:
    FAR_TABLE_BYTES = 1536 * 1024
    BUCKET_TABLE_BYTES = 128 * 1024
    MOST_BUCKETS = 512
    MEMBERS_A_BLOCK = 16384


cdef struct BucketJob:
    ScatterJob* scatter
    int shift  # from a segment to its bucket
    int64_t buckets
    int64_t blocks
    int64_t record_bytes
    char* records
    int32_t* starts  # of each block's buckets among its records; the last holds dropped members
    char* buffers
    int64_t buffer_bytes


cdef bint needs_buckets(const ScatterJob* job) noexcept nogil:
    return (
        is_plain_column(job)
        and job.table_bytes > FAR_TABLE_BYTES
        and job.fold.data.outer < OUTERS_FOR_ALL_THREADS
        and job.fold.data.item_size <= 8
        and MEMBERS_A_BLOCK <= job.ids.size <= INT32_MAX
        and job.segments < INT32_MAX // 2
    )


cdef inline bint count_batch(
    const id_t* ids, int count, int64_t limit, int64_t dropped, int shift, int32_t* segments,
    int32_t* counts,
) noexcept nogil:
    cdef int64_t batch[BATCH]
    cdef bint are_valid = read_batch(ids, count, limit, dropped, batch)
    cdef int k
    for k in range(count):
        segments[k] = batch[k]
        counts[batch[k] >> shift] += 1
    return are_valid


cdef void count_buckets(
    BucketJob* job, const id_t* ids, int64_t size, int32_t* segments, int32_t* counts
) noexcept nogil:
    """Also copy the ids, with dropped members in a bucket of their own."""
    cdef int64_t limit = job.scatter.segments
    cdef int shift = job.shift
    cdef int64_t dropped = job.buckets << shift
    cdef bint are_valid = True
    cdef int64_t k = 0
    while k + BATCH <= size:
        prefetch(beyond(ids + k, 2048))
        are_valid &= count_batch(ids + k, BATCH, limit, dropped, shift, segments + k, counts)
        k += BATCH
    while k < size:
        are_valid &= count_batch(ids + k, 1, limit, dropped, shift, segments + k, counts)
        k += 1
    if not are_valid:
        raise_flag(&job.scatter.fold.fault)


cdef struct RecordLayout:
    int shift
    int64_t size
    int64_t value_stride
    bint has_position


cdef inline void write_batch(
    RecordLayout layout, const int32_t* segments, const item_t* values, int64_t first, int count,
    char** cursors,
) noexcept nogil:
    cdef int32_t buckets[BATCH]
    cdef char* records[BATCH]
    cdef int k
    for k in range(count):
        buckets[k] = read_once(segments + k) >> layout.shift
    for k in range(count):
        records[k] = cursors[buckets[k]]
        cursors[buckets[k]] = records[k] + layout.size
    for k in range(count):
        (<int32_t*>records[k])[0] = segments[k] & ((1 << layout.shift) - 1)
        memcpy(records[k] + 4, beyond(values, k * layout.value_stride), sizeof(item_t))
    if layout.has_position:
        for k in range(count):
            (<int32_t*>(records[k] + layout.size - 4))[0] = first + k


cdef void write_records(
    const BucketJob* job, const int32_t* segments, const item_t* values, int64_t first,
    int64_t size, char** cursors,
) noexcept nogil:
    cdef const FoldJob* fold = &job.scatter.fold
    cdef RecordLayout layout = RecordLayout(
        job.shift, job.record_bytes, fold.data.row_stride, fold.needs_positions
    )
    cdef const item_t* batch
    cdef int64_t k = 0
    while k < size:
        batch = <const item_t*>beyond(values, k * layout.value_stride)
        if k + BATCH <= size:
            prefetch(beyond(batch, 2048))
            write_batch(layout, segments + k, batch, first + k, BATCH, cursors)
            k += BATCH
        else:
            write_batch(layout, segments + k, batch, first + k, 1, cursors)
            k += 1


cdef void sort_block_task(void* shared, int64_t block, int thread) noexcept nogil:
    cdef BucketJob* job = <BucketJob*>shared
    cdef const ScatterJob* scatter = job.scatter
    cdef int64_t first = block * MEMBERS_A_BLOCK
    cdef int64_t size = min(MEMBERS_A_BLOCK, scatter.ids.size - first)
    cdef int32_t* segments = <int32_t*>(job.buffers + thread * job.buffer_bytes)
    cdef char* records = <char*>(segments + MEMBERS_A_BLOCK)
    cdef int32_t* starts = job.starts + block * (job.buckets + 2)
    cdef const char* values = element(&scatter.fold.data, scatter.outer, first, 0)
    cdef int64_t item_size = scatter.fold.data.item_size
    cdef char* cursors[MOST_BUCKETS + 1]
    cdef int64_t bucket
    memset(starts, 0, (job.buckets + 2) * sizeof(int32_t))
    if scatter.ids.is_wide:
        count_buckets(job, <const int64_t*>scatter.ids.data + first, size, segments, starts + 1)
    else:
        count_buckets(job, <const int32_t*>scatter.ids.data + first, size, segments, starts + 1)
    for bucket in range(job.buckets + 1):
        cursors[bucket] = records + starts[bucket] * job.record_bytes
        starts[bucket + 1] += starts[bucket]
    if item_size == 8:
        write_records(job, segments, <const uint64_t*>values, first, size, cursors)
    elif item_size == 4:
        write_records(job, segments, <const uint32_t*>values, first, size, cursors)
    elif item_size == 2:
        write_records(job, segments, <const uint16_t*>values, first, size, cursors)
    else:
        write_records(job, segments, <const uint8_t*>values, first, size, cursors)
    stream_bytes(job.records + first * job.record_bytes, records, size * job.record_bytes)


cdef inline const char* records_of(
    const BucketJob* job, int64_t block, int64_t bucket
) noexcept nogil:
    cdef int64_t start = block * MEMBERS_A_BLOCK + job.starts[block * (job.buckets + 2) + bucket]
    return job.records + start * job.record_bytes


cdef void fold_bucket_task(void* shared, int64_t bucket, int thread) noexcept nogil:
    cdef const BucketJob* job = <const BucketJob*>shared
    cdef ScatterJob* scatter = job.scatter
    cdef int64_t first = bucket << job.shift
    cdef int64_t segments = min(scatter.segments, (bucket + 1) << job.shift) - first
    cdef Table table = table_at(scatter, thread, segments)
    cdef Column column
    cdef int64_t block
    column.has_wide_ids = False
    column.has_positions = True
    column.id_stride = column.value_stride = job.record_bytes
    start_table(scatter, table)
    for block in range(job.blocks):
        column.upcoming = records_of(job, min(block + 1, job.blocks - 1), bucket)
        column.ids = records_of(job, block, bucket)
        column.values = column.ids + 4
        column.size = (records_of(job, block, bucket + 1) - column.ids) // job.record_bytes
        scatter.loops.scatter_column(&scatter.fold.recipe, &column, table)
    write_table(scatter, scatter.outer, table, 0, segments, first)


cdef int scatter_by_buckets(ScatterJob* scatter) except -1:
    cdef BucketJob job
    cdef int64_t members = scatter.ids.size
    cdef int64_t cell_bytes = scatter.loops.total_size + 8 * scatter.counts
    cdef int64_t outer
    job.scatter = scatter
    job.shift = 0
    while cell_bytes << job.shift < BUCKET_TABLE_BYTES:
        job.shift += 1
    while scatter.segments >> job.shift >= MOST_BUCKETS:
        job.shift += 1
    job.buckets = divide_up(scatter.segments, <int64_t>1 << job.shift)
    job.blocks = divide_up(members, MEMBERS_A_BLOCK)
    job.record_bytes = 4 + max(scatter.fold.data.item_size, 4) + 4 * scatter.fold.needs_positions
    job.buffer_bytes = MEMBERS_A_BLOCK * (4 + job.record_bytes)
    size_tables(scatter, <int64_t>1 << job.shift)

    cdef double work = 2.0 * members * job.record_bytes
    cdef int threads = threads_for(work)
    cdef cnp.ndarray records = new_scratch(members * job.record_bytes)
    cdef cnp.ndarray starts = new_vector(job.blocks * (job.buckets + 2), cnp.NPY_INT32)
    # The threads' sorting buffers become their tables.
    cdef cnp.ndarray memory = new_scratch(threads * max(job.buffer_bytes, scatter.table_bytes))
    job.records = aligned(records)
    job.starts = <int32_t*>cnp.PyArray_DATA(starts)
    job.buffers = scatter.memory = aligned(memory)
    for outer in range(scatter.fold.data.outer):
        scatter.outer = outer
        run_on_threads(sort_block_task, &job, job.blocks, threads, work)
        run_on_threads(fold_bucket_task, &job, job.buckets, threads, work)
    return 0

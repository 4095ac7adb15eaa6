# Scattering one column into more segments than the cache can hold: bucket by bucket.
#
# That shares the work among any number of threads, but doubles it. So with few threads, a plain
# fold fills whole tables or ranges instead. A bucket has as many tables as those, with the same
# members in each, so the bits are the same either way.

cdef enum:
    BUCKET_TABLE_BYTES = 256 * 1024


cdef struct FarScatterJob:
    ScatterJob* scatter
    Buckets buckets


cdef bint is_far_column(const ScatterJob* job) noexcept nogil:
    return (
        is_direct(&job.fold)
        and job.fold.data.width == 1
        and job.table_bytes > FAR_TABLE_BYTES
        and job.fold.data.outer < OUTERS_FOR_ALL_THREADS
        and job.fold.data.item_size <= 8
        and MEMBERS_PER_TASK <= job.ids.size <= INT32_MAX
    )


cdef inline double bucket_work(const ScatterJob* job) noexcept nogil:
    return 16.0 * job.ids.size


cdef bint prefers_buckets(const ScatterJob* job, int64_t rival_threads) except -1:
    """The other way, whole tables or ranges, makes good use of `rival_threads`."""
    if not job.loops.has_plain_result:
        return True
    if job.table_bytes > FAR_DATA_BYTES or job.ids.size < job.segments:
        return True
    return threads_for(bucket_work(job)) >= 2 * rival_threads


cdef void fold_bucket_task(void* shared, int64_t bucket, int thread) noexcept nogil:
    cdef const Buckets* buckets = &(<const FarScatterJob*>shared).buckets
    cdef ScatterJob* scatter = (<FarScatterJob*>shared).scatter
    cdef int64_t first = bucket << buckets.shift
    cdef int64_t segments = min(scatter.segments, (bucket + 1) << buckets.shift) - first
    cdef int64_t first_table = thread * scatter.tables
    cdef Table table
    cdef Records records
    cdef Column column
    cdef int64_t index, task, stop
    if not segments:
        return  # the last bucket may hold only the dropped members
    column.has_positions = buckets.has_positions
    column.first_position = 0
    column.cell_stride = column.value_stride = buckets.record_bytes
    for index in range(scatter.tables):
        table = table_at(scatter, first_table + index, segments)
        start_table(scatter, table)
        table = from_row(table, -first)
        stop = split_at(buckets.tasks, scatter.tables, index + 1)
        for task in range(split_at(buckets.tasks, scatter.tables, index), stop):
            records = records_of(buckets, task, bucket)
            column.cells = records.first
            column.values = records.first + 4
            column.bytes_ahead = records.bytes_ahead
            column.size = records.count
            scatter.loops.scatter_column(&scatter.fold.recipe, &column, &table)
    merge_and_write(scatter, scatter.outer, first_table, 0, segments, first)


cdef int scatter_by_buckets(ScatterJob* scatter) except -1:
    cdef const Block* data = &scatter.fold.data
    cdef int64_t cell_bytes = scatter.row_bytes + scatter.count_bytes
    cdef double work = bucket_work(scatter)
    cdef int threads = threads_for(work)
    cdef FarScatterJob job
    cdef Buckets* buckets = &job.buckets
    cdef int64_t outer
    if scatter.fold.flags_nan:
        scatter.loops = loops_that_keep_nan(&scatter.fold)
    job.scatter = scatter
    buckets.ids = scatter.ids
    buckets.segments = scatter.segments
    buckets.value_stride = data.row_stride
    buckets.task_stride = MEMBERS_PER_TASK * data.row_stride
    buckets.item_size = data.item_size
    buckets.has_positions = scatter.fold.needs_positions
    buckets.with_nans = data if scatter.drops_nan else NULL
    _memory = plan_buckets(buckets, BUCKET_TABLE_BYTES // cell_bytes, threads)
    note_path("scatter by buckets", buckets.tasks > 1 and buckets.count > 1)
    size_tables(scatter, <int64_t>1 << buckets.shift)
    cdef int64_t all_tables = min(threads, buckets.count) * scatter.tables
    cdef cnp.ndarray tables = new_scratch(all_tables * scatter.table_bytes)
    scatter.memory = aligned(tables)
    for outer in range(data.outer):
        scatter.outer = outer
        buckets.values = element(data, outer, 0, 0)
        run_on_threads(sort_records_task, buckets, buckets.tasks, threads, work)
        run_on_threads(fold_bucket_task, &job, buckets.count, threads, work)
    scatter.fold.fault |= buckets.fault
    return 0

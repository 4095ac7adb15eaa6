# Sorting members into many segments, bucket by bucket.
#
# The counting sort of sort.pxi is slow here: threads write to the same cache lines when segments
# are short, and every store misses the cache when the order is large. So the members are first
# sorted by bucket (runtime/buckets.pxi), and one task then sorts each bucket within the cache:
#
#     ids                  5 1 6 2 0 7 3      four segments per bucket
#     members by bucket    1 3 4 6 | 0 2 5    whose first slots are 0 and 4
#     order                4 1 3 6 | 0 2 5

cdef enum:
    LEAST_FAR_SEGMENTS = 4096
    LEAST_MEMBERS_FOR_BUCKETS = 96 * 1024
    LEAST_FAR_MEMBERS = 2 * 1024 * 1024
    MOST_MEMBERS_OF_SHORT_SEGMENT = 32
    MEMBERS_PER_BUCKET = 32768
    LEAST_BUCKETS = 16
    FIRST_BYTES = 1024  # of a later task's records, that are prefetched at once


cdef struct FarSortJob:
    Buckets buckets  # a record's value is its member's position within its task
    int64_t first_slots[MOST_BUCKETS]
    int64_t* offsets
    int32_t* order


cdef inline bint sorts_by_buckets(int64_t members, int64_t segments) noexcept nogil:
    if max(members, segments) > INT32_MAX or members < LEAST_MEMBERS_FOR_BUCKETS:
        return False
    cdef bint are_short = members <= MOST_MEMBERS_OF_SHORT_SEGMENT * segments
    return segments >= LEAST_FAR_SEGMENTS and (are_short or members >= LEAST_FAR_MEMBERS)


cdef inline void place_records(
    const int32_t* records, int count, int32_t first_member, int64_t* cursors, int32_t* order
) noexcept nogil:
    cdef int64_t slots[BATCH]
    cdef int k
    take_slots(records, 2, count, cursors, &slots[0])
    for k in range(count):
        order[slots[k]] = first_member + records[2 * k + 1]


cdef void place_task_records(
    Records records, int32_t first_member, int64_t* cursors, int32_t* order
) noexcept nogil:
    cdef const int32_t* record = <const int32_t*>records.first
    cdef const int32_t* stop = record + 2 * records.count
    while stop - record >= 2 * BATCH:
        prefetch(beyond(record, records.bytes_ahead))
        place_records(record, BATCH, first_member, cursors, order)
        record += 2 * BATCH
    while record < stop:
        place_records(record, 1, first_member, cursors, order)
        record += 2


cdef void sort_bucket_task(void* shared, int64_t bucket, int _thread) noexcept nogil:
    cdef const FarSortJob* job = <const FarSortJob*>shared
    cdef const Buckets* buckets = &job.buckets
    cdef int64_t first = bucket << buckets.shift
    cdef int64_t stop = min((bucket + 1) << buckets.shift, buckets.segments + 1)
    # A segment's cursor ends where the next segment starts, so the cursors become the offsets.
    cdef int64_t* cursors = job.offsets + 1
    cdef int64_t slot = job.first_slots[bucket]
    cdef Records records
    cdef int64_t task, segment
    memset(cursors + first, 0, (stop - first) * sizeof(int64_t))
    for task in range(buckets.tasks):
        records = records_of(buckets, task, bucket)
        prefetch_span(records.first + records.bytes_ahead, min(8 * records.count, FIRST_BYTES))
        count_ids_by(<const int32_t*>records.first, 2, records.count, 0, cursors)
    for segment in range(first, stop):
        cursors[segment], slot = slot, slot + cursors[segment]
    for task in range(buckets.tasks):
        records = records_of(buckets, task, bucket)
        place_task_records(records, task * MEMBERS_PER_TASK, cursors, job.order)


cdef void find_first_slots(FarSortJob* job) noexcept nogil:
    cdef const Buckets* buckets = &job.buckets
    cdef int64_t task, bucket
    memset(job.first_slots, 0, sizeof(job.first_slots))
    for task in range(buckets.tasks):
        for bucket in range(buckets.count):
            job.first_slots[bucket] += buckets.starts[task * (buckets.count + 1) + bucket]


cdef tuple sort_by_buckets(Ids ids, int64_t segments):
    cdef cnp.ndarray offsets = new_vector(segments + 2.0, cnp.NPY_INT64)
    cdef cnp.ndarray order = new_vector(ids.size, cnp.NPY_INT32)
    cdef cnp.ndarray places = cnp.PyArray_Arange(0, MEMBERS_PER_TASK, 1, cnp.NPY_INT32)
    cdef double work = 16.0 * ids.size
    cdef int threads = threads_for(work)
    cdef int64_t wanted = max(ids.size // MEMBERS_PER_BUCKET, LEAST_BUCKETS, 4 * threads)
    cdef FarSortJob job
    cdef Buckets* buckets = &job.buckets
    buckets.ids = ids
    buckets.segments = segments
    buckets.values = cnp.PyArray_BYTES(places)
    buckets.item_size = buckets.value_stride = sizeof(int32_t)
    buckets.task_stride = 0
    buckets.has_positions = False
    buckets.with_nans = NULL
    _memory = plan_buckets(buckets, segments // wanted // 2, threads)
    job.offsets = <int64_t*>cnp.PyArray_DATA(offsets)
    job.order = <int32_t*>cnp.PyArray_DATA(order)
    job.offsets[0] = 0
    note_path("sort by buckets", buckets.tasks > 1 and buckets.count > 1)
    run_on_threads(sort_records_task, buckets, buckets.tasks, threads, work)
    find_first_slots(&job)
    run_on_threads(sort_bucket_task, &job, buckets.count, threads, work)
    return offsets[:segments + 1], order, buckets.fault != 0

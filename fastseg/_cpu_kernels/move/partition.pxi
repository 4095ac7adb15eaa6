# The `partition` primitive: the counting sort of group/sort.pxi, moving rows instead of positions.
#
#     rows      a b c | d e        two tasks
#     ids       1 0 1 | 0 1
#     counts    1 2   | 1 1        per task and part
#     starts    0 2   | 1 4        running sums, taken part by part
#     out       b d a c e          with the offsets 0 2 5
#
# For narrow rows, counting also copies the ids, as *labels* of one or two bytes. Those are quicker
# to read again, and need no second check, as no other thread can change them.
#
# Rows usually go straight to the output. Where the cache would not keep each part's next line, a
# task sorts its narrow rows in a buffer instead, and then copies out each part's run whole. So
# does one that splits items in two parts, since it stores whole vectors.

ctypedef fused label_t:
    uint8_t
    uint16_t

cdef enum:
    # Up to this size, the last-level cache is quicker than streaming to many places.
    MOST_CACHED_BYTES = 2 * STREAMED_BYTES
    MOST_LABELLED_PARTS = 4096
    MOST_NARROW_ROW_BYTES = 256
    LEAST_PREFETCHED_ROW_BYTES = 8  # for shorter rows, the prefetches cost more than they save
    # For those, if the output stays in the cache; and otherwise, as many as the processor follows.
    MOST_NEAR_PARTS = 128
    MOST_FOLLOWED_PARTS = 32
    CACHE_SETS = 64  # of a level 1 cache, each of which holds at least 8 lines
    BYTES_PER_PARTITION_TASK = 128 * 1024


cdef struct PartitionJob:
    const char* data
    char* out
    int64_t row_bytes
    Ids ids
    char* labels
    int64_t label_size  # 0 if there are none
    int64_t parts
    int64_t tasks
    int64_t task_stride  # of `starts`, in items
    int64_t* starts  # per task and part: its first output row; then one row of the parts' ends
    char* buffers  # one per thread, for rows or for cursors
    int64_t buffer_bytes
    bint is_buffered
    bint streams
    int fault


cdef bint crowds_the_cache(const PartitionJob* job, const int64_t* bounds) noexcept nogil:
    """Whether many parts start in one set of the cache, as equal parts of 2**n bytes do."""
    cdef int64_t crowds[CACHE_SETS]
    cdef int64_t part, cache_set
    memset(crowds, 0, sizeof(crowds))
    for part in range(job.parts):
        cache_set = bounds[part] * job.row_bytes // 64 % CACHE_SETS
        crowds[cache_set] += 2 * (bounds[part + 1] - bounds[part]) >= job.ids.size // job.parts
        if crowds[cache_set] > 8 + 2 * job.parts // CACHE_SETS:
            return True
    return False


cdef inline bint streams_each_row(const PartitionJob* job) noexcept nogil:
    """Rows of whole lines bypass the cache with no buffer."""
    return job.streams and (<int64_t>job.out | job.row_bytes) % 64 == 0


cdef bint may_need_buffer(const PartitionJob* job) noexcept nogil:
    """Rows of a whole line or more gain by it only if their output is far beyond the cache."""
    return job.label_size and (job.row_bytes < 64 or job.streams) and not streams_each_row(job)


cdef bint prefers_buffer(const PartitionJob* job, const int64_t* bounds) noexcept nogil:
    cdef bint is_near = job.ids.size * job.row_bytes <= 4 * core_cache_bytes
    cdef int64_t most_parts = MOST_NEAR_PARTS if is_near else MOST_FOLLOWED_PARTS
    if not may_need_buffer(job):
        return False
    if job.row_bytes >= 64 or (job.parts == 2 and job.row_bytes in (4, 8)):
        return True
    if job.row_bytes < LEAST_PREFETCHED_ROW_BYTES and job.parts > most_parts:
        return True
    return crowds_the_cache(job, bounds)


cdef int64_t partition_tasks(const PartitionJob* job, int threads) noexcept nogil:
    if not may_need_buffer(job):
        return clamp(job.ids.size // job.parts, 1, threads)
    cdef int64_t task_bytes = max(BYTES_PER_PARTITION_TASK, 256 * job.parts)
    cdef int64_t tasks = divide_up(max(job.ids.size * job.row_bytes, 1), task_bytes)
    return tasks if tasks == 1 else divide_up(tasks, threads) * threads


cdef int place_rows(PartitionJob* job, const int64_t* bounds, int threads, double work) except -1:
    job.is_buffered = prefers_buffer(job, bounds)
    note_path("buffered partition" if job.is_buffered else "direct partition", True)
    job.buffer_bytes = job.task_stride * sizeof(int64_t)
    if job.is_buffered:
        job.buffer_bytes = divide_up(job.ids.size, job.tasks) * job.row_bytes + 64 * job.parts
        job.buffer_bytes = divide_up(job.buffer_bytes, 128) * 128
    cdef cnp.ndarray buffers = new_scratch(<double>threads * job.buffer_bytes)
    job.buffers = aligned(buffers)
    return run_on_threads(place_task, job, job.tasks, threads, work)


def partition(cnp.ndarray data, cnp.ndarray ids, int64_t parts):
    cdef cnp.ndarray out = new_array(2, cnp.PyArray_DIMS(data), data.descr)
    cdef cnp.ndarray offsets = new_vector(parts + 1.0, cnp.NPY_INT64)
    cdef int64_t* bounds = <int64_t*>cnp.PyArray_DATA(offsets)
    cdef PartitionJob job
    job.data = cnp.PyArray_BYTES(data)
    job.out = cnp.PyArray_BYTES(out)
    job.row_bytes = cnp.PyArray_DIM(data, 1) * cnp.PyArray_ITEMSIZE(data)
    job.ids = ids_of(ids)
    job.parts = parts
    job.label_size = 0
    if parts <= MOST_LABELLED_PARTS and 0 < job.row_bytes <= MOST_NARROW_ROW_BYTES:
        job.label_size = 1 if parts < 256 else 2
    job.streams = cnp.PyArray_NBYTES(out) > MOST_CACHED_BYTES
    note_path("streamed", job.streams)
    job.fault = False
    job.task_stride = divide_up(parts + 1, 16) * 16

    cdef double work = 2.0 * cnp.PyArray_NBYTES(data) + id_bytes(&job.ids)
    cdef int threads = threads_for(work)
    job.tasks = partition_tasks(&job, threads)
    cdef cnp.ndarray starts = new_scratch(8.0 * (job.tasks + 1) * job.task_stride)
    cdef cnp.ndarray labels = new_scratch(job.ids.size * job.label_size)
    job.labels = aligned(labels)
    job.starts = <int64_t*>aligned(starts)

    run_tasks(count_task, &job, job.tasks, 2 * id_bytes(&job.ids))
    if not job.fault:
        start_cursors(job.starts, job.tasks, job.task_stride * sizeof(int64_t), parts, bounds)
        memcpy(job.starts + job.tasks * job.task_stride, bounds + 1, parts * sizeof(int64_t))
        place_rows(&job, bounds, min(threads, job.tasks), work)
    return out, offsets, job.fault != 0

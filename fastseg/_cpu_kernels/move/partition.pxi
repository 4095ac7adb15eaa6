# The `partition` primitive: the counting sort of group/sort.pxi, moving rows instead of positions.
#
#     rows      a b c | d e        two tasks
#     ids       1 0 1 | 0 1
#     counts    1 2   | 1 1        per task and part
#     starts    0 2   | 1 4        running sums, taken part by part
#     out       b d a c e          with the offsets 0 2 5
#
# A task sorts narrow rows in a buffer that stays in the cache, and then copies out each part's run
# in whole cache lines. Wide rows, or rows of very many parts, go straight to the output. So do
# narrow ones if the output stays in the cache, and has so few parts that each one's next line does.

cdef enum:
    MOST_BUFFERED_PARTS = 4096
    MOST_BUFFERED_ROW_BYTES = 256
    MOST_FOLLOWED_PARTS = 32  # the processor fetches ahead in about this many streams
    MOST_UNBUFFERED_PARTS = 256
    IDS_PER_COUNT_BATCH = 4096
    BYTES_PER_PARTITION_TASK = 128 * 1024


cdef struct PartitionJob:
    const char* data
    char* out
    int64_t row_bytes
    Ids ids
    int64_t parts
    int64_t tasks
    int64_t task_stride  # of `starts`, in items
    int64_t* starts  # per task and part: its first output row; then one row of the parts' ends
    char* buffers  # one per thread, for rows or for cursors
    int64_t buffer_bytes
    bint is_buffered
    bint streams
    int fault


cdef bint count_parts(
    const PartitionJob* job, int64_t first, int64_t size, int64_t* counts
) noexcept nogil:
    """Count the ids of each part, and say whether all are in range."""
    cdef int64_t clean[IDS_PER_BATCH]
    cdef int64_t stop = first + size
    # Bad ids go to a spare last count, which must stay 0.
    memset(counts, 0, (job.parts + 1) * sizeof(int64_t))
    while first < stop:
        size = min(stop - first, IDS_PER_BATCH)
        if job.parts <= INT32_MAX:
            clean_ids(&job.ids, first, size, job.parts, <int32_t*>clean)
            count_ids(<const int32_t*>clean, size, counts)
        else:
            clean_ids(&job.ids, first, size, job.parts, <int64_t*>clean)
            count_ids(<const int64_t*>clean, size, counts)
        first += size
    return not counts[job.parts]


cdef bint count_two_parts(const id_t* ids, int64_t size, int64_t* counts) noexcept nogil:
    cdef id_t all_bits = 0
    cdef id_t ones
    cdef int64_t first = 0
    cdef int64_t member
    counts[1] = 0
    while first < size:
        ones = 0
        for member in range(first, min(first + IDS_PER_COUNT_BATCH, size)):
            all_bits |= ids[member]
            ones += ids[member] & 1
        counts[1] += ones
        first += IDS_PER_COUNT_BATCH
    counts[0] = size - counts[1]
    return is_within(all_bits, 2)


cdef int64_t split_items(
    const item_t* items, const id_t* ids, int64_t size, char** cursors
) noexcept nogil:
    """Place items in two parts, a vector at a time, and return how many were placed."""
    cdef Splitter[item_t, id_t] splitter
    cdef int64_t lanes = splitter.lanes()
    cdef item_t* zeros = <item_t*>cursors[0]
    cdef item_t* ones = <item_t*>cursors[1]
    cdef int64_t member = 0
    cdef uint32_t chosen
    while lanes and member + lanes <= size:
        if not member & 15:
            prefetch_span(beyond(ids + member, BYTES_AHEAD), 16 * sizeof(id_t))
            prefetch_span(beyond(items + member, BYTES_AHEAD), 16 * sizeof(item_t))
        chosen = splitter.nonzero(ids + member)
        splitter.compress(items + member, chosen, ones)
        splitter.compress(items + member, chosen ^ ((1U << lanes) - 1), zeros)
        ones += count_bits(chosen)
        zeros += lanes - count_bits(chosen)
        member += lanes
    cursors[0] = <char*>zeros
    cursors[1] = <char*>ones
    return member


cdef int64_t split_rows(
    const PartitionJob* job, int64_t first, const id_t* ids, int64_t size, char** cursors
) noexcept nogil:
    cdef const char* rows = job.data + first * job.row_bytes
    if job.row_bytes == 4 and are_aligned(rows, NULL, 0, 4):
        return split_items(<const uint32_t*>rows, ids, size, cursors)
    if job.row_bytes == 8 and are_aligned(rows, NULL, 0, 8):
        return split_items(<const uint64_t*>rows, ids, size, cursors)
    return 0


cdef struct Places:
    char** cursors  # per part, and one for bad ids
    char* last  # the last row that may be written, in case the ids have changed since the count


cdef inline void place_batch(
    const char* rows, int64_t row_bytes, const int32_t* parts, int count, Places to
) noexcept nogil:
    cdef int64_t batch[BATCH]
    cdef char* places[BATCH]
    cdef int k
    for k in range(count):
        batch[k] = read_once(parts + k)
    for k in range(count):
        places[k] = to.cursors[batch[k]]
        if is_rare(places[k] > to.last):
            places[k] = to.last
        to.cursors[batch[k]] = places[k] + row_bytes
    for k in range(count):
        copy_row(places[k], rows + k * row_bytes, row_bytes)


cdef inline void place_batches(
    const char* rows, int64_t row_bytes, const int32_t* parts, int64_t size, Places to
) noexcept nogil:
    cdef const int32_t* stop = parts + size
    while stop - parts >= BATCH:
        prefetch_span(beyond(rows, 2 * BYTES_AHEAD), BATCH * row_bytes)
        place_batch(rows, row_bytes, parts, BATCH, to)
        rows += BATCH * row_bytes
        parts += BATCH
    while parts < stop:
        place_batch(rows, row_bytes, parts, 1, to)
        rows += row_bytes
        parts += 1


cdef void place_narrow_rows(
    const PartitionJob* job, int64_t first, int64_t stop, Places to
) noexcept nogil:
    """Each size of row, or range of sizes, gets a copy of the loop whose moves need no branch."""
    cdef int64_t row_bytes = job.row_bytes
    cdef int32_t parts[IDS_PER_BATCH]
    cdef const char* rows
    cdef int64_t size
    while first < stop:
        size = min(stop - first, IDS_PER_BATCH)
        rows = job.data + first * row_bytes
        clean_ids(&job.ids, first, size, job.parts, &parts[0])
        if row_bytes == 1:
            place_batches(rows, 1, parts, size, to)
        elif row_bytes == 2:
            place_batches(rows, 2, parts, size, to)
        elif row_bytes == 4:
            place_batches(rows, 4, parts, size, to)
        elif row_bytes == 8:
            place_batches(rows, 8, parts, size, to)
        elif row_bytes == 16:
            place_batches(rows, 16, parts, size, to)
        # These calls look alike, but the compiler knows the range of `row_bytes` in each.
        elif 8 < row_bytes < 16:
            place_batches(rows, row_bytes, parts, size, to)
        elif 16 < row_bytes < 32:
            place_batches(rows, row_bytes, parts, size, to)
        elif 32 < row_bytes <= 64:
            place_batches(rows, row_bytes, parts, size, to)
        else:
            place_batches(rows, row_bytes, parts, size, to)
        first += size


cdef bint place_through_buffer(
    const PartitionJob* job, int64_t first, int64_t stop, const id_t* ids, const int64_t* starts,
    char* buffer,
) noexcept nogil:
    """Move one task's rows. Return False if the ids have changed since they were counted."""
    cdef const int64_t* ends = starts + job.task_stride
    cdef char* cursors[MOST_BUFFERED_PARTS + 1]
    cdef char* run = buffer
    cdef int64_t part, run_bytes
    for part in range(job.parts):
        cursors[part] = run
        # Leave a gap, since `split_items` stores whole vectors past a run's end.
        run += (ends[part] - starts[part]) * job.row_bytes + 64
    cursors[job.parts] = run
    if job.parts == 2:
        first += split_rows(job, first, ids + first, stop - first, cursors)
    place_narrow_rows(job, first, stop, Places(&cursors[0], run))
    run = buffer
    for part in range(job.parts):
        run_bytes = (ends[part] - starts[part]) * job.row_bytes
        if cursors[part] != run + run_bytes:
            return False
        if part + 4 < job.parts:
            prefetch(job.out + starts[part + 4] * job.row_bytes)
            prefetch(job.out + ends[part + 4] * job.row_bytes)
        move_bytes(job.out + starts[part] * job.row_bytes, run, run_bytes, job.streams)
        run += run_bytes + 64
    return True


cdef bint place_in_few_parts(
    const PartitionJob* job, int64_t first, int64_t stop, const int64_t* starts
) noexcept nogil:
    cdef const int64_t* ends = starts + job.task_stride
    cdef char* cursors[MOST_BUFFERED_PARTS + 1]
    cdef char* last = job.out + (job.ids.size - 1) * job.row_bytes
    cdef int64_t part
    for part in range(job.parts):
        cursors[part] = job.out + starts[part] * job.row_bytes
    cursors[job.parts] = last
    place_narrow_rows(job, first, stop, Places(&cursors[0], last))
    for part in range(job.parts):
        if cursors[part] != job.out + ends[part] * job.row_bytes:
            return False
    return True


cdef bint place_directly(
    const PartitionJob* job, const char* rows, const id_t* ids, int64_t size, const int64_t* starts,
    int64_t* cursors,
) noexcept nogil:
    cdef int64_t row_bytes = job.row_bytes
    cdef int64_t parts = job.parts
    cdef int64_t all_rows = job.ids.size
    cdef bint streams = job.streams
    cdef char* out = job.out
    cdef int64_t member, part, slot
    memcpy(cursors, starts, parts * sizeof(int64_t))
    for member in range(size):
        part = read_once(ids + min(member + ROWS_AHEAD, size - 1))
        if row_bytes <= MOST_BUFFERED_ROW_BYTES and is_within(part, parts):
            prefetch(beyond(out, cursors[part] * row_bytes))
        part = read_once(ids + member)
        if not is_within(part, parts) or cursors[part] >= all_rows:
            return False
        slot = cursors[part]
        cursors[part] = slot + 1
        move_bytes(out + slot * row_bytes, rows + member * row_bytes, row_bytes, streams)
    return not memcmp(cursors, starts + job.task_stride, parts * sizeof(int64_t))


cdef void count_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef PartitionJob* job = <PartitionJob*>shared
    cdef int64_t first = split_at(job.ids.size, job.tasks, task)
    cdef int64_t size = split_at(job.ids.size, job.tasks, task + 1) - first
    cdef int64_t* counts = job.starts + task * job.task_stride
    cdef bint are_valid
    if job.parts != 2:
        are_valid = count_parts(job, first, size, counts)
    elif job.ids.is_wide:
        are_valid = count_two_parts(<const int64_t*>job.ids.data + first, size, counts)
    else:
        are_valid = count_two_parts(<const int32_t*>job.ids.data + first, size, counts)
    if not are_valid:
        raise_flag(&job.fault)


cdef bint run_place_task(
    const PartitionJob* job, int64_t task, const id_t* ids, char* buffer
) noexcept nogil:
    cdef int64_t first = split_at(job.ids.size, job.tasks, task)
    cdef int64_t size = split_at(job.ids.size, job.tasks, task + 1) - first
    cdef const int64_t* starts = job.starts + task * job.task_stride
    cdef const char* rows = job.data + first * job.row_bytes
    if job.is_buffered:
        return place_through_buffer(job, first, first + size, ids, starts, buffer)
    if has_narrow_rows(job):
        return place_in_few_parts(job, first, first + size, starts)
    return place_directly(job, rows, ids + first, size, starts, <int64_t*>buffer)


cdef void place_task(void* shared, int64_t task, int thread) noexcept nogil:
    cdef PartitionJob* job = <PartitionJob*>shared
    cdef char* buffer = job.buffers + thread * job.buffer_bytes
    cdef bint is_whole
    if job.ids.is_wide:
        is_whole = run_place_task(job, task, <const int64_t*>job.ids.data, buffer)
    else:
        is_whole = run_place_task(job, task, <const int32_t*>job.ids.data, buffer)
    if not is_whole:
        raise_flag(&job.fault)


cdef inline bint has_narrow_rows(const PartitionJob* job) noexcept nogil:
    return job.parts <= MOST_BUFFERED_PARTS and 0 < job.row_bytes <= MOST_BUFFERED_ROW_BYTES


cdef bint needs_buffer(const PartitionJob* job) noexcept nogil:
    cdef double size = <double>job.ids.size * job.row_bytes
    if not has_narrow_rows(job):
        return False
    if not size or (job.parts == 2 and job.row_bytes in (4, 8)):
        return True
    if job.parts <= MOST_FOLLOWED_PARTS:
        return size > 2 * STREAMED_BYTES
    if job.parts > MOST_UNBUFFERED_PARTS:
        return True
    return size > (STREAMED_BYTES if job.row_bytes >= 32 else 4 * core_cache_bytes)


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
    job.streams = cnp.PyArray_NBYTES(out) > STREAMED_BYTES
    note_path("streamed", job.streams)
    job.fault = False
    job.task_stride = divide_up(parts + 1, 16) * 16

    cdef double work = 2.0 * cnp.PyArray_NBYTES(data) + id_bytes(&job.ids)
    cdef int threads = threads_for(work)
    cdef int64_t task_rows
    job.is_buffered = needs_buffer(&job)
    note_path("buffered partition" if job.is_buffered else "direct partition", True)
    if job.is_buffered:
        task_rows = max(BYTES_PER_PARTITION_TASK, 256 * parts) // job.row_bytes
        job.tasks = divide_up(max(job.ids.size, 1), task_rows)
        # Room for twice the task's rows, so `split_rows` cannot overrun it if the ids change.
        job.buffer_bytes = 2 * min(task_rows, job.ids.size) * job.row_bytes + 64 * (parts + 2)
        job.buffer_bytes = divide_up(job.buffer_bytes, 128) * 128
    else:
        job.tasks = clamp(job.ids.size // parts, 1, threads)
        job.buffer_bytes = job.task_stride * sizeof(int64_t)
    threads = min(threads, job.tasks)
    cdef cnp.ndarray starts = new_scratch(8.0 * (job.tasks + 1) * job.task_stride)
    cdef cnp.ndarray buffers = new_scratch(<double>threads * job.buffer_bytes)
    job.starts = <int64_t*>aligned(starts)
    job.buffers = aligned(buffers)

    run_tasks(count_task, &job, job.tasks, 2 * id_bytes(&job.ids))
    if not job.fault:
        start_cursors(job.starts, job.tasks, job.task_stride * sizeof(int64_t), parts, bounds)
        memcpy(job.starts + job.tasks * job.task_stride, bounds + 1, parts * sizeof(int64_t))
        run_on_threads(place_task, &job, job.tasks, threads, work)
    return out, offsets, job.fault != 0

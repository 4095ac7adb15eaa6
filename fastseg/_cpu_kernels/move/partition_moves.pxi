# The second pass of partition.pxi: moving each task's rows to their parts.

cdef enum:
    BOUNDARIES_AHEAD = 4  # how many of a part's rows ahead a shared cache line is fetched


cdef int64_t split_items(
    const item_t* items, const uint8_t* labels, int64_t size, char** cursors
) noexcept nogil:
    """Place items in two parts, a vector at a time, and return how many were placed."""
    cdef Splitter[item_t] splitter
    cdef int64_t lanes = splitter.lanes()
    cdef item_t* zeros = <item_t*>cursors[0]
    cdef item_t* ones = <item_t*>cursors[1]
    cdef int64_t member = 0
    cdef uint32_t chosen
    while lanes and member + lanes <= size:
        prefetch(beyond(items + member, BYTES_AHEAD))
        chosen = splitter.nonzero(labels + member)
        splitter.compress(items + member, chosen, ones)
        splitter.compress(items + member, chosen ^ ((1U << lanes) - 1), zeros)
        ones += count_bits(chosen)
        zeros += lanes - count_bits(chosen)
        member += lanes
    cursors[0] = <char*>zeros
    cursors[1] = <char*>ones
    return member


cdef int64_t split_rows(
    const PartitionJob* job, int64_t first, int64_t size, char** cursors
) noexcept nogil:
    cdef const char* rows = job.data + first * job.row_bytes
    cdef const uint8_t* labels = <const uint8_t*>job.labels + first
    if job.row_bytes == 4 and are_aligned(rows, NULL, 0, 4):
        return split_items(<const uint32_t*>rows, labels, size, cursors)
    if job.row_bytes == 8 and are_aligned(rows, NULL, 0, 8):
        return split_items(<const uint64_t*>rows, labels, size, cursors)
    return 0


cdef inline void place_batch(
    const char* rows, int64_t row_bytes, const label_t* labels, int count, char** cursors,
    bint streams, int word,
) noexcept nogil:
    cdef int64_t parts[BATCH]
    cdef char* places[BATCH]
    cdef int k
    for k in range(count):
        parts[k] = read_once(labels + k)
    for k in range(count):
        places[k] = <char*>unshared(<int64_t>cursors[parts[k]])
        cursors[parts[k]] = places[k] + row_bytes
    for k in range(count):
        if streams:
            stream_lines(places[k], rows + k * row_bytes, row_bytes)
            continue
        copy_row(places[k], rows + k * row_bytes, row_bytes, word)
        if not word and row_bytes > 64:
            prefetch_span(beyond(places[k], row_bytes), row_bytes)
        elif row_bytes >= LEAST_PREFETCHED_ROW_BYTES:
            prefetch(beyond(places[k], row_bytes + 128))


cdef inline void place_batches(
    const char* rows, int64_t row_bytes, const label_t* labels, int64_t size, char** cursors,
    bint streams, int word, bint fetches,
) noexcept nogil:
    """With a `word` for `copy_row`, there is no inner loop, so a batch stays in registers."""
    cdef const label_t* stop = labels + size
    cdef int count = BATCH if row_bytes < LEAST_PREFETCHED_ROW_BYTES else BATCH // 2
    while stop - labels >= count:
        if fetches:
            prefetch_span(beyond(rows, BYTES_AHEAD), count * row_bytes)
        place_batch(rows, row_bytes, labels, count, cursors, streams, word)
        rows += count * row_bytes
        labels += count
    while labels < stop:
        place_batch(rows, row_bytes, labels, 1, cursors, streams, word)
        rows += row_bytes
        labels += 1


cdef void place_by_labels(
    const char* rows, int64_t row_bytes, const label_t* labels, int64_t size, char** cursors,
    bint streams, bint is_far,
) noexcept nogil:
    """Each size of row, or range of sizes, gets a copy of the loop whose moves need no branch."""
    if streams:  # which fetches for itself
        place_batches(rows, row_bytes, labels, size, cursors, True, 0, False)
    elif row_bytes == 1:
        place_batches(rows, 1, labels, size, cursors, False, 0, True)
    elif row_bytes == 2:
        place_batches(rows, 2, labels, size, cursors, False, 0, True)
    elif row_bytes == 4:
        place_batches(rows, 4, labels, size, cursors, False, 0, True)
    elif row_bytes == 8:
        place_batches(rows, 8, labels, size, cursors, False, 0, True)
    elif row_bytes == 16:
        place_batches(rows, 16, labels, size, cursors, False, 0, True)
    elif 8 < row_bytes < 16:
        place_batches(rows, row_bytes, labels, size, cursors, False, 8, True)
    elif 16 < row_bytes <= 32:
        place_batches(rows, row_bytes, labels, size, cursors, False, 16, True)
    elif 32 < row_bytes <= 64:
        place_batches(rows, row_bytes, labels, size, cursors, False, 32, True)
    else:
        # From a cache, the processor keeps up with this loop by itself.
        place_batches(rows, row_bytes, labels, size, cursors, False, 0, is_far)


cdef void place_narrow_rows(
    const PartitionJob* job, int64_t first, int64_t stop, char** cursors
) noexcept nogil:
    cdef const char* rows = job.data + first * job.row_bytes
    cdef const char* labels = job.labels + first * job.label_size
    cdef int64_t size = stop - first
    cdef bint streams = streams_each_row(job)
    cdef int64_t row_bytes = job.row_bytes
    cdef bint is_far = job.ids.size * row_bytes > STREAMED_BYTES
    if job.label_size == 1:
        place_by_labels(rows, row_bytes, <const uint8_t*>labels, size, cursors, streams, is_far)
    else:
        place_by_labels(rows, row_bytes, <const uint16_t*>labels, size, cursors, streams, is_far)


cdef void place_through_buffer(
    const PartitionJob* job, int64_t first, int64_t stop, const int64_t* starts, char* buffer
) noexcept nogil:
    cdef const int64_t* ends = starts + job.task_stride
    cdef char* cursors[MOST_LABELLED_PARTS]
    cdef char* run = buffer
    cdef int64_t part, run_bytes
    for part in range(job.parts):
        cursors[part] = run
        # Leave a gap, since `split_items` stores whole vectors past a run's end.
        run += (ends[part] - starts[part]) * job.row_bytes + 64
    if job.parts == 2:
        first += split_rows(job, first, stop - first, cursors)
    place_narrow_rows(job, first, stop, cursors)
    run = buffer
    for part in range(job.parts):
        run_bytes = (ends[part] - starts[part]) * job.row_bytes
        if part + 4 < job.parts:
            prefetch(job.out + starts[part + 4] * job.row_bytes)
            prefetch(job.out + ends[part + 4] * job.row_bytes)
        move_bytes(job.out + starts[part] * job.row_bytes, run, run_bytes, job.streams)
        run += run_bytes + 64


cdef void place_in_output(
    const PartitionJob* job, int64_t first, int64_t stop, const int64_t* starts
) noexcept nogil:
    cdef char* cursors[MOST_LABELLED_PARTS]
    cdef int64_t part
    for part in range(job.parts):
        cursors[part] = job.out + starts[part] * job.row_bytes
    place_narrow_rows(job, first, stop, cursors)


cdef bint place_directly(
    const PartitionJob* job, const char* rows, const id_t* ids, int64_t size, const int64_t* starts,
    int64_t* cursors,
) noexcept nogil:
    """Return False if the ids have changed since they were counted."""
    cdef int64_t row_bytes = job.row_bytes
    cdef int64_t parts = job.parts
    cdef int64_t all_rows = job.ids.size
    cdef bint streams = job.streams
    cdef char* out = job.out
    cdef int64_t member, part, slot, boundary
    memcpy(cursors, starts, parts * sizeof(int64_t))
    for member in range(size):
        part = read_once(ids + min(member + ROWS_AHEAD, size - 1))
        if row_bytes <= MOST_NARROW_ROW_BYTES and is_within(part, parts):
            prefetch(beyond(out, cursors[part] * row_bytes))
        part = read_once(ids + member)
        if not is_within(part, parts) or cursors[part] >= all_rows:
            return False
        slot = cursors[part]
        cursors[part] = slot + 1
        boundary = (slot + BOUNDARIES_AHEAD) * row_bytes
        if streams and boundary % 64:  # a line that two rows share goes through the cache
            prefetch(beyond(out, boundary))
        move_bytes(out + slot * row_bytes, rows + member * row_bytes, row_bytes, streams)
    return not memcmp(cursors, starts + job.task_stride, parts * sizeof(int64_t))


cdef void place_task(void* shared, int64_t task, int thread) noexcept nogil:
    cdef PartitionJob* job = <PartitionJob*>shared
    cdef char* buffer = job.buffers + thread * job.buffer_bytes
    cdef int64_t first = split_at(job.ids.size, job.tasks, task)
    cdef int64_t size = split_at(job.ids.size, job.tasks, task + 1) - first
    cdef const int64_t* starts = job.starts + task * job.task_stride
    cdef const char* rows = job.data + first * job.row_bytes
    cdef const void* ids = job.ids.data
    cdef bint is_whole = True
    if job.is_buffered:
        place_through_buffer(job, first, first + size, starts, buffer)
    elif job.label_size:
        place_in_output(job, first, first + size, starts)
    elif job.ids.is_wide:
        is_whole = place_directly(job, rows, <int64_t*>ids + first, size, starts, <int64_t*>buffer)
    else:
        is_whole = place_directly(job, rows, <int32_t*>ids + first, size, starts, <int64_t*>buffer)
    if not is_whole:
        raise_flag(&job.fault)

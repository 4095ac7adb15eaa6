# Opening and moving the window of loops/window.pxi.
#
# Indices, weights and positions are looked up and checked here, a few hundred at a time, so the
# loops that are compiled for each fold and dtype know nothing of gathering.

cdef enum:
    FEW_ROWS = 16  # that strips read well, however wide they are
    LEAST_SWEPT_BYTES = 24 * 1024  # of a segment

cdef float FLOAT_ONE = 1
cdef double DOUBLE_ONE = 1


cdef inline bint is_beyond_cache(const Block* data) noexcept nogil:
    return bytes_of(data, data.rows) > LEAST_LED_BYTES


cdef inline void reset_window(Window* window) noexcept nogil:
    """Forget the members at hand, so that the next `reach` may ask for any."""
    window.first_slot = 0
    window.stop_slot = -1


cdef void open_window(
    Window* window, FoldJob* job, int64_t outer, int64_t column, int64_t width, int64_t stop_slot
) noexcept nogil:
    cdef int64_t row_bytes = width * job.data.item_size
    cdef int64_t swept_bytes
    window.job = job
    window.move = move_window
    window.data = element(&job.data, outer, 0, column)
    window.row_stride = job.data.row_stride
    window.width = width
    window.streams = job.streams
    window.out = element(&job.out, outer, 0, column)
    window.side = element(&job.side, outer, 0, column)
    window.all_weights = element(&job.weights, outer, 0, 0)
    window.weights = <char*>&DOUBLE_ONE if job.data.type == FLOAT64 else <char*>&FLOAT_ONE
    window.weight_stride = 0
    window.fetches_weights = job.weights.data != NULL and job.runs.members.data != NULL
    reset_window(window)
    window.last_wanted = stop_slot
    choose_reach(window, row_bytes)
    if job.sweeps:
        # From memory, strips have a lead to fetch by, and so keep up for longer.
        swept_bytes = LEAST_SWEPT_BYTES * (2 if window.stream_lead else 1)
        window.short_rows = clamp(swept_bytes // row_bytes, FEW_ROWS, window.short_rows)


cdef void choose_reach(Window* window, int64_t row_bytes) noexcept nogil:
    """Narrow rows are fetched ahead where the processor would not follow them by itself."""
    cdef const FoldJob* job = window.job
    cdef bint gathers = job.runs.rows.data != NULL
    cdef double all_bytes = bytes_of(&job.data, job.data.rows)
    # Each such row is a stream, and it follows only so many at once.
    cdef bint are_streams = row_bytes >= (2 * STREAM_BYTES if gathers else STREAM_BYTES)
    window.short_rows = FEW_ROWS if are_streams else ROWS_PER_BATCH
    # The other folds round more in a step: a weighted mean, for one, sums its divisor too.
    window.batch_rows = 8 if are_streams else ROWS_PER_BATCH // (1 if job.is_plain else 2)
    window.rows_ahead = window.stream_lead = 0
    if job.strip_bytes < row_bytes == window.row_stride <= MOST_LED_ROW_BYTES and is_direct(job):
        if all_bytes + bytes_of(&job.out, job.out.rows) > LEAST_LED_BYTES:
            window.stream_lead = window.short_rows * row_bytes
            window.rows_ahead = 1
        return
    if are_streams or all_bytes <= core_cache_bytes:
        return
    # A row of one vector has a masked load, which AMD's processors do not follow.
    cdef bint is_masked_stream = (
        job.data.item_size < row_bytes <= job.vector_bytes and is_beyond_cache(&job.data)
    )
    if gathers:
        # Rows that hit the cache pass quickly, so those that miss it need a long lead.
        window.rows_ahead = clamp(GATHERED_BYTES_AHEAD // row_bytes, 2, MOST_ROWS_AHEAD)
    elif is_masked_stream or not 0 <= job.data.row_stride <= min(row_bytes, job.strip_bytes):
        window.rows_ahead = clamp(BYTES_AHEAD // row_bytes, 2, MOST_ROWS_AHEAD)


cdef void move_window(Window* window, int64_t first) noexcept nogil:
    cdef FoldJob* job = window.job
    cdef int64_t count = min(window.last_wanted - first, WINDOW_SLOTS)
    cdef int64_t known = min(window.last_wanted - first, count + SPARE_ROWS)
    cdef const char** rows = window.rows
    cdef const char* row = window.data
    cdef int64_t stride = window.row_stride
    cdef int64_t k
    window.first_slot = first
    window.stop_slot = first + count
    if not list_addresses(&job.runs.rows, first, known, job.data.rows, row, stride, rows):
        raise_flag(&job.fault)
    for k in range(known, count + SPARE_ROWS):
        rows[k] = row
    if job.needs_positions:
        for k in range(count):
            window.positions[k] = id_at(&job.runs.members, first + k)
    if not window.all_weights:
        return
    if window.fetches_weights:
        find_later_weights(window, first, count)
    if job.heads > 1:
        gather_head_weights(window, first, count)
    elif job.weights.width > 1:
        find_channel_weights(window, first, count)
    elif not job.runs.members.data:
        window.weights = window.all_weights + first * job.weights.row_stride
        window.weight_stride = job.weights.row_stride
    elif job.weights.type == FLOAT64:
        gather_weights(window, <double*>window.buffer, first, count)
    else:
        gather_weights(window, <float*>window.buffer, first, count)


cdef void find_later_weights(Window* window, int64_t first, int64_t count) noexcept nogil:
    """Channels' weights are read as their members are folded, and others as the window moves."""
    first += MOST_ROWS_AHEAD if window.job.weights.width > 1 else WINDOW_SLOTS
    cdef int64_t known = clamp(window.last_wanted - first, 0, count)
    if known:
        find_weights(window, first, known, window.later_weights)
    space_rows(window.later_weights + known, window.all_weights, 0, count - known)


cdef void find_weights(
    const Window* window, int64_t first, int64_t count, const char** weights
) noexcept nogil:
    cdef const FoldJob* job = window.job
    cdef const char* start = window.all_weights
    list_addresses(
        &job.runs.members, first, count, job.weights.rows, start, job.weights.row_stride, weights
    )


cdef void gather_weights(
    Window* window, real_t* weights, int64_t first, int64_t count
) noexcept nogil:
    cdef const char* found[WINDOW_SLOTS]
    cdef int64_t k
    find_weights(window, first, count, found)
    for k in range(count):
        weights[k] = (<const real_t*>found[k])[0]
    window.weights = <const char*>weights
    window.weight_stride = sizeof(real_t)


cdef void find_channel_weights(Window* window, int64_t first, int64_t count) noexcept nogil:
    """Give each member the distance from its values to their weights: see `ChannelSum`."""
    cdef int64_t* distances = <int64_t*>window.buffer
    cdef const char* found[WINDOW_SLOTS]
    cdef int64_t k
    find_weights(window, first, count, found)
    for k in range(count):
        distances[k] = distance_from_row(window, k, found[k])
    window.weights = <const char*>distances
    window.weight_stride = sizeof(int64_t)


cdef void gather_head_weights(Window* window, int64_t first, int64_t count) noexcept nogil:
    """See `HeadSum`."""
    cdef int64_t size = window.job.heads * window.job.weights.item_size
    cdef int64_t words = 1 + divide_up(size, sizeof(int64_t))
    cdef int64_t* record = <int64_t*>window.buffer
    cdef const char* found[WINDOW_SLOTS]
    cdef int64_t k
    find_weights(window, first, count, found)
    for k in range(count):
        record[0] = distance_from_row(window, k, window.job.column_heads)
        copy_bytes(<char*>(record + 1), found[k], size)
        record += words
    window.weights = <const char*>window.buffer
    window.weight_stride = words * sizeof(int64_t)


cdef inline int64_t distance_from_row(
    const Window* window, int64_t member, const char* address
) noexcept nogil:
    """The bytes from the first column of a member's row, which may lie outside this tile."""
    cdef const char* first_column = window.job.data.data + (window.rows[member] - window.data)
    return <uintptr_t>address - <uintptr_t>first_column

# What a fold's loops see of a job: one tile of columns, and a window of members.
#
# Indices, weights and positions are looked up and checked here, a few hundred at a time, so the
# loops that are compiled for each fold and dtype know nothing of gathering.

cdef enum:
    WINDOW_SLOTS = 512
    MOST_ROWS_AHEAD = 32
    SPARE_ROWS = MOST_ROWS_AHEAD + 4  # `write_group_by_fours` looks at four at a time
    GATHERED_BYTES_AHEAD = 8192
    STREAM_BYTES = 2048  # the shortest row that the processor fetches well by itself
    # The rows that are folded in float32 before their sum joins a float64 total. Each may add
    # 2**-24 of the sum of magnitudes to the error, and the promise is 4e-6.
    ROWS_PER_BATCH = 64
    STRIPS_PER_BATCH = 32  # the same along a column, where the lanes are then summed too
    # Summing rounds of rows, and then the rounds, takes a whole window within the same error.
    ROWS_PER_ROUND = 48
    TOTALS_BYTES = 32 * 1024
    EMPTY_BYTES = 64


cdef struct FoldJob:
    Recipe recipe
    Block data
    Block out
    Block side
    Block weights
    Runs runs
    const char* data_end
    char empty[EMPTY_BYTES]  # the empty value, repeated
    bint is_plain  # whether results go from registers to the output, with no scalar last step
    bint streams  # whether plain results go past the cache
    bint needs_positions
    int64_t strip_bytes  # the most of a row that is read in one pass
    int range_flags  # those that say that a sum in float32 must be done again in float64
    int fault


cdef struct Window:
    FoldJob* job
    const char* data  # row 0 of this tile
    int64_t row_stride
    int64_t width
    bint streams
    char* out
    char* side
    const char* all_weights

    int64_t batch_rows
    int64_t short_rows  # the most that go straight to the output
    int64_t rows_ahead  # how far to prefetch; 0 for not at all

    int64_t first_slot
    int64_t stop_slot
    int64_t last_wanted  # the slot past which this task needs nothing
    const char* weights
    int64_t weight_stride
    const char* rows[WINDOW_SLOTS + SPARE_ROWS]
    int64_t positions[WINDOW_SLOTS]
    double weight_buffer[WINDOW_SLOTS]


cdef float FLOAT_ONE = 1
cdef double DOUBLE_ONE = 1


cdef inline bint is_direct(const FoldJob* job) noexcept nogil:
    return not (job.runs.rows.data or job.runs.members.data or job.weights.data)


cdef inline void reset_window(Window* window) noexcept nogil:
    """Forget the members at hand, so that the next `reach` may ask for any."""
    window.first_slot = 0
    window.stop_slot = -1


cdef void open_window(
    Window* window, FoldJob* job, int64_t outer, int64_t column, int64_t width, int64_t stop_slot
) noexcept nogil:
    cdef int64_t row_bytes = width * job.data.item_size
    window.job = job
    window.data = element(&job.data, outer, 0, column)
    window.row_stride = job.data.row_stride
    window.width = width
    window.streams = job.streams
    window.out = element(&job.out, outer, 0, column)
    window.side = element(&job.side, outer, 0, column)
    window.all_weights = element(&job.weights, outer, 0, 0)
    window.weights = <char*>&DOUBLE_ONE if job.data.type == FLOAT64 else <char*>&FLOAT_ONE
    window.weight_stride = 0
    reset_window(window)
    window.last_wanted = stop_slot
    choose_reach(window, row_bytes)


cdef void choose_reach(Window* window, int64_t row_bytes) noexcept nogil:
    """Narrow rows with gaps between them are fetched ahead. The processor follows the others."""
    cdef const FoldJob* job = window.job
    cdef bint gathers = job.runs.rows.data != NULL
    window.rows_ahead = 0
    if row_bytes >= (2 * STREAM_BYTES if gathers else STREAM_BYTES):
        # Each row is a stream, and it follows only so many at once.
        window.batch_rows = 8
        window.short_rows = 16
        return
    window.short_rows = ROWS_PER_BATCH
    # The other folds round more in a step: a weighted mean, for one, sums its divisor too.
    window.batch_rows = ROWS_PER_BATCH if job.is_plain else ROWS_PER_BATCH // 2
    if bytes_of(&job.data, job.data.rows) <= NEAR_TABLE_BYTES:
        return
    if gathers:
        # Rows that hit the cache pass quickly, so those that miss it need a long lead.
        window.rows_ahead = clamp(GATHERED_BYTES_AHEAD // row_bytes, 2, MOST_ROWS_AHEAD)
    elif not 0 <= job.data.row_stride <= min(row_bytes, job.strip_bytes):
        window.rows_ahead = clamp(BYTES_AHEAD // row_bytes, 2, MOST_ROWS_AHEAD)


cdef inline int64_t reach(Window* window, int64_t first, int64_t stop) noexcept nogil:
    """Make the window cover some slots, and return the first one's place in it."""
    if stop > window.stop_slot:
        move_window_out_of_line(window, first)
    return first - window.first_slot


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
    if not job.runs.rows.data:
        space_rows(rows, row + first * stride, stride, known)
    else:
        gather_rows(window, &job.runs.rows, first, known, stride)
    for k in range(known, count + SPARE_ROWS):
        rows[k] = row
    if job.needs_positions:
        for k in range(count):
            window.positions[k] = id_at(&job.runs.members, first + k)
    if not window.all_weights:
        return
    if job.weights.width > 1:
        find_channel_weights(window, first, count)
    elif not job.runs.members.data:
        window.weights = window.all_weights + first * job.weights.row_stride
        window.weight_stride = job.weights.row_stride
    elif job.weights.type == FLOAT64:
        gather_weights(window, <double*>window.weight_buffer, first, count)
    else:
        gather_weights(window, <float*>window.weight_buffer, first, count)


# Called through a pointer, so that it is not flattened into every loop.
cdef void (*move_window_out_of_line)(Window*, int64_t) noexcept nogil
move_window_out_of_line = move_window


cdef void space_rows(
    const char** rows, const char* row, int64_t stride, int64_t count
) noexcept nogil:
    cdef int64_t k
    for k in range(count):
        rows[k] = row
        row = beyond(row, stride)


cdef void gather_rows(
    Window* window, const Ids* indices, int64_t first, int64_t count, int64_t stride
) noexcept nogil:
    cdef int64_t limit = window.job.data.rows
    cdef const int64_t* wide = <const int64_t*>indices.data
    cdef const int32_t* narrow = <const int32_t*>indices.data
    cdef bint are_valid
    if indices.is_wide:
        are_valid = find_rows(wide + first, count, limit, window.data, stride, window.rows)
    else:
        are_valid = find_rows(narrow + first, count, limit, window.data, stride, window.rows)
    if not are_valid:
        raise_flag(&window.job.fault)


cdef void gather_weights(
    Window* window, real_t* weights, int64_t first, int64_t count
) noexcept nogil:
    cdef Ids members = window.job.runs.members
    cdef int64_t stride = window.job.weights.row_stride
    cdef int64_t limit = window.job.weights.rows
    cdef int64_t k, member
    for k in range(count):
        member = id_at(&members, first + k)
        member = member if is_within(member, limit) else 0
        weights[k] = (<const real_t*>(window.all_weights + member * stride))[0]
    window.weights = <const char*>weights
    window.weight_stride = sizeof(real_t)


cdef void find_channel_weights(Window* window, int64_t first, int64_t count) noexcept nogil:
    """Give each member the distance from its values to their weights: see `ChannelSum`."""
    cdef const FoldJob* job = window.job
    cdef int64_t* distances = <int64_t*>window.weight_buffer
    cdef const char* first_column
    cdef int64_t k, member
    for k in range(count):
        member = id_at(&job.runs.members, first + k)
        member = member if is_within(member, job.weights.rows) else 0
        first_column = job.data.data + (window.rows[k] - window.data)
        distances[k] = <uintptr_t>element(&job.weights, 0, member, 0) - <uintptr_t>first_column
    window.weights = <const char*>distances
    window.weight_stride = sizeof(int64_t)


cdef inline Destination destination(const Window* window, int64_t segment) noexcept nogil:
    """Where a segment's first column goes. A missing side has strides of 0, so it stays null."""
    cdef const FoldJob* job = window.job
    cdef Destination to
    to.out = window.out + segment * job.out.row_stride
    to.side = window.side + segment * job.side.row_stride
    to.side_is_double = job.side.type == FLOAT64
    to.empty = &job.empty[0]
    return to


cdef inline void write_empty_row(const Window* window, char* out) noexcept nogil:
    """For plain results, whose rows are contiguous."""
    cdef int64_t row_bytes = window.width * window.job.out.item_size
    while row_bytes > EMPTY_BYTES:
        move_bytes(out, window.job.empty, EMPTY_BYTES, window.streams)
        out += EMPTY_BYTES
        row_bytes -= EMPTY_BYTES
    move_bytes(out, window.job.empty, row_bytes, window.streams)

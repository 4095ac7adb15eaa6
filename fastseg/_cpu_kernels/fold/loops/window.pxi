# What a fold's loops see of a job: one tile of columns, and a window of members.
#
# fold/windows.pxi opens and moves it.

cdef enum:
    WINDOW_SLOTS = 512
    MOST_ROWS_AHEAD = 32
    NARROW_ROWS_AHEAD = 64  # for loops that read the indices themselves
    MOST_PADDED_ROWS = 6  # in a step of fold_padded.pxi
    SPARE_ROWS = MOST_ROWS_AHEAD + MOST_PADDED_ROWS
    GATHERED_BYTES_AHEAD = 8192
    BYTES_AHEAD_APART = 2048  # in each of four streams
    STREAM_BYTES = 2048  # the shortest row that the processor fetches well by itself
    MOST_LED_ROW_BYTES = 8192  # a batch of longer rows, and the next, would not stay in the cache
    LEAST_LED_BYTES = 20 * 1024 * 1024  # less is likely to be cached, and then a lead only costs
    LEAST_BYTES_APART = 64 * 1024  # of a range of rows, for its streams to be long enough
    LEAST_COLUMN_BYTES_APART = 512  # shorter segments cost too much to finish one by one
    # The rows that are folded in float32 before their sum joins a float64 total. Each may add
    # 2**-24 of the sum of magnitudes to the error, and the promise is 4e-6. That allows 67.
    ROWS_PER_BATCH = 64
    STRIPS_PER_BATCH = 32  # the same along a column, where the lanes are then summed too
    # Summing rounds of rows, and then the rounds, takes a dozen rounds within the same error.
    ROWS_PER_ROUND = 48
    # A value is rounded twice among its four rows, and then once by each sweep.
    SWEEPS_PER_BATCH = ROWS_PER_BATCH - 2
    MOST_EVEN_ROWS = 16  # beyond this, four narrow segments at a time are fetched too late
    TOTALS_BYTES = 32 * 1024
    EMPTY_BYTES = 64
    FAR_TABLE_BYTES = 4 * 1024 * 1024  # beyond this, rows in random order often miss every cache


cdef struct FoldJob:
    Recipe recipe
    Block data
    Block out
    Block side
    Block weights
    Runs runs
    int64_t slots  # in all: a task of `reduce` may have only its own offsets
    const char* data_end
    int64_t heads  # that have been joined into each row: see fold/heads.pxi
    const char* column_heads
    char empty[EMPTY_BYTES]  # the empty value, repeated
    bint is_zero_if_empty
    bint is_bare_sum  # whether it divides nothing and is 0 if empty, and so needs no counts
    bint is_plain  # whether results go from registers to the output, with no scalar last step
    bint writes_totals  # whether a sum's output has contiguous rows of its totals' own type
    bint streams  # whether plain results go past the cache
    bint reads_apart  # whether even narrow rows, or a column, are read in four streams if long
    bint sweeps  # whether all but the shortest segments go to fold_swept.pxi
    bint needs_positions
    int64_t vector_bytes  # of its loops: see `prefers_avx2`
    int64_t strip_bytes  # the longest row that is read in one pass
    int range_flags  # those that say that a sum in float32 must be done again in float64
    bint flags_nan  # whether the loops that are chosen for it are those of `FlaggingExtreme`
    int fault


cdef struct Window:
    FoldJob* job
    void (*move)(Window* window, int64_t first) noexcept nogil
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
    int64_t stream_lead  # for packed rows of several strips, how many bytes further

    int64_t first_slot
    int64_t stop_slot
    int64_t last_wanted  # the slot past which this task needs nothing
    const char* weights
    int64_t weight_stride
    Line _aligns_rows
    const char* rows[WINDOW_SLOTS + SPARE_ROWS]
    int64_t positions[WINDOW_SLOTS]
    bint fetches_weights
    const char* later_weights[WINDOW_SLOTS]  # to prefetch, one with each member
    # For weights, of which `HeadSum` takes a distance and up to a vector; or for swept states.
    Line buffer[9 * WINDOW_SLOTS >> 3]


cdef inline bint is_direct(const FoldJob* job) noexcept nogil:
    return not (job.runs.rows.data or job.runs.members.data or job.weights.data)


cdef inline bint has_packed_rows(const Block* block) noexcept nogil:
    return block.row_stride == block.width * block.item_size


cdef inline bint is_packed(const FoldJob* job) noexcept nogil:
    return is_direct(job) and has_packed_rows(&job.data)


cdef inline bint reads_columns_apart(const FoldJob* job) noexcept nogil:
    cdef bint are_long = job.runs.length * job.data.item_size >= LEAST_COLUMN_BYTES_APART
    return job.reads_apart and job.data.width == 1 and are_long


cdef inline int64_t reach(Window* window, int64_t first, int64_t stop) noexcept nogil:
    """Make the window cover some slots, and return the first one's place in it."""
    if stop > window.stop_slot:
        window.move(window, first)
    return first - window.first_slot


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
    fill_bytes(out, window.job.empty, row_bytes, window.streams)

# The loop for many wide rows, for plain unweighted folds.
#
# Strips take a little of each row in turn, which the processor fetches badly. So this loop keeps
# the states in memory, and *sweeps* them with four whole rows at a time, after a first sweep of the
# rows that are left over. Direct rows are read *apart*, in four streams, which a core fetches
# faster than one:
#
#     slots       0 1 | 2 3 | 4 5 | 6 7 | 8 9
#     direct      0 1,  2 4 6 8,  3 5 7 9
#     gathered    0 1,  2 3 4 5,  6 7 8 9
#
# A row's last vector starts early enough to end with it, but has a whole state of its own.

cdef struct Sweep:
    const char* rows[4]
    const char* later[4]  # to prefetch


cdef inline int64_t last_vector_at(Lanes* lanes, const Window* window) noexcept nogil:
    return (window.width - lanes.lanes()) * lanes.item_size()


cdef inline Sweep direct_sweep(const Window* window, int64_t slot, int64_t spacing) noexcept nogil:
    cdef Sweep sweep
    cdef int k
    for k in range(4):
        sweep.rows[k] = beyond(window.data, (slot + k * spacing) * window.row_stride)
        sweep.later[k] = beyond(sweep.rows[k], BYTES_AHEAD_APART)
    return sweep


cdef inline Sweep gathered_sweep(Window* window, int64_t slot, int64_t count) noexcept nogil:
    cdef const char** rows = window.rows + reach(window, slot, slot + count)
    cdef Sweep sweep
    cdef int k
    for k in range(4):
        sweep.rows[k] = rows[k]
        sweep.later[k] = rows[k + max(window.rows_ahead, 4)]
    return sweep


cdef inline void sweep_states(
    Lanes* lanes, Window* window, Sweep sweep, int count, bint is_fresh, bint fetches
) noexcept nogil:
    """The last three are constants."""
    cdef char* state = <char*>window.buffer
    cdef int64_t last = last_vector_at(lanes, window)
    cdef int64_t at = 0
    cdef int k
    while at < last:
        for k in range(count if fetches else 0):
            prefetch(beyond(sweep.later[k], at))
        lanes.sweep_state(state, sweep.rows, at, count, is_fresh)
        at += lanes.lanes() * lanes.item_size()
        state += lanes.state_size()
    for k in range(count if fetches else 0):
        prefetch(beyond(sweep.later[k], last))
        prefetch(beyond(sweep.later[k], last + lanes.lanes() * lanes.item_size() - 1))
    lanes.sweep_state(state, sweep.rows, last, count, is_fresh)


cdef inline void start_states(
    Lanes* lanes, Window* window, int64_t slot, int64_t count
) noexcept nogil:
    """From one to four rows."""
    cdef Sweep sweep = direct_sweep(window, slot, 1)
    cdef int64_t k
    if window.job.runs.rows.data:
        sweep = gathered_sweep(window, slot, count)
        for k in range(count):
            prefetch_span(sweep.later[k], window.width * lanes.item_size() + 63)
    if count == 1:
        sweep_states(lanes, window, sweep, 1, True, False)
    elif count == 2:
        sweep_states(lanes, window, sweep, 2, True, False)
    elif count == 3:
        sweep_states(lanes, window, sweep, 3, True, False)
    else:
        sweep_states(lanes, window, sweep, 4, True, False)


cdef inline void sweep_batch(
    Lanes* lanes, Window* window, int64_t slot, int64_t sweeps, int64_t first
) noexcept nogil:
    """Of some sweeps that begin at `slot`, do a batch from the `first` on."""
    cdef bint gathers = window.job.runs.rows.data != NULL
    cdef Sweep sweep
    cdef int64_t k
    for k in range(first, min(first + SWEEPS_PER_BATCH, sweeps)):
        if gathers:
            sweep = gathered_sweep(window, slot + 4 * k, 4)
        else:
            sweep = direct_sweep(window, slot + k, sweeps)
        if gathers or window.job.reads_apart:
            sweep_states(lanes, window, sweep, 4, False, True)
        else:
            sweep_states(lanes, window, sweep, 4, False, False)


cdef inline void move_states(
    Lanes* lanes, Window* window, char* totals, bint is_fresh
) noexcept nogil:
    """Into totals that are laid out as the states are, after which those start again."""
    cdef char* state = <char*>window.buffer
    cdef int64_t column = 0
    while column < window.width:
        lanes.load_states(1, state)
        lanes.save_strip(1, lanes.lanes(), totals + column * lanes.total_size(), is_fresh)
        lanes.start_strip()
        lanes.store_states(1, state)
        state += lanes.state_size()
        column += lanes.lanes()


cdef inline void close_last_totals(Lanes* lanes, int64_t width, char* totals) noexcept nogil:
    """Move those of the last vector back to the columns that it folded."""
    cdef char* last = totals + (width - lanes.lanes()) * lanes.total_size()
    cdef int64_t overlap = -width & (lanes.lanes() - 1)
    memmove(last, last + overlap * lanes.total_size(), lanes.lanes() * lanes.total_size())


cdef inline void write_states(
    Lanes* lanes, const Window* window, char* out, int64_t members
) noexcept nogil:
    cdef const char* state = <const char*>window.buffer
    cdef char* last = out + last_vector_at(lanes, window)
    while out < last:
        lanes.load_states(1, state)
        lanes.write_strip(1, lanes.lanes(), out, members, False)
        state += lanes.state_size()
        out += lanes.lanes() * lanes.item_size()
    lanes.load_states(1, state)
    lanes.write_strip(1, lanes.lanes(), last, members, False)


cdef void sweep_rows(
    Lanes* lanes, Window* window, int64_t slot, int64_t count, char* to, bint writes
) noexcept nogil:
    """Fold one or more rows into totals or, if they are one batch, perhaps into the output."""
    cdef int64_t sweeps = (count - 1) >> 2
    cdef int64_t left_over = count - 4 * sweeps
    cdef int64_t first = 0
    lanes.tune(&window.job.recipe)
    start_states(lanes, window, slot, left_over)
    while True:
        sweep_batch(lanes, window, slot + left_over, sweeps, first)
        if writes:
            write_states(lanes, window, to, count)
            return
        move_states(lanes, window, to, first == 0)
        first += SWEEPS_PER_BATCH
        if first >= sweeps:
            break
    close_last_totals(lanes, window.width, to)

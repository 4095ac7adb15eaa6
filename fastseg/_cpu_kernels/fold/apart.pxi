# Reading a long range of packed rows in several streams at once.
#
# From memory, one core fetches up to half as much again that way. So the range is cut into equal
# parts, and a window takes a row from each by turns. Any rows that are left over come last:
#
#     rows       0 1 2 | 3 4 5 | 6       with 2 streams
#     folded     0 3 1 4 2 5 6
#
# The streams must alternate within the loop. Turns of a whole short segment gain nothing, and nor
# does prefetching them. Columns are read apart by `fold_quarters` and `write_four_columns`.

cdef enum:
    STREAMS = 8


cdef bint prefers_reading_apart(const FoldJob* job, const Loops* loops) noexcept nogil:
    """It costs data in the cache a tenth more. Very wide rows are streams of their own."""
    return (
        is_packed(job)
        and loops.has_plain_result
        and job.data.width * job.data.item_size <= MOST_LED_ROW_BYTES
        and is_beyond_cache(job)
    )


cdef void move_apart(Window* window, int64_t first) noexcept nogil:
    cdef uint64_t length = window.last_wanted // STREAMS
    cdef uint64_t slot, row
    window.first_slot = first
    window.stop_slot = min(window.last_wanted, first + WINDOW_SLOTS)
    for slot in range(<uint64_t>first, <uint64_t>window.stop_slot):
        row = slot % STREAMS * length + slot // STREAMS if slot < STREAMS * length else slot
        window.rows[slot - first] = window.data + row * window.row_stride


cdef void accumulate_apart(
    const Loops* loops, Window* window, int64_t slot, int64_t stop_slot, char* totals
) noexcept nogil:
    """It borrows the window and puts it back, as another would not fit a small stack."""
    cdef const char* data = window.data
    cdef int64_t last_wanted = window.last_wanted
    window.move = move_apart
    window.data = data + slot * window.row_stride
    window.last_wanted = stop_slot - slot
    window.rows_ahead = window.stream_lead = 0
    # Each strip passes over a batch, so a stream stays in order only if it has one row there.
    if window.width > loops.usual_lanes:
        window.batch_rows = STREAMS
    reset_window(window)
    loops.accumulate_rows(window, 0, stop_slot - slot, totals)

    window.move = move_window
    window.data = data
    window.last_wanted = last_wanted
    choose_reach(window, window.width * window.job.data.item_size)
    reset_window(window)

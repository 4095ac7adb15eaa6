# Gathering very narrow rows into a buffer, one task's at a time, before they are folded.
#
# The copy has no branches to miss, so its cache misses overlap. The fold then sees a contiguous
# column, and can fill its vectors along that.

cdef enum:
    # Beyond this mean length, rows of 16 bytes are quicker to fold where they lie.
    MOST_PACKED_ROWS = 32


cdef struct Packing:
    Ids indices  # null if the rows are not packed
    int64_t table_stride
    char* buffers  # one per thread
    int64_t buffer_bytes


cdef void choose_packing(
    Packing* packing, FoldJob* job, const Loops* loops, int64_t slots
) noexcept:
    """If its rows are to be packed, make `job` describe them as they will be then."""
    cdef int64_t row_bytes = job.data.width * job.data.item_size
    packing.indices = ids_of(None)
    if job.runs.rows.data == NULL or not (job.is_plain and loops.neighbours):
        return
    if row_bytes in (4, 8) or (row_bytes == 16 and slots < MOST_PACKED_ROWS * job.runs.segments):
        packing.indices = job.runs.rows
        packing.table_stride = job.data.row_stride
        job.runs.rows = job.runs.members = ids_of(None)
        job.data.row_stride = row_bytes


cdef cnp.ndarray allot_buffers(Packing* packing, FoldJob* job, const Cuts* plan, int threads):
    cdef int64_t rows = 0
    cdef int64_t task
    for task in range(plan.row_tasks):
        rows = max(rows, plan.cuts[task + 1].slot - plan.cuts[task].slot)
    # The gap keeps prefetches out of the next thread's buffer. It must also hold the five vectors
    # that a loop reads past the end, or the last thread would take other loops, and get other bits.
    packing.buffer_bytes = divide_up(rows * job.data.row_stride + BYTES_AHEAD, 128) * 128
    cdef cnp.ndarray memory = new_scratch(threads * packing.buffer_bytes)
    packing.buffers = aligned(memory)
    job.data_end = packing.buffers + threads * packing.buffer_bytes
    return memory


cdef inline void copy_rows(
    const Window* window, Gathering rows, int64_t slot, char* to, int64_t stride, int64_t size
) noexcept nogil:
    cdef int64_t stop = window.last_wanted
    cdef int64_t k
    rows.stride = stride
    while slot + BATCH <= stop:
        prefetch(beyond(rows.indices, slot * rows.index_size + BYTES_AHEAD))
        if slot < rows.last_fetching:
            for k in range(BATCH):
                prefetch(unchecked_row(&rows, slot + NARROW_ROWS_AHEAD + k))
        for k in range(BATCH):
            copy_row(to + k * size, checked_row(window, &rows, slot + k), size)
        slot += BATCH
        to += BATCH * size
    for k in range(stop - slot):
        copy_row(to + k * size, checked_row(window, &rows, slot + k), size)


cdef inline void pack_rows(
    const Packing* packing, const Window* window, int index_size, int64_t slot, char* to
) noexcept nogil:
    cdef int64_t stride = packing.table_stride
    cdef Gathering rows = gathering_of(window, index_size, 0)
    rows.indices = packing.indices.data
    if rows.limit * window.row_stride > FAR_TABLE_BYTES:
        rows.last_fetching = packing.indices.size - NARROW_ROWS_AHEAD - BATCH
    # As a constant, the stride of a packed table takes no multiplication.
    if window.row_stride == stride == 4:
        copy_rows(window, rows, slot, to, 4, 4)
    elif window.row_stride == stride == 8:
        copy_rows(window, rows, slot, to, 8, 8)
    elif window.row_stride == 4:
        copy_rows(window, rows, slot, to, stride, 4)
    elif window.row_stride == 8:
        copy_rows(window, rows, slot, to, stride, 8)
    else:
        copy_rows(window, rows, slot, to, stride, 16)


cdef void pack_window(
    const Packing* packing, Window* window, int64_t first, int thread
) noexcept nogil:
    """Pack the window's rows from slot `first` on, and point it at them."""
    cdef char* to = packing.buffers + thread * packing.buffer_bytes
    cdef int64_t count = window.last_wanted - first
    if packing.indices.is_wide:
        pack_rows(packing, window, 8, first, to)
    else:
        pack_rows(packing, window, 4, first, to)
    # What an earlier task left here could overflow in a spare lane, and so change the bits.
    memset(to + count * window.row_stride, 0, widest_bytes)
    window.data = beyond(to, -first * window.row_stride)

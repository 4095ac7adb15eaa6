# Gathering very narrow rows into a buffer, one task's at a time, before they are folded.
#
# The copy has no branches to miss, so its cache misses overlap. The fold then sees a contiguous
# column, and can fill its vectors along that.

cdef struct Packing:
    Ids indices  # null if the rows are not packed
    int64_t table_stride
    char* buffers  # one per thread
    int64_t buffer_bytes


cdef void choose_packing(Packing* packing, FoldJob* job, const Loops* loops) noexcept:
    """If its rows are to be packed, make `job` describe them as they will be then."""
    cdef int64_t row_bytes = job.data.width * job.data.item_size
    packing.indices = ids_of(None)
    if job.runs.rows.data != NULL and job.is_plain and loops.neighbours:
        if row_bytes in (4, 8, 16):
            packing.indices = job.runs.rows
            packing.table_stride = job.data.row_stride
            job.runs.rows = job.runs.members = ids_of(None)
            job.data.row_stride = row_bytes


cdef cnp.ndarray allot_buffers(Packing* packing, FoldJob* job, const Cuts* plan, int threads):
    cdef int64_t rows = 0
    cdef int64_t task
    for task in range(plan.row_tasks):
        rows = max(rows, plan.cuts[task + 1].slot - plan.cuts[task].slot)
    # With room for the rows that `copy_rows` adds, and the strip that a loop may read past the end.
    packing.buffer_bytes = divide_up(rows * job.data.row_stride + 256, 128) * 128
    cdef cnp.ndarray memory = new_scratch(threads * packing.buffer_bytes)
    packing.buffers = aligned(memory)
    job.data_end = packing.buffers + threads * packing.buffer_bytes
    return memory


cdef inline void copy_rows(
    const char* const* rows, int64_t count, char* buffer, int64_t row_bytes, const char* upcoming,
    int64_t index_bytes,
) noexcept nogil:
    """Copy eight rows at a time, even past `count`, and fetch the next indices meanwhile."""
    cdef int64_t k, row
    for k in range(0, count, 8):
        prefetch(beyond(upcoming, k * index_bytes))
        for row in range(8):
            copy_row(buffer + (k + row) * row_bytes, rows[k + row], row_bytes)


cdef void pack_window(
    const Packing* packing, Window* window, int64_t first, int thread
) noexcept nogil:
    """Pack the window's rows from slot `first` on, and point it at them."""
    cdef int64_t row_bytes = window.row_stride
    cdef int64_t index_bytes = 8 if packing.indices.is_wide else 4
    cdef char* to = packing.buffers + thread * packing.buffer_bytes
    cdef const char* slot_zero = beyond(to, -first * row_bytes)
    cdef const char* upcoming
    cdef int64_t count, k
    while first < window.last_wanted:
        count = min(window.last_wanted - first, WINDOW_SLOTS)
        gather_rows(window, &packing.indices, first, count, packing.table_stride)
        for k in range(7):
            window.rows[count + k] = window.data
        first += count
        upcoming = beyond(packing.indices.data, first * index_bytes)
        if row_bytes == 4:
            copy_rows(window.rows, count, to, 4, upcoming, index_bytes)
        elif row_bytes == 8:
            copy_rows(window.rows, count, to, 8, upcoming, index_bytes)
        else:
            copy_rows(window.rows, count, to, 16, upcoming, index_bytes)
        to += count * row_bytes
    window.data = slot_zero

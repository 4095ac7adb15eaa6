# Filling one table of scatter.pxi with a range of members.

cdef enum:
    MEMBERS_PER_LOOK = 2048  # at the flag for NaN
    IDS_PER_COLUMN_BATCH = 2 * IDS_PER_BATCH  # which is how far `clean_ids` fetches ahead
    COPIES = 8
    MOST_COPIED_ROWS = 16
    LEAST_COPIED_MEMBERS = 1024


cdef inline void read_segments(
    ScatterJob* job, int64_t first, int64_t count, int32_t* segments
) noexcept nogil:
    if not clean_ids(&job.ids, first, count, job.segments, segments):
        raise_flag(&job.fold.fault)


cdef int64_t stop_of_packed_rows(
    const ScatterJob* job, const Loops* loops, const Window* window
) noexcept nogil:
    """The first member that `scatter_packed_rows` can't take, since it reads ahead."""
    cdef int64_t room = job.fold.data_end - window.data - job.fold.vector_bytes
    if not (loops.scatter_packed_rows and is_packed(&job.fold)):
        return 0
    return min(room // window.row_stride, job.ids.size - CELLS_AHEAD)


cdef void fill_by_rows(
    ScatterJob* job, const Loops* loops, int64_t outer, int64_t first, int64_t stop, Table table
) noexcept nogil:
    """Valid int32 ids of packed rows are read in place. All others are first cleaned."""
    cdef int32_t segments[WINDOW_SLOTS + CELLS_AHEAD]
    cdef const int32_t* ids = <const int32_t*>job.ids.data
    cdef Window window
    cdef int64_t count, known, packed
    open_window(&window, &job.fold, outer, 0, job.fold.data.width, stop)
    cdef int64_t packed_stop = min(stop_of_packed_rows(job, loops, &window), stop)
    if not job.fold.runs.rows.data:
        window.rows_ahead = clamp(BYTES_AHEAD // job.row_bytes, 8, MOST_ROWS_AHEAD)
    while first < stop:
        if first < packed_stop and not job.ids.is_wide:
            first += loops.scatter_packed_rows(
                &window, first, ids + first, packed_stop - first, job.segments, table
            )
        count = min(stop - first, WINDOW_SLOTS)
        known = min(stop - first, count + CELLS_AHEAD)
        read_segments(job, first, known, segments)
        memset(segments + known, 0, (count + CELLS_AHEAD - known) * sizeof(int32_t))
        packed = clamp(packed_stop - first, 0, count)
        if packed:
            packed = loops.scatter_packed_rows(
                &window, first, segments, packed, job.segments + 1, table
            )
        if packed < count:
            loops.scatter_window(&window, first + packed, segments + packed, count - packed, table)
        first += count


cdef inline Column column_of(const Block* data, const int32_t* cells) noexcept nogil:
    """Its values and its size are still to be set."""
    cdef int64_t ahead = BYTES_AHEAD if data.width == 1 else IDS_PER_BATCH * data.row_stride
    return Column(<const char*>cells, sizeof(int32_t), NULL, data.row_stride, ahead, 0, 0, False)


cdef inline void drop_nans_from(
    const ScatterJob* job, int64_t first, Column* column, double* numbers
) noexcept nogil:
    """The column's values are then a copy, in `numbers`."""
    drop_nans(&job.fold.data, first, column.size, job.segments, <int32_t*>column.cells, numbers)
    column.values = <const char*>numbers
    column.value_stride = job.fold.data.item_size


cdef void fill_by_columns(
    ScatterJob* job, const Loops* loops, int64_t outer, int64_t first, int64_t stop, Table table
) noexcept nogil:
    cdef const Block* data = &job.fold.data
    cdef int32_t width = data.width
    cdef int32_t cells[IDS_PER_COLUMN_BATCH]
    cdef double numbers[IDS_PER_COLUMN_BATCH]
    cdef int64_t most = IDS_PER_COLUMN_BATCH if width == 1 else IDS_PER_BATCH
    cdef Table own = table if width == 1 else Table(NULL, 0, 0, NULL, NULL, 0, NULL)
    cdef Column column = column_of(data, cells)
    cdef int64_t k, segment
    while first < stop:
        column.size = min(stop - first, most)
        column.first_position = first
        read_segments(job, first, column.size, cells)
        if width > 1:
            for k in range(column.size):
                segment = cells[k]
                note_members(table, &segment, 1)
                cells[k] *= width
        for k in range(width):
            column.values = element(data, outer, first, k)
            if job.drops_nan:
                drop_nans_from(job, first, &column, numbers)
            own.totals = table.totals + k * job.loops.total_size
            loops.scatter_column(&job.fold.recipe, &column, &own)
        first += column.size


cdef void fill_by_copies(
    ScatterJob* job, const Loops* loops, int64_t outer, int64_t first, int64_t stop, Table table
) noexcept nogil:
    """For a plain column and few segments, where most members would wait for a recent store.

    So the members go by turns to several copies of the table, which are merged at the end.
    """
    cdef int32_t rows = table.segments + 1
    cdef int64_t row_totals = 1 + job.counts_in_lane
    cdef int64_t totals[2 * COPIES * MOST_COPIED_ROWS]
    cdef int64_t counts[COPIES * MOST_COPIED_ROWS]
    cdef int32_t cells[IDS_PER_COLUMN_BATCH]
    cdef double numbers[IDS_PER_COLUMN_BATCH]
    cdef Table copies = Table(<char*>totals, COPIES * rows, table.row_bytes, NULL, NULL, 0, NULL)
    cdef Column column = column_of(&job.fold.data, cells)
    cdef int32_t k, copy
    copies.counts = &counts[0] if table.counts else NULL
    copies.marks = <uint8_t*>counts if table.marks else NULL
    copies.count_at = table.count_at
    loops.start(copies.totals, copies.segments * row_totals)
    memset(counts, 0, copies.segments * job.count_bytes)
    while first < stop:
        column.size = min(stop - first, IDS_PER_COLUMN_BATCH)
        column.values = element(&job.fold.data, outer, first, 0)
        read_segments(job, first, column.size, cells)
        if job.drops_nan:
            drop_nans_from(job, first, &column, numbers)
        for k in range(column.size // COPIES):
            for copy in range(COPIES):
                cells[k * COPIES + copy] += copy * rows
        loops.scatter_column(&job.fold.recipe, &column, &copies)
        first += column.size
    for copy in range(COPIES):
        loops.merge(table.totals, from_row(copies, copy * rows).totals, table.segments * row_totals)
        merge_notes(table, from_row(copies, copy * rows))


cdef void fill_with(
    ScatterJob* job, const Loops* loops, int64_t outer, int64_t first, int64_t stop, Table table
) noexcept nogil:
    cdef bint are_few = table.segments < MOST_COPIED_ROWS and stop - first >= LEAST_COPIED_MEMBERS
    if not is_direct(&job.fold) or (job.fold.data.width > 1 and loops.has_plain_result):
        fill_by_rows(job, loops, outer, first, stop, table)
    elif are_few and loops.has_plain_result:
        fill_by_copies(job, loops, outer, first, stop, table)
    else:
        fill_by_columns(job, loops, outer, first, stop, table)


cdef void fill_with_extremes(
    ScatterJob* job, int64_t outer, int64_t first, int64_t stop, Table table
) noexcept nogil:
    """From the first stretch with NaN on, use loops that keep it. No extreme minds a repeat."""
    cdef Loops keeping
    while first < stop:
        fill_with(job, &job.loops, outer, first, min(first + MEMBERS_PER_LOOK, stop), table)
        if take_flags(INVALID):
            keeping = loops_that_keep_nan(&job.fold)
            fill_with(job, &keeping, outer, first, stop, table)
            return
        first += MEMBERS_PER_LOOK


cdef void fill_table(
    ScatterJob* job, int64_t outer, int64_t first, int64_t stop, Table table
) noexcept nogil:
    take_flags(job.fold.range_flags | INVALID)
    start_table(job, table)
    if job.fold.flags_nan:
        fill_with_extremes(job, outer, first, stop, table)
    else:
        fill_with(job, &job.loops, outer, first, stop, table)
    if take_flags(job.fold.range_flags):
        raise_flag(&job.left_range)

# Scattering by ranges, as in range_scatter.pxi, with the output itself as the table.
#
# With few members per segment, a table costs more to start and to copy out than to fill. And these
# rows have no padding and no wider type, so more of them fit the cache. The scratch table keeps the
# marks, and the totals and counts of the few segments that reach a batch of members.

cdef inline bint fits_in_place(const ScatterJob* job) noexcept nogil:
    cdef const FoldJob* fold = &job.fold
    return (
        job.loops.scatter_in_place != NULL
        and fold.is_plain
        and can_use_ranges(&fold.data, fold.data.width)
        and has_packed_rows(&fold.out)
        and fold.data.item_size < fold.out.row_stride <= MOST_IN_PLACE_BYTES
        and max(job.ids.size, fold.data.rows) <= INT32_MAX
    )


cdef bint in_place_beats_sorting(
    const Block* data, double width, int64_t members, int64_t segments, bint is_one_off_sum
) noexcept nogil:
    cdef double row_bytes = width * data.item_size
    if data.type not in (FLOAT32, FLOAT64) or not can_use_ranges(data, <int64_t>width):
        return False
    # A sort writes a large, mostly empty output once, and past the cache.
    if 2 * members < segments and row_bytes * segments > STREAMED_BYTES:
        return False
    # Wider rows gain only in a sum, which needs no last pass, if no later fold could reuse the
    # order. The limit is below `most_members_in_place`, so that they do go in place.
    if is_one_off_sum and members < 5 * segments:
        return row_bytes <= MOST_IN_PLACE_BYTES
    return row_bytes <= MOST_IN_PLACE_BYTES // 2


cdef int64_t most_members_in_place(const ScatterJob* job) noexcept nogil:
    """Per segment. Beyond it two whole tables win, as each thread reads only half of the data."""
    cdef int64_t out_row_bytes = job.fold.out.row_stride
    cdef int64_t filled_row_bytes = job.row_bytes >> job.has_partials
    if job.segments * filled_row_bytes > FAR_DATA_BYTES:
        return 12
    if out_row_bytes > 64 or 2 * job.segments * out_row_bytes > FAR_DATA_BYTES:
        return 8
    if out_row_bytes > 32:
        return 6
    cdef bint are_tables_near = 2 * job.segments * job.row_bytes <= FAR_DATA_BYTES
    return 2 if job.row_bytes <= (16 if are_tables_near else 8) else 3


cdef bint prefers_in_place(const ScatterJob* job) noexcept nogil:
    if 2 * job.table_bytes > room_for_tables(job):
        return True
    return job.ids.size < most_members_in_place(job) * job.segments


cdef Table start_in_place(ScatterJob* job, int thread, int64_t first, int64_t stop) noexcept nogil:
    cdef int64_t row_bytes = job.fold.out.row_stride
    cdef char* totals = job.memory + thread * job.table_bytes
    cdef Table table = Table(totals, stop - first, 2 * row_bytes, NULL, NULL, 0, NULL)
    table.counts = <int64_t*>(totals + job.counts_offset)
    table.marks = <uint8_t*>(totals + job.marks_offset)
    table.partials = job.fold.out.data + first * row_bytes
    memset(table.marks, 0, table.segments)
    if job.loops.has_partials:
        memset(table.partials, 0, table.segments * row_bytes)
    else:
        job.loops.start(table.partials, table.segments * job.fold.data.width)
    return table


cdef void gather_kept(FoldJob* job, int32_t* members, int64_t count) noexcept nogil:
    """Replace each member by its row."""
    cdef int64_t k, row
    for k in range(count):
        row = id_at(&job.runs.rows, members[k])
        if is_rare(not is_within(row, job.data.rows)):
            raise_flag(&job.fault)
            row = 0
        members[k] = row


cdef void in_place_task(void* shared, int64_t index, int thread) noexcept nogil:
    cdef ScatterJob* job = (<RangesJob*>shared).scatter
    cdef int64_t ranges = (<RangesJob*>shared).ranges
    cdef int64_t first = split_at(job.segments, ranges, index)
    cdef Table table = start_in_place(job, thread, first, split_at(job.segments, ranges, index + 1))
    cdef ScatterInPlace fold = job.loops.scatter_in_place
    cdef Kept kept
    cdef int32_t* rows = <int32_t*>kept.items
    cdef int64_t count, held
    start_keeping(&kept, first, table.segments)
    take_flags(job.fold.range_flags | INVALID)
    while kept.next_member < job.ids.size:
        held = kept.count
        keep_window(job, &kept)
        if job.fold.runs.rows.data:
            gather_kept(&job.fold, rows + held, kept.count - held)
        if kept.next_member >= job.ids.size:
            memset(kept.cells + kept.count, 0, CELLS_AHEAD * sizeof(int32_t))
            memset(rows + kept.count, 0, CELLS_AHEAD * sizeof(int32_t))
            kept.count += CELLS_AHEAD
        # The last few are only fetched, and are folded with the next window.
        count = kept.count - CELLS_AHEAD
        fold(&job.fold, kept.cells, rows, count, table)
        # The loops that keep NaN raise the flag too, but need no second try.
        if job.fold.flags_nan and fold == job.loops.scatter_in_place and take_flags(INVALID):
            fold = loops_that_keep_nan(&job.fold).scatter_in_place
            fold(&job.fold, kept.cells, rows, count, table)
        memmove(kept.cells, kept.cells + count, CELLS_AHEAD * sizeof(int32_t))
        memmove(rows, rows + count, CELLS_AHEAD * sizeof(int32_t))
        kept.count = CELLS_AHEAD
    if take_flags(job.fold.range_flags):
        raise_flag(&job.left_range)
    job.loops.finish_unpadded(&job.fold, table, table.partials, table.partials)


cdef int scatter_into_output(ScatterJob* scatter) except -1:
    cdef double out_bytes = bytes_of(&scatter.fold.out, scatter.segments)
    cdef double work = bytes_of(&scatter.fold.data, scatter.ids.size) + out_bytes
    cdef int threads = min(threads_for(work), scatter.segments)
    cdef RangesJob job = RangesJob(scatter, ranges_for(scatter, <int64_t>out_bytes, threads))
    cdef int64_t segments = divide_up(scatter.segments, job.ranges)
    note_path("scatter in place", True)
    # An ordinary table with counts, and then the marks. After an overflow, it serves `range_task`.
    scatter.has_partials = scatter.counts_in_lane = False
    scatter.count_bytes = sizeof(int64_t)
    scatter.tables = 1
    size_tables(scatter, segments)
    scatter.table_bytes += divide_up(segments, 128) * 128
    cdef cnp.ndarray tables = new_scratch(<double>threads * scatter.table_bytes)
    scatter.memory = aligned(tables)
    scatter.left_range = False
    run_on_threads(in_place_task, &job, job.ranges, threads, work)
    if scatter.left_range:
        run_on_threads(range_task, &job, job.ranges, threads, work)
    return 0

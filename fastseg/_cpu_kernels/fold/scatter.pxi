# The `scatter` primitive: stream narrow rows into tables of totals, with no sort.
#
# The members are cut into a few tasks, by the shapes alone, and each task fills a private table.
# The tables are then merged in order. A table has a spare last row for dropped members.
# Where a second table would cost more than it saves, range_scatter.pxi shares out the first,
# or in_place_scatter.pxi the output itself.
# Most float32 sums of rows first go into partial sums: see loops/partial_sums.pxi.

cdef enum:
    MERGED_BYTES = 16 * 1024  # of a table, at a time
    MOST_UNMOVED_MEMBERS = 56  # on average per segment and table, for few partial sums to move


cdef struct ScatterJob:
    FoldJob fold
    Loops loops
    Ids ids
    int64_t segments
    int64_t count_bytes  # per segment, after a table's totals: 8 for counts, 1 for marks, or 0
    bint counts_in_lane  # instead, as one more column of totals
    bint has_partials
    bint drops_nan  # see runtime/nans.pxi
    bint is_far  # whether far_scatter.pxi may, in which case its tables start at whole tasks
    int left_range  # whether a partial sum has overflowed or underflowed
    int64_t outer  # the current outer slice, when all threads work on the same one
    int64_t tables
    char* memory
    int64_t row_bytes
    int64_t table_bytes
    int64_t counts_offset
    int64_t marks_offset
    int64_t partials_offset


cdef int64_t padded(const ScatterJob* job, int64_t row_bytes) noexcept nogil:
    """Rows of totals are whole vectors, since a load that overlaps two recent stores must wait."""
    cdef int64_t unit = 16 if row_bytes <= 16 else 32 if row_bytes <= 32 else 64
    if row_bytes == 8 and job.loops.total_size == 4:
        return 8  # two columns, which have a step of their own
    unit = min(unit, job.fold.vector_bytes)
    return divide_up(row_bytes, unit) * unit


cdef void size_tables(ScatterJob* job, int64_t segments) noexcept nogil:
    cdef int64_t columns = job.fold.data.width + job.counts_in_lane
    cdef int64_t pair_bytes = 2 * job.fold.vector_bytes
    job.row_bytes = columns * job.loops.total_size
    if job.has_partials and job.row_bytes <= 32:
        job.row_bytes = 32
    elif job.has_partials:
        job.row_bytes = divide_up(job.row_bytes, pair_bytes) * pair_bytes
    elif job.loops.has_plain_result and columns > 1:
        job.row_bytes = padded(job, job.row_bytes)
    cdef int64_t totals_bytes = (segments + 1) * job.row_bytes + widest_bytes
    job.counts_offset = divide_up(totals_bytes, 128) * 128
    job.table_bytes = job.counts_offset + divide_up((segments + 1) * job.count_bytes, 128) * 128
    job.marks_offset = job.table_bytes
    if job.has_partials:
        job.partials_offset = job.marks_offset + divide_up(segments + 1, 128) * 128
        job.table_bytes = job.partials_offset + divide_up(totals_bytes, 256) * 128
    job.table_bytes += BYTES_BETWEEN_THREADS


cdef inline Table table_at(const ScatterJob* job, int64_t index, int64_t segments) noexcept nogil:
    cdef char* totals = job.memory + index * job.table_bytes
    cdef Table table = Table(totals, segments, job.row_bytes, NULL, NULL, 0, NULL)
    if job.counts_in_lane:
        table.count_at = job.fold.data.width * job.loops.total_size
    elif job.count_bytes == 1:
        table.marks = <uint8_t*>(totals + job.counts_offset)
    elif job.count_bytes:
        table.counts = <int64_t*>(totals + job.counts_offset)
    if job.has_partials:
        table.marks = <uint8_t*>(totals + job.marks_offset)
        table.partials = totals + job.partials_offset
    return table


cdef void start_table(const ScatterJob* job, Table table) noexcept nogil:
    cdef int64_t rows = table.segments + 1
    cdef int64_t partial_bytes = table.row_bytes // 2
    if not table.partials:
        memset(table.totals + job.counts_offset, 0, rows * job.count_bytes)
        job.loops.start(table.totals, rows * table.row_bytes // job.loops.total_size)
        return
    memset(table.marks, 0, rows)
    memset(table.partials, 0, table.segments * partial_bytes)
    # Dropped members are added to NaN, so that their sum raises no flag of an overflow.
    memset(table.partials + table.segments * partial_bytes, 0xff, partial_bytes)


cdef inline int64_t rows_per_merge(const ScatterJob* job) noexcept nogil:
    return max(MERGED_BYTES // job.row_bytes, 1)


cdef void merge_notes(Table table, Table later) noexcept nogil:
    cdef int64_t k
    for k in range(table.segments if table.counts else 0):
        table.counts[k] += later.counts[k]
    for k in range(table.segments if table.marks else 0):
        table.marks[k] |= later.marks[k]


cdef inline bint has_unpadded_narrow_rows(const ScatterJob* job) noexcept nogil:
    """Whether `finish_unpadded` can take its tables, and so several rows at a time."""
    cdef bint is_unpadded = job.row_bytes == job.fold.out.row_stride
    return is_unpadded and job.fold.vector_bytes % job.row_bytes == 0 and fits_in_place(job)


cdef void merge_and_write(
    ScatterJob* job, int64_t outer, int64_t first_table, int64_t first, int64_t count,
    int64_t segment,
) noexcept nogil:
    """Take `count` rows of every table, from row `first` on, which belongs to `segment`."""
    cdef int64_t width = job.row_bytes // job.loops.total_size
    cdef Table table = from_row(table_at(job, first_table, count), first)
    cdef Line settled[(MERGED_BYTES + 64) >> 6]
    cdef Table later
    cdef Window window
    cdef int64_t index
    if job.has_partials:
        job.loops.settle(table, <char*>settled, True)
        table.totals = <char*>settled
        table.marks = NULL
    for index in range(first_table + 1, first_table + job.tables):
        later = from_row(table_at(job, index, count), first)
        if job.has_partials:
            job.loops.settle(later, table.totals, False)
        else:
            job.loops.merge(table.totals, later.totals, count * width)
        merge_notes(table, later)
    if table.marks and has_unpadded_narrow_rows(job):
        job.loops.finish_unpadded(
            &job.fold, table, table.totals, element(&job.fold.out, 0, segment, 0)
        )
        return
    open_window(&window, &job.fold, outer, 0, job.fold.data.width, 0)
    job.loops.finish(&window, table, segment)


cdef bint mostly_has_unmoved_rows(const ScatterJob* job) noexcept nogil:
    """Whether `write_partials` suits. Adding more than two tables would pass the error bound."""
    return (
        job.has_partials
        and job.tables <= 2
        and job.ids.size < MOST_UNMOVED_MEMBERS * job.tables * job.segments
        and job.fold.is_plain
        and has_packed_rows(&job.fold.out)
    )


cdef void write_from_partials(
    ScatterJob* job, int64_t outer, int64_t first_table, int64_t first, int64_t stop
) noexcept nogil:
    cdef int64_t later = job.table_bytes if job.tables > 1 else 0
    # The last rows go the other way, which spills into no other task's.
    cdef int64_t spilling = stop - max((job.loops.lanes - 1) // job.fold.data.width, 1)
    cdef Window window
    cdef Table table
    open_window(&window, &job.fold, outer, 0, job.fold.data.width, 0)
    take_flags(job.fold.range_flags)
    while first < stop:
        table = from_row(table_at(job, first_table, max(spilling - first, 0)), first)
        first += job.loops.write_partials(&window, table, later, first)
        if take_flags(job.fold.range_flags):
            raise_flag(&job.left_range)
        merge_and_write(job, outer, first_table, first, 1, first)
        take_flags(job.fold.range_flags)
        first += 1


cdef void merge_some(
    ScatterJob* job, int64_t outer, int64_t first_table, int64_t merge
) noexcept nogil:
    cdef int64_t first = merge * rows_per_merge(job)
    cdef int64_t count = min(rows_per_merge(job), job.segments - first)
    if mostly_has_unmoved_rows(job):
        write_from_partials(job, outer, first_table, first, first + count)
    else:
        merge_and_write(job, outer, first_table, first, count, first)


cdef inline int64_t first_member(const ScatterJob* job, int64_t table) noexcept nogil:
    cdef int64_t unit = MEMBERS_PER_TASK if job.is_far else 1
    return min(split_at(divide_up(job.ids.size, unit), job.tables, table) * unit, job.ids.size)


cdef void fill_task(void* shared, int64_t index, int _thread) noexcept nogil:
    cdef ScatterJob* job = <ScatterJob*>shared
    cdef int64_t first = first_member(job, index)
    cdef int64_t stop = first_member(job, index + 1)
    fill_table(job, job.outer, first, stop, table_at(job, index, job.segments))


cdef void merge_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef ScatterJob* job = <ScatterJob*>shared
    merge_some(job, job.outer, 0, task)


cdef void whole_slice_task(void* shared, int64_t outer, int thread) noexcept nogil:
    cdef ScatterJob* job = <ScatterJob*>shared
    cdef int64_t merge
    fill_table(job, outer, 0, job.ids.size, table_at(job, thread, job.segments))
    for merge in range(divide_up(job.segments, rows_per_merge(job))):
        merge_some(job, outer, thread, merge)


cdef int scatter_into_tables(ScatterJob* job) except -1:
    cdef const Block* block = &job.fold.data
    note_path("several tables", job.tables > 1)
    cdef double table_work = <double>job.tables * job.table_bytes
    cdef double slice_work = job.ids.size * (block.width * block.item_size + 8.0) + table_work
    cdef int threads = 1
    if job.tables == 1:
        threads = min(threads_for(block.outer * slice_work), block.outer)
    cdef cnp.ndarray memory = new_scratch(threads * table_work)
    job.memory = aligned(memory)
    job.left_range = False
    fill_and_merge(job, threads, slice_work)
    if job.has_partials and job.left_range:
        # The same memory serves, so nothing can fail now that the output has been written.
        job.has_partials = False
        size_tables(job, job.segments)
        fill_and_merge(job, threads, slice_work)
    return 0


cdef int fill_and_merge(ScatterJob* job, int threads, double slice_work) except -1:
    cdef int64_t outers = job.fold.data.outer
    cdef int64_t merges = divide_up(job.segments, rows_per_merge(job))
    cdef double merge_work = <double>job.tables * job.table_bytes
    cdef int64_t outer
    if job.tables == 1:
        return run_on_threads(whole_slice_task, job, outers, threads, outers * slice_work)
    for outer in range(outers):
        job.outer = outer
        run_and_merge(fill_task, merge_task, job, job.tables, merges, slice_work, merge_work)
    return 0


cpdef bint scatter(
    recipe, cnp.ndarray data, cnp.ndarray ids, cnp.ndarray rows, cnp.ndarray out,
    cnp.ndarray weights=None, cnp.ndarray side=None,
):
    cdef ScatterJob job
    if not cnp.PyArray_SIZE(out):
        return False
    job.ids = ids_of(ids)
    if not block_of(data).rows:
        job.ids.size = 0  # with no rows to gather, any members are dropped ones
    job.segments = block_of(out).rows
    job.fold.runs = Runs(NULL, job.ids.size, 1, ids_of(None), ids_of(rows))
    job.drops_nan = rows is None and weights is None and can_drop_nan(<tuple>recipe, data, side)
    note_path("dropped NaN", job.drops_nan)
    if job.drops_nan:
        recipe = (recipe[0], recipe[1], recipe[2], False, recipe[4])
    data = prepare_fold(
        &job.fold, &job.loops, <tuple>recipe, data, out, weights, side, job.ids.size, False
    )
    lay_out_tables(&job, prefers_partials(&job))
    # Partial sums have no ranges, so a second thread needs room for a second table.
    if job.has_partials and 2 * job.table_bytes > room_for_tables(&job):
        lay_out_tables(&job, False)
    cdef bint may_be_in_place = fits_in_place(&job)
    if may_be_in_place and prefers_in_place(&job):
        scatter_into_output(&job)
        return job.fold.fault
    note_path("partial sums", job.has_partials)
    note_path("counts in a lane", job.counts_in_lane)
    job.is_far = is_far_column(&job)
    cdef bint by_ranges = not may_be_in_place and prefers_ranges(&job)
    job.tables = 1 if by_ranges else tables_for(&job)
    if job.is_far and prefers_buckets(&job, 2 if by_ranges else job.tables):
        scatter_by_buckets(&job)
    elif by_ranges:
        scatter_by_ranges(&job)
    else:
        scatter_into_tables(&job)
    return job.fold.fault

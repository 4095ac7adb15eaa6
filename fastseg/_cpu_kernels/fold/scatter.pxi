# The `scatter` primitive: stream narrow rows into tables of totals, with no sort.
#
# The members are cut into a few tasks, by the shapes alone, and each task fills a private table.
# The tables are then merged in order. A table has a spare last row for dropped members.
# Where a second table would cost more than it saves, range_scatter.pxi shares out the first.
#
# A float32 sum's totals are twice as wide as its data, which doubles the work and the cache that a
# row takes. So members of all but narrow rows and small segments go into a row of *partial* sums,
# of the narrow type. That moves into the totals after each ROWS_PER_BATCH members of its segment.
# A row of totals is not touched before then, and the merge *settles* what is left in both.

cdef enum:
    MOST_TABLES = 64
    LEAST_BYTES_PER_TABLE = 128 * 1024  # of its members' rows and ids
    # With this many outer slices, each thread takes whole ones.
    OUTERS_FOR_ALL_THREADS = 16
    MERGED_BYTES = 16 * 1024  # of a table, at a time
    MOST_SCATTERED_COLUMNS = 512
    LEAST_MEMBERS_PER_PARTIAL = 5
    MOST_TABLE_BYTES = 48 * 1024 * 1024
    # Gathering rows is much slower from data that no cache holds. This is not the machine's own
    # size, which would make a result's last bits depend on the core that a process started on.
    FAR_DATA_BYTES = 12 * 1024 * 1024
    TABLE_BYTES_PER_MEMBER = 24  # that are started and merged while a member is sorted


cdef struct ScatterJob:
    FoldJob fold
    Loops loops
    Ids ids
    int64_t segments
    int64_t count_bytes  # per segment, after a table's totals: 8 for counts, 1 for marks, or 0
    bint counts_in_lane  # instead, as one more column of totals
    bint has_partials
    bint is_far  # whether far_scatter.pxi may, in which case its tables start at whole tasks
    int left_range  # whether a partial sum has overflowed or underflowed
    int64_t outer  # the current outer slice, when all threads work on the same one
    int64_t tables
    char* memory
    int64_t row_bytes
    int64_t table_bytes
    int64_t counts_offset
    int64_t partials_offset


cdef int64_t padded(const ScatterJob* job, int64_t row_bytes) noexcept nogil:
    """Rows of totals are whole vectors, since a load that overlaps two recent stores must wait."""
    cdef int64_t unit = 16 if row_bytes <= 16 else 32 if row_bytes <= 32 else 64
    unit = min(unit, job.fold.vector_bytes)
    return divide_up(row_bytes, unit) * unit


cdef void size_tables(ScatterJob* job, int64_t segments) noexcept nogil:
    cdef int64_t columns = job.fold.data.width + job.counts_in_lane
    cdef int64_t pair_bytes = 2 * job.fold.vector_bytes
    job.row_bytes = columns * job.loops.total_size
    if job.has_partials:
        job.row_bytes = divide_up(job.row_bytes, pair_bytes) * pair_bytes
    elif job.loops.has_plain_result and columns > 1:
        job.row_bytes = padded(job, job.row_bytes)
    cdef int64_t totals_bytes = (segments + 1) * job.row_bytes + VECTOR_BYTES
    job.counts_offset = divide_up(totals_bytes, 128) * 128
    job.partials_offset = job.counts_offset + divide_up((segments + 1) * job.count_bytes, 128) * 128
    job.table_bytes = job.partials_offset + job.has_partials * divide_up(totals_bytes, 256) * 128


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
        table.partials = totals + job.partials_offset
    return table


cdef void start_table(const ScatterJob* job, Table table) noexcept nogil:
    cdef int64_t rows = table.segments + 1
    cdef int64_t partial_bytes = table.row_bytes // 2
    memset(table.totals + job.counts_offset, 0, rows * job.count_bytes)
    if not table.partials:
        job.loops.start(table.totals, rows * table.row_bytes // job.loops.total_size)
        return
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
    for index in range(first_table + 1, first_table + job.tables):
        later = from_row(table_at(job, index, count), first)
        if job.has_partials:
            job.loops.settle(later, table.totals, False)
        else:
            job.loops.merge(table.totals, later.totals, count * width)
        merge_notes(table, later)
    open_window(&window, &job.fold, outer, 0, job.fold.data.width, 0)
    job.loops.finish(&window, table, segment)


cdef void merge_some(
    ScatterJob* job, int64_t outer, int64_t first_table, int64_t merge
) noexcept nogil:
    cdef int64_t first = merge * rows_per_merge(job)
    cdef int64_t count = min(rows_per_merge(job), job.segments - first)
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


cdef int64_t tables_for(const ScatterJob* job) noexcept nogil:
    """The number of tables: a power of two, small enough that filling them dominates the cost."""
    cdef int64_t members = job.ids.size
    cdef double work = members * (job.fold.data.width * job.fold.data.item_size + 8.0)
    cdef double most_bytes = max(16.0 * members, MOST_TABLE_BYTES)
    cdef int64_t tables = 1
    # In each table. A second thread repays its table much sooner than further ones do.
    cdef double members_per_segment = 2 if job.fold.data.width == 1 else 0.75
    if job.fold.data.outer >= OUTERS_FOR_ALL_THREADS:
        return 1
    if job.is_far and not job.loops.has_plain_result:
        return 1
    while (
        tables < (2 if job.is_far else MOST_TABLES)
        and work >= 2 * tables * LEAST_BYTES_PER_TABLE
        and members >= 2 * tables * members_per_segment * job.segments
        and 2 * tables * job.table_bytes <= most_bytes
    ):
        tables *= 2
        members_per_segment = 32
    return tables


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
    cdef int64_t outer
    if job.tables == 1:
        return run_on_threads(whole_slice_task, job, outers, threads, outers * slice_work)
    for outer in range(outers):
        job.outer = outer
        run_tasks(fill_task, job, job.tables, slice_work)
        run_tasks(merge_task, job, merges, <double>job.tables * job.table_bytes)
    return 0


cdef bint prefers_count_in_lane(const ScatterJob* job) noexcept nogil:
    """It spares each member a store, and perhaps a miss of the cache."""
    cdef int64_t width = job.fold.data.width
    if not job.loops.counts_in_lane or job.has_partials or job.fold.recipe.finish == TOTAL:
        return False
    if width == 1:
        return is_direct(&job.fold)
    return width == 2 or padded(job, 8 * width) > 8 * width


cdef int64_t count_bytes_for(const ScatterJob* job, Fold fold) noexcept nogil:
    """Counts are needed to divide by or to settle by, and marks to find the empty segments."""
    cdef const FoldJob* base = &job.fold
    if job.loops.counts_members or job.counts_in_lane:
        return 0
    if job.has_partials or base.recipe.finish != TOTAL:
        return sizeof(int64_t)
    return fold != SUM or not base.is_empty_zero


cpdef bint prefers_scatter(
    recipe, cnp.ndarray data, int64_t members, int64_t segments, bint is_tallied
):
    cdef Fold fold = fold_of(<tuple>recipe)
    cdef Finish finish = (<tuple>recipe)[1]
    cdef Block block = block_of(data)
    cdef double width = block.outer if is_transposed(&block) else block.width
    # `fill_by_columns` numbers a table's cells in 32 bits.
    if fold == LOGSUMEXP or (segments + 1.0) * width > INT32_MAX:
        return False
    if has_heads(&block):
        return False
    if width <= 1:
        return True
    if fold != SUM and fold != MIN and fold != MAX or (<tuple>recipe)[3] or is_tallied:
        return width == 2
    if ranges_beat_sorting(&block, <int64_t>width, finish, members / (segments + 1.0)):
        return True
    # So few members would get one table, and one thread. A mean needs more of them to win, as its
    # count is a second miss of the cache.
    cdef double least_members = segments * (0.75 if finish == TOTAL else 1.5)
    if members < least_members and 8 * width * segments > 2 * NEAR_TABLE_BYTES:
        return False
    if width == 2:
        return True
    if width > MOST_SCATTERED_COLUMNS or 8 * width * segments > MOST_TABLE_BYTES:
        return False
    cdef double size = bytes_of(&block, members)
    # With more members than rows, those are gathered either way, and scattering streams nothing.
    if members > block.rows and width > 8 * block.item_size:
        return False
    if size <= FAR_DATA_BYTES and width > MOST_SCATTERED_COLUMNS // 2:
        return False
    # Wide rows are cheap to gather and costly to keep in tables, so they need more members to win.
    cdef double row_bytes = width * (8 if fold == SUM else max(block.item_size, 4))
    least_members = segments * row_bytes / TABLE_BYTES_PER_MEMBER
    if can_use_ranges(&block, <int64_t>width):  # which need no second table, and no merge
        least_members -= segments * (3 if row_bytes * segments <= 2 * FAR_TABLE_BYTES else 0.5)
    return members >= least_members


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
    data = prepare_fold(
        &job.fold, &job.loops, <tuple>recipe, data, out, weights, side, job.ids.size, False
    )
    job.has_partials = (
        job.loops.has_partials
        and 64 < job.fold.data.width * job.loops.total_size <= MERGED_BYTES
        and job.ids.size >= LEAST_MEMBERS_PER_PARTIAL * job.segments
    )
    note_path("partial sums", job.has_partials)
    job.counts_in_lane = prefers_count_in_lane(&job)
    note_path("counts in a lane", job.counts_in_lane)
    job.count_bytes = count_bytes_for(&job, fold_of(<tuple>recipe))
    size_tables(&job, job.segments)
    job.is_far = is_far_column(&job)
    cdef bint by_ranges = prefers_ranges(&job)
    job.tables = 1 if by_ranges else tables_for(&job)
    if job.is_far and prefers_buckets(&job, 2 if by_ranges else job.tables):
        scatter_by_buckets(&job)
    elif by_ranges:
        scatter_by_ranges(&job)
    else:
        scatter_into_tables(&job)
    return job.fold.fault

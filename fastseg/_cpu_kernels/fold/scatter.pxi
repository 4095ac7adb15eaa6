# The `scatter` primitive: stream narrow rows into tables of totals, with no sort.
#
# The members are cut into a few tasks, by the shapes alone, and each task fills a private table.
# The tables are then merged in order. A table has a spare last row for dropped members.

cdef enum:
    MOST_TABLES = 64
    LEAST_BYTES_PER_TABLE = 192 * 1024  # of its members' rows and ids
    # With this many outer slices, each thread takes whole ones.
    OUTERS_FOR_ALL_THREADS = 16
    SEGMENTS_PER_MERGE = 4096
    MOST_SCATTERED_COLUMNS = 128
    MOST_TABLE_BYTES = 48 * 1024 * 1024
    # Gathering rows is much slower from data that no cache holds. This is not the machine's own
    # size, which would make a result's last bits depend on the core that a process started on.
    FAR_DATA_BYTES = 12 * 1024 * 1024


cdef struct ScatterJob:
    FoldJob fold
    Loops loops
    Ids ids
    int64_t segments
    bint has_counts  # whether a table has the segments' counts, after its totals
    int64_t outer  # the current outer slice, when all threads work on the same one
    int64_t tables
    char* memory
    int64_t row_bytes
    int64_t table_bytes
    int64_t counts_offset


cdef int64_t padded(int64_t row_bytes) noexcept nogil:
    """Rows of totals are whole vectors, since a load that overlaps two recent stores must wait."""
    cdef int64_t unit = min(16 if row_bytes <= 16 else 32 if row_bytes <= 32 else 64, VECTOR_BYTES)
    return divide_up(row_bytes, unit) * unit


cdef void size_tables(ScatterJob* job, int64_t segments) noexcept nogil:
    job.row_bytes = job.fold.data.width * job.loops.total_size
    if job.loops.has_plain_result and job.fold.data.width > 1:
        job.row_bytes = padded(job.row_bytes)
    cdef int64_t totals_bytes = (segments + 1) * job.row_bytes + VECTOR_BYTES
    job.counts_offset = divide_up(totals_bytes, 128) * 128
    job.table_bytes = job.counts_offset
    if job.has_counts:
        job.table_bytes += divide_up((segments + 1) * sizeof(int64_t), 128) * 128


cdef inline Table table_at(const ScatterJob* job, int64_t index, int64_t segments) noexcept nogil:
    cdef Table table
    table.totals = job.memory + index * job.table_bytes
    table.counts = <int64_t*>(table.totals + job.counts_offset) if job.has_counts else NULL
    table.segments = segments
    table.row_bytes = job.row_bytes
    return table


cdef void start_table(const ScatterJob* job, Table table) noexcept nogil:
    job.loops.start(table.totals, (table.segments + 1) * table.row_bytes // job.loops.total_size)
    if table.counts:
        memset(table.counts, 0, (table.segments + 1) * sizeof(int64_t))


cdef inline void read_segments(
    ScatterJob* job, int64_t first, int64_t count, int32_t* segments
) noexcept nogil:
    if not clean_ids(&job.ids, first, count, job.segments, segments):
        raise_flag(&job.fold.fault)


cdef void fill_by_rows(
    ScatterJob* job, int64_t outer, int64_t first, int64_t stop, Table table
) noexcept nogil:
    cdef int32_t segments[WINDOW_SLOTS + CELLS_AHEAD]
    cdef Window window
    cdef int32_t row_totals = table.row_bytes // job.loops.total_size
    cdef int64_t count, known, k
    open_window(&window, &job.fold, outer, 0, job.fold.data.width, stop)
    while first < stop:
        move_window(&window, first)
        count = window.stop_slot - first
        known = min(stop - first, count + CELLS_AHEAD)
        read_segments(job, first, known, segments)
        memset(segments + known, 0, (count + CELLS_AHEAD - known) * sizeof(int32_t))
        if table.counts:
            count_ids(<const int32_t*>segments, count, table.counts)
        for k in range(known):
            segments[k] *= row_totals
        job.loops.scatter_window(&window, segments, count, table)
        first += count


cdef void fill_by_columns(
    ScatterJob* job, int64_t outer, int64_t first, int64_t stop, Table table
) noexcept nogil:
    cdef const Block* data = &job.fold.data
    cdef int32_t width = data.width
    cdef int32_t cells[IDS_PER_BATCH]
    cdef int64_t* counts = table.counts if width == 1 else NULL
    cdef Column column
    cdef char* totals
    cdef int64_t k
    column.cells = <const char*>cells
    column.cell_stride = sizeof(int32_t)
    column.value_stride = data.row_stride
    column.bytes_ahead = BYTES_AHEAD if width == 1 else IDS_PER_BATCH * data.row_stride
    column.has_positions = False
    while first < stop:
        column.size = min(stop - first, IDS_PER_BATCH)
        column.first_position = first
        read_segments(job, first, column.size, cells)
        if width > 1:
            if table.counts:
                count_ids(<const int32_t*>cells, column.size, table.counts)
            for k in range(column.size):
                cells[k] *= width
        for k in range(width):
            column.values = element(data, outer, first, k)
            totals = table.totals + k * job.loops.total_size
            job.loops.scatter_column(&job.fold.recipe, &column, totals, counts)
        first += column.size


cdef void fill_table(
    ScatterJob* job, int64_t outer, int64_t first, int64_t stop, Table table
) noexcept nogil:
    start_table(job, table)
    if is_direct(&job.fold) and (job.fold.data.width == 1 or not job.loops.has_plain_result):
        fill_by_columns(job, outer, first, stop, table)
    else:
        fill_by_rows(job, outer, first, stop, table)


cdef void write_table(
    ScatterJob* job, int64_t outer, Table table, int64_t first, int64_t count, int64_t segment
) noexcept nogil:
    """Finish `count` rows of a table, starting at row `first`, which holds `segment`."""
    cdef Window window
    table.totals += first * table.row_bytes
    table.counts = table.counts + first if table.counts else NULL
    table.segments = count
    open_window(&window, &job.fold, outer, 0, job.fold.data.width, 0)
    job.loops.finish(&window, table, segment)


cdef void fill_task(void* shared, int64_t index, int _thread) noexcept nogil:
    cdef ScatterJob* job = <ScatterJob*>shared
    cdef int64_t first = split_at(job.ids.size, job.tables, index)
    cdef int64_t stop = split_at(job.ids.size, job.tables, index + 1)
    fill_table(job, job.outer, first, stop, table_at(job, index, job.segments))


cdef void merge_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef ScatterJob* job = <ScatterJob*>shared
    cdef int64_t first = task * SEGMENTS_PER_MERGE
    cdef int64_t count = min(SEGMENTS_PER_MERGE, job.segments - first)
    cdef int64_t width = job.row_bytes // job.loops.total_size
    cdef int64_t offset = first * job.row_bytes
    cdef Table table = table_at(job, 0, job.segments)
    cdef Table later
    cdef int64_t index, segment
    for index in range(1, job.tables):
        later = table_at(job, index, job.segments)
        job.loops.merge(table.totals + offset, later.totals + offset, count * width)
        if table.counts:
            for segment in range(first, first + count):
                table.counts[segment] += later.counts[segment]
    write_table(job, job.outer, table, first, count, first)


cdef void whole_slice_task(void* shared, int64_t outer, int thread) noexcept nogil:
    cdef ScatterJob* job = <ScatterJob*>shared
    cdef Table table = table_at(job, thread, job.segments)
    fill_table(job, outer, 0, job.ids.size, table)
    write_table(job, outer, table, 0, job.segments, 0)


cdef int64_t tables_for(const ScatterJob* job) noexcept nogil:
    """The number of tables: a power of two, small enough that filling them dominates the cost."""
    cdef int64_t members = job.ids.size
    cdef double work = members * (job.fold.data.width * job.fold.data.item_size + 8.0)
    cdef double most_bytes = max(16.0 * members, MOST_TABLE_BYTES)
    cdef int64_t tables = 1
    # A second thread repays its table much sooner than further ones do.
    cdef double members_per_segment = 2 if job.fold.data.width == 1 else 0.75
    if job.fold.data.outer >= OUTERS_FOR_ALL_THREADS:
        return 1
    while (
        tables < MOST_TABLES
        and work >= 2 * tables * LEAST_BYTES_PER_TABLE
        and members >= 2 * tables * members_per_segment * job.segments
        and 2 * tables * job.table_bytes <= most_bytes
    ):
        tables *= 2
        members_per_segment = 32
    return tables


cdef int scatter_into_tables(ScatterJob* job) except -1:
    cdef const Block* block = &job.fold.data
    job.tables = tables_for(job)
    note_path("several tables", job.tables > 1)
    cdef double table_work = <double>job.tables * job.table_bytes
    cdef double slice_work = job.ids.size * (block.width * block.item_size + 8.0) + table_work
    cdef int threads = 1
    cdef int64_t outer
    if job.tables == 1:
        threads = min(threads_for(block.outer * slice_work), block.outer)
    cdef cnp.ndarray memory = new_scratch(threads * table_work)
    job.memory = aligned(memory)
    if job.tables == 1:
        return run_on_threads(whole_slice_task, job, block.outer, threads, block.outer * slice_work)
    for outer in range(block.outer):
        job.outer = outer
        run_tasks(fill_task, job, job.tables, slice_work)
        run_tasks(merge_task, job, divide_up(job.segments, SEGMENTS_PER_MERGE), table_work)
    return 0


cdef bint needs_counts(const ScatterJob* job, Fold fold) noexcept nogil:
    """Whether counts are needed beside the totals, to find empty segments or to divide by."""
    cdef const FoldJob* base = &job.fold
    cdef char zeros[EMPTY_BYTES]
    if job.loops.counts_members:
        return False
    memset(zeros, 0, EMPTY_BYTES)
    return fold != SUM or base.recipe.finish != TOTAL or memcmp(base.empty, zeros, EMPTY_BYTES)


cpdef bint prefers_scatter(
    recipe, cnp.ndarray data, int64_t members, int64_t segments, bint is_tallied
):
    cdef Fold fold = fold_of(<tuple>recipe)
    cdef Block block = block_of(data)
    cdef double width = block.outer if is_transposed(&block) else block.width
    # A row's place in a table, padding included, must fit in 32 bits.
    if fold == LOGSUMEXP or (segments + 1.0) * (width + 64 * (width > 1)) > INT32_MAX:
        return False
    if has_heads(&block):
        return False
    if width <= 2:
        return True
    if fold != SUM and fold != MIN and fold != MAX or (<tuple>recipe)[3] or is_tallied:
        return False
    if width > MOST_SCATTERED_COLUMNS or 8 * width * segments > MOST_TABLE_BYTES:
        return False
    # Wide rows are cheap to gather and costly to keep in tables, so they need more members to win.
    # With more members than rows, those are gathered either way, and scattering streams nothing.
    if members <= block.rows and bytes_of(&block, members) > FAR_DATA_BYTES:
        return members >= segments * min(width / 2, width * width / 32)
    return width <= 8 * block.item_size and members >= segments * width * width / 32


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
    job.has_counts = needs_counts(&job, fold_of(<tuple>recipe))
    size_tables(&job, job.segments)
    if needs_buckets(&job):
        scatter_by_buckets(&job)
    else:
        scatter_into_tables(&job)
    return job.fold.fault

# Moments from ids in any order, one column at a time, with no sort.
#
# The members are cut into a few tasks, by the shapes alone, and each task fills a private table.
# The tables are then merged in order. A table has a cache line, or *cell*, for each segment, and a
# spare last one for dropped members.

cdef enum:
    CELL_BYTES = 64
    MOST_TABLES = 64
    # The tables may take this much in all, or as much per member as sorting would.
    SMALL_TABLE_BYTES = 32 * 1024 * 1024
    SORTING_BYTES = 16
    MOST_SCATTERED_COLUMNS = 2
    LEAST_MEMBERS_PER_TABLE = 16384
    SEGMENTS_PER_MERGE = 2048
    BYTES_PER_MEMBER = 32  # its cost, as that of moving memory


cdef struct TablesJob:
    Job base
    Ids ids
    Ids rows
    int64_t segments
    Tile column
    int64_t tables
    double* cells


cdef inline double* table_at(const TablesJob* job, int64_t index) noexcept nogil:
    return job.cells + index * (job.segments + 1) * FIELDS


cdef void fill_task(void* shared, int64_t index, int _thread) noexcept nogil:
    cdef const TablesJob* job = <const TablesJob*>shared
    cdef int64_t first = split_at(job.ids.size, job.tables, index)
    cdef int64_t stop = split_at(job.ids.size, job.tables, index + 1)
    cdef double* table = table_at(job, index)
    cdef int32_t segments[IDS_PER_BATCH + CELLS_AHEAD]
    cdef int64_t listed[IDS_PER_BATCH]
    cdef double x[BUFFER_ITEMS]
    cdef double second[BUFFER_ITEMS]
    cdef Members members = Members(&x[0], &second[0], 0, 1)
    cdef Tile tile = job.column
    cdef TileRows rows
    memset(table, 0, (job.segments + 1) * CELL_BYTES)
    memset(segments, 0, sizeof(segments))
    while first < stop:
        members.count = tile.count = min(stop - first, IDS_PER_BATCH)
        clean_ids(
            &job.ids, first, min(stop - first, IDS_PER_BATCH + CELLS_AHEAD), job.segments, segments
        )
        rows = list_rows(&job.rows, first, tile.count, job.base.x.block.rows, listed)
        read_members(&job.base, &tile, rows, TileRows(first, NULL), x, second)
        add_to_table(job.base.statistic, table, segments, members)
        first += tile.count


cdef void merge_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef const TablesJob* job = <const TablesJob*>shared
    cdef int64_t first = task * SEGMENTS_PER_MERGE
    cdef int64_t stop = min(first + SEGMENTS_PER_MERGE, job.segments)
    cdef double* later
    cdef int64_t index, segment
    for index in range(1, job.tables):
        later = table_at(job, index)
        for segment in range(first, stop):
            merge_totals(
                job.base.statistic, job.cells + segment * FIELDS, later + segment * FIELDS, 1, 1
            )
    for segment in range(first, stop):
        write_totals(&job.base, job.column, segment, job.cells + segment * FIELDS, 1)


cdef inline double most_table_bytes(double members) noexcept nogil:
    return max(<double>SMALL_TABLE_BYTES, SORTING_BYTES * members)


cdef int64_t tables_for(int64_t members, int64_t segments) noexcept nogil:
    """The number of tables: a power of two, small enough that filling them dominates the cost."""
    cdef int64_t tables = 1
    # A second thread repays its table much sooner than further ones do.
    cdef int64_t members_per_cell = 2
    while (
        tables < MOST_TABLES
        and members >= 2 * tables * max(members_per_cell * segments, LEAST_MEMBERS_PER_TABLE)
        and 2 * tables * segments * CELL_BYTES <= most_table_bytes(members)
    ):
        tables *= 2
        members_per_cell = 64
    return tables


def prefers_scatter(cnp.ndarray x, int64_t members, int64_t segments):
    """Say, from shapes alone, whether `scatter` beats sorting and `reduce`."""
    cdef Block block = block_of(x)
    cdef bint is_narrow = block.outer * block.width <= MOST_SCATTERED_COLUMNS
    cdef bint fit_two = 2.0 * segments * CELL_BYTES <= most_table_bytes(members)
    return is_narrow and fit_two and segments < INT32_MAX


def scatter(
    recipe, cnp.ndarray x, cnp.ndarray second, bint is_weighted, cnp.ndarray ids, cnp.ndarray rows,
    cnp.ndarray out,
):
    cdef TablesJob job
    job.base = job_of(recipe, x, second, is_weighted, out)
    job.ids = ids_of(ids)
    job.rows = ids_of(rows)
    if not job.base.x.block.rows:
        job.ids.size = 0  # with no rows to gather, any members are dropped ones
    job.segments = job.base.out.rows
    job.tables = tables_for(job.ids.size, job.segments)
    note_path("several tables", job.tables > 1)
    cdef double table_bytes = job.tables * (job.segments + 1.0) * CELL_BYTES
    cdef double work = table_bytes + <double>job.ids.size * BYTES_PER_MEMBER
    cdef cnp.ndarray memory = new_scratch(table_bytes)
    job.cells = <double*>aligned(memory)
    cdef int64_t merges = divide_up(job.segments, SEGMENTS_PER_MERGE)
    cdef int64_t outer, column
    for outer in range(job.base.out.outer):
        for column in range(job.base.out.width):
            job.column = Tile(outer, column, 1, 0)
            run_and_merge(fill_task, merge_task, &job, job.tables, merges, work, table_bytes)

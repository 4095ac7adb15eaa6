# A scan of rows in their own order, with no sort: a table holds each segment's total so far. It is
# for narrow rows, or for few segments.
#
# If the table is small, the rows are cut into ranges, by the input alone, and each has its own
# table. Those are totalled, passed on and used as the carries of scan.pxi are.

cdef enum:
    MOST_SCAN_TASKS = 256
    MOST_STREAMED_COLUMNS = 8
    ROWS_PER_TABLE_ITEM = 32
    LEAST_ROWS_PER_RANGE = 32768
    LEAST_RANGES = 4  # fewer would not repay the second pass


cdef struct IdScanJob:
    Block data
    Block out
    Ids ids
    Ids rows
    Stepping how
    bint reverse
    bint is_writing
    int64_t segments
    int64_t ranges
    char* tables  # one per task or, if there is only one range, per thread
    int64_t table_items


cdef inline void step_members(
    Scan kind, Stepping how, total_t* table, const int64_t* ids, total_t* values, int64_t count,
    int64_t width, int64_t direction,
) noexcept nogil:
    cdef int64_t batch[BATCH]
    cdef int64_t k
    while width == 1 and count >= BATCH:
        for k in range(BATCH):
            batch[k] = read_once(ids + k * direction)
        for k in range(BATCH):
            table[batch[k]] = step(kind, how, table[batch[k]], values + k * direction)
        ids += BATCH * direction
        values += BATCH * direction
        count -= BATCH
    for k in range(count):
        step_row(kind, how, table + ids[k * direction] * width, values, width)
        values += direction * width


cdef inline void step_members_as(
    Scan kind, Stepping how, total_t* table, const int64_t* ids, total_t* values, int64_t count,
    int64_t width, int64_t direction,
) noexcept nogil:
    """The usual case gets loops that test nothing."""
    if (how.skipna or how.is_time) and kind != LATEST or direction < 0:
        step_members(kind, how, table, ids, values, count, width, direction)
    else:
        how.skipna = False
        how.is_time &= kind == LATEST
        step_members(kind, how, table, ids, values, count, width, 1)


cdef void step_tile(
    const IdScanJob* job, total_t* table, const int64_t* ids, total_t* values, int64_t count
) noexcept nogil:
    cdef Stepping how = job.how
    cdef int64_t width = job.data.width
    cdef int64_t direction = -1 if job.reverse else 1
    if job.reverse:
        ids += count - 1
        values += (count - 1) * width
    if how.kind == ADD:
        step_members_as(ADD, how, table, ids, values, count, width, direction)
    elif how.kind == MULTIPLY:
        step_members_as(MULTIPLY, how, table, ids, values, count, width, direction)
    elif how.kind == LEAST:
        step_members_as(LEAST, how, table, ids, values, count, width, direction)
    elif how.kind == GREATEST:
        step_members_as(GREATEST, how, table, ids, values, count, width, direction)
    else:
        step_members_as(LATEST, how, table, ids, values, count, width, direction)


cdef void scan_range(const IdScanJob* job, int64_t task, total_t* table) noexcept nogil:
    cdef int64_t first = split_at(job.ids.size, job.ranges, task % job.ranges)
    cdef int64_t stop = split_at(job.ids.size, job.ranges, task % job.ranges + 1)
    cdef Tile tile = Tile(task // job.ranges, 0, job.data.width, 0)
    cdef bint is_far = job.table_items * <int64_t>sizeof(total_t) > core_cache_bytes
    cdef bint streams = bytes_of(&job.out, job.out.rows) > STREAMED_BYTES
    cdef total_t values[BUFFER_ITEMS]
    cdef int64_t ids[MOST_TILE_MEMBERS]
    cdef int64_t listed[MOST_TILE_MEMBERS]
    cdef int64_t done = 0
    cdef const char* start
    cdef int64_t member, tile_bytes, k
    cdef TileRows rows
    if job.ranges == 1 or not job.is_writing:
        start_totals(job.how, table, job.table_items)
    while done < stop - first:
        tile.count = min(stop - first - done, TILE_ITEMS // tile.width, MOST_TILE_MEMBERS)
        member = stop - done - tile.count if job.reverse else first + done
        clean_ids(&job.ids, member, tile.count, job.segments, &ids[0])
        for k in range(tile.count if is_far else 0):
            prefetch(table + ids[k] * tile.width)
            if tile.width > 2:
                prefetch(table + (ids[k] + 1) * tile.width - 1)
        rows = list_rows(&job.rows, member, tile.count, job.data.rows, listed)
        prefetch_tile(&job.data, &tile, rows)
        read_tile(&job.data, &tile, rows, values)
        if not rows.listed and 0 < job.data.row_stride <= 64:
            tile_bytes = tile.count * job.data.row_stride
            start = element(&job.data, tile.outer, member, 0)
            prefetch_stream(start, tile_bytes, -tile_bytes if job.reverse else tile_bytes)
        flip_signs(job.how, values, tile.count * tile.width)
        step_tile(job, table, ids, values, tile.count)
        if job.is_writing:
            flip_signs(job.how, values, tile.count * tile.width)
            write_tile(&job.out, &tile, TileRows(member, NULL), values, streams)
        done += tile.count


cdef void scan_range_task(void* shared, int64_t task, int thread) noexcept nogil:
    cdef const IdScanJob* job = <const IdScanJob*>shared
    cdef char* table = job.tables + 8 * job.table_items * (task if job.ranges > 1 else thread)
    if is_integer(job.data.type):
        scan_range(job, task, <int64_t*>table)
    else:
        scan_range(job, task, <double*>table)


cdef void pass_tables(const IdScanJob* job, int64_t task, total_t* tables) noexcept nogil:
    """For one outer slice and a few items of its tables."""
    cdef int64_t parts = divide_up(job.table_items, MOST_SCAN_COLUMNS)
    cdef int64_t first = task % parts * MOST_SCAN_COLUMNS
    cdef int64_t count = min(job.table_items - first, MOST_SCAN_COLUMNS)
    cdef total_t totals[MOST_SCAN_COLUMNS]
    cdef int64_t k, own
    start_totals(job.how, totals, count)
    for k in range(job.ranges):
        own = task // parts * job.ranges + (job.ranges - 1 - k if job.reverse else k)
        pass_carry(job.how, totals, tables + own * job.table_items + first, count)


cdef void pass_tables_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef const IdScanJob* job = <const IdScanJob*>shared
    if is_integer(job.data.type):
        pass_tables(job, task, <int64_t*>job.tables)
    else:
        pass_tables(job, task, <double*>job.tables)


cdef inline int64_t least_rows_per_range(int64_t segments, int64_t width) noexcept nogil:
    cdef int64_t rows = LEAST_ROWS_PER_RANGE // divide_up(width, MOST_STREAMED_COLUMNS)
    return max(ROWS_PER_TABLE_ITEM * segments, rows)


def prefers_scan_by_ids(cnp.ndarray data, int64_t members, int64_t segments):
    """Say, from shapes and dtypes alone, whether `scan_by_ids` beats sorting and `scan`."""
    cdef int64_t width = data.shape[2]
    if segments > members or width > TILE_ITEMS or data.dtype.kind == "c":
        return False
    if width <= MOST_STREAMED_COLUMNS:
        return True
    cdef bint is_near = 8 * segments * width <= NEAR_TABLE_BYTES
    return is_near and members >= LEAST_RANGES * least_rows_per_range(segments, width)


def scan_by_ids(
    Scan kind, cnp.ndarray data, cnp.ndarray ids, cnp.ndarray rows, int64_t segments,
    cnp.ndarray out, bint reverse, bint skipna,
):
    """Do as `scan` does, from checked ids in any order. A dropped member's row gets anything."""
    cdef IdScanJob job
    if not (data.size and out.size):
        return
    job.data = block_of(data)
    job.out = block_of(out)
    job.ids = ids_of(ids)
    job.rows = ids_of(rows)
    job.how = stepping_for(kind, data, skipna)
    job.reverse = reverse
    job.segments = segments
    job.table_items = divide_up((segments + 1) * job.data.width, 16) * 16
    cdef double work = 4 * bytes_of(&job.out, job.out.rows)
    cdef int threads = threads_for(work)
    cdef int64_t least_rows = least_rows_per_range(segments, job.data.width)
    job.ranges = min(job.ids.size // least_rows, MOST_SCAN_TASKS // job.data.outer)
    cdef bint rounds = not is_integer(job.data.type) and (kind == ADD or kind == MULTIPLY)
    cdef bint is_narrow = job.data.width <= MOST_STREAMED_COLUMNS
    if job.ranges < LEAST_RANGES or (threads <= 1 + is_narrow and not rounds):
        job.ranges = 1
    cdef int64_t tasks = job.ranges * job.data.outer
    threads = min(threads, tasks)
    cdef double table_bytes = 8.0 * job.table_items * (tasks if job.ranges > 1 else threads)
    cdef cnp.ndarray tables = new_scratch(table_bytes)
    job.tables = aligned(tables)
    note_path("scan by ids", True)
    note_path("scan by ranges of ids", job.ranges > 1)
    if job.ranges > 1:
        job.is_writing = False
        run_on_threads(scan_range_task, &job, tasks, threads, work)
        parts = job.data.outer * divide_up(job.table_items, MOST_SCAN_COLUMNS)
        run_tasks(pass_tables_task, &job, parts, table_bytes)
    job.is_writing = True
    run_on_threads(scan_range_task, &job, tasks, threads, work)

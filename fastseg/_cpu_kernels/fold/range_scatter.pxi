# Scattering into one table by tasks that each own a *range* of the segments.
#
# A task reads every id, keeps the members of its own range, and folds those. So nothing is merged,
# and a range's table can be small enough for the cache. That pays when segments have few members.
#
#     ids        5 1 6 2 0 7 3
#     values     a b c d e f g
#     range 0    1b 2d 0e 3g         segments 0 to 3
#     range 1    1a 2c 3f            segments 4 to 7, numbered from 0
#
# Each segment gets its members in order, however the ranges are cut. So their number, unlike that
# of the tables, may depend on the threads and the cache.

cdef enum:
    MOST_COLUMNS_FOR_RANGES = 8
    MOST_ROW_BYTES_FOR_RANGES = 32
    BYTES_PER_LOOK = 16  # of a table, that could be moved while an id is looked at
    IDS_PER_STRETCH = 512
    KEPT_ROOM = WINDOW_SLOTS + IDS_PER_STRETCH + CELLS_AHEAD

cdef bint CAN_KEEP_QUICKLY = VECTOR_BYTES > 16  # which takes a shuffle


cdef struct RangesJob:
    ScatterJob* scatter
    int64_t ranges


cdef struct Kept:
    # The members of a range that have been found and not yet folded.
    int64_t first_segment
    int64_t segments
    int64_t count
    int64_t next_member  # the first that has not been looked at
    int32_t cells[KEPT_ROOM]
    uint64_t items[KEPT_ROOM]  # a column's values, or else int32 positions


cdef inline bint can_use_ranges(const Block* data, int64_t width) noexcept nogil:
    """`width` is that of the rows as they will be folded, which may be transposed."""
    return CAN_KEEP_QUICKLY and data.outer * data.width == width


cdef bint ranges_beat_sorting(
    const Block* data, int64_t width, Finish finish, double members_per_segment
) noexcept nogil:
    """For narrow rows they do, however large the table is."""
    if not can_use_ranges(data, width):
        return False
    # Dividing costs as much for an empty segment as for any other.
    if finish != TOTAL and (is_integer(data.type) or members_per_segment < 0.2):
        return False
    return width <= min(MOST_COLUMNS_FOR_RANGES, MOST_ROW_BYTES_FOR_RANGES // data.item_size)


cdef double members_to_repay_table(const ScatterJob* job) noexcept nogil:
    """Per segment, for a second table to beat ranges: more if it is wide, or misses a cache."""
    if job.fold.data.width == 1:
        return 12 if job.table_bytes > FAR_TABLE_BYTES else 4
    if bytes_of(&job.fold.data, job.ids.size) > FAR_DATA_BYTES:
        # Each range fetches much of the data again.
        return 4.5 if job.table_bytes > FAR_DATA_BYTES else 2.5
    return clamp(job.row_bytes // 8, 2, 8)


cdef bint prefers_ranges(const ScatterJob* job) noexcept nogil:
    cdef const Block* data = &job.fold.data
    cdef double most_members = members_to_repay_table(job) * job.segments
    if data.width == 1 and not (is_packed(&job.fold) and data.item_size >= 4):
        return False
    return (
        can_use_ranges(data, data.width)
        and job.loops.has_plain_result
        and not job.has_partials
        and job.ids.size <= INT32_MAX
        and (job.ids.size < most_members or job.table_bytes > MOST_TABLE_BYTES)
    )


cdef inline void start_keeping(Kept* kept, int64_t first_segment, int64_t segments) noexcept nogil:
    kept.first_segment = first_segment
    kept.segments = segments
    kept.count = kept.next_member = 0


cdef inline int32_t keep_stretch(
    const Block* data, const int32_t* ids, int64_t count, Kept* kept
) noexcept nogil:
    """Return the largest id."""
    cdef int32_t member = kept.next_member
    cdef int32_t first = kept.first_segment
    cdef int32_t* cells = kept.cells + kept.count
    cdef int32_t largest_id = 0
    if data.width > 1:
        kept.count += keep_range(
            ids, member, count, first, kept.segments, &largest_id, cells,
            <int32_t*>kept.items + kept.count,
        )
    elif data.item_size == 4:
        kept.count += keep_range(
            ids, <const uint32_t*>data.data + member, count, first, kept.segments, &largest_id,
            cells, <uint32_t*>kept.items + kept.count,
        )
    else:
        kept.count += keep_range(
            ids, <const uint64_t*>data.data + member, count, first, kept.segments, &largest_id,
            cells, <uint64_t*>kept.items + kept.count,
        )
    kept.next_member += count
    return largest_id


cdef void keep_window(ScatterJob* job, Kept* kept) noexcept nogil:
    """Look on until there is a window of members, or the ids end."""
    cdef int32_t clean[IDS_PER_STRETCH]
    cdef double unused[IDS_PER_STRETCH]
    cdef bint cleans_ids = job.ids.is_wide or job.drops_nan
    cdef const int32_t* ids
    cdef int64_t member, count, largest_id
    while kept.next_member < job.ids.size and kept.count < WINDOW_SLOTS:
        member = kept.next_member
        count = min(job.ids.size - member, IDS_PER_STRETCH)
        ids = <const int32_t*>job.ids.data + member
        if cleans_ids:
            read_segments(job, member, count, clean)
            ids = clean
        if job.drops_nan:
            drop_nans(&job.fold.data, member, count, job.segments, clean, unused)
        largest_id = keep_stretch(&job.fold.data, ids, count, kept)
        if largest_id >= job.segments and not cleans_ids:
            raise_flag(&job.fold.fault)


cdef void fold_kept_column(
    const FoldJob* job, const Loops* loops, const Kept* kept, Table table
) noexcept nogil:
    cdef Column column
    memset(&column, 0, sizeof(column))
    column.cells = <const char*>kept.cells
    column.cell_stride = sizeof(int32_t)
    column.values = <const char*>kept.items
    column.value_stride = job.data.item_size
    column.size = kept.count
    loops.scatter_column(&job.recipe, &column, &table)


cdef void fold_kept_rows(FoldJob* job, const Loops* loops, Kept* kept, Table table) noexcept nogil:
    cdef FoldJob gathering = job[0]
    cdef int64_t rows[KEPT_ROOM]
    cdef Window window
    cdef int64_t slot = 0
    cdef int64_t count, k
    gathering.runs.rows = gathering.runs.members = Ids(&kept.items[0], kept.count, False)
    if job.runs.rows.data:
        for k in range(kept.count):
            rows[k] = id_at(&job.runs.rows, id_at(&gathering.runs.members, k))
        gathering.runs.rows = Ids(&rows[0], kept.count, True)
    open_window(&window, &gathering, 0, 0, job.data.width, kept.count)
    memset(kept.cells + kept.count, 0, CELLS_AHEAD * sizeof(int32_t))
    while slot < kept.count:
        count = min(kept.count - slot, WINDOW_SLOTS)
        loops.scatter_window(&window, slot, kept.cells + slot, count, table)
        slot += count
    if gathering.fault:
        raise_flag(&job.fault)


cdef void fill_range(
    ScatterJob* job, const Loops* loops, int64_t first_segment, Table table
) noexcept nogil:
    cdef Kept kept
    start_keeping(&kept, first_segment, table.segments)
    start_table(job, table)
    while kept.next_member < job.ids.size:
        kept.count = 0
        keep_window(job, &kept)
        if job.fold.data.width == 1:
            fold_kept_column(&job.fold, loops, &kept, table)
        else:
            fold_kept_rows(&job.fold, loops, &kept, table)


cdef void range_task(void* shared, int64_t index, int thread) noexcept nogil:
    cdef ScatterJob* job = (<RangesJob*>shared).scatter
    cdef int64_t ranges = (<RangesJob*>shared).ranges
    cdef int64_t first = split_at(job.segments, ranges, index)
    cdef Table table = table_at(job, thread, split_at(job.segments, ranges, index + 1) - first)
    cdef Loops keeping
    take_flags(INVALID)
    fill_range(job, &job.loops, first, table)
    if job.fold.flags_nan and take_flags(INVALID):
        keeping = loops_that_keep_nan(&job.fold)
        fill_range(job, &keeping, first, table)
    merge_and_write(job, 0, thread, 0, table.segments, first)


cdef int64_t ranges_for(const ScatterJob* job, int64_t table_bytes, int threads) noexcept nogil:
    """Enough for each to fit the cache, unless reading the ids so often would cost more."""
    cdef int64_t fitting = divide_up(table_bytes, core_cache_bytes)
    cdef int64_t look_bytes = max(BYTES_PER_LOOK, job.fold.data.width * job.fold.data.item_size)
    cdef int64_t affordable = 1 + table_bytes // (look_bytes * job.ids.size + 1)
    return min(divide_up(min(fitting, affordable), threads) * threads, job.segments)


cdef int scatter_by_ranges(ScatterJob* scatter) except -1:
    cdef double work = bytes_of(&scatter.fold.data, scatter.ids.size) + scatter.table_bytes
    cdef int threads = min(threads_for(work), scatter.segments)
    cdef RangesJob job = RangesJob(scatter, ranges_for(scatter, scatter.table_bytes, threads))
    if job.ranges == 1:
        return scatter_into_tables(scatter)
    note_path("scatter by ranges", True)
    size_tables(scatter, divide_up(scatter.segments, job.ranges))
    cdef cnp.ndarray tables = new_scratch(<double>threads * scatter.table_bytes)
    scatter.memory = aligned(tables)
    return run_on_threads(range_task, &job, job.ranges, threads, work)

# Whether to scatter at all, into how many tables, and what they hold.

cdef enum:
    MOST_TABLES = 64
    LEAST_BYTES_PER_TABLE = 128 * 1024  # of its members' rows and ids
    # With this many outer slices, each thread takes whole ones.
    OUTERS_FOR_ALL_THREADS = 16
    MOST_SCATTERED_COLUMNS = 512
    MOST_REUSED_COLUMNS = 16  # of rows that several members gather
    MOST_TABLE_BYTES = 48 * 1024 * 1024
    # Rows are much slower to fetch again from data that no cache holds. This is not the machine's
    # own size, which would make a result's last bits depend on the core that a process started on.
    FAR_DATA_BYTES = 12 * 1024 * 1024
    SMALL_TABLE_BYTES = 32 * 1024
    TABLE_BYTES_PER_MEMBER = 24  # that are started and merged while a member is sorted


cdef inline double room_for_tables(const ScatterJob* job) noexcept nogil:
    return max(16.0 * job.ids.size, MOST_TABLE_BYTES)


cdef int64_t tables_for(const ScatterJob* job) noexcept nogil:
    """The number of tables: a power of two, small enough that filling them dominates the cost.

    A small merge runs on one thread, so from four on, their number grows as the root of the work.
    """
    cdef int64_t members = job.ids.size
    cdef double work = members * (job.fold.data.width * job.fold.data.item_size + 8.0)
    cdef int64_t tables = 1
    # In each table. A second thread repays its table much sooner than further ones do.
    cdef double members_per_segment = 0.5 if job.has_partials else 0.75
    if job.fold.data.width == 1:
        members_per_segment = 2
    if job.fold.data.outer >= OUTERS_FOR_ALL_THREADS:
        return 1
    if job.is_far and not job.loops.has_plain_result:
        return 1
    while (
        tables < (2 if job.is_far else MOST_TABLES)
        and work >= 2 * tables * LEAST_BYTES_PER_TABLE * max(tables // 2, 1)
        and members >= 2 * tables * members_per_segment * job.segments
        and 2 * tables * job.table_bytes <= room_for_tables(job)
    ):
        tables *= 2
        members_per_segment = 32
    return tables


cdef bint can_drop_nan(tuple recipe, cnp.ndarray data, cnp.ndarray side) except -1:
    """A count or a side needs the loops that tally, and a position's loops pass NaN quickly."""
    cdef Block block = block_of(data)
    if not recipe[3] or side is not None or <int>recipe[1] == COUNT:
        return False
    if block.type not in (FLOAT32, FLOAT64) or fold_of(recipe) in (ARGMIN, ARGMAX):
        return False
    return block.outer == block.width == 1


cdef bint prefers_narrow_partials(const ScatterJob* job) noexcept nogil:
    """Up to four totals are one vector anyway, so the gain is only that of a smaller table."""
    cdef int64_t width = job.fold.data.width
    cdef bint is_counted = job.fold.recipe.finish != TOTAL
    cdef int64_t cells = width + is_counted
    if cells <= 2:
        return False  # its row of totals is no longer than one of partial sums
    # The marks cost a second store, which a count with no spare lane costs too. Then partial sums
    # pay until most of them would move.
    return job.ids.size < job.segments * (48 if cells > 4 else 8)


cdef bint prefers_partials(const ScatterJob* job) noexcept nogil:
    """They have no ranges, so a second thread needs members for a second table."""
    cdef int64_t row_bytes = job.fold.data.width * job.loops.total_size
    cdef int64_t least_members = job.segments * (1 if row_bytes <= 64 else 2)
    if not job.loops.has_partials or job.ids.size < least_members:
        return False
    if row_bytes <= 32:
        return job.fold.vector_bytes == 32 and prefers_narrow_partials(job)
    # A mark costs more than one more vector of totals does, while those stay in the nearest cache.
    cdef bint are_long = job.ids.size >= 4 * ROWS_PER_BATCH * job.segments
    cdef bint is_small = row_bytes <= 96 and job.segments * row_bytes <= SMALL_TABLE_BYTES
    if are_long and is_small and job.fold.data.type == FLOAT32:
        return False
    return job.fold.vector_bytes < row_bytes <= MERGED_BYTES


cdef bint prefers_count_in_lane(const ScatterJob* job) noexcept nogil:
    """It spares each member a store, and perhaps a miss of the cache."""
    cdef int64_t width = job.fold.data.width
    if not job.loops.counts_in_lane or job.has_partials or job.fold.recipe.finish == TOTAL:
        return False
    if width == 1:
        return is_direct(&job.fold)
    return width == 2 or padded(job, 8 * width) > 8 * width


cdef int64_t count_bytes_for(const ScatterJob* job) noexcept nogil:
    """Counts are needed to divide by or to settle by, and marks to find the empty segments."""
    cdef const FoldJob* base = &job.fold
    if job.loops.counts_members or job.counts_in_lane:
        return 0
    if job.has_partials or base.recipe.finish != TOTAL:
        return sizeof(int64_t)
    return not base.is_bare_sum


cdef void lay_out_tables(ScatterJob* job, bint has_partials) noexcept nogil:
    job.has_partials = has_partials
    job.counts_in_lane = prefers_count_in_lane(job)
    job.count_bytes = count_bytes_for(job)
    size_tables(job, job.segments)


cpdef bint prefers_scatter(
    recipe, cnp.ndarray data, int64_t members, int64_t segments, bint is_tallied,
    bint is_simple, bint keeps_order,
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
        # Totals of several parts take 32 bytes or more for two columns, and soon miss every cache.
        return width == 2 and (fold in (PROD, ANY, ALL) or 32 * segments <= FAR_TABLE_BYTES)
    if ranges_beat_sorting(&block, <int64_t>width, finish, members / (segments + 1.0)):
        return True
    cdef bint keeps_type = type_of((<tuple>recipe)[2]) == block.type
    cdef bint is_one_off_sum = fold == SUM and finish == TOTAL and not keeps_order
    if is_simple and keeps_type:
        if in_place_beats_sorting(&block, width, members, segments, is_one_off_sum):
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
    # With more members than rows, those are gathered either way, and scattering streams nothing.
    # A sort costs a single call a little, but a `Segments` has repaid it by its second.
    if members > block.rows and width > MOST_REUSED_COLUMNS:
        return False
    # Wide rows are cheap to gather and costly to keep in tables, so they need more members to win.
    cdef double row_bytes = width * (8 if fold == SUM else max(block.item_size, 4))
    least_members = segments * row_bytes / TABLE_BYTES_PER_MEMBER
    if can_use_ranges(&block, <int64_t>width):  # which need no second table, and no merge
        least_members -= segments * (3 if row_bytes * segments <= 2 * FAR_TABLE_BYTES else 0.5)
    return members >= least_members

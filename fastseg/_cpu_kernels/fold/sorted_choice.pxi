# Whether sorted segments are folded by their ids, and in which way:
# see sorted_scatter.pxi and sorted_reduce.pxi.

cdef enum:
    LEAST_WALKED_MEMBERS = 2048
    # Of a segment, on average. A walk misses a branch at most ends, which `reduce` avoids.
    LEAST_WALKED_LENGTH = 5
    LEAST_WALKED_BYTES = 400  # with the ids, for rows that are not gathered
    MOST_WALKED_TABLE_BYTES = 1024 * 1024  # for rows of several vectors, which it does not prefetch
    MOST_PREFETCHED_LENGTH = 10  # of a segment, on average, if its table is not far
    # Of a segment, on average, if the ids are beyond the cache. A longer one costs many misses.
    MOST_SEARCHED_LENGTH = 32
    MOST_BYTES_PER_OFFSETS_WORK = 12


cdef double most_members_for_batches(int64_t row_bytes, bint gathers, bint divides) noexcept nogil:
    """Per segment. Beyond it, storing at each member costs more than finding and using offsets."""
    cdef double most
    # To divide a wide row takes longer than to fold it, and `reduce` does both at once.
    if row_bytes > MOST_IN_PLACE_BYTES or (divides and row_bytes > 32):
        return 0
    if row_bytes > 64:
        most = 1.7
    elif row_bytes > 8:
        most = 4.5 if gathers else 3.5
    else:
        most = (1.6 if row_bytes == 4 else 2.5) * (1.5 if gathers else 1)
    return 0.65 * most if divides else most


cdef bint prefers_batches(
    const Block* data, int64_t members, int64_t segments, bint gathers, bint divides
) noexcept nogil:
    cdef int64_t row_bytes = data.width * data.item_size
    # Rows from memory must be prefetched, as `reduce` does.
    if gathers and is_beyond_cache(data):
        return False
    return members < segments * most_members_for_batches(row_bytes, gathers, divides)


cdef bint suits_gathering_walk(const Block* table) noexcept nogil:
    cdef double table_bytes = bytes_of(table, table.rows)
    if table.row_stride <= 32:
        return table.row_stride < 32 or table_bytes <= FAR_TABLE_BYTES
    return table.row_stride <= MOST_GATHERED_ROW_BYTES and table_bytes <= MOST_WALKED_TABLE_BYTES


cdef bint prefers_walking(
    const Block* data, const Ids* ids, const Ids* rows, int64_t segments
) noexcept nogil:
    cdef int64_t row_bytes = data.row_stride
    cdef int64_t last = ids.size - MOST_WALKED_AT_ONCE - 1
    if not has_packed_rows(data) or (row_bytes < 32 and row_bytes not in (4, 8, 16)):
        return False
    if ids.size < max(LEAST_WALKED_MEMBERS, LEAST_WALKED_LENGTH * segments):
        return False
    # The last runs are not walked, so they should be a small part.
    if id_at(ids, last - ids.size // 16) == id_at(ids, last):
        return False
    if rows.data:
        return rows.is_wide == ids.is_wide and suits_gathering_walk(data)
    if row_bytes > MOST_IN_PLACE_BYTES:
        return False
    return ids.size * (row_bytes + 4.0) >= LEAST_WALKED_BYTES * segments


cdef bint prefers_prefetching(const FoldJob* job, int64_t members) noexcept nogil:
    """For gathered blocks. Their loads overlap well by themselves, until a branch is missed."""
    cdef bint are_short = members < MOST_PREFETCHED_LENGTH * job.out.rows
    return bytes_of(&job.data, job.data.rows) > (core_cache_bytes if are_short else FAR_TABLE_BYTES)


cdef inline double most_share_of_task(bint walks, int64_t shares) noexcept nogil:
    """Beyond it the work goes to `reduce`, which can cut a run and so share it out evenly.

    A walk is only a little quicker than that, so it allows less imbalance than batches do.
    """
    return max(1.5 / shares, 1.0 / 32) if walks else 0.25 + 1.0 / shares


cdef bint prefers_finding_by_task(
    const Block* data, const Ids* ids, int64_t segments
) noexcept nogil:
    """The offsets must be a fair part of the work, to repay the searches for the cuts."""
    cdef bint are_runs_long = ids.size > MOST_SEARCHED_LENGTH * segments
    if are_runs_long and id_bytes(ids) > FAR_TABLE_BYTES:
        return False
    cdef double work = work_of_offsets(ids, segments)
    return bytes_of(data, ids.size) < MOST_BYTES_PER_OFFSETS_WORK * work

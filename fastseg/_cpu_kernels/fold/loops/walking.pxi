# The loops, compiled like those of in_place.pxi, that *walk* along sorted ids as they fold.
#
# They need no offsets, and the ids are read while the rows are on their way from the cache.
# Most rows go one by one, and comparing the next id is the test that ends a segment's loop.
# Rows of 4, 8 or 16 bytes go in *blocks* of several vectors. Where a segment ends within a block,
# a mask takes its rows out. With a state s from earlier blocks:
#
#     rows      a b c d e f g h
#     ids       4 4 4 5 5 7 7 7 | 7
#     ends      . . x . x . . .
#     written   s+a+b+c in row 4, and d+e in row 5; f+g+h is the next state
#
# A float32 sum moves its state to float64 totals after each *round* of a long segment.

cdef enum:
    # With the merging of strips, lanes and totals, a value has at most ROWS_PER_BATCH roundings.
    ROWS_PER_WALKED_ROUND = 120
    BLOCKS_PER_ROUND = 52


cdef struct Walk:
    # The first two are constants. The indices, if there are any, have the dtype of the ids.
    int id_size
    bint gathers
    const char* ids
    Gathering rows
    char* out
    char* totals
    int64_t stop_member  # from which on no step may start
    int64_t stop_segment


cdef inline int64_t walked_id(const Walk* walk, int64_t member) noexcept nogil:
    if walk.id_size == 4:
        return read_once(<const int32_t*>walk.ids + member)
    return read_once(<const int64_t*>walk.ids + member)


cdef inline void prefetch_members(
    const Walk* walk, int64_t member, int count, int row_bytes
) noexcept nogil:
    prefetch_stream(walk.ids + member * walk.id_size, count * walk.id_size)
    if walk.gathers:
        prefetch_stream(beyond(walk.rows.indices, member * walk.id_size), count * walk.id_size)
    else:
        prefetch_stream(walk.rows.data + member * walk.rows.stride, count * row_bytes)


# Rows one by one.

cdef struct RowWalk:
    int vectors  # a constant
    int64_t member  # or -1 after a bad index
    int64_t segment
    const char* row


cdef inline bint step_member(
    Lanes* lanes, const Walk* walk, RowWalk* at, bint is_held
) noexcept nogil:
    """Return whether the segment goes on."""
    cdef int64_t index
    if walk.gathers:
        index = index_at(&walk.rows, at.member)
        if is_rare(not is_within(index, walk.rows.limit)):
            at.member = -1
            return False
        at.row = walk.rows.data + index * walk.rows.stride
    lanes.step_row(is_held, at.vectors, at.row, walk.rows.stride)
    at.row += walk.rows.stride
    at.member += 1
    if walk.id_size == 4:
        return (<const int32_t*>walk.ids)[at.member] == <int32_t>at.segment
    return (<const int64_t*>walk.ids)[at.member] == at.segment


cdef inline void walk_round(Lanes* lanes, const Walk* walk, RowWalk* at) noexcept nogil:
    """Fold a round of a segment's rows, or the rest of them. Two strips hide each other's waits."""
    cdef int64_t stop = walk.stop_member
    if lanes.has_partials():
        stop = min(stop, at.member + ROWS_PER_WALKED_ROUND)
    lanes.start_strip()
    lanes.start_holding()
    while True:
        prefetch_members(walk, at.member, 4, at.vectors * VECTOR_BYTES)
        if not (
            step_member(lanes, walk, at, False)
            and step_member(lanes, walk, at, True)
            and step_member(lanes, walk, at, False)
            and step_member(lanes, walk, at, True)
            and at.member < stop
        ):
            break
    lanes.hold_strip(at.vectors)


cdef inline Place walk_rows(Lanes* lanes, Walk* walk, Place start, int vectors) noexcept nogil:
    if vectors == 1:
        walk.rows.stride = VECTOR_BYTES  # as a constant, it takes no multiplication
    cdef int64_t stride = walk.rows.stride
    cdef const char* row = beyond(walk.rows.data, start.member * stride)
    cdef RowWalk at = RowWalk(vectors, start.member, start.segment, row)
    cdef int64_t first = at.member
    cdef int64_t round_start, following
    while at.member < walk.stop_member:
        round_start = at.member
        walk_round(lanes, walk, &at)
        if walk.gathers and is_rare(at.member < 0):
            break
        following = walked_id(walk, at.member)
        if lanes.has_partials() and is_rare(following == at.segment):
            lanes.save_strip(vectors, lanes.lanes(), walk.totals, round_start == first)
            continue
        if lanes.has_partials() and is_rare(round_start != first):
            lanes.add_saved(vectors, walk.totals)
        lanes.write_row(vectors, walk.out + at.segment * stride, stride, at.member - first)
        if is_rare(not at.segment < following < walk.stop_segment):
            return Place(at.member, at.segment + 1)
        first = at.member
        at.segment = following
    return Place(-1, 0)


# Rows in blocks.

cdef inline uint32_t ends_in_block(const Walk* walk, int64_t member, int rows) noexcept nogil:
    """They are found before the rows are, so that a missed branch need not wait for the cache."""
    if walk.id_size == 4:
        return unshared(ends_of_runs(<const int32_t*>walk.ids + member, rows))
    return unshared(ends_of_runs(<const int64_t*>walk.ids + member, rows))


cdef inline bint gather_block(
    Lanes* lanes, const Gathering* rows, int64_t member, int vectors, int size
) noexcept nogil:
    """Return whether its indices are good."""
    cdef int k
    if is_rare(member < rows.last_fetching):
        for k in range(vectors * VECTOR_BYTES // size):
            prefetch(unchecked_row(rows, member + NARROW_ROWS_AHEAD + k))
    if rows.index_size == 4:
        return lanes.gather_block(
            vectors, size, rows.data, rows.limit, <const int32_t*>rows.indices + member
        )
    return lanes.gather_block(
        vectors, size, rows.data, rows.limit, <const int64_t*>rows.indices + member
    )


cdef inline Place walk_blocks(Lanes* lanes, Walk* walk, Place start, int size) noexcept nogil:
    walk.rows.stride = size  # as a constant, it takes no multiplication
    # To gather 32 rows at once is slower than 16.
    cdef int vectors = 2 if size == 4 and walk.gathers else 4
    cdef int rows = vectors * VECTOR_BYTES // size
    cdef int64_t segment = start.segment
    cdef int64_t first = start.member
    cdef int64_t member = first
    cdef int64_t round_start = first
    cdef int64_t count, following
    cdef uint32_t ends
    lanes.start_strip()
    while member < walk.stop_member:
        prefetch_members(walk, member, rows, size)
        ends = ends_in_block(walk, member, rows)
        if not walk.gathers:
            lanes.load_block(walk.rows.data + member * size)
        elif not gather_block(lanes, &walk.rows, member, vectors, size):
            break
        while is_rare(ends):  # or the registers that this needs are spilled for every block
            count = lowest_bit(ends) + 1
            ends &= ends - 1
            lanes.step_start_of_block(vectors, count * (size // lanes.item_size()))
            if lanes.has_partials() and is_rare(round_start != first):
                lanes.add_saved(1, walk.totals)
            lanes.write_merged_row(size, walk.out + segment * size, member + count - first)
            lanes.start_strip()
            first = round_start = member + count
            following = walked_id(walk, first)
            if is_rare(not segment < following < walk.stop_segment):
                return Place(first, segment + 1)
            segment = following
        lanes.step_block(vectors)
        member += rows
        if lanes.has_partials() and is_rare(member - round_start >= BLOCKS_PER_ROUND * rows):
            lanes.save_strip(1, lanes.lanes(), walk.totals, round_start == first)
            lanes.start_strip()
            round_start = member
    return Place(-1, 0)


cdef inline Place walk_by_size(
    Lanes* lanes, const Window* window, Walk walk, Place start, int id_size, bint gathers
) noexcept nogil:
    cdef int64_t row_bytes = window.row_stride
    walk.id_size = id_size
    walk.gathers = gathers
    walk.rows = gathering_of(window, id_size, window.rows_ahead)
    if row_bytes == 4 == lanes.item_size():
        return walk_blocks(lanes, &walk, start, 4)
    if row_bytes == 8:
        return walk_blocks(lanes, &walk, start, 8)
    if row_bytes == 16:
        return walk_blocks(lanes, &walk, start, 16)
    if row_bytes == 32:
        return walk_rows(lanes, &walk, start, 1)
    if row_bytes <= 64:
        return walk_rows(lanes, &walk, start, 2)
    if row_bytes <= 96 or (gathers and MOST_GATHERED_ROW_BYTES <= 96):
        return walk_rows(lanes, &walk, start, 3)
    return walk_rows(lanes, &walk, start, 4)


cdef Place walk_runs(
    Lanes* lanes, const Window* window, const Ids* ids, Place start, int64_t stop_segment
) noexcept nogil:
    """Write segments, from the one that has member `start`, while their ids rise to below the stop.

    Only a sum may gather. Return the next member, whose id is still to be checked, and the least
    segment that it may have. The member is -1 after a bad index, or within a step of the last id.
    """
    cdef Line totals[4]
    cdef Walk walk
    # Clang may narrow the totals before they are saved, and garbage could flag an overflow.
    memset(totals, 0, sizeof(totals))
    walk.ids = <const char*>ids.data
    walk.out = window.out
    walk.totals = <char*>totals
    walk.stop_member = ids.size - MOST_WALKED_AT_ONCE
    walk.stop_segment = stop_segment
    lanes.tune(&window.job.recipe)
    if lanes.may_divide() and window.job.runs.rows.data:
        if ids.is_wide:
            return walk_by_size(lanes, window, walk, start, 8, True)
        return walk_by_size(lanes, window, walk, start, 4, True)
    if ids.is_wide:
        return walk_by_size(lanes, window, walk, start, 8, False)
    return walk_by_size(lanes, window, walk, start, 4, False)

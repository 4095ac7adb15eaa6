# The `spread_to_rows` primitive. A row's x stays at hand while the terms of its members' segments
# are gathered, so no share is ever stored. runtime/cuts.pxi shows how long runs are cut.

cdef enum:
    # The shares that are added in the working type before their sum joins a float64 total.
    SHARES_PER_BATCH = 64
    TERM_BYTES_AHEAD = 8192


cdef struct RowsJob:
    int rule
    bint skipna
    Block data
    Block center
    Block scale
    Block out
    Runs runs
    Cuts plan
    double* carries


cdef inline void add_share(
    int rule, Reader[real_t, real_t]* readers, Reader[double, real_t]* means, const char* center,
    const char* scale, int64_t column, int64_t count, const real_t* values, real_t* sums,
) noexcept nogil:
    """Add a vector of one member's shares to its row's sums, of which only `count` change."""
    cdef Floats[real_t] v, own
    cdef Floats[real_t] x = v.at(values + column)
    cdef Floats[real_t] share = readers[1].at(scale, column, count)
    if rule == MATCH:
        own = readers[0].at(center, column, count)
        share = share.where_equal(x, own).nan_where_nan(own)
    elif rule == DEVIATION:
        share = share * means.below(x, center, column, count)
    else:
        share = share * (x - readers[0].at(center, column, count)).exp()
    if count < v.lanes():
        share = share.first_or(count, v.all(0))
    (v.at(sums + column) + share).put(sums + column)


cdef inline void add_shares_by(
    int rule, const RowsJob* job, const Tile* tile, int64_t slot, int64_t stop,
    const real_t* values, real_t* sums,
) noexcept nogil:
    cdef Ids segments = job.runs.rows
    cdef Reader[real_t, real_t] readers[2]
    cdef Reader[double, real_t] means
    cdef Floats[real_t] v
    cdef const char* centers = element(&job.center, tile.outer, 0, tile.first_column)
    cdef const char* scales = element(&job.scale, tile.outer, 0, tile.first_column)
    cdef int64_t center_stride = job.center.row_stride
    cdef int64_t scale_stride = job.scale.row_stride
    cdef int64_t width = tile.width
    cdef int64_t loaded = divide_up(width, v.lanes()) * v.lanes()  # with the masked lanes
    cdef int64_t center_bytes = loaded * job.center.item_size
    cdef int64_t scale_bytes = loaded * sizeof(real_t)
    cdef int64_t ahead = clamp(TERM_BYTES_AHEAD // center_bytes, 2, 32)
    cdef const char* center
    cdef const char* scale
    cdef int64_t segment, column
    readers[0].limit = means.limit = end_of(&job.center)
    readers[1].limit = end_of(&job.scale)
    while slot < stop:
        segment = id_at(&segments, min(slot + ahead, segments.size - 1))
        center = beyond(centers, segment * center_stride)
        prefetch_two_rows(center, beyond(scales, segment * scale_stride), scale_bytes)
        if center_bytes > scale_bytes:
            prefetch_row(beyond(center, scale_bytes), scale_bytes)
        segment = id_at(&segments, slot)
        segment = segment if is_within(segment, job.scale.rows) else 0
        center = centers + segment * center_stride
        scale = scales + segment * scale_stride
        column = 0
        while column + v.lanes() <= width:
            add_share(rule, &readers[0], &means, center, scale, column, v.lanes(), values, sums)
            column += v.lanes()
        if column < width:
            add_share(
                rule, &readers[0], &means, center, scale, column, width - column, values, sums
            )
        slot += 1


cdef void add_shares(
    const RowsJob* job, const Tile* tile, int64_t slot, int64_t stop, const real_t* values,
    real_t* sums,
) noexcept nogil:
    cdef int64_t column
    # Each rule gets its own loop.
    if job.rule == MATCH:
        add_shares_by(MATCH, job, tile, slot, stop, values, sums)
    elif job.rule == DEVIATION:
        add_shares_by(DEVIATION, job, tile, slot, stop, values, sums)
    else:
        add_shares_by(SOFTMAX, job, tile, slot, stop, values, sums)
    if job.skipna:
        for column in range(tile.width):
            sums[column] = sums[column] if values[column] == values[column] else 0


cdef void total_shares(
    const RowsJob* job, const Tile* tile, int64_t slot, int64_t stop, const real_t* values,
    double* totals,
) noexcept nogil:
    cdef real_t sums[BUFFER_ITEMS]
    cdef int64_t column
    fill(totals, tile.width, 0)
    while slot < stop:
        fill(sums, tile.width + BUFFER_ITEMS - TILE_ITEMS, 0)
        add_shares(job, tile, slot, min(slot + SHARES_PER_BATCH, stop), values, &sums[0])
        for column in range(tile.width):
            totals[column] += sums[column]
        slot += SHARES_PER_BATCH


cdef inline double* carry_of(const RowsJob* job, int64_t carry, const Tile* tile) noexcept nogil:
    return job.carries + (carry * job.out.outer + tile.outer) * job.out.width + tile.first_column


cdef void write_carry(
    const RowsJob* job, Tile tile, int64_t carry, int64_t slot, int64_t stop, real_t* values
) noexcept nogil:
    tile.count = 1
    read_tile(&job.data, &tile, TileRows(job.plan.carry_cuts[carry].segment, NULL), values)
    total_shares(job, &tile, slot, stop, values, carry_of(job, carry, &tile))


cdef void write_whole_rows(
    const RowsJob* job, const Tile* tile, int64_t first, real_t* values
) noexcept nogil:
    cdef real_t sums[BUFFER_ITEMS]
    cdef double totals[TILE_ITEMS]
    cdef int64_t k, slot, stop, at
    read_tile(&job.data, tile, TileRows(first, NULL), values)
    fill(sums, tile.count * tile.width + BUFFER_ITEMS - TILE_ITEMS, 0)
    for k in range(tile.count):
        slot = run_start(&job.runs, first + k)
        stop = run_start(&job.runs, first + k + 1)
        at = k * tile.width
        if stop - slot > SHARES_PER_BATCH:
            total_shares(job, tile, slot, stop, values + at, totals)
            widen(<const char*>totals, FLOAT64, sums + at, tile.width)
        elif stop > slot:
            add_shares(job, tile, slot, stop, values + at, sums + at)
    write_tile(&job.out, tile, TileRows(first, NULL), &sums[0], False)


cdef void run_rows_task(const RowsJob* job, int64_t task, real_t* values) noexcept nogil:
    cdef Assignment own = assignment_of(&job.plan, &job.out, task)
    cdef const Cut* cut = job.plan.cuts + own.index
    cdef TaskSlots slots = task_slots(cut)
    cdef Tile tile = Tile(0, own.first_column, own.width, 0)
    cdef int64_t outer, row
    fill(values, BUFFER_ITEMS, 0)
    for outer in range(own.first_outer, own.stop_outer):
        tile.outer = outer
        if slots.head_stop > slots.first_slot:
            write_carry(job, tile, cut[0].carry, slots.first_slot, slots.head_stop, values)
        row = slots.first_whole
        while row < slots.stop_whole:
            tile.count = min(TILE_ITEMS // own.width, slots.stop_whole - row)
            write_whole_rows(job, &tile, row, values)
            row += tile.count
        if slots.stop_slot > slots.tail_start:
            write_carry(job, tile, cut[1].carry - 1, slots.tail_start, slots.stop_slot, values)


cdef void rows_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef const RowsJob* job = <const RowsJob*>shared
    cdef double values[BUFFER_ITEMS]
    if job.out.type == FLOAT64:
        run_rows_task(job, task, &values[0])
    else:
        run_rows_task(job, task, <float*>values)


cdef void join_carries_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef const RowsJob* job = <const RowsJob*>shared
    cdef Assignment own = assignment_of(&job.plan, &job.out, task)
    cdef int64_t pieces = pieces_from(&job.plan, own.index)
    cdef TileRows row = TileRows(job.plan.carry_cuts[own.index].segment, NULL)
    cdef Tile tile = Tile(0, own.first_column, own.width, 1)
    cdef double* totals
    cdef int64_t outer, carry, column
    if not pieces:
        return
    for outer in range(own.first_outer, own.stop_outer):
        tile.outer = outer
        totals = carry_of(job, own.index, &tile)
        for carry in range(own.index + 1, own.index + pieces):
            for column in range(own.width):
                totals[column] += carry_of(job, carry, &tile)[column]
        write_tile(&job.out, &tile, row, totals, False)


def spread_to_rows(int rule, center, scale, data, runs, cnp.ndarray out, bint skipna=False):
    if rule not in (MATCH, DEVIATION, SOFTMAX):  # those that `add_share` has
        raise ValueError(f"the CPU kernels cannot spread rule {rule} to rows")
    if not (out.size and scale.size):
        out[...] = 0
        return
    cdef RowsJob job
    working = np.float64 if out.itemsize == 8 else np.float32
    center = np.ascontiguousarray(center, np.float64 if rule == DEVIATION else working)
    scale = np.ascontiguousarray(scale, working)
    job.rule = rule
    job.skipna = skipna
    job.data = block_of(data)
    job.center = block_of(center)
    job.scale = block_of(scale)
    job.out = block_of(out)
    job.runs = runs_of(<tuple>runs, 0)
    _cuts = plan_cuts(&job.plan, by_offsets(&job.runs), &job.out, TILE_ITEMS, MOST_TASK_BYTES)
    cdef double carry_bytes = 8.0 * job.plan.carries * job.out.outer * job.out.width
    cdef cnp.ndarray carries = new_scratch(carry_bytes)
    job.carries = <double*>aligned(carries)
    cdef double work = 2 * bytes_of(&job.out, job.runs.rows.size + job.out.rows)
    run_tasks(rows_task, &job, tasks_for(&job.plan, job.plan.row_tasks), work)
    run_tasks(join_carries_task, &job, tasks_for(&job.plan, job.plan.carries), carry_bytes)

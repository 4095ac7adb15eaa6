# The `spread` and `dot` primitives: each member combines its own row with its segment's.
#
# For a tile of members, every operand is staged into a buffer with one row per member. The rule is
# then a plain vector loop over the buffers. For DEVIATION, (x - center - shift) * scale, with
# center = [10, 20], scale = [1, 2] and no shift:
#
#     ids        1    0    1   -1
#     x         23   11   25    7
#     center    20   10   20   10      gathered by id; a dropped member reads row 0
#     scale      2    1    2    1
#     out        6    1   10   `dropped`

cdef enum:
    DOT = -1  # one more rule, beside those of `Rule`: the terms of `dot`, before they are summed
    # The vectors that are added in the working type before their sum joins a float64 total.
    VECTORS_PER_BATCH = 64

cdef enum Operand:
    VALUE, CENTER, SHIFT, SCALING, FACTOR, OPERANDS


cdef struct SpreadJob:
    int rule
    Block operands[5]
    Block out
    Ids ids
    Ids rows
    int64_t segments
    int64_t run_length  # the members per segment, used if there are no ids
    int64_t width
    int64_t tile_members
    int64_t task_members
    int64_t task_outers
    int64_t task_columns
    bint skipna
    bint streams
    bint goes_by_rows
    bint sums_rows
    double dropped


cdef struct Members:
    # One tile's members. A dropped one has segment and row 0.
    int64_t first
    int64_t count
    int64_t segments[MOST_TILE_MEMBERS]
    int64_t rows[MOST_TILE_MEMBERS]
    bint is_dropped[MOST_TILE_MEMBERS]
    bint any_dropped


cdef void find_members(
    const SpreadJob* job, int64_t first, int64_t stop, Members* members
) noexcept nogil:
    cdef Ids ids = job.ids
    cdef Ids rows = job.rows
    cdef int64_t segments = job.segments
    cdef int64_t table_rows = job.operands[<int>VALUE].rows
    cdef int64_t count = clamp(stop - first, 0, job.tile_members)
    cdef bint any_dropped = False
    cdef bint is_kept
    cdef int64_t k, segment, row, next_run
    members.first = first
    members.count = count
    if not ids.data:
        segment = first // job.run_length
        next_run = (segment + 1) * job.run_length
        for k in range(count):
            if first + k == next_run:
                segment += 1
                next_run += job.run_length
            members.segments[k] = segment
            members.is_dropped[k] = False
    else:
        for k in range(count):
            segment = id_at(&ids, first + k)
            is_kept = is_within(segment, segments)
            members.segments[k] = segment if is_kept else 0
            members.is_dropped[k] = not is_kept
            any_dropped |= not is_kept
    if rows.data:
        for k in range(count):
            row = id_at(&rows, first + k)
            is_kept = is_within(row, table_rows)
            members.rows[k] = row if is_kept else 0
            members.is_dropped[k] |= not is_kept
            any_dropped |= not is_kept
    members.any_dropped = any_dropped


cdef inline TileRows operand_rows(
    const SpreadJob* job, const Members* members, int operand
) noexcept nogil:
    if operand == FACTOR or (operand == VALUE and not job.rows.data):
        return TileRows(members.first, NULL)
    if operand == VALUE:
        return TileRows(0, &members.rows[0])
    return TileRows(0, &members.segments[0])


cdef void write_exponentials(
    const real_t* values, const real_t* centers, real_t* to, int64_t count
) noexcept nogil:
    """Write exp(value - center) for whole vectors, and prefetch the values after them."""
    cdef Floats[real_t] v, a, b, c, d
    cdef int64_t lanes = v.lanes()
    cdef int64_t k = 0
    while k + 4 * lanes <= count:
        prefetch_stream(values + k, 4 * VECTOR_BYTES, count * sizeof(real_t))
        a = v.at(values + k) - v.at(centers + k)
        b = v.at(values + k + lanes) - v.at(centers + k + lanes)
        c = v.at(values + k + 2 * lanes) - v.at(centers + k + 2 * lanes)
        d = v.at(values + k + 3 * lanes) - v.at(centers + k + 3 * lanes)
        exponentiate_four(a, b, c, d)
        a.put(to + k)
        b.put(to + k + lanes)
        c.put(to + k + 2 * lanes)
        d.put(to + k + 3 * lanes)
        k += 4 * lanes
    while k < count:
        (v.at(values + k) - v.at(centers + k)).exp().put(to + k)
        k += lanes


cdef void apply_rule(
    int rule, bint skipna, const real_t** operands, real_t* out, int64_t count
) noexcept nogil:
    cdef const real_t* values = operands[<int>VALUE]
    cdef const real_t* centers = operands[<int>CENTER]
    cdef const real_t* shifts = operands[<int>SHIFT]
    cdef const real_t* scales = operands[<int>SCALING]
    cdef const real_t* factors = operands[<int>FACTOR]
    cdef Floats[real_t] v, x, center, scale, result
    cdef real_t exponentials[BUFFER_ITEMS]
    cdef int64_t k = 0
    if rule == SOFTMAX or rule == RESIDUAL:
        write_exponentials(values, centers, exponentials, count)
    while k < count:
        x = v.at(values + k)
        center = v.at(centers + k)
        scale = v.at(scales + k)
        if rule == SCALE:
            result = scale * v.at(factors + k)
        elif rule == MATCH:
            result = scale.where_equal(x, center).nan_where_nan(center)
        elif rule == DEVIATION:
            result = (x - center - v.at(shifts + k)) * scale
        elif rule == SOFTMAX:
            result = v.at(exponentials + k) * scale * (v.at(factors + k) - v.at(shifts + k))
        elif rule == RESIDUAL:
            result = v.at(factors + k) - v.at(exponentials + k) * scale
        else:
            result = (x - center * v.at(factors + k)) * scale
        if skipna:
            result = result.where_equal(x, x)
        result.put(out + k)
        k += v.lanes()


cdef inline bint is_read_in_place(const SpreadJob* job, int operand) noexcept nogil:
    """Whether an operand's rows are wide, contiguous and of the working type: no staging."""
    cdef const Block* block = &job.operands[operand]
    cdef int64_t working_size = 8 if job.out.type == FLOAT64 else 4
    return job.goes_by_rows and block.item_size == working_size == block.column_stride


cdef void compute_by_rows(
    const SpreadJob* job, const Tile* tile, const Members* members, const Members* upcoming,
    const real_t** operands, real_t* result,
) noexcept nogil:
    """Apply the rule a member at a time, while the next tile's rows are fetched."""
    cdef const real_t* own[5]
    cdef const char* origins[5]
    cdef TileRows rows[5]
    cdef TileRows later[5]
    cdef int64_t row_bytes = tile.width * sizeof(real_t)
    cdef int64_t stride, k
    cdef int operand
    for operand in range(<int>OPERANDS):
        origins[operand] = NULL
        if is_read_in_place(job, operand):
            origins[operand] = element(&job.operands[operand], tile.outer, 0, tile.first_column)
            rows[operand] = operand_rows(job, members, operand)
            later[operand] = operand_rows(job, upcoming, operand)
    for k in range(tile.count):
        for operand in range(<int>OPERANDS):
            own[operand] = operands[operand] + k * tile.width
            if not origins[operand]:
                continue
            stride = job.operands[operand].row_stride
            own[operand] = <const real_t*>(origins[operand] + row_at(rows[operand], k) * stride)
            if k < upcoming.count:
                prefetch_row(origins[operand] + row_at(later[operand], k) * stride, row_bytes)
        apply_rule(job.rule, job.skipna, own, result + k * tile.width, tile.width)


cdef void compute_tile(
    const SpreadJob* job, const Tile* tile, const Members* members, const Members* upcoming,
    real_t* buffers, real_t* result,
) noexcept nogil:
    cdef const real_t* operands[5]
    cdef Tile later = Tile(tile.outer, tile.first_column, tile.width, upcoming.count)
    cdef const Block* block
    cdef real_t* buffer
    cdef int operand
    cdef int64_t k
    for operand in range(<int>OPERANDS):
        block = &job.operands[operand]
        operands[operand] = buffer = buffers + operand * BUFFER_ITEMS
        if block.data and not is_read_in_place(job, operand):
            operands[operand] = view_tile(
                block, tile, operand_rows(job, members, operand), has_whole_vectors(tile, buffer),
                buffer,
            )
            if job.ids.data and block.rows * block.row_stride > core_cache_bytes:
                prefetch_tile(block, &later, operand_rows(job, upcoming, operand))
    if job.goes_by_rows:
        compute_by_rows(job, tile, members, upcoming, operands, result)
    else:
        apply_rule(job.rule, job.skipna, operands, result, tile.count * tile.width)
    if members.any_dropped:
        for k in range(tile.count):
            if members.is_dropped[k]:
                fill(result + k * tile.width, tile.width, <real_t>job.dropped)


cdef void add_row_sums(const real_t* values, const Tile* tile, double* sums) noexcept nogil:
    cdef Floats[real_t] v, total
    cdef int64_t k, column, batch_stop, count
    for k in range(tile.count):
        column = 0
        while column < tile.width:
            batch_stop = min(tile.width, column + VECTORS_PER_BATCH * v.lanes())
            total = v.all(0)
            while column < batch_stop:
                count = min(batch_stop - column, v.lanes())
                total = total + v.at(values + column).first_or(count, v.all(0))
                column += v.lanes()
            sums[k] += total.sum()
        values += tile.width


cdef void spread_members(
    const SpreadJob* job, Tile* tile, const Members* members, const Members* upcoming,
    int64_t stop_column, real_t* buffers,
) noexcept nogil:
    """Compute the results of one tile of members, for all of the task's columns."""
    cdef real_t* buffer = buffers + <int>OPERANDS * BUFFER_ITEMS
    cdef TileRows own_rows = TileRows(members.first, NULL)
    cdef double sums[MOST_TILE_MEMBERS]
    cdef real_t* result = buffer
    tile.count = members.count
    if job.sums_rows:
        fill(sums, tile.count, 0)
    while tile.first_column < stop_column:
        tile.width = min(stop_column - tile.first_column, TILE_ITEMS)
        if not (job.sums_rows or job.streams):
            result = tile_in_place(
                &job.out, tile, own_rows, has_whole_vectors(tile, buffer), buffer
            )
        compute_tile(job, tile, members, upcoming, buffers, result)
        if job.sums_rows:
            add_row_sums(result, tile, sums)
        elif result == buffer:
            write_tile(&job.out, tile, own_rows, buffer, job.streams)
        tile.first_column += tile.width
    if job.sums_rows:
        tile.first_column = 0
        tile.width = 1
        write_tile(&job.out, tile, own_rows, sums, False)


cdef void run_spread_task(const SpreadJob* job, int64_t task, real_t* buffers) noexcept nogil:
    cdef int64_t column_tasks = divide_up(job.width, job.task_columns)
    cdef int64_t outer_tasks = divide_up(job.out.outer, job.task_outers)
    cdef int64_t first_column = task % column_tasks * job.task_columns
    cdef int64_t stop_column = min(first_column + job.task_columns, job.width)
    cdef int64_t first_outer = task // column_tasks % outer_tasks * job.task_outers
    cdef int64_t stop_outer = min(first_outer + job.task_outers, job.out.outer)
    cdef int64_t first = task // column_tasks // outer_tasks * job.task_members
    cdef int64_t stop = min(first + job.task_members, job.out.rows)
    cdef int64_t used = min((stop - first) * job.width, TILE_ITEMS) + BUFFER_ITEMS - TILE_ITEMS
    cdef Members both[2]
    cdef Members* members = &both[0]
    cdef Members* upcoming = &both[1]
    cdef Tile tile
    cdef int64_t outer
    cdef int operand
    for operand in range(<int>OPERANDS):
        fill(buffers + operand * BUFFER_ITEMS, used, <real_t>(operand >= SCALING))
    find_members(job, first, stop, members)
    while members.count:
        find_members(job, members.first + members.count, stop, upcoming)
        for outer in range(first_outer, stop_outer):
            tile = Tile(outer, first_column, 0, 0)
            spread_members(job, &tile, members, upcoming, stop_column, buffers)
        members, upcoming = upcoming, members


cdef void spread_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef const SpreadJob* job = <const SpreadJob*>shared
    cdef double buffers[6 * BUFFER_ITEMS]
    if job.out.type == FLOAT64:
        run_spread_task(job, task, buffers)
    else:
        run_spread_task(job, task, <float*>buffers)


cdef void stack_as_members(SpreadJob* job) noexcept nogil:
    """Treat the outer slices of an axis reduction as segments, if they are evenly spaced rows."""
    cdef int operand
    if job.ids.data or job.rows.data or job.operands[<int>FACTOR].data:
        return
    if can_stack_outers(&job.out) and can_stack_outers(&job.operands[<int>VALUE]):
        stack_outers(&job.out)
        for operand in range(<int>FACTOR):
            stack_outers(&job.operands[operand])


cdef void take_outers_as_columns(SpreadJob* job) noexcept nogil:
    """Single columns that lie side by side, as with a weight per channel, make up one row."""
    cdef int operand
    if job.width > 1 or job.out.outer_stride != job.out.item_size:
        return
    swap_outer_and_inner(&job.out)
    for operand in range(<int>OPERANDS):
        swap_outer_and_inner(&job.operands[operand])
    job.width = job.out.width
    job.sums_rows = False


cdef run_spread(
    int rule, tuple terms, cnp.ndarray data, cnp.ndarray ids, cnp.ndarray rows, cnp.ndarray out,
    int64_t width, bint skipna, double dropped,
):
    cdef SpreadJob job
    cdef int operand
    job.rule = rule
    job.out = block_of(out)
    job.ids = ids_of(ids)
    job.rows = ids_of(rows if data is not None else None)
    job.width = width
    job.skipna = skipna
    job.sums_rows = rule == DOT
    job.streams = cnp.PyArray_NBYTES(out) > STREAMED_BYTES
    note_path("streamed", job.streams)
    job.dropped = dropped
    job.run_length = job.out.rows
    job.segments = INT64_MAX
    job.operands[<int>VALUE] = block_of(data)
    for operand in range(<int>CENTER, <int>OPERANDS):
        job.operands[operand] = block_of(terms[operand - 1])
        if operand != FACTOR and job.operands[operand].data:
            job.segments = job.operands[operand].rows
    if not (out.size and width and job.segments and (data is None or data.size)):
        out[...] = dropped
        return
    take_outers_as_columns(&job)
    stack_as_members(&job)
    width = job.width
    job.goes_by_rows = width >= 32 and width % 16 == 0

    # Tiles of a multiple of 16 members are whole vectors at any width, and need no staging.
    job.tile_members = clamp(TILE_ITEMS // width, 1, MOST_TILE_MEMBERS)
    if job.tile_members > 16:
        job.tile_members -= job.tile_members % 16
    job.task_columns = width if job.sums_rows else min(width, ITEMS_PER_TASK)
    cdef bint are_interleaved = job.out.outer_stride < job.out.row_stride
    cdef int64_t slice_items = min(job.out.rows * width, ITEMS_PER_TASK)
    job.task_outers = clamp(ITEMS_PER_TASK // slice_items, 16 * are_interleaved, job.out.outer)
    job.task_members = divide_up(ITEMS_PER_TASK * 4, job.tile_members * width) * job.tile_members
    cdef int64_t tasks = divide_up(job.out.rows, job.task_members)
    tasks *= divide_up(job.out.outer, job.task_outers) * divide_up(width, job.task_columns)
    run_tasks(spread_task, &job, tasks, 16.0 * job.out.outer * job.out.rows * width)


def spread(int rule, terms, data, ids, rows, cnp.ndarray out, bint skipna=False, double dropped=0):
    if rule not in (SCALE, MATCH, DEVIATION, SOFTMAX, RESIDUAL):  # those that `apply_rule` has
        raise ValueError(f"the CPU kernels have no rule {rule}")
    cdef bint only_scales = rule == SCALE and not skipna and (data is None or rows is None)
    if only_scales and scale_rows(terms.scale, terms.factor, ids, out, dropped):
        return
    cdef int64_t width = cnp.PyArray_DIM(out, 2)
    run_spread(rule, <tuple>terms, data, ids, rows, out, width, skipna, dropped)


def dot(terms, cnp.ndarray data, ids, rows, cnp.ndarray out, bint skipna=False):
    if is_plain_dot(terms, data, out, skipna):
        plain_dot(terms.scale, data, ids, rows, out)
    else:
        run_spread(DOT, <tuple>terms, data, ids, rows, out, cnp.PyArray_DIM(data, 2), skipna, 0)

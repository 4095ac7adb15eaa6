# The `scan` and `other_factors` primitives: running totals within runs.
#
# A long run is scanned in pieces (runtime/cuts.pxi), in three steps:
#
#     data        1 2 | 3  4 |  5  6     one run, in three pieces
#     carries     3   | 7    | 11        1. total each piece
#     carries     0   | 3    | 10        2. replace each by the total of the pieces before it
#     cumsum      1 3 | 6 10 | 15 21     3. scan each piece, starting from its carry
#
# `other_factors` multiplies two scans, each of which leaves out the member's own value:
#
#     data        2  3  4
#     earlier     1  2  6
#     later      12  4  1
#     product    12  8  6
#
# Complex data is treated as pairs of reals throughout.

cdef enum:
    MOST_SCAN_COLUMNS = 256


cdef struct ScanJob:
    Block data
    Block out
    Block earlier  # for the second scan of `other_factors`: the first one's products
    Block scale
    Runs runs
    Cuts plan
    int64_t members
    Stepping how
    bint is_exclusive  # whether a product leaves a member's own value out of its result
    bint is_complex  # for products only
    bint reverse
    bint is_writing
    char* carries


cdef inline void start_scan(const ScanJob* job, total_t* totals, int64_t width) noexcept nogil:
    cdef int64_t column
    start_totals(job.how, totals, width)
    for column in range(width // 2 if job.is_complex else 0):
        totals[2 * column + 1] = 0


cdef inline bint is_skipped(const ScanJob* job, const total_t* value) noexcept nogil:
    return job.how.skipna and (value[0] != value[0] or (job.is_complex and value[1] != value[1]))


cdef inline void multiply_into(
    const ScanJob* job, total_t* product, const total_t* factor
) noexcept nogil:
    if job.is_complex:
        product[0], product[1] = (
            product[0] * factor[0] - product[1] * factor[1],
            product[0] * factor[1] + product[1] * factor[0],
        )
    else:
        product[0] *= factor[0]


cdef void multiply_row(
    const ScanJob* job, total_t* totals, total_t* row, int64_t width
) noexcept nogil:
    """As `step_row`, for the products that are complex or exclusive."""
    cdef int64_t size = (1 + job.is_complex) * sizeof(total_t)
    cdef total_t factor[2]
    cdef int64_t column = 0
    while column < width:
        memcpy(factor, row + column, size)
        if job.is_exclusive:
            memcpy(row + column, totals + column, size)
        if not is_skipped(job, factor):
            multiply_into(job, totals + column, factor)
            if not job.is_exclusive:
                memcpy(row + column, totals + column, size)
        column += 1 + job.is_complex


cdef inline void step_rows(
    Scan kind, Stepping how, total_t* totals, total_t* row, int64_t count, int64_t width,
    int64_t direction,
) noexcept nogil:
    cdef total_t total = totals[0]
    cdef int64_t k
    if width > 1:
        for k in range(count):
            step_row(kind, how, totals, row + k * direction * width, width)
        return
    for k in range(count):
        total = step(kind, how, total, row + k * direction)
    totals[0] = total


cdef inline void scan_rows(
    const ScanJob* job, total_t* totals, total_t* row, int64_t count, int64_t width
) noexcept nogil:
    """Take some rows of one run into the totals, from `row` on, and replace each by its result."""
    cdef int64_t direction = -1 if job.reverse else 1
    cdef int64_t k
    if job.how.kind == ADD:
        step_rows(ADD, job.how, totals, row, count, width, direction)
    elif job.how.kind == LEAST:
        step_rows(LEAST, job.how, totals, row, count, width, direction)
    elif job.how.kind == GREATEST:
        step_rows(GREATEST, job.how, totals, row, count, width, direction)
    elif job.how.kind == LATEST:
        step_rows(LATEST, job.how, totals, row, count, width, direction)
    elif not (job.is_complex or job.is_exclusive):
        step_rows(MULTIPLY, job.how, totals, row, count, width, direction)
    else:
        for k in range(count):
            multiply_row(job, totals, row + k * direction * width, width)


cdef void finish_factors(
    const ScanJob* job, const Tile* tile, TileRows members, TileRows rows, TileRows segments,
    double* products,
) noexcept nogil:
    """Replace the products of the later members by `scale * conj(earlier * later)`."""
    cdef double earlier[BUFFER_ITEMS]
    cdef double scale[BUFFER_ITEMS]
    cdef double values[BUFFER_ITEMS]
    cdef int64_t k = 0
    read_tile(&job.earlier, tile, members, earlier)
    read_tile(&job.scale, tile, segments, scale)
    if job.how.skipna:
        read_tile(&job.data, tile, rows, values)
    while k < tile.count * tile.width:
        multiply_into(job, products + k, earlier + k)
        if job.is_complex:
            products[k + 1] = -products[k + 1]
        multiply_into(job, products + k, scale + k)
        if is_skipped(job, values + k):
            fill(products + k, 1 + job.is_complex, 0)
        k += 1 + job.is_complex


cdef void scan_slots(
    const ScanJob* job, Tile tile, int64_t first, int64_t stop, int64_t segment, total_t* totals
) noexcept nogil:
    """Scan some slots. `segment` continues from `totals`, and each further one starts afresh."""
    cdef total_t values[BUFFER_ITEMS]
    cdef int64_t listed_rows[MOST_TILE_MEMBERS]
    cdef int64_t listed_members[MOST_TILE_MEMBERS]
    cdef int64_t segments[MOST_TILE_MEMBERS]
    cdef const Runs* runs = &job.runs
    cdef int64_t most_members = min(TILE_ITEMS // tile.width, MOST_TILE_MEMBERS)
    cdef int64_t direction = -1 if job.reverse else 1
    cdef int64_t done = 0
    cdef int64_t slot, left, count, index, k
    cdef TileRows rows, members
    while done < stop - first:
        tile.count = min(most_members, stop - first - done)
        slot = stop - done - tile.count if job.reverse else first + done
        rows = list_rows(&runs.rows, slot, tile.count, job.data.rows, listed_rows)
        members = list_rows(&runs.members, slot, tile.count, job.members, listed_members)
        prefetch_tile(&job.data, &tile, rows)
        if job.is_writing:
            prefetch_tile(&job.out, &tile, members)
        read_tile(&job.data, &tile, rows, values)
        flip_signs(job.how, values, tile.count * tile.width)
        left = tile.count
        while left:
            k = left - 1 if job.reverse else tile.count - left
            while not run_start(runs, segment) <= slot + k < run_start(runs, segment + 1):
                segment += direction
                start_scan(job, totals, tile.width)
            if job.reverse:
                count = min(left, slot + k + 1 - run_start(runs, segment))
            else:
                count = min(left, run_start(runs, segment + 1) - slot - k)
            scan_rows(job, totals, values + k * tile.width, count, tile.width)
            for index in range(count if job.earlier.data else 0):
                segments[k + index * direction] = segment
            left -= count
        if job.is_writing:
            flip_signs(job.how, values, tile.count * tile.width)
            if total_t is double:
                if job.earlier.data:
                    finish_factors(job, &tile, members, rows, TileRows(0, &segments[0]), values)
            write_tile(&job.out, &tile, members, values, False)
        done += tile.count


cdef inline char* scan_carry(const ScanJob* job, int64_t carry, const Tile* tile) noexcept nogil:
    cdef int64_t row = carry * job.data.outer + tile.outer
    return job.carries + (row * job.data.width + tile.first_column) * 8


cdef void scan_piece(
    const ScanJob* job, Tile tile, int64_t first, int64_t stop, int64_t carry, total_t* totals
) noexcept nogil:
    if first == stop:
        return
    totals = <total_t*>scan_carry(job, carry, &tile)
    if not job.is_writing:
        start_scan(job, totals, tile.width)
    scan_slots(job, tile, first, stop, job.plan.carry_cuts[carry].segment, totals)


cdef void run_scan_task(const ScanJob* job, int64_t task, total_t* totals) noexcept nogil:
    cdef Assignment own = assignment_of(&job.plan, &job.data, task)
    cdef const Cut* cut = job.plan.cuts + own.index
    cdef TaskSlots slots = task_slots(cut)
    cdef int64_t segment = slots.stop_whole - 1 if job.reverse else slots.first_whole
    cdef Tile tile
    cdef int64_t outer
    for outer in range(own.first_outer, own.stop_outer):
        tile = Tile(outer, own.first_column, own.width, 0)
        scan_piece(job, tile, slots.first_slot, slots.head_stop, cut[0].carry, totals)
        if job.is_writing:
            start_scan(job, totals, tile.width)
            scan_slots(job, tile, slots.head_stop, slots.tail_start, segment, totals)
        scan_piece(job, tile, slots.tail_start, slots.stop_slot, cut[1].carry - 1, totals)


cdef void scan_carries(const ScanJob* job, int64_t task, total_t* totals) noexcept nogil:
    """Replace each piece's total by that of the pieces before it."""
    cdef Assignment own = assignment_of(&job.plan, &job.data, task)
    cdef int64_t pieces = pieces_from(&job.plan, own.index)
    cdef ScanJob exclusive = job[0]
    cdef total_t* carry
    cdef Tile tile
    cdef int64_t outer, piece, k
    exclusive.is_exclusive = True
    exclusive.how.skipna = False
    for outer in range(own.first_outer, own.stop_outer):
        tile = Tile(outer, own.first_column, own.width, 0)
        start_scan(job, totals, tile.width)
        for k in range(pieces):
            piece = pieces - 1 - k if job.reverse else k
            carry = <total_t*>scan_carry(job, own.index + piece, &tile)
            if job.is_complex:
                multiply_row(&exclusive, totals, carry, tile.width)
            else:
                pass_carry(job.how, totals, carry, tile.width)


cdef void scan_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef const ScanJob* job = <const ScanJob*>shared
    cdef double totals[MOST_SCAN_COLUMNS]
    if is_integer(job.data.type):
        run_scan_task(job, task, <int64_t*>totals)
    else:
        run_scan_task(job, task, totals)


cdef void scan_carries_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef const ScanJob* job = <const ScanJob*>shared
    cdef double totals[MOST_SCAN_COLUMNS]
    if is_integer(job.data.type):
        scan_carries(job, task, <int64_t*>totals)
    else:
        scan_carries(job, task, totals)


cdef run_scan(ScanJob* job, cnp.ndarray data, runs, cnp.ndarray out):
    job.data = block_of(data)
    job.out = block_of(out)
    job.members = job.out.rows
    job.runs = runs_of(<tuple>runs, job.data.rows)
    if not (data.size and out.size and job.runs.segments):
        return
    _cuts = plan_cuts(
        &job.plan, by_offsets(&job.runs), &job.data, MOST_SCAN_COLUMNS, MOST_TASK_BYTES
    )
    cdef double carry_bytes = 8.0 * job.plan.carries * job.data.outer * job.data.width
    cdef cnp.ndarray carries = new_scratch(carry_bytes)
    cdef int64_t tasks = tasks_for(&job.plan, job.plan.row_tasks)
    cdef double work = 4 * bytes_of(&job.out, job.members)
    job.carries = aligned(carries)
    if job.plan.carries:
        job.is_writing = False
        run_tasks(scan_task, job, tasks, work)
        run_tasks(scan_carries_task, job, tasks_for(&job.plan, job.plan.carries), carry_bytes)
    job.is_writing = True
    run_tasks(scan_task, job, tasks, work)


cdef cnp.ndarray as_pairs(cnp.ndarray block):
    return np.ascontiguousarray(block).view(block.real.dtype)


def scan(Scan kind, cnp.ndarray data, runs, cnp.ndarray out, bint reverse=False, bint skipna=False):
    cdef ScanJob job
    memset(&job, 0, sizeof(job))
    job.how = stepping_for(kind, data, skipna)
    job.reverse = reverse
    job.is_complex = data.dtype.kind == "c"
    if job.is_complex:
        data, out = as_pairs(data), out.view(out.real.dtype)
    run_scan(&job, data, runs, out)


def other_factors(data, runs, scale, out, bint skipna=False):
    cdef ScanJob job
    memset(&job, 0, sizeof(job))
    job.how = stepping_for(MULTIPLY, data, skipna)
    job.is_exclusive = True
    job.is_complex = data.dtype.kind == "c"
    if job.is_complex:
        data, scale, out = as_pairs(data), as_pairs(scale), out.view(out.real.dtype)
    earlier = out if out.dtype == np.float64 else np.empty(out.shape, np.float64)
    run_scan(&job, data, runs, earlier)
    job.earlier = block_of(earlier)
    job.scale = block_of(scale)
    job.reverse = True
    run_scan(&job, data, runs, out)

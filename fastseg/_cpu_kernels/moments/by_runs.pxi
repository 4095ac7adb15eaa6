# Moments of runs. A task reads its slots a window at a time, whichever runs those are in, and adds
# each run's part of the window to that run's totals. The pieces of a long run leave their totals
# as carries (runtime/cuts.pxi), which are then merged in order.

cdef struct RunsJob:
    Job base
    Runs runs
    Cuts plan
    int64_t stride  # between the fields of totals
    double* carries


cdef struct Window:
    Tile tile  # its count is the number of slots in the buffers
    int64_t first_slot
    int64_t stop_slot  # of the whole task
    double x[BUFFER_ITEMS]
    double second[BUFFER_ITEMS]


cdef void move_window(const RunsJob* job, Window* window, int64_t slot) noexcept nogil:
    cdef int64_t listed_rows[MOST_TILE_MEMBERS]
    cdef int64_t listed_members[MOST_TILE_MEMBERS]
    cdef const Job* base = &job.base
    cdef Tile* tile = &window.tile
    window.first_slot = slot
    tile.count = min(TILE_ITEMS // tile.width, MOST_TILE_MEMBERS, window.stop_slot - slot)
    cdef TileRows members = TileRows(slot, NULL)
    cdef TileRows rows = list_rows(&job.runs.rows, slot, tile.count, base.x.block.rows, listed_rows)
    prefetch_tile(&base.x.block, tile, rows)
    if base.statistic.is_weighted:
        members = list_rows(
            &job.runs.members, slot, tile.count, base.second.block.rows, listed_members
        )
    else:
        prefetch_tile(&base.second.block, tile, rows)
    read_members(base, tile, rows, members, window.x, window.second)


cdef void total_slots(
    const RunsJob* job, Window* window, int64_t first, int64_t stop, double* totals
) noexcept nogil:
    cdef const Statistic* statistic = &job.base.statistic
    cdef int64_t slot = first
    cdef int64_t passed
    cdef Members members
    members.width = window.tile.width
    if first == stop:
        memset(totals, 0, FIELDS * job.stride * sizeof(double))
    while slot < stop:
        if slot >= window.first_slot + window.tile.count:
            move_window(job, window, slot)
        passed = slot - window.first_slot
        members.x = window.x + passed * members.width
        members.second = window.second + passed * (1 if statistic.is_weighted else members.width)
        members.count = min(stop - slot, window.tile.count - passed)
        add_members(statistic[0], members, totals, job.stride, slot == first)
        slot += members.count


cdef inline double* carry_at(const RunsJob* job, int64_t carry, const Tile* tile) noexcept nogil:
    cdef int64_t row = carry * job.base.x.block.outer + tile.outer
    cdef int64_t index = row * job.plan.tiles + tile.first_column // job.plan.tile_width
    return job.carries + index * FIELDS * job.stride


cdef void runs_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef const RunsJob* job = <const RunsJob*>shared
    cdef const Runs* runs = &job.runs
    cdef Assignment own = assignment_of(&job.plan, &job.base.x.block, task)
    cdef const Cut* cut = job.plan.cuts + own.index
    cdef TaskSlots slots = task_slots(cut)
    cdef double totals[FIELDS * MOST_COLUMNS]
    cdef double* carry
    cdef Window window
    cdef int64_t outer, segment
    window.stop_slot = slots.stop_slot
    for outer in range(own.first_outer, own.stop_outer):
        window.tile = Tile(outer, own.first_column, own.width, 0)
        window.first_slot = slots.first_slot
        if slots.head_stop > slots.first_slot:
            carry = carry_at(job, cut[0].carry, &window.tile)
            total_slots(job, &window, slots.first_slot, slots.head_stop, carry)
        for segment in range(slots.first_whole, slots.stop_whole):
            total_slots(
                job, &window, run_start(runs, segment), run_start(runs, segment + 1), totals
            )
            write_totals(&job.base, window.tile, segment, totals, job.stride)
        if slots.stop_slot > slots.tail_start:
            carry = carry_at(job, cut[1].carry - 1, &window.tile)
            total_slots(job, &window, slots.tail_start, slots.stop_slot, carry)


cdef void carries_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef const RunsJob* job = <const RunsJob*>shared
    cdef Assignment own = assignment_of(&job.plan, &job.base.x.block, task)
    cdef int64_t pieces = pieces_from(&job.plan, own.index)
    cdef double* totals
    cdef Tile tile
    cdef int64_t outer, carry
    if not pieces:
        return
    for outer in range(own.first_outer, own.stop_outer):
        tile = Tile(outer, own.first_column, own.width, 0)
        totals = carry_at(job, own.index, &tile)
        for carry in range(own.index + 1, own.index + pieces):
            merge_totals(
                job.base.statistic, totals, carry_at(job, carry, &tile), tile.width, job.stride
            )
        write_totals(&job.base, tile, job.plan.carry_cuts[own.index].segment, totals, job.stride)


def reduce(recipe, cnp.ndarray x, cnp.ndarray second, bint is_weighted, runs, cnp.ndarray out):
    cdef RunsJob job
    if not out.size:
        return
    job.base = job_of(recipe, x, second, is_weighted, out)
    cdef const Block* data = &job.base.x.block
    job.runs = runs_of(<tuple>runs, data.rows)
    _cuts = plan_cuts(&job.plan, by_offsets(&job.runs), data, MOST_COLUMNS, MOST_TASK_BYTES)
    cdef int64_t lanes = 1 if data.width == 1 else VECTOR_BYTES // sizeof(double)
    job.stride = divide_up(job.plan.tile_width, lanes) * lanes
    cdef double columns = <double>data.outer * job.plan.tiles * job.stride
    cdef double carry_bytes = job.plan.carries * columns * FIELDS * sizeof(double)
    cdef cnp.ndarray carries = new_scratch(carry_bytes)
    job.carries = <double*>aligned(carries)
    cdef double work = 16 * columns * (run_start(&job.runs, job.runs.segments) + job.runs.segments)
    run_tasks(runs_task, &job, tasks_for(&job.plan, job.plan.row_tasks), work)
    run_tasks(carries_task, &job, tasks_for(&job.plan, job.plan.carries), carry_bytes)

# Cutting runs into tasks of about equal work, by the input alone.
#
# Each slot and each segment counts as one unit of work, so many empty segments are divided among
# tasks too. A cut that falls in a short run moves back to the run's start. A long run is cut into
# *pieces*. Each piece's total is its *carry*, and a run's carries are merged in order afterwards.
#
#     slots      a a b b b b | b b b b b b | b b c c d | e e e
#     task       0             1             2           3
#     carries        0         1             2
#
# Tasks 0, 2 and 3 write a, c, d and e directly, and b is carries 0, 1 and 2 merged. The last cut
# fell inside e, which is short, and so moved back.
#
# Wide rows are also cut into tiles of columns, and outer slices into groups. A task takes one
# range of slots, one tile and one group.

from libc.math cimport sqrt

cdef enum:
    # A piece has at least this many rows, which keeps the carries far smaller than the input.
    LEAST_PIECE_ROWS = 64
    LONG_TILE_BYTES = 4096
    LEAST_HALVED_BYTES = 2048  # of a row; more than any single strip
    LEAST_TASK_BYTES = 128 * 1024
    MOST_TASK_BYTES = 1024 * 1024
    FEW_CUTS = 17


cdef struct Cut:
    int64_t segment
    int64_t slot
    int64_t run_start  # the slots of that segment
    int64_t run_stop
    int64_t carry  # the number of pieces before it


# Find the cut with `work` units of work before it. `last` is an earlier cut, or null for the first.
ctypedef Cut (*FindCut)(const void* source, int64_t work, const Cut* last) noexcept nogil


cdef struct Cuttable:
    int64_t slots
    int64_t segments
    FindCut find_cut
    const void* source


cdef struct Cuts:
    Cut* cuts
    int64_t row_tasks  # the number of ranges of slots between the cuts
    const Cut** carry_cuts  # for each carry, one that is in its run
    int64_t carries
    int64_t outers_per_task
    int64_t outer_groups
    int64_t tile_width
    int64_t tiles
    # Room for a small job's two lists, which spares it an allocation.
    Cut few_cuts[FEW_CUTS]
    const Cut* few_carry_cuts[2 * FEW_CUTS]


cdef struct TaskSlots:
    # A task's slots: a head (a piece of a run that began earlier), whole runs, and a tail (the
    # first piece of a run that goes on). Any of the three may be empty.
    int64_t first_slot
    int64_t head_stop
    int64_t first_whole
    int64_t stop_whole
    int64_t tail_start
    int64_t stop_slot


cdef TaskSlots task_slots(const Cut* cut) noexcept nogil:
    """The slots from `cut` to the next cut."""
    cdef TaskSlots slots
    slots.first_slot = slots.head_stop = cut[0].slot
    slots.stop_slot = cut[1].slot
    slots.first_whole = cut[0].segment
    if cut[0].slot > cut[0].run_start:
        slots.head_stop = min(cut[0].run_stop, cut[1].slot)
        slots.first_whole += 1
    slots.stop_whole = cut[1].segment
    slots.tail_start = max(cut[1].run_start, slots.head_stop)
    return slots


cdef inline Cut cut_before(const Runs* runs, int64_t segment) noexcept nogil:
    cdef int64_t start = run_start(runs, segment)
    return Cut(segment, start, start, run_start(runs, min(segment + 1, runs.segments)), 0)


cdef Cut cut_at(const Runs* runs, int64_t work, int64_t first) noexcept nogil:
    """Find the cut with `work` units of work before it, searching from segment `first`."""
    cdef int64_t last = runs.segments - 1
    cdef int64_t middle
    while first < last:
        middle = (first + last + 1) // 2
        if run_start(runs, middle) + middle <= work:
            first = middle
        else:
            last = middle - 1
    cdef Cut cut = cut_before(runs, first)
    cut.slot = work - first
    return cut if cut.slot < cut.run_stop else cut_before(runs, first + 1)


cdef Cut cut_by_offsets(const void* source, int64_t work, const Cut* last) noexcept nogil:
    cdef const Runs* runs = <const Runs*>source
    return cut_at(runs, work, last.segment) if last else cut_before(runs, 0)


cdef inline Cuttable by_offsets(const Runs* runs) noexcept nogil:
    return Cuttable(run_start(runs, runs.segments), runs.segments, cut_by_offsets, runs)


cdef void place_cuts(Cuts* plan, Cuttable runs, int64_t step, int64_t steps) noexcept nogil:
    # Tiles are tasks that need no carries, so with enough of those the pieces can be longer.
    cdef int64_t piece_rows = LEAST_PIECE_ROWS * (4 if plan.tiles >= 4 else 1)
    cdef int64_t steps_per_piece = divide_up(piece_rows, step)
    cdef int64_t least_long_run = 2 * step * steps_per_piece
    cdef int64_t index
    cdef Cut cut
    plan.cuts[0] = runs.find_cut(runs.source, 0, NULL)
    plan.row_tasks = 0
    plan.carries = 0
    for index in range(1, steps):
        cut = runs.find_cut(runs.source, index * step, plan.cuts + plan.row_tasks)
        if cut.segment < runs.segments:
            if index % steps_per_piece or cut.run_stop - cut.run_start < least_long_run:
                cut.slot = cut.run_start
            add_cut(plan, cut)
    add_cut(plan, Cut(runs.segments, runs.slots, runs.slots, runs.slots, 0))


cdef void add_cut(Cuts* plan, Cut cut) noexcept nogil:
    cdef Cut* last = plan.cuts + plan.row_tasks
    if cut.segment == last.segment and cut.slot <= last.slot:
        return
    last[1] = cut
    cdef TaskSlots slots = task_slots(last)
    if slots.head_stop > slots.first_slot:
        plan.carry_cuts[plan.carries] = last
        plan.carries += 1
    if slots.stop_slot > slots.tail_start:
        plan.carry_cuts[plan.carries] = last + 1
        plan.carries += 1
    last[1].carry = plan.carries
    plan.row_tasks += 1


cdef int64_t even_share(int64_t size, int64_t most) noexcept nogil:
    """Cut `size` into shares of up to `most`, so that threads finish together: 1, 2, 4, 8, 12..."""
    cdef int64_t shares = divide_up(size, most)
    return divide_up(size, shares if shares <= 2 else divide_up(shares, 4) * 4)


cdef cnp.ndarray plan_cuts(
    Cuts* plan, Cuttable runs, const Block* data, int64_t most_columns, double most_task_bytes
):
    """Cut the slots, outer slices and columns into tasks.

    The caller keeps the memory that it returns alive. If that is None, `plan` points into itself.
    """
    if runs.slots >= <int64_t>1 << 62:
        raise MemoryError("Unable to allocate the scratch memory for 2**62 rows")
    cdef int64_t work = runs.slots + runs.segments
    cdef int64_t quarter
    if <double>work * data.outer < 8 * LEAST_PIECE_ROWS:
        # So few rows cannot be shared out evenly, but their columns can. Long tiles stream best.
        quarter = max(divide_up(data.width, 4 * 64) * 64, LONG_TILE_BYTES // data.item_size)
        most_columns = min(most_columns, quarter)
        # Two shorter ones still beat an odd task, for which a second thread would wait.
        if data.width * data.item_size >= LEAST_HALVED_BYTES:
            most_columns = min(most_columns, divide_up(data.width, 2 * 64) * 64)
    # Tiles are whole cache lines and whole vectors, and so split no complex number either.
    most_columns -= most_columns % 64
    cdef int64_t unit = max(64 // data.item_size, 16)
    plan.tiles = divide_up(data.width, most_columns)
    plan.tile_width = data.width
    if plan.tiles > 1:
        plan.tiles += plan.tiles % 2
        plan.tile_width = min(divide_up(data.width, unit * plan.tiles) * unit, most_columns)
        plan.tiles = divide_up(data.width, plan.tile_width)

    cdef int64_t row_bytes = max(plan.tile_width * data.item_size, 4)
    # The tasks grow in both number and size: 8 of 128 KiB, 64 of 256 KiB, 256 of 1 MiB.
    cdef double even_bytes = min(64 * sqrt(bytes_of(data, work)), most_task_bytes)
    cdef int64_t task_bytes = max(<int64_t>even_bytes, LEAST_TASK_BYTES)
    # Outer slices that share cache lines go in one task, so that each line is fetched once.
    cdef bint are_interleaved = llabs(data.outer_stride) < llabs(data.row_stride)
    cdef int64_t together = clamp(data.outer if are_interleaved else 1, 1, 16)
    cdef int64_t step = even_share(work, max(task_bytes // (row_bytes * together), 1))
    cdef int64_t steps = divide_up(work, step)
    plan.outers_per_task = clamp(task_bytes // (row_bytes * min(work, step)), 1, data.outer)
    plan.outers_per_task = even_share(data.outer, plan.outers_per_task)
    plan.outer_groups = divide_up(data.outer, plan.outers_per_task)

    cdef cnp.ndarray memory = None
    plan.cuts = plan.few_cuts
    plan.carry_cuts = plan.few_carry_cuts
    if steps >= FEW_CUTS:
        memory = new_scratch((steps + 1.0) * (sizeof(Cut) + 2 * sizeof(Cut*)))
        plan.cuts = <Cut*>aligned(memory)
        plan.carry_cuts = <const Cut**>(plan.cuts + steps + 1)
    place_cuts(plan, runs, step, steps)
    note_path("column tiles", plan.tiles > 1)
    note_path("cut segments", plan.carries > 0)
    return memory


cdef struct Assignment:
    int64_t index  # of the task's first cut, or of its carry
    int64_t first_outer
    int64_t stop_outer
    int64_t first_column
    int64_t width


cdef inline int64_t tasks_for(const Cuts* plan, int64_t row_tasks) noexcept nogil:
    return row_tasks * plan.outer_groups * plan.tiles


cdef Assignment assignment_of(const Cuts* plan, const Block* data, int64_t task) noexcept nogil:
    cdef Assignment own
    own.first_column = task % plan.tiles * plan.tile_width
    own.width = min(plan.tile_width, data.width - own.first_column)
    task //= plan.tiles
    own.first_outer = task % plan.outer_groups * plan.outers_per_task
    own.stop_outer = min(own.first_outer + plan.outers_per_task, data.outer)
    own.index = task // plan.outer_groups
    return own


cdef int64_t pieces_from(const Cuts* plan, int64_t carry) noexcept nogil:
    """The number of pieces in a run if `carry` is the run's first, and 0 otherwise."""
    cdef int64_t segment = plan.carry_cuts[carry].segment
    cdef int64_t stop = carry
    if carry and plan.carry_cuts[carry - 1].segment == segment:
        return 0
    while stop < plan.carries and plan.carry_cuts[stop].segment == segment:
        stop += 1
    return stop - carry

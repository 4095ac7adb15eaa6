# The `reduce` primitive. It plans a job, and runs the tasks of reduce_tasks.pxi.
#
# runtime/cuts.pxi shows how runs are cut into tasks and carries.

cdef enum:
    FEW_CARRY_LINES = 128
    BYTES_PER_RAGGED_SEGMENT = 64  # that could be moved while its length is dealt with
    BYTES_PER_EVEN_SEGMENT = 16


cdef struct OffsetFinder:
    # For tasks that find their own: see sorted_reduce.pxi.
    Ids ids  # null if the offsets are given
    int64_t* buffers  # one per thread
    int64_t buffer_items


cdef struct ReduceJob:
    FoldJob fold
    Loops loops
    Accumulate accumulate
    WriteShort write_short  # or null
    WriteGroup write_group  # or null
    int64_t rows_as_one  # how many narrow rows to fold as one wide row; 0 if that cannot be done
    char* carries
    Packing packing
    OffsetFinder finder
    int has_met_nan
    Cuts plan


cdef void stack_as_segments(FoldJob* job) noexcept nogil:
    """Treat the outer slices of an axis reduction as segments, if they are evenly spaced rows."""
    if job.runs.offsets or job.weights.data or job.needs_positions or job.runs.rows.data:
        return
    if can_stack_outers(&job.data):
        job.runs.segments = job.data.outer
        stack_outers(&job.data)
        stack_outers(&job.out)
        stack_outers(&job.side)


cdef double work_of(const ReduceJob* job, int64_t slots) noexcept nogil:
    """As bytes to be moved. Those that are only read, and in order, pass sooner."""
    cdef const FoldJob* fold = &job.fold
    cdef bint is_in_order = fold.is_plain and is_direct(fold) and not job.packing.indices.data
    cdef double read = bytes_of(&fold.data, slots) * (0.7 if is_in_order else 1)
    cdef double each = BYTES_PER_RAGGED_SEGMENT if fold.runs.offsets else BYTES_PER_EVEN_SEGMENT
    cdef double ends = each * fold.runs.segments * fold.data.outer
    ends += work_of_offsets(&job.finder.ids, fold.runs.segments)
    return read + bytes_of(&fold.out, fold.runs.segments) + ends


cpdef bint reduce(
    recipe, cnp.ndarray data, runs, cnp.ndarray out, cnp.ndarray weights=None,
    cnp.ndarray side=None,
):
    cdef ReduceJob job
    if not cnp.PyArray_SIZE(out):
        return False
    job.finder.ids = ids_of(None)
    job.fold.runs = runs_of(<tuple>runs, block_of(data).rows)
    return reduce_runs(&job, recipe, data, out, weights, side)


cdef inline Cuttable runs_to_cut(const ReduceJob* job) noexcept nogil:
    if job.finder.ids.data:
        return Cuttable(job.finder.ids.size, job.fold.runs.segments, cut_by_ids, job)
    return by_offsets(&job.fold.runs)


cdef bint reduce_runs(
    ReduceJob* job, recipe, cnp.ndarray data, cnp.ndarray out, cnp.ndarray weights, cnp.ndarray side
) except -1:
    cdef int64_t slots = runs_to_cut(job).slots
    if slots and not block_of(data).rows:
        return True
    data = prepare_fold(&job.fold, &job.loops, <tuple>recipe, data, out, weights, side, slots, True)
    if job.fold.heads > 1:
        _heads = number_heads(&job.fold)
    stack_as_segments(&job.fold)
    slots = job.fold.slots = runs_to_cut(job).slots
    choose_packing(&job.packing, &job.fold, &job.loops, slots)
    note_path("packed rows", job.packing.indices.data != NULL)
    choose_shape(job, slots)
    note_path("read apart", job.fold.reads_apart)
    note_path("swept", job.fold.sweeps)
    note_path("padded segments", is_padded(job))

    cdef const Block* block = &job.fold.data
    cdef int64_t most_columns = TOTALS_BYTES // job.loops.total_size
    cdef int64_t task_bytes = LEAST_TASK_BYTES if job.packing.indices.data else MOST_TASK_BYTES
    _cuts = plan_cuts(&job.plan, runs_to_cut(job), block, most_columns, task_bytes)
    cdef double carry_bytes = bytes_of(block, job.plan.carries) / block.item_size
    carry_bytes *= job.loops.total_size
    cdef Line few_carries[FEW_CARRY_LINES]
    job.carries = <char*>few_carries
    if carry_bytes + widest_bytes > sizeof(few_carries):
        carries = new_scratch(carry_bytes + widest_bytes)
        job.carries = aligned(carries)

    cdef double work = work_of(job, slots)
    cdef int64_t tasks = tasks_for(&job.plan, job.plan.row_tasks)
    cdef int threads = min(threads_for(work), tasks)
    if job.packing.indices.data:
        _buffers = allot_buffers(&job.packing, &job.fold, &job.plan, threads)
    job.has_met_nan = False
    cdef Task task = flagging_task
    if job.finder.ids.data:
        _offsets = allot_offsets(&job.finder, &job.plan, threads)
        task = finding_task
    run_on_threads(task, job, tasks, threads, work)
    if job.plan.carries:
        run_tasks(carry_task, job, tasks_for(&job.plan, job.plan.carries), carry_bytes)
    return job.fold.fault != 0

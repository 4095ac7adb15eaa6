# The cross-entropy primitives.
#
# Rows go to long_rows.pxi or short_rows.pxi, and classes that are not last to columns.pxi.
#
# An integer label is treated as the same small label for every class (the smoothing), plus a
# correction at the true class.

# Where the exponentials are kept between the passes. NOWHERE recomputes them if they are needed.
cdef enum Parking:
    NOWHERE, IN_GRADIENT, IN_SCRATCH

cdef enum:
    # A row with more tiles than this is split into tasks, as are rows too few for the threads.
    MOST_TILES_PER_THREAD = 256
    TILES_PER_TASK = 16
    MOST_SHORT_CLASSES = 512
    TILE_BYTES = 8 * TILE_ITEMS  # that a buffer holds


cdef struct EntropyJob:
    Block logits
    Block labels
    Block loss
    Block gradient
    Block cotangent
    Block logsumexp
    Block logsumexp_cotangent
    Derivative derivative
    Ids classes
    int64_t class_count
    bint ignores
    int64_t ignored
    double smoothing
    int64_t tiles  # per row
    int64_t task_rows
    Summary* summaries  # per split row: one per tile, and then the merged one
    bint is_differentiating
    Parking parking
    char* scratch  # one row per thread
    int64_t scratch_bytes
    int fault


cdef struct Buffers:
    Line _aligns_them
    double logits[BUFFER_ITEMS]
    double labels[BUFFER_ITEMS]
    double gradient[BUFFER_ITEMS]
    char* scratch


cdef inline bint has_short_rows(const EntropyJob* job) noexcept nogil:
    """Whether to take several rows at once. Finishing one alone costs more with integer labels."""
    cdef bint four_rows_fit = 4 * job.logits.width * max(job.logits.item_size, 4) <= TILE_BYTES
    return four_rows_fit and job.logits.width <= MOST_SHORT_CLASSES // (2 if job.labels.data else 1)


cdef inline double read_one(const Block* block, int64_t row, int64_t column) noexcept nogil:
    cdef const char* address = element(block, 0, row, column)
    cdef double value
    if block.type == FLOAT32:
        return (<const float*>address)[0]
    widen(address, block.type, &value, 1)
    return value


cdef inline void write_one(
    const Block* block, int64_t row, int64_t column, double value
) noexcept nogil:
    cdef char* address = element(block, 0, row, column)
    if block.type == FLOAT32:
        (<float*>address)[0] = value
    else:
        narrow(&value, address, block.type, 1)


cdef inline double cotangent_of(const EntropyJob* job, int64_t row) noexcept nogil:
    return read_one(&job.cotangent, row, 0) if job.cotangent.data else 1


cdef inline double logsumexp_cotangent_of(const EntropyJob* job, int64_t row) noexcept nogil:
    return read_one(&job.logsumexp_cotangent, row, 0) if job.logsumexp_cotangent.data else 0


cdef inline int64_t true_class(EntropyJob* job, int64_t row) noexcept nogil:
    """A row's integer label, or -1 if the row is ignored or the label is bad."""
    cdef int64_t label = id_at(&job.classes, row)
    if job.ignores and label == job.ignored:
        return -1
    if is_within(label, job.class_count):
        return label
    raise_flag(&job.fault)
    return -1


cdef void clear_row(const EntropyJob* job, int64_t row) noexcept nogil:
    write_one(&job.loss, row, 0, 0)
    if job.logsumexp.data:
        write_one(&job.logsumexp, row, 0, 0)
    if job.gradient.data:
        memset(element(&job.gradient, 0, row, 0), 0, job.gradient.width * job.gradient.item_size)


cdef void run_entropy_task(EntropyJob* job, int64_t task, int thread, real_t* kind) noexcept nogil:
    cdef Buffers buffers
    cdef int64_t first = task * job.task_rows
    cdef int64_t stop = min(first + job.task_rows, job.logits.rows)
    if has_short_rows(job):
        do_short_rows(job, first, stop, &buffers, kind)
        return
    if not job.labels.data:
        fill(<real_t*>buffers.labels, BUFFER_ITEMS, <real_t>(job.smoothing / job.logits.width))
    buffers.scratch = job.scratch + thread * job.scratch_bytes
    if job.summaries:
        do_tiles(job, task, &buffers, kind)
    else:
        do_long_rows(job, first, stop, &buffers, kind)


cdef void entropy_task(void* shared, int64_t task, int thread) noexcept nogil:
    cdef EntropyJob* job = <EntropyJob*>shared
    if job.logits.type == FLOAT64:
        run_entropy_task(job, task, thread, <double*>NULL)
    else:
        run_entropy_task(job, task, thread, <float*>NULL)


cdef void split_row_task(void* shared, int64_t row, int _thread) noexcept nogil:
    """Merge a split row's summaries after the first pass, or finish it after the second."""
    cdef EntropyJob* job = <EntropyJob*>shared
    cdef Summary* tiles = job.summaries + row * (job.tiles + 1)
    if job.is_differentiating:
        finish_row(job, row, tiles + job.tiles)
    else:
        tiles[job.tiles] = merge_summaries(tiles, job.tiles)


cdef Parking choose_parking(const EntropyJob* job, bint splits_rows) noexcept nogil:
    if not job.gradient.data or job.derivative == LABELS:
        return NOWHERE
    if job.gradient.item_size > 2:
        return IN_GRADIENT
    # A 16-bit gradient would round the exponentials.
    return NOWHERE if splits_rows else IN_SCRATCH


cdef int run_whole_rows(EntropyJob* job, int threads, double work) except -1:
    cdef int64_t tasks = divide_up(job.logits.rows, job.task_rows)
    threads = min(threads, tasks)
    if job.parking == IN_SCRATCH:
        job.scratch_bytes = job.tiles * TILE_ITEMS * max(job.logits.item_size, 4)
    cdef cnp.ndarray scratch = new_scratch(threads * job.scratch_bytes)
    job.scratch = aligned(scratch)
    return run_on_threads(entropy_task, job, tasks, threads, work)


cdef int run_split_rows(EntropyJob* job, int threads, double work) except -1:
    cdef int64_t rows = job.logits.rows
    cdef cnp.ndarray summaries = new_scratch(rows * (job.tiles + 1.0) * sizeof(Summary))
    cdef int64_t tasks = rows * divide_up(job.tiles, TILES_PER_TASK)
    job.summaries = <Summary*>aligned(summaries)
    run_on_threads(entropy_task, job, tasks, threads, work)
    run_tasks(split_row_task, job, rows, summaries.nbytes)
    job.is_differentiating = True
    if job.gradient.data:
        run_on_threads(entropy_task, job, tasks, threads, work)
    return run_tasks(split_row_task, job, rows, 0)


cdef int run_cross_entropy(
    EntropyJob* job, cnp.ndarray logits, loss, gradient, cotangent, logsumexp, logsumexp_cotangent
) except -1:
    job.logits = block_of(logits)
    job.loss = block_of(loss)
    job.gradient = block_of(gradient)
    job.cotangent = block_of(cotangent)
    job.logsumexp = block_of(logsumexp)
    job.logsumexp_cotangent = block_of(logsumexp_cotangent)
    job.class_count = cnp.PyArray_DIM(logits, 1)
    if cnp.PyArray_NDIM(logits) == 3:
        return run_columns(job)
    job.tiles = divide_up(job.logits.width, TILE_ITEMS)
    # With few classes, a task's end goes through the buffers. So tasks grow, if there are enough.
    cdef int64_t least_task_rows = divide_up(ITEMS_PER_TASK // 2, job.logits.width)
    job.task_rows = clamp(job.logits.rows // 64, least_task_rows, 8 * least_task_rows)
    if has_short_rows(job):
        job.task_rows = divide_up(job.task_rows, 4) * 4  # see `spills_within`
    cdef double work = 16.0 * job.logits.rows * job.logits.width
    # The tiles and their order are the same either way, so this may depend on the threads.
    cdef int threads = threads_for(work)
    cdef bint are_few = threads > 1 and job.logits.rows < 4 * threads and job.tiles > TILES_PER_TASK
    cdef bint splits_rows = are_few or job.tiles > MOST_TILES_PER_THREAD
    job.parking = choose_parking(job, splits_rows)
    note_path("short rows", has_short_rows(job))
    note_path("chunks of classes", job.tiles > 1)
    note_path("split rows", splits_rows)
    if splits_rows:
        return run_split_rows(job, threads, work)
    return run_whole_rows(job, threads, work)


cpdef cross_entropy(
    logits, labels, loss, gradient=None, int derivative=BACKPROP, cotangent=None, logsumexp=None,
    logsumexp_cotangent=None,
):
    cdef EntropyJob job
    if derivative not in (BACKPROP, LOGITS, LABELS):
        raise ValueError(f"the CPU kernels have no derivative {derivative}")
    memset(&job, 0, sizeof(job))
    job.labels = block_of(labels)
    job.derivative = <Derivative>derivative
    run_cross_entropy(&job, logits, loss, gradient, cotangent, logsumexp, logsumexp_cotangent)


cpdef bint sparse_cross_entropy(
    logits, labels, ignore_index, double smoothing, loss, gradient=None, cotangent=None,
    logsumexp=None, logsumexp_cotangent=None,
):
    cdef EntropyJob job
    memset(&job, 0, sizeof(job))
    job.classes = ids_of(labels)
    job.ignores = ignore_index is not None
    job.ignored = ignore_index or 0
    job.smoothing = smoothing
    run_cross_entropy(&job, logits, loss, gradient, cotangent, logsumexp, logsumexp_cotangent)
    return job.fault != 0

# The `order` primitive. A task takes whole runs and a few columns. It reads as many runs as fit its
# buffer, answers for one column of one run at a time, and writes what is per member back by rows.
# Long runs are left for long_runs.pxi.

cdef enum:
    LEAST_BUFFER_SLOTS = 512
    LEAST_LONG_RUN = 1 << 17
    WORDS_PER_ORDER_TASK = 32768


cdef struct RunsJob:
    OrderJob order
    int64_t least_long_run
    int64_t buffer_slots
    int64_t tile_width
    int64_t tiles  # in all outer slices together
    int64_t tile_tasks
    int64_t row_tasks
    char* scratch
    int64_t scratch_per_thread


cdef void answer(
    const Column* column, uint64_t* words, Record* records, Record* spare
) noexcept nogil:
    """Write a column's answer or, if it has one per member, replace the words by those."""
    cdef const OrderJob* job = column.job
    cdef Best best
    cdef int64_t distinct
    if job.statistic == QUANTILE:
        select_quantiles(column, words, <int64_t*>records)
        return
    if job.statistic == TOP and column.size > MOST_RANKED:
        best = Best(records, 0, job.k, False, 0)
        offer_words(&best, spare, words, column.size, 0)
        settle_best(&best, spare)
        write_top(column, records, best.count)
        return
    if job.statistic == DISTINCT and column.size > MOST_RANKED:
        distinct = count_distinct(job, words, column.size, records, spare)
        write_answer(column, column.segment, distinct)
        return
    sort_column(words, column.size, records, spare)
    if job.statistic == TOP:
        write_top(column, records, column.size)
    elif job.statistic == SORT:
        list_members(column, records, 0, column.size, <int64_t*>words)
    elif job.statistic == RANK:
        rank_records(job, records, 0, column.size, 0, <double*>words)
    else:
        write_ties(column, count_ties(job, records, 0, column.size))


cdef void answer_runs(
    const RunsJob* job, Tile tile, int64_t first, int64_t stop, uint64_t* words
) noexcept nogil:
    """Answer for the segments `first:stop`, whose slots fit in the buffer."""
    cdef const int64_t* offsets = job.order.runs.offsets
    cdef Record* records = <Record*>(words + job.tile_width * job.buffer_slots + MOST_RANKED)
    cdef Column column = Column(&job.order, tile.outer, 0, 0, 0, 0)
    cdef uint64_t* own
    cdef int64_t segment, k
    read_columns(&job.order, tile, offsets[first], offsets[stop], words, job.buffer_slots)
    for segment in range(first, stop):
        column.segment = segment
        column.first_slot = offsets[segment]
        column.size = offsets[segment + 1] - offsets[segment]
        for k in range(tile.width):
            column.column = tile.first_column + k
            own = words + k * job.buffer_slots + (offsets[segment] - offsets[first])
            answer(&column, own, records, records + job.buffer_slots)
    if job.order.statistic in (SORT, RANK):
        write_columns(&job.order, tile, offsets[first], offsets[stop], words, job.buffer_slots)


cdef int64_t first_segment(const Runs* runs, int64_t tasks, int64_t task) noexcept nogil:
    cdef int64_t work = run_start(runs, runs.segments) + runs.segments
    return cut_at(runs, split_at(work, tasks, task), 0).segment if task else 0


cdef void order_task(void* shared, int64_t task, int thread) noexcept nogil:
    cdef const RunsJob* job = <const RunsJob*>shared
    cdef const Runs* runs = &job.order.runs
    cdef uint64_t* words = <uint64_t*>(job.scratch + thread * job.scratch_per_thread)
    cdef int64_t row_task = task // job.tile_tasks
    cdef int64_t own_first = first_segment(runs, job.row_tasks, row_task)
    cdef int64_t own_stop = first_segment(runs, job.row_tasks, row_task + 1)
    cdef int64_t tiles_per_outer = job.tiles // job.order.data.outer
    cdef int64_t index, first, stop
    cdef Tile tile
    task %= job.tile_tasks
    for index in range(
        split_at(job.tiles, job.tile_tasks, task), split_at(job.tiles, job.tile_tasks, task + 1)
    ):
        tile.outer = index // tiles_per_outer
        tile.first_column = index % tiles_per_outer * job.tile_width
        tile.width = min(job.tile_width, job.order.data.width - tile.first_column)
        first = own_first
        while first < own_stop:
            stop = first + 1
            while stop < own_stop and (
                runs.offsets[stop + 1] - runs.offsets[first] <= LEAST_BUFFER_SLOTS
            ):
                stop += 1
            if run_length(runs, first) < job.least_long_run:
                answer_runs(job, tile, first, stop, words)
            first = stop


cdef int64_t longest_run(const Runs* runs, int64_t limit) noexcept nogil:
    """The greatest length that is less than `limit`."""
    cdef const int64_t* offsets = runs.offsets
    cdef int64_t longest = 0
    cdef int64_t segment, length
    for segment in range(runs.segments):
        length = offsets[segment + 1] - offsets[segment]
        longest = max(longest, length if length < limit else 0)
    return longest


cdef void plan_order(RunsJob* job, int64_t longest, int threads) noexcept nogil:
    """No task takes more than half of a thread's share, which also bounds the threads' buffers."""
    cdef const Block* data = &job.order.data
    cdef const Runs* runs = &job.order.runs
    cdef int64_t units = run_start(runs, runs.segments) + runs.segments
    cdef double words = <double>units * data.outer * data.width
    cdef double share = words / (2 * threads)
    job.tile_width = min(data.width, MOST_ORDER_COLUMNS)
    while job.tile_width > 1 and longest > LEAST_BUFFER_SLOTS and longest * job.tile_width > share:
        job.tile_width //= 2
    cdef bint prefers_whole_runs = data.width > 1 or job.order.statistic == DISTINCT
    job.least_long_run = max(LEAST_LONG_RUN, <int64_t>share if prefers_whole_runs else 0)
    if longest >= job.least_long_run:
        longest = longest_run(runs, job.least_long_run)
    # The columns' buffers start on different lines of the cache.
    job.buffer_slots = divide_up(max(longest, LEAST_BUFFER_SLOTS), 16) * 16 + 8
    job.tiles = data.outer * divide_up(data.width, job.tile_width)
    job.row_tasks = clamp(units * job.tile_width // WORDS_PER_ORDER_TASK, 1, 4096)
    job.tile_tasks = clamp(<int64_t>(words / WORDS_PER_ORDER_TASK) // job.row_tasks, 1, job.tiles)
    cdef int64_t records = job.order.q_count or 2 * job.buffer_slots
    job.scratch_per_thread = 8 * (job.tile_width * job.buffer_slots + MOST_RANKED)
    job.scratch_per_thread += divide_up(records, 4) * 4 * sizeof(Record)


def order(question, cnp.ndarray data, runs, cnp.ndarray out):
    cdef RunsJob job
    cdef OrderJob* order = &job.order
    cdef int64_t segment, outer, column
    if not out.size:
        return
    order.data = block_of(data)
    order.out = block_of(out)
    order.runs = runs_of(<tuple>runs, order.data.rows)
    describe_order(order, question, data)
    if order.statistic == RANK:
        order.out.type = INT64  # so that its bits are copied
    order.k = order.out.rows // max(order.runs.segments, 1)
    cdef cnp.ndarray q_numbers = np.argsort(question.q).astype(np.int64)
    cdef cnp.ndarray q = np.array(question.q, np.float64)[q_numbers]
    order.q_numbers = <const int64_t*>cnp.PyArray_DATA(q_numbers)
    order.q = <const double*>cnp.PyArray_DATA(q)
    order.q_count = len(q)
    if order.q_count:
        memcpy(&order.empty, cnp.PyArray_DATA(question.empty), order.out.item_size)
    if not order.runs.segments:
        return

    cdef int64_t units = run_start(&order.runs, order.runs.segments) + order.runs.segments
    cdef double work = 64.0 * units * order.data.outer * order.data.width
    cdef int threads = threads_for(work)
    cdef int64_t longest = longest_run(&order.runs, INT64_MAX)
    plan_order(&job, longest, threads)
    cdef cnp.ndarray scratch = new_scratch(<double>threads * job.scratch_per_thread)
    job.scratch = aligned(scratch)
    run_on_threads(order_task, &job, job.row_tasks * job.tile_tasks, threads, work)
    scratch = None
    for segment in range(order.runs.segments if longest >= job.least_long_run else 0):
        if run_length(&order.runs, segment) >= job.least_long_run:
            for outer in range(order.data.outer):
                for column in range(order.data.width):
                    answer_long(Column(
                        order, outer, column, segment, run_start(&order.runs, segment),
                        run_length(&order.runs, segment),
                    ))

# Folding sorted segments of narrow rows by their ids, with no offsets.
#
# To find the offsets, and then each segment's rows, takes two passes and much of the time. Instead,
# a *range* of the output is filled with the empty value, and whole segments are stored over that:
# by a walk along the ids (loops/walking.pxi) or, if most are very short, in batches
# (loops/running.pxi). After the batches, a mean or `sqrt_n` divides the range. For a large output
# all this happens in a buffer, which is then written past the cache.
#
# *Long runs* are skipped until the range is done, and are folded as in reduce_tasks.pxi. A walk
# takes runs of any length, but it reads ahead, so the last few of all count as long.
#
# It gives up at a bad id or index, an overflow or an extreme's NaN, and leaves it all to `reduce`.
# The input alone decides that, as it does the tasks and batches.

cdef enum:
    SORTED_RANGE_BYTES = 128 * 1024
    BUFFERED_RANGE_BYTES = 16 * 1024
    MOST_RANGE_SEGMENTS = 8192
    MOST_LONG_RUNS = 32  # in a range
    LONG_RUN_LINES = 16  # for the totals of a row, and the vectors that may pass its end
    MOST_SORTED_TASKS = 256
    # That could be moved while an id is dealt with. A walk that does not gather only reads its ids.
    BYTES_PER_SORTED_ID = 16


cdef struct SortedJob:
    ReduceJob reduce  # whose fault says that it has given up
    Ids ids
    bint walks
    int64_t first_unwalked  # segment
    Place starts[MOST_SORTED_TASKS + 1]


cdef struct LongRuns:
    int count
    Place starts[MOST_LONG_RUNS]
    int64_t lengths[MOST_LONG_RUNS]


cdef int64_t length_of_run(const id_t* ids, int64_t most) noexcept nogil:
    cdef Steps[id_t] steps
    cdef int64_t length = 1
    while length + 64 <= most and steps.are_all_zero(ids + length):
        length += 64
    while length < most and ids[length] == ids[0]:
        length += 1
    return length


cdef int64_t note_long_run(
    LongRuns* runs, const Ids* ids, Place start, int64_t most
) noexcept nogil:
    cdef int64_t length
    if ids.is_wide:
        length = length_of_run(<const int64_t*>ids.data + start.member, most)
    else:
        length = length_of_run(<const int32_t*>ids.data + start.member, most)
    runs.starts[runs.count] = start
    runs.lengths[runs.count] = length
    runs.count += 1
    return length


cdef inline bint is_in_long_run(const Ids* ids, int64_t member, int64_t stop) noexcept nogil:
    return member + LONG_RUN < stop and id_at(ids, member) == id_at(ids, member + LONG_RUN)


cdef bint take_segments(
    const SortedJob* job, SortedBatch* batch, Place start, Place stop, int32_t first_segment
) noexcept nogil:
    """Take whole segments up to a long run or `stop`. Return whether there are some, in order."""
    cdef int32_t padded_ids[16 + SORTED_BATCH + 16]
    cdef int32_t* ids = &padded_ids[16]
    cdef int32_t row_bytes = job.reduce.fold.out.row_stride
    cdef int32_t limit = stop.segment
    cdef int32_t count = 0
    cdef int32_t all_steps = 0
    cdef int64_t size = LONG_RUN
    cdef int64_t k
    # These probes pass no run of ROWS_PER_BATCH members, which would be too many for a mark and
    # for the error bound. They stop at some that are longer than LONG_RUN.
    while size < SORTED_BATCH and not is_in_long_run(&job.ids, start.member + size, stop.member):
        size += LONG_RUN
    size = min(size + 1, stop.member - start.member)
    # Bad ids and those of later ranges become `limit`, and so are not taken.
    clean_ids(&job.ids, start.member, size, limit, ids)
    if start.member + size < stop.member:
        limit = ids[size - 1]  # whose run may go on
    padded_ids[15] = start.segment - 1
    for k in range(8):
        ids[size + k] = stop.segment
    for k in range((size + 7) & -8):
        batch.segments[k] = ids[k] - first_segment
        batch.places[k] = (ids[k] - first_segment) * row_bytes
        batch.continues[k] = -(ids[k] == ids[k - 1])
        all_steps |= ids[k] - ids[k - 1]
        count += ids[k] < limit
    batch.count = count
    batch.middle = (count + 1) // 2
    while batch.middle < count and batch.continues[batch.middle]:
        batch.middle += 1
    return count > 0 and all_steps >= 0 and ids[0] >= start.segment


cdef Place walk_segments(
    SortedJob* job, Place start, int64_t stop_segment, const char* first_row
) noexcept nogil:
    """`first_row` is where the row of segment 0 would be."""
    cdef FoldJob* fold = &job.reduce.fold
    cdef Window window
    open_window(&window, fold, 0, 0, fold.data.width, 0)
    window.out = <char*>first_row
    window.rows_ahead = 0
    if prefers_prefetching(fold, job.ids.size):
        window.rows_ahead = NARROW_ROWS_AHEAD + MOST_WALKED_AT_ONCE
    stop_segment = min(stop_segment, job.first_unwalked)
    return job.reduce.loops.walk_runs(&window, &job.ids, start, stop_segment)


cdef Place fold_short_runs(
    SortedJob* job, Place start, Place stop, char* rows, uint8_t* marks, LongRuns* long_runs
) noexcept nogil:
    """Return where the next range starts. A bad member is never passed, as its task then sees."""
    cdef FoldJob* fold = &job.reduce.fold
    cdef const Block* data = &fold.data
    cdef Place at = start
    cdef SortedBatch batch
    cdef const char* first_row = beyond(rows, -start.segment * fold.out.row_stride)
    cdef int64_t segment
    while 0 <= at.member < stop.member:
        segment = id_at(&job.ids, at.member)
        if not at.segment <= segment < stop.segment:
            break
        at.segment = segment
        if job.walks and segment < job.first_unwalked:
            at = walk_segments(job, at, stop.segment, first_row)
        elif not (job.walks or is_in_long_run(&job.ids, at.member, stop.member)):
            if not take_segments(job, &batch, at, stop, start.segment) or not list_addresses(
                &fold.runs.rows, at.member, batch.count, data.rows, data.data, data.row_stride,
                batch.rows,
            ):
                break
            job.reduce.loops.scatter_running(fold, &batch, rows, marks)
            at.member += batch.count
            at.segment = start.segment + batch.segments[batch.count - 1] + 1
        elif long_runs.count < MOST_LONG_RUNS:
            at.member += note_long_run(long_runs, &job.ids, at, stop.member - at.member)
            at.segment += 1
        else:
            return at
    return Place(at.member, stop.segment)


cdef void write_long_runs(ReduceJob* job, LongRuns* runs) noexcept nogil:
    cdef Line aligned_totals[LONG_RUN_LINES]
    cdef char* totals = <char*>aligned_totals
    cdef Window window
    cdef Place start
    cdef int64_t k, count
    for k in range(runs.count):
        start = runs.starts[k]
        count = runs.lengths[k]
        open_window(&window, &job.fold, 0, 0, job.fold.data.width, start.member + count)
        accumulate_slots(job, &window, start.member, start.member + count, totals)
        job.loops.finish(&window, Table(totals, 1, 0, &count, NULL, 0, NULL), start.segment)


cdef Place write_sorted_range(SortedJob* job, Place start, Place stop) noexcept nogil:
    """Return where the next range starts."""
    cdef FoldJob* fold = &job.reduce.fold
    cdef int64_t row_bytes = fold.out.row_stride
    cdef bint streams = bytes_of(&fold.out, fold.out.rows) > STREAMED_BYTES
    cdef int64_t most_bytes = BUFFERED_RANGE_BYTES if streams else SORTED_RANGE_BYTES
    cdef int64_t most_segments = min(most_bytes // row_bytes, MOST_RANGE_SEGMENTS)
    cdef int64_t segments = min(stop.segment - start.segment, most_segments)
    cdef Line buffer[BUFFERED_RANGE_BYTES >> 6]
    cdef char* out = element(&fold.out, 0, start.segment, 0)
    cdef char* rows = <char*>buffer if streams else out
    cdef bint divides = fold.recipe.finish != TOTAL and not job.walks
    cdef uint8_t marks[MOST_RANGE_SEGMENTS]
    cdef Table counts = Table(NULL, segments, 0, NULL, &marks[0], 0, NULL)
    cdef LongRuns long_runs
    long_runs.count = 0
    if divides:
        memset(marks, 0, segments)
    if fold.is_zero_if_empty:
        memset(rows, 0, segments * row_bytes)
    else:
        fill_bytes(rows, fold.empty, segments * row_bytes, False)
    stop.segment = start.segment + segments
    stop = fold_short_runs(job, start, stop, rows, marks, &long_runs)
    if take_flags(fold.range_flags):
        raise_flag(&fold.fault)
    if divides:
        job.reduce.loops.finish_unpadded(fold, counts, rows, rows)
    if streams:
        stream_bytes(out, rows, (stop.segment - start.segment) * row_bytes)
    write_long_runs(&job.reduce, &long_runs)
    if fold.flags_nan and take_flags(INVALID):
        raise_flag(&fold.fault)
    return stop


cdef void sorted_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef SortedJob* job = <SortedJob*>shared
    cdef Place at = job.starts[task]
    cdef Place stop = job.starts[task + 1]
    while at.segment < stop.segment and not read_once(&job.reduce.fold.fault):
        take_flags(job.reduce.fold.range_flags | INVALID)
        at = write_sorted_range(job, at, stop)
    if at.member != stop.member:
        raise_flag(&job.reduce.fold.fault)


cdef int64_t plan_sorted_tasks(SortedJob* job, int64_t shares) noexcept nogil:
    """Share out the members or the segments, whichever are more, and cut no run.

    Return the number of tasks, or 0 if a long run or a long gap would leave too much to one.
    """
    cdef Place end = Place(job.ids.size, job.reduce.fold.out.rows)
    cdef double most_rows = most_share_of_task(job.walks, shares) * (end.member + end.segment)
    cdef Place* last = job.starts
    cdef Place cut
    cdef int64_t share
    last[0] = Place(0, 0)
    for share in range(1, shares + 1):
        if share == shares:
            cut = end
        elif end.segment > end.member:
            cut = Place(last.member, split_at(end.segment, shares, share))
        else:
            cut.member = split_at(end.member, shares, share)
            cut.segment = id_at(&job.ids, cut.member) + 1
        if not last.segment < cut.segment <= end.segment - (share < shares):
            continue
        cut.member = max(cut.member, last.member)
        cut.member = first_reaching(&job.ids, cut.segment, False, cut.member, cut.member)
        if cut.member - last.member + cut.segment - last.segment > most_rows:
            return 0
        last += 1
        last[0] = cut
    return last - job.starts


def scatter_sorted(recipe, cnp.ndarray data, cnp.ndarray ids, cnp.ndarray rows, cnp.ndarray out):
    """Fold by ids that should be sorted, if this way suits them. Return whether it was done.

    If not, `out` may have been partly written, so it must not be an array of the user's.
    """
    cdef SortedJob job
    cdef FoldJob* fold = &job.reduce.fold
    cdef Loops* loops = &job.reduce.loops
    cdef Block block = block_of(data)
    cdef Ids indices = ids_of(rows)
    cdef bint gathers = rows is not None
    cdef int64_t members = cnp.PyArray_SIZE(ids)
    cdef int64_t segments = block_of(out).rows
    cdef bint divides = <int>(<tuple>recipe)[1] != TOTAL
    if block.type not in (FLOAT32, FLOAT64) or block.outer != 1 or not has_contiguous_rows(&block):
        return False
    if not (members and block.rows and block.width and segments <= INT32_MAX):
        return False
    job.ids = ids_of(ids)
    job.walks = prefers_walking(&block, &job.ids, &indices, segments)
    if not (job.walks or prefers_batches(&block, members, segments, gathers, divides)):
        return False
    fold.runs = Runs(NULL, members, 1, ids_of(None), indices)
    # With AVX-512, data beyond the cache gets 64-byte loops, which have no walk, as if in one run.
    prepare_fold(fold, loops, <tuple>recipe, data, out, None, None, members, job.walks)
    if not (loops.scatter_running and fold.is_plain and has_packed_rows(&fold.out)):
        return False
    if job.walks:
        if not loops.walk_runs or (gathers and fold_of(<tuple>recipe) != SUM):
            return False
        job.first_unwalked = id_at(&job.ids, members - MOST_WALKED_AT_ONCE - 1)
    job.reduce.packing.indices.data = NULL
    choose_shape(&job.reduce, members)
    cdef double work = bytes_of(&block, members + segments)
    work += id_bytes(&job.ids) if job.walks and not gathers else BYTES_PER_SORTED_ID * members
    cdef double most_share = max(2 * LEAST_TASK_BYTES, 64 * sqrt(work))
    cdef int64_t shares = divide_up(<int64_t>work, even_share(<int64_t>work, <int64_t>most_share))
    cdef int64_t tasks = plan_sorted_tasks(&job, min(shares, MOST_SORTED_TASKS))
    if not tasks:
        return False
    run_tasks(sorted_task, &job, tasks, work)
    note_path("walked" if job.walks else "sorted scatter", not fold.fault)
    return not fold.fault

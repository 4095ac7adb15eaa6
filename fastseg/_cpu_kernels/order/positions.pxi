# The `find_ends` and `shift_members` primitives, which name members by their positions.

cdef enum:
    MOST_END_COLUMNS = 256
    LEAST_SEGMENTS_PER_PART = 8192
    SLOTS_PER_SHIFT_TASK = 32768


cdef struct EndsJob:
    Block data
    Block out
    Ids ids
    Ids rows
    bint is_last
    uint64_t infinity  # the bits of the data's, or 0 for times
    int64_t parts  # ranges of segments, each of which has its own tasks
    uint64_t* finished  # per thread, a bit for each segment and one for dropped members
    int64_t words_per_thread


cdef inline bint is_missing_at(const EndsJob* job, const char* address) noexcept nogil:
    if job.data.item_size == 2:
        return (<const uint16_t*>address)[0] & 0x7fff > job.infinity
    if job.data.item_size == 4:
        return (<const uint32_t*>address)[0] & 0x7fffffff > job.infinity
    if job.infinity:
        return (<const uint64_t*>address)[0] & ~SIGN > job.infinity
    return (<const uint64_t*>address)[0] == SIGN


cdef inline int64_t* ends_of(const EndsJob* job, const Tile* tile, int64_t segment) noexcept nogil:
    return <int64_t*>element(&job.out, tile.outer, segment, tile.first_column)


cdef inline bint offer_member(
    const EndsJob* job, const Tile* tile, int64_t segment, int64_t member
) noexcept nogil:
    """Give a member to the columns that have none yet. Return whether all now have one."""
    cdef int64_t* ends = ends_of(job, tile, segment)
    if not job.data.data:
        ends[0] = member
        return True
    cdef int64_t row = id_at(&job.rows, member)
    cdef const char* values = element(&job.data, tile.outer, row, tile.first_column)
    cdef bint is_finished = True
    cdef bint is_present
    cdef int64_t k
    for k in range(tile.width):
        is_present = not is_missing_at(job, values + k * job.data.column_stride)
        ends[k] += (member + 1) * ((ends[k] < 0) & is_present)  # which has no branch
        is_finished &= ends[k] >= 0
    return is_finished


cdef void ends_task(void* shared, int64_t task, int thread) noexcept nogil:
    """Go through the members from one end, and read only those of unfinished segments."""
    cdef EndsJob job = (<const EndsJob*>shared)[0]
    cdef int64_t tiles = divide_up(job.out.width, MOST_END_COLUMNS)
    cdef int64_t first_segment = split_at(job.out.rows, job.parts, task % job.parts)
    cdef int64_t stop_segment = split_at(job.out.rows, job.parts, task % job.parts + 1)
    task //= job.parts
    cdef Tile tile = Tile(task // tiles, task % tiles * MOST_END_COLUMNS, 0, 0)
    cdef uint64_t* finished = job.finished + thread * job.words_per_thread
    cdef int64_t unfinished = stop_segment - first_segment
    cdef int64_t ids[IDS_PER_BATCH]
    cdef int32_t offered[IDS_PER_BATCH + 8]
    cdef int64_t done = 0
    cdef int64_t first, count, found, segment, row, step, k
    tile.width = min(job.out.width - tile.first_column, MOST_END_COLUMNS)
    memset(finished, 0xff, job.words_per_thread * sizeof(uint64_t))
    for segment in range(first_segment, stop_segment):
        finished[segment >> 6] ^= <uint64_t>1 << (segment & 63)
        for k in range(tile.width):
            ends_of(&job, &tile, segment)[k] = -1
    while unfinished and done < job.ids.size:
        count = min(job.ids.size - done, IDS_PER_BATCH)
        first = job.ids.size - done - count if job.is_last else done
        clean_ids(&job.ids, first, count, job.out.rows, &ids[0])
        found = list_unfinished(ids, count, finished, offered)
        for k in range(found):
            prefetch_row(<char*>ends_of(&job, &tile, ids[offered[k]]), 8 * tile.width)
            if job.data.data:
                row = id_at(&job.rows, first + offered[k])
                prefetch(element(&job.data, tile.outer, row, tile.first_column))
        for step in range(found):
            k = offered[found - 1 - step if job.is_last else step]
            segment = ids[k]
            if not has_bit(finished, segment) and offer_member(&job, &tile, segment, first + k):
                finished[segment >> 6] |= <uint64_t>1 << (segment & 63)
                unfinished -= 1
        done += count


cdef inline uint64_t has_bit(const uint64_t* bits, int64_t number) noexcept nogil:
    return bits[number >> 6] >> (number & 63) & 1


cdef int64_t list_unfinished(
    const int64_t* ids, int64_t count, const uint64_t* finished, int32_t* listed
) noexcept nogil:
    cdef uint64_t are_finished[IDS_PER_BATCH]
    cdef int64_t found = 0
    cdef int64_t k
    for k in range(count):
        are_finished[k] = has_bit(finished, ids[k])
    for k in range(count, IDS_PER_BATCH):
        are_finished[k] = 1
    for k in range(IDS_PER_BATCH // 64):
        found += list_bits(zero_bits(are_finished + 64 * k), 64 * k, listed + found)
    return found


def find_ends(cnp.ndarray data, cnp.ndarray ids, cnp.ndarray rows, cnp.ndarray out, bint last):
    cdef EndsJob job
    if not out.size:
        return
    job.data = block_of(data)
    job.out = block_of(out)
    job.ids = ids_of(ids)
    job.rows = ids_of(rows)
    job.is_last = last
    job.infinity = 0
    if data is not None and data.dtype.kind not in "mM":
        job.infinity = np.array(np.inf, data.dtype).view(f"u{data.itemsize}")
    cdef int64_t tasks = job.out.outer * divide_up(job.out.width, MOST_END_COLUMNS)
    cdef double work = tasks * id_bytes(&job.ids) + out.nbytes
    cdef int threads = threads_for(work)
    job.parts = clamp(job.out.rows // LEAST_SEGMENTS_PER_PART, 1, divide_up(threads, tasks))
    tasks *= job.parts
    threads = min(threads, tasks)
    note_path("ends by ranges of segments", job.parts > 1)
    job.words_per_thread = divide_up(job.out.rows + 1, 512) * 8
    cdef cnp.ndarray finished = new_scratch(8.0 * threads * job.words_per_thread)
    job.finished = <uint64_t*>aligned(finished)
    run_on_threads(ends_task, &job, tasks, threads, work)


cdef struct ShiftJob:
    Runs runs
    Ids sources
    int64_t periods
    int64_t tasks


cdef void shift_slots(const ShiftJob* job, int64_t task, position_t* sources) noexcept nogil:
    cdef Runs runs = job.runs
    cdef int64_t work = run_start(&runs, runs.segments) + runs.segments
    cdef Cut cut = cut_at(&runs, split_at(work, job.tasks, task), 0)
    cdef int64_t stop = cut_at(&runs, split_at(work, job.tasks, task + 1), 0).slot
    cdef int64_t periods = job.periods
    cdef int64_t start, end, slot, source
    while cut.slot < stop:
        start = runs.offsets[cut.segment]
        end = runs.offsets[cut.segment + 1]
        for slot in range(cut.slot, min(end, stop)):
            prefetch(sources + id_at(&runs.members, min(slot + 32, stop - 1)))
            source = id_at(&runs.members, clamp(slot - periods, start, end - 1))
            sources[id_at(&runs.members, slot)] = source if start <= slot - periods < end else -1
        cut.segment += 1
        cut.slot = end


cdef void shift_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef const ShiftJob* job = <const ShiftJob*>shared
    if job.sources.is_wide:
        shift_slots(job, task, <int64_t*>job.sources.data)
    else:
        shift_slots(job, task, <int32_t*>job.sources.data)


cdef void pass_neighbours(
    const Ids* given, int64_t segments, bint reverse, position_t* latest, position_t* sources
) noexcept nogil:
    cdef int64_t ids[IDS_PER_BATCH]
    cdef int64_t done = 0
    cdef int64_t first, count, step, k
    memset(latest, 0xff, (segments + 1) * sizeof(position_t))
    while done < given.size:
        count = min(given.size - done, IDS_PER_BATCH)
        first = given.size - done - count if reverse else done
        clean_ids(given, first, count, segments, &ids[0])
        for k in range(count if segments * 8 > core_cache_bytes else 0):
            prefetch(latest + ids[k])
        for step in range(count):
            k = count - 1 - step if reverse else step
            sources[first + k] = latest[ids[k]]
            latest[ids[k]] = (first + k) | -<int64_t>(ids[k] == segments)
        done += count


def neighbours_by_ids(cnp.ndarray ids, int64_t segments, bint reverse):
    """`shift_members` by 1, or with `reverse` by -1, from ids in any order and with no sort."""
    cdef Ids given = ids_of(ids)
    cdef int type_number = cnp.NPY_INT64 if given.size > INT32_MAX else cnp.NPY_INT32
    cdef cnp.ndarray sources = new_vector(given.size, type_number)
    cdef cnp.ndarray latest = new_vector(segments + 1.0, type_number)
    cdef void* to = cnp.PyArray_DATA(sources)
    cdef void* table = cnp.PyArray_DATA(latest)
    with nogil:
        if given.size > INT32_MAX:
            pass_neighbours(&given, segments, reverse, <int64_t*>table, <int64_t*>to)
        else:
            pass_neighbours(&given, segments, reverse, <int32_t*>table, <int32_t*>to)
    return sources


def shift_members(runs, int64_t periods, int64_t members):
    cdef int type_number = cnp.NPY_INT64 if members > INT32_MAX else cnp.NPY_INT32
    cdef cnp.ndarray sources = new_vector(members, type_number)
    cdef ShiftJob job = ShiftJob(runs_of(<tuple>runs, members), ids_of(sources), periods, 0)
    cdef int64_t slots = run_start(&job.runs, job.runs.segments)
    if slots < members:
        sources.fill(-1)
    job.tasks = divide_up(slots, SLOTS_PER_SHIFT_TASK)
    run_tasks(shift_task, &job, job.tasks, 32.0 * slots)
    return sources

# Numbering words of a small span with no hash: a table has a place for each.

cdef struct MarkJob:
    Words words
    int64_t tasks
    Ids ids
    uint8_t* occurs


cdef void mark_task(void* shared, int64_t task, int _thread) noexcept nogil:
    """Copy the words to the ids, and note which occur. `occurs[-1]` is for missing ones."""
    cdef const MarkJob* job = <const MarkJob*>shared
    cdef int64_t first = split_at(job.words.size, job.tasks, task)
    cdef int64_t stop = split_at(job.words.size, job.tasks, task + 1)
    cdef uint8_t* occurs = job.occurs
    cdef uint64_t words[WORDS_PER_BATCH]
    cdef uint8_t missing[WORDS_PER_BATCH]
    cdef uint8_t are_known
    cdef int64_t count, k
    while first < stop:
        count = min(stop - first, WORDS_PER_BATCH)
        job.words.read(job.words.source, first, count, words, missing)
        if any_missing(missing, count):
            for k in range(count):
                words[k] |= -<uint64_t>(missing[k] != 0)
        # Threads share the table, so write only what is new, or its lines would bounce among them.
        are_known = 1
        for k in range(count):
            are_known &= read_once(occurs + <int64_t>words[k])
        if not are_known:
            for k in range(count):
                if not read_once(occurs + <int64_t>words[k]):
                    occurs[<int64_t>words[k]] = 1
        write_ids(&job.ids, first, count, words)
        first += count


cdef struct RenumberJob:
    Ids ids
    int64_t tasks
    const int32_t* ranks


cdef void renumber_ids(id_t* ids, int64_t count, const int32_t* ranks) noexcept nogil:
    cdef int64_t k
    for k in range(count):
        ids[k] = ranks[ids[k]]


cdef void renumber_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef const RenumberJob* job = <const RenumberJob*>shared
    cdef int64_t first = split_at(job.ids.size, job.tasks, task)
    cdef int64_t count = split_at(job.ids.size, job.tasks, task + 1) - first
    if job.ids.is_wide:
        renumber_ids(<int64_t*>job.ids.data + first, count, job.ranks)
    else:
        renumber_ids(<int32_t*>job.ids.data + first, count, job.ranks)


def renumber(cnp.ndarray ids, cnp.ndarray codes, cnp.ndarray ranks, int64_t span):
    """Replace each id, which is -1 or one of `codes` in [0, span), by that code's rank."""
    cdef cnp.ndarray table = new_vector(span + 1.0, cnp.NPY_INT32)
    table[0] = -1
    table[1:][codes] = ranks
    cdef const int32_t* by_code = <const int32_t*>cnp.PyArray_DATA(table) + 1
    cdef RenumberJob job = RenumberJob(ids_of(ids), tasks_for_rows(len(ids)), by_code)
    run_tasks(renumber_task, &job, job.tasks, 8.0 * job.ids.size)


def number_directly(PackedColumns columns, int64_t span):
    """As `number_by_sorting`, for words below a `span` that fits in int32."""
    cdef cnp.ndarray ids = new_ids(columns.words.size)
    cdef cnp.ndarray occurs = np.zeros(span + 1, bool)
    cdef uint8_t* by_word = <uint8_t*>cnp.PyArray_DATA(occurs) + 1
    cdef MarkJob job = MarkJob(columns.words, tasks_for_rows(len(ids)), ids_of(ids), by_word)
    note_path("direct keys", True)
    run_tasks(mark_task, &job, job.tasks, 8.0 * job.ids.size)
    distinct = np.flatnonzero(occurs[1:])
    if len(distinct) and distinct[len(distinct) - 1] >= len(distinct):
        renumber(ids, distinct, np.arange(len(distinct), dtype=np.int32), span)
    return ids, distinct.view(np.uint64)

# Sorting strings by their bytes, seven at a time. For UTF-8, that is the order of code points.
#
# A string's word at some depth is its next seven bytes, and then how many bytes are left, up to 8.
# Strings with equal words that end in 8 are sorted again by their next seven bytes.

cdef enum:
    BYTES_PER_WORD = 7


cdef struct TextSort:
    const Texts* texts
    Ids rows  # the rows to sort
    int64_t depth  # how many bytes they all start with
    int64_t size
    int64_t tasks
    int64_t starts[MOST_KEY_TASKS + 1]  # of each task's records, which no tie crosses
    Record* records
    Record* spare


cdef inline Text text_of(const TextSort* job, int64_t position) noexcept nogil:
    return text_at(job.texts, id_at(&job.rows, position))


cdef inline uint64_t word_at(const TextSort* job, int64_t position, int64_t depth) noexcept nogil:
    cdef Text text = text_of(job, position)
    cdef int64_t left = clamp(text.length - depth, 0, BYTES_PER_WORD + 1)
    cdef uint64_t word = left
    cdef int64_t k
    if left > BYTES_PER_WORD and not job.texts.swap:
        return swap_bytes(load_word(text.start + depth)) >> 8 << 8 | word
    for k in range(min(left, BYTES_PER_WORD)):
        word |= <uint64_t><uint8_t>text.start[(depth + k) ^ job.texts.swap] << (56 - 8 * k)
    return word


cdef inline bint is_null(const TextSort* job, int64_t position) noexcept nogil:
    return job.texts.nulls != NULL and job.texts.nulls[id_at(&job.rows, position)]


cdef void read_text_words(
    const void* source, int64_t first, int64_t count, uint64_t* words, uint8_t* missing
) noexcept nogil:
    cdef const TextSort* job = <const TextSort*>source
    cdef int64_t k
    for k in range(count):
        words[k] = word_at(job, first + k, job.depth)
        missing[k] = is_null(job, first + k)


cdef int64_t common_prefix(const TextSort* job) noexcept nogil:
    """How many bytes, in whole characters, all the strings start with."""
    cdef Text first = Text(NULL, -1, 0)
    cdef Text text
    cdef int64_t position
    for position in range(job.size):
        if is_null(job, position):
            continue
        text = text_of(job, position)
        if first.length < 0:
            first = text
        first.length = min(first.length, text.length)
        while first.length and memcmp(first.start, text.start, first.length):
            first.length = first.length - 1 if first.length < 64 else first.length // 2
        if not first.length:
            break
    return max(first.length, 0) & ~job.texts.swap


cdef void sort_at(const TextSort* job, int64_t first, int64_t stop, int64_t depth) noexcept nogil:
    cdef int64_t k
    for k in range(first, stop):
        prefetch(text_of(job, job.records[k].position).start + depth)
    for k in range(first, stop):
        job.records[k].word = word_at(job, job.records[k].position, depth)
    sort_records(job.records + first, job.spare + first, stop - first)


cdef void break_ties(
    const TextSort* job, int64_t first, int64_t stop, int64_t depth
) noexcept nogil:
    """Finish records sorted at `depth`. Each word becomes the place of its string's first record.

    A tie of more than half of them is left for the next turn of the loop, to bound the recursion.
    """
    cdef int64_t half, end, next_first, next_stop, k
    while first < stop:
        half = (stop - first) // 2
        next_first = next_stop = 0
        depth += BYTES_PER_WORD
        while first < stop:
            end = end_of_tie(job.records, first, stop)
            if end == first + 1 or job.records[first].word & 0xff <= BYTES_PER_WORD:
                for k in range(first, end):
                    job.records[k].word = first
            else:
                sort_at(job, first, end, depth)
                if end - first > half:
                    next_first, next_stop = first, end
                else:
                    break_ties(job, first, end, depth)
            first = end
        first, stop = next_first, next_stop


cdef void break_ties_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef const TextSort* job = <const TextSort*>shared
    break_ties(job, job.starts[task], job.starts[task + 1], job.depth)


def number_texts(TextColumn column, cnp.ndarray rows):
    """Number the strings of some rows, or of all for None, in order. A null gets -1.

    Return the numbers, and for each distinct string its first position among those rows.
    """
    cdef TextSort job
    cdef int64_t task, start
    job.texts = &column.texts
    job.rows = ids_of(rows)
    job.size = column.texts.size if rows is None else job.rows.size
    with nogil:
        job.depth = common_prefix(&job)
    cdef cnp.ndarray records = new_scratch(<double>job.size * sizeof(Record))
    job.records = <Record*>aligned(records)
    cdef int64_t present = sample_sort(Words(read_text_words, &job, job.size), job.records)
    cdef cnp.ndarray spare = new_scratch(<double>present * sizeof(Record))
    job.spare = <Record*>aligned(spare)
    job.tasks = tasks_for_rows(present)
    job.starts[0] = 0
    for task in range(1, job.tasks + 1):
        start = split_at(present, job.tasks, task)
        job.starts[task] = job.starts[task - 1]
        if start > job.starts[task]:
            job.starts[task] = end_of_tie(job.records, start - 1, present)
    run_tasks(break_ties_task, &job, job.tasks, 64.0 * present)
    spare = None
    ids, positions = label(Words(read_records, job.records, present), job.records, job.size, True)
    return ids, positions.view(np.int64)

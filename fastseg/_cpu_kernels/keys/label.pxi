# Numbering words that are in order, either as they were given or after a sort.
#
# Each task counts the places where the word changes. That tells the next task its first number.

cdef struct LabelJob:
    Words words
    const Record* records  # if the words have been sorted
    int64_t tasks
    int64_t counts[MOST_KEY_TASKS + 1]
    int is_unsorted
    Ids ids
    uint64_t* distinct
    bint lists_positions  # whether `distinct` gets the first position of each word, not the word


cdef void read_records(
    const void* source, int64_t first, int64_t count, uint64_t* words, uint8_t* missing
) noexcept nogil:
    cdef int64_t k
    memset(missing, 0, count)
    for k in range(count):
        words[k] = (<const Record*>source)[first + k].word


cdef inline void start_words(const LabelJob* job, int64_t first, uint64_t* words) noexcept nogil:
    """Put the word before row `first` in `words[0]`. Row 0 gets its own word."""
    cdef uint8_t missing
    job.words.read(job.words.source, max(first - 1, 0), 1, words, &missing)


cdef void count_changes_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef LabelJob* job = <LabelJob*>shared
    cdef int64_t first = split_at(job.words.size, job.tasks, task)
    cdef int64_t stop = split_at(job.words.size, job.tasks, task + 1)
    cdef uint64_t words[WORDS_PER_BATCH + 1]
    cdef uint8_t missing[WORDS_PER_BATCH]
    cdef int64_t changes = 0
    cdef int64_t falls = 0
    cdef int64_t count, k
    start_words(job, first, words)
    while first < stop:
        count = min(stop - first, WORDS_PER_BATCH)
        job.words.read(job.words.source, first, count, words + 1, missing)
        for k in range(count):
            changes += words[k + 1] != words[k]
            falls += words[k + 1] < words[k]
        if not job.records and (falls or any_missing(missing, count)):
            raise_flag(&job.is_unsorted)
            return
        words[0] = words[count]
        first += count
    job.counts[task + 1] = changes


cdef void label_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef LabelJob* job = <LabelJob*>shared
    cdef int64_t first = split_at(job.words.size, job.tasks, task)
    cdef int64_t stop = split_at(job.words.size, job.tasks, task + 1)
    cdef uint64_t words[WORDS_PER_BATCH + 1]
    cdef uint64_t numbers[WORDS_PER_BATCH]
    cdef uint64_t listed[WORDS_PER_BATCH + 1]
    cdef uint8_t missing[WORDS_PER_BATCH]
    cdef int64_t number = job.counts[task]
    cdef int64_t count, found, k
    start_words(job, first, words)
    if not task:
        job.distinct[0] = job.records[0].position if job.lists_positions else words[0]
    while first < stop:
        count = min(stop - first, WORDS_PER_BATCH)
        job.words.read(job.words.source, first, count, words + 1, missing)
        found = 0
        for k in range(count):
            listed[found] = job.records[first + k].position if job.lists_positions else words[k + 1]
            found += words[k + 1] != words[k]
            numbers[k] = number + found
        if number + found > job.counts[task + 1] or any_missing(missing, count):
            break
        memcpy(job.distinct + number + 1, listed, found * sizeof(uint64_t))
        if job.records:
            scatter_ids(&job.ids, job.records + first, count, numbers)
        else:
            write_ids(&job.ids, first, count, numbers)
        number += found
        words[0] = words[count]
        first += count
    if first < stop or number != job.counts[task + 1]:
        raise_flag(&job.is_unsorted)  # another thread has changed the column


cdef void scatter_ids(
    const Ids* ids, const Record* records, int64_t count, const uint64_t* numbers
) noexcept nogil:
    cdef int64_t size = 8 if ids.is_wide else 4
    cdef char* data = <char*>ids.data
    cdef int64_t k
    for k in range(count):
        prefetch(data + size * records[min(k + 32, count - 1)].position)
        if size == 8:
            (<int64_t*>data)[records[k].position] = numbers[k]
        else:
            (<int32_t*>data)[records[k].position] = <int32_t>numbers[k]


cdef tuple label(Words words, const Record* records, int64_t rows, bint lists_positions):
    """Return ids and the distinct words, or None if words that are not `records` are unsorted."""
    cdef LabelJob job
    cdef double work = 16.0 * words.size
    cdef int64_t task, k
    job.words = words
    job.records = records
    job.lists_positions = lists_positions
    job.tasks = tasks_for_rows(words.size) if words.size else 0
    job.is_unsorted = False
    job.counts[0] = 0
    run_tasks(count_changes_task, &job, job.tasks, work)
    if job.is_unsorted:
        return None
    for task in range(job.tasks):
        job.counts[task + 1] += job.counts[task]
    cdef cnp.ndarray ids = new_ids(rows)
    cdef cnp.ndarray distinct = new_vector(job.counts[job.tasks] + (words.size > 0), cnp.NPY_UINT64)
    cdef uint64_t dropped = -1
    job.ids = ids_of(ids)
    job.distinct = <uint64_t*>cnp.PyArray_DATA(distinct)
    run_tasks(label_task, &job, job.tasks, work)
    with nogil:
        for k in range(words.size, rows):
            scatter_ids(&job.ids, records + k, 1, &dropped)
    return None if job.is_unsorted else (ids, distinct)


def number_sorted(PackedColumns columns):
    """Return ids and the distinct words if the words are in order and none is missing, or None."""
    numbered = label(columns.words, NULL, columns.words.size, False)
    note_path("sorted keys", numbered is not None)
    return numbered


def number_by_sorting(PackedColumns columns):
    """Return each row's id, which is -1 for a missing word, and the distinct words in order."""
    cdef cnp.ndarray memory = new_scratch(<double>columns.words.size * sizeof(Record))
    cdef Record* records = <Record*>aligned(memory)
    cdef int64_t present = sample_sort(columns.words, records)
    return label(Words(read_records, records, present), records, columns.words.size, False)

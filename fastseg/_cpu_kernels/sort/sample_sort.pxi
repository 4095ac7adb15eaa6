# A stable sort of many words, on all threads.
#
# A sorted sample gives *splitters*, which cut the words into buckets of about equal size however
# they are spread. Each task deals its words into the buckets, and one task then sorts each bucket
# within the cache. A word that is frequent in the sample gets a bucket of its own:
#
#     sample       2 5 5 5 5 5 8 9
#     splitters    5 6 8                  buckets: below 5, just 5, 6 and 7, from 8 on

cdef enum:
    WORDS_PER_BATCH = 512
    WORDS_PER_BUCKET = 4096
    MOST_SORT_BUCKETS = 1024
    SAMPLES_PER_BUCKET = 8

# Writes some words, and for each whether it is missing. A source may give others if asked again.
ctypedef void (*ReadWords)(
    const void* source, int64_t first, int64_t count, uint64_t* words, uint8_t* missing
) noexcept nogil


cdef struct Words:
    ReadWords read
    const void* source
    int64_t size


cdef struct SampleSort:
    Words words
    int64_t tasks
    int64_t buckets  # a power of two; missing words go to one more
    uint64_t splitters[MOST_SORT_BUCKETS]  # the least word of each bucket
    int64_t starts[MOST_SORT_BUCKETS + 2]
    uint16_t* bucket_of
    int64_t* cursors  # per task and bucket
    Record* records
    Record* spare
    int64_t spare_per_thread  # or 0, if each bucket has its own place in `spare`


cdef int choose_splitters(SampleSort* job) except -1:
    cdef int64_t wanted = job.buckets * SAMPLES_PER_BUCKET if job.buckets > 1 else 0
    cdef cnp.ndarray memory = new_scratch(2.0 * wanted * sizeof(Record))
    cdef Record* sample = <Record*>aligned(memory)
    cdef int64_t count = 0
    cdef int64_t k, row
    cdef uint64_t word, before
    cdef uint8_t missing
    for k in range(wanted):
        row = high_product(mix(k, 0), job.words.size)
        job.words.read(job.words.source, row, 1, &sample[count].word, &missing)
        count += not missing
    sort_records(sample, sample + wanted, count)
    job.splitters[0] = 0
    for k in range(1, job.buckets):
        word = sample[k * count // job.buckets].word if count else 0
        before = job.splitters[k - 1]
        job.splitters[k] = word if word > before else max(before, word + 1)
    return 0


cdef inline void find_buckets(
    const SampleSort* job, const uint64_t* words, uint16_t* buckets
) noexcept nogil:
    """Search for a batch of words side by side, with no branch that depends on them."""
    cdef const uint64_t* splitters = &job.splitters[0]
    cdef int64_t found[BATCH]
    cdef int64_t step = job.buckets // 2
    cdef int k
    for k in range(BATCH):
        found[k] = 0
    while step:
        for k in range(BATCH):
            found[k] += step & -<int64_t>(read_once(splitters + found[k] + step) <= words[k])
        step //= 2
    for k in range(BATCH):
        buckets[k] = found[k]


cdef void count_buckets_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef const SampleSort* job = <const SampleSort*>shared
    cdef int64_t* counts = job.cursors + task * (job.buckets + 1)
    cdef int64_t first = split_at(job.words.size, job.tasks, task)
    cdef int64_t stop = split_at(job.words.size, job.tasks, task + 1)
    cdef uint64_t words[WORDS_PER_BATCH]
    cdef uint8_t missing[WORDS_PER_BATCH]
    cdef uint16_t buckets[WORDS_PER_BATCH]
    cdef int64_t count, k
    memset(counts, 0, (job.buckets + 1) * sizeof(int64_t))
    memset(words, 0, sizeof(words))
    while first < stop:
        count = min(stop - first, WORDS_PER_BATCH)
        job.words.read(job.words.source, first, count, words, missing)
        for k in range(divide_up(count, BATCH)):
            find_buckets(job, words + k * BATCH, buckets + k * BATCH)
        for k in range(count):
            job.bucket_of[first + k] = job.buckets if missing[k] else buckets[k]
            counts[job.bucket_of[first + k]] += 1
        first += count


cdef void fill_buckets_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef const SampleSort* job = <const SampleSort*>shared
    cdef int64_t* cursors = job.cursors + task * (job.buckets + 1)
    cdef int64_t first = split_at(job.words.size, job.tasks, task)
    cdef int64_t stop = split_at(job.words.size, job.tasks, task + 1)
    cdef Record* records = job.records
    cdef const uint16_t* buckets
    cdef uint64_t words[WORDS_PER_BATCH]
    cdef uint8_t missing[WORDS_PER_BATCH]
    cdef int64_t count, k, slot
    while first < stop:
        count = min(stop - first, WORDS_PER_BATCH)
        job.words.read(job.words.source, first, count, words, missing)
        buckets = job.bucket_of + first
        for k in range(count):
            slot = cursors[buckets[k]]
            cursors[buckets[k]] = slot + 1
            prefetch(beyond(records + slot, 64))
            records[slot] = Record(words[k], first + k)
        first += count


cdef inline int64_t unsorted_size(const SampleSort* job, int64_t bucket) noexcept nogil:
    """The size of a bucket, or 0 if it can hold only one word and so needs no sorting."""
    if bucket + 1 < job.buckets and job.splitters[bucket + 1] - job.splitters[bucket] == 1:
        return 0
    return job.starts[bucket + 1] - job.starts[bucket]


cdef void sort_bucket_task(void* shared, int64_t bucket, int thread) noexcept nogil:
    cdef const SampleSort* job = <const SampleSort*>shared
    cdef int64_t start = job.starts[bucket]
    cdef Record* spare = job.spare + (thread * job.spare_per_thread)
    if not job.spare_per_thread:
        spare += start
    sort_records(job.records + start, spare, unsorted_size(job, bucket))


cdef int64_t sample_sort(Words words, Record* records) except -1:
    """Write a record for each word, in order, with the missing last. Return how many are not."""
    cdef SampleSort job
    cdef double work = 64.0 * words.size
    cdef int threads = threads_for(work)
    cdef int64_t bucket
    job.words = words
    job.records = records
    job.tasks = threads  # a stable order is unique, so the tasks may depend on the threads
    job.buckets = 1 << bit_length(min(words.size // WORDS_PER_BUCKET, MOST_SORT_BUCKETS) // 2)
    note_path("sample sort", job.buckets > 1)
    choose_splitters(&job)
    cdef cnp.ndarray bucket_of = new_vector(words.size, cnp.NPY_UINT16)
    cdef cnp.ndarray cursors = new_vector(job.tasks * (job.buckets + 1), cnp.NPY_INT64)
    job.bucket_of = <uint16_t*>cnp.PyArray_DATA(bucket_of)
    job.cursors = <int64_t*>cnp.PyArray_DATA(cursors)
    run_on_threads(count_buckets_task, &job, job.tasks, threads, work)
    start_cursors(job.cursors, job.tasks, 8 * (job.buckets + 1), job.buckets + 1, job.starts)
    run_on_threads(fill_buckets_task, &job, job.tasks, threads, work)
    bucket_of = None

    job.spare_per_thread = 1
    for bucket in range(job.buckets):
        job.spare_per_thread = max(job.spare_per_thread, unsorted_size(&job, bucket))
    cdef double spare_size = min(<double>threads * job.spare_per_thread, words.size)
    if spare_size == words.size:
        job.spare_per_thread = 0
    cdef cnp.ndarray spare = new_scratch(spare_size * sizeof(Record))
    job.spare = <Record*>aligned(spare)
    run_on_threads(sort_bucket_task, &job, job.buckets, threads, work)
    return job.starts[job.buckets]

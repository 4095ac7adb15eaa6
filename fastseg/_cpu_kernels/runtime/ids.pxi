# Ids as a whole: their range, copies that are safe to use as addresses, and counts.

ctypedef fused position_t:
    int32_t
    int64_t

ctypedef fused count_t:
    int32_t
    int64_t

cdef enum:
    MOST_SHARES = 256
    IDS_A_PASS = 4096
    # Few enough that fetching the next ones overlaps the work on these.
    IDS_A_CLEANING = 256
    # Loops that store where ids point read this many ids first, into registers. A load may wait
    # for the addresses of all earlier stores, so taking one id at a time is five times slower.
    BATCH = 8


cdef struct Survey:
    int64_t least
    int64_t greatest
    bint rises


cdef struct SurveyJob:
    Ids ids
    Ids copy
    int64_t shares
    Survey surveys[MOST_SHARES]


cdef inline int64_t shares_for(const Ids* ids) noexcept nogil:
    return clamp(ids.size // 16384, 1, MOST_SHARES)


cdef inline double id_bytes(const Ids* ids) noexcept nogil:
    return <double>ids.size * (8 if ids.is_wide else 4)


cdef void survey_ids(const id_t* ids, int64_t count, Survey* survey) noexcept nogil:
    cdef id_t least = ids[0]
    cdef id_t greatest = least
    cdef id_t falls = 0
    cdef int64_t i
    for i in range(1, count):
        least = min(least, ids[i])
        greatest = max(greatest, ids[i])
        falls |= ids[i] < ids[i - 1]
    join_surveys(survey, Survey(least, greatest, not falls))


cdef inline void join_surveys(Survey* earlier, Survey later) noexcept nogil:
    earlier.rises = earlier.rises and later.rises and earlier.greatest <= later.least
    earlier.least = min(earlier.least, later.least)
    earlier.greatest = max(earlier.greatest, later.greatest)


cdef void survey_task(void* shared, int64_t share, int _thread) noexcept nogil:
    cdef SurveyJob* job = <SurveyJob*>shared
    cdef int64_t first = share_start(job.ids.size, job.shares, share)
    cdef int64_t stop = share_start(job.ids.size, job.shares, share + 1)
    cdef Survey survey = Survey(INT64_MAX, INT64_MIN, True)
    cdef const Ids* seen = &job.copy if job.copy.data else &job.ids
    cdef int64_t count
    while first < stop:
        count = min(stop - first, IDS_A_PASS)
        if job.copy.data and not copy_pass(job, first, count):
            survey.greatest = INT64_MAX  # which tells `copy_ids` to make a wider copy
        # The copy is what is surveyed, since no other thread can change it.
        if seen.is_wide:
            survey_ids(<const int64_t*>seen.data + first, count, &survey)
        else:
            survey_ids(<const int32_t*>seen.data + first, count, &survey)
        first += count
    job.surveys[share] = survey


cdef bint copy_pass(SurveyJob* job, int64_t first, int64_t count) noexcept nogil:
    """Copy some ids, and say whether they fit."""
    cdef int64_t size = 8 if job.copy.is_wide else 4
    cdef char* to = <char*>job.copy.data + first * size
    cdef const int64_t* wide = <const int64_t*>job.ids.data
    cdef uint64_t lost = 0
    cdef int64_t i
    if job.ids.is_wide == job.copy.is_wide:
        memcpy(to, <const char*>job.ids.data + first * size, count * size)
        return True
    for i in range(count):
        (<int32_t*>to)[i] = <int32_t>wide[first + i]
        lost |= (<uint64_t>wide[first + i] + 0x80000000U) >> 32
    return not lost


cdef Survey survey(cnp.ndarray ids, cnp.ndarray copy) except *:
    cdef SurveyJob job
    cdef Survey whole = Survey(INT64_MAX, INT64_MIN, True)
    cdef int64_t share
    job.ids = ids_of(ids)
    job.copy = ids_of(copy)
    job.shares = shares_for(&job.ids)
    run_tasks(survey_task, &job, job.shares, id_bytes(&job.ids))
    for share in range(job.shares):
        join_surveys(&whole, job.surveys[share])
    return whole


def id_range(ids):
    cdef Survey whole = Survey(INT64_MAX, INT64_MIN, True)
    for piece in ids:
        join_surveys(&whole, survey(piece, None))
    if whole.least > whole.greatest:
        return 0, -1
    return whole.least, whole.greatest


def check_range(cnp.ndarray ids, int64_t limit):
    cdef Survey found = survey(ids, None)
    return found.least < 0 or found.greatest >= limit


def copy_ids(cnp.ndarray ids):
    """Return a copy, in int32 if that fits, its least and greatest id, and whether it is sorted."""
    cdef cnp.ndarray copy = new_vector(len(ids), cnp.NPY_INT32)
    if not len(ids):
        return copy, 0, -1, True
    cdef Survey found = survey(ids, copy)
    if found.greatest == INT64_MAX:
        copy = new_vector(len(ids), cnp.NPY_INT64)
        found = survey(ids, copy)
    return copy, found.least, found.greatest, found.rises


cdef bint clean_from(
    const id_t* ids, int64_t count, int64_t limit, position_t* clean
) noexcept nogil:
    cdef Cleaner[id_t, position_t] cleaner
    cdef int64_t k = 0
    cleaner.start(limit)
    while k + 16 <= count:
        prefetch_stream(ids + k, 16 * sizeof(id_t), 2 * IDS_A_CLEANING * sizeof(id_t))
        cleaner.clean_sixteen(ids + k, clean + k)
        k += 16
    while k < count:
        cleaner.clean_one(ids + k, clean + k)
        k += 1
    return cleaner.are_valid()


cdef bint clean_ids(
    const Ids* ids, int64_t first, int64_t count, int64_t limit, position_t* clean
) noexcept nogil:
    """Copy ids, with `limit` for those outside [0, limit). Return whether none is too large.

    No other thread can change the copy, so the loops that store where it points need no checks.
    """
    if ids.is_wide:
        return clean_from(<const int64_t*>ids.data + first, count, limit, clean)
    return clean_from(<const int32_t*>ids.data + first, count, limit, clean)


cdef inline void count_ids_by(
    const position_t* clean, int64_t step, int64_t size, int shift, count_t* counts
) noexcept nogil:
    """Count every `step`th id, shifted right."""
    cdef int64_t batch[BATCH]
    cdef int64_t _batch
    cdef int k
    for _batch in range(size // BATCH):
        for k in range(BATCH):
            batch[k] = <int64_t>read_once(clean) >> shift
            clean += step
        for k in range(BATCH):
            counts[batch[k]] += 1
    for k in range(size % BATCH):
        counts[clean[k * step] >> shift] += 1


cdef void count_ids(const position_t* clean, int64_t size, count_t* counts) noexcept nogil:
    count_ids_by(clean, 1, size, 0, counts)

# The `id_range`, `check_range` and `copy_ids` primitives, which all survey the ids.

cdef enum:
    MOST_ID_TASKS = 256
    IDS_PER_SURVEY_BATCH = 4096


cdef struct Survey:
    int64_t least
    int64_t greatest
    bint rises


cdef struct SurveyJob:
    Ids ids
    Ids copy
    int64_t tasks
    Survey surveys[MOST_ID_TASKS]


cdef inline int64_t tasks_for_ids(const Ids* ids) noexcept nogil:
    return clamp(ids.size // 16384, 1, MOST_ID_TASKS)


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


cdef void survey_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef SurveyJob* job = <SurveyJob*>shared
    cdef int64_t first = split_at(job.ids.size, job.tasks, task)
    cdef int64_t stop = split_at(job.ids.size, job.tasks, task + 1)
    cdef Survey survey = Survey(INT64_MAX, INT64_MIN, True)
    cdef const Ids* seen = &job.copy if job.copy.data else &job.ids
    cdef int64_t count
    while first < stop:
        count = min(stop - first, IDS_PER_SURVEY_BATCH)
        if job.copy.data and not copy_batch(job, first, count):
            survey.greatest = INT64_MAX  # which tells `copy_ids` to make a wider copy
        # Survey the copy if there is one, since no other thread can change it.
        if seen.is_wide:
            survey_ids(<const int64_t*>seen.data + first, count, &survey)
        else:
            survey_ids(<const int32_t*>seen.data + first, count, &survey)
        first += count
    job.surveys[task] = survey


cdef bint copy_batch(SurveyJob* job, int64_t first, int64_t count) noexcept nogil:
    """Copy a batch of ids, and return whether they all fit the copy's dtype."""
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
    cdef int64_t task
    job.ids = ids_of(ids)
    job.copy = ids_of(copy)
    job.tasks = tasks_for_ids(&job.ids)
    run_tasks(survey_task, &job, job.tasks, id_bytes(&job.ids))
    for task in range(job.tasks):
        join_surveys(&whole, job.surveys[task])
    return whole


def id_range(ids):
    cdef Survey whole = Survey(INT64_MAX, INT64_MIN, True)
    for array in ids:
        join_surveys(&whole, survey(array, None))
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

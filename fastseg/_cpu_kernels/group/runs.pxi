# The `find_runs` primitive, whose tasks each take a range of the ids: see runtime/offsets.pxi.

cdef enum:
    SAMPLED_IDS = 16
    LEAST_IDS_TO_SAMPLE = 128
    LEAST_MEAN_RUN = 2  # shorter runs are as quick to scatter


cdef struct RunsJob:
    Ids ids
    int64_t* offsets
    int64_t tasks
    int64_t last_before[MOST_ID_TASKS + 1]  # read once, so that neighbouring tasks agree on it
    int fault


cdef void runs_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef RunsJob* job = <RunsJob*>shared
    cdef int64_t first = max(split_at(job.ids.size, job.tasks, task), 1)
    cdef int64_t stop = split_at(job.ids.size, job.tasks, task + 1)
    cdef int64_t before = job.last_before[task]
    cdef int64_t last = job.last_before[task + 1]
    if not mark_runs(&job.ids, first, stop, before, last, job.offsets):
        raise_flag(&job.fault)


cdef int64_t tasks_for_runs(double work) except -1:
    """Any number gives the same offsets. Few are best, as a task's last ids go one by one."""
    cdef int threads = threads_for(work)
    return 1 if threads == 1 else min(threads * clamp(<int64_t>work >> 19, 1, 16), MOST_ID_TASKS)


cpdef tuple find_runs(cnp.ndarray ids, int64_t num_segments):
    cdef cnp.ndarray offsets = new_vector(num_segments + 1.0, cnp.NPY_INT64)
    cdef RunsJob job
    cdef int64_t task, before, last = -1
    job.ids = ids_of(ids)
    job.offsets = <int64_t*>cnp.PyArray_DATA(offsets)
    cdef double work = work_of_offsets(&job.ids, num_segments)
    job.tasks = min(tasks_for_runs(work), job.ids.size)
    job.fault = False
    for task in range(job.tasks + 1 if job.tasks else 0):
        before = last
        last = id_at(&job.ids, max(split_at(job.ids.size, job.tasks, task), 1) - 1)
        job.fault |= last < before or not is_within(last, num_segments)
        job.last_before[task] = last
    if job.tasks and not job.fault:
        start_all(job.offsets, -1, job.last_before[0], 0)
        run_tasks(runs_task, &job, job.tasks, max(work, 8.0 * last))
    if job.fault:
        return np.zeros(num_segments + 1, np.int64), True
    start_all(job.offsets, last, num_segments, job.ids.size)
    return offsets, False


def runs_if_sorted(cnp.ndarray ids, int64_t num_segments):
    """For ids that may be in any order: their offsets if they come in sorted runs, or None."""
    cdef Ids given = ids_of(ids)
    cdef int64_t before = 0
    cdef int64_t sample, own
    if given.size < LEAST_IDS_TO_SAMPLE or given.size // LEAST_MEAN_RUN < num_segments:
        return None
    for sample in range(SAMPLED_IDS):
        own = id_at(&given, split_at(given.size - 1, SAMPLED_IDS - 1, sample))
        if own < before:
            return None
        before = own
    offsets, fault = find_runs(ids, num_segments)
    note_path("found sorted", not fault)
    return None if fault else offsets

# The one parallel loop, and how many threads it may use.
#
# Whatever rounds is cut into tasks by its input alone. The thread count then only decides which
# thread runs which task, so it cannot change a result.

cdef extern from "<pthread.h>" nogil:
    int pthread_atfork(void (*prepare)(), void (*parent)(), void (*child)() noexcept nogil)

cdef extern from "<sched.h>" nogil:
    int sched_yield()

cdef extern from "simd/lanes.h" namespace "fastseg" nogil:
    void prefetch(const void* address)
    const char* beyond(const void* address, int64_t bytes)

cdef extern from "runtime/system.h" namespace "fastseg" nogil:
    const int OPENMP_VERSION
    int supported_simd_level()
    int openmp_threads()
    int cores_in_affinity()
    int recent_cores_in_affinity()
    int openmp_team()
    void wait_for_team()
    bint openmp_binds_threads()
    int current_core()
    void leave_core(int core, int team)
    double seconds_now()
    int* single_threaded_depth()
    int64_t read_atomically(const int64_t* counter)
    int64_t add_atomically(int64_t* counter, int64_t amount)

    cppclass FloatMode:
        void enter()
        void leave()

cdef enum:
    # Waking a thread costs more than moving this many bytes.
    BYTES_PER_THREAD = 96 * 1024
    # Releasing the GIL costs more than moving this many bytes.
    BYTES_WITH_GIL = 16 * 1024
    FORKED_WITHOUT_EXEC = 0x40  # a bit of the flags in /proc/self/stat
    MOST_QUEUES = 64
    MOST_STAGES = 2
    MOST_YIELDS = 16  # the scheduler may ignore a few
    JOB_BYTES = 1280  # about the most that the tasks of a small job read


cdef struct Queue:
    # A range of tasks. The padding keeps two queues from sharing a cache line.
    int64_t next
    int64_t stop
    int64_t workers  # that have started with it
    char padding[104]


cdef struct Stage:
    Task task
    int64_t count
    int threads
    Queue* queues


cdef int chosen_threads = 0
cdef int allowed_cores = 0
cdef int first_openmp_threads = openmp_threads()
cdef bint openmp_is_configured = bool(os.environ.get("OMP_NUM_THREADS")) or openmp_binds_threads()


cdef bint started_by_fork():
    if sys.platform != "linux" or not os.path.exists("/proc/self/stat"):
        return False
    with open("/proc/self/stat", "rb") as stat:
        return int(stat.read().rpartition(b")")[2].split()[6]) & FORKED_WITHOUT_EXEC != 0


# A forked child hangs in libgomp if any library used it in the parent, so it gets one thread.
cdef bint is_forked = started_by_fork()


cdef void note_fork() noexcept nogil:
    global is_forked
    is_forked = True


pthread_atfork(NULL, NULL, note_fork)


def thread_limit():
    return limit_on(cores_in_affinity())


cdef int limit_on(int cores) except -1:
    global allowed_cores
    if not OPENMP_VERSION or is_forked or single_threaded_depth()[0]:
        return 1
    # Read on every call, since this is what threadpoolctl changes.
    cdef int current = openmp_threads()
    if chosen_threads:
        return min(chosen_threads, current) if current < first_openmp_threads else chosen_threads
    if openmp_is_configured:
        return current
    if not allowed_cores:
        import joblib  # slow to import, but it knows a container's quota

        allowed_cores = joblib.cpu_count()
    return min(current, allowed_cores, cores)


def choose_threads(int threads):
    global chosen_threads
    chosen_threads = threads


def openmp_version():
    return OPENMP_VERSION


def best_simd_level():
    return supported_simd_level()


cdef class SingleThreaded:
    """A context in which the calling thread's kernels start no other threads."""

    def __enter__(self):
        single_threaded_depth()[0] += 1

    def __exit__(self, *_exception):
        single_threaded_depth()[0] -= 1


cdef int threads_for(double work_bytes) except -1:
    if work_bytes < 2 * BYTES_PER_THREAD:
        return 1
    if stall_guard is not None and not stall_guard.allows_threads(seconds_now(), work_bytes):
        return 1
    return <int>min(<double>limit_on(recent_cores_in_affinity()), work_bytes / BYTES_PER_THREAD)


cdef int run_tasks(Task task, void* job, int64_t count, double work_bytes) except -1:
    return run_on_threads(task, job, count, threads_for(work_bytes), work_bytes)


cdef int run_on_threads(
    Task task, void* job, int64_t count, int threads, double work_bytes
) except -1:
    cdef Stage stage = Stage(task, count, min(threads, count), NULL)
    note_path("threads", stage.threads > 1)
    if stage.threads > 1:
        run_in_parallel(job, &stage, 1)
    elif work_bytes > BYTES_WITH_GIL:
        with nogil:
            run_range(task, job, 0, count, 0)
    else:
        run_range(task, job, 0, count, 0)
    return 0


cdef int run_and_merge(
    Task task, Task merge, void* job, int64_t count, int64_t merges, double work_bytes,
    double merge_bytes,
) except -1:
    """Two calls of `run_tasks`. Threads that are already running share even a small merge."""
    cdef int threads = min(threads_for(work_bytes), count)
    cdef Stage stages[MOST_STAGES]
    if threads == 1 or merges < 2:
        run_on_threads(task, job, count, threads, work_bytes)
        return run_tasks(merge, job, merges, merge_bytes)
    note_path("threads", True)
    stages[0] = Stage(task, count, threads, NULL)
    stages[1] = Stage(merge, merges, min(max(threads_for(merge_bytes), threads), merges), NULL)
    return run_in_parallel(job, stages, 2)


cdef int run_in_parallel(void* job, Stage* stages, int stage_count) except -1:
    cdef Queue queues[MOST_STAGES][MOST_QUEUES]
    # libgomp ends the spare threads whenever a team shrinks, so always ask for a full team.
    cdef int team = limit_on(recent_cores_in_affinity())
    cdef int index
    for index in range(stage_count):
        fill_queues(stages + index, queues[index])
        team = max(team, stages[index].threads)
    cdef int64_t busy_nanoseconds = 0
    cdef double start, stop
    cdef int callers_core = current_core()
    with nogil:
        start = seconds_now()
        # Not `prange`, whose threads would wait for each other at the start too.
        with parallel(num_threads=team):
            if threadid() and current_core() == callers_core:
                leave_core(callers_core, team)
            add_atomically(
                &busy_nanoseconds, <int64_t>(1e9 * take_part(job, stages, stage_count, threadid()))
            )
        stop = seconds_now()
    if stall_guard is not None:
        stall_guard.record(stop, 1e-9 * busy_nanoseconds - (stop - start))
    return 0


cdef inline int queues_of(const Stage* stage) noexcept nogil:
    return min(stage.threads, MOST_QUEUES)


cdef void fill_queues(Stage* stage, Queue* queues) noexcept nogil:
    cdef int worker
    stage.queues = queues
    for worker in range(queues_of(stage)):
        queues[worker].next = split_at(stage.count, queues_of(stage), worker)
        queues[worker].stop = split_at(stage.count, queues_of(stage), worker + 1)
        queues[worker].workers = 0


cdef double take_part(void* job, const Stage* stages, int stage_count, int worker) noexcept nogil:
    """What each thread of the team does. Return the seconds that it spent on tasks."""
    cdef double seconds = 0
    cdef int index
    for index in range(stage_count):
        if index:
            wait_for_team()
        if worker < stages[index].threads:
            seconds += take_tasks(job, stages[index], worker)
        if not worker and not index:
            make_way_for_workers(stages.queues, min(queues_of(stages), openmp_team()))
    return seconds


cdef double take_tasks(void* job, Stage stage, int worker) noexcept nogil:
    """Empty the worker's own queue, an eighth of what is left at a time, then help the others.

    Starting with its own queue gives a thread the same data in each call, perhaps still cached.
    Return the seconds that it took.
    """
    cdef double start = seconds_now()
    cdef int queue_count = queues_of(&stage)
    cdef Queue* queue
    cdef int64_t left, taken, first
    cdef int turn
    # The job is in the caller's cache, and a task would wait for one line of it after another.
    for turn in range(0, JOB_BYTES if worker else 0, 64):
        prefetch(beyond(job, turn))
    add_atomically(&stage.queues[worker % queue_count].workers, 1)
    for turn in range(queue_count):
        queue = stage.queues + (worker + turn) % queue_count
        left = queue.stop - read_atomically(&queue.next)
        while left > 0:
            taken = divide_up(left, 8)
            first = add_atomically(&queue.next, taken)
            run_range(stage.task, job, first, min(first + taken, queue.stop), worker)
            left = queue.stop - read_atomically(&queue.next)
    return seconds_now() - start


cdef void make_way_for_workers(const Queue* queues, int queue_count) noexcept nogil:
    """One that has not started yet may be waiting for this very core: see `leave_core`."""
    cdef int yields = 0
    cdef int worker
    for worker in range(queue_count):
        while yields < MOST_YIELDS and not read_atomically(&queues[worker].workers):
            sched_yield()
            yields += 1


cdef void run_range(Task task, void* job, int64_t first, int64_t stop, int thread) noexcept nogil:
    cdef FloatMode mode
    cdef int64_t index
    mode.enter()
    for index in range(first, stop):
        task(job, index, thread)
    mode.leave()

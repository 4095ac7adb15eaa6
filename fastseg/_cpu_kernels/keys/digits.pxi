# Reading several columns as one 64-bit word per row, in which each column is a *digit*.
#
#     column      values    base    span    digits
#     year        21 19     19      3       2 0
#     month        1 12      1      12      0 11
#     words                                 24 11      year * 12 + month
#
# A value outside its span is missing. That covers NaN, NaT, a code of -1, and a value that another
# thread has changed since the span was measured.

from cpython.ref cimport Py_XINCREF, PyObject

cdef enum:
    MOST_KEY_TASKS = 256
    LEAST_ROWS_PER_TASK = 16384

ctypedef fused integer_t:
    int8_t
    uint8_t
    int16_t
    uint16_t
    int32_t
    uint32_t
    int64_t


cdef struct Digit:
    Block values
    const uint8_t* nulls
    Ids table  # if there is one, the values are places in it
    uint64_t base
    uint64_t last  # the span less one, since the span may be 2**64


cdef struct Digits:
    const Digit* digits
    int64_t count


cdef inline void widen(
    const integer_t* values, int64_t stride, int64_t count, uint64_t* to
) noexcept nogil:
    cdef int64_t k
    if stride == sizeof(integer_t):
        prefetch_stream(values, count * sizeof(integer_t), 2 * WORDS_PER_BATCH * sizeof(integer_t))
        for k in range(count):
            to[k] = values[k]
    else:
        for k in range(count):
            to[k] = (<const integer_t*>beyond(values, k * stride))[0]


cdef void read_integers(
    const Block* values, int64_t first, int64_t count, uint64_t* to
) noexcept nogil:
    """A float becomes its sign times the rest of its bits, which keeps order and joins zeros."""
    cdef const char* start = element(values, 0, first, 0)
    cdef uint64_t magnitude = ~<uint64_t>0 >> (65 - 8 * values.item_size)
    cdef uint64_t sign
    cdef int64_t k
    if values.type == UINT8:
        widen(<const uint8_t*>start, values.row_stride, count, to)
    elif values.type == UINT16:
        widen(<const uint16_t*>start, values.row_stride, count, to)
    elif values.type == UINT32:
        widen(<const uint32_t*>start, values.row_stride, count, to)
    elif values.item_size == 1:
        widen(<const int8_t*>start, values.row_stride, count, to)
    elif values.item_size == 2:
        widen(<const int16_t*>start, values.row_stride, count, to)
    elif values.item_size == 4:
        widen(<const int32_t*>start, values.row_stride, count, to)
    else:
        widen(<const int64_t*>start, values.row_stride, count, to)
    if not is_integer(values.type):
        for k in range(count):
            sign = -(to[k] >> 63)
            to[k] = ((to[k] & magnitude) ^ sign) - sign


cdef void look_up(const id_t* table, int64_t size, int64_t count, uint64_t* places) noexcept nogil:
    cdef int64_t k
    for k in range(count):
        places[k] = table[places[k]] if places[k] < <uint64_t>size else -1


cdef void read_digit(
    const Digit* digit, int64_t first, int64_t count, uint64_t* to, uint8_t* missing
) noexcept nogil:
    """This only sets flags in `missing`, and clears none."""
    cdef uint64_t base = digit.base
    cdef uint64_t last = digit.last
    cdef const uint8_t* nulls = digit.nulls
    cdef uint64_t outside = 0
    cdef int64_t k
    read_integers(&digit.values, first, count, to)
    if digit.table.is_wide:
        look_up(<const int64_t*>digit.table.data, digit.table.size, count, to)
    elif digit.table.data:
        look_up(<const int32_t*>digit.table.data, digit.table.size, count, to)
    for k in range(count):
        to[k] -= base
        outside |= to[k] > last
    if outside:
        for k in range(count):
            missing[k] |= to[k] > last
    if nulls:
        for k in range(count):
            missing[k] |= nulls[first + k]


cdef void read_digits(
    const void* source, int64_t first, int64_t count, uint64_t* words, uint8_t* missing
) noexcept nogil:
    cdef const Digits* packed = <const Digits*>source
    cdef uint64_t later[WORDS_PER_BATCH]
    cdef uint64_t span
    cdef int64_t index, k
    memset(missing, 0, count)
    read_digit(packed.digits, first, count, words, missing)
    for index in range(1, packed.count):
        read_digit(packed.digits + index, first, count, later, missing)
        span = packed.digits[index].last + 1
        for k in range(count):
            words[k] = words[k] * span + later[k]


cdef inline bint any_missing(const uint8_t* missing, int64_t count) noexcept nogil:
    cdef uint8_t found = 0
    cdef int64_t k
    for k in range(count):
        found |= missing[k]
    return found


cdef class PackedColumns:
    """The words of a list of `Digit` records, as numbering.py defines them."""

    cdef list owners
    cdef Digits digits
    cdef Words words

    def __init__(self, list digits):
        cdef cnp.ndarray memory = new_scratch(len(digits) * sizeof(Digit))
        cdef Digit* digit = <Digit*>aligned(memory)
        self.owners = [memory, *digits]
        self.digits = Digits(digit, len(digits))
        self.words = Words(read_digits, &self.digits, len(digits[0].values))
        for each in digits:
            digit.values = block_of(each.values)
            digit.nulls = <const uint8_t*>ids_of(each.nulls).data
            digit.table = ids_of(each.table)
            digit.base = each.base % 2**64
            digit.last = each.span - 1
            digit += 1


cdef inline int64_t tasks_for_rows(int64_t rows) noexcept nogil:
    return clamp(rows // LEAST_ROWS_PER_TASK, 1, MOST_KEY_TASKS)


cdef cnp.ndarray new_ids(int64_t rows):
    return new_vector(rows, cnp.NPY_INT64 if rows > INT32_MAX else cnp.NPY_INT32)


cdef void write_ids(
    const Ids* ids, int64_t first, int64_t count, const uint64_t* values
) noexcept nogil:
    cdef int32_t* narrow = <int32_t*>ids.data + first
    cdef int64_t k
    if ids.is_wide:
        memcpy(<int64_t*>ids.data + first, values, count * sizeof(int64_t))
        return
    prefetch_stream(narrow, count * sizeof(int32_t), 2 * WORDS_PER_BATCH * sizeof(int32_t))
    for k in range(count):
        narrow[k] = <int32_t>values[k]


cdef struct RangeJob:
    Words words
    int64_t tasks
    uint64_t least[MOST_KEY_TASKS]
    uint64_t greatest[MOST_KEY_TASKS]


cdef void range_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef RangeJob* job = <RangeJob*>shared
    cdef int64_t first = split_at(job.words.size, job.tasks, task)
    cdef int64_t stop = split_at(job.words.size, job.tasks, task + 1)
    cdef uint64_t words[WORDS_PER_BATCH]
    cdef uint8_t missing[WORDS_PER_BATCH]
    cdef uint64_t least = ~<uint64_t>0
    cdef uint64_t greatest = 0
    cdef uint64_t ignored
    cdef int64_t count, k
    while first < stop:
        count = min(stop - first, WORDS_PER_BATCH)
        job.words.read(job.words.source, first, count, words, missing)
        for k in range(count):
            ignored = -<uint64_t>(missing[k] != 0)
            least = min(least, words[k] | ignored)
            greatest = max(greatest, words[k] & ~ignored)
        first += count
    job.least[task] = least
    job.greatest[task] = greatest


def word_range(PackedColumns columns):
    """Return the least and greatest word that is not missing, or zeros if all are."""
    cdef RangeJob job
    cdef int64_t task
    job.words = columns.words
    job.tasks = tasks_for_rows(job.words.size)
    run_tasks(range_task, &job, job.tasks, 8.0 * job.words.size)
    for task in range(job.tasks):
        job.least[0] = min(job.least[0], job.least[task])
        job.greatest[0] = max(job.greatest[0], job.greatest[task])
    return min(job.least[0], job.greatest[0]), job.greatest[0]


cdef struct PopJob:
    uint64_t* words
    int64_t* digits
    int64_t size
    int64_t tasks
    uint64_t span


cdef void pop_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef PopJob job = (<PopJob*>shared)[0]
    cdef uint64_t reciprocal = ~<uint64_t>0 // job.span
    cdef uint64_t quotient
    cdef int64_t k
    for k in range(split_at(job.size, job.tasks, task), split_at(job.size, job.tasks, task + 1)):
        quotient = high_product(job.words[k], reciprocal)  # at most one too small
        quotient += job.words[k] - quotient * job.span >= job.span
        job.digits[k] = job.words[k] - quotient * job.span
        job.words[k] = quotient


def pop_digit(cnp.ndarray words, uint64_t span):
    """Divide a vector of words by `span` in place, and return the remainders."""
    cdef cnp.ndarray digits = new_vector(len(words), cnp.NPY_INT64)
    cdef PopJob job
    job.words = <uint64_t*>cnp.PyArray_DATA(words)
    job.digits = <int64_t*>cnp.PyArray_DATA(digits)
    job.size = len(words)
    job.tasks = tasks_for_rows(job.size)
    job.span = span
    run_tasks(pop_task, &job, job.tasks, 24.0 * job.size)
    return digits


def take_objects(cnp.ndarray table, const int64_t[::1] digits):
    """`table[digits]` for a vector of objects. NumPy's own takes several times as long."""
    cdef cnp.npy_intp count = len(digits)
    cdef cnp.ndarray taken = cnp.PyArray_SimpleNew(1, &count, cnp.NPY_OBJECT)  # of null pointers
    cdef cnp.ndarray packed = np.ascontiguousarray(table)
    cdef PyObject** entries = <PyObject**>cnp.PyArray_DATA(packed)
    cdef PyObject** to = <PyObject**>cnp.PyArray_DATA(taken)
    cdef int64_t k
    for k in range(count):
        prefetch(entries[digits[min(k + 16, count - 1)]])
        to[k] = entries[digits[k]]
        Py_XINCREF(to[k])
    return taken

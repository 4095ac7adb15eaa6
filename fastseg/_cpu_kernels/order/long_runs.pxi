# One column of one long run, on all threads.
#
# A few quantiles need no sort. A sample gives each a *bracket*: two words that it very likely lies
# between. One pass counts the words up to each end and keeps the few inside, among which it is then
# selected. If a bracket misses, the column is sorted after all.
#
#     words      7 1 9 4 5 2 8 3 6      the median is at place 4
#     bracket    3 and 7                three words are at most 3
#     kept       4 5 6                  so it is at place 1 of these

from libc.math cimport sqrt

cdef enum:
    MOST_BRACKETS = 8
    MOST_LONG_TASKS = 256
    LEAST_SLOTS_PER_TASK = 16384
    SLOTS_PER_SAMPLE = 256
    MOST_SAMPLES = 65536


cdef struct Bracket:
    uint64_t low
    uint64_t high
    # The numbers of words that are less than each end, and that are at most that end.
    int64_t below_low
    int64_t up_to_low
    int64_t below_high
    int64_t up_to_high


cdef struct Piece:
    int64_t first
    int64_t stop
    int64_t kept
    int64_t missing
    Ties ties
    Bracket brackets[MOST_BRACKETS]


cdef struct LongJob:
    Column column
    int64_t tasks
    Piece* pieces
    Record* records
    uint64_t* words


cdef void read_long(
    const Column* column, int64_t first, int64_t count, uint64_t* to
) noexcept nogil:
    first += column.first_slot
    read_columns(column.job, Tile(column.outer, column.column, 1, 0), first, first + count, to, 0)


cdef void read_for_sort(
    const void* source, int64_t first, int64_t count, uint64_t* words, uint8_t* missing
) noexcept nogil:
    read_long(<const Column*>source, first, count, words)
    memset(missing, 0, count)


cdef void bracket_words(
    Bracket* bracket, const uint64_t* words, int64_t count, uint64_t* are_kept
) noexcept nogil:
    cdef Bracket own = bracket[0]
    cdef int64_t k
    for k in range(count):
        own.below_low += words[k] < own.low
        own.up_to_low += words[k] <= own.low
        own.below_high += words[k] < own.high
        own.up_to_high += words[k] <= own.high
        are_kept[k] |= (own.low < words[k]) & (words[k] < own.high)
    bracket[0] = own


cdef void bracket_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef const LongJob* run = <const LongJob*>shared
    cdef Piece* piece = run.pieces + task
    cdef uint64_t* kept = run.words + piece.first
    cdef uint64_t words[WORDS_PER_BATCH]
    cdef uint64_t are_kept[WORDS_PER_BATCH]
    cdef int64_t first = piece.first
    cdef int64_t count, number, k
    while first < piece.stop:
        count = min(piece.stop - first, WORDS_PER_BATCH)
        read_long(&run.column, first, count, words)
        piece.missing += count_missing(run.column.job, words, count)
        memset(are_kept, 0, sizeof(are_kept))
        for number in range(run.column.job.q_count):
            bracket_words(&piece.brackets[number], words, count, are_kept)
        for k in range(count):
            kept[0] = words[k]
            kept += are_kept[k]
        first += count
    piece.kept = kept - (run.words + piece.first)


cdef void choose_brackets(LongJob* run) noexcept nogil:
    cdef const OrderJob* job = run.column.job
    cdef int64_t drawn = min(run.column.size // SLOTS_PER_SAMPLE, MOST_SAMPLES)
    cdef uint64_t* sample = run.words
    cdef Bracket bracket = Bracket(0, 0, 0, 0, 0, 0)
    cdef int64_t place, number, k
    for k in range(drawn):
        read_long(&run.column, high_product(mix(k, 0), run.column.size), 1, sample + k)
    cdef int64_t count = drawn - count_missing(job, sample, drawn)
    cdef int64_t margin = <int64_t>(2 * sqrt(count)) + 2  # four standard deviations
    for number in range(job.q_count):
        place = <int64_t>(job.q[number] * count) - margin
        bracket.low = word_at_place(sample, drawn, place) if place >= 0 else 0
        place += 2 * margin
        bracket.high = word_at_place(sample, drawn, place) if place < count else ~<uint64_t>0
        for k in range(run.tasks):
            run.pieces[k].brackets[number] = bracket


cdef uint64_t word_at_place(uint64_t* words, int64_t count, int64_t place) noexcept nogil:
    select_places(words, 0, count, &place, 1)
    return words[place]


cdef bint find_in_bracket(
    const Bracket* bracket, uint64_t* kept, int64_t count, int64_t place, uint64_t* word
) noexcept nogil:
    """Find the word at a place of the whole column, or return False if the bracket missed it."""
    cdef int64_t k
    if not bracket.below_low <= place < bracket.up_to_high:
        return False
    if not bracket.up_to_low <= place < bracket.below_high:
        word[0] = bracket.low if place < bracket.up_to_low else bracket.high
        return True
    place -= bracket.up_to_low
    for k in range(count):
        place += kept[k] <= bracket.low
    if not is_within(place, count):
        return False
    word[0] = word_at_place(kept, count, place)
    return True


cdef bint finish_brackets(LongJob* run) noexcept nogil:
    cdef const OrderJob* job = run.column.job
    cdef Piece* whole = run.pieces
    cdef const Piece* piece
    cdef Bracket* bracket
    cdef uint64_t lower, upper
    cdef Between at
    cdef int64_t task, number
    for task in range(1, run.tasks):
        piece = run.pieces + task
        memmove(run.words + whole.kept, run.words + piece.first, piece.kept * sizeof(uint64_t))
        whole.kept += piece.kept
        whole.missing += piece.missing
        for number in range(job.q_count):
            bracket = &whole.brackets[number]
            bracket.below_low += piece.brackets[number].below_low
            bracket.up_to_low += piece.brackets[number].up_to_low
            bracket.below_high += piece.brackets[number].below_high
            bracket.up_to_high += piece.brackets[number].up_to_high
    if write_if_undefined(&run.column, whole.missing):
        return True
    for number in range(job.q_count):
        at = find_place(job.method, job.q[number], run.column.size - whole.missing)
        bracket = &whole.brackets[number]
        if not (
            find_in_bracket(bracket, run.words, whole.kept, at.lower, &lower)
            and find_in_bracket(bracket, run.words, whole.kept, at.upper, &upper)
        ):
            return False
        write_quantile(&run.column, number, lower, upper, at.share)
    return True


cdef bint quantiles_by_brackets(LongJob* run) except -1:
    cdef cnp.ndarray words = new_vector(run.column.size + MOST_RANKED, cnp.NPY_UINT64)
    cdef bint is_found
    run.words = <uint64_t*>cnp.PyArray_DATA(words)
    with nogil:
        choose_brackets(run)
    run_tasks(bracket_task, run, run.tasks, 16.0 * run.column.size)
    with nogil:
        is_found = finish_brackets(run)
    note_path("brackets", is_found)
    note_path("missed bracket", not is_found)
    return is_found


cdef void best_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef const LongJob* run = <const LongJob*>shared
    cdef int64_t room = room_for_best(run.column.job.k)
    cdef Best best = Best(run.records + 2 * room * task, 0, run.column.job.k, False, 0)
    cdef uint64_t words[WORDS_PER_BATCH]
    cdef int64_t first = run.pieces[task].first
    cdef int64_t count
    while first < run.pieces[task].stop:
        count = min(run.pieces[task].stop - first, WORDS_PER_BATCH)
        read_long(&run.column, first, count, words)
        offer_words(&best, best.records + room, words, count, first)
        first += count
    settle_best(&best, best.records + room)


cdef int top_by_pieces(LongJob* run) except -1:
    """Each piece is longer than k, and gives its own best."""
    cdef int64_t k = run.column.job.k
    cdef int64_t room = 2 * room_for_best(k)
    cdef cnp.ndarray records = new_scratch(<double>room * run.tasks * sizeof(Record))
    cdef int64_t task
    run.records = <Record*>aligned(records)
    run_tasks(best_task, run, run.tasks, 16.0 * run.column.size)
    with nogil:
        for task in range(run.tasks):
            memmove(run.records + task * k, run.records + task * room, k * sizeof(Record))
        sort_records(run.records, run.records + run.tasks * k, run.tasks * k)
        write_top(&run.column, run.records, k)
    note_path("top by pieces", True)
    return 0


cdef void count_ties_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef const LongJob* run = <const LongJob*>shared
    cdef Piece* piece = run.pieces + task
    piece.ties = count_ties(run.column.job, run.records, piece.first, piece.stop)


cdef void list_results_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef const LongJob* run = <const LongJob*>shared
    cdef const Piece* piece = run.pieces + task
    if run.column.job.statistic == SORT:
        list_members(&run.column, run.records, piece.first, piece.stop, <int64_t*>run.words)
    else:
        rank_records(
            run.column.job, run.records, piece.first, piece.stop, piece.kept, <double*>run.words
        )


cdef void write_results_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef const LongJob* run = <const LongJob*>shared
    cdef const Column* column = &run.column
    cdef int64_t first = split_at(column.size, run.tasks, task)
    cdef int64_t stop = split_at(column.size, run.tasks, task + 1)
    write_columns(
        column.job, Tile(column.outer, column.column, 1, 0), column.first_slot + first,
        column.first_slot + stop, run.words + first, 0,
    )


cdef inline int64_t first_at_least(
    const Record* records, int64_t count, uint64_t word
) noexcept nogil:
    cdef int64_t first = 0
    while count:
        if records[first + count // 2].word < word:
            first += count - count // 2
        count //= 2
    return first


cdef Ties join_ties(LongJob* run) noexcept nogil:
    """Also tell each piece, in `kept`, how many distinct words come before it."""
    cdef Ties whole = Ties(0, 0, -1)
    cdef Piece* piece
    cdef int64_t task
    for task in range(run.tasks):
        piece = run.pieces + task
        piece.kept = whole.distinct
        whole.distinct += piece.ties.distinct
        if piece.ties.longest > whole.longest:
            whole.longest = piece.ties.longest
            whole.mode = piece.ties.mode
    return whole


cdef void quantiles_of_sorted(const Column* column, const Record* records) noexcept nogil:
    cdef const OrderJob* job = column.job
    cdef int64_t count = column.size
    cdef Between at
    cdef int64_t number
    if job.has_missing:
        count = first_at_least(records, count, job.missing)
    if write_if_undefined(column, column.size - count):
        return
    for number in range(job.q_count):
        at = find_place(job.method, job.q[number], count)
        write_quantile(column, number, records[at.lower].word, records[at.upper].word, at.share)


cdef int answer_by_sorting(LongJob* run) except -1:
    cdef const OrderJob* job = run.column.job
    cdef int64_t size = run.column.size
    cdef cnp.ndarray records = new_scratch(<double>size * sizeof(Record))
    cdef int64_t task, start
    run.records = <Record*>aligned(records)
    sample_sort(Words(read_for_sort, &run.column, size), run.records)
    if job.statistic == QUANTILE:
        quantiles_of_sorted(&run.column, run.records)
        return 0
    if job.statistic == TOP:
        write_top(&run.column, run.records, size)
        return 0
    for task in range(1, run.tasks if job.statistic != SORT else 0):
        # No tie may cross from one piece to the next.
        start = first_at_least(run.records, size, run.records[run.pieces[task].first].word)
        start = clamp(start, run.pieces[task - 1].first, run.pieces[task].first)
        run.pieces[task - 1].stop = run.pieces[task].first = start
    if job.statistic in (DISTINCT, MODE) or job.method == DENSE:
        run_tasks(count_ties_task, run, run.tasks, 16.0 * size)
    cdef Ties ties = join_ties(run)
    if job.statistic in (DISTINCT, MODE):
        write_ties(&run.column, ties)
        return 0
    cdef cnp.ndarray results = new_vector(size, cnp.NPY_UINT64)
    run.words = <uint64_t*>cnp.PyArray_DATA(results)
    run_tasks(list_results_task, run, run.tasks, 32.0 * size)
    run_tasks(write_results_task, run, run.tasks, 16.0 * size)
    return 0


cdef int answer_long(Column column) except -1:
    cdef const OrderJob* job = column.job
    cdef LongJob run
    cdef int64_t task
    run.column = column
    run.tasks = clamp(column.size // LEAST_SLOTS_PER_TASK, 1, MOST_LONG_TASKS)
    if job.statistic == TOP:
        run.tasks = min(run.tasks, threads_for(16.0 * column.size))
    cdef cnp.ndarray pieces = np.zeros(run.tasks * sizeof(Piece) + 64, np.uint8)
    run.pieces = <Piece*>aligned(pieces)
    for task in range(run.tasks):
        run.pieces[task].first = split_at(column.size, run.tasks, task)
        run.pieces[task].stop = split_at(column.size, run.tasks, task + 1)
    if job.statistic == TOP and job.k < column.size // run.tasks // 8:
        return top_by_pieces(&run)
    if job.statistic == QUANTILE and job.q_count <= MOST_BRACKETS and quantiles_by_brackets(&run):
        return 0
    return answer_by_sorting(&run)

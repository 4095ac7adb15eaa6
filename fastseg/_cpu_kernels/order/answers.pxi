# The answers that are read from one column's records, in which a position counts from its run's
# start.

from libc.math cimport NAN

cdef enum:
    WORDS_PER_OFFER = 32


cdef struct Ties:
    # What a walk over sorted records has found.
    int64_t distinct
    int64_t longest
    int64_t mode  # the position of the first record of the first tie that is so long


cdef struct Best:
    # The k least words so far. They are collected in `records`, and sorted whenever that is full.
    Record* records
    int64_t count
    int64_t k
    bint has_bound
    uint64_t bound  # a word must be less than this to matter


cdef inline int64_t member_at(const Column* column, int64_t position) noexcept nogil:
    return id_at(&column.job.runs.members, column.first_slot + position)


cdef inline void write_answer(const Column* column, int64_t row, int64_t answer) noexcept nogil:
    (<int64_t*>element(&column.job.out, column.outer, row, column.column))[0] = answer


cdef void sort_column(
    const uint64_t* words, int64_t count, Record* records, Record* spare
) noexcept nogil:
    cdef int64_t ranks[MOST_RANKED]
    cdef int64_t k
    if count <= MOST_RANKED:
        rank_few(words, count, ranks)
        for k in range(count):
            records[ranks[k]] = Record(words[k], k)
        return
    for k in range(count):
        records[k] = Record(words[k], k)
    sort_records(records, spare, count)


cdef Ties count_ties(
    const OrderJob* job, const Record* records, int64_t first, int64_t stop
) noexcept nogil:
    cdef Ties ties = Ties(0, 0, -1)
    cdef int64_t length = 0
    cdef int64_t end = 0
    cdef bint is_new
    cdef int64_t k
    while job.skipna and job.has_missing and first < stop and records[stop - 1].word == job.missing:
        stop -= 1
    for k in range(first, stop):
        is_new = records[k].word != records[max(k - 1, first)].word
        length = (length & (is_new - 1)) + 1
        ties.distinct += length == 1
        end = k if length > ties.longest else end
        ties.longest = max(ties.longest, length)
    if ties.longest:
        ties.mode = records[end + 1 - ties.longest].position
    return ties


cdef void write_ties(const Column* column, Ties ties) noexcept nogil:
    if column.job.statistic == DISTINCT:
        write_answer(column, column.segment, ties.distinct)
    else:
        write_answer(column, column.segment, member_at(column, ties.mode) if ties.longest else -1)


cdef void rank_records(
    const OrderJob* job, const Record* records, int64_t first, int64_t stop, int64_t distinct,
    double* ranks,
) noexcept nogil:
    """Rank whole ties, which follow `distinct` others."""
    cdef Method method = job.method
    cdef int64_t end, k
    cdef double rank
    while job.has_missing and first < stop and records[stop - 1].word == job.missing:
        stop -= 1
        ranks[records[stop].position] = NAN
    while first < stop:
        end = first + 1 if method == ORDINAL else end_of_tie(records, first, stop)
        distinct += 1
        if method == MIDPOINT:
            rank = 0.5 * (first + 1 + end)
        else:
            rank = distinct if method == DENSE else first + 1 if method == LOWER else end
        for k in range(first, end):
            ranks[records[k].position] = rank
        first = end


cdef void list_members(
    const Column* column, const Record* records, int64_t first, int64_t stop, int64_t* members
) noexcept nogil:
    cdef Column own = column[0]
    cdef int64_t k
    for k in range(first, stop):
        members[k] = member_at(&own, records[k].position)


cdef inline int64_t room_for_best(int64_t k) noexcept nogil:
    return k + k // 2 + 1


cdef void settle_best(Best* best, Record* spare) noexcept nogil:
    sort_records(best.records, spare, best.count)
    if best.count >= best.k:
        best.count = best.k
        best.has_bound = True
        best.bound = best.records[best.k - 1].word


cdef inline bint has_less(const uint64_t* words, int64_t count, uint64_t bound) noexcept nogil:
    cdef uint64_t found = 0
    cdef int64_t k
    for k in range(count):
        found |= words[k] < bound
    return found != 0


cdef void offer_words(
    Best* best, Record* spare, const uint64_t* words, int64_t count, int64_t first_position
) noexcept nogil:
    cdef int64_t batch, first, stop, k
    for batch in range(divide_up(count, WORDS_PER_OFFER)):
        first = batch * WORDS_PER_OFFER
        stop = min(first + WORDS_PER_OFFER, count)
        if best.has_bound and not has_less(words + first, stop - first, best.bound):
            continue
        for k in range(first, stop):
            if is_rare(words[k] < best.bound or not best.has_bound):
                best.records[best.count] = Record(words[k], first_position + k)
                best.count += 1
                if best.count == room_for_best(best.k):
                    settle_best(best, spare)


cdef void write_top(const Column* column, const Record* records, int64_t count) noexcept nogil:
    cdef const OrderJob* job = column.job
    cdef bint skips = job.skipna and job.has_missing
    cdef int64_t k, member
    for k in range(job.k):
        member = -1
        if k < count and not (skips and records[k].word == job.missing):
            member = member_at(column, records[k].position)
        write_answer(column, column.segment * job.k + k, member)

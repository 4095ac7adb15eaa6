# Selection: putting just some places of an array of words in order, in linear time.
#
# It is a quickselect with no branch that depends on the words. After a few lopsided splits, every
# other pivot is the middle of the words' range, and a range can be halved only 64 times.

cdef enum:
    MOST_RANKED = 16
    MOST_LOPSIDED_SPLITS = 3


cdef inline void rank_padded(
    const uint64_t* words, int64_t count, int lanes, int64_t* ranks
) noexcept nogil:
    cdef int64_t signed_words[MOST_RANKED]  # since vectors compare only signed integers
    cdef int64_t word, k, lane
    for lane in range(lanes):
        signed_words[lane] = words[lane] + <uint64_t>INT64_MIN
        ranks[lane] = 0
    for k in range(count):
        word = words[k] + <uint64_t>INT64_MIN
        for lane in range(lanes):
            ranks[lane] += (word < signed_words[lane]) | (word == signed_words[lane]) & (k < lane)


cdef inline void rank_few(const uint64_t* words, int64_t count, int64_t* ranks) noexcept nogil:
    """Each word's place in a stable order, by comparing all pairs. It reads `MOST_RANKED` words."""
    if count <= MOST_RANKED // 2:
        rank_padded(words, count, MOST_RANKED // 2, ranks)
    else:
        rank_padded(words, count, MOST_RANKED, ranks)


cdef void sort_few(uint64_t* words, int64_t count) noexcept nogil:
    cdef uint64_t given[MOST_RANKED]
    cdef int64_t ranks[MOST_RANKED]
    cdef int64_t k
    memcpy(given, words, sizeof(given))
    rank_few(given, count, ranks)
    for k in range(count):
        words[ranks[k]] = given[k]


cdef inline int64_t split_batch(
    uint64_t* words, int64_t first, int count, int64_t below, uint64_t pivot
) noexcept nogil:
    cdef uint64_t batch[BATCH]
    cdef int k
    for k in range(count):
        batch[k] = read_once(words + first + k)
    for k in range(count):
        words[first + k] = words[below]
        words[below] = batch[k]
        below += batch[k] < pivot
    return below


cdef int64_t split_words(
    uint64_t* words, int64_t first, int64_t stop, uint64_t pivot
) noexcept nogil:
    """Move the words that are less than `pivot` to the front, and return where they stop."""
    cdef int64_t below = first
    while first + BATCH <= stop:
        below = split_batch(words, first, BATCH, below, pivot)
        first += BATCH
    while first < stop:
        below = split_batch(words, first, 1, below, pivot)
        first += 1
    return below


cdef inline uint64_t median_of_three(const uint64_t* words, int64_t count) noexcept nogil:
    cdef uint64_t random = mix(count, words[0])
    cdef uint64_t a = words[high_product(random, count)]
    cdef uint64_t b = words[high_product(random << 21, count)]
    cdef uint64_t c = words[high_product(random << 42, count)]
    return max(min(a, b), min(max(a, b), c))


cdef uint64_t middle_of_range(const uint64_t* words, int64_t count) noexcept nogil:
    cdef uint64_t least = words[0]
    cdef uint64_t greatest = least
    cdef int64_t k
    for k in range(count):
        least = min(least, words[k])
        greatest = max(greatest, words[k])
    return greatest - (greatest - least) // 2


cdef void select_places(
    uint64_t* words, int64_t first, int64_t stop, const int64_t* places, int64_t count,
    int lopsided=0,
) noexcept nogil:
    """Give rising `places` in [first, stop) their sorted words. It reads `MOST_RANKED` further."""
    cdef int64_t size, below, before
    cdef uint64_t pivot
    cdef bint are_equal
    while count and stop - first > MOST_RANKED:
        size = stop - first
        if lopsided > MOST_LOPSIDED_SPLITS:
            pivot = middle_of_range(words + first, size)
        else:
            pivot = median_of_three(words + first, size)
        below = split_words(words, first, stop, pivot)
        are_equal = below == first  # so the pivot is the least word, and its equals are split off
        if are_equal:
            below = split_words(words, first, stop, pivot + 1) if ~pivot else stop
        if lopsided > MOST_LOPSIDED_SPLITS:
            lopsided -= 1
        else:
            lopsided += min(below - first, stop - below) < size // 16
        before = 0
        while before < count and places[before] < below:
            before += 1
        if before and not are_equal:
            select_places(words, first, below, places, before, lopsided)
        first = below
        places += before
        count -= before
    if count:
        sort_few(words + first, stop - first)

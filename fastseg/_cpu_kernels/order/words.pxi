# A question, and the data as 64-bit *words* that are in the order that it asks for.
#
# A missing value gets the greatest word or, if it is to come first, the least. No other value of
# its dtype has that word.

cpdef enum Statistic:
    SORT, TOP, RANK, DISTINCT, MODE, QUANTILE

cpdef enum Method:
    LINEAR, LOWER, HIGHER, MIDPOINT, NEAREST, DENSE, ORDINAL

cdef enum:
    MOST_ORDER_COLUMNS = 16

cdef extern from *:
    const uint64_t SIGN "0x8000000000000000ULL"
    const uint64_t INFINITY_BITS "0x7ff0000000000000ULL"


cdef struct OrderJob:
    Block data
    Block out
    Runs runs
    Statistic statistic
    Method method
    bint skipna
    bint is_time
    bint has_missing  # whether the dtype has such a value
    uint64_t missing  # its word
    uint64_t flipped  # the bits to flip: all of them for a descending order
    uint64_t added  # moves NaT to the end where it belongs
    int64_t k
    const double* q  # rising
    const int64_t* q_numbers  # where the caller had each
    int64_t q_count
    uint64_t empty


cdef struct Column:
    # One column of one run.
    const OrderJob* job
    int64_t outer
    int64_t column
    int64_t segment
    int64_t first_slot
    int64_t size


cdef inline uint64_t word_of_double(uint64_t bits) noexcept nogil:
    """Its sign times the rest of its bits, which keeps the order and makes 0.0 of -0.0."""
    cdef uint64_t sign = -(bits >> 63)
    return ((bits & ~SIGN ^ sign) - sign) ^ SIGN


cdef inline double float_of_word(uint64_t word) noexcept nogil:
    cdef uint64_t bits = word - SIGN if word >= SIGN else SIGN - word | SIGN
    return (<double*>&bits)[0]


cdef void read_words(
    const OrderJob* job, const Tile* tile, int64_t first_slot, uint64_t* words
) noexcept nogil:
    """Read a tile of consecutive slots, row by row."""
    cdef int64_t listed[MOST_TILE_MEMBERS]
    cdef TileRows rows = list_rows(&job.runs.rows, first_slot, tile.count, job.data.rows, listed)
    cdef uint64_t flipped = job.flipped
    cdef uint64_t missing = job.missing
    cdef uint64_t added = job.added
    cdef int64_t count = tile.count * tile.width
    cdef uint64_t is_nan
    cdef int64_t k
    prefetch_tile(&job.data, tile, rows)
    if is_integer(job.data.type):
        read_tile(&job.data, tile, rows, <int64_t*>words)
        for k in range(count):
            words[k] = (words[k] ^ flipped) + added
    else:
        read_tile(&job.data, tile, rows, <double*>words)
        for k in range(count):
            is_nan = -((INFINITY_BITS - (words[k] & ~SIGN)) >> 63)
            words[k] = (word_of_double(words[k]) ^ flipped) & ~is_nan | missing & is_nan


cdef void read_columns(
    const OrderJob* job, Tile tile, int64_t first, int64_t stop, uint64_t* words, int64_t stride
) noexcept nogil:
    """Read some slots, so that the words of each column are together and `stride` from the next."""
    cdef uint64_t by_row[BUFFER_ITEMS]
    cdef int64_t width = tile.width
    cdef int64_t count, k, column
    cdef uint64_t* own
    while first < stop:
        tile.count = count = min(stop - first, TILE_ITEMS // width, MOST_TILE_MEMBERS)
        read_words(job, &tile, first, words if width == 1 else by_row)
        for column in range(width if width > 1 else 0):
            own = words + column * stride
            for k in range(count):
                own[k] = by_row[k * width + column]
        words += count
        first += count


cdef void write_columns(
    const OrderJob* job, Tile tile, int64_t first, int64_t stop, const uint64_t* results,
    int64_t stride,
) noexcept nogil:
    """Write results that lie as `read_columns` lays words: a RANK by member, a SORT by slot."""
    cdef int64_t by_row[BUFFER_ITEMS]
    cdef int64_t listed[MOST_TILE_MEMBERS]
    cdef TileRows rows
    cdef int64_t k, column
    while first < stop:
        tile.count = min(stop - first, TILE_ITEMS // tile.width, MOST_TILE_MEMBERS)
        rows = TileRows(first, NULL)
        if job.statistic == RANK:
            rows = list_rows(&job.runs.members, first, tile.count, job.out.rows, listed)
        prefetch_tile(&job.out, &tile, rows)
        for column in range(tile.width):
            for k in range(tile.count):
                by_row[k * tile.width + column] = results[column * stride + k]
        write_tile(&job.out, &tile, rows, by_row, False)
        results += tile.count
        first += tile.count


cdef inline int64_t count_missing(
    const OrderJob* job, const uint64_t* words, int64_t count
) noexcept nogil:
    cdef uint64_t missing = job.missing
    cdef int64_t found = 0
    cdef int64_t k
    for k in range(count if job.has_missing else 0):
        found += words[k] == missing
    return found


cdef void describe_order(OrderJob* job, question, cnp.ndarray data):
    cdef bint is_missing_first = question.statistic == TOP and not question.skipna
    job.statistic = question.statistic
    job.method = question.method
    job.skipna = question.skipna
    job.is_time = data.dtype.kind in "mM"
    job.has_missing = job.is_time or not is_integer(job.data.type)
    job.missing = 0 if is_missing_first else ~<uint64_t>0
    job.flipped = ~<uint64_t>0 if question.descending else 0
    job.added = job.missing - job.flipped if job.is_time else 0
    if data.dtype.kind in "imM":
        job.flipped ^= SIGN

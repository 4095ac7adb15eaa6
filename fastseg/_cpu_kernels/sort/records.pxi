# A stable sort of records by a 64-bit word, on one thread.
#
# One counting pass deals the records into cells by the top bits of `word - least`. Cells that are
# still large are sorted in the same way, and an insertion sort finishes the small ones. Each level
# uses up at least four bits, so the time is linear for any input.

cdef extern from "sort/bits.h" namespace "fastseg" nogil:
    int bit_length(uint64_t value)
    uint64_t high_product(uint64_t a, uint64_t b)
    uint64_t swap_bytes(uint64_t word)
    uint64_t mix(uint64_t a, uint64_t b)
    uint64_t scramble(uint64_t word)
    uint64_t zero_bits(const uint64_t* words)

cdef enum:
    MOST_INSERTED = 16
    MOST_CELL_BITS = 12


cdef struct Record:
    uint64_t word
    int64_t position


cdef inline void insert_records(const Record* source, Record* to, int64_t count) noexcept nogil:
    """An insertion sort. `to` may be the same as `source`."""
    cdef Record record
    cdef int64_t k, place
    for k in range(count):
        record = source[k]
        place = k
        while place and to[place - 1].word > record.word:
            to[place] = to[place - 1]
            place -= 1
        to[place] = record


cdef int64_t deal_into_cells(
    const Record* records, Record* to, int64_t count, uint64_t least, int shift, int64_t cells
) noexcept nogil:
    """Return the size of the largest cell."""
    cdef int64_t cursors[1 << MOST_CELL_BITS]
    cdef int64_t largest = 0
    cdef int64_t start = 0
    cdef int64_t k, cell
    memset(cursors, 0, cells * sizeof(int64_t))
    for k in range(count):
        cursors[(records[k].word - least) >> shift] += 1
    for cell in range(cells):
        largest = max(largest, cursors[cell])
        cursors[cell], start = start, start + cursors[cell]
    for k in range(count):
        cell = (records[k].word - least) >> shift
        to[cursors[cell]] = records[k]
        cursors[cell] += 1
    return largest


cdef void sort_records(Record* records, Record* spare, int64_t count) noexcept nogil:
    """Sort in place. `spare` has room for as many records."""
    if count <= MOST_INSERTED:
        insert_records(records, records, count)
        return
    cdef uint64_t least = records[0].word
    cdef uint64_t greatest = least
    cdef bint falls = False
    cdef int64_t k
    for k in range(1, count):
        falls |= records[k].word < greatest
        least = min(least, records[k].word)
        greatest = max(greatest, records[k].word)
    if not falls:
        return
    cdef int bits = min(bit_length(count) + 1, MOST_CELL_BITS)
    cdef int shift = max(bit_length(greatest - least) - bits, 0)
    cdef int64_t cells = ((greatest - least) >> shift) + 1
    if deal_into_cells(records, spare, count, least, shift, cells) > MOST_INSERTED and shift:
        sort_large_cells(spare, records, count, least, shift)
    insert_records(spare, records, count)


cdef void sort_large_cells(
    Record* records, Record* spare, int64_t count, uint64_t least, int shift
) noexcept nogil:
    cdef int64_t first = 0
    cdef int64_t stop
    cdef uint64_t cell
    while first + MOST_INSERTED < count:
        cell = (records[first].word - least) >> shift
        stop = first + MOST_INSERTED
        if (records[stop].word - least) >> shift != cell:
            first += 1
            continue
        while stop < count and (records[stop].word - least) >> shift == cell:
            stop += 1
        sort_records(records + first, spare + first, stop - first)
        first = stop


cdef inline int64_t end_of_tie(const Record* records, int64_t first, int64_t stop) noexcept nogil:
    cdef int64_t end = first + 1
    while end < stop and records[end].word == records[first].word:
        end += 1
    return end

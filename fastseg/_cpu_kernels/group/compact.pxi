# What `Grouping.compacted` gives, in one call on one thread, for a batch that fits in the cache.
#
# A record is a member's row above its position, and a radix sort orders those by row.

cdef enum:
    MOST_COMPACTED_MEMBERS = 256 * 1024
    MOST_DIGIT_BITS = 11


cdef void deal_by_digit(
    const uint64_t* records, uint64_t* to, int64_t count, int shift, int bits
) noexcept nogil:
    cdef int32_t cursors[1 << MOST_DIGIT_BITS]
    cdef uint64_t mask = (1 << bits) - 1
    cdef int32_t slot = 0
    cdef int64_t k
    memset(cursors, 0, sizeof(cursors))
    for k in range(count):
        cursors[records[k] >> shift & mask] += 1
    for k in range(1 << bits):
        cursors[k], slot = slot, slot + cursors[k]
    for k in range(count):
        slot = cursors[records[k] >> shift & mask]
        cursors[records[k] >> shift & mask] = slot + 1
        to[slot] = records[k]


def can_compact(int64_t members, int64_t rows):
    return members <= MOST_COMPACTED_MEMBERS and rows <= INT32_MAX


def compact(cnp.ndarray indices, cnp.ndarray ids, int64_t limit):
    """Return the distinct rows below `limit`, and the offsets, members and segments of each."""
    cdef Ids given = ids_of(indices)
    cdef Ids member_ids = ids_of(ids)
    cdef cnp.ndarray scratch = new_scratch(16.0 * given.size)
    cdef cnp.ndarray results = np.empty((4, given.size + 1), np.int64)
    cdef uint64_t* records = <uint64_t*>aligned(scratch)
    cdef uint64_t* spare = records + given.size
    cdef int64_t* rows = <int64_t*>cnp.PyArray_GETPTR2(results, 0, 0)
    cdef int64_t* offsets = <int64_t*>cnp.PyArray_GETPTR2(results, 1, 0)
    cdef int64_t* members = <int64_t*>cnp.PyArray_GETPTR2(results, 2, 0)
    cdef int64_t* segments = <int64_t*>cnp.PyArray_GETPTR2(results, 3, 0)
    cdef int row_bits = (<object>max(limit - 1, 1)).bit_length()
    cdef int passes = divide_up(row_bits, MOST_DIGIT_BITS)
    cdef int bits = divide_up(row_bits, passes)
    cdef int64_t kept = 0
    cdef int64_t distinct = 0
    cdef int64_t previous = -1
    cdef int64_t k, row
    with nogil:
        for k in range(given.size):
            row = id_at(&given, k)
            records[kept] = <uint64_t>row << 32 | k
            kept += is_within(row, limit)
        for k in range(passes):
            deal_by_digit(records, spare, kept, 32 + k * bits, bits)
            records, spare = spare, records
        for k in range(kept):
            row = records[k] >> 32
            members[k] = <uint32_t>records[k]
            segments[k] = id_at(&member_ids, <uint32_t>records[k])
            # A row's later members write the next row's place, which its first will overwrite.
            rows[distinct] = row
            offsets[distinct] = k
            distinct += row != previous
            previous = row
        offsets[distinct] = kept
    return results[0, :distinct], results[1, :distinct + 1], results[2, :kept], results[3, :kept]

# Counting a column's distinct words in a hash set, which is quicker than sorting them.
#
# If there are too many for a set that stays in the cache, they are first dealt into parts by their
# hashes, and each part has its own set. If they collide too often, the caller sorts them after all.

cdef enum:
    CACHED_SET_BITS = 14
    WORDS_PER_PART = 2048
    MOST_PART_BITS = 10
    MOST_PROBES_PER_WORD = 4


cdef int64_t count_in_set(
    const uint64_t* hashes, int64_t count, int shared_bits, uint64_t* slots, int most_bits
) noexcept nogil:
    """Return -1 on giving up. All the hashes have the same top `shared_bits`."""
    cdef int bits = min(bit_length(count) + 2, most_bits)
    cdef uint64_t mask = (<uint64_t>1 << bits) - 1
    cdef uint64_t free = hashes[0]  # which is counted now, so it can mark the free slots
    cdef int64_t distinct = 1
    cdef int64_t probes_left = MOST_PROBES_PER_WORD * count
    cdef uint64_t hash, place
    cdef int64_t k
    for k in range(<int64_t>mask + 1):
        slots[k] = free
    for k in range(count):
        hash = hashes[k]
        place = hash << shared_bits >> (64 - bits)
        while is_rare(min(slots[place] ^ hash, slots[place] ^ free) != 0):
            place = (place + 1) & mask
            probes_left -= 1
            if probes_left < 0 or distinct > <int64_t>mask // 2 + 1:
                return -1
        distinct += slots[place] != hash
        slots[place] = hash
    return distinct


cdef int64_t count_by_parts(
    const uint64_t* hashes, int64_t count, uint64_t* scratch
) noexcept nogil:
    cdef int bits = min(bit_length(count // WORDS_PER_PART), MOST_PART_BITS)
    cdef int64_t cursors[(1 << MOST_PART_BITS) + 1]
    cdef int64_t distinct = 0
    cdef int64_t first = 0
    cdef int64_t part, found, k
    memset(cursors, 0, sizeof(cursors))
    for k in range(count):
        cursors[(hashes[k] >> (64 - bits)) + 1] += 1
    for part in range(1 << bits):
        cursors[part + 1] += cursors[part]
    for k in range(count):
        part = hashes[k] >> (64 - bits)
        prefetch(beyond(scratch + cursors[part], 64))
        scratch[cursors[part]] = hashes[k]
        cursors[part] += 1
    for part in range(1 << bits):
        if cursors[part] > first:
            found = count_in_set(
                scratch + first, cursors[part] - first, bits, scratch + count, bit_length(count)
            )
            if found < 0:
                return -1
            distinct += found
        first = cursors[part]
    return distinct


cdef int64_t count_distinct(
    const OrderJob* job, uint64_t* words, int64_t count, Record* records, Record* spare
) noexcept nogil:
    """`records` and `spare` are adjacent, so they have room for four times `count` words."""
    cdef bint skips = job.skipna and count_missing(job, words, count) > 0
    cdef int bits = min(bit_length(count) + 1, CACHED_SET_BITS)
    cdef int64_t k
    for k in range(count):
        words[k] = scramble(words[k])  # no two words have one hash
    cdef int64_t distinct = count_in_set(words, count, 0, <uint64_t*>records, bits)
    if distinct < 0 and count >= WORDS_PER_PART:
        distinct = count_by_parts(words, count, <uint64_t*>records)
    if distinct < 0:
        sort_column(words, count, records, spare)
        distinct = 1
        for k in range(1, count):
            distinct += records[k].word != records[k - 1].word
    return distinct - skips

# Strings as words for hashing.pxi. A short string, of up to twelve bytes, has a *tag* of its length
# and first four bytes. The tag and its word together name it exactly. A long string's word is a
# hash, so it is compared with the first string that had that word.

cdef enum:
    TAG_BITS = 40
    LONG_TEXT = 0xff
    TEXTS_AHEAD = 16


cdef struct TextKey:
    # A short string is laid out as Arrow's view of it: the length in four bytes, then the bytes.
    # A long one has `LONG_TEXT` and its length in `low`, and its address in `high`.
    uint64_t low
    uint64_t high


cdef struct Shelf:
    # Copies of the long strings that others are compared with. Together they span far fewer pages.
    char* free
    int64_t room


cdef uint64_t TAG_FACTOR = 0x9e3779b97f4a7c15ULL
# Twelve bytes of ones, and then zeros: a mask for any length starts somewhere in it.
cdef const char* MASKS = (
    b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\0\0\0\0\0\0\0\0\0\0\0\0"
)


cdef inline uint64_t load_word(const char* address) noexcept nogil:
    cdef uint64_t word
    memcpy(&word, address, 8)
    return word


cdef inline bint is_long(TextKey key) noexcept nogil:
    return key.low & 0xff == LONG_TEXT


cdef inline TextKey key_of(Text text) noexcept nogil:
    cdef const char* mask = MASKS + MOST_INLINE_BYTES - min(text.length, MOST_INLINE_BYTES)
    cdef char padded[MOST_INLINE_BYTES]
    if text.length > MOST_INLINE_BYTES:
        return TextKey(text.length << 8 | LONG_TEXT, <uintptr_t>text.start)
    if is_rare(text.readable < MOST_INLINE_BYTES):
        memset(padded, 0, MOST_INLINE_BYTES)
        text.start = <char*>memcpy(padded, text.start, text.length)
    return TextKey(
        (load_word(text.start) & load_word(mask)) << 32 | text.length,
        load_word(text.start + 4) & load_word(mask + 4),
    )


cdef inline uint64_t hash_of_long(TextKey key) noexcept nogil:
    cdef const char* block = <const char*>key.high
    cdef const char* end = block + (key.low >> 8)
    cdef uint64_t state = key.low
    while end - block > 16:
        state += mix(load_word(block) ^ state, load_word(block + 8))
        block += 16
    block = end - min(<int64_t>key.low >> 8, 16)
    return state + mix(load_word(block) ^ state, load_word(end - 8))


cdef inline void prefetch_text(TextKey key) noexcept nogil:
    if is_long(key):
        prefetch(<const char*>key.high)
        prefetch(<const char*>key.high + (key.low >> 8) - 1)


cdef inline uint64_t tag_of(uint64_t low) noexcept nogil:
    return low >> 32 << 8 | low & 0xff


cdef inline uint64_t excess_length(uint64_t low) noexcept nogil:
    """Its top bit is set unless the string is short."""
    return MOST_INLINE_BYTES - (low & <uint64_t>0xffffffffU)


cdef bint words_of_short(
    const TextKey* keys, int64_t count, uint64_t* words, uint64_t* tags
) noexcept nogil:
    """Return whether all are short. The keys may be Arrow's views, whose padding may be anything:
    twins that differ in it are joined later, by the sort.
    """
    cdef uint64_t too_long = 0
    cdef uint64_t low
    cdef int64_t k
    for k in range(count):
        low = keys[k].low
        tags[k] = tag_of(low)
        words[k] = keys[k].high + tags[k] * TAG_FACTOR
        too_long |= excess_length(low)
    return not too_long >> 63


cdef bint words_of_texts(
    const TextChunk* chunk, int64_t row, int64_t count, TextKey* keys, uint64_t* words,
    uint64_t* tags,
) noexcept nogil:
    """Return whether any string is long. Only then are `keys` sure to be written."""
    cdef int64_t k
    if chunk.views:
        prefetch_stream(chunk.views + row, count * sizeof(View), count * sizeof(View))
        if words_of_short(<const TextKey*>(chunk.views + row), count, words, tags):
            return False
    for k in range(count):
        keys[k] = key_of(text_in(chunk, row + k))
    if words_of_short(keys, count, words, tags):
        return False
    for k in range(count):
        prefetch_text(keys[min(k + TEXTS_AHEAD, count - 1)])
        if is_long(keys[k]):
            words[k] = hash_of_long(keys[k])
    return True


cdef inline TextKey moved_into(Shelf* shelf, TextKey key) noexcept nogil:
    """The key with its string on the shelf, if that is long and there is room."""
    cdef int64_t length = key.low >> 8
    if is_long(key) and length <= shelf.room:
        key.high = <uintptr_t>memcpy(shelf.free, <const char*>key.high, length)
        shelf.free += length
        shelf.room -= length
    return key


cdef bint are_known_texts(
    const TextKey* known, const uint64_t* codes, const TextKey* keys, const uint8_t* missing,
    int64_t count,
) noexcept nogil:
    """Whether each long key that is not missing is the same string as `known[code]`."""
    cdef TextKey first
    cdef int64_t k
    for k in range(count):
        prefetch(known + codes[min(k + 2 * TEXTS_AHEAD, count - 1)])
        prefetch_text(known[codes[min(k + TEXTS_AHEAD, count - 1)]])
        first = known[codes[k]]
        if missing[k] or not is_long(keys[k]):
            continue
        if first.low != keys[k].low:
            return False
        if memcmp(<char*>first.high, <char*>keys[k].high, first.low >> 8):
            return False
    return True

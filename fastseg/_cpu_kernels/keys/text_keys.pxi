# Strings as words for hashing.pxi. Up to seven bytes and their number fit in a word. A longer
# string gets a hash with its top bit set, and is then compared with the first that had that hash.

cdef enum:
    MOST_EXACT_BYTES = 7
    LONG_TEXT = 0xff
    TEXTS_AHEAD = 16


cdef struct TextKey:
    # A short string is laid out as Arrow's view of it: the length in four bytes, then the bytes.
    # A long one has `LONG_TEXT` and its length in `low`, and its address in `high`.
    uint64_t low
    uint64_t high


cdef uint64_t HASHED = <uint64_t>INT64_MIN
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


cdef bint copy_short_views(const View* views, int64_t count, TextKey* keys) noexcept nogil:
    """Return whether all were short. Twins with different padding are joined later, by the sort."""
    cdef uint64_t too_long = 0
    cdef int64_t k
    prefetch_stream(views, count * sizeof(View), count * sizeof(View))
    memcpy(keys, views, count * sizeof(View))
    for k in range(count):
        too_long |= MOST_INLINE_BYTES - (keys[k].low & <uint64_t>0xffffffffU)
    return not too_long >> 63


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


cdef int64_t read_keys(
    const Texts* texts, int64_t first, int64_t count, TextKey* keys, uint8_t* missing
) noexcept nogil:
    """Return how many were read, since a batch stops at the end of a chunk."""
    cdef TextChunk chunk = chunk_with(texts, first)[0]
    cdef int64_t row = first - chunk.first_row
    cdef int64_t k
    count = min(count, chunk.rows - row)
    if texts.nulls:
        memcpy(missing, texts.nulls + first, count)
    else:
        memset(missing, 0, count)
    if chunk.views == NULL or not copy_short_views(chunk.views + row, count, keys):
        for k in range(count):
            keys[k] = key_of(text_in(&chunk, row + k))
    return count


cdef bint words_of_keys(const TextKey* keys, int64_t count, uint64_t* words) noexcept nogil:
    """Return whether none is a hash."""
    cdef uint64_t lengths = 0
    cdef uint64_t length, exact, hashed
    cdef int64_t k
    for k in range(count):
        length = keys[k].low & 0xff
        exact = length << 56 | keys[k].high << 40 >> 8 | keys[k].low >> 32
        hashed = scramble(scramble(keys[k].high)) + keys[k].low | HASHED
        words[k] = exact if length <= MOST_EXACT_BYTES else hashed
        lengths |= length
    for k in range(count if lengths == LONG_TEXT else 0):
        prefetch_text(keys[min(k + TEXTS_AHEAD, count - 1)])
        if is_long(keys[k]):
            words[k] = hash_of_long(keys[k]) | HASHED
    return lengths <= MOST_EXACT_BYTES


cdef bint are_known_texts(
    const TextKey* known, const uint64_t* codes, const TextKey* keys, const uint8_t* missing,
    int64_t count,
) noexcept nogil:
    """Whether each key that is not missing is the same string as `known[code]`."""
    cdef uint64_t differences = 0
    cdef TextKey first
    cdef int64_t k
    for k in range(count):
        prefetch(known + codes[k])
    for k in range(count):
        first = known[codes[k]]
        differences |= (first.low ^ keys[k].low) | (first.high ^ keys[k].high)
    for k in range(count if differences else 0):
        prefetch_text(known[codes[min(k + TEXTS_AHEAD, count - 1)]])
        first = known[codes[k]]
        if missing[k] or (first.low == keys[k].low and first.high == keys[k].high):
            continue
        if first.low != keys[k].low or not is_long(first):
            return False
        if memcmp(<char*>first.high, <char*>keys[k].high, first.low >> 8):
            return False
    return True

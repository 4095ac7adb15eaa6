# Dictionary codes. Each thread numbers the keys of its own rows as it first sees them:
#
#     keys       b a b | c b c      two tasks, each with room for four entries
#     codes      0 1 0 | 4 5 4
#     entries    b a . . c b . .    only these need sorting
#
# It gives up if the keys are mostly distinct, or collide too often. They are then all sorted, so
# no choice of keys makes the time grow faster than the rows.

cdef extern from "Python.h" nogil:
    void* PyMem_RawCalloc(size_t count, size_t size)
    void PyMem_RawFree(void* memory)

cdef enum:
    FIRST_TABLE_BITS = 12
    LEAST_ROWS_PER_ENTRY = 12
    MOST_ENTRIES_PER_TASK = 1 << 20
    MOST_PROBES_PER_ROW = 8
    MOST_SHORT_BYTES = 16
    KEYS_AHEAD = 16


cdef struct Key:
    # A word, or a short string padded with zeros, or the hash and the address of a long string.
    uint64_t low
    uint64_t high
    int32_t length
    int32_t code  # in a table, this counts from 1, and 0 marks a free slot


cdef struct KeyTable:
    Key* slots
    int bits
    int64_t size
    int64_t probes_left


cdef struct EncodeJob:
    Words words
    const Texts* texts  # if there are no words
    int64_t tasks
    int64_t most_entries  # per task
    Ids codes
    uint64_t* entries  # the word of each code, or the first row that has its string
    int64_t* sizes  # of each task's table
    int has_failed


cdef inline uint64_t load_word(const char* address) noexcept nogil:
    cdef uint64_t word
    memcpy(&word, address, 8)
    return word


cdef uint64_t hash_of_long(Text text) noexcept nogil:
    cdef const char* last = text.start + text.length - 16
    cdef const char* block = text.start
    cdef uint64_t state = text.length
    while block < last:
        state += mix(load_word(block) ^ state, load_word(block + 8))
        block += 16
    return state + mix(load_word(last) ^ state, load_word(last + 8))


# Sixteen bytes of ones, and then zeros: a mask for any length starts somewhere in it.
cdef const char* MASKS = (
    b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff"
    b"\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"
)


cdef inline void make_key(Text text, Key* key) noexcept nogil:
    key.length = min(text.length, INT32_MAX)
    if text.length > MOST_SHORT_BYTES:
        key.low = hash_of_long(text)
        key.high = <uintptr_t>text.start
    elif is_rare(text.readable < MOST_SHORT_BYTES):
        key.low = key.high = 0
        memcpy(key, text.start, text.length)
    else:
        key.low = load_word(text.start) & load_word(MASKS + 16 - text.length)
        key.high = load_word(text.start + 8) & load_word(MASKS + 24 - text.length)


cdef inline uint64_t hash_of(const Key* key) noexcept nogil:
    cdef uint64_t high = key.high if key.length <= MOST_SHORT_BYTES else 0
    return mix(key.low, high + key.length) * <uint64_t>0x9e3779b97f4a7c15ULL


cdef inline bint is_same_key(const Key* known, const Key* key) noexcept nogil:
    if (known.low ^ key.low) | <uint32_t>(known.length ^ key.length):
        return False
    if key.length <= MOST_SHORT_BYTES:
        return known.high == key.high
    # A string too long for `length` equals no other. The sort will join it to its twins.
    return key.length < INT32_MAX and not memcmp(<char*>known.high, <char*>key.high, key.length)


cdef int64_t read_keys(
    const EncodeJob* job, int64_t first, int64_t count, Key* keys, uint8_t* missing
) noexcept nogil:
    """Return how many were read, since a batch stops at the end of a chunk."""
    cdef uint64_t words[WORDS_PER_BATCH]
    cdef TextChunk chunk
    cdef int64_t k
    if not job.texts:
        job.words.read(job.words.source, first, count, words, missing)
        for k in range(count):
            keys[k] = Key(words[k], 0, 0, 0)
        return count
    chunk = chunk_with(job.texts, first)[0]
    count = min(count, chunk.first_row + chunk.rows - first)
    for k in range(count):
        make_key(text_in(&chunk, first - chunk.first_row + k), keys + k)
    if job.texts.nulls:
        memcpy(missing, job.texts.nulls + first, count)
    else:
        memset(missing, 0, count)
    return count


cdef inline Key* slot_for(KeyTable* table, const Key* key, uint64_t hash) noexcept nogil:
    """The slot that has the key, or else the free one where it belongs."""
    cdef uint64_t place = hash >> (64 - table.bits)
    while table.slots[place].code and not is_same_key(table.slots + place, key):
        place = (place + 1) & ((<uint64_t>1 << table.bits) - 1)
        table.probes_left -= 1
    return table.slots + place


cdef bint grow_table(KeyTable* table) noexcept nogil:
    """Double a table, or start one. Return whether that worked."""
    cdef KeyTable old = table[0]
    cdef const Key* key
    cdef int64_t place
    table.bits = old.bits + 1 if old.slots else FIRST_TABLE_BITS
    table.slots = <Key*>PyMem_RawCalloc(<size_t>1 << table.bits, sizeof(Key))
    if old.slots != NULL and table.slots != NULL:
        for place in range(1 << old.bits):
            key = old.slots + place
            if key.code and table.probes_left >= 0:
                slot_for(table, key, hash_of(key))[0] = key[0]
    PyMem_RawFree(old.slots)
    return table.slots != NULL


cdef void encode_batch(
    const EncodeJob* job, KeyTable* shared_table, int64_t first_code, int64_t first, int64_t count,
    const Key* keys, const uint8_t* missing,
) noexcept nogil:
    cdef KeyTable table = shared_table[0]
    cdef uint64_t hashes[WORDS_PER_BATCH + KEYS_AHEAD]
    cdef uint64_t codes[WORDS_PER_BATCH]
    cdef Key* slot
    cdef int64_t k
    for k in range(count):
        hashes[k] = hash_of(keys + k)
    memset(hashes + count, 0, KEYS_AHEAD * sizeof(uint64_t))
    for k in range(count):
        slot = table.slots + (hashes[k + KEYS_AHEAD] >> (64 - table.bits))
        prefetch(slot)
        prefetch(beyond(slot, 2 * sizeof(Key) - 1))
        if missing[k]:
            codes[k] = -1
            continue
        slot = slot_for(&table, keys + k, hashes[k])
        if is_rare(not slot.code):
            job.entries[first_code + table.size] = first + k if job.texts else keys[k].low
            table.size += 1
            slot[0] = keys[k]
            slot.code = table.size
        codes[k] = first_code + slot.code - 1
    write_ids(&job.codes, first, count, codes)
    shared_table[0] = table


cdef void encode_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef EncodeJob* job = <EncodeJob*>shared
    cdef int64_t first = split_at(job.codes.size, job.tasks, task)
    cdef int64_t stop = split_at(job.codes.size, job.tasks, task + 1)
    cdef KeyTable table = KeyTable(NULL, 0, 0, MOST_PROBES_PER_ROW * (stop - first))
    cdef Key keys[WORDS_PER_BATCH]
    cdef uint8_t missing[WORDS_PER_BATCH]
    cdef int64_t count
    while first < stop and not read_once(&job.has_failed):
        count = read_keys(job, first, min(stop - first, WORDS_PER_BATCH), keys, missing)
        if table.size + count > job.most_entries or table.probes_left < 0:
            raise_flag(&job.has_failed)
        elif 2 * (table.size + count) > 1 << table.bits and not grow_table(&table):
            raise_flag(&job.has_failed)
        else:
            encode_batch(job, &table, task * job.most_entries, first, count, keys, missing)
        first += count
    job.sizes[task] = table.size
    PyMem_RawFree(table.slots)


def encode(column):
    """Encode a `PackedColumns` or a `TextColumn`, or return None on giving up.

    Return each row's code, which is -1 if missing; the codes in use; and the entry of each.
    """
    cdef EncodeJob job
    cdef int64_t rows
    if isinstance(column, TextColumn):
        job.texts = &(<TextColumn>column).texts
        rows = job.texts.size
    else:
        job.texts = NULL
        job.words = (<PackedColumns?>column).words
        rows = job.words.size
    cdef double work = 16.0 * rows
    job.tasks = min(threads_for(work), tasks_for_rows(rows))
    job.most_entries = min(rows // job.tasks // LEAST_ROWS_PER_ENTRY, MOST_ENTRIES_PER_TASK)
    job.most_entries += WORDS_PER_BATCH
    job.has_failed = False
    cdef cnp.ndarray codes = new_ids(rows)
    cdef cnp.ndarray entries = new_vector(job.tasks * job.most_entries, cnp.NPY_UINT64)
    cdef cnp.ndarray sizes = new_vector(job.tasks, cnp.NPY_INT64)
    job.codes = ids_of(codes)
    job.entries = <uint64_t*>cnp.PyArray_DATA(entries)
    job.sizes = <int64_t*>cnp.PyArray_DATA(sizes)
    run_on_threads(encode_task, &job, job.tasks, job.tasks, work)
    note_path("hashed keys", not job.has_failed)
    note_path("keys not worth hashing", job.has_failed)
    if job.has_failed:
        return None
    used = np.flatnonzero(np.arange(job.most_entries) < sizes[:, None])
    return codes, used, entries[used]

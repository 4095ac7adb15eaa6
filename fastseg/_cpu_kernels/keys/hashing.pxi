# Dictionary codes. Each thread numbers the words of its own rows as it first sees them:
#
#     words      b a b | c b c      two tasks, each with room for four entries
#     codes      0 1 0 | 4 5 4
#     entries    b a . . c b . .    only these need sorting
#
# It gives up if the keys are mostly distinct, if they collide too often, or if two strings have one
# word. They are then all sorted, so no choice of keys makes the time grow faster than the rows.

cdef enum:
    FIRST_TABLE_BITS = 12
    LEAST_ROWS_PER_ENTRY = 12
    MOST_ENTRIES_PER_TASK = 1 << 20
    MOST_PROBES_PER_ROW = 8
    WORDS_AHEAD = 32
    VIEWS_AHEAD = 128
    SPARSE_SLOTS_PER_ENTRY = 8
    CODE_BITS = 64 - TAG_BITS
    SHELF_BYTES_PER_ENTRY = 32


cdef struct Slot:
    uint64_t word
    uint64_t code  # this counts from 1, and 0 marks a free slot; a string's tag is above it


cdef struct WordTable:
    Slot* slots
    int bits  # there are `2**bits` slots, or none yet
    int64_t size
    int64_t probes_left
    Shelf shelf


cdef struct EncodeJob:
    Words words
    const Texts* texts  # if there are no words
    int64_t tasks
    int64_t most_entries  # per task
    int most_bits
    Slot* slots  # per task, room for the largest table and for one of half its size
    Ids codes
    uint64_t* entries  # the word of each code, or the first row that has its string
    TextKey* known  # per task, a spare key and then each code's string, if that is long
    char* shelves
    int64_t shelf_bytes  # per task
    int64_t* sizes  # of each task's table
    int has_failed


cdef struct KeyBatch:
    int64_t first
    int64_t count
    uint64_t words[WORDS_PER_BATCH]
    uint8_t missing[WORDS_PER_BATCH]
    TextKey texts[WORDS_PER_BATCH]
    uint64_t tags[WORDS_PER_BATCH]
    bint has_long_texts
    uint64_t codes[WORDS_PER_BATCH]


cdef inline uint64_t home_of(uint64_t word, int bits) noexcept nogil:
    """The first of a pair of slots, which share a cache line."""
    return scramble(word) >> (64 - bits) & ~<uint64_t>1


cdef inline Slot* slot_for(WordTable* table, uint64_t word, uint64_t place) noexcept nogil:
    """From `place` on, the slot that has the word, or else the free one where it belongs."""
    while table.slots[place].word != word and table.slots[place].code:
        place = (place + 1) & ((<uint64_t>1 << table.bits) - 1)
        table.probes_left -= 1
    return table.slots + place


cdef void grow_table(const EncodeJob* job, int64_t task, WordTable* table) noexcept nogil:
    """Double a table, or start one. It goes back and forth between the task's two places."""
    cdef WordTable old = table[0]
    cdef Slot slot
    cdef int64_t place
    table.bits = old.bits + 1 if old.slots else min(FIRST_TABLE_BITS, job.most_bits)
    place = 3 * task + 2 * ((job.most_bits - table.bits) % 2)
    table.slots = job.slots + (place << (job.most_bits - 1))
    memset(table.slots, 0, sizeof(Slot) << table.bits)
    for place in range(1 << old.bits if old.slots else 0):
        slot = old.slots[place]
        if slot.code and table.probes_left >= 0:
            slot_for(table, slot.word, home_of(slot.word, table.bits))[0] = slot


cdef int find_at_home(
    const WordTable* table, KeyBatch* batch, uint64_t* homes, int32_t* others
) noexcept nogil:
    """Find, with no branch, the words that are in their home pair. List and count the others."""
    cdef const Slot* slots = table.slots
    cdef int bits = table.bits
    cdef int64_t count = batch.count
    cdef int listed = 0
    cdef const Slot* pair
    cdef uint64_t word, code
    cdef int64_t k
    for k in range(count):
        homes[k] = home_of(batch.words[k], bits)
    memset(homes + count, 0, WORDS_AHEAD * sizeof(uint64_t))
    for k in range(count):
        prefetch(slots + homes[k + WORDS_AHEAD])
        pair = slots + homes[k]
        word = batch.words[k]
        code = pair[0].code & -<uint64_t>(pair[0].word == word)
        batch.codes[k] = code | pair[1].code & -<uint64_t>(pair[1].word == word)
    for k in range(count, divide_up(count, 64) * 64):
        batch.codes[k] = 1
    for k in range(divide_up(count, 64)):
        listed += list_bits(zero_bits(batch.codes + 64 * k), 64 * k, others + listed)
    for k in range(listed):
        prefetch(slots + homes[others[k]] + 2)
    return listed


cdef bint take_off_tags(KeyBatch* batch) noexcept nogil:
    """Leave the bare codes. Return whether each string that is not missing found its own tag."""
    cdef uint64_t differences = 0
    cdef uint64_t is_present
    cdef int64_t k
    for k in range(batch.count):
        is_present = -<uint64_t>(batch.missing[k] == 0)
        differences |= (batch.codes[k] >> CODE_BITS ^ batch.tags[k]) & is_present
        batch.codes[k] &= (1 << CODE_BITS) - 1
    return not differences


cdef bint encode_batch(
    const EncodeJob* job, int64_t task, WordTable* table, KeyBatch* batch
) noexcept nogil:
    """Return False if two strings have one word."""
    cdef int64_t first_code = task * job.most_entries
    cdef TextKey* known = job.known + first_code + task if job.texts else NULL
    cdef uint64_t homes[WORDS_PER_BATCH + WORDS_AHEAD]
    cdef int32_t others[WORDS_PER_BATCH + 8]
    cdef Slot* slot
    cdef int64_t other, k
    for other in range(find_at_home(table, batch, homes, others)):
        k = others[other]
        if batch.missing[k]:
            continue
        slot = slot_for(table, batch.words[k], homes[k])
        if is_rare(not slot.code):
            job.entries[first_code + table.size] = batch.first + k if known else batch.words[k]
            table.size += 1
            slot[0] = Slot(batch.words[k], table.size)
            if batch.has_long_texts:
                known[table.size] = moved_into(&table.shelf, batch.texts[k])
            if known:
                slot.code |= batch.tags[k] << CODE_BITS
        batch.codes[k] = slot.code
    if known:
        if not take_off_tags(batch):
            return False
    if batch.has_long_texts:
        if not are_known_texts(known, batch.codes, batch.texts, batch.missing, batch.count):
            return False
    for k in range(batch.count):
        batch.codes[k] = (first_code + batch.codes[k] - 1) | -<uint64_t>(batch.missing[k] != 0)
    write_ids(&job.codes, batch.first, batch.count, batch.codes)
    return True


cdef int64_t encode_familiar_views(
    const EncodeJob* job, int64_t task, WordTable* shared, int64_t first, int64_t stop
) noexcept nogil:
    """Encode short strings that a nearly empty table has, up to a row that is not one. Return it.

    Hardly any is away from its home, so one loop with branches beats the batches' many passes.
    """
    if not job.texts or job.texts.nulls or job.codes.is_wide or not shared.slots:
        return first
    cdef const TextChunk* chunk = chunk_with(job.texts, first)
    if not chunk.views or shared.size * SPARSE_SLOTS_PER_ENTRY > 1 << shared.bits:
        return first
    cdef WordTable table = shared[0]
    cdef const TextKey* view = <const TextKey*>chunk.views + (first - chunk.first_row)
    cdef int32_t* codes = <int32_t*>job.codes.data
    cdef int64_t first_code = task * job.most_entries
    cdef uint64_t low, tag, word, code
    stop = min(stop, chunk.first_row + chunk.rows)
    while first < stop and table.probes_left >= 0:
        prefetch(view + VIEWS_AHEAD)
        low = view.low
        tag = tag_of(low)
        word = view.high + tag * TAG_FACTOR
        # A free slot, or one with another tag, makes this too large.
        code = slot_for(&table, word, home_of(word, table.bits)).code - (tag << CODE_BITS) - 1
        if is_rare(code >= <uint64_t>table.size or excess_length(low) >> 63):
            break
        codes[first] = first_code + code
        first += 1
        view += 1
    shared.probes_left = table.probes_left
    return first


cdef void read_batch(const EncodeJob* job, KeyBatch* batch, int64_t stop) noexcept nogil:
    """A batch of strings stops at the end of a chunk."""
    batch.count = min(stop - batch.first, WORDS_PER_BATCH)
    batch.has_long_texts = False
    if not job.texts:
        job.words.read(job.words.source, batch.first, batch.count, batch.words, batch.missing)
        return
    cdef TextChunk chunk = chunk_with(job.texts, batch.first)[0]
    cdef int64_t row = batch.first - chunk.first_row
    batch.count = min(batch.count, chunk.rows - row)
    if job.texts.nulls:
        memcpy(batch.missing, job.texts.nulls + batch.first, batch.count)
    else:
        memset(batch.missing, 0, batch.count)
    batch.has_long_texts = words_of_texts(
        &chunk, row, batch.count, batch.texts, batch.words, batch.tags
    )


cdef void encode_task(void* shared, int64_t task, int _thread) noexcept nogil:
    cdef EncodeJob* job = <EncodeJob*>shared
    cdef int64_t stop = split_at(job.codes.size, job.tasks, task + 1)
    cdef KeyBatch batch
    batch.first = split_at(job.codes.size, job.tasks, task)
    cdef Shelf shelf = Shelf(job.shelves + task * job.shelf_bytes, job.shelf_bytes)
    cdef WordTable table = WordTable(NULL, 0, 0, MOST_PROBES_PER_ROW * (stop - batch.first), shelf)
    while batch.first < stop and not read_once(&job.has_failed):
        read_batch(job, &batch, stop)
        if table.size + batch.count > job.most_entries or table.probes_left < 0:
            break
        if 2 * (table.size + batch.count) >= 1 << table.bits:
            grow_table(job, task, &table)
        if not encode_batch(job, task, &table, &batch):
            break
        batch.first += batch.count
        if batch.first < stop:
            batch.first = encode_familiar_views(job, task, &table, batch.first, stop)
    if batch.first < stop:
        raise_flag(&job.has_failed)
    job.sizes[task] = table.size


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
    job.most_bits = bit_length(2 * job.most_entries)
    job.has_failed = False
    cdef cnp.ndarray slots = new_scratch(1.5 * job.tasks * (sizeof(Slot) << job.most_bits))
    job.slots = <Slot*>aligned(slots)
    cdef cnp.ndarray codes = new_ids(rows)
    cdef cnp.ndarray entries = new_vector(job.tasks * job.most_entries, cnp.NPY_UINT64)
    cdef cnp.ndarray sizes = new_vector(job.tasks, cnp.NPY_INT64)
    cdef int64_t known_count = job.tasks * (job.most_entries + 1) if job.texts else 0
    cdef cnp.ndarray known = new_scratch(known_count * sizeof(TextKey))
    job.known = <TextKey*>aligned(known)
    job.shelf_bytes = job.most_entries * SHELF_BYTES_PER_ENTRY if job.texts else 0
    cdef cnp.ndarray shelves = new_scratch(job.tasks * job.shelf_bytes)
    job.shelves = <char*>aligned(shelves)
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

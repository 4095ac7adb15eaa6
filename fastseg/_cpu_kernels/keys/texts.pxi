# Strings where they lie: in Arrow's buffers, or in a NumPy array of a fixed width.

from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.unicode cimport PyUnicode_DecodeUTF8

cdef enum:
    MOST_INLINE_BYTES = 12


cdef struct View:
    # Arrow's string view. A short string lies in the view itself, from `prefix` on.
    int32_t length
    int32_t prefix
    int32_t buffer
    int32_t offset


cdef struct Buffer:
    const char* start
    int64_t size


cdef struct TextChunk:
    int64_t first_row
    int64_t rows
    # A chunk has offsets, or views, or else strings of a fixed `width` that are `stride` apart.
    Ids offsets
    const View* views
    int64_t width
    int64_t stride
    const Buffer* buffers
    int64_t buffer_count


cdef struct Texts:
    const TextChunk* chunks
    int64_t chunk_count
    int64_t size
    const uint8_t* nulls
    int swap  # XORed with a byte's place, to read NumPy's 4-byte characters with the top byte first


cdef struct Text:
    const char* start
    int64_t length
    int64_t readable  # how many bytes may be read from `start`


cdef inline Text within(const Buffer* buffer, int64_t start, int64_t length) noexcept nogil:
    """A string that does not lie within its buffer counts as empty."""
    cdef int64_t limit = buffer.size + 1
    if is_rare(not is_within(start, limit) or not is_within(length, limit - start)):
        return Text(buffer.start, 0, 0)
    return Text(buffer.start + start, length, buffer.size - start)


cdef inline Text text_in(const TextChunk* chunk, int64_t row) noexcept nogil:
    cdef const View* view
    cdef int64_t start, length, buffer
    if chunk.views:
        view = chunk.views + row
        length = read_once(&view.length)
        if is_within(length, MOST_INLINE_BYTES + 1):
            return Text(<const char*>&view.prefix, length, (chunk.rows - row) * sizeof(View) - 4)
        buffer = read_once(&view.buffer)
        if is_rare(not is_within(buffer, chunk.buffer_count)):
            return Text(<const char*>view, 0, 0)
        return within(chunk.buffers + buffer, read_once(&view.offset), length)
    if chunk.offsets.data:
        start = id_at(&chunk.offsets, row)
        return within(chunk.buffers, start, id_at(&chunk.offsets, row + 1) - start)
    length = chunk.width + max(chunk.stride, 0) * (chunk.rows - 1 - row)
    return Text(chunk.buffers.start + row * chunk.stride, chunk.width, length)


cdef inline const TextChunk* chunk_with(const Texts* texts, int64_t row) noexcept nogil:
    cdef const TextChunk* chunk = texts.chunks
    cdef int64_t count = texts.chunk_count
    while count > 1:
        if chunk[count // 2].first_row <= row:
            chunk += count // 2
        count -= count // 2
    return chunk


cdef inline Text text_at(const Texts* texts, int64_t row) noexcept nogil:
    cdef const TextChunk* chunk = chunk_with(texts, row)
    return text_in(chunk, row - chunk.first_row)


cdef class TextColumn:
    """Strings from a list of pairs: a chunk's offsets or views, and its buffers of bytes.

    For a NumPy array of strings, the pair is the array and no buffers.
    """

    cdef tuple owners
    cdef Texts texts

    def __init__(self, list chunks, cnp.ndarray nulls):
        buffer_count = sum([len(each[1]) + 1 for each in chunks])
        memory = new_scratch(len(chunks) * sizeof(TextChunk) + buffer_count * sizeof(Buffer))
        cdef TextChunk* chunk = <TextChunk*>aligned(memory)
        cdef Buffer* buffer = <Buffer*>(chunk + len(chunks))
        cdef cnp.ndarray index, data
        self.owners = memory, chunks, nulls
        self.texts = Texts(chunk, len(chunks), 0, <const uint8_t*>ids_of(nulls).data, 0)
        for index, buffers in chunks:
            memset(chunk, 0, sizeof(TextChunk))
            chunk.first_row = self.texts.size
            chunk.rows = len(index)
            chunk.buffers = buffer
            chunk.buffer_count = len(buffers)
            if index.dtype.kind == "V":
                chunk.views = <const View*>cnp.PyArray_DATA(index)
            elif index.dtype.kind == "i":
                chunk.offsets = ids_of(index)
                chunk.rows -= 1
            else:
                chunk.width = cnp.PyArray_ITEMSIZE(index)
                chunk.stride = cnp.PyArray_STRIDE(index, 0)
                self.texts.swap = 3 if index.dtype.kind == "U" else 0
            for data in buffers or [index]:
                buffer[0] = Buffer(cnp.PyArray_BYTES(data), cnp.PyArray_NBYTES(data))
                buffer += 1
            self.texts.size += chunk.rows
            chunk += 1

    def __len__(self):
        return self.texts.size

    def decode(self, const int64_t[::1] rows, bint is_binary):
        """Return some of Arrow's strings as Python objects."""
        cdef cnp.ndarray decoded = np.empty(len(rows), object)
        cdef object[::1] objects = decoded
        cdef Text text
        cdef int64_t k
        for k in range(len(rows)):
            text = text_at(&self.texts, rows[k])
            if is_binary:
                objects[k] = PyBytes_FromStringAndSize(text.start, text.length)
            else:
                objects[k] = PyUnicode_DecodeUTF8(text.start, text.length, NULL)
        return decoded

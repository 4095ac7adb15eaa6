# NumPy arrays as plain structs, which tasks can read without the GIL.

ctypedef fused id_t:
    int32_t
    int64_t

ctypedef fused item_t:
    uint8_t
    uint16_t
    uint32_t
    uint64_t

ctypedef fused real_t:
    float
    double


cdef enum:
    # An output larger than this would not stay in the cache, so its stores bypass the cache.
    STREAMED_BYTES = 16 * 1024 * 1024
    # In place of `core_cache_bytes`, for the choices that can change the last bits of a result.
    NEAR_TABLE_BYTES = 512 * 1024
    # A core that fetches past its own scratch memory would take lines from the next thread's.
    BYTES_BETWEEN_THREADS = 2048
    # Loops that store where ids point read this many ids first, into registers. A load may wait
    # for the addresses of all earlier stores, so taking one id at a time is five times slower.
    BATCH = 8


cdef struct Block:
    char* data  # null for an array that was not given
    int64_t outer
    int64_t rows
    int64_t width
    # Strides in bytes. An axis of length 1 has a stride of 0, so it broadcasts.
    int64_t outer_stride
    int64_t row_stride
    int64_t column_stride
    int64_t item_size
    Type type


cdef struct Ids:
    const void* data  # null stands for 0, 1, 2, ...
    int64_t size
    bint is_wide


cdef struct Runs:
    const int64_t* offsets  # null if every segment has `length` slots
    int64_t length
    int64_t segments
    Ids members
    Ids rows


cdef Type type_of(cnp.ndarray array) noexcept:
    cdef int number = cnp.PyArray_TYPE(array)
    cdef int64_t size = cnp.PyArray_ITEMSIZE(array)
    if cnp.PyTypeNum_ISUSERDEF(number):
        return BFLOAT16  # the only such dtype that is computed in
    if cnp.PyTypeNum_ISFLOAT(number):
        return FLOAT16 if size == 2 else FLOAT32 if size == 4 else FLOAT64
    if cnp.PyTypeNum_ISCOMPLEX(number):
        return COMPLEX64 if size == 8 else COMPLEX128
    cdef Type signed_type = INT8 if size == 1 else INT16 if size == 2 else INT64
    if size == 4:
        signed_type = INT32
    return signed_type if cnp.PyTypeNum_ISSIGNED(number) else <Type>(signed_type + 1)


cdef inline bint is_integer(Type type) noexcept nogil:
    return type <= UINT64


cdef inline bint is_unsigned(Type type) noexcept nogil:
    return is_integer(type) and <int>type % 2


cdef Block block_of(cnp.ndarray array) noexcept:
    """Describe an array as (outer, rows, inner). A matrix has outer = 1; a vector, inner = 1."""
    cdef Block block
    memset(&block, 0, sizeof(block))
    if array is None:
        return block
    cdef int rank = cnp.PyArray_NDIM(array)
    cdef int rows_axis = rank == 3
    block.data = cnp.PyArray_BYTES(array)
    block.outer = cnp.PyArray_DIM(array, 0) if rank == 3 else 1
    block.rows = cnp.PyArray_DIM(array, rows_axis)
    block.width = cnp.PyArray_DIM(array, rank - 1) if rank > 1 else 1
    block.outer_stride = cnp.PyArray_STRIDE(array, 0) if block.outer > 1 else 0
    block.row_stride = cnp.PyArray_STRIDE(array, rows_axis) if block.rows > 1 else 0
    block.column_stride = cnp.PyArray_STRIDE(array, rank - 1) if block.width > 1 else 0
    block.item_size = cnp.PyArray_ITEMSIZE(array)
    block.type = type_of(array)
    return block


cdef inline char* element(
    const Block* block, int64_t outer, int64_t row, int64_t column
) noexcept nogil:
    cdef char* first_row = block.data + outer * block.outer_stride
    return first_row + row * block.row_stride + column * block.column_stride


cdef inline bint has_contiguous_rows(const Block* block) noexcept nogil:
    return block.width <= 1 or block.column_stride == block.item_size


cdef inline const char* end_of(const Block* block) noexcept nogil:
    """The address just past the block's highest element."""
    cdef char* last = element(
        block,
        block.outer - 1 if block.outer_stride > 0 else 0,
        block.rows - 1 if block.row_stride > 0 else 0,
        block.width - 1 if block.column_stride > 0 else 0,
    )
    return last + block.item_size


cdef inline void swap_outer_and_inner(Block* block) noexcept nogil:
    block.outer, block.width = block.width, block.outer
    block.outer_stride, block.column_stride = block.column_stride, block.outer_stride


cdef inline bint can_stack_outers(const Block* block) noexcept nogil:
    return block.rows == 1 or block.outer_stride == block.rows * block.row_stride


cdef inline void stack_outers(Block* block) noexcept nogil:
    """Treat the rows of all outer slices as the rows of a single slice."""
    if block.rows == 1:
        block.row_stride = block.outer_stride
    block.rows *= block.outer
    block.outer = 1
    block.outer_stride = 0


cdef inline double bytes_of(const Block* block, int64_t rows) noexcept nogil:
    return <double>block.outer * rows * block.width * block.item_size


cdef inline void prefetch_row(const char* row, int64_t row_bytes) noexcept nogil:
    prefetch_span(row, min(row_bytes, 512))
    if row_bytes > 8:
        prefetch(row + row_bytes - 1)


cdef Ids ids_of(cnp.ndarray array) noexcept:
    if array is None:
        return Ids(NULL, 0, False)
    return Ids(cnp.PyArray_DATA(array), cnp.PyArray_SIZE(array), cnp.PyArray_ITEMSIZE(array) == 8)


cdef inline int64_t id_at(const Ids* ids, int64_t position) noexcept nogil:
    if ids.is_wide:
        return read_once(<const int64_t*>ids.data + position)
    if ids.data:
        return read_once(<const int32_t*>ids.data + position)
    return position


cdef inline char* aligned(cnp.ndarray scratch) noexcept:
    cdef char* start = cnp.PyArray_BYTES(scratch)
    return start + (-<uintptr_t>start) % 64


cdef Runs runs_of(tuple runs, int64_t rows) noexcept:
    cdef cnp.ndarray offsets = runs[0]
    if offsets is None:
        return Runs(NULL, rows, 1, ids_of(runs[1]), ids_of(runs[2]))
    cdef const int64_t* bounds = <const int64_t*>cnp.PyArray_DATA(offsets)
    return Runs(bounds, 0, cnp.PyArray_SIZE(offsets) - 1, ids_of(runs[1]), ids_of(runs[2]))


cdef inline int64_t run_start(const Runs* runs, int64_t segment) noexcept nogil:
    return runs.offsets[segment] if runs.offsets else segment * runs.length


cdef inline int64_t run_length(const Runs* runs, int64_t segment) noexcept nogil:
    return runs.offsets[segment + 1] - runs.offsets[segment] if runs.offsets else runs.length


cdef inline double id_bytes(const Ids* ids) noexcept nogil:
    return <double>ids.size * (8 if ids.is_wide else 4)

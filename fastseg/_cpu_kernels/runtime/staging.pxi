# Moving tiles of any layout and dtype to and from contiguous buffers of a working type.
#
# `spread`, the scans and cross-entropy compute on such buffers alone, so each is compiled for two
# or three types rather than for every dtype and layout.

ctypedef fused work_t:
    float
    double
    int64_t

ctypedef fused stored_float_t:
    float16
    bfloat16
    float
    double

ctypedef fused stored_t:
    int8_t
    uint8_t
    int16_t
    uint16_t
    int32_t
    uint32_t
    int64_t
    float16
    bfloat16
    float
    double

cdef enum:
    TILE_ITEMS = 1024
    # Vector loops may run this far past the end of a buffer's values.
    BUFFER_ITEMS = TILE_ITEMS + 16
    MOST_TILE_MEMBERS = 256
    ITEMS_PER_TASK = 16384


cdef struct Tile:
    int64_t outer
    int64_t first_column
    int64_t width
    int64_t count


cdef struct TileRows:
    int64_t first  # the first of consecutive rows, used if `listed` is null
    const int64_t* listed


cdef inline bint is_type_of(Type stored, const work_t* _buffer) noexcept nogil:
    if work_t is float:
        return stored == FLOAT32
    elif work_t is double:
        return stored == FLOAT64
    else:
        return stored == INT64 or stored == UINT64


cdef inline void widen_from(const stored_t* source, work_t* to, int64_t count) noexcept nogil:
    cdef Converter[stored_t, work_t] converter
    cdef int64_t k = 0
    while k + converter.lanes() <= count:
        converter.widen(source + k, to + k)
        k += converter.lanes()
    while k < count:
        converter.widen_one(source + k, to + k)
        k += 1


cdef inline void narrow_to(const real_t* source, stored_float_t* to, int64_t count) noexcept nogil:
    cdef Converter[stored_float_t, real_t] converter
    cdef int64_t k = 0
    while k + converter.lanes() <= count:
        converter.narrow(source + k, to + k)
        k += converter.lanes()
    while k < count:
        converter.narrow_one(source + k, to + k)
        k += 1


cdef inline void cut_to(const int64_t* source, item_t* to, int64_t count) noexcept nogil:
    cdef int64_t k
    for k in range(count):
        to[k] = <item_t>source[k]


cdef void widen(const char* source, Type stored, work_t* to, int64_t count) noexcept nogil:
    if is_type_of(stored, to):
        memcpy(to, source, count * sizeof(work_t))
    elif work_t is int64_t:
        if stored == INT8:
            widen_from(<const int8_t*>source, to, count)
        elif stored == UINT8:
            widen_from(<const uint8_t*>source, to, count)
        elif stored == INT16:
            widen_from(<const int16_t*>source, to, count)
        elif stored == UINT16:
            widen_from(<const uint16_t*>source, to, count)
        elif stored == INT32:
            widen_from(<const int32_t*>source, to, count)
        else:
            widen_from(<const uint32_t*>source, to, count)
    elif stored == FLOAT16:
        widen_from(<const float16*>source, to, count)
    elif stored == BFLOAT16:
        widen_from(<const bfloat16*>source, to, count)
    elif stored == FLOAT32:
        widen_from(<const float*>source, to, count)
    else:
        widen_from(<const double*>source, to, count)


cdef void narrow(const work_t* source, char* to, Type stored, int64_t count) noexcept nogil:
    if work_t is int64_t:
        if stored == INT8 or stored == UINT8:
            cut_to(source, <uint8_t*>to, count)
        elif stored == INT16 or stored == UINT16:
            cut_to(source, <uint16_t*>to, count)
        elif stored == INT32 or stored == UINT32:
            cut_to(source, <uint32_t*>to, count)
        else:
            cut_to(source, <uint64_t*>to, count)
    elif stored == FLOAT16:
        narrow_to(source, <float16*>to, count)
    elif stored == BFLOAT16:
        narrow_to(source, <bfloat16*>to, count)
    elif stored == FLOAT32:
        narrow_to(source, <float*>to, count)
    else:
        narrow_to(source, <double*>to, count)


cdef inline int64_t row_at(TileRows rows, int64_t k) noexcept nogil:
    return rows.listed[k] if rows.listed else rows.first + k


cdef inline void list_ids(
    const id_t* ids, int64_t count, int64_t limit, int64_t* listed
) noexcept nogil:
    """The copy is checked, since another thread may be changing the ids."""
    cdef int64_t k
    for k in range(count):
        listed[k] = ids[k]
    for k in range(count):
        listed[k] &= -<int64_t>is_within(listed[k], limit)


cdef TileRows list_rows(
    const Ids* ids, int64_t first, int64_t count, int64_t limit, int64_t* listed
) noexcept nogil:
    if not ids.data:
        return TileRows(first, NULL)
    if ids.is_wide:
        list_ids(<const int64_t*>ids.data + first, count, limit, listed)
    else:
        list_ids(<const int32_t*>ids.data + first, count, limit, listed)
    return TileRows(0, listed)


cdef inline char* packed_tile(const Block* block, const Tile* tile, TileRows rows) noexcept nogil:
    """The tile's address if it is contiguous in the block, and null otherwise."""
    if tile.width > 1 and block.column_stride != block.item_size:
        return NULL
    if tile.count > 1 and (rows.listed or block.row_stride != tile.width * block.item_size):
        return NULL
    return element(block, tile.outer, row_at(rows, 0), tile.first_column)


cdef inline void exchange_items(
    const Block* block, const Tile* tile, TileRows rows, item_t* packed, bint is_reading
) noexcept nogil:
    cdef char* origin = element(block, tile.outer, 0, tile.first_column)
    cdef int64_t row_stride = block.row_stride
    cdef int64_t column_stride = block.column_stride
    cdef int64_t width = tile.width
    cdef int64_t count = tile.count
    cdef item_t* item
    cdef item_t value
    cdef int64_t k, column
    if is_reading and width == 1:
        for k in range(count):
            packed[k] = (<item_t*>(origin + row_at(rows, k) * row_stride))[0]
    elif is_reading and not column_stride:
        for k in range(count):
            value = (<item_t*>(origin + row_at(rows, k) * row_stride))[0]
            for column in range(width):
                packed[k * width + column] = value
    else:
        for k in range(count):
            for column in range(width):
                item = <item_t*>(origin + row_at(rows, k) * row_stride + column * column_stride)
                if is_reading:
                    packed[k * width + column] = item[0]
                else:
                    item[0] = packed[k * width + column]


cdef void exchange(
    const Block* block, const Tile* tile, TileRows rows, char* packed, bint is_reading
) noexcept nogil:
    """Copy a tile out of the block, or into it, with no conversion."""
    cdef char* origin = element(block, tile.outer, 0, tile.first_column)
    cdef int64_t row_bytes = tile.width * block.item_size
    cdef int64_t row_stride = block.row_stride
    cdef int64_t count = tile.count
    cdef int64_t k
    if tile.width > 1 and block.column_stride == block.item_size:
        for k in range(count):
            if is_reading:
                copy_bytes(packed + k * row_bytes, origin + row_at(rows, k) * row_stride, row_bytes)
            else:
                copy_bytes(origin + row_at(rows, k) * row_stride, packed + k * row_bytes, row_bytes)
    elif block.item_size == 8:
        exchange_items(block, tile, rows, <uint64_t*>packed, is_reading)
    elif block.item_size == 4:
        exchange_items(block, tile, rows, <uint32_t*>packed, is_reading)
    elif block.item_size == 2:
        exchange_items(block, tile, rows, <uint16_t*>packed, is_reading)
    else:
        exchange_items(block, tile, rows, <uint8_t*>packed, is_reading)


cdef void prefetch_tile(const Block* block, const Tile* tile, TileRows rows) noexcept nogil:
    cdef int64_t k
    if not (block.data and rows.listed):
        return
    cdef const char* origin = element(block, tile.outer, 0, tile.first_column)
    cdef int64_t row_bytes = tile.width * block.item_size if block.column_stride > 0 else 1
    for k in range(tile.count):
        prefetch_row(origin + rows.listed[k] * block.row_stride, row_bytes)


cdef void read_tile(
    const Block* block, const Tile* tile, TileRows rows, work_t* buffer
) noexcept nogil:
    cdef const char* packed = packed_tile(block, tile, rows)
    cdef uint64_t stored[TILE_ITEMS]
    if packed:
        widen(packed, block.type, buffer, tile.count * tile.width)
    elif is_type_of(block.type, buffer):
        exchange(block, tile, rows, <char*>buffer, True)
    else:
        exchange(block, tile, rows, <char*>stored, True)
        widen(<char*>stored, block.type, buffer, tile.count * tile.width)


cdef void write_tile(
    const Block* block, const Tile* tile, TileRows rows, const work_t* buffer, bint streams
) noexcept nogil:
    cdef char* packed = packed_tile(block, tile, rows)
    cdef uint64_t stored[TILE_ITEMS]
    if packed and is_type_of(block.type, buffer):
        move_bytes(packed, <const char*>buffer, tile.count * tile.width * sizeof(work_t), streams)
    elif packed:
        narrow(buffer, packed, block.type, tile.count * tile.width)
    elif is_type_of(block.type, buffer):
        exchange(block, tile, rows, <char*>buffer, False)
    else:
        narrow(buffer, <char*>stored, block.type, tile.count * tile.width)
        exchange(block, tile, rows, <char*>stored, False)


cdef inline bint has_whole_vectors(const Tile* tile, const work_t* _buffer) noexcept nogil:
    return tile.count * tile.width * sizeof(work_t) % VECTOR_BYTES == 0


cdef inline work_t* tile_in_place(
    const Block* block, const Tile* tile, TileRows rows, bint is_safe, work_t* buffer
) noexcept nogil:
    """The tile's own memory, or else `buffer`. `is_safe` says that no loop will run out of it."""
    cdef char* packed = packed_tile(block, tile, rows)
    return <work_t*>packed if is_safe and packed and is_type_of(block.type, buffer) else buffer


cdef inline const work_t* view_tile(
    const Block* block, const Tile* tile, TileRows rows, bint is_safe, work_t* buffer
) noexcept nogil:
    cdef work_t* values = tile_in_place(block, tile, rows, is_safe, buffer)
    if values == buffer:
        read_tile(block, tile, rows, buffer)
    return values


cdef inline void fill(real_t* values, int64_t count, real_t value) noexcept nogil:
    cdef int64_t k
    for k in range(count):
        values[k] = value

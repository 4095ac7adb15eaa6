# What both ways to compute moments share: the arguments, reading members and writing results.

cdef extern from "moments/moments.h" namespace "fastseg" nogil:
    enum:
        FIELDS
        CELLS_AHEAD

    cdef struct Statistic:
        bint is_weighted
        bint skipna
        bint is_root
        double ddof
        double empty

    cdef struct Members:
        const double* x
        const double* second
        int64_t count
        int64_t width

    void add_to_table(
        const Statistic& statistic, double* table, const int32_t* segments, Members members
    )
    void add_members(
        const Statistic& statistic, Members members, double* totals, int64_t stride, bint fresh
    )
    void merge_totals(
        const Statistic& statistic, double* totals, const double* other, int64_t width,
        int64_t stride,
    )
    void finish_totals(
        const Statistic& statistic, const double* totals, int64_t width, int64_t stride,
        double* values,
    )

cdef enum:
    MOST_COLUMNS = 64

FIELD_COUNT = FIELDS


cdef struct Source:
    Block block
    bint is_bool


cdef struct Job:
    Statistic statistic
    Source x
    Source second
    Block out
    bint writes_fields


cdef Job job_of(
    recipe, cnp.ndarray x, cnp.ndarray second, bint is_weighted, cnp.ndarray out
) except *:
    cdef Job job
    job.statistic.is_weighted = is_weighted
    job.statistic.skipna = recipe.skipna
    job.statistic.is_root = recipe.finish == ROOT
    job.statistic.ddof = recipe.ddof
    job.statistic.empty = float(recipe.empty[0])
    job.x = Source(block_of(x), cnp.PyArray_ISBOOL(x))
    job.second = Source(block_of(second), cnp.PyArray_ISBOOL(second))
    job.writes_fields = cnp.PyArray_NDIM(out) == 4
    job.out = block_of(out[..., 0] if job.writes_fields else out)
    return job


cdef void widen_integers(const char* source, Type stored, double* to, int64_t count) noexcept nogil:
    cdef int64_t k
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
    elif stored == UINT32:
        widen_from(<const uint32_t*>source, to, count)
    elif stored == INT64:
        widen_from(<const int64_t*>source, to, count)
    else:
        for k in range(count):
            to[k] = (<const uint64_t*>source)[k]


cdef void read_numbers(
    const Source* source, const Tile* tile, TileRows rows, double* buffer
) noexcept nogil:
    cdef const Block* block = &source.block
    cdef const char* packed = packed_tile(block, tile, rows)
    cdef int64_t items = tile.count * tile.width
    cdef uint64_t stored[TILE_ITEMS]
    cdef int64_t k
    if packed:
        prefetch_span(beyond(packed, items * block.item_size), items * block.item_size)
    if is_integer(block.type):
        if not packed:
            exchange(block, tile, rows, <char*>stored, True)
            packed = <const char*>stored
        widen_integers(packed, block.type, buffer, items)
    else:
        read_tile(block, tile, rows, buffer)
    if source.is_bool:
        for k in range(items):
            buffer[k] = buffer[k] != 0
    memset(buffer + items, 0, VECTOR_BYTES)


cdef void read_members(
    const Job* job, const Tile* tile, TileRows rows, TileRows members, double* x, double* second
) noexcept nogil:
    cdef Tile of_weights = Tile(tile.outer, 0, 1, tile.count)
    read_numbers(&job.x, tile, rows, x)
    if job.statistic.is_weighted:
        read_numbers(&job.second, &of_weights, members, second)
    else:
        read_numbers(&job.second, tile, rows, second)


cdef void write_totals(
    const Job* job, Tile tile, int64_t segment, const double* totals, int64_t stride
) noexcept nogil:
    cdef double values[MOST_COLUMNS]
    cdef double* fields
    cdef int64_t column, field
    if job.writes_fields:
        fields = <double*>element(&job.out, tile.outer, segment, tile.first_column)
        for column in range(tile.width):
            for field in range(FIELDS):
                fields[column * FIELDS + field] = totals[field * stride + column]
    else:
        tile.count = 1
        finish_totals(job.statistic, totals, tile.width, stride, values)
        write_tile(&job.out, &tile, TileRows(segment, NULL), <const double*>values, False)

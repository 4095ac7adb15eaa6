# What fold.pyx and the modules of loops both see: a job, and the table of loops that computes it.

cdef extern from "fold/loops/recipe.h" namespace "fastseg" nogil:
    ctypedef struct Recipe:
        Finish finish
        bint skipna
        bint reversed
        bint is_unsigned
        int64_t sign_bits
        double ddof
        Type out_type
        int64_t out_size

    ctypedef struct Destination:
        char* out
        char* side
        bint side_is_double
        const char* empty

    cppclass int128 "__int128":
        pass

include "fold/loops/window.pxi"

cdef enum:
    CELLS_AHEAD = 16
    MOST_IN_PLACE_BYTES = 128  # of a row
    SORTED_BATCH = 512
    LONG_RUN = ROWS_PER_BATCH >> 1
    MOST_WALKED_AT_ONCE = 32  # members: see walking.pxi
    MOST_GATHERED_ROW_BYTES = 96  # in a walk; `reduce` aligns the loads of longer rows
    HAS_MOVED = 1  # a bit of a mark: see partial_sums.pxi
    ONE_MEMBER = 256 // ROWS_PER_BATCH  # in a mark, which wraps after a batch


cdef struct Group:
    # Neighbouring segments, all of whose rows are in the window.
    const int64_t* offsets
    int64_t segments
    char* out


cdef struct Table:
    char* totals  # with room to read a whole vector from the last one
    int64_t segments
    int64_t row_bytes
    # Most tables have one of the next three, or none if no segment need be told from an empty one.
    int64_t* counts
    # ONE_MEMBER if a segment has members. An extreme marks only those whose first column may still
    # equal its start.
    uint8_t* marks
    int64_t count_at  # the bytes into each row at which a spare total counts its members
    char* partials  # or null; rows of half the size, with counts and marks: see partial_sums.pxi


cdef inline Table from_row(Table table, int64_t first) noexcept nogil:
    """The table as seen from one of its rows, or from one that lies before it."""
    table.totals = <char*>beyond(table.totals, first * table.row_bytes)
    if table.counts:
        table.counts = <int64_t*>beyond(table.counts, first * sizeof(int64_t))
    if table.marks:
        table.marks = <uint8_t*>beyond(table.marks, first)
    if table.partials:
        table.partials += first * table.row_bytes // 2
    return table


cdef inline void note_members(Table table, const int64_t* segments, int count) noexcept nogil:
    cdef int k
    if table.counts:
        for k in range(count):
            table.counts[unshared(segments[k])] += 1
    elif table.marks:
        for k in range(count):
            table.marks[segments[k]] = ONE_MEMBER


cdef struct Column:
    const char* cells  # of int32: each member's clean id or, in a wider table, its first cell
    int64_t cell_stride
    const char* values
    int64_t value_stride
    int64_t bytes_ahead  # of the values to fetch meanwhile
    int64_t size
    int64_t first_position
    bint has_positions  # whether each cell starts a record that ends with its position


cdef struct Place:
    # The start of a segment, which may be empty.
    int64_t member
    int64_t segment


cdef struct SortedBatch:
    # The members of some whole segments: see running.pxi. The lists have room for a last vector.
    Line _aligns_lists
    const char* rows[SORTED_BATCH + 16]
    int32_t segments[SORTED_BATCH + 16]  # numbered as in the table
    int32_t places[SORTED_BATCH + 16]  # of their rows, in bytes
    int32_t continues[SORTED_BATCH + 16]
    int64_t count
    int64_t middle  # the first member of a segment in the second half, or else `count`


ctypedef void (*Accumulate)(Window*, int64_t, int64_t, char*) noexcept nogil
ctypedef void (*SweepRows)(Window*, int64_t, int64_t, char*, bint) noexcept nogil
ctypedef int64_t (*WriteShort)(Window*, int64_t, int64_t) noexcept nogil
ctypedef int64_t (*WriteGroup)(const Window*, Group) noexcept nogil
ctypedef void (*Start)(char*, int64_t) noexcept nogil
ctypedef void (*Merge)(char*, const char*, int64_t) noexcept nogil
ctypedef void (*Write)(const Window*, Table, int64_t) noexcept nogil
ctypedef void (*Scatter)(Window*, int64_t, const int32_t*, int64_t, Table) noexcept nogil
ctypedef int64_t (*ScatterPacked)(
    const Window*, int64_t, const int32_t*, int64_t, int64_t, Table
) noexcept nogil
ctypedef void (*ScatterColumn)(const Recipe*, const Column*, const Table*) noexcept nogil
ctypedef void (*ScatterInPlace)(
    const FoldJob*, const int32_t*, const int32_t*, int64_t, Table
) noexcept nogil
ctypedef void (*ScatterRunning)(const FoldJob*, const SortedBatch*, char*, uint8_t*) noexcept nogil
ctypedef Place (*WalkRuns)(const Window*, const Ids*, Place, int64_t) noexcept nogil
ctypedef void (*FinishUnpadded)(const FoldJob*, Table, const char*, char*) noexcept nogil
ctypedef void (*Settle)(Table, char*, bint) noexcept nogil
ctypedef int64_t (*WritePartials)(const Window*, Table, int64_t, int64_t) noexcept nogil


cdef struct Loops:
    int64_t lanes
    int64_t most_lanes  # in a strip that takes a whole row
    int64_t usual_lanes  # in one of several
    int64_t neighbours
    int64_t total_size
    bint has_plain_result
    bint has_partials
    bint counts_members
    bint counts_in_lane
    Accumulate accumulate_rows
    Accumulate accumulate_packed_rows
    Accumulate accumulate_column
    Accumulate accumulate_members
    SweepRows sweep_rows
    WriteShort write_short_rows
    WriteGroup write_group_by_strips
    WriteGroup write_group_padded
    WriteShort write_short_neighbours
    WriteShort write_short_narrow_rows
    WriteShort write_short_packed_rows
    WriteShort write_short_gathered_rows
    WriteShort write_short_outcomes
    WriteShort write_short_columns
    WriteShort write_short_even_columns
    WriteShort write_short_members
    Start start
    Merge merge
    Write finish
    Scatter scatter_window
    ScatterPacked scatter_packed_rows
    ScatterColumn scatter_column
    ScatterInPlace scatter_in_place
    ScatterRunning scatter_running
    WalkRuns walk_runs
    FinishUnpadded finish_unpadded
    Settle settle
    WritePartials write_partials


# Each module of loops exports one of these, as the capsule `chooser`. It returns a table whose
# `lanes` is 0 if it has no loops for the job.
ctypedef Loops (*Chooser)(Fold fold, const FoldJob* job, int64_t members) noexcept nogil

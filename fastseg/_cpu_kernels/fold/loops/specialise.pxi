# What every module of loops starts with: the loops, and `loops_of`, which compiles them for a fold.
#
# These take most of the build's time, so there are several modules, which compile in parallel.

from cpython.pycapsule cimport PyCapsule_New

include "runtime/prelude.pxi"
include "fold/loops/interface.pxi"
include "fold/loops/accumulator.pxi"
include "fold/loops/fold_rows.pxi"
include "fold/loops/fold_groups.pxi"
include "fold/loops/fold_padded.pxi"
include "fold/loops/fold_packed.pxi"
include "fold/loops/fold_swept.pxi"
include "fold/loops/gathering.pxi"
include "fold/loops/fold_narrow.pxi"
include "fold/loops/fold_gathered.pxi"
include "fold/loops/fold_columns.pxi"
include "fold/loops/fold_totals.pxi"
include "fold/loops/scatter_columns.pxi"
include "fold/loops/partial_sums.pxi"
include "fold/loops/scatter_rows.pxi"
include "fold/loops/in_place.pxi"
include "fold/loops/running.pxi"
include "fold/loops/walking.pxi"

cdef extern from "fold/loops/specialise.h" nogil:
    Accumulate as_accumulate "SPECIALISED"(Lanes* kind, ...)
    WriteShort as_write_short "SPECIALISED"(Lanes* kind, ...)
    WriteShort as_write_plain "SPECIALISED_IF_PLAIN"(Lanes* kind, ...)
    Accumulate as_accumulate_direct "SPECIALISED_IF_DIRECT"(Lanes* kind, ...)
    Accumulate as_accumulate_packed "SPECIALISED_IF_PACKED"(Lanes* kind, ...)
    SweepRows as_sweep_rows "SPECIALISED_IF_DIRECT_PLAIN"(Lanes* kind, ...)
    WriteShort as_write_direct "SPECIALISED_IF_DIRECT_PLAIN"(Lanes* kind, ...)
    WriteShort as_write_packed "SPECIALISED_IF_PACKED"(Lanes* kind, ...)
    WriteShort as_write_gathered "SPECIALISED_IF_GATHERED"(Lanes* kind, ...)
    WriteShort as_write_quick "SPECIALISED_IF_QUICK"(Lanes* kind, ...)
    WriteGroup as_write_group "SPECIALISED_IF_PLAIN"(Lanes* kind, ...)
    WriteGroup as_write_padded "SPECIALISED_IF_PADDED"(Lanes* kind, ...)
    WriteShort as_write_outcomes "SPECIALISED_IF_OUTCOME"(Lanes* kind, ...)
    Start as_start "SPECIALISED"(Lanes* kind, ...)
    Merge as_merge "SPECIALISED"(Lanes* kind, ...)
    Write as_write "SPECIALISED"(Lanes* kind, ...)
    Scatter as_scatter "SPECIALISED_IF_SCATTERED"(Lanes* kind, ...)
    ScatterPacked as_scatter_packed "SPECIALISED_IF_SCATTERED_PACKED"(Lanes* kind, ...)
    ScatterColumn as_scatter_column "SPECIALISED_IF_SCATTERED_COLUMN"(Lanes* kind, ...)
    ScatterInPlace as_scatter_in_place "SPECIALISED_IF_IN_PLACE"(Lanes* kind, ...)
    ScatterRunning as_scatter_running "SPECIALISED_IF_IN_PLACE"(Lanes* kind, ...)
    WalkRuns as_walk_runs "SPECIALISED_IF_WALKED"(Lanes* kind, ...)
    FinishUnpadded as_finish_unpadded "SPECIALISED_IF_IN_PLACE"(Lanes* kind, ...)
    Settle as_settle "SPECIALISED_IF_PARTIAL"(Lanes* kind, ...)
    WritePartials as_write_partials "SPECIALISED_IF_PARTIAL"(Lanes* kind, ...)


cdef Loops loops_of(Lanes* kind) noexcept nogil:
    """The loops for an accumulator's type. The pointer is null: only its type is used."""
    cdef Loops loops
    loops.lanes = kind.lanes()
    loops.most_lanes = kind.longest_strip() * kind.lanes()
    loops.usual_lanes = kind.usual_strip() * kind.lanes()
    loops.neighbours = kind.neighbours()
    loops.total_size = kind.total_size()
    loops.has_plain_result = kind.has_plain_result()
    loops.has_partials = kind.has_partials()
    loops.counts_members = kind.counts_members()
    loops.counts_in_lane = kind.counts_in_lane()
    loops.accumulate_rows = as_accumulate(kind, accumulate_rows)
    loops.accumulate_packed_rows = as_accumulate_packed(kind, accumulate_packed_rows)
    loops.accumulate_column = as_accumulate_direct(kind, accumulate_column)
    loops.accumulate_members = as_accumulate(kind, accumulate_members)
    loops.sweep_rows = as_sweep_rows(kind, sweep_rows)
    loops.write_short_rows = as_write_plain(kind, write_short_rows)
    loops.write_short_narrow_rows = as_write_quick(kind, write_short_narrow_rows)
    loops.write_short_packed_rows = as_write_packed(kind, write_short_packed_rows)
    loops.write_short_gathered_rows = as_write_gathered(kind, write_short_gathered_rows)
    loops.write_short_outcomes = as_write_outcomes(kind, write_short_outcomes)
    loops.write_group_by_strips = as_write_group(kind, write_group_by_strips)
    loops.write_group_padded = as_write_padded(kind, write_group_padded)
    loops.write_short_neighbours = as_write_quick(kind, write_short_neighbours)
    loops.write_short_columns = as_write_direct(kind, write_short_columns)
    loops.write_short_even_columns = as_write_direct(kind, write_short_even_columns)
    loops.write_short_members = as_write_short(kind, write_short_members)
    loops.start = as_start(kind, start_totals)
    loops.merge = as_merge(kind, merge_totals)
    loops.finish = as_write(kind, finish_totals)
    loops.scatter_window = as_scatter(kind, scatter_window)
    loops.scatter_packed_rows = as_scatter_packed(kind, scatter_packed_rows)
    loops.scatter_column = as_scatter_column(kind, scatter_column)
    loops.scatter_in_place = as_scatter_in_place(kind, scatter_in_place)
    loops.scatter_running = as_scatter_running(kind, scatter_running)
    loops.walk_runs = as_walk_runs(kind, walk_runs)
    loops.finish_unpadded = as_finish_unpadded(kind, finish_unpadded)
    loops.settle = as_settle(kind, settle_partials)
    loops.write_partials = as_write_partials(kind, write_partials)
    return loops


cdef Loops no_loops() noexcept nogil:
    cdef Loops loops
    memset(&loops, 0, sizeof(loops))
    return loops


cdef object export_chooser(Chooser choose):
    return PyCapsule_New(<void*>choose, "fastseg.Chooser", NULL)

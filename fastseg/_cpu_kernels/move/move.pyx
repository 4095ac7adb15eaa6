"""The primitives that only move values: `take`, `stitch`, `partition` and `transpose`."""

include "runtime/prelude.pxi"
include "runtime/ids.pxi"
include "move/place.pxi"
include "move/partition.pxi"
include "move/partition_counts.pxi"
include "move/partition_moves.pxi"
include "move/transpose.pxi"

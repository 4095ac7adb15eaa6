"""The primitives that move rows without reading them: `take`, `stitch` and `partition`."""

include "runtime/prelude.pxi"
include "runtime/ids.pxi"
include "move/place.pxi"
include "move/partition.pxi"

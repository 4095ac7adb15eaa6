"""The primitives with one result per member: `spread`, `dot`, `cumsum` and `other_factors`."""

include "runtime/prelude.pxi"
include "simd/floats.pxi"
include "runtime/cuts.pxi"
include "runtime/staging.pxi"
include "members/spread.pxi"
include "members/scan.pxi"

"""The `cross_entropy` and `sparse_cross_entropy` primitives."""

include "runtime/prelude.pxi"
include "simd/floats.pxi"
include "runtime/staging.pxi"
include "loss/summaries.pxi"
include "loss/cross_entropy.pxi"
include "loss/few_classes.pxi"
include "loss/short_rows.pxi"

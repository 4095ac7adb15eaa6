"""The `reduce` and `scatter` primitives. They plan tasks, which call the loops of `loops/`.

There is no AVX-512 build of this module. On Ice Lake, even a struct that is copied with a 64-byte
vector slows AVX2's scattering loops by a quarter, for longer than a small call takes.
"""

include "runtime/prelude.pxi"
include "runtime/ids.pxi"
include "runtime/addresses.pxi"
include "runtime/buckets.pxi"
include "runtime/cuts.pxi"
include "runtime/offsets.pxi"
include "fold/loops/interface.pxi"
include "fold/loops/gathering.pxi"
include "fold/windows.pxi"
include "fold/heads.pxi"
include "fold/fold_choice.pxi"
include "fold/packing.pxi"
include "fold/reduce.pxi"
include "fold/reduce_choice.pxi"
include "fold/sorted_reduce.pxi"
include "fold/scatter.pxi"
include "fold/scatter_choice.pxi"
include "fold/filling.pxi"
include "fold/range_scatter.pxi"
include "fold/in_place_scatter.pxi"
include "fold/sorted_scatter.pxi"
include "fold/sorted_choice.pxi"
include "fold/far_scatter.pxi"

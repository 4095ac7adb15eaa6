"""The GPU backend: the primitives for CuPy arrays, as CUDA C that CuPy compiles on first use.

All work is queued on the current device and stream. The host waits for it only in `to_host`,
`id_range`, `copy_ids` and `partition`, and when it reads a fault flag.
"""

import cupy as xp

from ._cross_entropy import cross_entropy, sparse_cross_entropy
from ._device import contiguous, describe, empty, is_capturing, location, share, to_host
from ._ids import check_range, copy_ids, find_runs, id_range
from ._order import order
from ._place import partition, stitch, take
from ._positions import find_ends, shift_members
from ._reduce import reduce
from ._replay import run_or_replay
from ._runs import label_slots
from ._scan import other_factors, scan
from ._scatter import prefers_scatter, scatter
from ._sort import sort_members
from ._spread import dot, spread
from ._spread_to_rows import spread_to_rows

__all__ = [
    "check_range",
    "contiguous",
    "copy_ids",
    "cross_entropy",
    "describe",
    "dot",
    "empty",
    "find_ends",
    "find_runs",
    "id_range",
    "is_capturing",
    "label_slots",
    "location",
    "order",
    "other_factors",
    "partition",
    "prefers_scatter",
    "reduce",
    "run_or_replay",
    "scan",
    "scatter",
    "share",
    "shift_members",
    "sort_members",
    "sparse_cross_entropy",
    "spread",
    "spread_to_rows",
    "stitch",
    "take",
    "to_host",
    "xp",
]

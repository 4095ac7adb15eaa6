"""Runs CuPy code, CUDA kernels included, on the CPU, and looks for what would go wrong on a GPU.

`cupy/` stands in for the part of CuPy that fastseg uses. Its `RawKernel` compiles CUDA source with
g++ and the headers in `native/`, on x86-64 Linux. These raise `KernelError`:

- a read or write of a guard page, a write beside an array, and a misaligned or out-of-bounds index;
- barriers and warp collectives that threads do not all reach;
- arguments that differ from the kernel's signature, and launches beyond CUDA's limits;
- memory of another device, freed memory, and memory that streams share with no order between them.

Races and reads of unwritten memory show as wrong values: threads and thread blocks run in a
shuffled order, and fresh global and shared memory is poisoned.

A kernel's switches (its integer macros) become variables, so that each source is compiled once.
It knows only the intrinsics in `native/cuda_shim.h`, and no inline PTX, dynamic shared memory or
`__device__` variables. Thread blocks cannot wait for each other. It keeps subnormals and uses the
host's `exp` and `log`, so bits can differ from a GPU's.
"""

import sys

from . import cupy
from .errors import KernelError
from .memory import reseed

__all__ = ["KernelError", "cupy", "install", "reseed"]


def install():
    """Make `import cupy` give the stand-in, and return it."""
    for name, module in list(sys.modules.items()):
        public_name = name.removeprefix(f"{__name__}.")
        if name.startswith(cupy.__name__) and "._" not in public_name:
            sys.modules[public_name] = module
    return cupy

"""How many threads the CPU kernels use, and what this installation runs on."""

from __future__ import annotations

import importlib.util
import sys

from fastseg._backend.cpu import SIMD_LEVEL, kernels
from fastseg._errors import InvalidArgumentError
from fastseg._inputs.arrays import as_integer
from fastseg._version import __version__

_MOST_THREADS = 1024


def set_num_threads(n: int) -> None:
    """Set the number of threads for CPU kernels in this process. No result depends on it.

    The default is ``OMP_NUM_THREADS`` if that is set, and else the number of cores that the process
    may use. A limit that threadpoolctl sets below OpenMP's first setting holds over both.

    Parameters
    ----------
    n : int
        From 1 to 1024.

    Examples
    --------
    >>> before = fastseg.get_num_threads()
    >>> fastseg.set_num_threads(1)
    >>> fastseg.get_num_threads()
    1
    >>> fastseg.set_num_threads(before)
    """
    threads = as_integer(n, "n")
    if not 1 <= threads <= _MOST_THREADS:
        raise InvalidArgumentError(
            f"the number of threads must be from 1 to {_MOST_THREADS}, but is {threads}"
        )
    kernels.choose_threads(threads)


def get_num_threads() -> int:
    """Return the number of threads that a large call on the CPU would use now.

    Returns
    -------
    int
        It is 1 in a build without OpenMP, and in a forked child, where OpenMP is not safe.

    Examples
    --------
    >>> fastseg.get_num_threads() >= 1
    True
    """
    return int(kernels.thread_limit())


def show_config() -> None:
    """Print the version, the SIMD level in use, OpenMP, the number of threads and the GPU.

    Examples
    --------
    >>> fastseg.show_config()  # doctest: +ELLIPSIS
    version: ...
    SIMD: ...
    OpenMP: ...
    threads: ...
    GPU: ...
    """
    openmp = kernels.openmp_version()
    print(f"version: {__version__}")
    print(f"SIMD: {SIMD_LEVEL}")
    print(f"OpenMP: {f'yes ({openmp})' if openmp else 'no'}")
    print(f"threads: {get_num_threads()}")
    print(f"GPU: {_describe_gpu()}")


def _describe_gpu() -> str:
    if "cupy" not in sys.modules and importlib.util.find_spec("cupy") is None:
        return "none (CuPy is not installed)"
    from fastseg import _gpu

    return _gpu.describe()

"""What this installation runs on."""

from __future__ import annotations

import importlib
import importlib.util
import sys

from fastseg._backend.cpu import SIMD_LEVEL, kernels
from fastseg._settings import get_num_threads
from fastseg._version import __version__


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
    return str(importlib.import_module("fastseg._gpu").describe())

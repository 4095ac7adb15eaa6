"""The CPU backend: the kernels of `_cpu.pyx`, from the best build that this processor can run."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

LEVELS = ("baseline", "avx2", "avx512")


def _choose_level() -> str:
    cap = os.environ.get("FASTSEG_SIMD") or LEVELS[-1]
    if cap not in LEVELS:
        raise ValueError(f"FASTSEG_SIMD must be one of {', '.join(LEVELS)}, but is {cap!r}")
    best: int = importlib.import_module("fastseg._cpu_baseline").best_simd_level()
    return LEVELS[min(best, LEVELS.index(cap))]


SIMD_LEVEL = _choose_level()
kernels: Any = importlib.import_module(f"fastseg._cpu_{SIMD_LEVEL}")

xp = np
check_range = kernels.check_range
copy_ids = kernels.copy_ids
cross_entropy = kernels.cross_entropy
cumsum = kernels.cumsum
dot = kernels.dot
empty = kernels.empty
find_runs = kernels.find_runs
id_range = kernels.id_range
other_factors = kernels.other_factors
partition = kernels.partition
prefers_scatter = kernels.prefers_scatter
reduce = kernels.reduce
scatter = kernels.scatter
sort_members = kernels.sort_members
sparse_cross_entropy = kernels.sparse_cross_entropy
spread = kernels.spread
stitch = kernels.stitch
take = kernels.take


def to_host(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return array


def location() -> object:
    return "cpu"


def share(value: T) -> Callable[[], T]:
    return lambda: value

"""The CPU backend: the kernels of `_cpu_kernels/`, at this processor's best SIMD level."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from enum import IntEnum
from typing import Any, TypeVar

import numpy as np

from fastseg._backend.primitives import Derivative, Finish, Fold, Method, Rule, Scan, Statistic

T = TypeVar("T")

LEVELS = ("baseline", "avx2", "avx512")

# The runtime module: threads, memory and the record of paths, which all the kernels share.
kernels: Any = importlib.import_module("fastseg._cpu")


def _choose_level() -> str:
    cap = os.environ.get("FASTSEG_SIMD") or LEVELS[-1]
    if cap not in LEVELS:
        raise ValueError(f"FASTSEG_SIMD must be one of {', '.join(LEVELS)}, but is {cap!r}")
    best: int = kernels.best_simd_level()
    return LEVELS[min(best, LEVELS.index(cap))]


def _check_enum(ours: type[IntEnum], module: Any = kernels) -> None:
    """Make sure that the kernels give each name of an enum the number that Python gives it."""
    expected, compiled = (
        {name: int(value) for name, value in enum.__members__.items()}
        for enum in (ours, getattr(module, ours.__name__))
    )
    if expected != compiled:
        raise ImportError(
            f"{ours.__name__} is {expected} in primitives.py, but {compiled} in the compiled"
            " kernels: make the Cython enum agree, and rebuild"
        )


def _load(family: str, level: str | None = None) -> Any:
    return importlib.import_module(f"fastseg._cpu_kernels.{family}_{level or SIMD_LEVEL}")


for _enum in (Fold, Finish, Rule, Derivative):
    _check_enum(_enum)

SIMD_LEVEL = _choose_level()

xp = np
empty = kernels.empty
contiguous = np.ascontiguousarray

_group = _load("group")
can_compact = _group.can_compact
check_range = _group.check_range
compact = _group.compact
copy_ids = _group.copy_ids
find_runs = _group.find_runs
id_range = _group.id_range
runs_if_sorted = _group.runs_if_sorted
sort_members = _group.sort_members

_fold = _load("fold", "avx2" if SIMD_LEVEL == "avx512" else None)
_fold.load_loops(SIMD_LEVEL)
prefers_scatter = _fold.prefers_scatter
reduce = _fold.reduce
reduce_sorted = _fold.reduce_sorted
scatter = _fold.scatter
scatter_sorted = _fold.scatter_sorted

_members = _load("members")
dot = _members.dot
other_factors = _members.other_factors
plain_dot = _members.plain_dot
prefers_dot_by_runs = _members.prefers_dot_by_runs
prefers_scan_by_ids = _members.prefers_scan_by_ids
scan = _members.scan
scan_by_ids = _members.scan_by_ids
spread = _members.spread
spread_to_rows = _members.spread_to_rows

_order = _load("order")
find_ends = _order.find_ends
neighbours_by_ids = _order.neighbours_by_ids
order = _order.order
shift_members = _order.shift_members

_check_enum(Scan, _members)
_check_enum(Statistic, _order)
_check_enum(Method, _order)

_move = _load("move")
partition = _move.partition
stitch = _move.stitch
take = _move.take
transpose = _move.transpose

keys = _load("keys")
moments = _load("moments")

_loss = _load("loss")
cross_entropy = _loss.cross_entropy
sparse_cross_entropy = _loss.sparse_cross_entropy


def label_slots(offsets: np.ndarray[Any, Any], slots: int) -> np.ndarray[Any, Any]:
    segments = len(offsets) - 1
    ids = np.arange(segments, dtype=np.int32 if segments < 2**31 else np.int64)
    return np.repeat(ids, np.diff(offsets))


def to_host(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return array


def location() -> object:
    return "cpu"


def is_capturing() -> bool:
    return False


def share(value: T) -> Callable[[], T]:
    return lambda: value

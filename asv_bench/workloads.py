"""What is measured: the one definition that asv, the race and the sweep share.

A workload names an operation. Each module in `libraries` that can do it has a function of that
name, which takes the workload's inputs and options as keywords.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .inputs import Array, Ids, Spread, Values

K = 1_000
M = 1_000_000
MEBIBYTE = 2**20


@dataclass(frozen=True)
class Workload:
    """One call to measure."""

    family: str
    name: str
    operation: str
    inputs: dict[str, Values | Ids]
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return f"{self.family}: {self.name}"

    def scaled(self, scale: float) -> Workload:
        """Multiply the rows, and the segments with them unless those are few."""
        return replace(self, inputs={key: each.scaled(scale) for key, each in self.inputs.items()})

    def without_skew(self) -> Workload:
        inputs = {
            key: replace(each, spread="even") if isinstance(each, Ids) else each
            for key, each in self.inputs.items()
        }
        return replace(self, inputs=inputs)

    def make_inputs(self, xp: Any = np) -> dict[str, Array]:
        return {key: each.make(xp, seed) for seed, (key, each) in enumerate(self.inputs.items())}

    def keywords(self, arrays: dict[str, Array]) -> dict[str, Any]:
        """Return the arguments of a library's function for this operation."""
        ids = self.inputs.get("ids")
        return arrays | self.options | ({"segments": ids.limit} if isinstance(ids, Ids) else {})


def _count(number: int) -> str:
    for unit, suffix in ((M, "M"), (K, "k")):
        if number >= unit and number % unit == 0:
            return f"{number // unit}{suffix}"
    return str(number)


def _name(*parts: str) -> str:
    """Join a workload's traits, leaving out the usual ones."""
    return ", ".join(part for part in parts if part not in ("sum", "float32", "int32", "even", "C"))


def _rows(rows: int, width: int, dtype: str = "float32", **more: Any) -> Values:
    return Values((rows,) if width == 1 else (rows, width), dtype, **more)


def segment(
    family: str,
    rows: int,
    width: int,
    segments: int,
    reduction: str = "sum",
    *,
    dtype: str = "float32",
    spread: Spread = "even",
    id_dtype: str = "int32",
    order: str = "C",
    sort_ids: bool = False,
) -> Workload:
    """A "sorted" or "unsorted" segment reduction."""
    shape = f"{_count(rows)} x {width} into {_count(segments)}"
    ids = Ids(rows, segments, spread, sort_ids or family == "sorted", id_dtype, segments <= 100)
    return Workload(
        family,
        _name(reduction, shape, dtype, spread, id_dtype, order),
        f"{family}_segments",
        {"data": _rows(rows, width, dtype, order=order), "ids": ids},
        {"reduction": reduction},
    )


def sparse(
    rows: int,
    width: int,
    members: int,
    segments: int,
    reduction: str = "sum",
    *,
    dtype: str = "float32",
    spread: Spread = "even",
    id_dtype: str = "int32",
) -> Workload:
    """A gathered reduction; `spread` is that of the indices."""
    shape = f"table {_count(rows)} x {width}, {_count(members)} indices into {_count(segments)}"
    inputs = {
        "data": _rows(rows, width, dtype),
        "indices": Ids(members, rows, spread, dtype=id_dtype),
        "ids": Ids(members, segments, is_sorted=True, dtype=id_dtype),
    }
    name = _name(reduction, shape, dtype, spread, id_dtype)
    return Workload("sparse", name, "sparse_segments", inputs, {"reduction": reduction})


def partition(
    parts: int,
    width: int,
    dtype: str = "float32",
    *,
    size: int = 128 * MEBIBYTE,
    spread: Spread = "even",
    id_dtype: str = "int32",
) -> Workload:
    """A partition of `size` bytes."""
    rows = size // (width * np.dtype(dtype).itemsize)
    inputs = {
        "data": _rows(rows, width, dtype),
        "ids": Ids(rows, parts, spread, dtype=id_dtype, fixed_limit=True),
    }
    name = _name(f"{_count(parts)} parts", f"width {width}", dtype, spread, id_dtype)
    return Workload("partition", name, "partition", inputs)


def axes(
    reduction: str,
    shape: tuple[int, ...],
    axis: int | tuple[int, ...],
    *,
    dtype: str = "float32",
    order: str = "C",
) -> Workload:
    """An axis reduction."""
    name = _name(f"{reduction}, {' x '.join(map(_count, shape))}, axis {axis}", dtype, order)
    inputs = {"data": Values(shape, dtype, order=order)}
    return Workload("axis", name, "reduce_axes", inputs, {"reduction": reduction, "axis": axis})


def cross_entropy(*shape: int, dtype: str = "float32", backprop: bool = True) -> Workload:
    """A dense cross-entropy, whose labels do not sum to 1."""
    inputs = {"logits": Values(shape, dtype), "labels": Values(shape, dtype, low=0.0)}
    name = _name(" x ".join(map(_count, shape)), dtype)
    operation = "cross_entropy" if backprop else "cross_entropy_loss"
    return Workload("cross-entropy", name, operation, inputs)


def sparse_cross_entropy(batch: int, classes: int, dtype: str = "float32") -> Workload:
    """A cross-entropy with one label per row, and its backprop."""
    inputs = {
        "logits": Values((batch, classes), dtype),
        "labels": Ids(batch, classes, fixed_limit=True),
    }
    name = _name("sparse", f"{_count(batch)} x {_count(classes)}", dtype)
    return Workload("cross-entropy", name, "sparse_cross_entropy", inputs)


EDGES = 2 * M
NODES = 200 * K


def _weighted_gather(width: int) -> Workload:
    inputs = {
        "data": Values((NODES, width)),
        "indices": Ids(EDGES, NODES),
        "ids": Ids(EDGES, NODES, "skew", is_sorted=True),
        "weights": Values((EDGES,)),
    }
    return Workload("weighted gather", f"2M edges x {width}, skew", "weighted_gather", inputs)


def _softmax(heads: int, is_sorted: bool) -> Workload:
    inputs = {"data": Values((EDGES, heads)), "ids": Ids(EDGES, NODES, "skew", is_sorted)}
    name = f"2M {'sorted' if is_sorted else 'shuffled'} edges x {heads}, skew"
    return Workload("softmax", name, "segment_softmax", inputs)


def _gradient(reduction: str, width: int) -> Workload:
    inputs = {
        "data": Values((EDGES, width)),
        "ids": Ids(EDGES, NODES, "skew"),
        "cotangent": Values((EDGES if reduction == "softmax" else NODES, width)),
    }
    name = f"{reduction}, 2M shuffled edges x {width}, skew"
    return Workload("gradient", name, "forward_backward", inputs, {"reduction": reduction})


def _group_once(reduction: str, groups: int) -> Workload:
    inputs = {
        "data": Values((20 * M,), nan_share=0.05),
        "ids": Ids(20 * M, groups, fixed_limit=groups <= 100),
    }
    name = f"{reduction}, 20M x 1 into {_count(groups)}"
    return Workload("group once", name, "group_once", inputs, {"reduction": reduction})


def _in_groups(family: str, method: str, rows: int, width: int, groups: int) -> Workload:
    """An order statistic or a scan, from shuffled ids. Those that skip NaN are given some."""
    inputs = {
        "data": _rows(rows, width, "float64", nan_share=0.05 * (method in ("first", "ffill"))),
        "ids": Ids(rows, groups, fixed_limit=groups <= 100),
    }
    name = f"{method}, {_count(rows)} x {width} into {_count(groups)}"
    return Workload(family, name, "in_groups", inputs, {"method": method})


_IN_GROUPS = [
    _in_groups(family, method, rows, width, groups)
    for family, methods in (
        ("order", ("median", "topk", "nunique", "rank", "first")),
        ("scan", ("cumsum", "cummax", "ffill", "shift")),
    )
    for method in methods
    for rows, width, groups in ((10 * M, 1, 10), (10 * M, 1, M), (M, 16, 10), (2 * M, 16, M))
]

TABLE = [
    segment("sorted", 512, 512, 256),
    segment("sorted", 2048, 1215, 256),
    segment("sorted", 8192, 2048, 256, dtype="float64"),
    segment("sorted", 8192, 8192, 1024),
    segment("sorted", 20 * M, 1, M),
    segment("sorted", M, 64, 100 * K, "max", spread="skew"),
    segment("unsorted", 2048, 1215, 256),
    segment("unsorted", 8192, 2048, 256, dtype="float64"),
    segment("unsorted", M, 64, 100 * K),
    segment("unsorted", M, 64, 100 * K, "max", spread="skew"),
    segment("unsorted", 20 * M, 1, 100, "mean", dtype="float64"),
    segment("unsorted", 20 * M, 1, M),
    segment("unsorted", 100, 8, 10),
    sparse(M, 64, 500 * K, 10 * K),
    sparse(100 * K, 128, M, 100 * K, "mean", spread="skew"),
    partition(2, 1),
    partition(100, 1),
    partition(2, 256),
    partition(100, 256, "complex64"),
    axes("sum", (4096, 4096), 0),
    axes("sum", (4096, 4096), 1),
    axes("max", (4 * M, 4), 1),
    axes("mean", (4 * M, 4), 0),
    cross_entropy(16, 10 * K),
    cross_entropy(64, 10 * K),
    cross_entropy(64, 100 * K),
    _weighted_gather(64),
    _softmax(8, is_sorted=True),
    _softmax(8, is_sorted=False),
    _gradient("sum", 64),
    _gradient("mean", 64),
    _gradient("max", 64),
    _gradient("softmax", 8),
    *(_group_once(each, groups) for each in ("mean", "var", "argmax") for groups in (100, M)),
    *_IN_GROUPS,
]

# These two set the memory limit. Their input is far larger than any cache.
_STREAM = {"data": Values((128 * MEBIBYTE,))}
READ = Workload("bandwidth", "read", "read_all", _STREAM)
COPY = Workload("bandwidth", "copy", "copy_all", _STREAM)

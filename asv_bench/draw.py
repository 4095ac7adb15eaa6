"""Workloads of shapes that nobody chose. Every size is drawn log-uniformly, from a seed."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from . import workloads
from .inputs import Spread
from .workloads import Workload

PREFIX = "drawn "
WORKLOADS_PER_FAMILY = 8


class _Draw:
    """One workload's traits. Each method named for a family finishes the draw."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.values = self.size(2**16, 2**24)
        self.width = self.size(1, 512)
        self.rows = self.values // self.width
        self.dtype = "float64" if rng.random() < 1 / 3 else "float32"
        self.spread: Spread = "skew" if rng.random() < 0.3 else "even"
        self.reduction = str(rng.choice(["sum", "mean", "max"]))

    def size(self, least: int, most: int) -> int:
        return int(math.exp(self.rng.uniform(math.log(least), math.log(most + 1))))

    def sorted(self, family: str = "sorted") -> Workload:
        segments = max(self.rows // self.size(1, 2000), 1)
        options = {"dtype": self.dtype, "spread": self.spread}
        return workloads.segment(family, self.rows, self.width, segments, self.reduction, **options)

    def unsorted(self) -> Workload:
        return self.sorted("unsorted")

    def sparse(self) -> Workload:
        segments = max(self.rows // self.size(1, 200), 1)
        table = max(self.rows // self.size(1, 30), 1)
        reduction = str(self.rng.choice(["sum", "mean"]))
        options = {"dtype": self.dtype, "spread": self.spread}
        return workloads.sparse(table, self.width, self.rows, segments, reduction, **options)

    def partition(self) -> Workload:
        size = self.values * np.dtype(self.dtype).itemsize
        parts = self.size(2, 250)
        drawn = workloads.partition(parts, self.width, self.dtype, size=size, spread=self.spread)
        return replace(drawn, name=f"{self.rows} rows into {drawn.name}")

    def axis(self) -> Workload:
        shares = np.diff([0, *np.sort(self.rng.random(2)), 1])
        shape = tuple(max(round(self.values**share), 2) for share in shares)
        axis = [0, 1, 2, (0, 1), (0, 2), (1, 2)][self.rng.integers(6)]
        return workloads.axes(self.reduction, shape, axis, dtype=self.dtype)

    def cross_entropy(self) -> Workload:
        classes = self.size(2, 100_000)
        is_sparse = self.rng.random() < 0.5
        build = workloads.sparse_cross_entropy if is_sparse else workloads.cross_entropy
        return build(max(self.values // classes, 1), classes, dtype=self.dtype)


def draw(seed: int) -> list[Workload]:
    rng = np.random.default_rng(seed)
    families = ["sorted", "unsorted", "sparse", "partition", "axis", "cross_entropy"]
    drawn = [getattr(_Draw(rng), name)() for name in families for _ in range(WORKLOADS_PER_FAMILY)]
    return [replace(each, family=PREFIX + each.family) for each in drawn]

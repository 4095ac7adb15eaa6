"""Count what GPU calls cost, with no GPU, and fail if a count is over its budget."""

from __future__ import annotations

import importlib
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import fastseg
from fastseg._backend.primitives import Rule, Terms

from .sass import Program, disassemble
from .stub_driver import StubDriver

K = 1_000
M = 1_000_000
FLOATS_PER_WORD = 4

Call = Callable[[], Any]


class Count(NamedTuple):
    """One line of the table."""

    what: str
    case: str
    value: float
    budget: float


class Counter:
    """Each public method yields the counts of one kind. Arrays are never filled."""

    def __init__(self) -> None:
        self.driver = StubDriver()
        self.cupy = importlib.import_module("cupy")
        self.gpu = importlib.import_module("fastseg._gpu")

    def sums(self) -> Iterator[Count]:
        for case, width in (("rows of 64", 64), ("a column", 1)):
            fastseg.segment_sum(self._floats(M, width), self._ids(M), 10 * K)
            loads, instructions = self._program("fold_runs").inner_loop(r"LDG.*\.128")
            value = instructions / (FLOATS_PER_WORD * loads)
            yield Count("SASS instructions per float32 summed", case, value, 8)

    def spreads(self) -> Iterator[Count]:
        members, table = self._floats(1, M, 64), self._floats(1, 10 * K, 64)
        for case, rule, terms, data in (
            (
                "a weighted sum's gradient",
                Rule.SCALE,
                Terms(None, None, table, members[..., :1]),
                None,
            ),
            ("a maximum's gradient", Rule.MATCH, Terms(table, None, table), members),
            ("a variance's gradient", Rule.DEVIATION, Terms(table, table, table), members),
            ("softmax", Rule.SOFTMAX, Terms(table, None, table), members),
        ):
            self.gpu.spread(rule, terms, data, self._ids(M), None, members)
            stores, instructions = self._program("spread").whole(r"STG.*\.128")
            yield Count("SASS instructions per 16 bytes spread", case, instructions / stores, 60)

    def launches(self) -> Iterator[Count]:
        shapes = ((M, 64, 100 * K), (10 * M, 64, M), (20 * M, 1, M))
        # The second shape is sorted in three passes, which an H100 does sooner than two wider ones.
        budgets = {fastseg.segment_sum: (4, 4, 4), fastseg.unsorted_segment_sum: (10, 13, 10)}
        for function in budgets:
            for (rows, width, segments), budget in zip(shapes, budgets[function], strict=True):
                before = self.driver.launches
                function(self._floats(rows, width), self._ids(rows), segments)
                case = f"{function.__name__}, {rows} x {width} into {segments}"
                yield Count("launches", case, self.driver.launches - before, budget)

    def launches_of_methods(self) -> Iterator[Count]:
        groups = fastseg.Segments.from_ids(np.arange(10 * M) // 10)
        for method, budget in ((groups.median, 21), (groups.cummax, 7)):
            method(self._floats(10 * M))  # which uploads the ids
            before = self.driver.launches
            method(self._floats(10 * M))
            case = f"Segments.{method.__name__}, {10 * M} x 1 into {M}"
            yield Count("launches", case, self.driver.launches - before, budget)

    def downloads(self) -> Iterator[Count]:
        """The range of the ids is downloaded, which is a few words however many they are."""
        before = self.driver.downloaded_bytes
        fastseg.Segments.from_ids(self._ids(M), 10 * K).sum(self._floats(M, 8))
        copies = (self.driver.downloaded_bytes - before) / self._ids(M).nbytes
        yield Count("copies of the ids to the host", "building a Segments", round(copies, 3), 0)

    def host_times(self) -> Iterator[Count]:
        """The unit is one call of a CuPy ufunc, so that a slower processor changes nothing.

        Each budget is half of what release 0.1.0 took.
        """
        data, ids = self._floats(M, 64), self._ids(M)
        groups = fastseg.Segments.from_ids(np.arange(M) // 10)
        unit = partial(self.cupy.add, data, data)
        for case, call, budget in (
            ("reduce_sum", partial(fastseg.reduce_sum, data, 0), 8),
            ("Segments.sum", partial(groups.sum, data), 9),
            ("segment_sum", partial(fastseg.segment_sum, data, ids, 100 * K), 13),
            ("unsorted_segment_sum", partial(fastseg.unsorted_segment_sum, data, ids, 100 * K), 25),
        ):
            # The quickest of many short turns, which a busy machine hardly changes.
            turns = [[timeit.timeit(each, number=5) for each in (call, unit)] for _ in range(500)]
            ours, theirs = np.min(turns, axis=0) / 5
            yield Count(
                "host time, in CuPy calls",
                f"{case} ({ours * 1e6:.0f} us)",
                float(ours / theirs),
                budget,
            )

    def _floats(self, *shape: int) -> Any:
        return self.cupy.empty(shape, np.float32)

    def _ids(self, count: int) -> Any:
        return self.cupy.empty(count, np.int32)

    def _program(self, kernel: str) -> Program:
        return Program(disassemble(self.driver.cubins[kernel]))


def main() -> int:
    """Return 1 if any count is over its budget."""
    counter = Counter()
    kinds = (
        counter.sums,
        counter.spreads,
        counter.launches,
        counter.launches_of_methods,
        counter.downloads,
        counter.host_times,
    )
    counts = [count for kind in kinds for count in kind()]
    print(f"{'Counted, for sm_90':<40}{'':<52}{'Count':>6}{'Budget':>8}")
    for what, case, value, budget in counts:
        print(f"{what:<40}{case:<52}{value:6.3g}{budget:8}{'  OVER' * (value > budget)}")
    return int(any(count.value > count.budget for count in counts))


if __name__ == "__main__":
    raise SystemExit(main())

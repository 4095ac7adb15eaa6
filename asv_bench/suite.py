"""The asv suite. FASTSEG_BENCH_SCALE multiplies the rows of every input."""

from __future__ import annotations

import importlib.util
import os
import shutil
from abc import ABC, abstractmethod
from typing import Any

from . import series, workloads
from .devices import Cpu, Gpu, median_seconds
from .libraries import with_fastseg
from .traffic import count_traffic
from .workloads import Workload

# Each case costs a process, even to skip it, so GPU cases are only listed where they can run.
_HAS_GPU = shutil.which("nvidia-smi") and importlib.util.find_spec("cupy")
DEVICES = ["cpu", "gpu"] if _HAS_GPU else ["cpu"]

_TABLE = {each.title: each for each in workloads.TABLE}
_POINTS = {
    f"{each.name}: {label}": workload
    for each in series.SERIES
    for label, workload in each.points.items()
}


class Timed(ABC):
    """The time of one call. The last parameter is the device."""

    timeout = 300
    _ready_for: tuple[Any, ...] | None = None

    @abstractmethod
    def workload(self, *params: Any) -> Workload: ...

    def setup(self, *params: Any) -> None:
        if params == self._ready_for:  # asv sets up again before each sample
            return
        scale = float(os.environ.get("FASTSEG_BENCH_SCALE", "1"))
        self.case = self.workload(*params[:-1]).scaled(scale)
        self.device = Gpu() if params[-1] == "gpu" else Cpu()
        self.arrays = self.case.make_inputs(self.device.xp)
        operation = getattr(with_fastseg, self.case.operation)
        [(_, self.call)] = operation(**self.case.keywords(self.arrays))
        self.traffic = count_traffic(self.case, self.arrays, self.call(), self.device.xp)
        self.device.synchronize()
        self._ready_for = params

    def time_call(self, *params: Any) -> None:
        self.call()
        self.device.synchronize()


class Measured(Timed):
    """Also peak memory beyond the inputs, and GB/s of the bytes that the call must move."""

    def track_peak_extra_memory(self, *params: Any) -> float:
        return self.device.peak_extra_bytes(self.call)

    track_peak_extra_memory.unit = "bytes"

    def track_gigabytes_per_second(self, *params: Any) -> float:
        budget = min(0.2, self.traffic.moved / 1e8)
        return self.traffic.moved / median_seconds(self.device, self.call, budget) / 1e9

    track_gigabytes_per_second.unit = "GB/s"


class Table(Measured):
    """The workloads of the race."""

    param_names = ("workload", "device")
    params = (list(_TABLE), DEVICES)

    def workload(self, title: str) -> Workload:
        return _TABLE[title]


class TenfoldTable(Table):
    """The same with ten times the rows, to give a GPU enough work."""

    params = (Table.params[0], ["gpu"])

    def workload(self, title: str) -> Workload:
        return super().workload(title).scaled(10)


if not _HAS_GPU:
    del TenfoldTable


class SegmentSumGrid(Measured):
    """`segment_sum` and `unsorted_segment_sum`, both on sorted random ids."""

    param_names = ("family", "rows", "rows per segment", "width", "dtype", "device")
    params = (
        ["sorted", "unsorted"],
        [512, 2048, 8192],
        [2, 8, 32],
        [512, 2048, 8192, 1120, 1215, 1302, 1313, 1329, 1531, 1584, 1672, 1851, 1856],
        ["float32", "float64"],
        DEVICES,
    )

    def workload(self, family: str, rows: int, length: int, width: int, dtype: str) -> Workload:
        return workloads.segment(family, rows, width, rows // length, dtype=dtype, sort_ids=True)


class PartitionGrid(Measured):
    """`dynamic_partition` of 128 MB."""

    param_names = ("parts", "width", "dtype", "device")
    params = ([2, 100], [1, 256], ["float32", "float64", "complex64"], DEVICES)

    def workload(self, parts: int, width: int, dtype: str) -> Workload:
        return workloads.partition(parts, width, dtype)


class CrossEntropyGrid(Measured):
    """Cross-entropy with backprop."""

    param_names = ("labels", "batch", "classes", "device")
    params = (["dense", "sparse"], [16, 32, 64], [10_000, 30_000, 100_000], DEVICES)

    def workload(self, labels: str, batch: int, classes: int) -> Workload:
        build = workloads.cross_entropy if labels == "dense" else workloads.sparse_cross_entropy
        return build(batch, classes)


class CrossEntropyCorners(Timed):
    """A zero batch, whose rank has no fused backprop, and one class."""

    param_names = ("shape", "device")
    params = ([(0, 2, 4), (3, 1)], DEVICES)

    def workload(self, shape: tuple[int, ...]) -> Workload:
        return workloads.cross_entropy(*shape, backprop=len(shape) == 2)


class Sweep(Timed):
    """The points of the hunt for cliffs."""

    param_names = ("point", "device")
    params = (list(_POINTS), DEVICES)

    def workload(self, title: str) -> Workload:
        return _POINTS[title]

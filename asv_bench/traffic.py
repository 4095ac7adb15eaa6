"""The bytes that a call must move, and the memory that it may take."""

from __future__ import annotations

from typing import Any, NamedTuple

from .inputs import Array, Ids
from .workloads import Workload

# A ready `Segments` over sorted ids needs only its offsets.
_READY_OPERATIONS = ("weighted_gather", "segment_softmax", "forward_backward")


class Traffic(NamedTuple):
    """Sizes in bytes."""

    read: int
    written: int
    memory_bound: int

    @property
    def moved(self) -> int:
        return self.read + self.written


def outputs_of(result: Any) -> list[Array]:
    return list(result) if isinstance(result, list | tuple) else [result]


def count_traffic(workload: Workload, arrays: dict[str, Array], result: Any, xp: Any) -> Traffic:
    """Count each input and output once; of a gathered table, only the rows that are used."""
    sizes = {key: array.nbytes for key, array in arrays.items()}
    input_bytes = sum(sizes.values())
    if "indices" in arrays:
        used_rows = int(xp.count_nonzero(xp.bincount(arrays["indices"])))
        sizes["data"] = used_rows * arrays["data"][:1].nbytes
    if workload.operation in _READY_OPERATIONS and workload.inputs["ids"].is_sorted:
        del sizes["ids"]

    outputs = outputs_of(result)
    written = sum(output.nbytes for output in outputs)
    elements = sum(output.size for output in outputs)
    counts = [each.count for each in workload.inputs.values() if isinstance(each, Ids)]
    scratch = max(16 * max(counts, default=0) + 16 * elements + input_bytes // 10, 64_000_000)
    return Traffic(sum(sizes.values()), written, written + scratch)


def least_seconds(traffic: Traffic, read_rate: float, copy_rate: float) -> float:
    """Return the time at the memory limit; `copy_rate` counts bytes read plus bytes written."""
    copied = 2 * min(traffic.read, traffic.written)
    return copied / copy_rate + (traffic.moved - copied) / read_rate

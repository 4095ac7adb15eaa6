"""Repeat a call's launches without planning them again.

On a small input, the host takes longer to prepare the launches than the GPU takes to run them. But
the launches depend only on shapes, dtypes and alignments. So the second call of one kind is
recorded on a *tape*, and later ones write their own addresses into that and launch it.

A tape holds only allocations and fastseg's own launches: a call must do nothing else on the GPU.
"""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import cupy

from fastseg._backend.primitives import Array, Fault

from ._common import WIDEST_WORD
from ._device import empty, is_capturing, location
from ._faults import Flag, is_flag_address
from ._launch import PLANS_KEPT, Launch, ceil_div, new_struct, recording_launches

# A tape frees no scratch until its end. A call that allocates more is not bound by the host.
MOST_TAPED_BYTES = 60_000_000
# A tape knows addresses by their values, and no device's are below 2**32. This limit keeps counts
# and strides below that too.
MOST_INPUT_BYTES = 2**30
SCRATCH_ALIGNMENT = 256

Outcome = tuple[Sequence[Array], Fault]
"""A call's new contiguous arrays, and the fault that it must wait for."""


class _Region(NamedTuple):
    """Memory of a recorded call. On a replay, it lies `offset` bytes past address number `base`."""

    start: int
    size: int
    base: int
    offset: int = 0


class _Tape:
    """Its addresses are those of the inputs, the results, all the scratch, and then a `Fault`."""

    def __init__(
        self,
        inputs: Sequence[Array],
        outcome: Outcome,
        allocations: list[tuple[Any, int]],
        launches: list[Launch],
    ) -> None:
        results, fault = outcome
        self.results = [(result.shape, result.dtype) for result in results]
        arrays = (*inputs, *results)
        regions = [_Region(each.data.ptr, each.nbytes, base) for base, each in enumerate(arrays)]
        self.scratch_bytes = 0
        for memory, size in allocations:
            if all(memory.ptr != result.data.ptr for result in results):
                regions.append(_Region(memory.ptr, size, len(arrays), self.scratch_bytes))
                self.scratch_bytes += ceil_div(size, SCRATCH_ALIGNMENT) * SCRATCH_ALIGNMENT

        self.launches = []
        self.patches: list[tuple[memoryview, int, int, int]] = []
        self.checking_launches = 0
        for launcher, thread_blocks, fields in launches:
            pack_into, buffer, arguments = new_struct(len(fields))
            pack_into(buffer, 0, *fields)
            self.launches.append(launcher.bind(thread_blocks, arguments))
            words = memoryview(buffer).cast("q")
            self._patch_addresses(words, regions)
            if isinstance(fault, Flag):
                self._patch_faults(words, len(arrays) + 1)
                if fault.fields[0] in fields:
                    self.checking_launches = len(self.launches)

    def _patch_addresses(self, words: memoryview, regions: list[_Region]) -> None:
        """An address in no region is that of a `Segments` array, which does not move."""
        for place, word in enumerate(words):
            for start, size, base, offset in regions:
                if start <= word < start + size:
                    self.patches.append((words, place, base, offset + word - start))

    def _patch_faults(self, words: memoryview, base: int) -> None:
        """On a replay, all the kernels share one flag."""
        for place, word in enumerate(words):
            if is_flag_address(word):
                self.patches += [(words, place, base, 0), (words, place + 1, base + 1, 0)]

    def play(self, addresses: list[int]) -> Outcome:
        results = [empty(shape, dtype) for shape, dtype in self.results]
        scratch = cupy.cuda.alloc(self.scratch_bytes) if self.scratch_bytes else None
        for result in results:
            addresses.append(result.data.ptr)
        addresses.append(scratch.ptr if scratch else 0)
        if self.checking_launches:
            flag = Flag()
            addresses += flag.fields
        for words, place, base, offset in self.patches:
            words[place] = addresses[base] + offset
        fault: Fault = False
        for number, launch in enumerate(self.launches, 1):
            launch()
            if number == self.checking_launches:
                fault = flag.record()
        return results, fault


class _Plan:
    """What is known of one kind of call."""

    has_run = False
    is_too_large = False
    tape: _Tape | None = None

    def record(self, call: Callable[[], Outcome], inputs: Sequence[Array]) -> Outcome:
        allocate = cupy.cuda.get_allocator()
        allocations = []  # kept alive, so that no two have the same address

        def allocate_and_keep(size: int) -> Any:
            allocations.append((memory := allocate(size), size))
            if sum(size for _, size in allocations) > MOST_TAPED_BYTES:
                self.is_too_large = True
            if self.is_too_large:
                allocations.clear()
            return memory

        with cupy.cuda.using_allocator(allocate_and_keep), recording_launches() as launches:
            outcome = call()
        if not self.is_too_large:
            self.tape = _Tape(inputs, outcome, allocations, launches)
        return outcome


@functools.lru_cache(PLANS_KEPT)
def _plan(*_kind: Hashable) -> _Plan:
    return _Plan()


def _overlap(arrays: Sequence[Array]) -> bool:
    spans = sorted((each.data.ptr, each.data.ptr + each.nbytes) for each in arrays)
    return any(start < stop for (_, stop), (start, _) in itertools.pairwise(spans))


def run_or_replay(
    call: Callable[..., Outcome], inputs: tuple[Array, ...], options: tuple[Hashable, ...]
) -> Outcome:
    """Return `call(*options, *inputs)`, for contiguous inputs on the current device."""
    addresses = []
    # A replay writes to its tape, and assumes that the stream has waited for a `Segments`.
    kind = [threading.get_ident(), cupy.cuda.get_current_stream().ptr, location()]
    for array in inputs:
        addresses.append(address := array.data.ptr)
        kind += (array.shape, array.dtype, address % WIDEST_WORD)
    plan = _plan(call, options, *kind)
    if plan.tape:
        return plan.tape.play(addresses)
    if plan.is_too_large or is_capturing():
        return call(*options, *inputs)
    # The first call may build what a `Segments` keeps, and its shapes may never come again.
    if plan.has_run and not _overlap(inputs):
        return plan.record(functools.partial(call, *options, *inputs), inputs)
    outcome = call(*options, *inputs)
    plan.has_run = True
    plan.is_too_large |= any(array.nbytes > MOST_INPUT_BYTES for array in inputs)
    return outcome

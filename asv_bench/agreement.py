"""Whether two libraries computed the same thing."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .devices import Cpu, Gpu
from .inputs import Array

_SAMPLED_ELEMENTS = 2**15


class Sample(NamedTuple):
    """An output's elements: all of a small one, or those at fixed random places."""

    shape: tuple[int, ...]
    values: Array


def take_sample(output: Array, device: Cpu | Gpu) -> Sample:
    if output.size <= _SAMPLED_ELEMENTS:
        values = output.flatten()
    else:
        places = np.random.default_rng(0).integers(output.size, size=_SAMPLED_ELEMENTS)
        index = np.unravel_index(places, output.shape)
        values = output[tuple(map(device.xp.asarray, index))]
    return Sample(output.shape, device.to_host(values))


def _comparable(values: Array) -> Array:
    # Libraries fill an empty segment with 0, NaN, -inf or the lowest float. Treat these as equal,
    # so that no peer has to spend time converting them.
    values = values.astype(np.complex128)
    return np.where(abs(values) < 1e38, values, 0)


def find_difference(expected: list[Sample], actual: list[Sample]) -> str | None:
    """Describe the first difference beyond what summing in the data's precision explains."""
    if [each.shape for each in expected] != [each.shape for each in actual]:
        return "the outputs' shapes differ"
    for ours, theirs in zip(expected, actual, strict=True):
        dtype = ours.values.dtype
        tolerance = 0 if dtype.kind in "iu" else 0.1 if dtype.itemsize == 2 else 1e-3
        first, second = _comparable(ours.values), _comparable(theirs.values)
        typical = abs(first).sum() / max(1, first.size)
        wrong = np.flatnonzero(abs(first - second) > tolerance * (abs(first) + typical))
        if wrong.size:
            example = f"{theirs.values[wrong[0]]} for {ours.values[wrong[0]]}"
            return f"{wrong.size} of {first.size} sampled values differ, such as {example}"
    return None

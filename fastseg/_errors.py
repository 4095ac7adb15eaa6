"""The error type, warnings, and the limit on an array's size."""

from __future__ import annotations

import math
import sys
import warnings

MAX_BYTES = 2**63 - 1


class InvalidArgumentError(ValueError):
    """An argument has a bad value or shape. The message names the first bad position.

    Examples
    --------
    >>> fastseg.unsorted_segment_sum([1, 2], [0, 7], 2)
    Traceback (most recent call last):
    fastseg.InvalidArgumentError: segment_ids[1] = 7 is out of range [0, 2)
    """

    __module__ = "fastseg"


def warn(message: str) -> None:
    """Give a `UserWarning` that points at the line that called fastseg."""
    import traceback  # which NumPy does not load

    modules = [
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe())
    ]
    ours = [depth for depth, name in enumerate(modules) if name.startswith("fastseg.")]
    warnings.warn(message, stacklevel=ours[-1] + 2)


def overflows(shape: tuple[int, ...], itemsize: int) -> bool:
    """Whether no array can have this shape. As in NumPy, an extent of 0 excuses no other."""
    return math.prod(filter(None, shape)) * itemsize > MAX_BYTES


def check_size(shape: tuple[int, ...], itemsize: int) -> None:
    if overflows(shape, itemsize):
        raise InvalidArgumentError(
            f"Encountered overflow when multiplying the output's shape {shape} "
            f"by its item size {itemsize}"
        )

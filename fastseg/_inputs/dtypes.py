"""The dtypes that fastseg computes in, and the values they can hold."""

from __future__ import annotations

import cmath
import datetime
import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastseg._backend.primitives import DType

BOOL = np.dtype(np.bool_)
INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
UINT64 = np.dtype(np.uint64)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
COMPLEX128 = np.dtype(np.complex128)

NAMES = {
    "b": ("bool",),
    "i": ("int8", "int16", "int32", "int64"),
    "u": ("uint8", "uint16", "uint32", "uint64"),
    "f": ("float16", "bfloat16", "float32", "float64"),
    "c": ("complex64", "complex128"),
}
_TIME_NAMES = {"M": ("datetime64",), "m": ("timedelta64",)}

NAT = -(2**63)
"""NaT, as the int64 that it is stored as."""


def is_bfloat16(dtype: DType) -> bool:
    """Tell it by its name, since ml_dtypes is slow to import."""
    return dtype.type.__name__ == "bfloat16" and dtype.isnative


class _Kinds(dict[DType, str]):
    def __missing__(self, dtype: DType) -> str:
        if is_bfloat16(dtype):
            return self.setdefault(dtype, "f")
        return dtype.kind if dtype.kind in _TIME_NAMES else "?"


# "b", "i", "u", "f" or "c" for each dtype that kernels take, "M" or "m" for times, and "?" for any
# other. NumPy's own kinds would let longdouble in and keep bfloat16 out.
KINDS = _Kinds(
    {np.dtype(name): kind for kind in NAMES for name in NAMES[kind] if name != "bfloat16"}
)


def require_kind(dtype: DType, kinds: str, subject: str) -> str:
    """Return the dtype's kind, or refuse it if that is not one of `kinds`."""
    kind = KINDS[dtype]
    if kind not in kinds:
        accepted = ", ".join(name for each in kinds for name in (NAMES | _TIME_NAMES)[each])
        raise TypeError(f"{subject} does not take dtype {dtype}; it accepts {accepted}")
    return kind


def real_dtype(dtype: DType) -> DType:
    """The dtype of a complex dtype's parts; any other is itself."""
    if dtype.kind != "c":
        return dtype
    return FLOAT64 if dtype.itemsize == 16 else FLOAT32


def working_dtype(dtype: DType) -> DType:
    """The precision that kernels compute in for float or complex data."""
    return FLOAT64 if real_dtype(dtype) == FLOAT64 else FLOAT32


def widest_dtype(dtype: DType) -> DType:
    """The dtype in which partial sums and products are kept."""
    return {"b": INT64, "i": INT64, "u": UINT64, "f": FLOAT64, "c": COMPLEX128}[KINDS[dtype]]


def common_dtype(dtypes: Iterable[DType]) -> DType:
    """The dtype that holds them all. NumPy knows none for the two halves, which get float32."""
    distinct = set(dtypes)
    if len(distinct) == 1:
        return distinct.pop()
    return np.result_type(*(FLOAT32 if is_bfloat16(dtype) else dtype for dtype in distinct))


def largest_finite(dtype: DType) -> Any:
    """The greatest finite value of an integer or float dtype."""
    if is_bfloat16(dtype):
        return dtype.type(float.fromhex("0x1.fep127"))
    limits: Any = np.finfo if KINDS[dtype] == "f" else np.iinfo
    return limits(dtype).max


@functools.cache
def nearest_value(value: float, dtype: DType) -> np.ndarray[Any, Any]:
    """A one-value vector, shared by all callers, of a constant in the code.

    For integers, infinities become the limits and NaN becomes 0. For times, both become NaT.
    """
    # Aliases such as ulonglong, and dtypes with metadata, share this entry of the cache.
    dtype = np.dtype(dtype.name)
    if KINDS[dtype] in "fc" or math.isfinite(value):
        return np.array([value]).astype(dtype)
    if dtype.kind in "mM":
        return np.array([NAT]).astype(dtype)
    low, high = _integer_limits(dtype)
    return np.array([0 if math.isnan(value) else high if value > 0 else low], dtype)


def blank(dtype: DType) -> np.ndarray[Any, Any]:
    """A one-value vector: NaN for floats, NaT for times, None for objects, and otherwise zero."""
    if dtype.kind in "fcmMO" or is_bfloat16(dtype):
        return np.array([np.nan if dtype.kind in "fcV" else None], dtype)
    return np.zeros(1, dtype)


def held_value(number: Any, dtype: DType) -> np.ndarray[Any, Any] | None:
    """A one-value vector of the number, perhaps rounded. None if it would be wrapped or cut."""
    kind = KINDS[dtype]
    if number.imag and kind != "c":
        return None
    if kind in "biu":
        low, high = _integer_limits(dtype)
        fits = low <= number.real <= high and number.real == int(number.real)
        return np.array([int(number.real)], dtype) if fits else None
    try:
        wide = complex(number) if kind == "c" else float(number.real)
    except OverflowError:
        return None
    with np.errstate(all="ignore"):
        held = np.array([wide]).astype(dtype)
    return held if cmath.isfinite(held.item()) == cmath.isfinite(wide) else None


def as_time(value: Any, kind: str) -> Any:
    """A date ("M") in UTC or a duration ("m") as NumPy's scalar. Any other value becomes NaT."""
    scalar: Any = np.datetime64 if kind == "M" else np.timedelta64
    python: Any = datetime.date if kind == "M" else datetime.timedelta
    if not isinstance(value, (scalar, python)):
        return scalar("NaT", "D")
    if getattr(value, "tzinfo", None):
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    return value.to_numpy() if hasattr(value, "to_numpy") else scalar(value)


def _integer_limits(dtype: DType) -> tuple[int, int]:
    return (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)

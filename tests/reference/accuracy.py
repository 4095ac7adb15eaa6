"""What the reference expects of a result, and the comparison within the accuracy bounds."""

from typing import NamedTuple

import ml_dtypes
import numpy as np

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
DOUBLE_EPSILON = 2.0**-52


class Expected(NamedTuple):
    """A `value` in higher precision, and the `dtype` that the result must have.

    The result may be off by `slack` plus one unit in the last place. A slack of None asks for
    equality, and an infinite one marks an element that the contract leaves open.
    """

    value: np.ndarray
    dtype: np.dtype
    slack: np.ndarray | None = None

    def rearranged(self, move):
        """Reshape or transpose the value and its slack alike."""
        if self.slack is None:
            return Expected(move(self.value), self.dtype)
        slack = np.broadcast_to(self.slack, self.value.shape)
        return Expected(move(self.value), self.dtype, move(slack))


class InvalidError(Exception):
    """The call must raise InvalidArgumentError, with this phrase in its message."""


def kind(dtype):
    return "f" if dtype == BFLOAT16 else np.dtype(dtype).kind


def real_dtype(dtype):
    return np.zeros(0, dtype).real.dtype


def is_narrow(dtype):
    """Whether the bounds for 32 bits and fewer apply, rather than float64's usual rounding."""
    return kind(dtype) in "fc" and real_dtype(dtype).itemsize <= 4


def native(array):
    array = np.asarray(array)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def widen(array):
    """Convert to a float or complex dtype with more precision than the result's."""
    if array.dtype.kind == "c":
        return array.astype(np.complex128 if is_narrow(array.dtype) else np.clongdouble)
    return array.astype(np.float64 if is_narrow(array.dtype) else np.longdouble)


def sum_error(dtype, count):
    """The error allowed in a sum, as a share of its terms' magnitudes."""
    return 4e-6 if is_narrow(dtype) else (count + 2) * DOUBLE_EPSILON


def function_error(dtype, count):
    """The relative error allowed where exponentials or squares are summed."""
    return 1e-5 if is_narrow(dtype) else (count + 256) * DOUBLE_EPSILON


def floor_error(dtype):
    return 1e-7 if is_narrow(dtype) else DOUBLE_EPSILON


def last_place(value, dtype):
    info = ml_dtypes.finfo(real_dtype(dtype))
    _, exponent = np.frexp(np.maximum(np.abs(value), float(info.smallest_normal)))
    return np.ldexp(float(info.eps), exponent - 1)


def _within_bounds(result, expected):
    value = expected.value
    if kind(expected.dtype) in "mM":
        ticks = np.abs((result - value).astype(np.int64))
        near = (ticks <= (0 if expected.slack is None else expected.slack)) & ~np.isnat(result)
        return np.where(np.isnat(value), np.isnat(result), near)
    if expected.slack is None and kind(expected.dtype) not in "fc":
        return (result == value) | ((result != result) & (value != value))
    result = widen(result)
    if kind(expected.dtype) in "iu":
        return np.abs(result - value) <= expected.slack
    both_nan = np.isnan(result) & np.isnan(value)
    if expected.slack is None:
        return (result == value) | both_nan
    bound = expected.slack + last_place(value, expected.dtype)
    fine = (np.abs(result - value) <= bound) | (result == value) | both_nan
    largest = float(ml_dtypes.finfo(real_dtype(expected.dtype)).max)
    if kind(expected.dtype) == "c":
        # Complex arithmetic has many spellings of an infinity.
        overflows = np.maximum(np.abs(value.real), np.abs(value.imag)) + bound > largest
        fine |= ~np.isfinite(result) & (~np.isfinite(value) | overflows)
    else:
        fine |= np.isinf(result) & (np.sign(result) * value + bound > largest)
    return fine | np.isposinf(expected.slack)


def assert_close(result, expected):
    """Check a result, or a list or tuple of them, in dtype, shape and value."""
    if not isinstance(expected, Expected):
        assert type(result) is type(expected)
        for item, expected_item in zip(result, expected, strict=True):
            assert_close(item, expected_item)
        return
    result = np.asarray(result)
    assert result.dtype == expected.dtype, f"dtype {result.dtype}, expected {expected.dtype}"
    assert result.shape == np.shape(expected.value), (
        f"shape {result.shape}, expected {np.shape(expected.value)}"
    )
    with np.errstate(all="ignore"):
        wrong = ~np.asarray(_within_bounds(result, expected))
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0].tolist())
        slack = 0 if expected.slack is None else np.broadcast_to(expected.slack, wrong.shape)[at]
        raise AssertionError(
            f"{wrong.sum()} of {wrong.shape} {result.dtype} values are wrong; at {at}: "
            f"got {result[at]!r}, expected {np.asarray(expected.value)[at]} within {slack}"
        )

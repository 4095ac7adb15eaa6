"""Helpers for the reference's methods, which work on the members' rows along axis 0."""

import functools

import numpy as np

from tests.reference.accuracy import DOUBLE_EPSILON, Expected, is_narrow, kind, native

quietly = np.errstate(all="ignore")


def trailing(array, ndim):
    """Add axes at the end, so that `array` lines up with the leading axes of another."""
    return array.reshape(array.shape + (1,) * (ndim - array.ndim))


def summed_to(array, shape):
    """Undo the broadcasting of an array of `shape` that lines up with the leading axes."""
    padded = (*shape, *(1,) * (array.ndim - len(shape)))
    return array.sum(tuple(i for i, n in enumerate(padded) if n == 1)).reshape(shape)


def wider_float(*arrays):
    """The dtype of a result of several arrays."""
    dtypes = {float_dtype(each.dtype) for each in arrays}
    if len(dtypes) == 1:
        return dtypes.pop()
    return np.result_type(*(np.float32 if each.itemsize == 2 else each for each in dtypes))


def integer_total_dtype(dtype):
    return np.dtype(np.uint64 if dtype.kind == "u" else np.int64)


def float_dtype(dtype):
    return dtype if kind(dtype) in "fc" else np.dtype(np.float64)


def limits(dtype):
    if dtype.kind == "b":
        return False, True
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return -np.inf, np.inf


def is_missing(rows):
    return (rows != rows) | (rows.dtype == object and np.equal(rows, None))


def blank(dtype):
    missing = {"f": np.nan, "c": np.nan, "m": "NaT", "M": "NaT", "O": None}
    return missing.get(kind(dtype), np.zeros((), dtype))


def filled(expected, empty, fill_value, default=None):
    """`fill_value` where `empty`; failing that `default`, and failing that a blank."""
    default = blank(expected.dtype) if default is None else default
    fill = default if fill_value is None else fill_value
    is_zero = type(fill) is int and not fill  # which stands for any dtype's zero, such as ""
    fill = np.zeros((), expected.dtype) if is_zero else np.array(fill).astype(expected.dtype)
    value = np.where(empty, fill.astype(expected.value.dtype), expected.value)
    slack = None if expected.slack is None else np.where(empty, 0, expected.slack)
    return Expected(value, expected.dtype, slack)


def along_axis(method):
    """Give `method` the members' rows on axis 0, and move its result's rows back to `axis`."""

    @functools.wraps(method)
    @quietly
    def call(self, data, *args, axis=0, **options):
        rows = self.members(np.moveaxis(native(data), axis, 0))
        return method(self, rows, *args, **options).rearranged(lambda a: np.moveaxis(a, 0, axis))

    return call


def picked(rows, positions, fill_value=None, default=None):
    """The elements at `positions` of their own columns, and a fill where that is -1."""
    padded = np.concatenate([rows, np.zeros((1, *rows.shape[1:]), rows.dtype)])
    expected = Expected(np.take_along_axis(padded, positions, 0), rows.dtype)
    return filled(expected, positions < 0, fill_value, default)


def own_positions(rows):
    return np.broadcast_to(trailing(np.arange(len(rows)), rows.ndim), rows.shape)


def product_error(dtype, count):
    """The relative error of `count` multiplications in at least float32."""
    return count * (2.0**-23 if is_narrow(dtype) else DOUBLE_EPSILON) * (1 + (dtype.kind == "c"))

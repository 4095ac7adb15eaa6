"""The reference for `Segments`, on which the other reference functions are built."""

import numpy as np

from tests.reference import moments
from tests.reference.accuracy import (
    DOUBLE_EPSILON,
    Expected,
    floor_error,
    function_error,
    is_narrow,
    kind,
    native,
    real_dtype,
    sum_error,
    widen,
)
from tests.reference.order import Order
from tests.reference.rows import (
    along_axis,
    filled,
    float_dtype,
    integer_total_dtype,
    is_missing,
    limits,
    product_error,
    quietly,
    trailing,
    wider_float,
)
from tests.reference.scans import Scans


class Segments(Order, Scans):
    """Each method returns an `Expected`. Arguments are taken to be valid."""

    def __init__(self, ids, num_segments, indices=None):
        self.ids = np.asarray(ids).astype(np.int64)
        self.num_segments = int(num_segments)
        self.indices = None if indices is None else np.asarray(indices).astype(np.int64)
        self.kept = self.ids >= 0
        self.counts = np.bincount(self.ids[self.kept], minlength=self.num_segments)
        # NumPy sorts narrow integers much faster.
        narrow = np.maximum(self.ids, -1).astype(np.min_scalar_type(-1 - len(self.counts)))
        self.order = np.argsort(narrow, kind="stable")[np.count_nonzero(~self.kept) :]
        self.starts = np.cumsum(self.counts) - self.counts

    @classmethod
    def from_ids(cls, segment_ids, num_segments=None, *, indices=None):
        ids = np.asarray(segment_ids).astype(np.int64)
        return cls(ids, ids.max(initial=-1) + 1 if num_segments is None else num_segments, indices)

    @classmethod
    def from_lengths(cls, lengths, *, indices=None):
        lengths = np.asarray(lengths).astype(np.int64)
        return cls(np.repeat(np.arange(len(lengths)), lengths), len(lengths), indices)

    @classmethod
    def from_offsets(cls, offsets, *, indices=None):
        return cls.from_lengths(np.diff(offsets), indices=indices)

    def members(self, table):
        return table if self.indices is None else self._rows_at(table, self.indices)

    def fold(self, ufunc, rows, identity=0):
        result = np.full((self.num_segments, *rows.shape[1:]), identity, rows.dtype)
        used = self.counts > 0
        if used.any():
            ordered = rows.take(self.order, axis=0)
            result[used] = ufunc.reduceat(ordered, self.starts[used], dtype=rows.dtype)
        return result

    def total(self, rows):
        return self.fold(np.add, rows)

    def spread(self, values):
        return self._rows_at(values, self.ids)

    def _rows_at(self, table, positions):
        """Each member's row of a table, or zeros for a dropped one."""
        if self.kept.all():
            return table.take(positions, axis=0)
        rows = np.zeros((len(self.ids), *table.shape[1:]), table.dtype)
        rows[self.kept] = table.take(positions[self.kept], axis=0)
        return rows

    def present(self, rows, skipna):
        """Say which elements take part, and how many do in each segment."""
        if skipna and kind(rows.dtype) in "fcmMO":
            mask = ~is_missing(rows)
            return mask, self.total(mask.astype(np.int64))
        shape = (self.num_segments, *rows.shape[1:])
        return np.ones(rows.shape, bool), np.broadcast_to(trailing(self.counts, rows.ndim), shape)

    def exact_total(self, rows):
        """Sum integers into Python ints, by halves so that nothing wraps."""
        rows = rows.astype(integer_total_dtype(rows.dtype))
        high, low = self.total(rows >> 32), self.total(rows & 0xFFFFFFFF)
        return high.astype(object) * 2**32 + low.astype(object)

    def weight_rows(self, rows, weights):
        if weights is None:
            return np.ones((1,) * rows.ndim)
        weights = native(weights).astype(np.float32 if is_narrow(rows.dtype) else np.float64)
        return trailing(widen(weights), rows.ndim)

    def divisor(self, name, weights, mask):
        """What `sum`, `mean` or `sqrt_n` divides by, and how much cancellation that suffers."""
        if name == "sum":
            return np.ones((self.num_segments, *mask.shape[1:])), 0
        weights = np.where(mask, weights, 0)
        if name == "sqrt_n":
            return np.sqrt(self.total(weights**2)), 1
        total = self.total(weights)
        return total, self.total(np.abs(weights)) / np.abs(total)

    def _linear(self, name, rows, default, fill_value=None, skipna=False, weights=None):
        dtype = float_dtype(rows.dtype)
        mask, count = self.present(rows, skipna)
        factors = self.weight_rows(rows, weights)
        terms = np.where(mask, widen(rows) if weights is None else widen(rows) * factors, 0)
        divisor, cancellation = self.divisor(name, factors, mask)
        value = self.total(terms) / divisor
        size = self.total(np.abs(terms)) / np.abs(divisor)
        if weights is not None:
            size = size + np.abs(value) * cancellation
        elif kind(rows.dtype) in "biu":
            size = 0 * size if name == "mean" and rows.itemsize < 8 else size
        slack = np.nan_to_num(sum_error(dtype, count) * size, posinf=0)
        empty = (count == 0) | (divisor == 0)
        return filled(Expected(value, dtype, slack), empty, fill_value, default)

    @along_axis
    def sum(self, rows, fill_value=None, skipna=False, weights=None):
        if kind(rows.dtype) in "fc" or weights is not None:
            return self._linear("sum", rows, 0, fill_value, skipna, weights)
        dtype = integer_total_dtype(rows.dtype)
        empty = trailing(self.counts == 0, rows.ndim)
        return filled(Expected(self.total(rows.astype(dtype)), dtype), empty, fill_value, 0)

    @along_axis
    def mean(self, rows, **options):
        return self._linear("mean", rows, np.nan, **options)

    @along_axis
    def sqrt_n(self, rows, **options):
        return self._linear("sqrt_n", rows, 0, **options)

    @along_axis
    def prod(self, rows, fill_value=None, skipna=False):
        mask, count = self.present(rows, skipna)
        if kind(rows.dtype) in "biu":
            dtype = integer_total_dtype(rows.dtype)
            expected = Expected(self.fold(np.multiply, rows.astype(dtype)), dtype)
        else:
            value = self.fold(np.multiply, np.where(mask, widen(rows), 1))
            slack = np.nan_to_num(product_error(rows.dtype, count) * np.abs(value), posinf=0)
            expected = Expected(value, rows.dtype, slack)
        return filled(expected, count == 0, fill_value, 1)

    def extreme(self, name, rows, mask):
        """The least or greatest of what `mask` keeps, and its value for nothing."""
        identity = limits(rows.dtype)[name == "min"]
        rows = widen(rows) if kind(rows.dtype) == "f" else rows
        rows = np.where(mask, rows, rows.dtype.type(identity))
        return self.fold(np.minimum if name == "min" else np.maximum, rows, identity), identity

    def _extreme(self, name, rows, fill_value=None, skipna=False):
        mask, count = self.present(rows, skipna)
        value, identity = self.extreme(name, rows, mask)
        return filled(Expected(value, rows.dtype), count == 0, fill_value, identity)

    def _position(self, name, rows, fill_value=None, skipna=False):
        mask, count = self.present(rows, skipna)
        value, _ = self.extreme(name, rows, mask)
        winner = mask & ((rows == self.spread(value)) | (rows != rows))
        positions = np.where(winner, trailing(np.arange(len(rows)), rows.ndim), len(rows))
        first = Expected(self.fold(np.minimum, positions), np.dtype(np.int64))
        return filled(first, count == 0, fill_value, -1)

    @along_axis
    def min(self, rows, **options):
        return self._extreme("min", rows, **options)

    @along_axis
    def max(self, rows, **options):
        return self._extreme("max", rows, **options)

    @along_axis
    def argmin(self, rows, **options):
        return self._position("min", rows, **options)

    @along_axis
    def argmax(self, rows, **options):
        return self._position("max", rows, **options)

    def deviations(self, rows, mask, count):
        values = np.where(mask, widen(rows), 0)
        return np.where(mask, values - self.spread(self.total(values) / count), 0)

    def _variance(self, rows, root, fill_value=None, skipna=False, ddof=0, weights=None):
        dtype = real_dtype(float_dtype(rows.dtype))
        if weights is not None:
            found = moments.weighted_variance(self, rows, weights, dtype, root, skipna, ddof)
            return filled(*found, fill_value, np.nan)
        mask, count = self.present(rows, skipna)
        value = self.total(np.abs(self.deviations(rows, mask, count)) ** 2) / (count - ddof)
        value = np.where(self.total(mask * ~np.isfinite(widen(rows))), np.nan, value)
        slack = function_error(dtype, count) * value
        if not is_narrow(dtype):
            # A stable float64 method still rounds at the size of the data, once.
            size = np.sqrt(self.total(np.where(mask, np.abs(widen(rows)) ** 2, 0)) / (count - ddof))
            rounding = 8 * DOUBLE_EPSILON * size
            slack = slack + rounding * (2 * np.sqrt(value) + rounding)
        if root:
            value, slack = np.sqrt(value), 2 * (np.sqrt(value + slack) - np.sqrt(value))
        expected = Expected(value, dtype, slack + floor_error(dtype))
        return filled(expected, (count == 0) | (count <= ddof), fill_value, np.nan)

    @along_axis
    def var(self, rows, **options):
        return self._variance(rows, False, **options)

    @along_axis
    def std(self, rows, **options):
        return self._variance(rows, True, **options)

    def pairs(self, x, y, skipna):
        """Which pairs of members take part, their counts, and each array's deviations."""
        mask = ~(np.isnan(widen(x)) | np.isnan(widen(y))) | (not skipna)
        count = self.total(mask.astype(np.int64))
        return mask, count, self.deviations(x, mask, count), self.deviations(y, mask, count)

    @quietly
    def cov(self, x, y, *, axis=0, fill_value=None, skipna=False, ddof=0):
        x, y = (self.members(np.moveaxis(native(each), axis, 0)) for each in (x, y))
        dtype = wider_float(x, y)
        mask, count, *deviations = self.pairs(x, y, skipna)
        value = self.total(deviations[0] * deviations[1]) / (count - ddof)
        # As for a variance, the data is rounded once at its own size, in float64.
        spreads = [np.sqrt(self.total(each**2) / (count - ddof)) for each in deviations]
        roundings = [
            8
            * DOUBLE_EPSILON
            * np.sqrt(self.total(np.where(mask, widen(each), 0) ** 2) / (count - ddof))
            for each in (x, y)
        ]
        slack = (spreads[0] + roundings[0]) * (spreads[1] + roundings[1])
        slack -= (1 - function_error(dtype, count)) * spreads[0] * spreads[1]
        expected = Expected(value, dtype, np.nan_to_num(slack) + floor_error(dtype))
        expected = filled(expected, (count == 0) | (count <= ddof), fill_value, np.nan)
        return expected.rearranged(lambda a: np.moveaxis(a, 0, axis))

    @quietly
    def corr(self, x, y, *, axis=0, fill_value=None, skipna=False):
        dtype = self.cov(x, y, axis=axis).dtype
        x, y = (self.members(np.moveaxis(native(each), axis, 0)) for each in (x, y))
        expected = filled(*moments.correlation(self, x, y, dtype, skipna), fill_value, np.nan)
        return expected.rearranged(lambda a: np.moveaxis(a, 0, axis))

    @along_axis
    def euclidean_norm(self, rows):
        """For `reduce_euclidean_norm`: `Segments` has no such method."""
        value = np.sqrt(self.total(np.abs(widen(rows)) ** 2))
        error = function_error(rows.dtype, len(rows)) * value
        if kind(rows.dtype) in "fc":
            return Expected(value, rows.dtype, np.nan_to_num(error, posinf=0))
        value = np.floor(np.minimum(value, limits(rows.dtype)[1]))
        # Past 2**53, float64 rounds the sum of squares.
        return Expected(value, rows.dtype, np.where(value < 2**26, 0, 1 + error))

    @along_axis
    def any(self, rows):
        return Expected(self.fold(np.logical_or, rows != 0, False), np.dtype(bool))

    @along_axis
    def all(self, rows):
        return Expected(self.fold(np.logical_and, rows != 0, True), np.dtype(bool))

    @along_axis
    def count(self, rows):
        return Expected(self.present(rows, skipna=True)[1], np.dtype(np.int64))

    def exponentials(self, rows, mask):
        """Each segment's peak, and the logarithm of the sum of exp(x - peak)."""
        peak, _ = self.extreme("max", rows, mask)
        peak = np.where(np.isfinite(peak), peak, 0)
        below = widen(rows) - self.spread(peak)
        # The peaks' own terms are counted apart, or they would round the small ones away.
        peaks = self.total((mask & (below == 0)).astype(int))
        rest = self.total(np.where(mask & (below != 0), np.exp(below), 0))
        return peak, np.log1p(peaks - 1 + rest)

    @along_axis
    def logsumexp(self, rows, fill_value=None, skipna=False):
        mask, count = self.present(rows, skipna)
        peak, log_total = self.exponentials(rows, mask)
        largest_term = np.maximum(np.abs(peak), log_total)
        slack = np.nan_to_num(function_error(rows.dtype, count) * largest_term, posinf=0)
        expected = Expected(peak + log_total, rows.dtype, slack)
        return filled(expected, count == 0, fill_value, -np.inf)

    def _log_softmax(self, rows):
        mask, count = self.present(rows, skipna=False)
        peak, log_total = (self.spread(part) for part in self.exponentials(rows, mask))
        value = np.where(trailing(self.kept, rows.ndim), widen(rows) - peak - log_total, -np.inf)
        error = function_error(rows.dtype, self.spread(count))
        # What the members of a segment with +inf get is left open.
        return value, error, np.where(np.isposinf(log_total), np.inf, 0)

    @along_axis
    def softmax(self, rows):
        logarithm, error, open_slack = self._log_softmax(rows)
        value = np.exp(logarithm)
        slack = np.nan_to_num(error * value) + floor_error(rows.dtype) + open_slack
        return Expected(value, rows.dtype, slack)

    @along_axis
    def log_softmax(self, rows):
        value, error, open_slack = self._log_softmax(rows)
        slack = np.nan_to_num(error * np.maximum(np.abs(value), 1), posinf=0) + open_slack
        return Expected(value, rows.dtype, slack)

    def broadcast(self, values, *, axis=0, fill_value=0):
        rows = self.spread(np.moveaxis(native(values), axis, 0))
        expected = self.undropped(Expected(rows, rows.dtype), fill_value)
        return expected.rearranged(lambda a: np.moveaxis(a, 0, axis))

    @quietly
    def dot(self, left, right, *, axis=0):
        axis %= np.ndim(left)
        left, right = (np.moveaxis(native(each), axis, 0) for each in (left, right))
        terms = self.spread(widen(left)) * self.members(widen(right))
        terms = np.where(trailing(self.kept, terms.ndim), terms, 0)
        dtype = wider_float(left, right)
        slack = sum_error(dtype, 2 * terms.shape[-1]) * np.abs(terms).sum(-1)
        expected = Expected(terms.sum(-1), dtype, np.nan_to_num(slack, posinf=0))
        return expected.rearranged(lambda a: np.moveaxis(a, 0, axis))

    def undropped(self, expected, fill_value):
        """Fill the dropped members of a result that has one row per member."""
        return filled(expected, trailing(~self.kept, expected.value.ndim), fill_value)

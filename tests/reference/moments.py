"""The reference for `corr` and for weighted variances, on members' rows along axis 0.

A value comes with the mask of its empty elements. A gradient is the members', and comes with the
size of the terms that form it.
"""

import numpy as np

from tests.reference.accuracy import Expected, floor_error, function_error, native, widen
from tests.reference.rows import summed_to


def _distances(groups, rows, mask, weights):
    """From the weighted mean. Its correction makes them exactly 0 for equal members."""

    def mean_of(values):
        totals = groups.total(np.where(mask, weights * values, 0))
        return groups.spread(totals / groups.total(weights))

    mean = mean_of(widen(rows))
    distances = widen(rows) - (mean + mean_of(widen(rows) - mean))
    return np.where(mask, distances - mean_of(distances), 0)


def _unit_distances(groups, x, y, skipna):
    """Which pairs count, and each array's distances over their norm, and that norm."""
    mask = ~(np.isnan(widen(x)) | np.isnan(widen(y))) | (not skipna)
    distances = [_distances(groups, each, mask, mask.astype(int)) for each in (x, y)]
    norms = [np.sqrt(groups.total(each**2)) for each in distances]
    units = [each / groups.spread(norm) for each, norm in zip(distances, norms, strict=True)]
    return mask, units, norms


def correlation(groups, x, y, dtype, skipna):
    mask, units, _ = _unit_distances(groups, x, y, skipna)
    count = groups.total(mask.astype(int))
    value = groups.total(units[0] * units[1])
    return Expected(value, dtype, function_error(dtype, count) + np.zeros(value.shape)), count == 0


def correlation_gradient(op, groups, rows, other, cotangent, wrt, skipna=False, fill_value=None):
    mask, (own, others), norms = _unit_distances(groups, rows, other, skipna)
    live = mask & groups.spread((norms[0] != 0) & (norms[1] != 0))
    scale = groups.spread(cotangent / norms[0])
    gradient = scale * (others - own * groups.spread(groups.total(own * others)))
    return np.where(live, gradient, 0), np.where(live, np.abs(scale), 0)


class _Weighted:
    def __init__(self, groups, rows, weights, skipna, ddof):
        self.mask, self.count = groups.present(rows, skipna)
        weights = native(weights).astype(np.longdouble)
        weights = weights.reshape(weights.shape + (1,) * (rows.ndim - weights.ndim))
        self.weights = np.where(self.mask, weights, 0)
        total, mass = groups.total(self.weights), groups.total(np.abs(self.weights))
        self.divisor, self.is_empty = total - ddof, total <= max(ddof, 0)
        self.distances = _distances(groups, rows, self.mask, self.weights)
        self.squares = np.abs(self.distances) ** 2
        self.variance = groups.total(self.weights * self.squares) / self.divisor
        # Negative weights cancel, in the mean and in the sum of squares.
        size = groups.total(np.abs(self.weights) * self.squares) / self.divisor
        self.size = size * (mass / total) * (mass / self.divisor + 1)
        self.slack = function_error(np.dtype(float), self.count) * self.size
        # Where they cancel to nothing, rounding decides whether there is a square root.
        self.is_open = (mass > total) & (np.abs(self.variance) < self.slack) & ~self.is_empty


def weighted_variance(groups, rows, weights, dtype, root, skipna, ddof):
    sums = _Weighted(groups, rows, weights, skipna, ddof)
    value, slack = sums.variance, sums.slack
    if root:
        value, slack = np.sqrt(value), 2 * (np.sqrt(value + slack) - np.sqrt(value))
        slack = np.where(sums.is_open, np.inf, slack)
    return Expected(value, dtype, slack + floor_error(dtype)), sums.is_empty


def weighted_variance_gradient(op, groups, rows, cotangent, wrt, weights, skipna, ddof):
    sums = _Weighted(groups, rows, weights, skipna, ddof)
    slope, is_live, growth = cotangent / sums.divisor, ~sums.is_empty, 1
    if op == "std":
        slope, is_live = slope / (2 * np.sqrt(sums.variance)), is_live & (sums.variance != 0)
        growth = groups.spread(np.abs(sums.size / sums.variance))
    live, scale = sums.mask & groups.spread(is_live), groups.spread(slope)
    if wrt == "weights":
        gradient = scale * (sums.squares - groups.spread(sums.variance))
        size = sums.squares + groups.spread(sums.size)
    else:
        gradient = 2 * scale * sums.weights * sums.distances
        size = np.abs(sums.weights) * (np.abs(sums.distances) + groups.spread(np.sqrt(sums.size)))
    shape = np.shape(weights) if wrt == "weights" else rows.shape
    size = np.nan_to_num(np.where(live, 2 * growth * np.abs(scale) * size, 0), posinf=0)
    is_open = groups.spread(sums.is_open) & (op == "std")
    gradient, size = np.where(live & ~is_open, gradient, 0), np.where(is_open, np.inf, size)
    return summed_to(gradient, shape), summed_to(size, shape)

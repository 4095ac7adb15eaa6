"""The reference for the methods that follow the members' order."""

import numpy as np

from tests.reference.accuracy import Expected, kind, sum_error, widen
from tests.reference.order import codes
from tests.reference.rows import (
    along_axis,
    integer_total_dtype,
    is_missing,
    own_positions,
    picked,
    product_error,
    trailing,
)


class Scans:
    def scan(self, ufunc, rows, reverse=False):
        """Accumulate within each segment; a dropped member gets 0."""
        result = np.zeros_like(rows)
        for length in np.unique(self.counts[self.counts > 0]):
            slots = self.starts[self.counts == length, None] + np.arange(length)
            members = self.order[slots[:, ::-1] if reverse else slots]
            result[members] = ufunc.accumulate(rows[members], axis=1)
        return result

    def running(self, ufunc, rows, skipna):
        if kind(rows.dtype) in "biu":
            dtype = integer_total_dtype(rows.dtype)
            return Expected(self.scan(ufunc, rows.astype(dtype)), dtype)
        mask, _ = self.present(rows, skipna)
        if kind(rows.dtype) == "m":
            value = self.scan(ufunc, np.where(mask, rows, np.zeros_like(rows)))
            return Expected(np.where(mask, value, rows), rows.dtype)
        terms = np.where(mask, widen(rows), ufunc.identity)
        error = sum_error if ufunc is np.add else product_error
        error = error(rows.dtype, self.spread(trailing(self.counts, rows.ndim)))
        slack = np.nan_to_num(error * self.scan(ufunc, np.abs(terms)), posinf=0)
        return Expected(np.where(mask, self.scan(ufunc, terms), np.nan), rows.dtype, slack)

    @along_axis
    def cumsum(self, rows, fill_value=0, skipna=False):
        return self.undropped(self.running(np.add, rows, skipna), fill_value)

    @along_axis
    def cumprod(self, rows, fill_value=None, skipna=False):
        return self.undropped(self.running(np.multiply, rows, skipna), fill_value)

    def or_none(self, positions):
        return np.where(trailing(self.kept, positions.ndim), positions, -1)

    def leaders(self, rows, greatest, skipna=False):
        """The member that holds each running extreme: the first of equal values, or of NaNs."""
        keys, missing = codes(rows, descending=greatest), is_missing(rows)
        keys = keys if skipna else np.where(missing, -1, keys)
        size = len(rows) + 1
        leaders = self.scan(np.minimum, keys * size + own_positions(rows)) % size
        return self.or_none(np.where(missing & skipna, own_positions(rows), leaders))

    @along_axis
    def cummin(self, rows, fill_value=None, skipna=False):
        return picked(rows, self.leaders(rows, False, skipna), fill_value)

    @along_axis
    def cummax(self, rows, fill_value=None, skipna=False):
        return picked(rows, self.leaders(rows, True, skipna), fill_value)

    def earlier(self, rows, periods=1):
        """The member that is `periods` before each."""
        sources = np.full(len(rows), -1)
        ids = self.ids[self.order]
        slots = np.arange(len(ids)) - int(np.clip(periods, -len(ids), len(ids)))
        inside = (slots >= self.starts[ids]) & (slots < (self.starts + self.counts)[ids])
        sources[self.order[inside]] = self.order[slots[inside]]
        return np.broadcast_to(trailing(sources, rows.ndim), rows.shape)

    @along_axis
    def shift(self, rows, periods=1, fill_value=None):
        return picked(rows, self.earlier(rows, periods), fill_value)

    def nearest(self, rows, later):
        """The nearest member that is not missing: each itself, or one before or `later`."""
        none = len(rows) if later else -1
        positions = np.where(is_missing(rows), none, own_positions(rows))
        found = self.scan(np.minimum if later else np.maximum, positions, reverse=later)
        return self.or_none(np.where(found == none, -1, found))

    @along_axis
    def ffill(self, rows, fill_value=None):
        return picked(rows, self.nearest(rows, False), fill_value)

    @along_axis
    def bfill(self, rows, fill_value=None):
        return picked(rows, self.nearest(rows, True), fill_value)


def cumprod_gradient(groups, factors, cotangent):
    """With no division: the product before a member, times a Horner sum of what comes after."""
    order, ids = groups.order, groups.ids[groups.order]
    after, reach = cotangent[order], np.roll(factors[order], -1, axis=0)
    # Each round doubles the members that `after` covers. `reach` is the product that skips them.
    for step in 2 ** np.arange(int(groups.counts.max(initial=0)).bit_length()):
        slots = np.flatnonzero(ids[:-step] == ids[step:])
        after[slots] += reach[slots] * after[slots + step]
        reach[slots] *= reach[slots + step]
    slots = np.flatnonzero(ids[:-1] == ids[1:])
    after[slots + 1] *= groups.scan(np.multiply, factors)[order[slots]]
    gradient = np.zeros_like(cotangent)
    gradient[order] = after
    return gradient


def _leaders(greatest):
    def sources(groups, rows, skipna=False):
        return [(groups.leaders(rows, greatest, skipna), ~(is_missing(rows) & skipna))]

    return sources


SELECTIONS = {
    "cummin": _leaders(greatest=False),
    "cummax": _leaders(greatest=True),
    "shift": lambda groups, rows, periods=1: [(groups.earlier(rows, periods), 1)],
    "ffill": lambda groups, rows: [(groups.nearest(rows, False), 1)],
    "bfill": lambda groups, rows: [(groups.nearest(rows, True), 1)],
}
"""As in order.py."""

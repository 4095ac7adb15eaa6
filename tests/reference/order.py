"""The reference for the selections and order statistics. All come from one stable sort."""

import functools

import numpy as np

from tests.reference.accuracy import DOUBLE_EPSILON, Expected, kind, native, widen
from tests.reference.rows import (
    along_axis,
    filled,
    float_dtype,
    is_missing,
    limits,
    own_positions,
    picked,
    quietly,
    trailing,
)

INT64 = np.dtype(np.int64)


def codes(rows, descending=False):
    """Small integers in the order of the values. -0.0 is 0.0, and NaN is last either way."""
    missing = is_missing(rows)
    values = rows.astype(np.float64) if kind(rows.dtype) == "f" else rows
    distinct, found = np.unique(values[~missing], return_inverse=True)
    result = np.full(rows.shape, len(distinct))
    result[~missing] = len(distinct) - 1 - found if descending else found
    return result


def at_slots(in_order, slots, is_used):
    """The positions in some slots of each column, or -1."""
    return picked(in_order, np.where(is_used, slots, -1), -1).value


class Order:
    def sorted_by(self, keys):
        """`order`, with each column of each segment sorted by `keys`."""
        keys = keys[self.order]
        ids = trailing(self.ids[self.order], keys.ndim)
        return self.order[np.argsort(ids * (keys.max(initial=0) + 2) + keys, 0, kind="stable")]

    def ties(self, rows, descending=False):
        """The sorted members, and for each the first and last slots that hold its value."""
        keys = codes(rows, descending)
        in_order = self.sorted_by(keys)
        keys = np.take_along_axis(keys, in_order, 0)
        ids, slots = self.ids[in_order], own_positions(in_order)
        begins, ends = np.ones(keys.shape, bool), np.ones(keys.shape, bool)
        begins[1:] = ends[:-1] = (keys[1:] != keys[:-1]) | (ids[1:] != ids[:-1])
        first = np.maximum.accumulate(np.where(begins, slots, 0))
        last = np.minimum.accumulate(np.where(ends, slots, len(slots))[::-1])[::-1]
        return in_order, first, last

    def to_members(self, rows, in_order, by_slot):
        result = np.zeros(rows.shape, by_slot.dtype)
        np.put_along_axis(result, in_order, by_slot, 0)
        return result

    def end(self, ufunc, rows, skipna=False):
        mask, count = self.present(rows, skipna)
        unwanted = len(rows) if ufunc is np.minimum else -1
        found = self.fold(ufunc, np.where(mask, own_positions(rows), unwanted))
        return np.where(count == 0, -1, found)

    @along_axis
    def first(self, rows, fill_value=None, skipna=False):
        return picked(rows, self.end(np.minimum, rows, skipna), fill_value)

    @along_axis
    def last(self, rows, fill_value=None, skipna=False):
        return picked(rows, self.end(np.maximum, rows, skipna), fill_value)

    def neighbours(self, rows, q=0.5, method="linear", skipna=False):
        """The members below and above each quantile, with their shares; `q` after `q` on axis 0.

        If the quantile is NaN, both are the first NaN.
        """
        in_order, (_, count) = self.sorted_by(codes(rows)), self.present(rows, skipna=True)
        is_nan = (count < trailing(self.counts, rows.ndim)) & (not skipna)
        place = trailing(np.array(q, float, ndmin=1), rows.ndim + 1) * (count - 1)
        place = {
            "linear": place,
            "lower": np.floor(place),
            "higher": np.ceil(place),
            "midpoint": (np.floor(place) + np.ceil(place)) / 2,
            "nearest": np.around(place),
        }[method]
        place = np.where(is_nan, count, place)
        shape = (len(place) * self.num_segments, *rows.shape[1:])
        is_used = np.broadcast_to(is_nan | (count > 0), place.shape).reshape(shape)
        slots = trailing(self.starts, rows.ndim) + np.array([np.floor(place), np.ceil(place)], int)
        below, above = (at_slots(in_order, each.reshape(shape), is_used) for each in slots)
        share = widen(place - np.floor(place)).reshape(shape)
        return (below, 1 - share), (above, share)

    @quietly
    def quantile(self, data, q, *, axis=0, method="linear", fill_value=None, skipna=False):
        rows = self.members(np.moveaxis(native(data), axis, 0))
        (below, rest), (above, share) = self.neighbours(rows, q, method, skipna)
        low, high = (picked(rows, each).value for each in (below, above))
        if method not in ("linear", "midpoint"):
            expected = Expected(low, rows.dtype)
        elif kind(rows.dtype) in "mM":
            gap = np.where(share == 0, 0, widen(high.view(INT64)) - widen(low.view(INT64)))
            value = low + np.rint(share * gap).astype(INT64)
            expected = Expected(value, rows.dtype, np.where(gap == 0, 0, 1 + DOUBLE_EPSILON * gap))
        else:
            low, high = widen(low), widen(high)
            value = np.where(low == high, low, rest * low + share * high)
            slack = 2 * DOUBLE_EPSILON * (np.abs(low) + np.abs(high)) * (low != high)
            expected = Expected(value, float_dtype(rows.dtype), np.nan_to_num(slack, posinf=0))
        shape, lead = (*np.shape(q), self.num_segments, *rows.shape[1:]), np.ndim(q)
        return filled(expected, below < 0, fill_value).rearranged(
            lambda a: np.moveaxis(a.reshape(shape), lead, lead + axis % rows.ndim)
        )

    def median(self, data, **options):
        return self.quantile(data, 0.5, **options)

    def best(self, rows, k, largest=True, skipna=False):
        """The positions of each segment's k best, segment after segment on axis 0."""
        keys = codes(rows, descending=largest)
        in_order = self.sorted_by(keys if skipna else np.where(is_missing(rows), 0, keys + 1))
        count = self.present(rows, skipna)[1].repeat(k, axis=0)
        place = trailing(np.tile(np.arange(k), self.num_segments), rows.ndim)
        return at_slots(in_order, trailing(self.starts.repeat(k), rows.ndim) + place, place < count)

    @quietly
    def topk(self, data, k, *, axis=0, largest=True, fill_value=None, skipna=False):
        rows = self.members(np.moveaxis(native(data), axis, 0))
        positions = self.best(rows, k, largest, skipna)
        worst = None if kind(rows.dtype) in "mM" else limits(rows.dtype)[not largest]
        shape, axis = (self.num_segments, k, *rows.shape[1:]), axis % rows.ndim
        return tuple(
            each.rearranged(lambda a: np.moveaxis(a.reshape(shape), (0, 1), (axis, axis + 1)))
            for each in (picked(rows, positions, fill_value, worst), Expected(positions, INT64))
        )

    @along_axis
    def nunique(self, rows, fill_value=None, skipna=False):
        (mask, count), (in_order, first, _) = self.present(rows, skipna), self.ties(rows)
        is_new = self.to_members(rows, in_order, first == own_positions(first)) & mask
        return filled(Expected(self.total(is_new.astype(INT64)), INT64), count == 0, fill_value)

    @along_axis
    def mode(self, rows, fill_value=None, skipna=False):
        (mask, count), (in_order, first, last) = self.present(rows, skipna), self.ties(rows)
        times = self.to_members(rows, in_order, last - first + 1) * mask
        is_modal = times == self.spread(self.fold(np.maximum, times))
        slots = np.where(is_modal, self.to_members(rows, in_order, first), len(rows))
        return picked(rows, at_slots(in_order, self.fold(np.minimum, slots), count > 0), fill_value)

    @along_axis
    def rank(self, rows, method="average", descending=False, fill_value=None):
        in_order, first, last = self.ties(rows, descending)
        slots, starts = own_positions(first), self.starts[self.ids[in_order]]
        distinct = np.cumsum(first == slots, axis=0)
        ranks = {
            "average": (first + last) / 2 - starts,
            "min": first - starts,
            "max": last - starts,
            "dense": distinct - np.take_along_axis(distinct, starts, 0),
            "first": slots - starts,
        }[method]
        ranks = np.where(is_missing(rows), np.nan, self.to_members(rows, in_order, ranks + 1.0))
        return self.undropped(Expected(ranks, ranks.dtype), fill_value)

    @along_axis
    def argsort(self, rows, descending=False):
        return Expected(self.sorted_by(codes(rows, descending)), INT64)


def _end(ufunc, groups, rows, **options):
    return [(groups.end(ufunc, rows, **options), 1)]


SELECTIONS = {
    "first": functools.partial(_end, np.minimum),
    "last": functools.partial(_end, np.maximum),
    "median": Order.neighbours,
    "quantile": Order.neighbours,
    "topk": lambda groups, rows, **options: [(groups.best(rows, **options), 1)],
}
"""For gradients: the members that make up each element of the result, and their shares."""

"""`Segments`: group once, reduce many times."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fastseg._backend.primitives import Array
from fastseg._dispatch import traced_segments
from fastseg._plans.grouping import Grouping

from . import membership as _membership
from .fold_methods import FoldMethods
from .handles import new_handle
from .lookup import look_up
from .member_methods import MemberMethods
from .membership import Membership
from .moment_methods import MomentMethods
from .order_methods import OrderMethods
from .scan_methods import ScanMethods


class Segments(FoldMethods, MomentMethods, OrderMethods, MemberMethods, ScanMethods):
    """A grouping of members into segments: checked once, immutable, thread-safe and picklable.

    Build one with `from_ids`, `from_offsets`, `from_lengths` or `from_keys`. Member j is row j of
    the data or, with ``indices``, row ``indices[j]``. The methods share these keywords:

    - ``axis``: the axis that holds the rows. A large array is never transposed whole.
    - ``out``: an array of the result's shape and dtype, to overwrite and return. It may not overlap
      an input, and is untouched after an error.
    - ``fill_value``: the value of an empty element or a dropped member, in place of the method's
      own. That is often *blank*: NaN for floats, NaT for times, and otherwise zero.
    - ``skipna``: leave out NaN element by element, with its weight.
    - ``weights``: real numbers, one per member or, at axis 0, any prefix of the members' shape,
      such as ``(edges, heads)`` for rows of ``(heads, width)``. A later extent of 1 broadcasts.
    - ``sparse_gradient``: with ``indices``, the data's gradient has only the rows that are
      gathered: `vjp` gives a tuple ``(rows, values)``, and torch a sparse tensor.
    - ``ddof``: a variance is divided by the count less this; a count of at most this is empty.

    Examples
    --------
    >>> teams = fastseg.Segments.from_keys(["b", "a", "b"])
    >>> teams.keys[0].tolist(), teams.mean([1.0, 5.0, 2.0]).tolist()
    (['a', 'b'], [5.0, 1.5])
    """

    __module__ = "fastseg"
    __slots__ = ()

    def __init__(self) -> None:
        raise TypeError("build Segments with from_ids, from_offsets, from_lengths or from_keys")

    @classmethod
    def from_ids(
        cls, segment_ids: Array, num_segments: int | None = None, *, indices: Array | None = None
    ) -> Segments:
        """Group members by their ids.

        Parameters
        ----------
        segment_ids : array_like of int
            A vector in any order. A member with a negative id is dropped.
        num_segments : int, optional
            By default the largest id + 1.
        indices : array_like of int, optional
            Each member's row of the data. A dropped member's index is not looked at.

        Returns
        -------
        Segments

        Examples
        --------
        >>> fastseg.Segments.from_ids([2, 0, -1, 2])
        <Segments: 3 segments of 4 members, 1 dropped>
        """
        traced = traced_segments("from_ids", segment_ids, num_segments, indices)
        return traced or cls._of(_membership.from_ids(segment_ids, num_segments, indices))

    @classmethod
    def from_offsets(cls, offsets: Array, *, indices: Array | None = None) -> Segments:
        """Group consecutive members by where each segment starts, as in a CSR matrix.

        Parameters
        ----------
        offsets : array_like of int
            One more value than there are segments, rising from 0 to the number of members.
        indices : array_like of int, optional
            Each member's row of the data.

        Returns
        -------
        Segments

        Examples
        --------
        >>> fastseg.Segments.from_offsets([0, 2, 3], indices=[1, 0, 1]).sum([10, 1])
        array([11,  1])
        """
        traced = traced_segments("from_offsets", offsets, None, indices)
        return traced or cls._of(_membership.from_offsets(offsets, indices))

    @classmethod
    def from_lengths(cls, lengths: Array, *, indices: Array | None = None) -> Segments:
        """Group consecutive members by how many each segment has.

        Parameters
        ----------
        lengths : array_like of int
            A vector with one count per segment.
        indices : array_like of int, optional
            Each member's row of the data.

        Returns
        -------
        Segments

        Examples
        --------
        >>> fastseg.Segments.from_lengths([2, 0, 1]).sum([1, 2, 4])
        array([3, 0, 4])
        """
        traced = traced_segments("from_lengths", lengths, None, indices)
        return traced or cls._of(_membership.from_lengths(lengths, indices))

    @classmethod
    def from_keys(cls, *keys: Array) -> Segments:
        """Group members by the values of one or more columns, as pandas' ``groupby`` does.

        Parameters
        ----------
        *keys : array_like
            Vectors or columns of one length: strings, dates, floats, or integers of any size.
            A member with a missing key (a null, NaN, NaT, None or NA) is dropped.

        Returns
        -------
        Segments
            One segment for each combination that occurs, in sorted order; `keys` has them.

        Examples
        --------
        >>> groups = fastseg.Segments.from_keys(["b", "a", "b"], [1, 2, 1])
        >>> [key.tolist() for key in groups.keys], groups.counts.tolist()
        ([['a', 'b'], [2, 1]], [1, 2])
        """
        return cls._of(_membership.from_keys(keys))

    @property
    def num_segments(self) -> int:
        """The number of segments, empty ones included."""
        return self._membership.home.num_segments

    @property
    def counts(self) -> np.ndarray[Any, Any]:
        """The number of members in each segment, as a read-only int64 NumPy vector."""
        return self._show(Grouping.counts)

    @property
    def ids(self) -> np.ndarray[Any, Any]:
        """Each member's segment, or -1 if it is dropped, as a read-only int64 NumPy vector."""
        return self._show(_membership.shown_ids)

    @property
    def order(self) -> np.ndarray[Any, Any]:
        """The kept members' positions, by segment and rising within each. Read-only int64."""
        return self._show(_membership.shown_order)

    @property
    def offsets(self) -> np.ndarray[Any, Any]:
        """Where each segment starts in `order`, and where the last one ends. Read-only int64."""
        return self._show(_membership.shown_offsets)

    @property
    def keys(self) -> tuple[np.ndarray[Any, Any], ...] | None:
        """For `from_keys`, each segment's values: one read-only NumPy vector per key. Else None."""
        keys = self._membership.keys
        return None if keys is None else tuple(map(_membership.frozen, keys))

    def lookup(self, *keys: Array) -> np.ndarray[Any, Any]:
        """Find the segment that has the keys of each of some other rows.

        Parameters
        ----------
        *keys : array_like
            As for `from_keys`, which must have built this: as many, and in the same order.

        Returns
        -------
        numpy.ndarray
            int64, and -1 for a row whose keys are missing or in no segment.

        Examples
        --------
        >>> fastseg.Segments.from_keys(["b", "a", "b"]).lookup(["b", "c", None, "a"])
        array([ 1, -1, -1,  0])
        """
        return look_up(self._membership.keys, keys)

    def __repr__(self) -> str:
        return f"<Segments: {self._membership.describe()}>"

    def __getstate__(self) -> dict[str, Any]:
        return self._membership.state()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._membership = _membership.from_state(state)
        self._handle = new_handle(self._membership)

    @classmethod
    def _of(cls, membership: Membership) -> Segments:
        segments = object.__new__(cls)
        segments._membership = membership
        segments._handle = new_handle(membership)
        return segments

    def _show(self, make: Callable[[Grouping], Array]) -> np.ndarray[Any, Any]:
        return self._membership.show(make)

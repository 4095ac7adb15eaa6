"""`Segments`: group once, reduce many times."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastseg._backend.primitives import Array
from fastseg._dispatch import traced_segments
from fastseg._errors import InvalidArgumentError
from fastseg._inputs.arrays import as_array, as_axis, move, require_rows
from fastseg._inputs.devices import CPU, backend_of
from fastseg._plans import reductions
from fastseg._plans.call import Call
from fastseg._plans.covariance import Covariance
from fastseg._plans.grouping import Grouping
from fastseg._plans.memberwise import (
    Broadcast,
    Cumsum,
    LogSoftmax,
    MemberRows,
    MemberwiseCall,
    Softmax,
)
from fastseg._plans.reduce import Reduce

from . import backward
from . import membership as _membership
from .handles import Handle, new_handle
from .keys import factorize
from .keywords import check_out, check_weights, method_recipe
from .membership import Membership
from .traits import per_member, per_segment, weighted


class Segments:
    """A grouping of members into segments: checked once, immutable, thread-safe and picklable.

    Build one with `from_ids`, `from_offsets`, `from_lengths` or `from_keys`. Member j is row j of
    the data or, with ``indices``, row ``indices[j]``. The methods share these keywords:

    - ``axis``: the axis that holds the rows. No transposed copy is made.
    - ``out``: an array of the result's shape and dtype, to overwrite and return. It may not overlap
      an input, and is untouched after an error.
    - ``fill_value``: the value of an empty element, in place of the method's own.
    - ``skipna``: leave out NaN element by element, with its weight.
    - ``weights``: real numbers, one per member or, at axis 0, any prefix of the members' shape,
      such as ``(edges, heads)`` for rows of ``(heads, width)``.
    - ``ddof``: a variance is divided by the count less this; a count of at most this is empty.

    Examples
    --------
    >>> teams = fastseg.Segments.from_keys(["b", "a", "b"])
    >>> teams.keys[0].tolist(), teams.mean([1.0, 5.0, 2.0]).tolist()
    (['a', 'b'], [5.0, 1.5])
    """

    __module__ = "fastseg"
    __slots__ = ("__weakref__", "_handle", "_membership")
    _handle: Handle
    _membership: Membership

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
            Vectors of one length: strings, dates, floats, integers of any size, or pandas columns.
            A member with a missing key (NaN, NaT, None, NA) is dropped.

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
        ids, combinations = factorize(keys)
        membership = _membership.from_ids(ids, len(combinations[0]), None)
        membership.keys = combinations
        return cls._of(membership)

    @property
    def num_segments(self) -> int:
        """The number of segments, empty ones included."""
        return self._membership.home.num_segments

    @property
    def counts(self) -> np.ndarray[Any, Any]:
        """The number of members in each segment, as a read-only int64 NumPy vector."""
        return self._membership.counts()

    @property
    def keys(self) -> tuple[np.ndarray[Any, Any], ...] | None:
        """For `from_keys`, each segment's values: one read-only NumPy vector per key. Else None."""
        keys = self._membership.keys
        return None if keys is None else tuple(map(_membership.frozen, keys))

    def __repr__(self) -> str:
        return f"<Segments: {self._membership.describe()}>"

    def __getstate__(self) -> dict[str, Any]:
        return self._membership.state()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._membership = _membership.from_state(state)
        self._handle = new_handle(self._membership)

    @weighted(reductions.SUM, linear_in=("data", "weights"))
    def sum(
        self,
        data: Array,
        *,
        axis: int = 0,
        out: Array | None = None,
        weights: Array | None = None,
        fill_value: complex | None = None,
        skipna: bool = False,
    ) -> Call[Array]:
        """Sum each segment.

        Parameters
        ----------
        data : array_like
            Bools or numbers.
        axis, out, weights, fill_value, skipna
            See `Segments`.

        Returns
        -------
        array
            0 where empty. Integers and bools widen to 64 bits, or give float64 if weighted.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 2]).sum([1.0, 2.0, 4.0], weights=[10, 1, 1])
        array([12.,  0.,  4.])
        """
        return self._reduce(reductions.SUM, data, axis, out, fill_value, skipna, weights=weights)

    @per_segment(reductions.PROD)
    def prod(
        self,
        data: Array,
        *,
        axis: int = 0,
        out: Array | None = None,
        fill_value: complex | None = None,
        skipna: bool = False,
    ) -> Call[Array]:
        """Multiply the members of each segment.

        Parameters
        ----------
        data : array_like
            Bools or numbers.
        axis, out, fill_value, skipna
            See `Segments`.

        Returns
        -------
        array
            1 where empty. Integers and bools widen to 64 bits.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 2]).prod([1, 2, 4])
        array([2, 1, 4])
        """
        return self._reduce(reductions.PROD, data, axis, out, fill_value, skipna)

    @weighted(reductions.MEAN)
    def mean(
        self,
        data: Array,
        *,
        axis: int = 0,
        out: Array | None = None,
        weights: Array | None = None,
        fill_value: complex | None = None,
        skipna: bool = False,
    ) -> Call[Array]:
        """Average each segment; with weights, divide by their sum.

        Parameters
        ----------
        data : array_like
            Bools or numbers.
        axis, out, weights, fill_value, skipna
            See `Segments`.

        Returns
        -------
        array
            NaN where empty, or where the divisor is zero. Integers and bools give float64.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 2]).mean([1, 2, 4])
        array([1.5, nan, 4. ])
        """
        return self._reduce(reductions.MEAN, data, axis, out, fill_value, skipna, weights=weights)

    @weighted(reductions.SQRT_N)
    def sqrt_n(
        self,
        data: Array,
        *,
        axis: int = 0,
        out: Array | None = None,
        weights: Array | None = None,
        fill_value: complex | None = None,
        skipna: bool = False,
    ) -> Call[Array]:
        """Divide each segment's sum by sqrt(count), or by sqrt(sum(weights**2)).

        Parameters
        ----------
        data : array_like
            Bools, integers or floats.
        axis, out, weights, fill_value, skipna
            See `Segments`.

        Returns
        -------
        array
            0 where empty, or where the divisor is zero. Integers and bools give float64.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 2]).sqrt_n([1.0, 2.0, 4.0], weights=[3, 4, 1])
        array([2.2, 0. , 4. ])
        """
        return self._reduce(reductions.SQRT_N, data, axis, out, fill_value, skipna, weights=weights)

    @per_segment(reductions.MIN)
    def min(
        self,
        data: Array,
        *,
        axis: int = 0,
        out: Array | None = None,
        fill_value: complex | None = None,
        skipna: bool = False,
    ) -> Call[Array]:
        """Find each segment's minimum.

        Parameters
        ----------
        data : array_like
            Bools, integers or floats.
        axis, out, fill_value, skipna
            See `Segments`.

        Returns
        -------
        array
            +inf, or an integer dtype's largest value, where empty.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 2]).min([1.0, 2.0, 4.0])
        array([ 1., inf,  4.])
        """
        return self._reduce(reductions.MIN, data, axis, out, fill_value, skipna)

    @per_segment(reductions.MAX)
    def max(
        self,
        data: Array,
        *,
        axis: int = 0,
        out: Array | None = None,
        fill_value: complex | None = None,
        skipna: bool = False,
    ) -> Call[Array]:
        """Find each segment's maximum.

        Parameters
        ----------
        data : array_like
            Bools, integers or floats.
        axis, out, fill_value, skipna
            See `Segments`.

        Returns
        -------
        array
            -inf, or an integer dtype's lowest value, where empty.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 2]).max([1, 2, 4], fill_value=0)
        array([2, 0, 4])
        """
        return self._reduce(reductions.MAX, data, axis, out, fill_value, skipna)

    @per_segment(reductions.VAR)
    def var(
        self,
        data: Array,
        *,
        axis: int = 0,
        out: Array | None = None,
        ddof: float = 0,
        fill_value: complex | None = None,
        skipna: bool = False,
    ) -> Call[Array]:
        """Compute each segment's variance, stably.

        Parameters
        ----------
        data : array_like
            Bools or numbers.
        axis, out, ddof, fill_value, skipna
            See `Segments`.

        Returns
        -------
        array
            NaN where empty. Integers and bools give float64, and complex data gives reals.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 2]).var([1, 2, 4])
        array([0.25,  nan, 0.  ])
        """
        return self._reduce(reductions.VAR, data, axis, out, fill_value, skipna, ddof=ddof)

    @per_segment(reductions.STD)
    def std(
        self,
        data: Array,
        *,
        axis: int = 0,
        out: Array | None = None,
        ddof: float = 0,
        fill_value: complex | None = None,
        skipna: bool = False,
    ) -> Call[Array]:
        """Compute each segment's standard deviation, stably.

        Parameters
        ----------
        data : array_like
            Bools or numbers.
        axis, out, ddof, fill_value, skipna
            See `Segments`.

        Returns
        -------
        array
            NaN where empty. Integers and bools give float64, and complex data gives reals.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 2]).std([1, 2, 4])
        array([0.5, nan, 0. ])
        """
        return self._reduce(reductions.STD, data, axis, out, fill_value, skipna, ddof=ddof)

    @per_segment(
        reductions.COV,
        data=("x", "y"),
        differentiable=("x", "y"),
        linear_in=("x", "y"),
        backward=backward.covariance,
    )
    def cov(
        self,
        x: Array,
        y: Array,
        *,
        axis: int = 0,
        out: Array | None = None,
        ddof: float = 0,
        fill_value: complex | None = None,
        skipna: bool = False,
    ) -> Call[Array]:
        """Compute each segment's covariance of two arrays, element by element and stably.

        Parameters
        ----------
        x, y : array_like
            Bools, integers or floats, of one shape.
        axis, out, ddof, fill_value, skipna
            See `Segments`. ``skipna`` leaves out a pair if either value is NaN.

        Returns
        -------
        array
            NaN where empty. It has the wider of the two dtypes; integers and bools give float64.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 2]).cov([1, 2, 4], [8, 2, 5])
        array([-1.5,  nan,  0. ])
        """
        return self._reduce(
            reductions.COV, x, axis, out, fill_value, skipna, ddof=ddof, others=[y], plan=Covariance
        )

    @per_segment(reductions.ARGMIN)
    def argmin(
        self,
        data: Array,
        *,
        axis: int = 0,
        out: Array | None = None,
        fill_value: complex | None = None,
        skipna: bool = False,
    ) -> Call[Array]:
        """Find the position of each segment's least member.

        Parameters
        ----------
        data : array_like
            Bools, integers or floats.
        axis, out, fill_value, skipna
            See `Segments`.

        Returns
        -------
        array
            int64, and -1 where empty. The first tie, or the first NaN, wins.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 2]).argmin([1, 2, 4])
        array([ 0, -1,  2])
        """
        return self._reduce(reductions.ARGMIN, data, axis, out, fill_value, skipna)

    @per_segment(reductions.ARGMAX)
    def argmax(
        self,
        data: Array,
        *,
        axis: int = 0,
        out: Array | None = None,
        fill_value: complex | None = None,
        skipna: bool = False,
    ) -> Call[Array]:
        """Find the position of each segment's greatest member.

        Parameters
        ----------
        data : array_like
            Bools, integers or floats.
        axis, out, fill_value, skipna
            See `Segments`.

        Returns
        -------
        array
            int64, and -1 where empty. The first tie, or the first NaN, wins.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 2]).argmax([1, 2, 4])
        array([ 1, -1,  2])
        """
        return self._reduce(reductions.ARGMAX, data, axis, out, fill_value, skipna)

    @per_segment(reductions.ANY)
    def any(self, data: Array, *, axis: int = 0, out: Array | None = None) -> Call[Array]:
        """Test whether any member of each segment is true.

        Parameters
        ----------
        data : array_like
            Bools or numbers.
        axis, out
            See `Segments`.

        Returns
        -------
        array
            Bools, and False where empty.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 2]).any([0, 1, 0])
        array([ True, False, False])
        """
        return self._reduce(reductions.ANY, data, axis, out)

    @per_segment(reductions.ALL)
    def all(self, data: Array, *, axis: int = 0, out: Array | None = None) -> Call[Array]:
        """Test whether all members of each segment are true.

        Parameters
        ----------
        data : array_like
            Bools or numbers.
        axis, out
            See `Segments`.

        Returns
        -------
        array
            Bools, and True where empty.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 2]).all([0, 1, 1])
        array([False,  True,  True])
        """
        return self._reduce(reductions.ALL, data, axis, out)

    @per_segment(reductions.COUNT)
    def count(self, data: Array, *, axis: int = 0, out: Array | None = None) -> Call[Array]:
        """Count each segment's values that are not NaN.

        Parameters
        ----------
        data : array_like
            Bools or numbers.
        axis, out
            See `Segments`.

        Returns
        -------
        array
            int64, in the shape of `sum`'s result.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 2]).count([1.0, np.nan, 4.0])
        array([1, 0, 1])
        """
        return self._reduce(reductions.COUNT, data, axis, out)

    @per_segment(reductions.LOGSUMEXP)
    def logsumexp(
        self,
        data: Array,
        *,
        axis: int = 0,
        out: Array | None = None,
        fill_value: complex | None = None,
        skipna: bool = False,
    ) -> Call[Array]:
        """Compute log(sum(exp(x))) of each segment, without overflow.

        Parameters
        ----------
        data : array_like
            Floats.
        axis, out, fill_value, skipna
            See `Segments`.

        Returns
        -------
        array
            -inf where empty, or where all members are -inf.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 2]).logsumexp([0.0, 0.0, 4.0])
        array([0.69314718,       -inf, 4.        ])
        """
        return self._reduce(reductions.LOGSUMEXP, data, axis, out, fill_value, skipna)

    @per_member(Softmax, "f")
    def softmax(self, data: Array, *, axis: int = 0, out: Array | None = None) -> Call[Array]:
        """Normalise exp(x) to sum to 1 within each segment.

        Parameters
        ----------
        data : array_like
            Floats.
        axis, out
            See `Segments`.

        Returns
        -------
        array
            One row per member; 0 for a dropped one.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 2]).softmax([3.0, 3.0, 9.0])
        array([0.5, 0.5, 1. ])
        """
        return self._per_member(Softmax, data, axis, out)

    @per_member(LogSoftmax, "f")
    def log_softmax(self, data: Array, *, axis: int = 0, out: Array | None = None) -> Call[Array]:
        """Compute the logarithm of `softmax`, without underflow.

        Parameters
        ----------
        data : array_like
            Floats.
        axis, out
            See `Segments`.

        Returns
        -------
        array
            One row per member; -inf for a dropped one.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 2]).log_softmax([3.0, 3.0, 9.0])
        array([-0.69314718, -0.69314718,  0.        ])
        """
        return self._per_member(LogSoftmax, data, axis, out)

    @per_member(Cumsum, "biufc", is_linear=True)
    def cumsum(self, data: Array, *, axis: int = 0, out: Array | None = None) -> Call[Array]:
        """Compute running sums within each segment, in the members' order.

        Parameters
        ----------
        data : array_like
            Bools or numbers.
        axis, out
            See `Segments`.

        Returns
        -------
        array
            One row per member; 0 for a dropped one. Integers and bools widen to 64 bits.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 2]).cumsum([1, 2, 4])
        array([1, 3, 4])
        """
        return self._per_member(Cumsum, data, axis, out)

    @per_member(Broadcast, "biufc", is_linear=True)
    def broadcast(self, values: Array, *, axis: int = 0, out: Array | None = None) -> Call[Array]:
        """Give each member its segment's row.

        Parameters
        ----------
        values : array_like
            One row per segment, of any fixed-size dtype.
        axis, out
            See `Segments`.

        Returns
        -------
        array
            One row per member; 0 for a dropped one.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 2]).broadcast([5, 6, 7])
        array([5, 5, 7])
        """
        return self._per_member(Broadcast, values, axis, out)

    @per_member(MemberRows, "f", is_linear=True)
    def _member_rows(self, data: Array, *, axis: int = 0) -> Call[Array]:
        """Give each member its row of the data, and a dropped one 0. Backward rules use this."""
        return self._per_member(MemberRows, data, axis, None)

    @classmethod
    def _of(cls, membership: Membership) -> Segments:
        segments = object.__new__(cls)
        segments._membership = membership
        segments._handle = new_handle(membership)
        return segments

    @property
    def _sizes(self) -> Sequence[Any]:
        """The numbers of segments and members, for `Traits.outputs`."""
        return self._membership.home.num_segments, self._membership.home.size

    def _prepare(
        self, given: Sequence[Any], axis: Any, out: Any, by_segment: bool = False
    ) -> tuple[list[Array], Grouping, int]:
        """Check the arrays of data, which have one shape, and bring them to one backend."""
        arrays = [as_array(each) for each in given]
        shape = arrays[0].shape
        require_rows(arrays[0], "values" if by_segment else "data")
        axis = as_axis(axis, len(shape))
        self._membership.check_rows(shape[axis], axis, by_segment)
        backend = backend_of(arrays[0])
        for other in arrays[1:]:
            if other.shape != shape:
                raise InvalidArgumentError(
                    f"the arrays must have one shape, but have shapes {shape} and {other.shape}"
                )
            backend = backend_of(other) if backend is CPU else backend
        if backend is not CPU:
            arrays = [move(each, backend) for each in arrays]
        check_out(out, backend, *given, *arrays)
        return arrays, self._membership.on(backend), axis

    def _per_member(
        self, plan: type[MemberwiseCall], data: Any, axis: Any, out: Any
    ) -> MemberwiseCall:
        (data,), grouping, axis = self._prepare([data], axis, out, plan.reads_segments)
        return plan(data, grouping, axis, out)

    def _reduce(
        self,
        reduction: reductions.Reduction,
        data: Any,
        axis: Any,
        out: Any,
        fill_value: Any = None,
        skipna: bool = False,
        weights: Any = None,
        ddof: float = 0,
        others: Sequence[Any] = (),
        plan: type[Reduce] = Reduce,
    ) -> Reduce:
        arrays, grouping, axis = self._prepare([data, *others], axis, out)
        data, dtypes = arrays[0], tuple([each.dtype for each in arrays])
        recipe = method_recipe(reduction, dtypes, fill_value, skipna, weights is not None, ddof)
        if weights is not None:
            given, weights = weights, move(as_array(weights), grouping.backend)
            check_weights(weights, grouping.size, data.shape, axis)
            check_out(out, grouping.backend, given, weights)
        return plan(reduction, recipe, data, grouping, axis, axis + 1, weights, out, arrays[1:])

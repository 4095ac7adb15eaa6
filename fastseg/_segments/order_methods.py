"""The methods of `Segments` that select members, or put them in order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastseg._backend.primitives import Array, Fold, Method, Question, Recipe, Statistic
from fastseg._errors import InvalidArgumentError
from fastseg._inputs.arrays import as_array, as_axis, as_count, to_host
from fastseg._inputs.dtypes import INT64, KINDS, nearest_value, require_kind
from fastseg._plans.call import Call, Layout, with_rows
from fastseg._plans.ends import FIRST, LAST, Ends, can_be_missing
from fastseg._plans.grouping import Grouping
from fastseg._plans.order import (
    ORDERED_KINDS,
    Argsort,
    Distinct,
    Mode,
    Quantile,
    Rank,
    Top,
    quantile_dtype,
)
from fastseg._plans.reductions import Reduction
from fastseg._registry import Arguments

from . import formulas
from .base import Base
from .keywords import as_fill, check_pair
from .traits import per_member, selection

_OF_QUANTILE = {
    name: Method[name.upper()] for name in ("linear", "lower", "higher", "midpoint", "nearest")
}
_OF_RANK = {
    "average": Method.MIDPOINT,
    "min": Method.LOWER,
    "max": Method.HIGHER,
    "dense": Method.DENSE,
    "first": Method.ORDINAL,
}


def _method(name: Any, choices: dict[str, Method]) -> Method:
    if not isinstance(name, str) or name not in choices:
        raise InvalidArgumentError(f"method must be one of {', '.join(choices)}, but is {name!r}")
    return choices[name]


def _as_shares(q: Any) -> np.ndarray[Any, Any]:
    try:
        shares = to_host(as_array(q))
    except ValueError:
        raise InvalidArgumentError(f"q must be a number or a vector, but is {q!r}") from None
    if KINDS[shares.dtype] not in "iuf":
        raise TypeError(f"q must be a real number or a vector of them, not {q!r}")
    if shares.ndim > 1:
        raise InvalidArgumentError(f"q must be a number or a vector, but has shape {shares.shape}")
    shares = shares.astype(float)
    for share in shares.flat:
        if not 0 <= share <= 1:
            raise InvalidArgumentError(f"q must be from 0 to 1, but has {share}")
    return shares


def _same(data: Layout, _: Arguments) -> list[Layout]:
    return [data]


def _of_count(data: Layout, _: Arguments) -> list[Layout]:
    return [Layout(data.shape, INT64)]


def _of_median(data: Layout, _: Arguments) -> list[Layout]:
    return [Layout(data.shape, quantile_dtype(data.dtype, Method.LINEAR))]


def _of_quantile(data: Layout, arguments: Arguments) -> list[Layout]:
    dtype = quantile_dtype(data.dtype, _method(arguments["method"], _OF_QUANTILE))
    q = arguments["q"]
    leading = q.shape if isinstance(q, Layout) else _as_shares(q).shape
    return [Layout((*leading, *data.shape), dtype)]


def _of_top(data: Layout, arguments: Arguments) -> list[Layout]:
    after = as_axis(arguments["axis"], len(data.shape)) + 1
    shape = with_rows(data.shape, after, after, as_count(arguments["k"], "k"))
    return [Layout(shape, data.dtype), Layout(shape, INT64)]


def _of_argsort(data: Layout, arguments: Arguments) -> list[Layout]:
    axis = as_axis(arguments["axis"], len(data.shape))
    return [Layout(with_rows(data.shape, axis, axis + 1, arguments["self"]._kept()), INT64)]


class OrderMethods(Base):
    __slots__ = ()

    @selection(_same, "biufcMm", linear_in=("data",), formula=formulas.selection("first"))
    def first(
        self,
        data: Array,
        *,
        axis: int = 0,
        out: Array | None = None,
        fill_value: Any = None,
        skipna: bool = False,
    ) -> Call[Array]:
        """Select each segment's first member.

        Parameters
        ----------
        data : array_like
            Of any dtype.
        axis, out, fill_value, skipna
            See `Segments`.

        Returns
        -------
        array
            Blank where empty. With ``skipna``, each column's first value that is not missing.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 2]).first([1.0, 2.0, 4.0])
        array([ 1., nan,  4.])
        """
        return self._end(FIRST, data, axis, out, fill_value, skipna)

    @selection(_same, "biufcMm", linear_in=("data",), formula=formulas.selection("last"))
    def last(
        self,
        data: Array,
        *,
        axis: int = 0,
        out: Array | None = None,
        fill_value: Any = None,
        skipna: bool = False,
    ) -> Call[Array]:
        """Select each segment's last member.

        Parameters
        ----------
        data : array_like
            Of any dtype.
        axis, out, fill_value, skipna
            See `Segments`.

        Returns
        -------
        array
            Blank where empty. With ``skipna``, each column's last value that is not missing.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 2]).last([1.0, 2.0, 4.0])
        array([ 2., nan,  4.])
        """
        return self._end(LAST, data, axis, out, fill_value, skipna)

    @selection(_of_median, ORDERED_KINDS, formula=formulas.selection("median"))
    def median(
        self,
        data: Array,
        *,
        axis: int = 0,
        out: Array | None = None,
        fill_value: Any = None,
        skipna: bool = False,
    ) -> Call[Array]:
        """Find each segment's median.

        Parameters
        ----------
        data : array_like
            Bools, integers, floats or times.
        axis, out, fill_value, skipna
            See `Segments`.

        Returns
        -------
        array
            Blank where empty. Integers and bools give float64.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 2]).median([1, 2, 4])
        array([1.5, nan, 4. ])
        """
        return self._quantile("median", data, 0.5, "linear", axis, out, fill_value, skipna)

    @selection(_of_quantile, ORDERED_KINDS, formula=formulas.quantile)
    def quantile(
        self,
        data: Array,
        q: float | Sequence[float],
        *,
        method: str = "linear",
        axis: int = 0,
        out: Array | None = None,
        fill_value: Any = None,
        skipna: bool = False,
    ) -> Call[Array]:
        """Find quantiles of each segment.

        Parameters
        ----------
        data : array_like
            Bools, integers, floats or times.
        q : float or vector of float
            From 0 to 1. A vector adds a leading axis to the result.
        method : {"linear", "lower", "higher", "midpoint", "nearest"}, optional
            What to give between two values, as in `numpy.quantile`.
        axis, out, fill_value, skipna
            See `Segments`.

        Returns
        -------
        array
            Blank where empty. Integers and bools give float64 from ``"linear"`` and ``"midpoint"``.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 1]).quantile([1, 2, 4], [0.25, 1])
        array([[1.25, 4.  ],
               [2.  , 4.  ]])
        """
        return self._quantile("quantile", data, q, method, axis, out, fill_value, skipna)

    @selection(_of_top, ORDERED_KINDS, family="top", pack=tuple, formula=formulas.topk)
    def topk(
        self,
        data: Array,
        k: int,
        *,
        largest: bool = True,
        axis: int = 0,
        out: tuple[Array, Array] | None = None,
        fill_value: Any = None,
        skipna: bool = False,
    ) -> Call[tuple[Array, Array]]:
        """Find each segment's k greatest or least members.

        Parameters
        ----------
        data : array_like
            Bools, integers, floats or times.
        k : int
            How many.
        largest : bool, optional
            False finds the least.
        axis, out, fill_value, skipna
            See `Segments`.

        Returns
        -------
        values, positions : array
            Each has a new axis of length k after ``axis``; ``out`` is such a pair. The best comes
            first, with NaN before all and ties by position. A short segment is padded with the
            empty value of `max` or `min`, and with -1.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 0, 1]).topk([1.0, 3.0, 2.0, 4.0], 2)[0]
        array([[  3.,   2.],
               [  4., -inf]])
        """
        k = as_count(k, "k")
        array, grouping, axis = self._ordered("topk", data, axis, None)
        if out is not None:
            check_pair(out, grouping.backend, data, array)
        worst = nearest_value(-math.inf if largest else math.inf, array.dtype)
        empty = worst if fill_value is None else as_fill(fill_value, array.dtype)
        question = Question(Statistic.TOP, bool(skipna), bool(largest), empty=empty)
        return Top(question, array, grouping, axis, out, k=k)

    @selection(_of_count, ORDERED_KINDS, differentiable=())
    def nunique(
        self,
        data: Array,
        *,
        axis: int = 0,
        out: Array | None = None,
        fill_value: Any = None,
        skipna: bool = False,
    ) -> Call[Array]:
        """Count each segment's distinct values.

        Parameters
        ----------
        data : array_like
            Bools, integers, floats or times.
        axis, out, fill_value, skipna
            See `Segments`.

        Returns
        -------
        array
            int64, and 0 where empty. -0.0 is 0.0, and all NaNs are one value.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 0, 2]).nunique([1, 2, 1, 4])
        array([2, 0, 1])
        """
        data, grouping, axis = self._ordered("nunique", data, axis, out, compares=False)
        empty = as_fill(fill_value, INT64)
        return Distinct(
            Question(Statistic.DISTINCT, bool(skipna), empty=empty), data, grouping, axis, out
        )

    @selection(_same, ORDERED_KINDS, differentiable=())
    def mode(
        self,
        data: Array,
        *,
        axis: int = 0,
        out: Array | None = None,
        fill_value: Any = None,
        skipna: bool = False,
    ) -> Call[Array]:
        """Find each segment's most frequent value.

        Parameters
        ----------
        data : array_like
            Bools, integers, floats or times.
        axis, out, fill_value, skipna
            See `Segments`.

        Returns
        -------
        array
            Blank where empty. Of equally frequent values the least wins, and NaN is the greatest.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 0, 1, 1]).mode([1, 2, 2, 5, 4])
        array([2, 4])
        """
        data, grouping, axis = self._ordered("mode", data, axis, out)
        empty = as_fill(fill_value, data.dtype)
        return Mode(Question(Statistic.MODE, bool(skipna), empty=empty), data, grouping, axis, out)

    @per_member(Rank, ORDERED_KINDS, is_stepwise=True)
    def rank(
        self,
        data: Array,
        *,
        method: str = "average",
        descending: bool = False,
        axis: int = 0,
        out: Array | None = None,
        fill_value: Any = None,
    ) -> Call[Array]:
        """Rank each member within its segment, from 1.

        Parameters
        ----------
        data : array_like
            Bools, integers, floats or times.
        method : {"average", "min", "max", "dense", "first"}, optional
            How to rank equal values, as in pandas.
        descending : bool, optional
            Give rank 1 to the greatest.
        axis, out, fill_value
            See `Segments`.

        Returns
        -------
        array
            One float64 row per member. NaN stays NaN, and a dropped member gets NaN.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 0, 1]).rank([7, 5, 7, 9])
        array([2.5, 1. , 2.5, 1. ])
        """
        question = Question(Statistic.RANK, False, bool(descending), _method(method, _OF_RANK))
        return self._per_member(Rank, data, axis, out, fill_value, question=question)

    @selection(_of_argsort, ORDERED_KINDS, family="per slot", differentiable=())
    def argsort(
        self, data: Array, *, descending: bool = False, axis: int = 0, out: Array | None = None
    ) -> Call[Array]:
        """Sort each segment's members by their data, column by column.

        Parameters
        ----------
        data : array_like
            Bools, integers, floats or times.
        descending : bool, optional
            Put the greatest first.
        axis, out
            See `Segments`.

        Returns
        -------
        array
            `order` with each segment sorted, in int64: stable, and with NaN last.

        Examples
        --------
        >>> fastseg.Segments.from_ids([1, 0, 1, -1]).argsort([7, 9, 5, 0])
        array([1, 2, 0])
        """
        question = Question(Statistic.SORT, descending=bool(descending))
        return Argsort(question, *self._ordered("argsort", data, axis, out), out)

    def _ordered(
        self, name: str, data: Any, axis: Any, out: Any, compares: bool = True
    ) -> tuple[Array, Grouping, int]:
        (data,), grouping, axis = self._prepare([data], axis, out, Fold.MIN if compares else None)
        require_kind(data.dtype, ORDERED_KINDS, name)
        return data, grouping, axis

    def _quantile(
        self,
        name: str,
        data: Any,
        q: Any,
        method: Any,
        axis: Any,
        out: Any,
        fill_value: Any,
        skipna: bool,
    ) -> Quantile:
        shares, method = _as_shares(q), _method(method, _OF_QUANTILE)
        data, grouping, axis = self._ordered(name, data, axis, out)
        empty = as_fill(fill_value, quantile_dtype(data.dtype, method))
        each = tuple(shares.reshape(-1).tolist())
        question = Question(Statistic.QUANTILE, bool(skipna), False, method, each, empty)
        return Quantile(question, data, grouping, axis, out, leading=shares.shape)

    def _end(
        self, end: Reduction, data: Any, axis: Any, out: Any, fill_value: Any, skipna: bool
    ) -> Ends:
        (data,), grouping, axis = self._prepare([data], axis, out, None)
        skips = bool(skipna) and can_be_missing(data.dtype)
        recipe = Recipe(end.fold, end.finish, as_fill(fill_value, data.dtype), skips)
        return Ends(end, recipe, data, grouping, axis, axis + 1, out=out)

"""The methods of `Segments` that give each member a row from its whole segment."""

from __future__ import annotations

from typing import Any

from fastseg._backend.primitives import Array
from fastseg._dispatch import operation
from fastseg._inputs.arrays import as_array, as_axis
from fastseg._plans.call import Call
from fastseg._plans.dot import Dot, dot_layout
from fastseg._plans.memberwise import (
    Broadcast,
    LogSoftmax,
    Softmax,
)

from . import formulas, quick_linear
from .base import Base
from .traits import DOT, per_member


class MemberMethods(Base):
    __slots__ = ()

    @per_member(Softmax, "f", formula=formulas.softmax)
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

    @per_member(LogSoftmax, "f", formula=formulas.log_softmax)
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

    @per_member(
        Broadcast,
        "biufcMm",
        is_linear=True,
        quick=quick_linear.broadcast,
        quick_gradient=quick_linear.broadcast_gradient,
    )
    def broadcast(
        self,
        values: Array,
        *,
        axis: int = 0,
        out: Array | None = None,
        fill_value: Any = 0,
        chunks: Any = None,
    ) -> Call[Array]:
        """Give each member its segment's row.

        Parameters
        ----------
        values : array_like
            One row per segment, of any dtype.
        axis, out
            See `Segments`.
        fill_value : scalar, optional
            The value of a dropped member. None stands for NaN or NaT if the dtype has one.
        chunks : int, tuple of int or str, optional
            Give a Dask array, with these chunks along the members.

        Returns
        -------
        array
            One row per member.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 2, -1]).broadcast([5, 6, 7], fill_value=-1)
        array([ 5,  5,  7, -1])
        """
        return self._per_member(Broadcast, values, axis, out, fill_value)

    @operation(DOT)
    def dot(
        self, left: Array, right: Array, *, axis: int = 0, out: Array | None = None
    ) -> Call[Array]:
        """Multiply each member's row by its segment's, and sum over the last axis.

        Parameters
        ----------
        left : array_like
            Bools or numbers, of shape ``(segments, ..., width)``.
        right : array_like
            The members' data, of shape ``(rows, ..., width)``. Its rows are not copied.
        axis, out
            See `Segments`. The last axis cannot hold the rows.

        Returns
        -------
        array
            Of shape ``(members, ...)``, and 0 for a dropped member. It has the wider of the two
            dtypes; integers and bools give float64. Neither side is conjugated.

        Examples
        --------
        >>> edges = fastseg.Segments.from_ids([0, 0, 1], indices=[1, 0, 1])
        >>> edges.dot([[1.0, 2.0], [0.0, -1.0]], [[3.0, 4.0], [5.0, 6.0]])
        array([17., 11., -6.])
        """
        arrays = [as_array(left), as_array(right)]
        layout = dot_layout(arrays[0], arrays[1], axis, self._sizes[1])
        axis = as_axis(axis, arrays[0].ndim)
        self._membership.check_rows(arrays[0].shape[axis], axis, "left", by_segment=True)
        self._membership.check_rows(arrays[1].shape[axis], axis, "right")
        (left, right), grouping = self._on_one_backend(arrays, [left, right], out)
        return Dot(left, right, grouping, axis, layout, out)

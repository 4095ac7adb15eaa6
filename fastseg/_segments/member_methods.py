"""The methods of `Segments` that give each member a row from its whole segment."""

from __future__ import annotations

from typing import Any

from fastseg._backend.primitives import Array
from fastseg._plans.call import Call
from fastseg._plans.memberwise import (
    Broadcast,
    LogSoftmax,
    MemberRows,
    Softmax,
)

from .base import Base
from .traits import per_member


class MemberMethods(Base):
    __slots__ = ()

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

    @per_member(Broadcast, "biufcMm", is_linear=True)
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

    @per_member(MemberRows, "f", is_linear=True)
    def _member_rows(self, data: Array, *, axis: int = 0) -> Call[Array]:
        """Give each member its row of the data, and a dropped one 0. Backward rules use this."""
        return self._per_member(MemberRows, data, axis, None)

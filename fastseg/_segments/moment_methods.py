"""The methods of `Segments` that measure spread."""

from __future__ import annotations

from fastseg._backend.primitives import Array
from fastseg._plans import reductions
from fastseg._plans.call import Call
from fastseg._plans.covariance import Covariance

from . import backward
from .base import Base
from .traits import per_segment


class MomentMethods(Base):
    __slots__ = ()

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

"""The methods of `Segments` that measure spread."""

from __future__ import annotations

from fastseg._backend.primitives import Array
from fastseg._plans import reductions
from fastseg._plans.call import Call
from fastseg._plans.covariance import Covariance, WeightedVariance
from fastseg._plans.reduce import Reduce

from .base import Base
from .traits import per_segment

_WEIGHTED = {"weights": ("weights",), "differentiable": ("data", "weights")}
_PAIR = {"data": ("x", "y"), "differentiable": ("x", "y")}


class MomentMethods(Base):
    __slots__ = ()

    @per_segment(reductions.VAR, **_WEIGHTED)
    def var(
        self,
        data: Array,
        *,
        axis: int = 0,
        out: Array | None = None,
        ddof: float = 0,
        fill_value: complex | None = None,
        skipna: bool = False,
        weights: Array | None = None,
    ) -> Call[Array]:
        """Compute each segment's variance, stably.

        Parameters
        ----------
        data : array_like
            Bools or numbers.
        axis, out, ddof, fill_value, skipna, weights
            See `Segments`. With weights, the divisor is ``sum(weights) - ddof``.

        Returns
        -------
        array
            NaN where empty. Integers and bools give float64, and complex data gives reals.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 2]).var([1, 2, 4])
        array([0.25,  nan, 0.  ])
        >>> fastseg.Segments.from_ids([0, 0, 2]).var([1, 5, 4], weights=[3, 1, 0])
        array([ 3., nan, nan])
        """
        plan = Reduce if weights is None else WeightedVariance
        return self._reduce(
            reductions.VAR, data, axis, out, fill_value, skipna, weights, ddof, plan=plan
        )

    @per_segment(reductions.STD, **_WEIGHTED)
    def std(
        self,
        data: Array,
        *,
        axis: int = 0,
        out: Array | None = None,
        ddof: float = 0,
        fill_value: complex | None = None,
        skipna: bool = False,
        weights: Array | None = None,
    ) -> Call[Array]:
        """Compute each segment's standard deviation, stably.

        Parameters
        ----------
        data : array_like
            Bools or numbers.
        axis, out, ddof, fill_value, skipna, weights
            See `Segments`. With weights, the divisor is ``sum(weights) - ddof``.

        Returns
        -------
        array
            NaN where empty. Integers and bools give float64, and complex data gives reals.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 2]).std([1, 2, 4])
        array([0.5, nan, 0. ])
        """
        plan = Reduce if weights is None else WeightedVariance
        return self._reduce(
            reductions.STD, data, axis, out, fill_value, skipna, weights, ddof, plan=plan
        )

    @per_segment(reductions.COV, linear_in=("x", "y"), **_PAIR)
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

    @per_segment(reductions.CORR, **_PAIR)
    def corr(
        self,
        x: Array,
        y: Array,
        *,
        axis: int = 0,
        out: Array | None = None,
        fill_value: complex | None = None,
        skipna: bool = False,
    ) -> Call[Array]:
        """Compute each segment's Pearson correlation of two arrays, element by element and stably.

        Parameters
        ----------
        x, y : array_like
            Bools, integers or floats, of one shape.
        axis, out, fill_value, skipna
            See `Segments`. ``skipna`` leaves out a pair if either value is NaN.

        Returns
        -------
        array
            From -1 to 1, in the dtype that `cov` gives. NaN where empty, and where either array is
            constant, which ``fill_value`` does not change.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 0, 2]).corr([1, 2, 3, 4], [6, 2, 4, 5])
        array([-0.5,  nan,  nan])
        """
        return self._reduce(
            reductions.CORR, x, axis, out, fill_value, skipna, others=[y], plan=Covariance
        )

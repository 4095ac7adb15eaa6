"""The methods of `Segments` that fold each segment into one row."""

from __future__ import annotations

from fastseg._backend.primitives import Array
from fastseg._plans import reductions
from fastseg._plans.call import Call
from fastseg._plans.reduce import Reduce
from fastseg._plans.row_sparse import RowSparseReduce

from .base import Base
from .traits import per_segment, weighted


class FoldMethods(Base):
    __slots__ = ()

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
        sparse_gradient: bool = False,
    ) -> Call[Array]:
        """Sum each segment.

        Parameters
        ----------
        data : array_like
            Bools, numbers or durations.
        axis, out, weights, fill_value, skipna, sparse_gradient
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
        plan = RowSparseReduce if sparse_gradient else Reduce
        return self._reduce(reductions.SUM, data, axis, out, fill_value, skipna, weights, plan=plan)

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
        sparse_gradient: bool = False,
    ) -> Call[Array]:
        """Average each segment; with weights, divide by their sum.

        Parameters
        ----------
        data : array_like
            Bools, numbers or times.
        axis, out, weights, fill_value, skipna, sparse_gradient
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
        plan = RowSparseReduce if sparse_gradient else Reduce
        return self._reduce(
            reductions.MEAN, data, axis, out, fill_value, skipna, weights, plan=plan
        )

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
        sparse_gradient: bool = False,
    ) -> Call[Array]:
        """Divide each segment's sum by sqrt(count), or by sqrt(sum(weights**2)).

        Parameters
        ----------
        data : array_like
            Bools, integers or floats.
        axis, out, weights, fill_value, skipna, sparse_gradient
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
        plan = RowSparseReduce if sparse_gradient else Reduce
        return self._reduce(
            reductions.SQRT_N, data, axis, out, fill_value, skipna, weights, plan=plan
        )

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
            Bools, integers, floats or times.
        axis, out, fill_value, skipna
            See `Segments`.

        Returns
        -------
        array
            +inf, or an integer dtype's largest value, where empty. For times, NaT.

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
            Bools, integers, floats or times.
        axis, out, fill_value, skipna
            See `Segments`.

        Returns
        -------
        array
            -inf, or an integer dtype's lowest value, where empty. For times, NaT.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 2]).max([1, 2, 4], fill_value=0)
        array([2, 0, 4])
        """
        return self._reduce(reductions.MAX, data, axis, out, fill_value, skipna)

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
            Bools, integers, floats or times.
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
            Bools, integers, floats or times.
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
        """Count each segment's values that are not NaN or NaT.

        Parameters
        ----------
        data : array_like
            Bools, numbers or times.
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

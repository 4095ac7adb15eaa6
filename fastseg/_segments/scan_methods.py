"""The methods of `Segments` that follow the members' order, and give one row per member."""

from __future__ import annotations

from typing import Any

from fastseg._backend.primitives import Array
from fastseg._inputs.arrays import as_integer
from fastseg._plans.call import Call
from fastseg._plans.memberwise import Shift
from fastseg._plans.scans import Bfill, Cummax, Cummin, Cumprod, Cumsum, Ffill

from . import formulas
from .base import Base
from .traits import per_member


class ScanMethods(Base):
    __slots__ = ()

    @per_member(Cumsum, Cumsum.kinds, is_linear=True, formula=formulas.cumsum)
    def cumsum(
        self,
        data: Array,
        *,
        axis: int = 0,
        out: Array | None = None,
        fill_value: Any = 0,
        skipna: bool = False,
    ) -> Call[Array]:
        """Compute running sums within each segment, in the members' order.

        Parameters
        ----------
        data : array_like
            Bools, numbers or durations.
        axis, out, fill_value, skipna
            See `Segments`.

        Returns
        -------
        array
            One row per member. Integers and bools widen to 64 bits. With ``skipna``, a NaN stays
            where it is and affects nothing after it.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 2]).cumsum([1, 2, 4])
        array([1, 3, 4])
        """
        return self._per_member(Cumsum, data, axis, out, fill_value, skipna=skipna)

    @per_member(Cumprod, Cumprod.kinds, formula=formulas.cumprod)
    def cumprod(
        self,
        data: Array,
        *,
        axis: int = 0,
        out: Array | None = None,
        fill_value: Any = None,
        skipna: bool = False,
    ) -> Call[Array]:
        """Compute running products within each segment, in the members' order.

        Parameters
        ----------
        data : array_like
            Bools or numbers.
        axis, out, fill_value, skipna
            See `Segments`.

        Returns
        -------
        array
            As for `cumsum`, but blank for a dropped member.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 2]).cumprod([3, 2, 4])
        array([3, 6, 4])
        """
        return self._per_member(Cumprod, data, axis, out, fill_value, skipna=skipna)

    @per_member(Cummin, Cummin.kinds, formula=formulas.selecting_scan("cummin", "ffill"))
    def cummin(
        self,
        data: Array,
        *,
        axis: int = 0,
        out: Array | None = None,
        fill_value: Any = None,
        skipna: bool = False,
    ) -> Call[Array]:
        """Compute running minima within each segment, in the members' order.

        Parameters
        ----------
        data : array_like
            Bools, integers, floats or times.
        axis, out, fill_value, skipna
            See `Segments`.

        Returns
        -------
        array
            As for `cumsum`, but in the data's dtype, and blank for a dropped member.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 0]).cummin([2, 3, 1])
        array([2, 2, 1])
        """
        return self._per_member(Cummin, data, axis, out, fill_value, skipna=skipna)

    @per_member(Cummax, Cummax.kinds, formula=formulas.selecting_scan("cummax", "ffill"))
    def cummax(
        self,
        data: Array,
        *,
        axis: int = 0,
        out: Array | None = None,
        fill_value: Any = None,
        skipna: bool = False,
    ) -> Call[Array]:
        """Compute running maxima within each segment, in the members' order.

        Parameters
        ----------
        data : array_like
            Bools, integers, floats or times.
        axis, out, fill_value, skipna
            See `Segments`.

        Returns
        -------
        array
            As for `cumsum`, but in the data's dtype, and blank for a dropped member.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 0]).cummax([2, 1, 3])
        array([2, 2, 3])
        """
        return self._per_member(Cummax, data, axis, out, fill_value, skipna=skipna)

    @per_member(Shift, "biufcMm", is_linear=True)
    def shift(
        self,
        data: Array,
        periods: int = 1,
        *,
        axis: int = 0,
        out: Array | None = None,
        fill_value: Any = None,
    ) -> Call[Array]:
        """Give each member the row of an earlier member of its segment.

        Parameters
        ----------
        data : array_like
            Of any dtype.
        periods : int, optional
            How many members earlier. A negative number takes a later member.
        axis, out, fill_value
            See `Segments`.

        Returns
        -------
        array
            One row per member; blank where there is no such member.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 1, 0, 1]).shift([1.0, 2.0, 3.0, 4.0])
        array([nan, nan,  1.,  2.])
        """
        periods = as_integer(periods, "periods")
        return self._per_member(Shift, data, axis, out, fill_value, periods=periods)

    @per_member(Ffill, Ffill.kinds, formula=formulas.selecting_scan("ffill", "ffill"))
    def ffill(
        self, data: Array, *, axis: int = 0, out: Array | None = None, fill_value: Any = None
    ) -> Call[Array]:
        """Replace each NaN or NaT by the last value before it in its segment.

        Parameters
        ----------
        data : array_like
            Bools, numbers or times.
        axis, out, fill_value
            See `Segments`.

        Returns
        -------
        array
            One row per member; blank where there is no such value.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 1, 1]).ffill([1.0, np.nan, np.nan, 4.0])
        array([ 1.,  1., nan,  4.])
        """
        return self._per_member(Ffill, data, axis, out, fill_value, skipna=True)

    @per_member(Bfill, Bfill.kinds, formula=formulas.selecting_scan("bfill", "bfill"))
    def bfill(
        self, data: Array, *, axis: int = 0, out: Array | None = None, fill_value: Any = None
    ) -> Call[Array]:
        """Replace each NaN or NaT by the next value after it in its segment.

        Parameters
        ----------
        data : array_like
            Bools, numbers or times.
        axis, out, fill_value
            See `Segments`.

        Returns
        -------
        array
            One row per member; blank where there is no such value.

        Examples
        --------
        >>> fastseg.Segments.from_ids([0, 0, 1, 1]).bfill([1.0, np.nan, np.nan, 4.0])
        array([ 1., nan,  4.,  4.])
        """
        return self._per_member(Bfill, data, axis, out, fill_value, skipna=True)

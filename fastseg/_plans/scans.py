"""Running totals within segments, and their gradients."""

from __future__ import annotations

from typing import Any

from fastseg._backend.primitives import Array, DType, Scan
from fastseg._inputs.arrays import cast
from fastseg._inputs.dtypes import FLOAT64, KINDS, blank, nearest_value, require_kind, widest_dtype

from .grouped import with_whole_nans
from .memberwise import MemberwiseCall
from .reductions import widened_integers


class ScanCall(MemberwiseCall):
    skips_dropped = True
    name: str
    kind: Scan
    kinds: str
    reverse = False

    def __init__(self, *arguments: Any, skipna: bool) -> None:
        super().__init__(*arguments)
        self.skipna = bool(skipna) and KINDS[self.data.dtype] in "fcMm"

    @classmethod
    def result_dtype(cls, dtype: DType) -> DType:
        require_kind(dtype, cls.kinds, cls.name)
        return widened_integers(dtype) if cls.kind in (Scan.ADD, Scan.MULTIPLY) else dtype

    def write(self, out: Array) -> None:
        block = self.data_block()
        if self.paired and self.skipna:
            block = with_whole_nans(block, self.data.dtype, self.grouping.backend.xp)
        if block.dtype.kind == "u":
            out = out.view(f"u{out.itemsize}")  # bools are read as uint8, and give the same bits
        self.grouping.scan(self.kind, block, out, self.reverse, self.skipna)

    def members(self) -> Array:
        """Each member's data in an unpaired block of the widest dtype; NaN for a dropped one."""
        grouping, dtype = self.grouping, self.data.dtype
        block = grouping.backend.empty((self.outer, grouping.size, self.inner), dtype)
        self.select(grouping.backend.xp.arange(grouping.size), block, blank(dtype))
        self.fill_rows(block, 1, grouping.dropped(), blank(dtype))
        return cast(block, widest_dtype(dtype))

    def scanned(
        self, kind: Scan, members: Array, reverse: bool = False, skipna: bool = False
    ) -> Array:
        """The scan of a block that has one row per member. A dropped member gets 0."""
        out = self.new_block(members, self.grouping.size, members.dtype)
        self.grouping.scan(kind, members, out, reverse, skipna, gather=False)
        self.fill_rows(out, 1, self.grouping.dropped(), nearest_value(0, out.dtype))
        return out


class Cumsum(ScanCall):
    name, kind, kinds = "cumsum", Scan.ADD, "biufcm"

    def pull(self, cotangent: Array) -> Array:
        xp, cotangent = self.grouping.backend.xp, self.for_shares(cotangent)
        if not self.skipna:
            return self.gradient_from_members(self.scanned(Scan.ADD, cotangent, reverse=True))
        is_skipped = xp.isnan(self.members())
        is_skipped = is_skipped.repeat(2, axis=2) if self.paired else is_skipped
        zero = cotangent.dtype.type(0)
        shares = self.scanned(Scan.ADD, xp.where(is_skipped, zero, cotangent), reverse=True)
        return self.gradient_from_members(xp.where(is_skipped, zero, shares))


class Cumprod(ScanCall):
    name, kind, kinds = "cumprod", Scan.MULTIPLY, "biufc"

    def __init__(self, *arguments: Any, skipna: bool) -> None:
        super().__init__(*arguments, skipna=skipna)
        self.paired = False

    def pull(self, cotangent: Array) -> Array:
        """A member's share is the sum of the later products times their cotangents, over itself.

        For that division a segment's first zero counts as 1. The members before it take nothing
        from it on, and those after it nothing at all.
        """
        xp, x = self.grouping.backend.xp, self.members()
        is_skipped = xp.isnan(x) & self.skipna
        zeros = self.scanned(Scan.ADD, (x == 0).astype(FLOAT64))
        is_first_zero = (x == 0) & (zeros == 1)
        x = xp.where(is_skipped | is_first_zero, 1, x)
        terms = cast(cotangent, x.dtype) * self.scanned(Scan.MULTIPLY, x).conj()
        terms = xp.where(is_skipped, 0, terms)
        before = self._later_sums(xp.where(zeros == 0, terms, 0)) / x.conj()
        shares = xp.where(zeros == 0, before, xp.where(is_first_zero, self._later_sums(terms), 0))
        self.fill_rows(shares, 1, self.grouping.dropped(), nearest_value(0, shares.dtype))
        return self.gradient_from_members(xp.where(is_skipped, 0, shares))

    def _later_sums(self, terms: Array) -> Array:
        reals = self.grouping.backend.contiguous(terms).view(FLOAT64)
        return self.scanned(Scan.ADD, reals, reverse=True).view(terms.dtype)


class Selecting(ScanCall):
    """A scan in which each result is the value of one member."""

    def pull(self, cotangent: Array) -> Array:
        grouping, xp, x = self.grouping, self.grouping.backend.xp, self.members()
        own = xp.arange(grouping.size, dtype=FLOAT64).reshape(1, -1, 1)
        taken_over = xp.where(self.takes_over(x), own, xp.nan)
        holders = self.scanned(Scan.LATEST, taken_over, self.reverse)
        self.fill_rows(holders, 1, grouping.dropped(), blank(FLOAT64))
        is_unused = xp.isnan(holders)
        if self.skipna and self.kind is not Scan.LATEST:
            is_unused |= xp.isnan(x)
        positions = xp.where(is_unused, -1, holders).astype("int64")
        return self.gradient_of_selection(positions, cotangent.view(self.data.dtype))

    def takes_over(self, x: Array) -> Array:
        """Where a member's own value replaces the running one."""
        raise NotImplementedError


class Cummin(Selecting):
    name, kind, kinds = "cummin", Scan.LEAST, "biufMm"
    compares = True

    def takes_over(self, x: Array) -> Array:
        """The first of equal values keeps the lead, as in `argmin`, and so does the first NaN."""
        backend, xp = self.grouping.backend, self.grouping.backend.xp
        running = self.scanned(self.kind, x, skipna=self.skipna)
        held = self.scanned(Scan.LATEST, running) if self.skipna else running
        before, sources = backend.empty(x.shape, x.dtype), self.grouping.shifted(1)
        backend.take(held, sources, before, blank(x.dtype))
        if self.skipna:
            return ~xp.isnan(x) & (running != before)
        return (sources < 0).reshape(1, -1, 1) | (~xp.isnan(before) & (running != before))


class Cummax(Cummin):
    name, kind = "cummax", Scan.GREATEST


class Ffill(Selecting):
    name, kind, kinds = "ffill", Scan.LATEST, "biufcMm"

    def write(self, out: Array) -> None:
        xp, dtype = self.grouping.backend.xp, self.data.dtype
        if not self.skipna or self.fill[0] != self.fill[0]:
            return super().write(out)
        filled = self.new_block(out, self.grouping.size, out.dtype)
        super().write(filled)
        filled = filled.view(dtype)
        out.view(dtype)[...] = xp.where(xp.isnan(filled), self.fill[0], filled)

    def takes_over(self, x: Array) -> Array:
        return ~self.grouping.backend.xp.isnan(x)


class Bfill(Ffill):
    name, reverse = "bfill", True

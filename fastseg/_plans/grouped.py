"""What all calls on grouped rows share: seeing arrays as blocks, and sending gradients to rows."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from fastseg._backend.primitives import Array, DType, Rule, Terms
from fastseg._errors import InvalidArgumentError, check_size
from fastseg._inputs.arrays import cast
from fastseg._inputs.dtypes import INT64, real_dtype, working_dtype

from .call import Call, with_rows
from .grouping import Grouping, total_recipe


def as_reals(block: Array) -> Array:
    """See a complex block as a real one twice as wide."""
    if block.shape[2] != 1 and block.strides[2] != block.itemsize:
        block = block.copy()
    return block.view(real_dtype(block.dtype))


def with_whole_nans(block: Array, dtype: DType, xp: Any) -> Array:
    """A paired block of complex `dtype` in which a number's parts are both NaN if either is."""
    whole = block.view(dtype)
    nan = dtype.type(complex(math.nan, math.nan))
    return xp.ascontiguousarray(xp.where(xp.isnan(whole), nan, whole)).view(block.dtype)


def _as_zeros_and_ones(bools: Array) -> Array:
    """Bools as uint8. To NumPy any byte but 0 is true, and Pillow's bitmaps use 255."""
    raw = bools.view("uint8")
    if not isinstance(raw, np.ndarray):
        return raw
    unrepeated = raw[tuple(slice(None if stride else 1) for stride in raw.strides)]
    return np.minimum(raw, 1) if unrepeated.max(initial=0) > 1 else raw


def check_result(shape: tuple[int, ...], dtype: DType, out: Array | None) -> None:
    """Check that such a result can exist, and that `out` fits it."""
    check_size(shape, dtype.itemsize)
    if out is not None:
        given = out.dtype if out.dtype.isnative else out.dtype.newbyteorder("=")
        if out.shape != shape or given != dtype:
            raise InvalidArgumentError(
                f"out must have shape {shape} and dtype {dtype}, "
                f"but has shape {out.shape} and dtype {out.dtype}"
            )


class GroupedCall(Call[Array]):
    """A call on `data` whose axes `start:stop` are its rows.

    With several `heads`, a row is cut into that many parts, which become the block's outer slices,
    so that each can have its own weights. With `paired`, a complex block is seen as real.
    `others` are further arrays of data, of the same shape.
    """

    __slots__ = ("data", "grouping", "heads", "inner", "others", "outer", "paired", "start", "stop")
    leading: tuple[int, ...] = ()
    """The extents of any axes that the result has before the data's."""

    def __init__(
        self, data: Array, grouping: Grouping, start: int, stop: int, paired: bool, heads: int = 1
    ) -> None:
        shape = data.shape
        self.data = data
        self.grouping = grouping
        self.start = start
        self.stop = stop
        self.paired = paired
        self.heads = heads
        self.others: tuple[Array, ...] = ()
        self.outer = math.prod(shape[:start]) if start else 1
        self.inner = math.prod(shape[stop:])

    def operands(self) -> tuple[Array, ...]:
        return self.data, *self.others

    def without_data(self, data: Array, zeros: Array) -> GroupedCall | None:
        if self.data is not data:
            return None
        self.data = zeros
        return self

    def shape_with(self, rows: int) -> tuple[int, ...]:
        """The data's shape, with another number of rows."""
        return with_rows(self.data.shape, self.start, self.stop, rows)

    def to_block(self, array: Array, rows: int) -> Array:
        """See an array of `shape_with(rows)` as a block; without a copy if it is contiguous."""
        if self.heads == 1:
            block = array.reshape(self.outer, rows, self.inner)
        else:
            block = array.reshape(rows, self.heads, self.inner // self.heads).transpose(1, 0, 2)
        if self.paired and block.dtype.kind == "c":
            return as_reals(block)
        return block

    def data_rows(self) -> int:
        return math.prod(self.data.shape[self.start : self.stop])

    def data_block(self) -> Array:
        block = self.to_block(self.data, self.data_rows())
        if block.dtype.kind != "b":
            return block
        return block.view("uint8") if self.needs_only_truth() else _as_zeros_and_ones(block)

    def needs_only_truth(self) -> bool:
        """Whether the kernel asks of each value only if it is 0."""
        return False

    def new_block(self, like: Array, rows: int, dtype: DType) -> Array:
        return self.grouping.backend.empty((like.shape[0], rows, like.shape[2]), dtype)

    def new_result(self, rows: int, dtype: DType, out: Array | None) -> Array:
        return self.new_array(self.shape_with(rows), dtype, out)

    def new_array(self, shape: tuple[int, ...], dtype: DType, out: Array | None) -> Array:
        """Where to write a result: a new array, or `out` if kernels can write it."""
        check_result(shape, dtype, out)
        is_plain = out is not None and out.flags.c_contiguous and out.dtype.isnative
        if out is not None and is_plain and getattr(out.flags, "aligned", True):
            # A subclass may reshape in its own way, as numpy.matrix does.
            return np.asarray(out) if isinstance(out, np.ndarray) else out
        return self.grouping.backend.empty(shape, dtype)

    @staticmethod
    def deliver(result: Array, out: Array | None) -> Array:
        if out is None or out is result:
            return result
        out[...] = result  # NumPy copies nothing from a plain view of `out` itself
        return out

    def select(self, positions: Array, out: Array, fill: Array) -> None:
        """Copy members' data to an unpaired block, by a vector or a block of their positions."""
        rows = self.grouping.rows_of(positions)
        table = self.data.reshape(self.outer, self.data_rows(), self.inner)
        self.grouping.backend.take(table, cast(rows, INT64) if rows.ndim > 1 else rows, out, fill)

    def gradient_of_selection(self, positions: Array, cotangent: Array) -> Array:
        """The data's gradient, if `select` gave the result. `cotangent` may be of a wider dtype."""
        backend, rows = self.grouping.backend, self.grouping.rows_of(positions)
        gradient = backend.empty(self.data.shape, self.data.dtype)
        out = gradient.reshape(self.outer, self.data_rows(), self.inner)
        if rows.ndim > 1:
            # Each element goes its own way, so both arrays are seen as one column.
            firsts = backend.xp.arange(self.outer).reshape(-1, 1, 1) * out.shape[1]
            places = (firsts + rows) * self.inner + backend.xp.arange(self.inner)
            rows, out = backend.xp.where(rows < 0, -1, places).reshape(-1), out.reshape(1, -1, 1)
        shares = cotangent.reshape(out.shape[0], len(rows), out.shape[2])
        if out.dtype.kind == "c":
            shares, out = as_reals(shares), as_reals(out)
        Grouping(backend, len(rows), out.shape[1], rows).fold(total_recipe(out.dtype), shares, out)
        return gradient

    def zero_gradients(self, names: Collection[str]) -> dict[str, Array]:
        zeros, inputs = self.grouping.backend.xp.zeros, self.inputs()
        return {name: zeros(inputs[name].shape, inputs[name].dtype) for name in names}

    def new_gradient(self) -> tuple[Array, Array]:
        """An array for the data's gradient, and the same as a block."""
        gradient = self.grouping.backend.empty(self.data.shape, self.data.dtype)
        return gradient, self.to_block(gradient, self.data_rows())

    def spread_gradient(
        self, rule: Rule, terms: Terms, block: Array, skipna: bool = False
    ) -> Array:
        """The data's gradient, in which each member's share is given by `rule`."""
        grouping = self.grouping
        backend, indices = grouping.backend, grouping.indices
        gradient, out = self.new_gradient()
        if indices is None:
            backend.spread(rule, terms, block, grouping.member_ids(), None, out, skipna)
        elif terms.factor is None:
            by_row = grouping.transposed(out.shape[1]).runs()
            backend.spread_to_rows(rule, terms.center, terms.scale, block, by_row, out, skipna)
        else:
            # The factor is a cotangent that is as large as the shares.
            shares = self.new_block(out, grouping.size, working_dtype(out.dtype))
            backend.spread(rule, terms, block, grouping.member_ids(), indices, shares, skipna)
            self.add_to_rows(shares, out)
        return gradient

    def for_shares(self, block: Array) -> Array:
        """Widen halves if their members' shares will be added up, so that sums are rounded once."""
        gathers_halves = self.grouping.indices is not None and block.itemsize == 2
        return cast(block, working_dtype(block.dtype)) if gathers_halves else block

    def gradient_from_members(self, shares: Array) -> Array:
        """The data's gradient, from a new block that has each member's share."""
        if self.grouping.indices is None:
            shares = cast(shares, real_dtype(self.data.dtype) if self.paired else self.data.dtype)
            return shares.view(self.data.dtype).reshape(self.data.shape)
        gradient, out = self.new_gradient()
        if out.dtype.kind == "c":
            shares, out = as_reals(shares), as_reals(out)
        self.add_to_rows(shares, out)
        return gradient

    def add_to_rows(self, shares: Array, out: Array) -> None:
        by_row = self.grouping.transposed(out.shape[1])
        by_row.fold(total_recipe(out.dtype), shares, out, gather=False)

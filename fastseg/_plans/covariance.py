"""The plans of `Segments.cov` and `corr`, and of `var` and `std` with weights.

On the CPU one kernel gives a real result. All else works from `Sums`, a few columns at a time.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastseg._backend.primitives import Array, Fault, Finish, Rule, Terms
from fastseg._inputs.arrays import cast
from fastseg._inputs.devices import CPU
from fastseg._inputs.dtypes import FLOAT64

from .member_chunk import MemberChunk
from .merging import Fields, Merger
from .moment_tile import MomentTile
from .moments import Sums
from .reduce import Reduce
from .reductions import CENTER

# A tile has this many columns, which bounds its scratch, or more if it then has few elements.
_LEAST_TILE_COLUMNS = 16
_LEAST_TILE_ELEMENTS = 65536

_Index = tuple[slice, slice, slice]


class _MomentPlan(Reduce):
    __slots__ = ()

    def write(self, result: Array) -> Fault:
        grouping, recipe = self.grouping, self.recipe
        out, whole = self.to_block(result, grouping.num_segments), self.whole()
        if grouping.backend is CPU and not self.paired:
            whole.run_kernel(whole.variables[0], out)
            return False
        values = grouping.backend.empty(out.shape, out.dtype)  # a MemoryError must not touch `out`
        with np.errstate(all="ignore"):
            for index, tile in self._tiles():
                sums = tile.sums()
                value = sums.value(recipe, self.weights is not None)
                value = sums.xp.where(sums.is_empty(recipe.ddof), float(recipe.empty[0]), value)
                values[index] = value[..., 0]
        out[...] = values
        return False

    def merger(self) -> Merger:
        return _SumsMerger(self.recipe, self.data.dtype, self.weights is not None, type(self))

    @abstractmethod
    def whole(self) -> MomentTile:
        """All the columns, as they lie."""

    def _tiles(self) -> Iterator[tuple[_Index, MomentTile]]:
        grouping, whole = self.grouping, self.whole()
        outer, rows, inner = whole.variables[0].shape
        rows = max(rows, grouping.size, grouping.num_segments, 1)
        columns = max(_LEAST_TILE_ELEMENTS // rows, _LEAST_TILE_COLUMNS)
        outers = max(columns // max(inner, 1), 1)
        for first in range(0, outer, outers):
            some = slice(first, first + outers)
            weights = whole.weights
            if weights is not None and self.heads > 1:
                weights = weights[some]
            for column in range(0, inner, columns):
                index = some, slice(None), slice(column, column + columns)
                variables = [each[index] for each in whole.variables]
                yield index, MomentTile(grouping, self.recipe, variables, weights)

    def _send_to_rows(self, shares: Array, out: Array) -> None:
        if self.grouping.indices is None:
            out[...] = shares
        else:
            self.add_to_rows(shares, out)


class Covariance(_MomentPlan):
    """Of `data` with the one array in `others`. With the finish ROOT, it is their correlation."""

    __slots__ = ()

    def whole(self) -> MomentTile:
        blocks = [self.to_block(each, self.data_rows()) for each in self.operands()]
        return MomentTile(self.grouping, self.recipe, blocks, None)

    def inputs(self) -> dict[str, Any]:
        return {"x": self.data, "y": self.others[0]}

    @np.errstate(all="ignore")
    def gradients(self, names: Collection[str], cotangent: Array) -> dict[str, Array]:
        if not (self.data.size and cotangent.size):
            return self.zero_gradients(names)
        backend, inputs = self.grouping.backend, self.inputs()
        cotangent = self.to_block(cotangent, self.grouping.num_segments)
        gradients = {name: backend.empty(self.data.shape, inputs[name].dtype) for name in names}
        rule = _correlation_shares if self.recipe.finish is Finish.ROOT else _covariance_shares
        for index, tile in self._tiles():
            tile = tile.as_floats()
            sums, slope = tile.sums(), cast(cotangent[index], FLOAT64)
            for name, gradient in gradients.items():
                shares = rule(tile, sums, slope, list(inputs).index(name))
                self._send_to_rows(shares, self.to_block(gradient, self.data_rows())[index])
        return gradients


def _covariance_shares(tile: MomentTile, sums: Sums, cotangent: Array, own: int) -> Array:
    """Each array's gradient is in proportion to the other's distances from its mean."""
    ddof = tile.recipe.ddof
    shares = _deviations(tile, sums, 1 - own, cotangent / (sums.weight[..., 0] - ddof))
    return sums.xp.where(_takes_part(tile, sums.is_empty(ddof)), shares, 0.0)


def _correlation_shares(tile: MomentTile, sums: Sums, cotangent: Array, own: int) -> Array:
    """That is the other's unit vector of distances, less its part along this array's own."""
    xp = sums.xp
    norms = xp.sqrt(sums.spread(False))
    slope = cotangent / norms[..., own]
    shares = _deviations(tile, sums, 1 - own, slope / norms[..., 1 - own])
    shares -= _deviations(tile, sums, own, slope * sums.correlation()[..., 0] / norms[..., own])
    is_constant = (norms == 0).any(axis=-1, keepdims=True)
    return xp.where(_takes_part(tile, is_constant), shares, 0.0)


class WeightedVariance(_MomentPlan):
    __slots__ = ()

    def whole(self) -> MomentTile:
        assert self.weights is not None
        block = self.data_block() if self.paired else self.to_block(self.data, self.data_rows())
        heads = math.prod(self.weights.shape[1:])  # which, unlike `self.heads`, may be 0
        weights = self.weights.reshape(self.grouping.size, heads, 1).transpose(1, 0, 2)
        return MomentTile(self.grouping, self.recipe, self._parts(block), weights)

    @np.errstate(all="ignore")
    def gradients(self, names: Collection[str], cotangent: Array) -> dict[str, Array]:
        """For a distance d from the mean: 2 w d, and |d|**2 - variance, over the divisor."""
        assert self.weights is not None
        if not (self.data.size and cotangent.size):
            return self.zero_gradients(names)
        grouping, recipe, xp = self.grouping, self.recipe, self.grouping.backend.xp
        cotangent = self.to_block(cotangent, grouping.num_segments)
        gradients, outs = {}, []
        if "data" in names:
            gradients["data"], block = self.new_gradient()
            outs = self._parts(block)
        by_head = xp.zeros((self.heads, grouping.size), FLOAT64) if "weights" in names else None
        for index, tile in self._tiles():
            tile = tile.as_floats()
            sums = tile.sums()
            variance = sums.value(recipe._replace(finish=Finish.TOTAL), True)
            slope = cast(cotangent[index], FLOAT64) / (sums.weight[..., 0] - recipe.ddof)
            is_flat = sums.is_empty(recipe.ddof)
            if recipe.finish is Finish.ROOT:
                slope /= 2 * xp.sqrt(variance[..., 0])
                is_flat |= variance == 0
            takes_part = _takes_part(tile, is_flat)
            for part, out in enumerate(outs):
                shares = _deviations(tile, sums, part, 2 * slope) * tile.weights
                self._send_to_rows(xp.where(takes_part, shares, 0.0), out[index])
            if by_head is not None:
                shares = xp.where(takes_part, _weight_shares(tile, sums, variance, slope), 0.0)
                if self.heads > 1:
                    by_head[index[0]] += shares.sum(axis=2)
                else:
                    by_head += shares.sum(axis=(0, 2))
        if by_head is not None:
            by_member = cast(by_head.T.reshape(self.weights.shape), self.weights.dtype)
            gradients["weights"] = xp.ascontiguousarray(by_member)
        return gradients

    def _parts(self, block: Array) -> list[Array]:
        return [block[..., ::2], block[..., 1::2]] if self.paired else [block]


def _weight_shares(tile: MomentTile, sums: Sums, variance: Array, slope: Array) -> Array:
    shares = tile.spread(Rule.SCALE, Terms(scale=-slope * variance[..., 0]))
    for part in range(len(tile.variables)):
        shares += _deviations(tile, sums, part, slope) * _deviations(tile, sums, part, None)
    return shares


def _deviations(tile: MomentTile, sums: Sums, variable: int, scale: Array | None) -> Array:
    """Each member's distance from its segment's mean, times the segment's `scale`."""
    terms = Terms(sums.anchor[..., variable], sums.offset()[..., variable], scale)
    return tile.spread(Rule.DEVIATION, terms, variable)


def _takes_part(tile: MomentTile, is_flat: Array) -> Array:
    """Which members are kept, and in a segment whose result has a slope."""
    return tile.spread(Rule.SCALE, Terms(scale=cast(~is_flat[..., 0], FLOAT64))) != 0


@dataclass(eq=False, repr=False)
class _SumsMerger(Merger):
    plan: type[_MomentPlan]

    def start(self, chunk: MemberChunk) -> Fields:
        call = chunk.call
        arrays = call.data, call.grouping, call.start, call.stop, call.weights, None, call.others
        sums = self.plan(CENTER, self.recipe, *arrays).whole().sums()
        shape = call.shape_with(call.grouping.num_segments)
        fields = (each.swapaxes(0, 1) if call.heads > 1 else each for each in sums)
        return tuple(each.reshape(*shape, each.shape[-1]) for each in fields)

    def combine(self, left: Fields, right: Fields) -> Fields:
        return tuple(Sums(*left).merged(Sums(*right), self.weighted))

    def value(self, fields: Fields) -> tuple[Array, Array]:
        sums = Sums(*fields)
        value = sums.value(self.recipe, self.weighted)
        return value[..., 0], sums.is_empty(self.recipe.ddof)[..., 0]

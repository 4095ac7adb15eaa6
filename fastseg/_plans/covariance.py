"""The plan of `Segments.cov`.

It takes two passes, as a variance's gradient does: one for each segment's means, and one for the
products of the members' distances from them. Those are in float64, a few columns at a time.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from fastseg._backend.primitives import Array, Fault, Rule, Terms
from fastseg._inputs.arrays import cast
from fastseg._inputs.dtypes import FLOAT64, KINDS

from .grouping import total_recipe
from .member_chunk import MemberChunk
from .merging import Fields, Merger
from .reduce import Reduce
from .reductions import CENTER

# A tile has this many columns, which bounds its scratch, or more if it then has few elements.
_LEAST_TILE_COLUMNS = 16
_LEAST_TILE_ELEMENTS = 65536

_Tile = tuple[slice, slice, slice]


class Covariance(Reduce):
    """Of `data` with the one array in `others`."""

    def write(self, result: Array) -> Fault:
        xp, ddof = self.grouping.backend.xp, self.recipe.ddof
        count, _, _, products = self.moments()
        with np.errstate(all="ignore"):
            value = xp.where(
                count > max(ddof, 0), products / (count - ddof), float(self.recipe.empty[0])
            )
            self.to_block(result, self.grouping.num_segments)[...] = value
        return False

    def moments(self) -> list[Array]:
        """Blocks of each segment's count, its two means, and its sum of products about those."""
        grouping, xp = self.grouping, self.grouping.backend.xp
        shape = (self.outer, grouping.num_segments, self.inner)
        count, mean_x, mean_y, products = (grouping.backend.empty(shape, FLOAT64) for _ in range(4))
        for tile, (x, y) in self._tiles():
            mean_x[tile], count[tile] = self._center(x)
            mean_y[tile], _ = self._center(y)
            from_x, from_y = self._distances(x, mean_x[tile]), self._distances(y, mean_y[tile])
            with np.errstate(all="ignore"):
                # The means were rounded, so the distances from them do not quite sum to 0.
                excess = self._sum(from_x) * (self._sum(from_y) / xp.maximum(count[tile], 1))
                from_x *= from_y
                products[tile] = self._sum(from_x) - xp.where(xp.isfinite(excess), excess, 0.0)
        return [count, mean_x, mean_y, products]

    def merger(self) -> Merger:
        return CoMoments(self.recipe, self.data.dtype, weighted=False)

    def inputs(self) -> dict[str, Any]:
        return {"x": self.data, "y": self.others[0]}

    def gradients(self, names: Collection[str], cotangent: Array) -> dict[str, Array]:
        """Each array's gradient is in proportion to the other's distances from its mean."""
        if not (self.data.size and cotangent.size):
            return self.zero_gradients(names)
        grouping, inputs, ddof = self.grouping, self.inputs(), self.recipe.ddof
        xp = grouping.backend.xp
        cotangent = self.to_block(cotangent, grouping.num_segments)
        gradients = {
            name: grouping.backend.empty(self.data.shape, inputs[name].dtype) for name in names
        }
        for tile, (x, y) in self._tiles():
            for name, gradient in gradients.items():
                other, out = y if name == "x" else x, self.to_block(gradient, x.shape[1])[tile]
                mean, count = self._center(other)
                with np.errstate(all="ignore"):
                    slope = cast(cotangent[tile], FLOAT64) / (count - ddof)
                    shares = self._distances(other, mean, xp.where(count > ddof, slope, 0.0))
                    if grouping.indices is None:
                        out[...] = shares
                    else:
                        self.add_to_rows(shares, out)
        return gradients

    def _tiles(self) -> Iterator[tuple[_Tile, list[Array]]]:
        """Some columns of both arrays, as float blocks. With `skipna`, they share their NaNs."""
        xp, rows = self.grouping.backend.xp, self.data_rows()
        blocks = [self.to_block(each, rows) for each in self.operands()]
        columns = max(_LEAST_TILE_ELEMENTS // max(rows, self.grouping.size, 1), _LEAST_TILE_COLUMNS)
        outers = max(columns // max(self.inner, 1), 1)
        for outer in range(0, self.outer, outers):
            for column in range(0, self.inner, columns):
                tile = slice(outer, outer + outers), slice(None), slice(column, column + columns)
                pair = [block[tile] for block in blocks]
                if self.recipe.skipna:
                    x, y = (cast(each, FLOAT64) for each in pair)
                    pair = [xp.where(xp.isnan(y), y, x), xp.where(xp.isnan(x), x, y)]
                yield (
                    tile,
                    [each if KINDS[each.dtype] == "f" else cast(each, FLOAT64) for each in pair],
                )

    def _sum(self, members: Array) -> Array:
        sums = self.new_block(members, self.grouping.num_segments, FLOAT64)
        self.grouping.fold(total_recipe(FLOAT64), members, sums, gather=False)
        return sums

    def _center(self, block: Array) -> tuple[Array, Array]:
        """Each segment's mean and count."""
        return self.statistics(block, CENTER.finish, FLOAT64, CENTER.fold)

    def _distances(self, block: Array, mean: Array, scale: Array | None = None) -> Array:
        """Each member's distance from its segment's mean, times its scale; 0 if it is left out."""
        grouping = self.grouping
        members = self.new_block(block, grouping.size, FLOAT64)
        terms, ids = Terms(center=mean, scale=scale), grouping.member_ids()
        grouping.backend.spread(
            Rule.DEVIATION, terms, block, ids, grouping.indices, members, self.recipe.skipna
        )
        return members


class CoMoments(Merger):
    """A covariance's `moments`, merged by Chan's update as a variance's are."""

    def start(self, chunk: MemberChunk) -> Fields:
        call = chunk.call
        arrays = call.data, call.grouping, call.start, call.stop, None, None, call.others
        plan = Covariance(CENTER, self.recipe, *arrays)
        return tuple(each.reshape(call.shape_with(each.shape[1])) for each in plan.moments())

    def combine(self, left: Fields, right: Fields) -> Fields:
        count = left[0] + right[0]
        share = right[0] / np.maximum(count, 1)
        step_x, step_y = right[1] - left[1], right[2] - left[2]
        between = step_x * (step_y * (left[0] * share))
        return (
            count,
            left[1] + step_x * share,
            left[2] + step_y * share,
            left[3] + right[3] + between,
        )

    def value(self, fields: Fields) -> tuple[Array, Array]:
        count, _, _, products = fields
        return products / (count - self.recipe.ddof), count <= max(self.recipe.ddof, 0)

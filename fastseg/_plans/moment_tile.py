"""Taking the `Sums` of some columns: by the CPU's kernel, or from the primitives on a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastseg._backend.cpu import moments as kernels
from fastseg._backend.primitives import Array, Recipe, Rule, Terms
from fastseg._inputs.arrays import cast
from fastseg._inputs.devices import CPU
from fastseg._inputs.dtypes import FLOAT64, KINDS

from .grouping import Grouping, total_recipe
from .moments import Sums, finite_or
from .reductions import CENTER


class MomentTile(NamedTuple):
    """A real block for each of the variables of `Sums`, and perhaps a block of weights."""

    grouping: Grouping
    recipe: Recipe
    variables: Sequence[Array]
    weights: Array | None

    def sums(self) -> Sums:
        if self.grouping.backend is not CPU:
            return self.as_floats()._compose()
        if self.weights is None:
            fields = self._kernel_fields(self.variables[0])
            return Sums(*np.split(fields, [1, 2, 4, 6], axis=-1))
        parts = [self._kernel_fields(each) for each in self.variables]
        by_variable = (np.stack([part[..., k] for part in parts], axis=-1) for k in (2, 4, 6))
        return Sums(parts[0][..., :1], parts[0][..., 1:2], *by_variable)

    def run_kernel(self, x: Array, out: Array) -> None:
        grouping, is_weighted = self.grouping, self.weights is not None
        operands = self.recipe, x, self.weights if is_weighted else self.variables[1], is_weighted
        tables_fit = kernels.prefers_scatter(x, grouping.size, grouping.num_segments)
        if tables_fit and not grouping.ordered:
            kernels.scatter(*operands, grouping.ids, grouping.indices, out)
        else:
            kernels.reduce(*operands, grouping.runs(), out)

    def as_floats(self) -> MomentTile:
        """The same as the primitives take it: floats that, with `skipna`, share their NaNs."""
        xp = self.grouping.backend.xp
        blocks = [
            each if KINDS[each.dtype] == "f" else cast(each, FLOAT64) for each in self.variables
        ]
        if self.recipe.skipna and self.weights is None:
            x, y = (cast(each, FLOAT64) for each in blocks)
            blocks = [xp.where(xp.isnan(y), y, x), xp.where(xp.isnan(x), x, y)]
        weights = None if self.weights is None else cast(self.weights, FLOAT64)
        return self._replace(variables=blocks, weights=weights)

    def spread(self, rule: Rule, terms: Terms, variable: int = 0) -> Array:
        """A float64 row for each member, with 0 for what is left out. It needs `as_floats`."""
        grouping, block = self.grouping, self.variables[variable]
        members = self._new_block(grouping.size)
        ids, skipna = grouping.member_ids(), self.recipe.skipna
        grouping.backend.spread(rule, terms, block, ids, grouping.indices, members, skipna)
        return members

    def _kernel_fields(self, x: Array) -> Array:
        shape = (x.shape[0], self.grouping.num_segments, x.shape[2], kernels.FIELD_COUNT)
        fields = CPU.empty(shape, FLOAT64)
        self.run_kernel(x, fields)
        return fields

    def _compose(self) -> Sums:
        xp, numbers = self.grouping.backend.xp, range(len(self.variables))
        if self.weights is None:
            anchors, (weight, _) = zip(*map(self._center, self.variables), strict=True)
            weighted = distances = [self._distances(k, anchors[k]) for k in numbers]
            extra = self._total(distances[0] * distances[1])
        else:
            weights = self.spread(Rule.SCALE, Terms(factor=self.weights))
            sizes = xp.abs(weights)
            weight, extra = self._total(weights), self._total(sizes)
            anchors = tuple(self._weighted_center(k, sizes, extra) for k in numbers)
            distances = [self._distances(k, anchors[k]) for k in numbers]
            weighted = [weights * each for each in distances]
        sums = [self._total(each) for each in weighted]
        squares = [self._total(weighted[k] * distances[k]) for k in numbers]
        stacked = (xp.stack(each, axis=-1) for each in (anchors, sums, squares))
        return Sums(weight[..., None], extra[..., None], *stacked)

    def _center(self, block: Array) -> tuple[Array, Array]:
        """Each segment's mean and count."""
        mean, count = (self._new_block(self.grouping.num_segments) for _ in range(2))
        recipe = CENTER.recipe(FLOAT64, empty=0)._replace(skipna=self.recipe.skipna)
        self.grouping.fold(recipe, block, mean, None, count)
        return mean, count

    def _weighted_center(self, variable: int, sizes: Array, mass: Array) -> Array:
        """The second round corrects the first, which makes it exact for equal members."""
        mean = self.grouping.backend.xp.zeros_like(mass)
        for _ in range(2):
            excess = self._total(sizes * self._distances(variable, mean))
            mean = finite_or(mean + excess / mass, mean)
        return mean

    def _distances(self, variable: int, anchor: Array) -> Array:
        return self.spread(Rule.DEVIATION, Terms(center=anchor), variable)

    def _total(self, members: Array) -> Array:
        totals = self._new_block(self.grouping.num_segments)
        self.grouping.fold(total_recipe(FLOAT64), members, totals, gather=False)
        return totals

    def _new_block(self, rows: int) -> Array:
        outer, _, inner = self.variables[0].shape
        return self.grouping.backend.empty((outer, rows, inner), FLOAT64)

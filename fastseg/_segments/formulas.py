"""The methods restated in linear methods and elementwise arithmetic: `Traits.formula`.

Whatever is left out is replaced before any arithmetic, where its NaN would reach the derivatives.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from fastseg._backend.primitives import Array
from fastseg._inputs.arrays import as_array, as_axis
from fastseg._plans import reductions
from fastseg._registry import Formula
from fastseg._vjp import vjp

if TYPE_CHECKING:
    from .segments import Segments


class Members:
    """A call's arrays with one row per member along axis 0, and their `groups`, with no indices."""

    def __init__(
        self, xp: Any, groups: Segments, arrays: list[Array], weights: Array | None, skipna: bool
    ) -> None:
        if groups._membership.home.indices is not None:
            arrays = [groups.shift(each, 0) for each in arrays]  # which only gathers
            groups = groups.from_ids(groups.ids, groups.num_segments)
        self.xp, self.groups, self.skipna = xp, groups, skipna
        self.constant = arrays[0].detach()
        self.is_kept = None
        if skipna or groups._kept() != len(self.constant):
            shape = groups.num_segments, *self.constant.shape[1:]
            self.is_kept = groups.broadcast(self.constant.new_ones(shape, dtype=xp.bool))
            for each in arrays if skipna else []:
                self.is_kept &= ~each.isnan()
        self.arrays = [self.kept(each) for each in arrays]
        self.data = self.arrays[0]
        self._weights = weights

    @functools.cached_property
    def weights(self) -> Array:
        """One for each element of the data, and 0 for those that are left out."""
        data, weights = self.data, self._weights
        weights = data.new_ones((), dtype=self.xp.float64) if weights is None else weights.double()
        return self.kept(weights[(..., *[None] * (data.ndim - weights.ndim))].expand(data.shape))

    def kept(self, values: Array, otherwise: float = 0) -> Array:
        return values if self.is_kept is None else self.xp.where(self.is_kept, values, otherwise)

    def ratio(self, dividend: Array, divisor: Array, is_empty: Array) -> Array:
        return self.xp.where(is_empty, 0, dividend) / self.xp.where(is_empty, 1, divisor)

    def root(self, squares: Array) -> Array:
        """A square root that is flat at 0."""
        return self.xp.where(squares == 0, 0, self.xp.where(squares == 0, 1, squares).sqrt())

    def shares(self, name: str, **options: Any) -> Array:
        """Each member's gradient in a piecewise linear method, as the kernels choose it."""
        result, pullback = vjp(getattr(self.groups, name), self.constant, **options)
        return pullback(self.xp.ones_like(result))

    def take(self, positions: Array) -> Array:
        """For each element, the data of the member at that position, or 0 for -1."""
        columns = self.xp.arange(math.prod(self.data.shape[1:]), device=positions.device)
        places = positions * len(columns) + columns.reshape(self.data.shape[1:])
        by_place = self.groups.from_ids(places.reshape(-1), self.data.numel())
        return by_place.broadcast(self.data.reshape(-1)).reshape(positions.shape)


def _on_members(restate: Callable[..., Array], widens: bool = False) -> Formula:
    """A formula from a function of `Members`, whose result has its new axes first.

    It `widens` the data to 64 bits if its products or squares could leave the range of float32.
    """

    def formula(xp: Any, *, self: Segments, axis: int, **arguments: Any) -> Array:
        arrays = [arguments.pop(name) for name in ("data", "x", "y") if name in arguments]
        axis = as_axis(axis, arrays[0].ndim)
        arrays = [each.movedim(axis, 0) for each in arrays]
        if widens:
            arrays = [each.to(xp.promote_types(each.dtype, xp.float64)) for each in arrays]
        weights, skipna = arguments.pop("weights", None), bool(arguments.pop("skipna", False))
        result = restate(Members(xp, self, arrays, weights, skipna), **arguments)
        new_axes = range(1 + result.ndim - arrays[0].ndim)
        return result.movedim(tuple(new_axes), tuple(axis + each for each in new_axes))

    return formula


def _sum(members: Members, **_: Any) -> Array:
    return members.groups.sum(members.data * members.weights)


def _mean(members: Members, **_: Any) -> Array:
    weight = members.groups.sum(members.weights)
    return members.ratio(_sum(members), weight, weight == 0)


def _sqrt_n(members: Members, **_: Any) -> Array:
    norm = members.root(members.groups.sum(members.weights.square()))
    return members.ratio(_sum(members), norm, norm == 0)


def _running_product(members: Members, **_: Any) -> Array:
    """Each round doubles the number of factors. Nothing divides, so zeros are exact."""
    products = members.kept(members.data, 1)
    longest = int(members.groups.counts.max(initial=0))
    for round_number in range(max(longest - 1, 0).bit_length()):
        products = products * members.groups.shift(products, 2**round_number, fill_value=1)
    return products


def _cumprod(members: Members, **_: Any) -> Array:
    return members.kept(_running_product(members))


def _product(members: Members, **_: Any) -> Array:
    return members.groups.last(_running_product(members), fill_value=0)


def _exponentials(members: Members) -> tuple[Array, Array]:
    """The exp of each member less its segment's peak, and their sums, with 1 in place of 0."""
    groups, xp = members.groups, members.xp
    peak = groups.max(members.constant, skipna=members.skipna)
    lowered = members.data - groups.broadcast(xp.where(peak == -math.inf, 0, peak))
    powers = members.kept(lowered, -math.inf).exp()
    total = groups.sum(powers)
    return powers, xp.where(total == 0, 1, total)


def _logsumexp(members: Members, **_: Any) -> Array:
    """Less the peak, which is a constant."""
    return _exponentials(members)[1].log()


def _covariance(members: Members, ddof: float = 0, **_: Any) -> Array:
    """Of one array with itself, or of two."""
    groups, xp = members.groups, members.xp
    weight = groups.sum(members.weights)
    is_empty = weight <= max(ddof, 0)
    takes_part = groups.broadcast(~is_empty)
    weights = xp.where(takes_part, members.weights, 0)
    distances = [xp.where(takes_part, each, 0) for each in members.arrays]
    for _round in range(2):  # the second takes away the rounding of the first mean
        means = [members.ratio(groups.sum(each * weights), weight, is_empty) for each in distances]
        distances = [x - groups.broadcast(mean) for x, mean in zip(distances, means, strict=True)]
    products = (distances[0] * distances[-1].conj()).real
    return members.ratio(groups.sum(products * weights), weight - ddof, is_empty)


def _deviation(members: Members, ddof: float = 0, **_: Any) -> Array:
    # Only the kernels' variance of equal members is sure to be 0.
    constants = members.data.detach(), members.weights.detach()
    is_flat = members.groups.var(constants[0], weights=constants[1]) == 0
    return members.root(members.xp.where(is_flat, 0, _covariance(members, ddof)))


def _correlation(members: Members, **_: Any) -> Array:
    x, y = (members.kept(each, math.nan) for each in members.arrays)
    covariance = functools.partial(members.groups.cov, skipna=members.skipna, fill_value=0)
    norms = members.root(covariance(x, x)) * members.root(covariance(y, y))
    return members.ratio(covariance(x, y), norms, norms == 0)


def _norm(members: Members, **_: Any) -> Array:
    squares = (members.data * members.data.conj()).real
    return members.root(members.groups.sum(squares)).to(members.data.dtype)


def _selected(members: Members, name: str, **options: Any) -> Array:
    """A piecewise linear reduction is the sum of its members, weighted by their gradients."""
    chosen = {key: options[key] for key in ("q", "method") if key in options}
    shares = members.shares(name, skipna=members.skipna, **chosen)
    return members.groups.sum(members.xp.where(shares == 0, 0, members.data) * shares)


def selection(name: str) -> Formula:
    return _on_members(functools.partial(_selected, name=name))


def quantile(xp: Any, *, q: Any, **arguments: Any) -> Array:
    shares = as_array(q)
    levels = shares.reshape(-1).tolist() or [0.5]  # for no q, any gives the shape
    each = [selection("quantile")(xp, q=level, **arguments) for level in levels]
    return xp.stack(each)[: len(shares)] if shares.ndim else each[0]


@_on_members
def topk(members: Members, k: int, largest: bool, **_: Any) -> Array:
    top = members.groups.topk(members.constant, k, largest=largest, skipna=members.skipna)
    return members.take(top[1])


def selecting_scan(name: str, fill: str) -> Formula:
    """A member that has a gradient holds the result, until the next one in `fill`'s direction."""

    def restate(members: Members, **_: Any) -> Array:
        xp, data = members.xp, members.data
        shares = members.shares(name, **({"skipna": True} if members.skipna else {}))
        own = xp.arange(len(data), dtype=xp.float64, device=data.device)
        own = xp.where(shares != 0, own.reshape(-1, *[1] * (data.ndim - 1)), math.nan)
        holders = getattr(members.groups, fill)(own, fill_value=-1)
        return members.kept(members.take(holders.long()))

    return _on_members(restate)


@_on_members
def softmax(members: Members, **_: Any) -> Array:
    powers, total = _exponentials(members)
    return powers * members.groups.broadcast(1 / total)


@_on_members
def log_softmax(members: Members, **_: Any) -> Array:
    return members.data - members.groups.broadcast(_logsumexp(members))


@_on_members
def cumsum(members: Members, **_: Any) -> Array:
    return members.kept(members.groups.cumsum(members.data))


cumprod = _on_members(_cumprod, widens=True)

OF_REDUCTIONS: dict[reductions.Reduction, Formula] = {
    reductions.SUM: _on_members(_sum),
    reductions.MEAN: _on_members(_mean),
    reductions.SQRT_N: _on_members(_sqrt_n),
    reductions.PROD: _on_members(_product, widens=True),
    reductions.MIN: selection("min"),
    reductions.MAX: selection("max"),
    reductions.LOGSUMEXP: _on_members(_logsumexp),
    reductions.VAR: _on_members(_covariance, widens=True),
    reductions.STD: _on_members(_deviation, widens=True),
    reductions.COV: _on_members(_covariance, widens=True),
    reductions.CORR: _on_members(_correlation, widens=True),
    reductions.NORM: _on_members(_norm, widens=True),
}

"""The gradient rule of each reduction.

A rule takes the call, and the cotangent as a block. It works out a few values per segment, and one
kernel then sends them to the members.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from fastseg._backend.primitives import Array, Finish, Fold, Rule, Terms
from fastseg._inputs.arrays import as_ids, cast, kernel_ids
from fastseg._inputs.devices import backend_of
from fastseg._inputs.dtypes import FLOAT64, nearest_value, working_dtype

from .grouping import Grouping, total_recipe

if TYPE_CHECKING:
    from .reduce import Reduce


def sum_gradient(call: Reduce, cotangent: Array) -> Array:
    """For sum, mean and sqrt_n: the cotangent times the member's weight, over the divisor."""
    inverse = None if call.recipe.finish is Finish.TOTAL else _inverse_divisor(call, cotangent)
    return _scaled_gradient(call, cotangent, inverse)


def quick_sum_gradient(arguments: Mapping[str, Any], cotangent: Array) -> Array | None:
    """What `sum_gradient` gives for a function's plain sum by `segment_ids`."""
    ids = as_ids(arguments["segment_ids"], "segment_ids", droppable=True)
    return rows_of(cotangent, kernel_ids(ids, backend_of(cotangent)), ids.shape)


def rows_of(table: Array, ids: Array, shape: tuple[int, ...]) -> Array | None:
    """The rows that some ids of this shape name, or None if the table is empty."""
    if not table.size:
        return None
    backend, inner = backend_of(table), table.size // len(table)
    rows = backend.empty(shape + table.shape[1:], table.dtype)
    backend.take(table.reshape(1, len(table), inner), ids, rows.reshape(1, len(ids), inner))
    return rows


def weighted_gradients(call: Reduce, names: Collection[str], cotangent: Array) -> dict[str, Array]:
    """The gradients of a weighted sum, mean or sqrt_n."""
    if "weights" not in names:
        return {"data": sum_gradient(call, cotangent)}
    block = call.data_block()
    value = inverse = None
    if call.recipe.finish is not Finish.TOTAL:
        value, divisor = call.statistics(block, call.recipe.finish, FLOAT64)
        inverse = _inverse(call.grouping, divisor)
    gradients = {"weights": _weights_gradient(call, block, cotangent, value, inverse)}
    if "data" in names and call.recipe.skipna:
        gradients["data"] = _scaled_gradient(call, cotangent, inverse)  # which saves a fold
    elif "data" in names:
        gradients["data"] = sum_gradient(call, cotangent)
    return gradients


def _scaled_gradient(call: Reduce, cotangent: Array, inverse: Array | None) -> Array:
    scale, factor = apply_scale(call.grouping, cotangent, inverse, call.weight_block())
    return call.scaled_gradient(scale, factor)


def apply_scale(
    grouping: Grouping, cotangent: Array, scale: Array | None, factor: Array | None
) -> tuple[Array, Array | None]:
    """Multiply a per-segment `scale` into the cotangent or into the members' factor."""
    backend = grouping.backend
    working = working_dtype(cotangent.dtype)
    if scale is not None:
        scale = cast(scale, working)
        shape = (scale.shape[0], grouping.size, 1)
        ids = grouping.member_ids()
        # A weight over its divisor is in range even where a cotangent over that divisor is not.
        is_cheaper = factor is None and cotangent.size <= shape[0] * shape[1]
        if ids is None or scale.shape[2] != 1 or is_cheaper:
            return cast(cotangent, working) * scale, factor
        by_member = backend.empty(shape, working)
        backend.spread(Rule.SCALE, Terms(scale=scale, factor=factor), None, ids, None, by_member)
        factor = by_member
    return cotangent, factor


def inverse_counts(grouping: Grouping, finish: Finish) -> Array:
    """One over the divisor of an unweighted mean or sqrt_n, as a block."""
    counts = grouping.counts().reshape(1, -1, 1).astype(FLOAT64)
    return _inverse(grouping, counts if finish is Finish.MEAN else grouping.backend.xp.sqrt(counts))


def _weights_gradient(
    call: Reduce, block: Array, cotangent: Array, value: Array | None, inverse: Array | None
) -> Array:
    """Dot the cotangent with each member's row, less what its weight takes through the divisor."""
    assert call.weights is not None
    grouping = call.grouping
    working = working_dtype(block.dtype)
    terms = Terms(scale=cotangent)
    if value is not None:
        terms = Terms(center=value, scale=cast(cotangent, FLOAT64) * inverse)
        if call.recipe.finish is Finish.SQRT_N:
            terms = terms._replace(center=value * inverse, factor=call.weight_block())
    if call.outer > 1:
        dots = grouping.backend.empty((call.outer, grouping.size, 1), working)
    else:
        dots = grouping.backend.empty((grouping.size, call.heads, 1), working).transpose(1, 0, 2)
    grouping.dot(terms, block, dots, call.recipe.skipna)
    if call.outer > 1:
        by_outer = dots.reshape(1, call.outer, grouping.size)
        dots = call.new_block(by_outer, 1, working)
        Grouping(grouping.backend, call.outer).fold(total_recipe(working), by_outer, dots)
    by_member = dots.transpose(1, 0, 2).reshape(call.weights.shape)
    return grouping.backend.xp.ascontiguousarray(cast(by_member, call.weights.dtype))


def product_gradient(call: Reduce, cotangent: Array) -> Array:
    grouping = call.grouping
    block, cotangent = call.for_shares(call.data_block()), call.for_shares(cotangent)
    shares = grouping.backend.xp.zeros((block.shape[0], grouping.size, block.shape[2]), block.dtype)
    grouping.backend.other_factors(block, grouping.runs(), cotangent, shares, call.recipe.skipna)
    return call.gradient_from_members(shares)


def extreme_gradient(call: Reduce, cotangent: Array) -> Array:
    """For min and max: the members that equal the result share the cotangent."""
    block = call.data_block()
    extreme, ties = call.statistics(block, Finish.TOTAL, block.dtype, call.recipe.fold)
    share = call.grouping.backend.xp.divide(cast(cotangent, ties.dtype), ties, out=ties)
    terms = Terms(center=extreme, scale=share)
    return call.spread_gradient(Rule.MATCH, terms, block, call.recipe.skipna)


def variance_gradient(call: Reduce, cotangent: Array) -> Array:
    """For var and std: proportional to the member's distance from the mean."""
    grouping = call.grouping
    xp = grouping.backend.xp
    block = call.data_block()
    recipe, working = call.recipe, working_dtype(block.dtype)
    value = call.new_block(block, grouping.num_segments, working)
    mean = call.new_block(block, grouping.num_segments, FLOAT64)
    grouping.fold(recipe._replace(empty=nearest_value(0, working)), block, value, side=mean)
    count = grouping.counts().reshape(1, -1, 1)
    if recipe.skipna:
        count = call.statistics(block, Finish.MEAN, FLOAT64, Fold.VARIANCE)[1]
    freedom = count - recipe.ddof
    if call.paired:
        cotangent = xp.repeat(cotangent, 2, axis=2)
    slope = call.new_block(block, grouping.num_segments, working)
    is_root = recipe.finish is Finish.ROOT
    xp.multiply(cast(cotangent, working), cast((1 if is_root else 2) / freedom, working), out=slope)
    if is_root:
        if call.paired:
            value = xp.repeat(xp.hypot(value[..., ::2], value[..., 1::2]), 2, axis=2)
        slope /= value
    xp.copyto(slope, working.type(0), where=value == 0 if is_root else freedom <= 0)
    terms = Terms(center=mean, scale=slope)
    if grouping.indices is None:
        # `spread` takes the mean in two parts, as one float32 would round away small deviations.
        center = cast(mean, working)
        terms = Terms(center, mean - center, slope)
    return call.spread_gradient(Rule.DEVIATION, terms, block, recipe.skipna)


def norm_gradient(call: Reduce, cotangent: Array) -> Array:
    """For the Euclidean norm: each member over the norm."""
    xp = call.grouping.backend.xp
    block = call.data_block()
    if call.paired:
        cotangent = cotangent[..., ::2]  # a complex norm has no imaginary part to move
    norm = xp.empty(cotangent.shape, FLOAT64)
    call.fold_into(call.recipe._replace(empty=nearest_value(0, FLOAT64)), block, norm)
    slope = xp.where(norm == 0, 0.0, cast(cotangent, FLOAT64) / norm)
    if call.paired:
        slope = xp.repeat(slope, 2, axis=2)
    return call.spread_gradient(Rule.DEVIATION, Terms(scale=slope), block)


def logsumexp_gradient(call: Reduce, cotangent: Array) -> Array:
    """The softmax times the cotangent; 0 where all members are -inf."""
    xp = call.grouping.backend.xp
    block = call.data_block()
    working = working_dtype(block.dtype)
    peak, total = call.statistics(block, Finish.PEAK, working, Fold.LOGSUMEXP)
    center = xp.where(peak == -xp.inf, working.type(0), peak)
    terms = Terms(center=center, scale=cast(cotangent, working) / total)
    return call.spread_gradient(Rule.SOFTMAX, terms, block, call.recipe.skipna)


def _inverse_divisor(call: Reduce, cotangent: Array) -> Array:
    grouping = call.grouping
    xp = grouping.backend.xp
    working = working_dtype(cotangent.dtype)
    if call.recipe.skipna:
        block = call.data_block()
    elif call.weights is not None:
        # The divisor depends on the weights alone, so one column of zeros will do for the data.
        block = xp.broadcast_to(xp.zeros(1, working), (call.heads, call.data_rows(), 1))
    else:
        return inverse_counts(grouping, call.recipe.finish)
    dtype = working if call.weights is None else FLOAT64  # large weights add up past float32
    return _inverse(grouping, call.statistics(block, call.recipe.finish, dtype)[1])


def _inverse(grouping: Grouping, divisor: Array) -> Array:
    """One over the divisor, or 0 where a zero divisor makes the element empty."""
    return 1 / grouping.backend.xp.where(divisor == 0, divisor.dtype.type("inf"), divisor)

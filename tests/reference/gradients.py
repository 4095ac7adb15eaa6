"""The reference's gradients, in closed form. test_jacobians.py holds them to finite differences.

A rule returns the members' gradient and the size of the terms that form it, which scales the error
allowed.
"""

import numpy as np

from tests import reference
from tests.reference import moments, order, scans
from tests.reference.accuracy import Expected, is_narrow, native, sum_error, widen
from tests.reference.rows import quietly, summed_to, trailing
from tests.reference.segments import Segments

LINEAR = ("sum", "mean", "sqrt_n")
SELECTIONS = order.SELECTIONS | scans.SELECTIONS


def _error(op, dtype, count):
    if op in (*LINEAR, *SELECTIONS, "cumsum", "broadcast"):
        return 2 * sum_error(dtype, count)
    error = 4e-5 if is_narrow(dtype) else 1e-12
    return error + count * (2.0**-23 if op.endswith("prod") and is_narrow(dtype) else 2.0**-50)


def _expected(op, gradient, size, dtype, count):
    slack = np.nan_to_num(_error(op, dtype, count) * size, posinf=0)
    if op == "std":
        slack = np.where(np.isposinf(size), np.inf, slack)  # see `is_open` in moments.py
    return Expected(gradient, dtype, slack + (1e-30 if is_narrow(dtype) else 1e-300))


def _linear(op, groups, rows, cotangent, mask, weights, wrt):
    factors = groups.weight_rows(rows, weights)
    divisor, _ = groups.divisor(op, factors, mask)
    live = mask & groups.spread(divisor != 0)
    scale = groups.spread(cotangent / divisor)
    if wrt != "weights":
        gradient = np.where(live, scale * factors, 0)
        return gradient, np.abs(gradient)
    terms = np.where(mask, widen(rows) * factors, 0)
    pull = {"sum": 0, "mean": 1, "sqrt_n": factors / groups.spread(divisor)}[op]
    gradient = scale.conj() * (widen(rows) - pull * groups.spread(groups.total(terms) / divisor))
    reach = np.abs(pull * groups.spread(groups.total(np.abs(terms)) / divisor))
    size = np.abs(scale) * (np.abs(widen(rows)) + reach)
    return (summed_to(np.where(live, each, 0), np.shape(weights)) for each in (gradient.real, size))


def _other_factors(groups, factors):
    """The product of what comes before each member and of what comes after it."""
    slots = groups.order
    follows = groups.ids[slots[1:]] == groups.ids[slots[:-1]]
    earlier, later = slots[:-1][follows], slots[1:][follows]
    others = np.ones_like(factors)
    others[later] *= groups.scan(np.multiply, factors)[earlier]
    others[earlier] *= groups.scan(np.multiply, factors, reverse=True)[later]
    return others


def _spread_out(op, groups, rows, cotangent, mask, count, ddof):
    deviations = groups.deviations(rows, mask, count)
    squares = groups.total(np.abs(deviations) ** 2)
    divisor = (count - ddof) / 2 if op == "var" else np.sqrt(squares * (count - ddof))
    live = groups.spread((count > ddof) & (divisor != 0))
    scale = groups.spread(cotangent / divisor)
    size = np.abs(deviations) + groups.spread(np.sqrt(squares / count)) + 1e-3 * np.abs(widen(rows))
    return np.where(live, scale * deviations, 0), np.where(live, np.abs(scale) * size, 0)


def _covariance(op, groups, rows, other, cotangent, wrt, skipna=False, ddof=0, fill_value=None):
    mask, count, _, deviations = groups.pairs(rows, other, skipna)
    live = mask & groups.spread(count > ddof)
    scale = groups.spread(cotangent / (count - ddof))
    size = np.abs(deviations) + 1e-3 * groups.spread(
        groups.total(np.abs(np.where(mask, widen(other), 0))) / count
    )
    return np.where(live, scale * deviations, 0), np.where(live, np.abs(scale) * size, 0)


def _members(op, groups, rows, cotangent, wrt, skipna=False, weights=None, ddof=0, fill_value=None):
    mask, count = groups.present(rows, skipna)
    mask = mask & trailing(groups.kept, rows.ndim)
    size = None
    if op in LINEAR:
        return _linear(op, groups, rows, cotangent, mask, weights, wrt)
    if weights is not None:
        options = weights, skipna, ddof
        return moments.weighted_variance_gradient(op, groups, rows, cotangent, wrt, *options)
    if op in ("min", "max"):
        extreme = groups.spread(groups.extreme(op, rows, mask)[0])
        tied = mask & (widen(rows) == extreme)
        share = groups.spread(cotangent / groups.total(tied.astype(int)))
        gradient = np.where(np.isnan(extreme), np.nan, np.where(tied, share, 0))
    elif op == "prod":
        others = _other_factors(groups, np.where(mask, widen(rows), 1))
        gradient = groups.spread(cotangent) * others.conj()
    elif op in ("var", "std"):
        gradient, size = _spread_out(op, groups, rows, cotangent, mask, count, ddof)
    elif op == "euclidean_norm":
        norm = np.sqrt(groups.total(np.abs(widen(rows)) ** 2))
        gradient = widen(rows) * groups.spread(np.where(norm == 0, 0, cotangent.real / norm))
    elif op == "cumsum":
        cotangent = np.where(mask, cotangent, 0)
        gradient, size = (groups.scan(np.add, c, True) for c in (cotangent, np.abs(cotangent)))
    elif op == "cumprod":
        factors, cotangent = np.where(mask, widen(rows), 1), np.where(mask, cotangent, 0)
        gradient = scans.cumprod_gradient(groups, factors.conj(), cotangent)
        size = scans.cumprod_gradient(groups, np.abs(factors), np.abs(cotangent))
    else:
        peak, log_total = (groups.spread(part) for part in groups.exponentials(rows, mask))
        share = np.exp(widen(rows) - peak - log_total)
        if op == "logsumexp":
            gradient = np.where(np.isneginf(log_total), 0, share * groups.spread(cotangent))
        else:
            direct = share * cotangent if op == "softmax" else cotangent
            gradient = direct - share * groups.spread(groups.total(direct))
            size = np.abs(direct) + share * groups.spread(groups.total(np.abs(direct)))
    return np.where(mask, gradient, 0), np.where(
        mask, np.abs(gradient) if size is None else size, 0
    )


def _selected(op, groups, rows, cotangent, wrt, fill_value=None, **options):
    """Each element of the result passes shares of its cotangent to the members it came from."""
    gradient = np.zeros((len(rows) + 1, *rows.shape[1:]), cotangent.dtype)
    size = np.zeros_like(gradient.real)
    for positions, share in SELECTIONS[op](groups, rows, **options):
        terms = np.where(share == 0, 0, share * cotangent.reshape(positions.shape))
        at = (positions, *np.indices(positions.shape, sparse=True)[1:])
        np.add.at(gradient, at, terms)
        np.add.at(size, at, np.abs(terms))
    return gradient[:-1], size[:-1]


def _dot(groups, cotangent, left, right, wrt, axis):
    left, right, cotangent = (np.moveaxis(native(a), axis, 0) for a in (left, right, cotangent))
    own, other, by_row = left, groups.members(right), groups
    if wrt == "right":
        rows = np.arange(len(groups.ids)) if groups.indices is None else groups.indices
        own, other = right, groups.spread(left)
        by_row = Segments(np.where(groups.kept, rows, -1), len(right))
    terms = widen(cotangent)[..., None] * widen(other).conj()
    gradient = by_row.total(terms if own.dtype.kind == "c" else terms.real)
    expected = _expected("sum", gradient, by_row.total(np.abs(terms)), own.dtype, len(terms))
    return expected.rearranged(lambda a: np.moveaxis(a, 0, axis))


@quietly
def method_gradient(groups, op, cotangent, *data, wrt=None, axis=0, **options):
    """The gradient of `groups.<op>(*data, axis=axis, **options)`."""
    if op == "dot":
        return _dot(groups, cotangent, *data, wrt, axis % np.ndim(data[0]))
    if op in SELECTIONS and len(data) == 2:
        data, options[{"quantile": "q", "topk": "k", "shift": "periods"}[op]] = data[:1], data[1]
    table, *others = (
        np.moveaxis(native(each), axis, 0) for each in data[:: -1 if wrt == "y" else 1]
    )
    # A vector of quantiles puts an axis before the rows, and topk one after them.
    row_axes = [axis % table.ndim + np.ndim(options.get("q", 0))]
    row_axes = [0] * np.ndim(options.get("q", 0)) + row_axes + [row_axes[0] + 1] * (op == "topk")
    cotangent = np.moveaxis(widen(native(cotangent)), row_axes, range(len(row_axes)))
    count = len(groups.ids)
    if op == "broadcast":
        gradient, size = groups.total(cotangent), groups.total(np.abs(cotangent))
    else:
        rows = [groups.members(each) for each in (table, *others)]
        rule = {"cov": _covariance, "corr": moments.correlation_gradient}.get(op, _members)
        rule = _selected if op in SELECTIONS else rule
        gradient, size = rule(op, groups, *rows, cotangent, wrt, **options)
        if wrt == "weights":
            dtype = native(options["weights"]).dtype
            # The narrower of the two dtypes limits the accuracy.
            limiting = table.dtype if is_narrow(table.dtype) else dtype
            return _expected(op, gradient, size, limiting, table.size + count)._replace(dtype=dtype)
        if groups.indices is not None:
            by_row = Segments(np.where(groups.kept, groups.indices, -1), len(table))
            gradient, size = by_row.total(gradient), by_row.total(size)
    expected = _expected(op, gradient, size, table.dtype, count)
    if groups.indices is not None and is_narrow(table.dtype):
        # A row's shares are added in float32, where two of them may be opposite infinities.
        expected.slack[size > np.finfo(np.float32).max] = np.inf
    return expected.rearranged(lambda a: np.moveaxis(a, 0, axis))


def _sorted(op, cotangent, data, segment_ids, num_segments=None, indices=None):
    groups = reference.sorted_groups(data, segment_ids, num_segments, indices)
    return method_gradient(groups, op, cotangent, data)


def _sparse(op, cotangent, data, indices, segment_ids, num_segments=None):
    return _sorted(op, cotangent, data, segment_ids, num_segments, indices)


def _unsorted(op, cotangent, data, segment_ids, num_segments):
    ids = reference.as_ids(segment_ids)
    rows = reference.flatten_prefix(data, ids)
    expected = method_gradient(Segments(ids.ravel(), num_segments), op, cotangent, rows)
    return expected.rearranged(lambda a: a.reshape(data.shape))


def _reduce(op, cotangent, data, axis=None, keepdims=False):
    op = "var" if op == "variance" else op
    axes = reference.reduced_axes(axis, data.ndim)
    groups, rows = reference.axes_to_rows(data, axes)
    expected = method_gradient(groups, op, np.reshape(cotangent, (1, *rows.shape[1:])), rows)
    moved_shape = (*(data.shape[each] for each in axes), *rows.shape[1:])
    return expected.rearranged(
        lambda a: np.moveaxis(a.reshape(moved_shape), range(len(axes)), axes)
    )


def _partition(cotangent, data, partitions, num_partitions):
    places = np.argsort(np.argsort(np.ravel(partitions), kind="stable"))
    return Expected(native(np.concatenate(cotangent))[places].reshape(data.shape), data.dtype)


def _stitch(cotangent, indices, data):
    writers = reference.last_writers(indices)
    ends = np.cumsum([np.size(each) for each in indices])
    rows = np.zeros((ends[-1], *cotangent.shape[1:]), native(cotangent).dtype)
    rows[writers[writers >= 0]] = cotangent[writers >= 0]
    parts = np.split(rows, ends[:-1])
    return [
        Expected(part.reshape(a.shape), rows.dtype) for part, a in zip(parts, data, strict=True)
    ]


def _sum_to(array, shape):
    array = array.sum(tuple(range(array.ndim - len(shape))))
    return array.sum(tuple(i for i, n in enumerate(shape) if n == 1), keepdims=True)


@quietly
def _dense_loss(cotangent, labels, logits, axis=-1, wrt=None):
    argument = native(labels if wrt == "labels" else logits)
    targets, spread_logits = reference.broadcast_labels(labels, logits)
    logarithm = reference.log_softmax(np.moveaxis(widen(spread_logits), axis, -1))
    logarithm = np.moveaxis(logarithm, -1, axis)
    scale = np.expand_dims(widen(native(cotangent)), axis)
    if wrt == "labels":
        gradient, size = -logarithm, np.abs(logarithm) + 1
    else:
        gradient = np.exp(logarithm) * targets.sum(axis, keepdims=True) - targets
        size = np.exp(logarithm) * np.abs(targets).sum(axis, keepdims=True) + np.abs(targets)
    gradient, size = (_sum_to(a, argument.shape) for a in (scale * gradient, np.abs(scale) * size))
    return _expected("loss", gradient, size, argument.dtype, targets.size)


@quietly
def _sparse_loss(cotangent, labels, logits, **options):
    _, backprop = reference.sparse_softmax_cross_entropy_with_backprop(
        labels=labels, logits=logits, **options
    )
    scale = widen(native(cotangent))[..., None]
    return Expected(backprop.value * scale, backprop.dtype, 2 * backprop.slack * np.abs(scale))


def function_gradient(name, cotangent, first, *args, **options):
    """The gradient of `fastseg.<name>(first, *args, **options)`; `wrt` is among the options."""
    for prefix, rule in [
        ("segment_", _sorted),
        ("unsorted_segment_", _unsorted),
        ("sparse_segment_", _sparse),
        ("reduce_", _reduce),
    ]:
        if name.startswith(prefix):
            op = name.removeprefix(prefix).removesuffix("_with_num_segments")
            return rule(op, cotangent, native(first), *args, **options)
    if name == "dynamic_partition":
        return _partition(cotangent, native(first), *args, **options)
    rule = {
        "dynamic_stitch": _stitch,
        "softmax_cross_entropy_with_logits": _dense_loss,
        "sparse_softmax_cross_entropy_with_logits": _sparse_loss,
    }[name]
    return rule(cotangent, first, *args, **options)

"""fastseg's public call for each operation, on NumPy or CuPy arrays."""

from __future__ import annotations

from functools import partial

import fastseg

from ..inputs import Array
from .common import Idioms

VERSION = fastseg.__version__


def _public(name: str, *args: object, **kwargs: object) -> Idioms:
    yield name, partial(getattr(fastseg, name), *args, **kwargs)


def sorted_segments(data: Array, ids: Array, segments: int, reduction: str) -> Idioms:
    return _public(f"segment_{reduction}", data, ids, segments)


def unsorted_segments(data: Array, ids: Array, segments: int, reduction: str) -> Idioms:
    return _public(f"unsorted_segment_{reduction}", data, ids, segments)


def sparse_segments(
    data: Array, indices: Array, ids: Array, segments: int, reduction: str
) -> Idioms:
    return _public(f"sparse_segment_{reduction}", data, indices, ids, segments)


def partition(data: Array, ids: Array, segments: int) -> Idioms:
    return _public("dynamic_partition", data, ids, segments)


def reduce_axes(data: Array, reduction: str, axis: int | tuple[int, ...]) -> Idioms:
    return _public(f"reduce_{reduction}", data, axis)


def cross_entropy(logits: Array, labels: Array) -> Idioms:
    return _public("softmax_cross_entropy_with_backprop", labels=labels, logits=logits)


def cross_entropy_loss(logits: Array, labels: Array) -> Idioms:
    return _public("softmax_cross_entropy_with_logits", labels, logits)


def sparse_cross_entropy(logits: Array, labels: Array) -> Idioms:
    return _public("sparse_softmax_cross_entropy_with_backprop", labels=labels, logits=logits)


def weighted_gather(
    data: Array, indices: Array, ids: Array, weights: Array, segments: int
) -> Idioms:
    groups = fastseg.Segments.from_ids(ids, segments, indices=indices)
    yield "Segments.sum", partial(groups.sum, data, weights=weights)


def segment_softmax(data: Array, ids: Array, segments: int) -> Idioms:
    yield "Segments.softmax", partial(fastseg.Segments.from_ids(ids, segments).softmax, data)


def forward_backward(
    data: Array, ids: Array, cotangent: Array, segments: int, reduction: str
) -> Idioms:
    method = getattr(fastseg.Segments.from_ids(ids, segments), reduction)

    def call() -> tuple[Array, Array]:
        result, pullback = fastseg.vjp(method, data)
        return result, pullback(cotangent)

    yield "vjp", call


def group_once(data: Array, ids: Array, segments: int, reduction: str) -> Idioms:
    def call() -> Array:
        return getattr(fastseg.Segments.from_ids(ids, segments), reduction)(data, skipna=True)

    yield f"Segments.{reduction}", call


def in_groups(data: Array, ids: Array, segments: int, method: str) -> Idioms:
    options = {"first": {"skipna": True}, "topk": {"k": 2}}.get(method, {})

    def call() -> Array:
        result = getattr(fastseg.Segments.from_ids(ids, segments), method)(data, **options)
        return result[0] if method == "topk" else result

    yield f"Segments.{method}", call


def read_all(data: Array) -> Idioms:
    # fastseg competes too: if it reads fastest, its rate is the memory limit.
    yield from _public("reduce_max", data)
    yield from _public("reduce_sum", data)

"""Jitted JAX, on the CPU or a GPU."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..inputs import Array
from .common import Idioms, aligned_copy, narrowest_id_dtype, per_row

VERSION = jax.__version__

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_cpu_enable_async_dispatch", False)

wait = jax.block_until_ready


def load(array: Array) -> jax.Array:
    if isinstance(array, np.ndarray):
        return jax.device_put(aligned_copy(array), jax.devices("cpu")[0])
    return jnp.from_dlpack(array)


def _jitted(label: str, function: Callable[..., Any], *arrays: jax.Array) -> Idioms:
    call = partial(jax.jit(function), *arrays)
    yield label, (lambda: wait(call())) if arrays[0].device.platform == "cpu" else call


def _reduce(data: Array, ids: Array, segments: int, reduction: str, is_sorted: bool) -> Array:
    options = {"num_segments": segments, "indices_are_sorted": is_sorted}
    scatter = jax.ops.segment_max if reduction == "max" else jax.ops.segment_sum
    totals = scatter(data, ids, mode="promise_in_bounds", **options)
    if reduction != "mean":
        return totals
    counts = scatter(jnp.ones(len(ids), data.dtype), ids, mode="promise_in_bounds", **options)
    return totals / per_row(counts, data)


def unsorted_segments(
    data: Array, ids: Array, segments: int, reduction: str, is_sorted: bool = False
) -> Idioms:
    function = partial(_reduce, segments=segments, reduction=reduction, is_sorted=is_sorted)
    return _jitted("segment_max" if reduction == "max" else "segment_sum", function, data, ids)


sorted_segments = partial(unsorted_segments, is_sorted=True)


def sparse_segments(
    data: Array, indices: Array, ids: Array, segments: int, reduction: str
) -> Idioms:
    def function(data: Array, indices: Array, ids: Array) -> Array:
        rows = data.at[indices].get(mode="promise_in_bounds")
        return _reduce(rows, ids, segments, reduction, is_sorted=True)

    return _jitted("gather, segment_sum", function, data, indices, ids)


def partition(data: Array, ids: Array, segments: int) -> Idioms:
    if data.device.platform == "cpu" and data.ndim == 1:  # XLA's CPU sort takes many seconds
        return

    @jax.jit
    def order_rows(data: Array, ids: Array) -> tuple[Array, Array]:
        order = jnp.argsort(ids.astype(narrowest_id_dtype(segments)), stable=True)
        return data[order], jnp.bincount(ids, length=segments).cumsum()

    def call() -> list[Array]:
        rows, ends = order_rows(data, ids)
        return wait(jnp.split(rows, ends.tolist()[:-1]))

    yield "argsort, split", call


def reduce_axes(data: Array, reduction: str, axis: int | tuple[int, ...]) -> Idioms:
    options = {"dtype": data.dtype} if data.dtype.kind in "iu" else {}
    return _jitted(reduction, partial(getattr(jnp, reduction), axis=axis, **options), data)


def cross_entropy(logits: Array, labels: Array) -> Idioms:
    def from_log_softmax(logits: Array, labels: Array) -> tuple[Array, Array]:
        log_softmax = jax.nn.log_softmax(logits)
        return -(labels * log_softmax).sum(1), jnp.exp(log_softmax) - labels

    def from_softmax(logits: Array, labels: Array) -> tuple[Array, Array]:
        return -(labels * jax.nn.log_softmax(logits)).sum(1), jax.nn.softmax(logits) - labels

    yield from _jitted("log_softmax", from_log_softmax, logits, labels)
    yield from _jitted("softmax", from_softmax, logits, labels)

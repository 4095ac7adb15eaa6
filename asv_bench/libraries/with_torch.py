"""torch's idioms, on the CPU or a GPU."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from functools import partial

import ml_dtypes
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from ..inputs import Array
from .common import Idioms, aligned_copy, narrowest_id_dtype, per_row

VERSION = torch.__version__

warnings.filterwarnings("ignore", "Sparse .*(beta state|invariant checks)")

release = torch.cuda.empty_cache


def load(array: Array) -> Tensor:
    if not isinstance(array, np.ndarray):
        return torch.from_dlpack(array)
    if array.dtype == ml_dtypes.bfloat16:
        return load(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(aligned_copy(array))


def export(tensor: Tensor) -> Tensor:
    return tensor.detach().float() if tensor.dtype == torch.bfloat16 else tensor.detach()


def _scatters(
    like: Tensor, ids: Tensor, segments: int, reduction: str
) -> Iterator[tuple[str, Callable[[Tensor], Tensor]]]:
    """Yield differentiable functions that reduce data of `like`'s shape by unsorted ids."""
    ids = ids.long()
    expanded = per_row(ids, like).expand_as(like)
    shape = (segments, *like.shape[1:])

    def maximum(data: Tensor) -> Tensor:
        return data.new_full(shape, -torch.inf).scatter_reduce_(0, expanded, data, "amax")

    def index_add(data: Tensor) -> Tensor:
        return data.new_zeros(shape).index_add_(0, ids, data)

    def scatter_add(data: Tensor) -> Tensor:
        return data.new_zeros(shape).scatter_add_(0, expanded, data)

    def mean(add: Callable[[Tensor], Tensor], data: Tensor) -> Tensor:
        return add(data) / per_row(torch.bincount(ids, minlength=segments).clamp_(min=1), data)

    def softmax(add: Callable[[Tensor], Tensor], data: Tensor) -> Tensor:
        powers = (data - maximum(data.detach()).index_select(0, ids)).exp_()
        return powers / add(powers).index_select(0, ids)

    if reduction == "max":
        yield "scatter_reduce_", maximum
        return
    adds = {"index_add_": index_add}
    # A deterministic scatter sorts one index per element, and index_add_ only one per row.
    if not torch.are_deterministic_algorithms_enabled():
        adds["scatter_add_"] = scatter_add
    for label, add in adds.items():
        finish = {"mean": mean, "softmax": softmax}.get(reduction)
        yield label, partial(finish, add) if finish else add


def unsorted_segments(data: Tensor, ids: Tensor, segments: int, reduction: str) -> Idioms:
    for label, reduce in _scatters(data, ids, segments, reduction):
        yield label, partial(reduce, data)


def _offsets(ids: Tensor, segments: int) -> Tensor:
    return torch.searchsorted(ids.long(), torch.arange(segments + 1, device=ids.device))


def _bags(
    data: Tensor, indices: Tensor, offsets: Tensor, mode: str, weights: Tensor | None = None
) -> Idioms:
    if not data.is_floating_point():
        return
    table = data.reshape(len(data), -1)
    shape = (len(offsets) - 1, *data.shape[1:])
    options = {"mode": mode, "per_sample_weights": weights, "include_last_offset": True}
    indices, offsets = indices.int(), offsets.int()
    yield "embedding_bag", lambda: embedding_bag(indices, table, offsets, **options).view(shape)

    if mode != "max" and data.element_size() > 2:
        values = data.new_ones(len(indices)) if weights is None else weights
        if mode == "mean":
            values /= offsets.diff().repeat_interleave(offsets.diff())
        matrix = torch.sparse_csr_tensor(offsets, indices, values, (shape[0], len(data)))
        yield "CSR product", lambda: matrix @ data


def sorted_segments(data: Tensor, ids: Tensor, segments: int, reduction: str) -> Idioms:
    yield from unsorted_segments(data, ids, segments, reduction)
    offsets = _offsets(ids, segments)
    yield from _bags(data, torch.arange(len(data), device=data.device), offsets, reduction)
    # On the CPU it walks down one column at a time, which only suits narrow rows.
    if data.is_floating_point() and (data.is_cuda or data[0].numel() <= 8):
        call = partial(torch.segment_reduce, data, reduction, offsets=offsets, unsafe=True)
        yield "segment_reduce", call


def sparse_segments(
    data: Tensor, indices: Tensor, ids: Tensor, segments: int, reduction: str
) -> Idioms:
    return _bags(data, indices, _offsets(ids, segments), reduction)


def weighted_gather(
    data: Tensor, indices: Tensor, ids: Tensor, weights: Tensor, segments: int
) -> Idioms:
    return _bags(data, indices, _offsets(ids, segments), "sum", weights)


def segment_softmax(data: Tensor, ids: Tensor, segments: int) -> Idioms:
    return unsorted_segments(data, ids, segments, "softmax")


def forward_backward(
    data: Tensor, ids: Tensor, cotangent: Tensor, segments: int, reduction: str
) -> Idioms:
    data.requires_grad_()

    def call(reduce: Callable[[Tensor], Tensor]) -> tuple[Tensor, ...]:
        result = reduce(data)
        return result, *torch.autograd.grad(result, data, cotangent)

    for label, reduce in _scatters(data, ids, segments, reduction):
        yield label, partial(call, reduce)


def partition(data: Tensor, ids: Tensor, segments: int) -> Idioms:
    ids = ids if ids.dtype == torch.int32 else ids.long()

    def by_sorting() -> tuple[Tensor, ...]:
        keys = ids.to(getattr(torch, narrowest_id_dtype(segments)))
        counts = torch.bincount(keys, minlength=segments)
        return data.index_select(0, keys.argsort(stable=True)).split(counts.tolist())

    def by_masks() -> list[Tensor]:
        return [data.index_select(0, (ids == part).nonzero()[:, 0]) for part in range(segments)]

    yield ("nonzero, index_select", by_masks) if segments <= 4 else ("argsort", by_sorting)


def reduce_axes(data: Tensor, reduction: str, axis: int | tuple[int, ...]) -> Idioms:
    if reduction == "max":
        yield "amax", partial(data.amax, axis)
    else:
        yield reduction, partial(getattr(data, reduction), axis, dtype=data.dtype)


def cross_entropy(logits: Tensor, labels: Tensor) -> Idioms:
    def call(row_dot: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        log_softmax = logits.log_softmax(1)
        return row_dot(log_softmax).neg_(), log_softmax.exp_().sub_(labels)

    yield "log_softmax", partial(call, lambda rows: (labels * rows).sum(1))
    yield "log_softmax, einsum", partial(call, partial(torch.einsum, "ij,ij->i", labels))


def sparse_cross_entropy(logits: Tensor, labels: Tensor) -> Idioms:
    columns = labels.long()[:, None]
    minus_ones = logits.new_full(columns.shape, -1)

    def call() -> tuple[Tensor, Tensor]:
        log_softmax = logits.log_softmax(1)
        loss = log_softmax.gather(1, columns)[:, 0].neg_()
        return loss, log_softmax.exp_().scatter_add_(1, columns, minus_ones)

    yield "log_softmax", call


def read_all(data: Tensor) -> Idioms:
    yield "sum", data.sum


def copy_all(data: Tensor) -> Idioms:
    yield "copy_", partial(torch.empty_like(data).copy_, data)

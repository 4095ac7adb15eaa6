"""A graph's edges as `Segments`, and their reuse for as long as the graph stays the same."""

from __future__ import annotations

import collections
import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch_geometric import EdgeIndex, Index
from torch_geometric.utils import to_edge_index

from fastseg._inputs.torch_modes import is_batched, is_plain_mode, is_traced
from fastseg._segments import Segments

T = TypeVar("T")

# One storage can hold a whole dataset's graphs, so its oldest results are dropped.
_RESULTS_PER_STORAGE = 4


class _Result(NamedTuple):
    call: Hashable
    contents: list[Tensor]
    value: Any


_results: weakref.WeakKeyDictionary[torch.UntypedStorage, collections.deque[_Result]]
_results = weakref.WeakKeyDictionary()


def remembered(build: Callable[..., T], graph: Tensor, *options: Hashable) -> T:
    """`build(graph, *options)`, or its earlier result if the graph's contents are still the same.

    Contents are compared, since a write through `.data` or NumPy leaves no other trace. A result
    is freed with the graph's memory.
    """
    graph = as_plain(graph)
    if not is_plain_mode() or is_traced([graph]):
        return build(graph, *options)
    contents = _contents(graph)
    # A tensor that is made in inference mode cannot be saved for a backward pass.
    call = build, options, graph.shape, graph.dtype, graph.layout, torch.is_inference_mode_enabled()
    storage = contents[0].untyped_storage()
    earlier = _results.setdefault(storage, collections.deque(maxlen=_RESULTS_PER_STORAGE))
    for each in tuple(earlier):
        if each.call == call and all(map(torch.equal, each.contents, contents)):
            found: T = each.value
            return found
    own = graph.clone()
    value = build(own, *options)
    earlier.append(_Result(call, _contents(own), value))
    return value


def as_plain(graph: Tensor) -> Tensor:
    return graph.as_tensor() if isinstance(graph, (EdgeIndex, Index)) else graph


def is_readable(graph: Any) -> bool:
    """Whether this is an edge list, or a sparse matrix of constant numbers in a usual layout."""
    if not isinstance(graph, Tensor) or is_batched(graph):
        return False
    if graph.layout == torch.strided:
        return graph.ndim == 2 and graph.shape[0] == 2
    is_usual = graph.layout == torch.sparse_csr or (graph.is_sparse and graph.is_coalesced())
    return is_usual and graph.ndim == 2 and not graph.requires_grad


def edge_ends(graph: Tensor, flow: str) -> tuple[Tensor, Tensor]:
    """Each edge's source and target. A sparse matrix has one row per target."""
    is_list = graph.layout == torch.strided
    first, second = without_negatives(graph if is_list else to_edge_index(graph)[0], "edge_index")
    return (first, second) if is_list and flow == "source_to_target" else (second, first)


def neighbours_of(graph: Tensor, flow: str, targets: int) -> Segments:
    """Each target's edges, which gather from their sources."""
    if graph.layout == torch.sparse_csr:
        return Segments.from_offsets(graph.crow_indices(), indices=graph.col_indices())
    source, target = edge_ends(graph, flow)
    return Segments.from_ids(target, targets, indices=source)


def without_negatives(index: Tensor, name: str) -> Tensor:
    """A `Segments` would drop a negative id, which in PyG is an error."""
    if is_traced([index]):
        # Nothing can be read here, so such an id is made one that the `Segments` refuses.
        return index.where(index >= 0, torch.iinfo(index.dtype).max)
    if index.numel() and (least := int(index.min())) < 0:
        raise IndexError(f"{name} cannot be negative, but has {least}")
    return index


def _contents(graph: Tensor) -> list[Tensor]:
    if graph.layout == torch.sparse_csr:
        return [graph.col_indices(), graph.crow_indices(), graph.values()]
    return [graph.indices(), graph.values()] if graph.is_sparse else [graph]

"""PyTorch Geometric's layers, with the gather fused into the reduction: no tensor of messages."""

from __future__ import annotations

import copy
from typing import Any, NamedTuple, TypeAlias

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import add_self_loops, remove_self_loops

from fastseg._segments import Segments

from ._aggregation import REDUCERS, SegmentAggregation, reducer_name
from ._graphs import as_plain, edge_ends, is_readable, neighbours_of, remembered

__all__ = ["GATConv", "GCNConv", "SAGEConv", "SegmentAggregation"]

_Pair: TypeAlias = tuple[Tensor, Tensor | None]
_Size: TypeAlias = tuple[int, int] | None

_STEPS = ("propagate", "message", "aggregate", "message_and_aggregate", "edge_update")
_HOOKS = tuple(f"_{step}_forward{when}_hooks" for step in _STEPS for when in ("_pre", ""))


class _Fused(pyg.MessagePassing):  # type: ignore[misc]
    """Decides when a layer may skip PyG's steps, which is when nothing else can see them.

    PyG reads the comments that start with `propagate_type` and `edge_updater_type`. It looks a
    class's source up by name, and so would not find those of a parent with the same name.
    """

    _has_own_steps = False
    # PyG writes generated versions of these into each class, and those cannot explain.
    propagate = pyg.MessagePassing.propagate
    edge_updater = pyg.MessagePassing.edge_updater

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        mixins = [
            each
            for each in cls.__mro__
            if not (issubclass(each, _Fused) or each.__module__.startswith("torch_geometric."))
        ]
        for each in (cls, *mixins):
            if not vars(each).keys().isdisjoint({*_STEPS, "update", "edge_updater"}):
                cls._has_own_steps = True

    def __prepare_scriptable__(self) -> Any:
        """TorchScript cannot compile these layers, so it gets PyG's, with the same parameters."""
        if _Fused not in type(self).__bases__:
            return self
        layer: Any = object.__new__(type(self).__bases__[1])
        layer.__dict__.update(self.__dict__)
        return copy.copy(layer)

    def _reducer(self, x: Any, graph: Any) -> str | None:
        """The name of the aggregation, or None if the call is left to PyG."""
        if self._has_own_steps or self.explain or not is_readable(graph):
            return None
        # A trace would freeze the number of nodes.
        if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            return None
        if _has_hooks(self.aggr_module):
            return None
        for name in _HOOKS:
            if getattr(self, name):
                return None
        is_simple = isinstance(x, Tensor) and graph.layout == torch.strided
        if self.flow != "source_to_target" and not is_simple:
            return None
        return reducer_name(self.aggr_module)

    def _count_targets(self, sources: Tensor, targets: Tensor | None, graph: Any, size: Any) -> int:
        if isinstance(graph, EdgeIndex):
            # Sizes that it has inferred leave out the last nodes, if those are isolated.
            size = None, (graph.num_cols if targets is None else None)
        elif graph.layout != torch.strided:
            size = graph.shape[1], graph.shape[0]
        counts: list[Any] = [None, None] if size is None else list(size)
        for side, x in enumerate((sources, targets)):
            if x is not None:
                rows = x.shape[self.node_dim]
                if counts[side] is not None and counts[side] != rows:
                    raise ValueError(f"x has {rows} nodes, but the graph has {counts[side]}")
                counts[side] = rows
        count: int = counts[0] if counts[1] is None else counts[1]
        return count


def _has_hooks(module: torch.nn.Module | None) -> bool:
    return module is not None and bool(module._forward_hooks or module._forward_pre_hooks)


class GCNConv(_Fused, pyg.GCNConv):  # type: ignore[misc]
    """PyG's ``GCNConv``, with its arguments and ``state_dict``.

    Examples
    --------
    >>> import torch
    >>> from fastseg.torch.geometric import GCNConv
    >>> GCNConv(8, 2)(torch.ones(3, 8), torch.tensor([[0, 1], [1, 2]])).shape
    torch.Size([3, 2])
    """

    # propagate_type: (x: Tensor, edge_weight: OptTensor)

    _cached_edge_index: tuple[Tensor, Tensor | None] | None

    def forward(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        if not isinstance(x, Tensor) or self._reducer(x, edge_index) != "sum":
            return super().forward(x, edge_index, edge_weight)  # type: ignore[no-any-return]
        nodes = self._count_targets(x, x, edge_index, None)
        if not self.normalize or self._cached_edge_index is not None:
            graph, weights = self._cached_edge_index or (edge_index, edge_weight)
            neighbours = remembered(neighbours_of, graph, self.flow, nodes)
        else:
            options = nodes, self.improved, self.add_self_loops, self.flow, x.dtype
            graph, weights, neighbours = remembered(_normalised, edge_index, *options)
            if edge_weight is not None:
                weights = gcn_norm(as_plain(edge_index), edge_weight, *options)[1]
            if self.cached:
                self._cached_edge_index = graph, weights
        if graph.layout != torch.strided:
            weights = graph.values()
        x = self.lin(x)
        if weights is not None:
            x, weights = x.to(torch.promote_types(x.dtype, weights.dtype)), weights.flatten()
        return _plus(neighbours.sum(x, weights=weights, axis=self.node_dim), self.bias)


def _normalised(graph: Tensor, nodes: int, *options: Any) -> tuple[Tensor, Tensor, Segments]:
    graph, weights = gcn_norm(graph, None, nodes, *options)
    return graph, weights, neighbours_of(graph, options[2], nodes)


class SAGEConv(_Fused, pyg.SAGEConv):  # type: ignore[misc]
    """PyG's ``SAGEConv``, with its arguments and ``state_dict``.

    Examples
    --------
    >>> import torch
    >>> from fastseg.torch.geometric import SAGEConv
    >>> users, items = torch.ones(3, 8), torch.ones(2, 4)
    >>> SAGEConv((8, 4), 5)((users, items), torch.tensor([[0, 2], [1, 1]])).shape
    torch.Size([2, 5])
    """

    # propagate_type: (x: OptPairTensor)

    def forward(self, x: Tensor | _Pair, edge_index: Any, size: _Size = None) -> Tensor:
        name = self._reducer(x, edge_index)
        if name is None or (
            edge_index.layout != torch.strided and not remembered(_is_unweighted, edge_index)
        ):
            return super().forward(x, edge_index, size)  # type: ignore[no-any-return]
        sources, targets = (x, x) if isinstance(x, Tensor) else x
        count = self._count_targets(sources, targets, edge_index, size)
        neighbours = remembered(neighbours_of, edge_index, self.flow, count)
        if self.project:
            sources = self.lin(sources).relu()
        result = self.lin_l(REDUCERS[name](neighbours, sources, self.node_dim))
        if self.root_weight and targets is not None:
            result = result + self.lin_r(targets)
        return F.normalize(result, dim=-1) if self.normalize else result


def _is_unweighted(matrix: Tensor) -> bool:
    return bool((matrix.values() == 1).all())


class _Edges(NamedTuple):
    graph: Tensor
    by_source: Segments
    by_target: Segments
    neighbours: Segments


class GATConv(_Fused, pyg.GATConv):  # type: ignore[misc]
    """PyG's ``GATConv``, with its arguments and ``state_dict``.

    Examples
    --------
    >>> import torch
    >>> from fastseg.torch.geometric import GATConv
    >>> GATConv(8, 2, heads=4)(torch.ones(3, 8), torch.tensor([[0, 1], [1, 2]])).shape
    torch.Size([3, 8])
    """

    # edge_updater_type: (alpha: OptPairTensor, edge_attr: OptTensor)
    # propagate_type: (x: OptPairTensor, alpha: Tensor)

    def forward(
        self,
        x: Tensor | _Pair,
        edge_index: Any,
        edge_attr: Tensor | None = None,
        size: _Size = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        sources, targets = (x, x) if isinstance(x, Tensor) else x
        needs_list = edge_attr is not None or return_attention_weights
        if (
            self._reducer(x, edge_index) != "sum"
            or sources.ndim != 2
            or (needs_list and edge_index.layout != torch.strided)
        ):
            return super().forward(x, edge_index, edge_attr, size, return_attention_weights)
        counts = sources.shape[0], self._count_targets(sources, targets, edge_index, size)
        loops = min(counts) if self.add_self_loops else None
        # Inductor fails on a stack of layers whose number of edges depends on the graph's contents.
        masks = torch.compiler.is_compiling() and not needs_list
        edges = remembered(_attended, edge_index, self.flow, *counts, loops, masks)

        values = self._by_head(self.lin or self.lin_src, sources)
        if targets is sources and self.lin is not None:
            of_sources, of_targets = _scores(values, self.att_src, self.att_dst)
        else:
            (of_sources,) = _scores(values, self.att_src)
            if targets is not None:
                keys = self._by_head(self.lin or self.lin_dst, targets)
                (of_targets,) = _scores(keys, self.att_dst)
        scores = edges.by_source.broadcast(of_sources)
        if targets is not None:
            scores = scores + edges.by_target.broadcast(of_targets)
        if edge_attr is not None and self.lin_edge is not None:
            scores = scores + self._edge_scores(as_plain(edge_index), edge_attr, loops)
        attention = edges.by_target.softmax(F.leaky_relu(scores, self.negative_slope))
        attention = F.dropout(attention, self.dropout, self.training)

        result = edges.neighbours.sum(values, weights=attention)
        result = result.flatten(1) if self.concat else result.mean(1)
        if targets is not None and self.res is not None:
            result = result + self.res(targets)
        result = _plus(result, self.bias)
        return (result, (edges.graph.clone(), attention)) if return_attention_weights else result

    def _by_head(self, linear: Any, x: Tensor) -> Tensor:
        projected: Tensor = linear(x).unflatten(1, (self.heads, self.out_channels))
        return projected.to(torch.promote_types(projected.dtype, self.att_src.dtype))

    def _edge_scores(self, graph: Tensor, features: Tensor, loops: int | None) -> Tensor:
        """The two linear maps are composed first, so that no edge gets a row of all channels."""
        if loops is not None:
            graph, features = remove_self_loops(graph, features)
            _, features = add_self_loops(graph, features, self.fill_value, loops)
        features = features[:, None] if features.ndim == 1 else features
        basis = torch.eye(features.shape[1], dtype=features.dtype, device=features.device)
        return features @ _scores(self._by_head(self.lin_edge, basis), self.att_edge)[0]


def _attended(
    graph: Tensor, flow: str, sources: int, targets: int, loops: int | None, masks: bool
) -> _Edges:
    """With `masks`, the graph's own loops keep their places among the edges, but have no target."""
    if loops is not None and not masks:
        graph = add_self_loops(remove_self_loops(graph)[0], num_nodes=loops)[0]
    source, target = edge_ends(graph, flow)
    if loops is not None and masks:
        nodes = torch.arange(loops, device=source.device)
        target = torch.cat([target.where(source != target, -1), nodes])
        source = torch.cat([source, nodes])
    by_source, by_target = Segments.from_ids(source, sources), Segments.from_ids(target, targets)
    return _Edges(graph, by_source, by_target, Segments.from_ids(target, targets, indices=source))


def _scores(x: Tensor, *directions: Tensor) -> tuple[Tensor, ...]:
    """Each head's product with each direction. One matrix product beats a multiply and a sum."""
    heads = x.shape[1]
    own_head = torch.eye(heads, dtype=x.dtype, device=x.device)[..., None]
    matrix = (own_head * torch.stack(directions)).flatten(2).flatten(0, 1)
    with torch.autocast(x.device.type, enabled=False):
        return torch.split(F.linear(x.flatten(1), matrix), heads, 1)


def _plus(result: Tensor, bias: Tensor | None) -> Tensor:
    return result if bias is None else result + bias

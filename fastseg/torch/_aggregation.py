"""PyG's aggregations, as `Segments` methods."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch_geometric.nn import aggr

from fastseg._errors import InvalidArgumentError
from fastseg._segments import Segments

from ._graphs import as_plain, remembered, without_negatives

# PyG takes a smaller deviation to be 0.
_LEAST_DEVIATION = math.sqrt(1e-5)


def _deviation(groups: Segments, x: Tensor, dim: int) -> Tensor:
    deviation: Tensor = groups.std(x, axis=dim, fill_value=0)
    return deviation.masked_fill(deviation <= _LEAST_DEVIATION, 0)


REDUCERS: dict[str, Callable[[Segments, Tensor, int], Tensor]] = {
    "sum": lambda groups, x, dim: groups.sum(x, axis=dim),
    "mean": lambda groups, x, dim: groups.mean(x, axis=dim, fill_value=0),
    "min": lambda groups, x, dim: groups.min(x, axis=dim, fill_value=0),
    "max": lambda groups, x, dim: groups.max(x, axis=dim, fill_value=0),
    "mul": lambda groups, x, dim: groups.prod(x, axis=dim),
    "var": lambda groups, x, dim: groups.var(x, axis=dim, fill_value=0),
    "std": _deviation,
    "median": lambda groups, x, dim: groups.quantile(
        x, 0.5, method="lower", axis=dim, fill_value=0
    ),
}
_ALIASES = {"add": "sum", "prod": "mul"}
_CLASSES = {name: getattr(aggr, f"{name.capitalize()}Aggregation") for name in REDUCERS}
_NAMES = {kind: name for name, kind in _CLASSES.items()}


class SegmentAggregation(aggr.Aggregation):  # type: ignore[misc]
    """One of PyG's aggregations on fastseg's kernels, for the ``aggr`` of any layer, or to pool.

    Parameters
    ----------
    name : str
        ``"sum"`` (or ``"add"``), ``"mean"``, ``"min"``, ``"max"``, ``"mul"`` (or ``"prod"``),
        ``"var"``, ``"std"`` or ``"median"``.

    Examples
    --------
    >>> import torch
    >>> from fastseg.torch.geometric import SegmentAggregation
    >>> SegmentAggregation("max")(torch.tensor([[1.0], [5.0], [2.0]]), torch.tensor([0, 0, 2]))
    tensor([[5.],
            [0.],
            [2.]])
    """

    __module__ = "fastseg.torch.geometric"

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = _ALIASES.get(name, name)
        if self.name not in REDUCERS:
            choices = ", ".join([*REDUCERS, *_ALIASES])
            raise InvalidArgumentError(f"name must be one of {choices}, but is {name!r}")
        if name == "median":
            self.register_buffer("q", torch.tensor([[0.5]]))  # PyG's `state_dict` has it

    def forward(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
    ) -> Tensor:
        # A trace would freeze `dim_size`.
        if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            traced: Tensor = self.__prepare_scriptable__().forward(x, index, ptr, dim_size, dim)
            return traced
        if index is None:
            assert ptr is not None
            groups = Segments.from_offsets(as_plain(ptr))
        else:
            groups = remembered(_by_index, index, dim_size)
        result = REDUCERS[self.name](groups, x, dim)
        # As in PyG, integers keep their dtype unless they are divided.
        if self.name in ("mean", "var", "std") and not (x.is_floating_point() or x.is_complex()):
            return result.to(torch.get_default_dtype())
        return result.to(x.dtype)

    def __prepare_scriptable__(self) -> aggr.Aggregation:
        """TorchScript cannot compile this module, so it gets PyG's."""
        stock = _CLASSES[self.name]()
        stock._buffers = self._buffers
        return stock

    def __repr__(self) -> str:
        return f"SegmentAggregation({self.name!r})"


def _by_index(index: Tensor, segments: int | None) -> Segments:
    return Segments.from_ids(without_negatives(index, "index"), segments)


def reducer_name(module: aggr.Aggregation | None) -> str | None:
    """The key of `REDUCERS` that has a module's values and gradients, if one does."""
    if type(module) is SegmentAggregation:
        return module.name
    if getattr(getattr(module, "var_aggr", module), "semi_grad", False):
        return None
    return None if getattr(module, "fill_value", 0) else _NAMES.get(type(module))

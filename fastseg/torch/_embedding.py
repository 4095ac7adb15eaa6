"""torch's embedding bags, as a `Segments` that gathers the rows of a table."""

# TorchScript takes an inline "ignore" for a signature, so this comment stands for them.
# mypy: disable-error-code="attr-defined, no-untyped-call"

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fastseg import InvalidArgumentError, Segments, unsorted_segment_sum
from fastseg._inputs.torch_modes import is_batched, is_recorded

from ._errors import ArgumentError
from ._selection import select


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """Reduce bags of a table's rows, as `torch.nn.functional.embedding_bag` does.

    Parameters
    ----------
    input : Tensor
        Rows of the table: a vector that ``offsets`` cuts into bags, or a matrix or a jagged nested
        tensor with one bag per row.
    weight : Tensor
        The table, a matrix of floats.
    offsets : Tensor, optional
        Where each bag starts in a vector ``input``.
    max_norm : float, optional
        First scale each row that is used, in place, down to at most this norm.
    norm_type : float, optional
        The p of that norm.
    scale_grad_by_freq : bool, optional
        Divide each row's gradient by the number of times that it is in ``input``.
    mode : {"mean", "sum", "max"}, optional
        The reduction.
    sparse : bool, optional
        Give the table a sparse gradient, with each row that is used once.
    per_sample_weights : Tensor, optional
        For "sum", a factor for each element of ``input``.
    include_last_offset : bool, optional
        Whether ``offsets`` also has the end of the last bag, which is the length of ``input``.
    padding_idx : int, optional
        A row that is left out of every bag.

    Returns
    -------
    Tensor
        One row per bag; 0 for an empty one.

    Examples
    --------
    >>> table = torch.tensor([[1.0, 0.0], [0.0, 1.0], [5.0, 5.0]])
    >>> fastseg.torch.embedding_bag(torch.tensor([0, 1, 2]), table, torch.tensor([0, 2]))
    tensor([[0.5000, 0.5000],
            [5.0000, 5.0000]])
    """
    # A `Segments` cannot be batched, and a trace would freeze its number of bags.
    if torch.jit.is_tracing() or is_batched(input) or (offsets is not None and is_batched(offsets)):
        options = max_norm, norm_type, scale_grad_by_freq, mode, sparse, per_sample_weights
        return F.embedding_bag(input, weight, offsets, *options, include_last_offset, padding_idx)
    _check_mode(mode, sparse, scale_grad_by_freq, per_sample_weights is not None)
    _check_tensors(input, weight, offsets, per_sample_weights)
    if padding_idx is not None:
        if not -len(weight) <= padding_idx < len(weight):
            raise ArgumentError(f"padding_idx {padding_idx} is outside {len(weight)} embeddings")
        padding_idx %= len(weight)
    rows, bounds = _flat(input), _bounds(input, offsets, include_last_offset)
    factors = None if per_sample_weights is None else _flat(per_sample_weights)
    try:
        bags = Segments.from_offsets(bounds, indices=rows)
        if padding_idx is not None:
            count = bounds.shape[0] - 1
            ids = bags.broadcast(torch.arange(count, device=rows.device))
            ids.masked_fill_(rows.long() == padding_idx, -1)
            bags = Segments.from_ids(ids, count, indices=rows)
        if max_norm is not None:
            torch.embedding_renorm_(weight.detach(), rows, max_norm, norm_type)
        if scale_grad_by_freq:
            counts = unsorted_segment_sum(torch.ones_like(rows.long()), rows, len(weight))
            weight = _DivideGradient.apply(weight, counts.clamp(min=1)[:, None])
        return _reduce(bags, weight, rows, mode, sparse, factors)
    except InvalidArgumentError as error:
        raise ArgumentError(*error.args) from None


class EmbeddingBag(torch.nn.EmbeddingBag):
    """`torch.nn.EmbeddingBag`, with its arguments and ``state_dict``, on `embedding_bag`.

    Examples
    --------
    >>> bags = fastseg.torch.EmbeddingBag.from_pretrained(torch.eye(2), mode="sum")
    >>> bags(torch.tensor([[0, 1, 1]]))
    tensor([[1., 2.]])
    """

    def forward(
        self,
        input: Tensor,
        offsets: Tensor | None = None,
        per_sample_weights: Tensor | None = None,
    ) -> Tensor:
        arguments = (
            input,
            self.weight,
            offsets,
            self.max_norm,
            self.norm_type,
            self.scale_grad_by_freq,
            self.mode,
            self.sparse,
            per_sample_weights,
            self.include_last_offset,
            self.padding_idx,
        )
        if torch.jit.is_scripting():
            return F.embedding_bag(*arguments)
        return embedding_bag(*arguments)


torch.fx.wrap("embedding_bag")  # one node of a symbolic trace, as torch's module is


def _reduce(
    bags: Segments, weight: Tensor, rows: Tensor, mode: str, sparse: bool, factors: Tensor | None
) -> Tensor:
    result: Tensor
    if mode == "sum":
        result = bags.sum(weight, weights=factors, sparse_gradient=sparse)
    elif mode == "mean":
        result = bags.mean(weight, fill_value=0, sparse_gradient=sparse)
    elif is_recorded([weight]) and rows.shape[0] != 0:
        # `Segments.max` would share the gradient among ties.
        members = bags.argmax(weight.detach())
        result = select(weight, 0, rows.long()[members]).where(members >= 0, 0)
    else:
        result = bags.max(weight, fill_value=0)
    return result


class _DivideGradient(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(weight: Tensor, divisors: Tensor) -> Tensor:
        return weight.view_as(weight)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        ctx.save_for_backward(inputs[1])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient / ctx.saved_tensors[0], None


def _flat(tensor: Tensor) -> Tensor:
    return (tensor.values() if tensor.is_nested else tensor).flatten()


def _bounds(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> Tensor:
    """Where each bag starts, and where the last one ends."""
    if input.is_nested:
        if input.layout != torch.jagged or input.lengths() is not None:
            raise ArgumentError("a nested input must be jagged and contiguous")
        offsets, include_last_offset = input.offsets(), True
    if offsets is None:
        return torch.arange(input.shape[0] + 1, device=input.device) * input.shape[1]
    if include_last_offset:
        return offsets
    return torch.cat([offsets, offsets.new_zeros(1, dtype=torch.int64) + input.shape[0]])


def _check_mode(mode: str, sparse: bool, scale_grad_by_freq: bool, is_weighted: bool) -> None:
    if mode not in ("sum", "mean", "max"):
        raise InvalidArgumentError(f"mode has to be one of sum, mean or max, not {mode}")
    if mode == "max" and (sparse or scale_grad_by_freq):
        raise InvalidArgumentError("max mode does not support sparse or scale_grad_by_freq")
    if sparse and scale_grad_by_freq:
        raise ArgumentError("scale_grad_by_freq is not supported with sparse gradients")
    if is_weighted and mode != "sum":
        raise NotImplementedError(f"per_sample_weights is only supported for sum, not for {mode}")


def _check_tensors(
    input: Tensor, weight: Tensor, offsets: Tensor | None, factors: Tensor | None
) -> None:
    if weight.ndim != 2:
        raise InvalidArgumentError(f"weight has to be a 2D Tensor, but has {weight.ndim} axes")
    if input.ndim not in (1, 2):
        raise InvalidArgumentError(f"input has to be 1D or 2D Tensor, but has {input.ndim} axes")
    if input.ndim == 1 and (offsets is None or offsets.ndim != 1):
        raise InvalidArgumentError("if input is 1D, then offsets has to be a 1D Tensor")
    if input.ndim == 2 and offsets is not None and not input.is_nested:
        raise InvalidArgumentError("if input is 2D, then offsets has to be None")
    if not weight.is_floating_point():
        raise ArgumentError(f"weight must hold floats, not {weight.dtype}")
    for name, ids in (("input", input), ("offsets", offsets)):
        if ids is not None and (ids.is_floating_point() or ids.dtype == torch.bool):
            raise ArgumentError(f"{name} must hold integers, not {ids.dtype}")
    if factors is not None and factors.shape != input.shape:
        raise InvalidArgumentError(
            f"per_sample_weights must have the same shape as the input, {tuple(input.shape)}, "
            f"but has shape {tuple(factors.shape)}"
        )
    if factors is not None and factors.dtype != weight.dtype:
        raise ArgumentError(f"per_sample_weights is {factors.dtype}, but weight is {weight.dtype}")

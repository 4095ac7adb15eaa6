"""An `index` or `indptr` of any rank as one `Segments`, and tensors as the rows that it groups.

The axes along which the index varies merge into one axis of members. Along all others it is only
broadcast, so they stay whole rows. For `src` of (batch, edges, width) and an index of
(batch, edges) into n, the members are the batch * edges rows, and there are batch * n segments.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from fastseg import Segments
from fastseg._inputs.torch_modes import is_traced
from fastseg.torch._errors import ArgumentError


class Layout:
    """How the tensors of one call line up with its merged members and segments.

    `groups` is a `Segments`, or the ids to make one from. `shape` is that of the index, at the rank
    of the data. There are `shape[dim]` members and `size` segments along `dim`. Without
    `keeps_all`, some members may be in no segment.
    """

    def __init__(
        self,
        groups: Tensor | Segments,
        shape: list[int],
        dim: int,
        size: int,
        keeps_all: bool = True,
    ) -> None:
        self.keeps_all = keeps_all
        self.ids = groups if isinstance(groups, Tensor) else None
        self._segments = None if isinstance(groups, Tensor) else groups
        self.shape = shape
        self.dim = dim
        self.size = size
        self.length = shape[dim]
        self.num_segments = math.prod(with_extent(shape, dim, size))
        self._merged = [at for at, extent in enumerate(shape) if at == dim or extent != 1]
        self.axis = self._merged[0]
        self._together = list(range(self.axis, self.axis + len(self._merged)))
        # A call with no keywords takes the shortest way.
        self.along: dict[str, Any] = {"axis": self.axis} if self.axis else {}

    @property
    def segments(self) -> Segments:
        if self._segments is None:
            self._segments = Segments.from_ids(self.ids, self.num_segments)
        return self._segments

    def merge(self, tensor: Tensor) -> Tensor:
        if len(self._merged) == 1:
            return tensor
        return tensor.movedim(self._merged, self._together).flatten(self.axis, self._together[-1])

    def by_segment(self, rows: Tensor) -> Tensor:
        return self._split(rows, self.size)

    def by_member(self, rows: Tensor) -> Tensor:
        return self._split(rows, self.length)

    def counts(self, device: torch.device) -> Tensor:
        """Each segment's number of members, in a shape that broadcasts against a result."""
        return self.by_segment(self.segments.count(self._ones(self.length, device), **self.along))

    def is_kept(self, device: torch.device) -> Tensor:
        """Whether each member is in a segment, in a shape that broadcasts against the members."""
        ones = self._ones(self.size, device)
        return self.by_member(self.segments.broadcast(ones, **self.along)) != 0

    def along_dim(self, positions: Tensor) -> Tensor:
        """Positions among the merged members, as positions along `dim`."""
        if len(self._merged) == 1:
            return positions
        step = math.prod(self.shape[self.dim + 1 :])
        return (positions if step == 1 else positions // step) % max(self.length, 1)

    def _ones(self, extent: int, device: torch.device) -> Tensor:
        shape = with_extent(self.shape, self.dim, extent)
        return self.merge(torch.ones((), dtype=torch.int32, device=device).expand(shape))

    def _split(self, rows: Tensor, extent: int) -> Tensor:
        if len(self._merged) == 1:
            return rows
        extents = [extent if at == self.dim else self.shape[at] for at in self._merged]
        return (
            torch.unflatten(rows, self.axis, extents)
            .movedim(self._together, self._merged)
            .contiguous()
        )


def with_extent(shape: Any, dim: int, extent: int) -> list[int]:
    return [*shape[:dim], extent, *shape[dim + 1 :]]


def greatest_or_zero(values: Tensor) -> int:
    return int(values.amax().clamp(min=0)) if values.numel() else 0


def of_index(index: Tensor, members: Any, dim: int, size: int | None) -> Layout:
    """`members` is the shape that has one element per member."""
    index, shape = _aligned(index, "index", members, dim)
    is_eager = not is_traced([index])
    if is_eager:
        size = _check_index(index, size)
    else:
        if size is None:
            size = greatest_or_zero(index.long() + 1)
        index = _checked_index(index, size)
    if shape[dim] != members[dim]:
        index = index.reshape(shape).expand(with_extent(shape, dim, members[dim]))
        shape = [*index.shape]
    before, after = math.prod(shape[:dim]), math.prod(shape[dim + 1 :])
    if before != 1 or after != 1:
        dtype = torch.int32 if is_eager and before * size * after < 2**31 else torch.int64
        firsts = torch.arange(before, dtype=dtype, device=index.device) * (size * after)
        firsts = firsts[:, None, None] + torch.arange(after, dtype=dtype, device=index.device)
        index = index.reshape(before, shape[dim], after).to(dtype, copy=True)
        index = (index if after == 1 else index.mul_(after)).add_(firsts)
    return Layout(index.flatten(), shape, dim, size)


def of_indptr(indptr: Tensor, members: Any, dim: int) -> Layout:
    """The members before the first offset of a row of `indptr`, and after its last, are dropped."""
    length = members[dim]
    if indptr.shape[-1] == 0:
        indptr = indptr.new_zeros(*indptr.shape[:-1], 1)
    size = indptr.shape[-1] - 1
    indptr, shape = _aligned(indptr, "indptr", with_extent(members, dim, size + 1), dim)
    shape = with_extent(shape, dim, length)
    before = math.prod(shape[:dim])
    offsets = indptr.flatten()
    if is_traced([offsets]):
        offsets = _checked_indptr(offsets.reshape(before, size + 1), length)
    elif before == 1 and offsets[:: max(size, 1)].tolist() == [0, length]:
        return Layout(Segments.from_offsets(offsets), shape, dim, size)
    else:
        offsets = offsets.reshape(before, size + 1)
        _check_indptr(offsets, length)
    bounds = pad(offsets.long(), (1, 1))
    bounds[:, -1] = length
    labels = torch.arange(before * size, device=offsets.device).reshape(before, size)
    labels = pad(labels, (1, 1), value=-1).flatten()
    ids = labels.repeat_interleave(bounds.diff().flatten(), output_size=before * length)
    return Layout(ids, shape, dim, size, keeps_all=False)


def _aligned(index: Tensor, name: str, members: Any, dim: int) -> tuple[Tensor, list[int]]:
    """The index without the repeats of an `expand`, and its shape at the rank of the data."""
    if index.is_floating_point() or index.is_complex() or index.dtype == torch.bool:
        raise TypeError(f"{name} must hold integers, not {index.dtype}")
    shape = [1] * dim + [*index.shape] if index.ndim == 1 else [*index.shape]
    shape += [1] * (len(members) - len(shape))
    pairs = zip(shape, members)  # noqa: B905
    if len(shape) > len(members) or any(own != full and own != 1 for own, full in pairs):
        raise ArgumentError(
            f"{name} of shape {tuple(index.shape)} cannot be broadcast to {tuple(members)} "
            f"along dim {dim}"
        )
    if index.ndim > 1:
        for at in range(index.ndim):
            if at != dim and index.stride(at) == 0 and shape[at] > 1:
                index, shape[at] = index.narrow(at, 0, 1), 1
    return index, shape


def _check_index(index: Tensor, size: int | None) -> int:
    """`Segments` would drop a negative id, and after merging a large one may name another row."""
    if not index.numel():
        return size or 0
    least, greatest = map(int, index.aminmax())
    size = max(greatest + 1, 0) if size is None else size
    if least < 0 or greatest >= size:
        raise ArgumentError(f"index {least if least < 0 else greatest} is out of range [0, {size})")
    return size


def _check_indptr(offsets: Tensor, length: int) -> None:
    if offsets.numel():
        least, greatest = map(int, offsets.aminmax())
        if least < 0 or greatest > length:
            bad = least if least < 0 else greatest
            raise ArgumentError(f"indptr holds {bad}, which is out of range [0, {length}]")
        if (offsets[:, 1:] < offsets[:, :-1]).any():
            raise ArgumentError("the offsets in indptr must not decrease")


def _as_operator(name: str, check: Any) -> Any:
    """In a graph, a check runs only if its result is used: so it returns a copy of the tensor."""

    def checked(tensor: Tensor, limit: int) -> Tensor:
        check(tensor, limit)
        return tensor.clone(memory_format=torch.contiguous_format)

    tags = (torch.Tag.cudagraph_unsafe,)
    operator = torch.library.custom_op(f"fastseg::{name}", checked, mutates_args=(), tags=tags)
    operator.register_fake(lambda tensor, limit: tensor.new_empty(tensor.shape))
    return operator


_checked_index = _as_operator("checked_index", _check_index)
_checked_indptr = _as_operator("checked_indptr", _check_indptr)

"""torch_scatter's values, from the methods of `Segments`.

Each step takes a layout, `src`, a tensor to accumulate into or None, and its one option.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor

from fastseg import unsorted_segment_sum
from fastseg._inputs.torch_modes import is_plain_mode, is_recorded, is_traced
from fastseg.torch._selection import select

from ._layout import Layout

Step: TypeAlias = Callable[[Layout, Tensor, Tensor | None, float], list[Tensor]]

_STD_EPSILON = 1e-6
"""What torch_scatter adds to a variance's divisor."""

_FEW_MEMBERS = 2**14
"""Under this, building a `Segments` costs a sum more than it can gain by finding the ids sorted."""


def _fold(layout: Layout, method: str, src: Tensor, **options: float) -> Tensor:
    fold = getattr(layout.segments, method)
    return layout.by_segment(fold(layout.merge(src), **layout.along, **options))


def _spread(layout: Layout, values: Tensor) -> Tensor:
    return layout.by_member(layout.segments.broadcast(layout.merge(values), **layout.along))


def _is_eager(tensor: Tensor) -> bool:
    """Whether code may branch on its values."""
    return is_plain_mode() and not is_traced([tensor])


def _sum(layout: Layout, src: Tensor, out: Tensor | None, _: float) -> list[Tensor]:
    ids = layout.ids
    is_short = ids is not None and _is_eager(ids) and len(ids) < _FEW_MEMBERS
    if is_short and not layout.axis and src.dtype != torch.bool:
        total = layout.by_segment(unsorted_segment_sum(layout.merge(src), ids, layout.num_segments))
    else:
        total = _fold(layout, "sum", src).to(src.dtype)
    return [total if out is None else out.add_(total)]


def _mul(layout: Layout, src: Tensor, out: Tensor | None, _: float) -> list[Tensor]:
    product = _fold(layout, "prod", src).to(src.dtype)
    return [product if out is None else out.mul_(product)]


def _mean(layout: Layout, src: Tensor, out: Tensor | None, _: float) -> list[Tensor]:
    """The values in `out` join the sum, but not the count."""
    if src.is_floating_point() or src.is_complex():
        mean = _fold(layout, "mean", src, fill_value=0)
        if out is None:
            return [mean]
        return [out.div_(layout.counts(src.device).clamp_(min=1)).add_(mean)]
    total = _fold(layout, "sum", src).long()
    mean = (total if out is None else total + out) // layout.counts(src.device).clamp_(min=1)
    return [mean.to(src.dtype) if out is None else out.copy_(mean)]


def _extreme(name: str, with_positions: bool) -> Step:
    def step(layout: Layout, src: Tensor, out: Tensor | None, _: float) -> list[Tensor]:
        """A member wins only if it beats `out` or, without that, the dtype's worst finite value."""
        limits = torch.finfo(src.dtype) if src.is_floating_point() else torch.iinfo(src.dtype)
        worst = limits.min if name == "max" else limits.max
        # `Segments.max` would share the gradient among ties.
        is_selected = is_recorded([src]) and src.shape[layout.dim] != 0
        if with_positions or is_selected:
            merged = _fold(layout, f"arg{name}", src.detach(), skipna=True)
            positions = layout.along_dim(merged.clamp(min=0))
        if is_selected:
            values = select(src, layout.dim, positions)
        else:
            values = _extreme_values(layout, name, src)
        if (
            name == "max"
            and src.is_floating_point()
            and out is None
            and not (with_positions or is_selected)
        ):
            return [torch.threshold(values, worst, 0)]  # in one pass
        rival = worst if out is None else out
        wins = values > rival if name == "max" else values < rival
        if is_selected:
            wins &= merged >= 0
        values = values.where(wins, 0) if out is None else out.copy_(values.where(wins, out))
        return [values, positions.where(wins, layout.length)] if with_positions else [values]

    return step


def _extreme_values(layout: Layout, name: str, src: Tensor) -> Tensor:
    """Skipping NaN doubles the time, so do that only after meeting one."""
    if _is_eager(src):
        values = _fold(layout, name, src)
        if not (values.numel() and values.amax().isnan()):
            return values
    return _fold(layout, name, src, skipna=True)


def _std(layout: Layout, src: Tensor, out: Tensor | None, ddof: float) -> list[Tensor]:
    """`out` accumulates the squared deviations, and is not the result."""
    if not src.is_floating_point():
        src = src.to(torch.get_default_dtype())
    counts = layout.counts(src.device).to(torch.promote_types(src.dtype, torch.float32))
    divisor = (counts - ddof).clamp_(min=1) + _STD_EPSILON
    if out is None:
        deviation = _fold(layout, "std", src, fill_value=0) * (counts / divisor).sqrt_()
    else:
        out.add_(_fold(layout, "var", src, fill_value=0) * counts)
        deviation = (out / divisor).sqrt()
    return [deviation.to(src.dtype)]


def _logsumexp(layout: Layout, src: Tensor, out: Tensor | None, eps: float) -> list[Tensor]:
    total = _fold(layout, "logsumexp", src, skipna=True)
    if out is None and not _shows(eps, src):
        return [total.nan_to_num(neginf=0)]
    is_empty = total.isneginf()
    # The gradient of `logaddexp` is NaN where both of its terms are -inf.
    total = total.masked_fill(is_empty, 0)
    if _shows(eps, src):
        peak = _fold(layout, "max", src, skipna=True).masked_fill(is_empty, 0)
        total = total.logaddexp(peak + math.log(eps))
    if out is None:
        return [total.masked_fill(is_empty, 0).nan_to_num()]
    return [out.copy_(out.where(is_empty, total.logaddexp(out.clone())))]


def _softmax(layout: Layout, src: Tensor, out: Tensor | None, _: float) -> list[Tensor]:
    return [layout.by_member(layout.segments.softmax(layout.merge(src), **layout.along))]


def _log_softmax(layout: Layout, src: Tensor, out: Tensor | None, eps: float) -> list[Tensor]:
    """A segment that holds only -inf stays so, where `Segments.log_softmax` gives NaN."""
    is_masked = _fold(layout, "max", src.detach(), fill_value=0).isneginf()
    masked = None
    if not _is_eager(src) or is_masked.any():
        masked = _spread(layout, is_masked)
        src = src.masked_fill(masked, 0)
    logs = layout.by_member(layout.segments.log_softmax(layout.merge(src), **layout.along))
    if _shows(eps, src):
        logs = logs - _spread(layout, (eps * _fold(layout, "max", logs).exp()).log1p())
    return [logs if masked is None else logs.masked_fill(masked, -math.inf)]


def _shows(eps: float, src: Tensor) -> bool:
    """Whether `eps` changes a sum of shifted exponentials, which is at least 1."""
    return 2 * eps > torch.finfo(src.dtype).eps


def _gather(layout: Layout, src: Tensor, out: Tensor | None, _: float) -> list[Tensor]:
    rows = _spread(layout, src)
    if out is None:
        return [rows]
    return [out.copy_(rows if layout.keeps_all else rows.where(layout.is_kept(src.device), out))]


STEPS: dict[str, Step] = {
    "sum": _sum,
    "add": _sum,
    "mul": _mul,
    "mean": _mean,
    "min": _extreme("min", with_positions=False),
    "max": _extreme("max", with_positions=False),
    "argmin": _extreme("min", with_positions=True),
    "argmax": _extreme("max", with_positions=True),
    "std": _std,
    "logsumexp": _logsumexp,
    "softmax": _softmax,
    "log_softmax": _log_softmax,
    "gather": _gather,
}

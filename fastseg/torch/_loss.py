"""torch's cross-entropy. The kernels give each row's loss and logsumexp, and torch weighs those."""

# TorchScript takes an inline "ignore" for a signature, so this comment stands for them.
# mypy: disable-error-code="attr-defined, no-untyped-call"

from __future__ import annotations

import warnings

import torch
import torch.nn.functional as F
from torch import Tensor

from fastseg._errors import InvalidArgumentError
from fastseg._ops.loss_terms import _dense_loss_terms, _sparse_loss_terms

from ._errors import ArgumentError

# With fewer positions than this after the classes, the kernels' vectors would be mostly empty.
_FEWEST_COLUMNS = 8


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    *,
    z_loss: float = 0.0,
) -> Tensor:
    """Compute the loss that ``torch.nn.functional.cross_entropy`` does.

    Parameters
    ----------
    input : Tensor
        Logits of shape ``(classes,)`` or ``(batch, classes, ...)``.
    target : Tensor
        Integer classes, in that shape without the classes; or probabilities, in that shape.
    weight : Tensor, optional
        A factor for each class.
    size_average, reduce : bool, optional
        torch's deprecated spelling of `reduction`.
    ignore_index : int
        A class whose rows are not counted.
    reduction : {"mean", "sum", "none"}
        For integer classes, a mean divides by the total weight of the counted rows.
    label_smoothing : float
        The share of the target, from 0 to 1, that is spread evenly over the classes.
    z_loss : float
        Each counted row's loss gains this times the square of its logsumexp.

    Returns
    -------
    Tensor
        The loss. Under autocast, 16-bit logits give float32.

    Examples
    --------
    >>> import torch
    >>> from fastseg.torch import cross_entropy
    >>> cross_entropy(torch.tensor([[2.0, 2.0], [0.0, 9.0]]), torch.tensor([1, -100]))
    tensor(0.6931)
    """
    reduction = _chosen_reduction(size_average, reduce, reduction)
    if not input.dim():
        raise ArgumentError("input must have an axis of classes, but is a scalar")
    if not 0 <= label_smoothing <= 1:
        raise ArgumentError(f"label_smoothing must be in [0, 1], but is {label_smoothing}")
    axis = min(input.dim() - 1, 1)
    if weight is not None and weight.shape != (input.shape[axis],):
        raise ArgumentError(
            f"weight must have one value for each of the {input.shape[axis]} classes, "
            f"but has shape {tuple(weight.shape)}"
        )
    has_probabilities = target.is_floating_point()
    target = _checked_target(target, input.shape, axis, ignore_index)
    dtype = _result_dtype(input, [target, weight] if has_probabilities else [])
    if weight is not None:
        weight = weight.to(_working_dtype(input))
    if (best := _best_class_axis(input)) != axis:
        input = input.movedim(axis, best)
        target = target.movedim(axis, best) if has_probabilities else target
        axis = best

    if has_probabilities:
        loss, logsumexp = _of_probabilities(input, target, axis, weight, label_smoothing)
        total: Tensor | int = loss.numel() if input.shape[axis] else 0
    else:
        try:
            loss, logsumexp, total = _of_classes(
                input, target, axis, weight, ignore_index, label_smoothing
            )
        except InvalidArgumentError as error:
            raise ArgumentError(*error.args) from None
    if z_loss:
        loss = loss + z_loss * logsumexp.square()
    if reduction == "sum":
        loss = loss.sum()
    elif reduction == "mean":
        loss = loss.sum() / total
    return loss.to(dtype)


class CrossEntropyLoss(torch.nn.CrossEntropyLoss):
    """``torch.nn.CrossEntropyLoss``, computed by `cross_entropy`, whose options it takes.

    Examples
    --------
    >>> import torch
    >>> from fastseg.torch import CrossEntropyLoss
    >>> CrossEntropyLoss(z_loss=0.1)(torch.zeros(1, 2), torch.tensor([1]))
    tensor(0.7412)
    """

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        *,
        z_loss: float = 0.0,
    ) -> None:
        super().__init__(weight, size_average, ignore_index, reduce, reduction, label_smoothing)
        self.z_loss = z_loss

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        options = self.weight, None, self.ignore_index, None, self.reduction, self.label_smoothing
        if torch.jit.is_scripting():
            if self.z_loss != 0:
                raise NotImplementedError("a scripted CrossEntropyLoss cannot have a z_loss")
            return F.cross_entropy(input, target, *options)
        return cross_entropy(input, target, *options, z_loss=self.z_loss)


torch.fx.wrap("cross_entropy")  # one node of a symbolic trace, as torch's module is


def _of_classes(
    logits: Tensor,
    target: Tensor,
    axis: int,
    weight: Tensor | None,
    ignore_index: int,
    smoothing: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's loss and logsumexp, and the total weight of the rows."""
    is_counted = target != ignore_index
    if weight is None:
        loss, logsumexp = _sparse_loss_terms(target, logits, axis, ignore_index, smoothing)
        return loss, logsumexp, is_counted.count_nonzero()
    loss, logsumexp = _sparse_loss_terms(target, logits, axis, ignore_index, 0.0)
    # Clamped, so that a class out of range is left for the kernel to report.
    counts = torch.where(is_counted, weight.take(target.clamp(0, len(weight) - 1)), 0)
    loss = loss * counts
    if smoothing:
        even, _ = _dense_loss_terms(_along(weight / len(weight), logits, axis), logits, axis)
        loss = (1 - smoothing) * loss + smoothing * torch.where(is_counted, even, 0)
    return loss, logsumexp, counts.sum()


def _of_probabilities(
    logits: Tensor, target: Tensor, axis: int, weight: Tensor | None, smoothing: float
) -> tuple[Tensor, Tensor]:
    if smoothing or weight is not None:
        classes = logits.shape[axis]
        if weight is None:
            weight = logits.new_ones(classes, dtype=_working_dtype(logits))
        weight = _along(weight, logits, axis)
        target = torch.addcmul(weight * smoothing / classes, target, weight * (1 - smoothing))
    return _dense_loss_terms(target, logits, axis)


def _best_class_axis(logits: Tensor) -> int:
    """Where to show the classes to the kernels, so that they read along the logits' memory."""
    last = logits.dim() - 1
    if not last or logits.stride(1) == 1:
        return last
    if last == 1:
        return 0 if logits.stride(0) == 1 else 1
    return last if logits.shape[2:].numel() < _FEWEST_COLUMNS else 1


def _along(vector: Tensor, logits: Tensor, axis: int) -> Tensor:
    return vector.reshape(len(vector), *[1] * (logits.dim() - 1 - axis))


def _checked_target(target: Tensor, shape: torch.Size, axis: int, ignore_index: int) -> Tensor:
    """Probabilities of the logits' shape, or int64 classes of that shape without `axis`."""
    if target.is_floating_point():
        if target.shape != shape:
            raise ArgumentError(
                f"a target of {target.dtype} holds probabilities, and must have the input's shape "
                f"{tuple(shape)}, but has shape {tuple(target.shape)}: make classes integers"
            )
        if ignore_index >= 0:
            raise ArgumentError("ignore_index is not supported for a floating point target")
        return target
    if target.dtype == torch.bool or target.is_complex():
        raise TypeError(f"target must be integers or floats, not {target.dtype}")
    if len(shape) == 1 and target.shape == (1,):
        target = target[0]
    expected = (*shape[:axis], *shape[axis + 1 :])
    if target.shape != expected:
        raise ArgumentError(
            f"a target of classes must have shape {expected}, the input's {tuple(shape)} without "
            f"axis {axis}, but has shape {tuple(target.shape)}"
        )
    return target.long()


def _chosen_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    if size_average is not None or reduce is not None:
        reduction = "mean" if size_average is None or size_average else "sum"
        reduction = reduction if reduce is None or reduce else "none"
        deprecated = "size_average and reduce args"
    elif reduction == "elementwise_mean":
        reduction, deprecated = "mean", "reductions named 'elementwise_mean'"
    elif reduction in ("mean", "sum", "none"):
        return reduction
    else:
        raise ArgumentError(f"{reduction} is not a valid value for reduction")
    if not torch.compiler.is_compiling():
        warnings.warn(f"{deprecated} are deprecated: use reduction={reduction!r}", stacklevel=3)
    return reduction


def _working_dtype(logits: Tensor) -> torch.dtype:
    return torch.promote_types(logits.dtype, torch.float32)


def _result_dtype(logits: Tensor, factors: list[Tensor | None]) -> torch.dtype:
    device = logits.device.type
    is_autocast = device != "meta" and torch.is_autocast_enabled(device)
    dtype = _working_dtype(logits) if is_autocast else logits.dtype
    for factor in factors:
        dtype = dtype if factor is None else torch.promote_types(dtype, factor.dtype)
    return dtype

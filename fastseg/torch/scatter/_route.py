"""The one way in for every function, which TorchScript sees as an operator."""

# TorchScript takes an inline "ignore" for a signature, so this comment stands for them.
# mypy: disable-error-code="attr-defined, no-untyped-call"

import torch
from torch import Tensor

from fastseg import InvalidArgumentError
from fastseg.torch._errors import ArgumentError

from ._layout import greatest_or_zero, of_index, of_indptr, with_extent
from ._steps import STEPS


def run(
    form: str,
    step: str,
    src: Tensor,
    index: Tensor,
    dim: int,
    out: Tensor | None,
    dim_size: int | None,
    option: float = 0.0,
) -> list[Tensor]:
    """`form` says what `index` holds: "index" or "indptr". `step` names one of `STEPS`."""
    arguments = form, step, src, index, dim, out, dim_size, option
    if torch.jit.is_scripting():
        outputs: list[Tensor] = torch.ops.fastseg.scatter(*arguments)
    elif not torch.jit.is_tracing():
        outputs = _run(*arguments)
    elif isinstance(dim_size, Tensor):  # as a traced `size()` is, which an int would freeze
        outputs = torch.ops.fastseg.scatter_to_traced_size(*arguments)
    else:
        outputs = torch.ops.fastseg.scatter(*arguments)
    return outputs


def check_reduce(reduce: str, takes_mul: bool) -> str:
    if reduce not in ["sum", "add", "mean", "min", "max"] and not (takes_mul and reduce == "mul"):
        raise InvalidArgumentError(f"reduce = '{reduce}' is not a reduction that this call takes")
    return reduce


def _run(
    form: str,
    step: str,
    src: Tensor,
    index: Tensor,
    dim: int,
    out: Tensor | None,
    dim_size: int | None,
    option: float,
) -> list[Tensor]:
    if not -src.ndim <= dim < src.ndim:
        raise IndexError(f"dim {dim} is out of range for src of shape {tuple(src.shape)}")
    dim %= src.ndim
    if step in ("logsumexp", "softmax", "log_softmax") and not src.is_floating_point():
        raise InvalidArgumentError(f"scatter_{step} takes floating point data, not {src.dtype}")
    if option < 0:
        raise InvalidArgumentError(f"eps cannot be negative, but is {option}")
    if out is not None:
        _check_out(out, src, dim)
        dim_size = out.shape[dim]
    elif isinstance(dim_size, Tensor):
        dim_size = int(dim_size)

    if step != "gather" and form == "index":
        layout = of_index(index, src.shape, dim, dim_size)
    elif step != "gather":
        layout = of_indptr(index, src.shape, dim)
    elif form == "index":
        layout = of_index(index, with_extent(src.shape, dim, index.shape[-1]), dim, src.shape[dim])
    else:
        if dim_size is None:
            dim_size = greatest_or_zero(index[..., -1:])
        layout = of_indptr(index, with_extent(src.shape, dim, dim_size), dim)

    if step == "gather" and src.shape[dim] != layout.size:
        raise ArgumentError(
            f"src has {src.shape[dim]} rows along dim {dim}, but there are {layout.size} segments"
        )
    if out is not None:
        rows = layout.length if step == "gather" else layout.size
        if out.shape[dim] != rows:
            raise ArgumentError(f"out has {out.shape[dim]} rows along dim {dim}, but needs {rows}")
        if form == "indptr" and step != "gather":
            values, *positions = STEPS[step](layout, src, None, option)
            return [out.copy_(values), *positions]
    return STEPS[step](layout, src, out, option)


def _check_out(out: Tensor, src: Tensor, dim: int) -> None:
    fits = out.ndim == src.ndim and with_extent(out.shape, dim, src.shape[dim]) == [*src.shape]
    if not fits or out.dtype != src.dtype:
        raise ArgumentError(
            f"out must have src's dtype {src.dtype} and, but for dim {dim}, its shape "
            f"{tuple(src.shape)}; it has {out.dtype} and {tuple(out.shape)}"
        )


# A saved script names these operators and their arguments. They may write to `out` and return it,
# which "CONSERVATIVE" makes TorchScript assume. Autograd follows the calls within them.
_LIBRARY = torch.library.Library("fastseg", "FRAGMENT")
for _name, _size in (("scatter", "int?"), ("scatter_to_traced_size", "Tensor")):
    _LIBRARY.define(
        f"{_name}(str form, str step, Tensor src, Tensor index, int dim, Tensor? out, "
        f"{_size} dim_size, float option) -> Tensor[]",
        alias_analysis="CONSERVATIVE",
    )
    _LIBRARY.impl(_name, _run, "CompositeImplicitAutograd")

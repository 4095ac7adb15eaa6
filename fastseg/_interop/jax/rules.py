"""A request's result and gradients as functions that JAX can compile, batch and differentiate."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct
from jax.custom_derivatives import CustomVJPPrimal, SymbolicZero
from jax.experimental.buffer_callback import buffer_callback

from fastseg._dispatch import holds_tracers
from fastseg._inputs.arrays import cast
from fastseg._inputs.devices import CPU

from .request import Request, is_inexact, split

_SMALL_BYTES = 2**20
_ITEMS_PER_ROW = 1024


def result(request: Request, operands: list[Array]) -> list[Array]:
    if request.operation.traits.is_stepwise or not any(map(is_inexact, request.layouts)):
        operands = jax.lax.stop_gradient(operands)
    return _result(request, operands)


def witness(request: Request, outputs: Sequence[Array]) -> Array | None:
    """A piece of the result for the gradients to depend on.

    Only the forward call checks the ids, and XLA would drop it where only a gradient is used.
    """
    return jax.lax.stop_gradient(outputs[0].ravel()[:1]) if request.operation.traits.ids else None


def _launch(
    compute: Callable[..., Sequence[Any]], types: list[ShapeDtypeStruct], *operands: Any
) -> list[Array]:
    """Call `compute` on the operands as NumPy arrays, and then any arrays that it may write."""
    if not holds_tracers(jax.tree.leaves(operands)):
        # As under a bare `grad`, where a callback would be compiled anew for each call.
        found = compute(*jax.tree.map(np.asarray, operands), ())
        return [jnp.asarray(cast(array, to.dtype)) for array, to in zip(found, types, strict=True)]

    def callback(_context: Any, *buffers: Any) -> None:
        targets, *arrays = jax.tree.map(np.asarray, buffers)
        for target, array in zip(targets, compute(*arrays, targets), strict=True):
            if array is not target:
                _copy(cast(array, target.dtype), target)

    outputs: list[Array] = buffer_callback(callback, types, vmap_method="sequential")(*operands)
    return outputs


def _copy(source: Any, target: np.ndarray[Any, Any]) -> None:
    """Use every thread for a large buffer: XLA's pages are new, and so slow to write first."""
    if target.nbytes < _SMALL_BYTES or not source.flags.c_contiguous:
        target[...] = source
        return
    source, target = source.reshape(-1), target.reshape(-1)
    rows = len(target) // _ITEMS_PER_ROW
    whole, shape = rows * _ITEMS_PER_ROW, (1, rows, _ITEMS_PER_ROW)
    CPU.take(source[:whole].reshape(shape), np.arange(rows), target[:whole].reshape(shape))
    target[whole:] = source[whole:]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _result(request: Request, operands: list[Array]) -> list[Array]:
    return _launch(request.result, request.result_types(), operands)


def _result_forward(request: Request, primals: list[CustomVJPPrimal]) -> tuple[list[Array], Any]:
    operands = [each.value for each in primals]
    wanted = {
        name
        for (name, _), each in zip(request.slots, primals, strict=True)
        if each.perturbed and is_inexact(each.value)
    }
    names = request.differentiated(sorted(wanted))
    outputs = _result(request, operands)
    unread = request.operation.unread(names, request.arguments)
    saved = [
        None if name == unread else each
        for (name, _), each in zip(request.slots, operands, strict=True)
    ]
    # The keys of a dict are the one way to keep strings among the residuals.
    return outputs, (dict.fromkeys(names), saved, witness(request, outputs))


def _result_backward(request: Request, residuals: Any, cotangents: list[Any]) -> tuple[list[Any]]:
    names, operands, checked = residuals
    ready = [
        jnp.zeros(each.shape, each.dtype) if isinstance(each, SymbolicZero) else each
        for each, layout in zip(cotangents, request.layouts, strict=True)
        if is_inexact(layout)
    ]
    found = request.by_name(names, gradients(request, list(names), operands, ready, checked))
    return (
        [
            request.operation.pieces(found[name])[position or 0] if name in found else None
            for name, position in request.slots
        ],
    )


_result.defvjp(_result_forward, _result_backward, symbolic_zeros=True)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def gradients(
    request: Request, names: list[str], operands: list[Any], cotangents: list[Array], checked: Any
) -> list[Array]:
    """In JAX's convention: the conjugates of fastseg's, for the conjugates of the cotangents."""

    def compute(operands: list[Any], cotangents: list[Any], _checked: Any, _targets: Any) -> Any:
        return request.gradients(names, operands, cotangents)

    conjugates = [each.conj() for each in cotangents]
    found = _launch(compute, request.gradient_types(names), operands, conjugates, checked)
    return [each.conj() for each in found]


def _gradients_forward(
    request: Request, names: list[str], operands: list[Any], cotangents: list[Array], checked: Any
) -> tuple[list[Array], Any]:
    return gradients(request, names, operands, cotangents, checked), (operands, cotangents)


def _gradients_backward(
    request: Request, names: list[str], residuals: Any, directions: list[Array]
) -> tuple[Any, ...]:
    """If f is linear in x, <direction, gradient of x> is <cotangent, f at x = direction>."""
    operation = request.operation

    def pairing(operands: list[Any], cotangents: list[Array]) -> Any:
        total: Any = 0.0
        for name, direction in request.by_name(names, directions).items():
            linear = operation.linear_part(name, request.fill(operands))
            if linear is None:
                raise NotImplementedError(
                    f"under JAX, this call to {operation.name} has no second derivative in {name}: "
                    "there is one where the result is linear in the argument, as in a sum or mean"
                )
            outputs = filter(is_inexact, result(*split(operation, (), linear | {name: direction})))
            for output, cotangent in zip(outputs, cotangents, strict=True):
                total += (output * cotangent).sum().real
        return total

    return *jax.grad(pairing, (0, 1), allow_int=True)(*residuals), None


gradients.defvjp(_gradients_forward, _gradients_backward)

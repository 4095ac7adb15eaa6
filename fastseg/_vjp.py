"""Gradients without a framework."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from fastseg import _interop
from fastseg._backend.primitives import Array, DType
from fastseg._errors import InvalidArgumentError
from fastseg._inputs.arrays import as_array, cast, move
from fastseg._inputs.devices import backend_of
from fastseg._inputs.dtypes import KINDS, require_kind


def vjp(
    op: Callable[..., Any], *args: Any, wrt: str | tuple[str, ...] | None = None, **kwargs: Any
) -> tuple[Any, Callable[[Any], Any]]:
    """Run an operation, and return its result with a function that gives its gradients.

    Parameters
    ----------
    op : callable
        A differentiable fastseg function, or a bound `Segments` method.
    *args, **kwargs
        The arguments of `op`, other than ``out``.
    wrt : str or tuple of str, optional
        The argument to differentiate: by default ``data``, ``input_tensor``, ``values`` or
        ``logits``; also ``"weights"`` or ``"labels"``. A tuple of names gives a tuple of gradients.

    Returns
    -------
    result
        What ``op(*args, **kwargs)`` returns.
    pullback : callable
        Takes a cotangent of the result's shape, and returns a gradient of the argument's shape and
        dtype. It may be called many times. It holds the inputs by reference, so leave them as they
        are meanwhile.

    Examples
    --------
    >>> result, pullback = fastseg.vjp(fastseg.segment_max, [1.0, 3.0, 3.0, 2.0], [0, 0, 0, 1])
    >>> result
    array([3., 2.])
    >>> pullback([10.0, 1.0])
    array([0., 5., 5., 1.])
    """
    if inspect.ismethod(op):
        args, op = (op.__self__, *args), op.__func__
    plan = getattr(op, "__wrapped__", None)
    # A user's decorator copies `__module__`, but what it wraps is a function that has a plan.
    if plan is None or hasattr(plan, "__wrapped__") or not op.__module__.startswith("fastseg."):
        raise TypeError(f"vjp takes a fastseg function or a bound Segments method, not {op!r}")
    if kwargs.get("out") is not None:
        raise TypeError("vjp does not take out=: the result must be a new array")

    values = _interop.argument_values(args, kwargs)
    adapter = _interop.adapter_for(values)
    if adapter is not None:
        adapted: tuple[Any, Callable[[Any], Any]] = adapter.vjp(op, args, kwargs, wrt)
        return adapted

    with _interop.device_scope(values):
        call = plan(*args, **kwargs)
        names = differentiated_names(op.__name__, call.inputs(), wrt)
        result = call.result()
    is_list = isinstance(result, list)
    parts = result if is_list else [result]
    layouts = [(part.shape, part.dtype) for part in parts]
    backend = backend_of(as_array(parts[0]))

    def pullback(cotangent: Any) -> Any:
        given = list(cotangent) if is_list else [cotangent]
        if len(given) != len(layouts):
            raise InvalidArgumentError(
                f"the cotangent must be a list of {len(layouts)} arrays, but has {len(given)}"
            )
        with _interop.device_scope(values + given):
            ready = [
                move(_conform(each, *layout), backend)
                for each, layout in zip(given, layouts, strict=True)
            ]
            gradients = [call.gradient(name, ready if is_list else ready[0]) for name in names]
        return gradients[0] if wrt is None or isinstance(wrt, str) else tuple(gradients)

    return result, pullback


def differentiated_names(
    op_name: str, inputs: dict[str, Any], wrt: str | tuple[str, ...] | None
) -> list[str]:
    """The names that `wrt` asks for, each that of a float or complex input."""
    if not inputs:
        raise TypeError(f"{op_name} is not differentiable")
    wrt = next(iter(inputs)) if wrt is None else wrt
    names = [wrt] if isinstance(wrt, str) or not isinstance(wrt, Iterable) else list(wrt)
    for name in names:
        if name not in inputs:
            raise InvalidArgumentError(
                f"wrt={name!r} is not a differentiable argument of this call to {op_name}; "
                f"choose from {', '.join(inputs)}"
            )
        for array in inputs[name] if isinstance(inputs[name], list) else [inputs[name]]:
            require_kind(array.dtype, "fc", f"the gradient of {name}")
    return names


def _conform(value: Any, shape: tuple[int, ...], dtype: DType) -> Array:
    cotangent = as_array(value)
    require_kind(cotangent.dtype, "biufc" if KINDS[dtype] == "c" else "biuf", "this cotangent")
    if cotangent.shape != shape:
        raise InvalidArgumentError(
            f"the cotangent must have the result's shape {shape}, but has shape {cotangent.shape}"
        )
    return cast(cotangent, dtype)

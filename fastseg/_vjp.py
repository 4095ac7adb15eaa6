"""Gradients without a framework."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from fastseg._backend.primitives import Array
from fastseg._dispatch import adapter_for, holds_tracers
from fastseg._errors import InvalidArgumentError
from fastseg._inputs.arrays import argument_values, as_array, cast, move
from fastseg._inputs.devices import backend_of, device_scope
from fastseg._inputs.dtypes import KINDS, require_kind
from fastseg._plans.call import Layout
from fastseg._registry import OPERATIONS, Operation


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
    record = OPERATIONS.get(getattr(op, "__name__", ""))
    if record is None or record.function is not op:
        raise TypeError(f"vjp takes a fastseg function or a bound Segments method, not {op!r}")
    if kwargs.get("out") is not None:
        raise TypeError("vjp does not take out=: the result must be a new array")
    if kwargs.get("chunks") is not None:
        raise TypeError("vjp does not take chunks=: a Dask array has no gradient")

    values = argument_values(args, kwargs)
    adapter = adapter_for(values)
    if adapter is not None:
        adapted: tuple[Any, Callable[[Any], Any]] = adapter.vjp(record, args, kwargs, wrt)
        return adapted

    with device_scope(values):
        call = record.plan(*args, **kwargs)
        names = record.differentiated(wrt, call.inputs())
        result = call.result()
    outputs = [each for each in record.unpack(result) if KINDS[each.dtype] in "fc"]
    layouts = [Layout(each.shape, each.dtype) for each in outputs]
    backend = backend_of(as_array(outputs[0]))

    def pullback(cotangent: Any) -> Any:
        given = listed_cotangents(record, cotangent, len(layouts))
        if holds_tracers(given) and (adapter := adapter_for(given)):
            return adapter.vjp(record, args, kwargs, wrt)[1](cotangent)
        with device_scope(values + given):
            ready = [move(conform(*pair), backend) for pair in zip(given, layouts, strict=True)]
            is_one = record.has_one_cotangent(len(ready))
            return as_asked(wrt, names, call.gradients(names, ready[0] if is_one else ready))

    return result, pullback


def listed_cotangents(record: Operation, cotangent: Any, count: int) -> list[Any]:
    """One cotangent for each of a result's `count` float or complex outputs."""
    given = [cotangent] if record.has_one_cotangent(count) else list(cotangent)
    if len(given) != count:
        raise InvalidArgumentError(
            f"the cotangent must be a list of {count} arrays, but has {len(given)}"
        )
    return given


def check_cotangent(given: Layout, output: Layout) -> None:
    require_kind(given.dtype, "biufc" if KINDS[output.dtype] == "c" else "biuf", "this cotangent")
    if given.shape != output.shape:
        raise InvalidArgumentError(
            f"the cotangent must have the result's shape {output.shape}, "
            f"but has shape {given.shape}"
        )


def conform(value: Any, output: Layout) -> Array:
    """A cotangent as an array of its output's layout."""
    cotangent = as_array(value)
    check_cotangent(Layout(cotangent.shape, cotangent.dtype), output)
    return cast(cotangent, output.dtype)


def as_asked(wrt: Any, names: Sequence[str], gradients: dict[str, Any]) -> Any:
    """One gradient for one name, and a tuple of them for several."""
    found = tuple(gradients[name] for name in names)
    return found[0] if wrt is None or isinstance(wrt, str) else found

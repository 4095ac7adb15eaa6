"""Calls that JAX traces: the same plans and gradient rules, in a callback on XLA's buffers.

`request` takes a call apart and runs it, and `rules` shows it to JAX's transformations.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax.core import Tracer

from fastseg import _vjp
from fastseg._plans.call import Layout
from fastseg._registry import Operation

from . import rules
from .request import is_inexact, split


def run(operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return operation.pack(rules.result(*split(operation, args, kwargs)))


def vjp(
    operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any], wrt: Any
) -> tuple[Any, Callable[[Any], Any]]:
    request, operands = split(operation, args, kwargs)
    names = request.differentiated(wrt)
    outputs = rules.result(request, operands)
    layouts = [Layout(each.shape, each.dtype) for each in outputs if is_inexact(each)]

    def pullback(cotangent: Any) -> Any:
        given = _vjp.listed_cotangents(operation, cotangent, len(layouts))
        # `vjp` keeps its own convention for complex numbers, which is the conjugate of JAX's.
        ready = [_conform(*pair).conj() for pair in zip(given, layouts, strict=True)]
        found = rules.gradients(request, names, operands, ready, rules.witness(request, outputs))
        by_name = request.by_name(names, [each.conj() for each in found])
        return _vjp.as_asked(wrt, names, by_name)

    return operation.pack(outputs), pullback


def _conform(value: Any, output: Layout) -> Any:
    if not isinstance(value, Tracer):
        return jnp.asarray(_vjp.conform(value, output))
    _vjp.check_cotangent(Layout(value.shape, value.dtype), output)
    return value.astype(output.dtype)

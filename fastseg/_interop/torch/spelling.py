"""A request as the arguments of an operator, whose schema is fixed. Exported programs store these.

Its tensors, the sizes that may change from run to run, and the handle of its `Segments` are
arguments of their own. All the rest is one Python literal:

    2, 'max', [('data', None)], {'self': [..., ...], 'data': None, 'fill_value': b'-inf'}

That is the version, the operation's name, the slots of the tensors, and the other arguments. Each
`...` is the next size. A float or complex number is written as bytes, since NaN is no literal.
Version 1 has no number in front, and writes those as strings.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastseg._errors import InvalidArgumentError
from fastseg._inputs.tensors import require_dense
from fastseg._registry import OPERATIONS, Traits

from .request import Request, Slot
from .segments import TracedSegments, handle_and_sizes
from .tensors import as_tensor, ids_as_tensor, is_bare

VERSION = 2


def encode(
    request: Request, tensors: Sequence[Tensor]
) -> tuple[str, list[Tensor], list[Any], Tensor | None]:
    """The leading arguments of the operators. Arrays of other kinds become tensors here."""
    operation, traits = request.operation, request.operation.traits
    slots, tensors = list(request.slots), list(tensors)
    # Dynamo cannot read a layout in a `Function`'s backward. The operator checks it when it runs.
    if not torch.compiler.is_dynamo_compiling():
        for tensor in tensors:
            require_dense(tensor)
    sizes: list[Any] = []
    handle = None
    spelled = []
    for name, value in request.arguments.items():
        if name == "self":
            handle, value = handle_and_sizes(value, tensors)
        elif name in operation.arrays and traits.takes_lists:
            for position, piece in enumerate(value):
                # A bare [] among the data has no dtype to give a tensor.
                if piece is not None and not (name in traits.data and is_bare(piece)):
                    slots.append((name, position))
                    tensors.append(_operand(traits, name, piece))
            value = [[] if is_bare(piece) else None for piece in value]
        elif value is not None and (name in operation.arrays or _has_hidden_floats(value)):
            slots.append((name, None))
            tensors.append(_operand(traits, name, value))
            value = None
        is_size = name in ("self", traits.size)
        spelled.append(f"{name!r}: {_spell(value, sizes if is_size else None)}")
    places = ", ".join([f"({name!r}, {position})" for name, position in slots])
    text = f"{VERSION}, {operation.name!r}, [{places}], {{{', '.join(spelled)}}}"
    return text, tensors, sizes, handle


def _has_hidden_floats(value: Any) -> bool:
    """Dynamo traces a NumPy option such as `q` as a tensor, and so cannot spell its values."""
    is_hidden = torch.compiler.is_dynamo_compiling() and isinstance(value, (np.ndarray, np.generic))
    return is_hidden and as_tensor(value).is_floating_point()


def _operand(traits: Traits, name: str, value: Any) -> Tensor:
    if name in traits.ids:
        return ids_as_tensor(value, name, droppable=traits.family == "unsorted")
    return as_tensor(value)


def decode(text: str, sizes: Sequence[Any], handle: Tensor | None) -> Request:
    version, name, slots, spelled = _parse(text)
    remaining = list(sizes)
    number_type = str if version == 1 else bytes
    arguments = {key: _read(value, remaining, number_type) for key, value in spelled.items()}
    if handle is not None:
        arguments["self"] = TracedSegments(handle, *arguments["self"])
    return Request(OPERATIONS[name], arguments, slots)


@functools.lru_cache(1024)
def _parse(text: str) -> tuple[int, str, list[Slot], dict[str, Any]]:
    parsed = ast.literal_eval(text)
    if isinstance(parsed[0], str):
        parsed = (1, *parsed)
    if parsed[0] > VERSION or parsed[1] not in OPERATIONS:
        raise InvalidArgumentError("this program was traced with a later fastseg: upgrade fastseg")
    version, name, slots, spelled = parsed
    return version, name, slots, spelled


def _spell(value: Any, sizes: list[Any] | None) -> str:
    # This imports SymPy, which an eager call should not wait for.
    from torch.fx.experimental.symbolic_shapes import guard_scalar

    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    if value is None or isinstance(value, str):
        return f"{value!r}"
    if isinstance(value, list | tuple | range):
        return f"[{', '.join([_spell(each, sizes) for each in value])}]"
    if sizes is not None and isinstance(value, (int, torch.SymInt)) and not isinstance(value, bool):
        sizes.append(value)
        return "..."
    number = value if isinstance(value, complex) else guard_scalar(value)
    return f"{number}" if isinstance(number, int) else f"b'{number}'"


def _read(value: Any, sizes: list[Any], number_type: type) -> Any:
    if isinstance(value, list):
        return [_read(each, sizes, number_type) for each in value]
    if type(value) is number_type:
        text = value.decode() if isinstance(value, bytes) else str(value)
        return complex(text) if "j" in text else float(text)
    return sizes.pop(0) if value is ... else value

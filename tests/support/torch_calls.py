"""One small call to every function and `Segments` method, for the torch tests."""

import numpy as np
import torch

import fastseg
from tests.support import arrays, operations
from tests.support.operations import FUNCTIONS, TRAITS, WITHOUT_GRADIENT
from tests.support.random_calls import METHODS_OF

METHODS = [f"{way}.{name}" for way in ("plain", "gathered") for name in operations.ALL_METHODS]
WEIGHTED = [f"{way}.{name}" for way in ("weighted", "heads") for name in operations.WEIGHTED]
SKIPPING = [f"skipping.{name}" for name in operations.SKIPPING_BY_PLAN]
CALLS = [*FUNCTIONS, *METHODS, *WEIGHTED, *SKIPPING]
UNUSUAL_KEYWORDS = {"q": [0.75, 0.1], "periods": -1, "descending": True, "largest": False}

DIFFERENTIABLE = [name for name in CALLS if name.rpartition(".")[2] not in WITHOUT_GRADIENT]


def call(name, rng, dtype="float64"):
    """A function and its arguments by name in NumPy. It has dropped rows and empty segments."""

    def draw(*shape):
        return arrays.values(rng, shape, dtype)

    ids = np.array([0, 0, 1, 1, 3, 3])
    shuffled = np.array([3, 0, -1, 1, 0, 3])
    indices = np.array([5, 0, 0, 2, 4, 1])
    way, _, op = name.rpartition(".")
    traits = TRAITS[op]
    if way:
        segments = fastseg.Segments.from_ids(
            shuffled, 5, indices=None if way == "plain" else indices
        )
        rows = 5 if traits.family == "from segments" else 6
        arguments = {key: draw(rows, 2, 2) for key in traits.data} | operations.required(op)
        if traits.family == "dot":
            arguments["left"] = draw(5, 2, 2)
        if way in ("weighted", "heads"):
            arguments["weights"] = 1 + rng.random((6, 2) if way == "heads" else 6)
        if way == "gathered":
            keywords = UNUSUAL_KEYWORDS | {"method": METHODS_OF.get(op, [None])[-1]}
            arguments |= {key: keywords[key] for key in keywords if operations.takes(op, key)}
        if way == "skipping":
            arguments["skipna"], data = True, arguments[traits.data[0]]
            data.flat[::7] = np.nan if dtype in arrays.FLOATS + arrays.COMPLEX else 0
        if operations.takes(op, "fill_value"):
            arguments["fill_value"] = 1
        return getattr(segments, op), arguments

    function = getattr(fastseg, name)
    if traits.takes_lists:
        return function, {"indices": [indices[:4], indices[3:]], "data": [draw(4, 2), draw(3, 2)]}
    choices = {
        "data": draw(6, 2),
        "grad": draw(5, 2),
        "input_tensor": draw(3, 2, 2),
        "logits": draw(6, 4),
        "labels": ids if "labels" in traits.ids else rng.random(4),
        "segment_ids": shuffled if traits.family == "unsorted" else ids,
        "indices": indices,
        "partitions": ids,
        "num_segments": 5,
        "num_partitions": 4,
        "output_dim0": 7,
        "axis": [0, -1] if traits.family == "axis" else 0,
        "ignore_index": 1,
        "label_smoothing": 0.25,
    }
    return function, {key: value for key, value in choices.items() if operations.takes(op, key)}


def traits_of(name):
    return TRAITS[name.rpartition(".")[2]]


def tensors(value, requires_grad=False, device="cpu"):
    """The same arguments, or results, with a tensor in place of each array."""
    if isinstance(value, dict):
        return {key: tensors(each, requires_grad, device) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(tensors(each, requires_grad, device) for each in value)
    if not isinstance(value, np.ndarray | np.generic):
        return value
    if value.dtype.name == "bfloat16":
        tensor = torch.tensor(np.asarray(value, np.float32), dtype=torch.bfloat16, device=device)
    else:
        tensor = torch.tensor(np.asarray(value), device=device)
    return tensor.requires_grad_(
        requires_grad and (tensor.is_floating_point() or tensor.is_complex())
    )


def as_list(value):
    return list(value) if isinstance(value, list | tuple) else [value]


def leaves(arguments):
    """The tensors among the arguments that require grad."""
    values = [each for value in arguments.values() for each in as_list(value)]
    return [each for each in values if getattr(each, "requires_grad", False)]


def over_leaves(function, arguments):
    """The call as a function of its `leaves`, giving a tuple."""

    def of_leaves(*values):
        given = iter(values)

        def swap(value):
            if isinstance(value, list):
                return [swap(each) for each in value]
            return next(given) if getattr(value, "requires_grad", False) else value

        return tuple(as_list(function(**{key: swap(each) for key, each in arguments.items()})))

    return of_leaves


def assert_same(found, expected):
    """The same values, dtypes and devices."""
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)

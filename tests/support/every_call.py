"""One call of every function and `Segments` method at a chosen size, with all of its gradients."""

import hashlib
import inspect
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import fastseg
from tests.support import arrays

# Every public function is called unless it is named here, so a new one cannot be missed.
NOT_OPERATIONS = {"vjp", "get_num_threads", "set_num_threads", "show_config"}
PARAMETERS = {
    name: inspect.signature(member).parameters
    for name, member in inspect.getmembers(fastseg, inspect.isfunction)
    if name not in NOT_OPERATIONS
}
FUNCTIONS = list(PARAMETERS)
LOSSES = [name for name in FUNCTIONS if "logits" in PARAMETERS[name]]
METHODS = [
    *[f"{way}.{name}" for way in ("shuffled", "gathered") for name in arrays.METHODS],
    *[f"weighted.{name}" for name in arrays.LINEAR],
]
NAMES = FUNCTIONS + METHODS
WITHOUT_GRADIENT = {
    *[f"sparse_segment_{op}_grad" for op in arrays.LINEAR],
    *[f"{kind}softmax_cross_entropy_with_backprop" for kind in ("", "sparse_")],
    *["reduce_all", "reduce_any", *set(arrays.METHODS) - set(arrays.DIFFERENTIABLE)],
}
FLOAT_ARGUMENTS = ("data", "input_tensor", "values", "logits", "weights")
ID_ARGUMENTS = ("segment_ids", "indices", "partitions", "labels")


def flatten(result):
    if isinstance(result, list | tuple):
        return [leaf for part in result for leaf in flatten(part)]
    return [np.asarray(result)]


def digest(result):
    """A short stand-in for the bits of an array, or of nested lists of them."""
    return [hashlib.sha1(leaf.tobytes()).hexdigest() for leaf in flatten(result)]


class Call(NamedTuple):
    function: Callable
    arguments: dict

    def result(self):
        return self.function(**self.arguments)

    def with_gradients(self):
        """The result, and the gradient of each float argument with the result as the cotangent."""
        name = self.function.__name__
        if name in WITHOUT_GRADIENT:
            return [self.result()]
        wrt = [each for each in FLOAT_ARGUMENTS if each in self.arguments]
        wrt += ["labels"] if name.startswith("softmax_") else []
        result, pullback = fastseg.vjp(self.function, **self.arguments, wrt=tuple(wrt))
        return [result, pullback(result)]

    def bits(self):
        return digest(self.with_gradients())

    def ids(self):
        """The arrays of integers among the arguments."""
        given = flatten([self.arguments.get(name, []) for name in ID_ARGUMENTS])
        return [array for array in given if array.dtype.kind == "i"]


class Inputs:
    """Arguments for any call, on `rows` rows of `width`. Segments are giant, short and empty."""

    def __init__(self, rows, width, dtype="float32", scale=1.0):
        rng = np.random.default_rng(0)
        self.segments = rows // 20 + 2
        self.data = (scale * arrays.values(rng, (rows, width), "float64")).astype(dtype)
        self.factors = arrays.values(rng, (rows, width), dtype, op="prod")
        self.weights = rng.random(rows).astype(dtype)
        self.indices = arrays.ids(rng, rows, rows, "zipf")
        self.shuffled = arrays.ids(rng, rows, self.segments, "zipf", dropped=0.05)
        self.shuffled[rng.random(rows) < 0.4] = self.segments // 2
        self.sorted = np.sort(np.maximum(self.shuffled, 0))
        self.parts = arrays.ids(rng, rows, 2 if width == 1 else 5)
        self.logits = self.data.reshape(-1, 4) if width == 1 else self.data
        self.classes = arrays.ids(rng, len(self.logits), self.logits.shape[1])
        self.soft_labels = rng.random(self.logits.shape).astype(dtype)

    def call(self, name):
        way, _, op = name.rpartition(".")
        holder = self.grouping(way) if way else fastseg
        function = getattr(holder, op)
        if name == "dynamic_stitch":
            pieces = {"indices": self.indices, "data": self.data}
            return Call(function, {key: np.array_split(each, 3) for key, each in pieces.items()})
        data = self.factors if name.endswith("prod") else self.data
        offered = {
            "data": data,
            "input_tensor": data,
            "values": data[: self.segments],
            "grad": data[: self.segments],
            "logits": self.logits,
            "labels": self.classes if name.startswith("sparse_") else self.soft_labels,
            "segment_ids": self.shuffled if name.startswith("unsorted_") else self.sorted,
            "indices": self.indices,
            "partitions": self.parts,
            "num_segments": self.segments,
            "num_partitions": int(self.parts.max()) + 1,
            "output_dim0": len(data),
            "fill_value": 1,
        }
        if name.startswith("reduce_"):
            offered["axis"] = 0
        if way == "weighted":
            offered["weights"] = self.weights
        wanted = inspect.signature(function).parameters
        return Call(function, {key: value for key, value in offered.items() if key in wanted})

    def grouping(self, way):
        if way == "shuffled":
            return fastseg.Segments.from_ids(self.shuffled, self.segments)
        ids = self.sorted if way == "weighted" else self.shuffled
        return fastseg.Segments.from_ids(ids, self.segments, indices=self.indices)

    def bits(self, names=NAMES):
        return {name: self.call(name).bits() for name in names}

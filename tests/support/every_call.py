"""One call of every function and `Segments` method at a chosen size, with all of its gradients."""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import fastseg
from tests.support import arrays, operations

METHODS = [
    *[f"{way}.{name}" for way in ("shuffled", "gathered") for name in operations.ALL_METHODS],
    *[f"weighted.{name}" for name in operations.WEIGHTED],
    *[f"skipping.{name}" for name in operations.SKIPPING_BY_PLAN],
]
NAMES = operations.FUNCTIONS + METHODS


def flatten(result, leaf=np.asarray):
    if isinstance(result, list | tuple):
        return [each for part in result for each in flatten(part, leaf)]
    return [leaf(result)]


def digest(result):
    """A short stand-in for the bits of an array, or of nested lists of them."""
    return [hashlib.sha1(leaf.tobytes()).hexdigest() for leaf in flatten(result)]


class Call(NamedTuple):
    function: Callable
    arguments: dict

    def result(self):
        return self.function(**self.arguments)

    def converted(self, convert):
        """The same call, with `convert` applied to each of its arrays."""

        def each(value):
            if isinstance(value, list):
                return list(map(each, value))
            return convert(value) if isinstance(value, np.ndarray) else value

        return self._replace(arguments={key: each(value) for key, value in self.arguments.items()})

    def traits(self):
        return operations.TRAITS[self.function.__name__]

    def with_gradients(self):
        """The result, and the gradient of each float argument with the result as the cotangent."""
        wrt = tuple(name for name in self.traits().differentiable if name in self.arguments)
        if not wrt:
            return [self.result()]
        result, pullback = fastseg.vjp(self.function, **self.arguments, wrt=wrt)
        return [result, pullback(result[0] if self.traits().family == "top" else result)]

    def bits(self):
        return digest(self.with_gradients())

    def ids(self):
        """The arrays of integers among the arguments."""
        return flatten([self.arguments[name] for name in self.traits().ids])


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
        traits = operations.TRAITS[op]
        if traits.takes_lists:
            pieces = {traits.ids[0]: self.indices, traits.data[0]: self.data}
            return Call(function, {key: np.array_split(each, 3) for key, each in pieces.items()})
        data = self.factors if op.endswith("prod") else self.data
        if traits.family in ("from segments", "sparse gradient"):
            data = data[: self.segments]
        elif op in operations.LOSSES:
            data = self.logits
        elif way == "skipping":
            data = data.copy()
            data.flat[::7] = np.nan
        offered = {
            **dict(zip(traits.data, operations.operands(op, data), strict=True)),
            "left": self.factors[: self.segments],
            "labels": self.classes if "labels" in traits.ids else self.soft_labels,
            "segment_ids": self.shuffled if traits.family == "unsorted" else self.sorted,
            "indices": self.indices,
            "partitions": self.parts,
            "num_segments": self.segments,
            "num_partitions": int(self.parts.max()) + 1,
            "output_dim0": len(self.data),
            "fill_value": 1,
            "q": (0.5, 0.1),
            "k": 3,
        }
        if traits.family == "axis":
            offered["axis"] = 0
        if way == "weighted":
            offered["weights"] = self.weights
        if way == "skipping":
            offered["skipna"] = True
        wanted = {key: value for key, value in offered.items() if operations.takes(op, key)}
        return Call(function, wanted)

    def grouping(self, way):
        if way in ("shuffled", "skipping"):
            return fastseg.Segments.from_ids(self.shuffled, self.segments)
        ids = self.sorted if way == "weighted" else self.shuffled
        return fastseg.Segments.from_ids(ids, self.segments, indices=self.indices)

    def bits(self, names=NAMES):
        return {name: self.call(name).bits() for name in names}

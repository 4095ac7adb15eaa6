"""Random calls of every public function and method, built cheaply from a seed and a few traits."""

import zlib
from typing import NamedTuple

import numpy as np

from tests.support import arrays, operations

WIDTHS = [1, 1, 2, 3, 4, 5, 8, 9, 16, 17, 33, 65]
KEYWORDS = {
    "skipna": (False, True),
    "fill_value": (None, 0, 1),
    "ddof": (0, 0, 1, 2),
    "q": (0, 1, 0.5, 0.25, 0.9, 1 / 3, (0.5,), (0.75, 0.1, 1, 0.1), ()),
    "k": (0, 1, 1, 2, 3, 5, 17, 70),
    "periods": (0, 1, 1, -1, 2, -3, 40),
    "descending": (False, True),
    "largest": (False, True),
}
METHODS_OF = {
    "quantile": ("linear", "linear", "lower", "higher", "midpoint", "nearest"),
    "rank": ("average", "min", "max", "dense", "first"),
}


class Traits(NamedTuple):
    seed: int
    dtype: str
    flavor: str
    layout: str
    id_dtype: str
    skew: str
    spoiled: bool
    """Whether some ids are replaced by arbitrary ones, which is likely to make the call invalid."""


class RandomCall:
    """Each family's method returns positional arguments and keywords."""

    def __init__(self, traits):
        self.traits = traits
        # Hypothesis likes to vary one trait under the same seed, so all of them feed the generator.
        self.rng = np.random.default_rng([traits.seed, zlib.crc32(repr(traits).encode())])

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def extent(self):
        """Mostly small, sometimes 0, and now and then past a kernel's block of rows."""
        return int(self.rng.integers(self.pick(3, 3, 10, 10, 10, 40, 40, 150, 700)))

    def row_shape(self):
        return self.pick((), (self.pick(*WIDTHS),), (self.pick(*WIDTHS),), self.small_shape(2))

    def small_shape(self, rank):
        return tuple(self.pick(0, *[1, 2, 3, 4, 5] * 3) for _ in range(rank))

    def id_shape(self):
        return self.pick((self.extent(),), (self.extent(),), self.small_shape(self.pick(0, 2, 3)))

    def laid_out(self, array):
        return arrays.LAYOUTS[self.pick(*arrays.LAYOUTS)](np.asarray(array))

    def data(self, shape, name=""):
        traits, op = self.traits, name.rpartition("_")[2]
        data = arrays.values(self.rng, shape, traits.dtype, traits.flavor, op)
        if traits.layout != "broadcast":
            return arrays.LAYOUTS[traits.layout](data)
        # Repeating one factor would make a product overflow.
        keep = data.ndim == 0 or op.endswith("prod")
        return data if keep else arrays.repeated(data, self.rng.integers(data.ndim))

    def segment_count(self):
        return min(self.extent(), np.iinfo(self.traits.id_dtype).max - 1) + 1

    def ids(self, shape, size, dropped=False, ordered=False, largest=None):
        """Ids below `size`, unless the call is spoiled. Even then none is above `largest`."""
        info = np.iinfo(self.traits.id_dtype)
        share = self.pick(0, 0.2, 0.9) if dropped and info.min < 0 else 0
        ids = arrays.ids(self.rng, shape, min(size, info.max), self.traits.skew, share)
        ids = (np.sort(ids) if ordered else ids).astype(info.dtype)
        for _ in range(self.pick(0, 1, 1, 2) if self.traits.spoiled and ids.size else 0):
            wrong = self.pick(-1, 0, size - 1, size, size + 1, 2**32 + 1, info.min, info.max)
            wrong = min(max(wrong, info.min), info.max, info.max if largest is None else largest)
            ids.flat[self.pick(0, -1, *self.rng.integers(ids.size, size=4))] = wrong
        return self.laid_out(ids)

    def sorted_ids(self, count, sized):
        size = self.segment_count()
        ids = self.ids(count, size, ordered=True, largest=None if sized else size)
        return ids, size + self.pick(0, 2) if sized else None

    def function(self, name):
        return getattr(self, operations.TRAITS[name].family.replace(" ", "_"))(name)

    def sorted(self, name):
        count = self.extent()
        data = self.data((count, *self.row_shape()), name)
        return (data, *self.sorted_ids(count, self.pick(False, True))), {}

    def unsorted(self, name):
        shape, size = self.id_shape(), self.segment_count()
        data = self.data(shape + self.row_shape(), name)
        return (data, self.ids(shape, size, dropped=True), size), {}

    def sparse(self, name):
        count, rows = self.extent(), self.extent()
        data, indices = self.data((rows, *self.row_shape())), self.ids(count, rows)
        sized = "num_segments" not in operations.PUBLIC[name].defaults or self.pick(False, True)
        return (data, indices, *self.sorted_ids(count, sized)), {}

    def sparse_gradient(self, name):
        count, rows, size = self.extent(), self.extent(), self.segment_count()
        grad = self.data((rows, *self.row_shape()))
        return (grad, self.ids(count, size), self.ids(count, rows), size), {}

    def axis(self, name):
        shape = self.pick(
            self.small_shape(self.pick(0, 1, 2, 3, 4)), (self.extent(), *self.row_shape())
        )
        shape, rank = tuple(self.rng.permutation(shape).astype(int)), len(shape)
        axes = self.rng.permutation(rank)[: self.rng.integers(rank + 1)]
        axes = (axes - rank * self.rng.integers(2, size=len(axes))).tolist()
        if self.traits.spoiled:
            axes.append(self.pick(rank, -rank - 1, *axes))
        axis = self.pick(axes, tuple(axes), axes[0] if axes else None, None)
        return (self.data(shape, name), axis), {"keepdims": self.pick(False, True)}

    def partition(self, name):
        size, shape = self.pick(2, self.segment_count()), self.id_shape()
        return (self.data(shape + self.row_shape()), self.ids(shape, size), size), {}

    def stitch(self, name):
        size, row_shape = self.pick(2, self.segment_count()), self.row_shape()
        shapes = [self.id_shape() for _ in range(self.pick(1, 2, 3))]
        indices = [self.ids(shape, size, largest=size) for shape in shapes]
        return (indices, [self.data(shape + row_shape) for shape in shapes]), {}

    def dense_loss(self, name):
        has_axis = operations.takes(name, "axis")
        rank = self.pick(1, 2, 2, 3) if has_axis else 2
        shape = (*self.small_shape(rank - 1), self.extent())
        narrowed = tuple(self.pick(extent, extent, extent, 1) for extent in shape)
        label_shape, logit_shape = self.pick(
            (shape, narrowed), (narrowed, shape), (shape[1:], shape)
        )
        if self.traits.spoiled:
            label_shape = (*label_shape, self.pick(1, 2, 3))
        labels = self.rng.random(label_shape) * (self.rng.random(label_shape) < 0.5)
        options = {"axis": int(self.rng.integers(-rank, rank))} if has_axis else {}
        labels = self.laid_out(np.asarray(labels).astype(self.traits.dtype))
        return (), {"labels": labels, "logits": self.data(logit_shape), **options}

    def sparse_loss(self, name):
        shape, classes = self.pick(self.id_shape(), self.small_shape(1)), self.extent()
        classes = min(classes, 4000 // (1 + int(np.prod(shape))))
        ignore_index = self.pick(None, None, 0, -1)
        return (), {
            "labels": self.ids(shape, classes),
            "logits": self.data((*shape, classes)),
            "ignore_index": ignore_index,
            "label_smoothing": self.pick(0.0, 0.0, 0.1, 1.0),
        }

    def grouping(self):
        """A constructor's name, arguments and keywords, and the rows that its data must have."""
        count, size = self.extent(), self.segment_count()
        rows = self.pick(None, self.extent() + 1)
        options = {} if rows is None else {"indices": self.ids(count, rows)}
        constructor = self.pick("from_ids", "from_ids", "from_offsets", "from_lengths")
        if constructor == "from_ids":
            args = (self.ids(count, size, dropped=True), self.pick(None, size))
        else:
            lengths = np.bincount(self.ids(count, size).astype(int), minlength=size)
            args = (lengths if constructor == "from_lengths" else np.append(0, np.cumsum(lengths)),)
        return constructor, args, options, count if rows is None else rows

    def dot(self, segments, rows):
        others = self.small_shape(self.pick(0, 1, 1, 2))
        axis, width = int(self.rng.integers(len(others) + 1)), self.pick(0, *WIDTHS, 32, 64, 200)
        shapes = [(*others[:axis], count, *others[axis:], width) for count in (segments, rows)]
        return tuple(map(self.data, shapes)), {"axis": self.pick(axis, axis - len(shapes[0]))}

    def method(self, op, rows, members):
        row_shape = self.row_shape()
        axis = self.pick(0, int(self.rng.integers(len(row_shape) + 1)))
        data = self.data((*row_shape[:axis], rows, *row_shape[axis:]), op)
        options = {"axis": self.pick(axis, axis - data.ndim)}
        choices = KEYWORDS | {"method": METHODS_OF.get(op)}
        options |= {key: self.pick(*choices[key]) for key in choices if operations.takes(op, key)}
        if op in operations.WEIGHTED and self.pick(False, True):
            heads = row_shape[: self.rng.integers(len(row_shape) + 1)] if axis == 0 else ()
            heads = [self.pick(extent, extent, 1) for extent in heads]
            weights = arrays.weights(self.rng, (members, *heads), self.pick(*arrays.FLOATS))
            options["weights"] = self.laid_out(weights)
        return operations.operands(op, data), options

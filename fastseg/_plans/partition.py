"""The plans of partition and stitch."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection
from typing import Any

import numpy as np

from fastseg._backend.primitives import Array, Backend, DType
from fastseg._errors import InvalidArgumentError, check_size
from fastseg._inputs.arrays import as_array, as_ids, as_integer, kernel_ids, move, to_host
from fastseg._inputs.devices import CPU, backend_of
from fastseg._inputs.dtypes import INT64
from fastseg._inputs.explain import explain_partitions, explain_stitch, ids_changed

from .call import Call

# About what the Python object for one part takes.
_BYTES_PER_PART = 160


def _require_fixed_size(dtype: DType) -> None:
    if dtype.hasobject:
        raise TypeError(
            f"partition and stitch do not take dtype {dtype}; they accept fixed-size dtypes: "
            "numbers, bool, strings of a set length, datetimes and records of these"
        )


def _as_matrix(backend: Backend, data: Array, rank: int) -> Array:
    """The data with its first `rank` axes as rows, and the others as columns."""
    shape = math.prod(data.shape[:rank]), math.prod(data.shape[rank:])
    return backend.contiguous(data).reshape(shape)


class Partition(Call[list[Array]]):
    def __init__(self, data: Any, partitions: Any, num_partitions: Any) -> None:
        self.data = data = as_array(data)
        self.backend = backend_of(data)
        _require_fixed_size(data.dtype)
        self.given = given = as_ids(partitions, "partitions", allow_bool=True)
        if data.shape[: given.ndim] != given.shape:
            raise InvalidArgumentError(
                "data.shape must start with partitions.shape, "
                f"but they are {data.shape} and {given.shape}"
            )
        self.parts = as_integer(num_partitions, "num_partitions")
        if self.parts < 1:
            raise InvalidArgumentError(f"num_partitions must be at least 1, but is {self.parts}")
        check_size((self.parts + 1,), INT64.itemsize)
        # A list that cannot fit would fill the memory object by object; this fails at once.
        np.empty(min(self.parts * _BYTES_PER_PART, 2**62), np.uint8)
        self.ids = kernel_ids(given, self.backend)

    def result(self) -> list[Array]:
        rank = self.given.ndim
        rows, offsets = self._order(_as_matrix(self.backend, self.data, rank))
        rows = rows.reshape(len(rows), *self.data.shape[rank:])
        return [rows[start:stop] for start, stop in itertools.pairwise(offsets)]

    def inputs(self) -> dict[str, Any]:
        return {"data": self.data}

    def gradients(self, names: Collection[str], cotangent: list[Array]) -> dict[str, Array]:
        size = len(self.ids)
        positions, offsets = self._order(self.backend.xp.arange(size, dtype=INT64).reshape(size, 1))
        origins = [positions[start:stop].reshape(-1) for start, stop in itertools.pairwise(offsets)]
        parts = [_as_matrix(self.backend, part, 1) for part in cotangent]
        if list(map(len, parts)) != list(map(len, origins)):
            raise InvalidArgumentError("partitions was changed between the call and its gradient")
        return {"data": self.backend.stitch(origins, parts, size).reshape(self.data.shape)}

    def _order(self, matrix: Array) -> tuple[Array, list[int]]:
        rows, offsets, fault = self.backend.partition(matrix, self.ids, self.parts)
        if fault:
            explain_partitions(to_host(self.given), self.parts)
            raise ids_changed()
        return rows, offsets.tolist()


class Stitch(Call[Array]):
    def __init__(self, indices: Any, data: Any) -> None:
        if len(indices) != len(data) or not len(data):
            raise InvalidArgumentError(
                "indices and data must be lists of the same length, at least 1, "
                f"but have lengths {len(indices)} and {len(data)}"
            )
        self.given = [as_ids(piece, "indices") for piece in indices]
        pieces = [as_array(piece) for piece in data]
        self.backend = next((b for b in map(backend_of, pieces) if b is not CPU), CPU)
        # A bare [] says nothing of the dtype, nor of the shape of a row.
        is_bare = [isinstance(piece, list | tuple) and not piece for piece in data]
        self.dtype = _common_dtype(
            [piece.dtype for piece, bare in zip(pieces, is_bare, strict=True) if not bare]
            or [pieces[0].dtype]
        )
        first = is_bare.index(False) if False in is_bare else 0
        self.row_shape = pieces[first].shape[self.given[first].ndim :]
        self.data = []
        for number, (ids, piece) in enumerate(zip(self.given, pieces, strict=True)):
            if is_bare[number]:
                piece = np.empty((0, *self.row_shape), self.dtype)
            if piece.shape != ids.shape + self.row_shape:
                raise InvalidArgumentError(
                    f"data[{number}].shape = {piece.shape} does not start with "
                    f"indices[{number}].shape = {ids.shape} and end in rows of {self.row_shape}"
                )
            self.data.append(move(piece, self.backend))
        self.ids = [kernel_ids(piece, self.backend) for piece in self.given]

    def result(self) -> Array:
        least, greatest = self.backend.id_range(self.ids)
        if least < 0:
            explain_stitch([to_host(piece) for piece in self.given])
            raise ids_changed()
        shape = (greatest + 1, *self.row_shape)
        check_size(shape, self.dtype.itemsize or 1)
        matrices = [
            _as_matrix(self.backend, piece.astype(self.dtype, copy=False), ids.ndim)
            for piece, ids in zip(self.data, self.given, strict=True)
        ]
        return self.backend.stitch(self.ids, matrices, shape[0]).reshape(shape)

    def inputs(self) -> dict[str, Any]:
        return {"data": self.data}

    def gradients(self, names: Collection[str], cotangent: Array) -> dict[str, list[Array]]:
        """Stitch the rows' own numbers to learn which write won; the others get zeros."""
        backend, xp = self.backend, self.backend.xp
        bounds = itertools.pairwise([0, *itertools.accumulate(map(len, self.ids))])
        numbers = [xp.arange(start, stop, dtype=INT64).reshape(-1, 1) for start, stop in bounds]
        winners = backend.stitch(self.ids, numbers, len(cotangent))[None]
        table = _as_matrix(backend, cotangent, 1)[None]
        gradients = []
        for ids, own, piece in zip(self.ids, numbers, self.data, strict=True):
            winner = backend.empty((1, len(ids), 1), INT64)
            backend.take(winners, ids, winner)
            gradient = backend.empty((1, len(ids), table.shape[2]), table.dtype)
            backend.take(table, xp.where((winner == own).reshape(-1), ids, -1), gradient)
            gradients.append(gradient.reshape(piece.shape))
        return {"data": gradients}


def _common_dtype(dtypes: list[DType]) -> DType:
    """The one dtype of all pieces. Strings of several lengths get the longest."""
    first = dtypes[0]
    _require_fixed_size(first)
    for dtype in dtypes:
        if dtype != first and not (dtype.kind == first.kind and first.kind in "SU"):
            raise TypeError(f"all data must have one dtype, but there are {first} and {dtype}")
    return max(dtypes, key=lambda dtype: dtype.itemsize)

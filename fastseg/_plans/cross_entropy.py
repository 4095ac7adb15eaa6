"""The plans of softmax cross-entropy, for dense and for integer labels."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from fastseg._backend.primitives import Array, Backend, Derivative, DType, Fault
from fastseg._errors import InvalidArgumentError, check_size
from fastseg._inputs.arrays import (
    INT64_MAX,
    as_array,
    as_axis,
    as_ids,
    as_integer,
    as_real,
    cast,
    kernel_ids,
    move,
    require_rows,
    to_host,
)
from fastseg._inputs.devices import CPU, backend_of
from fastseg._inputs.dtypes import FLOAT64, require_kind, working_dtype
from fastseg._inputs.explain import explain_labels, ids_changed

from .axis import AxisReduce
from .call import Call
from .reductions import SUM
from .tiles import Index, can_merge, cut, is_packed


def _as_logits(value: Any) -> Array:
    logits = as_array(value)
    require_kind(logits.dtype, "f", "cross-entropy")
    return logits


def row_tiles(dtype: DType, *arrays: Array) -> Iterator[tuple[Index, slice]]:
    """Cut arrays with the classes last: each tile's index, and its rows among all of them."""
    if all(array.dtype == dtype and array.flags.c_contiguous for array in arrays):
        yield (slice(None),) * arrays[0].ndim, slice(None)
        return
    last = arrays[0].ndim - 1

    def is_matrix(tile: Array) -> bool:
        return tile.dtype == dtype and can_merge(tile, 0, last) and is_packed(tile, last)

    done = 0
    for index in cut(arrays, range(last), is_matrix):
        count = math.prod(arrays[0][index].shape[:-1])
        yield index, slice(done, done + count)
        done += count


def as_rows(backend: Backend, array: Array) -> Array:
    """A matrix of contiguous rows, from an array with the classes last."""
    if not is_packed(array, array.ndim - 1):
        array = backend.xp.ascontiguousarray(array)
    return array.reshape(math.prod(array.shape[:-1]), array.shape[-1])


def _as_loss(backend: Backend, loss: Array, shape: tuple[int, ...]) -> Array:
    return loss[0] if backend is CPU and not shape else loss.reshape(shape)


def as_vector(backend: Backend, cotangent: Array) -> Array:
    return backend.xp.ascontiguousarray(cotangent.reshape(-1))


class Dense(Call[Any]):
    def __init__(self, labels: Any, logits: Any, axis: Any = -1, fused: bool = False) -> None:
        self.logits = logits = _as_logits(logits)
        self.backend = backend_of(logits)
        self.labels = labels = move(as_array(labels), self.backend)
        require_kind(labels.dtype, "biuf", "labels")
        self.shape = shape = _broadcast_shape(labels.shape, logits.shape)
        if fused and len(shape) != 2:
            raise InvalidArgumentError(
                f"the shape of logits and labels must be rank 2, but is rank {len(shape)}"
            )
        if not shape:
            require_rows(logits, "logits")
        check_size(shape, logits.itemsize)
        self.axis = as_axis(axis, len(shape))
        self.fused = fused

    def result(self) -> Any:
        backend, dtype = self.backend, self.logits.dtype
        batch = self.shape[: self.axis] + self.shape[self.axis + 1 :]
        loss = backend.empty((math.prod(batch),), dtype)
        backprop = backend.empty(self.shape, dtype) if self.fused else None
        if not self.shape[self.axis]:
            loss[...] = 0
        for _, rows, logits, labels in self._tiles(dtype):
            own = None if backprop is None else backprop[rows]
            backend.cross_entropy(logits, labels, loss[rows], own)
        loss = _as_loss(backend, loss, batch)
        return (loss, backprop) if self.fused else loss

    def inputs(self) -> dict[str, Any]:
        return {"logits": self.logits, "labels": self.labels}

    def gradients(self, names: Collection[str], cotangent: Array) -> dict[str, Array]:
        return {name: self._gradient(name, cotangent) for name in names}

    def _gradient(self, name: str, cotangent: Array) -> Array:
        backend, xp = self.backend, self.backend.xp
        argument = self.inputs()[name]
        derivative = Derivative.LOGITS if name == "logits" else Derivative.LABELS
        dtype = self.logits.dtype
        if argument.shape != self.shape or argument.dtype != dtype:
            dtype = working_dtype(dtype)  # halves are rounded once, after the sum
        cotangent = as_vector(backend, cast(cotangent, dtype))
        padded = (1,) * (len(self.shape) - argument.ndim) + argument.shape
        shape, full = (self._with_classes_last(each) for each in (padded, self.shape))
        repeated = [axis for axis, extent in enumerate(shape) if extent != full[axis]]
        gradient = xp.zeros(shape, FLOAT64) if repeated else backend.empty(shape, dtype)
        for index, rows, logits, labels in self._tiles(dtype):
            loss = backend.empty((len(logits),), dtype)
            if repeated:
                own = backend.empty(logits.shape, dtype)
            else:
                own = gradient.reshape(-1, shape[-1])[rows]
            backend.cross_entropy(logits, labels, loss, own, derivative, cotangent[rows])
            if repeated:
                extents = [
                    len(range(extent)[span]) for extent, span in zip(full, index, strict=True)
                ]
                spans = [
                    slice(None) if axis in repeated else span for axis, span in enumerate(index)
                ]
                sums = AxisReduce(SUM, own.reshape(extents), repeated, True).result()
                with np.errstate(all="ignore"):
                    gradient[tuple(spans)] += sums
        gradient = cast(xp.moveaxis(gradient, -1, self.axis), argument.dtype)
        return gradient.reshape(argument.shape)

    def _tiles(self, dtype: DType) -> Iterator[tuple[Index, slice, Array, Array]]:
        """Each of `row_tiles`, with its logits and labels as matrices of `dtype`."""
        if not math.prod(self.shape):
            return
        backend, labels = self.backend, self.labels
        if labels.shape != self.shape:
            labels = cast(labels, self.logits.dtype)  # once, and not for each repeat
        logits, labels = self._classes_last(self.logits), self._classes_last(labels)
        for index, rows in row_tiles(dtype, logits, labels):
            own_logits = cast(logits[index], dtype)
            own_labels = cast(cast(labels[index], logits.dtype), dtype)
            yield index, rows, as_rows(backend, own_logits), as_rows(backend, own_labels)

    def _with_classes_last(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[: self.axis], *shape[self.axis + 1 :], shape[self.axis])

    def _classes_last(self, array: Array) -> Array:
        xp = self.backend.xp
        if array.shape != self.shape:
            array = xp.broadcast_to(array, self.shape)
        return array if self.axis == array.ndim - 1 else xp.moveaxis(array, self.axis, -1)


def _broadcast_shape(labels: tuple[int, ...], logits: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return logits if labels == logits else np.broadcast_shapes(labels, logits)
    except ValueError:
        raise InvalidArgumentError(
            f"logits and labels must be broadcastable, but have shapes {logits} and {labels}"
        ) from None


def sparse_options(ignore_index: Any, label_smoothing: Any) -> tuple[int | None, float]:
    ignored = None if ignore_index is None else as_integer(ignore_index, "ignore_index")
    if ignored is not None and not -INT64_MAX - 1 <= ignored <= INT64_MAX:
        raise InvalidArgumentError(f"ignore_index must lie within int64, but is {ignored}")
    smoothing = as_real(label_smoothing, "label_smoothing")
    if not 0 <= smoothing <= 1:
        raise InvalidArgumentError(f"label_smoothing must be in [0, 1], but is {smoothing}")
    return ignored, smoothing


class Sparse(Call[Any]):
    def __init__(
        self, labels: Any, logits: Any, ignore_index: Any, label_smoothing: Any, fused: bool = False
    ) -> None:
        self.logits = logits = _as_logits(logits)
        self.backend = backend_of(logits)
        self.labels = labels = as_ids(labels, "labels")
        require_rows(logits, "logits")
        if labels.shape != logits.shape[:-1]:
            raise InvalidArgumentError(
                f"labels must have the shape of logits without its last axis, {logits.shape[:-1]}, "
                f"but have shape {labels.shape}"
            )
        if not logits.shape[-1]:
            raise InvalidArgumentError(
                f"Must have at least one class, but logits has shape {logits.shape}"
            )
        self.ignore_index, self.smoothing = sparse_options(ignore_index, label_smoothing)
        self.ids = kernel_ids(labels, self.backend)
        self.fused = fused

    def result(self) -> Any:
        loss, backprop, fault = self._run(self.fused, None)
        self.check(fault)
        loss = _as_loss(self.backend, loss, self.labels.shape)
        return (loss, backprop) if self.fused else loss

    def check(self, fault: Fault) -> None:
        fault = bool(fault)  # each test of the flag itself would wait for a GPU
        # Labels past int64 saturate at its limits, where the kernel may take them for ignored.
        if fault or (self.labels.dtype.kind != "i" and abs(self.ignore_index or 0) >= INT64_MAX):
            explain_labels(to_host(self.labels), self.logits.shape[-1], self.ignore_index)
        if fault:
            raise ids_changed()

    def inputs(self) -> dict[str, Any]:
        return {"logits": self.logits}

    def gradients(self, names: Collection[str], cotangent: Array) -> dict[str, Array]:
        return {"logits": self._run(True, as_vector(self.backend, cotangent))[1]}

    def _run(self, differentiate: bool, cotangent: Array | None) -> tuple[Array, Array, Any]:
        backend, logits = self.backend, self.logits
        loss = backend.empty((len(self.ids),), logits.dtype)
        gradient = backend.empty(logits.shape, logits.dtype) if differentiate else None
        fault: Fault = False
        for index, rows in row_tiles(logits.dtype, logits):
            fault = fault | backend.sparse_cross_entropy(
                as_rows(backend, logits[index]),
                self.ids[rows],
                self.ignore_index,
                self.smoothing,
                loss[rows],
                None if gradient is None else as_rows(backend, gradient)[rows],
                None if cotangent is None else cotangent[rows],
            )
        return loss, gradient, fault

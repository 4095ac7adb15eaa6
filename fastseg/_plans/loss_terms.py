"""The plans of each row's cross-entropy and logsumexp, from which a training loss is built.

Both come in the working dtype, so the logits of a mixed-precision model need no wider copy.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from fastseg._backend.primitives import Array, Derivative, Fault
from fastseg._inputs.arrays import as_array, as_axis, cast
from fastseg._inputs.dtypes import working_dtype

from .call import Call
from .cross_entropy import Dense, Sparse, as_rows, as_vector, row_tiles


class LossTerms(Call[tuple[Array, Array]]):
    """`checked` is the plan of the loss alone, on these logits or a view of them."""

    def __init__(self, checked: Dense | Sparse, logits: Array, axis: int) -> None:
        self.backend = checked.backend
        self.checked = checked
        self.logits = logits
        self.axis = axis
        self.batch = logits.shape[:axis] + logits.shape[axis + 1 :]

    def result(self) -> tuple[Array, Array]:
        loss, logsumexp, fault = self._run(None, ())
        if isinstance(self.checked, Sparse):
            self.checked.check(fault)
        return loss.reshape(self.batch), logsumexp.reshape(self.batch)

    def inputs(self) -> dict[str, Any]:
        return self.checked.inputs() | {"logits": self.logits}

    def gradients(self, names: Collection[str], cotangent: Sequence[Array]) -> dict[str, Array]:
        found = {}
        if "labels" in names:
            found = self.checked.gradients(["labels"], cotangent[0])
        if "logits" in names:
            found["logits"] = self.backend.empty(self.logits.shape, self.logits.dtype)
            self._run(found["logits"], [as_vector(self.backend, each) for each in cotangent])
        return found

    def _run(self, gradient: Array, cotangents: Sequence[Array]) -> tuple[Array, Array, Fault]:
        layout = (math.prod(self.batch),), working_dtype(self.logits.dtype)
        loss, logsumexp = self.backend.empty(*layout), self.backend.empty(*layout)
        if not self.logits.size:
            loss[...], logsumexp[...] = 0, -math.inf
            return loss, logsumexp, False
        fault: Fault = False
        for rows, (logits, *labels) in self._tiles():
            arrays = {"loss": loss[rows], "logsumexp": logsumexp[rows]}
            if gradient is not None:
                arrays["gradient"] = gradient.reshape(-1, *logits.shape[1:])[rows]
                arrays["cotangent"] = cotangents[0][rows]
                arrays["logsumexp_cotangent"] = cotangents[1][rows]
            fault = fault | self._launch(rows, logits, labels, arrays)
        return loss, logsumexp, fault

    def _tiles(self) -> Iterator[tuple[slice, list[Array]]]:
        """Some of the rows, with their logits and any dense labels as the kernels take them."""
        backend, shape, axis = self.backend, self.logits.shape, self.axis
        logits, *labels = arrays = self._by_class()
        inner = math.prod(shape[axis + 1 :])
        if inner > 1:
            arrays = [backend.contiguous(logits), *labels]
            yield slice(None), [each.reshape(-1, shape[axis], inner) for each in arrays]
            return
        arrays = [each.reshape(shape[: axis + 1]) for each in arrays]
        for index, rows in row_tiles(logits.dtype, *arrays):
            yield rows, [as_rows(backend, each[index]) for each in arrays]

    def _by_class(self) -> list[Array]:
        """The arrays that have a value for each class."""
        return [self.logits]

    @abstractmethod
    def _launch(
        self, rows: slice, logits: Array, labels: list[Array], arrays: dict[str, Array]
    ) -> Fault: ...


class SparseTerms(LossTerms):
    checked: Sparse

    def __init__(
        self, labels: Any, logits: Any, axis: Any, ignore_index: Any, label_smoothing: Any
    ) -> None:
        logits = as_array(logits)
        axis = as_axis(axis, logits.ndim)
        classes_last = logits.transpose(*range(axis), *range(axis + 1, logits.ndim), axis)
        super().__init__(Sparse(labels, classes_last, ignore_index, label_smoothing), logits, axis)

    def _launch(
        self, rows: slice, logits: Array, labels: list[Array], arrays: dict[str, Array]
    ) -> Fault:
        checked = self.checked
        return self.backend.sparse_cross_entropy(
            logits, checked.ids[rows], checked.ignore_index, checked.smoothing, **arrays
        )


class DenseTerms(LossTerms):
    """The labels broadcast to the logits' shape."""

    checked: Dense

    def __init__(self, labels: Any, logits: Any, axis: Any) -> None:
        checked = Dense(labels, logits, axis)
        super().__init__(checked, checked.logits, checked.axis)

    def _by_class(self) -> list[Array]:
        logits, labels = self.logits, self.checked.labels
        if labels.dtype != logits.dtype:
            labels = cast(labels, working_dtype(logits.dtype))
        return [logits, self.backend.xp.broadcast_to(labels, logits.shape)]

    def _launch(
        self, rows: slice, logits: Array, labels: list[Array], arrays: dict[str, Array]
    ) -> Fault:
        self.backend.cross_entropy(logits, labels[0], derivative=Derivative.LOGITS, **arrays)
        return False

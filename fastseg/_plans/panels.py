"""Folding data whose columns are contiguous, such as a data frame's, a few columns at a time.

The CPU's loops fill a vector with a row's neighbouring columns. Given such data, they would take
one column at a time, and pay for every id or segment again in each. So a *panel* of columns is
first transposed into rows, in a buffer that fits the cache unless the columns are very long.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from fastseg._backend import cpu
from fastseg._backend.primitives import Array, Fault, Fold, Recipe
from fastseg._inputs.devices import CPU

if TYPE_CHECKING:
    from .grouping import Grouping

_LEAST_DATA_BYTES = 2**15
_SMALL_PANEL_BYTES = 2**18  # which any data may have
_USUAL_PANEL_BYTES = 2**21
_LARGE_PANEL_BYTES = 2**24
_LINE_BYTES = 64
_LEAST_ROW_BYTES = 32

_PLAIN_FOLDS = (Fold.SUM, Fold.MIN, Fold.MAX)


def panel_width(
    grouping: Grouping,
    recipe: Recipe,
    block: Array,
    weights: Array | None,
    has_side: bool = False,
    gather: bool = True,
) -> int:
    """The columns in each panel of such a `Grouping.fold`, or 0 if it is best done without."""
    width = _fitting_width(block) if grouping.backend is CPU else 0
    is_mostly_unused = 4 * grouping.size < block.shape[1]
    if not width or recipe.empty.size > 1 or is_mostly_unused:
        return 0
    if grouping.ids is None and grouping.offsets is None:
        return 0  # the loops for a whole axis take any layout
    if weights is not None:
        return width if weights.shape == (1, grouping.size, 1) else 0
    is_in_order = grouping.ordered and not (gather and grouping.indices is not None)
    mean_length = grouping.size / grouping.num_segments
    return width if _repay(recipe, block, width, mean_length, is_in_order, has_side) else 0


def _fitting_width(block: Array) -> int:
    """0 if the block cannot be cut into useful panels."""
    outer, rows, inner = block.shape
    size = block.itemsize
    if block.strides[1] != size or min(outer, inner) != 1 or size > 8 or rows < 2:
        return 0
    if block.nbytes < _LEAST_DATA_BYTES or not _as_matrix(block).strides[1]:
        return 0
    most = max(_SMALL_PANEL_BYTES, min(block.nbytes // 4, _LARGE_PANEL_BYTES), block.nbytes // 16)
    usual = min(_USUAL_PANEL_BYTES, most)
    row_bytes = min(
        max(usual // (rows * _LINE_BYTES), 1) * _LINE_BYTES,
        most // (rows * _LEAST_ROW_BYTES) * _LEAST_ROW_BYTES,
        outer * inner * size,
    )
    return row_bytes // size if row_bytes >= _LEAST_ROW_BYTES else 0


def _repay(
    recipe: Recipe, block: Array, width: int, mean_length: float, is_in_order: bool, has_side: bool
) -> bool:
    """For an unweighted fold. Long segments, and plain folds, lose least by single columns."""
    is_plain = recipe.fold in _PLAIN_FOLDS and not (recipe.skipna or has_side)
    if not is_plain:
        is_wide = width * block.itemsize >= _LINE_BYTES
        return mean_length < 64 if is_in_order else is_wide or mean_length < 16
    if len(block) > 1:  # so the result must be transposed too
        return not is_in_order and mean_length >= 8
    return not is_in_order or mean_length < 12


def fold_by_panels(
    fold: Callable[..., Fault], width: int, block: Array, out: Array, side: Array | None
) -> Fault:
    """Call `fold` with each panel of the block, and the same columns of `out` and any `side`."""
    data = _as_matrix(block)
    rows, columns = data.shape
    buffer = cpu.empty((rows * width,), data.dtype)
    matrices = [_as_matrix(each) for each in (out, side) if each is not None]
    fault = False
    for first in range(0, columns, width):
        source = data[:, first : first + width]
        panel = buffer[: source.size].reshape(source.shape)
        cpu.transpose(source, panel)
        targets = [each[:, first : first + width] for each in matrices]
        results = [_with_contiguous_rows(each) for each in targets]
        fault |= fold(panel, results[0], side=None if side is None else results[1])
        for target, result in zip(targets, results, strict=True):
            if result is not target:
                cpu.transpose(result.T, target.T)
    return fault


def _with_contiguous_rows(target: Array) -> Array:
    """The matrix itself or, if only its columns are contiguous, one to transpose into it."""
    if target.itemsize > 8 or target.strides[0] != target.itemsize:
        return target
    return cpu.empty(target.shape, target.dtype)


def _as_matrix(block: Array) -> Array:
    """Rows by columns, where the columns are either its outer slices or its inner ones."""
    return block[0] if len(block) == 1 else block[:, :, 0].T

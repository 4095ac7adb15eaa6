"""polars, on a frame of its own. Putting its groups in order is not timed."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl

from ..inputs import Array
from .common import Idioms

VERSION = pl.__version__

_VALUES = pl.exclude("id")
_PER_GROUP = {
    "median": _VALUES.median(),
    "topk": _VALUES.top_k(2),
    "nunique": _VALUES.n_unique(),
    "first": _VALUES.first(ignore_nulls=True),
}
_PER_ROW = {
    "rank": _VALUES.rank(),
    "cumsum": _VALUES.cum_sum(),
    "cummax": _VALUES.cum_max(),
    "ffill": _VALUES.forward_fill(),
    "shift": _VALUES.shift(),
}


def in_groups(data: Array, ids: Array, segments: int, method: str) -> Idioms:
    if method in _PER_ROW and data.ndim > 1 and len(data) < 10 * segments:
        return  # its cost per group and column makes this take minutes, where pandas takes seconds
    frame = pl.from_numpy(data.reshape(len(data), -1), orient="row").fill_nan(None)
    frame = frame.with_columns(id=ids)

    def by_row() -> Callable[[], Array]:
        result = frame.select(_PER_ROW[method].over("id"))
        return lambda: result.to_numpy().reshape(data.shape)

    def by_group() -> Callable[[], Array]:
        result = frame.group_by("id").agg(_PER_GROUP[method])
        return partial(_by_id, result, segments, data.shape[1:])

    yield ("over", by_row) if method in _PER_ROW else ("group_by", by_group)


def export(finish: Callable[[], Array]) -> Array:
    return finish()


def _by_id(result: pl.DataFrame, segments: int, row_shape: tuple[int, ...]) -> Array:
    if result.dtypes[-1] == pl.List:
        best = _VALUES.list.sort(descending=True).list
        layers = [result.select("id", best.get(k, null_on_oob=True)) for k in range(2)]
        return np.stack([_by_id(layer, segments, row_shape) for layer in layers], axis=1)
    values = np.zeros((segments, *row_shape))
    values[result["id"].to_numpy()] = result.select(_VALUES).to_numpy().reshape(-1, *row_shape)
    return values

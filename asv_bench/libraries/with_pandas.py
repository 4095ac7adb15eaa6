"""pandas' `groupby`, on a categorical key so that it has nothing to factorize."""

from __future__ import annotations

import numpy as np
import pandas as pd

from ..inputs import Array
from .common import Idioms

VERSION = pd.__version__


def group_once(data: Array, ids: Array, segments: int, reduction: str) -> Idioms:
    values = pd.Series(data, copy=False)
    key = pd.Categorical.from_codes(ids, pd.RangeIndex(segments))
    name = "idxmax" if reduction == "argmax" else reduction
    options = {"ddof": 0} if reduction == "var" else {}
    yield f"groupby.{name}", lambda: getattr(values.groupby(key, observed=False), name)(**options)


def in_groups(data: Array, ids: Array, segments: int, method: str) -> Idioms:
    values = (pd.Series if data.ndim == 1 else pd.DataFrame)(np.asfortranarray(data), copy=False)
    key = pd.Categorical.from_codes(ids, pd.RangeIndex(segments))
    if method != "topk":  # nlargest makes a Python call per group
        yield f"groupby.{method}", lambda: getattr(values.groupby(key, observed=False), method)()

"""pandas' `groupby`, on a categorical key so that it has nothing to factorize."""

from __future__ import annotations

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

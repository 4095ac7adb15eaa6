"""flox on NumPy arrays, with the grouped axis last, as it needs."""

from __future__ import annotations

import flox
import numpy as np
import pandas as pd

from ..inputs import Array
from .common import Idioms

VERSION = flox.__version__


def in_groups(data: Array, ids: Array, segments: int, method: str) -> Idioms:
    columns, groups = np.ascontiguousarray(data.T), pd.RangeIndex(segments)
    if name := {"median": "median", "first": "nanfirst"}.get(method):
        options = {"func": name, "expected_groups": groups, "fill_value": np.nan}
        yield "groupby_reduce", lambda: flox.groupby_reduce(columns, ids, **options)[0].T
    elif name := {"cumsum": "nancumsum", "ffill": "ffill"}.get(method):
        yield "groupby_scan", lambda: flox.groupby_scan(columns, ids, func=name).T

"""Dates and durations as data, and fill values of any dtype."""

import datetime
import fractions

import numpy as np
import pandas as pd
import pytest

import fastseg

pytestmark = pytest.mark.cpu_only

NAT = -(2**63)
PAIRS = fastseg.Segments.from_ids([0, 0, 1, 1])
EXACT = {
    "sum": sum,
    "min": min,
    "max": max,
    "mean": lambda ticks: int(fractions.Fraction(sum(ticks), len(ticks))),
}


def expected_of(op, ticks, members, skipna):
    """By Python's integers. None stands for an empty element."""
    times = [each for each in ticks if each != NAT]
    if op == "count":
        return len(times)
    if not (times if skipna else ticks):
        return None
    is_lost = len(times) < len(ticks) and not skipna
    value = NAT if is_lost else EXACT[op.removeprefix("arg")](times)
    return members[ticks.index(value)] if op.startswith("arg") else value


@pytest.mark.parametrize("op", ["sum", "mean", "min", "max", "argmin", "argmax", "count"])
@pytest.mark.parametrize("share_of_nat", [0, 0.3, 1])
@pytest.mark.parametrize("skipna", [False, True])
@pytest.mark.parametrize("is_lazy", [False, True])
def test_reductions_lose_no_nanosecond(op, share_of_nat, skipna, is_lazy, rng):
    dtype, size = ("m8[ns]", 2**58) if op == "sum" else ("M8[ns]", 2**63 - 1)
    ticks = rng.integers(-size, size, (3, 40), endpoint=True)
    ticks[0, :2] = size, -size
    ticks[rng.random(ticks.shape) < share_of_nat] = NAT
    ids = rng.integers(-1, 12, 40)
    data = ticks.view(dtype)
    if is_lazy:
        data = pytest.importorskip("dask.array").from_array(data, chunks=(2, 7))
    method = getattr(fastseg.Segments.from_ids(ids, 13), op)
    members = [np.flatnonzero(ids == segment) for segment in range(13)]
    expected = [[expected_of(op, row[m].tolist(), m, skipna) for m in members] for row in ticks]
    is_position = op.startswith("arg")
    options = {} if op == "count" else {"skipna": skipna}
    cases = [(options, -1 if is_position else 0 if op == "sum" else NAT)]
    if options:
        cases.append((options | {"fill_value": 7 if is_position else np.array(7, dtype)}, 7))
    for options, empty in cases:
        found = np.asarray(method(data, axis=1, **options))
        assert found.dtype == ("int64" if is_position or op == "count" else dtype)
        filled = [[empty if each is None else each for each in row] for row in expected]
        assert found.view("int64").tolist() == filled


def test_a_column_with_a_null_keeps_its_nanoseconds():
    days = ["2025-03-01T00:00:00.000000001", "NaT", "2025-03-02", "2025-03-04"]
    column = pd.Series(np.array(days, "M8[ns]"))
    for data in (column, column.dt.tz_localize("UTC"), column.astype("timestamp[ns][pyarrow]")):
        np.testing.assert_array_equal(PAIRS.max(data, skipna=True), column[[0, 3]], strict=True)


@pytest.mark.parametrize("op", ["sum", "prod", "var", "sqrt_n", "cumsum", "any"])
def test_dates_are_refused_where_they_mean_nothing(op):
    with pytest.raises(TypeError, match=r"does not take dtype datetime64\[D\]"):
        getattr(PAIRS, op)(np.zeros(4, "M8[D]"))


def test_times_take_no_weights():
    with pytest.raises(TypeError, match="mean takes no weights with dtype timedelta64"):
        PAIRS.mean(np.zeros(4, "m8[s]"), weights=np.ones(4))


DAY = np.array(["2025-03-01"], "M8[D]")


@pytest.mark.parametrize(
    ("values", "fill_value", "expected"),
    [
        (DAY, np.datetime64("NaT", "D"), None),
        *[(DAY, missing, None) for missing in (None, np.nan, pd.NaT, "NaT")],
        *[
            (DAY, day, datetime.date(2000, 1, 2))
            for day in ("2000-01-02", pd.Timestamp(2000, 1, 2), datetime.date(2000, 1, 2))
        ],
        (DAY, 0, datetime.date(1970, 1, 1)),
        (np.array([1], "m8[s]"), datetime.timedelta(minutes=1), datetime.timedelta(minutes=1)),
        (np.array(["abc"]), "no", "no"),
        (np.array(["abc"]), 0, ""),
        (np.array(["abc"], "T"), "unknown", "unknown"),
        *[(np.array(["abc"], object), each, each) for each in (0, None, "?", (1, 2))],
        (np.array([(1, 2.0)], "i4,f8"), (3, 4.5), (3, 4.5)),
        (np.array([1j]), 2 - 1j, 2 - 1j),
    ],
)
def test_broadcast_fills_dropped_members(values, fill_value, expected):
    groups = fastseg.Segments.from_keys(["a", None, "a"])
    found = groups.broadcast(values, fill_value=fill_value)
    assert found.dtype == values.dtype
    assert found.tolist() == [*values.tolist(), expected, *values.tolist()]


@pytest.mark.parametrize(
    ("values", "fill_value"),
    [
        (DAY, 5),
        (DAY, np.datetime64("2000-01-01T12")),
        (DAY, np.timedelta64(1, "D")),
        (DAY.astype("M8[ns]"), datetime.date(9999, 1, 1)),
        (np.array(["abc"]), "too long"),
        (np.array([1]), np.nan),
    ],
)
def test_a_fill_value_is_never_cut(values, fill_value):
    with pytest.raises(fastseg.InvalidArgumentError, match="cannot be held by dtype"):
        fastseg.Segments.from_ids([0, -1]).broadcast(values, fill_value=fill_value)


def test_objects_are_broadcast_from_no_segments():
    groups = fastseg.Segments.from_keys(np.array([None, None]))
    assert groups.broadcast(groups.keys[0], fill_value=None).tolist() == [None, None]

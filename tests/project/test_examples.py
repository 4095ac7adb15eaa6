"""The NumPy examples run, and print what is true."""

import functools
import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.cpu_only

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_flights(capsys, monkeypatch):
    monkeypatch.setattr(pd, "read_csv", functools.cache(pd.read_csv))  # the check reads it too
    example = runpy.run_path(str(EXAMPLES / "flights.py"), run_name="__main__")
    printed = capsys.readouterr().out
    words = " ".join(printed.split())
    flights = example["load_flights"]()

    assert "336,776 flights" in words
    carriers = flights.groupby("carrier").arr_delay.agg(["size", "mean", "max"])
    for carrier, size, mean, worst in carriers.itertuples():
        assert f"{carrier} {size:,} {mean:.1f} {worst:.0f}" in words
    for (month, day), mean in flights.groupby(["month", "day"]).dep_delay.mean().nlargest().items():
        assert f"2013-{month:02}-{day:02} {mean:.0f} minutes" in words
    for airport, size in flights.origin.value_counts().items():
        assert f"{airport} {size:,} flights" in words
    accuracy, baseline = map(float, re.findall(r"([\d.]+)%", printed))
    assert accuracy > baseline + 2

    timetable = flights[["carrier", "flight", "origin", "dest", "month", "day", "hour"]]
    assert len(example["feature_rows"](timetable.head(10))) == 10, "no outcome is a feature"


def test_graph_attention_gradients(capsys):
    runpy.run_path(str(EXAMPLES / "graph_attention.py"), run_name="__main__")
    errors = re.findall(r"within (\S+) of", capsys.readouterr().out)
    assert len(errors) == 3
    assert max(map(float, errors)) < 1e-5


def test_graph_attention_equals_the_dense_formula(rng):
    layer_class = runpy.run_path(str(EXAMPLES / "graph_attention.py"))["GraphAttention"]
    linked = (rng.random((6, 6)) < 0.4) | np.eye(6, dtype=bool)
    features, projection, attention = (rng.normal(size=s) for s in [(6, 4), (4, 2, 3), (2, 2, 3)])
    output, _ = layer_class(*np.nonzero(linked), 6)(features, projection, attention)

    hidden = np.tensordot(features, projection, 1)
    scores = (hidden * attention[0]).sum(-1)[:, None] + (hidden * attention[1]).sum(-1)
    weights = np.exp(np.maximum(scores, 0.2 * scores)) * linked[..., None]
    expected = np.einsum("sth,shw->thw", weights / weights.sum(0), hidden)
    np.testing.assert_allclose(output, expected, rtol=1e-10, atol=1e-12)

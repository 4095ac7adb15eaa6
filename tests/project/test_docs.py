"""The code in the manual, the README and the docstrings does what it shows."""

import doctest
import inspect
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastseg

ROOT = Path(__file__).parents[2]
MARKS = {
    "gpu.md": pytest.mark.device_only,
    "from-tensorflow.md": [pytest.mark.cpu_only, pytest.mark.frameworks],
}
PAGES = [
    pytest.param(
        page,
        id=page.name,
        marks=MARKS.get(page.name, pytest.mark.cpu_only),
    )
    for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
    if ">>>" in page.read_text(encoding="utf-8")
]
NAMES = [name for name in fastseg.__all__ if name != "__version__"]
DOCUMENTED = {name: getattr(fastseg, name) for name in NAMES} | {
    f"Segments.{name}": method
    for name, method in inspect.getmembers(fastseg.Segments, callable)
    if not name.startswith("_")
}


def run_examples(text, name, /, **names):
    names |= {"fastseg": fastseg, "np": np}
    test = doctest.DocTestParser().get_doctest(text, names, name, name, 0)
    assert test.examples, f"{name} has no example"
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    # torch.compile looks at the globals again when the process ends.
    if runner.run(test, out=report.append, clear_globs=False).failed:
        pytest.fail("".join(report), pytrace=False)


def read_page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


@pytest.fixture(autouse=True)
def _undo_settings(set_threads):
    """An example may set the number of threads."""


@pytest.mark.parametrize("page", PAGES)
def test_page(page):
    # A blank line in place of each fence ends the expected output, and keeps the line numbers.
    run_examples(re.sub(r"(?m)^ *```.*$", "", page.read_text(encoding="utf-8")), str(page))


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", DOCUMENTED)
def test_docstring(name):
    run_examples(inspect.getdoc(DOCUMENTED[name]), name)


@pytest.mark.cpu_only
def test_api_reference_lists_every_public_name():
    listed = re.findall(r"::: fastseg\.(?!torch)(\w+)", read_page("api.md"))
    assert sorted(listed) == sorted(NAMES)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("theirs", "ours"), re.findall(r"(?m)^\| `(by.+)` \| `(.+)` \|$", read_page("from-pandas.md"))
)
@pytest.mark.parametrize("dtype", ["float64", "int64"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # pandas' covariance of one pair
def test_pandas_table(theirs, ours, dtype, rng):
    frame = pd.DataFrame(index=rng.permutation(60))
    frame["a"], frame["b"] = rng.choice(["p", "q", "r"], 60), rng.integers(0, 6, 60)
    frame["y"], frame["flag"] = rng.normal(size=60), rng.random(60) < 0.5
    frame["x"] = frame.y.mask((rng.random(60) < 0.2) | (frame.b == 0))
    if dtype == "int64":
        frame["x"] = rng.integers(-9, 9, 60)
    names = {"np": np, "pd": pd, "frame": frame, "x": frame.x, "by": frame.groupby(["a", "b"])}
    names["groups"] = fastseg.Segments.from_keys(frame.a, frame.b)
    found, expected = (pd.DataFrame(np.atleast_1d(eval(code, names))) for code in (ours, theirs))
    pd.testing.assert_frame_equal(found, expected, rtol=1e-12)

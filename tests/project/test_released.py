"""What users stored with a release still loads, and what they wrote against it still runs."""

import json
import pickle
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

import fastseg
from tests.support import released_samples as samples

pytestmark = pytest.mark.cpu_only

RELEASES = sorted(each for each in (Path(__file__).parents[1] / "data").iterdir() if each.is_dir())


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def stored(release):
    return pickle.loads((release / "objects.pickle").read_bytes())


def record(release, name):
    return json.loads((release / f"{name}.json").read_text())


def test_pickled_segments(release, stored):
    found = {name: samples.describe_segments(each) for name, each in stored["segments"].items()}
    assert found == record(release, "segments")


def test_pickled_functions_and_classes(release, stored):
    current = samples.public_functions()
    assert stored["functions"] == {name: current[name] for name in record(release, "signatures")}
    assert stored["bound method"](samples.DATA).tolist() == [20, 0, 9, 0]
    assert stored["classes"] == [fastseg.Segments, fastseg.InvalidArgumentError]
    assert type(stored["error"]) is fastseg.InvalidArgumentError
    assert str(stored["error"]) == "a bad id"


def test_signatures_only_gain_optional_keywords(release):
    current = samples.public_functions()
    for name, released in record(release, "signatures").items():
        parameters = samples.parameters_of(current[name])
        assert set(released) <= set(parameters), name
        added = [each for each in parameters if each not in released]
        assert all(each.startswith("KEYWORD_ONLY") and "=" in each for each in added), name
        positional = [each for each in released if each.startswith("POSITIONAL")]
        assert parameters[: len(positional)] == positional, name


def test_columns_give_the_released_dtypes(release):
    columns = samples.example_columns()
    for name, released in record(release, "dtypes").items():
        if re.fullmatch(r"(polars .*Int(8|16)|chunked .*<values=int.*), with a null", name):
            # Corrections: integers beside a null gave float32 here, or lost the null.
            released |= dict.fromkeys(["max", "segment_sum", "sum", "mean", "partition"], "float64")
        assert released.items() <= samples.dtypes_from(columns[name]).items(), name


def test_an_exported_program_gives_the_same_values_and_gradient(release):
    fastseg.reduce_sum(torch.ones(1))  # this registers the operators
    program = torch.export.load(release / "program.pt2").module()
    released = record(release, "program")
    for run in (program, torch.compile(program, fullgraph=True, backend="aot_eager")):
        found = samples.values_and_gradient(run, *released["inputs"])
        for each, expected in zip(found, released["outputs"], strict=True):
            np.testing.assert_allclose(each, expected, rtol=1e-12, atol=1e-14)


def test_the_samples_hold_no_path(release):
    with zipfile.ZipFile(release / "program.pt2") as archive:
        contents = [archive.read(name) for name in archive.namelist()]
    contents += [path.read_bytes() for path in release.iterdir()]
    assert not any(b".py" in each for each in contents)

"""The public names of `fastseg.torch`: their examples, pickles and places in the manual."""

import inspect
import pickle

import pytest
import torch

import fastseg.torch
from fastseg.torch import geometric, scatter
from tests.project.test_docs import read_page, run_examples

pytestmark = pytest.mark.cpu_only


@pytest.mark.parametrize(
    ("module", "name"),
    [(module, name) for module in (fastseg.torch, geometric, scatter) for name in module.__all__],
)
def test_a_drop_in(module, name):
    thing = getattr(module, name)
    run_examples(thing.__doc__, name, torch=torch, **{name: thing})
    assert inspect.signature(thing).parameters
    assert thing.__module__ == module.__name__
    assert pickle.loads(pickle.dumps(thing)) is thing
    assert f"::: {module.__name__}\n" in read_page("api.md")

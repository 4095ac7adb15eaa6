"""The adapters serve an operation that they have never seen, from its record alone.

This one is private, and has a string option, two arrays of data and two outputs of mixed dtypes.
"""

from __future__ import annotations

import dask.array as da
import jax
import numpy as np
import pytest
import torch
from torch.autograd import gradcheck

import fastseg
from fastseg._dispatch import operation
from fastseg._inputs.devices import CPU
from fastseg._plans.call import Call, Layout, with_rows
from fastseg._plans.grouped import GroupedCall
from fastseg._plans.grouping import Grouping
from fastseg._registry import Traits

pytestmark = pytest.mark.cpu_only


class Pick(GroupedCall):
    """For each column, the value of x in the row where y is least or greatest, and that row."""

    def __init__(self, x, y, method, out):
        super().__init__(x, Grouping(CPU, len(x)), 0, 1, paired=False)
        self.others, self.method, self.out = (y,), method, out

    def rows(self):
        return {"least": np.argmin, "greatest": np.argmax}[self.method](*self.others, 0)[None]

    def result(self):
        found = np.take_along_axis(self.data, self.rows(), 0), self.rows()[:, None]
        return (self.out and tuple(map(self.deliver, found, self.out))) or found

    def inputs(self):
        return {"x": self.data}

    def gradients(self, names, cotangent):
        gradient = np.zeros_like(self.data)
        np.put_along_axis(gradient, self.rows(), cotangent, 0)
        return {"x": gradient}


def layouts(arguments):
    x = arguments["x"]
    shape = with_rows(x.shape, 0, 1, 1)
    return [Layout(shape, x.dtype), Layout((1, *shape), np.dtype(np.int64))]


TRAITS = Traits(
    family="test", kinds="f", outputs=layouts, data=("x", "y"), pack=tuple, differentiable=("x",)
)


@operation(TRAITS)
def _pick(x, y, *, method="least", out=None) -> Call[tuple]:
    return Pick(x, y, method, out)


X = np.array([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
Y = np.array([[0.0, 9.0], [7.0, 1.0], [2.0, 3.0]])
EXPECTED = [[[3, 2]], [[[1, 0]]]]


def as_lists(outputs):
    assert type(outputs) is tuple
    return [each.tolist() for each in outputs]


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_only_the_float_output_takes_a_cotangent(convert):
    result, pullback = fastseg.vjp(_pick, convert(X), Y, method="greatest")
    assert as_lists(result) == EXPECTED
    assert pullback([[10.0, 20.0]]).tolist() == [[0, 20], [10, 0], [0, 0]]


@pytest.mark.parametrize("is_compiled", [False, True])
def test_torch(is_compiled):
    def pick(x, y):
        return _pick(x, y, method="greatest")

    run = torch.compile(pick, fullgraph=True, backend="aot_eager") if is_compiled else pick
    x, y = torch.tensor(X, requires_grad=True), torch.tensor(Y)
    values, rows = run(x, y)
    assert as_lists((values, rows)) == EXPECTED
    assert (values.requires_grad, rows.dtype) == (True, torch.int64)
    assert gradcheck(lambda x: run(x, y)[0], x)


def test_out_is_a_pair_of_tensors():
    out = torch.empty(1, 2, dtype=torch.float64), torch.empty(1, 1, 2, dtype=torch.int64)
    assert _pick(X, torch.tensor(Y), method="greatest", out=out) is out
    assert as_lists(out) == EXPECTED


def test_jax():
    def pick(x, y):
        values, rows = _pick(x, y, method="greatest")
        return values.sum(), (values, rows)

    gradient, result = jax.jit(jax.grad(pick, has_aux=True))(X, Y)
    assert as_lists(result) == EXPECTED
    assert gradient.tolist() == [[0, 1], [1, 0], [0, 0]]


def test_dask():
    lazy = _pick(da.from_array(X, (3, 1)), Y, method="greatest")
    assert [(each.shape, each.dtype) for each in lazy] == [((1, 2), "f8"), ((1, 1, 2), "i8")]
    assert as_lists(da.compute(*lazy)) == EXPECTED


def test_a_name_is_registered_once():
    with pytest.raises(ValueError, match="_pick is already registered"):
        operation(TRAITS)(_pick.__wrapped__)


@pytest.mark.parametrize("request_text", ["99, 'reduce_sum', [], {}", "2, 'unheard_of', [], {}"])
def test_a_program_from_a_later_release_says_to_upgrade(request_text):
    fastseg.reduce_sum(torch.ones(1))  # this registers the operators
    with pytest.raises(fastseg.InvalidArgumentError, match="upgrade fastseg"):
        torch.ops.fastseg.result(request_text, [torch.ones(1)], [], None)

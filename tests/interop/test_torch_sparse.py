"""`sparse_gradient=True` gives torch a sparse tensor of the rows that were gathered."""

import pytest
import torch
from torch.autograd import grad

import fastseg
from fastseg import Segments
from tests.support import operations
from tests.support.torch_calls import CALLS, assert_same, call, leaves, tensors

pytestmark = pytest.mark.cpu_only

SPARSE = [
    name
    for name in CALLS
    if operations.takes(name.rpartition(".")[2], "sparse_gradient") and "plain." not in name
]
INDICES, OFFSETS = torch.tensor([7, 2, 7, 4]), torch.tensor([0, 3, 3, 4])


def table(rows=9):
    return torch.nn.Parameter(torch.arange(rows * 2.0).reshape(rows, 2) / 8)


def bags(data, indices=INDICES, weights=None, sparse=True):
    segments = Segments.from_offsets(OFFSETS, indices=indices)
    return segments.sum(data, weights=weights, sparse_gradient=sparse)


@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
@pytest.mark.parametrize("name", SPARSE)
def test_it_is_the_dense_gradient_coalesced(name, dtype, rng):
    function, arguments = call(name, rng, dtype)
    given = tensors(arguments, requires_grad=True)
    dense, sparse = (function(**given, sparse_gradient=each) for each in (False, True))
    cotangent = torch.tensor(rng.normal(size=dense.shape)).to(dense.dtype)
    expected = grad(dense, leaves(given), cotangent)
    found = grad(sparse, leaves(given), cotangent)
    assert found[0].is_coalesced()
    torch.testing.assert_close((found[0].to_dense(), *found[1:]), expected)

    rows, values = fastseg.vjp(function, **given, sparse_gradient=True)[1](cotangent)
    assert_same((rows, values), (found[0].indices()[0], found[0].values()))
    assert rows.tolist() == sorted(set(rows.tolist()))


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.SparseAdam, torch.optim.Adagrad])
def test_an_optimizer_steps_as_with_embedding_bag(kind):
    def theirs(data):
        return torch.nn.functional.embedding_bag(
            INDICES, data, OFFSETS[:-1], mode="sum", sparse=True
        )

    tables = [table(), table()]
    for data, layer in zip(tables, (bags, theirs), strict=True):
        optimizer = kind([data], lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            layer(data).square().sum().backward()
            with torch.sparse.check_sparse_tensor_invariants():
                optimizer.step()
    torch.testing.assert_close(*tables)
    assert not tables[0].equal(table())


def test_nothing_of_the_size_of_the_table_is_made():
    data = torch.ones(1, 2, requires_grad=True).expand(2**40, 2)
    weights = torch.ones(4, requires_grad=True)
    for inputs in ([data], [data, weights]):
        result = bags(data, INDICES * 2**37, *inputs[1:])
        gradient = grad(result.sum(), inputs)[0]
        assert (gradient.indices() // 2**37).tolist() == [[2, 4, 7]]
        assert gradient.values()[:, 0].tolist() == [1, 1, 2]


@pytest.mark.parametrize(
    "backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.frameworks)]
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_compiled(backend, dynamic):
    def loss(data, indices, weights):
        return bags(data, indices, weights).sin().sum()

    torch.compiler.reset()
    traced = torch.compile(loss, fullgraph=True, backend=backend, dynamic=dynamic)
    data, weights = table(), torch.arange(4.0, requires_grad=True)
    for indices in (INDICES, INDICES // 4):
        found, expected = (grad(f(data, indices, weights), [data, weights]) for f in (traced, loss))
        assert found[0].is_sparse
        torch.testing.assert_close(found, expected)


@pytest.mark.filterwarnings("ignore:`torch.jit")
@pytest.mark.parametrize("method", ["sum", "mean"])
def test_higher_derivatives_and_transforms_are_those_of_the_dense_gradient(method):
    def derivatives(sparse):
        def loss(data, weights):
            reduce = getattr(Segments.from_offsets(OFFSETS, indices=INDICES), method)
            return reduce(data, weights=weights, fill_value=0, sparse_gradient=sparse).sin().sum()

        inputs = table(), torch.arange(1.0, 5, requires_grad=True)
        first = grad(loss(*inputs), inputs, create_graph=True)
        second = grad(sum(each.to_dense().square().sum() for each in first), inputs)
        transformed = torch.func.grad(loss)(*inputs)
        assert first[0].is_sparse == transformed.is_sparse == sparse
        return (
            [each.to_dense() for each in (*second, transformed)],
            torch.func.hessian(loss, (0, 1))(*inputs),
            torch.func.jacrev(loss)(*inputs),
            torch.func.jvp(loss, inputs, inputs),
        )

    torch.testing.assert_close(derivatives(True), derivatives(False))

"""Every operation under JAX's `jit`, `grad` and `vmap`, against its own NumPy results."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.test_util import check_grads

import fastseg
from fastseg import InvalidArgumentError, Segments
from tests.support.torch_calls import CALLS, DIFFERENTIABLE, as_list, call, traits_of

pytestmark = pytest.mark.cpu_only

IDS = np.array([2, 0, -1, 2], np.int32)
GROUPS = Segments.from_ids(IDS, 3)
DATA = np.array([1, 2, 4, 8], np.float32)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


def is_inexact(array):
    return jnp.issubdtype(array.dtype, jnp.inexact)


def assert_same(found, expected):
    """JAX arrays with the values of NumPy ones, in the dtypes that JAX gives those."""
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for each, right in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        right = jnp.asarray(right)
        assert isinstance(each, jax.Array)
        assert (each.shape, each.dtype) == (right.shape, right.dtype)
        np.testing.assert_array_equal(np.asarray(each, complex), np.asarray(right, complex))


class Case:
    """A call as a function of all the arrays that can be traced."""

    def __init__(self, name, rng, dtype):
        self.function, self.arguments = call(name, rng, dtype)
        traits = traits_of(name)
        # The ids of a partition or a stitch decide its sizes.
        ids = () if traits.family in ("partition", "stitch") else traits.ids
        keys = [key for key in (*traits.data, *traits.weights, *ids) if key in self.arguments]
        self.arrays = jax.tree.map(
            lambda each: np.asarray(jnp.asarray(each)), {key: self.arguments[key] for key in keys}
        )
        self.wrt = tuple(
            key
            for key in traits.differentiable
            if key in keys and all(map(is_inexact, as_list(self.arrays[key])))
        )

    def by_jax(self, arrays):
        """The result, and the gradients with that as the cotangent."""

        def run(varied):
            result = self.function(**self.arguments | arrays | varied)
            return [each for each in as_list(result) if is_inexact(each)], result

        varied = {key: arrays[key] for key in self.wrt}
        if not varied:
            return run({})[1], {}
        outputs, pullback, result = jax.vjp(run, varied, has_aux=True)
        return result, pullback(outputs)[0]

    def by_numpy(self, arrays):
        arguments = self.arguments | arrays
        if not self.wrt:
            return self.function(**arguments), {}
        result, pullback = fastseg.vjp(self.function, **arguments, wrt=self.wrt)
        cotangents = [np.conj(each) for each in as_list(result) if is_inexact(each)]
        gradients = pullback(cotangents if isinstance(result, list) else cotangents[0])
        return result, jax.tree.map(np.conj, dict(zip(self.wrt, gradients, strict=True)))


def taking(kind, names=CALLS):
    return [name for name in names if kind in traits_of(name).kinds]


def one_of_each_kind():
    """A call for each way in which records differ, since each compilation takes a while."""
    found = {}
    for name in taking("f"):
        traits = traits_of(name)
        way = name.rpartition(".")[0]
        found[way, traits.family, traits.pack, traits.differentiable, traits.linear_in] = name
    return list(found.values())


def assert_jitted(name, rng, dtype):
    case = Case(name, rng, dtype)
    assert_same(jax.jit(case.by_jax)(case.arrays), case.by_numpy(case.arrays))


@pytest.mark.parametrize("name", taking("f"))
def test_jit_and_gradients(name, rng):
    assert_jitted(name, rng, "float32")


@pytest.mark.parametrize("name", [name for name in taking("i") if name.startswith("plain.")])
def test_integers_give_32_bits(name, rng):
    assert_jitted(name, rng, "int32")


@pytest.mark.parametrize("name", one_of_each_kind())
def test_vmap_in_bfloat16(name, rng):
    case = Case(name, rng, "bfloat16")
    examples = [case.arrays, Case(name, rng, "bfloat16").arrays]
    batch, expected = (
        jax.tree.map(lambda *each: np.stack(each), *trees)
        for trees in (examples, map(case.by_numpy, examples))
    )
    assert_same(jax.jit(jax.vmap(case.by_jax))(batch), expected)


@pytest.mark.parametrize("name", taking("c", DIFFERENTIABLE))
@pytest.mark.usefixtures("x64")
def test_complex_gradients_without_jit(name, rng):
    case = Case(name, rng, "complex128")
    assert_same(case.by_jax(case.arrays), case.by_numpy(case.arrays))


@pytest.mark.parametrize("method", ["sum", "prod", "var"])
@pytest.mark.usefixtures("x64")
def test_complex_gradients_match_finite_differences(method):
    data = np.array([1 + 2j, 3 - 1j, 5j, 0.5 - 1j])
    function = jax.jit(lambda x: getattr(GROUPS, method)(x, fill_value=0))
    check_grads(function, (data,), 1, modes=["rev"])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: GROUPS.sum(x, weights=w.real),
        lambda x, w: GROUPS.dot(w[:3, None], x[:, None]),
        lambda x, w: GROUPS.broadcast(GROUPS.mean(x * w, fill_value=3), fill_value=2),
        lambda x, w: fastseg.unsorted_segment_sum(x * w, jnp.asarray(IDS), 3),
        lambda x, w: fastseg.dynamic_stitch([[2, 0], [1, 2], [4]], [x[:2], w[:2], np.array([1j])]),
    ],
)
@pytest.mark.usefixtures("x64")
def test_second_derivatives_of_linear_calls(function, rng):
    operands = tuple(rng.standard_normal((2, 4)) + 1j * rng.standard_normal((2, 4)))
    check_grads(jax.jit(function), operands, 2, modes=["rev"])


def test_other_second_derivatives_are_refused():
    slope = jax.grad(lambda x: GROUPS.softmax(x)[0])
    with pytest.raises(NotImplementedError, match="softmax has no second derivative in data"):
        jax.grad(lambda x: slope(x)[0])(DATA)


def test_compositions():
    def loss(data, ids):
        return (fastseg.unsorted_segment_max(data, ids, 3)[2] - 1) ** 2

    batch, ids = np.stack([DATA, DATA[::-1]]), np.stack([IDS, np.roll(IDS, 1)])
    expected = np.array([[0, 0, 0, 14], [14, 0, 0, 0]], np.float32)
    assert_same(jax.vmap(jax.grad(loss))(batch, ids), expected)
    assert_same(jax.grad(lambda x: jax.vmap(jax.jit(loss))(x, ids).sum())(batch), expected)
    assert_same(jax.vmap(jax.grad(jax.checkpoint(loss)), (1, 0))(batch.T, ids), expected)
    assert_same(
        jax.vmap(jax.vmap(loss, (None, 0)), (0, None))(batch, ids),
        np.array([[49, 1], [49, 49]], np.float32),
    )
    scanned = jax.grad(lambda x: jax.lax.map(lambda pair: loss(*pair), (x, ids)).sum())
    assert_same(scanned(batch), expected)
    assert_same(jax.jacrev(GROUPS.sum)(DATA), (np.arange(3)[:, None] == IDS).astype(np.float32))


@pytest.mark.usefixtures("x64")
def test_x64():
    found = jax.jit(lambda x: (GROUPS.mean(x), GROUPS.argmax(x)))(DATA.astype(int))
    assert [each.dtype for each in found] == ["float64", "int64"]
    assert [each.tolist()[::2] for each in found] == [[2, 4.5], [1, 3]]


def test_concrete_arrays_still_give_numpy():
    data, ids = jnp.asarray(DATA), jnp.asarray(IDS)
    assert type(fastseg.unsorted_segment_sum(data, ids, 3)) is np.ndarray
    assert type(Segments.from_ids(ids).sum(data)) is np.ndarray
    inside = jax.jit(lambda x: x + Segments.from_ids(ids).sum(data))
    assert inside(1).tolist() == [3, 1, 10]


def test_constants_of_any_kind_beside_a_tracer():
    ids = pd.array([2, 0, None, 2], "Int64")
    for each in (ids, IDS.tolist(), jnp.asarray(IDS), IDS.astype("i1")[::-1].copy()[::-1]):
        total = jax.jit(lambda x, ids=each: fastseg.unsorted_segment_sum(x, ids, 3))
        assert total(DATA).tolist() == [2, 0, 9]
    by_weights = jax.jit(jax.grad(lambda w: GROUPS.sum(DATA.tolist(), weights=w).sum()))
    assert_same(by_weights(DATA), DATA * (IDS >= 0))
    assert jax.jit(lambda x: fastseg.reduce_sum([x, 2, x]))(1.5) == 5


def test_a_constant_is_read_when_the_call_is_traced():
    ids = IDS.copy()
    total = jax.jit(lambda x: fastseg.unsorted_segment_sum(x, ids, 3))
    total(DATA)
    ids[:] = 1
    assert total(DATA).tolist() == [2, 0, 9]


def test_concrete_ids_decide_sizes():
    assert jax.jit(lambda x: fastseg.segment_sum(x, [0, 0, 1, 3]))(DATA).tolist() == [3, 4, 0, 8]
    gathered = jax.jit(lambda x, rows: fastseg.sparse_segment_sum(x, rows, [0, 2]))
    assert gathered(DATA[:, None], np.array([3, 1])).tolist() == [[8], [0], [2]]
    stitched = jax.jit(lambda x: fastseg.dynamic_stitch([[], [4, 0, 1, 2]], [[], x]))
    assert stitched(DATA).tolist() == [2, 4, 8, 0, 1]


def test_float_options_may_be_traced():
    median = jax.jit(lambda q, fill: GROUPS.quantile(DATA, q, fill_value=fill))
    assert median(np.array([0.5, 1.0]), 7.0).tolist() == [[2, 7, 4.5], [2, 7, 8]]
    with pytest.raises(InvalidArgumentError, match="'q' is not a differentiable argument"):
        jax.grad(lambda q: GROUPS.quantile(DATA, q)[0])(0.5)


@pytest.mark.parametrize("shape", [(0, 3), (4, 0)])
def test_empty_arrays(shape):
    data, ids = np.ones(shape, np.float32), np.zeros(shape[0], np.int32)
    mean = jax.value_and_grad(lambda x, ids: fastseg.unsorted_segment_mean(x, ids, 2).sum())
    assert_same(jax.jit(mean)(data, ids), (np.float32(0), data))
    assert jax.vmap(GROUPS.sum)(np.ones((0, 4))).shape == (0, 3)


def test_large_results(rng):
    data = rng.standard_normal((100_003, 3), np.float32)
    ids = rng.permutation(len(data))
    result, pullback = jax.vjp(
        jax.jit(lambda x: fastseg.unsorted_segment_sum(x, ids, len(ids))), data
    )
    assert_same((result, *pullback(result)), (data[np.argsort(ids)], data))


def test_results_without_gradients_are_constants():
    def scaled(x):
        return (x * GROUPS.rank(x, fill_value=0)).sum() + GROUPS.argmax(x).sum()

    assert jax.grad(scaled)(DATA).tolist() == [1, 1, 0, 2]
    fused = fastseg.sparse_softmax_cross_entropy_with_backprop
    with pytest.raises(TypeError, match="not differentiable"):
        jax.grad(lambda x: fused(labels=1, logits=x)[0])(DATA)


def test_vjp_keeps_its_own_convention():
    data, cotangent = (DATA + 1j).astype("complex64"), np.array([1j, 2, 3 - 1j], "complex64")
    result, pullback = fastseg.vjp(GROUPS.prod, data)
    assert_same(jax.jit(pullback)(cotangent), pullback(cotangent))

    def both(x):
        result, pullback = fastseg.vjp(GROUPS.prod, x)
        return result, pullback(cotangent)

    assert_same(jax.jit(both)(data), (result, pullback(cotangent)))


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x, i: fastseg.segment_sum(x, i), InvalidArgumentError, "pass num_segments"),
        (lambda x, i: fastseg.dynamic_partition(x, i, 2), InvalidArgumentError, "concrete parti"),
        (lambda x, i: fastseg.dynamic_stitch([i], [x]), InvalidArgumentError, "concrete indices"),
        (lambda x, i: fastseg.segment_sum(x, i, i[-1] + 1), TypeError, "num_segments is traced"),
        (lambda x, i: GROUPS.sum(x, axis=i[0]), TypeError, "static_argnames"),
        (lambda x, i: GROUPS.sum(x, out=np.empty(3, "f4")), TypeError, "cannot write to out"),
        (lambda x, i: GROUPS.sum(DATA, out=x[:3]), TypeError, "cannot write to out"),
        (lambda x, i: Segments.from_ids(i, 2), TypeError, "build a Segments outside"),
        (lambda x, i: Segments.from_ids(IDS, i[0]), TypeError, "build a Segments outside"),
        (lambda x, i: Segments.from_ids(IDS, indices=i), TypeError, "build a Segments outside"),
        (lambda x, i: Segments.from_offsets(i), TypeError, "build a Segments outside"),
        (lambda x, i: Segments.from_lengths(i), TypeError, "build a Segments outside"),
        (lambda x, i: Segments.from_keys(x), TypeError, "build a Segments outside"),
        (lambda x, i: GROUPS.sum(x[:3]), InvalidArgumentError, "3 rows .* 4 members"),
        (lambda x, i: fastseg.segment_sum(x, x, 2), TypeError, "must be integers"),
        (lambda x, i: GROUPS.softmax(i * 1j), TypeError, "complex64"),
    ],
)
def test_errors_while_tracing(function, error, message):
    with pytest.raises(error, match=message):
        jax.eval_shape(function, DATA, np.array([0, 0, 1, 1]))


def test_row_sparse_gradients_are_refused():
    def bags(table):
        return fastseg.sparse_segment_sum(table, [3, 1], [0, 0], sparse_gradient=True)[0]

    assert jax.jit(bags)(DATA) == 10
    with pytest.raises(TypeError, match="leave out sparse_gradient"):
        jax.grad(bags)(DATA)


@pytest.mark.parametrize("transform", [jax.jit, jax.grad, lambda f: jax.jit(jax.grad(f))])
def test_bad_ids_are_reported_when_the_call_runs(transform):
    total = transform(lambda x, ids: fastseg.unsorted_segment_sum(x, ids, 3).sum())
    error = InvalidArgumentError if transform is jax.grad else jax.errors.JaxRuntimeError
    with pytest.raises(error, match=r"segment_ids\[1\] = 3 is out of range \[0, 3\)"):
        total(DATA, np.array([0, 3, 1, 1])).block_until_ready()
    assert total(DATA, IDS).sum() > 0


def test_a_sum_does_not_keep_its_data_for_the_gradient():
    _, pullback = jax.vjp(GROUPS.sum, jnp.ones((4, 100)))
    assert sum(each.size for each in jax.tree.leaves(pullback)) < 100

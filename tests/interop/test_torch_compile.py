"""Traced calls: `torch.compile`, `torch.export`, and tensors that have no memory."""

import gc
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import grad
from torch.fx.experimental.proxy_tensor import make_fx

import fastseg
from fastseg import InvalidArgumentError, Segments
from tests.support.torch_calls import (
    CALLS,
    DIFFERENTIABLE,
    as_list,
    assert_same,
    call,
    leaves,
    tensors,
    traits_of,
)

pytestmark = pytest.mark.cpu_only

IDS = torch.tensor([0, 0, 2, 2])
INDUCTOR = pytest.mark.frameworks


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def parameter(rows=4):
    return torch.randn(rows, 3, requires_grad=True)


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def with_gradients(outputs, inputs):
    outputs = as_list(outputs)
    inexact = [each for each in outputs if each.is_floating_point() or each.is_complex()]
    return outputs, grad(inexact, inputs, [each.detach().nan_to_num(1, 1, 1) for each in inexact])


def assert_same_as_eager(function, traced, data, *args):
    found, expected = (with_gradients(each(data, *args), data) for each in (traced, function))
    torch.testing.assert_close(found, expected, equal_nan=True)


class Subclass(torch.Tensor):
    """Takes the operators' path, with no tracer's cost."""


@pytest.mark.parametrize("name", CALLS)
def test_operators_give_the_eager_values_in_the_promised_layout(name, rng):
    for dtype in ["int16", "complex64", "bfloat16"]:
        function, arguments = call(name, rng, dtype)
        given = tensors(arguments, requires_grad=name in DIFFERENTIABLE)
        try:
            expected = as_list(function(**given))
        except TypeError:
            continue
        routed = {
            key: value.as_subclass(Subclass) if torch.is_tensor(value) else value
            for key, value in given.items()
        }
        if traits_of(name).takes_lists:
            routed["data"] = [piece.as_subclass(Subclass) for piece in given["data"]]
        found = as_list(function(**routed))
        assert all(each.is_contiguous() for each in found)
        assert_same(found, expected)
        if inputs := leaves(given):
            assert_same(with_gradients(found, inputs), with_gradients(expected, inputs))
        if traits_of(name).family not in ("partition", "stitch"):  # whose sizes depend on values
            fakes = as_list(function(**tensors(arguments, device="meta")))
            assert [(x.shape, x.dtype) for x in fakes] == [(x.shape, x.dtype) for x in expected]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "weights",
    [
        np.arange(4.0)[::-1],
        np.broadcast_to(2.0, 4),
        np.arange(4, dtype=">f4"),
        np.arange(4, dtype=np.ulonglong),
        np.arange(4).astype("bfloat16"),
    ],
)
def test_operators_take_the_numpy_arrays_that_eager_calls_take(weights):
    def total(x):
        return Segments.from_ids(IDS.numpy()[::-1]).sum(x, weights=weights)

    data = torch.arange(4.0)
    assert_same(total(data.as_subclass(Subclass)), total(data))
    assert_same(make_fx(total)(data)(data), total(data))


def test_operators_refuse_masked_arrays_and_ids_that_have_no_values():
    data = torch.ones(4).as_subclass(Subclass)
    with pytest.raises(TypeError, match="filled"):
        fastseg.segment_sum(data, np.ma.masked_less(IDS.numpy(), 1))
    with pytest.raises(TypeError, match="meta device"):
        fastseg.segment_sum(torch.ones(4), IDS.to("meta"), 3)
    with pytest.raises(InvalidArgumentError, match="Segments that is gone"):
        Segments.from_ids(IDS.to("meta"), 3).sum(torch.ones(4))


def test_every_family_in_one_graph():
    segments = Segments.from_ids([1, 0, 1, -1, 0], 3, indices=[3, 3, 0, 0, 1])
    host_ids = IDS.numpy()

    def model(x):
        return (
            fastseg.segment_max(x, [0, 0, 1, 1], np.int64(3)),
            fastseg.unsorted_segment_mean(x, host_ids, num_segments=3),
            fastseg.sparse_segment_sqrt_n(x, range(4), IDS, 3),
            fastseg.reduce_logsumexp(x, axis=(0,), keepdims=True),
            fastseg.softmax_cross_entropy_with_logits(x[0].exp(), x),
            fastseg.sparse_softmax_cross_entropy_with_logits(IDS, x, label_smoothing=0.1),
            fastseg.sparse_softmax_cross_entropy_with_logits(host_ids, x),
            segments.sum(x, weights=segments.softmax(x), fill_value=float("-inf")),
        )

    assert_same_as_eager(model, compiled(model), parameter())


def order_statistics(x, segments):
    return (
        *segments.topk(x, 2, largest=False, axis=-2),
        segments.quantile(x, (0.25, 1), method="midpoint", skipna=True),
        segments.quantile(x, torch.tensor([0.5])),
        segments.quantile(x, np.linspace(0, 1, 3), fill_value=np.float32(2)),
        segments.shift(segments.cummax(x, fill_value=float("nan")), -1, fill_value=0.5),
        segments.rank(x, method="dense", descending=True) * segments.ffill(x),
        segments.argsort(x),
        segments.corr(x, x.exp()),
    )


@pytest.mark.parametrize("is_argument", [False, True], ids=["built inside", "an argument"])
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=INDUCTOR)])
def test_order_statistics_and_scans_in_one_graph(is_argument, backend):
    def model(x, given):
        return order_statistics(x, given if is_argument else Segments.from_ids(given, 3))

    torch.compiler.reset()
    traced = compiled(model, backend, dynamic=True)
    for ids in (torch.tensor([2, 0, -1, 2, 2]), torch.tensor([1, 0, 1, 1, -1, 0, -1])):
        given = Segments.from_ids(ids, 3) if is_argument else ids
        assert_same_as_eager(model, traced, parameter(len(ids)), given)


class Features(torch.nn.Module):
    def forward(self, x, ids):
        return order_statistics(x, Segments.from_ids(ids, 3))


def test_exported_order_statistics_take_other_ids(tmp_path):
    torch.export.save(torch.export.export(Features(), (parameter(), IDS)), tmp_path / "order.pt2")
    loaded = torch.export.load(tmp_path / "order.pt2").module()
    assert_same_as_eager(Features(), loaded, parameter(), IDS.flip(0) - 1)


def test_sizes_that_depend_on_the_ids():
    def model(x):
        parts = fastseg.dynamic_partition(x, IDS, 3)
        stitched = fastseg.dynamic_stitch([IDS, [], [5]], [x, [], x[:1]])
        return *parts, stitched, fastseg.segment_sum(x, IDS)

    assert_same_as_eager(model, compiled(model), parameter())


def test_new_sizes_and_new_segments_share_a_graph():
    def model(x, ids, count, segments):
        return fastseg.unsorted_segment_max(x, ids, count), segments.softmax(x), segments.sum(x)

    counter = CompileCounterWithBackend("aot_eager")
    traced = compiled(model, counter, dynamic=True)
    for rows, count in [(9, 4), (11, 5), (20, 7)]:
        ids = torch.randint(count, (rows,))
        assert_same_as_eager(
            model, traced, parameter(rows), ids, count, Segments.from_ids(ids, count)
        )
    assert counter.frame_count == 1


def test_a_graph_keeps_its_segments_until_the_backward_pass():
    data, traced = parameter(), compiled(lambda x, segments: segments.sum(x))
    traced(data, Segments.from_ids(IDS))
    result = traced(data, Segments.from_ids([2, -1, 0, 0]))
    gc.collect()
    assert grad(result.sum(), data)[0][:, 0].tolist() == [1, 0, 1, 1]


def copying_saved_tensors():
    """As `save_on_cpu(pin_memory=True)` does, which needs a GPU."""
    return torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda copy: copy)


BUILDERS = {
    "ids": lambda ids: Segments.from_ids(ids, 3),
    "gathered": lambda ids: Segments.from_ids(ids - 1, 3, indices=ids),
    "offsets": lambda ids: Segments.from_offsets(torch.tensor([0, 1, 1, 4]), indices=ids),
    "lengths": lambda ids: Segments.from_lengths(ids),
}


@pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
@pytest.mark.parametrize("is_argument", [False, True], ids=["built inside", "an argument"])
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=INDUCTOR)])
def test_a_segments_outlives_a_hook_that_copies_saved_tensors(build, is_argument, backend):
    def model(x, given):
        return (given if is_argument else build(given)).logsumexp(x).exp()

    torch.compiler.reset()
    data, given = parameter(), lambda: build(IDS) if is_argument else IDS
    with copying_saved_tensors():
        result = compiled(model, backend)(data, given())
    gc.collect()
    expected = grad(model(data, given()).sum(), data)
    for _ in range(2):
        torch.testing.assert_close(grad(result.sum(), data, retain_graph=True), expected)


@pytest.mark.filterwarnings("ignore:`torch.jit")
@pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
def test_jit_trace_replays_with_other_ids(build):
    def model(x, ids):
        return build(ids).sum(x)

    assert_same_as_eager(
        model, torch.jit.trace(model, (parameter(), IDS)), parameter(), IDS.flip(0)
    )


@pytest.mark.filterwarnings("ignore:`torch.jit", "ignore::torch.jit.TracerWarning")
def test_jit_trace_drops_a_null_id_or_names_it():
    nulls, data = pd.array([1, None, 0, 1]), torch.tensor([1.0, 2.0, 4.0, 8.0])
    for model in (
        lambda x: fastseg.unsorted_segment_sum(x, nulls, 2),
        lambda x: Segments.from_ids(nulls, indices=torch.arange(4)).sum(x),
        lambda x: Segments.from_ids(nulls).sum(x),
    ):
        assert torch.jit.trace(model, 0 * data)(data).tolist() == [4, 9]
    for name, model in [
        ("segment_ids", lambda x: fastseg.segment_sum(x, nulls)),
        ("indices", lambda x: fastseg.dynamic_stitch([nulls], [x])),
        ("indices", lambda x: Segments.from_ids(IDS, indices=nulls).sum(x)),
        ("lengths", lambda x: Segments.from_lengths(nulls, indices=IDS).sum(x)),
    ]:
        with pytest.raises(InvalidArgumentError, match=rf"{name}\[1\] is null"):
            torch.jit.trace(model, data)


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_jit_trace_refuses_to_freeze_the_counts():
    with pytest.raises(RuntimeError, match="would freeze `counts`"):
        torch.jit.trace(lambda ids: torch.tensor(fastseg.Segments.from_ids(ids).counts), IDS)


class Bags(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bags = Segments.from_ids([1, -1, 0], indices=[3, 9, 1])

    def forward(self, x):
        return self.bags.sum(x) + Segments.from_lengths([3, 1]).max(x)


def test_an_exported_program_stores_the_segments_that_it_closes_over(tmp_path):
    torch.export.save(torch.export.export(Bags(), (parameter(),)), tmp_path / "bags.pt2")
    gc.collect()
    assert_same_as_eager(Bags(), torch.export.load(tmp_path / "bags.pt2").module(), parameter())


def test_segments_built_in_the_graph():
    def model(x, ids):
        segments = Segments.from_ids(ids)
        bags = Segments.from_offsets(np.array([0, 1, 4]), indices=ids)
        pairs = Segments.from_lengths([2, 2])
        return segments.softmax(x), bags.std(x, ddof=0.5) * bags.num_segments, pairs.cumsum(x)

    assert_same_as_eager(model, compiled(model), parameter(), IDS)


def test_segments_that_leave_the_graph_work_outside_it():
    segments = compiled(lambda ids: Segments.from_ids(ids))(IDS)
    for each in (segments, pickle.loads(pickle.dumps(segments))):
        assert each.num_segments == 3
        assert each.sum(np.ones(4)).tolist() == each.counts.tolist() == [2, 0, 2]


def test_out_and_bad_ids():
    segments = Segments.from_ids(IDS)
    traced = compiled(lambda x, ids, out: segments.sum(fastseg.segment_sum(x, ids, 4), out=out))
    out = torch.empty(3)
    traced(torch.ones(4), IDS, out)
    assert out.tolist() == [2, 0, 2]
    with pytest.raises(InvalidArgumentError, match="not increasing"):
        traced(torch.ones(4), IDS.flip(0), out)


def test_what_cannot_be_traced_runs_between_graphs():
    def step(x):
        groups = Segments.from_keys(IDS)
        peaks = fastseg.segment_max(x + 1, IDS)
        (peaks * 2).sum().backward()
        return groups.sum(x.grad), fastseg.vjp(groups.max, x.grad)[0]

    data, counter = parameter(), CompileCounterWithBackend("aot_eager")
    found = torch.compile(step, backend=counter)(data)
    assert_same(found, step(data.detach().requires_grad_()))
    assert counter.frame_count <= 4, "fastseg's own frames are not compiled"


def test_a_compiled_function_transform_falls_back_to_eager():
    transformed = torch.vmap(torch.func.grad(lambda x: fastseg.segment_max(x, IDS, 3).sum()), 1)
    data = parameter().detach()
    assert_same(torch.compile(transformed, backend="aot_eager")(data), transformed(data))


class Pool(torch.nn.Module):
    def forward(self, x, ids):
        pooled = fastseg.unsorted_segment_sum(Segments.from_ids(ids).softmax(x) * x, ids, 3)
        return fastseg.segment_max(pooled, [0, 1, 1], 2)


def test_export_and_make_fx():
    data = parameter()
    exported = torch.export.export(Pool(), (data, IDS)).module()
    for traced in (exported, make_fx(Pool())(data, IDS)):
        assert_same_as_eager(Pool(), traced, parameter(), IDS.flip(0))


def test_the_operator_passes_opcheck():
    fastseg.reduce_sum(torch.ones(1))
    request = "'segment_max', [('data', None), ('segment_ids', None)], {'num_segments': ...}"
    report = torch.library.opcheck(
        torch.ops.fastseg.result, (request, [parameter(), IDS], [5], None)
    )
    assert set(report.values()) == {"SUCCESS"}


@INDUCTOR
def test_inductor():
    outer = Segments.from_ids(IDS)

    def model(x, ids):
        parts = fastseg.dynamic_partition(x.sin(), ids, 3)
        return Pool()(x.T.T * 2, ids).cos(), outer.mean(x.exp(), fill_value=0), parts[2] + 1

    traced = compiled(model, "inductor")
    for ids in (IDS, IDS.flip(0)):
        assert_same_as_eager(model, traced, parameter(), ids)


@pytest.mark.filterwarnings("ignore:.*should not be instantiated:DeprecationWarning")
def test_a_call_in_the_backward_of_a_users_function():
    ids = torch.tensor([0, 0, 1])

    class Gather(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x[ids]

        @staticmethod
        def backward(ctx, gradient):
            return fastseg.unsorted_segment_sum(gradient, ids, 2)

    x = torch.ones(2, requires_grad=True)
    gather = torch.compile(lambda x: Gather.apply(x), fullgraph=True, backend="aot_eager")
    assert grad(gather(x).sum(), x)[0].tolist() == [2, 1]

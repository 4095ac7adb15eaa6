"""CUDA tensors. These need a GPU and a CUDA build of torch."""

import importlib

import pytest
import torch

import fastseg
from fastseg.torch import cross_entropy, embedding_bag, scatter
from tests.support.torch_calls import CALLS, DIFFERENTIABLE, as_list, call, leaves, tensors

pytestmark = pytest.mark.gpu_only

LAYERS = ["GCNConv", "SAGEConv", "GATConv"]


def gradients(outputs, inputs):
    floats = [each for each in outputs if each.is_floating_point()]
    return torch.autograd.grad(floats, inputs, [torch.ones_like(each) for each in floats])


@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
@pytest.mark.parametrize("name", CALLS)
def test_results_and_gradients_match_the_cpu(name, dtype, rng):
    function, arguments = call(name, rng, dtype)
    runs = []
    for device in ("cuda", "cpu"):
        given = tensors(arguments, name in DIFFERENTIABLE, device)
        outputs = as_list(function(**given))
        if inputs := leaves(given):
            outputs += gradients(outputs, inputs)
        assert {each.device.type for each in outputs} == {device}
        runs.append([each.cpu() for each in outputs])
    tolerance = 0.02 if dtype == "bfloat16" else 1e-10
    torch.testing.assert_close(*runs, rtol=tolerance, atol=tolerance, equal_nan=True)


def drop_in(name):
    """A call of data of 40 x 6, and of 40 ids below 6."""
    if name.endswith("Conv"):
        pytest.importorskip("torch_geometric")
        layer = getattr(importlib.import_module("fastseg.torch.geometric"), name)(6, 3).double()
        return lambda x, ids: layer.to(x.device)(x, torch.stack([ids.flip(0) * 5, ids]))
    return {
        "cross_entropy": lambda x, ids: cross_entropy(x, ids, label_smoothing=0.1, z_loss=0.1),
        "bags": lambda x, ids: embedding_bag(ids.view(8, 5), x, padding_idx=0),
        "sparse bags": lambda x, ids: embedding_bag(ids.view(8, 5), x, sparse=True),
        "scatter_max": lambda x, ids: scatter.scatter_max(x, ids, 0)[0],
        "scatter_softmax": lambda x, ids: scatter.scatter_softmax(x, ids, 0),
    }[name]


@pytest.mark.parametrize(
    "name", ["cross_entropy", "bags", "sparse bags", "scatter_max", "scatter_softmax", *LAYERS]
)
def test_a_drop_in_matches_the_cpu(name, rng):
    function, runs = drop_in(name), []
    data, ids = torch.tensor(rng.normal(size=(40, 6))), torch.tensor(rng.integers(0, 6, 40))
    for device in ("cuda", "cpu"):
        x = data.to(device).requires_grad_()
        result = function(x, ids.to(device))
        (gradient,) = torch.autograd.grad(result.sin().sum(), x)
        runs.append([result.cpu(), gradient.to_dense().cpu()])
    torch.testing.assert_close(*runs)


def test_work_is_ordered_on_the_current_stream():
    segments = fastseg.Segments.from_ids(torch.arange(4096, device="cuda") % 2)
    with torch.cuda.stream(torch.cuda.Stream()):
        for value in range(1, 4):
            data = torch.zeros(4096, device="cuda")
            torch.cuda._sleep(50_000_000)
            assert segments.sum(data.fill_(value)).tolist() == [2048 * value] * 2


def test_ids_of_other_kinds_beside_the_data():
    cupy = importlib.import_module("cupy")
    ids, data = torch.tensor([0, 0, 2]), torch.ones(3, device="cuda")
    for each in (ids, ids.numpy(), cupy.asarray(ids.numpy())):
        assert fastseg.segment_sum(data, each).is_cuda
    assert isinstance(fastseg.segment_sum(cupy.ones(3), ids.cuda()), cupy.ndarray)
    assert fastseg.segment_sum(data.cpu(), ids.cuda()).tolist() == [2, 0, 1]


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_results_and_gradients_come_from_torchs_allocator(name, rng):
    """So `record_stream` can keep them from being reused while another stream reads them."""
    function, arguments = call(name, rng, "float32")
    given = tensors(arguments, True, "cuda")
    outputs = as_list(function(**given))
    outputs += gradients(outputs, leaves(given))
    pools = [(each["address"], each["total_size"]) for each in torch.cuda.memory_snapshot()]
    for output in filter(torch.numel, outputs):
        assert any(0 <= output.data_ptr() - start < size for start, size in pools)


def test_out_may_not_overlap_another_view_of_one_storage():
    memory = torch.ones(8, device="cuda")
    segments = fastseg.Segments.from_ids([0, 0, 1, 1, 1])
    assert segments.sum(memory[1:6], out=memory[6:]).tolist() == [2, 3]
    with pytest.raises(fastseg.InvalidArgumentError, match="overlap"):
        segments.sum(memory[1:6], out=memory[5:7])


def test_views_of_every_kind():
    base = torch.randn(9, 12, device="cuda")
    for view in (
        base[1:, 3:],
        base.T,
        base[::2, 1::5],
        base[4].expand(3, 12),
        base[9:],
        base[2, 3],
    ):
        torch.testing.assert_close(fastseg.reduce_sum(view), view.sum())


def test_a_training_step_is_captured_in_a_graph():
    segments = fastseg.Segments.from_ids(torch.arange(4096, device="cuda") % 2000)
    data = torch.randn(4096, 16, device="cuda", requires_grad=True)

    def step():
        return torch.autograd.grad(segments.max(segments.softmax(data)).square().sum(), data)[0]

    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        gradient = step()
    data.detach().normal_()
    graph.replay()
    assert torch.equal(gradient, step())


def test_a_compiled_function_builds_segments():
    def pool(data, ids):
        return fastseg.Segments.from_ids(ids, 3).mean(data)

    data, ids = torch.randn(9, 2, device="cuda"), torch.arange(9, device="cuda") % 3
    compiled = torch.compile(pool, backend="aot_eager", fullgraph=True)
    assert torch.equal(compiled(data, ids), pool(data, ids))


@pytest.mark.parametrize("ids", [[0, 1, 0, 1], [1, 1, 1, 1]])
def test_a_compiled_partition(ids):
    data, ids = torch.randn(4, 4, device="cuda"), torch.tensor(ids, device="cuda")
    split = torch.compile(lambda x: fastseg.dynamic_partition(x, ids, 2), backend="aot_eager")
    for part, rows in enumerate(split(data)):
        assert torch.equal(rows, data[ids == part])


def test_tensor_ids_may_change_after_a_call_in_cupys_own_stream():
    cupy = importlib.import_module("cupy")
    with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
        ids = torch.arange(2**24, device="cuda") % 2**16
        sums = fastseg.unsorted_segment_sum(cupy.ones((2**24, 5), "float32"), ids, 2**16)
        ids.zero_()
        assert (sums == 2**8).all()


def test_float8_is_refused():
    with pytest.raises(TypeError, match="only on the CPU"):
        fastseg.dynamic_partition(torch.zeros(1, device="cuda").to(torch.float8_e5m2), [0], 1)

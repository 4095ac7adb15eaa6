"""CUDA tensors. These need a GPU and a CUDA build of torch."""

import importlib

import pytest
import torch

import fastseg
from tests.support.torch_calls import CALLS, DIFFERENTIABLE, as_list, call, leaves, tensors

pytestmark = pytest.mark.gpu_only


@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
@pytest.mark.parametrize("name", CALLS)
def test_results_and_gradients_match_the_cpu(name, dtype, rng):
    function, arguments = call(name, rng, dtype)
    runs = []
    for device in ("cuda", "cpu"):
        given = tensors(arguments, name in DIFFERENTIABLE, device)
        outputs = as_list(function(**given))
        if inputs := leaves(given):
            outputs += torch.autograd.grad(outputs, inputs, [torch.ones_like(y) for y in outputs])
        assert {each.device.type for each in outputs} == {device}
        runs.append([each.cpu() for each in outputs])
    tolerance = 0.02 if dtype == "bfloat16" else 1e-10
    torch.testing.assert_close(*runs, rtol=tolerance, atol=tolerance, equal_nan=True)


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

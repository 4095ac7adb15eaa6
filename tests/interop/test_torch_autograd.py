"""Autograd gives the gradients of `vjp`, and says so where it has none."""

import weakref

import numpy as np
import pytest
import torch
from torch.autograd import grad
from torch.utils.checkpoint import checkpoint

import fastseg
from fastseg import InvalidArgumentError, Segments
from tests.support.checks import values_of
from tests.support.torch_calls import (
    DIFFERENTIABLE,
    as_list,
    assert_same,
    call,
    leaves,
    tensors,
)

pytestmark = pytest.mark.cpu_only

IDS = torch.tensor([0, 0, 2])


def parameter(values=(1.0, 2.0, 4.0)):
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_autograd_and_vjp_on_tensors_equal_vjp_in_numpy(name, dtype, rng):
    function, arguments = call(name, rng, dtype)
    given = tensors(arguments, requires_grad=True)
    wrt = tuple(key for key, value in given.items() if leaves({key: value}))
    result, pullback = fastseg.vjp(function, **arguments, wrt=wrt)
    cotangents = [rng.normal(size=each.shape).astype(dtype) for each in as_list(values_of(result))]
    cotangent = cotangents if isinstance(result, list) else cotangents[0]
    expected = tensors(pullback(cotangent))

    found = grad(values_of(function(**given)), leaves(given), tensors(cotangents))
    assert_same(found, [each for gradient in expected for each in as_list(gradient)])
    tensor_result, tensor_pullback = fastseg.vjp(function, **tensors(arguments), wrt=wrt)
    assert_same(tensor_result, tensors(result))
    assert_same(tensor_pullback(tensors(cotangent)), expected)
    assert_same(tensor_pullback(cotangent), expected)


def test_vjp_checks_its_arguments_and_follows_the_kind_of_the_data():
    _, pullback = fastseg.vjp(fastseg.segment_sum, torch.ones(3), IDS)
    assert_same(pullback(torch.tensor([1, 2, 3])), torch.tensor([1.0, 1.0, 3.0]))
    with pytest.raises(InvalidArgumentError, match="result's shape"):
        pullback(torch.ones(2))
    with pytest.raises(TypeError, match="int64"):
        fastseg.vjp(fastseg.segment_sum, IDS, IDS)
    _, pullback = fastseg.vjp(fastseg.segment_sum, np.ones(3), IDS)
    assert repr(pullback(torch.ones(3))) == "array([1., 1., 1.])"


def test_no_gradient_is_dropped_in_silence():
    loss, _ = fastseg.softmax_cross_entropy_with_backprop(
        labels=[[1, 0, 0]], logits=parameter()[None]
    )
    with pytest.raises(TypeError, match="not differentiable"):
        loss.sum().backward()
    with pytest.raises(InvalidArgumentError, match="fill_value"):
        Segments.from_ids(IDS).max(parameter(), fill_value=parameter(0.0)).sum().backward()
    with pytest.raises(TypeError, match="make the data a tensor"):
        Segments.from_ids(IDS).sum(np.ones(3), weights=parameter())
    with pytest.raises(TypeError, match="requires grad"):
        Segments.from_ids(IDS).sum(parameter(), out=torch.empty(3, dtype=torch.float64))
    with pytest.raises(TypeError, match="mode is not differentiable"):
        Segments.from_ids(IDS).mode(parameter()).sum().backward()
    with pytest.raises(InvalidArgumentError, match="wrt='q'"):
        Segments.from_ids(IDS).quantile(parameter(), parameter(0.5)).sum().backward()
    assert not Segments.from_ids(IDS).argmax(parameter()).requires_grad


def test_a_rank_is_a_constant_that_may_weigh_its_own_data():
    def loss(x):
        return (Segments.from_ids(IDS).rank(x) * x).sum()

    data = parameter()
    assert grad(loss(data), data)[0].tolist() == torch.func.grad(loss)(data).tolist() == [1, 2, 1]


def test_weights_of_integer_data_and_skipped_values():
    weights, data = parameter(), parameter([1.0, np.nan, 4.0])
    Segments.from_ids(IDS).sum(torch.tensor([5, 6, 7]), weights=weights).sum().backward()
    Segments.from_ids(IDS).sum(data, skipna=True).sum().backward()
    assert weights.grad.tolist() == [5, 6, 7]
    assert data.grad.tolist() == [1, 0, 1]


@pytest.mark.parametrize("changed", ["data", "segment_ids"])
def test_a_change_to_a_saved_tensor_is_caught(changed):
    arguments = {"data": parameter() * 1, "segment_ids": IDS.clone()}
    result = fastseg.segment_max(**arguments)
    arguments[changed].zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_changes_that_the_gradient_does_not_depend_on_are_allowed():
    data, ids = parameter(), IDS.numpy().copy()
    messages = data * 1
    result = fastseg.segment_mean(messages, ids)
    messages.zero_()
    ids[:] = 1
    result.mul_(2).sum().backward()
    assert data.grad.tolist() == [1, 1, 2]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_parts_can_be_changed_in_place(dtype):
    data = torch.ones(3, dtype=dtype, requires_grad=True)
    fastseg.dynamic_partition(data, IDS, 3)[2].mul_(5).sum().backward()
    assert data.grad.tolist() == [0, 0, 5]


@pytest.mark.parametrize("name", ["segment_sum", "segment_max"])
def test_a_retained_graph_gives_the_same_gradient_whatever_becomes_of_numpy_ids(name):
    data, ids = parameter(), IDS.numpy().copy()
    result = getattr(fastseg, name)(data, ids)[2]
    ids[:] = 2
    for _ in range(2):
        assert grad(result, data, retain_graph=True)[0].tolist() == [0, 0, 1]


def test_a_saved_tensor_may_move_to_shared_memory():
    data = torch.arange(300_000.0, requires_grad=True)
    result = fastseg.reduce_max(data)
    data.share_memory_()
    result.backward()
    assert data.grad.nonzero().tolist() == [[299_999]]


def watched(data):
    """A copy of `data` that autograd follows, and a weak reference to its memory."""
    memory = np.empty(len(data))
    return torch.from_numpy(memory).copy_(data), weakref.ref(memory)


@pytest.mark.parametrize(
    ("method", "is_saved"), [("sum", False), ("cumsum", False), ("softmax", True)]
)
def test_data_is_held_only_while_a_gradient_needs_it(method, is_saved):
    messages, memory = watched(parameter())
    result = getattr(Segments.from_ids(IDS), method)(messages)
    del messages
    assert (memory() is not None) == is_saved
    result.sum().backward()
    assert memory() is None


def test_checkpointing_frees_the_data_and_keeps_the_gradient():
    data, segments, memories = parameter(), Segments.from_ids(IDS), []

    def block(x):
        messages, memory = watched(x)
        memories.append(memory)
        return segments.softmax(messages)[0]

    result = checkpoint(block, data, use_reentrant=False)
    assert memories[0]() is None
    assert_same(grad(result, data), grad(block(data), data))


def test_a_cotangent_of_zeros_that_has_no_memory():
    data = parameter()
    fastseg.segment_sum(data, IDS).sgn().sum().backward()
    assert data.grad.tolist() == [0, 0, 0]


@pytest.mark.parametrize("name", ["segment_sum", "unsorted_segment_sum"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_a_sum_by_ids_has_the_same_derivatives_with_and_without_keywords(name, dtype):
    ids = torch.tensor([0 if name == "segment_sum" else -1, 0, 2, 2])
    data = torch.arange(24, dtype=dtype).reshape(4, 3, 2).requires_grad_()
    batch = torch.arange(48, dtype=dtype).reshape(2, 4, 3, 2)

    def derivatives(result):
        (first,) = grad(result.square().sum(), data, create_graph=True)
        return (
            *grad(result.sum(), data, retain_graph=True),
            *torch.vmap(lambda each: grad(result, data, each, retain_graph=True))(batch),
            *grad(first.square().sum(), data),
            first,
        )

    function = getattr(fastseg, name)
    expected = derivatives(function(data, ids, num_segments=4))
    assert_same(derivatives(function(data, ids, 4)), expected)
    with torch.autograd.graph.save_on_cpu():
        assert_same(derivatives(function(data, ids, 4)), expected)


def test_a_sum_by_ids_lets_go_of_its_data_and_watches_its_ids():
    (messages, memory), ids = watched(parameter()), IDS.clone()
    result = fastseg.unsorted_segment_sum(messages, ids, 3)
    del messages
    assert memory() is None
    ids.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_function_transforms():
    segments = Segments.from_ids(IDS)
    batch = torch.arange(6.0).reshape(2, 3)

    def loss(x):
        return segments.softmax(x)[0]

    assert_same(torch.vmap(segments.sum, 1)(batch.T), segments.sum(batch, axis=1))
    expected = torch.stack([torch.autograd.functional.jacobian(loss, row) for row in batch])
    assert_same(torch.vmap(torch.func.grad(loss))(batch), expected)
    assert_same(torch.func.jacrev(segments.softmax)(batch[0])[0], expected[0])
    _, pullback = torch.func.vjp(loss, batch[0])
    with torch.no_grad():
        assert_same(pullback(torch.tensor(1.0))[0], expected[0])


def test_function_transforms_of_an_empty_batch():
    assert torch.vmap(Segments.from_ids(IDS, 5).max, 1)(torch.ones(3, 0)).shape == (0, 5)
    jacobian = torch.func.jacrev(lambda x: fastseg.unsorted_segment_sum(x, [-1, -1], 0))
    assert jacobian(torch.ones(2)).shape == (0, 2)


def test_segments_built_inside_a_function_transform():
    def energy(x, ids):
        by_key = Segments.from_keys(ids.half())
        return Segments.from_ids(ids + 1).sum(x).square().sum() + by_key.mean(x).sum()

    data = torch.tensor([1.0, 2.0, 4.0])
    assert torch.func.grad(energy)(data, IDS).tolist() == [6.5, 6.5, 9]
    assert torch.func.jacrev(torch.func.grad(energy))(data, IDS)[0].tolist() == [2, 2, 0]
    with pytest.raises(TypeError, match="vmap cannot batch the ids"):
        torch.vmap(energy)(data[None], IDS[None])
    with pytest.raises(TypeError, match="requires grad"):
        torch.func.grad(lambda x: Segments.from_ids(IDS).sum(np.ones(3), weights=x))(data)

"""Every differentiable operation has derivatives of any order, in reverse and in forward mode."""

import math

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad, grad, gradcheck, gradgradcheck
from torch.func import hessian, jacfwd, jacrev, jvp
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import fastseg
from fastseg import InvalidArgumentError, Segments
from fastseg._interop.torch.request import split
from fastseg._registry import OPERATIONS
from tests.support import operations
from tests.support.torch_calls import (
    DIFFERENTIABLE,
    assert_same,
    call,
    leaves,
    over_leaves,
    tensors,
    traits_of,
)

pytestmark = [pytest.mark.cpu_only, pytest.mark.filterwarnings("ignore:`torch.jit")]

IDS = torch.tensor([0, 0, 2])
SKIPPING = [f"skipping.{name}" for name in operations.SKIPPING_WITH_GRADIENT]
CALLS = list(dict.fromkeys([*DIFFERENTIABLE, *SKIPPING]))
REAL_AND_COMPLEX = [
    *[(name, "float64") for name in CALLS],
    *[(name, "complex128") for name in CALLS if "c" in traits_of(name).kinds],
]
WITH_FORMULA = [name for name in CALLS if traits_of(name).formula]
MODES = {"check_forward_ad": True, "fast_mode": True}


def parameter(values=(1.0, 2.0, 4.0)):
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


def differentiable_call(name, rng, dtype="float64"):
    function, arguments = call(name, rng, dtype)
    arguments = tensors(arguments, requires_grad=True)
    of_leaves = over_leaves(function, arguments)

    def finite(*inputs):
        # Differences of a dropped member's log_softmax, or of one member's corr, would be NaN.
        return tuple(y.where(y.isfinite(), 0) for y in of_leaves(*inputs))

    return finite, leaves(arguments)


def test_no_operation_lacks_a_rule():
    for name, operation in OPERATIONS.items():
        traits = operation.traits
        if not traits.differentiable:
            continue
        is_linear = traits.linear_in == traits.differentiable and "skipna" not in operation.defaults
        assert traits.formula or is_linear or traits.family == "test", name


@pytest.mark.parametrize(("name", "dtype"), REAL_AND_COMPLEX)
def test_first_and_second_derivatives_in_both_modes(name, dtype, rng):
    function, inputs = differentiable_call(name, rng, dtype)
    # Only one of several outputs can lack a cotangent.
    options = {"fast_mode": True, "check_undefined_grad": traits_of(name).pack is not None}
    assert gradcheck(function, inputs, check_forward_ad=True, **options)
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, **options)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_every_element_of_the_jacobian(name, rng):
    assert gradcheck(*differentiable_call(name, rng))


@pytest.mark.parametrize("name", CALLS)
def test_torch_func_agrees_with_autograd_to_the_third_order(name, rng):
    function, inputs = differentiable_call(name, rng)
    directions = [torch.tensor(rng.normal(size=each.shape)) for each in inputs]

    def along(t):
        moved = [x.detach() + t * v for x, v in zip(inputs, directions, strict=True)]
        return sum(y.sin().sum() for y in function(*moved))

    t = parameter(0.0)
    expected = [along(t)]
    for _order in range(3):
        expected += grad(expected[-1], t, create_graph=True)
    torch.testing.assert_close(hessian(along)(t), expected[2])
    torch.testing.assert_close(jacfwd(jacfwd(along))(t), expected[2])
    step = 1e-5
    ahead, behind = (parameter(each) for each in (step, -step))
    seconds = [grad(grad(along(x), x, create_graph=True), x)[0] for x in (ahead, behind)]
    torch.testing.assert_close(
        expected[3], (seconds[0] - seconds[1]) / (2 * step), rtol=1e-3, atol=1e-4
    )


@pytest.mark.parametrize(
    ("name", "axis"),
    [
        *[(name, 0) for name in WITH_FORMULA],
        *[(name, -2) for name in WITH_FORMULA if "." in name and not name.startswith("heads")],
    ],
)
def test_a_formula_has_the_kernels_gradients_among_ties_and_zeros(name, axis, rng):
    function, arguments = call(name, rng)
    operation = OPERATIONS[function.__name__]
    for key in operation.traits.data:
        arguments[key] = np.round(2 * arguments[key])
    if axis:
        arguments |= {key: arguments[key].swapaxes(0, 1) for key in operation.traits.data}
        arguments["axis"] = axis
    given = tensors(arguments, requires_grad=True)
    request, operands = split(operation, (function.__self__,) if "." in name else (), given)
    result = over_leaves(function, given)(*leaves(given))[0]
    cotangent = torch.tensor(rng.normal(size=result.shape))
    found = grad(request.by_formula(*operands), leaves(given), cotangent)
    torch.testing.assert_close(found, grad(result, leaves(given), cotangent))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("name", CALLS)
def test_narrow_floats_have_the_tangents_of_wide_ones(name, dtype, rng):
    function, inputs = differentiable_call(name, rng)
    narrow = tuple(each.detach().to(dtype) for each in inputs)
    wide = tuple(each.double() for each in narrow)
    (results, found), (_, expected) = (jvp(function, x, x) for x in (narrow, wide))
    bound = 8 * torch.finfo(dtype).eps
    for result, tangent, exact in zip(results, found, expected, strict=True):
        torch.testing.assert_close(tangent, exact.to(result.dtype), rtol=bound, atol=bound)


def test_hessians_of_a_loss_and_of_a_softmax():
    x, signs = torch.tensor([0.0, math.log(3)]), torch.tensor([[1.0, -1], [-1, 1]])
    for function, factor in [
        (lambda x: fastseg.sparse_softmax_cross_entropy_with_logits(1, x), 3 / 16),
        (lambda x: fastseg.softmax_cross_entropy_with_logits([0, 1], x), 3 / 16),
        (lambda x: Segments.from_lengths([2]).softmax(x)[0], 3 / 32),
    ]:
        torch.testing.assert_close(hessian(function)(x), factor * signs)
        torch.testing.assert_close(torch.autograd.functional.hessian(function, x), factor * signs)


@pytest.mark.parametrize("values", [[2, 0, 5, 3], [0, 0, 5, 3], [0, 2, 0, 0], [0, 0, 0, 0]])
def test_products_are_exact_with_zeros_to_the_fourth_order(values):
    def derivatives(function):
        t = parameter(0.0)
        found = [function(parameter(values) + t * parameter([1, 2, 3, 4])).sum()]
        for _order in range(4):
            found += grad(found[-1], t, create_graph=True)
        return [each.item() for each in found]

    product = derivatives(lambda x: x[0] * x[1] * x[2] * x[3])
    assert derivatives(fastseg.reduce_prod) == product
    assert derivatives(lambda x: fastseg.segment_prod(x, [0, 0, 0, 0])) == product
    assert derivatives(lambda x: Segments.from_lengths([4]).cumprod(x)[3]) == product


def test_minus_infinity_masks_a_member():
    x = torch.tensor([0.0, -math.inf, math.log(3), -math.inf])
    pairs = Segments.from_lengths([3, 1])
    expected = torch.zeros(4, 4)
    expected[::2, ::2] = torch.tensor([[1.0, -1], [-1, 1]]) * 3 / 16
    torch.testing.assert_close(hessian(lambda x: pairs.logsumexp(x).sum())(x), expected)
    torch.testing.assert_close(hessian(lambda x: pairs.softmax(x)[0])(x), expected / 2)


def test_equal_members_have_a_flat_deviation():
    x, weights = torch.full((3,), 0.1).double(), torch.tensor([0.3, 0.7, 0.9]).double()
    whole = Segments.from_lengths([3])
    assert not hessian(lambda x: whole.std(x, weights=weights)[0])(x).any()
    assert not hessian(lambda x: whole.corr(x, weights).nan_to_num()[0])(x).any()
    assert not hessian(fastseg.reduce_euclidean_norm)(0 * x).any()


def test_a_covariance_has_an_exact_tangent_far_from_zero():
    x, y = torch.arange(4.0), torch.tensor([0.0, 1, 1, 1]) + 1e7
    found = jacfwd(lambda x: Segments.from_lengths([4]).cov(x, y, skipna=True)[0])(x)
    assert found.tolist() == [-3 / 16, 1 / 16, 1 / 16, 1 / 16]


def test_second_derivative_leaves_out_an_empty_mean():
    data, segments = parameter(), Segments.from_ids(IDS)
    found = torch.autograd.functional.hessian(lambda x: segments.mean(x)[::2].square().sum(), data)
    assert found.tolist() == [[0.5, 0.5, 0], [0.5, 0.5, 0], [0, 0, 2]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
@pytest.mark.parametrize("name", ["reduce_prod", "reduce_std", "reduce_euclidean_norm"])
def test_a_tangent_is_in_range_where_squares_and_partial_products_are_not(name, dtype):
    x = torch.tensor([1e-30, 1e25, 1e25])
    result, tangent = jvp(getattr(fastseg, name), (x.to(dtype),), (x.to(dtype),))
    assert tangent.isfinite()
    torch.testing.assert_close(tangent, result * (3 if name == "reduce_prod" else 1))


@pytest.mark.parametrize("name", operations.DIFFERENTIABLE)
@pytest.mark.parametrize(("ids", "width"), [([], 2), ([-1, -1], 2), ([0, 1], 0)])
def test_no_members_or_no_columns(name, ids, width):
    segments = Segments.from_ids(ids, 2, indices=[0] * len(ids))
    method = getattr(segments, name)

    def function(x):
        result = method(*[x] * len(traits_of(name).data), **operations.required(name))
        return result[0] if name == "topk" else result

    x = torch.ones(2, width)
    result, tangent = jvp(function, (x,), (x,))
    assert_same(tangent, torch.zeros_like(result))


@pytest.mark.parametrize("shape", [(4, 1), (4, 2, 1), (4, 1, 3)])
@pytest.mark.parametrize("name", operations.WEIGHTED)
def test_weights_that_broadcast(name, shape, rng):
    method = getattr(Segments.from_ids([0, 1, 0, 0], indices=[2, 0, 1, 0]), name)
    inputs = parameter(rng.normal(size=(3, 2, 3))), parameter(1 + rng.random(shape))
    assert gradcheck(lambda x, w: method(x, weights=w), inputs, **MODES)
    assert gradgradcheck(lambda x, w: method(x, weights=w), inputs, fast_mode=True)


def test_no_quantiles():
    x = torch.ones(3)
    assert jvp(lambda x: Segments.from_ids(IDS).quantile(x, []), (x,), (x,))[1].shape == (0, 3)


def test_one_tensor_may_be_two_arguments():
    segments = Segments.from_ids(IDS)
    assert gradgradcheck(lambda x: segments.var(x, weights=x, fill_value=0), parameter())
    assert gradcheck(lambda x: segments.cov(x, x, fill_value=0), parameter(), **MODES)


def test_each_example_of_a_batched_hessian_has_its_own_ids():
    def energy(x, ids):
        return fastseg.unsorted_segment_prod(x, ids, 3).sum()

    x, ids = torch.rand(2, 3), torch.stack([IDS, IDS.flip(0)])
    found = torch.vmap(hessian(energy))(x, ids)
    assert found.nonzero().tolist() == [[0, 0, 1], [0, 1, 0], [1, 1, 2], [1, 2, 1]]


def test_a_pullback_outlives_its_transform():
    first = torch.func.grad(lambda x: Segments.from_ids(IDS).softmax(x)[0])
    x, direction = parameter().detach(), parameter().detach()
    torch.testing.assert_close(torch.func.vjp(first, x)[1](direction)[0], jacrev(first)(x) @ x)


def test_forward_mode_drops_no_tangent_in_silence():
    segments, x = Segments.from_ids(IDS), torch.ones(3)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, x)
        assert forward_ad.unpack_dual(segments.rank(dual)).tangent is None
        assert segments.argmax(dual).tolist() == [0, -1, 2]
        with pytest.raises(TypeError, match="mode is not differentiable"):
            segments.mode(dual)
        with pytest.raises(InvalidArgumentError, match="wrt='q'"):
            segments.quantile(x, dual[0])
        with pytest.raises(TypeError, match="make the data a tensor"):
            segments.sum(np.ones(3), weights=dual)
    with pytest.raises(TypeError, match="make the data a tensor"):
        jvp(lambda w: torch.tensor(segments.sum(np.ones(3), weights=w)), (x,), (x,))


def energy(x):
    return (Segments.from_ids(IDS, 3).softmax(x) * fastseg.segment_max(x, IDS, 3)).square().sum()


def force(x):
    return grad(energy(x), x, create_graph=True)[0]


def test_forward_mode_in_inference_mode_and_in_a_checkpoint():
    def slope(x):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(energy(forward_ad.make_dual(x, x))).tangent

    x = parameter()
    with torch.inference_mode():
        found = jvp(energy, (x.clone(),), (x.clone(),))[1]
    torch.testing.assert_close(found, slope(x))
    checkpointed = checkpoint(slope, x, use_reentrant=False)
    torch.testing.assert_close(grad(checkpointed, x), grad(slope(x), x))


def test_stitched_pieces_that_are_not_tensors_are_constants():
    def stitch(x):
        return fastseg.dynamic_stitch([[0, 1, 2], [], [1, 3]], [x, [], np.ones(2)])

    assert gradcheck(stitch, parameter(), **MODES)
    assert gradgradcheck(stitch, parameter())


def test_derivatives_under_a_dispatch_mode():
    x = parameter()
    expected = grad(force(x)[0], x), jvp(energy, (x,), (x,))
    with FlopCounterMode(display=False):
        found = grad(force(x)[0], x), jvp(energy, (x,), (x,))
    torch.testing.assert_close(found, expected)


def test_forward_mode_in_a_compiled_function():
    def by_duals(x):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(energy(forward_ad.make_dual(x, x))).tangent

    x = parameter().detach()
    for function in (by_duals, lambda x: jvp(energy, (x,), (x,))[1]):
        torch.testing.assert_close(torch.compile(function, backend="aot_eager")(x), function(x))


class Energy(torch.nn.Module):
    def forward(self, x):
        return energy(x)


def test_an_exported_program_has_second_derivatives_and_warns_in_forward_mode():
    x = parameter()
    exported = torch.export.export(Energy(), (x,)).module()
    torch.testing.assert_close(torch.autograd.functional.hessian(exported, x), hessian(energy)(x))
    with forward_ad.dual_level(), pytest.warns(match="drop their tangents"):
        exported(forward_ad.make_dual(x.detach(), x.detach()))

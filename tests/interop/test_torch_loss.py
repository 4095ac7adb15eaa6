"""`fastseg.torch.cross_entropy` and `CrossEntropyLoss`, against torch's."""

import inspect
import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import grad, gradcheck, gradgradcheck
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from fastseg import InvalidArgumentError
from fastseg.torch import CrossEntropyLoss, cross_entropy

pytestmark = pytest.mark.cpu_only

REDUCTIONS = ["mean", "sum", "none"]
INPUTS = {
    "unbatched": lambda: torch.randn(5),
    "matrix": lambda: torch.randn(7, 5),
    "transposed": lambda: torch.randn(5, 7).T,
    "long rows": lambda: torch.randn(4, 1500),
    "one class": lambda: torch.randn(4, 1),
    "images": lambda: torch.randn(2, 5, 3, 7),
    "channels last": lambda: torch.randn(2, 5, 3, 7).to(memory_format=torch.channels_last),
    "cropped": lambda: torch.randn(2, 5, 6, 7)[..., 1:-1, 2:],
    "narrow": lambda: torch.randn(4, 5, 2),
    "shifted tokens": lambda: torch.randn(2, 6, 130)[:, :-1].transpose(1, 2),
    "no rows": lambda: torch.randn(0, 5),
    "no images": lambda: torch.randn(0, 5, 3, 4),
    "no pixels": lambda: torch.randn(2, 5, 0, 4),
}


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def class_axis(logits):
    return min(logits.dim() - 1, 1)


def classes_for(logits, ignore_index=-100):
    axis = class_axis(logits)
    target = torch.randint(logits.shape[axis], logits.shape[:axis] + logits.shape[axis + 1 :])
    target.view(-1)[1::3] = ignore_index
    return target


def weight_for(logits):
    return torch.rand(logits.shape[class_axis(logits)], dtype=logits.dtype) + 0.1


def reference(logits, target, weight=None, reduction="mean", z_loss=0.0, **options):
    loss = F.cross_entropy(logits, target, weight, reduction=reduction, **options)
    if not z_loss:
        return loss
    extra = z_loss * logits.logsumexp(class_axis(logits)).square()
    counts = torch.ones_like(extra)
    if not target.is_floating_point():
        is_counted = target != options.get("ignore_index", -100)
        extra = extra * is_counted
        counts = is_counted * (counts if weight is None else weight[target * is_counted])
    divisor = counts.sum() if reduction == "mean" else 1
    return loss + (extra if reduction == "none" else extra.sum() / divisor)


def with_gradients(function, *tensors, **options):
    """The gradient is also taken in a target of probabilities, and then in its weight."""
    count = 3 if tensors[1].is_floating_point() else 1
    leaves = [each.detach().requires_grad_() for each in tensors[:count] if each is not None]
    loss = function(*leaves, *tensors[len(leaves) :], **options)
    cotangent = torch.linspace(0.5, 2, loss.numel(), dtype=loss.dtype).reshape(loss.shape)
    return loss, grad(loss, leaves, cotangent)


def assert_like_torch(*tensors, function=cross_entropy, **options):
    found, expected = (with_gradients(each, *tensors, **options) for each in (function, reference))
    assert_close(found, expected, equal_nan=True, msg=lambda text: f"{options}: {text}")


@pytest.mark.parametrize("has_probabilities", [False, True])
@pytest.mark.parametrize("name", INPUTS)
def test_every_option(name, has_probabilities):
    logits = INPUTS[name]().double()
    for weight, reduction, smoothing, z_loss, ignored in itertools.product(
        [None, weight_for(logits)], REDUCTIONS, [0.0, 0.2, 1.0], [0.0, 0.3], [-100, 0]
    ):
        if has_probabilities and ignored == 0:
            continue
        target = torch.rand_like(logits) if has_probabilities else classes_for(logits, ignored)
        if reduction == "mean" and (target == ignored).all():
            assert cross_entropy(logits, target, weight, ignore_index=ignored).isnan()
            continue
        options = {"reduction": reduction, "label_smoothing": smoothing, "z_loss": z_loss}
        assert_like_torch(logits, target, weight, ignore_index=ignored, **options)


@pytest.mark.parametrize("name", ["matrix", "images", "long rows", "no rows"])
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_all_rows_ignored(name, reduction):
    logits = INPUTS[name]()
    target = classes_for(logits).fill_(-100)
    for weight, smoothing in itertools.product([None, weight_for(logits)], [0.0, 0.1]):
        options = {"reduction": reduction, "label_smoothing": smoothing}
        loss, (gradient,) = with_gradients(
            cross_entropy, logits, target, weight, z_loss=1, **options
        )
        assert_close(loss, F.cross_entropy(logits, target, weight, **options), equal_nan=True)
        assert_close(gradient, torch.zeros_like(logits))


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_probabilities_of_no_classes(reduction):
    assert_like_torch(torch.ones(2, 0), torch.ones(2, 0), reduction=reduction)


def test_masked_classes():
    logits = torch.tensor([[0.0, -math.inf, 1.0], [2.0, -math.inf, 0.0]])
    assert_like_torch(logits, torch.tensor([0, 1]), reduction="none")
    one_hot = torch.tensor([[1.0, 0.0, 0.0], [0.0, 0.0, 1.0]])
    assert_close(cross_entropy(logits, one_hot), F.cross_entropy(logits, one_hot.argmax(1)))


def test_other_forms_of_target():
    logits = torch.randn(3, 200)
    assert_like_torch(logits, torch.tensor([0, 156, 199], dtype=torch.uint8))
    unbatched = logits[0], torch.tensor([3])
    assert_close(*(each(*unbatched, reduction="none") for each in (cross_entropy, reference)))
    assert_like_torch(logits, torch.rand(3, 200, dtype=torch.float64).float().half())
    assert cross_entropy(logits, torch.rand(3, 200, dtype=torch.float64)).dtype == torch.float64
    target = torch.tensor([5, -100, 7])
    assert_close(cross_entropy(logits, target.int()), F.cross_entropy(logits, target))


@pytest.mark.parametrize(
    ("size_average", "reduce"), list(itertools.product([None, False, True], repeat=2))[1:]
)
def test_legacy_reductions(size_average, reduce):
    logits, target = torch.randn(4, 3), torch.tensor([0, 2, 1, 1])
    options = {"size_average": size_average, "reduce": reduce, "reduction": "sum"}
    with pytest.warns(UserWarning, match="deprecated"):
        expected = F.cross_entropy(logits, target, **options)
    with pytest.warns(UserWarning, match="deprecated"):
        assert_close(cross_entropy(logits, target, **options), expected)
    with pytest.warns(UserWarning, match="deprecated"):
        assert_close(CrossEntropyLoss(**options)(logits, target), expected)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(cross_entropy, F.cross_entropy), (CrossEntropyLoss, torch.nn.CrossEntropyLoss)],
)
def test_signatures(ours, theirs):
    def defaults(function):
        return [(key, each.default) for key, each in inspect.signature(function).parameters.items()]

    assert defaults(ours) == [*defaults(theirs), ("z_loss", 0.0)]


def test_the_module():
    logits = INPUTS["images"]()
    target, weight = classes_for(logits, 1), weight_for(logits)
    options = {"ignore_index": 1, "reduction": "sum", "label_smoothing": 0.1}
    module = CrossEntropyLoss(torch.ones(5), z_loss=0.01, **options)
    module.load_state_dict(torch.nn.CrossEntropyLoss(weight, **options).state_dict())
    assert_close(module(logits, target), reference(logits, target, weight, z_loss=0.01, **options))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"target": torch.tensor([0, 3])}, InvalidArgumentError, r"value of 3 .* \[0, 3\)"),
        ({"target": torch.tensor([-1, 0])}, IndexError, "value of -1"),
        ({"target": torch.tensor([0])}, InvalidArgumentError, r"must have shape \(2,\)"),
        ({"target": torch.ones(2)}, InvalidArgumentError, "holds probabilities"),
        ({"target": torch.ones(2, dtype=torch.bool)}, TypeError, "not torch.bool"),
        ({"target": torch.ones(2, 3), "ignore_index": 0}, InvalidArgumentError, "ignore_index"),
        ({"weight": torch.ones(2)}, RuntimeError, "each of the 3 classes"),
        ({"reduction": "average"}, InvalidArgumentError, "not a valid value"),
        ({"label_smoothing": 1.5}, InvalidArgumentError, "label_smoothing"),
        ({"input": torch.ones(2, 3, dtype=torch.int64)}, TypeError, "int64"),
        ({"input": torch.ones(())}, InvalidArgumentError, "scalar"),
    ],
)
@pytest.mark.parametrize("weight", [None, torch.ones(3)])
def test_errors(change, error, message, weight):
    arguments = {"input": torch.ones(2, 3), "target": torch.tensor([0, 1]), "weight": weight}
    with pytest.raises(error, match=message):
        cross_entropy(**arguments | change)


def test_autocast_keeps_the_digits_of_the_loss():
    logits = torch.tensor([[0, 20, 19.5]], dtype=torch.bfloat16)
    with torch.autocast("cpu"):
        loss = cross_entropy(logits, torch.tensor([0]))
    assert_close(loss, torch.tensor(20.474077), rtol=1e-7, atol=0)
    assert cross_entropy(logits, torch.tensor([0])).dtype == torch.bfloat16


class LargestFloat32(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        for each in result if isinstance(result, list | tuple) else [result]:
            if isinstance(each, torch.Tensor) and each.dtype == torch.float32:
                self.elements = max(self.elements, each.numel())
        return result


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", ["matrix", "long rows", "images", "shifted tokens"])
def test_autocast(name, dtype):
    logits = INPUTS[name]().to(dtype)
    target, weight = classes_for(logits), weight_for(logits.float())
    with torch.autocast("cpu", dtype):
        assert_like_torch(logits, target, weight)
        assert_like_torch(logits, target, label_smoothing=0.1)
        soft = torch.rand(logits.shape).softmax(1)
        assert_close(cross_entropy(logits, soft), F.cross_entropy(logits, soft))
        with LargestFloat32() as largest:
            with_gradients(cross_entropy, logits, target, weight, label_smoothing=0.1, z_loss=0.1)
    assert 0 < largest.elements < logits.numel() / 2


@pytest.mark.parametrize("shape", [(3,), (4, 3), (2, 3, 4)], ids=str)
@pytest.mark.parametrize("has_probabilities", [False, True])
def test_higher_derivatives_and_forward_mode(shape, has_probabilities):
    logits = torch.randn(shape, dtype=torch.float64, requires_grad=True)
    target = torch.rand_like(logits, requires_grad=True) if has_probabilities else None
    inputs = (logits, classes_for(logits) if target is None else target)
    for weight in (None, weight_for(logits)):

        def loss(logits, target, weight=weight):
            return cross_entropy(logits, target, weight, label_smoothing=0.2, z_loss=0.3)

        assert gradcheck(loss, inputs, check_forward_ad=True)
        assert gradgradcheck(loss, inputs)
        recorded = grad(loss(*inputs), logits, create_graph=True)
        assert_close(recorded, grad(loss(*inputs), logits))


def test_hessian():
    hessian = torch.func.hessian(cross_entropy)(torch.tensor([0, math.log(3)]), torch.tensor(1))
    assert_close(hessian, 3 / 16 * torch.tensor([[1.0, -1.0], [-1.0, 1.0]]))


def test_gradients_per_example():
    logits, target = torch.randn(6, 4), torch.randint(4, (6,))
    found, expected = (
        torch.vmap(torch.func.grad(each))(logits, target) for each in (cross_entropy, reference)
    )
    assert_close(found, expected)


@pytest.mark.parametrize(
    "backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.frameworks)]
)
@pytest.mark.parametrize(
    ("name", "has_probabilities", "dynamic"),
    [
        ("matrix", False, True),
        ("images", False, False),
        ("images", True, True),
        ("shifted tokens", False, True),
    ],
)
def test_compiled(backend, name, has_probabilities, dynamic):
    torch.compiler.reset()
    logits = INPUTS[name]()
    target = torch.rand_like(logits) if has_probabilities else classes_for(logits)
    compiled = torch.compile(cross_entropy, fullgraph=True, backend=backend, dynamic=dynamic)
    options = {"label_smoothing": 0.1, "z_loss": 0.01}
    assert_like_torch(logits, target, weight_for(logits), function=compiled, **options)


def test_compiled_module_under_autocast():
    logits, target = torch.randn(4, 9).bfloat16(), torch.tensor([0, 8, -100, 3])
    compiled = torch.compile(CrossEntropyLoss(), fullgraph=True, backend="aot_eager")
    with torch.autocast("cpu"):
        assert_like_torch(logits, target, function=compiled)


def test_exported_and_on_the_meta_device():
    logits = INPUTS["images"]()
    target = classes_for(logits)
    program = torch.export.export(CrossEntropyLoss(), (logits, target)).module()
    assert_close(program(2 * logits, target), F.cross_entropy(2 * logits, target))
    assert cross_entropy(logits.to("meta"), target.to("meta"), reduction="none").shape == (2, 3, 7)


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_a_scripted_or_symbolically_traced_module():
    logits, target = torch.randn(4, 3), torch.tensor([0, 2, 1, 1])
    module = CrossEntropyLoss(torch.rand(3), ignore_index=2, label_smoothing=0.1)
    assert_close(torch.jit.script(module)(logits, target), module(logits, target))
    module.z_loss = 0.1
    assert_close(torch.fx.symbolic_trace(module)(logits, target), module(logits, target))
    with pytest.raises(torch.jit.Error, match="cannot have a z_loss"):
        torch.jit.script(module)(logits, target)

"""`fastseg.torch.embedding_bag` and `EmbeddingBag`, against torch's."""

import inspect
import pickle

import pytest
import torch
from torch import nn
from torch.autograd import grad, gradgradcheck
from torch.nn import functional
from torch.testing import assert_close

import fastseg.torch
from fastseg.torch import EmbeddingBag, embedding_bag

pytestmark = pytest.mark.cpu_only

# With a padding row of 2, the third bag holds only padding.
ROWS = torch.tensor([4, 0, 4, 2, 2, 2, 1, 6, 0, 2, 3, 3])
BOUNDS = torch.tensor([0, 0, 4, 6, 6, 12, 12])
FORMS = {
    "offsets": {"input": ROWS, "offsets": BOUNDS[:-1]},
    "last offset": {"input": ROWS, "offsets": BOUNDS, "include_last_offset": True},
    "int32": {"input": ROWS.int(), "offsets": BOUNDS[:-1].int()},
    "matrix": {"input": ROWS.view(6, 2), "include_last_offset": True},
    "strided": {"input": ROWS.view(3, 4).T},
    "no rows": {"input": ROWS[:0], "offsets": BOUNDS[:2]},
    "no bags": {"input": ROWS[:0].view(0, 3)},
}
OPTIONS = [
    {"mode": "sum"},
    {"mode": "sum", "sparse": True},
    {"mode": "sum", "per_sample_weights": True},
    {"mode": "sum", "per_sample_weights": True, "sparse": True},
    {"mode": "mean"},
    {"mode": "mean", "sparse": True},
    {"mode": "max"},
    {"mode": "max", "max_norm": 2.0},
    {"mode": "mean", "max_norm": 2.5, "norm_type": 1},
]


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def outcome(function, arguments, dtype=torch.double):
    """The result, the table afterwards, and the gradients with their layouts. There are ties."""
    torch.manual_seed(1)
    table = torch.randint(-2, 3, (8, 5)).to(dtype).requires_grad_()
    leaves, arguments = [table], dict(arguments)
    if arguments.get("per_sample_weights"):
        leaves.append(torch.randint(-2, 3, arguments["input"].shape).to(dtype).requires_grad_())
        arguments["per_sample_weights"] = leaves[1]
    result = function(weight=table, **arguments)
    gradients = grad(result, leaves, torch.randint(-2, 3, result.shape).to(dtype))
    return result, table, [(each.to_dense(), each.is_sparse) for each in gradients]


def test_signatures():
    def described(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    assert described(embedding_bag) == described(functional.embedding_bag)
    assert described(EmbeddingBag) == described(nn.EmbeddingBag)
    assert described(EmbeddingBag.forward) == described(nn.EmbeddingBag.forward)


@pytest.mark.parametrize("padding_idx", [None, 2, -8])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("form", FORMS)
def test_against_torch(form, options, padding_idx):
    arguments = FORMS[form] | options | {"padding_idx": padding_idx}
    expected = outcome(functional.embedding_bag, arguments)
    assert_close(outcome(embedding_bag, arguments), expected)
    if "per_sample_weights" not in options:
        assert_close(embedding_bag(weight=expected[1].detach(), **arguments), expected[0])


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16, torch.float])
@pytest.mark.parametrize("options", OPTIONS[:7], ids=str)
def test_dtypes(options, dtype):
    arguments = FORMS["matrix"] | options
    with torch.autocast("cpu"):
        found = outcome(embedding_bag, arguments, dtype)
        assert_close(found, outcome(functional.embedding_bag, arguments, dtype))


@pytest.mark.parametrize("options", [{"mode": "max"}, {"padding_idx": 2, "sparse": True}], ids=str)
def test_nested_input(options):
    nested = torch.nested.nested_tensor_from_jagged(ROWS, BOUNDS)
    expected = outcome(functional.embedding_bag, FORMS["offsets"] | options)
    assert_close(outcome(embedding_bag, {"input": nested} | options), expected)


def test_nested_weights():
    table, factors = torch.randn(8, 3), torch.randn(12)
    input, weights = (torch.nested.nested_tensor_from_jagged(x, BOUNDS) for x in (ROWS, factors))
    options = {"mode": "sum", "per_sample_weights": weights}
    expected = functional.embedding_bag(input, table, **options)
    assert_close(embedding_bag(input, table, **options), expected)


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_scale_grad_by_freq(mode):
    """The oracle is `embedding`, as torch's bags on the CPU divide by another row's frequency."""

    def by_embedding(input, weight, **_):
        return getattr(functional.embedding(input, weight, scale_grad_by_freq=True), mode)(1)

    arguments = {"input": ROWS.view(4, 3), "mode": mode, "scale_grad_by_freq": True}
    assert_close(outcome(embedding_bag, arguments), outcome(by_embedding, arguments))


def test_a_sparse_gradient_has_each_row_once_and_no_padding():
    table = torch.randn(8, 3, requires_grad=True)
    result = embedding_bag(ROWS, table, BOUNDS[:-1], sparse=True, padding_idx=2)
    (gradient,) = grad(result.sum(), table)
    assert gradient.indices().tolist() == [[0, 1, 3, 4, 6]]


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_the_padding_row_is_not_read(mode):
    table = torch.ones(8, 3).index_fill(0, torch.tensor(2), torch.nan).requires_grad_()
    assert embedding_bag(ROWS, table, BOUNDS[:-1], mode=mode, padding_idx=2).isfinite().all()


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_a_table_may_be_renormalised_before_the_backward_pass(mode):
    def twice(function):
        def call(input, weight):
            return sum(function(each, weight, mode=mode, max_norm=1.0) for each in input)

        return outcome(call, {"input": ROWS.view(2, 3, 2)})

    assert_close(twice(embedding_bag), twice(functional.embedding_bag))


def test_second_derivatives():
    def function(table, factors):
        return embedding_bag(ROWS, table, BOUNDS[:-1], mode="sum", per_sample_weights=factors)

    leaves = [torch.randn(shape).double().requires_grad_() for shape in [(8, 2), (12,)]]
    assert gradgradcheck(function, leaves, fast_mode=True)


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"mode": "min"}, ValueError),
        ({"mode": "max", "sparse": True}, ValueError),
        ({"mode": "max", "scale_grad_by_freq": True}, ValueError),
        ({"sparse": True, "scale_grad_by_freq": True}, RuntimeError),
        ({"per_sample_weights": torch.ones(12)}, NotImplementedError),
        ({"mode": "sum", "per_sample_weights": torch.ones(3)}, ValueError),
        ({"mode": "sum", "per_sample_weights": torch.ones(12).double()}, RuntimeError),
        ({"weight": torch.ones(8)}, ValueError),
        ({"weight": torch.ones(8, 2).long()}, RuntimeError),
        ({"input": ROWS.view(2, 2, 3)}, ValueError),
        ({"input": ROWS.view(4, 3)}, ValueError),
        ({"input": ROWS.float()}, RuntimeError),
        ({"input": ROWS + 2}, RuntimeError),
        ({"input": ROWS + 2, "mode": "max"}, RuntimeError),
        ({"input": ROWS + 2, "padding_idx": 2}, RuntimeError),
        ({"input": ROWS + 2, "max_norm": 1.0}, IndexError),
        ({"input": ROWS - 1, "padding_idx": -1}, RuntimeError),
        ({"offsets": None}, ValueError),
        ({"offsets": BOUNDS[None]}, ValueError),
        ({"offsets": BOUNDS.float()}, RuntimeError),
        ({"offsets": torch.tensor([1])}, RuntimeError),
        ({"offsets": torch.tensor([0, 13])}, RuntimeError),
        ({"padding_idx": 8}, RuntimeError),
        ({"padding_idx": -9}, RuntimeError),
    ],
)
def test_errors_are_of_torchs_kind(changes, error):
    arguments = FORMS["offsets"] | {"weight": torch.ones(8, 2, requires_grad=True)} | changes
    for function in (functional.embedding_bag, embedding_bag):
        with pytest.raises(error):
            function(**arguments).sum().backward()


@pytest.mark.parametrize(
    ("offsets", "phrase"), [([0, 5, 3, 12], "must not decrease"), ([0, 11], "stop short")]
)
def test_bounds_that_do_not_cover_the_input_in_order(offsets, phrase):
    with pytest.raises(fastseg.InvalidArgumentError, match=phrase):
        embedding_bag(ROWS, torch.ones(8, 2), torch.tensor(offsets), include_last_offset=True)


@pytest.mark.parametrize(
    "backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.frameworks)]
)
@pytest.mark.parametrize(
    "arguments",
    [
        FORMS["offsets"] | {"mode": "sum", "per_sample_weights": True, "sparse": True},
        FORMS["matrix"] | {"padding_idx": 2, "scale_grad_by_freq": True},
        FORMS["last offset"] | {"mode": "max", "max_norm": 2.0},
    ],
)
def test_compile(arguments, backend):
    torch.compiler.reset()
    compiled = torch.compile(embedding_bag, fullgraph=True, backend=backend)
    assert_close(outcome(compiled, arguments), outcome(embedding_bag, arguments))


def test_a_compiled_module_takes_batches_of_any_size():
    torch.compiler.reset()
    module = EmbeddingBag(8, 3, padding_idx=2, sparse=True)
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager", dynamic=True)
    for batch in [(ROWS, BOUNDS[:-1]), (ROWS[:9], BOUNDS[:4])]:
        with torch.compiler.set_stance("default" if len(batch[0]) == 12 else "fail_on_recompile"):
            results = [each(*batch) for each in (compiled, module)]
        assert_close(*results)
        assert_close(*(grad(each.sum(), module.weight)[0].to_dense() for each in results))


@pytest.mark.filterwarnings("ignore:`torch.jit", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("mode", ["mean", "max"])
@pytest.mark.parametrize("padding_idx", [None, 2])
def test_a_captured_module_replays_with_other_bags(mode, padding_idx):
    module = EmbeddingBag(8, 3, mode=mode, padding_idx=padding_idx)
    example, any_size = (ROWS[:5], BOUNDS[:3]), {0: torch.export.Dim.DYNAMIC}
    for captured in (
        torch.jit.trace(module, example, check_trace=False),
        torch.jit.script(module),
        torch.fx.symbolic_trace(module),
        torch.export.export(module, example, dynamic_shapes=(any_size, any_size)).module(),
    ):
        assert_close(captured(ROWS, BOUNDS), module(ROWS, BOUNDS))


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_gradients_per_example():
    table, examples = torch.randn(8, 3), ROWS.reshape(2, 2, 3)
    gradient = torch.func.grad(lambda table, rows: embedding_bag(rows, table).square().sum())
    expected = torch.stack([gradient(table, rows) for rows in examples])
    assert_close(torch.vmap(gradient, (None, 0))(table, examples), expected)


def test_narrow_input_is_not_mistaken_for_padding():
    input, table = torch.tensor([[3, 4]], dtype=torch.uint8), torch.arange(300.0)[:, None]
    assert embedding_bag(input, table, padding_idx=256 + 3).item() == 3.5


def test_the_module_has_torchs_state():
    theirs = nn.EmbeddingBag(8, 3, mode="max", padding_idx=-6)
    ours = EmbeddingBag(8, 3, mode="max", padding_idx=-6)
    ours.load_state_dict(theirs.state_dict())
    pretrained = EmbeddingBag.from_pretrained(theirs.weight, mode="max", padding_idx=2)
    assert not pretrained.weight.requires_grad
    assert b"fastseg.torch._" not in pickle.dumps((ours, embedding_bag))
    for module in (ours, pretrained, pickle.loads(pickle.dumps(ours))):
        assert type(module) is EmbeddingBag
        assert repr(module) == repr(theirs)
        assert_close(module(ROWS, BOUNDS), theirs(ROWS, BOUNDS))


@pytest.mark.parametrize(
    ("optimizer", "options"),
    [
        (torch.optim.SGD, {"mode": "max"}),
        (torch.optim.SGD, {"mode": "sum", "sparse": True}),
        (torch.optim.SparseAdam, {"padding_idx": 0, "sparse": True}),
    ],
)
def test_a_model_trains_to_the_same_losses(optimizer, options):
    def losses(bag_class):
        torch.manual_seed(0)
        model = nn.Sequential(bag_class(60, 8, **options), nn.Linear(8, 2))
        optimizers = [
            optimizer(model[0].parameters(), lr=0.1),
            torch.optim.SGD(model[1].parameters(), lr=0.1),
        ]
        history = []
        for _ in range(30):
            labels = torch.randint(2, (32,))
            words = 2 * torch.randint(30, (32, 5)) + labels[:, None]
            model.zero_grad()
            loss = functional.cross_entropy(model(words), labels)
            loss.backward()
            for each in optimizers:
                each.step()
            history.append(loss.detach())
        return torch.stack(history)

    found = losses(EmbeddingBag)
    assert_close(found, losses(nn.EmbeddingBag))
    assert found[-5:].mean() < found[:5].mean()

"""`fastseg.torch.scatter`, against a reference that masks one segment at a time."""

import inspect
import io
import math

import pytest
import torch
from torch.autograd import grad, gradcheck, gradgradcheck
from torch.testing import assert_close

import fastseg
from fastseg.torch import scatter as ts

pytestmark = [
    pytest.mark.cpu_only,
    pytest.mark.filterwarnings("ignore:`torch.jit:DeprecationWarning"),
]

INF, NAN = math.inf, math.nan
DTYPES = [torch.half, torch.bfloat16, torch.float, torch.double, torch.int, torch.long, torch.int8]
SORTED_FOLDS = ["sum", "mean", "min", "max"]
FOLDS = [*SORTED_FOLDS, "mul"]
COMPOSITES = ["std", "logsumexp", "softmax", "log_softmax"]
SIZE = 4
BACKENDS = pytest.mark.parametrize(
    "backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.frameworks)]
)
# The shapes of src and the index, and dim.
LAYOUTS = [
    ((7,), (7,), -1),
    ((7, 3), (7,), 0),
    ((7, 3), (7, 1), 0),
    ((7, 3), (7, 3), 0),
    ((7, 3), (1, 3), 0),
    ((7, 3), (), 0),
    ((3, 7), (7,), -1),
    ((3, 7), (3, 7), 1),
    ((2, 7, 3), (7,), -2),
    ((2, 7, 3), (2, 7), 1),
    ((2, 7, 3), (1, 7, 3), 1),
    ((2, 3, 7), (2, 1, 7), 2),
    ((7, 2, 3), (7, 1, 3), 0),
    ((2, 3, 5, 2), (2, 1, 5, 2), 2),
    ((1, 1, 1), (1, 1), 1),
]
# The shapes of src and a sorted index.
SORTED_LAYOUTS = [
    ((7,), (7,)),
    ((7, 3), (7,)),
    ((2, 7), (2, 7)),
    ((2, 7, 3), (1, 7)),
    ((2, 7, 3), (2, 7)),
    ((2, 3, 7, 2), (2, 1, 7)),
]


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def draw(shape, dtype=torch.double):
    """Small integers, so that there are ties and every dtype holds the sums."""
    return torch.randint(-2, 3, shape).to(dtype)


def draw_index(shape):
    """Segment 1 is empty."""
    return torch.tensor([0, 2, 3])[torch.randint(3, shape)]


def draw_sorted(shape):
    index = draw_index(shape).sort().values
    bounds = torch.arange(SIZE + 1).expand(*shape[:-1], -1).contiguous()
    return index, torch.searchsorted(index, bounds)


def full_index(index, shape, dim):
    leading = [1] * (dim % len(shape)) if index.ndim == 1 else []
    own = [*leading, *index.shape]
    return index.reshape(own + [1] * (len(shape) - len(own))).expand(shape)


def fold_one(name, src, is_member, dim):
    count = is_member.sum(dim, keepdim=True)
    total = src.where(is_member, 0).sum(dim, keepdim=True)
    if name in ("min", "max"):
        masked = src.where(is_member, INF if name == "min" else -INF)
        position = getattr(masked, f"arg{name}")(dim, keepdim=True)
        value = src.gather(dim, position)
        return value.where(count > 0, 0), position.where(count > 0, src.shape[dim])
    if name == "std":
        squares = (src - total / count.clamp(min=1)).where(is_member, 0).square()
        variance = squares.sum(dim, keepdim=True) / ((count.double() - 1).clamp(min=1) + 1e-6)
        return (variance.where(count > 1, 1).sqrt().where(count > 1, 0),)
    if name == "logsumexp":
        return (src.where(is_member, -1e9).logsumexp(dim, keepdim=True).where(count > 0, 0),)
    product = src.where(is_member, 1).prod(dim, keepdim=True)
    return ({"sum": total, "mean": total / count.clamp(min=1), "mul": product}[name],)


def reference(name, src, index, dim):
    """A list of the values and, for min and max, their positions."""
    index = full_index(index, src.shape, dim)
    if name.endswith("softmax"):
        logs = src - reference("logsumexp", src, index, dim)[0].gather(dim, index)
        return [logs if name == "log_softmax" else logs.exp()]
    rows = [fold_one(name, src.double(), index == segment, dim) for segment in range(SIZE)]
    values, *positions = (torch.cat(each, dim) for each in zip(*rows, strict=True))
    return [
        (values if src.is_floating_point() else values.floor().long()).to(src.dtype),
        *positions,
    ]


def listed(result):
    return list(result) if isinstance(result, tuple) else [result]


def assert_same_with_gradient(found, expected, src):
    found, expected = listed(found), list(expected)
    assert_close(found, expected)
    assert all(each.is_contiguous() for each in found)
    cotangent = torch.randn_like(expected[0])
    wanted = grad(expected[0], src, cotangent, retain_graph=True)
    assert_close(grad(found[0], src, cotangent), wanted)


def reversed_in_memory(tensor):
    axes = list(range(tensor.ndim))[::-1]
    return tensor.permute(axes).contiguous().permute(axes)


def example(name):
    """Arguments for any public function, with which it has an empty segment."""
    index, indptr = draw_sorted((2, 7))
    src = torch.randn(2, SIZE if name.startswith("gather") else 7, 3, dtype=torch.double)
    arguments = [src.requires_grad_(), indptr if name.endswith("csr") else index]
    return [*arguments, 1] if name.startswith("scatter") else arguments


def test_signatures():
    def signature(name):
        parameters = inspect.signature(getattr(ts, name)).parameters.values()
        return " ".join(
            each.name if each.default is each.empty else f"{each.name}={each.default}"
            for each in parameters
        )

    scatter = "src index dim=-1 out=None dim_size=None"
    coo, csr = "src index out=None dim_size=None", "src indptr out=None"
    expected = {f"scatter_{name}": scatter for name in [*FOLDS, "add"]}
    expected |= {f"segment_{name}_coo": coo for name in [*SORTED_FOLDS, "add"]}
    expected |= {f"segment_{name}_csr": csr for name in [*SORTED_FOLDS, "add"]}
    expected |= {
        "scatter": f"{scatter} reduce=sum",
        "segment_coo": f"{coo} reduce=sum",
        "segment_csr": f"{csr} reduce=sum",
        "gather_coo": "src index out=None",
        "gather_csr": csr,
        "scatter_std": f"{scatter} unbiased=True",
        "scatter_logsumexp": f"{scatter} eps=1e-12",
        "scatter_softmax": "src index dim=-1 dim_size=None",
        "scatter_log_softmax": "src index dim=-1 eps=1e-12 dim_size=None",
    }
    assert {name: signature(name) for name in dir(ts) if not name.startswith("_")} == expected
    assert set(ts.__all__) == set(expected)
    assert {getattr(ts, name).__module__ for name in expected} == {"fastseg.torch.scatter"}


@pytest.mark.parametrize("name", FOLDS + COMPOSITES)
@pytest.mark.parametrize(("shape", "index_shape", "dim"), LAYOUTS)
def test_scatter_values_and_gradients(name, shape, index_shape, dim):
    src = draw(shape) if name in FOLDS else torch.randn(shape, dtype=torch.double)
    index = draw_index(index_shape)
    expected = reference(name, src.requires_grad_(), index, dim)
    function = getattr(ts, f"scatter_{name}")
    for data, ids in [
        (src, index),
        (src, full_index(index, shape, dim)),
        (reversed_in_memory(src), reversed_in_memory(index).int()),
    ]:
        found = [each.contiguous() for each in listed(function(data, ids, dim, dim_size=SIZE))]
        assert_same_with_gradient(tuple(found), expected, src)
    assert_close(listed(function(src.detach(), index, dim, dim_size=SIZE)), expected)
    if name in FOLDS:
        assert_same_with_gradient(ts.scatter(src, index, dim, None, SIZE, name), expected[:1], src)


@pytest.mark.parametrize("name", SORTED_FOLDS)
@pytest.mark.parametrize(("shape", "index_shape"), SORTED_LAYOUTS)
def test_segment_values_and_gradients(name, shape, index_shape):
    src = draw(shape).requires_grad_()
    index, indptr = map(reversed_in_memory, draw_sorted(index_shape))
    expected = reference(name, src, index, index.ndim - 1)
    for found in [
        getattr(ts, f"segment_{name}_coo")(src, index, dim_size=SIZE),
        getattr(ts, f"segment_{name}_csr")(src, indptr),
    ]:
        assert_same_with_gradient(found, expected, src)
    assert_close(ts.segment_coo(src, index, None, SIZE, name), expected[0])
    assert_close(ts.segment_csr(src, indptr, None, name), expected[0])


@pytest.mark.parametrize(("shape", "index_shape"), SORTED_LAYOUTS)
def test_gathers(shape, index_shape):
    index, indptr = draw_sorted(index_shape)
    dim = index.ndim - 1
    src = draw((*shape[:dim], SIZE, *shape[dim + 1 :])).requires_grad_()
    expected = src.gather(dim, full_index(index, shape, dim))
    for function, ids in [(ts.gather_coo, index), (ts.gather_csr, indptr)]:
        assert_same_with_gradient(function(src, ids), [expected], src)
        out = torch.full(shape, 9.0, dtype=src.dtype)
        assert function(src, ids, out) is out
        assert_same_with_gradient(out, [expected], src)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", FOLDS)
def test_dtypes(name, dtype):
    src = draw((2, 7, 3), dtype)
    index, indptr = draw_sorted((2, 7))
    expected = reference(name, src, index, 1)
    assert_close(listed(getattr(ts, f"scatter_{name}")(src, index, 1)), expected)
    if name != "mul":
        assert_close(listed(getattr(ts, f"segment_{name}_coo")(src, index)), expected)
        assert_close(listed(getattr(ts, f"segment_{name}_csr")(src, indptr)), expected)
    assert_close(ts.gather_csr(expected[0], indptr), ts.gather_coo(expected[0], index))


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16, torch.float])
@pytest.mark.parametrize("name", COMPOSITES)
def test_dtypes_of_composites(name, dtype):
    src, index = draw((9, 3), dtype), draw_index((9,))
    expected = reference(name, src.double(), index, 0)[0].to(dtype)
    assert_close(getattr(ts, f"scatter_{name}")(src, index, 0, dim_size=SIZE), expected)


@pytest.mark.parametrize(
    ("name", "theirs"),
    [("sum", "sum"), ("mean", "mean"), ("min", "amin"), ("max", "amax"), ("mul", "prod")],
)
@pytest.mark.parametrize("index_shape", [(3000, 1), (3000, 20)])
def test_against_scatter_reduce(name, theirs, index_shape):
    src = torch.randn(3000, 20, dtype=torch.double, requires_grad=True)
    index = torch.randint(900, index_shape).expand(src.shape)
    start = src.new_full((1000, 20), name == "mul")
    expected = start.scatter_reduce(0, index, src, theirs, include_self=False)
    assert_same_with_gradient(ts.scatter(src, index, 0, None, 1000, name), [expected], src)


@pytest.mark.parametrize("name", ts.__all__)
def test_first_and_second_derivatives(name):
    function, arguments = getattr(ts, name), example(name)
    assert gradcheck(function, arguments, fast_mode=True, check_forward_ad=True)
    assert gradgradcheck(function, arguments, fast_mode=True)


@pytest.mark.parametrize("name", FOLDS + COMPOSITES)
def test_vmap(name):
    def function(src):
        return listed(getattr(ts, f"scatter_{name}")(src, index, 0))[0]

    batch, index = torch.randn(2, 7, 3), draw_index((7,))
    assert_close(torch.vmap(function)(batch), torch.stack([function(each) for each in batch]))


@pytest.mark.parametrize(
    ("shape", "index_shape", "dim", "members"),
    [
        ((7, 3), (7,), 0, 7),
        ((5, 7, 3), (1, 7, 1), 1, 7),
        ((2, 7, 3), (2, 7), 1, 14),
        ((2, 3, 7), (2, 1, 7), 2, 14),
    ],
)
def test_a_broadcast_index_gives_one_id_per_row(shape, index_shape, dim, members, monkeypatch):
    lengths, from_ids = [], fastseg.Segments.from_ids
    monkeypatch.setattr(
        fastseg.Segments, "from_ids", lambda ids, n: lengths.append(len(ids)) or from_ids(ids, n)
    )
    index = draw_index(index_shape)
    for ids in (index, full_index(index, shape, dim)):
        ts.scatter_max(draw(shape), ids, dim)
    assert lengths == [members, members]


@pytest.mark.parametrize("dtype", [torch.half, torch.double, torch.int])
@pytest.mark.parametrize(
    ("name", "values", "positions"),
    [
        ("sum", [9, 5, -3, 9], None),
        ("mul", [18, 5, -10, 20], None),
        ("mean", [4.5, 5, -1.5, 9], None),
        ("min", [1, 5, -2, 4], [0, 5, 5, 5]),
        ("max", [6, 5, 0, 5], [5, 5, 2, 4]),
    ],
)
def test_out_accumulates(name, values, positions, dtype):
    src, index = torch.tensor([1, 3, 0, -1, 5], dtype=dtype), torch.tensor([0, 0, 2, 2, 3])
    start = torch.tensor([6 if name in ("mul", "max") else 5, 5, -2, 4], dtype=dtype)
    if name == "mul":
        src[2] = -5
    expected = torch.tensor(values).to(dtype) if dtype != torch.int else torch.tensor(values) // 1
    calls = [lambda out: getattr(ts, f"scatter_{name}")(src, index, 0, out)]
    if name != "mul":
        calls.append(lambda out: getattr(ts, f"segment_{name}_coo")(src, index, out))
    for call in calls:
        out = start.repeat_interleave(2)[::2]
        found = listed(call(out))
        assert found[0] is out
        assert out.tolist() == expected.tolist()
        assert [each.tolist() for each in found[1:]] == ([positions] if positions else [])


@pytest.mark.parametrize("name", [*FOLDS, "std", "logsumexp"])
def test_gradients_reach_the_values_in_out(name):
    def function(src, start):
        return listed(getattr(ts, f"scatter_{name}")(src, index, 0, start.clone()))[0]

    index = draw_index((7,))
    src, start = torch.randn(7, 2).double(), 0.5 + torch.rand(SIZE, 2).double()
    assert gradcheck(function, (src.requires_grad_(), start.requires_grad_()), fast_mode=True)


@pytest.mark.parametrize("name", SORTED_FOLDS)
def test_csr_overwrites_out(name):
    src, (index, indptr) = draw((7, 3)), draw_sorted((7,))
    out = src.new_full((SIZE, 3), 9)
    found = listed(getattr(ts, f"segment_{name}_csr")(src, indptr, out))
    assert found[0] is out
    assert_close(found, reference(name, src, index, 0))


def test_composites_with_out():
    src, index = torch.tensor([1.0, 3.0]), torch.tensor([0, 0])
    out = torch.tensor([2.0, 9.0])
    assert_close(ts.scatter_std(src, index, 0, out), torch.tensor([2.0, 3.0]))
    assert out.tolist() == [4, 9]
    out = torch.tensor([2.0, -9.0])
    assert ts.scatter_logsumexp(src, index, 0, out) is out
    assert_close(out, torch.tensor([math.log(math.e + math.e**2 + math.e**3), -9]))


@pytest.mark.parametrize("name", SORTED_FOLDS)
@pytest.mark.parametrize("indptr", [[[1, 3, 3, 4, 5]], [[0, 3, 3, 4, 7], [2, 2, 2, 3, 6]]])
def test_rows_outside_indptr_are_left_out(name, indptr):
    src, indptr = draw((2, 7, 3)).requires_grad_(), torch.tensor(indptr)
    index = (torch.arange(7)[:, None] >= indptr[:, None]).sum(-1) - 1
    found = getattr(ts, f"segment_{name}_csr")(src, indptr)
    assert_same_with_gradient(found, reference(name, src, index, 1), src)


def test_gathering_outside_indptr():
    src, indptr = torch.tensor([5, 6]), torch.tensor([1, 3, 4])
    assert ts.gather_csr(src, indptr).tolist() == [0, 5, 5, 6]
    assert ts.gather_csr(src, indptr, torch.full((5,), -1)).tolist() == [-1, 5, 5, 6, -1]


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize(("name", "sign"), [("max", 1), ("min", -1)])
def test_extremes_pass_over_nan_and_the_worst_values(name, sign, requires_grad):
    src = sign * torch.tensor([NAN, -2, NAN, -INF, INF, -2], requires_grad=requires_grad)
    index = torch.tensor([0, 0, 1, 2, 3, 0])
    values, positions = getattr(ts, f"scatter_{name}")(src, index)
    assert (sign * values).tolist() == [-2, 0, 0, INF]
    assert positions.tolist() == [1, 6, 6, 4]
    assert_close(ts.scatter(src, index, reduce=name), values)
    if requires_grad:
        assert grad(values.sum(), src)[0].tolist() == [0, 1, 0, 0, 1, 0]


def test_masked_and_missing_scores():
    src = torch.tensor([-INF, -INF, 0, -INF, NAN, 2], requires_grad=True)
    index = torch.tensor([0, 0, 1, 1, 3, 3])
    totals = ts.scatter_logsumexp(src, index)
    assert totals.tolist() == [0, 0, 0, 2]
    assert grad(totals.sum(), src)[0].tolist() == [0, 0, 1, 0, 0, 1]
    logs = ts.scatter_log_softmax(src[:4], index[:4])
    assert logs.tolist() == [-INF, -INF, 0, -INF]
    assert grad(logs.sum(), src)[0].isfinite().all()


def test_eps_joins_the_sum_of_shifted_exponentials():
    src = torch.tensor([5.0, 4.0], dtype=torch.double, requires_grad=True)
    index = torch.tensor([1, 1])
    total = (src[0] + ((src - src[0]).exp().sum() + 0.5).log())[None]
    expected = torch.cat([total.new_zeros(1), total])
    assert_same_with_gradient(ts.scatter_logsumexp(src, index, eps=0.5), [expected], src)
    assert_same_with_gradient(ts.scatter_log_softmax(src, index, eps=0.5), [src - total], src)


def test_logsumexp_has_torchs_bits_where_torch_scatters_suite_wants_them():
    parts = [[0.5, 0.5], [0.0, -2.1, 3.2], [7.0], [-1.0, -100.0]]
    index = torch.tensor([0, 0, 1, 1, 1, 2, 3, 3])
    found = ts.scatter_logsumexp(torch.cat([torch.tensor(each) for each in parts]), index)
    assert found.tolist() == [torch.tensor(each).logsumexp(0).item() for each in parts]


@pytest.mark.parametrize("name", ["min", "max"])
def test_src_may_change_before_the_backward_pass_of_an_extreme(name):
    leaf = torch.tensor([1.0, 1.0], requires_grad=True)
    src = leaf.clone()
    values = ts.scatter(src, torch.tensor([0, 0]), reduce=name)
    src.zero_()
    assert grad(values.sum(), leaf)[0].tolist() == [1, 0]


def test_std_options():
    src, index = torch.tensor([1, 3, 8, 8]), torch.tensor([0, 0, 1, 1])
    assert_close(ts.scatter_std(src, index, unbiased=False), torch.tensor([1.0, 0.0]))
    src = src.float().requires_grad_()
    assert grad(ts.scatter_std(src, index)[1], src)[0].tolist() == [0, 0, 0, 0]


def test_a_mean_of_integers_is_exact():
    src = torch.tensor([2**60 + 1, 2**60 + 2, -1, -2])
    assert ts.scatter_mean(src, torch.tensor([0, 0, 1, 1])).tolist() == [2**60 + 1, -2]


def test_dim_size():
    src, index = torch.ones(2), torch.tensor([0, 2])
    assert ts.scatter(src, index).tolist() == [1, 0, 1]
    assert ts.scatter(src, index, dim_size=index.max() + 2).tolist() == [1, 0, 1, 0]
    assert ts.scatter(src, index, 0, torch.zeros(3), dim_size=9).tolist() == [1, 0, 1]


@pytest.mark.parametrize("name", ts.__all__)
@pytest.mark.parametrize("shape", [(0,), (0, 3), (0, 0, 0, 16)])
def test_no_members(name, shape):
    src = torch.zeros(shape, requires_grad=True)
    dim = [0] if name.startswith("scatter") else []
    found = listed(getattr(ts, name)(src, torch.zeros(0, dtype=torch.long), *dim))
    assert all(each.shape == shape for each in found)
    assert grad(found[0].sum(), src)[0].shape == shape


@pytest.mark.parametrize("name", [*FOLDS, "std", "logsumexp"])
@pytest.mark.parametrize(
    ("shape", "index_shape"), [((2, 0, 3), (2, 0)), ((0, 5, 3), (0, 5)), ((2, 5, 0), (5,))]
)
def test_segments_of_an_empty_tensor(name, shape, index_shape):
    src = torch.zeros(shape, requires_grad=True)
    index = draw_index(index_shape)
    values, *positions = listed(getattr(ts, f"scatter_{name}")(src, index, 1, dim_size=SIZE))
    assert_close(values, src.new_full((shape[0], SIZE, shape[2]), name == "mul"))
    assert all((each == shape[1]).all() for each in positions)
    assert grad(values.sum(), src)[0].shape == shape


@pytest.mark.parametrize(
    ("call", "error", "phrase"),
    [
        ("scatter(x, ids([0, -1]), 0)", RuntimeError, "index -1 is out of range"),
        ("scatter_max(x, ids([-1, -1]), 0)", RuntimeError, "index -1 is out of range"),
        ("scatter(x, ids([[0, 2], [0, 0]]), 1, None, 2)", RuntimeError, r"2 is .* \[0, 2\)"),
        ("scatter(x, ids([0, 2]), 0, out)", RuntimeError, "index 2 is out of range"),
        ("gather_coo(x, ids([0, 2]))", RuntimeError, "index 2 is out of range"),
        ("scatter(x, ids([0, 0, 0]))", RuntimeError, "cannot be broadcast"),
        ("scatter(x, ids([[[0]]]))", RuntimeError, "cannot be broadcast"),
        ("scatter(x, ids([0, 0]), 2)", IndexError, "dim 2 is out of range"),
        ("scatter(x, x)", TypeError, "must hold integers"),
        ("scatter(x, ids([0, 0]), 0, out[:, :1])", RuntimeError, "out must have"),
        ("scatter(x, ids([0, 0]), 0, out.double())", RuntimeError, "out must have"),
        ("scatter(x, ids([0, 0]), reduce='std')", ValueError, "not a reduction"),
        ("segment_coo(x, ids([0, 0]), reduce='mul')", ValueError, "not a reduction"),
        ("scatter_softmax(x.long(), ids([0, 0]))", ValueError, "floating point"),
        ("scatter_logsumexp(x, ids([0, 0]), eps=-1.0)", ValueError, "eps cannot be negative"),
        ("segment_csr(x, ids([0, 3]))", RuntimeError, "indptr holds 3"),
        ("segment_csr(x, ids([-1, 2]))", RuntimeError, "indptr holds -1"),
        ("segment_csr(x, ids([0, 2, 1, 2]))", ValueError, "must not decrease"),
        ("segment_csr(x, ids([0, 2, 1]))", ValueError, "must not decrease"),
        ("segment_csr(x, ids([0, 2]), out)", RuntimeError, "out has 2 rows"),
        ("gather_coo(x, ids([0, 0, 1]), out)", RuntimeError, "out has 2 rows"),
        ("gather_csr(x, ids([0, 2]))", RuntimeError, "src has 2 rows"),
    ],
)
def test_errors(call, error, phrase):
    out = torch.zeros(2, 2)
    with pytest.raises(error, match=phrase) as caught:
        eval(call, vars(ts) | {"x": torch.ones(2, 2), "ids": torch.tensor, "out": out})
    assert error is not RuntimeError or isinstance(caught.value, fastseg.InvalidArgumentError)
    assert not out.any()


@pytest.mark.parametrize("name", ts.__all__)
def test_script(name):
    function, arguments = getattr(ts, name), example(name)
    scripted, expected = torch.jit.script(function), listed(function(*arguments))
    for _ in range(3):  # the later runs are optimised
        assert_same_with_gradient(scripted(*arguments), expected, arguments[0])


class Pool(torch.nn.Module):
    def forward(self, src: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        weights = ts.scatter_softmax(src, index, dim=0)
        out = ts.scatter(src, index, dim=0, reduce="max") * 2
        before = out + 1
        ts.scatter_add(src * weights, index, 0, out)
        return (out + 1) * before


@pytest.mark.parametrize("record", ["script", "trace"])
def test_a_saved_caller_replays_with_another_index(record):
    src, index = torch.randn(7, 3, requires_grad=True), draw_index((7,))
    examples = [(src[:2].detach(), torch.tensor([0, 1]))] if record == "trace" else []
    file = io.BytesIO()
    torch.jit.save(getattr(torch.jit, record)(Pool(), *examples), file)
    loaded = torch.jit.load(io.BytesIO(file.getvalue()))
    for _ in range(3):
        assert_same_with_gradient(loaded(src, index), [Pool()(src, index)], src)


def compiled(function, backend, **options):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend=backend, **options)


@pytest.mark.parametrize(
    "name",
    [
        *(f"scatter_{name}" for name in ["mean", "max", *COMPOSITES]),
        *("segment_coo", "segment_min_csr", "gather_coo", "gather_csr"),
    ],
)
@BACKENDS
def test_compile(name, backend):
    function, arguments = getattr(ts, name), example(name)
    expected = listed(function(*arguments))
    assert_same_with_gradient(compiled(function, backend)(*arguments), expected, arguments[0])


@BACKENDS
def test_a_compiled_caller_takes_any_sizes_and_checks_the_index(backend):
    function = compiled(Pool(), backend, dynamic=True)
    for rows in (7, 12):
        src, index = torch.randn(rows, 3, requires_grad=True), torch.randint(rows, (rows,))
        assert_same_with_gradient(function(src, index), [Pool()(src, index)], src)
    with pytest.raises(RuntimeError, match="index -1 is out of range"):
        function(src, index.index_fill(0, torch.tensor(2), -1))


def test_export_and_meta_tensors():
    class Mean(torch.nn.Module):
        def forward(self, src, index):
            return ts.scatter_mean(src, index, 0, dim_size=SIZE)

    src, index = torch.randn(7, 3), draw_index((7,))
    exported = torch.export.export(Mean(), (src, torch.zeros_like(index))).module()
    assert_close(exported(src, index), Mean()(src, index))
    assert Mean()(src.to("meta"), index.to("meta")).shape == (SIZE, 3)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_trace_follows_a_dim_size_that_is_a_size():
    def pool(src, index, nodes):
        return ts.scatter_add(src, index, 0, dim_size=nodes.size(0))

    src, index = torch.ones(3), torch.tensor([0, 0, 1])
    saved = io.BytesIO()
    torch.jit.save(torch.jit.trace(pool, (src, index, torch.zeros(2))), saved)
    saved.seek(0)
    assert torch.jit.load(saved)(src, index, torch.zeros(4)).tolist() == [2, 1, 0, 0]

"""Tensors in, tensors out: the values of the NumPy path, over the tensors' own memory."""

import contextlib
import inspect
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import fastseg
from fastseg import InvalidArgumentError, Segments
from fastseg._inputs.tensors import to_array, to_tensor
from fastseg._registry import OPERATIONS
from tests.support import arrays
from tests.support.torch_calls import CALLS, as_list, assert_same, call, tensors, traits_of

pytestmark = pytest.mark.cpu_only

IDS = torch.tensor([0, 0, 2])


@pytest.mark.parametrize("name", CALLS)
def test_every_dtype_gives_the_numpy_result_or_error(name, rng):
    for dtype in arrays.DTYPES:
        function, arguments = call(name, rng, dtype)
        try:
            expected = function(**arguments)
        except TypeError:
            with pytest.raises(TypeError, match=dtype):
                function(**tensors(arguments))
            continue
        found = function(**tensors(arguments))
        assert type(found) is (
            type(expected) if isinstance(expected, list | tuple) else torch.Tensor
        )
        assert_same(found, tensors(expected))


@pytest.mark.parametrize("name", CALLS)
def test_the_data_decides_the_kind(name, rng):
    function, arguments = call(name, rng)
    expected = function(**arguments)
    data = {key: arguments[key] for key in traits_of(name).data}

    for key, value in data.items():
        assert_same(function(**arguments | {key: tensors(value)}), tensors(expected))
    found = function(**tensors(arguments) | data)
    assert all(isinstance(each, np.ndarray | np.generic) for each in as_list(found))
    np.testing.assert_equal(found, expected)


@pytest.mark.parametrize("dtype", arrays.INTEGERS)
def test_ids_of_every_integer_dtype(dtype):
    ids, data = IDS.to(getattr(torch, dtype)), torch.tensor([1.0, 2.0, 4.0])
    assert fastseg.segment_sum(data, ids).tolist() == [3, 0, 4]
    assert Segments.from_ids(ids, indices=ids).sum(data).tolist() == [2, 0, 4]


def test_constructors_and_counts_take_tensors():
    data, three = torch.tensor([1, 2, 4]), torch.tensor(3)
    for segments in [
        Segments.from_ids(IDS, three),
        Segments.from_offsets(torch.tensor([0, 2, 2, 3])),
        Segments.from_lengths(torch.tensor([2, 0, 1]), indices=torch.arange(3)),
    ]:
        assert type(segments) is Segments
        assert segments.max(data, fill_value=three).tolist() == [2, 3, 4]
    assert Segments.from_keys(IDS.bfloat16()).sum(data).tolist() == [3, 4]
    assert fastseg.unsorted_segment_sum(data, IDS, three).tolist() == [3, 0, 4]
    assert fastseg.reduce_sum(torch.ones(2, 3), torch.tensor([1])).tolist() == [3, 3]


VIEWS = {
    "transposed": lambda x: x.T.contiguous().T,
    "strided": lambda x: x.repeat_interleave(2, 1)[:, ::2],
    "expanded": lambda x: x[:1].expand(3, -1),
    "conjugate": lambda x: x.conj(),
    "negative": lambda x: x.conj().imag,
    "bfloat16 columns": lambda x: x.real.bfloat16()[:, 1::2],
    "parameter": torch.nn.Parameter,
}


@pytest.mark.parametrize("view", VIEWS)
def test_views_give_the_result_of_a_plain_copy(view):
    data = VIEWS[view](torch.arange(12.0).reshape(3, 4) * (1 + 2j))
    plain = data.detach().clone(memory_format=torch.contiguous_format)
    assert_same(fastseg.segment_sum(data, IDS), fastseg.segment_sum(plain, IDS))
    assert_same(fastseg.reduce_sum(data), plain.sum())


@pytest.mark.parametrize("dtype", arrays.DTYPES)
def test_nothing_is_copied_either_way(dtype):
    tensor = torch.ones(6, 4, dtype=getattr(torch, dtype))[1::2].T
    array = to_array(tensor)
    assert (array.dtype.name, array.ctypes.data) == (dtype, tensor.data_ptr())
    assert array.strides == (tensor.itemsize, 8 * tensor.itemsize)
    result = np.ones(3, dtype)
    assert to_tensor(result).data_ptr() == result.ctypes.data


def test_what_numpy_is_handed_follows_the_dlpack_protocol(monkeypatch):
    monkeypatch.setattr(np, "from_dlpack", torch.from_dlpack)  # which asks for the device too
    assert to_array(IDS).data_ptr() == IDS.data_ptr()


def test_inputs_are_left_as_they_were():
    data, ids = torch.ones(3), IDS.clone()
    result = fastseg.reduce_sum(data, [])
    Segments.from_ids(ids).sum(data)
    result += 1
    assert data.tolist() == [1, 1, 1]
    assert len(data.resize_(100)) == len(ids.resize_(100)) == 100


def test_float8_rows_can_be_moved_but_not_summed():
    data = torch.tensor([1.0, 2.0, 4.0]).to(torch.float8_e4m3fn)
    parts = fastseg.dynamic_partition(data, IDS, 3)
    assert parts[0].dtype == data.dtype
    assert [part.float().tolist() for part in parts] == [[1, 2], [], [4]]
    with pytest.raises(TypeError, match="float8_e4m3fn"):
        fastseg.segment_sum(data, IDS)


def test_stitch_takes_stacked_and_mixed_pieces():
    data = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    assert fastseg.dynamic_stitch(torch.tensor([[3, 2], [1, 0]]), data).tolist() == [4, 3, 2, 1]
    found = fastseg.dynamic_stitch([[], [0], [2, 1]], [[], np.float32([9]), data[0]])
    assert_same(found, torch.tensor([9.0, 2.0, 1.0]))


@pytest.mark.parametrize("is_compiled", [False, True])
def test_stitch_promotes_floats_under_autocast_alone(is_compiled):
    def stitch(*pieces):
        return fastseg.dynamic_stitch([[0, 2], [1]], list(pieces))

    run = torch.compile(stitch, fullgraph=True, backend="aot_eager") if is_compiled else stitch
    halves = torch.tensor([2.0, 6.0], dtype=torch.bfloat16, requires_grad=True)
    single = torch.tensor([1.001], requires_grad=True)
    gradients = [torch.ones_like(halves), torch.ones_like(single)]
    with torch.autocast("cpu"):
        result = run(halves, single)
        assert_same(result, torch.tensor([2, 1.001, 6]))
        assert run(halves, single.bfloat16()).dtype == torch.bfloat16
        assert run(halves, single.half()).dtype == torch.float32
        _, pullback = fastseg.vjp(fastseg.dynamic_stitch, [[0, 2], [1]], [halves, single])
        assert_same(pullback(torch.ones(3)), gradients)
        with pytest.raises(TypeError, match="one dtype"):
            stitch(halves, single.long())
    assert_same(torch.autograd.grad(result.sum(), [halves, single]), gradients)
    with pytest.raises(TypeError, match="one dtype"):
        stitch(halves, single)


@pytest.mark.parametrize(
    "view", ["transposed", "strided", "conjugate", "negative", "bfloat16 columns"]
)
def test_out_is_overwritten_and_returned(view):
    out = VIEWS[view](torch.full((3, 4), 9 + 9j))
    data = (
        (torch.arange(out.numel()) * (1 + 2j if out.is_complex() else 1)).to(out.dtype).view(3, -1)
    )
    segments, version = Segments.from_ids(IDS), out._version
    assert segments.sum(data, out=out) is out
    assert_same(out.clone(), segments.sum(data))
    assert out._version > version, "autograd must see the write"


@pytest.mark.parametrize("is_recorded", [False, True])
def test_the_out_of_topk_is_a_pair_of_tensors(is_recorded):
    data, segments = torch.tensor([1.0, 2.0, 4.0]), Segments.from_ids(IDS)
    out = torch.empty(3, 2), torch.empty(3, 2, dtype=torch.int64)
    with forward_ad.dual_level() if is_recorded else contextlib.nullcontext():
        assert segments.topk(data, 2, out=out) is out
        for wrong in (out[0], out[:1], torch.empty(2, 3, 2)):
            with pytest.raises(TypeError, match="out must be a"):
                segments.topk(data, 2, out=wrong)
    assert_same(out, segments.topk(data, 2))


@pytest.mark.parametrize(
    ("out", "error", "phrase"),
    [
        (lambda data: torch.ones(2), InvalidArgumentError, "out must have shape"),
        (lambda data: torch.ones(3).double(), InvalidArgumentError, "out must have shape"),
        (lambda data: torch.ones(1).cfloat().conj(), InvalidArgumentError, "out must have shape"),
        (lambda data: data, InvalidArgumentError, "overlap"),
        (lambda data: torch.ones(1).expand(3), InvalidArgumentError, "broadcast view"),
        (lambda data: np.ones(3, np.float32), TypeError, "out must be a tensor"),
        (lambda data: torch.ones(3, requires_grad=True), TypeError, "requires grad"),
    ],
)
def test_bad_out_is_refused_and_untouched(out, error, phrase):
    data = torch.ones(3)
    out = out(data)
    with pytest.raises(error, match=phrase):
        Segments.from_ids(IDS).sum(data, out=out)
    assert (out == 1).all()


@pytest.mark.parametrize(
    ("bad_call", "error", "phrase"),
    [
        (lambda x: fastseg.unsorted_segment_sum(x, IDS, 2), InvalidArgumentError, r"\[2\] = 2 is"),
        (lambda x: fastseg.segment_sum(x, IDS.float()), TypeError, "cast them"),
        (lambda x: fastseg.segment_sum(x.to_sparse(), IDS), TypeError, "to_dense"),
        (lambda x: fastseg.segment_sum(x.view(torch.bits16), IDS), TypeError, "bits16"),
        (lambda x: fastseg.segment_sum(x), TypeError, "missing 1 required"),
        (lambda x: fastseg.segment_sum(x, IDS, 3, 4), TypeError, "positional arguments"),
        (lambda x: fastseg.segment_sum(x, IDS, data=x), TypeError, "multiple values"),
        (lambda x: fastseg.segment_sum(x, IDS, out=x), TypeError, "unexpected keyword"),
        (lambda x: Segments.from_ids(IDS).sum(np.ones(3), out=x), TypeError, "plain numpy array"),
    ],
)
def test_errors_name_the_cause(bad_call, error, phrase):
    with pytest.raises(error, match=phrase):
        bad_call(torch.ones(3))


def test_a_tensor_without_storage_is_refused():
    data = torch.ones(3)
    data.untyped_storage().resize_(0)
    with pytest.raises(InvalidArgumentError, match="freed"):
        fastseg.segment_sum(data, IDS)


def test_inference_mode():
    with torch.inference_mode():
        out = torch.empty(3)
        Segments.from_ids(IDS).sum(torch.ones(3, requires_grad=True), out=out)
    assert out.tolist() == [2, 0, 1]


LOADER = """
import {first}
import torch

class Bags(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, item):
        import fastseg

        segments = fastseg.Segments.from_ids(torch.arange(400_000) % 2)
        data = torch.full((400_000, 4), float(item), requires_grad=True)
        sums = segments.sum(data)
        sums.sum().backward()
        return sums.detach(), data.grad[0], segments

torch.ones(2_000_000).exp()  # starts torch's OpenMP threads
if "{first}" == "fastseg":
    Bags()[0]  # and fastseg's; otherwise a worker is the first to import it
loader = torch.utils.data.DataLoader(
    Bags(), batch_size=None, num_workers=2, multiprocessing_context="fork", timeout=60
)
for sums, gradient, segments in loader:
    print(int(sums[0, 0]), int(gradient[0]), int(segments.count(torch.ones(400_000))[1]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.parametrize("first", ["fastseg", "torch"])
def test_forked_loader_workers_after_either_import_order(first):
    command = [sys.executable, "-c", LOADER.format(first=first)]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=120)
    assert printed.stdout.splitlines() == [f"{200_000 * item} 1 200000" for item in range(4)]


@pytest.mark.parametrize("name", ["segment_mean", "unsorted_segment_max", "sparse_segment_sum"])
def test_clean_tensors_need_no_plan(name, rng, monkeypatch):
    function, arguments = call(name, rng)
    expected = function(**arguments)
    monkeypatch.setattr(OPERATIONS[name], "plan", None)
    bound = inspect.signature(function).bind(**tensors(arguments))
    assert_same(function(*bound.args), tensors(expected))

"""The stand-in for CuPy offers only what CuPy has, and refuses what it refuses.

With `--backend=gpu`, the tests that take `cupy` hold the real one to the same expectations.
"""

import inspect
import json
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tests import emulator
from tests.support.waits import count_waits

pytestmark = pytest.mark.device_only


@pytest.fixture
def cupy(backend):
    return backend.cupy


def parameters_of(value):
    try:
        parameters = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return None
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return None
    return [each.name for each in parameters if each.kind is not each.POSITIONAL_ONLY]


def public_paths(owner, prefix=""):
    """Yield the dotted name of everything that the stand-in offers."""
    for name, value in vars(owner).items():
        is_protocol = inspect.isclass(owner) and name.endswith("__") and inspect.isfunction(value)
        if is_protocol or not name.startswith("_"):
            yield prefix + name
            is_own_class = inspect.isclass(value) and "cupy" in value.__module__
            if inspect.ismodule(value) or is_own_class:
                yield from public_paths(value, f"{prefix}{name}.")


def describe(cupy, paths):
    """Give the parameters of each path that exists, and the loops of those that are ufuncs."""
    found = {}
    for path in paths:
        value = cupy
        for name in path.split("."):
            value = getattr(value, name, ...)
        if value is not ...:
            is_positional = path.endswith("__") and not path.endswith("__init__")
            found[path] = {
                "parameters": None if is_positional else parameters_of(value),
                "loops": getattr(value, "types", None),
            }
    return found


@pytest.fixture(scope="module")
def real():
    """Describe the installed CuPy, which imports without a GPU, from a process of its own."""
    script = f"""if True:
        import json, sys, cupy
        from {__name__} import describe
        print(json.dumps(describe(cupy, sys.argv[1:])))
    """
    command = [sys.executable, "-c", script, *public_paths(emulator.cupy)]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]))


def test_every_name_and_keyword_is_real(real):
    offered = describe(emulator.cupy, public_paths(emulator.cupy))
    assert {"empty", "ndarray.get", "cuda.Stream.wait_event"} <= offered.keys()
    assert offered.keys() == real.keys()
    for path, description in offered.items():
        ours, theirs = description["parameters"], real[path]["parameters"]
        if ours and theirs:
            assert [name for name in theirs if name in ours] == ours, path


@pytest.mark.parametrize("dtype", [*"?bBiqQefdFD", ml_dtypes.bfloat16])
def test_ufuncs_give_the_dtype_of_cupys_first_fitting_loop(real, dtype):
    array = emulator.cupy.ones(1, dtype)
    compared = 0
    for name, description in real.items():
        loops = [
            [ml_dtypes.bfloat16 if code == "E" else code for code in loop.replace("->", "")]
            for loop in description["loops"] or []
        ]
        if not loops:
            continue
        outputs = [out for *ins, out in loops if all(np.can_cast(dtype, code) for code in ins)]
        try:
            result = getattr(emulator.cupy, name)(*[array] * (len(loops[0]) - 1))
        except TypeError:
            continue
        assert [result.dtype] == outputs[:1], name
        compared += 1
    assert compared > 10


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (TypeError, "np.asarray(x)"),
        (TypeError, "cupy.asarray([1, 2]) + np.array(1)"),
        (TypeError, "host * x"),
        (TypeError, "x + [1, 2, 3]"),
        (TypeError, "cupy.maximum(x, host)"),
        (TypeError, "cupy.where(x > 0, x, host)"),
        (TypeError, "cupy.concatenate([x, host])"),
        (TypeError, "cupy.ascontiguousarray(host)"),
        (TypeError, "cupy.broadcast_to(host, (2, 3))"),
        (TypeError, "cupy.may_share_memory(x, host)"),
        (TypeError, "cupy.sqrt(x, where=x > 0)"),
        (TypeError, "x.astype(int, casting='unsafe')"),
        (TypeError, "range(x.astype(int)[0])"),
        (ValueError, "x[:] = host"),
        (ValueError, "cupy.asarray(['a'])"),
        (ValueError, "cupy.empty(1, 'M8[s]')"),
        (ValueError, "cupy.empty(1, object)"),
        (ValueError, "cupy.empty(1, np.longdouble)"),
        (ValueError, "cupy.empty(1, '>f4')"),
        (ValueError, "cupy.empty(4, 'i1,f8')[::2].copy()"),
        (MemoryError, "cupy.empty(2**45)"),
        (AttributeError, "x.flags.writeable"),
        (AttributeError, "x.flags.aligned"),
        (AttributeError, "x.setflags"),
        (AttributeError, "x.ctypes"),
        (AttributeError, "cupy.errstate"),
    ],
)
def test_refusals(cupy, error, code):
    with pytest.raises(error):
        exec(code, {"cupy": cupy, "np": np, "x": cupy.ones(3), "host": np.ones(3)})


def test_leaving_a_block_forgets_a_stream_chosen_with_use(cupy):
    with cupy.cuda.Stream() as enclosing:
        cupy.cuda.Stream().use()
        with cupy.cuda.Stream():
            pass
        assert cupy.cuda.get_current_stream() == enclosing


def test_getting_a_strided_array_forgets_a_stream_chosen_with_use(cupy):
    with cupy.cuda.Stream() as enclosing:
        cupy.cuda.Stream().use()
        cupy.ones(4)[::2].get()
        assert cupy.cuda.get_current_stream() == enclosing


def test_two_wrappers_of_one_memory_seem_not_to_overlap(cupy):
    whole = cupy.ones(4)
    wrapper = cupy.cuda.UnownedMemory(whole[1:].data.ptr, 24, whole, 0)
    rest = cupy.ndarray(3, whole.dtype, cupy.cuda.MemoryPointer(wrapper, 0))
    assert not cupy.may_share_memory(whole, rest)


def test_results_stay_on_the_device(cupy):
    x = cupy.arange(6).reshape(2, 3)
    for result in (x[1, 2], x.sum(), x.max(), np.float32(2) * x, np.int8(1) < x, np.sqrt(x)):
        assert type(result) is cupy.ndarray
    assert cupy.may_share_memory(x, x.reshape(3, 2))
    assert not cupy.may_share_memory(x, x.T.reshape(6))
    assert x[1:, ::-1].data.ptr == x.data.ptr + 5 * 8
    assert x.T.astype(np.int32).strides == (4, 12)
    assert cupy.empty(0).data.ptr == 0
    halves = x.astype(ml_dtypes.bfloat16)
    assert cupy.where(x > 2, halves, halves).dtype == np.float32


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("x.get()", 1),
        ("x[0].item()", 1),
        ("bool(x[0]), int(x[1]), float(x[2])", 3),
        ("x.tolist()", 1),
        ("x[x > 0]", 1),
        ("cupy.cuda.get_current_stream().synchronize()", 1),
        ("cupy.cuda.get_current_stream().record().synchronize()", 1),
        ("cupy.asarray(np.ones(3)) + x.argsort().cumsum() + x.sum()", 0),
    ],
)
def test_waits_are_counted(cupy, code, expected):
    x = cupy.ones(3)
    with count_waits(cupy) as waits:
        exec(code, {"cupy": cupy, "np": np, "x": x})
    assert len(waits) == expected

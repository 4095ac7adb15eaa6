"""The public names and signatures. They are released: add to them, but never change one."""

import inspect
import subprocess
import sys

import pytest

import fastseg
from tests.support.arrays import ARITHMETIC, AXIS_REDUCTIONS, LINEAR

pytestmark = pytest.mark.cpu_only

SPARSE_LOSS_OPTIONS = "ignore_index=None, label_smoothing=0.0"
FUNCTIONS = {
    **{f"segment_{op}": "data, segment_ids, num_segments=None" for op in ARITHMETIC},
    **{f"unsorted_segment_{op}": "data, segment_ids, num_segments" for op in ARITHMETIC},
    **{
        f"sparse_segment_{op}{suffix}": signature
        for op in LINEAR
        for suffix, signature in [
            ("", "data, indices, segment_ids, num_segments=None"),
            ("_with_num_segments", "data, indices, segment_ids, num_segments"),
            ("_grad", "grad, indices, segment_ids, output_dim0"),
        ]
    },
    **{f"reduce_{op}": "input_tensor, axis=None, keepdims=False" for op in AXIS_REDUCTIONS},
    "dynamic_partition": "data, partitions, num_partitions",
    "dynamic_stitch": "indices, data",
    "softmax_cross_entropy_with_logits": "labels, logits, axis=-1",
    "softmax_cross_entropy_with_backprop": "*, labels, logits",
    "sparse_softmax_cross_entropy_with_logits": f"labels, logits, *, {SPARSE_LOSS_OPTIONS}",
    "sparse_softmax_cross_entropy_with_backprop": f"*, labels, logits, {SPARSE_LOSS_OPTIONS}",
    "vjp": "op, *args, wrt=None, **kwargs",
    "set_num_threads": "n",
    "get_num_threads": "",
    "show_config": "",
}

PLAIN = "data, *, axis=0, out=None"
FILLING = f"{PLAIN}, fill_value=None, skipna=False"
METHODS = {
    "from_ids": "segment_ids, num_segments=None, *, indices=None",
    "from_offsets": "offsets, *, indices=None",
    "from_lengths": "lengths, *, indices=None",
    "from_keys": "*keys",
    **dict.fromkeys(LINEAR, f"{FILLING}, weights=None"),
    **dict.fromkeys(["prod", "min", "max", "argmin", "argmax", "logsumexp"], FILLING),
    **dict.fromkeys(["var", "std"], f"{FILLING}, ddof=0"),
    **dict.fromkeys(["any", "all", "count", "softmax", "log_softmax", "cumsum"], PLAIN),
    "broadcast": "values, *, axis=0, out=None",
}


def public_names(holder):
    return {name for name in dir(holder) if not name.startswith("_")}


def assert_signature(function, expected):
    """Annotations and the order of keyword-only parameters are free."""
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    text = str(signature.replace(parameters=bare, return_annotation=signature.empty))[1:-1]
    (positional, _, keywords), wanted = text.partition("*, "), expected.partition("*, ")
    assert positional == wanted[0]
    assert set(keywords.split(", ")) == set(wanted[2].split(", "))
    assert inspect.getdoc(function)


def test_the_modules_names():
    names = {*FUNCTIONS, "Segments", "InvalidArgumentError"}
    assert public_names(fastseg) == names
    assert set(fastseg.__all__) - {"__version__"} == names


def test_the_names_of_segments():
    names = {*METHODS, "num_segments", "counts", "keys"}
    assert public_names(fastseg.Segments.from_ids([0])) == names


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_signatures(name):
    assert getattr(fastseg, name).__name__ == name
    assert_signature(getattr(fastseg, name), FUNCTIONS[name])


@pytest.mark.parametrize("name", METHODS)
def test_method_signatures(name):
    assert_signature(getattr(fastseg.Segments.from_ids([0]), name), METHODS[name])


def test_the_error_is_a_value_error():
    assert issubclass(fastseg.InvalidArgumentError, ValueError)


def test_numpy_input_imports_no_framework():
    code = "import sys, fastseg; fastseg.segment_sum([1.0], [0]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "cupy", "dask", "jax", "tensorflow", "pandas", "scipy"} & set(modules)

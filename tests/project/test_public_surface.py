"""The public names, and the registry's records. test_released.py holds the released signatures."""

import inspect
import pickle
import subprocess
import sys

import pytest

import fastseg
from tests.support.every_call import NAMES, Inputs, flatten
from tests.support.operations import ALL_METHODS, FUNCTIONS, PUBLIC, TRAITS

pytestmark = pytest.mark.cpu_only

OTHER_FUNCTIONS = ["vjp", "set_num_threads", "get_num_threads", "show_config"]
CONSTRUCTORS = ["from_ids", "from_offsets", "from_lengths", "from_keys"]


def public_names(holder):
    return {name for name in dir(holder) if not name.startswith("_")}


def test_the_modules_names():
    names = {*FUNCTIONS, *OTHER_FUNCTIONS, "Segments", "InvalidArgumentError"}
    assert public_names(fastseg) - {"torch"} == names  # which appears once it is imported
    assert set(fastseg.__all__) - {"__version__"} == names


def test_the_names_of_segments():
    names = {*ALL_METHODS, *CONSTRUCTORS, "lookup"}
    names |= {"num_segments", "counts", "keys", "ids", "order", "offsets"}
    assert public_names(fastseg.Segments.from_ids([0])) == names


@pytest.mark.parametrize("name", [*FUNCTIONS, *OTHER_FUNCTIONS, *ALL_METHODS])
def test_a_pickled_function_names_no_private_module(name):
    function = getattr(fastseg.Segments if name in ALL_METHODS else fastseg, name)
    assert function.__name__ == name
    assert b"fastseg._" not in pickle.dumps(function)
    assert pickle.loads(pickle.dumps(function)) is function


@pytest.mark.parametrize("name", PUBLIC)
def test_a_record_names_only_arguments_that_exist(name):
    traits, parameters = TRAITS[name], inspect.signature(PUBLIC[name].function).parameters
    assert {*PUBLIC[name].arrays, traits.size, traits.size_from} <= {*parameters, None}
    assert set(traits.linear_in) <= set(traits.differentiable) <= {*traits.data, *traits.weights}


@pytest.mark.parametrize("name", NAMES)
def test_a_record_foretells_the_layouts_of_the_results(name):
    call = Inputs(40, 3).call(name)
    holder = {"self": call.function.__self__} if inspect.ismethod(call.function) else {}
    layouts = PUBLIC[call.function.__name__].layouts(call.arguments | holder)
    for result, (shape, dtype) in zip(flatten(call.result()), layouts, strict=True):
        assert result.dtype == dtype
        assert all(told in (None, extent) for told, extent in zip(shape, result.shape, strict=True))


@pytest.mark.parametrize(
    ("kinds", "names"),
    [
        ("iufc", "segment_sum unsorted_segment_mean sparse_segment_mean reduce_prod"),
        ("iuf", "segment_min unsorted_segment_max reduce_max"),
        ("f", "segment_sqrt_n reduce_logsumexp logsumexp softmax log_softmax"),
        ("biuf", "sqrt_n min max argmin argmax"),
        ("biufc", "sum prod mean var std any all count cumsum broadcast reduce_any reduce_all"),
    ],
)
def test_the_released_dtypes_are_still_taken(kinds, names):
    """The other tests take their dtypes from the records, and so would not miss one."""
    assert all(set(kinds) <= set(TRAITS[name].kinds) for name in names.split())


def test_the_error_is_a_value_error():
    assert issubclass(fastseg.InvalidArgumentError, ValueError)


def test_numpy_input_imports_no_framework():
    code = "import sys, fastseg; fastseg.segment_sum([1.0], [0]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "cupy", "dask", "jax", "tensorflow", "pandas", "scipy"} & set(modules)
    assert "ml_dtypes" not in modules

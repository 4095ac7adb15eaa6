"""Lists of operations, read from the registry, so that a new one gets the generic tests unasked."""

import numpy as np

from fastseg._registry import OPERATIONS
from tests.reference.accuracy import kind
from tests.support import arrays

PUBLIC = {name: each for name, each in OPERATIONS.items() if not name.startswith("_")}
TRAITS = {name: each.traits for name, each in PUBLIC.items()}


def of_family(*families):
    return [name for name, traits in TRAITS.items() if traits.family in families]


def takes(name, parameter):
    return parameter in PUBLIC[name].parameters


FUNCTIONS = [name for name, each in PUBLIC.items() if not each.is_method]
LOSSES = of_family("dense loss", "sparse loss")
WITHOUT_GRADIENT = {name for name, traits in TRAITS.items() if not traits.differentiable}

# The last words of functions' names: "sum" stands for segment_sum, reduce_sum and so on.
ARITHMETIC = [name.removeprefix("segment_") for name in of_family("sorted")]
LINEAR = [op for op in ARITHMETIC if f"sparse_segment_{op}" in PUBLIC]
AXIS_REDUCTIONS = [name.removeprefix("reduce_") for name in of_family("axis")]

ALL_METHODS = [name for name, each in PUBLIC.items() if each.is_method]
METHODS = [name for name in ALL_METHODS if TRAITS[name].family != "dot"]
"""Those whose arrays of data have one shape, of any rank."""
REDUCTIONS = of_family("per segment")
PER_MEMBER = of_family("per member")
OF_MEMBERS = of_family("per segment", "per member", "top", "per slot")
"""The methods whose data has one row per member."""
FILLABLE = [op for op in REDUCTIONS if takes(op, "fill_value")]
WEIGHTED = [op for op in METHODS if takes(op, "weights")]
DIFFERENTIABLE = [op for op in METHODS if op not in WITHOUT_GRADIENT]
SKIPPING = [op for op in METHODS if takes(op, "skipna")]
SKIPPING_BY_PLAN = [op for op in SKIPPING if not TRAITS[op].quick]
"""Those in which `skipna` is more than a switch of the folds' kernels."""
SKIPPING_WITH_GRADIENT = [op for op in SKIPPING if op in DIFFERENTIABLE]


def dtypes_of(name):
    """The dtypes of data that a function or method accepts."""
    return [dtype for dtype in arrays.DTYPES if kind(np.dtype(dtype)) in TRAITS[name].kinds]


def function_dtypes(op):
    """The same for the functions whose names end in `op`."""
    return dtypes_of(f"reduce_{op}" if op in AXIS_REDUCTIONS else f"segment_{op}")


def operands(name, data):
    """`data`, and then the same values in another order for each further array of data."""
    further = len(TRAITS[name].data) - 1
    return (data, *(np.roll(data, 1 + n) for n in range(further)))


def required(name):
    """Usual values for the arguments that are not arrays and have no default."""
    return {key: value for key, value in {"q": 0.3, "k": 3}.items() if takes(name, key)}


def arguments(name, data):
    """All the positional arguments that a method needs."""
    return (*operands(name, data), *required(name).values())

"""The CPU kernels' enums equal Python's, and a value that they do not implement is refused."""

from enum import IntEnum

import ml_dtypes
import numpy as np
import pytest

from fastseg._backend import cpu
from fastseg._backend.primitives import Derivative, Finish, Fold, Recipe, Rule, Runs, Terms

pytestmark = pytest.mark.cpu_only

ENUMS = [Fold, Finish, Rule, Derivative]


def numbers(enum):
    return {name: int(value) for name, value in enum.__members__.items()}


def unknown_values(enum):
    return [-1, len(enum), 1000]


def reduce(fold, finish, dtype=np.float32):
    recipe = Recipe(fold, finish, np.zeros(1, dtype))
    cpu.reduce(recipe, np.ones((1, 4, 1), dtype), Runs(), np.empty((1, 1, 1), dtype))


def scatter(fold, finish, dtype=np.float32):
    recipe = Recipe(fold, finish, np.zeros(1, dtype))
    ids = np.zeros(4, np.int64)
    cpu.scatter(recipe, np.ones((1, 4, 1), dtype), ids, None, np.empty((1, 1, 1), dtype))


@pytest.mark.parametrize("enum", ENUMS)
def test_the_compiled_enums_equal_pythons(enum):
    assert numbers(getattr(cpu.kernels, enum.__name__)) == numbers(enum)


@pytest.mark.parametrize("enum", ENUMS)
def test_the_check_at_import_notices_any_drift(enum):
    names = list(enum.__members__)
    for changed in ([*names, "NEW"], names[:-1], names[::-1], [*names[:-1], "RENAMED"]):
        with pytest.raises(ImportError, match=enum.__name__):
            cpu._check_enum(IntEnum(enum.__name__, changed, start=0))


@pytest.mark.parametrize("primitive", [reduce, scatter])
@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float16, np.float64, np.complex64])
def test_an_unknown_fold_or_finish_raises(primitive, dtype):
    for fold in unknown_values(Fold):
        with pytest.raises(ValueError, match="no fold"):
            primitive(fold, Finish.TOTAL, dtype)
    for finish in unknown_values(Finish):
        with pytest.raises(ValueError, match="no finish"):
            primitive(Fold.PROD, finish, dtype)


@pytest.mark.parametrize(
    ("fold", "finish", "dtype"),
    [
        (Fold.VARIANCE, Finish.MEAN, np.int64),
        (Fold.LOGSUMEXP, Finish.TOTAL, np.uint8),
        (Fold.MAX, Finish.TOTAL, np.complex128),
    ],
)
def test_a_fold_that_a_dtype_lacks_raises(fold, finish, dtype):
    with pytest.raises(ValueError, match="no fold"):
        reduce(fold, finish, dtype)


@pytest.mark.parametrize("fold", Fold)
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_every_fold_has_loops_for_floats(fold, dtype):
    special = {Fold.ARGMIN: np.int64, Fold.ARGMAX: np.int64, Fold.ANY: bool, Fold.ALL: bool}
    out = np.empty((1, 1, 1), special.get(fold, dtype))
    recipe = Recipe(fold, Finish.TOTAL, np.zeros(1, out.dtype))
    assert not cpu.reduce(recipe, np.ones((1, 4, 1), dtype), Runs(), out)


def test_an_unknown_rule_raises():
    data = np.ones((1, 4, 1))
    for rule in unknown_values(Rule):
        with pytest.raises(ValueError, match="no rule"):
            cpu.spread(rule, Terms(), data, None, None, np.empty_like(data))


def test_an_unknown_derivative_raises():
    logits = np.ones((2, 3))
    for derivative in unknown_values(Derivative):
        with pytest.raises(ValueError, match="no derivative"):
            cpu.cross_entropy(logits, logits, np.empty(2), np.empty_like(logits), derivative)

"""The oracle must be able to say no."""

import numpy as np
import pytest

from tests import reference
from tests.reference import assert_close
from tests.support import arrays, operations
from tests.support.checks import values_of

pytestmark = pytest.mark.cpu_only


def test_a_naive_float32_sum_is_rejected():
    data = np.full(100_000, 0.1, np.float32)
    expected = reference.reduce_sum(data)
    assert_close(np.float32(10_000), expected)
    with pytest.raises(AssertionError, match="wrong"):
        assert_close(np.cumsum(data)[-1], expected)


@pytest.mark.parametrize("op", operations.DIFFERENTIABLE)
@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-4), ("float64", 1e-11)])
def test_small_errors_and_wrong_kinds_of_result_are_rejected(op, dtype, error):
    expected = getattr(reference.Segments.from_ids([0, 0, 1, 1, 1], 5), op)(
        *operations.arguments(op, np.arange(1, 6, dtype=dtype) ** 1.5)
    )
    expected = values_of(expected)
    right = expected.value.astype(dtype)
    assert_close(right, expected)
    for wrong in [
        right * (1 + error),
        right * np.nan,
        np.full_like(right, np.inf),
        right[None],
        right + 0j,
    ]:
        with pytest.raises(AssertionError):
            assert_close(wrong, expected)


@pytest.mark.parametrize("layout", arrays.LAYOUTS)
def test_a_layout_keeps_the_values(rng, layout):
    data = arrays.values(rng, (2, 3, 4))
    np.testing.assert_array_equal(arrays.LAYOUTS[layout](data), data)

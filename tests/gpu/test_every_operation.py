"""Each registered operation and its gradients on the device, beside the CPU's.

This is the first test of a new GPU, and what compute-sanitizer watches.
"""

import numpy as np
import pytest

from tests.support import every_call

pytestmark = pytest.mark.device_only


@pytest.mark.parametrize("name", every_call.NAMES)
@pytest.mark.parametrize("width", [1, 36])
def test_an_operation_agrees_with_the_cpu_and_with_itself(backend, name, width):
    rows = backend.size(40_000 if width == 1 else 3_000, 300)
    call = every_call.Inputs(rows, width, "float64").call(name)
    on_device = call.converted(backend.array)
    first, second = (every_call.flatten(on_device.with_gradients(), backend.numpy) for _ in "12")
    assert every_call.digest(first) == every_call.digest(second)
    for result, expected in zip(first, every_call.flatten(call.with_gradients()), strict=True):
        np.testing.assert_allclose(result, expected, 1e-7, 1e-7, strict=True)

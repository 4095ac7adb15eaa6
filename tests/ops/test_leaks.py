"""Calls by the thousand, many of which fail, leave no objects, references or memory behind."""

import gc
import sys
from pathlib import Path

import numpy as np
import pytest

import fastseg
from tests.support.every_call import NAMES, Call, Inputs, flatten
from tests.support.fresh_python import linux_only, run_fresh

pytestmark = [pytest.mark.cpu_only, linux_only]


def failing(call, error, **changes):
    changed = Call(call.function, call.arguments | changes)

    def fail():
        try:
            changed.result()
        except error:
            return
        raise AssertionError(f"{call.function.__name__} raised no {error.__name__}")

    return fail


def actions_for(call):
    """The call, its gradients, and its failures before, in and after a kernel."""
    actions = [*4 * [call.result], call.with_gradients]
    for key, value in call.arguments.items():
        if isinstance(value, np.ndarray) and value.dtype.kind == "i":
            spoiled = np.append(2**40, value[1:])
            actions.append(failing(call, fastseg.InvalidArgumentError, **{key: spoiled}))
        elif key in call.traits().data and call.traits().family != "axis":
            actions.append(failing(call, (TypeError, ValueError), **{key: [None]}))
        elif key in ("num_segments", "output_dim0", "num_partitions"):
            actions.append(failing(call, MemoryError, **{key: 2**55}))
    return actions


def resident_kibibytes():
    return int(Path("/proc/self/status").read_text().partition("VmRSS:")[2].split()[0])


def growth_over(count):
    """The most that a count of objects or references changes per round, and the new KiB."""
    inputs = Inputs(12, 3)
    calls = [inputs.call(name) for name in NAMES]
    actions = [action for call in calls for action in actions_for(call)]
    actions += [lambda: inputs.grouping("gathered").counts]
    actions += [lambda: fastseg.Segments.from_keys(inputs.shuffled, inputs.weights).keys]
    build = Call(fastseg.Segments.from_ids, {"segment_ids": inputs.shuffled})
    actions += [failing(build, fastseg.InvalidArgumentError, num_segments=0)]
    rounds = -(-count // len(actions))
    given = [leaf for call in calls for leaf in flatten([*call.arguments.values()]) if leaf.ndim]
    dtypes = map(np.dtype, ["float32", "float64", "int32", "int64", "uint8"])
    watched = [*given, *dtypes, None, True, False, fastseg.InvalidArgumentError, fastseg.Segments]

    def counts_after(rounds):
        for _ in range(rounds):
            for action in actions:
                action()
        sys._clear_type_cache()  # it keeps the names of attributes that were looked up
        gc.collect()
        return np.array([sys.getallocatedblocks(), *map(sys.getrefcount, watched)])

    counts, memory = counts_after(10), resident_kibibytes()
    return abs(counts_after(rounds) - counts).max() / rounds, resident_kibibytes() - memory


@pytest.mark.parametrize(
    ("count", "kibibytes"), [(20_000, 400), pytest.param(100_000, 1024, marks=pytest.mark.slow)]
)
def test_nothing_is_left_behind(count, kibibytes):
    # In this process, what earlier tests have left is still being freed.
    per_round, memory = run_fresh(growth_over, count)
    assert per_round < 0.5  # a leak in any one action would add at least 1
    assert memory < kibibytes

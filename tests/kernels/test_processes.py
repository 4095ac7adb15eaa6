"""Forked children and process pools. A child that used its parent's OpenMP threads would hang.

test_torch.py has the child that is the first to import fastseg, after its parent ran torch.
"""

import multiprocessing

import joblib
import numpy as np
import pytest

import fastseg
from tests.kernels.test_races import repeating
from tests.support.fresh_python import linux_only, run_fresh

pytestmark = [pytest.mark.cpu_only, linux_only]

ROWS = 400_000
SUMS = [ROWS / 2, ROWS / 2]


def threaded_sums(segments=None):
    fastseg.set_num_threads(2)
    segments = segments or fastseg.Segments.from_ids(np.arange(ROWS) % 2)
    return segments.sum(np.ones(ROWS)).tolist(), fastseg.get_num_threads()


def in_pool(method, *args):
    if method == "loky":
        return joblib.Parallel(2, backend=method)([joblib.delayed(threaded_sums)(*args)])[0]
    with multiprocessing.get_context(method).Pool(1) as pool:
        return pool.apply(threaded_sums, args)


def pools_after_use():
    segments = fastseg.Segments.from_ids(np.arange(ROWS) % 2)
    found = {"parent": threaded_sums(segments)}
    for method in ("fork", "forkserver", "spawn", "loky"):
        found[method] = in_pool(method, segments)
    with repeating(threaded_sums):
        found["forks beside a kernel"] = [in_pool("fork") for _ in range(5)]
    return found | {"parent afterwards": threaded_sums(segments)}


def test_pools_after_use_in_the_parent():
    found = run_fresh(pools_after_use)
    threaded, forked = [SUMS, found["parent"][1]], [SUMS, 1]
    assert found == {
        **dict.fromkeys(["parent", "spawn", "loky", "parent afterwards"], threaded),
        **dict.fromkeys(["fork", "forkserver"], forked),
        "forks beside a kernel": 5 * [forked],
    }

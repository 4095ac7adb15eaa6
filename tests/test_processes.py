"""Forked children and process pools. A child that used its parent's OpenMP threads would hang.

The scenarios run in new interpreters, and import fastseg only when they mean to.
"""

import importlib.util
import multiprocessing
import sys

import joblib
import numpy as np
import pytest

from tests.fresh_python import linux_only, run_fresh

pytestmark = [pytest.mark.cpu_only, linux_only]

ROWS = 400_000
SUMS = [ROWS / 2, ROWS / 2]


def threaded_sums(segments=None):
    import fastseg

    fastseg.set_num_threads(2)
    segments = segments or fastseg.Segments.from_ids(np.arange(ROWS) % 2)
    return segments.sum(np.ones(ROWS)).tolist(), fastseg.get_num_threads()


def in_pool(method, *args):
    with multiprocessing.get_context(method).Pool(2) as pool:
        return pool.starmap(threaded_sums, 3 * [args])


def pool_after_use(method):
    import fastseg

    segments = fastseg.Segments.from_ids(np.arange(ROWS) % 2)
    before = threaded_sums(segments)
    if method in ("loky", "threading"):
        jobs = 3 * [joblib.delayed(threaded_sums)(segments)]
        workers = joblib.Parallel(2, backend=method)(jobs)
    else:
        workers = in_pool(method, segments)
    return before, workers, threaded_sums(segments)


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn", "loky", "threading"])
def test_a_pool_after_use_in_the_parent(method):
    before, workers, after = run_fresh(pool_after_use, method)
    assert before == after == [SUMS, before[1]]
    assert workers == 3 * [[SUMS, 1 if method.startswith("fork") else before[1]]]


def first_import_in_children_of_torch():
    import torch

    torch.set_num_threads(2)
    torch.ones(2_000_000).exp()
    assert "fastseg" not in sys.modules
    return in_pool("fork")


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
def test_a_first_import_in_a_child_whose_parent_ran_torch():
    assert run_fresh(first_import_in_children_of_torch) == 3 * [[SUMS, 1]]


def forks_beside_a_busy_thread():
    from tests.test_races import repeating

    threaded_sums()
    with repeating(threaded_sums):
        return [found for _ in range(3) for found in in_pool("fork")]


def test_a_fork_while_another_thread_is_in_a_kernel():
    assert run_fresh(forks_beside_a_busy_thread) == 9 * [[SUMS, 1]]

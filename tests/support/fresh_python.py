"""Run a test's function in a new interpreter, for what a process can set or do only once."""

import importlib
import json
import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, /proc or Linux limits")


def run_fresh(function, *args, **variables):
    """Return `function(*args)`, through JSON. OpenMP's settings are those in `variables` alone."""
    script = (
        f"import json; from {function.__module__} import {function.__name__} as function; "
        f"print(json.dumps(function(*{args!r})))"
    )
    settings = ("OMP_", "MALLOC_")  # a Dask cluster leaves some of each behind
    kept = {name: value for name, value in os.environ.items() if not name.startswith(settings)}
    with subprocess.Popen(
        [sys.executable, "-c", script],
        cwd=ROOT,
        env=kept | {"OMP_WAIT_POLICY": "passive"} | variables,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            printed = process.communicate(timeout=300)[0]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)  # a child that hangs would outlive its parent
            raise
    assert process.returncode == 0
    return json.loads(printed)


def run_with_each_setting(function, variable, values):
    """Map each value of a variable that fastseg reads at import to `function()`, or to its error.

    Each runs in a fork of one new interpreter, and so on one thread.
    """
    return run_fresh(_fork_for_each, function.__module__, function.__name__, variable, values)


def _fork_for_each(module, name, variable, values):
    importlib.import_module("ml_dtypes")  # most of the time that importing fastseg takes
    found = {}
    for value in values:
        os.environ[variable] = value
        with multiprocessing.get_context("fork").Pool(1) as pool:
            try:
                found[value] = pool.apply(_import_and_call, (module, name))
            except ValueError as error:
                found[value] = str(error)
    return found


def _import_and_call(module, name):
    return getattr(importlib.import_module(module), name)()

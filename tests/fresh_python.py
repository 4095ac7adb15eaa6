"""Run a test's function in a new interpreter, for what a process can set or do only once."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, /proc or Linux limits")


def run_fresh(function, *args, **variables):
    """Return `function(*args)`, through JSON. OpenMP's settings are those in `variables` alone."""
    script = (
        f"import json; from {function.__module__} import {function.__name__} as function; "
        f"print(json.dumps(function(*{args!r})))"
    )
    kept = {name: value for name, value in os.environ.items() if not name.startswith("OMP_")}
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

"""Thread settings, `show_config` and the cap on the SIMD level."""

import os
import subprocess
import sys

import numpy as np
import pytest

import fastseg
from tests.checks import invalid

pytestmark = pytest.mark.cpu_only

LEVELS = ["baseline", "avx2", "avx512"]


def parse(printed):
    return dict(line.split(": ", 1) for line in printed.splitlines())


def show_config_under(cap):
    environment = {name: value for name, value in os.environ.items() if name != "FASTSEG_SIMD"}
    return subprocess.run(
        [sys.executable, "-c", "import fastseg; fastseg.show_config()"],
        env=environment | ({"FASTSEG_SIMD": cap} if cap else {}),
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.fixture(scope="module")
def best_level():
    return parse(show_config_under(None).stdout)["SIMD"].split()[0]


def test_show_config(capsys):
    assert fastseg.show_config() is None
    config = parse(capsys.readouterr().out)
    assert list(config) == ["version", "SIMD", "OpenMP", "threads", "GPU"]
    assert config["version"] == fastseg.__version__
    assert config["threads"] == str(fastseg.get_num_threads())


@pytest.mark.parametrize("cap", LEVELS)
def test_the_variable_caps_the_simd_level(best_level, cap):
    level = parse(show_config_under(cap).stdout)["SIMD"].split()[0]
    assert level == min(cap, best_level, key=LEVELS.index)


def test_an_unknown_simd_level_is_reported():
    assert "FASTSEG_SIMD" in show_config_under("avx3").stderr


@pytest.mark.parametrize("count", [1, 3, np.int64(2)])
def test_the_thread_count_is_kept(set_threads, capsys, count):
    fastseg.show_config()
    has_openmp = not parse(capsys.readouterr().out)["OpenMP"].startswith("no")
    set_threads(count)
    assert fastseg.get_num_threads() == (count if has_openmp else 1)


def test_a_bad_thread_count_changes_nothing(set_threads):
    set_threads(1)
    for count in (0, -1):
        with invalid():
            set_threads(count)
    with pytest.raises(TypeError):
        set_threads(2.0)
    assert fastseg.get_num_threads() == 1


def test_importing_every_module_does_not_crash():
    """As documentation tools do, which reaches the builds for better processors."""
    code = """
import importlib, pkgutil, fastseg
for module in pkgutil.iter_modules(fastseg.__path__):
    if module.name.startswith("_cpu_"):
        try:
            importlib.import_module("fastseg." + module.name)
        except ImportError as error:
            assert "cannot run" in str(error)
"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

"""Thread settings, `show_config` and the cap on the SIMD level."""

import contextlib
import importlib
import io
import pkgutil

import numpy as np
import pytest

import fastseg
from fastseg import _cpu_kernels
from fastseg._backend import cpu
from tests.support.checks import invalid
from tests.support.fresh_python import run_with_each_setting

pytestmark = pytest.mark.cpu_only

LEVELS = ["baseline", "avx2", "avx512"]


def shown_config():
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert fastseg.show_config() is None
    return dict(line.split(": ", 1) for line in printed.getvalue().splitlines())


def loaded_level():
    families = (cpu._group, cpu._members, cpu._move, cpu._loss)
    (level,) = {module.__name__.rpartition("_")[2] for module in families}
    assert cpu._fold.__name__.endswith("fold_avx2" if level == "avx512" else f"fold_{level}")
    return level


def test_show_config():
    config = shown_config()
    assert list(config) == ["version", "SIMD", "OpenMP", "threads", "GPU"]
    assert config["version"] == fastseg.__version__
    assert config["SIMD"] == loaded_level()
    assert config["threads"] == str(fastseg.get_num_threads())


def test_the_variable_caps_the_simd_level_and_an_unknown_one_is_reported():
    found = run_with_each_setting(loaded_level, "FASTSEG_SIMD", ["", "avx3", *LEVELS])
    best = found.pop("")
    assert "FASTSEG_SIMD" in found.pop("avx3")
    assert found == {cap: min(cap, best, key=LEVELS.index) for cap in LEVELS}


@pytest.mark.parametrize("count", [1, 3, np.int64(2)])
def test_the_thread_count_is_kept(set_threads, count):
    has_openmp = not shown_config()["OpenMP"].startswith("no")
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
    names = [module.name for module in pkgutil.iter_modules(_cpu_kernels.__path__)]
    assert {f"float_loops_{cpu.SIMD_LEVEL}", cpu._fold.__name__.rpartition(".")[2]} <= set(names)
    for name in names:
        try:
            importlib.import_module(f"fastseg._cpu_kernels.{name}")
        except ImportError as error:
            assert "cannot run" in str(error)

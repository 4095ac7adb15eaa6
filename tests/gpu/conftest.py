"""Fixtures for the tests that call the GPU's primitives."""

import importlib
import inspect

import pytest


@pytest.fixture
def gpu():
    return importlib.import_module("fastseg._gpu")


@pytest.fixture
def send(backend):
    return lambda array: None if array is None else backend.array(array)


@pytest.fixture
def tune(gpu, monkeypatch):
    """Set a module's constants for one test, so that small inputs take the paths of large ones."""

    def forget_plans():
        for module in filter(inspect.ismodule, vars(gpu).values()):
            for name, value in vars(module).items():
                if name.startswith("_plan") and hasattr(value, "cache_clear"):
                    value.cache_clear()

    def set_constants(module, **constants):
        for name, value in constants.items():
            monkeypatch.setattr(getattr(gpu, module), name, value)
        forget_plans()

    yield set_constants
    forget_plans()

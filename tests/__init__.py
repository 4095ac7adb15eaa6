"""One test suite for every backend: choose with `pytest --backend=cpu|emulator|gpu`."""

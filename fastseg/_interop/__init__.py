"""The adapters for torch and Dask, which `_dispatch` loads on first need."""

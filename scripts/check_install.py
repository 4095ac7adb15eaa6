"""Use an installed fastseg: each family once, with nothing but its own dependencies."""

import sys
from importlib import resources

import numpy as np

import fastseg

assert "site-packages" in fastseg.__file__, f"this is not an installed copy: {fastseg.__file__}"
assert resources.files("fastseg").joinpath("py.typed").is_file()
assert not {"cupy", "dask", "joblib", "pandas", "torch"} & set(sys.modules)

rows = np.ones((100_000, 8), np.float32)
ids = np.arange(len(rows)) % 4
assert (fastseg.segment_sum(rows, np.sort(ids)) == 25_000).all()
assert (fastseg.unsorted_segment_mean(rows, ids, 4) == 1).all()
assert (fastseg.sparse_segment_sum(rows, ids, np.sort(ids)) == 25_000).all()
assert fastseg.reduce_sum(rows) == 800_000
assert [len(part) for part in fastseg.dynamic_partition(rows, ids, 4)] == [25_000] * 4
assert np.allclose(fastseg.sparse_softmax_cross_entropy_with_logits(ids, rows), np.log(8))
result, pullback = fastseg.vjp(fastseg.Segments.from_keys(ids).max, rows)
assert np.allclose(pullback(result), 1 / 25_000)
fastseg.show_config()

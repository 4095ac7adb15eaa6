"""Fast, accurate and reproducible grouping kernels, with gradients, on CPU and GPU."""

import sys as _sys

from fastseg._errors import InvalidArgumentError
from fastseg._ops import loss_terms as _loss_terms  # noqa: F401 (exported programs name these)
from fastseg._ops.axis import (
    reduce_all,
    reduce_any,
    reduce_euclidean_norm,
    reduce_logsumexp,
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_prod,
    reduce_std,
    reduce_sum,
    reduce_variance,
)
from fastseg._ops.cross_entropy import (
    softmax_cross_entropy_with_backprop,
    softmax_cross_entropy_with_logits,
    sparse_softmax_cross_entropy_with_backprop,
    sparse_softmax_cross_entropy_with_logits,
)
from fastseg._ops.partition import dynamic_partition, dynamic_stitch
from fastseg._ops.sorted import (
    segment_max,
    segment_mean,
    segment_min,
    segment_prod,
    segment_sqrt_n,
    segment_sum,
)
from fastseg._ops.sparse import (
    sparse_segment_mean,
    sparse_segment_mean_grad,
    sparse_segment_mean_with_num_segments,
    sparse_segment_sqrt_n,
    sparse_segment_sqrt_n_grad,
    sparse_segment_sqrt_n_with_num_segments,
    sparse_segment_sum,
    sparse_segment_sum_grad,
    sparse_segment_sum_with_num_segments,
)
from fastseg._ops.unsorted import (
    unsorted_segment_max,
    unsorted_segment_mean,
    unsorted_segment_min,
    unsorted_segment_prod,
    unsorted_segment_sqrt_n,
    unsorted_segment_sum,
)
from fastseg._segments.segments import Segments
from fastseg._settings import get_num_threads, set_num_threads, show_config
from fastseg._version import __version__
from fastseg._vjp import vjp

__all__ = [
    "InvalidArgumentError",
    "Segments",
    "__version__",
    "dynamic_partition",
    "dynamic_stitch",
    "get_num_threads",
    "reduce_all",
    "reduce_any",
    "reduce_euclidean_norm",
    "reduce_logsumexp",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_prod",
    "reduce_std",
    "reduce_sum",
    "reduce_variance",
    "segment_max",
    "segment_mean",
    "segment_min",
    "segment_prod",
    "segment_sqrt_n",
    "segment_sum",
    "set_num_threads",
    "show_config",
    "softmax_cross_entropy_with_backprop",
    "softmax_cross_entropy_with_logits",
    "sparse_segment_mean",
    "sparse_segment_mean_grad",
    "sparse_segment_mean_with_num_segments",
    "sparse_segment_sqrt_n",
    "sparse_segment_sqrt_n_grad",
    "sparse_segment_sqrt_n_with_num_segments",
    "sparse_segment_sum",
    "sparse_segment_sum_grad",
    "sparse_segment_sum_with_num_segments",
    "sparse_softmax_cross_entropy_with_backprop",
    "sparse_softmax_cross_entropy_with_logits",
    "unsorted_segment_max",
    "unsorted_segment_mean",
    "unsorted_segment_min",
    "unsorted_segment_prod",
    "unsorted_segment_sqrt_n",
    "unsorted_segment_sum",
    "vjp",
]

# Pickles name these by their module, and only this one is sure to stay.
for _function in (get_num_threads, set_num_threads, show_config, vjp):
    _function.__module__ = "fastseg"

# Pickles from release 70e9782 name these modules as the homes of public functions.
for _module in (
    "_axis",
    "_config",
    "_cross_entropy",
    "_partition",
    "_segment",
    "_sparse",
    "_threads",
    "_unsorted",
):
    _sys.modules[f"fastseg.{_module}"] = _sys.modules["fastseg"]

"""Fast, accurate and reproducible grouping kernels, with gradients, on CPU and GPU."""

from ._axis import (
    reduce_all,
    reduce_any,
    reduce_logsumexp,
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_prod,
    reduce_sum,
)
from ._config import show_config
from ._cross_entropy import (
    softmax_cross_entropy_with_backprop,
    softmax_cross_entropy_with_logits,
    sparse_softmax_cross_entropy_with_backprop,
    sparse_softmax_cross_entropy_with_logits,
)
from ._errors import InvalidArgumentError
from ._partition import dynamic_partition, dynamic_stitch
from ._segment import (
    segment_max,
    segment_mean,
    segment_min,
    segment_prod,
    segment_sqrt_n,
    segment_sum,
)
from ._segments import Segments
from ._sparse import (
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
from ._threads import get_num_threads, set_num_threads
from ._unsorted import (
    unsorted_segment_max,
    unsorted_segment_mean,
    unsorted_segment_min,
    unsorted_segment_prod,
    unsorted_segment_sqrt_n,
    unsorted_segment_sum,
)
from ._version import __version__
from ._vjp import vjp

__all__ = [
    "InvalidArgumentError",
    "Segments",
    "__version__",
    "dynamic_partition",
    "dynamic_stitch",
    "get_num_threads",
    "reduce_all",
    "reduce_any",
    "reduce_logsumexp",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_prod",
    "reduce_sum",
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

"""TensorFlow's operations of the same names, called eagerly."""

from __future__ import annotations

from functools import partial

import tensorflow as tf

from ..inputs import Array
from .common import Idioms, aligned_copy

VERSION = tf.__version__


def load(array: Array) -> tf.Tensor:
    if array.dtype.kind != "f" or not array.flags.c_contiguous:
        return tf.constant(array)
    return tf.experimental.dlpack.from_dlpack(aligned_copy(array).__dlpack__())


def _raw(name: str, **arguments: object) -> Idioms:
    yield name, partial(getattr(tf.raw_ops, name), **arguments)


def sorted_segments(data: Array, ids: Array, segments: int, reduction: str) -> Idioms:
    return _raw(f"Segment{reduction.title()}", data=data, segment_ids=ids)


def unsorted_segments(data: Array, ids: Array, segments: int, reduction: str) -> Idioms:
    arguments = {"data": data, "segment_ids": ids, "num_segments": tf.constant(segments)}
    if reduction == "mean":
        yield "unsorted_segment_mean", partial(tf.math.unsorted_segment_mean, **arguments)
    else:
        yield from _raw(f"UnsortedSegment{reduction.title()}", **arguments)


def sparse_segments(
    data: Array, indices: Array, ids: Array, segments: int, reduction: str
) -> Idioms:
    name = f"SparseSegment{reduction.title()}WithNumSegments"
    count = tf.constant(segments)
    return _raw(name, data=data, indices=indices, segment_ids=ids, num_segments=count)


def partition(data: Array, ids: Array, segments: int) -> Idioms:
    return _raw("DynamicPartition", data=data, partitions=ids, num_partitions=segments)


def reduce_axes(data: Array, reduction: str, axis: int | tuple[int, ...]) -> Idioms:
    return _raw(reduction.title(), input=data, axis=tf.constant(axis))


def cross_entropy(logits: Array, labels: Array) -> Idioms:
    return _raw("SoftmaxCrossEntropyWithLogits", features=logits, labels=labels)

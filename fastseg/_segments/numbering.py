"""Numbering the combinations of several columns of integers, in order.

Each column is a `Digit` of one 64-bit word per row. When the next column doesn't fit, the words so
far are numbered, and their ids become the first digit of new words. So the time grows with rows
times columns.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from fastseg._backend import cpu
from fastseg._backend.cpu import keys as kernels
from fastseg._backend.primitives import DType
from fastseg._errors import InvalidArgumentError
from fastseg._inputs.column import Vector
from fastseg._inputs.dtypes import INT64, UINT64

_WORD_SPAN = 2**64
_WIDE_SPAN = _WORD_SPAN // 4
# A table with a place for every word may have this many places per row.
_MOST_PLACES_PER_ROW = 2
# Columns of codes that wait for their words to be numbered may take this many bytes per row.
_MOST_HELD_BYTES_PER_ROW = 8
_SAMPLE_SIZE = 256


class Digit(NamedTuple):
    """A row's digit is its value less `base`. It is missing if that is outside [0, span).

    A float counts as its sign times the rest of its bits. With a `table`, the value is first looked
    up in that.
    """

    values: Vector
    base: int
    span: int
    nulls: Vector | None = None
    table: Vector | None = None
    is_numbered: bool = False
    """Whether the values are already ids: a new vector, in which each of [0, span) occurs."""


class Key(NamedTuple):
    """A column as a digit, and a function from an int64 vector of digits to new values."""

    digit: Digit
    decode: Callable[[Vector], Vector]


class Numbered(NamedTuple):
    ids: Vector
    """Each row's place among the distinct keys, or -1."""
    keys: tuple[Vector, ...]
    is_sorted: bool
    """Whether no id is -1 or less than the one before."""


def measured(digit: Digit) -> Digit:
    """The same digit with the least span that holds its values, unless that is nearly as wide."""
    step = len(digit.values) // _SAMPLE_SIZE + 1
    if digit.span > _WIDE_SPAN and digit.nulls is None and step > 1:
        sample = digit._replace(values=digit.values[::step])
        least, greatest = kernels.word_range(kernels.PackedColumns([sample]))
        if greatest - least > _WIDE_SPAN:
            return digit
    least, greatest = kernels.word_range(kernels.PackedColumns([digit]))
    return digit._replace(base=digit.base + least, span=greatest - least + 1)


def number_words(digits: list[Digit]) -> tuple[Vector, Vector, bool]:
    """Each row's id, the distinct words in order, and `Numbered.is_sorted`."""
    columns = kernels.PackedColumns(digits)
    if found := kernels.number_sorted(columns):
        return found[0], found[1], True
    span = math.prod(digit.span for digit in digits)
    if len(digits) == 1 and digits[0].is_numbered:
        ids, words = digits[0].values, np.arange(span, dtype=UINT64)
    elif span <= min(_MOST_PLACES_PER_ROW * len(digits[0].values), 2**31 - 1):
        ids, words = kernels.number_directly(columns, span)
    elif encoded := kernels.encode(columns):
        ids, codes, entries = encoded
        ranks, words = kernels.number_by_sorting(
            kernels.PackedColumns([Digit(entries, 0, _WORD_SPAN)])
        )
        kernels.renumber(ids, codes, ranks, codes.max(initial=0) + 1)
    else:
        ids, words = kernels.number_by_sorting(columns)
    return ids, words, False


def dense(key: Key) -> Key:
    """The same key with a span of just the values that occur."""
    ids, words, _ = number_words([key.digit])
    decode = key.decode
    return Key(Digit(ids, 0, len(words) or 1), lambda digits: decode(words.view(INT64)[digits]))


class _Stage(NamedTuple):
    """The distinct words of some keys. In a later stage, the first digit is this one's id."""

    words: Vector
    spans: list[int]
    decoders: list[Callable[[Vector], Vector]]


def number_combinations(keys: Iterable[Key]) -> Numbered:
    """Keys are taken one at a time, so that few of their columns of codes are alive at once."""
    stages: list[_Stage] = []
    digits: list[Digit] = []
    decoders: list[Callable[[Vector], Vector]] = []

    def close_stage() -> tuple[Vector, bool]:
        ids, words, is_sorted = number_words(digits)
        stages.append(_Stage(words, [digit.span for digit in digits], decoders.copy()))
        digits[:] = [Digit(ids, 0, len(words) or 1)]
        decoders.clear()
        return ids, is_sorted

    def fits(key: Key) -> bool:
        return not digits or math.prod(each.span for each in digits) * key.digit.span < _WORD_SPAN

    for key in keys:
        if decoders and (not fits(key) or _held_bytes(digits) > _MOST_HELD_BYTES_PER_ROW):
            close_stage()
        if not fits(key):
            key = dense(key)
        if not fits(key):
            raise InvalidArgumentError("Encountered overflow when multiplying the keys' counts")
        digits.append(key.digit)
        decoders.append(key.decode)
        del key
    ids, is_sorted = close_stage()
    return Numbered(ids, _decode(stages), is_sorted)


def _held_bytes(digits: list[Digit]) -> int:
    """The bytes per row of the vectors that may be copies."""
    vectors = [each for digit in digits for each in (digit.values, digit.nulls)]
    return sum(each.itemsize for each in vectors if each is not None and each.flags.owndata)


def _decode(stages: list[_Stage]) -> tuple[Vector, ...]:
    """Take the last stage's words apart, and then those that their first digits name."""
    keys: list[Vector] = []
    rest = None
    while stages:
        words, spans, decoders = stages.pop()
        rest = words if rest is None else words[rest.view(INT64)]
        while decoders:
            span = spans.pop()
            keys.append(
                decoders.pop()(kernels.pop_digit(rest, span) if spans else rest.view(INT64))
            )
    return tuple(reversed(keys))


def undo_base(digits: Vector, base: int, dtype: DType) -> Vector:
    """The integers that digits stand for."""
    values: Vector = cpu.empty(digits.shape, dtype)
    np.add(digits.view(UINT64), np.uint64(base % _WORD_SPAN), values, casting="unsafe")
    return values

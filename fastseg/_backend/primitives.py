"""The primitives that every backend provides, and the types of their arguments.

Unless a primitive says otherwise:

- A *block* is a 3-D array (outer, rows, inner). Work runs down the rows, and each (outer, inner)
  pair is an independent column. Blocks are aligned and in native byte order. Inputs may have any
  strides, zero and negative ones too; outputs any that do not overlap. Any extent may be 0.
- *Ids* (segment ids, indices, labels) are contiguous int32 or int64 vectors with any values at
  all. A primitive stays in bounds on them and reports a `Fault`.
- Only the CPU has times (datetime64 and timedelta64), and only it moves Python objects.
- The *working* dtype is float64 for float64 data, and float32 for the narrower floats.
- Every element of an output is written, and its bits depend on the arguments' values, shapes and
  strides alone.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

Array: TypeAlias = Any
"""A NumPy or CuPy array; in a public signature, anything that fastseg takes as an array."""

DType: TypeAlias = np.dtype[Any]

Fault: TypeAlias = Any
"""Whether ids were bad: a bool, or a flag that has `|` (with bools too, on either side) and whose
`bool()` waits for the GPU to check them. A call joins its faults and asks once, at the end."""

T = TypeVar("T")


class Fold(IntEnum):
    """How the members of a segment combine. Bool data arrives as uint8."""

    SUM = 0  # integers and floats; complex data arrives as real data twice as wide
    PROD = 1  # integers (wrapping in 64 bits), floats and complex
    MIN = 2  # integers and floats; side: how many members equal it (floats only)
    MAX = 3
    ARGMIN = 4  # integers and floats; the position of the first tie, or of the first NaN
    ARGMAX = 5
    ANY = 6  # any dtype
    ALL = 7
    # floats; the sum of squared deviations, over count - ddof; side: the mean that they are from,
    # which is exact for equal members. With MEAN: that mean; side: the count
    VARIANCE = 8
    LOGSUMEXP = 9  # floats; side: the sum of exp(x - largest), where equal infinities differ by 0
    SQUARES = 10  # floats; the sum of x**2, in float64


FLOAT_FOLDS = frozenset({Fold.VARIANCE, Fold.SQUARES})
"""The folds for which integers are cast to float64."""


class Finish(IntEnum):
    """The last step, from a fold's wide total to the output."""

    TOTAL = 0
    MEAN = 1  # SUM over the count, or over sum(w); exact, and truncated for an integer output
    SQRT_N = 2  # SUM over sqrt(count), or over sqrt(sum(w**2))
    COUNT = 3  # SUM's count, without the total; never empty
    ROOT = 4  # the square root of VARIANCE or SQUARES
    PEAK = 5  # LOGSUMEXP's largest member, without the logarithm of the side


class Recipe(NamedTuple):
    """What `reduce` and `scatter` compute.

    The output's dtype is `empty.dtype`. It is the data's, or: any float dtype for float data;
    complex128 for complex64; the 64-bit integer of the data's signedness for an integer SUM or
    PROD; float32 or float64 for an integer MEAN or SQRT_N; int64 for COUNT, ARGMIN and ARGMAX;
    bool for ANY and ALL.

    `empty` is a NumPy vector of one value, or of two that alternate along `inner` (a complex value
    seen as reals). An element gets it when it has no members, when `skipna` leaves it none, when
    the divisor of MEAN or SQRT_N is zero, or when VARIANCE has a count <= `ddof`.

    `skipna` is only set for float data, and for complex PROD.
    """

    fold: Fold
    finish: Finish
    empty: np.ndarray[Any, Any]
    skipna: bool = False
    ddof: float = 0.0


class Runs(NamedTuple):
    """Members laid out in slots, segment by segment.

    Segment s has the slots `offsets[s]:offsets[s + 1]`. The int64 offsets rise from 0 to at most
    the number of slots; None is a single segment of all rows. Slot k holds member `members[k]`
    (its position, for weights and results), whose data is row `rows[k]`. None stands for k itself.
    Members rise within a segment.
    """

    offsets: Array | None = None
    members: Array | None = None
    rows: Array | None = None


class Rule(IntEnum):
    """What `spread` gives a member whose data is x."""

    SCALE = 0  # scale * factor
    MATCH = 1  # scale where x == center; NaN where center is NaN; else 0
    DEVIATION = 2  # ((x - center) - shift) * scale
    SOFTMAX = 3  # exp(x - center) * scale * (factor - shift)
    RESIDUAL = 4  # factor - exp(x - center) * scale


class Terms(NamedTuple):
    """The operands of a `Rule`: blocks of any float dtype, converted to the working one.

    The first three have one row per segment, and `factor` one row per member. An outer or inner
    extent of 1 broadcasts. A missing `center` or `shift` is 0, and a missing `scale` or `factor` 1.
    """

    center: Array | None = None
    shift: Array | None = None
    scale: Array | None = None
    factor: Array | None = None


class Scan(IntEnum):
    """What `scan` keeps of the members so far. NaN, or NaT, is called *missing*."""

    ADD = 0  # integers give the 64 bits of their signedness; complex data arrives as real
    MULTIPLY = 1  # likewise, but complex data arrives as it is
    LEAST = 2
    GREATEST = 3
    LATEST = 4  # the last value that is not missing, or else a missing one


class Statistic(IntEnum):
    """What `order` finds in each column of each run, and the block that it writes.

    NaN and NaT are *missing*. They equal each other, and -0.0 equals 0.0. Equal values are in the
    order of their slots. A *position* is a member's, in int64. Rows of the block that are not
    named here are left as they are.
    """

    SORT = 0  # row `k`, for each slot in a run: the positions in order, with the missing last
    TOP = 1  # k rows per segment: the first positions, with the missing first; then -1
    RANK = 2  # row `members[k]`: float64 from 1, or NaN if missing
    DISTINCT = 3  # one row per segment: the int64 number of distinct values
    MODE = 4  # one row per segment: the first position of the least most frequent value, or -1
    QUANTILE = 5  # one row per segment, in outer slice `i * outer + o` for `q[i]`: see `Question`


class Method(IntEnum):
    """Which value QUANTILE gives between two neighbours, or which rank RANK gives to a tie."""

    LINEAR = 0  # QUANTILE only
    LOWER = 1
    HIGHER = 2
    MIDPOINT = 3
    NEAREST = 4  # QUANTILE only; halfway goes to the even place
    DENSE = 5  # RANK only
    ORDINAL = 6  # RANK only


class Question(NamedTuple):
    """What `order` computes.

    A quantile lies at place `q * (count - 1)` of the sorted values, a share t of the way from a to
    b. It has the dtype of `empty`, which is the data's, or float64 for LINEAR and MIDPOINT of
    integers. It is a if t is 0 or a equals b. Otherwise it is worked out in float64:

    - for integers, as `a + (b - a) * t` with an exact difference; times round that step down;
    - if t is 0.5 or `b - a` is not finite, as `a * (1 - t) + b * t`;
    - else as `a + (b - a) * t` below 0.5, and `b - (b - a) * (1 - t)` above.
    """

    statistic: Statistic
    skipna: bool = False
    """Leave out the missing; not for SORT and RANK. Without it, one makes a QUANTILE missing."""
    descending: bool = False
    """For SORT, TOP and RANK. It moves neither the missing nor equal values."""
    method: Method = Method.LINEAR
    q: tuple[float, ...] = ()
    empty: np.ndarray[Any, Any] | None = None
    """For QUANTILE, a NumPy vector that holds the result for no values."""


class Derivative(IntEnum):
    """What a cross-entropy writes beside the loss, before it is scaled by the cotangent."""

    BACKPROP = 0  # softmax - labels
    LOGITS = 1  # softmax * sum(labels) - labels
    LABELS = 2  # -log_softmax


class Backend(Protocol):
    """A module of primitives for one kind of array."""

    @property
    def xp(self) -> Any:
        """The array module, for allocation, casts and arithmetic on per-segment values."""

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array:
        """Allocate a C-contiguous array for a kernel to fill."""

    def contiguous(self, array: Array) -> Array:
        """Return an array of any dtype in C order, with no copy if it is so already."""

    def to_host(self, array: Array) -> np.ndarray[Any, Any]:
        """Return an array's values in NumPy. This waits for the GPU."""

    def location(self) -> object:
        """Name where work runs now: values that are kept between calls are kept for each."""

    def is_capturing(self) -> bool:
        """Say whether work is being recorded in a CUDA graph, instead of being run."""

    def share(self, value: T) -> Callable[[], T]:
        """Return a getter that makes `value`'s arrays safe to use on whichever stream calls it."""

    def id_range(self, ids: Sequence[Array]) -> tuple[int, int]:
        """Return the least and greatest of all the ids, or (0, -1) for none, with one wait."""

    def copy_ids(self, ids: Array) -> tuple[Array, int, int, bool]:
        """Return a copy, in int32 if that fits, its `id_range` and whether it is sorted."""

    def label_slots(self, offsets: Array, slots: int) -> Array:
        """Return the segment of each slot, for offsets that end at `slots`."""

    def check_range(self, ids: Array, limit: int) -> Fault:
        """Report any id outside [0, limit)."""

    def find_runs(self, ids: Array, num_segments: int) -> tuple[Array, Fault]:
        """Return the offsets of sorted ids. Disorder, or an id out of range, is a fault.

        After a fault the offsets are wrong, but the other primitives stay in bounds on them.
        """

    def sort_members(self, ids: Array, num_segments: int) -> tuple[Array, Array, Fault]:
        """Return offsets and the members in stable order of id, one slot per id.

        Negative ids are dropped, and the slots past the last offset hold anything. An id of
        `num_segments` or more is a fault.
        """

    def reduce(
        self,
        recipe: Recipe,
        data: Array,
        runs: Runs,
        out: Array,
        weights: Array | None = None,
        side: Array | None = None,
    ) -> Fault:
        """Fold each run of `data` into a row of the block `out`. A row out of range is a fault.

        `weights` (SUM of floats only) is a block (outer or 1, members, 1) of the working dtype.
        `side`, a float32 or float64 block of `out`'s shape, receives the fold's second result: see
        `Fold`; for SUM of floats it is the divisor of MEAN or SQRT_N. It is 0 for no members, and
        unspecified beside a NaN minimum or maximum.
        """

    def prefers_scatter(
        self,
        recipe: Recipe,
        data: Array,
        members: int,
        segments: int,
        is_tallied: bool,
        is_simple: bool,
        keeps_order: bool,
    ) -> bool:
        """Say, from shapes and dtypes alone, whether `scatter` beats sorting and `reduce`.

        A fold `is_tallied` if it has a side result, or divides by its weights. It `is_simple` if it
        has neither weights nor `rows`. A caller that `keeps_order` would sort only once for all its
        folds.
        """

    def scatter(
        self,
        recipe: Recipe,
        data: Array,
        ids: Array,
        rows: Array | None,
        out: Array,
        weights: Array | None = None,
        side: Array | None = None,
    ) -> Fault:
        """Do as `reduce` does, from ids in any order; only asked where `prefers_scatter` agreed.

        Member j has the id `ids[j]` and the data of row `rows[j]`, or of row j. A member with a
        negative id is dropped, whatever its row.
        """

    def take(
        self, table: Array, ids: Array, out: Array, fill: np.ndarray[Any, Any] | None = None
    ) -> None:
        """Copy row `ids[j]` of the block `table` to row j of `out`, or `fill` if it has none.

        All have the same dtype, which may be any. `fill` is a NumPy vector of one value, by default
        of zero bytes. `ids` may also be a C-contiguous int64 block of `out`'s shape, in which each
        element names its own row.
        """

    def find_ends(
        self, data: Array | None, ids: Array, rows: Array | None, out: Array, last: bool
    ) -> None:
        """Write the position of each segment's first or last member to a C-contiguous int64 block.

        Members are as in `scatter`, with ids and rows that have been checked. With `data`, of
        floats or times, each column passes over its NaN and NaT. Where there is none, -1.
        """

    def shift_members(self, runs: Runs, periods: int, members: int) -> Array:
        """Return, as ids, the member `periods` slots before each in its run, or -1 if none is.

        The runs have offsets, and `abs(periods)` is at most the number of members.
        """

    def order(self, question: Question, data: Array, runs: Runs, out: Array) -> None:
        """Answer a question about the order of integers, floats or times within runs.

        The runs have offsets, their rows have been checked, and `out` is C-contiguous.
        """

    def spread(
        self,
        rule: Rule,
        terms: Terms,
        data: Array | None,
        ids: Array | None,
        rows: Array | None,
        out: Array,
        skipna: bool = False,
        dropped: float = 0.0,
    ) -> None:
        """Write `rule`'s value for member j to row j of the float block `out`.

        The member's segment is `ids[j]` (None: 0), and its x is row `rows[j]` (None: j) of `data`,
        which only SCALE without `skipna` may omit. The working dtype is that of `out`; `data` may
        be any float. A member whose segment or row does not exist gets `dropped`, and with
        `skipna` an element whose x is NaN gets 0.
        """

    def spread_to_rows(
        self,
        rule: Rule,
        center: Array,
        scale: Array,
        data: Array,
        runs: Runs,
        out: Array,
        skipna: bool = False,
    ) -> None:
        """Do as `spread` does for gathered members, and add up the values of each row's members.

        Run r has the members of row r of `data` and of `out`, and `runs.rows` has their segments.
        The rule is MATCH, DEVIATION or SOFTMAX, and its two terms have one shape and do not
        broadcast. DEVIATION subtracts the `center` in float64, and so needs no shift.
        """

    def dot(
        self,
        terms: Terms,
        data: Array,
        ids: Array,
        rows: Array | None,
        out: Array,
        skipna: bool = False,
    ) -> None:
        """Sum `(x - center * factor) * scale` along `inner`, into `out` of (outer, members, 1).

        Members are as in `spread`; a dropped one gets 0, and `skipna` leaves out NaN x.
        """

    def scan(
        self,
        kind: Scan,
        data: Array,
        runs: Runs,
        out: Array,
        reverse: bool = False,
        skipna: bool = False,
    ) -> None:
        """Write each member's running total within its run to row `members[k]` of `out`.

        `out` has the data's dtype, unless `Scan` says otherwise, and floats are totalled in
        float64. A missing value makes its own result missing and, without `skipna`, all later ones.
        Rows of `out` that are in no run are left as they are.
        """

    def other_factors(
        self, data: Array, runs: Runs, scale: Array, out: Array, skipna: bool = False
    ) -> None:
        """Give each member `scale[s]` times the conjugate of the product of the rest of its run.

        Nothing is divided, and products are kept in float64 or complex128. `data`, `scale` (one row
        per segment) and `out` (as in `scan`) share a float or complex dtype. With `skipna`, a NaN
        counts as 1 and gets 0.
        """

    def partition(
        self, data: Array, ids: Array, parts: int
    ) -> tuple[Array, np.ndarray[Any, Any], bool]:
        """Order the rows of a C-contiguous matrix of any dtype by id, stably, with one wait.

        Return the new matrix, the parts + 1 offsets in NumPy, and whether an id was outside
        [0, parts).
        """

    def stitch(self, ids: Sequence[Array], data: Sequence[Array], size: int) -> Array:
        """Build a matrix of `size` rows in which row `ids[i][j]` is `data[i][j]`.

        `data` holds one or more C-contiguous matrices of one width and dtype, which may be any.
        The last write wins, gaps are zero, and an id outside [0, size) is passed over.
        """

    def cross_entropy(
        self,
        logits: Array,
        labels: Array,
        loss: Array,
        gradient: Array | None = None,
        derivative: Derivative = Derivative.BACKPROP,
        cotangent: Array | None = None,
        logsumexp: Array | None = None,
        logsumexp_cotangent: Array | None = None,
    ) -> None:
        """Write each row's loss and, if asked, its `derivative` times its cotangent.

        `logits` and `labels` are matrices with at least one column, contiguous rows and any row
        stride; the others are C-contiguous. A zero label adds nothing to the loss, even at a logit
        of -inf. A row with a NaN or +inf logit, or with -inf alone, has a NaN loss and derivative.

        `gradient` has the logits' dtype. `labels` may have their working dtype instead, and so may
        the vectors, all together. With `logsumexp`, that of each row is written too, and its
        gradient times `logsumexp_cotangent` is added to the logits' derivative.

        For that derivative or none, `logits` may also be a C-contiguous block (outer, classes,
        inner), whose columns are then the rows. `labels` may have any strides.
        """

    def sparse_cross_entropy(
        self,
        logits: Array,
        labels: Array,
        ignore_index: int | None,
        smoothing: float,
        loss: Array,
        gradient: Array | None = None,
        cotangent: Array | None = None,
        logsumexp: Array | None = None,
        logsumexp_cotangent: Array | None = None,
    ) -> Fault:
        """Do as `cross_entropy` does, for one id per row. A label out of range is a fault.

        `ignore_index` fits in int64. A row that has it gets zeros, whatever its logits.
        """

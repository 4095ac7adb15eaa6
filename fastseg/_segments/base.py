"""What the methods of `Segments` share: its state, and checking their arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fastseg._backend.primitives import Array, Fold
from fastseg._inputs.arrays import as_array, as_axis, move, require_rows
from fastseg._inputs.devices import CPU, backend_of
from fastseg._plans import reductions
from fastseg._plans.call import Call
from fastseg._plans.grouping import Grouping
from fastseg._plans.memberwise import (
    MemberwiseCall,
)
from fastseg._plans.reduce import Reduce
from fastseg._plans.repeated_weights import RepeatedWeights, repeated_axes
from fastseg._plans.times import TimeReduce

from .handles import Handle
from .keywords import as_fill, check_one_shape, check_out, check_weights, method_recipe
from .membership import Membership


class Base:
    __slots__ = ("__weakref__", "_handle", "_membership")
    _handle: Handle
    _membership: Membership

    @property
    def _sizes(self) -> Sequence[Any]:
        """The numbers of segments and members, for `Traits.outputs`."""
        return self._membership.home.num_segments, self._membership.home.size

    def _kept(self) -> int | None:
        """The number of members that are in a segment, if that is known."""
        return self._membership.host.kept()

    def _prepare(
        self, given: Sequence[Any], axis: Any, out: Any, fold: Fold | None, by_segment: bool = False
    ) -> tuple[list[Array], Grouping, int]:
        """Check the arrays of data, which have one shape, and bring them to one backend."""
        arrays = [as_array(each, fold) for each in given]
        shape = arrays[0].shape
        name = "values" if by_segment else "data"
        require_rows(arrays[0], name)
        axis = as_axis(axis, len(shape))
        self._membership.check_rows(shape[axis], axis, name, by_segment)
        check_one_shape(arrays)
        return *self._on_one_backend(arrays, given, out), axis

    def _on_one_backend(
        self, arrays: list[Array], given: Sequence[Any], out: Any
    ) -> tuple[list[Array], Grouping]:
        backend = backend_of(arrays[0])
        for other in arrays[1:]:
            backend = backend_of(other) if backend is CPU else backend
        if backend is not CPU:
            arrays = [move(each, backend) for each in arrays]
        check_out(out, backend, *given, *arrays)
        return arrays, self._membership.on(backend)

    def _per_member(
        self,
        plan: type[MemberwiseCall],
        data: Any,
        axis: Any,
        out: Any,
        fill_value: Any = 0,
        **options: Any,
    ) -> MemberwiseCall:
        fold = Fold.MIN if plan.compares else None
        (data,), grouping, axis = self._prepare([data], axis, out, fold, plan.reads_segments)
        fill = as_fill(fill_value, plan.result_dtype(data.dtype))
        return plan(data, grouping, axis, out, fill, **options)

    def _reduce(
        self,
        reduction: reductions.Reduction,
        data: Any,
        axis: Any,
        out: Any,
        fill_value: Any = None,
        skipna: bool = False,
        weights: Any = None,
        ddof: float = 0,
        others: Sequence[Any] = (),
        plan: type[Reduce] = Reduce,
    ) -> Call[Array]:
        arrays, grouping, axis = self._prepare([data, *others], axis, out, reduction.fold)
        data, dtypes = arrays[0], tuple([each.dtype for each in arrays])
        recipe = method_recipe(reduction, dtypes, fill_value, skipna, weights is not None, ddof)
        if weights is not None:
            given, weights = weights, move(as_array(weights), grouping.backend)
            check_weights(weights, grouping.size, data.shape, axis)
            check_out(out, grouping.backend, given, weights)
        if data.dtype.kind in "mM":
            plan = TimeReduce
        call = plan(reduction, recipe, data, grouping, axis, axis + 1, weights, out, arrays[1:])
        is_repeated = weights is not None and weights.ndim > 2 and repeated_axes(weights, data)
        return RepeatedWeights(call) if is_repeated else call

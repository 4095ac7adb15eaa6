"""The `Traits` of each sort of `Segments` method."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fastseg._backend.primitives import DType, Recipe
from fastseg._dispatch import Decorator, operation
from fastseg._inputs.arrays import as_axis, require_rows
from fastseg._plans import quick
from fastseg._plans.call import Layout, with_rows
from fastseg._plans.dot import DOT_KINDS, dot_layout
from fastseg._plans.memberwise import MemberwiseCall
from fastseg._plans.reductions import Reduction
from fastseg._registry import Arguments, Traits

from .formulas import OF_REDUCTIONS
from .keywords import check_one_shape, default_recipe
from .quick_linear import QuickSum


def per_segment(reduction: Reduction, **more: Any) -> Decorator:
    """For a method that gives one row per segment. `more` adds or replaces traits."""
    traits = reduction.traits() | more

    def outputs(arguments: Arguments) -> list[Layout]:
        data = [arguments[name] for name in traits["data"]]
        check_one_shape(data)
        dtypes = tuple(each.dtype for each in data)
        recipe = default_recipe(reduction, dtypes, False, arguments.get("weights") is not None)
        shape = _shape(data[0], arguments["axis"], arguments["self"]._sizes[0])
        return [Layout(shape, recipe.empty.dtype)]

    def recipe_for(dtype: DType) -> Recipe:
        return default_recipe(reduction, (dtype,), False, False)

    by_segments = quick.BySegments(recipe_for)
    if reduction.traits()["linear_in"]:
        quick_sum = QuickSum(reduction, by_segments)
        traits |= {"quick": quick_sum.run, "quick_gradient": quick_sum.gradient}
    elif len(traits["data"]) == 1:
        traits["quick"] = by_segments.run
    return operation(
        Traits(
            family="per segment",
            kinds=reduction.method_kinds,
            outputs=outputs,
            formula=OF_REDUCTIONS.get(reduction),
            **traits,
        )
    )


def weighted(reduction: Reduction, linear_in: tuple[str, ...] = ("data",)) -> Decorator:
    return per_segment(
        reduction, weights=("weights",), differentiable=("data", "weights"), linear_in=linear_in
    )


def selection(
    layouts: Callable[[Layout, Arguments], list[Layout]], kinds: str, **more: Any
) -> Decorator:
    """For a method that is no fold. `layouts` gets the data's, with one row per segment."""

    def outputs(arguments: Arguments) -> list[Layout]:
        data = arguments["data"]
        shape = _shape(data, arguments["axis"], arguments["self"]._sizes[0])
        return layouts(Layout(shape, data.dtype), arguments)

    traits: dict[str, Any] = {"family": "per segment", "differentiable": ("data",)} | more
    return operation(Traits(kinds=kinds, outputs=outputs, **traits))


def per_member(
    plan: type[MemberwiseCall],
    kinds: str,
    is_linear: bool = False,
    is_stepwise: bool = False,
    **more: Any,
) -> Decorator:
    """For a method that gives one row per member. `more` adds traits."""
    name = plan.argument

    def outputs(arguments: Arguments) -> list[Layout]:
        data, axis, members = arguments[name], arguments["axis"], arguments["self"]._sizes[1]
        if members is None and not plan.reads_segments:
            # A traced grouping knows its size if it gathers, so here each row is a member.
            members = data.shape[as_axis(axis, len(data.shape))]
        return [Layout(_shape(data, axis, members), plan.result_dtype(data.dtype))]

    return operation(
        Traits(
            family="from segments" if plan.reads_segments else "per member",
            kinds=kinds,
            outputs=outputs,
            data=(name,),
            differentiable=() if is_stepwise else (name,),
            is_stepwise=is_stepwise,
            linear_in=(name,) if is_linear else (),
            **more,
        )
    )


def _dot_outputs(arguments: Arguments) -> list[Layout]:
    right, axis, members = arguments["right"], arguments["axis"], arguments["self"]._sizes[1]
    if members is None and right.shape:
        members = right.shape[as_axis(axis, len(right.shape))]  # as in `per_member`
    return [dot_layout(arguments["left"], right, axis, members)]


_OPERANDS = ("left", "right")
DOT = Traits(
    family="dot",
    kinds=DOT_KINDS,
    outputs=_dot_outputs,
    data=_OPERANDS,
    differentiable=_OPERANDS,
    linear_in=_OPERANDS,
)


def _shape(data: Layout, axis: Any, rows: Any) -> tuple[Any, ...]:
    require_rows(data)
    start = as_axis(axis, len(data.shape))
    return with_rows(data.shape, start, start + 1, rows)

from collections.abc import Callable
from typing import Any

from fastseg._backend.primitives import DType, Recipe
from fastseg._plans.grouping import Grouping

class _Quick:
    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...

class ByIds(_Quick):
    def __init__(
        self, recipe_for: Callable[[DType], Recipe], is_sorted: bool, gathers: bool = False
    ) -> None: ...

class BySegments(_Quick):
    def __init__(self, recipe_for: Callable[[DType], Recipe]) -> None: ...

class ByAxes(_Quick):
    def __init__(self, recipe_for: Callable[[DType], Recipe]) -> None: ...

def grouping_of(given: Any, segments: Any) -> Grouping | None: ...
def partition(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...

class Loss(_Quick):
    def __init__(self, is_sparse: bool, is_fused: bool) -> None: ...

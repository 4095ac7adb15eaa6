"""Show each `@operation` in the API reference with the type that its callers get."""

import griffe


class OperationResults(griffe.Extension):
    """The source declares a plan, `Call[X]`, which the decorator runs to give an `X`."""

    def on_function_instance(self, *, func: griffe.Function, **_: object) -> None:
        if isinstance(func.returns, griffe.ExprSubscript) and str(func.returns.left) == "Call":
            func.returns = func.returns.slice

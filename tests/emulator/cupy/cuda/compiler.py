"""The error for a failed compilation."""

from ...errors import CompileException

__all__ = ["CompileException"]

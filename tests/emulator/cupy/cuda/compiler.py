"""Compilation's error."""

from ...errors import CompileException

__all__ = ["CompileException"]

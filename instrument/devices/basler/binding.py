"""Imports pypylon without its import-time warning, which crashes Python if warnings are errors."""

import warnings

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "builtin type .* has no __module__", DeprecationWarning)
    from pypylon import genicam, pylon

__all__ = ["genicam", "pylon"]

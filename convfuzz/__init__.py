"""Finds wrong answers, memory errors and crashes in convolution libraries.

The names in `__all__` are the public API. Every submodule is private, and may change in any release.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from convfuzz.assertion import assert_convolution
    from convfuzz.case.case import Case
    from convfuzz.generate.strategies import cases
    from convfuzz.kernel_check import check_kernel
    from convfuzz.modelcheck.pytorch.module import check_model
    from convfuzz.targets.function.declaration import declare

__all__ = ["Case", "assert_convolution", "cases", "check_kernel", "check_model", "declare"]

# Imported on first use: a sandbox must be able to load its library before NumPy.
_HOMES = {
    "Case": "case.case",
    "assert_convolution": "assertion",
    "cases": "generate.strategies",
    "check_kernel": "kernel_check",
    "check_model": "modelcheck.pytorch.module",
    "declare": "targets.function.declaration",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'convfuzz' has no attribute {name!r}")
    return getattr(importlib.import_module(f"convfuzz.{_HOMES[name]}"), name)

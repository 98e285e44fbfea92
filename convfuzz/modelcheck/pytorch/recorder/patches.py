"""Wraps functions of Python and PyTorch, also in modules that are imported later, and can undo that.

Every Python of the program imports this module, so it keeps to what old ones have.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any


class Patches:
    def __init__(self) -> None:
        self._undoing = contextlib.ExitStack()
        self._awaited: dict[str, Callable[[Any], None]] = {}
        sys.meta_path.insert(0, self)
        self._undoing.callback(sys.meta_path.remove, self)

    def undo(self) -> None:
        self._undoing.close()

    def set(self, owner: Any, name: str, value: Any) -> None:
        self._undoing.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """`wrapper` gets the function that it replaces, and then that function's arguments."""
        plain = getattr(owner, name)

        @functools.wraps(plain)
        def wrapped(*arguments: Any, **keywords: Any) -> Any:
            return wrapper(plain, *arguments, **keywords)

        if isinstance(owner, ModuleType):
            wrapped.__module__ = owner.__name__  # Where pickle will look for it.
        self.set(owner, name, wrapped)

    def when_imported(self, name: str, patch: Callable[[Any], None]) -> None:
        """Calls `patch` with the module, now or as soon as the program has imported it."""
        if name in sys.modules:
            patch(sys.modules[name])
        else:
            self._awaited[name] = patch

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        """Python asks this for each import, as it does every entry of `sys.meta_path`."""
        if name not in self._awaited:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_patch(module: Any) -> None:
                execute(module)
                self._awaited[name](module)

            spec.loader.exec_module = execute_and_patch
        return spec

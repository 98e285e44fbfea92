"""Several sandboxes of one target, for tasks that each spend most of their time starting processes."""

import contextlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import LifoQueue
from typing import Self, TypeVar

from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets.spec import TargetSpec

_Result = TypeVar("_Result")


class SandboxPool:
    """Each task has a sandbox to itself. Leaving the pool ends the tasks that are under way."""

    def __init__(self, spec: TargetSpec, size: int) -> None:
        self._stack = contextlib.ExitStack()
        self._sandboxes = [self._stack.enter_context(Sandbox(spec)) for _ in range(size)]
        self._threads = ThreadPoolExecutor(size)
        self._free: LifoQueue[Sandbox] = LifoQueue()
        for sandbox in self._sandboxes:
            self._free.put(sandbox)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._stack:
            for sandbox in self._sandboxes:
                sandbox.interrupt()
            self._threads.shutdown(cancel_futures=True)

    def submit(self, task: Callable[[Sandbox], _Result]) -> Future[_Result]:
        return self._threads.submit(self._do, task)

    def _do(self, task: Callable[[Sandbox], _Result]) -> _Result:
        sandbox = self._free.get()
        try:
            return task(sandbox)
        finally:
            self._free.put(sandbox)

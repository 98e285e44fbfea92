"""A user's function of (case, x, w, y) as a target, with one plan."""

import inspect
from collections.abc import Callable
from typing import Any

from convfuzz.case.case import Case
from convfuzz.case.kinds import Role
from convfuzz.errors import UserError
from convfuzz.records.plan import Plan
from convfuzz.targets import cuda
from convfuzz.targets.base import Buffers, Refused, Runnable, Scope, Target, Unsupported
from convfuzz.targets.function.declaration import declaration_of
from convfuzz.targets.function.version import Source
from convfuzz.targets.function.words import error_words

Function = Callable[..., Any]
ENGINE = "function"


class _Call(Runnable):
    def __init__(self, function: Function, case: Case) -> None:
        self._function, self._case = function, case
        self.plan = Plan(ENGINE, declaration_of(function).traits)

    def launch(self, buffers: Buffers) -> None:
        case = self._case
        extra = {"bias": buffers.array(Role.BIAS)} if Role.BIAS in case.inputs else {}
        arrays = [buffers.array(role) for role in (Role.X, Role.W, Role.Y)]
        try:
            returned = self._function(case, *arrays, **extra)
        except NotImplementedError as error:
            raise Unsupported(str(error) or "the function raised NotImplementedError") from None
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            raise Refused(error_words(error)) from error
        if hasattr(returned, "shape") and not any(returned is each for each in arrays):
            self.why_unwritten = (
                f"the function returned an array, which is ignored: write it with {case.result}[...] = result"
            )


class FunctionTarget(Target):
    def __init__(self, function: Function, source: Source | None = None) -> None:
        self._function, self._source = function, source or Source()
        declared = declaration_of(function)
        self.on_gpu, self._takes = declared.cupy, declared.takes - {"fuse", "dgrad-bias"}
        if self.on_gpu:
            cuda.require_cupy()
        try:
            signature = inspect.signature(function)
        except ValueError:  # Compiled functions may have none.
            return
        try:
            signature.bind(*range(4))
        except TypeError:
            raise UserError(f"The function must take (case, x, w, y), but takes {signature}.") from None
        if "bias" in signature.parameters:
            self._takes = declared.takes

    def takes(self) -> frozenset[str]:
        return self._takes

    def versions(self) -> dict[str, str]:
        return self._source.versions(self._function)

    def plans(self, case: Case, scope: Scope, stream: int) -> list[Runnable]:
        return [_Call(self._function, case)]

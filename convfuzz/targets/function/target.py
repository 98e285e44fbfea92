"""The user's own function as a target, with one plan."""

import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Collection
from pathlib import Path
from types import ModuleType
from typing import Any

from convfuzz.case.case import Case
from convfuzz.case.kinds import Role
from convfuzz.errors import UserError, suggest
from convfuzz.records.plan import Plan
from convfuzz.targets import cuda
from convfuzz.targets.base import Buffers, Refused, Runnable, Scope, Target, Unsupported
from convfuzz.targets.function.declaration import declaration_of
from convfuzz.targets.function.version import is_installed, loaded_code, version_of
from convfuzz.targets.spec import TargetSpec

Function = Callable[..., Any]


class _Call(Runnable):
    def __init__(self, function: Function, case: Case) -> None:
        self._function, self._case = function, case
        self.plan = Plan("function", declaration_of(function).traits)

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
            raise Refused(_words(error)) from error
        if hasattr(returned, "shape") and not any(returned is each for each in arrays):
            self.why_unwritten = (
                f"the function returned an array, which is ignored: write it with {case.result}[...] = result"
            )


class FunctionTarget(Target):
    def __init__(self, function: Function, imported: Collection[Path] = (), home: str = "") -> None:
        """`home` is the file of the module in which the user named it."""
        self._function, self._imported, self._home = function, imported, home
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
        try:
            file = inspect.getfile(inspect.unwrap(self._function))
        except TypeError:  # A compiled function has no source, but its module has a file.
            file = getattr(inspect.getmodule(self._function), "__file__", "")
        if self._home and is_installed(Path(file)) and not is_installed(Path(self._home)):
            # A package only wraps the user's code, as functools.partial does.
            file = self._home
        return {"version": version_of(Path(file), self._imported)} if Path(file).is_file() else {}

    def plans(self, case: Case, scope: Scope, stream: int) -> list[Runnable]:
        return [_Call(self._function, case)]


def load_function(spec: TargetSpec) -> FunctionTarget:
    before = loaded_code()
    module = _import_home(spec)
    home = getattr(module, "__file__", None) or ""
    return FunctionTarget(_function_in(module, spec), set(map(Path, loaded_code() - before)), home)


def _import_home(spec: TargetSpec) -> ModuleType:
    sys.path[:0] = spec.search_path
    try:
        return (
            _import_file(Path(spec.home)) if spec.home.endswith(".py") else importlib.import_module(spec.home)
        )
    except (Exception, SystemExit) as error:
        raise UserError(f"Importing {spec.home} failed: {_words(error)}") from None


def _function_in(module: ModuleType, spec: TargetSpec) -> Function:
    function = getattr(module, spec.name, None)
    if not callable(function):
        names = [name for name, value in vars(module).items() if inspect.isfunction(value)]
        hint = f" {suggest(spec.name, names)}" if names else ""
        raise UserError(f"{spec.home} has no function {spec.name}.{hint}")
    found: Function = function
    return found


def _import_file(file: Path) -> ModuleType:
    name = file.stem if file.stem not in sys.modules else f"_convfuzz_target_{file.stem}"
    found = importlib.util.spec_from_file_location(name, file)
    assert found is not None and found.loader is not None
    sys.modules[name] = module = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)
    return module


def _words(error: BaseException) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__)[1:] if frame.line]
    frames = [frame for frame in frames if "importlib" not in frame.filename]
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {str(error)[:300]}{place}"

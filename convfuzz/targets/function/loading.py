"""Imports a user's function, and makes it the target that its signature calls for."""

import importlib
import importlib.util
import inspect
import sys
from pathlib import Path
from types import ModuleType

from convfuzz.errors import UserError, suggest
from convfuzz.targets.base import Target
from convfuzz.targets.function.kernel.signature import is_kernel
from convfuzz.targets.function.target import Function, FunctionTarget
from convfuzz.targets.function.version import Source, loaded_code
from convfuzz.targets.function.words import error_words
from convfuzz.targets.gpu_wheels import torch_hint
from convfuzz.targets.spec import TargetSpec


def target_of(function: Function, source: Source | None = None) -> Target:
    if not is_kernel(function):
        return FunctionTarget(function, source)
    if importlib.util.find_spec("torch") is None:
        raise UserError(
            f"The function must take (case, x, w, y), but takes {inspect.signature(function)}. "
            f"A kernel with PyTorch's signature needs PyTorch. {torch_hint()}"
        )
    from convfuzz.targets.function.kernel.target import KernelTarget

    return KernelTarget(function, source)


def load_function(spec: TargetSpec) -> Target:
    before = loaded_code()
    module = _import_home(spec)
    home = getattr(module, "__file__", None) or ""
    return target_of(_function_in(module, spec), Source(home, frozenset(map(Path, loaded_code() - before))))


def _import_home(spec: TargetSpec) -> ModuleType:
    sys.path[:0] = spec.search_path
    try:
        return (
            _import_file(Path(spec.home)) if spec.home.endswith(".py") else importlib.import_module(spec.home)
        )
    except (Exception, SystemExit) as error:
        raise UserError(f"Importing {spec.home} failed: {error_words(error)}") from None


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

"""A function's version: a hash of its file, and of the user's own code that stands behind it."""

import hashlib
import inspect
import re
import sys
import sysconfig
from collections.abc import Callable, Collection
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from convfuzz.targets.loaded import loaded_files

_LIBRARY = re.compile(r"[\w./+-]+\.so(?:\.\d+)*")
_SYSTEM = (sys.prefix, sys.base_prefix, "/usr", "/lib", "/lib64", "/opt")


class Source(NamedTuple):
    """Where a function came from."""

    home: str = ""
    """The file of the module in which the user named it."""
    imported: Collection[Path] = ()
    """The code that importing that module loaded."""

    def versions(self, function: Callable[..., Any]) -> dict[str, str]:
        try:
            file = inspect.getfile(inspect.unwrap(function))
        except TypeError:  # A compiled function has no source, but its module has a file.
            file = getattr(inspect.getmodule(function), "__file__", None) or self.home
        if self.home and is_installed(Path(file)) and not is_installed(Path(self.home)):
            # A package only wraps the user's code, as functools.partial does.
            file = self.home
        return {"version": version_of(Path(file), self.imported)} if Path(file).is_file() else {}


def loaded_code() -> set[str]:
    """The files of this process's modules and shared libraries."""
    modules = (vars(each).get("__file__") for each in list(sys.modules.values()) if type(each) is ModuleType)
    libraries = (file for file in loaded_files("") if _LIBRARY.fullmatch(file.rpartition("/")[2]))
    return {file for file in (*modules, *libraries) if file}


def version_of(file: Path, imported: Collection[Path] = ()) -> str:
    """The same on every machine. `imported` is the code that importing `file` loaded.

    A library that is loaded only at the first call counts if `file` names it, and it lies at most one
    folder below.
    """
    source = file.read_bytes()
    named = _LIBRARY.findall(source.decode(errors="ignore")) if file.suffix == ".py" else []
    behind = {file.parent / name for name in named}
    behind |= {found for name in named for found in file.parent.glob(f"*/{Path(name).name}")}
    root = _root(file)
    behind |= {each for each in imported if _is_own(each.resolve(), root)}
    others = {each.resolve() for each in behind if each.is_file()} - {file.resolve()}
    digests = sorted(hashlib.sha256(each.read_bytes()).digest() for each in others)
    return hashlib.sha256(b"".join([source, *digests])).hexdigest()[:8]


def is_installed(file: Path) -> bool:
    """Whether it belongs to Python or to an installed package."""
    return _is_packaged(file) or file.is_relative_to(sysconfig.get_path("stdlib"))


def _root(file: Path) -> Path:
    """The file's folder, or that of the outermost package that holds it."""
    root = file.resolve().parent
    while (root.parent / "__init__.py").exists() and root != root.parent:
        root = root.parent
    return root


def _is_own(file: Path, root: Path) -> bool:
    """Whether it lies with the function, or is a library that no package manager installed."""
    if file.is_relative_to(Path(__file__).resolve().parents[2]):
        return False
    if file.is_relative_to(root):
        return not _is_packaged(file.relative_to(root))
    return file.suffix != ".py" and not _is_packaged(file) and not any(map(file.is_relative_to, _SYSTEM))


def _is_packaged(path: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)

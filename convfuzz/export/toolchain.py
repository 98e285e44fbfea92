"""How a C++ reproducer is built: as a line for any machine, and as a command for this one."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from convfuzz.records.environment import Environment
from convfuzz.targets.registry import KINDS
from convfuzz.targets.reproducer import Reproducer, Toolchain
from convfuzz.targets.spec import TargetSpec

_SYSTEM_HEADERS = (
    "/usr/local/include",
    "/usr/include",
    "/usr/include/x86_64-linux-gnu",
    "/usr/local/cuda/include",
)


class Missing(Exception):
    """This machine lacks something that the build needs."""


def compilers() -> list[str]:
    """The names of those that any target's reproducers need."""
    toolchains = (_toolchain(TargetSpec(kind)) for kind in KINDS)
    return [each.compiler[0] for each in toolchains if each]


def build_line(toolchain: Toolchain) -> str:
    """For a shell in which INCLUDE and LIB name the folders of a build."""
    return " ".join(_command(toolchain, toolchain.compiler[0], '"$INCLUDE"', f'"$LIB"/{toolchain.library}'))


def shell_lines(library: Reproducer, about: Environment) -> list[str]:
    """They give both reproducers the build whose folders LIB and INCLUDE name, and build and run the C++."""
    toolchain = library.toolchain
    assert toolchain
    exported = library.variables(about) | {toolchain.variable: f'"$LIB"/{toolchain.library}'}
    if toolchain.loads_parts:
        exported["LD_LIBRARY_PATH"] = '"$LIB${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"'
    return ["export " + " ".join(map("=".join, exported.items())), build_line(toolchain), "./repro"]


def folders_line(spec: TargetSpec, here: Environment) -> str:
    """Sets LIB and INCLUDE to the folders of the build that was loaded here; empty if they weren't found."""
    if not (toolchain := _toolchain(spec)) or not (file := main_file(toolchain, here)):
        return ""
    include = headers(toolchain, file)
    return f"LIB={shlex.quote(str(file.parent))}" + (
        f" INCLUDE={shlex.quote(str(include))}" if include else ""
    )


def find_compiler(toolchain: Toolchain) -> str | None:
    name = toolchain.compiler[0]
    return shutil.which(name) or shutil.which(name, path="/usr/local/cuda/bin")


def build_command(spec: TargetSpec, here: Environment) -> list[str] | None:
    """Against the build that the sandbox loaded on this machine; None if the target has no C++ reproducer."""
    if not (toolchain := _toolchain(spec)):
        return None
    if not (compiler := find_compiler(toolchain)):
        raise Missing(f"{toolchain.compiler[0]} is not installed")
    if not (library := main_file(toolchain, here)):
        raise Missing(f"{toolchain.library} was not found")
    if not (folder := headers(toolchain, library)):
        hint = toolchain.headers_hint and f"; {toolchain.headers_hint}"
        raise Missing(f"the header {toolchain.header} is not installed{hint}")
    return _command(toolchain, compiler, str(folder), str(library))


def variables(library: Reproducer, here: Environment) -> dict[str, str]:
    """Makes both reproducers load the build that the sandbox loaded, with that build's own parts."""
    found, toolchain = library.variables(here), library.toolchain
    if toolchain and (file := main_file(toolchain, here)):
        folders = os.pathsep.join(filter(None, [str(file.parent), os.environ.get("LD_LIBRARY_PATH")]))
        found |= {toolchain.variable: str(file)} | (
            {"LD_LIBRARY_PATH": folders} if toolchain.loads_parts else {}
        )
    return found


def main_file(toolchain: Toolchain, here: Environment) -> Path | None:
    stem = toolchain.library.rpartition(".")[0]
    return next((file for file in map(Path, here.libraries) if file.name.startswith(stem)), None)


def headers(toolchain: Toolchain, library: Path) -> Path | None:
    beside = (library.parent.parent / "include", library.parent / "include")
    folders = (*beside, Path(sys.prefix) / "include", *map(Path, _SYSTEM_HEADERS))
    return next((folder for folder in folders if (folder / toolchain.header).is_file()), None)


def _toolchain(spec: TargetSpec) -> Toolchain | None:
    library = spec.kind.reproducer(spec)
    return library.toolchain if library else None


def _command(toolchain: Toolchain, compiler: str, headers: str, library: str) -> list[str]:
    folder, _, name = library.rpartition("/")
    # With the old kind of tag, the folder comes before any on LD_LIBRARY_PATH.
    link = [f"-L{folder}", f"-l:{name}", "-Xlinker", f"-rpath={folder}", "-Xlinker", "--disable-new-dtags"]
    build = [compiler, *toolchain.compiler[1:], "-std=c++20", "-O1", "repro.cpp", "-o", "repro"]
    return [*build, f"-I{headers}", *link, *toolchain.link]

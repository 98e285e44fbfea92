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


def shell_lines(library: Reproducer, about: Environment, here: Environment | None) -> list[str]:
    """They name a build to both reproducers, and build and run the C++. `here` has that build's folders."""
    toolchain = library.toolchain
    assert toolchain
    file = main_file(toolchain, here) if here else None
    folders = file and file.parent, file and headers(toolchain, file)
    lib, include = (_quoted(each, name) for each, name in zip(folders, ("lib", "include"), strict=True))
    # A build's main file may lack the link that has the usual name.
    name = toolchain.library if not file or file.with_name(toolchain.library).exists() else file.name
    exported = library.variables(about) | {toolchain.variable: f'"$LIB"/{shlex.quote(name)}'}
    if toolchain.loads_parts:
        exported["LD_LIBRARY_PATH"] = '"$LIB${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"'
    return [
        f"LIB={lib} INCLUDE={include}",
        "export " + " ".join(map("=".join, exported.items())),
        build_line(toolchain._replace(library=shlex.quote(name))),
        "./repro",
    ]


def build_command(spec: TargetSpec, here: Environment) -> list[str] | None:
    """Against the build that the sandbox loaded on this machine; None if the target has no C++ reproducer."""
    if not (toolchain := _toolchain(spec)):
        return None
    name, library = toolchain.compiler[0], main_file(toolchain, here)
    if not (compiler := shutil.which(name) or shutil.which(name, path="/usr/local/cuda/bin")):
        raise Missing(f"{name} is not installed")
    if not library:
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


def _quoted(folder: Path | None, name: str) -> str:
    """For a shell, and without the user's name."""
    if folder and folder.is_relative_to(Path.home()) and Path.home().name:
        return f"~/{shlex.quote(str(folder.relative_to(Path.home())))}"
    return shlex.quote(str(folder or f"/path/to/{name}"))


def _toolchain(spec: TargetSpec) -> Toolchain | None:
    library = spec.kind.reproducer(spec)
    return library.toolchain if library else None


def _command(toolchain: Toolchain, compiler: str, headers: str, library: str) -> list[str]:
    folder, _, name = library.rpartition("/")
    # With the old kind of tag, the folder comes before any on LD_LIBRARY_PATH.
    link = [f"-L{folder}", f"-l:{name}", "-Xlinker", f"-rpath={folder}", "-Xlinker", "--disable-new-dtags"]
    build = [compiler, *toolchain.compiler[1:], "-std=c++20", "-O1", "repro.cpp", "-o", "repro"]
    return [*build, f"-I{headers}", *link, *toolchain.link]

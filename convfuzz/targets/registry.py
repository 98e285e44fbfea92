"""Lists the targets, and turns --target and --library into a spec. Importing this loads no library."""

import re
from pathlib import Path

from convfuzz.errors import UserError, suggest
from convfuzz.targets.cudnn.kind import Cudnn
from convfuzz.targets.function.kind import Example, Function
from convfuzz.targets.onednn.kind import OneDnn
from convfuzz.targets.onnxruntime.kind import OnnxRuntime
from convfuzz.targets.openvino.kind import OpenVino
from convfuzz.targets.published.series import Series
from convfuzz.targets.published.wheels import unpack
from convfuzz.targets.pytorch.kind import Torch, TorchCuda
from convfuzz.targets.spec import TargetKind, TargetSpec

KINDS: list[TargetKind] = [Cudnn(), OneDnn(), Torch(), TorchCuda(), OnnxRuntime(), OpenVino(), Example()]
"""Every target that has a name, from the most preferred default on."""

_FUNCTION = re.compile(r"(?P<home>.+):(?P<name>[A-Za-z_]\w*)")
_VERSION = re.compile(r"[0-9]{1,9}(\.[0-9]{1,9})*")


def names() -> list[str]:
    return [kind.name for kind in KINDS]


def kind_of(label: str) -> TargetKind:
    """The kind of the target that a corpus names so. One that isn't listed counts as a function."""
    return next((kind for kind in KINDS if kind.name == label), Function())


def resolve(target: str | None, library: str | Path | None = None) -> TargetSpec:
    """The spec that --target and --library give. Without a target, the best one on this machine.

    A library such as cudnn==9.14 is fetched, unless it is installed or cached.
    """
    if target is None:
        if library is None:
            return TargetSpec(_default_kind())
        if _is_request(library):
            return _fetched("--library", str(library), KINDS)
        build = _existing("--library", Path(library))
        return TargetSpec(_kind_of_build(build) or _default_kind(), build)
    if function := _FUNCTION.fullmatch(target):
        spec = _function_spec(function["home"], function["name"])
    elif target.lower() in names():
        spec = TargetSpec(KINDS[names().index(target.lower())])
    elif target.endswith(".py"):
        raise UserError(f"--target {target} names no function. Write {target}:NAME.")
    else:
        raise UserError(f"{target!r} is no target. {suggest(target, names())} A function is FILE.py:NAME.")
    if library is None:
        return spec
    if not spec.kind.main_file:
        raise UserError(f"--library is for builds of {_with_builds(' and ')}, not for {target}.")
    return _other_build("--library", spec.kind, library)


def resolve_baseline(spec: TargetSpec, baseline: str | Path) -> TargetSpec:
    """The spec that --baseline gives: another build of the same target."""
    if spec.kind.is_users_code and Path(baseline).suffix == ".py":
        if spec.home.endswith(".py") and Path(baseline).resolve() == Path(spec.home).resolve():
            raise UserError(f"--baseline {baseline} is the file under test. Name its older version.")
        return _function_spec(_existing("--baseline", Path(baseline)), spec.name)
    if not spec.kind.main_file:
        raise UserError(
            f"--baseline takes a build of {_with_builds(' or ')}, or another version of a function's FILE.py."
        )
    return _other_build("--baseline", spec.kind, baseline)


def published_versions(kind: TargetKind, series: str = "") -> list[str]:
    """What can be had of `series`, such as cudnn-jit, or else of the kind's usual one. Oldest first.

    Each one works as the library SERIES==VERSION.
    """
    return _series(series or kind.name, [kind])[1].versions()


def resolve_for_onnx(target: str | None, library: str | Path | None) -> TargetSpec:
    """As `resolve`, except that the default is a runtime of ONNX files."""
    if target is not None or library is not None:
        return resolve(target, library)
    runtimes = [kind for kind in KINDS if kind.runs_onnx]
    if installed := next((kind for kind in runtimes if kind.is_installed()), None):
        return TargetSpec(installed)
    extras = " or ".join(f"pip install 'convfuzz[{kind.name}]'" for kind in runtimes)
    raise UserError(
        f"An ONNX file is checked on a runtime, and none is installed. Run: {extras}. "
        f"To check only its shapes on a library, give --target {_with_builds(' or ')}."
    )


def default_on_gpu() -> TargetSpec:
    """The target for a cluster that has GPUs, whatever this machine has."""
    return TargetSpec(next(kind for kind in KINDS if kind.on_gpu))


def _default_kind() -> TargetKind:
    return next(kind for kind in KINDS if kind.is_installed())


def _other_build(option: str, kind: TargetKind, build: str | Path) -> TargetSpec:
    if _is_request(build):
        return _fetched(option, str(build), [kind])
    return TargetSpec(kind, _existing(option, Path(build)))


def _is_request(build: str | Path) -> bool:
    return "=" in str(build) and "/" not in str(build) and not Path(build).exists()


def _fetched(option: str, request: str, kinds: list[TargetKind]) -> TargetSpec:
    name, _, wanted = (part.strip().lower() for part in request.partition("=="))
    if not _VERSION.fullmatch(wanted := wanted.removesuffix(".*")):
        raise UserError(f"{option} {request} is no path, and names no version. Write it like cudnn==9.14.")
    kind, series = _series(name, kinds)
    version, folder = series.fetch(wanted)
    return TargetSpec(kind, str(folder), published=f"{name}=={version}")


def _series(name: str, kinds: list[TargetKind]) -> tuple[TargetKind, Series]:
    known = {each: kind for kind in kinds for each in kind.packages()}
    if not known:
        raise UserError(f"convfuzz knows no published builds of {kinds[0].title}. Give builds as folders.")
    if name not in known:
        of = f" of {kinds[0].title}" if len(kinds) == 1 else ""
        raise UserError(f"{name!r} names no published build{of}. {suggest(name, known)}")
    kind = known[name]
    return kind, Series(name, kind.packages()[name], kind.main_file)


def _existing(option: str, path: Path) -> str:
    if not path.exists():
        raise UserError(f"{option} {path} doesn't exist.")
    return str(unpack(path) if path.suffix == ".whl" else path.absolute())


def _with_builds(conjunction: str) -> str:
    return conjunction.join(kind.name for kind in KINDS if kind.main_file)


def _kind_of_build(build: str) -> TargetKind | None:
    path = Path(build)
    files = [path] if path.is_file() else [*path.glob("*"), *path.glob("lib/*"), *path.glob("*/*/lib/*")]
    found = [
        kind
        for kind in KINDS
        if kind.main_file and any(file.name.startswith(kind.main_file) for file in files)
    ]
    return found[0] if len(found) == 1 else None


def _function_spec(home: str, name: str) -> TargetSpec:
    if not home.endswith(".py"):
        return TargetSpec(Function(), home=home, name=name, search_path=(str(Path.cwd()),))
    file = Path(home).absolute()
    if not file.is_file():
        raise UserError(f"--target names the file {home}, which doesn't exist.")
    return TargetSpec(Function(), home=str(file), name=name, search_path=(str(file.parent),))

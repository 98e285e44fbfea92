"""What is installed, whether it works, and how to get what is missing."""

import importlib.metadata
import platform
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from convfuzz.account import PASSED, Account, Ending, Entry, Fate
from convfuzz.case.case import Case
from convfuzz.corpus.folder import Folder, cause
from convfuzz.corpus.store import SHIPPED, Corpus
from convfuzz.errors import UserError
from convfuzz.export.toolchain import Missing, build_command, compilers
from convfuzz.farm.embedded import version_problem
from convfuzz.gpus import has_nvidia_gpu
from convfuzz.records.environment import Environment
from convfuzz.records.run import Verdict
from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets import registry
from convfuzz.targets.base import OFFERED
from convfuzz.targets.gpu_wheels import mixture
from convfuzz.targets.spec import TargetSpec

# Ordinary cases for each pass. A failure here points at the installation, not at a corner of the library.
_SELF_CHECK = tuple(Case(op, (2, 8, 9, 9), (8, 8, 3, 3), pad_before=1) for op in ("fwd", "dgrad", "wgrad"))
# For a build or a function that takes none of those, as one with only tensor-core engines doesn't.
_NARROW_SELF_CHECK = tuple(
    Case(case.op, (2, 16, 9, 9), (16, 16, 3, 3), pad_before=1, dtype="f16", layout="nhwc")
    for case in _SELF_CHECK
)
_TOOL_SECONDS = 20


class State(StrEnum):
    OK = "ok"
    ABSENT = "absent"
    """Campaigns can do without it."""
    MIXED = "mixed"
    """Wheels overwrite each other's files. A target that doesn't load for that is broken too."""
    FAILED = "failed"
    """A self-check did."""
    BROKEN = "broken"
    """`convfuzz run` with the same options would stop."""


@dataclass(frozen=True)
class Item:
    name: str
    state: State
    detail: str
    notes: tuple[str, ...] = ()
    facts: dict[str, Any] = field(default_factory=dict)


def examine(chosen: TargetSpec, corpus: str, *, alone: bool) -> Iterator[Item]:
    """Tries the chosen target and, unless `alone`, every other."""
    others = [] if alone else [TargetSpec(kind) for kind in registry.KINDS if kind != chosen.kind]
    yield Item("python", State.OK, f"{platform.python_version()} at {sys.executable}")
    yield _ray()
    yield from _gpus()
    if words := mixture():
        yield Item("wheels", State.MIXED, words)
    with ThreadPoolExecutor() as pool:
        for items in pool.map(lambda spec: _target(spec, spec is chosen), [chosen, *others]):
            yield from items
    yield from map(_compiler, compilers())
    yield corpus_item(corpus)


def ending(items: Sequence[Item]) -> Ending:
    account, chosen = Account(), next(item for item in items if item.facts.get("chosen"))
    account.voids += [f"{item.name} can't be used" for item in items if item.state is State.BROKEN]
    entries = {
        State.OK: PASSED,
        State.FAILED: Entry(Fate.FAILED, "see above"),
        State.ABSENT: Entry(Fate.UNCHECKED, "it loads, but takes none of the cases"),
    }
    for item in items:
        if item.state is State.FAILED or (item is chosen and item.state is not State.BROKEN):
            account.add("self-check", entries[item.state], item.name)
    return account.ending(f"{chosen.name} works here")


def _ray() -> Item:
    try:
        version = importlib.metadata.version("ray")
    except importlib.metadata.PackageNotFoundError:
        return Item("ray", State.BROKEN, "Campaigns need it. Run: pip install ray")
    if problem := version_problem(version):
        return Item("ray", State.BROKEN, problem)
    return Item("ray", State.OK, version)


def _gpus() -> list[Item]:
    if not has_nvidia_gpu():
        return [Item("gpu", State.ABSENT, "No NVIDIA GPU with a working driver: the CPU targets stand in.")]
    listed = _lines("nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader")
    return [Item("gpu", State.OK, line) for line in listed or ["NVIDIA; nvidia-smi gives no details"]]


def _target(spec: TargetSpec, chosen: bool) -> list[Item]:
    with Sandbox(spec) as sandbox:
        try:
            here = sandbox.environment
        except UserError as error:
            state = State.BROKEN if chosen else State.ABSENT
            return [Item(spec.label, state, str(error), facts={"chosen": chosen})]
        runs = [run for case in _SELF_CHECK for run in sandbox.run(case, OFFERED)]
        if all(run.verdict is Verdict.UNSUPPORTED for run in runs):
            runs = [run for case in _NARROW_SELF_CHECK for run in sandbox.run(case, OFFERED)]
    passed = sum(run.verdict is Verdict.PASS for run in runs)
    failed = [f"{run.verdict}: {run.pinned} ({run.detail})" for run in runs if run.verdict.fails]
    versions = ", ".join(
        f"{name} {number}".removeprefix("version ") for name, number in here.versions.items()
    )
    detail = f"{versions} on {here.device}: {passed} of {len(runs)} self-check runs pass"
    facts = {"chosen": chosen, "device": here.device, "versions": here.versions, "libraries": here.libraries}
    item = Item(
        spec.label,
        State.FAILED if failed else State.OK if passed else State.ABSENT,
        f"{detail}; campaigns use this one" if chosen else detail,
        (*failed, *here.libraries),
        {**facts, "runs": len(runs), "passed": passed, "failures": failed},
    )
    return [item, *_reproducers(spec, here)]


def _reproducers(spec: TargetSpec, here: Environment) -> list[Item]:
    name = f"{spec.label}-c++"
    try:
        command = build_command(spec, here)
    except Missing as missing:
        return [Item(name, State.ABSENT, f"export writes C++ reproducers but can't build them: {missing}")]
    return [Item(name, State.OK, f"export builds reproducers with {command[0]}")] if command else []


def _compiler(name: str) -> Item:
    path = shutil.which(name) or shutil.which(name, path="/usr/local/cuda/bin")
    if path is None:
        return Item(name, State.ABSENT, "Not on the PATH. Only C++ reproducers need it.")
    lines = _lines(path, "--version") or ["unknown version"]
    return Item(name, State.OK, f"{next((line for line in lines if 'release' in line), lines[0])} at {path}")


def _lines(*arguments: str) -> list[str]:
    try:
        done = subprocess.run(arguments, capture_output=True, check=True, timeout=_TOOL_SECONDS)
    except (OSError, subprocess.SubprocessError):
        return []
    return done.stdout.decode(errors="replace").strip().splitlines()


def corpus_item(location: str) -> Item:
    if location == SHIPPED:
        return Item("corpus", State.OK, "The shipped corpus is read-only.")
    try:
        return Item("corpus", State.OK, _try_writing(Folder(location), location))
    except UserError as error:
        return Item("corpus", State.BROKEN, str(error))


def _try_writing(folder: Folder, location: str) -> str:
    """Leaves nothing behind, and makes no corpus."""
    if folder.exists():
        if any(entry.name.startswith("format-") for entry in folder.entries()):
            Corpus.open(location)  # It refuses a newer format.
        probe = f".{secrets.token_hex(8)}.tmp"
        folder.publish(probe, b"")
        folder.delete(probe)
        return f"{folder.location} can be written"
    if "://" in location:
        return f"{folder.location} is reachable and doesn't exist yet; only a write would show the permission"
    path = Path(location).expanduser().absolute()
    try:
        tempfile.TemporaryFile(dir=next(parent for parent in path.parents if parent.exists())).close()
    except OSError as error:
        raise UserError(
            f"Can't make the corpus {location}: {cause(error)}. Name another with --corpus."
        ) from None
    return f"{location} doesn't exist yet, and can be made"

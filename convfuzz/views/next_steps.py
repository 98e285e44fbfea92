"""Commands that are printed for the user to type, with the options that name a stored fault's build."""

import os
import shlex
import sys
from pathlib import Path

from convfuzz.history.builds import variant
from convfuzz.records.environment import Environment
from convfuzz.records.fault import Fault
from convfuzz.targets.registry import kind_of


def next_commands(fault: Fault, corpus_option: str) -> list[tuple[str, str]]:
    """Commands to type, each with what it does."""
    environment = fault.smallest.environment
    options = build_options(environment) + corpus_option
    # A shipped fault's files have no folder. It was never the user's, who asks about their own build.
    is_users = any(Path(file).is_absolute() for file in environment.libraries)
    replayed = options if is_users else target_option(fault.target) + corpus_option
    return [
        (f"convfuzz replay {fault.id}{replayed}", "does it fail on this machine?"),
        (f"convfuzz map {fault.id}{options}", "where does it fail?"),
        (f"convfuzz export {fault.id} -o fault-{fault.id}{options}", "a bug report with reproducers"),
    ]


def build_options(environment: Environment) -> str:
    """The options with which a command loads the target and the build of this environment again."""
    library = _library(environment)
    return target_option(environment.target) + (f" --library {shlex.quote(library)}" if library else "")


def target_option(target: str) -> str:
    """A corpus holds a function's name and its file's name, but not the folder."""
    kind, *home, name = target.split(":") if ":" in target else ("", target)
    module = ":".join(home) or "FILE"
    file = module if "." in module else f"{module}.py"
    return f" --target {shlex.quote(f'{file}:{name}' if kind else name)}"


def _library(environment: Environment) -> str:
    """The build's file if this machine has it, else its published name. Empty for the installed build."""
    kind = kind_of(environment.target)
    files = (Path(file) for file in environment.libraries)
    file = next((each for each in files if each.name.startswith(f"{kind.main_file}.")), None)
    if not kind.main_file or not file:
        return ""
    if file.is_absolute() and os.path.isfile(file):  # noqa: PTH113 (Path.is_file raises for a long name.)
        return "" if file.is_relative_to(Path(sys.prefix).resolve()) else str(file)
    series = "-".join(filter(None, [kind.name, variant(environment)]))
    return f"{series}=={environment.version}" if series in kind.packages() else ""

"""The interface between `export` and a library: how a standalone program calls it, and how a report puts it.

A target's template for Python or C++ starts with `{% extends skeleton %}` and fills two blocks. `load` holds
what must come first, such as includes. `call` defines a function of that name, which computes the case `c`
once. Each tensor, such as `c.x`, has a `shape`, `strides`, a type's `code` and an `address`.
`scratch(name, size)` gives the address of more guarded memory, and `unable(why)` turns the case down.

`c` also has `stride`, `dilation`, `pad_before`, `pad_after`, `groups`, `alpha` and `beta`, and whatever
`Reproducer.fields` adds. A tensor's `offset` is in bytes from an aligned address. `c.bias`, `c.relu` and
`c.flip` are there if the template's variable `fused`, `relu` or `flipped` holds, and `c.op` if `ops` has
several passes. `stop(FAIL, why)` fails, as `STOP(FAIL, format, ...)` does in C++. The variable
`refusal_fails` says that the fault is a refusal. In Python the function is `call(c, scratch)`, and in C++
`void call(const Case& c)`. The templates are call.py.j2 and call.cpp.j2, beside the subclass's module.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from convfuzz.case.case import Case
from convfuzz.case.kinds import DType, Op, Role
from convfuzz.records.environment import Environment
from convfuzz.records.fault import Fault
from convfuzz.records.finding import Finding
from convfuzz.records.run import Run
from convfuzz.targets.filing import Culprit, NamedTensor, PublicReport
from convfuzz.targets.geometry import Geometry, plain_geometry

Fields = dict[str, Any]
_PASSES = {
    Op.FWD: "forward convolution",
    Op.DGRAD: "data gradient (dgrad)",
    Op.WGRAD: "filter gradient (wgrad)",
}


class Name(NamedTuple):
    """An identifier, such as a constant of a library's header. It never comes from a corpus."""

    name: str
    cpp_type: str = ""


class Toolchain(NamedTuple):
    """How a C++ reproducer is built."""

    compiler: tuple[str, ...]
    """With the flags that come before the source."""
    library: str
    """The main file's name. Wheels hold no unversioned link, so the linker is given this."""
    header: str
    type_code: str
    """The C++ type of a tensor's `code`."""
    variable: str
    """Names the main file to the Python reproducer."""
    link: tuple[str, ...] = ()
    headers_hint: str = ""
    loads_parts: bool = False
    """Whether it loads more files by name as it runs, so that its folder must lead LD_LIBRARY_PATH."""


class Attachment(NamedTuple):
    """A file that works around a fault."""

    name: str
    text: str
    advice: str
    """How to use it, in Markdown."""


class Step(NamedTuple):
    """A step around the convolution, which call.py.j2 runs alone if the variable `alone` holds.

    The template prints `alone` before that step, so that a failure on the way there isn't blamed on it.
    """

    file: str
    """Of that program."""
    culprit: Culprit


class Framework(ABC):
    """A framework that calls the library, in which a short script may show the fault too."""

    name: str
    file: str
    target: str
    """Its name in the registry."""
    template: str
    """Of the script. It takes what `export.framework` passes."""

    @abstractmethod
    def plain(self, case: Case) -> Case | None:
        """The nearest case that the script can state."""

    @abstractmethod
    def default(self, runs: Iterable[Run]) -> Run | None:
        """The run that the script's call, with default settings, amounts to."""

    @abstractmethod
    def switches(self, passing: Iterable[Run]) -> list[str]:
        """The statements that make the script's call take one of these plans."""


class Reproducer(ABC):
    """A library's part in an export. Its templates are call.py.j2 and call.cpp.j2 beside its module."""

    title: str
    """The library as its maintainers spell it."""
    has_plans = True
    needs = "NumPy"
    """What repro.py needs, in words."""
    toolchain: Toolchain | None = None
    """None if there is no C++ reproducer."""
    constants: ClassVar[Mapping[str, int]] = {}
    """Python has no header to include, so repro.py defines those of these that it names."""
    aborts_if_incomplete = False
    """Whether SIGABRT can mean that a part of the library is missing, and so is no fault by itself."""
    log_variables: tuple[tuple[str, str], ...] = ()
    """They make the library print its own log."""
    framework: Framework | None = None
    tracker = ""
    """The address at which its maintainers take reports."""
    step: Step | None = None
    environment_module = ""
    """A module of its own that prints the environment, if its issue template asks for that output."""

    def template(self, suffix: str) -> str:
        return Path(inspect.getfile(type(self))).with_name(f"call{suffix}.j2").read_text()

    @abstractmethod
    def type_code(self, dtype: DType) -> Name | str:
        """What the template finds in a tensor's `code`."""

    def sizes(self, case: Case) -> Geometry:
        return plain_geometry(case)

    def fields(self, case: Case, cases: Sequence[Case]) -> Fields:
        """More fields of `c`, which pin the plan. All the `cases` of a program must get the same names."""
        return {}

    def context(self, cases: Sequence[Case]) -> Fields:
        """More variables for the templates. Raises UserError for a plan that they can't pin."""
        return {}

    def without_folders(self) -> "Reproducer":
        """One whose programs name none of the user's folders, for the text of a report."""
        return self

    def operation(self, case: Case) -> str:
        """What the case asks of the library, with its type, in the library's own words."""
        return f"{case.dtype} {_PASSES[case.op]}"

    def tensor(self, case: Case, role: Role) -> NamedTensor:
        sizes, code = self.sizes(case), self.type_code(case.placements[role].dtype)
        is_gradient = case.op is not Op.FWD and role in (Role.Y, case.result)
        name = f"d{role}" if is_gradient else str(role)
        type_name = code.name if isinstance(code, Name) else code
        return NamedTensor(name, type_name, sizes.shapes[role], sizes.strides[role])

    def plan_words(self, case: Case) -> str:
        """The case's plan for a maintainer, in Markdown."""
        return f"`{case.plan}`"

    def variables(self, environment: Environment) -> dict[str, str]:
        """The environment variables that this build needs, besides those that name its files."""
        return {}

    def own_command(self, case: Case) -> str:
        """A command of the library's own test program that states the whole call; empty if none can."""
        return ""

    def log(self, output: str) -> list[str]:
        """The lines of a run with `log_variables` that a maintainer reads."""
        return []

    def environment(self, about: Environment, log: Sequence[str]) -> dict[str, str]:
        """The build and the device, as its issue template names them. `log` is that build's, or empty."""
        others = {name: value for name, value in about.versions.items() if name != "version"}
        version = {self.title: about.version} if self.has_plans else {}
        return {**version, "GPU" if about.on_gpu else "CPU": about.device, **others}

    def culprit(self, finding: Finding) -> Culprit | None:
        """Another library that the finding's stored evidence, such as its kernels, points to."""
        return None

    def public_reports(self, finding: Finding, culprit: Culprit | None) -> Sequence[PublicReport]:
        return []

    def attachments(self, fault: Fault) -> list[Attachment]:
        return []

"""What a model asks of a library: its calls, and the runtime that chooses their plans."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, NamedTuple

from convfuzz.case.case import Case
from convfuzz.case.kinds import Op, Role
from convfuzz.importers.transposed import PASSES
from convfuzz.modelcheck.sandboxes import Sandboxes, TargetSetup
from convfuzz.records.run import Run

_DIRECTIONS = {Op.FWD: "forward", Op.DGRAD: "input gradient", Op.WGRAD: "weight gradient"}


@dataclass(frozen=True)
class Call:
    """One pass of one layer."""

    layer: str
    case: Case
    runtime: "Runtime"
    transposed: bool = False
    place: str = field(default="", compare=False)
    """Where a user finds it, such as the calling line."""
    size: str = ""
    """How it differs from what the model ran, such as "batch 64"."""

    @property
    def direction(self) -> str:
        """The pass as the model sees it. A transposed layer's forward pass is a dgrad."""
        return _DIRECTIONS[PASSES[self.case.op] if self.transposed else self.case.op]

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.case.y if self.transposed else self.case.x


@dataclass(frozen=True)
class BiasRun(Run):
    """A run that judged the bias's gradient from its case's backward call. No line names that gradient."""


class Remedy(NamedTuple):
    """A change to the model that computes the same function in another way."""

    code: str
    """To paste. Its first lines are a comment that says what it does and where it goes."""
    changed: dict[Call, Call]
    """Every call that it affects, with what that becomes."""


def padded_beforehand(case: Case) -> Case:
    """The case with its padding as part of x."""
    sizes = map(sum, zip(case.x[2:], case.pad_before, case.pad_after, strict=True))
    return case.replace(x=(*case.x[:2], *sizes), pad_before=0, pad_after=0)


@dataclass(frozen=True)
class Runtime(ABC):
    """What runs a model: a framework with its switches, or a library alone."""

    setup: TargetSetup

    takes_other_sizes: ClassVar[bool] = True
    """Whether it can run a call at other sizes than the model's."""

    @property
    def has_autotuner(self) -> bool:
        """Whether a switch would let timings choose among the plans of `library_runs`."""
        return False

    @property
    def autotunes(self) -> bool:
        """Whether that switch is on."""
        return False

    def is_repeatable(self, run: Run) -> bool:
        """Whether the run's line repeats it anywhere, so that its failure can be minimized and stored."""
        return not isinstance(run, BiasRun)

    def timed(self, runs: Sequence[Run]) -> list[Run]:
        """Those of `library_runs` whose plans the autotuner would time, and so could pick."""
        return list(runs)

    def excuse(self, case: Case) -> str:
        """Why its documents allow a wrong result on the case's own tensors, if they do."""
        return ""

    @abstractmethod
    def own_runs(self, sandboxes: Sandboxes, case: Case, transposed: bool) -> list[Run]:
        """The case on what the model gets without an autotuner; at least one run."""

    @abstractmethod
    def library_runs(self, sandboxes: Sandboxes, run: Run) -> tuple[TargetSetup, list[Run]]:
        """An own run's convolution on each plan that the library beneath the runtime offers for it."""

    @abstractmethod
    def remedies(self, failing: Sequence[Call], calls: Sequence[Call]) -> Iterator[Remedy]:
        """What to try on some failing calls of a model, all at once, the least intrusive first.

        Their runtimes are of this one's class, and have its setup. `calls` are all that the model makes.
        """


class Snapshot(NamedTuple):
    """The tensors that a call really had, and its result."""

    call: Call
    turn: int
    """Which of its layer's calls it was, from 1."""
    file: Path
    names: dict[Role, str]
    """Of the arrays in the file."""


@dataclass
class Recording:
    """All that was learned of a model before any check.

    While it `is_open`, another thread fills it. Until then only the flags and a copy of `calls` may be read.
    """

    calls: dict[Call, None] = field(default_factory=dict)
    """Each once, in the model's order."""
    unseen: dict[str, str] = field(default_factory=dict)
    """Each layer or kind of convolution that can't be checked, with the reason."""
    refused: dict[Call, str] = field(default_factory=dict)
    """The calls that raised an error in the model, with its words."""
    fatal: list[Call] = field(default_factory=list)
    """The calls that the script was in when it died or hung."""
    troubles: list[str] = field(default_factory=list)
    """Each reason why the recording is incomplete."""
    devices: dict[str, str] = field(default_factory=dict)
    """For each model of device, the one that is checked."""
    notes: list[str] = field(default_factory=list)
    snapshots: list[Snapshot] = field(default_factory=list)
    is_open: bool = False
    has_gone_round: bool = False
    """Whether the model has repeated a step, and so holds about all the memory that it needs."""

    def add(self, calls: Iterable[Call]) -> None:
        self.calls.update(dict.fromkeys(calls))

    def close(self) -> None:
        """A call that has ever returned wasn't refused for what it is. The others get their rows now."""
        self.refused = {call: words for call, words in self.refused.items() if call not in self.calls}
        self.add(self.refused)
        self.is_open = False

"""A failing run, and the finding that confirming and minimizing makes of it."""

import hashlib
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from convfuzz.case.case import Case
from convfuzz.records.environment import Environment
from convfuzz.records.layer_run import LayerRun
from convfuzz.records.link import Link
from convfuzz.records.plan import Plan
from convfuzz.records.region import Region
from convfuzz.records.run import Run
from convfuzz.records.signature import LinkKey, Signature
from convfuzz.records.stamps import now, short_hash


@dataclass(frozen=True)
class Finding:
    """One confirmed and minimized failure. A fault is a group of findings with one cause."""

    run: Run
    """Of the smallest case."""
    original: Case
    """The case that first failed, with its plan."""
    environment: Environment
    recurred: int = 1
    attempts: int = 1
    """The smallest case failed in `recurred` of `attempts` tries, the first in a fresh process."""
    history: tuple[Case, ...] = ()
    """Cases that must run before it in the same process."""
    region: Region = field(default_factory=Region)
    siblings: tuple[Run, ...] = ()
    """Other plans and dtypes that fail the smallest case with the same result, or with the same boundary."""
    agreeing: tuple[Plan, ...] = ()
    """Plans that pass the smallest case."""
    kernels: tuple[str, ...] = ()
    """The GPU kernels that the smallest case launches, in order, where their names could be had."""
    twins: tuple[Plan, ...] = ()
    """Plans of other engines that launch the very same kernels for it."""
    best_rank: int | None = None
    """The best place at which the library was seen to offer a plan that fails so."""
    picked: Run | None = None
    """A failing run on a plan that the library offers sooner than the smallest case's plan."""
    delegates: tuple[Plan, ...] = ()
    """Plans that were seen to fail on other cases by handing them to this one's engine or kernels."""
    seen_in: tuple[LayerRun, ...] = ()
    """Published layers that were run and meet it on a first choice, the latest first."""
    manner: str = ""
    """For a function, how its result is off whatever the data, such as "off by 1 in every element"."""
    links: tuple[Link, ...] = ()
    """To the earlier findings that an experiment or a region showed to have this one's cause.

    Also to the shipped fault that it is, or from those that were ruled out. The corpus may lack these.
    """
    signature: Signature | None = None
    """None until `sameness.signing` has given it one, with its keys. Neither changes after that."""
    keys: tuple[LinkKey, ...] = ()
    beyond: str = ""
    """The id of an earlier finding like it, if it fails where that passed, or fails in another way."""
    suspect_hardware: bool = False
    """Another GPU of the same model passes it."""
    baseline: str = ""
    """With `run --baseline`: the replay status on that build."""
    campaign: str = ""
    met_after: float = 0.0
    """Seconds into the campaign at which the original failed."""
    found_at: datetime = field(default_factory=now)

    @cached_property
    def id(self) -> str:
        return short_hash(
            self.environment.target, self.run.verdict, str(self.run.pinned), *filter(None, [self.beyond])
        )

    @property
    def runs(self) -> list[Run]:
        """Every run that it holds. All of them fail."""
        layers = (each.run for each in self.seen_in)
        return [run for run in (self.run, self.picked, *self.siblings, *layers) if run]

    @property
    def plans(self) -> tuple[Plan, ...]:
        """Every plan that was seen to fail so."""
        return (*(run.plan for run in self.runs), *self.delegates)

    @property
    def cases(self) -> list[Case]:
        """Every case that a command may run for it."""
        picked = [self.picked.case] if self.picked else []
        return [self.run.case, self.original, *picked, *self.history, *self.region.passing]

    @property
    def flaky(self) -> bool:
        return self.recurred < self.attempts


@dataclass(frozen=True)
class Failure:
    """One failing run of a campaign. It is pending until a finding explains it or it is dismissed."""

    run: Run
    """The corpus keeps its case, plan, verdict, detail and rank."""
    environment: Environment
    campaign: str = ""
    met_after: float = 0.0
    history: tuple[Case, ...] = ()
    """What its process ran before it, oldest first. Kept only while it is pending."""
    regressed: bool = False
    """Whether the campaign's baseline passes its case. Likewise."""

    @property
    def id(self) -> str:
        """The same if a resumed campaign meets the run again, so that it counts once."""
        parts = (self.campaign, self.environment.id, self.run.verdict, str(self.run.case), self.run.plan)
        return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]

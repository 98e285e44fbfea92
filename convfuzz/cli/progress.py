"""Shows a campaign while it runs: a live panel on a terminal, a line now and then elsewhere."""

import contextlib
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import psutil
from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar

from convfuzz.campaign.driver import Campaign
from convfuzz.campaign.messages import InvestigateTask
from convfuzz.campaign.state import CampaignState
from convfuzz.cli.output import Output, plain, warn, working
from convfuzz.cli.signals import Interrupter
from convfuzz.errors import UserError
from convfuzz.records.fault import Fault
from convfuzz.targets.spec import TargetSpec
from convfuzz.views.facts import fault_record, shipped_words
from convfuzz.words import counted

_LIVE_SECONDS = 0.25
# Lines come a twentieth of the time so far apart, within these limits, so that a week's log stays readable.
_LINE_SECONDS = (5.0, 300.0)
# A change in the number of workers is told sooner.
_CHANGE_SECONDS = 1.0
_RATE_SECONDS = 5.0
# One broken node can say the same thing thousands of times.
_MOST_NOTICES = 200
MIB = 2**20


class Progress:
    """`doing` hears of the work after the campaign. `resume` is the command that goes on with it."""

    def __init__(
        self,
        output: Output,
        state: CampaignState,
        interrupter: Interrupter,
        doing: Callable[[str], None],
        resume: str,
    ) -> None:
        self._output, self._state, self._interrupter = output, state, interrupter
        self._doing, self._resume = doing, resume
        self._live = Live(console=output.console, transient=True, auto_refresh=False, redirect_stdout=False)
        self._on_terminal = output.console.is_terminal and not output.console.is_dumb_terminal
        self._looked = self._said = time.monotonic()
        self._samples: deque[tuple[float, int]] = deque()
        self._notices: set[str] = set()
        self._workers_said = 0
        self._campaign: Campaign
        self.driver_memory = 0
        """The most resident bytes that this process was seen to have."""

    def introduce(self, spec: TargetSpec) -> None:
        state, terms = self._state, self._state.options
        limits = [counted(terms.cases, "case")] if terms.cases else []
        limits += [] if state.time_left is None else [f"{state.time_left:.4g} s"]
        origin = "given cases" if terms.source else f"config {terms.config_name}"
        going_on = f", going on after {state.cases:,} cases" if state.coverage else ""
        self._output.say(
            f"Target {spec.option}: {origin}, seed {terms.seed}, {' or '.join(limits)}{going_on}.", "bold"
        )

    @contextlib.contextmanager
    def watching(self, campaign: Campaign) -> Iterator[None]:
        panel = self._live if self._on_terminal else contextlib.nullcontext()
        try:
            with working(None), panel, self._interrupter.diverted(campaign.interrupt):
                yield
        except UserError as error:
            if not self._state.cases:
                raise
            raise UserError(f"{error}\nTo go on from the last checkpoint: {self._resume}") from None
        self.doing("stopping the workers")

    def doing(self, step: str) -> None:
        self._doing(step)

    def notice(self, words: str) -> None:
        if words not in self._notices and len(self._notices) < _MOST_NOTICES:
            self._notices.add(words)
            warn(words)

    def testing(self, label: str) -> None:
        self._output.say(f"Testing {label}.")

    def fault(self, fault: Fault, second: float) -> None:
        run = fault.smallest.run
        record = {key: value for key, value in fault_record(fault).items() if key not in ("hits", "state")}
        label = "new" * self._campaign.tracker.is_new(fault)
        self._output.record({"event": "fault", **record, "met_after": round(second, 2), "new": bool(label)})
        what = "Suspect hardware" if fault.suspect_hardware else "Fault"
        when = f"met at {second:.1f} s ({shipped_words(fault) or label or 'seen before'})"
        style = "red" if label and not fault.known else "yellow"
        self._output.say(f"{what} {fault.id}, {when}: {run.verdict}  {run.pinned}", style)

    def tick(self, campaign: Campaign) -> None:
        self._campaign, now = campaign, time.monotonic()
        if now - self._looked < _LIVE_SECONDS:
            return
        self._looked = now
        figures = self._figures(campaign)
        if self._on_terminal:
            self._live.update(_panel(figures, campaign), refresh=True)
        interval = min(max(campaign.state.seconds / 20, _LINE_SECONDS[0]), _LINE_SECONDS[1])
        if figures["workers"] != self._workers_said:
            interval = _CHANGE_SECONDS
        if figures["runs"] and now - self._said >= interval:
            self._said, self._workers_said = now, figures["workers"]
            self._output.record({"event": "progress", **figures})
            if not self._on_terminal:
                self._output.say(f"{figures['seconds']:.0f} s: {_searched(figures)}, {_found(figures)}")

    def _figures(self, campaign: Campaign) -> dict[str, Any]:
        state, samples, workers = campaign.state, self._samples, campaign.scheduler.workers.values()
        runs = state.verdicts.total()
        samples.append((state.seconds, runs))
        while len(samples) > 2 and state.seconds - samples[1][0] >= _RATE_SECONDS:
            samples.popleft()
        memory = psutil.Process().memory_info().rss
        self.driver_memory = max(self.driver_memory, memory)
        return {
            "seconds": round(state.seconds, 2),
            "cases": state.cases,
            "runs": runs,
            "runs_per_second": round((runs - samples[0][1]) / max(state.seconds - samples[0][0], 1e-3)),
            "reached": len(state.reached),
            "faults": len(campaign.tracker.faults),
            "workers": len(workers),
            "investigating": campaign.scheduler.unanswered[InvestigateTask],
            "driver_mib": round(memory / MIB),
            "sandbox_mib": round(max((each.memory for each in workers), default=0) / MIB),
        }


def _searched(figures: dict[str, Any]) -> str:
    runs = f"{counted(figures['runs'], 'run')} ({figures['runs_per_second']:,}/s)"
    return f"{counted(figures['cases'], 'case')}, {runs}"


def _found(figures: dict[str, Any]) -> str:
    busy = f", {figures['investigating']} minimizing" if figures["investigating"] else ""
    return f"{counted(figures['faults'], 'fault')}; {counted(figures['workers'], 'worker')}{busy}"


def _panel(figures: dict[str, Any], campaign: Campaign) -> RenderableType:
    state, terms = campaign.state, campaign.state.options
    if not figures["workers"]:
        return plain("Starting workers...", "dim")
    done = state.cases / (terms.cases * len(state.coverage)) if terms.cases else 0.0
    if terms.seconds and state.time_left is not None:
        done = max(done, 1 - state.time_left / terms.seconds)
    phase = "Searching" if campaign.scheduler.searching else "Settling what is pending"
    return Group(
        ProgressBar(1.0, done, width=60),
        plain(f"{phase}, {figures['seconds']:.0f} s: {_searched(figures)}"),
        plain(_found(figures), "bold"),
    )

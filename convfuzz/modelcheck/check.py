"""From a model's recorded calls to its rows: checks them, and follows up those that fail."""

from collections.abc import Callable
from dataclasses import replace

from convfuzz.case import tensors
from convfuzz.errors import UserError
from convfuzz.modelcheck.calls import Call, Recording
from convfuzz.modelcheck.checker import CallResult, Checker, Status
from convfuzz.modelcheck.faults import FaultNamer
from convfuzz.modelcheck.rows import Row, row_of
from convfuzz.modelcheck.sizes import Sweep
from convfuzz.modelcheck.snapshots import StepVerdict, judge_snapshot
from convfuzz.records.plan import Plan
from convfuzz.records.run import Verdict
from convfuzz.runner.sandbox import InternalError

# Each is a fresh process with other data.
_FATAL_TRIES = 4
_ENDED_HERE = "the script ended in this call, though the call doesn't fail in a fresh process"


class ModelCheck:
    """`corpus` is where failing calls are stored, if anywhere. `doing` hears what takes the time."""

    def __init__(
        self,
        recording: Recording,
        checker: Checker,
        sweep: Sweep | None = None,
        corpus: str | None = None,
        doing: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._recording, self._checker, self._sweep, self._doing = recording, checker, sweep, doing
        self._namer = FaultNamer(checker.sandboxes, corpus)
        self.steps: dict[Call, StepVerdict] = {}
        """Once the rows are made: what became of the calls' own tensors, in the order of the calls."""
        self._alarms: dict[Row, Call] = {}
        resizable = (call for call in recording.calls if call.runtime.takes_other_sizes)
        self._resized = {call: self._at_other_sizes(call) for call in resizable}
        self.calls = [each for call in recording.calls for each in (call, *self._resized.get(call, ()))]
        """At every size that was asked for."""

    def rows(self) -> list[Row]:
        recording, rows = self._recording, []
        steps = self.steps = self._judge_snapshots()
        for call in recording.calls:
            row = self._row(self._with_failing_data(call) if call in recording.fatal else call)
            if call in steps:
                row = self._with_step(row, call, steps[call])
            rows.append(_unanswered(row, recording.refused.get(call, "")))
            if not row.fails:
                rows += self._rows_at_other_sizes(call)
        if not any(row.fails for row in rows):
            fatal = {(call.layer, call.case) for call in recording.fatal if call not in recording.refused}
            rows = [_unanswered(row, _ENDED_HERE * ((row.layer, row.case) in fatal)) for row in rows]
        recording.notes += self._notes_on_sizes()
        remedies, unseen = self._remedies(), recording.unseen.items()
        return [replace(row, remedy=remedies.get(replace(row, step=""))) for row in rows] + [
            Row(name, None, "", Verdict.UNSUPPORTED, Status.UNCHECKED, detail=why) for name, why in unseen
        ]

    def _remedies(self) -> dict[Row, str]:
        """One for all the calls that have one shipped fault, or else fail in one pass of one engine.

        Only if none passes for them all does each get its own.
        """
        groups: dict[object, dict[Row, Call]] = {}
        # What follows a colon in an engine's name tells variants of one kind of kernel apart.
        places = {row: (Plan(row.plan).engine.partition(":")[0], row.direction) for row in self._alarms}
        known = {place: row.known for row, place in places.items() if row.known}
        for row, call in self._alarms.items():
            fault = row.known or known.get(places[row]) or places[row]
            groups.setdefault((type(call.runtime), call.runtime.setup, fault), {})[row] = call
        remedies: dict[Row, str] = {}
        for group in groups.values():
            for part in (group, *({row: call} for row, call in group.items() if len(group) > 1)):
                if remedies.keys().isdisjoint(part):
                    failing = list(part.values())
                    self._doing(f"{failing[0].layer} fails; trying remedies")
                    if remedy := self._checker.remedy(failing, [*failing, *self.calls]):
                        remedies |= dict.fromkeys(part, remedy.code)
        return remedies

    def _with_failing_data(self, call: Call) -> Call:
        """A call in which the script died gets more chances to fail: an overrun shows only by luck."""
        tries = (replace(call, case=call.case.replace(seed=seed)) for seed in range(_FATAL_TRIES))
        return next((each for each in tries if self._checker.result(each).alarm), call)

    def _at_other_sizes(self, call: Call) -> list[Call]:
        if self._sweep is None:
            return []
        return list(filter(None, (self._sweep.at(call, size) for size in self._sweep.sizes)))

    def _notes_on_sizes(self) -> list[str]:
        """A call that is fine at another size gets no row, and neither does one that can't have that size."""
        if self._sweep is None or not self._sweep.sizes:
            return []
        count = len(self._sweep.sizes)
        notes = [f"Each call that doesn't fail was also tried at {count:,} other size{'s' * (count > 1)}."]
        if short := [call for call, resized in self._resized.items() if len(resized) < count]:
            size = next(each for each in self._sweep.sizes if self._sweep.at(short[0], each) is None)
            others = len({call.layer for call in short}) - 1
            more = f" The same goes for {others:,} more layer{'s' * (others > 1)}." if others else ""
            notes.append(
                f"{short[0].layer} can't run at some of them, such as {self._sweep.words(size)}, "
                f"and isn't checked there.{more}"
            )
        return [" ".join(notes)]

    def _rows_at_other_sizes(self, call: Call) -> list[Row]:
        """The least size that fails, or else the least that got no verdict."""
        if self._sweep is None or not self._sweep.sizes:
            return []
        if call not in self._resized:
            why = "its kernels were generated for one size. Run the script at the others"
            self._recording.unseen[f"{call.layer} at other sizes"] = why
            return []

        def result(resized: Call) -> CallResult:
            self._doing(f"{call.layer}, {call.direction}, {resized.size}")
            return self._checker.result(resized)

        failing = self._sweep.first_failing(call, lambda resized: result(resized).alarm)
        own = self._checker.result(call).status
        others = [each for each in self._resized[call] if not failing and result(each).status is not own]
        chosen = failing or min(others, key=lambda each: result(each).passes, default=None)
        if chosen is None or result(chosen).status is Status.FINE:
            return []
        return [self._row(chosen)]

    def _row(self, call: Call) -> Row:
        result = self._checker.result(call)
        row = row_of(call, result)
        if result.run.verdict.fails:
            self._doing(f"{call.layer} fails; minimizing it, and comparing it with known faults")
            try:
                fault, known = self._namer.name(call, result)
                row = replace(row, fault=fault, known=known)
            except (InternalError, UserError) as error:
                # The corpus may be unwritable, or an overrun may break the sandbox. The row stands anyway.
                cause = str(error).strip().rpartition("\n")[2]
                self._recording.notes.append(f"The failure in {call.layer} got no id: {cause}")
        if result.alarm:
            self._alarms[row] = call
        return row

    def _judge_snapshots(self) -> dict[Call, StepVerdict]:
        verdicts: dict[Call, StepVerdict] = {}
        for number, snapshot in enumerate(self._recording.snapshots, 1):
            self._doing(f"its own tensors, {number} of {len(self._recording.snapshots)}")
            if snapshot.call not in verdicts or not verdicts[snapshot.call].run.verdict.fails:
                plan = self._checker.result(snapshot.call).own.plan
                verdicts[snapshot.call] = judge_snapshot(snapshot, plan)
        return verdicts

    def _with_step(self, row: Row, call: Call, step: StepVerdict) -> Row:
        """A wrong result that generated data doesn't show is tried again on the model's own tensors."""
        row = replace(row, step=step.words)
        if row.fails or not step.run.verdict.fails:
            return row
        own = replace(call, case=step.run.case)
        if not self._checker.result(own).alarm:
            tensors.release(own.case)
            detail = (
                "the same call on the same tensors doesn't fail in a fresh process, so suspect the hardware, "
                "or other code that wrote to its memory"
            )
            return replace(row, verdict=step.run.verdict, status=Status.WRONG, detail=detail)
        return replace(self._row(own), step=step.words)


def _unanswered(row: Row, why: str) -> Row:
    """A call that gave the script no result gets no all-clear from passing alone."""
    if row.fails or not why:
        return row
    return replace(row, verdict=Verdict.INCONCLUSIVE, status=Status.UNCHECKED, detail=why)

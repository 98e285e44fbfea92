"""Prints the rows of `convfuzz model`: failing ones as they come, and then what to do about them."""

import dataclasses
import time
from collections.abc import Callable, Hashable, Sequence

from convfuzz.cli.output import Output
from convfuzz.commands.model import ModelReport
from convfuzz.modelcheck.checker import Status
from convfuzz.modelcheck.rows import Row
from convfuzz.views.facts import shipped_sentence
from convfuzz.words import counted, some

_STYLES = {Status.WRONG: "red", Status.AUTOTUNER: "yellow", Status.UNCHECKED: "yellow", Status.FINE: ""}
_HEADINGS = ("status", "layer", "pass", "plan", "case")
# A later row can't widen the columns of those that are printed, so the usual words fit from the start.
_LEAST_WIDTHS = (len("unchecked"), 0, len("weight gradient"), 0, 0)
_NAMED_ROWS = 6
# Right rows wait so long for each other. A short check then prints one table, with its failing rows first.
_GATHERING_SECONDS = 5.0


class RowPrinter:
    def __init__(self, out: Output, verbose: bool) -> None:
        self._out, self._verbose = out, verbose
        self._recorded: set[Row] = set()
        self._printed: set[tuple[str, ...]] = set()
        self._gathered: list[Row] = []
        self._gathered_since = 0.0
        self._widths = list(map(max, _LEAST_WIDTHS, map(len, _HEADINGS)))

    def settled(self, row: Row) -> None:
        self._record(row)
        if self._verbose and not self._out.as_json:
            self._gathered_since = self._gathered_since if self._gathered else time.monotonic()
            self._gathered.append(row)

    def catch_up(self) -> None:
        if time.monotonic() - self._gathered_since > _GATHERING_SECONDS:
            self._print(self._gathered)
            self._gathered = []

    def failing(self, row: Row) -> None:
        self._print([row])

    def finish(self, report: ModelReport) -> None:
        out, rows = self._out, report.rows
        for row in rows:
            self._record(row)
        right = [row for row in rows if row.status is Status.FINE]
        others = sorted((row for row in rows if row.status is not Status.FINE), key=lambda row: not row.fails)
        if not out.as_json:
            self._print(others + right * self._verbose)
        if right:
            verb = "is" if len(right) == 1 else "are"
            out.say(f"{counted(len(right), 'other call' if others else 'call')} {verb} right.")
        for group in _grouped(others, _cause):
            self._explain(group, report.library)
        for group in _grouped([row for row in rows if row.step and not report.answer], lambda row: row.step):
            more = f" and {len(group) - 1:,} more" if len(group) > 1 else ""
            out.say(f"\n{group[0].layer}, {group[0].direction}{more}: {group[0].step}")
        # The last line has the first trouble.
        for note in (*report.recording.notes, *report.recording.troubles[1:]):
            out.say(f"\n{note}")
        out.say("\n" + "\n".join(f"Target: {label}" for label in report.targets), "dim")

    def _record(self, row: Row) -> None:
        if row not in self._recorded:
            self._recorded.add(row)
            fields = {field.name: getattr(row, field.name) for field in dataclasses.fields(row)}
            self._out.record(
                {"pass" if name == "direction" else name: value for name, value in fields.items()}
            )

    def _print(self, rows: Sequence[Row]) -> None:
        """Adds those to the table that it doesn't have yet."""
        cells = {(row.status, row.layer, row.direction, row.plan, str(row.case or "")): row for row in rows}
        lines: dict[tuple[str, ...], str] = {
            line: _STYLES[row.status] for line, row in cells.items() if line not in self._printed
        }
        if lines and not self._printed:
            lines = {_HEADINGS: "bold", **lines}
        for line in lines:
            self._widths = list(map(max, self._widths, map(len, line)))
        for line, style in lines.items():
            self._out.say("  ".join(map(str.ljust, line, self._widths)).rstrip(), style)
        self._printed.update(lines)

    def _explain(self, rows: Sequence[Row], library: str) -> None:
        """The rows have one cause. `library` is the report's."""
        out, row = self._out, rows[0]
        out.say(f"\n{some(list(dict.fromkeys(map(_name, rows))), _NAMED_ROWS, '; ')}", _STYLES[row.status])
        where = f" in {row.layer}" * (len(rows) > 1)
        detail = row.detail.rstrip(".")
        if row.status is Status.UNCHECKED:
            out.say(f"  Not checked: {detail}.")
        elif row.status is Status.WRONG:
            plan = (
                f"The first choice of {library} for these shapes"
                if library
                else "The plan that your model gets"
            )
            out.say(f"  {plan} is wrong. {row.verdict.capitalize()}{where}: {detail}.")
        else:
            out.say(f"  A plan that an autotuner could pick is wrong{where}. It gives {detail}.")
            tuner = "The autotuner is on" if row.fails else "With no autotuner, the model gets a right one"
            out.say(f"  {tuner}.")
        for known in dict.fromkeys(each.known for each in rows if each.known):
            out.say(f"  {shipped_sentence(known)}")
        if stored := list(dict.fromkeys(each.fault for each in rows if each.fault)):
            out.say(f"  Stored as {some(stored, _NAMED_ROWS, ', ')}.")
        if row.remedy:
            out.say(f"  This remedy was tried, and passed:\n\n{row.remedy.rstrip()}")
        elif row.fails:
            out.say("  No remedy passed.")


def _cause(row: Row) -> Hashable:
    """What rows must share to be explained together."""
    if row.status is Status.UNCHECKED:
        return row.detail
    return row.remedy or (row.status, row.fails, row.known or row.fault or (row.plan, row.verdict))


def _grouped(rows: Sequence[Row], key: Callable[[Row], Hashable]) -> list[list[Row]]:
    groups: dict[Hashable, list[Row]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return list(groups.values())


def _name(row: Row) -> str:
    place = f" ({row.place})" if row.place not in row.layer else ""
    return ", ".join(filter(None, (row.layer + place, row.direction, row.size)))

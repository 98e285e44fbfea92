"""A campaign's last words, and its last line of JSON."""

from collections.abc import Sequence
from typing import Any

from convfuzz.account import Ending
from convfuzz.campaign.driver import first_met
from convfuzz.campaign.frontiers import Frontier
from convfuzz.campaign.state import Coverage
from convfuzz.cli.output import Output
from convfuzz.cli.progress import MIB
from convfuzz.commands.campaign_result import CampaignResult
from convfuzz.corpus import catalog
from convfuzz.generate.layers.words import layer_sentence
from convfuzz.history.change import Change
from convfuzz.records.fault import Fault, MarkState
from convfuzz.records.kind import Kind
from convfuzz.records.run import Verdict
from convfuzz.runner.learning import NO_GIANTS
from convfuzz.views.coverage import coverage_lines, coverage_record, outlook
from convfuzz.views.facts import fault_record, harm_words, shipped_words
from convfuzz.views.titles import change_words, headline
from convfuzz.words import counted, one_line, some

# Without --verbose, so many faults are spelled out, which leaves the summary on one screen.
_MOST_FAULTS = 5
_MOST_IDS = 6


class Summary:
    """`target_options` names the target in a command, and `run_options` all else that --resume needs."""

    def __init__(
        self, result: CampaignResult, ending: Ending, target_options: str, run_options: str, corpus: str
    ) -> None:
        self._result, self._campaign, self._state = result, result.campaign, result.campaign.state
        self._faults, self._suspects, self._pending = result.faults, result.suspects, result.pending
        self._in_order = sorted(result.faults, key=lambda each: not result.label(each))
        self._in_order.sort(key=lambda each: result.change(each) is not Change.REGRESSION)
        self._unshipped = [fault for fault in self._in_order if not fault.known]
        self._shipped = [fault for fault in self._in_order if fault.known]
        self._unshipped_at = [first_met(self._state, fault) for fault in self._unshipped]
        self._unmet_regressions = list(
            {
                each.fault.id: each.fault for each in result.unmet_shipped if each.change is Change.REGRESSION
            }.values()
        )
        self._new = sum(bool(result.label(fault)) for fault in result.faults)
        self._ending, self._upgrade = ending, result.upgrade
        self._next = self._commands(target_options, run_options, corpus)

    def say(self, output: Output, driver_memory: int, verbose: bool = False) -> None:
        record = self._record(driver_memory)
        if self._upgrade:
            output.say(f"\n{self._upgrade.words}", "bold")
        self._say_faults(output, verbose)
        self._say_search(output, record, verbose)
        if verbose:
            self._say_details(output, record)
        for each in record["unchecked"]:
            output.say(f"No verdict on {each['name']}: {one_line(each['reason'])}", "yellow")
        output.suggest(self._next)
        output.record(record)

    def _record(self, driver_memory: int) -> dict[str, Any]:
        state, verdicts, upgrade = self._state, self._state.verdicts, self._upgrade
        runs = verdicts.total()
        return {
            "event": "summary",
            "campaign": state.id,
            "target": state.options.target,
            "seed": state.options.seed,
            "cases": state.cases,
            "runs": runs,
            "faults": len(self._faults),
            "new": self._new,
            "unshipped": len(self._unshipped),
            "upgrade": upgrade
            and {"old": upgrade.old, "new": upgrade.new, "verdict": upgrade.verdict, **upgrade.counts},
            "status": self._ending.status,
            "reason": self._ending.reason,
            "unchecked": [{"name": name, "reason": why} for name, why in self._result.account.unchecked()],
            "stalled": state.stalled,
            "seconds": round(state.seconds, 3),
            "search_seconds": round(state.search_seconds, 3),
            "verdicts": dict(verdicts.most_common()),
            "inconclusive_share": verdicts[Verdict.INCONCLUSIVE] / max(runs, 1),
            "reached": len(state.reached),
            "environments": [
                {
                    "label": own.label,
                    "cases": own.cases,
                    "verdicts": own.verdicts,
                    "reached": len(own.reached),
                    "notes": own.notes,
                }
                for own in state.coverage.values()
            ],
            "met": [self._fault_record(fault) for fault in self._faults],
            "suspect_hardware": [self._fault_record(fault) for fault in self._suspects],
            "unmet_shipped": [
                {"id": each.fault.id, "effect": each.change, "status": each.status}
                for each in self._result.unmet_shipped
            ],
            "pending": self._pending,
            "dismissed": dict(state.dismissed),
            "backed_off": sorted({key for each in state.coverage.values() for key in each.backoff.ever}),
            "troubles": state.farm_errors,
            "peak_driver_mib": round(driver_memory / MIB),
            "peak_sandbox_mib": round(self._campaign.sandbox_memory / MIB),
            **coverage_record(state, self._unshipped_at),
            "finished": state.finished,
            "next": [command for command, _ in self._next],
        }

    def _fault_record(self, fault: Fault) -> dict[str, Any]:
        change = self._result.change(fault)
        return fault_record(fault) | {
            "met_after": round(first_met(self._state, fault), 2),
            "harm": self._result.harm(fault).words,
            "new": bool(self._result.label(fault)),
            **({"effect": change, "regression": change is Change.REGRESSION} if change else {}),
        }

    def _say_search(self, output: Output, record: dict[str, Any], verbose: bool) -> None:
        output.say(f"\n{counted(record['cases'], 'case')} ran in {record['seconds']:.0f} s.", "bold")
        for each in self._state.coverage.values():
            output.say(f"{each.label}: {_runs_words(each)}.")
            if each.ranges.remaining and self._state.options.cases:
                output.say(f"    It ran {each.cases:,} of the {self._state.options.cases:,} cases.")
            for note in each.notes[: None if verbose else 1]:
                output.say(note)
            if each.notes and not self._state.tally.frontiers.get(Frontier.GIANTS):
                output.say(NO_GIANTS)
        if self._state.stalls:
            output.say(f"{counted(self._state.stalls, 'case')} stalled, and got no verdict.", "yellow")
        if record["troubles"]:
            output.say(f"The farm had {counted(record['troubles'], 'trouble')} of its own, not the target's.")
        if advice := outlook(self._state, self._unshipped_at):
            output.say(advice)

    def _say_details(self, output: Output, record: dict[str, Any]) -> None:
        rate = record["runs"] / max(record["search_seconds"], 1e-3)
        output.say(f"Speed: {rate:,.0f} runs/s in {record['search_seconds']:.1f} s of search.")
        for each in self._state.coverage.values():
            verdicts = ", ".join(f"{count:,} {name}" for name, count in each.verdicts.most_common())
            output.say(f"Verdicts of {each.label}: {verdicts or 'none'}.")
        for line in coverage_lines(self._state):
            output.say(line)
        output.say(f"Inconclusive: {record['inconclusive_share']:.1%} of the runs.")
        for reason, count in self._state.dismissed.most_common():
            output.say(f"Dismissed {counted(count, 'failing run')}: {reason}.")
        for line in self._state.stalled:
            output.say(f"Stalled: {line}")
        if record["backed_off"]:
            output.say(f"Backed off for crashing or hanging: {', '.join(record['backed_off'])}.")
        output.say(
            f"Peak memory: driver {record['peak_driver_mib']} MiB, sandbox {record['peak_sandbox_mib']} MiB."
        )

    def _say_group(
        self, output: Output, heading: str, faults: Sequence[Fault], room: int, verbose: bool
    ) -> None:
        """Spells out as many faults as there is `room` for, and names the rest."""
        output.say(f"{heading}:", "bold")
        for fault in faults[:room]:
            self._say_fault(output, fault, verbose)
        if rest := [fault.id for fault in faults[room:]]:
            output.say(f"{'Also ' * bool(room)}{some(rest, _MOST_IDS, ', ')}")

    def _say_faults(self, output: Output, verbose: bool) -> None:
        room = len(self._faults) if verbose else _MOST_FAULTS
        unshipped, shipped = self._unshipped, self._shipped
        output.say()
        if not self._faults:
            output.say(f"No fault was {'confirmed' if self._pending or self._suspects else 'found'}.", "bold")
        if unshipped:
            has_shipped = catalog.shipped_faults().of_target(self._state.options.target).faults
            heading = counted(len(unshipped), "fault") + " that convfuzz doesn't ship" * bool(has_shipped)
            self._say_group(output, heading, unshipped, room, verbose)
        if shipped:
            heading = f"{counted(len(shipped), 'known fault')} that convfuzz ships"
            heading += "" if unshipped else ", and no other"
            self._say_group(output, heading, shipped, max(0, room - len(unshipped)), verbose)
        if ids := [fault.id for fault in self._unmet_regressions]:
            regressions = counted(len(ids), "regression")
            output.say(
                f"{regressions} among the shipped faults that the search didn't meet: {', '.join(ids)}",
                "bold",
            )
        if self._suspects:
            output.say("Suspect hardware: another GPU of the same model passes these.", "yellow")
        for fault in self._suspects:
            unit = fault.smallest.environment.unit
            node = self._campaign.scheduler.nodes.get(unit)
            self._say_fault(output, fault, verbose, f"GPU {unit} on {node}" if node else f"GPU {unit}")
        if self._pending:
            output.say(
                f"Pending: {counted(self._pending, 'failing run')}, not yet confirmed or minimized.", "yellow"
            )

    def _say_fault(self, output: Output, fault: Fault, verbose: bool, *more: str) -> None:
        label = self._result.label(fault)
        label += " to this corpus" if fault.known and label == "new" else ""
        notes = [
            label if fault.known else label.upper() or "seen before",
            change_words(self._result.change(fault)),
            "" if fault.kind is Kind.DEFECT else fault.kind,
            harm_words(fault.target, self._result.harm(fault)),
            "" if fault.state is MarkState.OPEN else f"marked {fault.state}",
            *more,
        ]
        if verbose:
            met = f"met at {first_met(self._state, fault):.1f} s"
            notes += [shipped_words(fault), counted(fault.hits.count, "hit"), met]
        output.say(f"{fault.id}  {headline(fault)} ({'; '.join(filter(None, notes))})")
        for layer in fault.seen_in[:1]:
            output.say(f"    {layer_sentence(layer)}")
        output.say(f"    {fault.smallest.run.pinned}")

    def _commands(self, target: str, run: str, corpus: str) -> list[tuple[str, str]]:
        commands = []
        if self._faults:
            id = (self._unshipped or self._shipped)[0].id
            commands += [
                (f"convfuzz show {id}{corpus}", "the first fault in full"),
                (f"convfuzz replay {id}{target}{corpus}", "run it again"),
                (f"convfuzz export {id} -o fault-{id}{target}{corpus}", "a bug report with reproducers"),
            ]
        if self._unmet_regressions:
            id = self._unmet_regressions[0].id
            commands.append(
                (f"convfuzz show {id} --corpus shipped", "a regression that the search didn't meet")
            )
        if len(self._faults) > _MOST_FAULTS:
            commands.append((f"convfuzz list --campaign {self._state.id}{corpus}", "all of the faults"))
        unmet = {each.fault.id for each in self._result.unmet_shipped}
        if self._upgrade and not unmet.issuperset(self._upgrade.ids(Change.UNTRIED)):
            commands.append((f"convfuzz replay{target}{run}{corpus}", "try the other faults on both builds"))
        resume = f"convfuzz run --resume{target}{run}{corpus}"
        if not self._state.finished:
            commands.append((resume, "go on from here"))
        elif self._pending:
            commands.append((f"{resume} --time 0", "settle what is pending"))
        elif not self._unshipped and self._state.options.cases is None:
            commands.append((f"{resume} --time 10m", "search for longer"))
        return commands


def _runs_words(coverage: Coverage) -> str:
    """Such as "1,475 runs were right and 3 failed, on 130 kernels". A kernel is one pass of an engine."""
    right = coverage.verdicts[Verdict.PASS]
    failed = sum(count for verdict, count in coverage.verdicts.items() if Verdict(verdict).fails)
    words = f"{counted(right, 'run')} {'was' if right == 1 else 'were'} right"
    words += f" and {failed:,} failed" if failed else ""
    return words + (f", on {len(coverage.reached):,} kernels" if len(coverage.reached) > 1 else "")

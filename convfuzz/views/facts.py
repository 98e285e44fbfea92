"""What the terminal, the JSON and the page all say of a fault."""

import re
import shlex
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from convfuzz.records.environment import Environment
from convfuzz.records.fault import Fault, Harm, MarkState
from convfuzz.records.run import Run
from convfuzz.targets.registry import kind_of

_MOST_PLANS = 12
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def one_line(text: str) -> str:
    return " ".join(text.split())


def printable(text: str) -> str:
    """`text` without the control characters that would drive a terminal, or that HTML and XML can't hold."""
    return _UNPRINTABLE.sub("�", text)


def time_text(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC"


def environment_text(environment: Environment) -> str:
    others = ", ".join(f"{name} {value}" for name, value in environment.versions.items() if name != "version")
    return environment.label + (f" ({others})" if others else "")


def run_record(run: Run) -> dict[str, Any]:
    """The keys that every line of JSON about a run has."""
    return {"case": str(run.case), "plan": run.plan, "verdict": run.verdict}


def fault_record(fault: Fault) -> dict[str, Any]:
    """A fault's line of JSON."""
    return {
        "id": fault.id,
        **run_record(fault.smallest.run),
        "target": fault.target,
        "kind": fault.kind,
        "limit": fault.limit,
        "harm": fault.harm.words,
        "best_rank": fault.best_rank,
        "hits": fault.hits.count,
        "plans": fault.plans,
        "ids": fault.ids,
        "state": fault.state,
        "note": fault.mark.note if fault.mark else "",
        "link": fault.mark.link if fault.mark else "",
        "environment": fault.smallest.environment.label,
        "found_at": fault.findings[0].found_at.isoformat(),
    }


def facts(fault: Fault, seen_in: Iterable[Environment]) -> list[tuple[str, list[str]]]:
    """Headings with their lines. A heading under which nothing is known is left out."""
    smallest, first = fault.smallest, fault.findings[0]
    met = f", {first.met_after:.1f} s into the campaign {first.campaign}" if first.campaign else ""
    rows = {
        "Offered": [offer_words(fault.target, fault.best_rank)],
        "Recurs": [f"in {smallest.recurred} of {counted(smallest.attempts, 'attempt')}"],
        "Runs first": [str(case) for case in smallest.history],
        "Hits": [counted(fault.hits.count, "failing run")],
        "Failing plans": [some(fault.plans)],
        "Passing plans": [some(smallest.agreeing)],
        "Plan notes": [some(smallest.run.plan.traits.notes)],
        "Kernels": list(smallest.kernels),
        "Same kernels": [some(smallest.twins)],
        "Also fails": [f"{run.verdict}: {run.pinned}" for run in smallest.siblings],
        "Findings": finding_lines(fault),
        "Links": link_lines(fault),
        "First met": [time_text(first.found_at) + met, str(first.original)],
        "Seen in": list(dict.fromkeys(map(environment_text, seen_in))),
        "Libraries": list(smallest.environment.libraries),
    }
    return [(heading, lines) for heading, lines in rows.items() if any(lines)]


def target_option(target: str) -> str:
    """A corpus holds a function's name but not its file, which the user has to fill in."""
    kind, _, name = target.partition(":")
    return f" --target {shlex.quote(f'FILE.py:{name}' if kind == 'function' else target)}"


def next_commands(fault: Fault, corpus_option: str) -> list[tuple[str, str]]:
    """Commands to type, each with what it does."""
    options = target_option(fault.target) + corpus_option
    return [
        (f"convfuzz replay {fault.id}{options}", "does it fail on this machine?"),
        (f"convfuzz map {fault.id}{options}", "where does it fail?"),
        (f"convfuzz export {fault.id} -o fault-{fault.id}{options}", "a bug report with reproducers"),
    ]


def mark_lines(fault: Fault) -> list[str]:
    if (mark := fault.mark) is None:
        return []
    later = [
        id for id in fault.ids if mark.state is not MarkState.OPEN and fault.state_of(id) is MarkState.OPEN
    ]
    gap = (
        f"It doesn't cover {some(later, 4, ', ')}, found since. Mark the fault again if it should."
        if later
        else ""
    )
    return [f"{mark.state} since {time_text(mark.at)}", mark.note, mark.link, gap]


def harm_words(target: str, harm: Harm | None) -> str:
    """For a function, which has no choice of plans, only whether the fault is silent or loud."""
    if harm is None:
        return ""
    return harm.words if kind_of(target).is_library else harm.words.partition(",")[0]


def finding_lines(fault: Fault) -> list[str]:
    return [
        f"{each.id} {fault.state_of(each)}, {each.run.verdict}: {each.run.pinned}" for each in fault.findings
    ]


def link_lines(fault: Fault) -> list[str]:
    """Why its findings are one fault, and why any others are kept apart from it."""
    return [
        f"{link.one} {'with' if link.joins else 'apart from'} {link.other}: {link.reason}"
        for link in fault.links
    ]


def offer_words(target: str, rank: int | None) -> str:
    """How readily a library picks a failing plan; empty for a function, which has no choice."""
    if not kind_of(target).is_library:
        return ""
    if rank is None:
        return "The library was never seen to offer a failing plan."
    if rank == 0:
        return "A failing plan is the library's first choice."
    return f"The library offers a failing plan, at best as choice number {rank + 1}."


def some(names: Sequence[str], most: int = _MOST_PLANS, between: str = "  ") -> str:
    """The first few names, and how many more there are."""
    return between.join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")

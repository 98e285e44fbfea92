"""What the terminal, the JSON and the page all say of a fault."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from convfuzz.records.environment import Environment
from convfuzz.records.fault import Fault, Harm, MarkState
from convfuzz.records.run import Run
from convfuzz.targets.registry import kind_of
from convfuzz.views.layers import layer_lines, layer_record
from convfuzz.words import counted, some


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
        "known": fault.known,
        **run_record(fault.smallest.run),
        "target": fault.target,
        "kind": fault.kind,
        "limit": fault.limit,
        "harm": fault.harm.words,
        "best_rank": fault.best_rank,
        "hits": fault.hits.count,
        "seen_in": list(map(layer_record, fault.seen_in)),
        "plans": fault.plans,
        "ids": fault.ids,
        "state": fault.state,
        "note": fault.mark.note if fault.mark else "",
        "link": fault.mark.link if fault.mark else "",
        "environment": fault.smallest.environment.label,
        "found_at": fault.findings[0].found_at.isoformat(),
    }


def facts(fault: Fault, environments: Iterable[Environment]) -> list[tuple[str, list[str]]]:
    """Headings with their lines. A heading under which nothing is known is left out."""
    smallest, first = fault.smallest, fault.findings[0]
    met = f", {first.met_after:.1f} s into the campaign {first.campaign}" if first.campaign else ""
    rows = {
        "Layers": layer_lines(fault.seen_in),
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
        "Seen in": list(dict.fromkeys(map(environment_text, environments))),
        "Libraries": list(smallest.environment.libraries),
    }
    return [(heading, lines) for heading, lines in rows.items() if any(lines)]


def mark_lines(fault: Fault) -> list[str]:
    if (mark := fault.mark) is None:
        return []
    uncovered = [id for id in fault.ids if fault.state_of(id) is MarkState.OPEN]
    later = "" if mark.state is MarkState.OPEN else some(uncovered, 4, ", ")
    gap = later and f"It doesn't cover {later}, found since. Mark the fault again if it should."
    return [f"{mark.state} since {time_text(mark.at)}", mark.note, mark.link, gap]


def shipped_words(fault: Fault) -> str:
    """A label for a fault that ships with convfuzz; empty for any other."""
    if fault.known is None:
        return ""
    return "shipped" if fault.known == fault.id else f"shipped as {fault.known}"


def shipped_sentence(known: str) -> str:
    return f"It is a known fault that ships with convfuzz: convfuzz show {known} --corpus shipped"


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

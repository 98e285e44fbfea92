"""A fault's title and its kind, in the words of someone who doesn't know convfuzz."""

import re

from convfuzz.case.case import stated
from convfuzz.case.kinds import Op
from convfuzz.history.change import Change
from convfuzz.oracle.explain import explain, symptom_words
from convfuzz.records.fault import Fault
from convfuzz.records.finding import Finding
from convfuzz.records.kind import Kind
from convfuzz.records.run import Run
from convfuzz.regions.conditions import condition_sentence, describe, needs
from convfuzz.targets.registry import kind_of

_PASSES = {Op.FWD: "forward pass", Op.DGRAD: "input gradient", Op.WGRAD: "weight gradient"}
_KINDS = {
    Kind.MISSING_REFUSAL: "A missing refusal: it runs a case that it documents as unsupported.",
    Kind.MISSING_NOTE: "A missing note: the result would be right if the plan declared its arithmetic.",
    Kind.WITHDRAWN: "Withdrawn: the library promises nothing else, so this is no fault.",
}
_CHANGES = {
    Change.REGRESSION: "REGRESSION",
    Change.UNDECIDED: "the baseline gave no verdict",
    Change.STILL_FAILING: "the baseline has it too",
    Change.FIXED: "the baseline has it",
    Change.PLAN_GONE: "the baseline has it",
    Change.PASSES: "its cases pass on both builds",
}
_MOST_CONDITIONS = 2
_AXIS = re.compile(r" on (the \S+ axis|axis \S+)$")


def title(fault: Fault) -> str:
    """Such as "The input gradient gives wrong values on engine73, with pad ≥ 16". The region says more."""
    run = fault.smallest.run
    words = f"The {_PASSES[run.case.op]} {symptom_words(fault.verdict)}"
    words += f" on {run.engine}" if run.engine and kind_of(fault.target).is_library else ""
    return words + _clause(fault, _conditions(fault))


def headline(fault: Fault) -> str:
    """A title to print above the fault's case, which names the engine. A type that the fault needs leads."""
    case, conditions = fault.smallest.run.case, _conditions(fault)
    others = [each for each in conditions if not each.startswith("dtype = ")]
    dtype = f"{case.dtype} " if others != conditions else ""
    return f"The {dtype}{_PASSES[case.op]} {symptom_words(fault.verdict)}{_clause(fault, others)}"


def _conditions(fault: Fault) -> list[str]:
    phrases = [_AXIS.sub("", each) for each in needs(fault.smallest).split("; ") if each]
    keys = stated(fault.smallest.run.case)
    return phrases or [f"{key} = {value}" for key, value in keys.items() if key != "seed"]


def _clause(fault: Fault, phrases: list[str]) -> str:
    """The most telling of a fault's conditions, as the end of a sentence."""
    # Most faults need a second element or axis to show, so that says little beside another condition.
    telling = list(dict.fromkeys([each for each in phrases if not each.endswith("≥ 2")] or phrases))
    named = ", ".join(telling[:_MOST_CONDITIONS]) + " and more" * (len(telling) > _MOST_CONDITIONS)
    return f", {'when' if fault.smallest.region.limit else 'with'} {named}" if named else ""


def change_words(change: Change | None) -> str:
    """How a fault stands on the baseline; empty without one."""
    return _CHANGES.get(change or Change.UNTRIED, "")


def region_words(finding: Finding, *, brief: bool = False) -> str:
    words = condition_sentence if brief else describe
    return words(finding) if finding.region.sweeps else "Not mapped yet."


def explanation(run: Run, kind: Kind | None) -> list[str]:
    """What happened in a run. Only a defect is called a bug."""
    first, *rest = explain(run)
    if kind not in (None, Kind.DEFECT):
        first = first.removeprefix("A bug: ")
    return [first[0].upper() + first[1:], *rest]


def kind_words(kind: Kind, limit: str) -> list[str]:
    """What sets a fault apart from a defect, and what the library documents; nothing for a defect."""
    return [] if kind is Kind.DEFECT else [_KINDS[kind], *filter(None, [limit])]

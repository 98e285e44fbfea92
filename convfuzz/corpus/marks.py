"""Which mark covers which finding. A mark covers the signatures that were known when it was made."""

from collections import defaultdict
from collections.abc import Iterable

from convfuzz.records.fault import Mark
from convfuzz.sameness.grouping import Grouping


def covering_marks(grouping: Grouping, marks: Iterable[Mark]) -> dict[str, Mark]:
    """For each finding's id, the latest mark that covers it. `marks` are oldest first."""
    same_signature = defaultdict(list)
    for id, finding in grouping.findings.items():
        same_signature[finding.signature].append(id)
    covering = {}
    for mark in marks:
        named = [id for id in mark.covers if id in grouping.findings]
        covering.update(dict.fromkeys(named, mark))
        for signature, id in {grouping.findings[id].signature: id for id in named}.items():
            # One that a user or a partial fix has split off is no longer the same.
            covering.update((each, mark) for each in same_signature[signature] if grouping.are_one(id, each))
    return covering

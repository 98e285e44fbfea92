"""Which mark covers which finding. A mark covers the signatures that were known when it was made."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from convfuzz.records.fault import Mark
from convfuzz.regions.conditions import conditions
from convfuzz.sameness.grouping import Grouping
from convfuzz.sameness.matching import Known
from convfuzz.sameness.needs import ROUTING, core, need_name
from convfuzz.sameness.symptoms import is_memory_error


def covering_marks(grouping: Grouping, marks: Sequence[Mark]) -> dict[str, Mark]:
    """For each finding's id, the latest mark that covers it. `marks` are oldest first."""
    same_signature = defaultdict(list)
    for id, known in grouping.known.items():
        same_signature[known.signature].append(id)
    covering = {}
    for mark in _with_covers(grouping, marks):
        named = [id for id in mark.covers if id in grouping.known]
        covering.update(dict.fromkeys(named, mark))
        for signature, id in {grouping.known[id].signature: id for id in named}.items():
            # One that a user or a partial fix has split off is no longer the same.
            covering.update((each, mark) for each in same_signature[signature] if grouping.are_one(id, each))
    return covering


def _with_covers(grouping: Grouping, marks: Sequence[Mark]) -> Iterator[Mark]:
    """Gives each mark in format 1 the findings that its fault had when it was made.

    That release also took two findings with the very same needs for one fault, in whichever pass and
    whichever way a memory error showed, so its marks go on covering both.
    """
    then = Grouping()
    later = sorted(grouping.known.values(), key=lambda each: each.finding.found_at, reverse=True)
    same_needs: dict[Hashable, list[str]] = defaultdict(list)
    for mark in marks:
        if mark.covers:
            yield mark
            continue
        while later and later[-1].finding.found_at <= mark.at:
            known = later.pop()
            then.add(known.finding)
            same_needs[_released_key(known)].append(known.finding.id)
        covered, waiting = {mark.finding}, [mark.finding] * (mark.finding in then.known)
        keys: set[Hashable] = set()
        while waiting:
            members = then.with_finding(waiting.pop())
            covered.update(members)
            for key in {_released_key(then.known[id]) for id in members} - keys:
                keys.add(key)
                waiting += [id for id in same_needs[key] if id not in covered]
        yield replace(mark, covers=tuple(covered))


def _released_key(known: Known) -> Hashable:
    """What that release compared: the needs for which a plainer neighbour was seen to pass."""
    shown = {
        name for each in conditions(known.finding) for name in (each.parameter, need_name(each.parameter))
    }
    needs = {name: value for name, value in known.needs.items() if name in shown}
    if not (needs and is_memory_error(known.run.verdict)):
        return known.finding.id
    settings = {name: value for name, value in needs.items() if name in ROUTING}
    return known.signature.target, known.run.verdict.fatal, frozenset((core(needs) | settings).items())

"""What a campaign has covered, where its time went, and whether more of it is likely to pay."""

import statistics
from collections.abc import Sequence
from typing import Any

from convfuzz.campaign.frontiers import Frontier
from convfuzz.campaign.state import CampaignState
from convfuzz.records.run import Verdict
from convfuzz.runner.totals import Totals
from convfuzz.words import counted

_ENGINES_SHOWN = 15
# Each doubling of a campaign's time finds about as much as the last one did, so its second half is the guide.
_RECENT_SHARE = 0.5
# A search that the target turns down this often says little about what more time would find.
_MOSTLY = 0.8


def coverage_record(state: CampaignState, unshipped_at: Sequence[float] = ()) -> dict[str, Any]:
    """`unshipped_at` has the second at which the campaign met each fault that isn't shipped."""
    tally = state.tally
    delays = [announced - met for met, announced in state.announced.values()]
    return {
        "coverage": {
            "pass": _most(tally.passes),
            "dtype": _most(tally.types),
            "layout": _most(tally.layouts),
            "rank": _most(tally.ranks),
            "frontier": {each.value: tally.frontiers[each] for each in Frontier},
            "combinations": state.combinations,
            "last_new_combination": round(state.combinations_at, 1),
            "last_new_fault": round(max(unshipped_at), 1) if unshipped_at else None,
            "unshipped_at": [round(second, 1) for second in sorted(unshipped_at)],
            "median_seconds_to_announce": round(statistics.median(delays), 1) if delays else None,
            "longer_may_pay": bool(_recent(state, unshipped_at)),
            "skipped_runs": tally.skipped.total(),
            "stalled_cases": state.stalls,
        },
        "time": {
            "tasks": _most(tally.task_seconds),
            "phases": _most(tally.phase_seconds),
            "frontiers": _most(tally.frontier_seconds),
            "launches": _most(tally.duration_seconds),
            "engines": _most(tally.engine_seconds, _ENGINES_SHOWN),
            "skipped": _most(tally.skipped, _ENGINES_SHOWN),
            "restarts": _most(tally.restarts),
            "slowest": [{"seconds": round(seconds, 3), "case": line} for seconds, line in tally.slowest],
        },
    }


def coverage_lines(state: CampaignState) -> list[str]:
    tally = state.tally
    if not tally.passes:
        return []
    ranks = Totals({f"{rank}-D": cases for rank, cases in tally.ranks.items()})
    cases = tally.passes.total()
    shapes = "; ".join(_shares(each, cases) for each in (tally.passes, tally.types, tally.layouts, ranks))
    frontiers = ", ".join(f"{each} {tally.frontiers[each]:,}" for each in Frontier)
    lines = [f"Covered: {shapes}.", f"Cases on each frontier: {frontiers}."]
    if tally.skipped:
        lines.append(
            f"Runs skipped because they were predicted to be slow or to crash: {tally.skipped.total():,}."
        )
    combination = "The last new combination of engine, type, layout and rank came"
    return [*lines, f"{combination} at {state.combinations_at:.0f} s."]


def outlook(state: CampaignState, unshipped_at: Sequence[float]) -> str:
    """Whether to run longer; empty if there is no more to run. Shipped faults say nothing for it."""
    verdicts = state.verdicts
    if not state.options.source and verdicts[Verdict.UNSUPPORTED] > _MOSTLY * verdicts.total():
        share = verdicts[Verdict.UNSUPPORTED] / verdicts.total()
        return f"The target turned down {share:.0%} of the runs. Write a config of the cases that it takes."
    if not (_has_more_cases(state) and state.combinations):
        return ""
    if recent := _recent(state, unshipped_at):
        faults = f"{counted(recent, 'unshipped fault')}, the last at {max(unshipped_at):.0f} s"
        return f"Running longer may pay: the second half of the search met {faults}."
    return "Running longer is unlikely to pay: the second half of the search met no unshipped fault."


def _has_more_cases(state: CampaignState) -> bool:
    return not state.options.source and (state.options.cases is None or state.cases < state.options.cases)


def _recent(state: CampaignState, seconds: Sequence[float]) -> int:
    return sum(second > _RECENT_SHARE * state.search_seconds for second in seconds)


def _shares(counts: Totals, total: float) -> str:
    return ", ".join(f"{name} {count / total:.0%}" for name, count in counts.largest().items())


def _most(counts: Totals, limit: int | None = None) -> dict[str, float]:
    return {name: round(count, 1) for name, count in counts.largest(limit).items()}

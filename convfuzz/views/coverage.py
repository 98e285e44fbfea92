"""What a campaign has covered, where its time went, and whether more of it is likely to pay."""

import statistics
from typing import Any

from convfuzz.campaign.frontiers import Frontier
from convfuzz.campaign.state import CampaignState
from convfuzz.records.run import Verdict
from convfuzz.runner.totals import Totals

_ENGINES_SHOWN = 15
# Each doubling of a campaign's time finds about as much as the last one did, so its second half is the guide.
_RECENT_SHARE = 0.5
# A search that the target turns down this often says little about what more time would find.
_MOSTLY = 0.8


def coverage_record(state: CampaignState) -> dict[str, Any]:
    tally, met = state.tally, sorted(met for met, _ in state.announced.values())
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
            "last_new_fault": round(met[-1], 1) if met else None,
            "median_seconds_to_announce": round(statistics.median(delays), 1) if delays else None,
            "longer_may_pay": _may_pay(state),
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
    verdicts = state.verdicts
    if not state.options.source and verdicts[Verdict.UNSUPPORTED] > _MOSTLY * verdicts.total():
        share = verdicts[Verdict.UNSUPPORTED] / verdicts.total()
        lines.append(
            f"The target turned down {share:.0%} of the runs. Write a config of the cases that it takes."
        )
    elif _has_more_cases(state) and state.combinations:
        lines.append(_outlook(state))
    return lines


def _outlook(state: CampaignState) -> str:
    met = [met for met, _ in state.announced.values()]
    fault = f"The last new fault came at {max(met):.0f} s, and the" if met else "The"
    recent = _recent_faults(state)
    if recent:
        advice = f"Running longer is likely to pay: the second half of the search met {recent} of the faults."
    elif _may_pay(state):
        advice = "Running longer may pay: the search still reaches new ones."
    else:
        advice = "Running longer is unlikely to pay: the second half of the search met nothing new."
    combination = f"last new combination of engine, type, layout and rank at {state.combinations_at:.0f} s"
    return f"{fault} {combination}. {advice}"


def _has_more_cases(state: CampaignState) -> bool:
    return not state.options.source and (state.options.cases is None or state.cases < state.options.cases)


def _recent_faults(state: CampaignState) -> int:
    return sum(met > _RECENT_SHARE * state.search_seconds for met, _ in state.announced.values())


def _may_pay(state: CampaignState) -> bool:
    return bool(_recent_faults(state)) or state.combinations_at > _RECENT_SHARE * state.search_seconds


def _shares(counts: Totals, total: float) -> str:
    return ", ".join(f"{name} {count / total:.0%}" for name, count in counts.largest().items())


def _most(counts: Totals, limit: int | None = None) -> dict[str, float]:
    return {name: round(count, 1) for name, count in counts.largest(limit).items()}

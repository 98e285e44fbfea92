"""How soon one worker finds each planted fault, steered and unsteered. Prints Markdown tables.

    python benchmarks/planted.py [--seeds 7] [--seconds 180] [--ablations]

Times are simulated (see planted_library.py), so the tables are the same on any machine.
"""

import argparse
import math
import statistics
from collections import deque
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

from planted_library import FAULTS, simulate

from convfuzz.generate.config import load_config
from convfuzz.generate.signals import NearBound, RareEngines, SupportEdges
from convfuzz.generate.source import Source
from convfuzz.generate.steering import Steering

# A worker keeps this many cases in flight, so its feedback is as late.
LAG = 16
# In the geometric mean, a fault that isn't found counts as found after this many campaigns' time.
MISSED = 2

Searches = dict[str, Callable[[Source], Steering]]
MAIN: Searches = {"unsteered": lambda source: Steering(source, []), "steered": Steering}
ABLATIONS: Searches = {
    "without rare engines": lambda source: Steering(source, [SupportEdges(), NearBound()]),
    "without support edges": lambda source: Steering(source, [RareEngines(), NearBound()]),
    "without errors near the bound": lambda source: Steering(source, [RareEngines(), SupportEdges()]),
}


def campaign(steering: Steering, seconds: float) -> list[float]:
    """The second at which each fault was first met; infinity if it wasn't."""
    met = [math.inf] * len(FAULTS)
    in_flight = deque()
    clock, i = 0.0, 0
    while clock < seconds:
        case = steering.propose(i).case
        runs, took = simulate(case)
        clock, i = clock + took, i + 1
        for number in {int(run.detail) for run in runs if run.verdict.fails}:
            met[number] = min(met[number], clock)
        in_flight.append((case, runs, took))
        if len(in_flight) > LAG:
            steering.observe(*in_flight.popleft())
    return met


def one_seed(names: list[str], seconds: float, seed: int) -> dict[str, list[float]]:
    source = Source(load_config("default"), seed, on_gpu=True)
    source.case = cache(source.case)  # Every search sees the same fresh cases.
    return {name: campaign((MAIN | ABLATIONS)[name](source), seconds) for name in names}


def measure(searches: Searches, seeds: int, seconds: float) -> dict[str, list[list[float]]]:
    with ProcessPoolExecutor() as pool:
        by_seed = list(pool.map(partial(one_seed, list(searches), seconds), range(1, seeds + 1)))
    return {name: [each[name] for each in by_seed] for name in searches}


def print_faults(results: dict[str, list[list[float]]], seconds: float) -> None:
    print("| kind | pass, engine | trigger | unsteered | steered |\n|---|---|---|--:|--:|")
    for number, fault in enumerate(FAULTS):
        medians = [statistics.median(met[number] for met in results[name]) for name in MAIN]
        cells = [f"{median:.0f}" if median < math.inf else f">{seconds:.0f}" for median in medians]
        print(f"| {fault.kind} | {fault.op} {fault.engine} | {fault.trigger} | {' | '.join(cells)} |")


def print_searches(results: dict[str, list[list[float]]], seconds: float) -> None:
    """Searches share their seeds, so a difference seed by seed has less noise than the figures themselves."""
    print(f"| search | faults found, of {len(FAULTS)} | against steered | geometric mean of seconds |")
    print("|---|--:|--:|--:|")
    counts = {
        name: [sum(second < math.inf for second in met) for met in campaigns]
        for name, campaigns in results.items()
    }
    for name, campaigns in results.items():
        gains = [ours - theirs for ours, theirs in zip(counts[name], counts["steered"], strict=True)]
        means = [
            statistics.geometric_mean(min(second, MISSED * seconds) for second in met) for met in campaigns
        ]
        against = "" if name == "steered" else mean_and_error(gains)
        print(f"| {name} | {mean_and_error(counts[name])} | {against} | {mean_and_error(means)} |")


def mean_and_error(values: list[float]) -> str:
    return f"{statistics.mean(values):.1f} ± {statistics.stdev(values) / math.sqrt(len(values)):.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seeds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=180, help="simulated length of a campaign")
    parser.add_argument("--ablations", action="store_true", help="also take away each signal")
    options = parser.parse_args()
    if options.seeds < 2 or not 0 < options.seconds < math.inf:
        parser.error("Give at least 2 seeds, and a number of seconds above 0.")
    results = measure(MAIN | ABLATIONS if options.ablations else MAIN, options.seeds, options.seconds)
    print_faults(results, options.seconds)
    print()
    print_searches(results, options.seconds)


if __name__ == "__main__":
    main()

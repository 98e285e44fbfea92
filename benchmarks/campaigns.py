"""Runs campaigns with fresh seeds, one after another, and gives the medians of their figures."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from convfuzz.corpus import catalog
from convfuzz.corpus.store import SHIPPED, Corpus
from convfuzz.records.fault import Fault


def campaign(corpus: Path, options: list[str]) -> dict:
    """The last line of its JSON, which is also kept beside the corpus."""
    command = [sys.executable, "-m", "convfuzz", "run", *options, "--corpus", corpus, "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    corpus.with_suffix(".jsonl").write_text(done.stdout)
    records = [json.loads(line) for line in done.stdout.splitlines()]
    if not records or records[-1]["event"] != "summary":
        sys.exit(done.returncode)
    return records[-1]


def found_again(known: list[Fault], corpus: Path) -> list[str]:
    """The ids of the known faults that a campaign's findings would join, were they in one corpus."""
    stored = Corpus.open(str(corpus))
    fresh, grouping = [each.id for each in stored.findings()], catalog.grouping(stored)
    for finding in (finding for fault in known for finding in fault.findings):
        grouping.add(finding)
    return [fault.id for fault in known if any(grouping.are_one(a, b) for a in fault.ids for b in fresh)]


def in_todays_forms(known: list[Fault]) -> list[Fault]:
    """Each fault with the other forms that are shipped with it today, unless two would then count as one."""
    shipped = catalog.shipped_faults().faults
    today = [each for each in shipped if sum(fault.id in each.ids for fault in known) == 1]
    return [next((each for each in today if fault.id in each.ids), fault) for fault in known]


def figures(summary: dict) -> dict[str, float | None]:
    coverage, tasks, seconds = summary["coverage"], summary["time"]["tasks"], summary["search_seconds"]
    skipped = coverage["skipped_runs"]
    return {
        "cases a second": summary["cases"] / seconds,
        "runs a second": summary["runs"] / seconds,
        "giants": coverage["frontier"]["giants"],
        "giants a minute": 60 * coverage["frontier"]["giants"] / seconds,
        "% of cases with an extreme": 100 * coverage["frontier"]["extremes"] / summary["cases"],
        "% of runs skipped as slow": 100 * skipped / (skipped + summary["runs"]),
        "% of workers' time searching": 100 * tasks["searching"] / sum(tasks.values()),
        "seconds from meeting to printing": coverage["median_seconds_to_announce"],
        "faults": summary["faults"],
        "unshipped faults": summary["unshipped"],
        "failing runs left pending": summary["pending"],
    } | curve(summary)


def curve(summary: dict) -> dict[str, float | None]:
    """How many unshipped faults the campaign had met by each doubling of its time."""
    met, seconds = summary["coverage"]["unshipped_at"], summary["search_seconds"]
    return {
        f"  met in the first 1/{part} of the search": sum(second <= seconds / part for second in met)
        for part in (16, 8, 4, 2)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `convfuzz run`.")
    parser.add_argument("--campaigns", type=int, default=3)
    parser.add_argument("--known", default=SHIPPED, help="the corpus whose faults are to be found again")
    parser.add_argument("--keep", type=Path, help="a new folder for the campaigns' corpora and JSON")
    arguments, others = parser.parse_known_args()
    stored = [fault for fault in catalog.faults(Corpus.open(arguments.known)) if not fault.withdrawn]
    columns = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(exist_ok=arguments.keep is None)
        for number in range(arguments.campaigns):
            summary = campaign(corpus := folder / str(number), others)
            known = [fault for fault in stored if fault.target == summary["target"]]
            again = found_again(known, corpus)
            missed = " ".join(fault.id for fault in known if fault.id not in again)
            print(
                f"{summary['environments'][0]['label']}, seed {summary['seed']}, missed: {missed}", flush=True
            )
            for fault in sorted(summary["met"], key=lambda each: each["met_after"]):
                if not fault["known"]:
                    what = f"{fault['verdict']}  {fault['case']} plan={fault['plan']}"
                    print(f"  unshipped, at {fault['met_after']:7.1f} s: {fault['id']}  {what}", flush=True)
            counts = {
                f"known faults found, of {len(known)}": len(again),
                "  with today's links": len(found_again(in_todays_forms(known), corpus)),
            }
            columns.append(figures(summary) | counts)
    print(f"\n{'':40}{'median':>9}   each")
    for name in columns[0]:
        if values := [column[name] for column in columns if column[name] is not None]:
            print(f"{name:40}{statistics.median(values):9,.1f}   {', '.join(f'{v:,.1f}' for v in values)}")


if __name__ == "__main__":
    main()

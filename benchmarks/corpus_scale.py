"""Times the commands that read a corpus: on many findings, on a year of replays, and on many failing runs.

A million failing runs are written as a campaign writes them: a flush at a time, each failure pending first,
then a hit. A larger corpus holds those files ten times over, with new ids. None is compacted by hand.
"""

import argparse
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from convfuzz.case.case import Case
from convfuzz.corpus.files import keys_of
from convfuzz.corpus.store import SHIPPED, Corpus
from convfuzz.corpus.tables import HITS, PENDING
from convfuzz.history.history import sighted
from convfuzz.records.environment import Environment
from convfuzz.records.finding import Failure, Finding
from convfuzz.records.plan import Plan
from convfuzz.records.replay import Outcome, Replay
from convfuzz.records.run import Run, Verdict
from convfuzz.records.stamps import now
from convfuzz.sameness.matching import Known
from convfuzz.sameness.signing import Signer

FINDINGS, VERSIONS = 50, 30
PLANS_OF_A_FAILING_CASE = 4
ENVIRONMENT = Environment(
    "cudnn", "Made-up GPU", {"version": "9.19.0", "driver": "580.95"}, ("libcudnn.so.9",)
)


def random_case(draw: random.Random) -> Case:
    channels = draw.randint(1, 64)
    return Case(
        draw.choice(("fwd", "dgrad", "wgrad")),
        (draw.randint(1, 8), channels, draw.randint(7, 300), draw.randint(7, 300)),
        (draw.randint(1, 64), channels, draw.randint(1, 7), draw.randint(1, 7)),
        stride=(draw.randint(1, 4), draw.randint(1, 4)),
        pad_before=(draw.randint(0, 20), draw.randint(0, 20)),
        dtype=draw.choice(("f16", "bf16", "f32")),
        seed=draw.randrange(2**31),
    )


def write_campaign(folder: Path, runs: int, flush: int) -> None:
    draw, corpus = random.Random(0), Corpus.open(str(folder), write=True)
    smallest = [Run(random_case(draw), Plan(f"engine{number}"), Verdict.WRONG) for number in range(FINDINGS)]
    findings = [Finding(run, run.pinned, ENVIRONMENT) for run in smallest]
    for finding in findings:
        corpus.add_findings([finding])
    pauses = []
    for start in range(0, runs, flush):
        hits = []
        for number in range(start, min(start + flush, runs)):
            if not hits or number % PLANS_OF_A_FAILING_CASE == 0:
                case, finding = random_case(draw), draw.choice(findings)
                id = finding.id
            plan = f"{finding.run.plan}/k2={draw.randrange(16)},k3={number % PLANS_OF_A_FAILING_CASE}"
            run = Run(
                case, Plan(plan), Verdict.WRONG, f"{draw.randrange(9999)} elements differ", draw.randrange(20)
            )
            hits.append((Failure(run, ENVIRONMENT, "scale", number / 50), id))
        began = time.process_time()
        corpus.add_pending(failure for failure, _ in hits)
        corpus.add_hits(hits)
        pauses.append(time.process_time() - began)
    print(
        f"{len(pauses):,} flushes of {flush}: {statistics.mean(pauses) * 1e3:.0f} ms of CPU each on average, "
        f"{max(pauses) * 1e3:.0f} ms at most"
    )


def write_findings(folder: Path, count: int) -> None:
    """The shipped cuDNN findings over and over, each time with another batch and size."""
    real = [each for each in Corpus.open(SHIPPED).findings() if each.environment.target == "cudnn"]
    findings = []
    for number in range(count):
        finding, batch = real[number % len(real)], 3 + number // len(real)
        case = finding.run.case
        grown = case.replace(x=(case.x[0] + batch, *case.x[1:-1], case.x[-1] + number % 7))
        findings.append(replace(finding, run=replace(finding.run, case=grown), links=(), signature=None))
    signer = Signer()
    Corpus.open(str(folder), write=True).add_findings([signer.sign(Known(each)) for each in findings])


def write_nights(folder: Path, nights: int) -> None:
    """A replay of every finding each night. The version rises evenly, and half of the findings get fixed."""
    corpus, draw = Corpus.open(str(folder), write=True), random.Random(0)
    findings, start = corpus.findings(), now() - timedelta(days=nights)
    fixed_in = {each.id: draw.randrange(2 * VERSIONS) for each in findings}
    for night in range(nights):
        version, at = night * VERSIONS // nights, start + timedelta(days=night)
        home = findings[0].environment
        here = replace(home, versions=home.versions | {"version": f"9.{20 + version}.0"})
        corpus.add_replays(
            replace(sighted(each), environment=here, detail=each.run.detail, at=at)
            if version < fixed_in[each.id]
            else Replay(each.id, here, Outcome.PASSES, "its own plan passes, and no other fails", at)
            for each in findings
        )


def multiply(source: Path, folder: Path, times: int) -> None:
    shutil.copytree(source, folder)
    corpus = Corpus.open(str(folder), write=True)
    for table in (HITS, PENDING):
        for file in (source / table.name).glob("*.parquet"):
            rows = pq.ParquetFile(file).read()
            keys = keys_of(rows["id"].combine_chunks()).tolist()
            for copy in range(1, times):
                ids = pa.array([f"{(key + copy * 0x9E3779B97F4A7C15) % 2**64:016x}" for key in keys])
                corpus.files.write(table, [rows.set_column(0, "id", ids)])


# A child's peak memory starts at its parent's, so a command is started by a process that holds nothing.
_STOPWATCH = """
import os, subprocess, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)
sys.exit(status != 0)
"""


def measure(folder: Path, repeats: int, *words: str) -> tuple[float, float]:
    """Prints the medians for a command, and returns its seconds and megabytes."""
    command = [sys.executable, "-c", _STOPWATCH, sys.executable, "-m", "convfuzz", *words, "--corpus", folder]
    samples = [
        map(float, subprocess.check_output(command, stderr=subprocess.DEVNULL).split())
        for _ in range(repeats)
    ]
    wall, cpu, peak = map(statistics.median, zip(*samples, strict=True))
    sizes = [file.stat().st_size for file in folder.rglob("*.parquet")]
    print(
        f"{folder.name} ({len(sizes):,} files, {sum(sizes) / 1e6:,.0f} MB): {words[0]} takes "
        f"{wall:.2f} s, {cpu:.2f} s of CPU and {peak:.0f} MB (load average {os.getloadavg()[0]:.1f})"
    )
    return wall, peak


def measure_history(scratch: Path, count: int, nights: int, repeats: int) -> bool:
    """Whether a history costs a command at most three times its time, and `report` under 1 GB."""
    bare, long = scratch / f"{count}-findings", scratch / f"{count}-findings-{nights}-nights"
    if not long.exists():
        write_findings(bare, count)
        write_nights(shutil.copytree(bare, long), nights)
    id, holds = Corpus.open(str(bare)).findings()[0].id, True
    for words in (["list"], ["show", id], ["compare"]):
        ratio = measure(long, repeats, *words)[0] / measure(bare, repeats, *words)[0]
        print(f"    {ratio:.1f} times as long with the history")
        holds &= ratio <= 3
    return measure(long, repeats, "report", "-o", str(scratch / "page.html"))[1] < 1000 and holds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--findings", type=int, nargs="*", default=[300, 3000])
    parser.add_argument("--nights", type=int, default=365, help="of replays, over 30 versions")
    parser.add_argument("--runs", type=int, default=1_000_000, help="0 leaves the failing runs out")
    parser.add_argument("--flush", type=int, default=200, help="failing runs in each write")
    parser.add_argument("--times", type=int, default=10, help="how much larger the second corpus is")
    parser.add_argument("--repeats", type=int, default=5, help="the median of this many is shown")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the corpora for the next time")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        held = [measure_history(folder, count, options.nights, options.repeats) for count in options.findings]
        small = folder / f"{options.runs}-runs-by-{options.flush}"
        large = small.with_name(f"{small.name}-times-{options.times}")
        if options.runs and not large.exists():
            write_campaign(small, options.runs, options.flush)
            multiply(small, large, options.times)
        for each in (small, large) if options.runs else ():
            measure(each, options.repeats, "list")
    sys.exit(0 if all(held) else "The history costs more than it may.")


if __name__ == "__main__":
    main()

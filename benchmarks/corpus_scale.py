"""Times `convfuzz list` on corpora of many findings, and on one of a million failing runs and one of ten.

The million is written as a campaign writes it: a flush at a time, each failure pending first, then a hit.
The larger one holds its files ten times over, with new ids. Neither is compacted by hand.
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
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from convfuzz.case.case import Case
from convfuzz.corpus.files import keys_of
from convfuzz.corpus.store import SHIPPED, Corpus
from convfuzz.corpus.tables import HITS, PENDING
from convfuzz.records.environment import Environment
from convfuzz.records.finding import Failure, Finding
from convfuzz.records.plan import Plan
from convfuzz.records.run import Run, Verdict

FINDINGS = 50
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
        findings.append(replace(finding, run=replace(finding.run, case=grown), links=()))
    Corpus.open(str(folder), write=True).add_findings(findings)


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


# A child's peak memory starts at its parent's, so `list` is started by a process that holds nothing.
_STOPWATCH = """
import os, subprocess, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)
sys.exit(status != 0)
"""


def measure(folder: Path, repeats: int) -> None:
    command = [
        sys.executable,
        "-c",
        _STOPWATCH,
        sys.executable,
        "-m",
        "convfuzz",
        "list",
        "--corpus",
        str(folder),
    ]
    samples = [map(float, subprocess.check_output(command).split()) for _ in range(repeats)]
    wall, cpu, peak = map(statistics.median, zip(*samples, strict=True))
    corpus = Corpus.open(str(folder))
    counted = sum(hits.count for hits in corpus.hits().values())
    sizes = [file.stat().st_size for file in folder.rglob("*.parquet")]
    print(
        f"{len(corpus.findings()):>6,} findings and {counted:>10,} failing runs in {len(sizes):,} files of "
        f"{sum(sizes) / 1e6:,.0f} MB: list takes "
        f"{wall:.2f} s, {cpu:.2f} s of CPU and {peak:.0f} MB (load average {os.getloadavg()[0]:.1f})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--findings", type=int, nargs="*", default=[30, 300, 3000])
    parser.add_argument("--runs", type=int, default=1_000_000, help="0 leaves the failing runs out")
    parser.add_argument("--flush", type=int, default=200, help="failing runs in each write")
    parser.add_argument("--times", type=int, default=10, help="how much larger the second corpus is")
    parser.add_argument("--repeats", type=int, default=5, help="the median of this many is shown")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the corpora for the next time")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for count in options.findings:
            write_findings(folder := Path(scratch) / f"{count}-findings", count)
            measure(folder, options.repeats)
        if not options.runs:
            return
        small = (options.keep or Path(scratch)) / f"{options.runs}-by-{options.flush}"
        large = small.with_name(f"{small.name}-times-{options.times}")
        if not small.exists():
            write_campaign(small, options.runs, options.flush)
        if not large.exists():
            multiply(small, large, options.times)
        measure(small, options.repeats)
        measure(large, options.repeats)


if __name__ == "__main__":
    main()

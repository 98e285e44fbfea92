"""Made-up records with every field filled in, for the tests of the corpus and of what reads it."""

import dataclasses
import math
import subprocess
import sys
from datetime import UTC, datetime, timedelta

from convfuzz.case.case import Case
from convfuzz.corpus.compaction import compact
from convfuzz.corpus.store import Corpus
from convfuzz.records.checkpoint import Checkpoint
from convfuzz.records.environment import Environment
from convfuzz.records.fault import Mark, MarkState
from convfuzz.records.finding import Failure, Finding
from convfuzz.records.plan import Plan, Traits
from convfuzz.records.region import Region, SampleStatus, Sweep
from convfuzz.records.replay import Outcome, Replay
from convfuzz.records.run import Evidence, Mismatch, Run, Verdict


def at(minutes):
    return datetime(2026, 1, 1, tzinfo=UTC) + timedelta(minutes=minutes)


def environment(version="9.9.0", device="Sample GPU", target="cudnn"):
    return Environment(
        target, device, {"version": version, "driver": "580.1"}, ("libcudnn.so.9",), True, "u1"
    )


def finding(line, plan, verdict=Verdict.WRONG, *, rank=None, minutes=0, **fields):
    case = Case.parse(line)
    run = Run(case, Plan(plan), verdict, rank=rank)
    return Finding(
        run, run.pinned, **{"environment": environment(), "best_rank": rank, **fields}, found_at=at(minutes)
    )


def failure(number, plan="engine76", rank=None, **fields):
    case = Case("dgrad", (1, 1, 2, 9), (1, 1, 1, 3), pad_before=(0, 17), seed=number)
    return Failure(
        Run(case, Plan(plan), Verdict.WRONG, "2 differ", rank), environment(), "first", number / 8, **fields
    )


def _padding():
    case = Case.parse("dgrad x=1x1x4x9 w=1x1x1x3 pad=0,17")
    evidence = Evidence(
        shape=(1, 1, 4, 9), wrong=6, unwritten=0, unexplained=6, touched=36, sharp=36, leaked=0,
        min_error=-4.0, max_error=3.0, mean_error=0.5, max_bound=0.0, max_ratio=math.inf,
        result_hash="00ff00ff00ff00ff", first=Mismatch((0, 0, 1, 0), -2.0, 2.0, 0.0),
        box=((0, 0), (0, 0), (1, 3), (0, 1)), picture=(0, 3, 3, 3),
    )  # fmt: skip
    fails, passes, unknown = SampleStatus.FAILS, SampleStatus.PASSES, SampleStatus.UNKNOWN
    sweeps = (
        Sweep("pad.w", ((0, passes), (8, passes), (16, passes), (17, fails), (18, fails), (64, fails))),
        Sweep("batch", ((1, fails), (2, fails), (7, fails), (64, fails))),
        Sweep("alpha", ((0.5, fails), (1.0, fails), (2.0, fails))),
        Sweep("dtype", (("f16", unknown), ("f32", fails), ("f64", passes))),
        Sweep("tf32", ((False, unknown), (True, fails))),
    )
    passing = case.replace(pad_before=(0, 16), pad_after=(0, 16), plan="engine76/k2=4")
    return Finding(
        Run(
            case,
            Plan("engine76/k2=4", Traits(tf32=True)),
            Verdict.WRONG,
            "6 of 36 elements differ",
            0,
            evidence,
        ),
        Case.parse("dgrad x=3x2x1x107 w=2x2x3x11 dilation=3,2 pad=3,20 plan=engine76"),
        environment(),
        recurred=3,
        attempts=3,
        region=Region(sweeps, (passing,), (20, 20), (0, 12)),
        siblings=(Run(case, Plan("algo1/tensor-op"), Verdict.WRONG, rank=2),),
        agreeing=(Plan("algo0"), Plan("engine25")),
        best_rank=0,
        baseline="fixed",
        campaign="first",
        met_after=1.5,
        found_at=at(0),
    )


PADDING = _padding()
CRASH = finding(
    "wgrad x=1x8x4x4 w=8x8x1x1 pad=0,16 dtype=f16 compute=f16",
    "engine65",
    Verdict.CRASH,
    rank=3,
    minutes=1,
    recurred=2,
    attempts=5,
    history=(Case.parse("fwd x=1x1x3 w=1x1x1 beta=1"),),
)
SUSPECT = finding("fwd x=1x4x8x8 w=4x4x3x3", "engine1", minutes=2, suspect_hardware=True)
MARK = Mark(CRASH.id, MarkState.KNOWN, "Fixed in the next release", "https://example.org/1", at(5))
REPLAYS = [
    Replay(PADDING.id, environment("9.8.0"), Outcome.PASSES, "every plan passes", at(6)),
    Replay(PADDING.id, environment("9.10.0"), Outcome.FAILS, "", at(7)),
    Replay(CRASH.id, environment("9.10.0"), Outcome.PASSES, "", at(8)),
]
CHECKPOINTS = [
    Checkpoint(
        "first",
        10.0 * step,
        100 * step,
        {"pass": 1900 * step, "wrong": step, "inconclusive": 7 * step},
        min(step, 2),
        {environment().label: {"dgrad engine76": 30 * step, "fwd engine1": 900 * step}},
        '{"next": 1}',
        at(step),
    )
    for step in (1, 2, 3)
]
PENDING = failure(99, history=CRASH.history)


def fill(location):
    corpus = Corpus.open(str(location), write=True)
    corpus.add_findings([PADDING, CRASH, SUSPECT])
    corpus.add_pending([failure(0), failure(98), PENDING])
    corpus.add_hits([(failure(number, rank=number), PADDING.id) for number in range(4)])
    corpus.add_hits([(failure(4, "engine65"), CRASH.id)])
    corpus.dismiss([(failure(98).id, "did not recur")])
    corpus.add_mark(MARK)
    corpus.add_replays(REPLAYS)
    for checkpoint in CHECKPOINTS:
        corpus.add_checkpoint(checkpoint)
    return corpus


def unsigned(findings):
    return [changed(each, signature=None, keys=()) for each in findings]


def contents(corpus):
    reads = (corpus.hits, corpus.pending, corpus.marks, corpus.replays, corpus.checkpoints)
    return {"findings": unsigned(corpus.findings())} | {read.__name__: read() for read in reads}


def changed(record, **fields):
    return dataclasses.replace(record, **fields)


def convfuzz(*arguments, **options):
    command = [sys.executable, "-m", "convfuzz", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def write_hits(location, writer, written):
    """One of several processes. `written` counts the hits that the corpus has promised to keep."""
    corpus = Corpus.open(str(location), write=True)
    for number in range(30):
        corpus.add_hits([(failure(30 * writer + number), PADDING.id)])
        written.value += 1
        if number % 4 == writer:
            compact(corpus.files)

"""Where the sandboxes of one GPU spend their time on mixed.txt's precompiled plans, without Ray."""

import argparse
import multiprocessing
import os
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

from convfuzz.case.case import Case
from convfuzz.farm.slots import MOST_PER_GPU
from convfuzz.runner.child.jobs import JobRunner
from convfuzz.runner.child.serve import make_lanes
from convfuzz.runner.messages import Job
from convfuzz.runner.status import SharedStatus
from convfuzz.targets.base import Scope
from convfuzz.targets.cudnn.constants import Attr
from convfuzz.targets.registry import resolve

MIXED = Path(__file__).with_name("mixed.txt")
# A launch takes a twentieth of this, unless it loads a kernel or waits for its process's turn on the GPU.
_STALL_SECONDS = 1e-3


def heading(name: str, arguments: tuple[Any, ...], seconds: float) -> str:
    if name == "BackendExecute" or name.startswith("Convolution"):
        return "cuDNN: launches of over 1 ms" if seconds > _STALL_SECONDS else "cuDNN: other launches"
    if name.startswith("GetConvolution") or (
        name == "BackendGetAttribute" and arguments[1] == Attr.ENGINEHEUR_RESULTS
    ):
        return "cuDNN: heuristics and workspace queries"
    return "cuDNN: handles, descriptors and plans"


def timed(spent: Counter[str], function: Callable[..., Any], label: Callable[..., str]) -> Any:
    def call(*arguments: Any) -> Any:
        began = time.perf_counter()
        answer = function(*arguments)
        took = time.perf_counter() - began
        spent[label(arguments, took)] += took
        return answer

    return call


def one_process(processes: int, share: int) -> tuple[Counter[str], int]:
    """The seconds under each heading, and the number of runs."""
    cases = [Case.parse(line) for line in MIXED.read_text().splitlines()[share::processes]]
    spent: Counter[str] = Counter()
    began, spec = time.perf_counter(), resolve("cudnn")
    timed(spent, spec.kind.preload, lambda *_: "loading CuPy and cuDNN")(spec)
    target = timed(spent, spec.kind.load, lambda *_: "making a CUDA context")(spec)
    pad, counts = SharedStatus(), []
    lanes = make_lanes(True, pad, None, processes)
    runner = JobRunner(target, lanes, pad, {}, lambda reply: counts.append(len(reply.runs)))
    for name, function in list(vars(target.library).items()):
        if name[0].isupper():
            setattr(target.library, name, timed(spent, function, partial(heading, name)))
    with mock.patch("time.sleep", timed(spent, time.sleep, lambda *_: "waiting for the GPU")):
        for serial, case in enumerate(cases):
            runner.start(serial, Job(case, Scope()))
        while runner.busy:
            runner.advance()
    spent["convfuzz, its own launches and this stopwatch"] = time.perf_counter() - began - sum(spent.values())
    return spent, sum(counts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processes", type=int, default=MOST_PER_GPU)
    processes = parser.parse_args().processes
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # As in a sandbox.
    with multiprocessing.get_context("spawn").Pool(processes, maxtasksperchild=1) as pool:
        results = pool.map(partial(one_process, processes), range(processes), chunksize=1)
    spent = sum((each for each, _ in results), Counter())
    print(f"{sum(runs for _, runs in results):,} runs. Seconds in each of {processes} processes:")
    for label, seconds in [*spent.most_common(), ("in all", spent.total())]:
        print(f"{seconds / processes:6.1f}  {label}")


if __name__ == "__main__":
    main()

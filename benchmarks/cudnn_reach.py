"""What a default campaign reaches of a real cuDNN's engines, without a GPU.

    python benchmarks/cudnn_reach.py DIR STUB [--seeds 4] [--seconds 120]

DIR is from `pip install --target DIR 'nvidia-cudnn-cu13==9.19.*'`. STUB is the CUDA toolkit's
`lib64/stubs/libcuda.so`, without which cuDNN doesn't compile. cuDNN lists, builds and compiles each case's
plans for an H200, and nothing is launched. So the seconds are simulated, but for compiling, and a shipped
fault counts as reached once a run lies in its stored region.
"""

import argparse
import contextlib
import ctypes
import dataclasses
import itertools
import statistics
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

from convfuzz.campaign.frontiers import Frontier, frontier_of_shape
from convfuzz.campaign.learning import SharedLearning
from convfuzz.campaign.messages import BatchTask, WorkerSetup
from convfuzz.campaign.planning import JobPlanner
from convfuzz.case.features import FEATURES
from convfuzz.case.kinds import DataKind
from convfuzz.corpus import catalog
from convfuzz.corpus.store import SHIPPED, Corpus
from convfuzz.generate.config import load_config
from convfuzz.generate.novelty import coarse_features
from convfuzz.records.plan import Plan
from convfuzz.records.run import Run, Verdict
from convfuzz.runner.messages import JobCost, JobResult
from convfuzz.sameness.matching import Known
from convfuzz.sameness.needs import values_by_need
from convfuzz.targets.base import Unsupported
from convfuzz.targets.cudnn.backend import backend_plans
from convfuzz.targets.cudnn.descriptors import Descriptors
from convfuzz.targets.cudnn.library import open_library
from convfuzz.targets.registry import kind_of

H200 = Path(__file__).parents[1] / "tests/targets/h200.json"
# These give about the pace that docs/internals/benchmarks.md has for a default campaign.
WORKERS, BATCH = 7, 32
CASE_SECONDS, RUN_SECONDS, CRASH_SECONDS = 0.015, 0.0018, 2.0


@cache
def opened(folder, stub):
    ctypes.CDLL(stub)
    # Unless NVRTC stays loaded, cuDNN loads it again for each case.
    for name in ("libcublasLt.so.*", "libcublas.so.*", "libnvrtc-builtins.so.*", "libnvrtc.so.*"):
        ctypes.CDLL(next(folder.rglob(name)))
    library = open_library(str(folder))
    return library, Descriptors(library).description(H200.read_bytes())


def builds(runnable):
    try:
        runnable.prepare()
    except Unsupported as refusal:
        return "EXECUTION_FAILED_CUDA_DRIVER" in str(refusal)  # It has compiled, and the stub can't load it.
    return True


def listed(files, job):
    """The job's result, were every plan that builds to pass."""
    library, description = opened(*files)
    runs, cost, runnables = [], JobCost(), []
    with contextlib.suppress(Unsupported):
        runnables = backend_plans(library, 0, job.case, job.scope, description)
    for runnable in runnables:
        started = time.process_time()
        if builds(runnable):
            runs.append(Run(job.case, runnable.plan, Verdict.PASS, rank=runnable.rank))
        if runnable.plan.traits.compiled:
            cost.builds.append((runnable.plan.engine, time.process_time() - started))
    for runnable in runnables:
        runnable.close()
    seconds = CASE_SECONDS + RUN_SECONDS * len(runs) + sum(each for _, each in cost.builds)
    return JobResult(job.case, runs, seconds, cost)


class Lister:
    """cuDNN in a process of its own, since its heuristics can crash."""

    def __init__(self, files):
        self._files, self.process = files, ProcessPoolExecutor(1)

    def result(self, job):
        try:
            return self.process.submit(listed, self._files, job).result()
        except BrokenProcessPool:
            self.process = ProcessPoolExecutor(1)
            return JobResult(job.case, [Run(job.case, Plan(), Verdict.CRASH)], CRASH_SECONDS, JobCost())


@cache
def shipped_faults():
    faults = catalog.faults(Corpus.open(SHIPPED))
    return [fault for fault in faults if fault.target == "cudnn" and not fault.withdrawn]


class Reach:
    def __init__(self):
        self.totals, self.hits = Counter(), Counter()
        self.combinations = defaultdict(set)
        self._pairs = {False: defaultdict(int), True: defaultdict(int)}
        self._bits = defaultdict(partial(next, itertools.count()))
        self._regions = defaultdict(list)
        for fault in shipped_faults():
            for known in map(Known, fault.findings):
                for engine in known.engines | {plan.engine for plan in known.finding.plans}:
                    self._regions[known.run.case.op, known.family(engine)].append((fault.id, known))

    def add(self, case, runs):
        """Returns the runs, each with the verdict of a shipped fault that it meets."""
        extreme = frontier_of_shape(case) is Frontier.EXTREMES
        self.totals.update({"cases": 1, "cases with an extreme": extreme, "runs": len(runs)})
        shown, values, family = coarse_features(case), values_by_need(case), kind_of("cudnn").engine_family
        mask = sum(1 << self._bits[feature] for feature in shown)
        for engine, compiled in {(run.engine, run.plan.traits.compiled) for run in runs if run.plan}:
            kind = "compiled engine and feature" if compiled else "engine and feature"
            self.combinations[kind].update((case.op, engine, feature) for feature in shown)
            for feature in shown:
                self._pairs[compiled][case.op, engine, feature] |= mask
        self.combinations["engine, knob value and type"].update(
            (case.op, run.engine, knob, case.dtype) for run in runs for knob in run.plan.knobs.items()
        )
        met = {
            (number, fault, known.run.verdict)
            for number, run in enumerate(runs)
            for fault, known in self._regions[case.op, family(run.engine)]
            if known.covers(case, run.plan, values)
            and (known.run.verdict is not Verdict.IMPRECISE or case.data_kind is DataKind.WIDE)
        }
        self.hits.update({fault for _, fault, _ in met})
        verdicts = {number: verdict for number, _, verdict in met}
        return [dataclasses.replace(run, verdict=verdicts.get(n, run.verdict)) for n, run in enumerate(runs)]

    def figures(self):
        counts = {name: len(each) for name, each in sorted(self.combinations.items())}
        for compiled, masks in self._pairs.items():
            name = "compiled " * compiled + "engine and two features"
            counts[name] = sum(mask.bit_count() - 1 for mask in masks.values()) // 2
        return {**self.totals, **counts, "faults": len(self.hits)}


def campaign(files, seconds, seed):
    spec = SimpleNamespace(kind=kind_of("cudnn"))
    sandbox = SimpleNamespace(
        spec=spec, environment=SimpleNamespace(on_gpu=True), ask={"takes": set(FEATURES)}.get
    )
    config = load_config("default")
    no_layers = dataclasses.replace(config.gpu_layers, share=0)
    setup = WorkerSetup(spec, dataclasses.replace(config, giant_share=0, gpu_layers=no_layers), seed)
    planners = [JobPlanner(sandbox, setup, lambda case: ()) for _ in range(WORKERS)]
    notes_sent = [0] * WORKERS
    lister, learning, reach, spent = Lister(files), SharedLearning(), Reach(), 0.0
    for start in itertools.count(0, BATCH):
        if spent > WORKERS * seconds:
            lister.process.shutdown()
            return reach.figures(), reach.hits
        worker, batch = start // BATCH % WORKERS, BatchTask(range(start, start + BATCH))
        advice = learning.advice(notes_sent[worker], frozenset())
        notes_sent[worker] += len(advice.notes)
        learning.add(planners[worker].exchange(advice))
        jobs = [planners[worker].job(batch, i) for i in batch.indices]
        for job, result in zip(jobs, map(lister.result, jobs), strict=True):
            runs = reach.add(job.case, result.runs)
            planners[worker].observe(job, result._replace(runs=runs))
            planners[worker].searched_for(result.seconds)
            spent += result.seconds
            reach.totals["seconds of compiling"] += sum(each for _, each in result.cost.builds)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("stub", type=Path)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=120, help="simulated length of a campaign")
    options = parser.parse_args()
    seeds = range(1, options.seeds + 1)
    with ProcessPoolExecutor() as pool:
        results = list(pool.map(partial(campaign, (options.folder, options.stub), options.seconds), seeds))
    for fault in shipped_faults():
        print(f"{fault.id:32}{' '.join(f'{hits[fault.id]:5}' for _, hits in results)}")
    for name in results[0][0]:
        each = [figures[name] for figures, _ in results]
        print(f"{name:32}{statistics.mean(each):9,.1f}   {', '.join(f'{value:,.0f}' for value in each)}")


if __name__ == "__main__":
    main()

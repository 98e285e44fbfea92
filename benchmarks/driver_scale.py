"""The driver's load as workers are added: the CPU time of its process, and of its client of Ray.

With --real, each count of workers runs `convfuzz run` on a CPU target. A batch lasts a second however slow
its worker is, so workers that share a core still send as many. Without it the workers are simulated, the Ray
calls and the corpus are real, and the driver and its client are held to one core between them.
"""

import argparse
import json
import os
import pickle
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil
import simulated_workers
from corpus_scale import ENVIRONMENT, random_case

from convfuzz.campaign import starting
from convfuzz.campaign.driver import Campaign
from convfuzz.campaign.messages import WorkerSetup
from convfuzz.corpus.store import Corpus
from convfuzz.farm import proxy
from convfuzz.farm.opening import open_farm
from convfuzz.generate.config import load_config
from convfuzz.records.finding import Finding
from convfuzz.records.plan import Plan
from convfuzz.records.run import Run, Verdict
from convfuzz.targets.registry import resolve

FAULTS = 20
# Batches start small, and take this long to reach their size.
SIMULATED_WARM_UP_SECONDS, REAL_WARM_UP_SECONDS = 25, 4


class Sample(NamedTuple):
    seconds: float
    runs: int
    driver_cpu: float
    client_cpu: float
    memory: int


def client_of(driver):
    return next(each for each in driver.children() if proxy.CLIENT_MODULE in " ".join(each.cmdline()))


def sample(driver, runs):
    both = driver, client_of(driver)
    cpu = [sum(each.cpu_times()[:2]) for each in both]
    return Sample(time.monotonic(), runs, *cpu, sum(each.memory_info().rss for each in both))


def real(workers, options, folder):
    """Two samples, `options.seconds` apart, of a campaign whose workers have all started."""
    command = [sys.executable, "-m", "convfuzz", "run", "--target", options.real, "--time", "1h", "--json"]
    command += ["--seed", "1", "--workers", str(workers), "--corpus", folder]
    driver = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    samples = []
    try:
        for record in map(json.loads, driver.stdout):
            if record["event"] == "progress" and record["workers"] == workers:
                samples.append(sample(driver, record["runs"]))
                warm = [each for each in samples if each.seconds - samples[0].seconds >= REAL_WARM_UP_SECONDS]
                if warm and warm[-1].seconds - warm[0].seconds >= options.seconds - 1:
                    return warm[0], warm[-1]
    finally:
        driver.terminate()
        driver.communicate()
    sys.exit(f"The campaign ended early. See why with: {' '.join(command)}")


class Meter:
    """Listens to a campaign in this process, and takes a sample each second once it is warm."""

    def __init__(self):
        self.samples = []

    def tick(self, campaign):
        due = not self.samples or time.monotonic() - self.samples[-1].seconds >= 1
        if due and campaign.state.seconds >= SIMULATED_WARM_UP_SECONDS and campaign.scheduler.searching:
            self.samples.append(sample(psutil.Process(), campaign.state.verdicts.total()))

    def notice(self, words):
        print(words, file=sys.stderr)

    def __getattr__(self, _):
        return lambda *_: None


def share_out_cores(cores):
    driver = psutil.Process()
    measured = driver, client_of(driver)
    for process in (driver, *driver.children(recursive=True)):
        for thread in process.threads():
            os.sched_setaffinity(thread.id, cores[:1] if process in measured else cores[1:] or cores)


def simulated(workers, options, folder):
    draw, config, meter = random.Random(1), load_config(None), Meter()
    runs = [Run(random_case(draw), Plan(f"engine{number}"), Verdict.WRONG) for number in range(FAULTS)]
    findings = [Finding(run, run.pinned, ENVIRONMENT) for run in runs]
    settings = Path(folder, "simulation.pickle")
    settings.write_bytes(pickle.dumps((findings, options.rate, options.failing)))
    os.environ[simulated_workers.SETTINGS_VARIABLE] = str(settings)
    proxy.CLIENT_MODULE = simulated_workers.__name__
    corpus, cores = Corpus.open(f"{folder}/corpus", write=True), sorted(os.sched_getaffinity(0))
    corpus.add_findings(findings)
    state = starting.new_state("cudnn", config, None, 0, None, SIMULATED_WARM_UP_SECONDS + options.seconds)
    with open_farm(WorkerSetup(resolve("example", None), config), None, workers) as (farm, _):
        share_out_cores(cores)
        Campaign(state, corpus, farm, meter).run()
    os.sched_setaffinity(0, cores)
    return meter.samples[0], meter.samples[-1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[1000])
    parser.add_argument("--real", metavar="TARGET", help="real workers, on a target such as example")
    parser.add_argument("--rate", type=float, default=200, help="runs a second of each simulated worker")
    parser.add_argument("--failing", type=float, default=0.0036, help="the share of simulated runs that fail")
    parser.add_argument("--seconds", type=float, default=35, help="how long to measure, after the warm-up")
    options = parser.parse_args()
    print("workers     runs/s  share of a core: driver  client  both  memory")
    for workers in options.workers:
        with tempfile.TemporaryDirectory() as folder:
            first, last = (real if options.real else simulated)(workers, options, folder)
        seconds, runs, driver, client, _ = (end - start for start, end in zip(first, last, strict=True))
        shares = f"{driver / seconds:24.1%} {client / seconds:7.1%} {(driver + client) / seconds:5.1%}"
        print(f"{workers:7,} {runs / seconds:10,.0f} {shares} {last.memory / 2**20:4.0f} MiB", flush=True)


if __name__ == "__main__":
    main()

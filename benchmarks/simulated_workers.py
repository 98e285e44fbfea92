"""For driver_scale.py: a client process whose workers only pretend.

They all live in one Ray actor, which sleeps through each batch and answers with a result of the size that a
GPU worker sends.
"""

import asyncio
import os
import pickle
import random
from collections import Counter, defaultdict
from pathlib import Path
from types import SimpleNamespace

from corpus_scale import ENVIRONMENT, random_case

from convfuzz.campaign.messages import BatchResult, BatchTask, FailingRun, InvestigateResult
from convfuzz.farm import client
from convfuzz.records.run import Run, Verdict

SETTINGS_VARIABLE = "CONVFUZZ_SIMULATION"
"""Names a file with the pickled arguments of `Pretenders`."""
# As in a default campaign on cuDNN.
RUNS_PER_CASE, ENGINES_PER_BATCH = 28, 80


class Pretenders:
    def __init__(self, findings, runs_per_second, failing_share):
        self.findings, self.rate, self.draw = findings, runs_per_second, random.Random(0)
        self.failing_share = failing_share
        self.turns, self.halted = defaultdict(asyncio.Lock), False

    def failing(self):
        finding = self.draw.choice(self.findings)
        return FailingRun(
            Run(random_case(self.draw), finding.run.plan, Verdict.WRONG, "9 are off", 3), finding.id
        )

    async def start(self, *_):
        return ENVIRONMENT, 0.0

    async def ping(self, _):
        pass

    async def halt(self, _):
        self.halted = True

    async def do(self, worker, pickled):
        task, _ = pickle.loads(pickled)
        if not isinstance(task, BatchTask):
            return pickle.dumps(InvestigateResult(None, "simulated"))
        runs = len(task.indices) * RUNS_PER_CASE
        async with self.turns[worker]:
            await asyncio.sleep(0 if self.halted else runs / self.rate)
        failing = [self.failing() for _ in range(int(runs * self.failing_share + self.draw.random()))]
        verdicts = Counter({"pass": runs - len(failing), "wrong": len(failing)})
        reached = Counter({f"dgrad engine{number}": 9 for number in range(ENGINES_PER_BATCH)})
        return pickle.dumps(BatchResult(len(task.indices), runs / self.rate, verdicts, reached, failing))


def pretend(*settings):
    """Has the pool start workers that are all one actor."""
    import ray

    from convfuzz.farm import pool

    actor = ray.remote(max_concurrency=10**5, num_cpus=0)(Pretenders).remote(*settings)
    ray.get(actor.ping.remote(0))
    numbers = iter(range(10**9))

    def new_worker():
        worker = next(numbers)

        def method(name):
            return SimpleNamespace(remote=lambda *given: getattr(actor, name).remote(worker, *given))

        return SimpleNamespace(**{name: method(name) for name in ("start", "ping", "halt", "do")})

    pool.RemoteWorker = SimpleNamespace(options=lambda **_: SimpleNamespace(remote=new_worker))


def main(*arguments):
    os.environ["PYTHONPATH"] = os.pathsep.join(
        filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
    )
    serve = client._serve

    def serve_pretenders(*given):
        pretend(*pickle.loads(Path(os.environ[SETTINGS_VARIABLE]).read_bytes()))
        serve(*given)

    client._serve = serve_pretenders
    client.main(*arguments)

"""Repeats one case on each GPU, and notes any result that changes."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace

from convfuzz.case.case import Case
from convfuzz.errors import UserError
from convfuzz.gpus import gpu_sizes
from convfuzz.records.run import Run, Verdict, by_rank
from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets.base import OFFERED
from convfuzz.targets.spec import TargetSpec

_DEFAULT_COUNT = 1000
# Rounds grow until one takes about this long, which keeps --time and Ctrl-C prompt.
_ROUND_SECONDS, _LONGEST_ROUND = 1.0, 512
_MOST_KEPT = 5


@dataclass
class Burn:
    """The repeats on one device."""

    gpu: str | None
    device: str = ""
    plan: str = ""
    repeats: int = 0
    seconds: float = 0.0
    conclusive: bool = False
    interrupted: bool = False
    failures: list[tuple[int, Run]] = field(default_factory=list)
    """Each failing round, with the number of repeats before it."""

    @property
    def verdict(self) -> Verdict:
        quiet = Verdict.PASS if self.conclusive and self.repeats else Verdict.INCONCLUSIVE
        return self.failures[0][1].verdict if self.failures else quiet


def burn_everywhere(
    spec: TargetSpec,
    case: Case,
    on_gpu: bool,
    count: int | None,
    seconds: float | None,
    doing: Callable[[str], None],
) -> list[Burn]:
    """Burns all visible GPUs at once, until `count` or `seconds` is reached, or Ctrl-C."""
    repeats = count or (_DEFAULT_COUNT if seconds is None else 2**62)
    seconds = float("inf") if seconds is None else seconds
    burns, stop = [Burn(gpu) for gpu in (_visible_gpus() if on_gpu else [None])], threading.Event()
    with ThreadPoolExecutor(len(burns)) as pool:
        futures = [pool.submit(_burn, spec, case, burn, repeats, seconds, stop) for burn in burns]
        try:
            while wait(futures, _ROUND_SECONDS, FIRST_EXCEPTION).not_done and not any(map(_raised, futures)):
                doing(f"{min(burn.repeats for burn in burns):,} repeats")
        except KeyboardInterrupt:
            for burn in burns:
                burn.interrupted = True
        finally:
            stop.set()
    for future in futures:
        future.result()
    return burns


def _raised(future: Future[None]) -> bool:
    return future.done() and future.exception() is not None


def _visible_gpus() -> list[str | None]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return list(visible.split(",") if visible else map(str, range(max(len(gpu_sizes()), 1))))


def _burn(
    spec: TargetSpec, case: Case, burn: Burn, repeats: int, seconds: float, stop: threading.Event
) -> None:
    with Sandbox(spec, variables={} if burn.gpu is None else {"CUDA_VISIBLE_DEVICES": burn.gpu}) as sandbox:
        burn.device = sandbox.environment.device
        first = _first_choice(sandbox, case)
        burn.plan = first.plan
        deterministic = not first.plan.traits.nondeterministic
        burn.conclusive = deterministic or first.verdict is not Verdict.INCONCLUSIVE
        if first.verdict.fails:
            burn.failures.append((0, first))
        started, size = time.monotonic(), 1
        while burn.repeats < repeats and burn.seconds < seconds and not stop.is_set():
            size = min(size, repeats - burn.repeats)
            run = sandbox.run(first.pinned, OFFERED, repeats=size)[0]
            if not run.evidence and not run.verdict.fails:
                raise UserError(f"{first.pinned} stopped running: {run.detail}.")
            if deterministic and not run.verdict.fails and _hash(run) != _hash(first):
                run = replace(
                    run, verdict=Verdict.NONDETERMINISTIC, detail="the result differs from the first"
                )
            if run.verdict.fails:
                burn.failures.append((burn.repeats, run))
            took = time.monotonic() - started - burn.seconds
            burn.repeats, burn.seconds = burn.repeats + size, burn.seconds + took
            size = min(2 * size, _LONGEST_ROUND) if took < _ROUND_SECONDS / 2 else size
            if len(burn.failures) >= _MOST_KEPT:
                return


def _first_choice(sandbox: Sandbox, case: Case) -> Run:
    runs = sandbox.run(case, OFFERED)
    ran = [run for run in runs if run.evidence or run.verdict.fails]
    if not ran:
        raise UserError(f"No plan runs {case}: {runs[0].detail}.")
    return min(ran, key=by_rank)


def _hash(run: Run) -> str | None:
    return run.evidence.result_hash if run.evidence else None

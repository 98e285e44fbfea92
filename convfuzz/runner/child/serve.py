"""The sandbox process: loads the target, then serves its parent until it is killed or breaks."""

import importlib
import traceback
from multiprocessing.connection import Connection
from typing import Any

import psutil

from convfuzz.case import tensors
from convfuzz.errors import UserError
from convfuzz.runner.child.compiling import watch_compilers
from convfuzz.runner.child.environment import describe
from convfuzz.runner.child.host_lane import HostLane
from convfuzz.runner.child.jobs import JobRunner
from convfuzz.runner.floating import float_environment_restored
from convfuzz.runner.lane import Lane, MemoryBudget
from convfuzz.runner.messages import Ending, SandboxError
from convfuzz.runner.status import Phase, SharedStatus
from convfuzz.targets.base import Fatal, Target
from convfuzz.targets.spec import TargetSpec


def serve(spec: TargetSpec, connection: Connection, status: SharedStatus) -> None:
    try:
        _serve(spec, connection, status)
    except (EOFError, ConnectionError):
        return
    except UserError as error:
        connection.send(SandboxError(str(error), Ending.BAD_INPUT))
    except Fatal as error:
        connection.send(SandboxError(str(error), Ending.POISONED))
    except Exception:
        connection.send(SandboxError(traceback.format_exc(), Ending.OUR_ERROR))


def _serve(spec: TargetSpec, connection: Connection, status: SharedStatus) -> None:
    memory_gib, sharing, behaviours = connection.recv()
    if spec.kind.is_users_code:
        watch_compilers(status)
    with float_environment_restored():  # Loading a library built with -ffast-math can set flush-to-zero.
        target = spec.kind.load(spec)
    try:
        lanes = make_lanes(target.on_gpu, status, memory_gib, sharing)
    except MemoryError as error:
        raise UserError(f"The target can't start: {error}.") from None
    runner = JobRunner(target, lanes, status, behaviours, connection.send)
    connection.send(describe(spec, target))
    status.enter(Phase.IDLE)
    status.take_seconds()  # The parent counts the time of starting.
    while True:
        if runner.busy and not connection.poll():
            runner.advance()
            continue
        if not runner.busy:
            status.enter(Phase.IDLE)
        kind, *arguments = connection.recv()
        if kind == "job":
            runner.start(*arguments)
        elif kind == "tensors":
            tensors.unpack(*arguments)
        elif kind == "memory":
            connection.send(memory_budget(target.on_gpu, memory_gib, sharing).loan)
        elif kind == "release":
            for lane in lanes:
                lane.release()
            connection.send(None)
        elif kind == "kernels":
            from convfuzz.runner.cuda.capture import kernels_of_plans  # It needs a GPU's extra.

            connection.send(kernels_of_plans(target, lanes[0], *arguments))
        else:
            connection.send(_ask(target, status, *arguments))


def _ask(target: Target, status: SharedStatus, method: str, arguments: tuple[Any, ...]) -> tuple[Any]:
    status.enter(Phase.LAUNCH)
    answer = getattr(target, method)(*arguments)
    status.enter(Phase.OURS)
    return (answer,)


def make_lanes(on_gpu: bool, status: SharedStatus, memory_gib: float | None, sharing: int) -> list[Lane]:
    budget = memory_budget(on_gpu, memory_gib, sharing)
    if on_gpu:
        return list(importlib.import_module("convfuzz.runner.cuda.lane").lanes(status, budget))
    return [HostLane(status, budget.share)]


def memory_budget(on_gpu: bool, memory_gib: float | None, sharing: int) -> MemoryBudget:
    if on_gpu and memory_gib is None:
        from convfuzz.runner.cuda.gpu import default_budget  # It needs a GPU's extra.

        return default_budget(sharing)
    share = int(psutil.virtual_memory().total // 2 // sharing if memory_gib is None else memory_gib * 2**30)
    return MemoryBudget(share, share)

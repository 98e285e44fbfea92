"""The sandbox process: loads the target, then serves its parent until it is killed or breaks."""

import importlib
import traceback
from multiprocessing.connection import Connection
from typing import Any

import psutil

from convfuzz.case import tensors
from convfuzz.errors import UserError
from convfuzz.runner.capture import kernels_of_plans
from convfuzz.runner.host import HostLane
from convfuzz.runner.job import Broken
from convfuzz.runner.lane import Lane
from convfuzz.runner.machine import describe
from convfuzz.runner.notepad import Notepad, Phase
from convfuzz.runner.session import Session
from convfuzz.targets.base import Fatal, Target
from convfuzz.targets.load import load
from convfuzz.targets.spec import TargetSpec


def serve(spec: TargetSpec, connection: Connection, notepad: Notepad) -> None:
    try:
        _serve(spec, connection, notepad)
    except (EOFError, ConnectionError):
        return
    except UserError as error:
        connection.send(Broken(str(error), "user"))
    except Fatal as error:
        connection.send(Broken(str(error), "target"))
    except Exception:
        connection.send(Broken(traceback.format_exc(), "ours"))


def _serve(spec: TargetSpec, connection: Connection, notepad: Notepad) -> None:
    memory_gib, sharing, behaviours = connection.recv()
    target = load(spec)
    lanes = make_lanes(target.on_gpu, notepad, memory_gib, sharing)
    session = Session(target, lanes, notepad, behaviours, connection.send)
    connection.send(describe(spec, target))
    while True:
        if session.busy and not connection.poll():
            session.advance()
            continue
        kind, *arguments = connection.recv()
        if kind == "job":
            session.start(*arguments)
        elif kind == "tensors":
            tensors.unpack(*arguments)
        elif kind == "kernels":
            connection.send(kernels_of_plans(target, lanes[0], *arguments))
        else:
            connection.send(_ask(target, notepad, *arguments))


def _ask(target: Target, notepad: Notepad, method: str, arguments: tuple[Any, ...]) -> tuple[Any]:
    notepad.enter(Phase.LAUNCH)
    answer = getattr(target, method)(*arguments)
    notepad.enter(Phase.OURS)
    return (answer,)


def make_lanes(on_gpu: bool, notepad: Notepad, memory_gib: float | None, sharing: int) -> list[Lane]:
    budget = None if memory_gib is None else int(memory_gib * 2**30)
    if on_gpu:
        lanes: list[Lane] = importlib.import_module("convfuzz.runner.device").lanes(notepad, budget, sharing)
        return lanes
    return [HostLane(notepad, budget or psutil.virtual_memory().total // 2 // sharing)]

"""Keeps a worker in each slot of each node, whichever nodes come and go."""

import contextlib
import itertools
import os
import queue
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from convfuzz.campaign.messages import Joined, Left, Notice
from convfuzz.errors import UserError
from convfuzz.farm.actor import RemoteWorker
from convfuzz.farm.messages import Halt, PickledAnswer, PoolEvent, PoolSettings, Submit
from convfuzz.farm.settings import silence_seconds
from convfuzz.farm.slots import Slots, slots
from convfuzz.gpus import smallest_gpu_bytes

_POLL_SECONDS = 1.0
# A node whose workers die this often each, with no task done in between, is left out.
_MOST_DEATHS = 3
# Ray may have to unpack our code and start Python from a cold disk before a worker can answer at all.
_PLACING_SECONDS = 60.0

Order = Submit | Halt | Callable[[], None]


@dataclass
class _Node:
    id: str
    name: str
    resources: dict[str, float]
    waiting_since: float
    """Since when it has had no worker that Ray could place."""
    slots: Slots | None = None
    workers: set[int] = field(default_factory=set)
    deaths: int = 0
    refusals: list[str] = field(default_factory=list)
    """Why the target didn't load, for each slot that therefore stays empty, as on one bad GPU of eight."""
    unusable: str = ""


@dataclass
class _Worker:
    actor: Any
    node: _Node
    answered: float | None = None
    """When it last answered. None until Ray has placed it."""
    pinged: bool = True
    ready: bool = False


class Pool:
    """The workers on the Ray that this process is connected to.

    Only the thread that calls `events` changes it. The driver's orders and Ray's answers come by `inbox`.
    """

    def __init__(self, settings: PoolSettings, inbox: queue.SimpleQueue[Order]) -> None:
        self._settings, self._inbox = settings, inbox
        self._silence = silence_seconds()
        self._placing = max(self._silence, _PLACING_SECONDS)
        self._nodes: dict[str, _Node] = {}
        self._workers: dict[int, _Worker] = {}
        self._numbers = itertools.count()
        self._events: list[PoolEvent] = []
        self._had_workers = False
        self._polled = time.monotonic() - _POLL_SECONDS
        # Stands still while this process is stopped or busy, so that this never looks like silence.
        self._now = self._last_viable = 0.0

    @property
    def size(self) -> int:
        return max(1, len(self._workers))

    @property
    def expecting(self) -> bool:
        return any(self._viable(node) and not self._working(node) for node in self._nodes.values())

    def events(self, seconds: float) -> list[PoolEvent]:
        if (elapsed := time.monotonic() - self._polled) >= _POLL_SECONDS:
            self._now += min(elapsed, 2 * _POLL_SECONDS)
            self._polled += elapsed
            self._poll_nodes()
            self._check_pings()
            if not self._events:
                self._require_workers()
        with contextlib.suppress(queue.Empty):
            self._carry_out(self._inbox.get(timeout=0 if self._events else seconds))
            for _ in range(self._inbox.qsize()):
                self._carry_out(self._inbox.get())
        events, self._events = self._events, []
        return events

    def _carry_out(self, order: Order) -> None:
        if callable(order):
            order()
        elif (worker := self._workers.get(order.worker)) is None:
            return  # The driver has yet to read that it left.
        elif isinstance(order, Halt):
            worker.actor.halt.remote()
        else:
            call = worker.actor.do.remote(order.task)
            self._when_answered(order.worker, call, partial(self._answered, order.worker, order.ticket))

    def _poll_nodes(self) -> None:
        """Follows the nodes that have joined or left, and fills each empty slot."""
        try:
            alive = {each["NodeID"]: each for each in ray.nodes() if each["Alive"]}
        except (ray.exceptions.RayError, OSError) as error:
            raise UserError(f"Ray's head is gone: {_cause(error)}.") from None
        for id in self._nodes.keys() - alive.keys():
            node = self._nodes.pop(id)
            for number in list(node.workers):
                self._drop(number, "its node left the cluster")
        for id, facts in alive.items():
            if id not in self._nodes:
                name = f"{facts['NodeManagerHostname']} ({id[:8]})"
                self._nodes[id] = _Node(id, name, facts["Resources"], self._now)
                self._count_slots(self._nodes[id])
            self._fill_slots(self._nodes[id])

    def _count_slots(self, node: _Node) -> None:
        on_gpu, per_node, per_gpu = self._settings.on_gpu, self._settings.per_node, self._settings.per_gpu

        def set_slots(gpu_bytes: int | None) -> None:
            node.slots = slots(node.resources, on_gpu, per_node, per_gpu, gpu_bytes)
            if not node.slots.workers:
                node.unusable = f"it has no {'GPU' if on_gpu else 'CPU'} for Ray"
            elif node.id in self._nodes:
                self._fill_slots(node)

        if not on_gpu or per_node or per_gpu or not node.resources.get("GPU"):
            set_slots(None)
            return
        query = ray.remote(smallest_gpu_bytes).options(num_cpus=0, scheduling_strategy=_pinned_to(node))
        query.remote().future().add_done_callback(
            lambda done: self._inbox.put(partial(set_slots, None if done.exception() else done.result()))
        )

    def _fill_slots(self, node: _Node) -> None:
        while (
            node.slots and not node.unusable and len(node.workers) + len(node.refusals) < node.slots.workers
        ):
            actor = RemoteWorker.options(
                num_cpus=node.slots.cpus, num_gpus=node.slots.gpus, scheduling_strategy=_pinned_to(node)
            ).remote()
            number = next(self._numbers)
            self._workers[number] = _Worker(actor, node)
            node.workers.add(number)
            variables = {key: value for key, value in os.environ.items() if key == "CONVFUZZ_DEADLINE_SCALE"}
            self._ping(number)
            call = actor.start.remote(self._settings.setup, node.slots.sharing, variables)
            self._when_answered(number, call, partial(self._started, number))

    def _check_pings(self) -> None:
        """Pings quiet workers and drops those that stay silent, since Ray never notices a frozen process."""
        for number, worker in list(self._workers.items()):
            silent = 0.0 if worker.answered is None else self._now - worker.answered
            if silent > self._silence and worker.pinged:
                self._drop(number, f"it was silent for {self._silence:g} s")
                worker.node.waiting_since -= self._placing  # It has been waited for already.
            elif silent > self._silence / 4 and not worker.pinged:
                self._ping(number)

    def _working(self, node: _Node) -> bool:
        return any(self._workers[number].ready for number in node.workers)

    def _viable(self, node: _Node) -> bool:
        """Whether the node has a worker, or may still get one."""
        placed = any(self._workers[number].answered is not None for number in node.workers)
        return not node.unusable and (placed or self._now - node.waiting_since < self._placing)

    def _require_workers(self) -> None:
        """Raises UserError, with each node's reason, if none has a worker or may still get one."""
        if any(map(self._viable, self._nodes.values())):
            self._last_viable = self._now
            return
        # Where nodes have left, others may be on their way.
        if self._had_workers and self._now - self._last_viable < self._placing:
            return
        reasons = [
            f"{node.name}: {node.unusable or 'Ray starts no worker there. Do other jobs hold its resources?'}"
            for node in self._nodes.values()
        ]
        raise UserError("\n".join([f"No node can test {self._settings.label}.", *reasons[:8]]))

    def _when_answered(self, number: int, call: Any, then: Callable[[Any], None]) -> None:
        def deliver(done: Any) -> None:
            if (worker := self._workers.get(number)) is None:
                return
            if error := done.exception():
                worker.node.deaths += 1
                self._drop(number, _cause(error))
            else:
                worker.answered = self._now
                then(done.result())

        call.future().add_done_callback(lambda done: self._inbox.put(partial(deliver, done)))

    def _ping(self, number: int) -> None:
        worker = self._workers[number]
        worker.pinged = True
        self._when_answered(number, worker.actor.ping.remote(), lambda _: setattr(worker, "pinged", False))

    def _started(self, number: int, answer: Any) -> None:
        node = self._workers[number].node
        if isinstance(answer, str):
            node.refusals.append(answer)
            self._drop(number, answer)
        else:
            self._workers[number].ready = self._had_workers = True
            self._events.append(Joined(number, node.name, *answer))
        if node.refusals and self._working(node):
            self._events.append(Notice(f"Leaving out a worker on {node.name}: {node.refusals[-1]}"))

    def _answered(self, number: int, ticket: int, answer: bytes) -> None:
        self._workers[number].node.deaths = 0
        self._events.append(PickledAnswer(number, ticket, answer))

    def _drop(self, number: int, reason: str) -> None:
        worker = self._workers.pop(number)
        node = worker.node
        node.workers.remove(number)
        node.waiting_since = self._now
        ray.kill(worker.actor)
        if worker.ready:
            self._events.append(Left(number, reason))
        assert node.slots is not None
        if max(len(node.refusals), node.deaths // _MOST_DEATHS) >= node.slots.workers and not node.unusable:
            node.unusable = reason
            self._events.append(Notice(f"Leaving out the node {node.name}: {reason}"))


def cluster_has_gpus() -> bool:
    return bool(ray.cluster_resources().get("GPU"))


def _pinned_to(node: _Node) -> Any:
    return NodeAffinitySchedulingStrategy(node.id, soft=False)


def _cause(error: BaseException) -> str:
    if isinstance(error, ray.exceptions.RayTaskError):
        return f"{type(error.cause).__name__}: {error.cause}"
    if isinstance(error, ray.exceptions.RayActorError) and "Traceback" not in str(error):
        return "its process died"
    return str(error).strip().rpartition("\n")[2]

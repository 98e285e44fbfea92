"""The driver's side of the farm. Ray runs in a client process, and this relays to it.

Ray can't share the driver's process. When the head dies, its calls block, and a minute later it ends the
process with status 1, which here means a fault. It also takes over SIGTERM and prints on stdout.
"""

import contextlib
import itertools
import json
import os
import pickle
import socket
import subprocess
import sys
import time
from collections import defaultdict
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from convfuzz.campaign.messages import Answered, Event, Left, Task, Update
from convfuzz.errors import UserError
from convfuzz.farm.cleanup import end_client
from convfuzz.farm.messages import Connected, Halt, PickledAnswer, PoolEvent, PoolSettings, Submit
from convfuzz.farm.settings import head_silence_seconds

CLIENT_MODULE = "convfuzz.farm.client"
_BOOT = (
    "import importlib, json, sys; module, sys.path[:], *arguments = json.loads(sys.argv[1]); "
    "importlib.import_module(module).main(*arguments)"
)
# Well past Ray's own timeouts, which name the cause.
_CONNECT_SECONDS = 180.0
_OUTPUT_TAIL_BYTES = 8192


class _PickledOnce:
    """An update that unpickles as itself. Every worker gets it, and pickling findings is slow."""

    def __init__(self, update: Update) -> None:
        self._update, self._bytes = update, pickle.dumps(update)  # Held, so that its id stays its own.

    def __reduce__(self) -> tuple[object, tuple[bytes]]:
        return pickle.loads, (self._bytes,)


class FarmProxy:
    """A `Farm` on the cluster at `address`, or on a Ray of its own. `close` removes `folder`."""

    def __init__(self, address: str | None, folder: Path) -> None:
        self.size, self.expecting = 1, True
        self._folder = folder
        self._ray = "Ray" if address is None else f"The Ray cluster at {address}"
        self._tasks: defaultdict[int, dict[int, Task]] = defaultdict(dict)
        """Each worker's unanswered tasks, by ticket."""
        self._tickets = itertools.count()
        self._updates: dict[int, _PickledOnce] = {}
        self._patience, self._silent = head_silence_seconds(), 0.0
        self._error: UserError | None = None
        # In memory, so that a full disk doesn't stop the client.
        self._output = os.memfd_create("convfuzz-ray-output")
        ours, theirs = socket.socketpair()
        self._connection = Connection(ours.detach())
        with theirs:
            arguments = [CLIENT_MODULE, list(map(str, sys.path)), theirs.fileno(), address, str(folder)]
            self._client = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOT, json.dumps(arguments)],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Keeps a terminal's signals away, and marks what `close` must end.
            )

    def connect(self) -> Connected:
        """Waits until Ray is up. Raises UserError if it doesn't start, or the cluster can't be joined."""
        if not self._connection.poll(_CONNECT_SECONDS):
            raise UserError(f"{self._ray} didn't answer within {_CONNECT_SECONDS:g} s.")
        connected: Connected = self._receive("doesn't start")
        return connected

    def start(self, settings: PoolSettings) -> None:
        self._send(settings)

    def events(self, seconds: float) -> list[Event]:
        if self._error is not None:
            raise self._error
        events: list[Event] = []
        began = time.monotonic()
        if not self._connection.poll(seconds):
            # Time in which the driver itself was stopped doesn't count.
            self._silent += min(time.monotonic() - began, 2 * seconds)
            if self._silent > self._patience:
                raise UserError(f"{self._ray} is lost: its head was silent for {self._patience:g} s.")
        try:
            while self._connection.poll():
                arrived, self.size, self.expecting = self._receive("is lost")
                events += map(self._unpickled, arrived)
                self._silent = 0.0
        except UserError as error:
            self._error = error  # Raised by the next call, so that what came before it is stored.
        return events

    def submit(self, worker: int, task: Task, updates: list[Update]) -> None:
        ticket = next(self._tickets)
        self._tasks[worker][ticket] = task
        self._updates.update(
            (id(each), _PickledOnce(each)) for each in updates if id(each) not in self._updates
        )
        pickled = [self._updates[id(each)] for each in updates]
        self._send(Submit(worker, ticket, pickle.dumps((task, pickled))))

    def halt(self, worker: int) -> None:
        self._send(Halt(worker))

    def close(self) -> None:
        """Ends the workers at once. A cluster does that itself when their owner, the client, is gone."""
        end_client(psutil.Process(self._client.pid), self._folder)
        self._client.wait()
        self._connection.close()
        os.close(self._output)

    def _unpickled(self, event: PoolEvent) -> Event:
        if isinstance(event, PickledAnswer):
            task = self._tasks[event.worker].pop(event.ticket)
            return Answered(event.worker, task, pickle.loads(event.answer))
        if isinstance(event, Left):
            self._tasks.pop(event.worker, None)
        return event

    def _send(self, message: object) -> None:
        with contextlib.suppress(ConnectionError):  # `events` says why the client is gone.
            self._connection.send(message)

    def _receive(self, if_gone: str) -> Any:
        try:
            message = self._connection.recv()
        except (EOFError, OSError):
            raise UserError(f"{self._ray} {if_gone}: {self._last_words()}") from None
        if isinstance(message, UserError):
            raise message
        return message

    def _last_words(self) -> str:
        """The last line that the client printed, apart from the frames of a stack trace."""
        start = max(0, os.fstat(self._output).st_size - _OUTPUT_TAIL_BYTES)
        lines = os.pread(self._output, _OUTPUT_TAIL_BYTES, start).decode(errors="replace").splitlines()
        words = [line for line in lines if line[:1].strip()]
        return words[-1][:300] if words else "the process that talks to it died."

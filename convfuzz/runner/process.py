"""Starts, watches and ends the sandbox process."""

import json
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from typing import Any

import psutil

from convfuzz.records.run import NO_CAUSE, Cause
from convfuzz.runner.child import zygote
from convfuzz.runner.deadline import LONGEST_COMPILING
from convfuzz.runner.limits import limit_behind
from convfuzz.runner.messages import Ending, SandboxError
from convfuzz.runner.output import OutputTail
from convfuzz.runner.status import Position, SharedStatus
from convfuzz.targets.spec import TargetSpec

_BOOT = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); from convfuzz.runner.child.zygote import main; "
    "main(int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])"
)
# A case's `threads` key decides how many threads a target gets.
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
# An idle OpenMP thread spins for milliseconds by default, on a core that its partner or another worker needs.
# This many turns still let a launch's threads start together: without any, races stay hidden.
_SHORT_SPIN = {"GOMP_SPINCOUNT": "10000"}
_TICK_SECONDS = 0.05
# Time in which this process itself didn't run, as on a frozen node, doesn't count toward a hang.
_LONGEST_TICK = 0.5
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


class SandboxDied(Exception):
    """The sandbox process is gone. `position` is where it was in its work."""

    def __init__(self, ending: Ending, detail: str, position: Position, cause: Cause = NO_CAUSE) -> None:
        super().__init__(detail)
        self.ending, self.detail, self.position, self.cause = ending, detail, position, cause


class Process:
    def __init__(self, spec: TargetSpec, environment: Mapping[str, str]) -> None:
        self._spec = spec
        self._variables = {**_SHORT_SPIN, **os.environ, **_ONE_THREAD, **environment}
        self._status = SharedStatus()
        self._output = OutputTail()
        self._zygote: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._connection: Connection | None = None
        self.pid: int | None = None
        self.interrupted = False
        """Another thread may set it, to end a wait in `receive` as Ctrl-C does in the main one."""

    @property
    def running(self) -> bool:
        return self._connection is not None

    def start(self) -> None:
        self._status.begin(-1)
        self._status.note_compiling(False)
        self._output.clear()
        ours, theirs = socket.socketpair()
        with theirs:
            self._connection = Connection(ours.detach())
            if self._zygote is None or self._zygote[0].poll() is not None:
                self._start_zygote()
            self.pid = self._ask_zygote(zygote.SPAWN, theirs.fileno())

    def send(self, message: Any) -> None:
        assert self._connection is not None
        try:
            self._connection.send(message)
        except ConnectionError:
            return  # `receive` gets what it said before it died, and then how it died.

    def receive(self, patience: Callable[[Position], float]) -> Any:
        """The next message. Raises Died, also if one step takes more seconds than `patience` gives it."""
        assert self._connection is not None
        step, waited, compiled, last = -1, 0.0, 0.0, time.monotonic()
        while not self._connection.poll(_TICK_SECONDS):
            if self.interrupted:
                raise KeyboardInterrupt
            if self._has_exited() and not self._connection.poll():
                raise self._death()
            position, now = self._status.read(), time.monotonic()
            if position.step != step:
                waited = compiled = 0.0
            elif position.compiling and compiled < LONGEST_COMPILING:
                compiled += now - last
            else:
                waited += min(now - last, _LONGEST_TICK)
            step, last = position.step, now
            if waited > patience(position):
                self.end()
                raise SandboxDied(Ending.HANG, f"no answer within {patience(position):.3g} s", position)
        try:
            message = self._connection.recv()
        except (EOFError, OSError):
            raise self._death() from None
        if isinstance(message, SandboxError):
            self.end()
            raise SandboxDied(
                message.ending, message.message, self._status.read(), Cause(message=message.message)
            )
        return message

    def end(self) -> int | None:
        """Ends the sandbox, and returns its wait status if that is known."""
        if self._connection is None:
            return None
        connection, self._connection, self.pid = self._connection, None, None
        with connection:
            return self._ask_zygote(zygote.END)

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None
        self._stop_zygote()
        self._status.close()
        self._output.close()

    def last_words(self) -> str:
        """The last line that the target printed."""
        return self._output.last_line()

    def _death(self) -> SandboxDied:
        status = self.end()
        code = -signal.SIGKILL if status is None else os.waitstatus_to_exitcode(status)
        position, words = self._status.read(), self.last_words()
        if -code not in _FROM_OUTSIDE and (limit := limit_behind(words)):
            return SandboxDied(
                Ending.LIMITED, f"it ran into a limit of this machine, {limit}: {words}", position
            )
        if code >= 0:
            how = f"the process exited with status {code}"
        else:
            how = f"the process died of signal {-code} ({signal.strsignal(-code)})"
        return SandboxDied(
            Ending.KILLED if -code in _FROM_OUTSIDE else Ending.CRASH,
            f"{how}: {words}" if words else how,
            position,
            Cause(signal=max(0, -code), message=words),
        )

    def _has_exited(self) -> bool:
        """Whether the sandbox is dead. A process that it forked can hold its connection open."""
        try:
            return psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    def _start_zygote(self) -> None:
        self._stop_zygote()
        control, theirs = socket.socketpair()
        with theirs:
            passed = (theirs.fileno(), self._status.descriptor)
            arguments = [
                json.dumps(list(map(str, sys.path))),
                *map(str, passed),
                pickle.dumps(self._spec).hex(),
            ]
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOT, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=self._output.descriptor,
                stderr=self._output.descriptor,
                pass_fds=passed,
                env=self._variables,
            )
        self._zygote = (process, control)

    def _stop_zygote(self) -> None:
        if self._zygote is not None:
            (process, control), self._zygote = self._zygote, None
            control.close()
            try:
                process.wait(timeout=5)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()

    def _ask_zygote(self, request: bytes, *descriptors: int) -> int | None:
        if self._zygote is None:
            return None
        control = self._zygote[1]
        try:
            socket.send_fds(control, [request], descriptors)
            answer = control.recv(zygote.NUMBER.size, socket.MSG_WAITALL)
        except ConnectionError:
            answer = b""
        except BaseException:
            self._stop_zygote()  # An interrupted exchange would leave the two out of step.
            raise
        if len(answer) < zygote.NUMBER.size:
            self._stop_zygote()
            return None
        return int(zygote.NUMBER.unpack(answer)[0])

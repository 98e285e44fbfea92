"""Shared memory in which a sandbox records what it is running, for its parent to read when it dies."""

import mmap
import os
import struct
import time
from enum import IntEnum
from typing import NamedTuple

from convfuzz.records.plan import Plan, Traits
from convfuzz.targets.base import Runnable

_HEAD = struct.Struct("<QqqB")
# The rank, whether it is a probe, the plan's name, and its traits as words.
_PLAN = struct.Struct("<qB400s200s")
# The last byte says whether a compiler is at work. Another thread writes it.
_COMPILING = -1


class Phase(IntEnum):
    OURS = 0
    """convfuzz's own code, after the recorded plan if there is one."""
    LIST = 1
    PREPARE = 2
    LAUNCH = 3
    WAIT = 4
    """For work on the GPU."""
    IDLE = 5
    """For the next job."""


PHASE_NAMES = ("judging", "listing", "preparing", "launching", "waiting for the GPU", "waiting for cases")


class Position(NamedTuple):
    """Where a sandbox is in its work."""

    step: int
    """A count that changes whenever the sandbox gets on."""
    serial: int
    """The serial of the job that it is working on."""
    newest: int
    """The serial of the last job that it started."""
    phase: Phase
    plan: Plan
    rank: int | None
    probing: bool
    """Whether the plan is running a case other than the job's, for a second opinion."""
    compiling: bool = False


class SharedStatus:
    """Makes the memory, or maps that of another process's `descriptor`."""

    def __init__(self, descriptor: int | None = None) -> None:
        self.descriptor = os.memfd_create("convfuzz-status") if descriptor is None else descriptor
        os.ftruncate(self.descriptor, mmap.PAGESIZE)
        self._memory = mmap.mmap(self.descriptor, mmap.PAGESIZE)
        self._step = 0
        self._serial = self._newest = -1
        self.probing = False
        self._phase, self._entered = Phase.IDLE, time.perf_counter()
        self.seconds = [0.0] * len(Phase)
        """The time spent in each phase, up to the last step."""

    def begin(self, serial: int) -> None:
        """Records that work on this job starts or goes on, with no plan yet."""
        self._serial, self._newest = serial, max(serial, self._newest)
        _PLAN.pack_into(self._memory, _HEAD.size, -1, False, b"", b"")
        self.enter(Phase.OURS)

    def enter(self, phase: Phase, runnable: Runnable | None = None) -> None:
        """Records a step. Without `runnable`, the plan stays as it was."""
        self._step += 1
        now = time.perf_counter()
        self.seconds[self._phase] += now - self._entered
        self._phase, self._entered = phase, now
        if runnable is not None:
            plan, rank = runnable.plan, -1 if runnable.rank is None else runnable.rank
            notes = " ".join(plan.traits.notes)
            _PLAN.pack_into(self._memory, _HEAD.size, rank, self.probing, plan.encode(), notes.encode())
        _HEAD.pack_into(self._memory, 0, self._step, self._serial, self._newest, phase)

    def note_compiling(self, is_compiling: bool) -> None:
        self._memory[_COMPILING] = is_compiling

    def take_seconds(self) -> dict[str, float]:
        """The time spent in each phase since the last call."""
        seconds, self.seconds = self.seconds, [0.0] * len(Phase)
        return dict(zip(PHASE_NAMES, seconds, strict=True))

    def read(self) -> Position:
        step, serial, newest, phase = _HEAD.unpack_from(self._memory)
        rank, probing, *texts = _PLAN.unpack_from(self._memory, _HEAD.size)
        name, notes = (text.rstrip(b"\0").decode(errors="replace") for text in texts)
        plan = Plan(name, Traits.from_notes(notes.split()))
        flags = bool(probing), bool(self._memory[_COMPILING])
        return Position(step, serial, newest, Phase(phase), plan, None if rank < 0 else rank, *flags)

    def close(self) -> None:
        self._memory.close()
        os.close(self.descriptor)
